"""Pictures of treatment effects and of forests."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fissure.data.types import Label as Level
from fissure.views.formats import capitalised, number, small_p
from fissure.views.plots.charts import importance_chart
from fissure.views.plots.frames import Frame, interval_scale, numeric_scale, ratio_scale
from fissure.views.plots.lettering import wrapped
from fissure.views.plots.sheet import Label
from fissure.views.plots.style import BLUE, INK, MUTED, ORANGE, WASH, add_key, subplots
from fissure.views.plots.table import Strips, Words, draw_table
from fissure.views.text.effects import Line, Subject, group_label

_MOST_PANELS, _N_POINTS = 9, 50


def journal_plot(
    subject: Subject, lines: Sequence[Line], arms: Sequence[Level], note: str = ""
) -> Figure:
    """Draw subgroups with their counts by arm, their estimates, and the interactions' p-values."""
    values = np.array([line.values for line in lines if line.values])
    overall = [line.values[0] for line in lines if line.is_overall and line.values]
    narrowest = np.fmin.reduce(values[:, 2] - values[:, 1])

    def draw(frame: Frame, at: int) -> None:
        frame.line([0, 1], [0, 0], INK, 0.7)
        if len(overall) == 1:
            frame.level(overall[0])
        value, low, high = lines[at].values or (math.nan,) * 3
        if math.isfinite(value) and lines[at].is_overall:  # a diamond
            frame.line([0.5, 0.2, 0.5, 0.8, 0.5], [low, value, high, value, low], BLUE, 1.4)
        elif math.isfinite(value):  # a square whose area follows the precision
            size = np.nan_to_num(10 * narrowest / (high - low or 1)).clip(2.5, 8)
            frame.estimate(value, low, high, size, "s")

    sample = next((line.counts for line in lines if line.counts), ())
    held = "events/n" if "/" in "".join(sample) else "n"
    titles = [f"{subject.treatment} {arm}\n{held}" for arm in arms] or [held]
    *counts, estimates, ps = zip(*(_cells(n, len(sample), subject) for n in lines), strict=True)
    labels = [Label.of(n.label, 210, bold=not n.values or n.is_overall) for n in lines]
    columns: list[Words | Strips] = [
        Words("", labels, "left"),
        *map(Words.of, titles, counts),
        Strips("", interval_scale(values, 0, subject.title, is_ratio=subject.is_ratio), 170, draw),
        Words.of(f"{capitalised(subject.title)}\n(95% CI)", estimates),
        Words.of("p for\ninteraction", ps),
    ]
    title = f"Effect of {subject.treatment} by subgroup"
    fills = ["white" if line.values else WASH for line in lines]
    return draw_table(title, subject.formula, columns, fills, row_height=15).finish(note)


