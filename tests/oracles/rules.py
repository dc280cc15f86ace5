"""Apply exported rules to rows, one value at a time."""

import pandas as pd


def meets(condition, value):
    if pd.isna(value):
        return condition["missing"]
    if "in" in condition:
        return value in condition["in"]
    if "not_in" in condition:
        return value not in condition["not_in"]
    read = pd.Timestamp if isinstance(value, pd.Timestamp) else float
    above = "above" not in condition or value > read(condition["above"])
    return above and ("up_to" not in condition or value <= read(condition["up_to"]))


def nodes_by_rules(rules, frame):
    """Return the node of the one rule that each row meets."""
    listed, nodes = list(zip(rules["node"], rules["conditions"], strict=True)), []
    for row in frame.to_dict("records"):
        (node,) = (n for n, rule in listed if all(meets(c, row[c["variable"]]) for c in rule))
        nodes.append(node)
    return nodes
