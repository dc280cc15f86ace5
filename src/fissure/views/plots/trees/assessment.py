"""Pictures that judge a tree: validation, stability, gains and importance."""

import math
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fissure.assess.drift import DriftRecord
from fissure.assess.stability import StabilityRecord
from fissure.assess.validation import ValidationRecord
from fissure.data.types import Label, Variable
from fissure.errors import OptionError
from fissure.runtime.options import check_choice
from fissure.tree.records import TreeRecord
from fissure.tree.target import target_class
from fissure.views.formats import count, number, percent, rate
from fissure.views.plots.lettering import wrapped
from fissure.views.plots.style import (
    BLUE,
    FAINT,
    INK,
    MUTED,
    RED,
    SMALL_SIZE,
    WASH,
    add_key,
    styled,
    subplots,
)
from fissure.views.text.assessment import DRIFT_TITLE, stability_title, validation_title

_MOST_BARS = 20
_MOST_PANELS = 6
_MOST_LABELLED_LEAVES = 14


@styled
def plot_validation(record: ValidationRecord) -> Figure:
    """Draw, for each loss, how far the tree is from the unsplit model."""
    losses = [loss for loss in record.losses if math.isfinite(loss.difference)] or record.losses
    subtitle = (
        "Tree less unsplit model on held-out cases, with 95% intervals. Below zero is better."
    )
    figure, panels = subplots(
        validation_title(record), subtitle, n_panels=len(losses), size=(7.5, 1.0 * len(losses))
    )
    for axes, loss in zip(panels, losses, strict=True):
        axes.axvline(0, color=MUTED, linewidth=1)
        axes.plot([loss.lower, loss.upper], [0, 0], color=BLUE, linewidth=2)
        axes.plot(loss.difference, 0, "o", color=BLUE)
        axes.set_title(f"{loss.name}: {number(loss.tree)} against {number(loss.unsplit)}")
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
    return figure


@styled
def plot_calibration(record: ValidationRecord) -> Figure:
    """Draw what was observed against what was expected, by leaf or else by group of predictions."""
    table = record.calibration if record.leaves is None else record.leaves
    if table is None:
        raise OptionError("Calibration needs a response with one class or one number a row.")
    if "node" in table:  # a few rows with new values may stop above the leaves
        in_leaves = table["node"].isin([leaf.id for leaf in record.tree.leaves])
        table = table[in_leaves | ~in_leaves.any()].reset_index()
    label = target_class(record.tree)
    subject = "the response" if label is None else f"class {label}"
    figure, (axes,) = subplots(
        f"Calibration for {subject}",
        f"{validation_title(record)}, with 95% intervals.",
        size=(5.5, 4.5),
    )
    x, y = table["expected"], table["observed"]
    axes.axline((x[0], x[0]), slope=1, color=MUTED, linestyle="--", linewidth=1)
    axes.vlines(x, table["lower"], table["upper"], color=BLUE, linewidth=1.2)
    axes.plot(x, y, "o", color=BLUE, markersize=4)
    if "node" in table and len(table) <= _MOST_BARS:
        for node, *point in zip(table["node"], x, y, strict=True):
            axes.annotate(
                str(node), tuple(point), (4, -3), textcoords="offset points", size=SMALL_SIZE
            )
    axes.set(xlabel="expected", ylabel="observed")
    for axis in (axes.xaxis, axes.yaxis) if label is not None else ():
        axis.set_major_formatter(PercentFormatter(1))
    return figure


@styled
def plot_drift(record: DriftRecord) -> Figure:
    """Draw the shares, in training and now, of the leaves that add most to the PSI."""
    shown = record.leaves.nlargest(_MOST_BARS, "psi")
    subtitle = f"PSI {number(record.psi, 3)}. The leaves that add most to it come first."
    figure, axes = _bar_frame(DRIFT_TITLE, subtitle, "node " + shown["node"].astype(str))
    for column, shift, colour in (("expected", -0.18, FAINT), ("observed", 0.18, BLUE)):
        axes.barh(np.arange(len(shown)) + shift, shown[column], 0.36, color=colour)
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.set(
        xlim=(0, 1.05 * shown[["expected", "observed"]].max(axis=None)), xlabel="share of cases"
    )
    add_key(figure, [(Patch(color=FAINT), "training rows"), (Patch(color=BLUE), "these rows")])
    return figure


