"""The passes over rows: counting them, and summing their parts of the objective and its slope."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import kernel, reduction_kernel

NO_STRATUM = -1


class Rows(NamedTuple):
    """What the likelihood needs of each row."""

    cells: NDArray[np.int16]  # (n_rows, n_cells), how often the row's answers fall in each cell
    strata: NDArray[np.int32]  # (n_rows, n_parts): one for a person, one a comparison for a judge
    weights: Floats


class Point(NamedTuple):
    """The model at some parameters."""

    deltas: Floats  # (n_cells,)
    log_sums: Floats  # (n_strata,), log γ
    chances: Floats  # (n_strata, n_cells)


@kernel
def read_items(y: Floats, first_cell: Ints) -> tuple[NDArray[np.int16], Ints, Bools]:
    """Return each person's cells and total, and whether the total leaves the answers open.

    The lowest and highest totals determine the answers, so those persons get no cells.
    """
    n_rows, n_items = y.shape
    cells = np.zeros((n_rows, first_cell[n_items]), np.int16)
    totals, informative = np.empty(n_rows, np.int64), np.empty(n_rows, np.bool_)
    for row in range(n_rows):
        total = highest = 0
        for item in range(n_items):
            if not np.isnan(y[row, item]):
                total += int(y[row, item])
                highest += first_cell[item + 1] - first_cell[item]
        totals[row], informative[row] = total, 0 < total < highest
        if informative[row]:
            for item in range(n_items):
                for cell in range(first_cell[item], first_cell[item + 1]):
                    cells[row, cell] = y[row, item] == cell - first_cell[item] + 1
    return cells, totals, informative


@kernel
def count_rows(rows: Rows, chosen: Ints, n_strata: int) -> tuple[Floats, Floats]:
    """Return the weight of the `chosen` rows in each cell and in each stratum."""
    cells, strata, weights = rows
    by_cell, by_stratum = np.zeros(cells.shape[1]), np.zeros(n_strata)
    for i in range(chosen.size):
        row = chosen[i]
        weight = weights[row]
        for cell in range(by_cell.size):
            by_cell[cell] += weight * cells[row, cell]
        for part in range(strata.shape[1]):
            if strata[row, part] != NO_STRATUM:
                by_stratum[strata[row, part]] += weight
    return by_cell, by_stratum


@kernel
def row_terms(rows: Rows, point: Point) -> tuple[Floats, Floats]:
    """Return each row's part of the objective, and its scores in δ as (n_rows, n_cells)."""
    losses, scores = np.empty(rows.weights.size), np.zeros(rows.cells.shape)
    for row in range(losses.size):
        losses[row] = _add_row(rows, row, point, scores[row])
    return losses, scores


@reduction_kernel
def running_terms(
    rows: Rows, chosen: Ints, ends: Ints, point: Point, whitening: Floats
) -> tuple[Floats, Floats]:
    """Return the objective of `chosen[:end]` and ‖whitening · scores‖², for increasing `ends`."""
    losses, norms = np.empty(ends.size), np.zeros(ends.size)
    loss, scores, done = 0.0, np.zeros(point.deltas.size), 0
    for i in range(ends.size):
        while done < ends[i]:
            loss += _add_row(rows, chosen[done], point, scores)
            done += 1
        losses[i] = loss
        for direction in range(whitening.shape[0]):
            along = 0.0
            for cell in range(scores.size):
                along += whitening[direction, cell] * scores[cell]
            norms[i] += along * along
    return losses, norms


@reduction_kernel
def _add_row(rows: Rows, row: int, point: Point, scores: Floats) -> float:
    """Add a row's expected minus observed cells to `scores`, and return its loss."""
    weight, loss = rows.weights[row], 0.0
    for cell in range(scores.size):
        loss += rows.cells[row, cell] * point.deltas[cell]
        scores[cell] -= weight * rows.cells[row, cell]
    for part in range(rows.strata.shape[1]):
        stratum = rows.strata[row, part]
        if stratum != NO_STRATUM:
            loss += point.log_sums[stratum]
            for cell in range(scores.size):
                scores[cell] += weight * point.chances[stratum, cell]
    return weight * loss
