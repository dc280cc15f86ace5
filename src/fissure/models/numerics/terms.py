"""A loss that is a sum over rows, each of which sees the parameters through linear predictors.

Arrays here have rows on their last axis, so that NumPy's loops run along them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fissure.errors import FitError
from fissure.models.numerics.least_squares import solve_triangle, triangular_factor
from fissure.runtime.arrays import Floats

CHUNK_ROWS = 32_768  # the temporaries of so many rows stay in the cache
_ALIASING_TOLERANCE = 1e-11  # as in R's glm


class Terms(NamedTuple):
    """Each row's weighted loss, and its derivatives in the predictors."""

    losses: Floats  # (n_rows,)
    slopes: Floats  # (n_predictors, n_rows)
    curvatures: Floats  # (n_predictors, n_predictors, n_rows)

    @classmethod
    def of_one(cls, losses: Floats, slopes: Floats, curvatures: Floats) -> "Terms":
        """Return the terms of a model with one predictor, from flat arrays."""
        return cls(losses, slopes[np.newaxis], curvatures[np.newaxis, np.newaxis])

    @classmethod
    def of_two(cls, values: Floats) -> "Terms":
        """Return the terms of two predictors, from (7, n_rows) in the order of the fields."""
        return cls(values[0], values[1:3], values[3:].reshape(2, 2, -1))

    def reparametrise(self, predictor: int, slope: Floats, bend: Floats) -> None:
        """Apply the chain rule in place, given a predictor's two derivatives in a new one."""
        self.curvatures[predictor] *= slope
        self.curvatures[:, predictor] *= slope
        self.curvatures[predictor, predictor] += bend * self.slopes[predictor]
        self.slopes[predictor] *= slope


class Basis(NamedTuple):
    """Coordinates in which a design's columns are uncorrelated, with mean square one."""

    whitener: Floats  # (n_columns, rank); the rows of aliased columns are zero

    @classmethod
    def of(cls, X: Floats, weights: Floats) -> "Basis":
        """Return the basis of a design, with R's rule for aliased columns."""
        triangle = triangular_factor(X, weights, weights)
        if not np.isfinite(triangle).all():
            raise FitError("The squares of the regressors overflow. Rescale the largest columns.")
        return cls(solve_triangle(triangle, _ALIASING_TOLERANCE).whitener * np.sqrt(weights.sum()))

    @property
    def rank(self) -> int:
        """The number of columns that are not aliased."""
        return self.whitener.shape[1]

    def whiten(self, X: Floats) -> Floats:
        """Return a design in these coordinates, as (rank, n_rows)."""
        return self.whitener.T @ X.T


CONSTANT = Basis(np.ones((1, 1)))  # of a predictor that is one parameter, such as a scale
FIXED = Basis(np.zeros((1, 0)))  # of such a predictor where the rows say nothing about it


def softplus(x: Floats) -> tuple[Floats, Floats, Floats]:
    """Return log(1 + eˣ), its slope p and 1 − p, all accurate in both tails.

    NumPy's exp and log1p vectorise, so this is several times faster than `logaddexp` and `expit`.
    """
    odds, is_positive = np.exp(-np.abs(x)), x > 0
    larger = 1.0 / (1.0 + odds)
    # The odds are at most 1, so the maximum is 1 on one side of zero and the odds on the other.
    slope, rest = (larger * np.maximum(odds, side) for side in (is_positive, ~is_positive))
    return np.log1p(odds) + np.maximum(x, 0.0), slope, rest


def chunks(start: int, stop: int) -> Iterator[slice]:
    """Cover a range of rows with slices of at most `CHUNK_ROWS`."""
    return (slice(at, min(at + CHUNK_ROWS, stop)) for at in range(start, stop, CHUNK_ROWS))