@styled
def plot_importance(tree: TreeRecord, table: pd.DataFrame) -> Figure:
    """Draw each variable's share of the gain in fit."""
    shown = table.head(_MOST_BARS)
    figure, axes = _bar_frame("Variable importance", tree.formula, shown["variable"])
    bars = axes.barh(range(len(shown)), shown["importance"], 0.65, color=BLUE)
    axes.bar_label(bars, shown["importance"].map(percent), padding=3, size=SMALL_SIZE)
    axes.set_xlabel("share of the gain in fit over all splits")
    return figure


@styled
def plot_gains(tree: TreeRecord, table: pd.DataFrame, target: Label | None) -> Figure:
    """Draw the cumulative gain, and the lift of the best nodes, however few cases they hold."""
    subject = "the response" if target is None else f"class {target}"
    figure, (gains, lift) = subplots(
        f"Gains and lift for {subject}", tree.formula, n_panels=2, n_columns=2, size=(8, 4)
    )
    edges = np.append(0, table["cumulative_share"])
    gains.plot([0, 1], [0, 1], "--", color=MUTED, linewidth=1)
    gains.plot(edges, np.append(0, table["cumulative_gain"]), "o-", color=BLUE, markersize=3)
    gains.set_ylabel("share of the total reached")
    gains.yaxis.set_major_formatter(PercentFormatter(1))
    gains.set_xlabel("share of cases, best nodes first")
    gains.xaxis.set_major_formatter(PercentFormatter(1))
    best = table.head(_MOST_LABELLED_LEAVES)
    bars = lift.barh(range(len(best)), best["lift"], 0.7, color=BLUE)
    words = best["observed"].map(partial(number, digits=3) if target is None else rate)
    lift.bar_label(bars, words, padding=3, size=SMALL_SIZE, bbox={"color": "white", "pad": 0})
    names = "node " + best["node"].astype(str) + ", n = " + best["n"].map(count)
    lift.set_yticks(range(len(best)), names, color=INK)
    lift.set_ylim(len(best) - 0.4, -0.6)
    lift.grid(False, axis="y")
    lift.axvline(1, linestyle="--", color=MUTED, linewidth=1)
    lift.margins(x=0.2)
    which = f" of the best {len(best)} of {len(table):,}" * (len(best) < len(table))
    lift.set_xlabel(f"lift{which}, with each {'mean' if target is None else 'rate'}")
    return figure


@styled
def plot_stability(record: StabilityRecord, kind: str = "variables") -> Figure:
    """Draw how often variables or cutpoints are chosen, or how often rows stay together."""
    kinds = {"variables": _variables, "cutpoints": _cutpoints, "together": _together}
    check_choice("kind", kind, kinds)
    return kinds[kind](record)


