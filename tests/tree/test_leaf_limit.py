"""`limit_leaves` against a search of every subtree."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from fissure.tree.pruning import limit_leaves, split_gain


def subtrees(tree, node_id):
    """Yield the leaves and the gain of every subtree."""
    yield 1, 0.0
    if children := tree.node(node_id).children:
        for parts in product(*(subtrees(tree, child) for child in children)):
            yield sum(n for n, _ in parts), split_gain(tree, node_id) + sum(g for _, g in parts)


@pytest.mark.parametrize("max_leaves", [1, 2, 3, 5, 8, 100])
def test_the_subtree_that_gains_most_is_kept(max_leaves):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.integers(0, 3, (3000, 3)), columns=list("abc"))
    data["y"] = data.a * (data.b > 0) + data.b * (data.c > 1) + random.normal(size=3000)
    tree = fs.firm_tree("y ~ a + b + c", data).record
    limited = limit_leaves(tree, max_leaves)
    assert len(tree.leaves) > 8
    assert len(limited.leaves) <= max_leaves
    gain = sum(split_gain(limited, node.id) for node in limited.nodes if node.children)
    assert gain == pytest.approx(max(g for n, g in subtrees(tree, 1) if n <= max_leaves))
