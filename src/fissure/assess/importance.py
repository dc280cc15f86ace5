"""How much of a tree's gain in fit each variable brings."""

import numpy as np
import pandas as pd

from fissure.tree.pruning import split_gain
from fissure.tree.records import TreeRecord


def importance_table(tree: TreeRecord) -> pd.DataFrame:
    """Return each variable's share of the fall in lack of fit over all splits, largest first."""
    names = [variable.name for variable in tree.variables]
    reductions, n_splits = np.zeros(len(names)), np.zeros(len(names), np.int64)
    for node in tree.nodes:
        if node.split is not None:
            reductions[names.index(node.split.variable)] += max(split_gain(tree, node.id), 0.0)
            n_splits[names.index(node.split.variable)] += 1
    table = pd.DataFrame({"variable": names, "importance": reductions / (reductions.sum() or 1.0)})
    table = table.assign(reduction=reductions, n_splits=n_splits)
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
