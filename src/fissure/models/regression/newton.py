"""Newton's method for a loss that need not be convex, and may be least at infinity."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from fissure.errors import FitError
from fissure.runtime.arrays import Floats

_TOLERANCE = 1e-11  # on the Newton decrement, relative to the loss
_FLAT = 1e-14  # the least curvature that a step assumes, relative to the largest
_MOST_ITERATIONS = 100
_MOST_SHRINKINGS = 40


class Expansion(NamedTuple):
    """A loss and its first two derivatives at one point."""

    loss: float
    gradient: Floats
    hessian: Floats

    @property
    def is_finite(self) -> bool:
        """Whether a step can be taken from here."""
        return math.isfinite(self.loss + self.gradient.sum() + self.hessian.sum())


class Minimum(NamedTuple):
    """Where the iteration ended."""

    point: Floats
    loss: float
    converged: bool


def minimise(
    expand: Callable[[Floats], Expansion], starts: Iterable[Floats], resolution: float
) -> Minimum:
    """Descend from the first start at which the loss is finite, shortening steps until it falls.

    A loss much below `resolution` counts as zero, which ends the way to a minimum at infinity.
    """
    with np.errstate(all="ignore"):
        for point in starts:
            if (here := expand(point)).is_finite:
                return _descend(expand, point, here, resolution)
    raise FitError(
        "No coefficients were found at which every row has a valid mean and a finite likelihood. "
        "Check the data for extreme values, or use another link."
    )


def newton_step(here: Expansion) -> Floats:
    """Return −H⁻¹g, with any curvature that is not positive made so, to keep the step downhill."""
    scales = np.sqrt(np.abs(here.hessian.diagonal()))
    if not scales.any():
        return -here.gradient
    scales = np.maximum(scales, 1e-30 * scales.max())
    values, vectors = np.linalg.eigh(here.hessian / scales / scales[:, np.newaxis])
    values = np.maximum(np.abs(values), _FLAT * abs(values[-1]))
    return -(vectors @ ((here.gradient / scales) @ vectors / values)) / scales


def _descend(
    expand: Callable[[Floats], Expansion], point: Floats, here: Expansion, resolution: float
) -> Minimum:
    for _ in range(_MOST_ITERATIONS):
        step = newton_step(here)
        decrement = -float(here.gradient @ step)
        negligible = _TOLERANCE * (abs(here.loss) + resolution)
        if decrement <= negligible:
            return Minimum(point + step, here.loss - decrement / 2, True)
        for attempt in range(_MOST_SHRINKINGS):
            there = expand(point + step)
            if there.is_finite and there.loss <= here.loss + 1e-4 * float(here.gradient @ step):
                break
            step /= 2 + attempt
        else:
            attempt = _MOST_SHRINKINGS
        if attempt == _MOST_SHRINKINGS or there.loss == here.loss:
            # Rounding hides any further fall, or the edge of the valid means is in the way.
            return Minimum(point, here.loss, decrement <= 1e5 * negligible)
        point, here = point + step, there
    return Minimum(point, here.loss, False)
