"""A fit's scores and information, summed over blocks of consecutive rows.

If the coefficients differ by δ in some rows, those rows' sum of scores S is about Hδ, with H their
information. So fitting them apart gains S′H⁻¹S, exactly so for least squares.
"""

from dataclasses import dataclass

import numpy as np

from fissure.models.base import Fit, ModelData, NodeModel
from fissure.runtime.arrays import Array, Floats, Ints

_NEGLIGIBLE = 1e-10  # an eigenvalue, over the largest


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Blocks:
    """Rows in order, in coordinates where the fitted rows' information is the identity."""

    edges: Ints  # block b holds the rows from edges[b] up to edges[b + 1]
    cases: Floats  # of each row
    scores: Floats  # (n_rows, k)
    information: Floats  # (n_blocks, k, k)
    transform: Floats  # from the model's own scores

    @property
    def sums(self) -> Floats:
        """Each block's sum of scores."""
        return np.add.reduceat(self.scores, self.edges[:-1])

    @property
    def sizes(self) -> Floats:
        """Each block's cases."""
        return np.add.reduceat(self.cases, self.edges[:-1])


def blocks_of(model: NodeModel, data: ModelData, fit: Fit, edges: Ints) -> Blocks | None:
    """Return the blocks of the rows that `fit` was fitted to, or None if it has no scores.

    With one linear predictor, a block has its expected information. Otherwise it has its share of
    the cases, since a few rows' observed information is too noisy to divide by.
    """
    scores, cases = model.scores(data, fit), data.cases
    if fit.separated or not (np.isfinite(scores).all() and scores.any()):
        return None
    if has_one_predictor(model, data, fit):
        X, weights = data.X[:, ~np.isnan(fit.coefficients)], model.working_weights(data, fit)
        transform = triangular_whitener((X.T * weights) @ X)
        information = outer_sums(X @ transform, weights, edges)
    else:
        transform = triangular_whitener((scores.T / cases) @ scores)
        shares = np.add.reduceat(cases, edges[:-1]) / cases.sum()
        information = np.multiply.outer(shares, np.eye(transform.shape[1]))
    scores = scores @ transform
    spread = np.sqrt((1 / cases) @ np.square(scores).mean(axis=1))  # for the dispersion
    return Blocks(
        edges=edges,
        cases=cases,
        scores=scores / spread,
        information=information,
        transform=transform / spread,
    )


def has_one_predictor(model: NodeModel, data: ModelData, fit: Fit) -> bool:
    """Return whether the information is X′WX, with the model's working weights."""
    return bool(model.is_least_squares or model.glm) and len(fit.names) == data.X.shape[1]


def outer_sums(values: Floats, weights: Floats, edges: Ints) -> Floats:
    """Return the weighted sum of the rows' outer products, between each two edges."""
    columns = values.T * weights
    return np.stack([np.add.reduceat(values * c[:, np.newaxis], edges[:-1]) for c in columns], 1)


def edges_of(values: Array) -> Ints:
    """Return where each run of equal values starts, and then their number."""
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))


def spaced(sizes: Floats, most: int) -> Ints:
    """Return the edges that merge neighbours into at most `most` groups of about equal size."""
    if len(sizes) <= most:
        return np.arange(len(sizes) + 1)
    before = cumulated(sizes)
    return np.unique(before.searchsorted(np.linspace(0, before[-1], most + 1) * (1 - 1e-12)))


def cumulated(values: Floats) -> Floats:
    """Return the running sums along the first axis, starting from zero."""
    sums = np.zeros((len(values) + 1, *values.shape[1:]))
    np.cumsum(values, axis=0, out=sums[1:])
    return sums


def matrix_power(matrices: Floats, power: float) -> Floats:
    """Return a power of symmetric matrices, without their negative or negligible eigenvalues."""
    values, vectors = np.linalg.eigh(matrices)
    kept = values > _NEGLIGIBLE * values[..., -1:].clip(1e-6)
    powers = np.where(kept, values, 1.0) ** power * kept
    return (vectors * powers[..., np.newaxis, :]) @ vectors.swapaxes(-1, -2)


def triangular_whitener(matrix: Floats) -> Floats:
    """Return T with T′MT = I. It is triangular, so the first column is the intercept's score."""
    columns: list[Floats] = []
    for j, column in enumerate(np.eye(len(matrix))):
        for earlier in columns:
            column = column - earlier * (earlier @ matrix @ column)
        if (square := column @ matrix @ column) > 1e-13 * abs(matrix[j, j]):
            columns.append(column / np.sqrt(square))
    return np.reshape(columns, (len(columns), len(matrix))).T
