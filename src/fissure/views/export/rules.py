"""A tree as rules: exact words for people, and the same conditions as plain values for programs."""

import math
from typing import Any

import pandas as pd

from fissure.tree.conditions import Condition
from fissure.tree.records import FirmRecord, TreeRecord
from fissure.views.export.values import exact_moment, listed_levels, outcome_of, stops
from fissure.views.text.conditions import EVERY_DIGIT, Wording


def rules_table(tree: TreeRecord) -> pd.DataFrame:
    """Return a row for each node where a row can stop. Every possible row meets one rule.

    The leaves come first, and then the remainder rules of inner nodes.
    """
    wording, rows = Wording(tree, EVERY_DIGIT), []
    for node, conditions in sorted(stops(tree), key=lambda stop: bool(stop[0].children)):
        passed_on = sum(tree.node(child).n for child in node.children)
        row = {"node": node.id, "is_leaf": not node.children, "rule": wording.rule(conditions)}
        row["n"] = 0 if math.isclose(node.n, passed_on) else node.n - passed_on
        if isinstance(tree, FirmRecord):
            row["prediction"] = outcome_of(tree, tree.node(node.id))
        rows.append(row | {"conditions": list(map(_plain_condition, conditions))})
    return pd.DataFrame(rows)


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
