"""How much of a tree's gain in fit each variable brings."""

import numpy as np
import pandas as pd

from fissure.tree.pruning import split_gain
from fissure.tree.records import TreeRecord


def importance_table(tree: TreeRecord) -> pd.DataFrame:
    """Return each variable's share of the fall in lack of fit over all splits, largest first."""
    names = [variable.name for variable in tree.variables]
    reductions, n_splits = dict.fromkeys(names, 0.0), dict.fromkeys(names, 0)
    for node in tree.nodes:
        if node.split is not None:
            reductions[node.split.variable] += max(split_gain(tree, node.id), 0.0)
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
