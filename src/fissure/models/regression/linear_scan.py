"""Every candidate split's residual sum of squares, from running cross-products.

The cross-products are held as triangular factors. They add as the products do, but lose no digits
to a regressor with a large mean or a gross outlier, and they alias columns as a refit would.
"""

import numpy as np

from fissure.models.numerics.least_squares import (
    ALIASING_TOLERANCE,
    BLOCK_ROWS,
    Rows,
    add_block,
    add_rows,
    drop_aliased,
    has_intercept,
)
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import kernel

_CELL_BLOCK_FLOATS = 2**16  # of all cells together, so that they stay in cache
_FAN_OUT = 48  # cuts evaluated in a stretch before looking between them
_FACTOR_FLOATS = 2**15  # of the stretches that are evaluated together


def cut_objectives(rows: Rows, order: Ints, cuts: Ints, slack: float) -> Floats:
    """Return the summed RSS of `order[:cut]` and `order[cut:]` for each cut.

    A cut that is provably more than `slack` above the best gets infinity. The left RSS only grows
    with the cut and the right only falls, so left(i) + right(j) bounds every cut from i to j.
    """
    order = np.require(order, np.int32, ["C", "W"])
    ends = np.concatenate([[0], cuts, [order.size]], dtype=np.int32)
    objectives, best = np.full(ends.size, np.inf), np.inf
    nothing = np.zeros((rows.X.shape[1] + 1,) * 2)
    centred = has_intercept(rows.X)
    together = max(_FACTOR_FLOATS // (_FAN_OUT * nothing.size), 1)
    waiting = [(0.0, 0, ends.size - 1, nothing, nothing, 1)]
    while waiting:
        bound, first, last, before, after, n_joined = waiting.pop()
        if bound > best + slack:
            continue
        is_short = last - first <= min(together, 6) * _FAN_OUT  # a second round would cost more
        n_stretches = last - first if is_short else min(last - first, n_joined * _FAN_OUT)
        marks = first + np.arange(n_stretches + 1) * (last - first) // n_stretches
        stretches = _stretch_factors(rows, order, ends[marks])
        left, right = _running_factors(stretches, before, after)
        left_rss, right_rss = _residual_sums(left, centred), _residual_sums(right, centred)
        found = (left_rss + right_rss)[1:-1]
        objectives[marks[1:-1]] = found
        best = found.min(initial=best)
        bounds = left_rss[:-1] + right_rss[1:]
        is_open = np.flatnonzero((bounds <= best + slack) & (marks[1:] - marks[:-1] > 1))
        runs: list[list[int]] = []  # of neighbouring stretches, as a start and a stop
        for i in is_open.tolist():
            if not runs or runs[-1][1] < i or i - runs[-1][0] >= together:
                runs.append([i, i])
            runs[-1][1] = i + 1
        for least, a, b in sorted(((bounds[a:b].min(), a, b) for a, b in runs), reverse=True):
            waiting.append((least, marks[a], marks[b], left[a], right[b], b - a))
    return objectives[1:-1]


def level_factors(rows: Rows, codes: Ints, n_levels: int) -> Floats:
    """Return the triangular factor of each level's rows."""
    width = rows.X.shape[1] + 1
    block_rows = min(max(_CELL_BLOCK_FLOATS // (n_levels * width), width), BLOCK_ROWS)
    blocks = np.empty((n_levels, width, block_rows))
    return _cell_factors(rows, np.require(codes, np.int32, ["C", "W"]), blocks)


def grouping_objectives(factors: Floats, candidates: Bools, *, centred: bool) -> Floats:
    """Return the summed RSS of the levels that each candidate marks, and of the others."""
    sides = (np.require(candidates, None, ["C", "W"]), np.ascontiguousarray(~candidates))
    left, right = (_residual_sums(_pooled_factors(factors, side), centred) for side in sides)
    return left + right


def _stretch_factors(rows: Rows, order: Ints, ends: Ints) -> Floats:
    """Return the factor of each stretch `order[ends[i]:ends[i + 1]]`."""
    if ends[-1] - ends[0] < len(rows.y):
        return _gathered_factors(rows, order, ends)
    # Reading the rows as they lie in memory is several times faster than following the order.
    codes = np.empty_like(order)
    codes[order] = np.repeat(np.arange(len(ends) - 1, dtype=np.int32), np.diff(ends))
    return level_factors(rows, codes, len(ends) - 1)


@kernel
def _gathered_factors(rows: Rows, order: Ints, ends: Ints) -> Floats:
    width = rows.X.shape[1] + 1
    factors, block = np.zeros((ends.size - 1, width, width)), np.empty((width, BLOCK_ROWS))
    for i in range(ends.size - 1):
        add_rows(factors[i], rows, order[ends[i] : ends[i + 1]], block)
    return factors


@kernel
def _cell_factors(rows: Rows, cells: Ints, blocks: Floats) -> Floats:
    """Collect each cell's rows in its own block, which joins the cell's factor when it is full."""
    X, y, weights = rows
    n_cells, width, block_rows = blocks.shape
    factors, filled = np.zeros((n_cells, width, width)), np.zeros(n_cells)
    for row in range(cells.size):
        cell, root = cells[row], np.sqrt(weights[row])
        at = int(filled[cell])
        for j in range(width - 1):
            blocks[cell, j, at] = root * X[row, j]
        blocks[cell, width - 1, at] = root * y[row]
        filled[cell] += 1
        if at + 1 == block_rows:
            add_block(factors[cell], blocks[cell], block_rows)
            filled[cell] = 0
    for cell in range(n_cells):
        add_block(factors[cell], blocks[cell], int(filled[cell]))
    return factors


@kernel
def _running_factors(stretches: Floats, before: Floats, after: Floats) -> tuple[Floats, Floats]:
    """Return the factors left and right of each stretch's ends, given those outside them all."""
    n_stretches, width = stretches.shape[:2]
    factors, block = np.empty((2, n_stretches + 1, width, width)), np.empty((width, width))
    left, right = factors[0], factors[1]
    _copy(before, left[0])
    _copy(after, right[n_stretches])
    for i in range(n_stretches):
        _copy(left[i], left[i + 1])
        _add_factor(left[i + 1], stretches[i], block)
        back = n_stretches - 1 - i
        _copy(right[back + 1], right[back])
        _add_factor(right[back], stretches[back], block)
    return left, right


@kernel
def _pooled_factors(factors: Floats, chosen: Bools) -> Floats:
    """Return the factor of the levels that each row of `chosen` marks.

    Candidates often differ in a few levels only, so those that all of them mark are pooled once.
    """
    width = factors.shape[1]
    pooled, block = np.zeros((chosen.shape[0], width, width)), np.empty((width, width))
    shared = np.zeros((width, width))
    for level in range(chosen.shape[1]):
        n_marks = 0
        for candidate in range(chosen.shape[0]):
            n_marks += chosen[candidate, level]
        if n_marks == chosen.shape[0]:
            _add_factor(shared, factors[level], block)
            continue
        for candidate in range(chosen.shape[0]):
            if chosen[candidate, level]:
                _add_factor(pooled[candidate], factors[level], block)
    for candidate in range(chosen.shape[0]):
        _add_factor(pooled[candidate], shared, block)
    return pooled


@kernel
def _residual_sums(factors: Floats, centred: bool) -> Floats:
    sums, scratch = np.empty(factors.shape[0]), np.empty(factors.shape[1:])
    for i in range(sums.size):
        _copy(factors[i], scratch)
        drop_aliased(scratch, ALIASING_TOLERANCE, centred)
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
