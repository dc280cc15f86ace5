"""Turn the grouping that was tested into a split: place its cuts, and join its weak groups.

The test says that the groups differ somewhere. Each further child is a claim of its own, so two
groups stay apart only if a node made of them would be split between them.
"""

import functools
import itertools
import math
from bisect import bisect_left, bisect_right
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from scipy import special

from fissure.data.types import Variable
from fissure.distributions.tails import log_f_tail
from fissure.firm.evidence.monotone import Monotone
from fissure.firm.evidence.node_tests import NodeTable
from fissure.firm.grouping.workspace import TIE, ZERO
from fissure.inference.dependence import unit_sums
from fissure.runtime.arrays import Floats, Ints

_SLACK = 2.0  # of the deviance, which a rounder cut may give up: the price of a parameter in AIC
_MOST_CUTS = 30.0  # neighbouring cuts are so alike that any number act as fewer than these


class Demands(NamedTuple):
    """What a split must meet."""

    log_level: float  # for a further child, were its pair the whole node; infinite for any
    gain: float  # the fall in `deviance`
    size: float


class _Pairs(NamedTuple):
    """Pairs of groups, and what keeps them apart. A gain of NaN marks a pair that changed."""

    a: Ints
    b: Ints
    gains: Floats
    statistics: Floats

    def joined(self, goes: int, stays: int) -> "_Pairs":
        """Return those that are left after a join, which changes few of them."""
        is_kept = (self.a != goes) & (self.b != goes)
        left = _Pairs(*(column[is_kept] for column in self))
        left.gains[(left.a == stays) | (left.b == stays)] = np.nan
        return left


def deviance(table: NodeTable) -> float:
    """Return a node's deviance: its sum of squares in the response's units, or -2 log L."""
    whole = table.fine[table.starts[-1] :].sum(axis=0)
    if table.analyser.is_numeric:
        return float(_squares(whole)) * table.scale**2
    return 2 * whole[0] * special.entr(whole[1:] / whole[0]).sum()


