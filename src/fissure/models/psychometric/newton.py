"""Newton's steps for an objective that may have no single, finite minimum.

A constant item or an unbeaten object sends parameters to infinity, and unlinked items leave them
free. The objective still has an infimum, which is all that a split search needs, so the iteration
follows it there and leaves `estimable.py` to say what the parameters mean. Unlike the
regressions' losses this one is convex and in logits, so a Cholesky step with a fixed ridge is safe.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fissure.models.numerics import newton
from fissure.models.psychometric.likelihood import Objective
from fissure.runtime.arrays import Floats

# Both are relative to `Objective.scale`.
RIDGE = 1e-12  # added to the Hessian; also the decrement at which the iteration stops
_ROUNDING = 1e-9  # an objective below this is zero

_MOST_CHEAP_STEPS = 20
_FIRST_RADIUS = 4.0  # logits
_STRETCH = 12.0


class Optimum(NamedTuple):
    """Where an objective is least."""

    parameters: Floats
    objective: float
    factor: Floats  # lower Cholesky factor of the Hessian there, with the ridge
    converged: bool


def minimise(objective: Objective, start: Floats) -> Optimum:
    """Minimise an objective. Where its Hessian is costly, the first steps approximate it."""
    rule, n_calls = _RidgeSteps(objective), itertools.count()
    n_cheap = _MOST_CHEAP_STEPS * objective.has_costly_hessian
    parameters, least, converged = newton.minimise(
        lambda point: objective.expand(point, exact=next(n_calls) >= n_cheap), [start], rule
    )
    # Ties are judged relative to an objective, so a perfect fit must be exactly zero.
    least = least if least > _ROUNDING * objective.scale else 0.0
    return Optimum(parameters, least, rule.factor, converged)


class _RidgeSteps(newton.StepRule):
    """Cholesky steps within a trust radius, which doubles each time that it binds."""

    most_iterations = 500

    def __init__(self, objective: Objective) -> None:
        self._ridge, self._radius, self._decrement = RIDGE * objective.scale, _FIRST_RADIUS, np.inf
        self._penalty = regulariser(objective.likelihood.origin, objective.scale)

    def step(self, point: Floats, here: newton.Expansion) -> tuple[Floats, None]:
        matrix, ridge = here.hessian + self._penalty, self._ridge
        self.factor, failed = lapack.dpotrf(matrix, lower=True)
        while failed:  # rounding has outweighed the ridge
            ridge *= 10
            self.factor, failed = lapack.dpotrf(matrix + ridge * np.eye(len(matrix)), lower=True)
        step = lapack.dpotrs(self.factor, -here.gradient, lower=True)[0]
        previous, self._decrement = self._decrement, -float(here.gradient @ step)
        if self._decrement <= self._ridge:
            return step, None
        if (longest := np.abs(step).max()) > self._radius:
            step *= self._radius / longest
            self._radius *= 2
        elif longest > 0.1 and 0.33 < self._decrement / previous < 0.42:
            step *= _STRETCH  # on the way to infinity, each step only divides what is left by e
        return step, None

    def negligible(self, loss: float) -> float:
        return self._ridge


def regulariser(origin: Floats, scale: float) -> Floats:
    """Return what to add to a Hessian so that steps keep the origin and stay finite."""
    penalty = origin[:, np.newaxis] * (origin * (scale / (origin @ origin)))
    penalty.flat[:: len(origin) + 1] += RIDGE * scale
    return penalty
