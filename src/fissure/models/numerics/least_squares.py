"""Weighted least squares by orthogonal transformations, with R's rule for aliased columns."""

from typing import NamedTuple

import numpy as np

from fissure.runtime.arrays import Bools, Floats, Ints, kernel_floats
from fissure.runtime.kernel import kernel, reduction_kernel
from fissure.runtime.threads import thread_imap

ALIASING_TOLERANCE = 1e-7  # as in R's lm
_CONSTANT = 1e-12  # a column with no more of its length left is rounding error, however centred
BLOCK_ROWS = 256  # a block stays in the fastest cache
_PART_ROWS = 65_536  # more are factored in parts, which threads can share
_ROUNDING = 1e-14  # of a residual, relative to the terms that it is the difference of
_UNDERFLOW = 1e-290  # a smaller sum of squares has lost its digits


class Rows(NamedTuple):
    """A least-squares problem, as writable C-ordered floats."""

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
    return X.size > 0 and bool((X[:, 0] == 1).all())


def linear_predictor(X: Floats, coefficients: Floats) -> Floats:
    """Return X @ coefficients, where an aliased column counts for nothing."""
    return X @ np.where(np.isnan(coefficients), 0.0, coefficients)


def triangular_factor(X: Floats, y: Floats, weights: Floats) -> Floats:
    """Return the upper triangular R with R'R = [X y]' W [X y], never forming that product."""
    width = X.shape[1] + 1

    def of_part(start: int) -> Floats:
        part = (array[start : start + _PART_ROWS] for array in (X, y, weights))
        rows = Rows(*(kernel_floats(array) for array in part))
        triangle, positions = np.zeros((width, width)), np.arange(len(rows.y), dtype=np.int32)
        add_rows(triangle, rows, positions, np.empty((width, BLOCK_ROWS)))
        return triangle

    if len(y) <= _PART_ROWS:
        return of_part(0)
    parts = thread_imap(of_part, range(0, len(y), _PART_ROWS))
    triangle = next(parts)
    for other in parts:
        add_block(triangle, other.T.copy(), width)
    return triangle


def solve_triangle(
    triangle: Floats, tolerance: float = ALIASING_TOLERANCE, *, centred: bool = False
) -> LeastSquares:
    """Return the fit that a `triangular_factor` holds. The factor is overwritten."""
    whitener, coefficients, exact, rank = _solve(triangle, tolerance, centred)
    inverse = whitener @ whitener.T
    if rank < len(coefficients):
        aliased = triangle.diagonal()[:-1] == 0
        coefficients[aliased] = inverse[aliased] = inverse[:, aliased] = np.nan
        whitener = np.ascontiguousarray(whitener[:, ~aliased])
    return LeastSquares(coefficients, float(triangle[-1, -1] ** 2), inverse, whitener, exact)


@kernel
def add_rows(triangle: Floats, rows: Rows, positions: Ints, block: Floats) -> None:
    """Update a factor with the rows at some int32 positions. `block` is scratch for `add_block`."""
    X, y, weights = rows
    for start in range(0, positions.size, block.shape[1]):
        size = min(block.shape[1], positions.size - start)
        for i in range(size):
            row = positions[start + i]
            root = np.sqrt(weights[row])
            for j in range(X.shape[1]):
                block[j, i] = root * X[row, j]
            block[X.shape[1], i] = root * y[row]
        add_block(triangle, block, size)


@reduction_kernel
def add_block(triangle: Floats, block: Floats, size: int) -> None:
    """Update a factor with the rows `block[:, :size].T`, by Householder steps that destroy them."""
    width = triangle.shape[0]
    for j in range(width):
        below = 0.0
        for i in range(size):
            below += block[j, i] * block[j, i]
        if below < _UNDERFLOW:
            continue
        length = np.sqrt(triangle[j, j] ** 2 + below)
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
def drop_aliased(triangle: Floats, tolerance: float, centred: bool) -> None:
    """Zero the aliased columns of a factor. Its last entry is then the root of the RSS."""
    for j in range(triangle.shape[0] - 1):
        squared_length = 0.0
        for i in range(1, j + 1):
            squared_length += triangle[i, j] ** 2
        of_mean = (min(_CONSTANT, tolerance) if centred else tolerance) * triangle[0, j]
        if triangle[j, j] ** 2 <= tolerance**2 * squared_length + of_mean**2:
            _dissolve_row(triangle, j)
            for i in range(j + 1):
                triangle[i, j] = 0.0


@kernel
def _solve(triangle: Floats, tolerance: float, centred: bool) -> tuple[Floats, Floats, bool, int]:
    """Return R⁻¹, the coefficients, whether they fit exactly, and the rank. Aliased parts are 0."""
    drop_aliased(triangle, tolerance, centred)
    size, rank, terms = triangle.shape[0] - 1, 0, 0.0
    inverse, coefficients = np.zeros((size, size)), np.zeros(size)
    for j in range(size):
        if triangle[j, j] != 0.0:
            rank += 1
            inverse[j, j] = 1.0 / triangle[j, j]
            for i in range(j):
                for k in range(i, j):
                    inverse[i, j] -= inverse[i, k] * triangle[k, j] * inverse[j, j]
    for i in range(size):
        squared_length = 0.0
        for j in range(size):
            coefficients[i] += inverse[i, j] * triangle[j, size]
            squared_length += triangle[j, i] ** 2
        terms += abs(coefficients[i]) * np.sqrt(squared_length)
    return inverse, coefficients, triangle[size, size] <= _ROUNDING * terms, rank


@kernel
def _dissolve_row(triangle: Floats, row: int) -> None:
    """Rotate the row of an aliased column into the rows below it, as if it had never been there."""
    for j in range(row + 1, triangle.shape[0]):
        length = np.hypot(triangle[j, j], triangle[row, j])
        if length == 0.0:
            continue
        cosine, sine = triangle[j, j] / length, triangle[row, j] / length
        for k in range(j, triangle.shape[0]):
            upper, lower = triangle[row, k], triangle[j, k]
            triangle[j, k] = cosine * lower + sine * upper
            triangle[row, k] = cosine * upper - sine * lower
