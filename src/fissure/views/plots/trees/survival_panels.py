"""Leaf panels for survival models: Kaplan-Meier curves, with the fitted curves over them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fissure.models.base import ModelData
from fissure.runtime.arrays import Array, Floats
from fissure.tree.records import ModelNode, ModelTreeRecord
from fissure.views.formats import count, number
from fissure.views.plots.frames import Frame, numeric_scale, share_scale
from fissure.views.plots.lettering import text_width
from fissure.views.plots.sheet import KeyEntry
from fissure.views.plots.style import MUTED, PALETTE
from fissure.views.plots.trees.panels import Panels, response_name
from fissure.views.plots.trees.regressor import Regressor

_MOST_CURVES = 4
_COUNT_SIZE, _LINE = 6.0, 0.12  # the numbers at risk: in points, and a line's share of the axis
_N_TIMES = 80  # curves are read at round intervals, so they give away no row's own time


def at_risk(times: Floats, weights: Floats, at: Floats, entries: Floats | None = None) -> Floats:
    """Return the weight of the rows that are still followed, and entered before, each time."""

    def reaching(values: Floats) -> Floats:
        order = np.argsort(values)
        return np.append(weights[order][::-1].cumsum()[::-1], 0)[values[order].searchsorted(at)]

    return reaching(times) - (0 if entries is None else reaching(entries))


def kaplan_meier(
    times: Floats, events: Floats, weights: Floats, at: Floats, entries: Floats | None = None
) -> Floats:
    """Return the product-limit estimate at some times, with NaN after the last one observed."""
    distinct, slots = np.unique(times, return_inverse=True)
    hazards = np.bincount(slots, weights * events) / at_risk(times, weights, distinct, entries)
    surviving = np.cumprod(np.append(1.0, 1 - hazards))
    return np.where(at <= distinct[-1], surviving[np.searchsorted(distinct, at, "right")], np.nan)


def survival_panels(
    tree: ModelTreeRecord, regressor: Regressor, tips: Sequence[ModelNode]
) -> Panels:
    """Return a curve for each level of a regressor with few, or else one for each tip.

    A number with two values has two levels. Under the curves are their numbers at risk.
    """
    model, data = tree.model, regressor.data
    names = list(map(str, regressor.levels or ()))
    values: Array = np.arange(len(names))
    if regressor.levels is None and len(distinct := np.unique(regressor.x)) == 2:
        names, values = list(map(number, distinct)), distinct
    if not 0 < len(names) <= _MOST_CURVES:
        names = []
    times = np.linspace(0, _last_time(tree, regressor), _N_TIMES)
    positions = numeric_scale([times], response_name(tree), n_ticks=3)

    def draw(frame: Frame, node: ModelNode) -> None:
        rows = regressor.rows[node.id]
        groups = [rows[regressor.x[rows] == value] for value in values] if names else [rows]
        present = [at for at, own in enumerate(groups) if len(own) or (names and data is None)]
        for line, at in enumerate(present):
            if data is not None:
                _draw_observed(frame, data.take(groups[at]), times, PALETTE[at], line)
            typical = regressor.along(node, values[[at]]) if names else regressor.mean(node)
            fitted = model.predict(node.fit, typical, "survival", times)[0]
            frame.line(times, fitted, PALETTE[at], 1, linestyle=(0, (2.5, 1.5)))

    named = names if regressor.name else ()
    key = [KeyEntry(f"{regressor.name} = {v}", c) for v, c in zip(named, PALETTE, strict=False)]
    scale = share_scale("surviving", 0.03)
    note = regressor.caveat if names else "Fits are at the node's mean of every term."
    if data is not None:
        key.append(KeyEntry("Kaplan-Meier", MUTED, "line"))
        scale = replace(scale, low=-_LINE * (max(len(names), 1) + 0.2))
        note = f"Under the curves are the numbers at risk. {note}".strip()
    if "treatment" in tree.options:
        note += " Only the fitted curves are adjusted."
    key.append(KeyEntry("fitted", MUTED, "dashes"))
    return Panels(draw=draw, values=scale, positions=positions, key=key, note=note.strip())


def _draw_observed(frame: Frame, data: ModelData, times: Floats, colour: str, line: int) -> None:
    """Draw a group's Kaplan-Meier curve, and its numbers at risk on a line under the axis."""
    (ends, events, *entries), ticks = data.y.T, np.array(frame.positions.ticks)
    observed = kaplan_meier(ends, events, data.weights, times, *entries)
    frame.line(times, observed, colour, 1.3, drawstyle="steps-post")
    # A row that enters at a tick is counted there, as all are at time 0.
    entered = [np.nextafter(each, -np.inf) for each in entries]
    for tick, size in zip(ticks, at_risk(ends, data.cases, ticks, *entered), strict=True):
        x, y = map(float, frame.place(tick, -(line + 0.6) * _LINE))
        half = text_width(count(size), _COUNT_SIZE) / 2
        x = min(max(x, frame.box.left + half), frame.box.right - half)
        frame.sheet.text(x, y, count(size), "center", size=_COUNT_SIZE, color=colour)


def _last_time(tree: ModelTreeRecord, regressor: Regressor) -> float:
    """Return where the curves end: near the last time seen or, with no rows, where 25% survive."""
    if regressor.data is not None:
        return float(f"{np.quantile(regressor.data.y[:, 0], 0.99):.2g}")
    root = tree.nodes[0]
    typical = regressor.along(root, regressor.levels_in(root))
    ends = tree.model.predict(root.fit, typical, "quantile", np.array([0.75]))
    return float(np.max(ends, where=np.isfinite(ends), initial=0.0)) or 1.0
