"""The fluctuation process behind a model tree's test, with the boundary that it must cross."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fissure.errors import OptionError
from fissure.mob.process import Process, fluctuation_process
from fissure.runtime.arrays import Ints
from fissure.tree.records import FirmRecord, Node, Training, TreeRecord
from fissure.views.formats import counted, number, p_value
from fissure.views.plots.charts import name_rows
from fissure.views.plots.frames import numeric_scale
from fissure.views.plots.lettering import wrapped
from fissure.views.plots.searches.steps import line_look, thinned
from fissure.views.plots.style import BAND, BLUE, INK, MUTED, RED, Key, add_key, subplots
from fissure.views.text.conditions import Wording

_MOST_COEFFICIENTS, _MOST_LEVELS = 6, 30
_MARKERS = "osD^vP"
_BOUNDARY: dict[str, Any] = {"color": RED, "linewidth": 1, "linestyle": (0, (4, 2))}


def process_plot(
    tree: TreeRecord, training: Training | None, *, node: int = 1, variable: str | None = None
) -> Figure:
    """Draw the statistic along the variable, and each coefficient's part in it."""
    if isinstance(tree, FirmRecord):
        raise OptionError("Only a model tree has a fluctuation process. Ask for 'merges'.")
    if "treatment" in tree.options:
        raise OptionError("The process of a treatment's tree is not kept. Ask for 'effects'.")
    if tree.specification.shared is not None:
        raise OptionError(
            "A tree with shared terms is not tested by that process. Ask for 'tests'."
        )
    if training is None:
        raise OptionError(
            "The 'process' plot needs the training rows, which a loaded tree lacks. Grow it again."
        )
    process = fluctuation_process(tree, training, node, variable)
    name, inner = process.variable.name, tree.node(node)
    test, statistic = inner.tests[name], number(process.statistic, 3)
    evidence = f"adjusted p = {p_value(test.log_p_adjusted)}."
    subtitle = f"Node {node} ({Wording(tree).path(inner)}): statistic {statistic}"
    if tree.honest:
        subtitle += " in the rows that had no say in the splits."
    elif math.isclose(process.statistic, test.statistic, rel_tol=1e-3, abs_tol=1e-6):
        subtitle += f", {evidence}"
    elif training.rows[name].hasnans:
        subtitle += f". With the test of its missing values, {evidence}"
    else:
        raise OptionError(
            f"The rows of node {node} do not repeat its test, as when that was made on bins. "
            "Ask for 'tests'."
        )
    return _draw(tree, inner, process, subtitle)


def _draw(tree: TreeRecord, node: Node, process: Process, subtitle: str) -> Figure:
    title = f"Do the coefficients change with {process.variable.name}?"
    strongest = np.argsort(-np.abs(process.components).max(axis=0), kind="stable")
    shown = np.sort(strongest[:_MOST_COEFFICIENTS])
    if len(shown) < len(strongest):
        subtitle += f" Of {len(strongest)} coefficients, the {len(shown)} that move most are drawn."
    if process.cumulative and process.variable.kind == "numeric":
        figure, panels = subplots(title, subtitle, n_panels=2, size=(7.5, 4.8), sharex=True)
        key = _along_numbers(panels, tree, node, process, shown)
    else:
        levels = np.sort(np.argsort(-process.values, kind="stable")[:_MOST_LEVELS])
        if len(levels) < len(process.values):
            subtitle += f" The strongest of {counted(len(process.values), 'level')} are drawn."
        size = (7.5, 1.5 + 0.34 * max(len(levels), 3))
        figure, panels = subplots(title, subtitle, n_panels=2, n_columns=2, size=size, sharey=True)
        key = _by_level(panels, process, levels, shown)
    panels[1].set_title("Each coefficient's part in it")
    add_key(figure, key)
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
    above.set(ylim=(0, 1.08 * max(values.max(), process.boundary)), ylabel="statistic")
    above.set_title("Evidence for a change at each cut")
    key: Key = [(above.axhline(process.boundary, **_BOUNDARY), _boundary_name(process))]
    split = node.split
    if split and split.variable == variable.name and np.isfinite(split.threshold or 0.0):
        cut = float(split.threshold or 0.0)
        marks = [axes.axvline(cut, color=MUTED, linewidth=1, linestyle=":") for axes in panels]
        key.append((marks[0], f"split at {Wording(tree).cut(variable, cut)}"))
    below.axhline(0, color=MUTED, linewidth=0.8)
    for number_shown, at in enumerate(shown):
        (line,) = below.plot(x, process.components[kept, at], **line_look(number_shown), **dots)
        key.append((line, process.names[at]))
    below.set(xlabel=wrapped(variable.name, 420), ylabel="standardised\nsum of scores")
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
    name_rows(left, (_level_text(process, at) for at in levels))
    key: Key = [(Patch(color=MUTED), f"their sum must pass the {_boundary_name(process)}")]
    if process.cumulative:
        key = [(left.axvline(process.boundary, **_BOUNDARY), _boundary_name(process))]
    right.axvline(0, color=MUTED, linewidth=0.8)
    offsets = (np.arange(len(shown)) - (len(shown) - 1) / 2) * 0.12
    for number_shown, (at, offset) in enumerate(zip(shown, offsets, strict=True)):
        look = {"color": line_look(number_shown)["color"], "marker": _MARKERS[number_shown]}
        (dots,) = right.plot(process.components[levels, at], places + offset, ls="", ms=4.5, **look)
        key.append((dots, process.names[at]))
    right.set_xlabel("standardised sum of scores")
    right.grid(False, axis="y")
    for axes in panels:
        axes.locator_params(axis="x", nbins=5)
    return key
