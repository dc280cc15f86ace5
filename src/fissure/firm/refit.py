"""Follow a grown tree with rows in memory: find a node's cases, or estimate every node afresh."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fissure.data.encoding import encode
from fissure.data.table import require_columns
from fissure.data.types import ColumnType, Numeric, Ordinal
from fissure.errors import DataError
from fissure.firm.coding import response_values, select_rows
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.tree.pruning import prune_nodes
from fissure.tree.records import FirmNode, FirmRecord, Outcome, whole_if_possible
from fissure.tree.routing import apply_tree, rows_by_node


class Cases(NamedTuple):
    """The rows of a table that have a response and a weight, and where they stop in a tree."""

    rows: pd.DataFrame
    y: Array  # numbers, or the codes of classes
    weights: Floats
    stops: Ints

    def through(self, tree: FirmRecord, node_id: int) -> "Cases":
        """Return those that pass through a node."""
        inside = np.isin(self.stops, [node.id for node in tree.descend(node_id)])
        return Cases(self.rows[inside], self.y[inside], self.weights[inside], self.stops[inside])


def cases_of(tree: FirmRecord, frame: pd.DataFrame) -> Cases:
    """Read a table as the tree's training rows were read. Absent weights count as 1."""
    target, variable = tree.target, tree.target.variable
    require_columns(frame.columns, target.response.columns)
    column = tree.options.get("weights")
    kind: ColumnType = Ordinal(floating=variable.floating)
    if variable.kind == "numeric":
        kind = Numeric(text_is_missing=variable.text_is_missing)
    keep, _, weights = select_rows(
        frame, target.response, column if column in frame.columns else None, {variable.name: kind}
    )
    response = response_values(target.response, frame, keep)[keep]
    rows, y = frame[keep], encode(variable, response)
    if variable.kind != "numeric" and (y < 0).any():
        raise DataError(
            f"The response {variable.name!r} contains {response.tolist()[(y < 0).argmax()]!r}, "
            "which is none of the tree's classes. Leave those rows out."
        )
    stops = apply_tree(tree, rows, "largest" if tree.unseen == "largest" else "stop")
    return Cases(rows, y, np.ones(len(rows)) if weights is None else weights, stops)


def reestimate(tree: FirmRecord, y: Array, weights: Floats, stops: Ints) -> FirmRecord:
    """Return the tree with every node's size and outcome taken from rows that end in `stops`.

    Splits and tests stay, but a split is undone if one of its children gets no rows. Ids stay too.
    """
    reaching, n_classes = rows_by_node(tree, stops), len(tree.classes or ())

    def has_empty_child(node: FirmNode) -> bool:
        return not all(reaching[child].size for child in node.children)

    def estimated(node: FirmNode) -> FirmNode:
        rows = reaching[node.id]
        size = whole_if_possible(weights[rows].sum())
        return replace(node, n=size, outcome=_outcome(y[rows], weights[rows], n_classes))

    nodes = prune_nodes(tree.nodes, has_empty_child, keep_hidden=False)
    return replace(tree, nodes=tuple(map(estimated, nodes)))


def _outcome(y: Array, weights: Floats, n_classes: int) -> Outcome:
    if n_classes:
        return Outcome(counts=tuple(map(whole_if_possible, np.bincount(y, weights, n_classes))))
    size, mean = weights.sum(), float(np.clip(np.average(y, weights=weights), y.min(), y.max()))
    sd = math.sqrt(weights @ (y - mean) ** 2 / (size - 1)) if size > 1 else None
    return Outcome(mean=mean, sd=sd)
