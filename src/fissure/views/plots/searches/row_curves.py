"""A curve for each row of a search: its residual, distance or leverage at every step."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from fissure.errors import OptionError
from fissure.forward.record import SearchRecord
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.options import as_list
from fissure.views.plots.searches.steps import End, set_limits, settled, some_steps, step_axis
from fissure.views.plots.style import BLUE, MUTED, RED, SLATE
from fissure.views.plots.trees.regressor import spread_sample

MOST_CURVES = 250  # with more rows, bands stand for the ordinary ones
_EXTREME_CURVES, _OTHER_OUTLIERS, _HIGH_LEVERAGES = 25, 15, 8
MANY_ROWS = 20_000  # beyond this, fewer steps are drawn, and bands come from a sample
_MOST_LABELS, _LABELS_BY_SIZE = 20, 4
_BANDS = ((0.01, 0.99, "#e6e9ed", "98%"), (0.25, 0.75, "#c3cbd4", "half"))


@dataclass(frozen=True, slots=True)
class Followed:
    """The rows that a search's pictures and tables follow one by one, the most remote first."""

    rows: Ints
    highlighted: Ints  # by the user
    is_everyone: bool


def followed_rows(
    record: SearchRecord, highlight: Iterable[Any] = (), *, with_leverage: bool = False
) -> Followed:
    """Follow every row of a small search; of a large one, the extremes and some other outliers.

    Extremes of leverage count too: in a very large search, only if `with_leverage` asks.
    """
    trace, labels = record.trace, record.source.labels
    wanted = as_list(highlight)
    for label in wanted:
        if not (isinstance(label, Hashable) and label in labels):
            raise OptionError(f"highlight holds {label!r}, which labels no row that was searched.")
    highlighted = np.flatnonzero(labels.isin(wanted))[:MOST_CURVES] if wanted else np.arange(0)
    remoteness = np.nan_to_num(np.abs(trace.residuals(trace.verdict.clean_size)), nan=np.inf)
    rows = np.arange(n_rows := len(labels))
    if n_rows > MOST_CURVES:
        extremes = np.argpartition(-remoteness, _EXTREME_CURVES)[:_EXTREME_CURVES]
        others = np.setdiff1d(trace.verdict.outliers, extremes, assume_unique=True)
        parts = [extremes, others[spread_sample(len(others), _OTHER_OUTLIERS)], highlighted]
        values = trace.row_values(n_rows) if with_leverage or n_rows <= MANY_ROWS else {}
        if "leverage" in values:
            parts.append(np.argpartition(-values["leverage"], _HIGH_LEVERAGES)[:_HIGH_LEVERAGES])
        rows = np.unique(np.concatenate(parts))
    rows = rows[np.argsort(-remoteness[rows], kind="stable")]
    return Followed(rows, highlighted, len(rows) == n_rows)


def draw_row_curves(
    axes: Axes,
    record: SearchRecord,
    followed: Followed,
    values_at: Callable[[Ints, Ints], Floats],
    *,
    by_size: bool = False,
) -> list[End]:
    """Draw each followed row's values against the steps. Return labels for the ends.

    The outliers are labelled or, if there are none or `by_size` asks, the rows that end highest.
    """
    trace, path = record.trace, record.trace.path
    clean, clean_size = trace.clean, trace.verdict.clean_size
    most = 120 if path.n_rows <= MANY_ROWS else 32
    steps = some_steps(path.first, int(path.steps[-1]), most, [clean_size])
    others = np.flatnonzero(clean)
    others = others[spread_sample(len(others), 0 if followed.is_everyone else MANY_ROWS)]
    table = values_at(steps, np.append(followed.rows, others))
    table[~np.isfinite(table)] = np.nan
    curves, rest = np.hsplit(table, [len(followed.rows)])

    chosen = np.isin(followed.rows, followed.highlighted)
    colours = np.where(chosen, BLUE, np.where(clean[followed.rows], SLATE, RED))
    names = {RED: "outliers", BLUE: "highlighted", SLATE: "other rows"}
    if len(set(colours)) == 1:
        names |= {SLATE: "rows"}
    if not followed.is_everyone:
        names |= {SLATE: "extreme rows"}
        names |= {RED: "some outliers"} if (colours == RED).sum() < (~clean).sum() else {}
    for colour in (colour for colour in names if colour in colours):
        axes.add_line(Line2D([], [], color=colour, label=names[colour]))
    _draw_bands(axes, steps, rest)
    thin = 0.6 if len(colours) > 30 else 1.1
    for at in np.argsort(colours != SLATE, kind="stable"):
        width, alpha = (thin, 0.75) if colours[at] == SLATE else (1.0 + 0.6 * chosen[at], 0.9)
        look = {"color": colours[at], "linewidth": width, "alpha": alpha}
        axes.add_line(Line2D(steps, curves[:, at], gid=f"unit-{followed.rows[at]}", **look))
    step_axis(axes, steps)
    set_limits(axes, settled(steps, table, 0.4))

    remote = np.flatnonzero(colours == RED)
    if by_size or not len(remote):
        last = np.nan_to_num(np.abs(curves[-1]))
        remote = np.argsort(-last, kind="stable")[:_LABELS_BY_SIZE]
    named = list(dict.fromkeys([*np.flatnonzero(chosen), *remote]))[:_MOST_LABELS]
    ends = []
    for at, row in zip(named, followed.rows[named], strict=True):
        ink = MUTED if colours[at] == SLATE else colours[at]
        ends.append(End(curves[-1, at], str(record.source.labels[row]), ink, f"unit-{row}"))
    return ends


def _draw_bands(axes: Axes, steps: Ints, values: Floats) -> None:
    known = ~np.isnan(values).all(axis=1)
    for lower, upper, fill, share in _BANDS if known.any() else ():
        ends = np.nanquantile(values[known], [lower, upper], axis=1)
        label = f"{share} of the clean rows"
        axes.fill_between(steps[known], *ends, color=fill, linewidth=0, label=label)
