"""The fluctuation process behind a model tree's test, with the boundary that it must cross."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fissure.mob.process import Process
from fissure.runtime.arrays import Ints
from fissure.tree.records import Node, TreeRecord
from fissure.views.formats import counted, number, p_value
from fissure.views.plots.frames import numeric_scale
from fissure.views.plots.lettering import wrapped
from fissure.views.plots.searches.steps import line_look, thinned
from fissure.views.plots.style import (
    BAND,
    BLUE,
    INK,
    MUTED,
    RED,
    SMALL_SIZE,
    Key,
    add_key,
    subplots,
)
from fissure.views.text.conditions import Wording

_MOST_COEFFICIENTS, _MOST_LEVELS = 6, 30
_MARKERS = "osD^vP"
_SCORES = "standardised sum of scores"


def process_plot(tree: TreeRecord, node: Node, process: Process) -> Figure:
    """Draw the statistic along the variable, and each coefficient's part in it."""
    name = process.variable.name
    title = f"Do the coefficients change with {name}?"
    subtitle = f"Node {node.id} ({Wording(tree).path(node)}): "
    subtitle += f"statistic {number(process.statistic, 3)}"
    if tree.honest:
        subtitle += " in the rows that had no say in the splits."
    else:
        subtitle += f", adjusted p = {p_value(node.tests[name].log_p_adjusted)}."
    strongest = np.argsort(-np.abs(process.components).max(axis=0), kind="stable")
    shown = np.sort(strongest[:_MOST_COEFFICIENTS])
    if len(shown) < len(strongest):
        subtitle += f" Of {len(strongest)} coefficients, the {len(shown)} that move most are drawn."
    if process.cumulative and process.variable.kind == "numeric":
        figure, panels = subplots(title, subtitle, n_panels=2, size=(7.5, 4.8), sharex=True)
        add_key(figure, _along_numbers(panels, tree, node, process, shown))
        return figure
    levels = np.sort(np.argsort(-process.values, kind="stable")[:_MOST_LEVELS])
    if len(levels) < len(process.values):
        subtitle += f" The strongest of {counted(len(process.values), 'level')} are drawn."
    labels = [wrapped(_level_text(process, at), 130, SMALL_SIZE, 2) for at in levels]
    size = (7.5, 1.5 + 0.34 * max(len(levels), 3))
    figure, panels = subplots(title, subtitle, n_panels=2, n_columns=2, size=size, sharey=True)
    panels[0].set_yticks(range(len(levels)), labels)
    panels[0].set_ylim(len(levels) - 0.5, -0.5)
    add_key(figure, _by_level(panels, process, levels, shown))
    return figure


def _boundary_name(process: Process) -> str:
    return f"large-sample boundary, {number(process.boundary, 3)}"


def _along_numbers(
    panels: Sequence[Axes], tree: TreeRecord, node: Node, process: Process, shown: Ints
) -> Key:
    above, below = panels
    variable, kept = process.variable, thinned(process.values)
    x, values = np.asarray(process.points)[kept], process.values[kept]
    dots: dict[str, Any] = {"marker": "o", "markersize": 3} if len(x) < 30 else {}
    above.fill_between(x, process.boundary, np.maximum(values, process.boundary), color=BAND, lw=0)
    above.plot(x, values, color=INK, linewidth=1.3, **dots)
    boundary = above.axhline(process.boundary, color=RED, linewidth=1, linestyle=(0, (4, 2)))
    above.set_ylim(0, 1.08 * max(values.max(), process.boundary))
    above.set_title("Evidence for a change at each cut")
    above.set_ylabel("statistic")
    key: Key = [(boundary, _boundary_name(process))]
    split = node.split
    if split and split.variable == variable.name and np.isfinite(split.threshold or 0.0):
        cut = float(split.threshold or 0.0)
        marks = [axes.axvline(cut, color=MUTED, linewidth=1, linestyle=":") for axes in panels]
        key.append((marks[0], f"split at {Wording(tree).cut(variable, cut)}"))
    below.axhline(0, color=MUTED, linewidth=0.8)
    for number_shown, at in enumerate(shown):
        (line,) = below.plot(x, process.components[kept, at], **line_look(number_shown), **dots)
        key.append((line, process.names[at]))
    below.set_title("Each coefficient's part in it")
    below.set_ylabel("standardised\nsum of scores")
    below.set_xlabel(wrapped(variable.name, 420))
    scale = numeric_scale([x], is_date=variable.is_date, n_ticks=7)
    below.set_xticks(scale.ticks, scale.labels)
    below.set_xlim(scale.low, scale.high)
    return key


def _level_text(process: Process, at: int) -> str:
    level = process.points[at]
    if process.variable.kind == "numeric":
        return "observed" if level else "missing"
    return "up to " * process.cumulative + ("missing" if level is None else str(level))


def _by_level(panels: Sequence[Axes], process: Process, levels: Ints, shown: Ints) -> Key:
    left, right = panels
    places = np.arange(len(levels))
    left.barh(places, process.values[levels], 0.6, color=BLUE if process.cumulative else MUTED)
    left.set_title("Evidence at each cut" if process.cumulative else "Each level's share")
    left.set_xlabel("statistic")
    key: Key = []
    if process.cumulative:
        boundary = left.axvline(process.boundary, color=RED, linewidth=1, linestyle=(0, (4, 2)))
        key.append((boundary, _boundary_name(process)))
    else:
        key.append((Patch(color=MUTED), f"their sum must pass the {_boundary_name(process)}"))
    right.axvline(0, color=MUTED, linewidth=0.8)
    offsets = (np.arange(len(shown)) - (len(shown) - 1) / 2) * 0.12
    for number_shown, (at, offset) in enumerate(zip(shown, offsets, strict=True)):
        look = {"color": line_look(number_shown)["color"], "marker": _MARKERS[number_shown]}
        (dots,) = right.plot(process.components[levels, at], places + offset, ls="", ms=4.5, **look)
        key.append((dots, process.names[at]))
    right.set_title("Each coefficient's part in it")
    right.set_xlabel(_SCORES)
    for axes in panels:
        axes.grid(visible=False, axis="y")
        axes.locator_params(axis="x", nbins=5)
    return key