def _bar_frame(title: str, subtitle: str, names: pd.Series) -> tuple[Figure, Axes]:
    labels = [wrapped(name, 170, SMALL_SIZE, most_lines=2) for name in names]
    figure, (axes,) = subplots(title, subtitle, size=(7.5, 1.0 + 0.33 * len(labels)))
    axes.set_yticks(range(len(labels)), labels, color=INK)
    axes.set(xlim=(0, 1.1), xticks=np.linspace(0, 1, 6), ylim=(max(len(labels), 1) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(False, axis="y")
    return figure, axes


def _variables(record: StabilityRecord) -> Figure:
    shown = record.variables.head(_MOST_BARS)
    title = "How often each variable is chosen"
    figure, axes = _bar_frame(title, stability_title(record), shown["variable"])
    colours = [BLUE if used else FAINT for used in shown["in_tree"]]
    bars = axes.barh(range(len(shown)), shown["chosen"], 0.65, color=colours)
    axes.bar_label(bars, shown["chosen"].map(percent), padding=3, size=SMALL_SIZE)
    axes.barh(range(len(shown)), shown["at_root"], 0.2, color=INK)
    entries = {BLUE: "used by the tree", FAINT: "not used by it", INK: "chosen at the root"}
    add_key(figure, [(Patch(color=colour), text) for colour, text in entries.items()])
    return figure


def _cutpoints(record: StabilityRecord) -> Figure:
    having = set(record.cutpoints["variable"])
    names = [name for name in record.variables["variable"] if name in having][:_MOST_PANELS]
    n_panels = max(len(names), 1)
    figure, panels = subplots(
        "Where the ordered variables are cut" if names else "No ordered variable is ever cut",
        stability_title(record),
        n_panels=n_panels,
        n_columns=2,
        size=(8, 0.4 + 1.8 * math.ceil(n_panels / 2)),
        sharey=True,
    )
    for axes, name in zip(panels, names, strict=False):
        cuts = record.cutpoints[record.cutpoints["variable"] == name]
        _cut_panel(axes, record.tree.variable(name), cuts)
    panels[0].set_visible(bool(names))
    marks = [Patch(color=BLUE), Line2D([], [], color=RED, linestyle="--")]
    add_key(figure, list(zip(marks, ["cuts per resampled tree", "the tree's cut"], strict=True)))
    return figure


def _cut_panel(axes: Axes, variable: Variable, cuts: pd.DataFrame) -> None:
    if variable.kind == "ordinal":
        known = cuts[cuts["cutpoint"].isin(variable.levels)]
        places = np.array([variable.levels.index(level) for level in known["cutpoint"]])
        axes.bar(places, known["chosen"], 0.6, color=BLUE)
        ticks = range(0, len(variable.levels), math.ceil(len(variable.levels) / 6))
        axes.set_xticks(ticks, [wrapped(variable.levels[at], 40, SMALL_SIZE) for at in ticks])
        axes.set_xlabel("last level below the cut")
        own = places[known["in_tree"]]
    else:
        places = cuts["cutpoint"].to_numpy(np.float64)
        if variable.is_date:
            places = places / 86_400  # matplotlib counts days since 1970
            axes.xaxis_date()
            axes.tick_params(axis="x", rotation=30)
        axes.hist(places, 30, weights=cuts["chosen"], color=BLUE)
        own = places[cuts["in_tree"]]
    for place in own:
        axes.axvline(place, color=RED, linestyle="--", linewidth=1.2)
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.set_title(wrapped(variable.name, 200))


def _together(record: StabilityRecord) -> Figure:
    table = record.together
    side = min(2.5 + 0.3 * len(table), 6.5)
    figure, (axes,) = subplots(
        "How often rows stay together",
        "The chance that a case from each of two leaves shares a leaf in a resampled tree.",
        size=(max(side + 1.2, 5.0), side),
    )
    shades = LinearSegmentedColormap.from_list("together", [WASH, BLUE])
    image = axes.imshow(table.to_numpy(), cmap=shades, vmin=0, vmax=1)
    figure.colorbar(image, format=PercentFormatter(1), shrink=0.8)
    step = math.ceil(len(table) / _MOST_LABELLED_LEAVES)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(range(0, len(table), step), list(map(str, table.index[::step])))
    axes.set(xlabel="leaf", ylabel="leaf")
    axes.grid(False)
    if step == 1:
        for (row, column), chance in np.ndenumerate(table.to_numpy()):
            colour = "white" if chance > 0.6 else INK
            text = f"{100 * chance:.0f}"
            axes.text(column, row, text, ha="center", va="center", color=colour, size=SMALL_SIZE)
    return figure
