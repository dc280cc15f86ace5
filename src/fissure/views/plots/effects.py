"""Pictures of treatment effects and of forests."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fissure.data.types import Label as Level
from fissure.runtime.arrays import Floats
from fissure.views.formats import capitalised, number, percent, small_p
from fissure.views.plots.frames import (
    UNIT,
    Frame,
    Scale,
    label_horizontal_axis,
    numeric_scale,
    ratio_scale,
)
from fissure.views.plots.lettering import text_width, wrapped
from fissure.views.plots.sheet import Box, Label, Sheet
from fissure.views.plots.style import (
    BLUE,
    INK,
    MARGIN,
    MUTED,
    ORANGE,
    SMALL_SIZE,
    WASH,
    add_key,
    subplots,
)
from fissure.views.text.effects import Line, Subject, group_label

_GAP, _PLOT_WIDTH, _LABEL_WIDTH = 14.0, 170.0, 210.0
_MOST_BARS, _MOST_PANELS, _N_POINTS = 20, 9, 50


def journal_plot(
    subject: Subject, lines: Sequence[Line], arms: Sequence[Level], note: str = ""
) -> Figure:
    """Draw subgroups with their counts by arm, their estimates, and the interactions' p-values."""
    sheet, values = Sheet(), np.array([line.values for line in lines if line.values])
    scale = _effect_scale(values, subject)
    sample = next((line.counts for line in lines if line.counts), ())
    held = "events/n" if "/" in "".join(sample) else "n"
    titles = [f"{subject.treatment} {arm}\n{held}" for arm in arms] if arms else [held]
    titles = [
        *titles[: len(sample)],
        f"{capitalised(subject.title)}\n(95% CI)",
        "p for\ninteraction",
    ]
    headers = [
        Label(
            tuple(t for s in title.split("\n") for t in Label.of(s, 110, bold=True).lines),
            bold=True,
        )
        for title in titles
    ]
    rows = [_cells(line, len(sample), subject) for line in lines]
    labels = [
        Label.of(line.label, _LABEL_WIDTH, bold=not line.values or line.is_overall)
        for line in lines
    ]
    left, rights = MARGIN + 8 + max(label.width for label in labels), []
    for at, header in enumerate(headers):
        if at == len(sample):
            plot_left, left = left + _GAP, left + _GAP + _PLOT_WIDTH
        left += _GAP + max(header.width, *(text_width(row[at], SMALL_SIZE) for row in rows))
        rights.append(left)
    width = left + MARGIN + 4
    top = sheet.heading(f"Effect of {subject.treatment} by subgroup", subject.formula, width)
    top += max(header.height for header in headers) + 6
    for header, right in zip(headers, rights, strict=True):
        sheet.write(header, right, top - 3 - header.height, "right")
    sheet.line([MARGIN - 4, width - MARGIN + 4], [top, top], INK, 0.6)
    errors = values[:, 2] - values[:, 1]
    overall = [line.values[0] for line in lines if line.is_overall and line.values]
    for line, label, row in zip(lines, labels, rows, strict=True):
        box = Box(MARGIN - 4, top + 0.4, width - 2 * MARGIN + 8, max(label.height + 4, 15))
        sheet.box(box, "white" if line.values else WASH)
        sheet.write(label, MARGIN + 8 * (not label.bold), box.middle - label.height / 2)
        for cell, right in zip(row, rights, strict=True):
            sheet.text(right, box.middle, cell, "right")
        frame = Frame(sheet, Box(plot_left, top, _PLOT_WIDTH, box.height), UNIT, scale, lies=True)
        frame.line([0, 1], [0, 0], INK, 0.7)
        if len(overall) == 1:
            frame.level(overall[0])
        if line.values and math.isfinite(line.values[0]):
            _draw_estimate(frame, line, np.fmin.reduce(errors))
        top += box.height
    sheet.line([plot_left, plot_left + _PLOT_WIDTH], [top, top], INK, 0.6)
    label_horizontal_axis(sheet, scale, Box(plot_left, top, _PLOT_WIDTH, 0), top)
    sheet.text(plot_left + _PLOT_WIDTH / 2, top + 19, subject.title, "center", color=MUTED)
    return sheet.finish(width, sheet.note(note, top + 28, width) + MARGIN)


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
    shown = table.head(_MOST_BARS)
    figure, (axes,) = subplots("Variable importance", formula, size=(7.5, 0.7 + 0.25 * len(shown)))
    bars = axes.barh(range(len(shown)), shown["importance"], 0.65, color=BLUE)
    axes.bar_label(bars, shown["importance"].map(percent), padding=3, size=SMALL_SIZE)
    axes.set_yticks(
        range(len(shown)), [wrapped(name, 160, most_lines=1) for name in shown["variable"]]
    )
    axes.set(xlabel="share of the rise in out-of-bag loss when permuted", xlim=(0, 1.1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.invert_yaxis()
    return figure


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


def _draw_estimate(frame: Frame, line: Line, narrowest: float) -> None:
    """Draw a square whose area follows the precision, or a diamond for all rows."""
    assert line.values is not None
    value, low, high = line.values
    if line.is_overall:
        frame.line([0.5, 0.2, 0.5, 0.8, 0.5], [low, value, high, value, low], BLUE, 1.4)
        return
    frame.whiskers([0.5], [low], [high], BLUE, 1.1)
    size = np.nan_to_num(10 * narrowest / (high - low or 1)).clip(2.5, 8)
    frame.dots([0.5], [value], BLUE, size, marker="s")
    for is_cut, end, arrow in (
        (low < frame.values.low, low, "<"),
        (high > frame.values.high, high, ">"),
    ):
        if is_cut:
            frame.dots([0.5], [end], BLUE, 4, marker=arrow)


def _effect_scale(values: Floats, subject: Subject) -> Scale:
    """Return an axis that holds 0, and that one wild interval does not flatten."""
    lengths = values[:, 2] - values[:, 1]
    known = lengths[np.isfinite(lengths)]
    usual = lengths <= (3 * np.median(known) if known.size else 0)
    scale = numeric_scale([values[usual], [0.0]])
    return ratio_scale(scale.low, scale.high) if subject.is_ratio else scale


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
