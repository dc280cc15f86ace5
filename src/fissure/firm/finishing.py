"""Turn the grouping that was tested into a split: place its cuts, and join its weak groups.

The test says that the groups differ somewhere. Each further child is a claim of its own, so two
groups stay apart only if a node made of them would be split between them.
"""

import math
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from scipy import special

from fissure.firm.design_effects import Sums, grouped
from fissure.firm.node_tests import NodeTable
from fissure.runtime.arrays import Bools, Floats, Ints

_SLACK = 2.0  # of the deviance, which a rounder cut may give up: the price of a parameter in AIC
_MOST_CUTS = 30  # neighbouring cuts are so alike that any number act as fewer than these


class Monotone(NamedTuple):
    """A direction along a predictor, and the range that an enclosing split on it has left."""

    rates: Floats  # what each column of a cell adds to the mean or rate, times the direction
    low: float = -math.inf
    high: float = math.inf

    def means(self, table: NodeTable, cells: Floats) -> Floats:
        """Return the cells' means or rates, negated if they are to fall."""
        means = cells @ self.rates / cells[:, 0]
        if table.analyser.is_numeric:
            return table.centre * self.rates[1] + table.scale * means
        return means

    def pooled(self, table: NodeTable, cells: Floats, ids: Ints, is_placed: Bools) -> Ints:
        """Pool adjacent violators. Missing values that form a group of their own are free."""
        while len(order := np.unique(ids[is_placed])) > 1:
            means = self.means(table, grouped(cells, ids)[np.isin(np.unique(ids), order)])
            steps = np.diff(means)
            steps[0] = -np.inf if means[0] < self.low else steps[0]
            steps[-1] = -np.inf if means[-1] > self.high else steps[-1]
            if steps[worst := steps.argmin()] > 0:
                break
            ids = np.where(ids == order[worst + 1], order[worst], ids)
        return ids


class Demands(NamedTuple):
    """What a split must meet."""

    log_level: float  # for a further child, were its pair the whole node; infinite for any
    gain: float  # in the units of the table's response
    size: float
    monotone: Monotone | None


def deviance(table: NodeTable) -> float:
    """Return a node's deviance: its sum of squares in the response's units, or -2 log L."""
    whole = table.fine[table.starts[-1] :].sum(axis=0)
    if table.analyser.is_numeric:
        return (whole[2] - whole[1] ** 2 / whole[0]) * table.scale**2
    return 2 * whole[0] * special.entr(whole[1:] / whole[0]).sum()


