"""Decide which parameters a fit determines, from the directions that carry no information.

At the infimum, a direction that runs to infinity has lost its information, and one that the rows
never touched had none. The origin of the scale is always such a direction. Some parameters are
held at zero, and another is estimable if no such direction can move it while they stay there.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fissure.errors import DataError, listing
from fissure.runtime.arrays import Bools, Floats, Ints

NO_INFORMATION = 1e-9  # relative to `Objective.scale`; well above where Newton's method stops
_NO_MOVEMENT = 1e-5


class Estimates(NamedTuple):
    """The parameters as differences from those held at zero."""

    values: Floats  # meaningless where not `determined`
    covariance: Floats
    determined: Bools  # includes those held at zero
    held: list[int]  # the baselines, and last the reference
    rank: int


def estimate(
    parameters: Floats, information: Floats, scale: float, baselines: Sequence[int], choices: Ints
) -> Estimates:
    """Hold the `baselines` at zero, and the first of `choices` that determines the most."""
    sizes, directions = np.linalg.eigh(information)
    informed = sizes > NO_INFORMATION * scale
    free = directions[:, ~informed]
    held = list(baselines)
    held.append(_best_reference(_holding(free, held) @ free, choices))
    contrasts = _holding(free, held)
    whitened = contrasts @ directions[:, informed] / np.sqrt(sizes[informed])
    return Estimates(
        values=contrasts @ parameters,
        covariance=whitened @ whitened.T,
        determined=np.abs(contrasts @ free).max(axis=1) < _NO_MOVEMENT,
        held=held,
        rank=int(informed.sum()),
    )


def reachable(steps: Bools) -> Bools:
    """Return whether a chain of `steps[i, j]`, perhaps an empty one, leads from i to j."""
    reach = steps | np.eye(len(steps), dtype=bool)
    for via in range(len(steps)):
        reach |= reach[:, via, np.newaxis] & reach[via]
    return reach


def require_linked(names: Sequence[str], together: Bools, link: str) -> None:
    """Raise a `DataError` unless a chain of `link`s joins all the names."""
    linked = reachable(together | together.T)
    largest = linked[linked.sum(axis=1).argmax()]
    if not largest.all():
        inside, outside = (itertools.compress(names, side) for side in (largest, ~largest))
        raise DataError(
            f"{listing(outside)} cannot be estimated on one scale with {listing(inside)}, because "
            f"no {link} links them. Leave those columns out, or analyse the two sets apart."
        )


def _holding(free: Floats, held: list[int]) -> Floats:
    """Return the matrix that moves parameters in the `free` directions until `held` are zero."""
    contrasts = np.eye(len(free))
    if held:
        contrasts[:, held] -= np.linalg.lstsq(free[held].T, free.T, rcond=_NO_MOVEMENT)[0].T
    return contrasts


def _best_reference(movements: Floats, choices: Ints) -> int:
    """Two parameters determine each other if every free direction moves them in proportion."""
    lengths = np.linalg.norm(movements[choices], axis=1)
    moving = lengths > _NO_MOVEMENT
    units = movements[choices[moving]] / lengths[moving, np.newaxis]
    in_proportion = np.abs(units @ units.T) > 1 - _NO_MOVEMENT**2
    return int(choices[moving][in_proportion.sum(axis=1).argmax()])
