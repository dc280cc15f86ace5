"""Predict from the node where each row stops."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fissure.data.types import Label, Variable, label_array
from fissure.errors import OptionError
from fissure.models.base import ModelData
from fissure.models.inputs import input_variables, new_data
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.runtime.options import check_choice
from fissure.tree.moments import reported_fit
from fissure.tree.records import (
    FirmNode,
    FirmRecord,
    ModelTreeRecord,
    TreeRecord,
    Unseen,
)
from fissure.tree.routing import apply_tree, rows_by_stop, split_variables


def prediction_kinds(tree: TreeRecord) -> tuple[str, ...]:
    """Return what the tree can predict, the default first."""
    if isinstance(tree, ModelTreeRecord):
        return tree.model.prediction_kinds
    return ("class", "proba") if tree.classes else ("mean",)


def predict(
    tree: TreeRecord,
    frame: pd.DataFrame,
    kind: str | None = None,
    at: Any = None,
    unseen: Unseen | None = None,
    stops: Ints | None = None,
) -> Array:
    """Return one of `prediction_kinds` for each row. Pass `stops` if they are routed already."""
    kinds = prediction_kinds(tree)
    if not kinds:
        raise OptionError(
            "This tree's model cannot predict by itself. Pass function= to predict and, for a "
            "saved tree, model= to fs.load."
        )
    kind = kind or kinds[0]
    check_choice("kind", kind, kinds)
    try:
        points = None if at is None else np.array(at, dtype=np.float64).ravel()
    except (TypeError, ValueError):
        raise OptionError(f"at is {at!r}. Give a number or a list of numbers.") from None
    stops = apply_tree(tree, frame, unseen) if stops is None else stops
    data = None
    if isinstance(tree, ModelTreeRecord):
        data = new_data(tree.specification, frame, with_response=tree.model.needs_response(kind))
    return predict_encoded(tree, data, stops, kind, points)


def predict_encoded(
    tree: TreeRecord, data: ModelData | None, stops: Ints, kind: str, at: Floats | None = None
) -> Array:
    """Do as `predict` for rows that are encoded and routed. A FIRM tree needs no `data`."""
    if isinstance(tree, ModelTreeRecord):
        assert data is not None
        # A leaf's rows are gathered from a block that fits the cache, not from the whole table.
        size = max(2**16, 2**11 * len(tree.nodes))
        blocks = [slice(start, start + size) for start in range(0, max(len(stops), 1), size)]
        parts = [_predict_with_models(tree, data.take(b), kind, at, stops[b]) for b in blocks]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
    positions = np.zeros(tree.nodes[-1].id + 1, dtype=np.intp)
    positions[[node.id for node in tree.nodes]] = np.arange(len(tree.nodes))
    if kind == "class":
        by_node = label_array([predicted_class(tree, node) for node in tree.nodes])
    elif kind == "proba":
        by_node = np.array([predicted_shares(tree, node) for node in tree.nodes])
    else:
        by_node = np.array([node.outcome.mean for node in tree.nodes])
    return by_node.take(positions.take(stops), axis=0)


def inputs_of(tree: TreeRecord, kinds: Sequence[str]) -> tuple[list[str], list[Variable]]:
    """Return the columns that routing and some kinds of prediction read, and how to read them."""
    variables, responses = split_variables(tree), []
    if isinstance(tree, ModelTreeRecord) and kinds:
        # These come last, so that a column which is a number in the model is read as one.
        variables += input_variables(tree.specification)
        if any(map(tree.model.needs_response, kinds)):
            responses = tree.specification.response.columns
    return [*(variable.name for variable in variables), *responses], variables


def class_shares(node: FirmNode) -> Floats:
    """Return the share of each class in a node of a FIRM tree."""
    counts = np.array(node.outcome.counts, dtype=np.float64)
    return counts / counts.sum()


def predicted_shares(tree: FirmRecord, node: FirmNode) -> Floats:
    """Return the shares with `smoothing` more cases, divided as the root's, so that none is 0."""
    counts = np.array(node.outcome.counts, dtype=np.float64)
    counts += tree.options.get("smoothing", 0) * class_shares(tree.nodes[0])
    return counts / counts.sum()


def predicted_class(tree: FirmRecord, node: FirmNode) -> Label:
    """Return the first class of least expected cost, which by default is the most frequent."""
    counts, costs = np.array(node.outcome.counts), tree.target.costs
    counts = counts + tree.options.get("smoothing", 0) * class_shares(tree.nodes[0])
    best = np.argmax(counts) if costs is None else np.argmin(counts @ np.array(costs))
    return tree.target.variable.levels[best]


def _predict_with_models(
    tree: ModelTreeRecord, data: ModelData, kind: str, at: Floats | None, stops: Ints
) -> Array:
    model = tree.model
    groups = rows_by_stop(stops) or {1: np.arange(0)}
    fit_of = reported_fit if kind.endswith("_std_error") else lambda node: node.fit
    parts = [
        model.predict(fit_of(tree.node(i)), data.take(rows), kind, at) for i, rows in groups.items()
    ]
    dtype = np.result_type(*{part.dtype for part in parts})
    predictions = np.empty((len(stops), *parts[0].shape[1:]), dtype=dtype)
    for rows, part in zip(groups.values(), parts, strict=True):
        predictions[rows] = part
    return predictions


def log_likelihoods(tree: ModelTreeRecord, frame: pd.DataFrame) -> Floats:
    """Return each row's log-likelihood under its leaf of a model tree. NaN if it is incomplete."""
    data = new_data(tree.specification, frame, with_response=True)
    values = np.empty(len(frame))
    for leaf, rows in rows_by_stop(apply_tree(tree, frame)).items():
        values[rows] = tree.model.log_likelihoods(tree.node(leaf).fit, data.take(rows))
    return values
