"""Pool a node's categories before they are tested. Only their sizes count, so tests stay valid."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from fissure.firm.analyser import Analyser
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.kernel import kernel

_WIDEST_TAIL, _N_TAILS, _LEAST_TAIL = 0.04, 5, 10  # each tail is a third of the last
_RARE_SHARE, _RARE_CASES, _FEWEST_RARE = 0.01, 5, 3


# Given each node's cases, a predictor's span in them, `n_bins` and the least size of a tail, it
# adds each category's number among the pooled ones to the maps.
_Pooling: TypeAlias = Callable[[Floats, int, int, int, float, Ints], None]


class Coarsening:
    """One way to pool categories, and the `analyser` of the coarse tables.

    Where a second form would add nothing, a predictor gets one category, and so no test.
    """

    def __init__(
        self, fine: Analyser, poolings: Mapping[int, tuple[_Pooling, int]], *, is_second: bool
    ) -> None:
        """`poolings` has the method and the number of categories of some predictors."""
        self._fine, self._poolings, self.is_second = fine, poolings, is_second
        counts = np.diff(fine.starts)
        pooled = np.ones_like(counts) if is_second else counts.copy()
        pooled[list(poolings)] = [count for _, count in poolings.values()]
        self.analyser = replace(fine, pooled=tuple(pooled.tolist())) if poolings else fine
        is_kept = np.array([not (is_second or at in poolings) for at in range(len(counts))])
        numbers = np.arange(fine.starts[-1]) - fine.starts[:-1].repeat(counts)
        self._unpooled = self.analyser.starts[:-1].repeat(counts) + numbers * is_kept.repeat(counts)

    def maps(self, sizes: Floats) -> Ints | None:
        """Return each category's row in each node's coarse table, unless none is of any use."""
        options, starts = self._fine.options, self._fine.starts.tolist()
        maps = self._unpooled[None].repeat(len(sizes), axis=0)
        least = float(max(options.min_child_size or 0, _LEAST_TAIL))
        has_tails = _WIDEST_TAIL * sizes[:, : starts[1]].sum() >= least
        for at, (pooling, _) in self._poolings.items():
            if has_tails or pooling is not _tail_bins:
                pooling(sizes, starts[at], starts[at + 1], options.n_bins, least, maps)
        return None if self.is_second and (maps == self._unpooled).all() else maps

    def summed(self, tables: Floats, maps: Ints) -> Floats:
        """Return the coarse tables."""
        if not self._poolings:
            return tables
        n_rows = self.analyser.starts[-1] + tables.shape[1] - maps.shape[1]
        coarse = np.zeros((len(tables), n_rows, tables.shape[2]))
        _add_mapped(tables, maps, coarse)
        return coarse


def coarsenings(analyser: Analyser) -> list[Coarsening]:
    """Return the usual categories and, if any predictor has them, its tails or pooled levels."""
    first: dict[int, tuple[_Pooling, int]] = {}
    second: dict[int, tuple[_Pooling, int]] = {}
    options = analyser.options
    for at, variable in enumerate(analyser.variables):
        if variable.name in analyser.refined and len(variable.cutpoints or ()) >= options.n_bins:
            first[at] = (_quantile_bins, 2 * options.n_bins + 2)
            second[at] = (_tail_bins, 2 * _N_TAILS + 2)
        elif (
            options.calibrate and variable.kind == "nominal" and len(variable.levels) > _FEWEST_RARE
        ):
            second[at] = (_pool_rare, len(variable.levels) + 1)
    usual = Coarsening(analyser, first, is_second=False)
    return [usual, Coarsening(analyser, second, is_second=True)] if second else [usual]


@kernel
def _quantile_bins(sizes: Floats, start: int, stop: int, n_bins: int, _: float, maps: Ints) -> None:
    """Give a point mass a bin of its own, and share the others equally among the rest."""
    for node in range(sizes.shape[0]):
        step = np.inf
        for _round in range(n_bins):
            rest, n_free, n_present = 0.0, n_bins, 0
            for at in range(start + 1, stop):
                rest += sizes[node, at] * (sizes[node, at] < step)
                n_free -= sizes[node, at] >= step
                n_present += sizes[node, at] > 0
            if n_free < 1 or not rest / n_free < step:
                break
            step = rest / n_free
        code, below, last = 0, 0.0, -1
        for at in range(start + 1, stop):
            size = sizes[node, at]
            if size > 0:
                is_alone = size >= step or n_present <= n_bins
                quantile = -1 if is_alone else int((below + size / 2) / step)
                code += is_alone or quantile != last
                below, last = below + size * (not is_alone), quantile
            maps[node, at] += min(max(code, 1), 2 * n_bins + 1)


@kernel
def _tail_bins(sizes: Floats, start: int, stop: int, n_bins: int, least: float, maps: Ints) -> None:
    for node in range(sizes.shape[0]):
        total, n_present = 0.0, 0
        for at in range(start + 1, stop):
            total += sizes[node, at]
            n_present += sizes[node, at] > 0
        tail = _WIDEST_TAIL * total
        for n_wider in range(_N_TAILS if n_present > n_bins else 0):
            if tail < least:
                break
            below, central = 0.0, 0 if n_wider else 1 + _N_TAILS
            for at in range(start + 1, stop):
                middle = below + sizes[node, at] / 2
                maps[node, at] += central + int(middle > total - tail) - int(middle < tail)
                below += sizes[node, at]
            tail /= 3


@kernel
def _pool_rare(sizes: Floats, start: int, stop: int, _bins: int, _: float, maps: Ints) -> None:
    for node in range(sizes.shape[0]):
        total, first, n_rare = 0.0, 0, 0
        for at in range(start, stop):
            total += sizes[node, at]
        least = max(_RARE_SHARE * total, _RARE_CASES)
        for at in range(start, stop):
            if 0 < sizes[node, at] < least:
                first, n_rare = first if n_rare else at, n_rare + 1
        for at in range(start, stop if n_rare >= _FEWEST_RARE else start):
            place = first if 0 < sizes[node, at] < least else at
            maps[node, at] += place - start


@kernel
def _add_mapped(tables: Floats, maps: Ints, coarse: Floats) -> None:
    """The response's own bins, which end each table, are copied."""
    shift = coarse.shape[1] - tables.shape[1]
    for node in range(tables.shape[0]):
        for row in range(tables.shape[1]):
            place = maps[node, row] if row < maps.shape[1] else row + shift
            for column in range(tables.shape[2]):
                coarse[node, place, column] += tables[node, row, column]
