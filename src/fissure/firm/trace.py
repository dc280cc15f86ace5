"""Replay the grouping of one predictor in one node, step by step."""

import itertools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fissure import limits
from fissure.data.binning import bin_codes
from fissure.data.encoding import encode
from fissure.data.table import require_columns
from fissure.data.types import Label, Variable
from fissure.errors import DataError, OptionError, listing, suggestion
from fissure.firm.analyser import Analyser
from fissure.firm.grouping.statistics import pair_log_p, pair_statistic, variation_of
from fissure.firm.grouping.workspace import RESPLIT, Settings, new_workspace
from fissure.firm.node_tests import KeptTable, NodeTests, category_labels, labelled_groups
from fissure.firm.options import FirmOptions
from fissure.firm.refit import cases_of
from fissure.firm.tables import Block, Query, paths_to, tally
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.kernel import kernel
from fissure.runtime.options import fields_among
from fissure.tree.records import (
    FirmNode,
    FirmRecord,
    Group,
    GroupingTest,
    Outcome,
    Training,
    whole_if_possible,
)

Action = Literal["merge", "stop", "resplit", "merge_small"]
Rule = Literal["free", "monotonic", "floating"]

_ACTIONS: tuple[Action, ...] = ("merge", "stop", "resplit", "merge_small")


@dataclass(frozen=True, slots=True)
class Category:
    """One category before any merging: a level, a bin's number, or None for missing."""

    label: Label | None
    n: float
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class PairTest:
    """The test of two groups. A t statistic is positive if the second has the larger mean."""

    first: Group
    second: Group
    statistic: float
    df: float
    log_p: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """One decision."""

    action: Action
    groups: tuple[Group, ...]  # before it
    pair: PairTest  # the pair that merges or fails to, or the halves of a resplit
    tests: tuple[PairTest, ...]  # of every legal pair of `groups`


@dataclass(frozen=True, slots=True, kw_only=True)
class MergeTrace:
    """How a predictor's categories came to be grouped in a node."""

    node: int
    variable: Variable
    rule: Rule
    statistic_name: str
    categories: tuple[Category, ...]
    steps: tuple[Step, ...]
    test: GroupingTest  # of the final groups


def merge_trace(
    tree: FirmRecord, training: Training | None, node_id: int, variable: str | None = None
) -> MergeTrace:
    """Return a trace from the table that the node kept, or else from the training rows.

    The default variable is the one that the node splits on, or else its most significant.
    """
    node = tree.node(node_id)
    if variable is None:
        best = min(node.tests, key=lambda name: node.tests[name].log_p, default="")
        variable = node.split.variable if node.split else best
    test = _test_of(node, variable)
    analyser, at, kept = _table_of(tree, training, node, variable)
    cells = kept.cells[analyser.span(at)]
    present = np.flatnonzero(cells[:, 0] > 0)
    if present.size != test.n_categories:
        raise DataError(
            f"These rows have {present.size} categories of {variable!r} in node {node_id}, and the "
            f"tree met {test.n_categories}. Pass the rows that it was grown on."
        )
    rule: Rule = "floating" if present[0] == 0 else "monotonic"
    if not analyser.ordered[at]:
        rule = "free"
    n_tests = present.size**3 / 6 if rule == "free" else present.size**2
    limits.TRACED_TESTS.check(n_tests, f"The trace of {variable!r}")
    is_forced = node.split is not None and node.split.forced and node.split.variable == variable
    is_given = is_forced and (analyser.options.force or {})[node.id][1] is not None
    replay = _Replay(analyser, at, analyser.tested(cells[present]), present, rule)
    labels, settings = category_labels(analyser.variables[at]), analyser.settings
    is_deviance = settings.likelihood_ratio or analyser.ordinal_scores is not None
    return MergeTrace(
        node=node.id,
        variable=analyser.variables[at],
        rule=rule,
        statistic_name="t" if settings.means else "G²" if is_deviance else "X²",
        categories=tuple(_category(labels[code], cells[code], kept, analyser) for code in present),
        steps=() if is_given else replay.steps(kept.cells, min_groups=1 + is_forced),
        test=test,
    )


def _test_of(node: FirmNode, variable: str) -> GroupingTest:
    if not node.tests:
        raise OptionError(f"Node {node.id} was not analysed ({node.stop_reason}). Name another.")
    if variable not in node.tests:
        raise OptionError(
            f"Node {node.id} has no test of {variable!r}.{suggestion(variable, node.tests)} It "
            f"tested {listing(node.tests)}."
        )
    test = node.tests[variable]
    assert isinstance(test, GroupingTest)
    if test.n_categories and not test.groups:
        raise OptionError(
            f"A saved tree holds no levels of {variable!r}, as no split uses it. Grow it again."
        )
    return test


