"""A series with its segments and breaks, and the path of its monitoring."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fissure.breaks.monitoring import MonitorRecord
from fissure.breaks.records import BreaksRecord
from fissure.data.encoding import encode
from fissure.inference.blocks import edges_of, spaced
from fissure.models.inputs import new_data
from fissure.runtime.arrays import Floats
from fissure.tree.estimates import node_estimates
from fissure.tree.prediction import predict
from fissure.views.plots.style import BAND, BLUE, RED, SLATE, add_key, styled, subplots
from fissure.views.text.breaks import breaks_sentences, breaks_title

_MOST_POINTS, _MOST_TERMS = 1000, 4
_INTERVAL = "coefficient's 95% interval"


@styled
def breaks_figure(record: BreaksRecord, rows: pd.DataFrame | None) -> Figure:
    """Draw the response with its fit, if the rows are at hand, and the first coefficients."""
    tree = record.tree
    estimates = [node_estimates(tree, leaf) for leaf in tree.leaves]
    has_series = rows is not None and tree.specification.n_responses == 1
    has_series &= tree.model.is_least_squares or tree.model.glm is not None
    n_terms = len(estimates[0]) if len(estimates[0]) > 1 or not has_series else 0
    heights = [2.6] * has_series + [1.2 if has_series else 1.8] * min(n_terms, _MOST_TERMS)
    subtitle = breaks_sentences(record)[0] + " A drift fits better." * record.is_drift
    if n_terms > _MOST_TERMS:
        subtitle += f" The first {_MOST_TERMS} of {n_terms} coefficients are drawn."
    figure, panels = subplots(
        breaks_title(record),
        subtitle,
        n_panels=len(heights),
        size=(7.5, sum(heights) + 0.8),
        sharex=True,
        height_ratios=heights,
    )
    if rows is not None and has_series:
        _series(panels[0], record, rows)
    for term, axes in enumerate(panels[has_series:]):
        for ends, own in zip(record.spans, estimates, strict=True):
            x, row = _placed(record, ends), own[term]
            axes.fill_between(x, row.lower, row.upper, color=BAND, linewidth=0, label=_INTERVAL)
            axes.plot(x, [row.estimate] * 2, color=BLUE)
        axes.set_title(row.term)
    for each in record.breaks:
        after, lower, upper = _placed(record, [each.after, each.lower, each.upper])
        for axes in panels:
            axes.axvline(after, color=RED, linewidth=1, label="break")
            axes.axvspan(lower, upper, color=RED, alpha=0.13, lw=0, label="break's 95% interval")
    panels[-1].set_xlabel(tree.variables[0].name)
    add_key(figure)
    return figure


def _series(axes: Axes, record: BreaksRecord, rows: pd.DataFrame) -> None:
    """Draw means over each time, or over runs of times if there are many or the rows are 0 or 1."""
    tree, variable = record.tree, record.tree.variables[0]
    times = encode(variable, rows[variable.name])
    data, order = new_data(tree.specification, rows, with_response=True), times.argsort()
    is_share = "proba" in tree.model.prediction_kinds
    fitted = predict(tree, rows, "proba")[:, -1] if is_share else predict(tree, rows)
    edges, afters = edges_of(times[order]), [each.after for each in record.breaks]
    most = int(np.clip(data.size // 25, 10, 100)) if is_share else _MOST_POINTS
    starts = edges[spaced(np.diff(edges) * 1.0, most)[:-1]]
    starts = np.union1d(starts, times[order].searchsorted(afters, "right"))
    sizes = np.add.reduceat(data.weights[order], starts)

    def means(values: Floats) -> Floats:
        return np.add.reduceat((values * data.weights)[order], starts) / sizes

    x, y, fitted = means(times), means(data.y[:, 0]), means(fitted)
    label = "observed means" if len(x) < len(rows) else "observed"
    axes.plot(_placed(record, x), y, ".", color=SLATE, markersize=4, label=label)
    segments = np.searchsorted(afters, times[order][starts])
    for segment in np.unique(segments):
        own = segments == segment
        axes.plot(_placed(record, x[own]), fitted[own], color=BLUE, label="fitted")
    name = tree.response.expressions[0]
    axes.set_title(f"Share of {name} = {tree.classes[-1]}" if tree.classes else name)


@styled
def monitor_figure(record: BreaksRecord, watched: MonitorRecord, headline: str) -> Figure:
    """Draw the statistic against its boundary."""
    figure, (axes,) = subplots(f"Monitoring {record.formula}", headline)
    shown = slice(None, None, -(-len(watched.times) // (5 * _MOST_POINTS)))
    x = _placed(record, watched.times[shown])
    axes.plot(x, watched.statistics[shown], color=BLUE, label="new rows' statistic")
    axes.plot(x, watched.boundary[shown], "--", color=SLATE, label="boundary")
    if watched.alarm is not None:
        axes.axvline(_placed(record, [watched.alarm])[0], color=RED, label="alarm")
    axes.set_xlabel(record.tree.variables[0].name)
    add_key(figure)
    return figure


def _placed(record: BreaksRecord, times: Any) -> Any:
    values = np.asarray(times, np.float64)
    return (values * 1e3).astype("datetime64[ms]") if record.tree.variables[0].is_date else values
