"""Pictures of a diagnosis: a panel for each finding, and the residuals before and after."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from fissure.diagnosis.records import (
    CurveEvidence,
    DiagnosisRecord,
    Evidence,
    LinkEvidence,
    OutlierEvidence,
    PowerEvidence,
    SubgroupEvidence,
    Symptom,
)
from fissure.runtime.arrays import Bools, Ints
from fissure.views.plots.lettering import wrapped
from fissure.views.plots.style import (
    BLUE,
    FAINT,
    INK,
    MUTED,
    PALETTE,
    RED,
    SMALL_SIZE,
    styled,
    subplots,
)
from fissure.views.text.conditions import Wording
from fissure.views.text.diagnosis import headline

Panel = Callable[[Axes], None]

_MOST_POINTS = 1500
_MOST_CURVES = 4
_MOST_LABELS = 8
_TITLE_WIDTH = 205  # for the regular face; titles are bold


@styled
def plot_diagnosis(record: DiagnosisRecord) -> Figure:
    """Draw the residuals as given, what each finding rests on, and the residuals that are left."""
    panels: list[Panel] = [partial(_residuals, record, record.before, "The model as given")]
    panels += [panel for finding in record.findings for panel in _panels(record, finding)]
    if not record.findings:
        panels.append(partial(_quantiles, record))
    else:
        panels.append(partial(_residuals, record, record.after, "With the findings allowed for"))
    return _figure(headline(record), record.formula, panels)


@styled
def plot_finding(record: DiagnosisRecord, finding: Evidence, title: str = "") -> Figure:
    """Draw what one finding rests on."""
    return _figure(title, "", _panels(record, finding))


def _figure(title: str, subtitle: str, panels: Sequence[Panel]) -> Figure:
    n_columns = 3 if len(panels) in (3, 5, 6) else min(len(panels), 2)
    size = (max(3.9 * n_columns, 6.0), 3.1 * math.ceil(len(panels) / n_columns))
    figure, axes = subplots(title, subtitle, n_panels=len(panels), n_columns=n_columns, size=size)
    for panel, own in zip(panels, axes, strict=True):
        panel(own)
    return figure


def _panels(record: DiagnosisRecord, finding: Evidence) -> list[Panel]:
    if isinstance(finding, PowerEvidence):
        return [partial(_profile, finding)]
    if isinstance(finding, LinkEvidence):
        return [partial(_links, finding)]
    if isinstance(finding, CurveEvidence):
        return [
            partial(_residuals, record, symptom, f"Nonlinearity: without a curve in {symptom.name}")
            for symptom in finding.symptoms[:_MOST_CURVES]
        ]
    if isinstance(finding, SubgroupEvidence):
        return [partial(_subgroups, record, finding)]
    assert isinstance(finding, OutlierEvidence)
    return [partial(_outliers, record, finding)]


def _frame(axes: Axes, title: str, x: str, y: str = "standardised residual") -> None:
    axes.set_title(wrapped(title, _TITLE_WIDTH, most_lines=2))
    axes.set(xlabel=wrapped(x, _TITLE_WIDTH, most_lines=1), ylabel=y)
    axes.locator_params(axis="x", nbins=5)


def _points(axes: Axes, symptom: Symptom, rows: Bools, colour: str, size: float = 9) -> None:
    """Draw some rows or, of very many, an even sample and the most extreme."""
    shown: Ints = np.flatnonzero(rows & np.isfinite(symptom.residuals))
    if (stride := len(rows) // _MOST_POINTS) > 1 and len(shown) > _MOST_POINTS / 5:
        extreme = shown[np.argsort(np.abs(symptom.residuals[shown]))[-20:]]
        shown = np.union1d(shown[::stride], extreme)
    axes.scatter(symptom.values[shown], symptom.residuals[shown], size, colour, alpha=0.6, lw=0)
    axes.axhline(0, color=MUTED, linewidth=0.8, zorder=0.9)


def _residuals(record: DiagnosisRecord, symptom: Symptom, title: str, axes: Axes) -> None:
    """Draw residuals, and their means in bins of equal size."""
    kept = ~record.outliers & np.isfinite(symptom.residuals)
    _points(axes, symptom, kept, FAINT)
    if symptom is record.before:
        _points(axes, symptom, record.outliers, RED, 14)
    values, n_bins = symptom.values[kept], int(np.clip(np.count_nonzero(kept) // 20, 3, 16))
    edges = np.quantile(values, np.linspace(0, 1, n_bins + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, values), return_inverse=True)[1]
    x, y = (np.bincount(bins, v) / np.bincount(bins) for v in (values, symptom.trend[kept]))
    axes.plot(x, y, "o-", color=BLUE, markersize=3.5, label="local mean")
    _frame(axes, title, symptom.name)


def _quantiles(record: DiagnosisRecord, axes: Axes) -> None:
    ordered = np.sort(record.before.residuals)
    expected = special.ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
    axes.axline((0, 0), slope=1, color=MUTED, linewidth=0.8)
    symptom = Symptom(name="", values=expected, residuals=ordered, trend=ordered)
    _points(axes, symptom, np.ones(len(ordered), dtype=bool), BLUE)
    _frame(axes, "The residuals in order", "normal quantile")


def _profile(finding: PowerEvidence, axes: Axes) -> None:
    axes.axvspan(*finding.interval, color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(list(finding.profile), list(finding.profile.values()), color=BLUE)
    for power, colour, text in ((finding.power, BLUE, "advised"), (1.0, RED, "as given")):
        axes.axvline(power, color=colour, linestyle="--", linewidth=1, label=f"{text}: {power:g}")
    axes.legend(loc="best", frameon=True, edgecolor="white")
    name = f"{finding.family.title()} power, with its 95% interval"
    _frame(axes, "Transformation: the fit on each scale", name, "excess deviance")


def _links(finding: LinkEvidence, axes: Axes) -> None:
    falls = dict(sorted({**finding.falls, finding.given: 0.0}.items(), key=lambda pair: pair[1]))
    excess = max(falls.values()) - np.array(list(falls.values()))
    colours = [{finding.link: BLUE, finding.given: RED}.get(link, FAINT) for link in falls]
    bars = axes.barh(list(falls), excess, 0.6, color=colours)
    axes.bar_label(bars, [f"{value:.1f}" for value in excess], padding=3, size=SMALL_SIZE)
    axes.margins(x=0.2)
    axes.grid(False, axis="y")
    _frame(axes, "Transformation: the fit with each link", "scaled deviance above the best", "")


def _subgroups(record: DiagnosisRecord, finding: SubgroupEvidence, axes: Axes) -> None:
    symptom, wording = finding.symptom, Wording(finding.tree, 3)
    usable = ~record.outliers & np.isfinite(symptom.residuals)
    leaves = sorted(finding.tree.leaves, key=lambda leaf: -leaf.n)
    colours = [colour for colour in PALETTE if colour != RED][:5]
    others = np.isin(record.leaves, [leaf.id for leaf in leaves[len(colours) :]])
    _points(axes, symptom, usable & others, FAINT)
    for leaf, colour in zip(leaves, colours, strict=False):
        rows = usable & (record.leaves == leaf.id)
        _points(axes, symptom, rows, colour)
        x, y = symptom.values[rows], symptom.trend[rows]
        slope = np.linalg.lstsq((x - x.mean())[:, np.newaxis], y - y.mean())[0][0]
        ends = np.array([x.min(), x.max()])
        label = wrapped(wording.path(leaf), _TITLE_WIDTH - 40, SMALL_SIZE, most_lines=1)
        axes.plot(ends, y.mean() + slope * (ends - x.mean()), color=colour, lw=2, label=label)
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + (high - low) * 0.11 * min(len(leaves), len(colours)))
    axes.legend(loc="upper left", labelspacing=0.2, borderaxespad=0.1)
    _frame(axes, "Subgroups: residuals from one shared model", symptom.name)


def _outliers(record: DiagnosisRecord, finding: OutlierEvidence, axes: Axes) -> None:
    symptom = record.after
    _points(axes, symptom, ~record.outliers, FAINT)
    _points(axes, symptom, record.outliers, RED, 18)
    axes.margins(0.1)
    _frame(axes, "Outliers: from the fit to the other rows", symptom.name)
    spans = np.array([np.ptp(axes.get_xlim()), np.ptp(axes.get_ylim())])
    taken: list[np.ndarray] = []
    for row in finding.ranked[:_MOST_LABELS]:
        place = np.array([symptom.values[row], symptom.residuals[row]])
        crowded = any((np.abs(place - other) < spans * (0.2, 0.07)).all() for other in taken)
        if np.isfinite(place).all() and not crowded:
            taken.append(place)
            label = wrapped(record.rows.index[row], 42, SMALL_SIZE, most_lines=1)
            note = axes.annotate(label, tuple(place), (0, 4), textcoords="offset points")
            note.set(ha="center", size=SMALL_SIZE, color=INK)
