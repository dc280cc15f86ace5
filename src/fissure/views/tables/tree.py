"""A tree as tables and as plain values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import pandas as pd

from fissure.assess.anchoring import anchored_differences, sibling_pairs
from fissure.forest.estimates import with_ratios
from fissure.tree.estimates import Estimate, hazard_estimates, node_estimates
from fissure.tree.prediction import predicted_class
from fissure.tree.privacy import without_unused_levels
from fissure.tree.records import FirmRecord, GroupingTest, ModelTreeRecord, Node, TreeRecord
from fissure.tree.selection import interval_kind
from fissure.views.formats import DIGITS, plain
from fissure.views.tables.quoted import is_effect, leading, quoted_estimates, with_limits
from fissure.views.tables.shared import component_table, global_table
from fissure.views.text.conditions import Wording
from fissure.views.text.tree import interval_caveat, tree_notes, tree_title

_QUOTED = ("term", "scale", "estimate", "lower", "upper")


def coefficient_table(
    tree: TreeRecord,
    nodes: Sequence[Node],
    level: float,
    estimates: Callable[..., list[Estimate]] = node_estimates,
) -> pd.DataFrame:
    """Return a row for each node and term."""
    rows = [(n.id, *row) for n in nodes for row in with_limits(n, estimates(tree, n, level))]
    table = pd.DataFrame(rows, columns=["node", *Estimate._fields])
    table.attrs["note"] = interval_caveat(tree)
    return table


def summary_table(tree: TreeRecord, level: float, digits: int = DIGITS) -> pd.DataFrame:
    """Return the leaves' estimates with each leaf's rule and size, and as ratios where they are."""
    wording = Wording(tree, digits)
    table = coefficient_table(tree, tree.leaves, level)
    table.insert(1, "rule", table["node"].map({n.id: wording.path(n) for n in tree.leaves}))
    table.insert(2, "n", table["node"].map({leaf.id: leaf.n for leaf in tree.leaves}))
    if (events := _events(tree)) is not None:
        table.insert(3, "events", events)
    if isinstance(tree, ModelTreeRecord) and (ratio := tree.model.ratio_name):
        finite = table["node"].isin([leaf.id for leaf in tree.leaves if not leaf.fit.separated])
        has_ratio = table["term"].map(partial(is_effect, tree)) & finite
        logs = {ratio: table}
        if len(hazards := coefficient_table(tree, tree.leaves, level, hazard_estimates)):
            logs["hazard_ratio"] = table[["node", "term"]].merge(hazards, how="left")
        for name, log in logs.items():
            ratios = with_ratios(log[["estimate", "lower", "upper"]], name).iloc[:, 3:]
            table[ratios.columns] = ratios.where(has_ratio, axis=0)
    table["stop_reason"] = table["node"].map({leaf.id: leaf.stop_reason for leaf in tree.leaves})
    table["intervals"] = interval_kind(tree)
    return table


def _events(tree: TreeRecord) -> list[float | None] | None:
    """Return a leaf's events for each of its terms. In a FIRM tree each class has its own count."""
    if isinstance(tree, FirmRecord):
        return [count for leaf in tree.leaves for count in leaf.outcome.counts or ()] or None
    events = [leaf.events for leaf in tree.leaves for _ in leaf.fit.names]
    return None if set(events) <= {None} else events


def bias_table(tree: ModelTreeRecord) -> pd.DataFrame:
    """Return how each item or object differs across each split, the largest difference first."""
    tables = {(a.id, b.id): anchored_differences(tree, a, b) for a, b in sibling_pairs(tree)}
    table = pd.concat(tables, names=["baseline", "node"]).reset_index()
    return table.sort_values("difference", key=abs, ascending=False, kind="stable")


def tests_table(tree: TreeRecord, nodes: Sequence[Node]) -> pd.DataFrame:
    """Return a row for each node and each variable that was tested in it."""
    wording = Wording(tree)
    rows = []
    for node in nodes:
        for name, test in node.tests.items():
            row = {
                "node": node.id,
                "variable": name,
                "chosen": node.split is not None and node.split.variable == name,
                "p": math.exp(test.log_p),
                "p_adjusted": math.exp(test.log_p_adjusted),
                **asdict(test),
            }
            if isinstance(test, GroupingTest):
                variable = tree.variable(name)
                row["groups"] = " | ".join(wording.group(variable, group) for group in test.groups)
            rows.append(row)
    columns = ["node", "variable", "chosen", "p", "p_adjusted", "statistic", "log_p"]
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*columns, "log_p_adjusted"])


def tree_dict(tree: TreeRecord) -> dict[str, Any]:
    """Return the tree as strict JSON values."""
    tree = without_unused_levels(tree)
    wording = Wording(tree)
    values = {
        "method": "firm" if isinstance(tree, FirmRecord) else "model",
        "title": tree_title(tree),
        "formula": tree.formula,
        "classes": tree.classes,
        "nodes": [_node_dict(tree, node, wording) for node in tree.nodes],
        "variables": tree.variables,
    }
    if isinstance(tree, ModelTreeRecord) and (shared := tree.specification.shared):
        values["global_coefficients"] = global_table(tree)
        values["variance_components"] = component_table(shared)  # but no cluster's own effects
    return plain(
        values | {"sample": tree.sample, "notes": tree_notes(tree), "options": tree.options}
    )


def _node_dict(tree: TreeRecord, node: Node, wording: Wording) -> dict[str, Any]:
    shared = ("id", "parent", "children", "depth", "n", "stop_reason", "split", "tests")
    values = {name: getattr(node, name) for name in shared} | {"rule": wording.path(node)}
    if isinstance(tree, ModelTreeRecord):
        node, quoted = tree.node(node.id), leading(tree, quoted_estimates(tree, node))
        return values | {
            "events": node.events,
            "coefficients": node.coefficients,
            "std_errors": {row.term: row.std_error for row in node_estimates(tree, node)},
            "quoted": [
                dict(zip(_QUOTED, (q.term, q.scale, *q.values), strict=True)) for q in quoted
            ],
            "objective": node.objective,
        }
    node = tree.node(node.id)
    if node.outcome.counts is None:
        return values | {"mean": node.outcome.mean, "sd": node.outcome.sd}
    return values | {"counts": node.outcome.counts, "class": predicted_class(tree, node)}
