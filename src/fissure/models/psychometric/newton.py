"""Newton's method for an objective that may have no single, finite minimum.

A constant item or an unbeaten object sends parameters to infinity, and unlinked items leave them
free. The objective still has an infimum, which is all that a split search needs, so the iteration
follows it there and leaves `estimable.py` to say what the parameters mean. Unlike the
regressions' losses this one is convex and in logits, so a Cholesky step with a fixed ridge is safe.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fissure.models.psychometric.likelihood import Objective
from fissure.runtime.arrays import Floats

# Both are relative to `Objective.scale`.
RIDGE = 1e-12  # added to the Hessian; also the decrement at which the iteration stops
_ROUNDING = 1e-9  # a step may raise the objective by this much

_MOST_ITERATIONS = 500
_MOST_CHEAP_ITERATIONS = 20
_FIRST_RADIUS = 4.0  # logits
_STRETCH = 12.0


class Optimum(NamedTuple):
    """Where an objective is least."""

    parameters: Floats
    objective: float
    factor: Floats  # lower Cholesky factor of the Hessian there, with the ridge
    converged: bool


def minimise(objective: Objective, start: Floats) -> Optimum:
    """Minimise by Newton steps, which are halved until the objective falls."""
    scale, origin = objective.scale, objective.likelihood.origin
    penalty = regulariser(origin, scale)
    n_cheap = _MOST_CHEAP_ITERATIONS if objective.has_costly_hessian else 0
    parameters, radius, previous = start, _FIRST_RADIUS, np.inf
    here = objective.expand(parameters, exact=not n_cheap)
    for iteration in range(1, _MOST_ITERATIONS + 1):
        factor = _cholesky(here.hessian + penalty, scale)
        step = lapack.dpotrs(factor, -here.gradient, lower=True)[0]
        decrement = -float(here.gradient @ step)
        if decrement < RIDGE * scale:
            least = here.loss - decrement / 2
            # Ties are judged relative to an objective, so a perfect fit must be exactly zero.
            least = least if least > _ROUNDING * scale else 0.0
            return Optimum(parameters + step, least, factor, True)
        longest = np.abs(step).max()
        if longest > radius:
            step *= radius / longest
            radius *= 2
        elif longest > 0.1 and 0.33 < decrement / previous < 0.42:
            # On the way to infinity each step only divides what is left by e.
            step *= _STRETCH
        previous = decrement
        while True:
            there = objective.expand(parameters + step, exact=iteration >= n_cheap)
            if there.loss <= here.loss + _ROUNDING * scale:
                break
            step /= 2
            radius = _FIRST_RADIUS
        parameters, here = parameters + step, there
    return Optimum(parameters, here.loss, factor, False)


def regulariser(origin: Floats, scale: float) -> Floats:
    """Return what to add to a Hessian so that steps keep the origin and stay finite."""
    penalty = origin[:, np.newaxis] * (origin * (scale / (origin @ origin)))
    penalty.flat[:: len(origin) + 1] += RIDGE * scale
    return penalty


def _cholesky(matrix: Floats, scale: float) -> Floats:
    ridge = RIDGE * scale
    factor, failed = lapack.dpotrf(matrix, lower=True)
    while failed:  # rounding has outweighed the ridge
        ridge *= 10
        factor, failed = lapack.dpotrf(matrix + ridge * np.eye(len(matrix)), lower=True)
    return factor
