"""A node's tests, kept as arrays. A predictor's record is made when somebody asks for it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from fissure.data.types import Label, Variable, as_label
from fissure.errors import OptionError, listing
from fissure.firm.analyser import Analyser
from fissure.firm.evidence.design_effects import Effect
from fissure.firm.grouping import analysis
from fissure.firm.grouping.calibration import as_chi_squared
from fissure.firm.grouping.workspace import TIE, Settings
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.tree.records import Group, GroupingTest

ResponseForm: TypeAlias = Literal["plain", "clipped", "classes"]
_Groups: TypeAlias = Sequence[Sequence[Any]]


# A second form's share of the level. The first keeps nearly all its power, except under long tails.
_SHARES = {"predictor": 0.1, "classes": 0.15, "clipped": 0.5}
_RELEASED = np.empty(0)


@dataclass(slots=True, kw_only=True, eq=False)
class NodeTable:
    """A node's table in one form of the response and the predictors, and what was found in it."""

    analyser: Analyser  # of this form
    response_form: ResponseForm
    is_second: bool  # whether the predictors are taken by their tails, or with rare levels pooled
    centre: float  # a numeric response is (y - centre) / scale
    scale: float
    fine: Floats  # the cells as they were tallied, with the predictors from `starts`
    starts: Ints
    rows: Floats  # the cases in each of those
    places: Ints  # the row of `cells` that each of them went into, or -1 if it has none
    scales: Floats | None  # by which sampling weights became the effective sizes of `cells`
    cells: Floats
    shape: Floats
    groups: Ints  # the id of each cell's group, or -1
    results: Floats  # what `analyse` found for each predictor
    effects: dict[int, Effect] = field(default_factory=dict)

    def fine_span(self, predictor: int) -> slice:
        """Return a predictor's rows of `fine`."""
        return slice(self.starts[predictor], self.starts[predictor + 1])

    def effect(self, predictor: int) -> Effect:
        """Return a predictor's design effect."""
        return self.effects.get(predictor, Effect())

    def regroup(self, predictor: int, settings: Settings) -> None:
        """Analyse a predictor again under its design effect, and allow for that effect's noise."""
        factor, df, _ = self.effect(predictor)
        analyse = partial(self.analyser.analyse_one, self.cells, self.shape, predictor)
        found = analyse(settings._replace(design_effect=float(factor)), self.groups)
        statistic, df_between = found[analysis.STATISTIC], found[analysis.DF]
        squares = statistic * (df_between if settings.means else 1)
        if df < math.inf and 0 < squares < math.inf:
            factor *= squares / as_chi_squared(squares, df_between, float(df))
            found = analyse(settings._replace(design_effect=factor, preset=True), self.groups)
            found[analysis.STATISTIC], found[analysis.DF_WITHIN] = statistic, df
        self.results[predictor] = found


