"""The Q-Q plot of the residuals or distances that the verdict rests on."""

from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator
from scipy import special

from fissure.forward.record import SearchRecord
from fissure.runtime.arrays import Floats
from fissure.views.plots.searches.kinds import subtitle
from fissure.views.plots.searches.steps import draw_band
from fissure.views.plots.style import INK, MUTED, RED, add_key, subplots

_MOST_DOTS, _MOST_LABELS = 1_000, 8
_LINEAR_UP_TO = 30.0


def shrink_far_values(axes: Axes, side: Literal["x", "y"], values: Floats) -> None:
    """If some values are very far out, make an axis logarithmic beyond ±10."""
    if (largest := float(np.abs(values).max())) <= _LINEAR_UP_TO:
        return
    decades = int(np.log10(largest))
    getattr(axes, f"set_{side}scale")("symlog", linthresh=10, linscale=1 + decades)
    ticks = np.append(5.0, 10.0 ** np.arange(1, decades + 2, 1 + decades // 4))
    axis = getattr(axes, f"{side}axis")
    axis.set_major_locator(FixedLocator([*-ticks[::-1], 0, *ticks]))
    axis.set_major_formatter("{x:,g}")
    axes.autoscale_view()


def qq_plot(record: SearchRecord) -> Figure:
    """Draw each row's residual or distance against its expected value in clean data."""
    values, n = record.judgement.residuals, len(record.data)
    order = np.argsort(values, kind="stable")
    ends = np.geomspace(1, n, _MOST_DOTS).astype(np.intp)  # every rank near either end
    ranks = np.arange(n) if n <= _MOST_DOTS else np.union1d(ends - 1, n - ends)
    rows, shares = order[ranks], [(ranks + 0.5) / n]
    shares += [special.betaincinv(ranks + 1, n - ranks, level) for level in (0.005, 0.995)]
    if record.model is None:
        name, v = "distance", len(record.source.names)
        expected, lower, upper = np.sqrt(special.chdtri(v, 1 - np.array(shares)))
    else:
        name, (expected, lower, upper) = "residual / s.d.", special.ndtri(shares)
    figure, (axes,) = subplots("Q-Q plot", subtitle(record), size=(6.0, 4.8))
    draw_band(axes, expected, lower, upper, "99% of clean samples, at each rank")
    axes.plot(expected[[0, -1]], expected[[0, -1]], color=MUTED, linewidth=0.8)
    clean = record.clean[rows]
    plain = "rows" if clean.all() else "other rows"
    for chosen, colour, marker, label in ((clean, INK, "o", plain), (~clean, RED, "D", "outliers")):
        if chosen.any():
            axes.plot(expected[chosen], values[rows[chosen]], marker, c=colour, ms=3, label=label)
    shrink_far_values(axes, "y", values)
    figure.draw_without_rendering()
    taken: list[float] = []
    for at in np.flatnonzero(np.isin(rows, record.ranked[:_MOST_LABELS])):
        point, side = (expected[at], values[rows[at]]), -1 if values[rows[at]] > 0 else 1
        if all(abs(axes.transData.transform(point)[1] - height) > 12 for height in taken):
            taken.append(axes.transData.transform(point)[1])
            axes.annotate(
                str(record.source.labels[rows[at]]),
                point,
                (5 * side, 2 * -side),
                textcoords="offset points",
                ha="right" if side < 0 else "left",
                va="bottom" if side < 0 else "top",
                color=RED,
                fontsize=8,
            )
    axes.set(xlabel="expected in clean normal data", ylabel=name)
    add_key(figure)
    return figure
