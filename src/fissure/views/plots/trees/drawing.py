"""The one drawing of a tree, for FIRM trees and model trees alike."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.path import Path

from fissure.tree.conditions import seen_condition
from fissure.tree.records import Node, TreeRecord
from fissure.views.formats import counted
from fissure.views.plots.sheet import Box, Label, Sheet
from fissure.views.plots.style import MARGIN, MUTED
from fissure.views.plots.trees.cards import (
    BADGE_HEIGHT,
    NodeText,
    SplitCard,
    TipCards,
    branch_label,
    tip_facts,
)
from fissure.views.plots.trees.layout import Needs, Outline, lay_out
from fissure.views.plots.trees.panels import Panels, firm_colours
from fissure.views.text.conditions import Wording
from fissure.views.text.tree import tree_title

_WIDEST_HANGING = 920.0  # a broader tree turns sideways
_NARROWEST = 360.0
_BRANCH = "#c9d2dc"
_CORNER = 7.0


class Drawing(NamedTuple):
    """A drawn tree, and the plain values from which a report lays it out again when it folds."""

    figure: Figure
    layout: Mapping[str, Any]


def draw_tree(
    tree: TreeRecord,
    shown: Outline,
    panels: Panels | None,
    text: NodeText | None = None,
    orientation: str = "auto",
    title: str | None = None,
) -> Drawing:
    """Draw a tree. An empty `title` leaves out the heading."""
    painter = _Painter(tree, shown, panels, text, orientation == "horizontal")
    if orientation == "auto" and painter.layout.breadth > _WIDEST_HANGING:
        painter = _Painter(tree, shown, panels, text, sideways=True)
    return painter.paint(tree_title(tree) if title is None else title)


class _Painter:
    """Measures a tree when it is made, and draws it on `paint`."""

    def __init__(
        self,
        tree: TreeRecord,
        shown: Outline,
        panels: Panels | None,
        text: NodeText | None,
        sideways: bool,
    ) -> None:
        self._tree, self._shown, self._panels, self._sideways = tree, shown, panels, sideways
        self._wording, colours = Wording(tree), firm_colours(tree)
        self._labels = {
            node.id: branch_label(self._wording.values(seen_condition(tree, node)))
            for node in shown.nodes[1:]
        }
        self._splits = {id: SplitCard(tree.node(id), colours, text, tree) for id in shown.opened}
        listed = not (panels and panels.shows_estimates)
        facts = [
            (tip, [(str(text(tip)), "")] if text else tip_facts(tree, tip, with_estimates=listed))
            for tip in shown.tips
        ]
        self._tips = TipCards(facts, panels, sideways=sideways)
        self._needs = {node.id: self._room_for(node) for node in shown.nodes}
        self.layout = lay_out(shown, self._needs, level_labels=not sideways)
        self._origin = (0.0, 0.0)  # across and along

    def _room_for(self, node: Node) -> Needs:
        card, label = self._splits.get(node.id, self._tips), self._labels.get(node.id, Label(()))
        if not self._sideways:
            return Needs(max(card.width, label.width + 8) + 10, card.height, label.height)
        gap = BADGE_HEIGHT + 2 if node.id in self._splits else 3
        labelled = label.height + 3 + 4 * min(len(label.lines), 2)
        return Needs(max(card.height + gap, labelled), card.width, label.width)

    def paint(self, title: str) -> Drawing:
        layout, panels, first = self.layout, self._panels, self._shown.nodes[0]
        value_title, gutter = Label(()), 0.0
        if panels and panels.values.title and not self._sideways:
            room = self._tips.plot.height + 30
            value_title = Label.of(panels.values.title, room, size=7.5, colour=MUTED, most_lines=6)
            gutter = value_title.height + panels.values.label_width + 4
        body = gutter + (layout.length if self._sideways else layout.breadth)
        subtitle = self._tree.formula
        if first.parent is not None:
            subtitle += f"\nNode {first.id}: {self._wording.path(first)}"
        width = max(body + 2 * MARGIN + 3, _NARROWEST)
        sheet = Sheet(width, title, subtitle, panels.key if panels else ())
        sheet.paragraph(self._note())
        left, top = (width - body) / 2 + gutter, sheet.top + 10
        if self._sideways:
            top = self._row_axis(sheet, left, top, title_first=True)
            self._origin, sheet.top = (top, left), top + layout.breadth
            with sheet.group("part-foot"):
                if len(self._shown.tips) > 8:
                    sheet.top = self._row_axis(sheet, left, sheet.top, title_first=False)
        else:
            self._origin, sheet.top = (left, top), top + layout.length
            if panels:  # the values are labelled once, to the left of the first tip
                card = self._card(self._shown.tips[0])
                plot = self._tips.plot_at(card.left, card.top)._replace(left=left + 4)
                panels.values.draw_beside(sheet, plot)
                sheet.write_upwards(value_title, left - gutter + 5, plot.middle)
        for node in self._shown.nodes[1:]:
            self._branch(sheet, node)
        for node in self._shown.nodes:
            with sheet.group(f"node-{node.id}"):
                self._node(sheet, node)
        return Drawing(sheet.finish(), self._plain_layout())

    def _note(self) -> str:
        notes, panels = [], self._panels
        if panels and panels.positions and panels.values.title and self._sideways:
            notes.append(f"Vertical axes: {panels.values.title}.")
        if panels:
            notes += [panels.note, panels.positions.note if panels.positions else ""]
        if n_closed := sum(bool(tip.children) for tip in self._shown.tips):
            notes.append(f"Not drawn: the splits under {counted(n_closed, 'dashed node')}.")
        return " ".join(filter(None, notes))

    def _row_axis(self, sheet: Sheet, left: float, top: float, *, title_first: bool) -> float:
        """Label the horizontal axis of the rows, above or below them all. Return its bottom."""
        if self._panels is None:
            return top
        plot = self._tips.plot_at(left + self.layout.places[self._shown.tips[0].id].start, top)
        scale = self._panels.positions or self._panels.values
        edge = plot._replace(top=top, height=0)
        return scale.draw_under(sheet, edge, title_first=title_first) + 1

    def _point(self, across: float, along: float) -> tuple[float, float]:
        across, along = across + self._origin[0], along + self._origin[1]
        return (along, across) if self._sideways else (across, along)

    def _box(self, centre: float, start: float, width: float, height: float) -> Box:
        breadth = height if self._sideways else width
        return Box(*self._point(centre - breadth / 2, start), width, height)

    def _card(self, node: Node) -> Box:
        card, place = self._splits.get(node.id, self._tips), self.layout.places[node.id]
        return self._box(place.centre, place.start, card.width, card.height)

    def _branch(self, sheet: Sheet, node: Node) -> None:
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
        path = Path([self._point(*p) for p in points], [Path.MOVETO, *corner * 2, Path.LINETO])
        thickness = 1 + 7 * node.n / self._shown.nodes[0].n
        sheet.path(path, edge=_BRANCH, linewidth=thickness, gid=f"edge-{node.id}")

    def _node(self, sheet: Sheet, node: Node) -> None:
        if label := self._labels.get(node.id):
            place = self.layout.places[node.id]
            box = self._box(place.centre, place.label - 2, label.width + 6, label.height + 3)
            sheet.box(box, "white", radius=3)
            sheet.write_in(label, box)
        self._splits.get(node.id, self._tips).draw(sheet, node, self._card(node))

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
