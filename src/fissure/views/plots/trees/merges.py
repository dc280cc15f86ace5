"""How FIRM grouped a predictor's categories: a line for each, which joins others step by step."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.path import Path

from fissure.firm.trace import Category, MergeTrace
from fissure.runtime.arrays import Floats, Ints
from fissure.tree.conditions import seen_condition
from fissure.tree.records import FirmRecord, Group
from fissure.views.formats import count, counted, p_value
from fissure.views.plots.frames import (
    TICK_SIZE,
    UNIT,
    Frame,
    Scale,
    label_horizontal_axis,
    numeric_scale,
    share_scale,
)
from fissure.views.plots.lettering import text_width
from fissure.views.plots.sheet import Box, KeyEntry, Label, Sheet
from fissure.views.plots.style import BLUE, GRID, INK, MARGIN, MUTED, RED, SLATE, SMALL_SIZE, WASH
from fissure.views.plots.trees.panels import firm_colours, response_name
from fissure.views.text.conditions import Wording

_NAME_WIDTH, _STRIP_WIDTH, _FLOW_WIDTH, _GAP = 150.0, 130.0, 440.0, 12.0
_NARROWEST_STEP, _WIDEST_STEP = 7.0, 42.0
_MARKS = {
    "merge": KeyEntry("merged as the most alike", INK, "dot"),
    "merge_small": KeyEntry("merged as too small", MUTED, "dot", "s"),
    "resplit": KeyEntry("divided again", RED, "dot", "D"),
}


def merges_plot(tree: FirmRecord, trace: MergeTrace) -> Figure:
    """Draw a row for each category, a column for each step, and the groups that remain."""
    wording, sheet, categories = Wording(tree), Sheet(), trace.categories
    steps = [step for step in trace.steps if step.action != "stop"]
    groupings = [*(step.groups for step in steps), trace.test.groups]
    states = np.array([_group_ids(categories, groups) for groups in groupings])
    order = np.lexsort(states)  # by the last grouping first, which keeps each group together
    names = [
        Label.of(wording.group(trace.variable, category.members), _NAME_WIDTH, most_lines=3)
        for category in categories
    ]
    heights = np.array([max(name.height + 4, 17.0) for name in names])
    sizes = [count(category.n) for category in categories]
    size_right = MARGIN + max(name.width for name in names) + _GAP
    size_right += max(text_width(size, SMALL_SIZE) for size in sizes)
    flow_left = size_right + _STRIP_WIDTH + 2 * _GAP
    step_width = min(max(_FLOW_WIDTH / max(len(steps), 1), _NARROWEST_STEP), _WIDEST_STEP)
    flow_right = flow_left + step_width * len(steps) + 18
    width = max(flow_right + 56 + MARGIN, 440)

    scale, key, draw_outcome = _outcomes(tree, categories)
    key += [mark for action, mark in _MARKS.items() if any(s.action == action for s in steps)]
    top = sheet.heading(f"How {trace.variable.name} was grouped", _subtitle(tree, trace), width)
    title = Label.of(scale.title, _STRIP_WIDTH, size=TICK_SIZE, colour=MUTED, most_lines=2)
    top = sheet.key(key, top, width) + 30
    sheet.text(size_right, top - 8, "n", "right", weight="bold")
    middles = np.empty(len(categories))
    middles[order] = top + np.cumsum(heights[order]) - heights[order] / 2
    bottom = top + heights.sum()

    for number, group in enumerate(dict.fromkeys(states[-1, order].tolist()), 1):
        members = states[-1] == group
        first = (middles - heights / 2)[members].min()
        band = Box(MARGIN - 4, first + 1, width - 2 * MARGIN + 8, heights[members].sum() - 2)
        sheet.box(band, WASH, radius=3)
        sheet.text(flow_right + 5, middles[members].mean(), f"group {number}", weight="bold")
    for category, name, size, y in zip(categories, names, sizes, middles, strict=True):
        sheet.write(name, MARGIN, y - name.height / 2)
        sheet.text(size_right, y, size, "right", color=MUTED)
        strip = Box(size_right + _GAP, y - 8.5, _STRIP_WIDTH, 17)
        draw_outcome(Frame(sheet, strip, UNIT, scale, lies=True), category)
    label_horizontal_axis(sheet, scale, Box(size_right + _GAP, top, _STRIP_WIDTH, 0), bottom)
    under = sheet.write(title, size_right + _GAP + _STRIP_WIDTH / 2, bottom + 13, "center")

    levels = np.array([[middles[state == id].mean() for id in state] for state in states])
    xs = flow_left + step_width * np.arange(len(states))
    _draw_lines(sheet, xs, levels, flow_right)
    places = {category.label: at for at, category in enumerate(categories)}
    for step, x, after in zip(steps, xs[1:], levels[1:], strict=True):
        ys = np.unique([after[places[group[0]]] for group in (step.pair.first, step.pair.second)])
        p, mark = p_value(step.pair.log_p), _MARKS[step.action]
        if text_width(p, TICK_SIZE) + 3 <= step_width:
            sheet.line([x, x], [top - 2, ys[-1]], GRID, 0.8)
            sheet.text(x, top - 8, p, "center", size=TICK_SIZE)
        sheet.dots(np.full(len(ys), x), ys, mark.colour, 4.5, marker=mark.marker)
    if steps:
        shows_p = step_width >= text_width("0.00", TICK_SIZE) + 3
        sheet.text(flow_left, top - 19, "each step" + "'s p" * shows_p, color=MUTED)
    note = f"{_ending(tree, trace)} {_branches(tree, trace)}".strip()
    return sheet.finish(width, sheet.note(note, under + 5, width) + MARGIN)


def _group_ids(categories: Sequence[Category], groups: Sequence[Group]) -> Ints:
    """Name each category's group by its first member. Missing values count as the last."""
    ranks = {c.label: len(categories) if c.label is None else at for at, c in enumerate(categories)}
    ids = {
        label: first
        for group in groups
        for first in [min(ranks.get(label, len(ranks)) for label in group)]
        for label in group
    }
    return np.array([ids[category.label] for category in categories])


