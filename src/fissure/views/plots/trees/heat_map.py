"""Every variable's test in every node, as a table coloured by the strength of the evidence."""

import bisect
import math
from collections.abc import Sequence

from matplotlib.figure import Figure

from fissure.errors import OptionError
from fissure.tree.records import GroupingTest, Node
from fissure.views.formats import count, counted, p_value
from fissure.views.plots.frames import TICK_SIZE
from fissure.views.plots.lettering import text_width
from fissure.views.plots.sheet import Box, KeyEntry, Label, Sheet
from fissure.views.plots.style import MARGIN, MUTED, ORANGE, SMALL_SIZE, WASH
from fissure.views.plots.trees.panels import ink_on

_NODES_IN_A_BAND, _MOST_VARIABLES = 12, 25
_CELL_HEIGHT, _NAME_WIDTH = 22.0, 170.0
_BOUNDS = (1e-20, 1e-6, 0.001, 0.05)
_FILLS = ("#08386b", "#1c6aae", "#79b3da", "#cfe3f3", WASH)
_SUBTITLE = "p-values, adjusted as for the decision to split. An empty cell was not tested."


def heat_map(nodes: Sequence[Node], most_nodes: int) -> Figure:
    """Draw a row for each variable, and a column for each of the largest nodes that were tested."""
    tested = [node for node in nodes if node.tests]
    if not tested:
        raise OptionError("No variable was tested in these nodes. Print the tree to see why not.")
    shown = sorted(sorted(tested, key=lambda node: -node.n)[:most_nodes], key=lambda node: node.id)
    variables = _by_evidence(shown)
    names = {v: Label.of(v, _NAME_WIDTH, most_lines=4) for v in variables[:_MOST_VARIABLES]}
    left = MARGIN + max(label.width for label in names.values()) + 8
    texts = (p_value(test.log_p_adjusted) for node in shown for test in node.tests.values())
    cell = max(54, *(text_width(text, TICK_SIZE) + 10 for text in texts))
    cell = max(cell, *(text_width(f"n = {count(node.n)}", TICK_SIZE) + 6 for node in shown))
    width = max(left + cell * min(len(shown), _NODES_IN_A_BAND) + MARGIN, 400)

    sheet = Sheet()
    top = sheet.heading("The evidence for each variable in each node", _SUBTITLE, width)
    classes = [*(f"p < {bound:g}".replace("e-0", "e-") for bound in _BOUNDS), "larger"]
    top = sheet.key(
        [*map(KeyEntry, classes, _FILLS), KeyEntry("split", ORANGE, "line")], top, width
    )
    for first in range(0, len(shown), _NODES_IN_A_BAND):
        band = shown[first : first + _NODES_IN_A_BAND]
        for at, node in enumerate(band):
            centre = left + (at + 0.5) * cell
            sheet.text(
                centre, top + 14, f"Node {node.id}", "center", size=SMALL_SIZE, weight="bold"
            )
            sheet.text(
                centre, top + 24, f"n = {count(node.n)}", "center", size=TICK_SIZE, color=MUTED
            )
        top += 32
        for name, label in names.items():
            height = max(_CELL_HEIGHT, label.height + 3)
            sheet.write(label, left - 8, top + (height - label.height) / 2, "right")
            for at, node in enumerate(band):
                _draw_cell(
                    sheet, Box(left + at * cell + 1, top + 1, cell - 2, height - 2), node, name
                )
            top += height
    if len(shown) < len(tested) or len(names) < len(variables):
        note = (
            f"Shown: the {len(shown)} largest of {counted(len(tested), 'node')}, and the "
            f"{len(names)} strongest of {counted(len(variables), 'variable')}."
        )
        top = sheet.note(note, top + 8, width)
    return sheet.finish(width, top + MARGIN)


def _by_evidence(nodes: Sequence[Node]) -> list[str]:
    """Return the variables tested, by their smallest p-value in any node."""
    smallest: dict[str, float] = {}
    for node in nodes:
        for name, test in node.tests.items():
            smallest[name] = min(smallest.get(name, 0.0), test.log_p_adjusted)  # NaN never wins
    return sorted(smallest, key=smallest.__getitem__)


def _draw_cell(sheet: Sheet, box: Box, node: Node, variable: str) -> None:
    test = node.tests.get(variable)
    if test is None or math.isnan(test.log_p_adjusted):
        return
    fill = _FILLS[bisect.bisect_right(_BOUNDS, math.exp(test.log_p_adjusted))]
    chosen = node.split is not None and node.split.variable == variable
    sheet.box(box, fill, ORANGE if chosen else "none", radius=2, linewidth=1.8)
    lines = [p_value(test.log_p_adjusted)]
    if isinstance(test, GroupingTest) and len(test.groups) > 1:
        lines.append(f"{len(test.groups)} groups")
    label = Label(tuple(lines), TICK_SIZE, MUTED if fill == WASH else ink_on(fill))
    sheet.write(label, box.centre, box.middle - label.height / 2, "center")
