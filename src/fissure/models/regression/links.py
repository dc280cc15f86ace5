"""The link functions of generalized linear models, as compiled scalar functions."""

import math
from numbers import Real
from typing import NamedTuple

from fissure.errors import OptionError, listing
from fissure.runtime.kernel import kernel

# The links from LOGIT on map the whole line to (0, 1).
IDENTITY, LOG, POWER, LOGIT, PROBIT, CLOGLOG, LOGLOG, CAUCHIT = range(8)

LOG_ROOT_TWO_PI = 0.5 * math.log(2.0 * math.pi)


class Link(NamedTuple):
    """A link η = g(μ). Log-log is η = −log(−log μ), so that it increases like the others."""

    code: int
    power: float = 1.0  # η = μ^power, where `code` is POWER


LINKS = {
    "identity": Link(IDENTITY),
    "log": Link(LOG),
    "sqrt": Link(POWER, 0.5),
    "inverse": Link(POWER, -1.0),
    "inverse_squared": Link(POWER, -2.0),
    "logit": Link(LOGIT),
    "probit": Link(PROBIT),
    "cloglog": Link(CLOGLOG),
    "loglog": Link(LOGLOG),
    "cauchit": Link(CAUCHIT),
}
_OTHER_SPELLINGS = {"1/mu^2": "inverse_squared", "log-log": "loglog"}


def resolve_link(link: str | float) -> Link:
    """Return the link with a name, or the power link μ^link, where the power 0 is the log."""
    if isinstance(link, str) and _OTHER_SPELLINGS.get(link, link) in LINKS:
        return LINKS[_OTHER_SPELLINGS.get(link, link)]
    if isinstance(link, Real) and math.isfinite(link):
        return {0.0: Link(LOG), 1.0: Link(IDENTITY)}.get(float(link), Link(POWER, float(link)))
    raise OptionError(f"link is {link!r}. Choose from {listing(LINKS)}, or give a power.")


@kernel
def inverse_link(link: Link, eta: float) -> float:
    """Return the mean μ. Under a power link it is NaN unless η > 0."""
    if link.code == IDENTITY:
        return eta
    if link.code == LOG:
        return math.exp(eta)
    if link.code == POWER:
        if not eta > 0.0:
            return math.nan
        return 1.0 / eta if link.power == -1.0 else eta ** (1.0 / link.power)
    return math.exp(log_probabilities(link, eta)[0])


@kernel
def mean_derivative(link: Link, eta: float) -> float:
    """Return dμ/dη."""
    if link.code == IDENTITY:
        return 1.0
    if link.code == LOG:
        return math.exp(eta)
    if link.code == POWER:
        return inverse_link(link, eta) / (link.power * eta)
    return math.exp(log_density(link, eta))


@kernel
def relative_curvature(link: Link, eta: float) -> float:
    """Return (d²μ/dη²) / (dμ/dη)."""
    if link.code == IDENTITY:
        return 0.0
    if link.code == LOG:
        return 1.0
    if link.code == POWER:
        return (1.0 / link.power - 1.0) / eta
    if link.code == LOGIT:
        return -math.tanh(0.5 * eta)
    if link.code == PROBIT:
        return -eta
    if link.code == CLOGLOG:
        return -math.expm1(eta)
    if link.code == LOGLOG:
        return math.expm1(-eta)
    return -2.0 * eta / (1.0 + eta * eta)


@kernel
def log_probabilities(link: Link, eta: float) -> tuple[float, float]:
    """Return log μ and log(1 − μ) under a link onto (0, 1), accurate far into both tails."""
    if link.code in (CLOGLOG, LOGLOG):
        log_rate = eta if link.code == CLOGLOG else -eta
        rate = math.exp(log_rate)
        other = log_rate if log_rate < -40.0 else math.log(-math.expm1(-rate))
        return (other, -rate) if link.code == CLOGLOG else (-rate, other)
    distance = abs(eta)
    if link.code == LOGIT:
        large = -math.log1p(math.exp(-distance))
        small = large - distance
    else:
        if link.code == PROBIT:
            small = _log_normal_tail(distance)
        else:
            small = math.log(math.atan2(1.0, distance) / math.pi)
        large = math.log1p(-math.exp(small))
    return (large, small) if eta > 0.0 else (small, large)


@kernel
def log_density(link: Link, eta: float) -> float:
    """Return log dμ/dη under a link onto (0, 1)."""
    if link.code == LOGIT:
        return -abs(eta) - 2.0 * math.log1p(math.exp(-abs(eta)))
    if link.code == PROBIT:
        return -0.5 * eta * eta - LOG_ROOT_TWO_PI
    if link.code == CLOGLOG:
        return eta - math.exp(eta)
    if link.code == LOGLOG:
        return -eta - math.exp(-eta)
    return -math.log(math.pi * (1.0 + eta * eta))


@kernel
def _log_normal_tail(z: float) -> float:
    if z < 35.0:
        return math.log(0.5 * math.erfc(z / math.sqrt(2.0)))
    s = 1.0 / (z * z)  # erfc is about to underflow, and Mills' series is exact to 4e-13
    series = s * (-1.0 + s * (3.0 + s * (-15.0 + s * 105.0)))
    return -0.5 * z * z - LOG_ROOT_TWO_PI - math.log(z) + math.log1p(series)
