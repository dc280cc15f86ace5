"""The cards of a tree's nodes: what each says, how large it is, and how it is drawn."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from fissure.tree.prediction import class_shares
from fissure.tree.records import FirmNode, ModelNode, ModelTreeRecord, Node, TreeRecord
from fissure.views.formats import count, counted, p_value, rate
from fissure.views.plots.frames import UNIT, Frame, Scale
from fissure.views.plots.lettering import text_width
from fissure.views.plots.sheet import Box, Label, Sheet
from fissure.views.plots.style import FAINT, INK, MUTED, SMALL_SIZE, TEXT_SIZE, WASH
from fissure.views.plots.trees.panels import ClassColours, Panels
from fissure.views.tables.quoted import leading, mean_and_sd, quoted_estimates, tested_terms

NodeText: TypeAlias = Callable[[Node], object]
Facts: TypeAlias = list[tuple[str, str]]  # names and values

PAD = 7.0
BADGE_HEIGHT = 11.0
_FACT_SIZE = 7.5
_MOST_FACTS = 5
_MOST_ROOMY_ROWS = 12  # a longer sideways tree gets smaller panels
_STRIP = 4.0  # the height of the class shares in an inner node
_NAME_WIDTH, _FACTS_WIDTH = 112.0, 132.0


def _badge_width(node: Node) -> float:
    return max(BADGE_HEIGHT, text_width(str(node.id), 6.5, bold=True) + 6)


def _draw_badge(sheet: Sheet, node: Node, left: float, middle: float, fill: str) -> None:
    box = Box(left, middle - BADGE_HEIGHT / 2, _badge_width(node), BADGE_HEIGHT)
    sheet.box(box, fill, radius=BADGE_HEIGHT / 2)
    sheet.text(box.centre, middle, str(node.id), "center", size=6.5, weight="bold", color="white")


class SplitCard:
    """An inner node: the variable that splits it, the evidence, and its size."""

    def __init__(
        self, node: Node, colours: ClassColours | None, text: NodeText | None, tree: TreeRecord
    ) -> None:
        self._colours, split = colours, node.split
        assert split is not None
        mark = ", edited" if split.edited else ", forced" * split.forced
        lines = [f"p = {p_value(split.log_p_adjusted)}{mark}", f"n = {count(node.n)}"]
        if isinstance(node, FirmNode) and node.outcome.mean is not None:
            lines.append(f"mean {mean_and_sd(tree, node)[0]}")
        elif isinstance(node, FirmNode) and colours and colours.top < 1:
            lines.append(f"rate {rate(colours.pooled(class_shares(node))[1])}")
        body = "\n".join(lines) if text is None else str(text(node))
        self._name = Label.of(split.variable, _NAME_WIDTH, size=TEXT_SIZE, bold=True, most_lines=5)
        self._body = Label.of(body, _NAME_WIDTH, size=_FACT_SIZE, colour=MUTED)
        self.width = max(self._name.width, self._body.width, 40) + 2 * PAD
        self.height = self._name.height + self._body.height + 11 + (_STRIP + 3) * bool(colours)

    def draw(self, sheet: Sheet, node: Node, box: Box) -> None:
        """Draw the card in a box of its size."""
        sheet.box(box, WASH, FAINT, radius=5, gid="part-card")
        _draw_badge(sheet, node, box.left - 3, box.top, MUTED)
        below = sheet.write(self._name, box.centre, box.top + 6.5, "center")
        below = sheet.write(self._body, box.centre, below, "center")
        if self._colours and isinstance(node, FirmNode):
            strip = Box(box.left + PAD, below + 2, box.width - 2 * PAD, _STRIP)
            frame = Frame(sheet, strip, UNIT, Scale(0, self._colours.top), lies=True)
            self._colours.stack(frame, (0, 1), class_shares(node))


def tip_facts(tree: TreeRecord, node: Node, *, with_estimates: bool) -> Facts:
    """Return the names and values that a tip lists."""
    facts = []
    if isinstance(node, ModelNode) and node.fit.separated:
        facts = [("separated", "")]
    elif with_estimates and isinstance(node, FirmNode) and node.outcome.counts is None:
        facts = list(zip(("mean", "sd"), mean_and_sd(tree, node), strict=True))
    elif with_estimates:
        facts = _estimate_facts(tree, node)
    if node.children:
        n_leaves = sum(not below.children for below in tree.descend(node.id))
        facts.append((f"holds {counted(n_leaves, 'leaf', 'leaves')}", ""))
    return facts


def _estimate_facts(tree: TreeRecord, node: Node) -> Facts:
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


class TipCards:
    """The tips, all of one size so that their panels line up: columns, or rows if `sideways`.

    Attributes:
        plot: Where the panel is, from a card's top left.
    """

    def __init__(
        self, facts: Sequence[tuple[Node, Facts]], panels: Panels | None, *, sideways: bool
    ) -> None:
        self._panels, self._sideways = panels, sideways
        self._facts = {node.id: [_fact_labels(*fact) for fact in own] for node, own in facts}
        every = [pair for own in self._facts.values() for pair in own]
        self._facts_width = max((name.width + value.width for name, value in every), default=0)
        self._facts_height = max(sum(n.height for n, _ in own) for own in self._facts.values())
        self._badge = max(_badge_width(node) for node, _ in facts)
        self._size = max(text_width(f"n = {count(node.n)}", SMALL_SIZE) for node, _ in facts)
        self.plot, self.width, self.height = self._as_row() if sideways else self._as_column()

    def _as_column(self) -> tuple[Box, float, float]:
        panels, under = self._panels, 0.0
        width = max(self._facts_width, self._size + self._badge)
        plot = Box(PAD, 15, width, 0)
        if panels:
            plot = Box(PAD, 24, max(width, panels.width if panels.positions else 46), 104)
            under = panels.positions.height(plot.width) if panels.positions else 0
        facts = self._facts_height + 6 * bool(self._facts_height)
        return plot, plot.width + 2 * PAD, plot.bottom + under + facts + PAD

    def _as_row(self) -> tuple[Box, float, float]:
        panels, left = self._panels, PAD + self._badge + 6 + self._size + 10
        if panels is None:
            plot = Box(left, 3, 0, 12)
        elif panels.positions is None:
            plot = Box(left, 2.5, 200, 15)
        else:
            stretch, height = (1.3, 68) if len(self._facts) <= _MOST_ROOMY_ROWS else (1.0, 46)
            left += panels.values.label_width
            plot = Box(left, 6, stretch * panels.width, max(height, panels.least_height))
        plot = plot._replace(height=max(plot.height, self._facts_height + 4 - 2 * plot.top))
        facts = self._facts_width + 10 * bool(self._facts_width)
        return plot, plot.right + facts + PAD, plot.bottom + plot.top

    def plot_at(self, left: float, top: float) -> Box:
        """Return where the panel is of the card with a corner."""
        return self.plot._replace(left=left + self.plot.left, top=top + self.plot.top)

    def draw(self, sheet: Sheet, node: Node, box: Box) -> None:
        """Draw a tip's card. One that hides a subtree has a dashed edge."""
        edge = (0, (3, 2)) if node.children else "-"
        sheet.box(box, "white", FAINT, radius=5, linestyle=edge, gid="part-card")
        plot, facts = self.plot_at(box.left, box.top), self._facts[node.id]
        if self._sideways:
            _draw_badge(sheet, node, box.left + PAD - 2, box.middle, INK)
            sheet.text(box.left + PAD + self._badge + 6, box.middle, f"n = {count(node.n)}")
            left, top = plot.right + 10, box.middle - sum(name.height for name, _ in facts) / 2
        else:
            _draw_badge(sheet, node, box.left - 3, box.top, INK)
            sheet.text(box.centre, box.top + 12, f"n = {count(node.n)}", "center")
            left, top = plot.left, box.bottom - PAD + 1 - self._facts_height
        for name, value in facts:
            sheet.write(value, box.right - PAD, top, "right")
            top = sheet.write(name, left, top)
        if panels := self._panels:
            lies = self._sideways and panels.positions is None
            frame = Frame(sheet, plot, panels.positions or UNIT, panels.values, lies)
            frame.grid()
            panels.draw(frame, node)
            if panels.positions and self._sideways:
                panels.values.draw_beside(sheet, plot)
            elif panels.positions:
                panels.positions.draw_under(sheet, plot)


def _fact_labels(name: str, value: str) -> tuple[Label, Label]:
    """Return a fact's name, wrapped to the room beside its value, and that value."""
    figure = Label((f"  {value}",) if value else (), _FACT_SIZE)
    room = max(_FACTS_WIDTH - figure.width, 60)
    return Label.of(name, room, size=_FACT_SIZE, colour=MUTED, most_lines=8), figure


def branch_label(text: str) -> Label:
    """Wrap a branch's label. A long list of levels gets wider lines, not only more of them."""
    text = text.replace("<= ", "≤ ", 1) if text.startswith("<= ") else text
    width = min(max(math.sqrt(40 * text_width(text, SMALL_SIZE)), 84), 230)
    return Label.of(text, width, most_lines=16)
