"""The kernels of the instability statistics.

A test divides a node's rows into cells: levels, or the stretches between candidate cuts. Its
statistic depends only on each cell's sum of standardised scores and its share of the node.
"""

import numpy as np

from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.kernel import kernel

# The forms of statistic. W is a running sum over cells, G one cell's sum, and v their variance.
BETWEEN_LEVELS = 0  # Σ ‖G‖² / v
LARGEST_LENGTH = 1  # max ‖W‖² / v
LARGEST_ENTRY = 2  # max W_j² / v


@kernel
def cell_sums(scores: Floats, cells: Ints, n_cells: int) -> Floats:
    """Sum the rows of `scores` by their int32 cell."""
    sums = np.zeros((n_cells, scores.shape[1]))
    for row in range(cells.size):
        for j in range(scores.shape[1]):
            sums[cells[row], j] += scores[row, j]
    return sums


@kernel
def cell_statistics(sums: Floats, shares: Floats, form: int) -> Floats:
    """Return the statistic of each table in `sums`, (n_tables, n_cells, k), once it is centred.

    The shares are positive. They add to less than 1 if the cells leave out some of the node.
    """
    n_tables, n_cells, k = sums.shape
    whole = 0.0
    for cell in range(n_cells):
        whole += shares[cell]
    statistics, mean, running = np.zeros(n_tables), np.empty(k), np.empty(k)
    for table in range(n_tables):
        for j in range(k):
            mean[j] = running[j] = 0.0
            for cell in range(n_cells):
                mean[j] += sums[table, cell, j]
            mean[j] /= whole
        before = 0.0
        for cell in range(n_cells if form == BETWEEN_LEVELS else n_cells - 1):
            before += shares[cell]
            size = 0.0
            for j in range(k):
                centred = sums[table, cell, j] - shares[cell] * mean[j]
                running[j] = centred if form == BETWEEN_LEVELS else running[j] + centred
                square = running[j] * running[j]
                size = max(size, square) if form == LARGEST_ENTRY else size + square
            if form == BETWEEN_LEVELS:
                statistics[table] += size / shares[cell]
            else:
                size *= whole / (before * (whole - before))
                statistics[table] = max(statistics[table], size)
    return statistics


@kernel
def largest_length(scores: Floats, order: Ints, ends: Ints, points: Floats, total: Floats) -> float:
    """Return max ‖W − t·total‖² / (t(1 − t)), where W sums `scores[order[:end]]` and t is its point.

    This is `LARGEST_LENGTH` with no table of sums, which could be as large as the scores.
    """
    running, largest, start = np.zeros(scores.shape[1]), 0.0, 0
    for cut in range(ends.size):
        for i in range(start, ends[cut]):
            for j in range(running.size):
                running[j] += scores[order[i], j]
        start, t, size = ends[cut], points[cut], 0.0
        for j in range(running.size):
            size += (running[j] - t * total[j]) ** 2
        if size > largest * t * (1 - t):
            largest = size / (t * (1 - t))
    return largest


@kernel
def shuffled_sums(pool: Floats, counts: Ints, uniforms: Floats) -> Floats:
    """Deal `counts[cell]` rows of the pool to each cell, once for each row of `uniforms`, and sum.

    The deal is a partial Fisher-Yates shuffle. A pool that runs out is dealt again.
    """
    sums = np.zeros((uniforms.shape[0], counts.size, pool.shape[1]))
    deck = np.arange(pool.shape[0])
    for table in range(uniforms.shape[0]):
        dealt = top = 0
        for cell in range(counts.size):
            for _ in range(counts[cell]):
                pick = top + int(uniforms[table, dealt] * (deck.size - top))
                row = deck[pick]
                deck[pick], deck[top] = deck[top], row
                for j in range(pool.shape[1]):
                    sums[table, cell, j] += pool[row, j]
                dealt += 1
                top = top + 1 if top + 1 < deck.size else 0
    return sums
