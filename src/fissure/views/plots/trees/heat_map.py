"""Every variable's test in every node, as a table coloured by the strength of the evidence."""

import bisect
import math
from collections.abc import Iterable, Sequence

from matplotlib.figure import Figure

from fissure.errors import OptionError
from fissure.runtime.options import as_list
from fissure.tree.records import GroupingTest, Node, Training, TreeRecord
from fissure.views.formats import count, counted, p_value
from fissure.views.plots.frames import TICK_SIZE
from fissure.views.plots.lettering import text_width
from fissure.views.plots.sheet import Box, KeyEntry, Label, Sheet
from fissure.views.plots.style import MARGIN, MUTED, ORANGE, WASH
from fissure.views.plots.trees.layout import largest
from fissure.views.plots.trees.panels import ink_on

_NODES_IN_A_BAND, _MOST_NODES, _MOST_VARIABLES = 12, 36, 25
_CELL_HEIGHT, _NAME_WIDTH = 22.0, 170.0
_BOUNDS = (1e-20, 1e-6, 0.001, 0.05)
_FILLS = ("#08386b", "#1c6aae", "#79b3da", "#cfe3f3", WASH)
_SUBTITLE = "p-values, adjusted as for the decision to split. An empty cell was not tested."


def heat_map(
    tree: TreeRecord, training: Training | None, *, nodes: Iterable[int] | None = None
) -> Figure:
    """Draw a row for each variable, and a column for each of the largest nodes that were tested."""
    named: Sequence[Node] = list(map(tree.node, as_list(nodes)))
    tested: list[Node] = [node for node in named or tree.nodes if node.tests]
    if not tested:
        raise OptionError("No variable was tested in these nodes. Print the tree to see why not.")
    shown = sorted(largest(tested, len(named) or _MOST_NODES), key=lambda node: node.id)
    variables = _by_evidence(shown)
    names = {v: Label.of(v, _NAME_WIDTH, most_lines=4) for v in variables[:_MOST_VARIABLES]}
    left = MARGIN + max(label.width for label in names.values()) + 8
    texts = [p_value(test.log_p_adjusted) for node in shown for test in node.tests.values()]
    texts += [f"n = {count(node.n)}" for node in shown]
    cell = max(54, *(text_width(text, TICK_SIZE) + 10 for text in set(texts)))
    width = max(left + cell * min(len(shown), _NODES_IN_A_BAND) + MARGIN, 400)

    classes = [*(f"p < {bound:g}".replace("e-0", "e-") for bound in _BOUNDS), "larger"]
    key = [*map(KeyEntry, classes, _FILLS), KeyEntry("split", ORANGE, "line")]
    sheet = Sheet(width, "The evidence for each variable in each node", _SUBTITLE, key)
    for first in range(0, len(shown), _NODES_IN_A_BAND):
        band, top = shown[first : first + _NODES_IN_A_BAND], sheet.top + 32
        for at, node in enumerate(band):
            x = left + (at + 0.5) * cell
            sheet.text(x, top - 18, f"Node {node.id}", "center", weight="bold")
            sheet.text(x, top - 8, f"n = {count(node.n)}", "center", size=TICK_SIZE, color=MUTED)
        for name, label in names.items():
            height = max(_CELL_HEIGHT, label.height + 3)
            sheet.write_in(label, Box(0, top, left - 8, height), "right")
            for at, node in enumerate(band):
                box = Box(left + at * cell + 1, top + 1, cell - 2, height - 2)
                _draw_cell(sheet, box, node, name)
            top += height
        sheet.top = top
    if len(shown) == len(tested) and len(names) == len(variables):
        return sheet.finish()
    sheet.top += 8
    return sheet.finish(
        f"Shown: the {len(shown)} largest of {counted(len(tested), 'node')}, and the "
        f"{len(names)} strongest of {counted(len(variables), 'variable')}."
    )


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
    sheet.write_in(Label(tuple(lines), TICK_SIZE, MUTED if fill == WASH else ink_on(fill)), box)
