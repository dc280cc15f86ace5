"""The picture of an audit: calibration overall and by segment, and any comparison."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fissure.assess.audit.auditing import AuditRecord
from fissure.views.plots.charts import as_percent, draw_calibration, name_rows
from fissure.views.plots.style import BLUE, INK, MUTED, RED, add_key, styled, subplots
from fissure.views.text.audit import audit_title, comparison_table, overall_figures, segments_table

_MOST_ROWS = 10


@styled
def plot_audit(record: AuditRecord) -> Figure:
    """Draw observed against expected by tenth of the predictions, and in each segment."""
    segments, comparison = segments_table(record).head(_MOST_ROWS), comparison_table(record)
    heights = [2.8] + [
        0.9 + 0.42 * min(len(table), _MOST_ROWS)
        for table in (segments, comparison)
        if table is not None and len(table)
    ]
    figure, (axes, *rest) = subplots(
        audit_title(record),
        overall_figures(record),
        n_panels=len(heights),
        size=(7.5, sum(heights) + 0.9),
        height_ratios=np.subtract(heights, 0.5),
    )
    draw_calibration(axes, record.calibration, *_bounds(record, record.calibration))
    axes.set_title("By tenth of the predictions")
    axes.lines[-1].set_label("observed, with 95% interval")
    shares = [axes.xaxis, axes.yaxis]
    if len(segments):
        axes = rest.pop(0)
        _intervals(axes, segments, segments["observed"], _bounds(record, segments), "By segment")
        for name, mark, ink, size in (("expected", "D", RED, 4), ("recalibrated", "|", INK, 10)):
            axes.plot(segments[name], range(len(segments)), mark, color=ink, ms=size, label=name)
        shares.append(axes.xaxis)
    if comparison is not None:
        shown = comparison.head(_MOST_ROWS)
        bounds = shown["lower"], shown["upper"]
        _intervals(rest[0], shown, shown["estimate"], bounds, "The second model")
        rest[0].axvline(0, color=MUTED, linestyle="--", linewidth=1)
        rest[0].set_xlabel("its loss less the first model's; below zero is better")
    if record.family == "logistic":
        as_percent(*shares)
    add_key(figure)
    return figure


def _bounds(record: AuditRecord, table: pd.DataFrame) -> tuple[pd.Series, ...]:
    """Return the interval of the ratio or difference as one of the observed mean."""
    combine = np.add if record.family == "linear" else np.multiply
    return tuple(combine(table[end], table["expected"]) for end in ("lower", "upper"))


def _intervals(
    axes: Axes, table: pd.DataFrame, values: pd.Series, bounds: tuple[pd.Series, ...], title: str
) -> None:
    places = range(len(table))
    axes.hlines(places, *bounds, color=BLUE, linewidth=1.2)
    axes.plot(values, places, "o", color=BLUE, markersize=4)
    axes.set_title(title)
    name_rows(axes, table["rule"])
