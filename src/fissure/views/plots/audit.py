"""The picture of an audit: calibration overall and by segment, and any comparison."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from fissure.assess.audit.auditing import AuditRecord
from fissure.views.plots.lettering import wrapped
from fissure.views.plots.style import BLUE, INK, MUTED, RED, SMALL_SIZE, add_key, styled, subplots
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
    groups = record.calibration
    x = groups["expected"]
    axes.axline((x[0], x[0]), slope=1, color=MUTED, linestyle="--", linewidth=1)
    axes.vlines(x, *_bounds(record, groups), color=BLUE, linewidth=1.2)
    axes.plot(x, groups["observed"], "o", color=BLUE, markersize=4)
    axes.set(title="By tenth of the predictions", xlabel="expected", ylabel="observed")
    shares = [axes.xaxis, axes.yaxis]
    key = [(Line2D([], [], color=BLUE, marker="o", markersize=4), "observed, with 95% interval")]
    if len(segments):
        axes = rest.pop(0)
        _intervals(axes, segments, segments["observed"], _bounds(record, segments), "By segment")
        for name, mark, ink, size in (("expected", "D", RED, 4), ("recalibrated", "|", INK, 10)):
            (line,) = axes.plot(segments[name], range(len(segments)), mark, color=ink, ms=size)
            key.append((line, name))
        shares.append(axes.xaxis)
    if comparison is not None:
        shown = comparison.head(_MOST_ROWS)
        bounds = shown["lower"], shown["upper"]
        _intervals(rest[0], shown, shown["estimate"], bounds, "The second model")
        rest[0].axvline(0, color=MUTED, linestyle="--", linewidth=1)
        rest[0].set_xlabel("its loss less the first model's; below zero is better")
    for axis in shares if record.family == "logistic" else ():
        axis.set_major_formatter(PercentFormatter(1))
    add_key(figure, key)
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
    axes.set_yticks(places, [wrapped(rule, 170, SMALL_SIZE) for rule in table["rule"]], color=INK)
    axes.set(title=title, ylim=(len(table) - 0.5, -0.5))
