"""A tree as text: an outline of its nodes, and what a reader must know to trust it."""

import math
from collections import Counter
from collections.abc import Sequence

from fissure.tree.prediction import class_shares
from fissure.tree.records import (
    FirmNode,
    FirmRecord,
    ModelNode,
    ModelTreeRecord,
    Node,
    Split,
    TreeRecord,
)
from fissure.tree.selection import interval_kind
from fissure.views.formats import (
    DIGITS,
    count,
    counted,
    number,
    one_line,
    p_value,
    paragraph,
    rate,
    sample_sentences,
    some,
    some_rows,
    text_table,
)
from fissure.views.tables.quoted import by_scale, mean_and_sd, quoted_estimates, tested_terms
from fissure.views.tables.shared import GLOBAL_TERMS, shared_cells
from fissure.views.text.conditions import Wording
from fissure.views.text.profiles import bias_lines, profile_line, profile_tables

_MOST_VALUES = 8  # of the classes or coefficients in a node's line
_MOST_QUOTED = 3  # of the estimates with intervals in one line
_MOST_OUTLIERS, _MOST_GLOBAL_TERMS = 30, 12
_MOST_LEVELS = 30  # in one condition; the rules list them all
_STOP_WORDS = {
    "pure": "the response has one value",
    "min_node_size": "fewer cases than min_node_size = {min_node_size}",
    "min_node_ss": "less variation than min_node_ss = {min_node_ss}",
    "min_child_size": "too few cases for two children of min_child_size = {min_child_size}",
    "max_depth": "max_depth = {max_depth} reached",
    "no_active_predictor": "no variable left to test",
    "max_nodes_analyzed": "max_nodes_analyzed = {max_nodes_analyzed} reached",
    "not_significant": "no significant split",
    "no_admissible_split": "no split leaves min_child_size = {min_child_size} in each child",
    "tests_failed": "the scores vary too little to test",
    "separation": "separated, so some coefficients are infinite",
    "negligible_bias": "every item's bias is negligible (ETS class A)",
    "separation_in_search": "not split, because the half that chose the splits was separated here",
    "min_effect": "the best split gains less than min_effect = {min_effect}",
    "pruned": "pruned",
    "edited": "left unsplit by an edit",
}


def tree_text(tree: TreeRecord, digits: int = DIGITS) -> str:
    """Return the whole printed form."""
    wording = Wording(tree, digits, _MOST_LEVELS)
    lines = [tree_title(tree), paragraph(tree.formula, "    "), _size(tree), ""]
    margins = {1: ("", "")}  # what goes before a node's first line, and before its others
    for node in tree.descend():
        first, rest = margins.pop(node.id)
        lines.append(f"{first}[{node.id}] {wording.branch(node)} (n = {count(node.n)})")
        shows_estimates = isinstance(tree, FirmRecord) or not node.children
        details = _estimate_lines(tree, node, digits) if shows_estimates else []
        details.append(split_text(node.split) if node.split else f"leaf: {stop_text(tree, node)}")
        details += bias_lines(tree, node)
        lines += [f"{rest}{'│' if node.children else ' '}   {detail}" for detail in details]
        for child in node.children:
            fork, stem = ("└── ", "    ") if child == node.children[-1] else ("├── ", "│   ")
            margins[child] = (rest + fork, rest + stem)
    lines[4:] = map(one_line, lines[4:])
    lines += [f"\n{table}" for table in profile_tables(tree, digits)]
    for header, rows, _ in shared_cells(tree, digits):
        n_more = len(rows) - _MOST_GLOBAL_TERMS if header[0] == GLOBAL_TERMS else 0
        lines += ["", text_table(header, rows[:-n_more] if n_more > 1 else rows)]
        lines += [f"and {n_more:,} more in global_coefficients()"] * (n_more > 1)
    notes = tree_notes(tree)
    return "\n".join([*lines, *[""] * bool(notes), *map(paragraph, notes)])


def tree_title(tree: TreeRecord) -> str:
    """Name the method and the model."""
    if isinstance(tree, ModelTreeRecord):
        return f"Model tree: {tree.model.title}"
    kind = tree.target.variable.kind
    return f"FIRM tree: {kind} response ({'CONFIRM' if kind == 'numeric' else 'CATFIRM'})"


def _size(tree: TreeRecord) -> str:
    """Count the cases and leaves, and give a model tree's objective."""
    leaves = tree.leaves
    size = f"{counted(tree.nodes[0].n, 'case')} in {counted(len(leaves), 'leaf', 'leaves')}"
    if (target := tree.options.get("target")) is not None:
        size += f", target {target}"
    if isinstance(tree, FirmRecord):
        return size
    return f"{size}, objective {number(sum(leaf.objective for leaf in tree.leaves), 6)}"


