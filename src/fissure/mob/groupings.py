"""Divide the levels of a nominal variable in two. The last level always goes right."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fissure.mob.rows import with_slack
from fissure.models.base import TIE_TOLERANCE, GroupingSearch
from fissure.runtime.arrays import Bools, Floats, Ints

_MOVES_TRIED = 32  # in a round; the scores say which
_MOST_ROUNDS = 100
_COMPASS = np.array([[1.0, 0.0], [1.0, 1.0], [1.0, -1.0], [0.0, 1.0]])


@dataclass(frozen=True, slots=True, kw_only=True)
class Levels:
    """The levels that a node holds."""

    sizes: Floats
    least: float  # the fewest cases on either side
    choose: GroupingSearch
    estimate: Callable[[Bools], Floats] | None = None  # rough objectives, if choosing takes refits

    def admit(self, left_sizes: Floats) -> Bools:
        """Return which sizes of the left side leave enough cases on both."""
        total = self.sizes.sum()
        return np.minimum(left_sizes, total - left_sizes) >= with_slack(self.least, total)


def best_of_all(levels: Levels) -> Bools | None:
    """Return the levels on the left of the best admissible grouping, by trying every one."""
    n_levels = len(levels.sizes)
    numbers = np.arange(1, 2 ** (n_levels - 1), dtype=np.int32)
    candidates = (numbers[:, np.newaxis] & 2 ** np.arange(n_levels, dtype=np.int32)) > 0
    candidates = candidates[levels.admit(candidates @ levels.sizes)]
    index = levels.choose(candidates).index if len(candidates) else None
    return None if index is None else candidates[index]


def promising_orders(sizes: Floats, sums: Floats) -> list[Ints]:
    """Rank the levels along four directions in the plane where their mean scores differ most."""
    means = sums / sizes[:, np.newaxis]
    plane = np.linalg.eigh(sums.T @ means)[1][:, :-3:-1].T
    plane *= np.sign(plane[np.arange(len(plane)), np.abs(plane).argmax(axis=1)])[:, np.newaxis]
    directions = plane if len(plane) == 1 else _COMPASS @ plane
    # Rounding lets levels with equal scores keep their own order, whatever that of the rows.
    return [ranks_of(np.round(means @ d / (np.abs(means).max() or 1.0), 10)) for d in directions]


def ranks_of(keys: Floats) -> Ints:
    """Number the levels by increasing key. The first wins a tie."""
    return np.argsort(np.argsort(keys, kind="stable")).astype(np.int32)


def best_from(levels: Levels, sums: Floats, starts: Bools) -> Bools | None:
    """Improve each of some groupings, and return the best result."""
    found = np.array([_improved(levels, sums, left) for left in np.unique(starts, axis=0)])
    index = levels.choose(found).index
    return None if index is None else found[index]


def _improved(levels: Levels, sums: Floats, left: Bools) -> Bools:
    """Move one level at a time to the other side, for as long as that lowers the objective."""
    objective = levels.choose(left[np.newaxis]).objective
    for _ in range(_MOST_ROUNDS):
        if not len(candidates := _promising_moves(levels, sums, left)):
            break
        if levels.estimate is not None:  # many moves for the price of one refit
            candidates = np.vstack([candidates, _run_of_moves(levels, levels.estimate, sums, left)])
        choice = levels.choose(candidates)
        if choice.index is None or choice.objective >= objective - TIE_TOLERANCE * abs(objective):
            break
        left, objective = candidates[choice.index], choice.objective
    return ~left if left[-1] else left


def _run_of_moves(
    levels: Levels, estimate: Callable[[Bools], Floats], sums: Floats, left: Bools
) -> Bools:
    for _ in range(_MOST_ROUNDS):
        candidates = np.vstack([left, _promising_moves(levels, sums, left)])
        if not (best := estimate(candidates).argmin()):
            break
        left = candidates[best]
    return left


def _promising_moves(levels: Levels, sums: Floats, left: Bools) -> Bools:
    """Return the admissible groupings, one move away, of the largest score statistics."""
    signs = np.where(left, -1.0, 1.0)
    sizes = levels.sizes[left].sum() + signs * levels.sizes
    moves = np.flatnonzero(levels.admit(sizes))
    moved = sums[left].sum(axis=0) + signs[moves, np.newaxis] * sums[moves]
    statistics = np.square(moved).sum(axis=1) / (sizes[moves] * (levels.sizes.sum() - sizes[moves]))
    moves = np.sort(moves[np.argsort(-statistics, kind="stable")[:_MOVES_TRIED]])
    return left ^ (moves[:, np.newaxis] == np.arange(len(left)))
