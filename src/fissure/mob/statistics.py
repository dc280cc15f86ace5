"""The kernels of the instability statistics.

A test divides a node's rows into cells: levels, or the stretches between candidate cuts. Its
statistic depends only on each cell's sum of standardised scores and its share of the node.
"""

from typing import NamedTuple

import numpy as np

from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.kernel import kernel

# The forms of statistic. W is a running sum over cells, G one cell's sum, and v their variance.
BETWEEN_LEVELS = 0  # Σ ‖G‖² / v
LARGEST_LENGTH = 1  # max ‖W‖² / v
LARGEST_ENTRY = 2  # max W_j² / v

_BLOCK_ROWS = 256


class Path(NamedTuple):
    """Some rows in the order of a numeric variable, and where its test may cut them."""

    order: Ints
    ranks: Ints  # a cut may follow a row whose successor has another rank
    masses: Floats  # by row of the node; empty if every row is one case
    size: float  # the cases in `order`
    least: float  # the fewest cases on either side of a cut


@kernel
def cell_sums(scores: Floats, cells: Ints, n_cells: int) -> Floats:
    """Sum the rows of `scores` by their int32 cell."""
    sums = np.zeros((n_cells, scores.shape[1]))
    for row in range(cells.size):
        for j in range(scores.shape[1]):
            sums[cells[row], j] += scores[row, j]
    return sums


@kernel
def cell_statistics(sums: Floats, shares: Floats, form: int, floor: float) -> Floats:
    """Return the statistic of each table in `sums`, (n_tables, n_cells, k), once it is centred.

    The shares are positive. They add to less than 1 if the cells leave out some of the node. Each
    variance v is raised to at least `floor`, which limits what a few rows can contribute.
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
                statistics[table] += size / max(shares[cell], floor)
            else:
                size /= max(before * (whole - before) / whole, floor)
                statistics[table] = max(statistics[table], size)
    return statistics


@kernel
def largest_length(scores: Floats, path: Path, total: Floats) -> tuple[float, float]:
    """Return max ‖W − t·total‖² / (t(1 − t)) over a path's cuts, and the smallest side of any.

    W sums the scores before a cut, and t is their share of the cases. This is `LARGEST_LENGTH`
    with no table of sums. Without any cut, the smallest side is infinite.
    """
    order, ranks, masses, size, least = path
    k, n_ends = scores.shape[1], order.size - 1
    block, running = np.empty((k, _BLOCK_ROWS)), np.zeros(k)
    before, squares = np.empty(_BLOCK_ROWS), np.empty(_BLOCK_ROWS)
    largest, smallest_side, passed = 0.0, np.inf, 0.0
    for start in range(0, n_ends, _BLOCK_ROWS):
        rows = order[start : min(start + _BLOCK_ROWS, n_ends)]
        # The rows lie all over memory. A loop that only fetches lets their cache misses overlap.
        for j in range(k):
            for i in range(rows.size):
                block[j, i] = scores[np.uint32(rows[i]), j]
        for i in range(rows.size):
            passed += masses[rows[i]] if masses.size else 1.0
            before[i], squares[i] = passed, 0.0
        for j in range(k):
            partial, drift = running[j], total[j] / size
            for i in range(rows.size):
                partial += block[j, i]
                squares[i] += (partial - before[i] * drift) ** 2
            running[j] = partial
        for i in range(rows.size):
            side = min(before[i], size - before[i])
            if side >= least and ranks[start + i] != ranks[start + i + 1]:
                largest = max(largest, squares[i] / (side * (size - side)))
                smallest_side = min(smallest_side, side)
        if size - passed < least:
            break
    return largest * size * size, smallest_side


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


@kernel
def thrown_sums(sums: Floats, cases: Floats, cell_of_ticket: Ints, uniforms: Floats) -> None:
    """Add each case to the cell of a random ticket, in each table of `sums`."""
    for table in range(sums.shape[0]):
        for case in range(cases.shape[0]):
            cell = cell_of_ticket[int(uniforms[table, case] * cell_of_ticket.size)]
            for j in range(cases.shape[1]):
                sums[table, cell, j] += cases[case, j]