def _draw_lines(sheet: Sheet, xs: Floats, levels: Floats, right: float) -> None:
    """Join each group's height at one step to its height at the next, by an S-shaped curve."""
    points, codes = [], []
    for start, end, before, after in zip(xs, xs[1:], levels, levels[1:], strict=False):
        bend = (start + end) / 2
        for y, z in sorted(set(zip(before, after, strict=True))):
            points += [(start, y), (bend, y), (bend, z), (end, z)]
            codes += [Path.MOVETO, *[Path.CURVE4] * 3]
    for y in np.unique(levels[-1]):
        points += [(xs[-1], y), (right, y)]
        codes += [Path.MOVETO, Path.LINETO]
    sheet.path(Path(points, codes), edge=SLATE, linewidth=1.4)


def _outcomes(
    tree: FirmRecord, categories: Sequence[Category]
) -> tuple[Scale, list[KeyEntry], Callable[[Frame, Category], None]]:
    """Return the axis and the key for the categories' responses, and how to draw one."""
    if colours := firm_colours(tree):

        def draw_shares(frame: Frame, category: Category) -> None:
            colours.stack(frame, (0.18, 0.82), np.array(category.outcome.counts) / category.n)

        colours.zoom(np.array(each.outcome.counts) / each.n for each in categories)
        scale = share_scale(colours.title(response_name(tree)), top=colours.top)
        return scale, colours.key, draw_shares

    def ends(category: Category) -> Floats:
        error = (category.outcome.sd or 0.0) / math.sqrt(category.n)
        return (category.outcome.mean or 0.0) + error * np.array([-1.0, 0.0, 1.0])

    def draw_mean(frame: Frame, category: Category) -> None:
        lower, mean, upper = ends(category)
        frame.grid()
        frame.whiskers([0.5], [lower], [upper], BLUE, 1.5)
        frame.dots([0.5], [mean], BLUE, 5)

    is_date = tree.target.variable.is_date
    scale = numeric_scale(list(map(ends, categories)), response_name(tree), is_date=is_date)
    return scale, [KeyEntry("mean, with one standard error each way", BLUE, "dot")], draw_mean


def _subtitle(tree: FirmRecord, trace: MergeTrace) -> str:
    categories = counted(len(trace.categories), "category", "categories")
    return (
        f"Node {trace.node} ({Wording(tree).path(tree.node(trace.node))}): {categories} into "
        f"{counted(len(trace.test.groups), 'group')}, "
        f"adjusted p = {p_value(trace.test.log_p_adjusted)}."
    )


def _branches(tree: FirmRecord, trace: MergeTrace) -> str:
    """Give the tree's own branches if they are not these groups, as when cuts were refined."""
    node, wording = tree.node(trace.node), Wording(tree)
    if node.split is None or node.split.variable != trace.variable.name:
        return ""
    own = [wording.values(seen_condition(tree, tree.node(child))) for child in node.children]
    if own == [wording.group(trace.variable, group) for group in trace.test.groups]:
        return ""
    is_numeric = trace.variable.kind == "numeric"
    if not is_numeric and len(own) == len(trace.test.groups):
        return ""
    return f"The final split has {len(own)} branches{': ' + ' | '.join(own) if is_numeric else ''}."


def _ending(tree: FirmRecord, trace: MergeTrace) -> str:
    if not trace.steps or trace.steps[-1].action != "stop":
        return ""
    pair, wording = trace.steps[-1].pair, Wording(tree)
    first, second = (wording.group(trace.variable, group) for group in (pair.first, pair.second))
    return (
        f"Merging stops at {{{first}}} and {{{second}}}, which are the most alike but differ "
        f"(p = {p_value(pair.log_p)})."
    )