def _table_of(
    tree: FirmRecord, training: Training | None, node: FirmNode, name: str
) -> tuple[Analyser, int, KeptTable]:
    if isinstance(node.tests, NodeTests) and node.tests.table is not None:
        return node.tests.analyser, node.tests.analyser.positions[name], node.tests.table
    if training is None or tree.honest:
        raise OptionError(
            f"This tree no longer holds the table of node {node.id}. Pass the rows that it was "
            "grown on as data or, if it is honest, grow it again."
        )
    variable, options = tree.variable(name), FirmOptions(**fields_among(FirmOptions, tree.options))
    analyser = Analyser(target=tree.target.variable, variables=(variable,), options=options)
    require_columns(training.frame.columns, [name])
    cases = cases_of(tree, training.rows).through(tree, node.id)
    values = encode(variable, cases.rows[name])
    if variable.kind == "numeric":
        codes = bin_codes(values, variable.cutpoints or ())
    else:
        codes = np.maximum(values + 1, 0)
    centre, scale = node.outcome.mean or 0.0, node.outcome.sd or 1.0
    y = np.array(cases.y) if analyser.is_numeric else (cases.y + 1).astype(np.uint16)
    block = Block(codes.astype(np.uint16)[None], y, cases.weights)
    units = np.array([centre]), np.array([scale])
    query = Query(paths_to([1], 0, {}, 1), analyser.starts, analyser.width, *units, n_threads=1)
    cells = analyser.completed(tally(query, block))[0]
    return analyser, 0, KeptTable(cells, centre, scale)


def _category(label: Label | None, cell: Floats, kept: KeptTable, analyser: Analyser) -> Category:
    size, *sums = cell.tolist()
    outcome = Outcome(counts=tuple(map(whole_if_possible, sums)))
    if analyser.is_numeric:
        squares = max(sums[1] - sums[0] ** 2 / size, 0.0) * kept.scale**2
        is_constant = squares <= 1e-13 * sums[1] * kept.scale**2
        sd = None if size <= 1 else 0.0 if is_constant else math.sqrt(squares / (size - 1))
        outcome = Outcome(mean=kept.centre + kept.scale * sums[0] / size, sd=sd)
    return Category(label, whole_if_possible(size), outcome)


@dataclass(frozen=True, slots=True)
class _Replay:
    analyser: Analyser
    predictor: int
    cells: Floats  # of the categories present
    present: Ints
    rule: Rule

    def steps(self, table: Floats, min_groups: int) -> tuple[Step, ...]:
        """Run the search again with a record of its actions, and add the tests to each."""
        analyser = self.analyser
        work = new_workspace(*self.cells.shape, traced=True)
        settings = analyser.settings._replace(min_groups=min_groups, calibrate_below=-math.inf)
        groups = np.empty(len(table), np.int16)
        analyser.analyse_one(table, np.zeros((2, 0)), self.predictor, settings, groups, work)
        if work.steps[0, 0] >= len(work.steps):
            raise OptionError("This search is too long to trace. Lower alpha_resplit.")
        logged = work.steps[1 : 1 + work.steps[0, 0]]
        afterwards = [*logged[1:, 3:], work.group]
        steps = []
        for (action, a, b), before, after in zip(
            logged[:, :3].tolist(), logged[:, 3:], afterwards, strict=False
        ):
            groups_before, tests = self._tests(before, self._legal_pairs(before))
            (pair,) = self._tests(after if action == RESPLIT else before, [(a, b)])[1]
            steps.append(
                Step(action=_ACTIONS[action], groups=groups_before, pair=pair, tests=tests)
            )
        return tuple(steps)

    def _legal_pairs(self, ids: Ints) -> list[tuple[int, int]]:
        groups = np.unique(ids).tolist()
        if self.rule == "free":
            return list(itertools.combinations(groups, 2))
        if self.rule == "floating" and groups[0] == 0:
            return [*((0, other) for other in groups[1:]), *itertools.pairwise(groups[1:])]
        return list(itertools.pairwise(groups))

    def _tests(
        self, ids: Ints, pairs: list[tuple[int, int]]
    ) -> tuple[tuple[Group, ...], tuple[PairTest, ...]]:
        variable = self.analyser.variables[self.predictor]
        spread_out = np.full(len(category_labels(variable)), -1)
        spread_out[self.present] = ids
        groups, sums = labelled_groups(variable, spread_out), np.zeros_like(self.cells)
        np.add.at(sums, ids, self.cells)
        found, listed = np.empty((len(pairs), 3)), np.array(pairs, np.int64).reshape(-1, 2)
        _test_pairs(sums, listed, self.analyser.settings, self.analyser.ordinal_scores, found)
        tests = zip(pairs, found.tolist(), strict=True)
        return tuple(groups.values()), tuple(
            PairTest(groups[a], groups[b], *t) for (a, b), t in tests
        )


@kernel
def _test_pairs(
    sums: Floats, pairs: Ints, settings: Settings, scores: Floats | None, found: Floats
) -> None:
    variation = variation_of(sums, sums.shape[0], settings)
    for at in range(pairs.shape[0]):
        a, b = pairs[at, 0], pairs[at, 1]
        statistic, df = pair_statistic(sums, a, b, variation, settings, scores)
        found[at, 0], found[at, 1] = statistic, df
        found[at, 2] = pair_log_p(statistic, df, settings)
        if settings.means:
            rises = sums[b, 1] / sums[b, 0] >= sums[a, 1] / sums[a, 0] or statistic == 0
            found[at, 0] = math.sqrt(statistic) if rises else -math.sqrt(statistic)