class NodeTests(Mapping[str, GroupingTest]):
    """The test of each predictor in one node, by name. The published rules list only active ones.

    Attributes:
        tables: One for each form, the plain one first. `release` may empty them.
        forms: Each predictor's strongest form, as a position among `tables`.
        active: The positions of the predictors that were tested.
        results: What `analyse` found for each predictor, in that form.
        log_factors: What turns each p-value into the one that is compared with the level. It
            allows for the forms, the predictors, and the node's share of the cases.
        adjusted: Each predictor's log p-value after every adjustment.
        permuted: The predictor whose `adjusted` comes from permutations, if any.
    """

    def __init__(self, analyser: Analyser, tables: list[NodeTable], log_share: float) -> None:
        self.analyser, self.tables = analyser, tables
        self.active: Ints = tables[0].results[:, analysis.N_GROUPS].nonzero()[0]
        self.forms, self.results, log_levels, log_plain_level = _strongest(tables, self.active)
        self.log_factor = -log_share  # that part which the predictors share
        if analyser.options.adjust_for_predictors:
            self.log_factor += math.log(max(self.active.size, 1))
        self.log_factors = self.log_factor - log_levels
        self.log_plain_share = log_plain_level + log_share
        self.adjusted = np.minimum(self.results[:, analysis.LOG_P_SAFE] + self.log_factors, 0.0)
        self.permuted: int | None = None

    def table(self, predictor: int) -> NodeTable:
        """Return the table of a predictor's strongest form."""
        return self.tables[self.forms[predictor]]

    def best(self, among: Ints, log_alpha: float) -> int:
        """Take the least p-value of the significant predictors, or else the least adjusted one."""
        log_p = self.results[among, analysis.LOG_P]
        if self.analyser.options.calibrate:
            is_significant = self.adjusted[among] < log_alpha
            log_p = (
                np.where(is_significant, log_p, 0.0)
                if is_significant.any()
                else self.adjusted[among]
            )
        best = log_p.min()
        margin = TIE * max(1.0, -best) if best > -math.inf else 0.0
        return int(among[(log_p <= best + margin).argmax()])

    def release(self) -> None:
        """Let go of the large arrays, which only a trace reads."""
        for table in self.tables:
            table.fine = table.rows = table.cells = table.shape = _RELEASED

    def force(self, name: str, groups: _Groups | None) -> int:
        """Regroup a predictor as asked, update its test, and return its position.

        Without `groups`, merging finds them, but stops at two. The p-value is adjusted as if a
        search had found the split.
        """
        at, table = self.analyser.positions[name], self.tables[0]
        if at not in self.active:
            raise OptionError("it has too few categories or cases there")
        if groups is not None:
            span = table.analyser.span(at)
            present = table.cells[span, 0] > 0
            table.groups[span] = _group_ids(self.analyser.variables[at], groups, present)
        table.regroup(at, table.analyser.settings._replace(min_groups=2, preset=groups is not None))
        self.forms[at], self.results[at] = 0, table.results[at]
        self.adjusted[at] = min(self.results[at, analysis.LOG_P_SAFE] + self.log_factor, 0.0)
        return at

    def __len__(self) -> int:
        return len(self.results) if self.analyser.options.calibrate else self.active.size

    def __iter__(self) -> Iterator[str]:
        listed = range(len(self)) if self.analyser.options.calibrate else self.active
        return (self.analyser.variables[at].name for at in listed)

    def __getitem__(self, name: str) -> GroupingTest:
        at = self.analyser.positions[name]
        result, variable = self.results[at].tolist(), self.analyser.variables[at]
        n_categories, untested = int(result[analysis.N_CATEGORIES]), None
        table = self.table(at)
        places = table.places[table.fine_span(at)]
        ids, adjusted = np.where(places < 0, -1, table.groups[places]), float(self.adjusted[at])
        df = result[analysis.DF : analysis.DF_WITHIN + 1] if result[analysis.N_GROUPS] > 1 else []
        if not result[analysis.N_GROUPS]:
            if not self.analyser.options.calibrate:
                raise KeyError(name)
            untested = "it has one value here" if n_categories < 2 else "each value has one case"
            result, adjusted, ids = [math.nan] * len(result), math.nan, np.full(len(ids), -1)
        is_floating = self.analyser.ordered[at] and ids[0] >= 0
        second_form: Literal["pooled", "tails"] = "pooled" if variable.levels else "tails"
        return GroupingTest(
            statistic=result[analysis.STATISTIC],
            log_p=result[analysis.LOG_P],
            log_p_adjusted=adjusted,
            untested=untested,
            groups=listed_groups(variable, places, ids),
            n_categories=n_categories,
            df=tuple(value for value in df if not math.isnan(value)),
            log_p_raw=result[analysis.LOG_P_RAW],
            log_p_bonferroni=result[analysis.LOG_P_BONFERRONI],
            log_p_multiple_comparison=result[analysis.LOG_P_MULTIPLE],
            missingness=_missingness(ids) if is_floating else None,
            response_form=table.response_form,
            predictor_form=second_form if table.is_second else "plain",
            design_effect=float(table.effect(at).factor),
        )

    def __repr__(self) -> str:
        return repr(dict(self))


def _strongest(tables: list[NodeTable], active: Ints) -> tuple[Ints, Floats, Floats, float]:
    """Return each predictor's strongest form, with its results and log share of the level.

    The last is the least log share that an active predictor has for its plain form.
    """
    n_predictors = len(tables[0].results)
    if len(tables) == 1:
        return (
            np.zeros(n_predictors, np.intp),
            tables[0].results.copy(),
            np.zeros(n_predictors),
            0.0,
        )
    other = _SHARES.get(tables[-1].response_form, 0.0)
    weights = [
        (1 - other if table.response_form == "plain" else other)
        * (_SHARES["predictor"] if table.is_second else 1 - _SHARES["predictor"])
        for table in tables
    ]
    results = np.array([table.results for table in tables])
    shares = (results[..., analysis.N_GROUPS] > 0) * np.array(weights)[:, None]
    log_levels = np.log(np.maximum(shares, 1e-300) / np.maximum(shares.sum(axis=0), 1e-300))
    forms = np.minimum(results[..., analysis.LOG_P_SAFE] - log_levels, 0).argmin(axis=0)
    chosen = forms, np.arange(n_predictors)
    return forms, results[chosen], log_levels[chosen], float(log_levels[0, active].min(initial=0))


def listed_groups(variable: Variable, places: Ints, ids: Ints) -> tuple[Group, ...]:
    """Return `labelled_groups`, but with only the two ends of bins that were tested as one."""
    listed = places >= 0
    if variable.kind == "numeric":
        present = np.flatnonzero(listed)
        listed[present[1:-1]] = places[present[:-2]] != places[present[2:]]
    return labelled_groups(variable, np.where(listed, ids, -1))


def category_labels(variable: Variable) -> tuple[Label | None, ...]:
    """Return what each category is called in a group: None, and then the levels or bin numbers."""
    if variable.kind == "numeric":
        return (None, *range(1, len(variable.cutpoints or ()) + 2))
    return (None, *variable.levels)


def labelled_groups(variable: Variable, ids: Ints) -> tuple[Group, ...]:
    """Return the groups in order, given the id of each category's group or -1."""
    if variable.kind == "numeric":  # many bins, in few groups
        groups = [(ids == at).nonzero()[0].tolist() for at in sorted(set(ids.tolist()) - {-1})]
        return tuple((bins[0] or None, *bins[1:]) for bins in groups)
    members: dict[int, list[Label | None]] = {}
    for label, group in zip(category_labels(variable), ids.tolist(), strict=True):
        if group >= 0:
            members.setdefault(group, []).append(label)
    return tuple(tuple(members[group]) for group in sorted(members))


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
