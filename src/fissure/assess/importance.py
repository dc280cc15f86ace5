"""How much of a tree's gain in fit each variable brings."""

import numpy as np
import pandas as pd
from scipy import special

from fissure.tree.records import ModelTreeRecord, TreeRecord


def importance_table(tree: TreeRecord) -> pd.DataFrame:
    """Return each variable's share of the fall in lack of fit over all splits, largest first."""
    names = [variable.name for variable in tree.variables]
    reductions, n_splits = dict.fromkeys(names, 0.0), dict.fromkeys(names, 0)
    for node in tree.nodes:
        if node.split is not None:
            reductions[node.split.variable] += max(_reduction(tree, node.id), 0.0)
            n_splits[node.split.variable] += 1
    values = np.array(list(reductions.values()))
    table = pd.DataFrame(
        {
            "variable": names,
            "importance": values / (values.sum() or 1.0),
            "reduction": values,
            "n_splits": list(n_splits.values()),
        }
    )
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def _reduction(tree: TreeRecord, node_id: int) -> float:
    """Return the fall in the objective, the sum of squares or the multinomial deviance."""
    if isinstance(tree, ModelTreeRecord):
        parent = tree.node(node_id)
        fits = [tree.node(child).fit for child in parent.children]
        return parent.fit.objective - tree.model.split_objective(parent.fit, fits)
    node = tree.node(node_id)
    children = [tree.node(child) for child in node.children]
    outcomes = [child.outcome for child in children]
    sizes = np.array([child.n for child in children], dtype=np.float64)
    if node.outcome.counts is None:
        means = np.array([outcome.mean for outcome in outcomes])
        return float(sizes @ (means - np.average(means, weights=sizes)) ** 2)
    counts = np.array([outcome.counts for outcome in outcomes])
    expected = np.outer(sizes, counts.sum(axis=0)) / sizes.sum()
    return float(2 * special.rel_entr(counts, expected).sum())