def _estimate_lines(tree: TreeRecord, node: Node, digits: int) -> list[str]:
    """Give a node's ratios or treatment effect with intervals, and then its plain estimates."""
    if isinstance(tree, FirmRecord):
        return [_outcome_line(tree, tree.node(node.id), digits)]
    node, tested = tree.node(node.id), tested_terms(tree)
    if tree.model.profiles:
        return [profile_line(tree.model, node.fit, digits)]
    if node.fit.separated:
        return ["no finite estimates"]
    rows = quoted_estimates(tree, node) if tested or tree.model.ratio_name else []
    lines = [
        f"{scale}: {_listed([f'{row.term} {row}' for row in own], _MOST_QUOTED)}"
        for scale, own in by_scale([r for r in rows if r.is_ratio or r.term in tested]).items()
    ]
    values = [
        f"{name} {number(value * math.inf if name in node.fit.unbounded else value, digits)}"
        for name, value in node.coefficients.items()
    ]
    return [*lines, "coefficients: " * bool(lines) + _listed(values, _MOST_VALUES)]


def _outcome_line(tree: FirmRecord, node: FirmNode, digits: int) -> str:
    if node.outcome.counts is None:
        return "mean {}, sd {}".format(*mean_and_sd(tree, node, digits))
    shares = list(zip(tree.classes or (), class_shares(node).tolist(), strict=True))
    if len(shares) > _MOST_VALUES:
        shares.sort(key=lambda pair: -pair[1])
    return _listed([f"{label} {rate(share)}" for label, share in shares], _MOST_VALUES)


def _listed(values: Sequence[str], most: int) -> str:
    return ", ".join(values[:most]) + f", and {len(values) - most} more" * (len(values) > most)


def split_text(split: Split) -> str:
    """Give a split's variable and its p-value before and after the adjustment for variables."""
    return (
        f"{'edited ' if split.edited else 'forced ' * split.forced}"
        f"split on {split.variable}: p = {p_value(split.log_p)}, "
        f"adjusted p = {p_value(split.log_p_adjusted)}{' (by permutation)' * split.permuted}"
    )


def stop_text(tree: TreeRecord, node: Node) -> str:
    """Say why a leaf was not split, with the value of the option that stopped it."""
    assert node.stop_reason is not None
    options = {k: number(v) if isinstance(v, float) else v for k, v in tree.options.items()}
    return _STOP_WORDS[node.stop_reason].format_map(Counter(options))


def tree_notes(tree: TreeRecord) -> list[str]:
    """Return the caveats: what was left out, flagged in a leaf, or not tested at the root."""
    flagged: dict[str, list[str]] = {}
    for leaf in tree.leaves:
        for note in leaf.fit.notes if isinstance(leaf, ModelNode) else ():
            flagged.setdefault(note, []).append(str(leaf.id))
    notes = sample_sentences(tree.sample)
    notes += [f"Node{'s' * (len(ids) > 1)} {', '.join(ids)}: {n}" for n, ids in flagged.items()]
    tests = tree.nodes[0].tests
    evidence = {name: (t.log_p_adjusted, t.log_p) for name, t in tests.items() if t.log_p <= 0}
    if len(tree.nodes) == 1 and evidence:
        best = min(evidence, key=evidence.__getitem__)
        p = p_value(tests[best].log_p_adjusted)
        notes.append(f"No split. The strongest evidence was for {best}, adjusted p = {p}.")
    for why in dict.fromkeys(test.untested for test in tests.values() if test.untested):
        names = [name for name, test in tests.items() if test.untested == why]
        notes.append(f"Not tested, since {why}: {some(names, 8)}.")
    return list(filter(None, [*notes, interval_caveat(tree)]))


def outlier_sentence(labels: Sequence[object]) -> str:
    """List the rows that a robust tree set aside."""
    if not len(labels):
        return "No leaf has an outlier."
    return f"Set aside as outliers in their leaves: {some_rows(labels, _MOST_OUTLIERS)}."


def interval_caveat(tree: TreeRecord) -> str:
    """Say whether estimates and intervals allow for the search. A lone root needs nothing said."""
    if tree.honest and interval_kind(tree) != "honest":
        return "Sizes and estimates come from rows that had no say in the splits, but for edits."
    if tree.honest:
        return "Sizes, estimates and intervals come from rows that had no say in the splits."
    if len(tree.nodes) == 1:
        return ""
    if interval_kind(tree) == "selective":
        return "Intervals and their p-values allow for the search for splits."
    return "Estimates and intervals ignore the search for splits; honest=True allows for it."
