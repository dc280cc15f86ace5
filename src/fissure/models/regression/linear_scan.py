"""Every candidate split's residual sum of squares, from running cross-products.

The cross-products are held as triangular factors. They add as the products do, but lose no digits
to a regressor with a large mean or a gross outlier, and they alias columns as a refit would.
"""

import numpy as np

from fissure.models.numerics.least_squares import (
    Rows,
    add_factors,
    cell_factors,
    has_intercept,
    residual_sums,
    running_factors,
)
from fissure.runtime.arrays import Bools, Floats, Ints

_FAN_OUT = 48  # cuts evaluated in a stretch before looking between them
_FACTOR_FLOATS = 2**15  # of the stretches that are evaluated together
_MOST_FLOATS = 2**20  # in the factors of the groupings that are evaluated together


def cut_objectives(rows: Rows, order: Ints, cuts: Ints, slack: float) -> Floats:
    """Return the summed RSS of `order[:cut]` and `order[cut:]` for each cut.

    A cut that is provably more than `slack` above the best gets infinity. The left RSS only grows
    with the cut and the right only falls, so left(i) + right(j) bounds every cut from i to j.
    """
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
        left = running_factors(np.concatenate([before[np.newaxis], stretches]))
        right = running_factors(np.concatenate([after[np.newaxis], stretches[::-1]]))[::-1]
        left_rss, right_rss = (residual_sums(side, centred=centred) for side in (left, right))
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
    positions = np.arange(len(codes), dtype=np.int32)
    return cell_factors(rows, positions, np.require(codes, np.int32, ["C", "W"]), n_levels)


def grouping_objectives(factors: Floats, candidates: Bools, *, centred: bool) -> Floats:
    """Return the summed RSS of the levels that each candidate marks, and of the others."""
    objectives, size = np.zeros(len(candidates)), max(_MOST_FLOATS // factors[0].size, 1)
    for start in range(0, len(candidates), size):
        batch = slice(start, start + size)
        for groups in (candidates[batch], ~candidates[batch]):
            objectives[batch] += residual_sums(_pooled(factors, groups), centred=centred)
    return objectives


def _stretch_factors(rows: Rows, order: Ints, ends: Ints) -> Floats:
    """Return the factor of each stretch `order[ends[i]:ends[i + 1]]`."""
    n_stretches = len(ends) - 1
    cells = np.arange(n_stretches, dtype=np.int32).repeat(ends[1:] - ends[:-1])
    if len(cells) < len(order):
        return cell_factors(rows, order[ends[0] : ends[-1]].astype(np.int32), cells, n_stretches)
    # Reading the rows as they lie in memory is several times faster than following the order.
    codes = np.empty_like(cells)
    codes[order] = cells
    return level_factors(rows, codes, n_stretches)


def _pooled(factors: Floats, groups: Bools) -> Floats:
    """Return the factor of each group of levels. Those that all groups hold are pooled once."""
    is_shared, common = groups.all(axis=0), np.zeros((1, *factors.shape[1:]))
    shared = np.flatnonzero(is_shared)
    add_factors(common, 0 * shared, factors, shared)
    pooled = common.repeat(len(groups), axis=0)
    owners, levels = (groups & ~is_shared).nonzero()
    add_factors(pooled, owners, factors, levels)
    return pooled
