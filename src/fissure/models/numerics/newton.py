"""Newton's method for a loss that need not be convex, and may be least at infinity."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from fissure.errors import FitError
from fissure.runtime.arrays import Floats

NO_VALID_START = (
    "No coefficients were found at which every row has a valid mean and a finite likelihood. "
    "Check the data for extreme values, or use another link."
)
_TOLERANCE = 1e-11  # on the Newton decrement, relative to the loss
_FLAT = 1e-14  # the least curvature that a step assumes, where the diagonal is 1
_SHORT = 1e-3
_MOST_SHRINKINGS = 25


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


class StepRule:
    """How Newton's method steps, and when it stops. A loss with more structure overrides it.

    A loss much below `resolution` counts as zero, which ends the way to a minimum at infinity.
    """

    most_iterations = 100

    def __init__(self, resolution: float) -> None:
        self.resolution = resolution

    def step(self, point: Floats, here: Expansion) -> tuple[Floats, Floats | None]:
        """Return a step downhill, and a direction of negative curvature if there is one."""
        return newton_step(here)

    def negligible(self, loss: float) -> float:
        """Return the Newton decrement at which the iteration stops."""
        return _TOLERANCE * (abs(loss) + self.resolution)


def minimise(
    expand: Callable[[Floats], Expansion], starts: Iterable[Floats], rule: StepRule | float
) -> Minimum:
    """Descend from the first start at which the loss is finite, shortening steps until it falls.

    A number for `rule` is the resolution of the plain `StepRule`.
    """
    rule = rule if isinstance(rule, StepRule) else StepRule(rule)
    with np.errstate(all="ignore"):
        for point in starts:
            if (here := expand(point)).is_finite:
                return _descend(expand, point, here, rule)
    raise FitError(NO_VALID_START)


def newton_step(here: Expansion) -> tuple[Floats, Floats | None]:
    """Return −H⁻¹g, and a direction of negative curvature if there is one.

    The step takes every curvature as positive, which keeps it downhill.
    """
    scales = np.sqrt(np.abs(here.hessian.diagonal()))
    if not scales.any():
        return -here.gradient, None
    scales = np.maximum(scales, 1e-30 * scales.max())
    values, vectors = np.linalg.eigh(here.hessian / scales / scales[:, np.newaxis])
    curvatures = np.maximum(np.abs(values), _FLAT)
    step = -(vectors @ ((here.gradient / scales) @ vectors / curvatures)) / scales
    return step, vectors[:, 0] / scales if values[0] < -1e-4 else None


def _descend(
    expand: Callable[[Floats], Expansion], point: Floats, here: Expansion, rule: StepRule
) -> Minimum:
    for _ in range(rule.most_iterations):
        step, off_saddle = rule.step(point, here)
        decrement = -float(here.gradient @ step)
        negligible = rule.negligible(here.loss)
        if decrement > negligible:
            lower = _shortened(expand, point, step, here.loss, decrement)
            if lower is None:  # rounding hides any fall, or invalid means are in the way
                return Minimum(point, here.loss, decrement <= 1e5 * negligible)
        else:
            lower = None
            if off_saddle is not None:
                lower = _shortened(expand, point, off_saddle, here.loss - negligible, 0.0)
            if lower is None:
                # A long last step is on the way to infinity, where rounding may have misled it.
                is_short = np.abs(step).max(initial=0.0) < _SHORT
                if is_short or expand(point + step).loss <= here.loss + negligible:
                    return Minimum(point + step, here.loss - decrement / 2, True)
                return Minimum(point, here.loss, True)
        point, here = lower
    return Minimum(point, here.loss, False)


def _shortened(
    expand: Callable[[Floats], Expansion], point: Floats, step: Floats, loss: float, slope: float
) -> tuple[Floats, Expansion] | None:
    """Return the first of ever shorter steps that brings the loss enough below `loss`."""
    length = 1.0
    for attempt in range(_MOST_SHRINKINGS):
        moved = point + length * step
        if (there := expand(moved)).is_finite and there.loss < loss - 1e-4 * length * slope:
            return moved, there
        if attempt > 2 and abs(there.loss - loss) <= _TOLERANCE * abs(loss):
            break
        length /= 2 + attempt
    return None
