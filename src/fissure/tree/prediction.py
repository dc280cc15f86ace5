"""Predict from the node where each row stops."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fissure.data.types import Label, Variable
from fissure.errors import OptionError
from fissure.models.inputs import input_variables, new_data
from fissure.runtime.arrays import Array, Floats
from fissure.runtime.options import check_choice
from fissure.tree.records import Node, TreeRecord, Unseen
from fissure.tree.routing import Stops, node_ids, split_variables, stopping_rows


def prediction_kinds(tree: TreeRecord) -> tuple[str, ...]:
    """Return what the tree can predict, the default first."""
    if tree.specification is not None:
        return tree.specification.model.prediction_kinds
    return ("class", "proba") if tree.classes else ("mean",)


def predict(
    tree: TreeRecord,
    frame: pd.DataFrame,
    kind: str | None = None,
    at: Any = None,
    unseen: Unseen | None = None,
    stops: Stops | None = None,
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
    stops = list(stopping_rows(tree, frame, unseen)) if stops is None else stops
    if tree.specification is not None:
        return _predict_with_models(tree, frame, kind, points, stops)
    positions = np.zeros(tree.nodes[-1].id + 1, dtype=np.intp)
    positions[[node.id for node in tree.nodes]] = np.arange(len(tree.nodes))
    if kind == "class":
        by_node = label_array([predicted_class(tree, node) for node in tree.nodes])
    elif kind == "proba":
        by_node = np.array([class_shares(node) for node in tree.nodes])
    else:
        by_node = np.array([node.outcome.mean for node in tree.nodes if node.outcome])
    return by_node.take(positions.take(node_ids(stops, len(frame))), axis=0)


def inputs_of(tree: TreeRecord, kinds: Sequence[str]) -> tuple[list[str], list[Variable]]:
    """Return the columns that routing and some kinds of prediction read, and how to read them."""
    variables, responses = split_variables(tree), []
    if tree.specification is not None and kinds:
        # These come last, so that a column which is a number in the model is read as one.
        variables += input_variables(tree.specification)
        if any(map(tree.specification.model.needs_response, kinds)):
            responses = tree.specification.response.columns
    return [*(variable.name for variable in variables), *responses], variables


def class_shares(node: Node) -> Floats:
    """Return the share of each class in a node of a FIRM tree."""
    assert node.outcome is not None
    counts = np.array(node.outcome.counts, dtype=np.float64)
    return counts / counts.sum()


def predicted_class(tree: TreeRecord, node: Node) -> Label:
    """Return the first class of least expected cost, which by default is the most frequent."""
    assert tree.target is not None
    assert node.outcome is not None
    counts, costs = np.array(node.outcome.counts), tree.target.costs
    best = np.argmax(counts) if costs is None else np.argmin(counts @ np.array(costs))
    return tree.target.variable.levels[best]


def label_array(labels: list[Label]) -> Array:
    """Return labels as an array, without turning numbers into text."""
    kinds = set(map(type, labels))
    return np.array(labels, dtype=None if kinds <= {int, float} or kinds == {bool} else object)


def _predict_with_models(
    tree: TreeRecord, frame: pd.DataFrame, kind: str, at: Floats | None, stops: Stops
) -> Array:
    assert tree.specification is not None
    model = tree.specification.model
    data = new_data(tree.specification, frame, with_response=model.needs_response(kind))
    stops = stops or [(tree.nodes[0], np.arange(0))]
    parts = [model.predict(node.fit, data.take(rows), kind, at) for node, rows in stops if node.fit]
    dtype = np.result_type(*{part.dtype for part in parts})
    predictions = np.empty((len(frame), *parts[0].shape[1:]), dtype=dtype)
    for (_, rows), part in zip(stops, parts, strict=True):
        predictions[rows] = part
    return predictions


def log_likelihoods(tree: TreeRecord, frame: pd.DataFrame) -> Floats:
    """Return each row's log-likelihood under its leaf of a model tree. NaN if it is incomplete."""
    assert tree.specification is not None
    data = new_data(tree.specification, frame, with_response=True)
    values = np.empty(len(frame))
    for node, rows in stopping_rows(tree, frame):
        assert node.fit is not None
        values[rows] = tree.specification.model.log_likelihoods(node.fit, data.take(rows))
    return values
