"""The fan plot's score tests for a power of the response, and the automatic choice of the power.

The tests are those of Atkinson and Riani (2000), and the choice that of Riani, Atkinson and
Corbellini (2023).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import ClassVar, Literal

import numpy as np

from fissure.data.powers import Family, derivative, log_jacobians, transform
from fissure.distributions.envelopes import RegressionNull, consistency_factor
from fissure.errors import DataError
from fissure.forward.core.checks import check_regression, check_size
from fissure.forward.core.factor import has_intercept, new_factor
from fissure.forward.core.records import MonitoredCurve, Panel, SearchSource, Setup
from fissure.forward.core.subsets import first_full_rank
from fissure.forward.linear.replay import added_column_along
from fissure.forward.linear.search import LinearTrace, search_linear
from fissure.forward.rule.outliers import find_outliers
from fissure.forward.searches.panels import search_each
from fissure.forward.verdict.signals import final_part, thrice
from fissure.models.base import ModelData
from fissure.models.numerics.least_squares import least_squares
from fissure.models.regression.linear import Linear
from fissure.runtime.arrays import Floats, Ints

CRITICAL = NormalDist().inv_cdf(0.995)

_DISAGREEMENT = NormalDist().inv_cdf(0.99995)
_SPARE_ROWS = 4
_SETTLED_ROWS = 5_000


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class PowerCurve(MonitoredCurve):
    """The search under one power, and how many rows agree with it."""

    n_agreeing: int  # the last step before the score rejects the power
    n_clean: int  # those of them that are not outliers
    set_aside: Ints  # all the other rows, the last to enter first
    n_outliers: int  # among all the rows, under this power
    bic: float  # larger is better


@dataclass(frozen=True, kw_only=True, eq=False)
class FanPanel(Panel):
    """A search for each power. `best` is 1 if that is not rejected, or has the largest BIC."""

    kind: ClassVar[Literal["fan"]] = "fan"
    statistic_name: ClassVar[str] = "score statistic"

    curves: tuple[PowerCurve, ...]
    best: float
    family: Family

    def band(self, steps: Ints) -> tuple[Floats, Floats]:
        return np.full(len(steps), -CRITICAL), np.full(len(steps), CRITICAL)


def search_fan(
    X: Floats,
    y: Floats,
    source: SearchSource,
    setup: Setup,
    family: Family,
    powers: Sequence[float],
    starts: Mapping[float, Ints | None],
) -> FanPanel:
    """Search under each power, from any start that `starts` has for it."""
    _check(X, y, source, family)
    # An intercept makes Box-Cox indifferent to the units, and these keep the most digits.
    unit = float(np.median(y)) if family == "box-cox" and has_intercept(X) else 1.0
    y = y / unit
    jacobians = log_jacobians(y, family)

    def search(power: float) -> PowerCurve:
        with np.errstate(over="ignore", invalid="ignore"):
            z = transform(y, power, family)
        check_size(f"The response to the power {power:g}", z)
        own = replace(setup, start=starts.get(power))
        trace = search_linear(X, z, source.names, own, checked=True)
        scores = _scores(trace, derivative(y, power, family), jacobians)
        n_agreeing = _n_agreeing(scores, trace.path.steps)
        clean = _clean_rows(trace, n_agreeing)
        set_aside = np.setdiff1d(trace.path.entry_order[::-1], clean, assume_unique=True)
        log_jacobian = (power - 1) * jacobians.sum() - len(y) * math.log(unit)
        return PowerCurve(
            label=power,
            path=trace.path,
            values=scores,
            n_agreeing=n_agreeing,
            n_clean=len(clean),
            set_aside=set_aside,
            n_outliers=len(y) - len(clean if n_agreeing == len(y) else _clean_rows(trace, len(y)))
            if power == 1
            else len(set_aside),
            bic=_bic(trace, clean, log_jacobian),
        )

    curves = tuple(search_each(search, powers, len(y), setup.n_threads))
    best = max(curves, key=lambda curve: (curve.bic, -abs(float(curve.label) - 1)))
    for curve in curves:
        if curve.label == 1 and setup.options.calibrate and not _is_rejected(curve):
            best = curve
    return FanPanel(source=source, curves=curves, best=float(best.label), family=family)


def _is_rejected(curve: PowerCurve) -> bool:
    """Whether the score test rejects a power at 1%, once that power's outliers are out."""
    last = max(curve.path.n_rows - curve.n_outliers, curve.path.first)
    return bool(abs(curve.at(last)) > CRITICAL)


