"""Prepare a node's scores for the tests by cluster."""

from dataclasses import dataclass

import numpy as np

from fissure.inference.signs import MOST_CLUSTERS, SignTest
from fissure.mob.covariance import model_scores
from fissure.mob.evidence.statistics import Cells, cell_sums
from fissure.mob.rows import NodeRows
from fissure.mob.scores import Scores
from fissure.models.base import Fit, NodeModel
from fissure.runtime.arrays import Floats, Ints

_MOST_REMOVED = 0.999  # of a cluster's mean residual, so that the intercept stays estimable


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterScores:
    """Scores, with what each row adds to the information."""

    values: Floats
    transform: Floats  # to the standardised scores that are tested
    clusters: Ints
    masses: Floats  # a row's information is a multiple of the node's, unless there are `factors`
    factors: tuple[Floats, Floats] | None = None  # it is then the outer product of their rows

    def test(self, cells: Cells, ordered: bool) -> SignTest:
        """Return the test between some cells."""
        n_cells, k = len(cells.sizes), self.values.shape[1]
        n_clusters = min(int(self.clusters.max()) + 1, MOST_CLUSTERS)
        both = (self.clusters % n_clusters * (n_cells + 1) + cells.of_row).astype(np.int32)
        sums = cell_sums(self.values, both, n_clusters * (n_cells + 1))
        if self.factors is None:
            proportions = cells.proportions(self.masses, k)
        else:
            changes, weighted = self.factors
            parts = np.stack([cells.sums(weighted * c[:, np.newaxis]) for c in changes.T], axis=1)
            proportions = np.linalg.pinv(parts.sum(axis=0), 1e-10) @ parts
        sums = sums.reshape(n_clusters, n_cells + 1, k)[:, :-1]
        return SignTest.of(sums, proportions, self.transform, ordered)


def cluster_scores(model: NodeModel, rows: NodeRows, fit: Fit, scores: Scores) -> ClusterScores:
    """Return a node's scores for the tests by cluster.

    With one linear predictor, they are the estimating equations of an exchangeable working
    correlation (Liang and Zeger, 1986), which keep the clusters' levels out of the slopes' scores.
    """
    assert rows.clusters is not None
    data, clusters, identity = rows.data, rows.clusters, np.eye(scores.values.shape[1])
    weights = model.working_weights(data, fit) if scores.masses is None else scores.masses
    plain = ClusterScores(
        values=scores.values, transform=identity, clusters=clusters, masses=weights
    )
    if scores.transform is None or len(fit.names) != data.X.shape[1]:
        return plain
    X, raw = data.X[:, ~np.isnan(fit.coefficients)], model_scores(model, rows, fit)
    residuals, total = raw[:, 0], np.bincount(clusters, weights).clip(1e-300)
    if not np.allclose(raw, X * residuals[:, np.newaxis], rtol=1e-6, atol=0):
        return plain
    # Sampling weights may go with the response, which would bias a cluster's weighted mean.
    removed = 0 * total if data.weights_are_sampling else _shrinkage(residuals, weights, rows)
    whitener = np.linalg.inv(np.linalg.qr(X * np.sqrt(weights)[:, np.newaxis], mode="r"))
    Z, per_weight = X @ whitener, (removed / total)[clusters]
    weighted = Z * weights[:, np.newaxis]
    residuals = residuals - weights * per_weight * np.bincount(clusters, residuals)[clusters]
    changes = Z - per_weight[:, np.newaxis] * cell_sums(weighted, clusters, len(total))[clusters]
    return ClusterScores(
        values=Z * residuals[:, np.newaxis],
        transform=np.linalg.solve(whitener, scores.transform).astype(np.float64),
        clusters=clusters,
        masses=weights,
        factors=(changes, weighted),
    )


def _shrinkage(residuals: Floats, weights: Floats, rows: NodeRows) -> Floats:
    """Return τ²W / (φ + τ²W) for each cluster of weight W, by the moments of a one-way analysis.

    That is the share of its mean residual that a random intercept of variance τ² would take.
    """
    assert rows.clusters is not None
    total = np.bincount(rows.clusters, weights).clip(1e-300)
    sums = np.bincount(rows.clusters, residuals)
    between, cases = sums**2 @ (1 / total), 1.0 if rows.frequencies is None else rows.frequencies
    if rows.size <= len(total) or np.any(weights < 1e-12 * cases * weights.sum() / rows.size):
        return 0 * total
    within = max(residuals**2 @ (1 / weights) - between, 0.0) / (rows.size - len(total))
    variance = max(between - len(total) * within, 0.0) / total.sum()
    return np.minimum(variance * total / (within + variance * total + 1e-300), _MOST_REMOVED)
