"""The cards of a tree's nodes: what each says, how large it is, and how it is drawn."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from matplotlib.axes import Axes

from fissure.tree.prediction import class_shares
from fissure.tree.records import FirmNode, ModelNode, ModelTreeRecord, Node, TreeRecord
from fissure.views.formats import count, counted, p_value, rate
from fissure.views.plots.frames import (
    TICK_SIZE,
    UNIT,
    Frame,
    Scale,
    label_horizontal_axis,
    label_vertical_axis,
)
from fissure.views.plots.lettering import text_width
from fissure.views.plots.sheet import Box, Label, Sheet
from fissure.views.plots.style import FAINT, INK, MUTED, SMALL_SIZE, TEXT_SIZE, WASH
from fissure.views.plots.trees.panels import ClassColours, Panels
from fissure.views.tables.quoted import leading, mean_and_sd, quoted_estimates, tested_terms

NodeText: TypeAlias = Callable[[Node], object]
NodePanel: TypeAlias = Callable[[Axes, Node], object]

PAD = 7.0
BADGE_HEIGHT = 11.0
_FACT_SIZE = 7.5
_MOST_FACTS = 5
_MOST_ROOMY_ROWS = 12  # a longer sideways tree gets smaller panels
_STRIP = 4.0  # the height of the class shares in an inner node
_NAME_WIDTH, _FACTS_WIDTH = 112.0, 132.0
_OWN_TICKS = (30.0, 16.0)  # room to the left of a user's Axes, and below them


def _badge_width(node: Node) -> float:
    return max(BADGE_HEIGHT, text_width(str(node.id), 6.5, bold=True) + 6)


def _draw_badge(sheet: Sheet, node: Node, left: float, middle: float, fill: str) -> None:
    box = Box(left, middle - BADGE_HEIGHT / 2, _badge_width(node), BADGE_HEIGHT)
    sheet.box(box, fill, radius=BADGE_HEIGHT / 2)
    sheet.text(box.centre, middle, str(node.id), "center", size=6.5, weight="bold", color="white")


class SplitCard:
    """An inner node: the variable that splits it, the evidence, and its size."""

    def __init__(
        self,
        node: Node,
        colours: ClassColours | None,
        text: NodeText | None,
        tree: TreeRecord,
    ) -> None:
        self._node, self._colours = node, colours
        split = node.split
        assert split is not None
        mark = ", edited" if split.edited else ", forced" * split.forced
        lines = [f"p = {p_value(split.log_p_adjusted)}{mark}"]
        lines.append(f"n = {count(node.n)}")
        if isinstance(node, FirmNode) and node.outcome.mean is not None:
            lines.append(f"mean {mean_and_sd(tree, node)[0]}")
        elif isinstance(node, FirmNode) and colours and colours.top < 1:
            lines.append(f"rate {rate(colours.pooled(class_shares(node))[1])}")
        body = "\n".join(lines) if text is None else str(text(node))
        self._name = Label.of(split.variable, _NAME_WIDTH, size=TEXT_SIZE, bold=True, most_lines=5)
        self._body = Label.of(body, _NAME_WIDTH, size=_FACT_SIZE, colour=MUTED)
        self.width = max(self._name.width, self._body.width, 40) + 2 * PAD
        self.height = self._name.height + self._body.height + 11 + (_STRIP + 3) * bool(colours)

    def draw(self, sheet: Sheet, box: Box) -> None:
        """Draw the card in a box of its size."""
        sheet.box(box, WASH, FAINT, radius=5, gid="part-card")
        _draw_badge(sheet, self._node, box.left - 3, box.top, MUTED)
        below = sheet.write(self._name, box.centre, box.top + 6.5, "center")
        below = sheet.write(self._body, box.centre, below, "center")
        if self._colours and isinstance(self._node, FirmNode):
            strip = Box(box.left + PAD, below + 2, box.width - 2 * PAD, _STRIP)
            frame = Frame(sheet, strip, UNIT, Scale(0, self._colours.top), lies=True)
            self._colours.stack(frame, (0, 1), class_shares(self._node))


def tip_facts(tree: TreeRecord, node: Node, *, with_estimates: bool) -> list[tuple[str, str]]:
    """Return the names and values that a tip lists."""
    facts = []
    if with_estimates and isinstance(node, FirmNode) and node.outcome.counts is None:
        facts = list(zip(("mean", "sd"), mean_and_sd(tree, node), strict=True))
    elif with_estimates and not (isinstance(node, ModelNode) and node.fit.separated):
        facts = _estimate_facts(tree, node)
    if isinstance(node, ModelNode) and node.fit.separated:
        facts.append(("separated", ""))
    if node.children:
        n_leaves = sum(not below.children for below in tree.descend(node.id))
        facts.append((f"holds {counted(n_leaves, 'leaf', 'leaves')}", ""))
    return facts


def _estimate_facts(tree: TreeRecord, node: Node) -> list[tuple[str, str]]:
    """List the estimates under the name of their scale, with the interval of a leading effect."""
    rows, facts = quoted_estimates(tree, node), []
    if isinstance(tree, ModelTreeRecord) and rows and rows[0].is_ratio:
        rows = leading(tree, rows)
    shown = rows if len(rows) <= _MOST_FACTS else rows[: _MOST_FACTS - 1]
    for at, row in enumerate(shown):
        value, lower, upper = row.words()
        if row.is_ratio and (at == 0 or row.scale != rows[at - 1].scale):
            facts.append((row.scale, ""))
        facts.append((row.term, value))
        if at == 0 and (row.is_ratio or row.term in tested_terms(tree)) and lower != "n/a":
            facts.append(("95% interval", f"{lower} to {upper}"))
    return facts + [(f"and {len(rows) - len(shown)} more", "")] * (len(shown) < len(rows))


@dataclass(frozen=True, slots=True)
class _Facts:
    """Names on the left, and values on the right."""

    rows: Sequence[tuple[Label, str]]

    @property
    def width(self) -> float:
        widths = (name.width + text_width(f"  {v}" * bool(v), _FACT_SIZE) for name, v in self.rows)
        return max(widths, default=0.0)

    @property
    def height(self) -> float:
        return sum(name.height for name, _ in self.rows)

    def draw(self, sheet: Sheet, left: float, top: float, width: float) -> None:
        for name, value in self.rows:
            sheet.write(Label((value,) * bool(value), _FACT_SIZE), left + width, top, "right")
            top = sheet.write(name, left, top)


def _wrap_facts(facts: Sequence[tuple[str, str]]) -> _Facts:
    def name(text: str, value: str) -> Label:
        room = _FACTS_WIDTH - text_width(f"  {value}" * bool(value), _FACT_SIZE)
        return Label.of(text, max(room, 60), size=_FACT_SIZE, colour=MUTED, most_lines=8)

    return _Facts([(name(text, value), value) for text, value in facts])


class TipCards:
    """The tips, all of one size so that their panels line up: columns, or rows if `sideways`.

    Attributes:
        plot: Where the panel is, from a card's top left.
    """

    def __init__(
        self,
        facts: Sequence[tuple[Node, Sequence[tuple[str, str]]]],
        panels: Panels | NodePanel | None,
        *,
        sideways: bool,
    ) -> None:
        self._panels, self._sideways = panels, sideways
        self._facts = {node.id: _wrap_facts(rows) for node, rows in facts}
        self._facts_width = max(rows.width for rows in self._facts.values())
        self._facts_height = max(rows.height for rows in self._facts.values())
        self._badge = max(_badge_width(node) for node, _ in facts)
        self._size = max(text_width(f"n = {count(node.n)}", SMALL_SIZE) for node, _ in facts)
        self._title = Label(())
        self.plot, self.width, self.height = self._as_row() if sideways else self._as_column()

    def _as_column(self) -> tuple[Box, float, float]:
        panels, under = self._panels, 0.0
        width = max(self._facts_width, self._size + self._badge)
        if isinstance(panels, Panels):
            width, height = max(width, panels.width if panels.positions else 46), 104.0
            if panels.positions:
                font: dict[str, Any] = {"size": TICK_SIZE, "colour": MUTED, "most_lines": 3}
                self._title = Label.of(panels.positions.title, width, **font)
                under = panels.positions.label_height + self._title.height
        else:
            width, height = (width, 0.0) if panels is None else (max(width, 140), 110.0)
        plot = Box(PAD, 24 if height else 15, width, height)
        facts = self._facts_height + 6 * bool(self._facts_height)
        return plot, width + 2 * PAD, plot.bottom + under + facts + PAD

    def _as_row(self) -> tuple[Box, float, float]:
        panels, left = self._panels, PAD + self._badge + 6 + self._size + 10
        if not isinstance(panels, Panels):
            width, height, margin = (0.0, 12.0, 3.0) if panels is None else (190.0, 84.0, 4.0)
        elif panels.positions is None:
            width, height, margin = 200.0, 15.0, 2.5
        else:
            is_roomy = len(self._facts) <= _MOST_ROOMY_ROWS
            width, height, margin = (
                panels.width * (1.3 if is_roomy else 1),
                46.0 + 22 * is_roomy,
                6.0,
            )
            left += panels.values.label_width
        height = max(height, self._facts_height + 4 - 2 * margin)
        plot = Box(left, margin, width, height)
        facts = self._facts_width + 10 * bool(self._facts_width)
        return plot, plot.right + facts + PAD, height + 2 * margin

    def plot_in(self, box: Box) -> Box:
        """Return where the panel of the card in `box` is."""
        return self.plot._replace(left=box.left + self.plot.left, top=box.top + self.plot.top)

    def draw(self, sheet: Sheet, node: Node, box: Box) -> None:
        """Draw a tip's card. One that hides a subtree has a dashed edge."""
        edge = (0, (3, 2)) if node.children else "-"
        sheet.box(box, "white", FAINT, radius=5, linestyle=edge, gid="part-card")
        plot, facts, size = self.plot_in(box), self._facts[node.id], f"n = {count(node.n)}"
        if self._sideways:
            _draw_badge(sheet, node, box.left + PAD - 2, box.middle, INK)
            sheet.text(box.left + PAD + self._badge + 6, box.middle, size)
            facts.draw(sheet, plot.right + 10, box.middle - facts.height / 2, self._facts_width)
        else:
            _draw_badge(sheet, node, box.left - 3, box.top, INK)
            sheet.text(box.centre, box.top + 12, size, "center")
            facts.draw(sheet, plot.left, box.bottom - PAD + 1 - self._facts_height, plot.width)
        if isinstance(self._panels, Panels):
            self._draw_panel(sheet, self._panels, node, plot)
        elif self._panels is not None:
            left, below = _OWN_TICKS
            axes = sheet.axes(
                Box(plot.left + left, plot.top, plot.width - left, plot.height - below)
            )
            axes.tick_params(labelsize=TICK_SIZE, length=2, pad=2)
            axes.locator_params(nbins=3)
            self._panels(axes, node)

    def _draw_panel(self, sheet: Sheet, panels: Panels, node: Node, plot: Box) -> None:
        lies = self._sideways and panels.positions is None
        frame = Frame(sheet, plot, panels.positions or UNIT, panels.values, lies)
        frame.grid()
        panels.draw(frame, node)
        if panels.positions and self._sideways:
            label_vertical_axis(sheet, panels.values, plot, plot.left)
        elif panels.positions:
            label_horizontal_axis(sheet, panels.positions, plot, plot.bottom)
            sheet.write(
                self._title, plot.centre, plot.bottom + panels.positions.label_height, "center"
            )


def branch_label(text: str) -> Label:
    """Wrap a branch's label. A long list of levels gets wider lines, not only more of them."""
    text = text.replace("<= ", "≤ ", 1) if text.startswith("<= ") else text
    width = min(max(math.sqrt(40 * text_width(text, SMALL_SIZE)), 84), 230)
    return Label.of(text, width, most_lines=16)
