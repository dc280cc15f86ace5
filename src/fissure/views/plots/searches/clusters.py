"""Searches from random starts, and the groups that their peaks show."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from fissure.forward.searches.clusters import ClusterRecord
from fissure.runtime.arrays import Floats, Ints
from fissure.views.formats import count, counted
from fissure.views.plots.searches.envelopes import EXTREME_LEVEL, draw_envelopes
from fissure.views.plots.searches.scatter_matrix import Dots, scatter_matrix
from fissure.views.plots.searches.steps import (
    draw_curve,
    formula_line,
    set_limits,
    settled,
    some_steps,
    step_axis,
    thinned,
)
from fissure.views.plots.style import BLUE, GREEN, MUTED, PURPLE, RED, SKY, SLATE, add_key, subplots

_LOOKS = ((BLUE, "o"), (RED, "^"), (GREEN, "s"), (PURPLE, "D"), (SKY, "v"))
_MOST_SEARCHES = 200
_STEPS_COMPARED = 400


def _subtitle(record: ClusterRecord) -> str:
    found = counted(len(record.groups), "group") if record.groups else "no group"
    return f"{formula_line(record.source)}  ·  {found} in {counted(len(record.X), 'row')}"


def starts_plot(record: ClusterRecord) -> Figure:
    """Draw each search's monitored statistic, and mark the peak at which each group ends."""
    steps, curves = record.searches.steps, record.searches.curves
    title = f"{counted(len(curves), 'search', 'searches')} from random starts"
    title += f", of which {_MOST_SEARCHES} are drawn" * (len(curves) > _MOST_SEARCHES)
    figure, (axes,) = subplots(title, _subtitle(record), size=(7.5, 4.2))
    null, n_rows = record.searches.null, len(record.X)
    shown = [draw_envelopes(axes, null, steps, n_rows)]
    at = some_steps(int(steps[0]), n_rows - 1, 160)
    median, extreme = (null.quantiles(level, at, n_rows) for level in (0.5, EXTREME_LEVEL))
    limits = np.interp(steps, at, 2 * extreme - median)  # beyond these, a curve is drawn darker
    limits[: len(steps) - len(settled(steps, steps))] = np.inf
    for curve, end in zip(curves, _own_lengths(curves[:_MOST_SEARCHES]), strict=False):
        kept = thinned(curve[:end])
        axes.plot(steps[kept], curve[kept], color=SLATE, linewidth=0.6, alpha=0.6)
        is_high = np.convolve(curve[kept] > limits[kept], np.ones(3))[1:-1] > 0
        if is_high.any():
            high = np.where(is_high, curve[kept], np.nan)
            axes.plot(steps[kept], high, color=MUTED, linewidth=0.9, zorder=2.05)
        shown.append(curve[kept][np.isfinite(limits[kept])])
    peaks = [curves[group.search, group.peak - steps[0]] for group in record.groups]
    set_limits(axes, *shown, peaks)
    for number, (group, peak) in enumerate(zip(record.groups, peaks, strict=True)):
        colour, marker = _LOOKS[number % len(_LOOKS)]
        own = steps <= group.peak
        draw_curve(axes, steps[own], curves[group.search, own], color=colour, zorder=3)
        height = np.clip(peak, *axes.get_ylim())
        label = f"group {number + 1}: {count(len(group.rows))} rows"
        axes.plot(
            group.peak, height, marker, color=colour, ms=8, mec="white", zorder=4, label=label
        )
    step_axis(axes, steps)
    axes.set_ylabel("minimum distance" if record.y is None else "minimum deletion residual")
    add_key(figure)
    return figure


def _own_lengths(curves: Floats) -> Ints:
    """Return how much of each curve to draw: searches that have met coincide from then on."""
    n_steps = curves.shape[1]
    places = np.unique(np.linspace(0, n_steps - 1, _STEPS_COMPARED).astype(np.intp))
    values, lengths = np.nan_to_num(curves[:, places]), np.full(len(curves), n_steps)
    for at in range(1, len(curves)):
        differs = ~np.isclose(values[:at], values[at], rtol=1e-6, atol=0)
        met = (differs * np.arange(1, len(places) + 1)).max(axis=1).min()
        lengths[at] = places[min(met, len(places) - 1)] + 1
    return lengths


def groups_plot(record: ClusterRecord, *, columns: Sequence[str] | None = None) -> Figure:
    """Draw the data, with a colour and a marker for each group."""
    groups = [Dots(np.flatnonzero(record.labels == 0), "in no group", MUTED, "X", 4.0)]
    for at, group in enumerate(record.groups):
        groups.append(Dots(group.rows, f"group {at + 1}", *_LOOKS[at % len(_LOOKS)], 3.2))
    under = _subtitle(record)
    return scatter_matrix("The groups", under, record.source, columns, groups, boxplots=False)
