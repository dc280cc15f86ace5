"""Grow a tree's call again with other options: below one node, or at each of several levels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fissure.assess.edits import grafted, rows_through
from fissure.assess.growers import TreeCall
from fissure.assess.resampling import weights_of
from fissure.assess.validation import validate_tree
from fissure.errors import FissureError, FitError
from fissure.tree.records import FirmRecord, Training, TreeRecord
from fissure.tree.selection import level_option
from fissure.tree.variances import with_variances


def regrown(
    tree: TreeRecord, own: Training, call: TreeCall, node_id: int, given: Mapping[str, Any]
) -> TreeRecord:
    """Return the tree with the search run afresh below a node, under the options `given`."""
    grower = call.with_options(_branch_options(tree, node_id, given)).engine(own.frame)
    choosing = ~own.used if tree.honest else own.used
    try:
        branch = grower.grow(weights_of(grower, choosing & rows_through(tree, own.frame, node_id)))
    except FissureError as error:
        raise FitError(f"Node {node_id} cannot be regrown. {error}") from error
    return grafted(tree, own, call, node_id, branch, given)


def _branch_options(tree: TreeRecord, node_id: int, given: Mapping[str, Any]) -> dict[str, Any]:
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


def at_best_level(
    tree: TreeRecord, own: Training, call: TreeCall, levels: Sequence[float], folds: int, **how: Any
) -> tuple[TreeRecord, TreeCall]:
    """Return the tree and call at the first level of least loss. All have the same folds."""
    name, losses = level_option(tree), {}
    for level in levels:
        grower = call.with_options({name: level}).grower(own.frame)
        found = validate_tree(tree, grower, own.frame, folds, None, **how).losses[0]
        losses[float(level)] = math.inf if math.isnan(found.tree) else found.tree
    best = min(losses, key=losses.__getitem__)
    call = call.with_options({name: best})
    grown = call.grower(own.frame).grow()
    note = f"{name} = {best:g} was chosen by {folds}-fold cross-validation."
    grown = replace(
        grown,
        sample=replace(tree.sample, notes=(*tree.sample.notes, note)),
        options={**tree.options, **grown.options, "level_losses": list(map(list, losses.items()))},
    )
    return (grown if isinstance(grown, FirmRecord) else with_variances(grown, own.rows)), call
