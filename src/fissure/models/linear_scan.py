"""Every candidate split's residual sum of squares, from running cross-products.

The cross-products are held as triangular factors. They add as the products do, but lose no digits
to a regressor with a large mean or a gross outlier, and they alias columns as a refit would.
"""

import numpy as np

from fissure.models.least_squares import (
    ALIASING_TOLERANCE,
    BLOCK_ROWS,
    Rows,
    add_block,
    add_rows,
    drop_aliased,
)
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import kernel

_FAN_OUT = 48  # cuts evaluated in a stretch before looking between them


def cut_objectives(rows: Rows, order: Ints, cuts: Ints, slack: float) -> Floats:
    """Return the summed RSS of `order[:cut]` and `order[cut:]` for each cut.

    A cut that is provably more than `slack` above the best gets infinity. The left RSS only grows
    with the cut and the right only falls, so left(i) + right(j) bounds every cut from i to j.
    """
    order = np.require(order, np.int32, "CW")
    ends = np.concatenate([[0], cuts, [order.size]])
    objectives, best = np.full(ends.size, np.inf), np.inf
    nothing = np.zeros((rows.X.shape[1] + 1,) * 2)
    waiting = [(0.0, 0, ends.size - 1, nothing, nothing)]
    while waiting:
        bound, first, last, before, after = waiting.pop()
        if bound > best + slack:
            continue
        n_stretches = min(last - first, _FAN_OUT)
        marks = first + np.arange(n_stretches + 1) * (last - first) // n_stretches
        left, right = _running_factors(rows, order, ends[marks], before, after)
        left_rss, right_rss = _residual_sums(left), _residual_sums(right)
        found = (left_rss + right_rss)[1:-1]
        objectives[marks[1:-1]] = found
        best = found.min(initial=best)
        bounds = left_rss[:-1] + right_rss[1:]
        is_open = np.flatnonzero((bounds <= best + slack) & (marks[1:] - marks[:-1] > 1))
        for i in is_open[np.argsort(-bounds[is_open])]:
            waiting.append((bounds[i], marks[i], marks[i + 1], left[i], right[i + 1]))
    return objectives[1:-1]


def level_factors(rows: Rows, codes: Ints, n_levels: int) -> Floats:
    """Return the triangular factor of each level's rows."""
    order = np.argsort(codes.astype(np.min_scalar_type(n_levels)), kind="stable")
    ends = np.concatenate([[0], np.cumsum(np.bincount(codes, minlength=n_levels))])
    return _stretch_factors(rows, order.astype(np.int32), ends)


def grouping_objectives(factors: Floats, candidates: Bools) -> Floats:
    """Return the summed RSS of the levels that each candidate marks, and of the others."""
    sides = (np.require(candidates, None, "CW"), np.ascontiguousarray(~candidates))
    left, right = (_residual_sums(_pooled_factors(factors, side)) for side in sides)
    return left + right


@kernel
def _stretch_factors(rows: Rows, order: Ints, ends: Ints) -> Floats:
    """Return the factor of each stretch `order[ends[i]:ends[i + 1]]`."""
    width = rows.X.shape[1] + 1
    factors, block = np.zeros((ends.size - 1, width, width)), np.empty((width, BLOCK_ROWS))
    for i in range(ends.size - 1):
        add_rows(factors[i], rows, order[ends[i] : ends[i + 1]], block)
    return factors


@kernel
def _running_factors(
    rows: Rows, order: Ints, ends: Ints, before: Floats, after: Floats
) -> tuple[Floats, Floats]:
    """Return the factors of the rows left and right of each end, given those outside them all."""
    n_stretches, width = ends.size - 1, before.shape[0]
    # Merging a stretch's factor costs as much as adding `width` rows, but reads the rows only once.
    merge = ends[-1] - ends[0] > 2 * width * n_stretches
    stretches = _stretch_factors(rows, order, ends if merge else ends[:1])
    factors, block = np.empty((2, ends.size, width, width)), np.empty((width, max(width, 64)))
    for side in range(2):
        running = (after if side else before).copy()
        _copy(running, factors[side, side * n_stretches])
        for step in range(n_stretches):
            i = n_stretches - 1 - step if side else step
            if merge:
                _add_factor(running, stretches[i], block)
            else:
                add_rows(running, rows, order[ends[i] : ends[i + 1]], block)
            _copy(running, factors[side, i + 1 - side])
    return factors[0], factors[1]


@kernel
def _pooled_factors(factors: Floats, chosen: Bools) -> Floats:
    """Return the factor of the levels that each row of `chosen` marks."""
    width = factors.shape[1]
    pooled, block = np.zeros((chosen.shape[0], width, width)), np.empty((width, width))
    for candidate in range(chosen.shape[0]):
        for level in range(chosen.shape[1]):
            if chosen[candidate, level]:
                _add_factor(pooled[candidate], factors[level], block)
    return pooled


@kernel
def _residual_sums(factors: Floats) -> Floats:
    sums, scratch = np.empty(factors.shape[0]), np.empty(factors.shape[1:])
    for i in range(sums.size):
        _copy(factors[i], scratch)
        drop_aliased(scratch, ALIASING_TOLERANCE)
        sums[i] = scratch[-1, -1] ** 2
    return sums


@kernel
def _add_factor(triangle: Floats, other: Floats, block: Floats) -> None:
    for i in range(other.shape[0]):
        for j in range(other.shape[0]):
            block[j, i] = other[i, j]
    add_block(triangle, block, other.shape[0])


@kernel
def _copy(source: Floats, target: Floats) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]
