"""The families of generalized linear models, as compiled scalar functions.

A binomial response is a proportion. Prior weights and binomial totals multiply what is returned.
"""

import math

from fissure.models.regression.links import (
    LOG,
    LOGIT,
    Link,
    inverse_link,
    log_density,
    log_probabilities,
    mean_derivative,
    relative_curvature,
)
from fissure.runtime.kernel import kernel

GAUSSIAN, POISSON, GAMMA, INVERSE_GAUSSIAN, BINOMIAL = range(5)  # the first four: V = μ^code


@kernel
def variance(family: int, mean: float) -> float:
    """Return the variance function V(μ)."""
    return mean * (1.0 - mean) if family == BINOMIAL else mean**family


@kernel
def is_valid(family: int, link: Link, eta: float) -> bool:
    """Whether η gives a mean that the family can have."""
    if not math.isfinite(eta):
        return False
    if link.code >= LOGIT:
        return True
    mean = inverse_link(link, eta)
    if family == GAUSSIAN:
        return math.isfinite(mean)
    return (mean > 0.0 or link.code == LOG) and mean < (1.0 if family == BINOMIAL else math.inf)


@kernel
def unit_deviance(family: int, link: Link, y: float, eta: float) -> float:
    """Return the unit deviance, from η so that no mean underflows. It is infinite if not valid."""
    if not is_valid(family, link, eta):
        return math.inf
    if family == BINOMIAL and link.code >= LOGIT:
        log_success, log_failure = log_probabilities(link, eta)
        return max(2.0 * (_log_ratio(y, log_success) + _log_ratio(1.0 - y, log_failure)), 0.0)
    mean = inverse_link(link, eta)
    if family == GAUSSIAN:
        return (y - mean) ** 2
    if family == INVERSE_GAUSSIAN:
        return (y / mean - 1.0) ** 2 / y
    log_mean = eta if link.code == LOG else math.log(mean)
    if family == BINOMIAL:
        half = _log_ratio(y, log_mean) + _log_ratio(1.0 - y, math.log1p(-mean))
    elif family == POISSON:
        half = _log_ratio(y, log_mean) - (y - mean)
    else:
        log_quotient = math.log(y) - log_mean
        half = math.expm1(log_quotient) - log_quotient
    return max(2.0 * half, 0.0)


@kernel
def working_values(family: int, link: Link, y: float, eta: float) -> tuple[float, float, float]:
    """Return the score (y − μ)μ′/V in η, the expected information μ′²/V, and the observed one.

    They are the derivatives of minus half the unit deviance at a valid η, and stay finite where V
    underflows. The expected information is the working weight of IRLS.
    """
    bend = relative_curvature(link, eta)
    if family == BINOMIAL and link.code >= LOGIT:
        log_success, log_failure = log_probabilities(link, eta)
        log_slope = log_density(link, eta)
        if log_slope == -math.inf:
            return 0.0, 0.0, 0.0
        up, down = math.exp(log_slope - log_success), math.exp(log_slope - log_failure)
        observed = y * up * (up - bend) + (1.0 - y) * down * (down + bend)
        return y * up - (1.0 - y) * down, up * down, observed
    mean, slope = inverse_link(link, eta), mean_derivative(link, eta)
    if family == GAUSSIAN:
        factor, log_variance_slope = slope, 0.0
    else:
        relative = 1.0 if link.code == LOG else slope / mean
        if family == BINOMIAL:
            factor = relative / (1.0 - mean)
            log_variance_slope = factor * (1.0 - 2.0 * mean)
        else:
            factor, log_variance_slope = relative / mean ** (family - 1), family * relative
    score, expected = (y - mean) * factor, slope * factor
    return score, expected, expected - score * (bend - log_variance_slope)


@kernel
def _log_ratio(y: float, log_mean: float) -> float:
    """Return y·log(y/μ), which is 0 at y = 0."""
    return y * (math.log(y) - log_mean) if y > 0.0 else 0.0
