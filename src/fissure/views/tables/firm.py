"""What only a FIRM tree reports: where missing values went, and the cases that it isolates."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fissure.firm.missingness import fill_values, floating_tests
from fissure.firm.refit import cases_of
from fissure.tree.records import FirmNode, FirmRecord
from fissure.views.text.conditions import Wording

_INFORMATIVE = ("alone", "low", "high")


def missingness_table(
    tree: FirmRecord, nodes: Sequence[FirmNode], frame: pd.DataFrame | None
) -> pd.DataFrame:
    """Return a row for each node and each ordered predictor that has missing values in it."""
    wording, rows, fills = Wording(tree), [], []
    for node in nodes:
        values = fill_values(tree, node, frame)
        for name, test in floating_tests(node).items():
            variable, fill, place = tree.variable(name), values.get(name), test.missingness
            group = wording.group(variable, next(group for group in test.groups if None in group))
            rows.append((node.id, name, place, place in _INFORMATIVE, group, math.exp(test.log_p)))
            is_date = variable.is_date and fill is not None
            fills.append(pd.Timestamp(fill, unit="s") if is_date else fill)
    columns = ["node", "variable", "position", "informative", "group", "p"]
    return pd.DataFrame(rows, columns=columns).assign(fill=pd.Series(fills, dtype=object))


def isolated_table(tree: FirmRecord, frame: pd.DataFrame, max_size: float) -> pd.DataFrame:
    """Return a row for each case in a small leaf, with what its parent would have predicted."""
    wording, cases = Wording(tree), cases_of(tree, frame)
    small = {leaf.id: leaf for leaf in tree.leaves if leaf.parent and leaf.n <= max_size}
    rules = {leaf.id: wording.path(leaf) for leaf in small.values()}
    chosen, rows = np.flatnonzero(np.isin(cases.stops, list(small))), []
    for node_id, y in zip(cases.stops[chosen].tolist(), cases.y[chosen].tolist(), strict=True):
        leaf = small[node_id]
        parent = tree.node(leaf.parent or 1)
        assert parent.split is not None
        if tree.classes and parent.outcome.counts:
            comparison = (tree.classes[y], parent.outcome.counts[y] / parent.n)
        else:
            comparison = (y, parent.outcome.mean)
        p = math.exp(parent.split.log_p_adjusted)
        rows.append((node_id, leaf.n, *comparison, parent.split.variable, p, rules[node_id]))
    expected = "parent_share" if tree.classes else "parent_mean"
    columns = ["node", "n", "response", expected, "variable", "p_adjusted", "rule"]
    table = pd.DataFrame(rows, index=cases.rows.index[chosen], columns=columns)
    return table.sort_values("node", kind="stable")
