"""Turn the grouping that was tested into a split: place its cuts, and join its weak groups.

The test says that the groups differ somewhere. Each further child is a claim of its own, so two
groups stay apart only if a node made of them would be split between them.
"""

import functools
import math
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from scipy import special

from fissure.data.types import Variable
from fissure.distributions.tails import log_f_tail
from fissure.firm.design_effects import grouped
from fissure.firm.grouping.statistics import cell_deviance, sum_of_squares
from fissure.firm.grouping.workspace import TIE, ZERO
from fissure.firm.node_tests import NodeTable
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel

_SLACK = 2.0  # of the deviance, which a rounder cut may give up: the price of a parameter in AIC
_MOST_CUTS = 30.0  # neighbouring cuts are so alike that any number act as fewer than these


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


class _Categories(NamedTuple):
    """Those of one predictor that a node has, as they were tallied."""

    cells: Floats  # as the tests read them
    plain: Floats  # with their own weights
    rows: Floats
    places: Ints  # equal for those that were tested as one
    ids: Ints  # of their groups, from 0, and in order if the predictor has one
    means: bool  # whether `cells` holds sums of a response, and not counts of classes
    is_numeric: bool  # the same for `plain`
    is_ordered: bool
    first: int  # the first that is not missing
    design_effect: float
    df: float


def deviance(table: NodeTable) -> float:
    """Return a node's deviance: its sum of squares in the response's units, or -2 log L."""
    whole = table.fine[table.starts[-1] :].sum(axis=0)
    if table.analyser.is_numeric:
        return (whole[2] - whole[1] ** 2 / whole[0]) * table.scale**2
    return 2 * whole[0] * special.entr(whole[1:] / whole[0]).sum()


def finished(
    table: NodeTable,
    predictor: int,
    cuts: Variable | None,
    demands: Demands | None,
    monotone: Monotone | None,
) -> tuple[Ints, bool]:
    """Return each category's group id, or -1, and whether the last join was for a small gain.

    `cuts` is the predictor, if its cuts may move. Without `demands`, the groups stay as tested.
    """
    span, analyser = table.fine_span(predictor), table.analyser
    present = span.start + table.rows[span].nonzero()[0]
    places, plain, is_slight = table.places[present], table.fine[present], False
    ids, is_placed = table.groups[places].astype(np.intp), present > span.start
    if demands is not None:
        cells = plain if table.scales is None else plain * table.scales[places, None]
        scores = None if analyser.is_numeric else analyser.class_scores
        own = _Categories(
            cells if scores is None else cells[:, 1:] @ scores[:, None] ** np.arange(3),
            plain,
            table.rows[present],
            places,
            ids,
            analyser.is_numeric or scores is not None,
            analyser.is_numeric,
            bool(analyser.ordered[predictor]),
            int(not is_placed[0]),
            *map(float, table.effect(predictor)),
        )
        if analyser.is_numeric:
            demands = demands._replace(gain=demands.gain / table.scale**2)
        ranks = np.empty(0)
        if cuts is not None:
            ranks = _roundness(cuts.cutpoints, cuts.is_date)[present - span.start]
        is_slight = _finish(own, demands, ranks)
        while monotone is not None:
            pooled = monotone.pooled(table, plain, ids, is_placed)
            if np.array_equal(pooled, ids):
                break
            ids[:] = pooled
            is_slight = _finish(own, demands, ranks[:0])
    found = np.full(span.stop - span.start, -1)
    found[present - span.start] = ids
    return found, is_slight


@functools.lru_cache(64)
def _roundness(cutpoints: tuple[float, ...], is_date: bool) -> Floats:
    """Rank each bin's upper end by the place of its last digit, or by the unit that it starts."""
    if is_date:
        times = np.array(cutpoints).astype(np.int64).astype("datetime64[s]")
        return np.pad(
            sum(times == times.astype(f"datetime64[{unit}]") for unit in "mhDMY") * 1.0, 1
        )
    written = (Decimal(repr(cut)).normalize().as_tuple() for cut in cutpoints)
    ranks = [
        int(place) + (digits[-1] == 5) / 2 if any(digits) else 999 for _, digits, place in written
    ]
    return np.array([0, *ranks, 0], float)


