"""Which nodes of a tree are drawn, and where.

"Along" is the direction from the root to the leaves, and "across" the other one, so one layout
serves a tree that hangs down and one that lies sideways. Every subtree has a band of its own
across the picture, which is why no label or branch can meet another.
"""

import heapq
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fissure.tree.records import Node, TreeRecord

MOST_TIPS = 150  # drawn unless a depth is asked for
MOST_TIPS_ON_REQUEST = 1000
_TO_BUS, _TO_LABEL, _TO_CARD = 14.0, 11.0, 12.0


@dataclass(frozen=True)
class Outline:
    """The nodes that are drawn, parents first. A tip is one whose children are not."""

    nodes: tuple[Node, ...]
    opened: frozenset[int]

    @cached_property
    def tips(self) -> list[Node]:
        """The tips, from left to right."""
        return [node for node in self.nodes if node.id not in self.opened]

    def children(self, node: Node) -> tuple[int, ...]:
        """Return the ids of a node's children if they are drawn."""
        return node.children if node.id in self.opened else ()


def outline(tree: TreeRecord, top: int = 1, depth: int | None = None) -> Outline:
    """Open nodes down to `depth` below `top`, the largest first while there is room for more."""
    first = tree.node(top)
    room = (MOST_TIPS if depth is None else MOST_TIPS_ON_REQUEST) - 1
    opened, waiting = set(), [(-first.n, top)]
    while waiting:
        node = tree.node(heapq.heappop(waiting)[1])
        if 0 < len(node.children) <= room + 1 and node.depth - first.depth != depth:
            opened.add(node.id)
            room -= len(node.children) - 1
            for child in node.children:
                heapq.heappush(waiting, (-tree.node(child).n, child))
    nodes = (node for node in tree.descend(top) if node is first or node.parent in opened)
    return Outline(tuple(nodes), frozenset(opened))


def largest(nodes: Sequence[Node], most: int) -> list[Node]:
    """Return the `most` largest of some nodes, in their own order."""
    kept = {node.id for node in heapq.nlargest(most, nodes, key=lambda node: node.n)}
    return [node for node in nodes if node.id in kept]


class Needs(NamedTuple):
    """The room that a node takes."""

    breadth: float  # across, for its card or its branch's label, with the gap to its neighbours
    card: float  # along
    label: float  # along


class Place(NamedTuple):
    """Where a node goes. All but `centre` are distances along."""

    centre: float
    label: float  # where the label of the branch to it starts
    start: float  # of its card
    end: float
    bus: float  # where the branches to its children turn


class Layout(NamedTuple):
    """Where every node goes, and the room that they take together."""

    places: Mapping[int, Place]
    breadth: float
    length: float


def lay_out(shown: Outline, needs: Mapping[int, Needs], *, level_labels: bool) -> Layout:
    """Line up the tips, and put each parent between its children.

    With `level_labels`, a level's cards start only after all its labels, those of tips included.
    """
    centres, breadth = _across(shown, needs)
    places: dict[int, Place] = {}
    tips_from, label, gap = 0.0, 0.0, 0.0
    level = shown.nodes[:1]
    while level:
        inner = [node for node in level if node.id in shown.opened]
        tips_from = max(tips_from, *(label + needs[node.id].label + gap for node in level))
        above = level if level_labels else inner
        start = label + gap + max((needs[node.id].label for node in above), default=0)
        bus = start + max((needs[node.id].card for node in inner), default=0) + _TO_BUS
        for node in level:
            places[node.id] = Place(
                centres[node.id], label, start, start + needs[node.id].card, bus
            )
        label, gap = bus + _TO_LABEL, _TO_CARD
        level = tuple(node for node in shown.nodes if node.depth == level[0].depth + 1)
    for tip in shown.tips:
        end = tips_from + needs[tip.id].card
        places[tip.id] = places[tip.id]._replace(start=tips_from, end=end, bus=end)
    return Layout(places, breadth, max(place.end for place in places.values()))


def _across(shown: Outline, needs: Mapping[int, Needs]) -> tuple[dict[int, float], float]:
    bands: dict[int, float] = {}
    below: dict[int, float] = {}
    for node in reversed(shown.nodes):
        below[node.id] = sum(bands[child] for child in shown.children(node))
        bands[node.id] = max(needs[node.id].breadth, below[node.id])
    starts = {shown.nodes[0].id: 0.0}
    for node in shown.nodes:
        start = starts[node.id] + (bands[node.id] - below[node.id]) / 2
        for child in shown.children(node):
            starts[child] = start
            start += bands[child]
    centres: dict[int, float] = {}
    for node in reversed(shown.nodes):
        start, half, children = starts[node.id], needs[node.id].breadth / 2, shown.children(node)
        middle = statistics.median(centres[child] for child in children) if children else start
        centres[node.id] = min(max(middle, start + half), start + bands[node.id] - half)
    return centres, bands[shown.nodes[0].id]
