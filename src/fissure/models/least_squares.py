"""Weighted least squares by orthogonal transformations, with R's rule for aliased columns."""

from typing import NamedTuple

import numpy as np

from fissure.runtime.arrays import Bools, Floats
from fissure.runtime.kernel import kernel, reduction_kernel

ALIASING_TOLERANCE = 1e-7  # as in R's lm
_BLOCK_ROWS = 256  # a block stays in the fastest cache


class LeastSquares(NamedTuple):
    """A least-squares fit. An aliased column has NaN in `coefficients` and in `inverse`."""

    coefficients: Floats  # (n_columns,)
    rss: float  # the weighted sum of squared residuals
    inverse: Floats  # (X'WX)⁻¹, which times the error variance is the coefficients' covariance
    whitener: Floats  # (n_columns, rank): X @ whitener is orthonormal under W; aliased rows are 0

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
    once the earlier columns are projected out.
    """
    weights = np.ones(len(y)) if weights is None else weights
    triangle = _triangle(*(np.require(a, np.float64, "CW") for a in (X, y, weights)))
    coefficients, rss, whitener = _solve(triangle, tolerance)
    inverse = whitener @ whitener.T
    aliased = np.isnan(coefficients)
    if aliased.any():
        inverse[aliased] = inverse[:, aliased] = np.nan
        whitener = np.ascontiguousarray(whitener[:, ~aliased])
    return LeastSquares(coefficients, rss, inverse, whitener)


def linear_predictor(X: Floats, coefficients: Floats) -> Floats:
    """Return X @ coefficients, where an aliased column counts for nothing."""
    return X @ np.where(np.isnan(coefficients), 0.0, coefficients)


@reduction_kernel
def _triangle(X: Floats, y: Floats, weights: Floats) -> Floats:
    """Return R of the QR decomposition of √W [X y], by Householder steps on blocks of rows."""
    n_rows, width = X.shape[0], X.shape[1] + 1
    triangle, block = np.zeros((width, width)), np.empty((width, _BLOCK_ROWS))
    for start in range(0, n_rows, _BLOCK_ROWS):
        size = min(_BLOCK_ROWS, n_rows - start)
        for i in range(size):
            root = np.sqrt(weights[start + i])
            for j in range(width - 1):
                block[j, i] = root * X[start + i, j]
            block[width - 1, i] = root * y[start + i]
        for j in range(width):
            below = 0.0
            for i in range(size):
                below += block[j, i] * block[j, i]
            if below == 0.0:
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
    return triangle


@kernel
def _solve(triangle: Floats, tolerance: float) -> tuple[Floats, float, Floats]:
    """Return the coefficients, the RSS and R⁻¹, with zeros for the aliased columns in R⁻¹."""
    n_columns = triangle.shape[0] - 1
    coefficients, inverse_root = np.zeros(n_columns), np.zeros((n_columns, n_columns))
    lengths = np.zeros(n_columns)
    for j in range(n_columns):
        for i in range(j + 1):
            lengths[j] += triangle[i, j] ** 2
    for j in range(n_columns):
        if triangle[j, j] <= tolerance * np.sqrt(lengths[j]):
            coefficients[j] = np.nan
            _dissolve_row(triangle, j)
            continue
        inverse_root[j, j] = 1.0 / triangle[j, j]
        for i in range(j):
            for k in range(i, j):
                inverse_root[i, j] -= inverse_root[i, k] * triangle[k, j] / triangle[j, j]
    for i in range(n_columns):
        for j in range(i, n_columns):
            coefficients[i] += inverse_root[i, j] * triangle[j, n_columns]
    return coefficients, triangle[n_columns, n_columns] ** 2, inverse_root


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