class Grouping:
    """The categories of one predictor that a node has, as they were tallied, and their groups."""

    def __init__(self, table: NodeTable, predictor: int) -> None:
        span, analyser = table.fine_span(predictor), table.analyser
        self._table, self._effect = table, table.effect(predictor)
        self._is_ordered = analyser.ordered[predictor]
        self.present: Ints = table.rows[span].nonzero()[0]
        self._first = int(self.present[0] == 0)  # the first that is not missing
        at = span.start + self.present
        self.sizes: Floats = table.rows[at]
        self._places = table.places[at]  # equal for those that were tested as one
        self.ids: Ints = table.groups[self._places].astype(np.intp)  # in order, if there is one
        self._plain = self._cells = table.fine[at]  # with their own weights, and as tests read them
        if table.scales is not None:
            self._cells = self._cells * table.scales[self._places, None]
        if analyser.class_scores is not None:
            self._cells = analyser.scored(self._cells)
        self._means = analyser.is_numeric or analyser.class_scores is not None
        self._measured: _Pairs | None = None  # at the last join, if there is no order

    def finish(self, demands: Demands, cuts: Variable | None, monotone: Monotone | None) -> bool:
        """Place the cuts, and join groups until they meet every demand.

        `cuts` is the predictor, if its cuts may move. Returns whether the last join was made
        because the pair's gain was too small.
        """
        is_slight = False
        while True:
            if cuts is not None:
                self._place_cuts(cuts, demands.size)
            if (weakest := self._weakest_pair(demands)) is not None:
                goes, stays, is_slight = weakest
                self.ids[self.ids == goes] = stays
                continue
            if monotone is None:
                return is_slight
            pooled = monotone.pooled(self._table, self._plain, self.ids, self.present > 0)
            if np.array_equal(pooled, self.ids):
                return is_slight
            self.ids, cuts, is_slight = pooled, None, False

    def _place_cuts(self, variable: Variable, least: float) -> None:
        """Move each cut, within the two bins that it parts, to the roundest of the best places."""
        ids, start = self.ids, self._first
        middles = ((ids[start + 1 :] != ids[start:-1]).nonzero()[0] + start + 1).tolist()
        if not middles:
            return
        places, sizes = self._places.tolist(), self.sizes.cumsum().tolist()
        running = self._cells.cumsum(axis=0)
        for middle, stop in itertools.pairwise([*middles, len(ids)]):
            left, right = ids[start], ids[middle]
            # The pair lies between two running sums. Missing values stay in their group.
            before, n_before = (running[start - 1], sizes[start - 1]) if start else (0.0, 0.0)
            after, n_after = running[stop - 1], sizes[stop - 1]
            if self._first and ids[0] == left:
                before, n_before = before - running[0], n_before - sizes[0]
            elif self._first and ids[0] == right:
                after, n_after = after + running[0], n_after + sizes[0]
            # The last category on the left is one from `low` up to `high`.
            low = max(start, bisect_left(places, places[middle - 1]) - 1)
            low = bisect_left(sizes, n_before + least, low)
            high = min(stop - 1, bisect_right(places, places[middle]))
            high = bisect_right(sizes, n_after - least, 0, high)
            if low < high:
                gains = _gains(running[low:high] - before, after - running[low:high], self._means)
                start_of_right = self._roundest(variable, low, gains.tolist(), after - before) + 1
                ids[start:start_of_right], ids[start_of_right:stop] = left, right
            start = start_of_right if low < high else middle

    def _roundest(self, variable: Variable, first: int, gains: list[float], whole: Floats) -> int:
        """Choose among the cuts after each category from `first` on, which divide a cell."""
        most, slack = max(gains), _SLACK * self._effect.factor
        if self._means:
            slack *= max(_squares(whole) - most, 0.0) / whole[0]
        least, cuts = most * (1 - TIE) - slack, variable.cutpoints or ()
        bins = self.present[first : first + len(gains)].tolist()
        good = [
            (_roundness(cuts[number - 1], variable.is_date), gain, at)
            for at, (number, gain) in enumerate(zip(bins, gains, strict=True), first)
            if gain >= least
        ]
        roundest, best, _ = max(good)
        return next(at for rank, gain, at in good if rank == roundest and gain * (1 + TIE) >= best)

    def _weakest_pair(self, demands: Demands) -> tuple[int, int, bool] | None:
        """Return the closest two groups that fail a demand, and whether all are large enough.

        While any group is too small, only pairs that hold one count.
        """
        sizes = np.bincount(self.ids, self.sizes)
        groups = sizes.nonzero()[0]
        is_small = sizes < demands.size * (1 - ZERO)
        are_large = not is_small[groups].any()
        is_tested = are_large and groups.size > 2 and demands.log_level < math.inf
        if groups.size < 2 or (are_large and not is_tested and not demands.gain):
            return None
        a, b, gains, statistics = pairs = self._measured or self._pairs(groups)
        plain, is_numeric = unit_sums(self._plain, self.ids), self._table.analyser.is_numeric
        new = slice(None) if self._measured is None else np.isnan(gains).nonzero()[0]
        first, second = plain[a[new]], plain[b[new]]
        gains[new] = tested_gains = _gains(first, second, is_numeric)
        unit = self._table.scale**2 if is_numeric else 1.0
        is_weak = gains * unit < demands.gain if are_large else is_small[a] | is_small[b]
        if not (is_tested or is_weak.any()):
            return None
        cells = plain
        if self._cells is not self._plain:
            cells = unit_sums(self._cells, self.ids)
            first, second = cells[a[new]], cells[b[new]]
            tested_gains = _gains(first, second, self._means)
        variances = _variances(first, second) if self._means else 1.0
        statistics[new] = tested_gains / self._effect.factor / variances
        # Rare levels that were tested as one cannot be divided.
        divisible = (
            slice(None) if self._is_ordered else np.unique(self._places, return_index=True)[1]
        )
        counts, total = np.bincount(self.ids[divisible]), sizes.sum()

        def fails(pair: int) -> bool:
            if is_weak[pair] or not is_tested:
                return is_weak[pair]
            both, n_cuts = cells[a[pair]] + cells[b[pair]], counts[a[pair]] + counts[b[pair]] - 1.0
            df = 1.0 if self._means else max(np.count_nonzero(both[1:]) - 1.0, 1.0)
            spare = min(self._effect.df, max(both[0] - 2, 1.0))
            log_p = _log_p(statistics[pair], df, spare, n_cuts, is_ordered=self._is_ordered)
            return log_p >= demands.log_level + math.log((sizes[a[pair]] + sizes[b[pair]]) / total)

        # No pair beyond the closest weak one needs its p-value.
        closest = statistics[is_weak].min(initial=math.inf)
        if is_tested:
            nearer = (statistics < closest).nonzero()[0]
            nearer = nearer[statistics[nearer].argsort()]
            closest = next((statistics[pair] for pair in nearer if fails(pair)), closest)
        if closest == math.inf:
            return None
        pair = next(filter(fails, (statistics * (1 - TIE) <= closest).nonzero()[0].tolist()))
        self._measured = None if self._is_ordered else pairs.joined(a[pair], b[pair])
        return a[pair], b[pair], are_large

    def _pairs(self, groups: Ints) -> _Pairs:
        """Return the pairs of groups that may be joined."""
        a, b = groups[:-1], groups[1:]
        if not self._is_ordered or (self._first and (self.ids == self.ids[0]).sum() == 1):
            a, b = np.less.outer(groups, groups).nonzero()
            is_legal = (not self._is_ordered) | (a == 0) | (b == a + 1)
            a, b = groups[a[is_legal]], groups[b[is_legal]]
        return _Pairs(a, b, np.empty(a.size), np.empty(a.size))


