"""How FIRM grouped a predictor's categories: a line for each, which joins others step by step."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.path import Path

from fissure.errors import OptionError
from fissure.firm.trace import Category, MergeTrace, merge_trace
from fissure.runtime.arrays import Floats, Ints
from fissure.tree.conditions import seen_condition
from fissure.tree.records import FirmRecord, Group, Training, TreeRecord
from fissure.views.formats import count, counted, p_value
from fissure.views.plots.frames import TICK_SIZE, UNIT, Frame, numeric_scale
from fissure.views.plots.lettering import text_width
from fissure.views.plots.sheet import Box, KeyEntry, Sheet
from fissure.views.plots.style import BLUE, GRID, INK, MUTED, RED, SLATE, WASH
from fissure.views.plots.table import Strips, Words, draw_table
from fissure.views.plots.trees.panels import firm_colours, response_name
from fissure.views.text.conditions import Wording

_STRIP_WIDTH, _FLOW_WIDTH, _TAIL_WIDTH = 130.0, 440.0, 62.0
_NARROWEST_STEP, _WIDEST_STEP = 7.0, 42.0
_MARKS = {
    "merge": KeyEntry("merged as the most alike", INK, "dot"),
    "merge_small": KeyEntry("merged as too small", MUTED, "dot", "s"),
    "resplit": KeyEntry("divided again", RED, "dot", "D"),
}


def merges_plot(
    tree: TreeRecord, training: Training | None, *, node: int = 1, variable: str | None = None
) -> Figure:
    """Draw a row for each category, a column for each step, and the groups that remain."""
    if not isinstance(tree, FirmRecord):
        raise OptionError("Only a FIRM tree merges categories. Ask for 'process'.")
    trace, wording = merge_trace(tree, training, node, variable), Wording(tree)
    steps = [step for step in trace.steps if step.action != "stop"]
    groupings = [*(step.groups for step in steps), trace.test.groups]
    states = np.array([_group_ids(trace.categories, groups) for groups in groupings])
    order = np.lexsort(states)  # by the last grouping first, which keeps each group together
    categories, states = [trace.categories[at] for at in order], states[:, order]
    final = np.unique(states[-1], return_inverse=True)[1]

    outcomes, key = _outcomes(tree, categories)
    key += [mark for action, mark in _MARKS.items() if any(s.action == action for s in steps)]
    step_width = min(max(_FLOW_WIDTH / max(len(steps), 1), _NARROWEST_STEP), _WIDEST_STEP)
    shows_p = step_width >= text_width("0.00", TICK_SIZE) + 3
    heading = "each step" + "'s p\n" * shows_p if steps else ""
    names = (wording.group(trace.variable, category.members) for category in categories)
    rows: list[Box] = []  # the lines cross the rows, so they wait until all are laid out
    flow_width = step_width * len(steps) + _TAIL_WIDTH
    columns: list[Words | Strips] = [
        Words.of("", names, "left", 150, most_lines=3),
        Words.of("n", (count(category.n) for category in categories), colour=MUTED),
        outcomes,
        Strips(heading, UNIT, flow_width, lambda frame, _: rows.append(frame.box)),
    ]
    subtitle = (
        f"Node {node} ({wording.path(tree.node(node))}): "
        f"{counted(len(categories), 'category', 'categories')} into "
        f"{counted(len(trace.test.groups), 'group')}, "
        f"adjusted p = {p_value(trace.test.log_p_adjusted)}."
    )
    fills = ["white" if group % 2 else WASH for group in final]
    title = f"How {trace.variable.name} was grouped"
    sheet = draw_table(title, subtitle, columns, fills, key=key, row_height=17)

    middles = np.array([row.middle for row in rows])
    levels = np.array([[middles[state == id].mean() for id in state] for state in states])
    xs = rows[0].left + step_width * np.arange(len(states))
    _draw_groups(sheet, xs, levels)
    labels = [category.label for category in categories]
    for step, x, after in zip(steps, xs[1:], levels[1:], strict=True):
        ys = np.unique([after[labels.index(g[0])] for g in (step.pair.first, step.pair.second)])
        p, mark = p_value(step.pair.log_p), _MARKS[step.action]
        if shows_p and text_width(p, TICK_SIZE) + 3 <= step_width:
            sheet.line([x, x], [rows[0].top - 2, ys[-1]], GRID, 0.8)
            sheet.text(x, rows[0].top - 8, p, "center", size=TICK_SIZE)
        sheet.dots(np.full(len(ys), x), ys, mark.colour, 4.5, marker=mark.marker)
    return sheet.finish(" ".join(_remarks(tree, trace)))


def _group_ids(categories: Sequence[Category], groups: Sequence[Group]) -> Ints:
    """Name each category's group by its first member. Missing values count as the last."""
    ranks = {c.label: len(categories) if c.label is None else at for at, c in enumerate(categories)}
    ids: dict[object, int] = {}
    for group in groups:
        ids |= dict.fromkeys(group, min(ranks.get(label, len(ranks)) for label in group))
    return np.array([ids[category.label] for category in categories])


