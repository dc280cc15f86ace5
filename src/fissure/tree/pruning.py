"""Remove splits from a tree. The engines supply the rule."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fissure.tree.records import AnyNode, Record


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
