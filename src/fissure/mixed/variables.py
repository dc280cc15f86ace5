"""Test one variable in a node, and find its best split."""

import math
from typing import NamedTuple

import numpy as np

from fissure.data.encoding import Column
from fissure.distributions.permutation import permutation_test
from fissure.inference.clipping import LONG_TAILS
from fissure.mixed.contrasts import Divisions, Evidence, NodeDesign, Units
from fissure.mixed.covariance import cross_sums
from fissure.mob.evidence.resampling import cluster_permutations
from fissure.mob.evidence.statistics import Cells
from fissure.mob.groupings import promising_orders
from fissure.mob.options import ModelTreeOptions
from fissure.mob.splitting import Partition, threshold_between
from fissure.runtime.arrays import Array, Bools, Floats, Ints

_MOST_CUTS = 24  # compared at once; the search for a split then looks closer around the best
_MOST_GROUPED = 6  # levels whose every grouping enters a test
_MOST_SEARCHED = 10  # levels whose every grouping is tried for a split
_MOST_CELLS = 64
_FEWEST_IN_A_CHILD = 3  # clusters, without which it has no sandwich variance


class Ranked(NamedTuple):
    """A variable's distinct values, and each row's place among them. Missing comes after all."""

    column: Column
    values: Array
    ranks: Ints

    @classmethod
    def of(cls, column: Column) -> "Ranked":
        """Sort a column."""
        keys = column.values
        is_missing = np.isnan(keys) if column.variable.kind == "numeric" else keys < 0
        values, ranks = np.unique(np.where(is_missing, np.inf, keys), return_inverse=True)
        return cls(column, values[: len(values) - bool(is_missing.any())], ranks)


class _Candidates(NamedTuple):
    """Some divisions of a node."""

    cell_of: Ints  # for each distinct value in the node, and then for missing if there is any
    left: Bools  # (n_divisions, n_cells)


