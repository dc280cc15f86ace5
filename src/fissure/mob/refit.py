"""Take a grown tree to rows: encode them, send them down it, and fit its nodes to them."""

from dataclasses import replace

import pandas as pd

from fissure.errors import FitError
from fissure.inference.dependence import cluster_codes
from fissure.mob.covariance import reported_fit
from fissure.mob.rows import NodeRows, root_rows
from fissure.models.inputs import new_data
from fissure.runtime.arrays import Ints
from fissure.tree.records import ModelNode, ModelTreeRecord, whole_if_possible
from fissure.tree.routing import apply_tree, rows_by_node


def rows_of(tree: ModelTreeRecord, frame: pd.DataFrame) -> NodeRows:
    """Encode complete rows, such as `Training.rows`, as the tree's own were."""
    data = new_data(tree.specification, frame, with_response=True)
    return root_rows(data, cluster_codes(frame, tree.options.get("cluster")))


def positions_by_node(tree: ModelTreeRecord, frame: pd.DataFrame) -> dict[int, Ints]:
    """Return the positions of the rows that pass through each node, in increasing order."""
    return rows_by_node(tree, apply_tree(tree, frame, "largest"))


def refit(tree: ModelTreeRecord, frame: pd.DataFrame) -> ModelTreeRecord:
    """Do as `refit_nodes` with the complete rows of a table."""
    return refit_nodes(tree, rows_of(tree, frame), apply_tree(tree, frame, "largest"))


def refit_nodes(tree: ModelTreeRecord, rows: NodeRows, leaves: Ints) -> ModelTreeRecord:
    """Return the tree with every node's size and fit taken from other rows, in these `leaves`.

    Splits and tests stay. A split is undone if one of its children gets no rows or cannot be
    fitted to them, and `FitError` is raised if the root cannot. Ids stay, so they may have gaps.
    """
    model, reaching = tree.model, rows_by_node(tree, leaves)

    def refitted(node: ModelNode) -> ModelNode:
        if not len(reaching[node.id]):
            raise FitError(f"No row reaches node {node.id}. Pass more rows.")
        own = rows.take(reaching[node.id])
        start = None if node.fit.separated else node.fit
        fit = model.fit(own.data, start)
        if tree.options.get("std_errors") != "sandwich":
            fit = reported_fit(model, own, fit)
        reason = node.stop_reason
        if reason == "separation":
            reason = "separation_in_search"
        if fit.separated and not node.children and tree.options.get("separation") == "stop":
            reason = "separation"
        return replace(node, n=whole_if_possible(own.size), fit=fit, stop_reason=reason)

    nodes, waiting = [], [refitted(tree.nodes[0])]
    while waiting:
        node = waiting.pop()
        try:
            waiting += [refitted(tree.node(child)) for child in node.children]
        except FitError:
            node = replace(node, children=(), split=None, stop_reason="pruned")
        nodes.append(node)
    return replace(tree, nodes=tuple(sorted(nodes, key=lambda node: node.id)))
