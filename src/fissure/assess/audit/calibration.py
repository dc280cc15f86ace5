"""Observed against expected: recalibration, the overall test, and intervals for some rows."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, special

from fissure.assess.performance import Scored
from fissure.inference.dependence import Dependence
from fissure.inference.intervals import (
    UNSELECTED,
    Estimate,
    mean_variance,
    score_bounds,
    wald_estimate,
)
from fissure.inference.selective import Selection
from fissure.runtime.arrays import Floats, Ints
from fissure.tree.routing import rows_by_stop

_SHARES = (0.35, 0.35, 0.1, 0.1)  # of the overall level: for the mean, the slope and two bends
_PENALTY = 0.01  # on a step between knots, in units of one case's information; keeps it finite
_VARIANCE_FLOOR = 0.1  # times the mean variance; bounds the residual of a very unlikely event
_MOST_STEPS, _LONGEST_STEP = 50, 2.0
_BLOCK_ROWS = 2**16


def recalibrated(scored: Scored, n_knots: int | None = None) -> Floats:
    """Return the fit of the response on a linear spline in the prediction's link.

    The knots are at quantiles with Chebyshev's spacing, which is closer in the tails. In the basis
    of hat functions a row touches two coefficients, so Newton's equations are tridiagonal.
    """
    x, y, weights = scored.link, scored.actual, scored.weights
    ranks = (1 - np.cos(np.linspace(0, np.pi, n_knots or scored.n_knots))) / 2
    places = (ranks * scored.cases.sum()).clip(0.5, scored.cases.sum() - 0.5)
    if scored.dependence.frequencies is None:
        knots = np.unique(np.sort(x)[places.astype(np.intp)])
    else:
        order = x.argsort()
        knots = np.unique(x[order[scored.cases[order].cumsum().searchsorted(places, "right")]])
    rate, size = scored.mean(y), len(knots)
    if size < 2 or np.ptp(y) == 0:
        return np.full(len(y), rate)
    unit = (scored.cases @ scored.exposure) / weights.sum()  # makes the weights count cases
    blocks = [slice(start, start + _BLOCK_ROWS) for start in range(0, len(y), _BLOCK_ROWS)]
    lefts = [(knots.searchsorted(x[rows], "right") - 1).clip(0, size - 2) for rows in blocks]
    start, inverse = {
        "logistic": (special.logit, special.expit),
        "poisson": (np.log, np.exp),
        "linear": (np.asarray, np.asarray),
    }[scored.family]
    values, is_linear = np.full(size, start(rate)), scored.family == "linear"
    penalty = 1e-9 if is_linear else _PENALTY
    means = np.empty(len(y))

    def sums(rows: slice, left: Ints) -> Floats:
        """Fill in some rows' means, and return their gradient and the information's diagonals."""
        up = (x[rows] - knots[left]) / np.diff(knots)[left]
        down, own = 1 - up, weights[rows] * unit
        means[rows] = inverse(values[left] + up * np.diff(values)[left])
        residuals, information = own * (y[rows] - means[rows]), own * scored.variances(means[rows])
        at_left, at_right = (partial(np.bincount, at, minlength=size) for at in (left, left + 1))
        gradient = at_left(residuals * down) + at_right(residuals * up)
        diagonal = at_left(information * down**2) + at_right(information * up**2)
        return np.array([gradient, diagonal, at_right(information * up * down)])

    for step in range(_MOST_STEPS):
        gradient, diagonal, above = np.sum(list(map(sums, blocks, lefts)), axis=0)
        gradient += penalty * np.diff(np.diff(values), prepend=0, append=0)
        diagonal += penalty * np.r_[1, np.full(size - 2, 2), 1]
        change = linalg.solveh_banded([above - penalty, diagonal], gradient)
        if step == 1 if is_linear else change @ gradient < 1e-6:
            break
        values += change if is_linear else change.clip(-_LONGEST_STEP, _LONGEST_STEP)
    return means


def pearson_scales(scored: Scored, means: Floats) -> Floats:
    """Return the factors that give the residuals about equal variances."""
    variances = scored.variances(means) * scored.exposure
    variances += _VARIANCE_FLOOR * np.average(variances, weights=scored.case_weights) + 1e-12
    return scored.exposure / np.sqrt(variances, out=variances)


def mean_estimate(
    values: Floats,
    weights: Floats,
    dependence: Dependence,
    selection: Selection = UNSELECTED,
    least_variance: float = 0.0,
) -> Estimate:
    """Return a weighted mean, with a 95% sandwich interval that allows for skewness."""
    variance, df, skewness = mean_variance(values, weights, dependence)
    if variance < least_variance:  # which is known, and not estimated
        variance, df, skewness = least_variance, math.inf, 0.0
    mean = float(weights @ values / weights.sum())
    return wald_estimate("", mean, math.sqrt(variance), df, 0.95, selection, 0.0, skewness)


def score_p(scored: Scored, term: Floats, means: Floats, least: float) -> float:
    """Test whether the residuals go with a term. It gets 1 if it explains less than `least`.

    Where events are too few for a sandwich, the model's own variance bounds it below.
    """
    variances = scored.variances(scored.inside(means))
    information, null = scored.mean(variances, term, term), 0.0
    if scored.family != "linear":
        null = (
            scored.mean(variances, term, term, scored.case_weights / scored.cases)
            / scored.weights.sum()
        )
    scores = term * (scored.actual - means)
    found = mean_estimate(scores, scored.weights, scored.dependence, UNSELECTED, null)
    is_large = found.estimate**2 * scored.exposure.mean() > least * information
    return found.p if is_large and found.p < 1 else 1.0


def tenths(scored: Scored) -> list[Ints]:
    """Return the rows of up to ten groups of about equal weight, by rising prediction."""
    order = scored.predicted.argsort()
    totals = scored.weights[order].cumsum()
    ends = order[totals.searchsorted(totals[-1] * np.arange(1, 10) / 10)]
    places = np.unique(scored.predicted[ends]).searchsorted(scored.predicted)
    return list(rows_by_stop(places).values())


def overall_p(scored: Scored, groups: list[Ints], least: float) -> float:
    """Test calibration by score tests that share the level.

    They are for the mean, the slope, a quadratic and a cubic in the predictions' ranks (Neyman,
    1937), and each of the `groups`, where an error can show that a wide spread elsewhere hides.
    """
    x, p = scored.link, 1.0
    places = np.zeros(len(x), np.uint8)
    for place, rows in enumerate(groups):
        places[rows], own = place, scored.take(rows)
        found = score_p(own, np.ones(len(rows)), own.predicted, least * len(x) / len(rows))
        p = min(p, found * len(groups) / (1 - sum(_SHARES)))
    ranks = np.linspace(-1, 1, len(groups))
    variances = scored.variances(scored.inside(scored.predicted))
    earlier: list[tuple[Floats, float]] = []  # each term is made orthogonal to these
    for degree, share in enumerate(_SHARES):
        term = x - x[0] if degree == 1 else (ranks**degree)[places]
        before = scored.mean(variances, term, term)
        for other, square in earlier:
            term -= other * (scored.mean(variances, term, other) / square)
        if (after := scored.mean(variances, term, term)) > 1e-12 * before:
            earlier.append((term, after))
            p = min(p, score_p(scored, term, scored.predicted, least) / share)
    return p


def calibration_slope(scored: Scored) -> Estimate:
    """Return the slope of the response's link on the prediction's (Cox, 1958). It should be 1.

    Predictions of exactly 0 or 1 have no finite link, and are left out.
    """
    if not (is_finite := scored.variances(scored.predicted) > 0).all():
        scored = scored.take(is_finite.nonzero()[0])
    if not is_finite.any() or np.ptp(scored.link) == 0 or np.ptp(scored.actual) == 0:
        return Estimate("", *[math.nan] * 4)
    means = recalibrated(scored, 2)
    variances = scored.variances(means)
    x = scored.link - scored.mean(variances, scored.link) / scored.mean(variances)
    spread = scored.mean(variances, x, x)
    slope = scored.mean(variances, x, replace(scored, predicted=means).link) / spread
    influences = (scored.actual - means) * x / spread
    influences -= scored.mean(influences)
    found = mean_estimate(influences, scored.weights, scored.dependence)
    return Estimate("", slope, found.std_error, slope + found.lower, slope + found.upper)


def observed_and_expected(scored: Scored, selection: Selection = UNSELECTED) -> dict[str, float]:
    """Return the mean outcome and prediction, and their ratio, or for numbers difference.

    A ratio's interval is the score interval (Wilson's, for a share) at the number of independent
    cases that would give the residuals' sandwich variance.
    """
    weights, dependence = scored.weights, scored.dependence
    observed, expected = scored.mean(scored.actual), scored.mean(scored.predicted)
    found = mean_estimate(scored.actual - scored.predicted, weights, dependence, selection)
    estimate, error, lower, upper, p = found[1:]
    if scored.family != "linear":
        spread = scored.variances(np.array(observed)).item()
        size = weights.sum() / scored.mean(scored.case_weights / scored.cases)
        z = np.array(selection.half_widths(0.95))
        if spread > 0 and error > 0:
            size = spread / error**2
            if dependence.units is not None or scored.family == "poisson":
                z = np.maximum(z, abs(np.array([lower, upper]) - estimate) / error)
        ends = score_bounds(observed, size, *z, is_share=scored.family == "logistic")
        null = scored.variances(np.array(expected)).item() / size
        p = selection.p(estimate / math.sqrt(max(null, 1e-300))) if not spread else p
        with np.errstate(divide="ignore", invalid="ignore"):
            estimate, error, lower, upper = np.array([observed, error, *ends]) / expected
    values = (scored.cases.sum(), observed, expected, estimate, error, lower, upper, p)
    names = ("n", "observed", "expected", "estimate", "std_error", "lower", "upper", "p")
    return dict(zip(names, map(float, values), strict=True))
