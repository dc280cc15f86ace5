"""Number the nodes of a tree, and remove splits from it by a rule that the engine supplies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, cast

import numpy as np
from scipy import special

from fissure.tree.records import AnyNode, ModelNode, ModelTreeRecord, Path, Record, TreeRecord


def prune_nodes(
    nodes: Sequence[AnyNode], is_weak: Callable[[AnyNode], bool], *, keep_hidden: bool = True
) -> tuple[AnyNode, ...]:
    """Work upwards and collapse each weak split. Ids stay, and a collapsed node keeps its tests.

    With `keep_hidden`, a split stays if one below it does, and `is_weak` is not asked about it.
    """
    staying: set[int] = set()
    for node in reversed(nodes):
        hides_one = keep_hidden and not staying.isdisjoint(node.children)
        if node.children and (hides_one or not is_weak(node)):
            staying.add(node.id)
    reachable, kept = {nodes[0].id}, []
    for node in nodes:
        if node.id not in reachable:
            continue
        if node.children and node.id not in staying:
            node = replace(node, children=(), split=None, stop_reason="pruned")
        reachable.update(node.children)
        kept.append(node)
    return tuple(kept)


def unsplit(tree: Record) -> Record:
    """Return the tree's root alone."""
    root: Any = replace(tree.nodes[0], children=(), split=None, stop_reason="pruned")
    return replace(tree, nodes=(root,)) if tree.nodes[0].children else tree


def numbered(fields: Mapping[Path, Mapping[str, Any]]) -> tuple[ModelNode, ...]:
    """Return nodes with ids in depth-first order, given their other fields by their paths."""
    ids = {path: number for number, path in enumerate(sorted(fields), 1)}
    children: dict[Path, list[int]] = {path: [] for path in ids}
    for path in list(ids)[1:]:
        children[path[:-1]].append(ids[path])
    return tuple(
        ModelNode(
            id=ids[path],
            parent=ids[path[:-1]] if path else None,
            children=tuple(children[path]),
            depth=len(path),
            **fields[path],
        )
        for path in ids
    )


def number_depth_first(nodes: Sequence[AnyNode]) -> tuple[AnyNode, ...]:
    """Number the nodes from 1 so that each precedes its children, left child first."""
    by_id = {node.id: node for node in nodes}
    new_ids: dict[int, int] = {}
    waiting = [nodes[0].id]
    while waiting:
        old_id = waiting.pop()
        new_ids[old_id] = len(new_ids) + 1
        waiting += reversed(by_id[old_id].children)
    return tuple(
        replace(
            node,
            id=new_ids[node.id],
            parent=None if node.parent is None else new_ids[node.parent],
            children=tuple(new_ids[child] for child in node.children),
        )
        for node in map(by_id.__getitem__, new_ids)
    )


def split_gain(tree: TreeRecord, node_id: int) -> float:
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


def limit_leaves(tree: Record, max_leaves: int | None) -> Record:
    """Return the subtree, from the root down, that gains most with at most `max_leaves` leaves.

    It is exact (Bohanec and Bratko, 1994), so a weak split stays if it leads to strong ones. A
    split is kept or undone whole. Ids stay.
    """
    if max_leaves is None or len(tree.leaves) <= max_leaves:
        return tree
    # For each node and each number of leaves below it: the greatest gain, and the nodes split.
    best: dict[int, dict[int, tuple[float, tuple[int, ...]]]] = {}
    for node in reversed(tree.nodes):
        gain = max(split_gain(cast(TreeRecord, tree), node.id), 0.0) if node.children else 0.0
        options = {0: (gain, (node.id,))} if node.children else {}
        for child in node.children:
            before, options, below = options, {}, best.pop(child)
            for (n, (gain, ids)), (m, (more, others)) in product(before.items(), below.items()):
                if n + m <= max_leaves and gain + more > options.get(n + m, (-1.0,))[0]:
                    options[n + m] = gain + more, ids + others
        best[node.id] = {1: (0.0, ()), **options}
    kept = set(max(best[tree.nodes[0].id].values(), key=lambda option: option[0])[1])
    return replace(tree, nodes=prune_nodes(tree.nodes, lambda node: node.id not in kept))
