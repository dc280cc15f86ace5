"""Ways to draw the cells' sums of scores as they might be if nothing changed.

None depends on the order of the rows, and frequency weights act as repeated rows.
"""

import itertools
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from fissure.distributions.permutation import Draw
from fissure.inference.blocks import matrix_power
from fissure.mob.evidence.statistics import (
    Cells,
    add_to_random_cells,
    cell_sums,
    shuffled_sums,
    subtract_total,
)
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.runtime.arrays import Bools, Floats, Ints

_MOST_PERMUTED_EXACTLY = 500  # cases
_N_EXTREME = 200  # cases that keep their own scores in a larger node
_NORMAL_FROM = 50  # cases for each unit of kurtosis, once the extreme ones are out
_LARGEST_POOL = 1_000_000  # cases that weights expand to; more are thinned evenly
_MOST_COVARIANCES = 2**20  # floats in those of all the cells
_MOST_STUDENTISED = 24  # coefficients; each draw solves for them at every cut
_MOST_PRODUCTS = 2**24  # floats in the clusters' outer products


class Sampler(NamedTuple):
    """A source of tables of sums."""

    draw: Callable[[np.random.Generator, int], Floats]  # returns (n_tables, n_cells, k)
    cost: int  # about how many floats one table takes to make


def permutations(
    scores: Floats, frequencies: Floats | None, sizes: Floats, *, ordered: bool
) -> Sampler:
    """Permute the cases, whose `scores` are centred, among cells of some sizes.

    In a large node the cost does not grow with the rows. The cases whose scores have the largest
    norms are assigned to cells independently, and a large cell's sum of the others is drawn from
    its normal approximation.
    """
    pool = _pool(scores, frequencies)
    if len(pool) <= _MOST_PERMUTED_EXACTLY:
        return _permutation_sampler(pool, sizes, np.arange(len(sizes)) == sizes.argmax())
    squares = np.einsum("ij,ij->i", pool, pool)
    is_extreme = squares > np.partition(squares, -_N_EXTREME)[-_N_EXTREME] * (1 + 1e-9)
    if sizes.sum() > 1.01 * len(pool):  # a thinned pool has no single cases
        is_extreme[:] = False
    extreme = pool[is_extreme]
    pool[is_extreme] = 0.0
    pool -= pool.mean(axis=0)
    if ordered:  # only sums from either end enter the statistic
        is_large = np.minimum(sizes.cumsum(), sizes[::-1].cumsum()[::-1]) >= _NORMAL_FROM
    else:
        is_large = sizes >= _NORMAL_FROM * kurtosis(np.einsum("ij,ij->i", pool, pool))
    is_large[sizes.argmax()] = True
    others, cell_of_case = _permutation_sampler(pool, sizes, is_large), _cell_of_case(sizes)

    def draw(generator: np.random.Generator, n_tables: int) -> Floats:
        sums = others.draw(generator, n_tables)
        add_to_random_cells(sums, extreme, cell_of_case, generator.random((n_tables, len(extreme))))
        return sums

    return Sampler(draw, others.cost + len(extreme))


def kurtosis(squares: Floats, frequencies: Floats | None = None) -> float:
    """Return the mean fourth power of some lengths over their squared mean square."""
    weights = np.ones(len(squares)) if frequencies is None else frequencies
    second = weights @ squares
    return float(weights.sum() * (weights @ squares**2) / second**2) if second > 0 else 0.0


def _permutation_sampler(pool: Floats, sizes: Floats, is_large: Bools) -> Sampler:
    """Fill the small cells from a centred pool. The large share the rest, with normal noise."""
    counts = np.rint((sizes * ~is_large).cumsum()).astype(np.int64)
    counts[1:] -= counts[:-1].copy()
    n_permuted, k, large = int(counts.sum()), pool.shape[1], is_large.nonzero()[0]
    shares = sizes[large] / sizes[large].sum()
    root = matrix_power(pool.T @ pool, 0.5) / math.sqrt(len(pool)) if len(large) > 1 else None

    def draw(generator: np.random.Generator, n_tables: int) -> Floats:
        sums = shuffled_sums(pool, counts, generator.random((n_tables, n_permuted)))
        if root is not None:
            noise = generator.standard_normal((n_tables * len(large), k)) @ root
            sums[:, large] = noise.reshape(n_tables, -1, k) * np.sqrt(sizes[large, np.newaxis])
        subtract_total(sums, large, shares)
        return sums

    return Sampler(draw, n_permuted + len(sizes) * k)


