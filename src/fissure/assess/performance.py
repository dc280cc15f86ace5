"""Predictions beside their outcomes, and how well they match: AUC, KS, R² and calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from fissure.data.binning import bin_codes
from fissure.inference.dependence import Dependence
from fissure.inference.intervals import UNSELECTED, mean_variance, score_bounds
from fissure.inference.selective import Selection, critical_value
from fissure.runtime.arrays import Floats, Ints
from fissure.tree.records import TreeRecord, whole_if_possible
from fissure.tree.routing import rows_by_stop

Family: TypeAlias = Literal["logistic", "poisson", "linear"]

_CALIBRATION_GROUPS = 10


@dataclass(frozen=True, eq=False)
class Scored:
    """Each row's outcome and prediction. A count and its prediction are per unit of exposure.

    Where the call has no weights or exposures, those are a broadcast 1, which takes no memory.
    """

    family: Family
    actual: Floats
    predicted: Floats
    case_weights: Floats
    exposure: Floats
    dependence: Dependence

    @classmethod
    def of(
        cls, tree: TreeRecord, actual: Floats, predicted: Floats, weights: Floats, units: Dependence
    ) -> "Scored":
        """Return a tree's rows, whose outcome is a number or whether they have the target class."""
        family: Family = "logistic" if tree.classes else "linear"
        return cls(family, actual, predicted, weights, np.broadcast_to(1.0, len(actual)), units)

    @cached_property
    def weights(self) -> Floats:
        """What each row counts for in a rate."""
        return (
            self.case_weights * self.exposure if any(self.exposure.strides) else self.case_weights
        )

    @cached_property
    def cases(self) -> Floats:
        """The independent cases that each row stands for."""
        counts = self.dependence.frequencies
        return np.broadcast_to(1.0, len(self.actual)) if counts is None else counts

    @cached_property
    def link(self) -> Floats:
        """The predictions' logits or logarithms, or the predictions themselves."""
        inside = self.inside(self.predicted)
        return {"logistic": special.logit, "poisson": np.log}.get(self.family, np.asarray)(inside)

    @cached_property
    def information(self) -> float:
        """What a case tells of the link, beside the toss of a fair coin, and 1 at most."""
        variance = self.variances(np.array(self.mean(self.actual))).item()
        return min(4 * variance * float(self.exposure.mean()), 1.0)

    @property
    def n_knots(self) -> int:
        """The knots of the recalibration: enough that its bias stays below its standard error."""
        return max(round((self.cases.sum() * self.information) ** (1 / 3)), 3)

    def take(self, rows: Ints) -> "Scored":
        """Return some of the rows, given in increasing order."""

        def pick(array: Floats) -> Floats:
            return array[rows] if any(array.strides) else array[: len(rows)]

        if len(rows) == len(self.actual):
            return self
        names = ("actual", "predicted", "case_weights", "exposure")
        arrays: Any = {name: pick(getattr(self, name)) for name in names}
        return replace(self, dependence=self.dependence.take(rows), **arrays)

    def mean(self, *factors: Floats) -> float:
        """Return the weighted mean of a product, over all rows."""
        total = np.einsum("i" + ",i" * len(factors) + "->", self.weights, *factors)
        return float(total / self.weights.sum())

    def inside(self, means: Floats) -> Floats:
        """Move predictions of 0 or 1 inward, by half an event in the whole table at most."""
        if self.family == "linear":
            return means
        gaps = np.minimum(means, 1 - means) if self.family == "logistic" else means
        gap = gaps.min(where=gaps > 0, initial=0.5 / float(self.cases @ self.exposure))
        return means.clip(gap, 1 - max(gap, 1e-15) if self.family == "logistic" else np.inf)

    def variances(self, means: Floats) -> Floats:
        """Return the family's variance function, which is also the slope of its inverse link."""
        if self.family == "linear":
            return np.broadcast_to(1.0, means.shape)
        return means * (1 - means) if self.family == "logistic" else means

    def losses(self, means: Floats) -> Floats:
        """Return each case's log loss, Poisson deviance or squared error."""
        y, means = self.actual, self.inside(means)
        if self.family == "logistic":
            return -np.log(np.where(y > 0, means, 1 - means))
        if self.family == "poisson":
            return 2 * special.kl_div(y, means) * self.exposure
        return np.square(y - means)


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
    scored: Scored, level: float = 0.95, selection: Selection = UNSELECTED
) -> dict[str, float]:
    """Return the cases, mean prediction and mean outcome, with a t or Wilson's interval."""
    weights, dependence = scored.weights, scored.dependence
    mean, error, df = mean_with_error(scored.actual, weights, dependence)
    n = whole_if_possible(scored.cases.sum())
    if scored.family == "linear":
        below, above = selection.half_widths(level, df)
        lower, upper = mean - below * error, mean + above * error
    else:
        size = mean * (1 - mean) / error**2 if 0 < mean < 1 and error > 0 else n
        z = selection.half_widths(level, math.inf if dependence.units is None else df)
        lower, upper = score_bounds(mean, size, *z)
    expected = scored.mean(scored.predicted)
    return {"n": n, "expected": expected, "observed": mean, "lower": lower, "upper": upper}