@kernel
def _finish(own: _Categories, demands: Demands, roundness: Floats) -> bool:
    """Place the cuts, and join the closest pair that fails a demand, until none does.

    A group that is too small goes first. Returns whether the last pair had too small a gain.
    """
    n_ids, is_slight = 0, False
    for group in own.ids:
        n_ids = max(n_ids, group + 1)
    cells, plain = (
        np.empty((n_ids + 2, own.cells.shape[1])),
        np.empty((n_ids + 2, own.plain.shape[1])),
    )
    sizes = np.empty((n_ids, 2))  # each group's cases, and its categories
    while True:
        if roundness.size:
            _place_cuts(own, demands.size, roundness, cells)
        cells[:], plain[:], sizes[:] = 0.0, 0.0, 0.0
        total, smallest, n_groups, last = 0.0, np.inf, 0, -1
        for at in range(own.ids.size):
            group = own.ids[at]
            _add(cells, group, own.cells, at, 1.0)
            _add(plain, group, own.plain, at, 1.0)
            n_groups += sizes[group, 0] == 0
            sizes[group, 0] += own.rows[at]
            # Rare levels that were tested as one cannot be divided.
            sizes[group, 1] += own.is_ordered or own.places[at] > last
            last = max(last, own.places[at])
            total += own.rows[at]
        for group in range(n_ids):
            smallest = min(smallest, sizes[group, 0] if sizes[group, 0] else np.inf)
        least = demands.size * (1 - ZERO)
        floats = own.first == 1 and sizes[own.ids[0], 1] == 1
        closest, goes, stays = np.inf, -1, -1
        for a in range(n_ids):
            for b in range(a + 1, n_ids if sizes[a, 0] else 0):
                if sizes[b, 0] == 0:
                    continue
                statistic, df = _pair_test(own, cells, a, b)
                if goes < 0 or statistic < closest * (1 - TIE):
                    fails = min(sizes[a, 0], sizes[b, 0]) < least
                    if smallest >= least:
                        fails = _gain(plain, a, b, own.is_numeric) < demands.gain
                    if (
                        smallest >= least
                        and n_groups > 2
                        and not fails
                        and demands.log_level < np.inf
                    ):
                        spare = min(own.df, max(cells[a, 0] + cells[b, 0] - 2, 1.0))
                        log_p = _log_p(
                            statistic, df, spare, sizes[a, 1] + sizes[b, 1] - 1, own.is_ordered
                        )
                        share = (sizes[a, 0] + sizes[b, 0]) / total
                        fails = log_p >= demands.log_level + math.log(share)
                    if fails:
                        closest, goes, stays = statistic, a, b
                if own.is_ordered and not (floats and a == own.ids[0]):
                    break
        if goes < 0:
            return is_slight
        is_slight = smallest >= least
        for at in range(own.ids.size):
            if own.ids[at] == goes:
                own.ids[at] = stays