def _cell_of_case(sizes: Floats) -> Ints:
    """Return the cells, each repeated in proportion to its size."""
    n_tickets = min(round(sizes.sum()), _LARGEST_POOL)
    ends = np.rint(sizes.cumsum() * (n_tickets / sizes.sum())).astype(np.int64)
    return np.repeat(np.arange(len(sizes), dtype=np.int32), np.diff(ends, prepend=0))


def normal_multipliers(
    terms: Floats, cells: Cells, proportions: Floats | Literal["covariance"] | None, ordered: bool
) -> tuple[Sampler, float]:
    """Multiply each row of `terms` by a standard normal, which keeps each cell's own covariance.

    Estimating the coefficients takes the total out of the cells in `proportions` to their
    information, which for some models is their covariance. Given None, the statistic's centring
    does so by size, which is right if the design is the same in all cells.

    Also return the largest variance of a level's sum, or of a cut's, for each case in it, or
    infinity if that is too much work.
    """
    n_floats = len(cells.sizes) * terms.shape[1] ** 2
    if n_floats > max(_MOST_COVARIANCES, terms.size / 2):
        return _multipliers_by_row(terms, cells, proportions), math.inf
    order = np.argsort(cells.of_row.astype(np.uint16), kind="stable")
    ends = np.bincount(cells.of_row, minlength=len(cells.sizes) + 1).cumsum()[:-1]
    parts = (terms.take(rows, axis=0) for rows in np.split(order, ends)[:-1])
    covariances = np.array([part.T @ part for part in parts])
    roots = matrix_power(covariances, 0.5)
    if isinstance(proportions, str):
        proportions = symmetric_inverse(covariances.sum(axis=0)) @ covariances

    def draw(generator: np.random.Generator, n_tables: int) -> Floats:
        sums = generator.standard_normal((len(roots), n_tables, terms.shape[1])) @ roots
        if proportions is not None:
            sums -= sums.sum(axis=0) @ proportions
        return np.ascontiguousarray(sums.transpose(1, 0, 2))

    k, total, sizes = terms.shape[1], covariances.sum(axis=0), cells.sizes
    taken = (
        np.multiply.outer(sizes / sizes.sum(), np.eye(k)) if proportions is None else proportions
    )
    if ordered:
        covariances, taken, sizes = (a[:-1].cumsum(axis=0) for a in (covariances, taken, sizes))
    kept = np.eye(k) - taken
    variances = kept.mT @ covariances @ kept + taken.mT @ (total - covariances) @ taken
    largest = np.linalg.eigvalsh(variances)[:, -1] / (sizes * (1 - sizes / cells.sizes.sum()))
    return Sampler(draw, len(roots) * k), float(largest.max())


def _multipliers_by_row(
    terms: Floats, cells: Cells, proportions: Floats | Literal["covariance"] | None
) -> Sampler:
    """Draw as `normal_multipliers` does, for scores so long that the rows are the less work."""
    order = np.lexsort((_sort_keys(terms), cells.of_row))
    ends = np.bincount(cells.of_row, minlength=len(cells.sizes) + 1).cumsum()[:-1]
    terms, runs = terms.take(order[: ends[-1]], axis=0), list(itertools.pairwise([0, *ends]))
    inverse = symmetric_inverse(terms.T @ terms) if isinstance(proportions, str) else None

    def draw(generator: np.random.Generator, n_tables: int) -> Floats:
        normals = generator.standard_normal((n_tables, len(terms)))
        if inverse is not None:
            normals -= normals @ terms @ inverse @ terms.T
        sums = np.array([normals[:, a:b] @ terms[a:b] for a, b in runs])
        if isinstance(proportions, np.ndarray):
            sums -= sums.sum(axis=0) @ proportions
        return np.ascontiguousarray(sums.transpose(1, 0, 2))

    return Sampler(draw, terms.shape[1])  # large batches, since each reads all the terms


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


