"""Follow a grown tree with rows in memory: find a node's cases, or estimate every node afresh."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fissure.data.binning import bin_codes
from fissure.data.encoding import encode, factorize
from fissure.data.sample import response_values, select_rows
from fissure.data.sources import Memory
from fissure.data.table import require_columns
from fissure.data.types import ColumnType, Numeric, Ordinal, Variable
from fissure.errors import DataError
from fissure.firm.estimates import Rows, mean_variance, with_design_variances, with_priors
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
    units: Ints | None  # clusters or bins in time, if the tree allows for either

    def through(self, tree: FirmRecord, node_id: int) -> "Cases":
        """Return those that pass through a node."""
        inside = np.isin(self.stops, [node.id for node in tree.descend(node_id)])
        units = None if self.units is None else self.units[inside]
        return Cases(
            self.rows[inside], self.y[inside], self.weights[inside], self.stops[inside], units
        )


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
    units = None
    if (cluster := tree.options.get("cluster")) in frame.columns:
        units = factorize(rows[cluster])[0]
    elif (time := tree.options.get("serial_along")) and time in frame.columns:
        units = categories_of(tree.variable(time), rows)
    return Cases(rows, y, np.ones(len(rows)) if weights is None else weights, stops, units)


def categories_of(variable: Variable, rows: pd.DataFrame) -> Ints:
    """Return each row's level or bin from 1, or 0 for missing."""
    values = encode(variable, rows[variable.name])
    if variable.kind == "numeric":
        return bin_codes(values, variable.cutpoints or ())
    return np.maximum(values + 1, 0)


def reestimate(
    tree: FirmRecord, y: Array, weights: Floats, stops: Ints, units: Ints | None = None
) -> FirmRecord:
    """Return the tree with every node's size and estimates taken from rows that end in `stops`.

    Splits and tests stay, but a split is undone if one of its children gets no rows. Ids stay too.
    `units` has each row's cluster or, without those, its place in time.
    """
    reaching, n_classes = rows_by_node(tree, stops), len(tree.classes or ())
    is_sampling = tree.options.get("weight_type") == "sampling"
    weights = weights / weights.mean() if is_sampling else weights

    def has_empty_child(node: FirmNode) -> bool:
        return not all(reaching[child].size for child in node.children)

    def estimated(node: FirmNode) -> FirmNode:
        values, own = y[reaching[node.id]], weights[reaching[node.id]]
        weight = float(own.sum())
        size, variance = values.size if is_sampling else whole_if_possible(weight), None
        if n_classes:
            counts = np.bincount(values, own, n_classes) * (size / weight)
            outcome = Outcome(counts=tuple(map(whole_if_possible, counts)))
        else:
            mean = float(np.clip(own @ values / weight, values.min(), values.max()))
            spread = math.sqrt(own @ (values - mean) ** 2 / weight)
            sd = spread * math.sqrt(size / (size - 1)) if size > 1 else None
            outcome = Outcome(mean=mean, sd=sd)
            if spread and tree.options.get("std_errors") == "sandwich":
                third = float(own @ ((values - mean) / spread) ** 3) / weight
                variance = mean_variance(size, spread, 1.0, third)
        node = replace(node, n=size, outcome=outcome, variance=variance, children_variance=None)
        return replace(node, weight=weight if is_sampling else None)

    nodes = prune_nodes(tree.nodes, has_empty_child, keep_hidden=False)
    tree = replace(tree, nodes=tuple(map(estimated, nodes)))
    serial = [node.id for node in nodes if units is not None and tree.options.get("serial_along")]
    rows = Memory(Rows(stops, y, weights, units))
    return with_priors(with_design_variances(tree, rows, lambda part: part, serial))
