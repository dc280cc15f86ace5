"""When a long-tailed response is also tested with its tails clipped, and when that test counts."""

import numpy as np
from scipy import special

from fissure.runtime.arrays import Floats

LONG_TAILS = 10.0  # a kurtosis; an exponential distribution's is 9
# Clipping must divide the variance by this much. With skewed errors a clipped mean is not the mean,
# so it is tested only where the plain test has lost nearly all its efficiency.
WORTH_CLIPPING = 10.0
_SKEWED = 0.25  # of clipped values; outliers give normal ones about 0.1, and an exponential has 1
_AGAINST = 1.645  # standard errors, for a one-sided test at 5%


def is_skewed(values: Floats, weights: Floats) -> bool:
    """Whether some clipped values are skewed, so that their mean depends on the shape."""
    centred = values - np.average(values, weights=weights)
    second, third = (np.average(centred**power, weights=weights) for power in (2, 3))
    return bool(abs(third) > _SKEWED * second**1.5)


def light_limits(values: Floats, counts: Floats) -> Floats:
    """Return a limit so far out that means keep their meaning, for each set along the last axis.

    It is that of adaptive Huber estimation: the sum of min(x², t²) is t² log n (Wang, Zheng, Zhou
    and Zhou, 2021). It grows with n, and yet a few gross values cannot move it.
    """
    counts, squares = counts / np.log1p(counts.sum(axis=-1, keepdims=True)), np.square(values)
    limits = np.full((*values.shape[:-1], 1), np.inf)
    for _ in range(50):
        limits = (counts * np.minimum(squares, limits)).sum(axis=-1, keepdims=True)
    return np.sqrt(limits[..., 0])


def is_borne_out(
    clipped: float, light: float, error: float, n_variables: int, *, skewed: bool
) -> bool:
    """Whether the means bear out a contrast of a clipped response, which is positive.

    Groups of one mean and different shapes differ once they are clipped. So the same contrast is
    taken with `light_limits`. It must not be clearly below the clipped one, as in Hausman's (1978)
    test. If `skewed`, it must also be clearly above 0: an intersection-union test (Berger, 1982).
    """
    least = -special.ndtri(0.05 / max(n_variables, 5))  # 1% for each variable, and 5% for all
    return bool(light > clipped - _AGAINST * error and (light > least * error or not skewed))
