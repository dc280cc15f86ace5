"""What several pictures draw on matplotlib's own Axes: named rows, shares and calibration."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from fissure.views.formats import percent
from fissure.views.plots.lettering import wrapped
from fissure.views.plots.style import BLUE, INK, MUTED, SMALL_SIZE, subplots

MOST_BARS = 20


def as_percent(*axes: Axis) -> None:
    """Label some axes of shares with percentages."""
    for axis in axes:
        axis.set_major_formatter(PercentFormatter(1))


def name_rows(axes: Axes, names: Iterable[object], most_lines: int = 2) -> None:
    """Name the heights 0, 1, ... from the top down."""
    labels = [wrapped(name, 170, SMALL_SIZE, most_lines) for name in names]
    axes.set_yticks(range(len(labels)), labels, color=INK)
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    axes.grid(False, axis="y")


def share_chart(title: str, subtitle: str, names: pd.Series, xlabel: str) -> tuple[Figure, Axes]:
    """Return an empty chart with a row for each name, and shares across."""
    figure, (axes,) = subplots(title, subtitle, size=(7.5, 1.0 + 0.33 * len(names)))
    name_rows(axes, names)
    as_percent(axes.xaxis)
    axes.set_xlabel(xlabel)
    return figure, axes


def draw_shares(axes: Axes, shares: pd.Series, colours: str | list[str] = BLUE) -> None:
    """Draw a bar in each row of a `share_chart`, with its percentage."""
    bars = axes.barh(range(len(shares)), shares, 0.65, color=colours)
    axes.bar_label(bars, shares.map(percent), padding=3, size=SMALL_SIZE)
    axes.set(xlim=(0, 1.1), xticks=np.linspace(0, 1, 6))


def importance_chart(formula: str, table: pd.DataFrame, xlabel: str) -> Figure:
    """Draw the `importance` of each of the first of a table's variables."""
    shown = table.head(MOST_BARS)
    figure, axes = share_chart("Variable importance", formula, shown["variable"], xlabel)
    draw_shares(axes, shown["importance"])
    return figure


def draw_calibration(axes: Axes, groups: pd.DataFrame, lower: ArrayLike, upper: ArrayLike) -> None:
    """Draw each group's `observed` against its `expected`, and the line on which they agree."""
    x = groups["expected"]
    axes.axline((x.iloc[0], x.iloc[0]), slope=1, color=MUTED, linestyle="--", linewidth=1)
    axes.vlines(x, lower, upper, color=BLUE, linewidth=1.2)
    axes.plot(x, groups["observed"], "o", color=BLUE, markersize=4)
    axes.set(xlabel="expected", ylabel="observed")
