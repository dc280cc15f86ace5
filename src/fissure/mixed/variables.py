"""Test one variable in a node, and find its best split."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fissure.data.encoding import Column
from fissure.mixed.contrasts import Divisions, Evidence, NodeDesign, Units
from fissure.mixed.covariance import cross_sums
from fissure.mob.groupings import promising_orders
from fissure.mob.options import ModelTreeOptions
from fissure.mob.splitting import Partition, threshold_between
from fissure.runtime.arrays import Array, Bools, Floats, Ints

_MOST_CUTS = 24  # compared at once; the search for a split then looks closer around the best
_MOST_GROUPED = 6  # levels whose every grouping enters a test
_MOST_SEARCHED = 10  # levels whose every grouping is tried for a split
_MOST_CELLS = 64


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
    """A variable in a node, whose children need `least` cases and, if given, a few `clusters`."""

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

    def test(self, units: Units, log_level: float, rng: np.random.Generator) -> Evidence | None:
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
        divisions = Divisions(self._node, found.cell_of[self.codes], found.left)
        return divisions.test(units, log_level, rng, summed=summed) if divisions.df.any() else None

    def split(
        self, is_admissible: Callable[[Ints, Bools], Bools]
    ) -> tuple[Partition, float] | None:
        """Return the division with the largest statistic, and that statistic.

        `is_admissible` takes each row's cell and the divisions, and may rule some out.
        """

        def statistics(found: _Candidates) -> Floats:
            if not len(found.left):
                return np.zeros(1)
            cells = found.cell_of[self.codes]
            allowed = is_admissible(cells, found.left)
            return Divisions(self._node, cells, found.left).statistics * allowed

        if not self._is_nominal:
            tried = [self._best_cut(np.arange(len(self._values)), statistics)]
        elif len(self._sizes) <= _MOST_SEARCHED:
            tried = [_best(found := self._groupings(), statistics(found))]
        else:
            node = self._node
            sums = cross_sums(self.codes, len(self._sizes), node.slopes, node.X)[:, 0]
            ranks = promising_orders(self._sizes, sums[:, -node.n_tested :])
            tried = [self._best_cut(np.argsort(each), statistics) for each in ranks]
        statistic, left = max(tried, key=lambda pair: pair[0])
        return (self._partition(left), statistic) if statistic > 0 else None

    def _best_cut(
        self, order: Ints, statistics: Callable[[_Candidates], Floats]
    ) -> tuple[float, Bools]:
        low, high, best = 0, len(order), 0
        while True:
            edges = self._edges(order, self._least, low, high)
            edges = np.union1d(edges, [best]) if best else edges
            values = statistics(found := self._cuts(order, edges))
            if not values.any():
                return _best(found, values)
            best = int(found.left[values.argmax()][found.cell_of[order]].sum())
            lower, higher = (
                edges[edges < best].max(initial=low),
                edges[edges > best].min(initial=high),
            )
            if higher - lower <= 2 or (lower, higher) == (low, high):
                return _best(found, values)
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
        return _Candidates(
            cell_of, left[np.minimum(sizes, self._sizes.sum() - sizes) >= self._least]
        )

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


def _best(found: _Candidates, statistics: Floats) -> tuple[float, Bools]:
    if not statistics.any():
        return 0.0, found.cell_of < 0
    return float(statistics.max()), found.left[statistics.argmax()][found.cell_of]