def table_by(scored: Scored, groups: Ints, name: str) -> pd.DataFrame:
    """Return `observed_mean` for each group of rows."""
    parts = rows_by_stop(groups).items()
    return pd.DataFrame(
        [{name: group, **observed_mean(scored.take(rows))} for group, rows in parts]
    )


def calibration_table(scored: Scored) -> pd.DataFrame:
    """Return `observed_mean` for up to ten groups of about equal weight, by rising prediction."""
    if np.ptp(scored.weights) == 0:  # which spares an indirect sort
        values, totals = np.unique(scored.predicted, return_counts=True)
    else:
        values, places = _distinct(scored.predicted)
        totals = np.bincount(places, scored.weights)
    tenths = ((totals.cumsum() - totals / 2) / totals.sum() * _CALIBRATION_GROUPS).astype(int)
    return table_by(scored, bin_codes(scored.predicted, values[:-1][np.diff(tenths) > 0]), "group")


def measures_table(scored: Scored, aligned: Sequence[Floats] = ()) -> pd.DataFrame:
    """Return the measures of a yes/no outcome or of a number, with 95% intervals.

    Each standard error is that of the mean of the measure's influence function, which for the AUC
    is DeLong's. The calibration slope is that of least squares, of outcome on prediction.
    The predictions of several folds' trees are ranked and regressed on as `align` returns them.
    """
    weights, y, predicted = scored.weights, scored.actual, scored.predicted
    ranks, shifted = np.hstack(aligned) if aligned else (predicted, predicted)
    rows: dict[str, tuple[float, ...]] = {}

    def add(
        name: str, value: float, influence: Floats, low: float = -math.inf, high: float = math.inf
    ) -> None:
        _, error, df = mean_with_error(influence, weights, scored.dependence)
        half = critical_value(0.95, df) * error
        rows[name] = (value, error, max(value - half, low), min(value + half, high))

    rate = scored.mean(y)
    centred = y - rate
    if scored.family == "logistic" and np.ptp(y) > 0:
        _, places = _distinct(ranks)
        yes, no = (np.bincount(places, weights * v) / (weights @ v) for v in (y, 1 - y))
        no_below, yes_above = no.cumsum() - no / 2, 1 - yes.cumsum() + yes / 2
        auc = float(yes @ no_below)
        influences = np.array([(yes_above - auc) / (1 - rate), (no_below - auc) / rate])
        add("AUC", auc, influences[y.astype(np.int8), places], 0, 1)
        _, error, lower, upper = rows["AUC"]
        rows["Gini"] = (2 * auc - 1, 2 * error, 2 * lower - 1, 2 * upper - 1)
        rows["KS"] = (float(np.abs((yes - no).cumsum()).max()), *[math.nan] * 3)
    elif np.ptp(y) > 0:
        errors, total = np.square(y - predicted), scored.mean(centred, centred)
        ratio = scored.mean(errors) / total
        add("R squared", 1 - ratio, (errors - ratio * centred**2) / total, high=1)
    whole = observed_mean(scored)
    rows["expected"] = (whole["expected"], *[math.nan] * 3)
    error = mean_with_error(y, weights, scored.dependence)[1]
    rows["observed"] = (rate, error, whole["lower"], whole["upper"])
    if np.ptp(shifted) > 0:
        x = shifted - scored.mean(shifted)
        variance = scored.mean(x, x)
        slope = scored.mean(x, centred) / variance
        add("calibration slope", slope, x * (centred - slope * x) / variance)
    columns = ["measure", "estimate", "std_error", "lower", "upper"]
    return pd.DataFrame([(name, *row) for name, row in rows.items()], columns=columns)


def align(predicted: Floats, reference: Floats) -> Floats:
    """Return predictions' ranks among a tree's `reference` ones, and their excess over that mean.

    A fold with high responses leaves low ones to train on. Pooled as they are, the folds'
    predictions so run against the outcomes, and a tree with no split has an AUC below a half.
    """
    known = np.sort(reference)
    ranks = known.searchsorted(predicted) + known.searchsorted(predicted, side="right")
    return np.array([ranks, predicted - known[0] - np.mean(known - known[0])])


def _distinct(values: Floats) -> tuple[Floats, Ints]:
    """Return the distinct values in order, and each one's place among them."""
    if len(np.unique(values[:2000])) > 1000:
        return np.unique(values, return_inverse=True)
    places, distinct = pd.factorize(values, sort=True)  # hashing is quicker where there are few
    return distinct, places
