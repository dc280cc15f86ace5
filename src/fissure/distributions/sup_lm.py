"""The limiting distribution of the supLM statistic (Andrews, 1993), exactly and in log space.

In logit time a normalised Brownian bridge is a stationary Ornstein-Uhlenbeck process. With a = k/2,
z = statistic/2 and T the length of the trimmed range in that time,

    p = Q(a, z) + z^a e^(−z) / Γ(a) · h(T),

where Q is the χ² tail and h has the Laplace transform M(s+1, a+1, z) / (a s M(s, a, z)), a ratio of
Kummer functions. The transform is inverted on Talbot's contour with the constants of Trefethen,
Weideman and Schmelzer (2006).
"""

import math

import numpy as np

from fissure.distributions.tails import log_chi2_tail
from fissure.runtime.arrays import Array
from fissure.runtime.kernel import kernel

# The upper half of a 24-point contour. The lower half is its conjugate, so is not evaluated.
_ANGLES = (np.arange(12) + 0.5) * np.pi / 12
_COTANGENTS = 1 / np.tan(0.6407 * _ANGLES)
_CONTOUR = 24 * (-0.6122 + 0.5017 * _ANGLES * _COTANGENTS + 0.2645j * _ANGLES)
_SLOPES = 24 * (0.5017 * (_COTANGENTS - 0.6407 * _ANGLES * (1 + _COTANGENTS**2)) + 0.2645j)
_WEIGHTS = np.exp(_CONTOUR) * _SLOPES / 12
_SHORTEST_RANGE = 1e-6  # h shrinks as its square root, and the transform's cost grows
_ASYMPTOTIC_FROM = 1e4
_RESCALE_ABOVE = 1e100  # so that the square of a term cannot overflow


def log_sup_lm_tail(statistic: float, k: int, trim: float) -> float:
    """Return log P(sup ‖B(t)‖² / (t(1 − t)) > statistic) for t from `trim` to 1 − `trim`.

    B is a Brownian bridge in k dimensions. Needs 0 < trim ≤ ½.
    """
    log_chi2 = log_chi2_tail(float(statistic), float(k))
    duration = 2 * math.log((1 - trim) / trim)
    if duration < _SHORTEST_RANGE or not 0 < statistic < math.inf:
        return log_chi2
    a, z = k / 2, statistic / 2
    if z > _ASYMPTOTIC_FROM * max(a, 100):  # DeLong's (1981) expansion; the loops cost √z
        h = duration * (1 - a / z) + 1 / z
    else:
        h = float((_WEIGHTS @ _transforms(_CONTOUR / duration, a, z)).imag) / duration
    log_crossing = a * math.log(z) - z - math.lgamma(a) + math.log(h) if h > 0 else -math.inf
    return min(float(np.logaddexp(log_chi2, log_crossing)), 0.0)


@kernel
def _transforms(points: Array, a: float, z: float) -> Array:
    """Return the Laplace transform of h at each complex point."""
    values = np.empty_like(points)
    for i in range(points.size):
        values[i] = _by_series(points[i], a, z)
        if math.isnan(values[i].real):
            values[i] = _by_fraction(points[i], a, z)
    return values


@kernel
def _by_series(s: complex, a: float, z: float) -> complex:
    """Sum Kummer's series and its derivative. NaN means that they cancel or have not converged."""
    half_width = 12 * math.sqrt(z) + 60
    # Far in the tail the terms peak sharply near r = z, so the cost is √z and not z.
    first = max(int(z - a - abs(s) - half_width), 0) if z > 50 * (a + abs(s)) else 0
    term = total = 1 + 0j
    moment, largest, size, sizes = first + 0j, 1.0, 1.0, 1.0
    falls_from = z + 2 * abs(s)
    for r in range(first, int(z + half_width)):
        term *= (s + r) * (z / ((a + r) * (r + 1)))
        size = math.sqrt(term.real**2 + term.imag**2)
        total += term
        moment += (r + 1) * term
        sizes += size
        largest = max(largest, size)
        if r > falls_from and size < 1e-20 * largest:
            break
        if size > _RESCALE_ABOVE:
            term, total, moment = term / size, total / size, moment / size
            sizes, largest, size = sizes / size, 1.0, 1.0
    if sizes >= 1000 * abs(total) or size >= 1e-17 * largest:
        return complex(math.nan, 0.0)
    return moment / (z * s * s * total)


@kernel
def _by_fraction(s: complex, a: float, z: float) -> complex:
    """Evaluate the ratio's continued fraction, which is reliable wherever the series is not."""
    fraction = 1 + 0j
    for j in range(int(40 + 12 * math.sqrt(z) + 4 * math.sqrt(z * abs(s))), 0, -1):
        numerator = s - a - (j - 1) / 2 if j % 2 else s + j / 2
        fraction = 1 + numerator * (z / ((a + j - 1) * (a + j))) / fraction
    return 1 / (a * s * fraction)
