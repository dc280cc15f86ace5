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
from matplotlib.ticker import PercentFormatter

from fissure.assess.drift import DriftRecord
from fissure.assess.stability import StabilityRecord
from fissure.assess.validation import ValidationRecord
from fissure.data.types import Label, Variable
from fissure.errors import OptionError
from fissure.runtime.options import check_choice
from fissure.tree.records import TreeRecord
from fissure.tree.target import target_class
from fissure.views.formats import count, number, rate
from fissure.views.plots.charts import (
    MOST_BARS,
    as_percent,
    draw_calibration,
    draw_shares,
    importance_chart,
    name_rows,
    share_chart,
)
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
from fissure.views.text.assessment import check_title

_MOST_PANELS = 6
_MOST_LABELLED_LEAVES = 14


@styled
def plot_validation(record: ValidationRecord) -> Figure:
    """Draw, for each loss, how far the tree is from the unsplit model."""
    losses = [loss for loss in record.losses if math.isfinite(loss.difference)] or record.losses
    title, size = check_title(record), (7.5, 1.0 * len(losses))
    note = "Tree less unsplit model on held-out cases, with 95% intervals. Below zero is better."
    figure, panels = subplots(title, note, n_panels=len(losses), size=size)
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
        table = table[in_leaves | ~in_leaves.any()]
    label = target_class(record.tree)
    subtitle = f"{check_title(record)}, with 95% intervals."
    figure, (axes,) = subplots(f"Calibration for {_subject(label)}", subtitle, size=(5.5, 4.5))
    draw_calibration(axes, table, table["lower"], table["upper"])
    if "node" in table and len(table) <= MOST_BARS:
        for node, x, y in zip(table["node"], table["expected"], table["observed"], strict=True):
            axes.annotate(str(node), (x, y), (4, -3), textcoords="offset points", size=SMALL_SIZE)
    if label is not None:
        as_percent(axes.xaxis, axes.yaxis)
    return figure


@styled
def plot_drift(record: DriftRecord) -> Figure:
    """Draw the shares, in training and now, of the leaves that add most to the PSI."""
    shown = record.leaves.nlargest(MOST_BARS, "psi")
    subtitle = f"PSI {number(record.psi, 3)}. The leaves that add most to it come first."
    names = "node " + shown["node"].astype(str)
    figure, axes = share_chart(check_title(record), subtitle, names, "share of cases")
    rows = np.arange(len(shown))
    axes.barh(rows - 0.18, shown["expected"], 0.36, color=FAINT, label="training rows")
    axes.barh(rows + 0.18, shown["observed"], 0.36, color=BLUE, label="these rows")
    add_key(figure)
    return figure


@styled
def plot_importance(tree: TreeRecord, table: pd.DataFrame) -> Figure:
    """Draw each variable's share of the gain in fit."""
    return importance_chart(tree.formula, table, "share of the gain in fit over all splits")


@styled
def plot_gains(tree: TreeRecord, table: pd.DataFrame, target: Label | None) -> Figure:
    """Draw the cumulative gain, and the lift of the best nodes, however few cases they hold."""
    title = f"Gains and lift for {_subject(target)}"
    figure, (gains, lift) = subplots(title, tree.formula, n_panels=2, n_columns=2, size=(8, 4))
    edges = np.append(0, table["cumulative_share"])
    gains.plot([0, 1], [0, 1], "--", color=MUTED, linewidth=1)
    gains.plot(edges, np.append(0, table["cumulative_gain"]), "o-", color=BLUE, markersize=3)
    gains.set(xlabel="share of cases, best nodes first", ylabel="share of the total reached")
    as_percent(gains.xaxis, gains.yaxis)
    best = table.head(_MOST_LABELLED_LEAVES)
    bars = lift.barh(range(len(best)), best["lift"], 0.7, color=BLUE)
    words = best["observed"].map(partial(number, digits=3) if target is None else rate)
    lift.bar_label(bars, words, padding=3, size=SMALL_SIZE, bbox={"color": "white", "pad": 0})
    name_rows(lift, "node " + best["node"].astype(str) + ", n = " + best["n"].map(count))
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


def _subject(target: Label | None) -> str:
    return "the response" if target is None else f"class {target}"


def _variables(record: StabilityRecord) -> Figure:
    shown = record.variables.head(MOST_BARS)
    title = "How often each variable is chosen"
    figure, axes = share_chart(title, check_title(record), shown["variable"], "")
    draw_shares(axes, shown["chosen"], [BLUE if used else FAINT for used in shown["in_tree"]])
    axes.barh(range(len(shown)), shown["at_root"], 0.2, color=INK)
    entries = {BLUE: "used by the tree", FAINT: "not used by it", INK: "chosen at the root"}
    add_key(figure, [(Patch(color=colour), text) for colour, text in entries.items()])
    return figure


def _cutpoints(record: StabilityRecord) -> Figure:
    having = set(record.cutpoints["variable"])
    names = [name for name in record.variables["variable"] if name in having][:_MOST_PANELS]
    title = "Where the ordered variables are cut" if names else "No ordered variable is ever cut"
    n_panels = max(len(names), 1)
    size = (8, 0.4 + 1.8 * math.ceil(n_panels / 2))
    figure, panels = subplots(
        title, check_title(record), n_panels=n_panels, n_columns=2, size=size, sharey=True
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
        axes.hist(places, 30, weights=cuts["chosen"], color=BLUE)
        own = places[cuts["in_tree"]]
    for place in own:
        axes.axvline(place, color=RED, linestyle="--", linewidth=1.2)
    axes.locator_params(axis="y", nbins=4)
    axes.set_title(wrapped(variable.name, 200))


def _together(record: StabilityRecord) -> Figure:
    table = record.together
    side = min(2.5 + 0.3 * len(table), 6.5)
    title = "How often rows stay together"
    subtitle = "The chance that a case from each of two leaves shares a leaf in a resampled tree."
    figure, (axes,) = subplots(title, subtitle, size=(max(side + 1.2, 5.0), side))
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