def plot_rows(subject: Subject, table: pd.DataFrame) -> Figure:
    """Draw the rows' effects in order, with their intervals, as means of 2% of the rows."""
    parts = _by_arm(table)
    figure, panels = _panels(f"Effect of {subject.treatment}, row by row", subject, parts)
    for axes, part in zip(panels, parts.values(), strict=True):
        values = part[["estimate", "lower", "upper"]].dropna().sort_values("estimate").to_numpy()
        pieces = np.array_split(values, max(min(_N_POINTS, len(values) // 5), 1))
        estimate, lower, upper = np.array([piece.mean(axis=0) for piece in pieces]).T
        shares = np.linspace(0, 1, len(pieces))
        axes.fill_between(shares, lower, upper, color=BLUE, alpha=0.18, linewidth=0)
        axes.plot(shares, estimate, color=BLUE)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set_xlabel("rows in the order of their estimates, with 95% intervals")
        _effect_axis(axes, subject)
    return figure


def plot_along(subject: Subject, table: pd.DataFrame) -> Figure:
    """Draw the average effect in each level or range of a variable, and the forest's mean."""
    parts, variable = _by_arm(table), table.columns[0]
    figure, panels = _panels(f"Effect of {subject.treatment} along {variable}", subject, parts)
    for axes, part in zip(panels, parts.values(), strict=True):
        places, estimate = np.arange(len(part)), part["estimate"]
        errors = [estimate - part["lower"], part["upper"] - estimate]
        average = axes.errorbar(places, estimate, errors, fmt="o", color=BLUE)
        style = "s-" if isinstance(part[variable].iloc[0], pd.Interval) else "s"
        (forest,) = axes.plot(places, part["forest"], style, color=ORANGE, markersize=3)
        labels = (wrapped(group_label(label), 460 / len(part)) for label in part[variable])
        axes.set_xticks(places, list(labels))
        axes.set_xlabel(variable)
        _effect_axis(axes, subject)
    add_key(
        figure,
        [(average[0], "average, with 95% interval"), (forest, "mean of the rows' estimates")],
    )
    return figure


def plot_uplift(formula: str, table: pd.DataFrame) -> Figure:
    """Draw the gain from treating the rows that the forest ranks first."""
    area, low, high = (
        number(table.attrs["area"][key], 3) for key in ("estimate", "lower", "upper")
    )
    figure, (axes,) = subplots(f"Uplift: area {area} (95% interval {low} to {high})", formula)
    axes.fill_between(table["share"], table["at_random"], table["gain"], color=BLUE, alpha=0.15)
    (ranked,) = axes.plot(table["share"], table["gain"], color=BLUE)
    (random,) = axes.plot(table["share"], table["at_random"], "--", color=MUTED, linewidth=1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(
        xlabel="share of the rows treated", ylabel=f"gain over all rows:\n{table.attrs['scale']}"
    )
    add_key(figure, [(ranked, "those that gain most first"), (random, "at random")])
    return figure


def plot_importance(formula: str, table: pd.DataFrame) -> Figure:
    """Draw each variable's share of the rise in loss."""
    return importance_chart(formula, table, "share of the rise in out-of-bag loss when permuted")


def plot_coefficients(formula: str, table: pd.DataFrame) -> Figure:
    """Draw how each coefficient is spread over the rows."""
    shown = table.dropna(axis=1).iloc[:, :_MOST_PANELS]
    n_panels = len(shown.columns)
    size = (7.5, 2.1 * math.ceil(n_panels / 3))
    figure, panels = subplots(
        "Coefficients, row by row", formula, n_panels=n_panels, n_columns=3, size=size
    )
    for axes, (name, values) in zip(panels, shown.items(), strict=True):
        scale = numeric_scale([values])
        axes.hist(values, 30, range=(scale.low, scale.high), color=BLUE)
        axes.set_xlabel(wrapped(name, 150))
    panels[0].set_ylabel("rows")
    return figure


def _cells(line: Line, n_arms: int, subject: Subject) -> list[str]:
    if line.values is None:
        return [""] * (n_arms + 1) + ["" if math.isnan(line.p) else small_p(line.p)]
    shown = np.exp(np.clip(line.values, -700, 700)) if subject.is_ratio else np.array(line.values)
    half = shown[2] - shown[1]
    places = 2 if subject.is_ratio or not 0 < half < math.inf else 1 - math.floor(math.log10(half))
    value, low, high = (f"{v:.{max(places, 0)}f}" if abs(v) < 1e9 else number(v, 2) for v in shown)
    written = f"{value} ({low} to {high})" if math.isfinite(shown[0]) else "no estimate"
    return [*line.counts, written, ""]


def _by_arm(table: pd.DataFrame) -> dict[object, pd.DataFrame]:
    return dict(list(table.groupby("arm", sort=False))) if "arm" in table else {"": table}


def _panels(
    title: str, subject: Subject, parts: dict[object, pd.DataFrame]
) -> tuple[Figure, list[Axes]]:
    size = (7.5, 1.4 + 2 * len(parts))
    figure, panels = subplots(title, subject.formula, n_panels=len(parts), size=size)
    for axes, arm in zip(panels, parts, strict=True):
        axes.set_title(str(arm))
    return figure, panels


def _effect_axis(axes: Axes, subject: Subject) -> None:
    axes.axhline(0, color=MUTED, linewidth=1)
    axes.set_ylabel(subject.title)
    if subject.is_ratio:
        scale = ratio_scale(*axes.get_ylim())
        axes.set_yticks(scale.ticks, scale.labels)
