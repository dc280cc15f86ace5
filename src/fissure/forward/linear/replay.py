"""Fit a regression along a path that is already known. The columns need not be those searched."""

from typing import NamedTuple

import numpy as np

from fissure.forward.core.factor import QRFactor, leading_rank, solve, update
from fissure.forward.core.records import Path
from fissure.forward.core.whitening import squared_length
from fissure.models.numerics.cholesky import invert_factor
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel

_WORK_BETWEEN_RETURNS = 2**26  # so that Ctrl-C is heard


class Fits(NamedTuple):
    """What is known of the fit at each step. A step that lacks rank has NaN."""

    coefficients: Floats  # (n_steps, p)
    variances: Floats  # (n_steps, p): the diagonal of (X'X)⁻¹
    shifts: Floats  # δ'X'Xδ, for the change δ in the coefficients since the step before
    entry_leverages: Floats  # by move: the leverage of a row as it enters
    entry_residuals: Floats


def no_fits(n_steps: int, p: int, n_moves: int = 0) -> Fits:
    """Return fits that are all NaN."""
    shapes = ((n_steps, p), (n_steps, p), n_steps, n_moves, n_moves)
    return Fits(*(np.full(shape, np.nan) for shape in shapes))


class AddedColumn(NamedTuple):
    """By step, the last column w and the response y, once the other columns are projected out."""

    length: Floats  # of w; 0 if nothing is left of it, and NaN if the others lack rank
    along: Floats  # the part of y along w
    across: Floats  # the root of the residual sum of squares


def fits_along(path: Path, factor: QRFactor) -> Fits:
    """Return the fits to the subsets of a path, from a factor of no rows."""
    n_steps, p = len(path.ends), factor.X.shape[1]
    fits = no_fits(n_steps, p, len(path.moves))
    inside, centred = np.zeros(path.n_rows, dtype=bool), np.full(p, np.nan)
    for first, last in _stretches(n_steps, p**3):
        _fill_fits(factor, path.moves, path.ends, first, last, inside, centred, fits)
    return fits


def added_column_along(path: Path, factor: QRFactor) -> AddedColumn:
    """Return what a t test of the last column needs at each step, from a factor of no rows."""
    parts, inside = np.full((3, len(path.ends)), np.nan), np.zeros(path.n_rows, dtype=bool)
    for first, last in _stretches(len(path.ends), factor.triangle.size):
        _fill_added_column(factor, path.moves, path.ends, first, last, inside, parts)
    return AddedColumn(*parts)


def _stretches(n_steps: int, work_of_a_step: int) -> list[tuple[int, int]]:
    size = 1 + _WORK_BETWEEN_RETURNS // (work_of_a_step + 100)
    return [(first, min(first + size, n_steps)) for first in range(0, n_steps, size)]


@inner_kernel
def _take_step(factor: QRFactor, moves: Ints, ends: Ints, step: int, inside: Bools) -> int:
    """Bring the factor to a step, and return its leading rank."""
    moves = moves[ends[step - 1] if step else 0 : ends[step]]
    for move in moves:
        inside[max(move, ~move)] = move >= 0
    update(factor, moves, inside)
    return leading_rank(factor.triangle)


@kernel
def _fill_added_column(
    factor: QRFactor, moves: Ints, ends: Ints, first: int, last: int, inside: Bools, parts: Floats
) -> None:
    triangle, w = factor.triangle, factor.X.shape[1] - 1
    for step in range(first, last):
        rank = _take_step(factor, moves, ends, step, inside)
        if rank >= w:
            parts[0, step] = triangle[w, w] if rank > w else 0.0
            parts[1, step] = triangle[w, w + 1]
            parts[2, step] = triangle[w + 1, w + 1]


@kernel
def _fill_fits(
    factor: QRFactor,
    moves: Ints,
    ends: Ints,
    first: int,
    last: int,
    inside: Bools,
    centred: Floats,
    fits: Fits,
) -> None:
    """Fill in some steps. `centred` carries the coefficients of the centred columns onwards."""
    X, centres, triangle, p = factor.X, factor.centres, factor.triangle, centred.size
    whitener = np.zeros((p, p))
    for step in range(first, last):
        if _take_step(factor, moves, ends, step, inside) < p:
            for j in range(p):
                centred[j] = np.nan
            continue
        fits.shifts[step] = 0.0
        for j in range(p):
            gap = triangle[j, p]
            for k in range(j, p):
                gap -= triangle[j, k] * centred[k]
            fits.shifts[step] += gap**2
        solve(triangle, centred)
        invert_factor(triangle.T, whitener)
        for at in range(ends[step - 1] if step else ends[0], ends[step]):
            row = moves[at]
            if row >= 0:
                fits.entry_leverages[at] = squared_length(X, np.uint32(row), centres, whitener)
                fits.entry_residuals[at] = factor.y[row] - centres[p]
                for j in range(p):
                    fits.entry_residuals[at] -= (X[row, j] - centres[j]) * centred[j]
        # Undo the centring, which moves only the intercept.
        intercept = centred[0] + centres[p]
        for j in range(1, p):
            intercept -= centres[j] * centred[j]
            for k in range(j, p):
                whitener[k, 0] -= centres[j] * whitener[k, j]
        for j in range(p):
            fits.coefficients[step, j] = centred[j] if j else intercept
            fits.variances[step, j] = 0.0
            for k in range(j, p):
                fits.variances[step, j] += whitener[k, j] ** 2
