"""What a tree found, in plain words."""

import math

from fissure.assess.changes import changes_table
from fissure.assess.segments import own_segments
from fissure.tree.records import FirmRecord, ModelTreeRecord, Node, TreeRecord
from fissure.tree.selection import interval_kind
from fissure.tree.target import target_class
from fissure.views.formats import counted, joined, number, p_value, percent, some
from fissure.views.plots.trees.panels import response_name
from fissure.views.tables.quoted import LEVEL, Quoted, quoted_estimates, tested_terms
from fissure.views.tables.tree import bias_table
from fissure.views.text.conditions import Wording
from fissure.views.text.tree import interval_caveat, stop_text

_MOST_VARIABLES = 5
_MOST_LEVELS = 8  # in one condition of a sentence


def tree_finding(tree: TreeRecord) -> list[str]:
    """Return a headline, and then the evidence and the size of the differences."""
    root = tree.nodes[0]
    cases = counted(root.n, "case")
    if root.split is None:
        headline = f"The {cases} were not divided: {stop_text(tree, root)}."
        rows = [] if _is_scaling(tree) else quoted_estimates(tree, root)
        return [headline, *(f"{_subject(tree, row)} is {row}." for row in rows[:1])]
    by_depth = sorted(tree.nodes, key=lambda node: node.depth)
    names = list(dict.fromkeys(node.split.variable for node in by_depth if node.split))
    if len(names) > _MOST_VARIABLES + 1:
        names[_MOST_VARIABLES:] = [f"{len(names) - _MOST_VARIABLES} more variables"]
    groups = f"{len(tree.leaves):,} segments that differ in {response_name(tree)}"
    if isinstance(tree, ModelTreeRecord):
        own = "coefficients" if tree.model.scaling is None else "worths"
        own = "item difficulties" if tree.model.scaling and tree.model.scaling.has_items else own
        groups = f"{len(tree.leaves):,} subgroups, each with its own {own}"
    first = f"The first split is on {root.split.variable}"
    first += ", as was asked" * root.split.forced
    first += f" (adjusted p = {p_value(root.split.log_p_adjusted)})."
    if not tree.honest and interval_kind(tree) != "selective":
        first += f" {interval_caveat(tree)}"
    elif isinstance(tree, ModelTreeRecord) and not (_is_scaling(tree) or tested_terms(tree)):
        first += _changed(tree)
    if isinstance(tree, FirmRecord):
        answer = [_best_segment(tree)]
    else:
        answer = _bias(tree) if _is_scaling(tree) else [_range(tree)]
    return [f"The {cases} fall by {joined(names)} into {groups}.", *filter(None, answer), first]


def _is_scaling(tree: TreeRecord) -> bool:
    return isinstance(tree, ModelTreeRecord) and tree.model.scaling is not None


def _subject(tree: TreeRecord, row: Quoted) -> str:
    if isinstance(tree, ModelTreeRecord):
        return f"The {row.scale} for {row.term}"
    name = response_name(tree)
    return f"The share with {name} = {target_class(tree)}" if tree.classes else f"The mean {name}"


def _place(tree: TreeRecord, node: Node) -> str:
    rule = Wording(tree, most_levels=_MOST_LEVELS).path(node)
    return f"node {node.id} ({rule}; {counted(node.n, 'case')})"


def _best_segment(tree: FirmRecord) -> str:
    """Give the first and last rows of the segments."""
    table = own_segments(tree, None, LEVEL)
    nodes = [tree.node(id) for id in (*table["node"].iloc[[0, -1]], 1)]
    best, worst, overall = (quoted_estimates(tree, node)[0] for node in nodes)
    has_lift = bool(table["estimate"].min() >= 0) and best.scale != "date"
    lift = f", a lift of {number(table['lift'][0], 3)}" * has_lift
    return (
        f"{_subject(tree, best)} is highest in {_place(tree, nodes[0])}: {best}, against "
        f"{overall.words()[0]} overall{lift}, in {percent(table['share'][0])} of the whole. It is "
        f"lowest in {_place(tree, nodes[1])}: {worst}. The intervals are 95%."
    )


def _range(tree: ModelTreeRecord) -> str:
    """Say between which leaves the leading estimate runs."""
    rows = [(leaf, row) for leaf in tree.leaves for row in quoted_estimates(tree, leaf)[:1]]
    rows = [(leaf, row) for leaf, row in rows if not math.isnan(row.drawn.estimate)]
    rest = f" It has no estimate in {counted(len(tree.leaves) - len(rows), 'leaf', 'leaves')}."
    rest *= len(rows) < len(tree.leaves)
    if len(rows) < 2:
        return "".join(f"{_subject(tree, r)} is {r} in {_place(tree, n)}.{rest}" for n, r in rows)
    rows.sort(key=lambda pair: pair[1].drawn.estimate)
    low, high = (f"{row} in {_place(tree, leaf)}" for leaf, row in (rows[0], rows[-1]))
    return f"{_subject(tree, rows[0][1])} runs from {low} to {high}, with 95% intervals.{rest}"


def _changed(tree: ModelTreeRecord) -> str:
    """Name the terms that do differ, since the leading one need not."""
    table = changes_table(tree, LEVEL)
    if terms := list(table.loc[table["differs"], "term"].unique()):
        return f" Across a split, there is a clear difference in {some(terms, _MOST_VARIABLES)}."
    is_known = bool(table["p"].notna().all())
    return " No single coefficient differs clearly across a split." * is_known


def _bias(tree: ModelTreeRecord) -> list[str]:
    """Count the items or objects that differ, and give the largest difference."""
    assert tree.model.scaling is not None
    table, has_items = bias_table(tree), tree.model.scaling.has_items
    sentences, noun = [], "item" if has_items else "object"
    if not has_items:
        for leaf in sorted(tree.leaves, key=lambda leaf: -leaf.n)[:_MOST_VARIABLES]:
            best = max(
                quoted_estimates(tree, leaf), key=lambda row: (row.values[0] > 0, row.values)
            )
            sentences.append(f"{best.term} leads in {_place(tree, leaf)}, with worth {best}.")
    if lost := list(table[table["difference"].isna()].iloc[:, 2].unique()):
        sentences.append(
            f"On one side of a split, {some(lost, _MOST_LEVELS)} could not be estimated."
        )
    verdict = f"No single {noun} differs clearly across a split."
    if table["differs"].any():
        table = table[table["differs"]]
        names = list(table.iloc[:, 2].unique())
        verdict = f"{counted(len(names), noun)} clearly differ{'s' * (len(names) == 1)} across a "
        verdict += f"split: {some(names, _MOST_LEVELS)}."
    baseline, node, name, difference = table.iloc[0, :4]
    words = ("easier", "harder") if has_items else ("less preferred", "more preferred")
    return [
        " ".join(sentences),
        f"{verdict} The largest difference is for {name}, which is "
        f"{abs(difference):.2f} logits {words[int(difference > 0)]} in "
        f"{_place(tree, tree.node(node))} than in {_place(tree, tree.node(baseline))}.",
    ]
