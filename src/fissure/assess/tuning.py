"""Grow a tree's call again with other options: below one node, or at each of several levels."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from fissure.assess.growers import GrowerFactory, with_options
from fissure.assess.resampling import Cases
from fissure.assess.validation import validate_tree
from fissure.tree.records import FirmRecord, TreeRecord


def level_option(tree: TreeRecord) -> str:
    """Name the option that a split's adjusted p-value must pass."""
    return "alpha_split" if isinstance(tree, FirmRecord) else "alpha"


def branch_options(tree: TreeRecord, node_id: int, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options under which a node's rows, taken as a root, grow as part of the tree."""
    node, own = tree.node(node_id), {**tree.options, **given}
    share, level = node.n / tree.nodes[0].n, level_option(tree)
    changes: dict[str, Any] = {
        name: own[name] for name in ("min_child_size", "min_node_size") if name in own
    }
    changes |= given
    if isinstance(tree, FirmRecord):  # priors change no split, and forced ones count other nodes
        changes |= {name: None for name in ("force", "priors") if own.get(name)}
    if own.get("alpha_by_share"):
        changes[level] = own[level] * share
    if own.get("min_effect"):  # a node's share of the deviance is about its share of the cases
        changes["min_effect"] = min(own["min_effect"] / share, 1.0)
    if own.get("max_depth") is not None:
        changes["max_depth"] = max(own["max_depth"] - node.depth, 0)
    if own.get("max_leaves") is not None:
        elsewhere = len(tree.leaves) - sum(not n.children for n in tree.descend(node_id))
        changes["max_leaves"] = max(own["max_leaves"] - elsewhere, 1)
    return changes


def level_losses(
    tree: TreeRecord,
    factory: GrowerFactory,
    frame: pd.DataFrame,
    cases: Cases,
    levels: Sequence[float],
    **how: Any,
) -> dict[float, float]:
    """Return each level's cross-validated loss, all on the same folds."""
    losses = {}
    for level in levels:
        grower = with_options(factory, {level_option(tree): level})(frame)
        loss = validate_tree(tree, grower, frame, cases, holdout=None, **how).losses[0].tree
        losses[float(level)] = math.inf if math.isnan(loss) else loss
    return losses