@inner_kernel
def _place_cuts(own: _Categories, least: float, roundness: Floats, sums: Floats) -> None:
    """Move each cut, within the two bins that it parts, to the roundest of the best places."""
    ids, start, n = own.ids, own.first, own.ids.size
    while True:
        middle = start
        while middle < n and ids[middle] == ids[start]:
            middle += 1
        stop = middle
        while stop < n and ids[stop] == ids[middle]:
            stop += 1
        if middle >= n:
            return
        left, right = ids[start], ids[middle]
        most, bar, chosen, chosen_gain = -1.0, np.inf, -1, -1.0
        for _ in range(2):  # the first round finds the best gain, and so the bar for the second
            for column in range(sums.shape[1]):
                sums[0, column] = sums[1, column] = 0.0
            below = above = 0.0
            for at in range(stop):
                if at >= start or (at < own.first and ids[at] == right):
                    _add(sums, 1, own.cells, at, 1.0)
                    above += own.rows[at]
                elif at < own.first and ids[at] == left:
                    _add(sums, 0, own.cells, at, 1.0)
                    below += own.rows[at]
            for at in range(start, stop - 1):
                _add(sums, 0, own.cells, at, 1.0)
                _add(sums, 1, own.cells, at, -1.0)
                below, above = below + own.rows[at], above - own.rows[at]
                is_near = (
                    own.places[at + 1] >= own.places[middle - 1]
                    and own.places[at] <= own.places[middle]
                )
                if is_near and min(below, above) >= least:
                    gain = _gain(sums, 0, 1, own.means)
                    most = max(most, gain)
                    if gain >= bar and (
                        chosen < 0
                        or roundness[at] > roundness[chosen]
                        or (roundness[at] == roundness[chosen] and gain > chosen_gain * (1 + TIE))
                    ):
                        chosen, chosen_gain = at, gain
            slack = _SLACK * own.design_effect
            if own.means:
                size = sums[0, 0] + sums[1, 0]
                squares = sums[0, 2] + sums[1, 2] - (sums[0, 1] + sums[1, 1]) ** 2 / size
                slack *= max(squares - most, 0.0) / size
            bar = most * (1 - TIE) - slack
        middle = middle if chosen < 0 else chosen + 1
        for at in range(start, stop):
            ids[at] = left if at < middle else right
        start = middle


@inner_kernel
def _add(sums: Floats, row: int, cells: Floats, cell: int, sign: float) -> None:
    for column in range(cells.shape[1]):
        sums[row, column] += sign * cells[cell, column]


@inner_kernel
def _gain(sums: Floats, a: int, b: int, means: bool) -> float:
    """Return the fall in the sum of squares, or G-squared, when two groups are kept apart."""
    size, gain = sums[a, 0] + sums[b, 0], 0.0
    if means:
        return (
            (sums[a, 1] / sums[a, 0] - sums[b, 1] / sums[b, 0]) ** 2
            * sums[a, 0]
            * sums[b, 0]
            / size
        )
    for column in range(1, sums.shape[1]):
        share = (sums[a, column] + sums[b, column]) / size
        if share > ZERO:
            gain += cell_deviance(sums[a, column], sums[a, 0] * share)
            gain += cell_deviance(sums[b, column], sums[b, 0] * share)
    return gain


@inner_kernel
def _pair_test(own: _Categories, sums: Floats, a: int, b: int) -> tuple[float, float]:
    """Return G-squared, or the smaller of the pooled t-squared and Welch's, and its df."""
    statistic, df = _gain(sums, a, b, own.means) / own.design_effect, -1.0
    if not own.means:
        for column in range(1, sums.shape[1]):
            df += sums[a, column] + sums[b, column] > 0
        return statistic, max(df, 1.0)
    m, n, first, second = sums[a, 0], sums[b, 0], sum_of_squares(sums, a), sum_of_squares(sums, b)
    welch = (n * first / max(m - 1, 1.0) + m * second / max(n - 1, 1.0)) / (m + n)
    return statistic / max((first + second) / max(m + n - 2, 1.0), welch, ZERO), 1.0


@inner_kernel
def _log_p(statistic: float, df: float, spare: float, n_cuts: float, is_ordered: bool) -> float:
    """Allow for every division of a pair's categories, by Bonferroni's or Scheffé's bound."""
    log_ways = math.log(min(n_cuts, _MOST_CUTS) if is_ordered else 2.0 ** min(n_cuts, 500.0) - 1)
    bonferroni = log_ways + log_f_tail(statistic / df, df, spare)
    return min(bonferroni, log_f_tail(statistic / (df * n_cuts), df * n_cuts, spare))
