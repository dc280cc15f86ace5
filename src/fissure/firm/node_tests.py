"""A node's tests, kept as arrays. A predictor's record is made when somebody asks for it."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from fissure.data.types import Label, Variable
from fissure.firm.analyser import Analyser
from fissure.firm.grouping import analysis
from fissure.runtime.arrays import Floats, Ints
from fissure.tree.records import Group, GroupingTest


class KeptTable(NamedTuple):
    """A node's table, in which a numeric response is (y - centre) / scale."""

    cells: Floats
    centre: float
    scale: float


class NodeTests(Mapping[str, GroupingTest]):
    """The test of each active predictor in one node, by name.

    Attributes:
        active: The positions of the predictors that were tested.
        groups: The id of each category's group, or -1.
        results: What `analyse` found for each predictor.
        adjusted: Each predictor's log p-value after every adjustment.
        table: The node's table, for a trace. Only the first nodes of a huge tree keep theirs.
        permuted: The predictor whose `adjusted` comes from permutations, if any.
    """

    __slots__ = ("active", "adjusted", "analyser", "groups", "permuted", "results", "table")

    def __init__(
        self, analyser: Analyser, groups: Ints, results: Floats, table: KeptTable | None
    ) -> None:
        self.analyser, self.groups, self.results, self.table = analyser, groups, results, table
        self.active: Ints = results[:, analysis.N_GROUPS].nonzero()[0]
        self.adjusted = self.for_predictors(results[:, analysis.LOG_P_SAFE])
        self.permuted: int | None = None

    def for_predictors(self, log_p: Floats) -> Floats:
        """Multiply p-values by the number of active predictors, if the options say so."""
        if not self.analyser.options.adjust_for_predictors:
            return log_p.copy()
        return np.minimum(log_p + math.log(max(len(self), 1)), 0.0)

    def __len__(self) -> int:
        return self.active.size

    def __iter__(self) -> Iterator[str]:
        return (self.analyser.variables[at].name for at in self.active)

    def __getitem__(self, name: str) -> GroupingTest:
        at = self.analyser.positions[name]
        result = self.results[at].tolist()
        if not result[analysis.N_GROUPS]:
            raise KeyError(name)
        ids, variable = self.groups[self.analyser.span(at)], self.analyser.variables[at]
        df = result[analysis.DF : analysis.DF_WITHIN + 1] if result[analysis.N_GROUPS] > 1 else []
        return GroupingTest(
            statistic=result[analysis.STATISTIC],
            log_p=result[analysis.LOG_P],
            log_p_adjusted=float(self.adjusted[at]),
            groups=tuple(labelled_groups(variable, ids).values()),
            n_categories=int(result[analysis.N_CATEGORIES]),
            df=tuple(value for value in df if not math.isnan(value)),
            log_p_raw=result[analysis.LOG_P_RAW],
            log_p_bonferroni=result[analysis.LOG_P_BONFERRONI],
            log_p_multiple_comparison=result[analysis.LOG_P_MULTIPLE],
            missingness=_missingness(ids) if self.analyser.ordered[at] and ids[0] >= 0 else None,
        )

    def __repr__(self) -> str:
        return repr(dict(self))


def category_labels(variable: Variable) -> tuple[Label | None, ...]:
    """Return what each category is called in a group: None, and then the levels or bin numbers."""
    if variable.kind == "numeric":
        return (None, *range(1, len(variable.cutpoints or ()) + 2))
    return (None, *variable.levels)


def labelled_groups(variable: Variable, ids: Ints) -> dict[int, Group]:
    """Return the groups in order, by id, given the id of each category's group or -1."""
    members: dict[int, list[Label | None]] = {}
    for label, group in zip(category_labels(variable), ids.tolist(), strict=True):
        if group >= 0:
            members.setdefault(group, []).append(label)
    return {group: tuple(members[group]) for group in sorted(members)}


def _missingness(ids: Ints) -> Literal["no_effect", "alone", "low", "middle", "high"]:
    """Say where along the scale the floating category came to rest."""
    placed = ids[1:][ids[1:] >= 0]
    ranks = np.flatnonzero(placed == ids[0])
    if ranks.size == placed.size:
        return "no_effect"
    if ranks.size == 0:
        return "alone"
    thirds, whole = 3 * (ranks[0] + ranks[-1]), 2 * (placed.size - 1)
    return "low" if thirds < whole else "high" if thirds > 2 * whole else "middle"
