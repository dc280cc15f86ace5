"""Hold the means or rates of a predictor's groups to one direction."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from fissure.data.types import Label
from fissure.firm.analyser import Analyser
from fissure.firm.evidence.design_effects import grouped
from fissure.firm.evidence.node_tests import NodeTable
from fissure.firm.grouping.analysis import N_GROUPS
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.tree.target import plain_yes, rarest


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

    def constrain(self, table: NodeTable, predictor: int) -> None:
        """Pool the groups that break the direction, which is that of the plain response."""
        if table.response_form != "plain":
            table.results[predictor] = 0
        elif table.results[predictor, N_GROUPS] > 1:
            span = table.analyser.span(predictor)
            present = np.flatnonzero(table.cells[span, 0] > 0)
            cells, ids = table.cells[span][present], table.groups[span][present]
            table.groups[span][present] = self.pooled(table, cells, ids, present > 0)
            table.regroup(predictor, table.analyser.settings._replace(preset=True))

    def within(self, table: NodeTable, cells: Floats) -> list["Monotone"]:
        """Return the limits of some groups in order, whose cuts must not cross their neighbours."""
        means = self.means(table, cells)
        ends = [self.low, *((means[1:] + means[:-1]) / 2).tolist(), self.high]
        return [Monotone(self.rates, *pair) for pair in itertools.pairwise(ends)]


def directions(
    analyser: Analyser, counts: list[float] | None, target: Label | None
) -> dict[int, Monotone]:
    """Return the root's limits by predictor, given any counts of its classes."""
    options, classes = analyser.options, analyser.target.levels
    if counts is None:
        rates = np.array([0.0, 1.0, 0.0])
    elif target is None and analyser.target.kind == "ordinal":
        rates = np.array([0.0, *(options.scores or range(len(classes)))])
    else:
        if target is None and (target := plain_yes(classes)) is None:
            target = rarest(classes, counts)
        rates = np.array([0.0, *(own == target or str(own) == str(target) for own in classes)])
    return {
        analyser.positions[name]: Monotone(rates if way == "increasing" else -rates)
        for name, way in (options.monotone or {}).items()
    }
