"""A fit's scores and information, summed over blocks of consecutive rows.

If the coefficients differ by δ in some rows, those rows' sum of scores S is about Hδ, with H their
information. So fitting them apart gains S′H⁻¹S in deviance, exactly so for least squares.
"""

from dataclasses import dataclass, replace

import numpy as np

from fissure.errors import FitError
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.runtime.arrays import Floats, Ints

_STEP = 1e-3  # standard errors
_NEGLIGIBLE = 1e-10  # an eigenvalue, over the largest


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Blocks:
    """Rows in order, in coordinates where the fitted rows' information is the identity."""

    edges: Ints  # block b holds the rows from edges[b] up to edges[b + 1]
    cases: Floats  # of each row
    scores: Floats  # (n_rows, k)
    information: Floats  # (n_blocks, k, k)
    transform: Floats  # from the model's own scores
    is_proportional: bool  # the model gave no information, so each case has an equal share

    @property
    def sums(self) -> Floats:
        """Each block's sum of scores."""
        return np.add.reduceat(self.scores, self.edges[:-1])

    @property
    def sizes(self) -> Floats:
        """Each block's cases."""
        return np.add.reduceat(self.cases, self.edges[:-1])

    def case_products(self, scores: Floats, edges: Ints) -> Floats:
        """Return the sum over cases of the outer products of `scores`, between some row edges."""
        per_case = scores / self.cases[:, np.newaxis]
        return np.stack([np.add.reduceat(per_case * s[:, None], edges[:-1]) for s in scores.T], 1)


def blocks_of(model: NodeModel, data: ModelData, fit: Fit, edges: Ints) -> Blocks | None:
    """Return the blocks of the rows that `fit` was fitted to, or None if it has no scores."""
    scores = model.scores(data, fit)
    if fit.separated or not (np.isfinite(scores).all() and scores.any()):
        return None
    if fit.covariance is not None and np.isfinite(total := model.information(data, fit)).all():
        found = blocks_at(model, data, fit, edges, _whitener(total), scores=scores)
        total = found.information.sum(axis=0)
        if np.abs(total - np.eye(len(total))).max(initial=0) < 0.5 and len(total):
            if model.is_least_squares:
                return found
            # A few rows' observed information need not be positive.
            clipped = matrix_power(found.information, 1.0)
            root = matrix_power(clipped.sum(axis=0), -0.5)
            return replace(found, information=root @ clipped @ root)
    transform = _whitener((scores.T / _cases(data)) @ scores)
    return blocks_at(model, data, fit, edges, transform, size=data.size, scores=scores)


def blocks_at(
    model: NodeModel,
    data: ModelData,
    fit: Fit,
    edges: Ints,
    transform: Floats,
    size: float | None = None,
    scores: Floats | None = None,
) -> Blocks:
    """Return the blocks of any rows. Their information is the slope of their scores.

    Given the `size` of the fitted rows, it is their share of that instead.
    """
    scores = (model.scores(data, fit) if scores is None else scores) @ transform
    cases, k = _cases(data), transform.shape[1]
    slopes = np.multiply.outer(np.add.reduceat(cases, edges[:-1]) / (size or 1.0), np.eye(k))
    for j in range(k if size is None else 0):
        moved = fit.coefficients.copy()
        moved[~np.isnan(moved)] += _STEP * transform[:, j]
        try:
            changed = model.scores(data, replace(fit, coefficients=moved)) @ transform
        except (FitError, ValueError):  # a coefficient, such as a dispersion, left its range
            changed = np.full_like(scores, np.nan)
        slopes[:, j] = np.add.reduceat(scores - changed, edges[:-1]) / _STEP
    return Blocks(
        edges=edges,
        cases=cases,
        scores=scores,
        information=(slopes + slopes.swapaxes(1, 2)) / 2,
        transform=transform,
        is_proportional=size is not None,
    )


def edges_of(values: Floats) -> Ints:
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


def _cases(data: ModelData) -> Floats:
    return data.weights if data.weights_are_counts else np.ones(len(data))


def _whitener(matrix: Floats) -> Floats:
    """Return T with T′MT = I. It is triangular, so the first column is the intercept's score."""
    columns: list[Floats] = []
    for j, column in enumerate(np.eye(len(matrix))):
        for earlier in columns:
            column = column - earlier * (earlier @ matrix @ column)
        if (square := column @ matrix @ column) > 1e-13 * abs(matrix[j, j]):
            columns.append(column / np.sqrt(square))
    return np.reshape(columns, (len(columns), len(matrix))).T
