"""The exact conditions under which a row reaches a node, with one condition a variable."""

import math
from dataclasses import dataclass, replace

from fissure.data.types import Label, Variable
from fissure.tree.records import Node, TreeRecord
from fissure.tree.routing import Route, route


@dataclass(frozen=True, slots=True, kw_only=True)
class Condition:
    """A set of values of one variable."""

    variable: Variable
    interval: tuple[float, float] | None = None  # if numeric: (lower, upper], or None for no number
    levels: tuple[Label, ...] = ()  # otherwise, in the variable's order
    missing: bool = False  # an ordinal variable's floating level goes with the missing values
    unseen: bool = False  # whether it holds every label that is not among the variable's levels

    @property
    def is_empty(self) -> bool:
        """Whether no value meets it."""
        return not (self.interval or self.levels or self.missing or self.unseen)

    def intersect(self, other: "Condition") -> "Condition":
        """Return the values that meet both conditions."""
        interval = None
        if self.interval and other.interval:
            lower = max(self.interval[0], other.interval[0])
            upper = min(self.interval[1], other.interval[1])
            interval = (lower, upper) if lower < upper else None
        shared = set(other.levels)
        return replace(
            self,
            interval=interval,
            levels=tuple(level for level in self.levels if level in shared),
            missing=self.missing and other.missing,
            unseen=self.unseen and other.unseen,
        )


def branch_condition(way: Route, target: int) -> Condition:
    """Return the values that a route sends to `target`."""
    variable, missing = way.variable, way.missing == target
    if variable.kind != "numeric":
        levels = tuple(
            v for v, to in zip(variable.levels, way.targets, strict=True) if to == target
        )
        return Condition(
            variable=variable, levels=levels, missing=missing, unseen=way.unseen == target
        )
    interval = None
    if target in way.targets:
        ends, index = (-math.inf, *way.cuts, math.inf), way.targets.index(target)
        interval = (ends[index], ends[index + 1])
    return Condition(variable=variable, interval=interval, missing=missing)


def stopping_conditions(tree: TreeRecord) -> dict[int, tuple[Condition, ...]]:
    """Return, in id order, the conditions of every node where a row can stop.

    Those are the leaves and, where an unseen value stops a row, the inner nodes. Every possible
    row meets all the conditions of exactly one of them.
    """
    reaching: dict[int, dict[str, Condition]] = {1: {}}
    stopping = {}
    for node in tree.nodes:
        so_far = reaching.pop(node.id)
        if node.split is None:
            stopping[node.id] = tuple(so_far.values())
            continue
        way, name = route(tree, node), node.split.variable
        for target in (*node.children, node.id):
            condition = branch_condition(way, target)
            if name in so_far:
                condition = so_far[name].intersect(condition)
            if target != node.id:
                reaching[target] = so_far | {name: condition}
            elif not condition.is_empty:
                stopping[node.id] = tuple((so_far | {name: condition}).values())
    return stopping


def seen_condition(tree: TreeRecord, node: Node) -> Condition:
    """Return the branch that leads to a node, without the values that training never sent there.

    This is the short form for people. It does not say where every new row goes.
    """
    assert node.parent is not None
    parent = tree.node(node.parent)
    assert parent.split is not None
    condition = branch_condition(route(tree, parent, "stop"), node.id)
    if parent.split.groups is None or condition.variable.kind == "numeric":
        return condition
    seen = set(parent.split.groups[parent.children.index(node.id)])
    return replace(condition, levels=tuple(level for level in condition.levels if level in seen))


def seen_conditions(tree: TreeRecord, node: Node) -> tuple[Condition, ...]:
    """Return `seen_condition` along the path from the root, joined by variable."""
    path = []
    while node.parent is not None:
        path.append(seen_condition(tree, node))
        node = tree.node(node.parent)
    joined: dict[str, Condition] = {}
    for condition in reversed(path):
        name = condition.variable.name
        joined[name] = joined[name].intersect(condition) if name in joined else condition
    return tuple(joined.values())
