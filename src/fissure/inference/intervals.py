"""An estimate with its interval and p-value: Wald's, Wilson's, and that of a weighted mean."""

import math
from typing import NamedTuple

from fissure.inference.dependence import Dependence
from fissure.inference.sandwich import variance_of_mean
from fissure.inference.selective import Selection, critical_value
from fissure.runtime.arrays import Floats

UNSELECTED = Selection()


class Estimate(NamedTuple):
    """One estimate. The last four numbers are NaN where there is no Wald statistic."""

    term: str
    estimate: float
    std_error: float
    lower: float
    upper: float
    p: float = math.nan  # against zero or, in a FIRM tree, against the root's value


def wald_estimate(
    term: str,
    value: float,
    error: float,
    df: float,
    level: float,
    selection: Selection = UNSELECTED,
    null: float = 0.0,
    skewness: float = 0.0,
) -> Estimate:
    """Return an estimate with its t interval and its p-value.

    On the side of a long tail, q standard errors become q + |skewness|(2q² + 1)/6 (Hall, 1992).
    """
    below, above = selection.half_widths(level, df)
    t = (value - null) / error if error != 0 else math.inf if value != null else 0.0
    longer = abs(skewness) * (2 * critical_value(level, df) ** 2 + 1) / 6
    below, above = (below + longer, above) if skewness < 0 else (below, above + longer)
    p = selection.p(skew_corrected(t, skewness), df)
    lower, upper = float(value - below * error), float(value + above * error)
    return Estimate(term, float(value), float(error), lower, upper, p)


def skew_corrected(t: float, skewness: float) -> float:
    """Shrink a t statistic that points away from the long tail, as in `wald_estimate`."""
    if not (t * skewness < 0 and math.isfinite(t)):
        return t
    bend = abs(skewness) / 3
    rest = max(abs(t) - bend / 2, 0.0)
    return math.copysign(2 * rest / (1 + math.sqrt(1 + 4 * bend * rest)), t)


def mean_variance(values: Floats, weights: Floats, dependence: Dependence) -> tuple[float, ...]:
    """Return a weighted mean's sandwich variance, its degrees of freedom and its skewness."""
    found = variance_of_mean(values, weights, dependence)
    skewness = 0.0 if found.skewness is None else found.skewness[0]
    return float(found.covariance[0, 0]), float(found.df[0]), float(skewness)


def score_bounds(
    rate: float, size: float, below: float, above: float, *, is_share: bool = True
) -> tuple[float, float]:
    """Return Wilson's (1927) interval for a share of `size` cases, or its analogue for a count.

    `below` and `above` are the critical values, as from `Selection.half_widths`.
    """
    spread = max(rate * (1 - rate * is_share), 0.0)

    def bound(z: float) -> float:
        count = rate * size + z * z / 2 + z * math.sqrt(size * spread + z * z / 4)
        return float(count / (size + z * z * is_share))

    return max(bound(-below), 0.0), min(bound(above), 1.0 if is_share else math.inf)
