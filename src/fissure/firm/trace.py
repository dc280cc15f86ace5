"""Replay the grouping of one predictor in one node, step by step."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from fissure import limits
from fissure.data.sources import Memory
from fissure.data.table import require_columns
from fissure.data.types import Label, Variable
from fissure.errors import DataError, OptionError, listing, suggestion
from fissure.firm.analyser import Analyser, Design
from fissure.firm.evidence.design_effects import grouped
from fissure.firm.evidence.forms import FormTester
from fissure.firm.evidence.node_tests import NodeTable, NodeTests, listed_groups
from fissure.firm.grouping.statistics import pair_log_p, pair_statistic, variation_of
from fissure.firm.grouping.workspace import RESPLIT, Settings, new_workspace
from fissure.firm.options import FirmOptions
from fissure.firm.refit import cases_of, categories_of
from fissure.firm.tables import Block, tally
from fissure.inference.dependence import unit_sums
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
    members: Group  # pooled levels, or the first and last of some fine bins; `label` is the first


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
        log_p = {name: test.log_p for name, test in node.tests.items() if not test.untested}
        best = min(log_p, key=log_p.__getitem__, default=next(iter(node.tests), ""))
        variable = node.split.variable if node.split else best
    test = _test_of(node, variable)
    table, at, predictor = _table_of(tree, training, node, variable, test)
    analyser, span = table.analyser, table.fine_span(at)
    present = np.flatnonzero(table.cells[analyser.span(at), 0] > 0)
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
    places = table.places[span]
    members = listed_groups(predictor, places, places)
    settings = analyser.settings._replace(
        design_effect=test.design_effect, min_groups=1 + is_forced, calibrate_below=-math.inf
    )
    is_deviance = settings.likelihood_ratio or analyser.ordinal_scores is not None
    seen = places >= 0
    sums, sizes = (grouped(each[span][seen], places[seen]) for each in (table.fine, table.rows))
    return MergeTrace(
        node=node.id,
        variable=predictor,
        rule=rule,
        statistic_name="t" if settings.means else "G²" if is_deviance else "X²",
        categories=tuple(map(partial(_category, table), members, sums, sizes.tolist())),
        steps=() if is_given else tuple(_steps(table, at, settings, members, rule)),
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
    if not isinstance(test, GroupingTest):
        raise OptionError(f"Node {node.id} was grown by an edit, and has no trace. Name another.")
    if test.untested:
        raise OptionError(f"Node {node.id} has no test of {variable!r}: {test.untested}.")
    if test.n_categories and not test.groups:
        raise OptionError(
            f"A saved tree holds no levels of {variable!r}, as no split uses it. Grow it again."
        )
    return test


def _table_of(
    tree: FirmRecord, training: Training | None, node: FirmNode, name: str, test: GroupingTest
) -> tuple[NodeTable, int, Variable]:
    """Return the table that gave a test, the predictor's position in it, and the predictor."""
    if isinstance(node.tests, NodeTests) and node.tests.tables[0].fine.size:
        at = node.tests.analyser.positions[name]
        return node.tests.table(at), at, node.tests.analyser.variables[at]
    if training is None or tree.honest:
        raise OptionError(
            f"This tree no longer holds the table of node {node.id}. Pass the rows that it was "
            "grown on as data or, if it is honest, grow it again."
        )
    variable, options = tree.variable(name), FirmOptions(**fields_among(FirmOptions, tree.options))
    analyser = Analyser(
        target=tree.target.variable,
        variables=(variable,),
        options=options,
        design=Design(is_sampling=tree.options.get("weight_type") == "sampling"),
        refined=frozenset(tree.options.get("refined", ())),
        codes=tuple(tree.options.get("response_codes", ())),
    )
    require_columns(training.frame.columns, [name])
    cases = cases_of(tree, training.rows).through(tree, node.id)
    codes = categories_of(variable, cases.rows)
    centre = node.outcome.mean or 0.0
    scale = (node.outcome.sd or 0) * math.sqrt(max(1 - 1 / node.n, 0))
    y = np.array(cases.y) if analyser.is_numeric else (cases.y + 1).astype(np.uint16)
    block = Block(codes.astype(np.uint16)[None], y, cases.weights)
    query = analyser.query(np.array([centre]), np.array([scale or 1.0]))
    tables = tally(query, Memory(block)).tables
    (tests,) = FormTester(analyser, Memory(block), 1).test(query, tables, [0.0], [{}])
    wanted = (test.response_form, test.predictor_form != "plain")
    found = (table for table in tests.tables if (table.response_form, table.is_second) == wanted)
    return next(found, tests.tables[0]), 0, variable


