"""The rows of a generalized linear model, in the form that its search's kernels read."""

import math
from typing import NamedTuple

import numpy as np

from fissure.forward.core.factor import centres_of
from fissure.models.numerics.least_squares import has_intercept
from fissure.models.regression.deviances import predictors_of
from fissure.models.regression.families import (
    BINOMIAL,
    GAUSSIAN,
    POISSON,
    unit_deviance,
    working_values,
)
from fissure.models.regression.links import (
    CAUCHIT,
    CLOGLOG,
    IDENTITY,
    LOG,
    LOGIT,
    LOGLOG,
    PROBIT,
    Link,
    inverse_link,
    mean_derivative,
)
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel

# The sums over a subset that are monitored, and how many regressors multiply each term. With W the
# working weight and q the square of η, the last three are Wq, Wq² and q times the score.
SCORE, PEARSON, WEIGHT, DEVIANCE, WEIGHTED_SQUARE, WEIGHTED_FOURTH, SCORED_SQUARE = range(7)
RANKS = np.array([1, 0, 2, 0, 1, 0, 0])

NEGLIGIBLE = 30.0  # at a margin of 30 a row's weight is about exp(−30), or 1e-13

_FAR = 4.0  # times the usual length of a row, beyond which it does not affect the whitening


class GlmRows(NamedTuple):
    """A GLM's data. Coefficients in the kernels are those of `Z`."""

    Z: Floats  # the design, whitened
    y: Floats  # a binomial response is a proportion
    weights: Floats
    offset: Floats
    sides: Floats  # 1 or -1 if a row fits ever better as η rises or falls, and otherwise 0
    family: int
    link: Link
    pivot: float  # taken from η before it is squared, where that changes no test


def whitener_of(X: Floats) -> Floats:
    """Return T for which the bulk of the rows of X·T are uncorrelated, with mean square 1."""
    centring = np.eye(X.shape[1])
    if has_intercept(X):
        centring[0] -= centres_of(X)
    centred = X @ centring
    sizes = np.abs(centred)
    usual = np.median(sizes, axis=0)
    scales = np.where(usual > 0, usual, sizes.max(axis=0))
    lengths = np.linalg.norm(centred / scales, axis=1)
    centred /= np.maximum(lengths / (_FAR * (np.median(lengths) or 1.0)), 1.0)[:, np.newaxis]
    return centring @ np.linalg.inv(np.linalg.qr(centred, mode="r")) * math.sqrt(len(X))


def sides_of(y: Floats, family: int, link: Link) -> Floats:
    """Return `GlmRows.sides`."""
    lowest = (y == 0) & (family in (BINOMIAL, POISSON)) & (link.code == LOG or link.code >= LOGIT)
    return ((y == 1) & (link.code >= LOGIT)) - lowest.astype(np.float64)


def members_of(inside: Bools) -> Ints:
    """List a subset's rows in the type that the kernels are compiled for."""
    return inside.nonzero()[0].astype(np.int32)


def own_predictors(rows: GlmRows) -> Floats:
    """Return the η that fits each row exactly. A count at an end of its range moves in by a half.

    That is Firth's fit of a saturated model. NaN marks a row that no η fits.
    """
    y, totals = rows.y, rows.weights
    if rows.family == BINOMIAL:
        y = np.where(y * (1 - y) == 0, (totals * y + 0.5) / (totals + 1), y)
    elif rows.family == POISSON:
        y = np.where(y == 0, 0.5 / totals, y)
    has_fit = (y > 0) | (rows.link.code == IDENTITY)
    return np.where(has_fit, predictors_of(rows.link, np.where(has_fit, y, 0.5)), np.nan)


@inner_kernel
def dot_row(Z: Floats, row: int, vector: Floats) -> float:
    total = 0.0
    for j in range(vector.size):
        total += Z[row, j] * vector[j]
    return total


@inner_kernel
def derivatives(family: int, link: Link, y: float, eta: float) -> tuple[float, float, float]:
    """Return `working_values`, with one exponential for the two commonest models."""
    if link.code == LOG and family == POISSON:
        mean = math.exp(eta)
        return y - mean, mean, mean
    if link.code == LOGIT:
        odds = math.exp(-abs(eta))
        rarer = odds / (1 + odds)
        weight = rarer * (1 - rarer)
        return (y - 1) + rarer if eta > 0 else y - rarer, weight, weight
    return working_values(family, link, y, eta)


@inner_kernel
def eta_scale(family: int, link: Link, y: float, eta: float) -> float:
    """Return how far η must move to change the deviance residual's slope by a factor of e."""
    if link.code in (LOGIT, CAUCHIT) or (link.code == LOG and family != BINOMIAL):
        return 1.0
    if link.code == PROBIT:
        return 1 / (1 + abs(eta) / 2)
    if link.code in (CLOGLOG, LOGLOG):
        return 1 / (1 + math.exp(min(eta if link.code == CLOGLOG else -eta, 4.0)) / 2)
    if family == GAUSSIAN and link.code == IDENTITY:
        return max(abs(eta) + abs(y), 1e-100)
    to_zero = 1.0 if link.code == LOG else abs(eta) / (1 + 1 / abs(link.power))
    if family != BINOMIAL:
        return to_zero
    return min(to_zero, (1 - inverse_link(link, eta)) / abs(mean_derivative(link, eta))) / 2


@kernel
def deviances(rows: GlmRows, chosen: Ints, etas: Floats) -> Floats:
    """Return the weighted unit deviances of some rows, given their η."""
    values = np.empty(chosen.size)
    for at, row in enumerate(chosen):
        values[at] = rows.weights[row] * unit_deviance(
            rows.family, rows.link, rows.y[row], etas[at]
        )
    return values


@inner_kernel
def fill_terms(rows: GlmRows, row: int, eta: float, terms: Floats, column: int) -> None:
    """Write a row's terms of the monitored sums down a column, as many as there is room for."""
    family, link, y, prior = rows.family, rows.link, rows.y[row], rows.weights[row]
    score, weight, _ = derivatives(family, link, y, eta)
    terms[SCORE, column] = prior * score
    if len(terms) > PEARSON:
        terms[PEARSON, column] = prior * score * score / weight if weight > 0 else 0.0
    if len(terms) > WEIGHT:
        square = (eta - rows.pivot) ** 2
        terms[WEIGHT, column] = prior * weight
        terms[DEVIANCE, column] = prior * unit_deviance(family, link, y, eta)
        terms[WEIGHTED_SQUARE, column] = prior * weight * square
        terms[WEIGHTED_FOURTH, column] = prior * weight * square * square
        terms[SCORED_SQUARE, column] = prior * score * square


@kernel
def terms_of(rows: GlmRows, chosen: Ints, beta: Floats) -> Floats:
    """Return every term of some rows, as (n_terms, n_chosen)."""
    terms = np.empty((RANKS.size, chosen.size))
    for at, row in enumerate(chosen):
        fill_terms(rows, row, dot_row(rows.Z, row, beta) + rows.offset[row], terms, at)
    return terms
