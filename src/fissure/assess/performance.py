"""How well some predictions rank and match what happened: AUC, KS, R² and calibration."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fissure.data.binning import bin_codes
from fissure.inference.dependence import Dependence
from fissure.inference.intervals import UNSELECTED, mean_variance, score_bounds
from fissure.inference.selective import Selection, critical_value
from fissure.runtime.arrays import Floats, Ints
from fissure.tree.records import whole_if_possible
from fissure.tree.routing import rows_by_stop

_CALIBRATION_GROUPS = 10


@dataclass(frozen=True, eq=False)
class Predictions:
    """Each row's prediction and outcome: of a number, or of the target class as 0 or 1."""

    predicted: Floats
    actual: Floats
    weights: Floats
    dependence: Dependence
    is_share: bool

    def take(self, rows: Ints) -> "Predictions":
        """Return some of the rows."""
        arrays = self.predicted[rows], self.actual[rows], self.weights[rows]
        return Predictions(*arrays, self.dependence.take(rows), self.is_share)


def mean_with_error(
    values: Floats, weights: Floats, dependence: Dependence
) -> tuple[float, float, float]:
    """Return a weighted mean, its standard error and its degrees of freedom."""
    with np.errstate(invalid="ignore"):  # a likelihood of zero makes a loss infinite
        mean = float(weights @ values / weights.sum())
    if not math.isfinite(mean):
        return mean, math.nan, math.nan
    variance, df, _ = mean_variance(values, weights, dependence)
    return mean, math.sqrt(variance), df


def observed_mean(
    scored: Predictions, level: float = 0.95, selection: Selection = UNSELECTED
) -> dict[str, float]:
    """Return the cases, mean prediction and mean outcome, with a t or Wilson's interval."""
    weights, dependence = scored.weights, scored.dependence
    mean, error, df = mean_with_error(scored.actual, weights, dependence)
    counts = dependence.frequencies
    n = len(weights) if counts is None else whole_if_possible(counts.sum())
    if not scored.is_share:
        below, above = selection.half_widths(level, df)
        lower, upper = mean - below * error, mean + above * error
    else:
        size = mean * (1 - mean) / error**2 if 0 < mean < 1 and error > 0 else n
        z = selection.half_widths(level, math.inf if dependence.units is None else df)
        lower, upper = score_bounds(mean, size, *z)
    expected = float(weights @ scored.predicted / weights.sum())
    return {"n": n, "expected": expected, "observed": mean, "lower": lower, "upper": upper}


def table_by(scored: Predictions, groups: Ints, name: str) -> pd.DataFrame:
    """Return `observed_mean` for each group of rows."""
    parts = rows_by_stop(groups).items()
    return pd.DataFrame(
        [{name: group, **observed_mean(scored.take(rows))} for group, rows in parts]
    )


def calibration_table(scored: Predictions) -> pd.DataFrame:
    """Return `observed_mean` for up to ten groups of about equal weight, by rising prediction."""
    if np.ptp(scored.weights) == 0:  # which spares an indirect sort
        values, totals = np.unique(scored.predicted, return_counts=True)
    else:
        values, places = _distinct(scored.predicted)
        totals = np.bincount(places, scored.weights)
    tenths = ((totals.cumsum() - totals / 2) / totals.sum() * _CALIBRATION_GROUPS).astype(int)
    return table_by(scored, bin_codes(scored.predicted, values[:-1][np.diff(tenths) > 0]), "group")


def measures_table(scored: Predictions) -> pd.DataFrame:
    """Return the measures of a yes/no outcome or of a number, with 95% intervals.

    Each standard error is that of the mean of the measure's influence function, which for the AUC
    is DeLong's. The calibration slope is that of least squares, of outcome on prediction.
    """
    weights, y, predicted = scored.weights, scored.actual, scored.predicted
    total_weight = weights.sum()
    rows: dict[str, tuple[float, ...]] = {}

    def mean(values: Floats) -> float:
        return float(weights @ values / total_weight)

    def add(
        name: str, value: float, influence: Floats, low: float = -math.inf, high: float = math.inf
    ) -> None:
        _, error, df = mean_with_error(influence, weights, scored.dependence)
        half = critical_value(0.95, df) * error
        rows[name] = (value, error, max(value - half, low), min(value + half, high))

    rate = mean(y)
    centred = y - rate
    if scored.is_share and np.ptp(y) > 0:
        _, places = _distinct(predicted)
        yes, no = (np.bincount(places, weights * v) / (weights @ v) for v in (y, 1 - y))
        no_below, yes_above = no.cumsum() - no / 2, 1 - yes.cumsum() + yes / 2
        auc = float(yes @ no_below)
        influences = np.array([(yes_above - auc) / (1 - rate), (no_below - auc) / rate])
        add("AUC", auc, influences[y.astype(np.int8), places], 0, 1)
        _, error, lower, upper = rows["AUC"]
        rows["Gini"] = (2 * auc - 1, 2 * error, 2 * lower - 1, 2 * upper - 1)
        rows["KS"] = (float(np.abs((yes - no).cumsum()).max()), *[math.nan] * 3)
    elif np.ptp(y) > 0:
        errors, total = np.square(y - predicted), mean(centred**2)
        ratio = mean(errors) / total
        add("R squared", 1 - ratio, (errors - ratio * centred**2) / total, high=1)
    whole = observed_mean(scored)
    rows["expected"] = (whole["expected"], *[math.nan] * 3)
    error = mean_with_error(y, weights, scored.dependence)[1]
    rows["observed"] = (rate, error, whole["lower"], whole["upper"])
    if np.ptp(predicted) > 0:
        x = predicted - mean(predicted)
        variance = mean(x * x)
        slope = mean(x * centred) / variance
        add("calibration slope", slope, x * (centred - slope * x) / variance)
    columns = ["measure", "estimate", "std_error", "lower", "upper"]
    return pd.DataFrame([(name, *row) for name, row in rows.items()], columns=columns)


def _distinct(values: Floats) -> tuple[Floats, Ints]:
    """Return the distinct values in order, and each one's place among them."""
    if len(np.unique(values[:2000])) > 1000:
        return np.unique(values, return_inverse=True)
    places, distinct = pd.factorize(values, sort=True)  # hashing is quicker where there are few
    return distinct, places
