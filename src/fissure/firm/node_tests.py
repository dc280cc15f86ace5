"""A node's tests, kept as arrays. A predictor's record is made when somebody asks for it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fissure.data.types import Label, Variable, as_label
from fissure.errors import OptionError, listing
from fissure.firm.analyser import Analyser
from fissure.firm.grouping import analysis
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.tree.records import Group, GroupingTest

_Groups: TypeAlias = Sequence[Sequence[Any]]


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

    def force(self, table: Floats, shape: Floats, name: str, groups: _Groups | None) -> int:
        """Regroup a predictor as asked, update its test, and return its position.

        Without `groups`, merging finds them, but stops at two. The p-value is adjusted as if a
        search had found the split.
        """
        analyser = self.analyser
        at = analyser.positions[name]
        if not self.results[at, analysis.N_GROUPS]:
            raise OptionError("it has too few categories or cases there")
        settings = analyser.settings._replace(min_groups=2, preset=groups is not None)
        if groups is not None:
            present = table[analyser.span(at), 0] > 0
            self.groups[analyser.span(at)] = _group_ids(analyser.variables[at], groups, present)
        self.results[at] = analyser.analyse_one(table, shape, at, settings, self.groups)
        self.adjusted = self.for_predictors(self.results[:, analysis.LOG_P_SAFE])
        return at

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


def _group_ids(variable: Variable, groups: _Groups, present: Bools) -> Ints:
    """Return the id of each category's group, which is its first placed category's rank."""
    labels = category_labels(variable)
    codes = {str(label): code for code, label in enumerate(labels) if code}
    if variable.floating is not None:
        codes[str(variable.floating)] = 0
    ranks, ids, listed = np.cumsum(present) - 1, np.full(len(labels), -1), set()
    is_ordered = variable.kind != "nominal"
    for group in groups:
        members = []
        for value in group:
            code = 0 if value is None else codes.get(str(as_label(value)))
            if code is None or code in listed:
                raise OptionError(f"{value!r} is listed twice, or is not among {listing(labels)}")
            listed.add(code)
            members += [code] if present[code] else []
        placed = ranks[[code for code in members if code or not is_ordered]]
        if is_ordered and placed.size and np.ptp(placed) >= placed.size:
            raise OptionError(f"the group {listing(group)} skips a category of an ordered scale")
        ids[members] = placed.min() if placed.size else 0
    if left_out := [labels[code] for code in np.flatnonzero(present & (ids < 0))]:
        raise OptionError(f"no group holds {listing(left_out)}")
    if np.unique(ids[present]).size < 2:
        raise OptionError("all its cases are in one of the groups")
    return ids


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