def _category(table: NodeTable, members: Group, cell: Floats, size: float) -> Category:
    if table.response_form == "classes":
        values = (np.array(table.analyser.codes) - table.centre) / table.scale
        cell = cell[1:] @ values[:, None] ** np.arange(3)
    sums = (cell[1:] if table.scales is None else cell[1:] * size / cell[0]).tolist()
    outcome = Outcome(counts=tuple(map(whole_if_possible, sums)))
    if table.analyser.is_numeric or table.response_form == "classes":
        squares = max(sums[1] - sums[0] ** 2 / size, 0.0) * table.scale**2
        is_constant = squares <= 1e-13 * sums[1] * table.scale**2
        sd = None if size <= 1 else 0.0 if is_constant else math.sqrt(squares / (size - 1))
        outcome = Outcome(mean=table.centre + table.scale * sums[0] / size, sd=sd)
    return Category(members[0], whole_if_possible(size), outcome, members)


def _steps(
    table: NodeTable, predictor: int, settings: Settings, members: tuple[Group, ...], rule: Rule
) -> Iterator[Step]:
    """Run the search again with a record of its actions, and add the tests to each."""
    analyser = table.analyser
    work = new_workspace(len(members), analyser.tested(table.cells).shape[1], traced=True)
    groups = np.empty(len(table.cells), np.int16)
    analyser.analyse_one(table.cells, table.shape, predictor, settings, groups, work)
    if work.steps[0, 0] >= len(work.steps):
        raise OptionError("This search is too long to trace. Lower alpha_resplit.")

    def named(ids: Ints) -> dict[int, Group]:
        groups: dict[int, Group] = dict.fromkeys(np.unique(ids).tolist(), ())
        for group, own in zip(ids.tolist(), members, strict=True):
            groups[group] += own
        return groups

    def tests(ids: Ints, pairs: list[tuple[int, int]]) -> tuple[PairTest, ...]:
        found, listed = np.empty((len(pairs), 3)), np.array(pairs, np.int64).reshape(-1, 2)
        _test_pairs(unit_sums(work.cells, ids), listed, settings, analyser.ordinal_scores, found)
        groups, rows = named(ids), zip(pairs, found.tolist(), strict=True)
        return tuple(PairTest(groups[a], groups[b], *test) for (a, b), test in rows)

    logged = work.steps[1 : 1 + work.steps[0, 0]]
    groupings = itertools.pairwise([*logged[:, 3:], work.group])
    for (action, a, b), (before, after) in zip(logged[:, :3].tolist(), groupings, strict=True):
        yield Step(
            action=_ACTIONS[action],
            groups=tuple(named(before).values()),
            pair=tests(after if action == RESPLIT else before, [(a, b)])[0],
            tests=tests(before, _legal_pairs(np.unique(before).tolist(), rule)),
        )


def _legal_pairs(groups: list[int], rule: Rule) -> list[tuple[int, int]]:
    if rule == "free":
        return list(itertools.combinations(groups, 2))
    if rule == "floating" and groups[0] == 0:
        return [*((0, other) for other in groups[1:]), *itertools.pairwise(groups[1:])]
    return list(itertools.pairwise(groups))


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