@functools.lru_cache(maxsize=4096)
def _roundness(cut: float, is_date: bool) -> float:
    """Rank a cut by the place of its last digit, or by the unit that it starts."""
    if is_date:
        time = np.datetime64(int(cut), "s")
        return float(sum(time == time.astype(f"datetime64[{unit}]") for unit in "mhDMY"))
    _, digits, place = Decimal(repr(cut)).normalize().as_tuple()
    return int(place) + (digits[-1] == 5) / 2 if cut else math.inf


def _squares(cells: Floats) -> Floats:
    """Return the sum of squares of one cell, or of each, about its own mean."""
    size, total, squares = cells.T
    return squares - total**2 / size


def _gains(first: Floats, second: Floats, means: bool) -> Floats:
    """Return the fall in the sum of squares, or G-squared, when two cells are kept apart."""
    m, n = first[:, 0], second[:, 0]
    if means:
        return (first[:, 1] / m - second[:, 1] / n) ** 2 * m * n / (m + n)
    both = np.array([first, second]).clip(0)
    expected = both[..., :1] * (both.sum(axis=0) / (m + n)[:, None])
    return 2 * special.kl_div(both, expected)[..., 1:].sum(axis=(0, 2)).clip(0)


def _variances(first: Floats, second: Floats) -> Floats:
    """Return what turns a gain into the smaller of the pooled t-squared and Welch's."""
    m, n = first[:, 0], second[:, 0]
    squares = np.maximum(_squares(first), 0), np.maximum(_squares(second), 0)
    pooled = (squares[0] + squares[1]) / np.maximum(m + n - 2, 1)
    welch = (n * squares[0] / np.maximum(m - 1, 1) + m * squares[1] / np.maximum(n - 1, 1)) / (
        m + n
    )
    return np.maximum(np.maximum(pooled, welch), ZERO)


def _log_p(statistic: float, df: float, spare: float, n_cuts: float, *, is_ordered: bool) -> float:
    """Allow for every division of a pair's categories, by Bonferroni's or Scheffé's bound."""
    log_ways = math.log(min(n_cuts, _MOST_CUTS) if is_ordered else 2.0 ** min(n_cuts, 500.0) - 1)
    bonferroni = log_ways + log_f_tail(statistic / df, df, spare)
    return min(bonferroni, log_f_tail(statistic / (df * n_cuts), df * n_cuts, spare))
