"""Weighted least squares by orthogonal transformations, with R's rule for aliased columns.

Rows are summarised by their factor: the upper triangular R with R′R = [X y]′W[X y]. Every first run
compiles the kernels here, so they allocate nothing, which would double the wait.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fissure.runtime.arrays import Bools, Floats, Ints, kernel_floats
from fissure.runtime.kernel import inner_kernel, kernel, reduction_kernel
from fissure.runtime.threads import thread_map

ALIASING_TOLERANCE = 1e-7  # as in R's lm
_CONSTANT = 1e-12  # a column with no more of its length left is rounding error, however centred
_BLOCK_ROWS = 256  # a block stays in the fastest cache
_BLOCK_FLOATS = 2**16  # and the blocks of all cells together in the next
_PART_ROWS = 65_536  # more are factored in parts, which threads can share
_ROUNDING = 1e-14  # of a residual, relative to the terms that it is the difference of
_UNDERFLOW = 1e-290  # a smaller sum of squares has lost its digits
_WIDE = 32  # columns, beyond which forming X′X is several times faster than reflecting X
_WELL_CONDITIONED = 1e-5  # share of each column's sum of squares that the earlier ones leave
_POSITIONS, _ONE_CELL = np.arange(_PART_ROWS, dtype=np.int32), np.zeros(_PART_ROWS, np.int32)


class Rows(NamedTuple):
    """A least-squares problem."""

    X: Floats
    y: Floats
    weights: Floats


class LeastSquares(NamedTuple):
    """A least-squares fit. An aliased column has NaN in `coefficients` and in `inverse`."""

    coefficients: Floats  # (n_columns,)
    rss: float  # the weighted sum of squared residuals
    inverse: Floats  # (X'WX)⁻¹, which times the error variance is the coefficients' covariance
    whitener: Floats  # (n_columns, rank): X @ whitener is orthonormal under W; aliased rows are 0
    exact: bool  # whether the residuals are no more than rounding error

    @property
    def estimated(self) -> Bools:
        """Which columns are not aliased."""
        return ~np.isnan(self.coefficients)

    @property
    def rank(self) -> int:
        """The number of columns that are not aliased."""
        return self.whitener.shape[1]


def least_squares(
    X: Floats, y: Floats, weights: Floats | None = None, tolerance: float = ALIASING_TOLERANCE
) -> LeastSquares:
    """Minimise Σ w (y − Xb)², for finite `X` (n_rows, n_columns) and flat `y`.

    Going from left to right, a column is aliased if less than `tolerance` of its length is left
    once the earlier columns are projected out. After an intercept, that is its centred length.
    """
    weights = np.ones(len(y)) if weights is None else weights
    return solve_triangle(triangular_factor(X, y, weights), tolerance, centred=has_intercept(X))


def has_intercept(X: Floats) -> bool:
    """Return whether the first column is all ones."""
    return X.size > 0 and not np.count_nonzero(X[:, 0] != 1)


def linear_predictor(X: Floats, coefficients: Floats) -> Floats:
    """Return X @ coefficients, where an aliased column counts for nothing."""
    return X @ np.where(np.isnan(coefficients), 0.0, coefficients)


def triangular_factor(X: Floats, y: Floats, weights: Floats) -> Floats:
    """Return the factor of some rows, never forming their cross-products."""
    if len(y) <= _PART_ROWS:
        return cell_factors(Rows(X, y, weights), _POSITIONS[: len(y)], _ONE_CELL, 1)[0]

    def of_part(start: int) -> Floats:
        part = slice(start, start + _PART_ROWS)
        return triangular_factor(X[part], y[part], weights[part])

    return running_factors(np.array(thread_map(of_part, range(0, len(y), _PART_ROWS))))[-1]


def column_factor(X: Floats) -> Floats:
    """Return the factor of unweighted rows with a zero response, accurately enough to whiten X."""
    if X.shape[1] > _WIDE:
        products = X.T @ X
        with suppress(np.linalg.LinAlgError):
            lower = np.linalg.cholesky(products)
            if (lower.diagonal() ** 2 > _WELL_CONDITIONED * products.diagonal()).all():
                return np.ascontiguousarray(np.pad(lower.T, (0, 1)))
    return triangular_factor(X, np.zeros(len(X)), np.ones(len(X)))


def column_space(X: Floats, weights: Floats | None = None) -> LeastSquares:
    """Return the fit of a zero response, for its `whitener` and for which columns are aliased."""
    scaled = X if weights is None else X * np.sqrt(weights)[:, np.newaxis]
    return solve_triangle(column_factor(scaled), centred=has_intercept(X))


def cell_factors(rows: Rows, positions: Ints, cells: Ints, n_cells: int) -> Floats:
    """Return each cell's factor. The row `positions[i]` is in `cells[i]`, and both are int32."""
    width = rows.X.shape[1] + 1
    fitting = max(_BLOCK_FLOATS // (n_cells * width), width)
    blocks = np.empty((n_cells, width, min(fitting, _BLOCK_ROWS, len(positions) // n_cells + 1)))
    factors, filled = np.zeros((n_cells, width, width)), np.zeros(n_cells, np.int64)
    X, y, weights = map(kernel_floats, rows)
    _add_rows(factors, X, y, weights, positions, cells, blocks, filled)
    return factors


def add_factors(targets: Floats, to: Ints, sources: Floats, of: Ints) -> None:
    """Add the rows that `sources[of[i]]` stands for to `targets[to[i]]`, for each i in turn."""
    to, of = np.ascontiguousarray(to), np.ascontiguousarray(of)
    _add_factors(targets, to, sources, of, np.empty(targets.shape[1:]))


def running_factors(factors: Floats) -> Floats:
    """Pool each of some factors with all those before it, in place."""
    places = np.arange(len(factors))
    add_factors(factors, places[1:], factors, places[:-1])
    return factors


def residual_sums(factors: Floats, *, centred: bool) -> Floats:
    """Return the residual sum of squares that each factor holds."""
    reduced = factors.copy()
    _drop_aliased(reduced, ALIASING_TOLERANCE, _CONSTANT if centred else ALIASING_TOLERANCE)
    return reduced[:, -1, -1] ** 2


def solve_triangle(
    triangle: Floats, tolerance: float = ALIASING_TOLERANCE, *, centred: bool = False
) -> LeastSquares:
    """Return the fit that a factor holds. The factor is overwritten."""
    size = len(triangle) - 1
    _drop_aliased(
        triangle[np.newaxis], tolerance, min(_CONSTANT, tolerance) if centred else tolerance
    )
    whitener, coefficients = np.zeros((size, size)), triangle[:size, size].copy()
    rank, terms = _back_substitute(triangle, whitener, coefficients)
    inverse, length = whitener @ whitener.T, float(triangle[size, size])
    if rank < size:
        aliased = triangle.diagonal()[:-1] == 0
        coefficients[aliased] = inverse[aliased] = inverse[:, aliased] = np.nan
        whitener = np.ascontiguousarray(whitener[:, ~aliased])
    return LeastSquares(
        coefficients, length * length, inverse, whitener, length <= _ROUNDING * terms
    )


@reduction_kernel
def _add_rows(
    factors: Floats,
    X: Floats,
    y: Floats,
    weights: Floats,
    positions: Ints,
    cells: Ints,
    blocks: Floats,
    filled: Ints,
) -> None:
    """Collect each cell's rows in its own block, which joins the cell's factor when it is full."""
    for i in range(positions.size):
        row, cell = positions[i], cells[i]
        root, at = math.sqrt(weights[row]), filled[cell]
        for j in range(X.shape[1]):
            blocks[cell, j, at] = root * X[row, j]
        blocks[cell, X.shape[1], at] = root * y[row]
        filled[cell] = at + 1
        if at + 1 == blocks.shape[2]:
            _add_block(factors[cell], blocks[cell], at + 1, False)
            filled[cell] = 0
    for cell in range(filled.size):
        _add_block(factors[cell], blocks[cell], filled[cell], False)


@reduction_kernel
def _add_factors(targets: Floats, to: Ints, sources: Floats, of: Ints, block: Floats) -> None:
    width = block.shape[0]
    for pair in range(to.size):
        for i in range(width):
            for j in range(width):
                block[j, i] = sources[of[pair], i, j]
        _add_block(targets[to[pair]], block, width, True)


@inner_kernel
def _add_block(triangle: Floats, block: Floats, n_rows: int, is_triangle: bool) -> None:
    """Update a factor with the rows `block[:, :n_rows].T`. Householder steps destroy them.

    Only reduction kernels call it, so that its sums vectorise.
    """
    width = triangle.shape[0]
    for j in range(width):
        size, below = j + 1 if is_triangle else n_rows, 0.0
        for i in range(size):
            below += block[j, i] * block[j, i]
        if below < _UNDERFLOW:
            continue
        length = math.sqrt(triangle[j, j] * triangle[j, j] + below)
        head = triangle[j, j] + length  # the diagonal is never negative, so nothing cancels
        for k in range(j + 1, width):
            product = 0.0
            for i in range(size):
                product += block[j, i] * block[k, i]
            step = (product / head + triangle[j, k]) / length
            triangle[j, k] = step * head - triangle[j, k]
            for i in range(size):
                block[k, i] -= step * block[j, i]
        triangle[j, j] = length


@kernel
def _drop_aliased(factors: Floats, tolerance: float, mean_tolerance: float) -> None:
    """Zero the aliased columns of each factor. Its last entry is then the root of the RSS.

    `mean_tolerance` applies to the part of a column's length that lies along the first column.
    """
    width = factors.shape[1]
    for at in range(factors.shape[0]):
        R = factors[at]
        for column in range(width - 1):
            least = (mean_tolerance * R[0, column]) ** 2.0
            for i in range(1, column + 1):
                least += (tolerance * R[i, column]) ** 2.0
            if not R[column, column] ** 2.0 <= least:
                continue
            # Rotate its row into the rows below, as if the column had never been there.
            for j in range(column + 1, width):
                length = math.hypot(R[j, j], R[column, j])
                if length > 0.0:
                    cosine, sine = R[j, j] / length, R[column, j] / length
                    for k in range(j, width):
                        upper, lower = R[column, k], R[j, k]
                        R[j, k] = cosine * lower + sine * upper
                        R[column, k] = cosine * upper - sine * lower
            for i in range(column + 1):
                R[i, column] = 0.0


@kernel
def _back_substitute(R: Floats, inverse: Floats, coefficients: Floats) -> tuple[int, float]:
    """Turn zeros into R⁻¹, and R's last column into the coefficients. Aliased parts are 0.

    Returns the rank, and the sum over the columns of |coefficient| times length.
    """
    size, rank, terms = coefficients.size, 0, 0.0
    for i in range(size - 1, -1, -1):
        reciprocal = 0.0 if R[i, i] == 0.0 else 1.0 / R[i, i]
        inverse[i, i], squared_length = reciprocal, 0.0
        for k in range(i + 1, size):
            coefficients[i] -= R[i, k] * coefficients[k]
            multiple = R[i, k] * reciprocal
            for j in range(k, size):
                inverse[i, j] -= multiple * inverse[k, j]
        coefficients[i] *= reciprocal
        for k in range(i + 1):
            squared_length += R[k, i] * R[k, i]
        rank += R[i, i] != 0.0
        terms += abs(coefficients[i]) * math.sqrt(squared_length)
    return rank, terms