def cluster_permutations(
    scores: Floats,
    clusters: Ints,
    cells: Cells,
    *,
    ordered: bool,
    studentised: bool = True,
    least_kurtosis: float = 0.0,
) -> tuple[Draw, float, int] | None:
    """Permute whole clusters. Return the draws of a statistic, its value, and a draw's cost.

    Random signs take the clusters' sums to be symmetric, but a group of clusters that happens to
    lack the long tail looks both different and precise. If `studentised`, each cut or level has its
    own variance in every draw, which allows for groups that differ in spread (Janssen, 1997).
    Very long scores keep the common variance.

    Return None if a cluster lies in several cells, or if the tails are too short to matter.
    """
    cell_of = np.full(clusters.max() + 1, len(cells.sizes), dtype=np.int32)
    cell_of[clusters] = cells.of_row
    if np.any(cell_of[clusters] != cells.of_row):
        return None
    used = cell_of < len(cells.sizes)
    pool, cell_of = cell_sums(scores, clusters.astype(np.int32), len(used))[used], cell_of[used]
    pool -= pool.mean(axis=0)
    pool = pool @ matrix_power(pool.T @ pool, -0.5)
    (n, k), sizes = pool.shape, np.bincount(cell_of).astype(np.float64)
    shares = (sizes.cumsum()[:-1] if ordered else sizes).reshape(-1, 1, 1) / n
    smallest = n * min(shares.min(), 1 - shares.max())
    if kurtosis(np.square(pool).sum(axis=1)) <= max(smallest / _NORMAL_FROM, least_kurtosis):
        return None
    if studentised := studentised and k <= _MOST_STUDENTISED and n * k * k <= _MOST_PRODUCTS:
        products = np.einsum("ij,ik->ijk", pool, pool).reshape(n, -1)
        pool = np.hstack([pool, products - products.mean(axis=0)])

    def statistics(tables: Floats) -> Floats:
        tables = tables.cumsum(axis=1)[:, :-1] if ordered else tables
        contrasts, variances = tables[..., :k, np.newaxis], shares * (1 - shares)
        if studentised:
            excess = tables[..., k:].reshape(len(tables), -1, k, k)
            scaled = np.linalg.solve(variances * np.eye(k) + (1 - 2 * shares) * excess, contrasts)
        else:
            scaled = contrasts / variances
        terms = np.sum(contrasts * scaled, axis=(2, 3))
        return terms.max(axis=1) if ordered else terms.sum(axis=1)

    observed = float(statistics(cell_sums(pool, cell_of, len(sizes))[np.newaxis])[0])
    is_largest = np.arange(len(sizes)) == sizes.argmax()
    sampler = _permutation_sampler(_pool(pool, None), sizes, is_largest)
    return lambda source, size: statistics(sampler.draw(source, size)), observed, sampler.cost


def _pool(scores: Floats, frequencies: Floats | None) -> Floats:
    """Return a row for each case, in an order that their values alone decide."""
    order = _sort_keys(scores).argsort()
    if frequencies is None:
        return scores.take(order, axis=0)
    ends = frequencies.take(order).cumsum()
    n_cases = max(min(round(ends[-1]), max(_LARGEST_POOL, len(order))), 1)
    middles = (np.arange(n_cases) + 0.5) * (ends[-1] / n_cases)
    pool = scores.take(order.take(ends.searchsorted(middles)), axis=0)
    return pool - pool.mean(axis=0)


def _sort_keys(scores: Floats) -> Floats:
    return scores @ np.sqrt(np.arange(scores.shape[1]) + math.pi)
