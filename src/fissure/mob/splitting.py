"""Find the split of one variable that leaves the smallest sum of objectives."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fissure.data.binning import round_cut
from fissure.data.encoding import Column
from fissure.data.types import Label, Variable
from fissure.mob import groupings
from fissure.mob.evidence.nuisance import ScoreSearch
from fissure.mob.evidence.statistics import cell_sums
from fissure.mob.options import ModelTreeOptions
from fissure.mob.rows import Coded, NodeRows, NodeVariable, Sorted, renumber, within
from fissure.models.base import Choice, Fit, NodeModel, first_best
from fissure.models.numerics.search import Groupings
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.tree.records import Group

LazyScores = Callable[[], Floats]


@dataclass(frozen=True, slots=True, kw_only=True)
class Partition:
    """A node's rows, divided. The last four fields are those of a `Split`."""

    children: tuple[Ints, ...]  # each child's rows, in increasing order
    threshold: Label | None = None
    later_thresholds: tuple[float, ...] = ()
    missing_child: int | None = None
    groups: tuple[Group, ...] | None = None


@dataclass(kw_only=True)
class SplitSearch:
    """Searches the variables of one node, and keeps count of what the user should be told."""

    model: NodeModel | ScoreSearch
    rows: NodeRows
    fit: Fit
    options: ModelTreeOptions
    least: int  # cases in a child
    pooled: Bools | None = None  # by code, rare levels that must stay together
    n_failed: int = 0  # candidates that could not be fitted
    approximated: list[str] = field(default_factory=list)  # variables with too many levels

    def best(self, column: Column, variable: NodeVariable, scores: LazyScores) -> Partition | None:
        """Return the best admissible split of a variable, if it has one."""
        if isinstance(variable, Sorted):
            return self._threshold(column, variable)
        if column.variable.kind == "ordinal":
            return self._threshold(column, variable.sorted())
        return self._grouping(column, variable, scores)

    def _counted(self, choice: Choice) -> Choice:
        self.n_failed += choice.n_failed
        return choice

    def _best_cut(self, order: Ints, cuts: Ints) -> tuple[float, int]:
        """Return the objective and place of the best admissible cut. Without one, NaN and 0."""
        cuts = cuts[within(self.rows.sizes_before(order, cuts), self.least, self.rows.size)]
        if len(cuts):
            choice = self._counted(self.model.best_cut(self.rows.data, self.fit, order, cuts))
            if choice.index is not None:
                return choice.objective, int(cuts[choice.index])
        return math.nan, 0

    def _threshold(self, column: Column, variable: Sorted) -> Partition | None:
        """Cut an ordered variable, with any missing rows on the right, alone, or on the left."""
        order, n_observed, cuts = variable.order, variable.n_observed, variable.boundaries()
        n_missing = len(order) - n_observed
        found = [self._best_cut(order, np.append(cuts, n_observed) if n_missing else cuts)]
        if n_missing:
            objective, cut = self._best_cut(np.roll(order, n_missing), cuts + n_missing)
            found.append((objective, cut - n_missing))
        scale = 1.0 if isinstance(self.model, ScoreSearch) else self.fit.objective
        best = first_best(np.array([objective for objective, _ in found]), scale).index
        if best is None:
            return None
        cut, missing_goes_left = found[best][1], best == 1
        goes_left = np.zeros(len(order), dtype=bool)
        goes_left[order[:cut]] = True
        goes_left[order[n_observed:]] = missing_goes_left
        around = column.values[self.rows.positions[order[cut - 1 : min(cut + 1, n_observed)]]]
        return Partition(
            children=_sides(goes_left),
            threshold=threshold_between(column.variable, around.tolist(), self.options.threshold),
            missing_child=int(not missing_goes_left) if n_missing else None,
        )

    def _grouping(self, column: Column, variable: Coded, scores: LazyScores) -> Partition | None:
        """Group the levels of a nominal variable, of which missing is the last."""
        codes, present = renumber(variable.codes)
        levels = (*column.variable.levels, None)
        labels = [levels[code] for code in present]
        if self.options.multiway:
            order, ends = np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1]
            return Partition(
                children=tuple(np.split(order, ends)), groups=tuple((label,) for label in labels)
            )
        merged: Ints = np.arange(len(present), dtype=np.int32)
        if self.pooled is not None:
            rare = self.pooled[present]
            merged = renumber(np.where(rare, rare.argmax(), merged))[0]
        name, n_levels = column.variable.name, int(merged.max()) + 1
        if (left := self._best_grouping(name, merged.take(codes), n_levels, scores)) is None:
            return None
        left = left[merged] ^ left[merged[-1]]
        groups = tuple(tuple(labels[code] for code in side) for side in _sides(left))
        return Partition(children=_sides(left.take(codes)), groups=groups)

    def _best_grouping(
        self, name: str, codes: Ints, n_levels: int, scores: LazyScores
    ) -> Bools | None:
        search = self.model.grouping_search(self.rows.data, self.fit, codes, n_levels)
        levels = groupings.Levels(
            sizes=np.bincount(codes, self.rows.frequencies).astype(np.float64),
            least=self.least,
            choose=lambda candidates: self._counted(search(candidates)),
            estimate=search.estimates if isinstance(search, Groupings) else None,
        )
        if n_levels <= self.options.max_enumerated_levels:
            return groupings.best_of_all(levels)
        self.approximated.append(name)
        sums = cell_sums(scores(), codes, n_levels)
        starts = self._best_along(groupings.promising_orders(levels.sizes, sums), codes)
        # One large level in the middle can leave those orders no admissible cut.
        starts = starts or self._best_along([groupings.ranks_of(levels.sizes)], codes)
        return groupings.best_from(levels, sums, np.array(starts)) if starts else None

    def _best_along(self, orders: list[Ints], codes: Ints) -> list[Bools]:
        """Return the levels left of the best cut, in each order of the levels that has one."""
        found = []
        for ranks in orders:
            ranked = Coded(ranks.take(codes), len(ranks)).sorted()
            if cut := self._best_cut(ranked.order, ranked.boundaries())[1]:
                found.append(ranks <= ranked.ranks[cut - 1])
        return found


def threshold_between(variable: Variable, around: list[float], rule: str) -> Label:
    """Label a cut from the values on both sides of it. One value means that all go left."""
    if variable.kind == "ordinal":
        return variable.levels[int(around[0]) if len(around) == 2 else -1]
    if len(around) == 1:
        return math.inf
    if rule == "round":
        return round_cut(*around, is_date=variable.is_date)
    middle = around[0] / 2 + around[1] / 2
    return middle if rule == "center" and middle < around[1] else around[0]


def _sides(goes_left: Bools) -> tuple[Ints, Ints]:
    return goes_left.nonzero()[0], (~goes_left).nonzero()[0]
