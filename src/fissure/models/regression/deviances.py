"""The loss of a generalized linear model, half its deviance, for whole arrays of rows."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from fissure.models.numerics.terms import Terms
from fissure.models.regression import links
from fissure.models.regression.families import (
    BINOMIAL,
    GAMMA,
    GAUSSIAN,
    POISSON,
    unit_deviance,
    working_values,
)
from fissure.models.regression.links import LOG, LOGIT, Link, inverse_link
from fissure.runtime.arrays import Floats, kernel_floats
from fissure.runtime.kernel import kernel

_TINY = np.finfo(float).tiny
_LINKS: dict[int, Callable[[Floats], Floats]] = {
    links.LOG: np.log,
    links.LOGIT: special.logit,
    links.PROBIT: special.ndtri,
    links.CLOGLOG: lambda means: np.log(-np.log1p(-means)),
    links.LOGLOG: lambda means: -np.log(-np.log(means)),
    links.CAUCHIT: lambda means: np.tan(np.pi * (means - 0.5)),
}


def is_exponential(family: int, link: Link) -> bool:
    """Whether this is logistic or log-linear Poisson regression."""
    return (family, link.code) in ((BINOMIAL, LOGIT), (POISSON, LOG))


def logistic_terms(y: Floats, eta: Floats, weights: Floats, *, binary: bool) -> Terms:
    """Return the terms of logistic regression. `y` holds proportions, which may be all 0 or 1."""
    odds = np.exp(-np.abs(eta))  # NumPy's exp and log1p are several times faster than a kernel's
    logs = np.log1p(odds)
    if not binary:
        logs += _times_log(y) + _times_log(1.0 - y)
    return Terms.of_one(
        *_logistic_terms(kernel_floats(y), kernel_floats(eta), kernel_floats(weights), odds, logs)
    )


def poisson_terms(y: Floats, eta: Floats, weights: Floats) -> Terms:
    """Return the terms of log-linear Poisson regression."""
    means = np.exp(eta)
    excess = means - y
    losses = y * (np.log(np.maximum(y, _TINY)) - eta) + excess
    return Terms.of_one(weights * losses, weights * excess, weights * means)


def general_terms(
    family: int, link: Link, y: Floats, eta: Floats, weights: Floats, *, expected: bool = False
) -> Terms:
    """Return the terms of any family and link, with the observed or the `expected` curvature."""
    losses, slopes, *curvatures = weights * _unit_terms(
        family, link, kernel_floats(y), kernel_floats(eta)
    )
    return Terms.of_one(losses, slopes, curvatures[expected])


def means_of(link: Link, eta: Floats) -> Floats:
    """Return the inverse link of each predictor."""
    return _means(link, kernel_floats(eta))


def predictors_of(link: Link, means: Floats) -> Floats:
    """Return the link of each mean."""
    with np.errstate(all="ignore"):
        return _LINKS[link.code](means) if link.code in _LINKS else means**link.power


def dispersion_cost(family: int, dispersion: Floats) -> Floats:
    """Return the part of a case's negative log density that depends on the dispersion alone."""
    cost = 0.5 * np.log(math.tau * dispersion)
    if family != GAMMA:
        return cost
    shape = 1.0 / dispersion
    exact = special.gammaln(shape) + shape * (1.0 - np.log(shape))
    return np.where(shape < 200, exact, cost + dispersion / 12 - dispersion**3 / 360)  # Stirling


def response_cost(family: int, y: Floats, trials: Floats | None = None) -> Floats:
    """Return the part of a case's negative log density that depends on the response alone."""
    if family == GAUSSIAN:
        return np.zeros(len(y))
    if family == POISSON:
        return special.gammaln(y + 1) + y - _times_log(y)
    if family != BINOMIAL:
        return family / 2 * np.log(y)
    if trials is None:
        return np.zeros(len(y))
    log_choose = -np.log1p(trials) - special.betaln(trials * y + 1, trials * (1 - y) + 1)
    return -log_choose - trials * (_times_log(y) + _times_log(1.0 - y))


def _times_log(values: Floats) -> Floats:
    return values * np.log(np.maximum(values, _TINY))


@kernel
def _logistic_terms(y: Floats, eta: Floats, weights: Floats, odds: Floats, logs: Floats) -> Floats:
    """`odds` are those of the less likely outcome."""
    terms = np.empty((3, y.size))
    for i in range(y.size):
        larger = 1.0 / (1.0 + odds[i])
        smaller = odds[i] * larger
        wrong = 1.0 - y[i] if eta[i] > 0 else y[i]  # the share of the less likely outcome
        terms[0, i] = weights[i] * (logs[i] + wrong * abs(eta[i]))
        terms[1, i] = (wrong - smaller) * (weights[i] if eta[i] > 0 else -weights[i])
        terms[2, i] = weights[i] * smaller * larger
    return terms


@kernel
def _unit_terms(family: int, link: Link, y: Floats, eta: Floats) -> Floats:
    terms = np.empty((4, y.size))
    for i in range(y.size):
        score, expected, observed = working_values(family, link, y[i], eta[i])
        terms[0, i], terms[1, i] = unit_deviance(family, link, y[i], eta[i]) / 2, -score
        terms[2, i], terms[3, i] = observed, expected
    return terms


@kernel
def _means(link: Link, eta: Floats) -> Floats:
    means = np.empty(eta.size)
    for i in range(eta.size):
        means[i] = inverse_link(link, eta[i])
    return means