class NodeVariable:
    """A variable in a node. `positions` are the node's rows in the table."""

    def __init__(
        self,
        ranked: Ranked,
        node: NodeDesign,
        positions: Ints,
        frequencies: Floats | None,
        options: ModelTreeOptions,
    ) -> None:
        self.variable, self._node, self._options = ranked.column.variable, node, options
        ranks = ranked.ranks[positions]
        sizes = np.bincount(ranks, frequencies, len(ranked.values) + 1).astype(np.float64)
        self.codes = ((sizes > 0).cumsum() - 1)[ranks]
        self._values, self._sizes = ranked.values[sizes[:-1] > 0], sizes[sizes > 0]
        self._least = (options.min_child_size or 1) * (1 - 1e-12)
        self._is_nominal = self.variable.kind == "nominal"

    def test(
        self, units: Units, clusters: Ints | None, log_level: float, rng: np.random.Generator
    ) -> Evidence | None:
        """Return the evidence that the coefficients change, or None if nothing can be compared."""
        n_levels, trim, total = len(self._sizes), self._options.trim, self._sizes.sum()
        if summed := self._is_nominal and n_levels > _MOST_GROUPED:
            cell_of = np.argsort(np.argsort(-self._sizes, kind="stable")) % _MOST_CELLS
            found = _Candidates(cell_of, np.eye(min(n_levels, _MOST_CELLS), dtype=bool))
        elif self._is_nominal:
            found = self._groupings()
        else:
            order, trimmed = np.arange(len(self._values)), trim if trim > 1 else trim * total
            found = self._cuts(order, self._edges(order, max(self._least, trimmed)))
            found = found if len(found.left) else self._cuts(order, self._edges(order, self._least))
        if not len(found.left):
            return None
        cells = found.cell_of[self.codes]
        divisions = Divisions(self._node, cells, found.left)
        if not divisions.df.any():
            return None
        evidence = divisions.test(units, log_level, rng, summed=summed)
        if clusters is None or evidence.log_p > log_level:
            return evidence
        return self._confirmed(evidence, cells, clusters, log_level, rng)

    def _confirmed(
        self,
        evidence: Evidence,
        cells: Ints,
        clusters: Ints,
        log_level: float,
        rng: np.random.Generator,
    ) -> Evidence:
        """Also permute whole clusters, where their scores have long tails."""
        node = self._node
        draws = cluster_permutations(
            node.X[:, -node.n_tested :] * node.slopes[:, np.newaxis],
            clusters,
            Cells(cells, np.bincount(cells).astype(np.float64)),
            ordered=not self._is_nominal,
            least_kurtosis=LONG_TAILS,
        )
        if draws is None:
            return evidence
        seed, alpha = [int(rng.integers(2**32))], math.exp(log_level)
        found = permutation_test(*draws[:2], alpha=alpha, seed=seed, log_p_beyond=evidence.log_p)
        if found.log_p <= evidence.log_p:
            return evidence
        return evidence._replace(log_p=found.log_p, resampled=True)

    def split(self, clusters: Ints | None) -> tuple[Partition, Divisions] | None:
        """Return the division with the largest statistic. A child needs a few of any `clusters`."""
        if not self._is_nominal:
            tried = [self._best_cut(np.arange(len(self._values)), clusters)]
        elif len(self._sizes) <= _MOST_SEARCHED:
            tried = [self._best(self._groupings(), clusters)]
        else:
            node = self._node
            sums = cross_sums(self.codes, len(self._sizes), node.slopes, node.X)[:, 0]
            ranks = promising_orders(self._sizes, sums[:, -node.n_tested :])
            tried = [self._best_cut(np.argsort(each), clusters) for each in ranks]
        statistic, left = max(tried, key=lambda pair: pair[0])
        if not statistic:
            return None
        alone = Divisions(self._node, 1 * left[self.codes], np.array([[False, True]]))
        return self._partition(left), alone

    def _best(self, found: _Candidates, clusters: Ints | None) -> tuple[float, Bools]:
        """Return the largest statistic, or 0 if there is none, and the values on its left."""
        cells, left = found.cell_of[self.codes], found.left
        if clusters is not None:
            holds = np.zeros((left.shape[1], int(clusters.max()) + 1), dtype=np.float32)
            holds[cells, clusters] = 1
            counts = [np.count_nonzero(side @ holds, axis=1) for side in (left, ~left)]
            left = left[np.minimum(*counts) >= _FEWEST_IN_A_CHILD]
        if not len(left):
            return 0.0, found.cell_of < 0
        statistics = Divisions(self._node, cells, left).statistics
        return float(statistics.max()), left[statistics.argmax()][found.cell_of]

    def _best_cut(self, order: Ints, clusters: Ints | None) -> tuple[float, Bools]:
        """Compare some cuts, and then those between the best one's neighbours."""
        low, high, best = 0, len(order), 0
        while True:
            edges = self._edges(order, self._least, low, high)
            edges = np.union1d(edges, [best]) if best else edges
            statistic, left = self._best(self._cuts(order, edges), clusters)
            best = int(left[order].sum())
            lower = edges[edges < best].max(initial=low)
            higher = edges[edges > best].min(initial=high)
            if not statistic or higher - lower <= 2 or (lower, higher) == (low, high):
                return statistic, left
            low, high = lower, higher

    def _edges(self, order: Ints, least: float, low: int = 0, high: int | None = None) -> Ints:
        """Return how many of the ordered values precede each cut, evenly spaced in the cases."""
        before, total = self._sizes[order].cumsum(), self._sizes.sum()
        edges = np.arange(low + 1, len(order) if high is None else high)
        sizes, missing = before[edges - 1], total - before[-1:].sum()
        edges = edges[(sizes + missing >= least) & (total - sizes >= least)]
        if len(edges) <= _MOST_CUTS:
            return edges
        sizes = before[edges - 1]
        places = sizes.searchsorted(np.linspace(sizes[0], sizes[-1], _MOST_CUTS))
        return np.unique(edges[places.clip(max=len(edges) - 1)])

    def _cuts(self, order: Ints, edges: Ints) -> _Candidates:
        """Put any missing rows on the right, alone, and on the left."""
        cell_of = np.full(len(self._sizes), len(edges) + 1)
        cell_of[order] = edges.searchsorted(np.arange(len(order)), side="right")
        left = np.tri(len(edges) + 1, len(edges) + 2, dtype=bool)
        if len(order) == len(self._sizes):
            return self._large_enough(cell_of, left[:-1, :-1])
        with_missing = left[:-1] | (np.arange(len(edges) + 2) > len(edges))
        return self._large_enough(cell_of, np.vstack([left, with_missing]))

    def _groupings(self) -> _Candidates:
        levels = np.arange(len(self._sizes))
        numbers = np.arange(1, 2 ** (len(levels) - 1))[:, np.newaxis]
        return self._large_enough(levels, numbers & 2**levels > 0)

    def _large_enough(self, cell_of: Ints, left: Bools) -> _Candidates:
        sizes = left @ np.bincount(cell_of, self._sizes, left.shape[1])
        smaller = np.minimum(sizes, self._sizes.sum() - sizes)
        return _Candidates(cell_of, left[smaller >= self._least])

    def _partition(self, left: Bools) -> Partition:
        """Describe a division of the distinct values."""
        levels, values = self.variable.levels, self._values.tolist()
        left = ~left if self._is_nominal and left[-1] else left
        goes_left = left[self.codes]
        children = goes_left.nonzero()[0], (~goes_left).nonzero()[0]
        if self._is_nominal:
            labels = [*(levels[int(code)] for code in values), None]
            groups = tuple(tuple(labels[at] for at in side.nonzero()[0]) for side in (left, ~left))
            return Partition(children=children, groups=groups)
        n_left = int(left[: len(values)].sum())
        around = values[n_left - 1 : n_left + 1]
        return Partition(
            children=children,
            threshold=threshold_between(self.variable, around, self._options.threshold),
            missing_child=int(not left[-1]) if len(left) > len(values) else None,
        )
