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
from fissure.firm.survey import response_values, select_rows
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.tree.records import (
    FirmRecord,
    Outcome,
    whole_if_possible,
)
from fissure.tree.routing import apply_tree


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


def refit(tree: FirmRecord, frame: pd.DataFrame) -> FirmRecord:
    """Return the tree with every node's size and outcome taken from other rows.

    Splits and tests stay, but a split is undone if one of its children gets no rows. Ids stay too.
    """
    cases = cases_of(tree, frame)
    if not cases.y.size:
        raise DataError("No row has a response and a weight. Pass rows that have.")
    order = np.argsort(cases.stops, kind="stable")
    ids, starts = np.unique(cases.stops[order], return_index=True)
    reaching = dict(zip(ids.tolist(), np.split(order, starts[1:]), strict=True))
    for node in reversed(tree.nodes):
        if below := [reaching[at] for at in (node.id, *node.children) if at in reaching]:
            reaching[node.id] = np.concatenate(below)
    nodes, reachable = [], {1}
    for node in tree.nodes:
        if node.id not in reachable:
            continue
        if not all(child in reaching for child in node.children):
            node = replace(node, children=(), split=None, stop_reason="pruned")
        reachable.update(node.children)
        y, weights = cases.y[reaching[node.id]], cases.weights[reaching[node.id]]
        size = whole_if_possible(weights.sum())
        nodes.append(replace(node, n=size, outcome=_outcome(y, weights, len(tree.classes or ()))))
    return replace(tree, nodes=tuple(nodes))


def _outcome(y: Array, weights: Floats, n_classes: int) -> Outcome:
    if n_classes:
        return Outcome(counts=tuple(map(whole_if_possible, np.bincount(y, weights, n_classes))))
    size, mean = weights.sum(), float(np.clip(np.average(y, weights=weights), y.min(), y.max()))
    sd = math.sqrt(weights @ (y - mean) ** 2 / (size - 1)) if size > 1 else None
    return Outcome(mean=mean, sd=sd)
