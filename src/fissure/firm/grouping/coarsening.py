"""Pool a node's categories before they are tested. Only their sizes count, so tests stay valid."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fissure.firm.analyser import Analyser
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel

_KEEP, _QUANTILES, _TAILS, _POOL, _SKIP = range(5)
_WIDEST_TAIL, _N_TAILS, _LEAST_TAIL = 0.04, 5, 10  # each tail is a third of the last
_RARE_SHARE, _RARE_CASES, _FEWEST_RARE = 0.01, 5, 3


class Coarsening(NamedTuple):
    """One way to pool categories. `analyser` has stand-ins for the predictors, with fewer bins."""

    analyser: Analyser
    kinds: Ints
    is_second: bool

    def maps(self, fine: Analyser, sizes: Floats) -> Ints:
        """Return each category's row in the coarse table, given its cases in each node."""
        maps, options = np.empty((len(sizes), fine.starts[-1]), np.intp), fine.options
        least = float(max(options.min_child_size or 0, _LEAST_TAIL))
        _coarsen(sizes, fine.starts, self.analyser.starts, self.kinds, options.n_bins, least, maps)
        return maps

    def summed(self, tables: Floats, maps: Ints) -> Floats:
        """Return the coarse tables."""
        if not self.kinds.any():
            return tables
        n_rows = self.analyser.starts[-1] + tables.shape[1] - maps.shape[1]
        coarse = np.zeros((len(tables), n_rows, tables.shape[2]))
        _add_mapped(tables, maps, coarse)
        return coarse


def coarsenings(analyser: Analyser) -> list[Coarsening]:
    """Return the usual categories and, if any predictor has them, its tails or pooled levels."""
    first, second, n_bins = [], [], analyser.options.n_bins
    for variable in analyser.variables:
        if variable.name in analyser.refined and len(variable.cutpoints or ()) >= n_bins:
            first.append((_QUANTILES, replace(variable, cutpoints=(0.0,) * 2 * n_bins)))
            second.append((_TAILS, replace(variable, cutpoints=(0.0,) * 2 * _N_TAILS)))
            continue
        first.append((_KEEP, variable))
        may_pool = variable.kind == "nominal" and len(variable.levels) > _FEWEST_RARE
        skipped = replace(variable, levels=(), cutpoints=())
        second.append(
            (_POOL, variable) if may_pool and analyser.options.calibrate else (_SKIP, skipped)
        )
    found = []
    for way in (first, second)[: 1 + any(kind != _SKIP for kind, _ in second)]:
        kinds, variables = zip(*way, strict=True)
        coarse = replace(analyser, variables=variables) if any(kinds) else analyser
        found.append(Coarsening(coarse, np.array(kinds), way is second))
    return found


@kernel
def _coarsen(
    sizes: Floats, starts: Ints, firsts: Ints, kinds: Ints, n_bins: int, least: float, maps: Ints
) -> None:
    """Fill `maps`. Where a second form would add nothing, it gets one category, and no test."""
    for node in range(sizes.shape[0]):
        for predictor in range(kinds.size):
            start, stop, kind = starts[predictor], starts[predictor + 1], kinds[predictor]
            own, codes = sizes[node, start:stop], maps[node, start:stop]
            for category in range(own.size):
                codes[category] = category
            is_of_use = kind != _SKIP
            if kind == _QUANTILES:
                _quantile_bins(own, n_bins, codes)
            elif kind == _TAILS:
                is_of_use = _tail_bins(own, n_bins, least, codes)
            elif kind == _POOL:
                is_of_use = _pool_rare(own, codes)
            for category in range(own.size):
                codes[category] = firsts[predictor] + codes[category] * is_of_use


@inner_kernel
def _quantile_bins(sizes: Floats, n_bins: int, codes: Ints) -> None:
    """Give a point mass a bin of its own, and share the others equally among the rest."""
    step = np.inf
    for _ in range(n_bins):
        rest, n_free, n_present = 0.0, n_bins, 0
        for at in range(1, sizes.size):
            rest += sizes[at] * (sizes[at] < step)
            n_free -= sizes[at] >= step
            n_present += sizes[at] > 0
        if n_free < 1 or not rest / n_free < step:
            break
        step = rest / n_free
    code, below, last = 0, 0.0, -1
    for at in range(1, sizes.size):
        if sizes[at] > 0:
            is_alone = sizes[at] >= step or n_present <= n_bins
            quantile = -1 if is_alone else int((below + sizes[at] / 2) / step)
            code += is_alone or quantile != last
            below, last = below + sizes[at] * (not is_alone), quantile
        codes[at] = min(max(code, 1), 2 * n_bins + 1)


@inner_kernel
def _tail_bins(sizes: Floats, n_bins: int, least: float, codes: Ints) -> bool:
    total, n_present, below = 0.0, 0, 0.0
    for at in range(1, sizes.size):
        total += sizes[at]
        n_present += sizes[at] > 0
    for at in range(1, sizes.size):
        middle, tail, codes[at] = below + sizes[at] / 2, _WIDEST_TAIL * total, 1 + _N_TAILS
        for _ in range(_N_TAILS):
            if tail >= least:
                codes[at] += int(middle > total - tail) - int(middle < tail)
            tail /= 3
        below += sizes[at]
    return n_present > n_bins and _WIDEST_TAIL * total >= least


@inner_kernel
def _pool_rare(sizes: Floats, codes: Ints) -> bool:
    total, first, n_rare = 0.0, 0, 0
    for at in range(sizes.size):
        total += sizes[at]
    for at in range(sizes.size):
        if 0 < sizes[at] < max(_RARE_SHARE * total, _RARE_CASES):
            first = first if n_rare else at
            codes[at], n_rare = first, n_rare + 1
    return n_rare >= _FEWEST_RARE


@kernel
def _add_mapped(tables: Floats, maps: Ints, coarse: Floats) -> None:
    """The response's own bins, which end each table, are copied."""
    shift = coarse.shape[1] - tables.shape[1]
    for node in range(tables.shape[0]):
        for row in range(tables.shape[1]):
            place = maps[node, row] if row < maps.shape[1] else row + shift
            for column in range(tables.shape[2]):
                coarse[node, place, column] += tables[node, row, column]
