"""A tree as rules: exact words for people, and the same conditions as plain values for programs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from fissure.tree.conditions import Condition, stopping_conditions
from fissure.tree.prediction import predicted_class
from fissure.tree.records import ModelTreeRecord, Node, TreeRecord
from fissure.views.export.values import exact_moment, listed_levels
from fissure.views.text.conditions import EVERY_DIGIT, Wording


def rules_table(tree: TreeRecord) -> pd.DataFrame:
    """Return a row for each node where a row can stop. Every possible row meets one rule.

    The leaves come first, and then the remainder rules of inner nodes.
    """
    wording = Wording(tree, EVERY_DIGIT)
    rows = []
    for node_id, conditions in stopping_conditions(tree).items():
        node = tree.node(node_id)
        if node.children and tree.unseen == "error":
            continue
        rows.append(
            {
                "node": node_id,
                "is_leaf": not node.children,
                "rule": _words(conditions, wording),
                "n": _n_stopping(tree, node),
                **_prediction(tree, node),
                "conditions": [_plain_condition(condition) for condition in conditions],
            }
        )
    return pd.DataFrame(sorted(rows, key=lambda row: not row["is_leaf"]))


def _n_stopping(tree: TreeRecord, node: Node) -> float:
    """Count the cases of a node that went on to none of its children."""
    passed_on = sum(tree.node(child).n for child in node.children)
    return 0 if math.isclose(node.n, passed_on) else node.n - passed_on


def _prediction(tree: TreeRecord, node: Node) -> dict[str, Any]:
    if isinstance(tree, ModelTreeRecord):
        return {}
    node = tree.node(node.id)
    return {"prediction": predicted_class(tree, node) if tree.classes else node.outcome.mean}


def _words(conditions: Sequence[Condition], wording: Wording) -> str:
    parts = [_condition_words(condition, wording) for condition in conditions]
    parts = [part for part in parts if part != "all"]
    if len(parts) > 1:
        parts = [f"({part})" if " or " in part else part for part in parts]
    return " and ".join(parts) or "all"


def _condition_words(condition: Condition, wording: Wording) -> str:
    if not condition.unseen:
        return wording.condition(condition)
    # A group reads better by its own labels than by all the others.
    known, new = replace(condition, unseen=False), f"{condition.variable.name} is new"
    return new if known.is_empty else f"{wording.condition(known)} or {new}"


def _plain_condition(condition: Condition) -> dict[str, Any]:
    """Return the variable, whether missing passes, and what a value that is present must meet."""
    variable = condition.variable
    plain: dict[str, Any] = {"variable": variable.name}
    if condition.interval is None:
        plain["not_in" if condition.unseen else "in"] = listed_levels(condition)
    else:
        for key, end in zip(("above", "up_to"), condition.interval, strict=True):
            if math.isfinite(end):
                plain[key] = exact_moment(end) if variable.is_date else end
    return plain | {"missing": condition.missing}
