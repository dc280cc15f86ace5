"""The least-squares fit to a subset, kept up to date as rows enter and leave.

The fit is the triangular R with R'R = [X y]'[X y] over the subset. A row enters by plane rotations
and leaves by hyperbolic ones. Only leaving loses digits, so R is rebuilt when enough have gone.
"""

from typing import NamedTuple

import numpy as np

from fissure.models.numerics.least_squares import has_intercept
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel

RANK_TOLERANCE = 1e-9  # the share of a column's length that must not lie along the others

_LEAST_SHRINKAGE = 1e-4  # the share of a determinant that may be left before R is built afresh
_MEDIAN_ROWS = 2_000


class QRFactor(NamedTuple):
    """The triangle of a subset's centred rows. The last column is the response's."""

    X: Floats
    y: Floats
    centres: Floats  # (n_columns + 1,), taken from each row
    triangle: Floats  # (n_columns + 1, n_columns + 1)
    shrinkage: Floats  # (1,): what the rows that left have made of the determinant
    row: Floats  # scratch


def new_factor(X: Floats, y: Floats) -> QRFactor:
    """Return the factor of no rows. Columns are centred if the first is an intercept."""
    X, y = (np.require(array, np.float64, ["C", "W"]) for array in (X, y))
    width = X.shape[1] + 1
    centres = np.append(centres_of(X), _middles(y) if has_intercept(X) else 0.0)
    return QRFactor(X, y, centres, np.zeros((width, width)), np.ones(1), np.empty(width))


def centres_of(X: Floats) -> Floats:
    """Return a middling value of each column, or zeros if no intercept would absorb them."""
    return np.append(0.0, _middles(X[:, 1:])) if has_intercept(X) else np.zeros(X.shape[1])


def _middles(columns: Floats) -> Floats:
    some = columns[:: 1 + len(columns) // _MEDIAN_ROWS]
    return np.partition(some, len(some) // 2, axis=0)[len(some) // 2]


@inner_kernel
def update(factor: QRFactor, moves: Ints, inside: Bools) -> float:
    """Apply a step's moves, after which the subset is `inside`.

    Returns the product of 1 - leverage over the rows that left, or 0 if that is not known. No
    leverage has grown by more than its reciprocal.
    """
    for move in moves:
        if move >= 0:
            _add(factor, move)
    kept = 1.0
    for move in moves:
        if move < 0 and kept > 0:
            kept *= _remove(factor, ~move)
    if kept == 0 or factor.shrinkage[0] < _LEAST_SHRINKAGE:
        for j in range(factor.row.size):
            for k in range(factor.row.size):
                factor.triangle[j, k] = 0.0
        factor.shrinkage[0] = 1.0
        for row in range(inside.size):
            if inside[row]:
                _add(factor, np.int32(row))
    return kept


@inner_kernel
def _add(factor: QRFactor, row: np.int32) -> None:
    triangle, x, last = factor.triangle, factor.row, factor.X.shape[1]
    for j in range(last):
        x[j] = factor.X[row, j] - factor.centres[j]
    x[last] = factor.y[row] - factor.centres[last]
    for j in range(last + 1):
        length = np.sqrt(triangle[j, j] ** 2 + x[j] ** 2)
        if length == 0:
            continue
        cosine, sine = triangle[j, j] / length, x[j] / length
        triangle[j, j] = length
        for k in range(j + 1, last + 1):
            upper = triangle[j, k]
            triangle[j, k] = cosine * upper + sine * x[k]
            x[k] = cosine * x[k] - sine * upper


@inner_kernel
def _remove(factor: QRFactor, row: int) -> float:
    """Take a row out and return 1 - its leverage, or return 0 and leave the triangle spoilt."""
    triangle, x, last = factor.triangle, factor.row, factor.X.shape[1]
    for j in range(last):
        x[j] = factor.X[row, j] - factor.centres[j]
    x[last] = factor.y[row] - factor.centres[last]
    kept = 1.0
    for j in range(last + 1):
        sine = x[j] / triangle[j, j] if x[j] != 0 else 0.0
        square = (1 - sine) * (1 + sine)
        factor.shrinkage[0] *= max(square, 0.0)
        if j < last:
            if not square > _LEAST_SHRINKAGE:
                return 0.0
            kept *= square
        cosine = np.sqrt(max(square, 0.0))
        triangle[j, j] *= cosine
        for k in range(j + 1, last + 1):
            triangle[j, k] = (triangle[j, k] - sine * x[k]) / cosine
            x[k] = cosine * x[k] - sine * triangle[j, k]
    return kept


@inner_kernel
def leading_rank(triangle: Floats) -> int:
    """Return how many columns come before the first that depends on those before it."""
    for j in range(len(triangle)):
        squared_length = 0.0
        for i in range(j + 1):
            squared_length += triangle[i, j] ** 2
        if triangle[j, j] ** 2 <= RANK_TOLERANCE**2 * squared_length:
            return j
    return len(triangle)


@inner_kernel
def solve(triangle: Floats, coefficients: Floats) -> None:
    """Fill in the coefficients of the centred columns, which must have full rank."""
    p = coefficients.size
    for j in range(p - 1, -1, -1):
        total = triangle[j, p]
        for k in range(j + 1, p):
            total -= triangle[j, k] * coefficients[k]
        coefficients[j] = total / triangle[j, j]
