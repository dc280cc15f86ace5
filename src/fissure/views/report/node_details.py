"""What a click on a node shows: its rule, fit, tests and merge trace."""

import math
from collections.abc import Collection, Iterator

from fissure.errors import OptionError
from fissure.firm.trace import merge_trace
from fissure.tree.privacy import unused_variables
from fissure.tree.records import FirmRecord, GroupingTest, ModelNode, Node, TreeRecord
from fissure.views.formats import capitalised, counted, number, p_value, percent
from fissure.views.report.page import Block, Section, Table
from fissure.views.tables.quoted import by_scale, quoted_estimates
from fissure.views.text.conditions import Wording
from fissure.views.text.firm_trace import action_text
from fissure.views.text.tree import split_text, stop_text

MOST_TRACED = 30  # categories, since a trace grows as their cube
_MOST_ESTIMATES, _MOST_TESTS, _MOST_STEPS = 20, 10, 12


def node_details(tree: TreeRecord, node: Node, wording: Wording, *, rows: bool = True) -> Section:
    """Return all that the report says about one node. Without `rows`, unused levels stay out."""
    fate = split_text(node.split) if node.split else f"a leaf: {stop_text(tree, node)}"
    share = percent(node.n / tree.nodes[0].n)
    blocks: list[Block] = [
        f"{counted(node.n, 'case')} ({share}); {fate}.",
        *(node.fit.notes if isinstance(node, ModelNode) else ()),
        *_estimates(tree, node),
    ]
    if node.tests:
        blocks.append(_tests(tree, node, wording, set() if rows else unused_variables(tree)))
    test = node.tests.get(node.split.variable) if node.split and not node.split.edited else None
    if isinstance(test, GroupingTest):
        blocks.append(_merges(tree, node, test, wording))
    return Section(f"Node {node.id}: {wording.path(node)}", blocks)


def _estimates(tree: TreeRecord, node: Node) -> Iterator[Table]:
    """Yield a table for each scale, such as the hazard ratios and then the other coefficients."""
    for scale, quoted in by_scale(quoted_estimates(tree, node)).items():
        rows = []
        for row in quoted[:_MOST_ESTIMATES]:
            value, lower, upper = row.words()
            rows.append((row.term, value, "n/a" if lower == "n/a" else f"{lower} to {upper}"))
        caption = "Fit" + _part(len(rows), len(quoted), "first")
        yield Table(("", capitalised(scale), "95% interval"), rows, caption=caption)


def _tests(tree: TreeRecord, node: Node, wording: Wording, unnamed: Collection[str]) -> Table:
    tests = sorted(node.tests.items(), key=lambda t: (math.isnan(t[1].log_p), t[1].log_p))
    rows = []
    for name, test in tests[:_MOST_TESTS]:
        groups = []
        if isinstance(test, GroupingTest) and name in unnamed:
            groups = [counted(len(test.groups), "group") if test.groups else ""]
        elif isinstance(test, GroupingTest):
            groups = [" | ".join(wording.group(tree.variable(name), g) for g in test.groups)]
        figures = (number(test.statistic), p_value(test.log_p), p_value(test.log_p_adjusted))
        rows.append((name, *groups, *figures))
    labels = ("Variable", "Groups")[: len(rows[0]) - 3]
    caption = "Tests" + _part(len(rows), len(tests), "strongest")
    return Table((*labels, "Statistic", "p", "Adjusted p"), rows, len(labels), caption)


def _merges(tree: TreeRecord, node: Node, test: GroupingTest, wording: Wording) -> Block:
    """Replay the merging from the table that the node kept, as a pass over the rows is slow."""
    assert isinstance(tree, FirmRecord)
    if test.n_categories > MOST_TRACED:
        return f"The merging of {test.n_categories:,} categories is in tree.trace({node.id})."
    try:
        trace = merge_trace(tree, None, node.id)
    except OptionError:
        return f"For the merging of the categories, call tree.trace({node.id}, data=...)."
    rows = []
    for at, step in list(enumerate(trace.steps, 1))[-_MOST_STEPS:]:
        figures = (number(step.pair.statistic, 3), p_value(step.pair.log_p))
        rows.append((str(at), action_text(trace, step, wording), *figures))
    caption = f"Merging {trace.variable.name}" + _part(len(rows), len(trace.steps), "last")
    return Table(("Step", "Action", trace.statistic_name, "p"), rows, 2, caption)


def _part(n_shown: int, n_all: int, which: str) -> str:
    return f": the {n_shown} {which} of {n_all:,}" if n_shown < n_all else ""