class Finisher:
    """The groups of one predictor's categories, as they were tallied, that a node has."""

    def __init__(
        self, table: NodeTable, predictor: int, cutpoints: tuple[float, ...] | None
    ) -> None:
        span, self._cutpoints = table.fine_span(predictor), cutpoints
        self.present = np.flatnonzero(table.rows[span])
        self._table, self._effect = table, table.effect(predictor)
        self._places, self._is_ordered = (
            table.places[span][self.present],
            table.analyser.ordered[predictor],
        )
        self._plain, self._rows = table.fine[span][self.present], table.rows[span][self.present]
        self._cells = self._plain
        if table.scales is not None:
            self._cells = self._plain * table.scales[self._places, None]
        self._is_placed = self.present > 0
        self.ids = table.groups[self._places]
        self.is_slight = False  # whether the last groups were joined for explaining too little

    def finish(self, demands: Demands) -> bool:
        """Change `ids` to meet the demands. Return whether two groups or more are left."""
        if (
            demands == (math.inf, 0, demands.size, None)
            and self._cutpoints is None
            and self._table.scales is None
        ):
            return True
        self._place_cuts(demands.size)
        if self._join(demands):
            self._place_cuts(demands.size)
        while demands.monotone is not None:
            self.ids = demands.monotone.pooled(self._table, self._plain, self.ids, self._is_placed)
            if not self._join(demands):
                break
        return bool(self.ids.min() < self.ids.max())

    def _join(self, demands: Demands) -> bool:
        """Join the closest pair that fails a demand, while any does. Return whether any did."""
        has_joined = False
        while len(names := np.unique(self.ids)) > 1:
            cells, plain, rows = (
                grouped(c, self.ids) for c in (self._cells, self._plain, self._rows)
            )
            a, b = self._pairs(names)
            statistics = self._statistics(cells[a], cells[b])
            fails = np.minimum(rows[a], rows[b]) < demands.size * (1 - 1e-12)
            self.is_slight = not fails.any()
            if self.is_slight:
                fails = _gains(self._table, plain[a], plain[b]) < demands.gain
                if len(names) > 2 and demands.log_level < math.inf:
                    shares = (rows[a] + rows[b]) / rows.sum()
                    p = self._p_values(statistics, names, a, b, cells)
                    fails |= p >= shares * math.exp(demands.log_level)
            if not fails.any():
                break
            pair = np.flatnonzero(fails)[statistics[fails].argmin()]
            self.ids, has_joined = (
                np.where(self.ids == names[a[pair]], names[b[pair]], self.ids),
                True,
            )
        return has_joined

    def _pairs(self, names: Ints) -> tuple[Ints, Ints]:
        a, b = np.triu_indices(len(names), 1)
        if not self._is_ordered:
            return a, b
        floats = not self._is_placed[0] and (self.ids == self.ids[0]).sum() == 1
        legal = (b == a + 1) | (floats & (a == 0))
        return a[legal], b[legal]

    def _statistics(self, first: Floats, second: Floats) -> Floats:
        """Return G-squared, or the smaller of the pooled t-squared and Welch's."""
        analyser = self._table.analyser
        if not analyser.is_numeric and analyser.class_scores is None:
            return _gains(self._table, first, second) / self._effect.factor
        both = Sums.of(analyser, np.array([first, second]), first[0])
        sizes, means = both.sizes, both.totals / both.sizes[..., None]
        within = both.about(means)
        pooled = within.sum(axis=0) / np.maximum(sizes.sum(axis=0) - 2, 1) * (1 / sizes).sum(axis=0)
        variance = np.maximum(pooled, (within / (sizes * np.maximum(sizes - 1, 1))).sum(axis=0))
        return (means[0, :, 0] - means[1, :, 0]) ** 2 / (variance * self._effect.factor + 1e-200)

    def _p_values(self, statistics: Floats, names: Ints, a: Ints, b: Ints, cells: Floats) -> Floats:
        """Allow for every division of a pair's categories, by Bonferroni's or Scheffé's bound."""
        analyser, df = self._table.analyser, np.ones(len(a))
        if not analyser.is_numeric and analyser.class_scores is None:
            df = np.maximum(np.count_nonzero(cells[a, 1:] + cells[b, 1:], axis=1) - 1.0, 1)
        ids = (
            self.ids
            if self._is_ordered
            else self.ids[np.unique(self._places, return_index=True)[1]]
        )
        counts = np.bincount(names.searchsorted(ids))
        cuts = counts[a] + counts[b] - 1.0
        ways = np.minimum(cuts, _MOST_CUTS) if self._is_ordered else 2 ** np.minimum(cuts, 500) - 1
        spare = np.minimum(self._effect.df, np.maximum(cells[a, 0] + cells[b, 0] - 2, 1))
        tails = (special.fdtrc(df * k, spare, statistics / (df * k)) for k in (1, cuts))
        return np.minimum(ways * next(tails), next(tails))

    def _place_cuts(self, least: float) -> None:
        """Move each cut, within the two bins that it parts, to the roundest of the best places."""
        if self._cutpoints is None:
            return
        ids, cells, first = self.ids, self._cells, int(not self._is_placed[0])
        names = np.unique(ids[first:]).tolist()
        for left, right in zip(names, names[1:], strict=False):  # noqa: RUF007
            own = first + np.flatnonzero((ids[first:] == left) | (ids[first:] == right))
            n_left, places = np.count_nonzero(ids[own] == left), self._places[own]
            both = np.column_stack([cells[own], self._rows[own]])
            below, above = both.cumsum(axis=0)[:-1], both[::-1].cumsum(axis=0)[-2::-1]
            if first and ids[0] in (left, right):
                (below if ids[0] == left else above)[:] += np.append(cells[0], self._rows[0])
            is_near = (places[1:] >= places[n_left - 1]) & (places[:-1] <= places[n_left])
            cuts = np.flatnonzero(is_near & (np.minimum(below[:, -1], above[:, -1]) >= least))
            if not cuts.size:
                continue
            gains = _gains(self._table, below[cuts, :-1], above[cuts, :-1])
            slack = _SLACK * self._effect.factor
            if self._table.analyser.is_numeric:
                size, total, squares = (below[0] + above[0])[:3]
                slack *= (
                    max((squares - total**2 / size) * self._table.scale**2 - gains.max(), 0) / size
                )
            best = np.flatnonzero(gains >= gains.max() * (1 - 1e-9) - slack)
            cutpoints = [self._cutpoints[at - 1] for at in self.present[own[cuts[best]]].tolist()]
            ranks = zip(map(_roundness, cutpoints), gains[best].round(6), cuts[best], strict=True)
            ids[own] = np.where(np.arange(own.size) <= max(ranks)[2], left, right)


def _gains(table: NodeTable, first: Floats, second: Floats) -> Floats:
    """Return the fall in deviance when pairs of groups are kept apart."""
    sizes, others = first[:, :1], second[:, :1]
    if table.analyser.is_numeric:
        gaps = (first[:, 1:2] / sizes - second[:, 1:2] / others) * table.scale
        return (gaps**2 * (sizes * others / (sizes + others)))[:, 0]
    shares = (first[:, 1:] + second[:, 1:]) / (sizes + others)
    terms = special.kl_div(first[:, 1:], sizes * shares) + special.kl_div(
        second[:, 1:], others * shares
    )
    return 2 * terms.sum(axis=1)


def _roundness(cut: float) -> float:
    """Return the place of a number's last digit, and a half more if that is 5."""
    _, digits, place = Decimal(repr(cut)).normalize().as_tuple()
    return math.inf if cut == 0 else int(place) + (digits[-1] == 5) / 2