def _draw_groups(sheet: Sheet, xs: Floats, levels: Floats) -> None:
    """Join each group's height at one step to that at the next by an S-curve, and name the last."""
    points, codes = [], []
    for start, end, before, after in zip(xs, xs[1:], levels, levels[1:], strict=False):
        bend = (start + end) / 2
        for y, z in sorted(set(zip(before, after, strict=True))):
            points += [(start, y), (bend, y), (bend, z), (end, z)]
            codes += [Path.MOVETO, *[Path.CURVE4] * 3]
    for number, y in enumerate(np.unique(levels[-1]), 1):
        points += [(xs[-1], y), (xs[-1] + 18, y)]
        codes += [Path.MOVETO, Path.LINETO]
        sheet.text(xs[-1] + 23, y, f"group {number}", weight="bold")
    sheet.path(Path(points, codes), edge=SLATE, linewidth=1.4)


def _outcomes(tree: FirmRecord, categories: Sequence[Category]) -> tuple[Strips, list[KeyEntry]]:
    """Return the plots of the categories' responses, and their key."""
    name = response_name(tree)
    if colours := firm_colours(tree):
        shares = [np.array(each.outcome.counts) / each.n for each in categories]
        colours.zoom(shares)

        def draw(frame: Frame, at: int) -> None:
            colours.stack(frame, (0.18, 0.82), shares[at])

        return Strips("", colours.scale(name), _STRIP_WIDTH, draw), colours.key
    means = np.array([each.outcome.mean or 0.0 for each in categories])
    errors = np.array([(each.outcome.sd or 0.0) / math.sqrt(each.n) for each in categories])
    rows = np.column_stack([means, means - errors, means + errors])
    scale = numeric_scale([rows], name, is_date=tree.target.variable.is_date)
    strips = Strips("", scale, _STRIP_WIDTH, lambda frame, at: frame.estimate(*rows[at]))
    return strips, [KeyEntry("mean, with one standard error each way", BLUE, "dot")]


def _remarks(tree: FirmRecord, trace: MergeTrace) -> Iterator[str]:
    """Say where merging stopped, and give the tree's own branches if they are not these groups."""
    node, wording, variable = tree.node(trace.node), Wording(tree), trace.variable
    if trace.steps and trace.steps[-1].action == "stop":
        pair = trace.steps[-1].pair
        first, second = (wording.group(variable, group) for group in (pair.first, pair.second))
        yield (
            f"Merging stops at {{{first}}} and {{{second}}}, which are the most alike but differ "
            f"(p = {p_value(pair.log_p)})."
        )
    if node.split and node.split.variable == variable.name:
        own = [wording.values(seen_condition(tree, tree.node(child))) for child in node.children]
        groups = [wording.group(variable, group) for group in trace.test.groups]
        if variable.kind == "numeric" and own != groups:  # as when the cuts were refined
            yield f"The final split has {len(own)} branches: {' | '.join(own)}."
        elif len(own) != len(groups):
            yield f"The final split has {len(own)} branches."
