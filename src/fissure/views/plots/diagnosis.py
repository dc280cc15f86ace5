"""Pictures of a diagnosis: a panel for each finding, and the residuals before and after."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fissure.diagnosis.records import Axis, DiagnosisRecord, FindingRecord, Panel, Remedy
from fissure.runtime.arrays import Array, Ints
from fissure.views.formats import capitalised, number
from fissure.views.plots import style
from fissure.views.plots.lettering import wrapped
from fissure.views.plots.style import BLUE, FAINT, INK, MUTED, RED, SMALL_SIZE
from fissure.views.text.diagnosis import headline

Titled = tuple[str, Panel, Remedy | None]

_MOST_POINTS, _MOST_PANELS, _MOST_LABELS, _MOST_TICKS = 1500, 3, 8, 8
_TITLE_WIDTH = 205  # for the regular face; titles are bold
_COLOURS = [colour for colour in style.PALETTE if colour != RED]
_TITLES = {
    "power": "the fit on each scale",
    "link": "residuals with the link as given",
    "curve": "residuals without a curve",
    "interaction": "residuals without it",
    "shift": "residuals without a shift",
    "tree": "residuals from one shared model",
    "outliers": "against the other rows",
    "influence": "residuals and leverage",
    "zeros": "rows with each count",
    "time": "residuals in time",
    "label": "residuals by label",
    "hazards": "the effect through time",
}


@style.styled
def plot_diagnosis(record: DiagnosisRecord) -> Figure:
    """Draw the residuals as given, what each finding rests on, and the residuals that are left."""
    panels: list[Titled] = [("The model as given", record.before, None)]
    panels += [_panels(finding)[0] for finding in record.findings if not finding.is_tiny]
    if record.findings:
        panels.append(("With the findings allowed for", record.after, None))
    return _figure(record, headline(record), record.formula, panels)


@style.styled
def plot_finding(record: DiagnosisRecord, finding: FindingRecord, title: str = "") -> Figure:
    """Draw what one finding rests on."""
    return _figure(record, title, "", _panels(finding))


def _panels(finding: FindingRecord) -> list[Titled]:
    found: list[Titled] = []
    for remedy in finding.remedies:
        for panel in remedy.panels:
            is_spread = remedy.kind == "spread" and not panel.curves
            title = "the size of the residuals" if is_spread else _TITLES[remedy.topic]
            found.append((f"{capitalised(remedy.kind)}: {title}", panel, remedy))
    return found[:_MOST_PANELS]


def _figure(record: DiagnosisRecord, title: str, subtitle: str, panels: Sequence[Titled]) -> Figure:
    n_columns = 3 if len(panels) in (3, 5) or len(panels) > 5 else min(len(panels), 2)
    size = (max(3.9 * n_columns, 6.0), 3.1 * math.ceil(len(panels) / n_columns))
    figure, grid = style.subplots(
        title, subtitle, n_panels=len(panels), n_columns=n_columns, size=size
    )
    for (heading, panel, remedy), axes in zip(panels, grid, strict=True):
        axes.set_title(wrapped(heading, _TITLE_WIDTH, most_lines=2))
        axes.set_xlabel(wrapped(panel.x.name, _TITLE_WIDTH, most_lines=1))
        axes.set_ylabel(wrapped(panel.y.name, _TITLE_WIDTH - 50, most_lines=2))
        axes.locator_params(axis="x", nbins=5)
        if panel.curves and remedy is not None:
            _curves(axes, panel, remedy)
        else:
            _scatter(axes, panel, record)
    return figure


def _curves(axes: Axes, panel: Panel, remedy: Remedy) -> None:
    if remedy.power:
        axes.plot(panel.x.values, panel.y.values, color=BLUE)
        axes.axvspan(*remedy.evidence["interval"], color=BLUE, alpha=0.15, linewidth=0)
        for power, colour, text in ((remedy.power[1], BLUE, "advised"), (1.0, RED, "as given")):
            axes.axvline(power, color=colour, ls="--", linewidth=1, label=f"{text}: {power:g}")
    else:
        observed, expected = panel.curves
        axes.bar(panel.x.values, observed.values, color=FAINT, label=observed.name)
        axes.plot(panel.x.values, expected.values, "o-", color=BLUE, label=expected.name)
    axes.legend(loc="best", frameon=True, edgecolor="white")


def _scatter(axes: Axes, panel: Panel, record: DiagnosisRecord) -> None:
    """Draw the rows, or an even sample of very many, and their local means in each group."""
    x, y = panel.x.values, panel.y.values
    rows = np.flatnonzero(np.isfinite(x + y))
    places: Array = np.nan_to_num(x).astype("datetime64[s]") if panel.x.is_date else x
    if levels := panel.x.levels:
        places = x + 0.3 * (np.arange(len(x)) * 0.618 % 1 - 0.5)
        step, width = math.ceil(len(levels) / _MOST_TICKS), 230 / min(len(levels), _MOST_TICKS)
        names = [wrapped(level, width, SMALL_SIZE, most_lines=2) for level in levels[::step]]
        axes.set_xticks(range(0, len(levels), step), names, size=SMALL_SIZE)
    axes.axhline(panel.reference, color=MUTED, linewidth=0.8, zorder=0.9)
    groups = _groups(panel.groups, rows) if panel.groups else {"": rows}
    for (label, own), colour in zip(groups.items(), _COLOURS * len(groups), strict=False):
        farthest = own[np.argsort(abs(y[own]))[-20:]]
        shown = np.union1d(own[:: 1 + len(rows) // _MOST_POINTS], farthest)
        axes.scatter(places[shown], y[shown], 9, colour if label else FAINT, alpha=0.6, lw=0)
        if panel.marked is None and len(own):
            n_bins = np.clip(len(own) // (40 if label else 10), 2 if label else 4, 16)
            edges = np.quantile(x[own], np.linspace(0, 1, n_bins + 1)[1:-1])
            cells = x[own] if levels else edges.searchsorted(x[own])
            bins = np.unique(cells, return_inverse=True)[1]
            middles, means = (np.bincount(bins, v[own]) / np.bincount(bins) for v in (x, y))
            axes.plot(middles.astype(places.dtype), means, "o-", color=colour, ms=3.5, label=label)
    if panel.groups:
        low, high = axes.get_ylim()
        axes.set_ylim(low, high + (high - low) * 0.12 * math.ceil(len(groups) / 2))
        axes.legend(loc="upper left", labelspacing=0.2, borderaxespad=0.1, ncols=2, columnspacing=1)
    if panel.marked is not None:
        _mark(axes, x, y, panel.marked, record)


def _groups(by: Axis, rows: Ints) -> dict[str, Ints]:
    """Divide rows by a label's commonest levels, or by a number's halves."""
    values = by.values[rows]
    if by.levels:
        common = np.sort(np.argsort(-np.bincount(values.astype(int)))[: len(_COLOURS)])
        parts = {f"{by.name} {by.levels[code]}": values == code for code in common}
    else:
        second = np.max(values, where=values < values.max(), initial=-np.inf)
        middle = min(np.median(values), second)
        cut = "its median" if by.is_date else number(middle, 3)
        parts = {f"{by.name} <= {cut}": values <= middle, f"{by.name} > {cut}": values > middle}
    return {
        wrapped(k, 80, SMALL_SIZE, most_lines=2): rows[at] for k, at in parts.items() if at.any()
    }


def _mark(axes: Axes, x: Array, y: Array, marked: Ints, record: DiagnosisRecord) -> None:
    axes.scatter(x[marked], y[marked], 18, RED, lw=0)
    axes.margins(0.12)
    spans = np.array([np.ptp(axes.get_xlim()), np.ptp(axes.get_ylim())])
    taken: list[Array] = []
    for row in marked[:_MOST_LABELS]:
        place = np.array([x[row], y[row]])
        crowded = any((np.abs(place - other) < spans * (0.2, 0.07)).all() for other in taken)
        if np.isfinite(place).all() and not crowded:
            taken.append(place)
            label = wrapped(record.rows.index[row], 42, SMALL_SIZE, most_lines=1)
            note = axes.annotate(label, tuple(place), (0, 4), textcoords="offset points")
            note.set(ha="center", size=SMALL_SIZE, color=INK)
