"""Three ways to draw the cells' sums of scores as they might be if nothing changed.

None depends on the order of the rows, and frequency weights act as repeated rows.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fissure.mob.instability import Cells
from fissure.mob.statistics import shuffled_sums
from fissure.runtime.arrays import Floats, Ints

_LARGEST_POOL = 1_000_000  # cases that weights expand to; more are thinned evenly


class Sampler(NamedTuple):
    """A source of tables of sums."""

    draw: Callable[[np.random.Generator, int], Floats]  # returns (n_tables, n_cells, k)
    cost: int  # about how many floats one table takes to make


def permutations(
    scores: Floats, masses: Floats | None, sizes: Floats, normal_from: float, covariance: Floats
) -> Sampler:
    """Deal the cases, whose centred `scores` have the given covariance, to cells of some sizes.

    The large cells share what the others leave, with normal noise, so they cost nothing per row.
    """
    is_large = sizes >= min(normal_from, sizes.max())
    counts = np.diff(np.rint(np.where(is_large, 0.0, sizes).cumsum()), prepend=0).astype(np.int64)
    pool, n_dealt, k = _pool(scores, masses), int(counts.sum()), scores.shape[1]
    large = sizes[is_large, np.newaxis]
    root = _symmetric_root(covariance)

    def draw(generator: np.random.Generator, n_tables: int) -> Floats:
        sums = shuffled_sums(pool, counts, generator.random((n_tables, n_dealt)))
        noise = generator.standard_normal((n_tables, len(large), k)) @ root * np.sqrt(large)
        left_over = -np.einsum("tck->tk", sums) - noise.sum(axis=1)
        sums[:, is_large] = noise + left_over[:, np.newaxis] * (large / large.sum())
        return sums

    return Sampler(draw, n_dealt + len(sizes) * k)


def normal_multipliers(terms: Floats, cells: Cells) -> Sampler:
    """Multiply each row of `terms` by a standard normal, which keeps each cell's own covariance."""
    order = np.argsort(cells.of_row.astype(np.uint16), kind="stable")
    ends = np.bincount(cells.of_row, minlength=len(cells.sizes) + 1).cumsum()[:-1]
    parts = (terms.take(rows, axis=0) for rows in np.split(order, ends)[:-1])
    roots = _symmetric_root(np.array([part.T @ part for part in parts]))

    def draw(generator: np.random.Generator, n_tables: int) -> Floats:
        noise = generator.standard_normal((len(roots), n_tables, terms.shape[1]))
        return np.ascontiguousarray((noise @ roots).transpose(1, 0, 2))

    return Sampler(draw, len(roots) * terms.shape[1])


def cluster_signs(scores: Floats, clusters: Ints, cells: Cells) -> tuple[Sampler, float]:
    """Give each cluster's scores a random sign. Also bound the variance of any sum of cells."""
    from scipy import sparse

    n_cells, n_clusters, k = len(cells.sizes), int(clusters.max()) + 1, scores.shape[1]
    by_column = [
        sparse.csr_array((column, (cells.of_row, clusters)), shape=(n_cells + 1, n_clusters))[:-1]
        for column in scores.T
    ]
    most_variance = sum(float(np.square(abs(sums).sum(axis=0)).sum()) for sums in by_column)

    def draw(generator: np.random.Generator, n_tables: int) -> Floats:
        signs = 2.0 * generator.integers(2, size=(n_clusters, n_tables), dtype=np.int8) - 1.0
        return np.ascontiguousarray(np.stack([(sums @ signs).T for sums in by_column], axis=2))

    return Sampler(draw, n_clusters + n_cells * k), most_variance


def _pool(scores: Floats, masses: Floats | None) -> Floats:
    """Return a row for each case, in an order that their values alone decide."""
    order = np.argsort(scores @ np.sqrt(np.arange(scores.shape[1]) + math.pi))
    if masses is None:
        return scores.take(order, axis=0)
    ends = masses.take(order).cumsum()
    n_cases = max(min(round(ends[-1]), max(_LARGEST_POOL, len(order))), 1)
    middles = (np.arange(n_cases) + 0.5) * (ends[-1] / n_cases)
    pool = scores.take(order.take(ends.searchsorted(middles)), axis=0)
    return pool - pool.mean(axis=0)


def _symmetric_root(covariances: Floats) -> Floats:
    values, vectors = np.linalg.eigh(covariances)
    return (vectors * np.sqrt(values.clip(0))[..., np.newaxis, :]) @ vectors.swapaxes(-1, -2)
