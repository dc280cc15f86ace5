"""The kernels of the instability statistics.

A test divides a node's rows into cells: levels, or the intervals between candidate cuts. Its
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
MOST_COARSE_CELLS = 48


class Cells(NamedTuple):
    """The groups of rows that a test compares."""

    of_row: Ints  # int32; a row that the test leaves out has `len(sizes)`
    sizes: Floats  # the cases in each

    def sums(self, scores: Floats) -> Floats:
        """Return each cell's sum of scores."""
        return cell_sums(scores, self.of_row, len(self.sizes) + 1)[:-1]

    def proportions(self, masses: Floats, k: int) -> Floats:
        """Return each cell's share of the rows' masses, times the identity matrix."""
        sums = np.bincount(self.of_row, masses, len(self.sizes) + 1)[:-1]
        return np.multiply.outer(sums / sums.sum(), np.eye(k))

    def coarse(self, most: int = MOST_COARSE_CELLS) -> "Cells":
        """Merge neighbours along an order until there are few. The end cells stay."""
        if (n_cells := len(self.sizes)) <= most:
            return self
        starts = np.linspace(1, n_cells - 1, most - 1).astype(np.int64)
        merged = starts.searchsorted(np.arange(n_cells + 1), side="right").astype(np.int32)
        merged[-1] += 1
        return Cells(merged.take(self.of_row), np.bincount(merged[:-1], self.sizes).astype(float))


class Ordering(NamedTuple):
    """Some rows in the order of a numeric variable, and where its test may cut them."""

    order: Ints
    ranks: Ints  # a cut may follow a row whose successor has another rank
    frequencies: Floats  # by row of the node; empty if every row is one case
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
    precisions, before = np.empty(n_cells), 0.0  # 1 / v
    for cell in range(n_cells):
        before += shares[cell]
        variance = shares[cell] if form == BETWEEN_LEVELS else before * (whole - before) / whole
        precisions[cell] = 1.0 / max(variance, floor)
    n_terms = n_cells if form == BETWEEN_LEVELS else n_cells - 1
    statistics, terms = np.empty(n_tables), np.empty(n_terms)
    for table in range(n_tables):
        for cell in range(n_terms):
            terms[cell] = 0.0
        for j in range(k):
            mean = running = 0.0
            for cell in range(n_cells):
                mean += sums[table, cell, j]
            mean /= whole
            for cell in range(n_terms):
                centred = sums[table, cell, j] - shares[cell] * mean
                running = centred if form == BETWEEN_LEVELS else running + centred
                square = running * running
                terms[cell] = (
                    max(terms[cell], square) if form == LARGEST_ENTRY else terms[cell] + square
                )
        statistic = 0.0
        for cell in range(n_terms):
            term = terms[cell] * precisions[cell]
            statistic = statistic + term if form == BETWEEN_LEVELS else max(statistic, term)
        statistics[table] = statistic
    return statistics


@kernel
def largest_length(scores: Floats, ordering: Ordering, total: Floats) -> tuple[float, float]:
    """Return max ‖W − t·total‖² / (t(1 − t)) over an ordering's cuts, and the smallest side of any.

    W sums the scores before a cut, and t is their share of the cases. This is `LARGEST_LENGTH`
    with no table of sums. Without any cut, the smallest side is infinite.
    """
    order, ranks, frequencies, size, least = ordering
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
            passed += frequencies[rows[i]] if frequencies.size else 1.0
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
    """Sum `counts[cell]` random rows of the pool in each cell, once for each row of `uniforms`.

    The rows come from a partial Fisher-Yates shuffle, which starts again if the pool runs out.
    """
    (n_tables, n_drawn), (n_rows, k) = uniforms.shape, pool.shape
    sums, shuffled = np.empty((n_tables, counts.size, k)), np.arange(n_rows)
    drawn = np.empty(n_drawn, dtype=np.uint32)  # unsigned indices need no check of their sign
    for table in range(n_tables):
        top = 0
        for i in range(n_drawn):
            pick = np.uint32(top + int(uniforms[table, i] * (n_rows - top)))
            row = shuffled[pick]
            shuffled[pick], shuffled[np.uint32(top)], drawn[i] = shuffled[np.uint32(top)], row, row
            top = top + 1 if top + 1 < n_rows else 0
        for j in range(k):
            end = 0
            for cell in range(counts.size):
                total = 0.0
                for i in range(end, end + counts[cell]):
                    total += pool[drawn[np.uint32(i)], j]
                sums[table, cell, j], end = total, end + counts[cell]
    return sums


@kernel
def subtract_total(sums: Floats, cells: Ints, shares: Floats) -> None:
    """Make each table of `sums` add to zero, by taking shares of its total from some cells."""
    for table in range(sums.shape[0]):
        for j in range(sums.shape[2]):
            total = 0.0
            for cell in range(sums.shape[1]):
                total += sums[table, cell, j]
            for i in range(cells.size):
                sums[table, cells[i], j] -= shares[i] * total


@kernel
def ordered_cells(ordering: Ordering, n_rows: int) -> tuple[Ints, Floats]:
    """Return each row's cell between an ordering's cuts, and the cases in each cell.

    A row outside the ordering gets the number after the last cell's.
    """
    order, ranks, frequencies, size, least = ordering
    of_row, before = np.full(n_rows, -1, dtype=np.int32), np.zeros(order.size + 1)
    n_cuts, passed = 0, 0.0
    for i in range(order.size):
        of_row[order[i]] = n_cuts
        passed += frequencies[order[i]] if frequencies.size else 1.0
        if i + 1 < order.size and ranks[i] != ranks[i + 1] and min(passed, size - passed) >= least:
            n_cuts += 1
            before[n_cuts] = passed
    before[n_cuts + 1] = size
    for row in range(n_rows):
        if of_row[row] < 0:
            of_row[row] = n_cuts + 1
    sizes = np.empty(n_cuts + 1)
    for cell in range(n_cuts + 1):
        sizes[cell] = before[cell + 1] - before[cell]
    return of_row, sizes


@kernel
def has_few_values(ranks: Ints, most: int) -> bool:
    """Return whether sorted ranks take at most `most` values."""
    for i in range(1, ranks.size):
        most -= ranks[i] != ranks[i - 1]
        if most == 0:
            return False
    return True


@kernel
def add_to_random_cells(sums: Floats, cases: Floats, cell_of_case: Ints, uniforms: Floats) -> None:
    """Add each case to a cell drawn from `cell_of_case`, in each table of `sums`."""
    for table in range(sums.shape[0]):
        for case in range(cases.shape[0]):
            cell = cell_of_case[int(uniforms[table, case] * cell_of_case.size)]
            for j in range(cases.shape[1]):
                sums[table, cell, j] += cases[case, j]
