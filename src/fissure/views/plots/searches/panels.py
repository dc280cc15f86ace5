"""Several searches on one plot: the fan, added-variable t, Cp, and a fan for each variable."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fissure.forward.core.records import MonitoredCurve, Panel
from fissure.forward.searches.added_variable import AddedVariablePanel
from fissure.runtime.arrays import Floats, Ints
from fissure.views.formats import counted
from fissure.views.plots.searches.steps import (
    End,
    draw_band,
    draw_curve,
    formula_line,
    label_ends,
    line_look,
    set_limits,
    settled,
    some_steps,
    step_axis,
)
from fissure.views.plots.style import FAINT, INK, MUTED, add_key, subplots

_MOST_NAMED = 12
_BEST: dict[str, Any] = {"color": INK, "linewidth": 2, "zorder": 3}
_TITLES = {"fan": "Fan plot", "added_variable": "Added-variable t", "cp": "Mallows' Cp"}


class NamedCurve(NamedTuple):
    """A named curve against the steps."""

    name: str
    steps: Ints
    values: Floats
    is_best: bool = False


def power_name(power: float) -> str:
    """Write "λ = −0.5"."""
    return f"λ = {power:g}".replace("-", "\N{MINUS SIGN}")


def curve_name(curve: MonitoredCurve) -> str:
    """Name a search by its term, model or power."""
    return curve.label if isinstance(curve.label, str) else power_name(curve.label)


def draw_named_curves(axes: Axes, curves: Sequence[NamedCurve]) -> list[End]:
    """Draw curves in turn of colour, and the best in black. Return the labels of their ends."""
    ends = []
    for at, curve in enumerate(curves):
        look = _BEST if curve.is_best else line_look(at)
        draw_curve(axes, curve.steps, curve.values, **look)
        ends.append(End(curve.values[-1], curve.name, look["color"], bold=curve.is_best))
    return ends


def panel_plot(panel: Panel) -> Figure:
    """Draw each search's statistic, with the band that chance would keep it in."""
    curves = [
        NamedCurve(curve_name(each), each.path.steps, each.values, each.label == panel.best)
        for each in panel.curves
    ]
    named = _named(panel, curves)
    rest = [curve for at, curve in enumerate(curves) if at not in named]
    curves = [curves[at] for at in sorted(named)]
    height = max(4.2, 1.1 + 0.3 * len(curves))
    figure, (axes,) = subplots(_TITLES[panel.kind], formula_line(panel.source), size=(7.5, height))
    steps = max((curve.steps for curve in curves), key=len)
    at = some_steps(int(steps[0]), int(steps[-1]), 160)
    lower, upper = panel.band(at)
    if (upper > lower).any():
        draw_band(axes, at, lower, upper, "99% band" + " of the best model" * (panel.kind == "cp"))
    for curve in rest:
        label = counted(len(rest), "more curve")
        draw_curve(axes, curve.steps, curve.values, color=FAINT, linewidth=0.7, label=label)
    ends = draw_named_curves(axes, curves)
    unsettled = 0.5 if panel.kind == "cp" else 0.2
    shown = (settled(curve.steps, curve.values, unsettled) for curve in [*curves, *rest])
    set_limits(axes, *shown, settled(at, np.column_stack([lower, upper]), unsettled))
    axes.axhline(0, color=MUTED, linewidth=0.6, zorder=1.6)
    step_axis(axes, steps)
    axes.set_ylabel(panel.statistic_name)
    label_ends(axes, ends, 72 * (height - 1.05), 170)
    add_key(figure)
    return figure


def _named(panel: Panel, curves: Sequence[NamedCurve]) -> set[int]:
    """Choose the curves to name: powers at even intervals, the largest t, or the best models."""
    order = np.arange(len(curves))
    if panel.kind == "fan":
        order = order[:: -(-len(curves) // _MOST_NAMED)]
    elif isinstance(panel, AddedVariablePanel):  # the finding names those that settle late
        late = np.array([panel.settled_from(curve) for curve in panel.curves])
        is_early = late <= min(0.9 * curves[0].steps[-1], curves[0].steps[-1] - 2)
        order = np.lexsort([[-abs(curve.values[-1]) for curve in curves], is_early])
    return {*order[:_MOST_NAMED].tolist(), *(at for at, c in enumerate(curves) if c.is_best)}
