"""How well some predictions rank and match what happened: AUC, KS, R² and calibration."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fissure.inference.dependence import Dependence
from fissure.inference.sandwich import mean_influences, variance_of
from fissure.inference.selective import Selection, critical_value
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.tree.records import whole_if_possible
from fissure.tree.routing import rows_by_stop

_CALIBRATION_GROUPS = 10


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Predictions:
    """Each row's prediction and outcome: of a number, or of the target class as 0 or 1."""

    predicted: Floats
    actual: Floats
    weights: Floats
    dependence: Dependence
    is_share: bool


def mean_with_error(
    values: Floats, weights: Floats, dependence: Dependence
) -> tuple[float, float, float]:
    """Return a weighted mean, its standard error and its degrees of freedom."""
    with np.errstate(invalid="ignore"):  # a likelihood of zero makes a loss infinite
        mean = float(np.average(values, weights=weights))
    if not math.isfinite(mean):
        return mean, math.nan, math.nan
    variance = variance_of(mean_influences(values[:, np.newaxis], weights, dependence), dependence)
    return mean, math.sqrt(variance.covariance[0, 0]), float(variance.df[0])


def observed_mean(
    scored: Predictions,
    rows: Ints,
    level: float = 0.95,
    selection: Selection = Selection(),  # noqa: B008
) -> dict[str, float]:
    """Return some rows' cases, mean prediction and mean outcome, with a t or Wilson's interval."""
    weights, dependence = scored.weights[rows], scored.dependence.take(rows)
    mean, error, df = mean_with_error(scored.actual[rows], weights, dependence)
    n = (
        len(rows)
        if dependence.frequencies is None
        else whole_if_possible(dependence.frequencies.sum())
    )
    if not scored.is_share:
        below, above = selection.half_widths(level, df)
        bounds = [mean - below * error, mean + above * error]
    else:
        size = mean * (1 - mean) / error**2 if 0 < mean < 1 and error > 0 else n
        z = np.multiply(
            selection.half_widths(level, math.inf if dependence.units is None else df), [-1, 1]
        )
        centre, half = mean * size + z * z / 2, np.sqrt(size * mean * (1 - mean) + z * z / 4)
        bounds = np.clip((centre + z * half) / (size + z * z), 0, 1).tolist()
    expected = float(np.average(scored.predicted[rows], weights=weights))
    return {"n": n, "expected": expected, "observed": mean, "lower": bounds[0], "upper": bounds[1]}


def table_by(scored: Predictions, groups: Ints, name: str) -> pd.DataFrame:
    """Return `observed_mean` for each group of rows."""
    parts = rows_by_stop(groups).items()
    return pd.DataFrame([{name: group, **observed_mean(scored, rows)} for group, rows in parts])


def calibration_table(scored: Predictions) -> pd.DataFrame:
    """Return `observed_mean` for up to ten groups of about equal weight, by rising prediction."""
    places, totals = _ties(scored)
    middles = (totals.cumsum() - totals / 2) / totals.sum()
    groups = np.unique((middles * _CALIBRATION_GROUPS).astype(int), return_inverse=True)[1]
    return table_by(scored, groups[places] + 1, "group")


def measures_table(scored: Predictions) -> pd.DataFrame:
    """Return the measures of a yes/no outcome or of a number, with 95% intervals.

    Each standard error is that of the mean of the measure's influence function, which for the AUC
    is DeLong's. The calibration slope is that of least squares, of outcome on prediction.
    """
    weights, y, predicted = scored.weights, scored.actual, scored.predicted
    rows: dict[str, tuple[float, ...]] = {}

    def mean(values: Floats) -> float:
        return float(np.average(values, weights=weights))

    def add(
        name: str, value: float, influence: Floats, low: float = -math.inf, high: float = math.inf
    ) -> None:
        _, error, df = mean_with_error(influence, weights, scored.dependence)
        half = critical_value(0.95, df) * error
        rows[name] = (value, error, max(value - half, low), min(value + half, high))

    centred, rate = y - mean(y), mean(y)
    if scored.is_share and np.ptp(y) > 0:
        places, _ = _ties(scored)
        yes, no = (np.bincount(places, weights * v) / (weights @ v) for v in (y, 1 - y))
        no_below, yes_above = no.cumsum() - no / 2, 1 - yes.cumsum() + yes / 2
        auc = float(yes @ no_below)
        influence = np.where(
            y, (no_below - auc)[places] / rate, (yes_above - auc)[places] / (1 - rate)
        )
        add("AUC", auc, influence, 0, 1)
        add("Gini", 2 * auc - 1, 2 * influence, -1, 1)
        rows["KS"] = (float(np.abs((yes - no).cumsum()).max()), *[math.nan] * 3)
    elif np.ptp(y) > 0:
        errors, total = np.square(y - predicted), mean(centred**2)
        ratio = mean(errors) / total
        add("R squared", 1 - ratio, (errors - ratio * centred**2) / total, high=1)
    whole = observed_mean(scored, np.arange(len(y)))
    rows["expected"] = (whole["expected"], *[math.nan] * 3)
    add("observed", rate, y)
    rows["observed"] = (*rows["observed"][:2], whole["lower"], whole["upper"])
    if np.ptp(predicted) > 0:
        x = predicted - mean(predicted)
        slope = mean(x * centred) / mean(x * x)
        add("calibration slope", slope, x * (centred - slope * x) / mean(x * x))
    columns = ["measure", "estimate", "std_error", "lower", "upper"]
    return pd.DataFrame([(name, *row) for name, row in rows.items()], columns=columns)


def _ties(scored: Predictions) -> tuple[Ints, Array]:
    """Return each row's place among the distinct predictions, and the weight of each of those."""
    places = np.unique(scored.predicted, return_inverse=True)[1]
    return places, np.bincount(places, scored.weights)