def _check(X: Floats, y: Floats, source: SearchSource, family: Family) -> None:
    check_regression(X, y, source.names)
    if family == "box-cox" and y.min() <= 0:
        raise DataError(
            f"Box-Cox needs a positive response, and {source.response} is {y.min():g} in row "
            f"{source.labels[y.argmin()]}. Set family to 'yeo-johnson'."
        )
    if len(y) < X.shape[1] + _SPARE_ROWS:
        raise DataError(
            f"A fan search with {X.shape[1]} coefficients needs {X.shape[1] + _SPARE_ROWS} rows, "
            f"and there are {len(y)}. Use fewer terms."
        )
    if ((y == y.min()) | (y == y.max())).all():
        raise DataError(
            f"{source.response} has no more than two values, and every power of it fits alike. "
            "Use a response that is measured on a scale."
        )


def _scores(trace: LinearTrace, slopes: Floats, jacobians: Floats) -> Floats:
    """Return minus the t statistic of w = ∂z/∂λ − J̄z at each step.

    Once X is projected out, ∂z/∂λ and z lie in a plane, at (a, 0) and (b, c). The t statistic is
    √df times the cotangent of the angle between w and z.
    """
    path = trace.path
    a, b, c = added_column_along(path, new_factor(np.column_stack([trace.X, slopes]), trace.y))
    mean, df = path.sums(jacobians) / path.steps, path.steps - len(trace.names) - 1
    with np.errstate(all="ignore"):
        scores = (mean * (b**2 + c**2) - a * b) / (a * c) * np.sqrt(df)
    return np.where((df > 0) & (a > 0) & (trace.s > 0), scores, np.nan)


def _n_agreeing(scores: Floats, steps: Ints) -> int:
    n, beyond = int(steps[-1]), np.abs(scores) > _DISAGREEMENT
    central = steps < final_part(n)
    stops = np.where(central, thrice(beyond), beyond) & (steps >= int(0.6 * n) + 2)
    if not stops.any():
        return n
    at = stops.argmax()
    return int(max(steps[at] - (2 if central[at] else 1), steps[0]))


def _clean_rows(trace: LinearTrace, size: int) -> Ints:
    """Search the rows of S(size) alone, and return those that are not outliers among them."""
    p, rows = len(trace.names), np.flatnonzero(trace.path.inside(size))
    if trace.setup.options.calibrate and size > p + 1:
        ones = np.ones(size)
        data = ModelData(
            y=trace.y[rows, np.newaxis], X=trace.X[rows], weights=ones, offset=0 * ones
        )
        setup = replace(trace.setup, start=None)
        return rows[~find_outliers(Linear(trace.names), data, setup, spread="constant").is_outlier]
    if size < trace.path.n_rows:
        X, start = trace.X[rows], trace.path.start
        if size > _SETTLED_ROWS:  # the two searches have long since merged at that step
            joined = max(int(0.7 * size), trace.path.first)
            start = rows[trace.path.inside(joined)[rows]]
        if size <= p or len(first_full_rank(X, np.arange(size))) < p:
            return rows
        usable = np.isin(start, rows).all() and len(first_full_rank(trace.X, start)) == p
        setup = replace(trace.setup, start=np.searchsorted(rows, start) if usable else None)
        trace = search_linear(X, trace.y[rows], trace.names, setup, checked=True)
    path = trace.path
    first = max(min(int(0.8 * size + 0.5), size - 6), p + 1, path.first)
    if first < size and _stays_low(trace, first):
        return rows[path.inside(first)]
    return np.delete(rows, trace.verdict_from(first).outliers)


def _stays_low(trace: LinearTrace, first: int) -> bool:
    """Return whether r(m) is below its 1% envelope throughout, as when the tails were cut off."""
    null, steps = RegressionNull(len(trace.names) + 1), np.arange(first, trace.path.n_rows)
    for some in (steps[-8:], steps):  # the last steps nearly always settle it
        envelope = null.quantiles(0.01, some, trace.path.n_rows)
        if not (trace.statistic[some - trace.path.first] <= envelope).all():
            return False
    return True


def _bic(trace: LinearTrace, clean: Ints, log_jacobian: float) -> float:
    """Return the BIC in which each row that is set aside costs one parameter."""
    n, h, p = trace.path.n_rows, len(clean), len(trace.names)
    rss = max(least_squares(trace.X[clean], trace.y[clean]).rss, h * trace.tolerance**2)
    variance = rss / (h * consistency_factor(h, n))
    return float(-n * np.log(variance) + 2 * log_jacobian - (p + 1 + n - h) * math.log(n))
