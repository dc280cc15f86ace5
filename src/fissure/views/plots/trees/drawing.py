"""The one drawing of a tree, for FIRM trees and model trees alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.path import Path

from fissure.tree.conditions import seen_condition
from fissure.tree.records import Node, TreeRecord
from fissure.views.formats import counted
from fissure.views.plots.frames import TICK_SIZE, Scale, label_horizontal_axis, label_vertical_axis
from fissure.views.plots.sheet import Box, Label, Sheet
from fissure.views.plots.style import MARGIN, MUTED
from fissure.views.plots.trees.cards import (
    BADGE_HEIGHT,
    NodePanel,
    NodeText,
    SplitCard,
    TipCards,
    branch_label,
    tip_facts,
)
from fissure.views.plots.trees.layout import Layout, Needs, Outline, lay_out
from fissure.views.plots.trees.panels import Panels, firm_colours
from fissure.views.text.conditions import Wording
from fissure.views.text.tree import tree_title

_WIDEST_HANGING = 920.0  # a broader tree turns sideways
_NARROWEST = 360.0
_BRANCH = "#c9d2dc"
_CORNER = 7.0


@dataclass(frozen=True, slots=True)
class Content:
    """What a drawing shows."""

    tree: TreeRecord
    shown: Outline
    panels: Panels | NodePanel | None
    text: NodeText | None = None


class Drawing(NamedTuple):
    """A drawn tree, and the plain values from which a report lays it out again when it folds."""

    figure: Figure
    layout: Mapping[str, Any]


def draw_tree(content: Content, orientation: str = "auto", title: str | None = None) -> Drawing:
    """Draw a tree. An empty `title` leaves out the heading."""
    painter = _Painter(content, sideways=orientation == "horizontal")
    if orientation == "auto" and painter.layout.breadth > _WIDEST_HANGING:
        painter = _Painter(content, sideways=True)
    return painter.paint(tree_title(content.tree) if title is None else title)


class _Painter:
    """Measures a tree when it is made, and draws it on `paint`."""

    def __init__(self, content: Content, *, sideways: bool) -> None:
        tree, shown, text = content.tree, content.shown, content.text
        self._tree, self._shown, self._sideways = tree, shown, sideways
        self._panels = content.panels if isinstance(content.panels, Panels) else None
        self._wording, colours = Wording(tree), firm_colours(tree)
        self._labels = {
            node.id: branch_label(self._wording.values(seen_condition(tree, node)))
            for node in shown.nodes[1:]
        }
        self._splits = {id: SplitCard(tree.node(id), colours, text, tree) for id in shown.opened}
        listed = not (self._panels and self._panels.shows_estimates)
        facts = [
            (tip, [(str(text(tip)), "")] if text else tip_facts(tree, tip, with_estimates=listed))
            for tip in shown.tips
        ]
        self._tips = TipCards(facts, content.panels, sideways=sideways)
        self._needs = {node.id: self._room_for(node) for node in shown.nodes}
        self.layout: Layout = lay_out(shown, self._needs, level_labels=not sideways)
        self._sheet = Sheet()
        self._origin = (0.0, 0.0)  # across and along

    def _room_for(self, node: Node) -> Needs:
        card, label = self._splits.get(node.id, self._tips), self._labels.get(node.id, Label(()))
        if not self._sideways:
            return Needs(max(card.width, label.width + 8) + 10, card.height, label.height)
        gap = BADGE_HEIGHT + 2 if node.id in self._splits else 3
        return Needs(
            max(card.height + gap, label.height + 3 + 4 * min(len(label.lines), 2)),
            card.width,
            label.width,
        )

    def paint(self, title: str) -> Drawing:
        sheet, layout, panels = self._sheet, self.layout, self._panels
        value_title = self._value_title()
        gutter = value_title.height + panels.values.label_width + 4 if value_title.lines else 0.0  # type: ignore[union-attr]
        body = gutter + (layout.length if self._sideways else layout.breadth)
        width = max(body + 2 * MARGIN + 3, _NARROWEST)
        top = sheet.heading(title, self._subtitle(), width) if title else MARGIN
        top = sheet.key(panels.key if panels else (), top, width)
        top = sheet.note(self._note(), top, width) + 10
        left = (width - body) / 2 + gutter
        if self._sideways:
            top = self._row_axis(left, top, title_first=True)
            self._origin = (top, left)
            with sheet.group("part-foot"):
                bottom = top + layout.breadth
                if len(self._shown.tips) > 8:
                    bottom = self._row_axis(left, bottom, title_first=False)
        else:
            self._origin, bottom = (left, top), top + layout.length
            self._column_axis(value_title)
        for node in self._shown.nodes[1:]:
            self._branch(node)
        for node in self._shown.nodes:
            with sheet.group(f"node-{node.id}"):
                self._node(node)
        return Drawing(sheet.finish(width, bottom + MARGIN), self._plain_layout())

    def _subtitle(self) -> str:
        first = self._shown.nodes[0]
        if first.parent is None:
            return self._tree.formula
        return f"{self._tree.formula}\nNode {first.id}: {self._wording.path(first)}"

    def _note(self) -> str:
        notes, panels = [], self._panels
        if panels and panels.positions and self._sideways:
            notes.append(f"Vertical axes: {panels.values.title}.")
        if panels:
            notes += [panels.note, panels.positions.note if panels.positions else ""]
        if n_closed := sum(bool(tip.children) for tip in self._shown.tips):
            notes.append(f"Not drawn: the splits under {counted(n_closed, 'dashed node')}.")
        return " ".join(filter(None, notes))

    def _value_title(self) -> Label:
        if self._panels is None or self._sideways:
            return Label(())
        room = self._tips.plot.height + 30
        return Label.of(self._panels.values.title, room, size=7.5, colour=MUTED, most_lines=6)

    def _column_axis(self, title: Label) -> None:
        """Label the values once, to the left of the first tip."""
        if self._panels is not None:
            scale, left = self._panels.values, self._origin[0] + 4
            plot = self._tips.plot_in(self._card(self._shown.tips[0]))
            label_vertical_axis(self._sheet, scale, plot, left)
            self._sheet.write_upwards(
                title, left - scale.label_width - title.height - 3, plot.middle
            )

    def _row_axis(self, left: float, top: float, *, title_first: bool) -> float:
        """Label the horizontal axis of the rows, above or below them all. Return its bottom."""
        if self._panels is None:
            return top
        scale: Scale = self._panels.positions or self._panels.values
        start = self.layout.places[self._shown.tips[0].id].start
        plot = self._tips.plot_in(Box(left + start, top, 0, 0))
        title = Label.of(scale.title, plot.width, size=TICK_SIZE, colour=MUTED, most_lines=3)
        self._sheet.write(
            title, plot.centre, top + scale.label_height * (not title_first), "center"
        )
        label_horizontal_axis(self._sheet, scale, plot, top + title.height * title_first)
        return top + title.height + scale.label_height + 1

    def _point(self, across: float, along: float) -> tuple[float, float]:
        across, along = across + self._origin[0], along + self._origin[1]
        return (along, across) if self._sideways else (across, along)

    def _box(self, centre: float, start: float, width: float, height: float) -> Box:
        breadth = height if self._sideways else width
        return Box(*self._point(centre - breadth / 2, start), width, height)

    def _card(self, node: Node) -> Box:
        card, place = self._splits.get(node.id, self._tips), self.layout.places[node.id]
        return self._box(place.centre, place.start, card.width, card.height)

    def _branch(self, node: Node) -> None:
        """Draw the branch to a node, as thick as its share of the cases."""
        assert node.parent is not None
        above, here = self.layout.places[node.parent], self.layout.places[node.id]
        radius = min(_CORNER, abs(here.centre - above.centre) / 2)
        turn, bus = np.sign(here.centre - above.centre) * radius, above.bus
        points = [
            *((above.centre, along) for along in (above.end, bus - radius, bus)),
            *((across, bus) for across in (above.centre + turn, here.centre - turn, here.centre)),
            *((here.centre, along) for along in (bus + radius, here.start)),
        ]
        corner = [Path.LINETO, Path.CURVE3, Path.CURVE3]
        path = Path(
            [self._point(*point) for point in points], [Path.MOVETO, *corner * 2, Path.LINETO]
        )
        thickness = 1 + 7 * node.n / self._shown.nodes[0].n
        self._sheet.path(path, edge=_BRANCH, linewidth=thickness, gid=f"edge-{node.id}")

    def _node(self, node: Node) -> None:
        if label := self._labels.get(node.id):
            place = self.layout.places[node.id]
            box = self._box(place.centre, place.label - 2, label.width + 6, label.height + 3)
            self._sheet.box(box, "white", radius=3)
            self._sheet.write(label, box.centre, box.top + 1.5, "center")
        if node.id in self._splits:
            self._splits[node.id].draw(self._sheet, self._card(node))
        else:
            self._tips.draw(self._sheet, node, self._card(node))

    def _plain_layout(self) -> dict[str, Any]:
        across, along = self._origin
        nodes = []
        for node in self._shown.nodes:
            place = self.layout.places[node.id]
            lengths = {name: getattr(place, name) + along for name in ("start", "end", "bus")}
            lengths |= {"centre": place.centre + across, "breadth": self._needs[node.id].breadth}
            family = {"id": node.id, "parent": node.parent, "children": self._shown.children(node)}
            if node.children and node.id not in self._shown.opened:
                family["undrawn"] = tuple(below.id for below in self._tree.descend(node.id)[1:])
            nodes.append(family | {name: round(length, 2) for name, length in lengths.items()})
        return {"sideways": self._sideways, "origin": across, "nodes": nodes}
