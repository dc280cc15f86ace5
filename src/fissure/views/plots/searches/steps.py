"""What all plots against the steps of a forward search share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import ArrayLike

from fissure.forward.core.records import SearchSource
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.views.plots.lettering import LEADING, wrap, wrapped
from fissure.views.plots.style import BAND, FAINT, LUMA, PALETTE, SMALL_SIZE, YELLOW

_BUCKETS = 200
_UNSETTLED = 0.2  # the share of a search whose wild early values do not set the limits
_LINE_COLOURS = tuple(colour for colour in PALETTE if colour != YELLOW)  # too pale for a line
_LEADER = {"relpos": (0, 0.5), "shrinkA": 1, "shrinkB": 1, "patchA": None}
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)))


def line_look(number: int) -> dict[str, Any]:
    """Return the colour and dashes of one of several lines."""
    turn, at = divmod(number, len(_LINE_COLOURS))
    return {"color": _LINE_COLOURS[at], "linestyle": _DASHES[turn % len(_DASHES)]}


def some_steps(first: int, last: int, most: int, keep: Sequence[int | None] = ()) -> Ints:
    """Return about `most` steps, closer together near the end, where outliers enter."""
    if last - first < most:
        return np.arange(first, last + 1)
    even = np.linspace(first, last, most * 3 // 4)
    late = last - np.geomspace(1, last - first, most // 4)
    kept = [m for m in keep if m is not None and first <= m <= last]
    return np.unique(np.concatenate([even, late, kept]).round().astype(np.intp))


def thinned(values: Floats) -> Ints:
    """Return the positions of a few hundred values whose line has the peaks and dips of all."""
    size = len(values) // _BUCKETS
    if size < 3:
        return np.arange(len(values))
    buckets = values[: size * _BUCKETS].reshape(_BUCKETS, size)
    missing, starts = np.isnan(buckets), size * np.arange(_BUCKETS)
    highest = np.where(missing, -np.inf, buckets).argmax(axis=1)
    lowest = np.where(missing, np.inf, buckets).argmin(axis=1)
    rest = some_steps(size * _BUCKETS - 1, len(values) - 1, 40)
    return np.unique(np.concatenate([[0], starts + highest, starts + lowest, rest]))


def draw_curve(axes: Axes, steps: Ints, values: Floats, **look: Any) -> None:
    """Draw one number a step."""
    kept = thinned(values)
    axes.plot(steps[kept], np.where(np.isfinite(values[kept]), values[kept], np.nan), **look)


def draw_band(axes: Axes, steps: Array, lower: ArrayLike, upper: ArrayLike, name: str) -> None:
    """Shade the values that a curve would take by chance."""
    axes.fill_between(steps, lower, upper, color=BAND, linewidth=0, label=name)


def formula_line(source: SearchSource) -> str:
    """Return the formula, cut short to fit in a subtitle."""
    return wrapped(source.formula, 900, most_lines=1)


def step_axis(axes: Axes, steps: Ints, *, labelled: bool = True, n_ticks: int = 6) -> None:
    """Make the horizontal axis the subset's size, and mark it for the report's slider."""
    first, last = int(steps[0]), max(int(steps[-1]), int(steps[0]) + 1)
    axes.set_xlim(first, last)
    axes.xaxis.set_major_locator(MaxNLocator(n_ticks - 2 * (last >= 100_000), integer=True))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.axvspan(first, last, facecolor="none", gid=f"steps-{first}-{last}")
    if labelled:
        axes.set_xlabel("subset size m")


def settled(steps: Ints, values: Array, unsettled: float = _UNSETTLED) -> Array:
    """Return a curve, or one in each column, without the unstable start of the search."""
    return values[steps >= steps[0] + unsettled * (steps[-1] - steps[0])]


def set_limits(axes: Axes, *parts: ArrayLike) -> None:
    """Fit the vertical axis to the finite values of some arrays."""
    arrays = [np.asarray(part, dtype=np.float64) for part in parts]
    low = min(np.min(array, where=np.isfinite(array), initial=np.inf) for array in arrays)
    high = max(np.max(array, where=np.isfinite(array), initial=-np.inf) for array in arrays)
    if low <= high:
        room = 0.07 * (high - low if high - low > 1e-6 * abs(high) else abs(high) or 1)
        axes.set_ylim(low - room, high + room)


class End(NamedTuple):
    """A label for the right end of a curve."""

    value: float
    text: str
    colour: str
    gid: str | None = None
    bold: bool = False


def label_ends(axes: Axes, ends: Sequence[End], height: float, width: float = 96) -> None:
    """Label curves in the margin, as near their ends as they can be without touching.

    `height` is the least that the axes will have, in points. Labels that it has no room for are
    left out, the last first.
    """
    low, high = axes.get_ylim()
    placed, used = [], 0.0
    for end in ends:
        lines = wrap(end.text, width, SMALL_SIZE, bold=end.bold, most_lines=2)
        size = len(lines) * SMALL_SIZE * LEADING / height
        if not np.isnan(end.value) and used + size <= 1:
            used += size
            share = float(np.clip((end.value - low) / (high - low), 0, 1))
            placed.append((share, size, "\n".join(lines), end))
    placed.sort(key=lambda item: item[0])
    wanted, sizes = (np.array([item[at] for item in placed]) for at in (0, 1))
    for (share, _, text, end), middle in zip(placed, spread_out(wanted, sizes), strict=True):
        axes.annotate(
            text,
            (1, share),
            (12, middle),
            xycoords="axes fraction",
            textcoords=("offset points", "axes fraction"),
            va="center",
            size=SMALL_SIZE,
            color=_readable(end.colour),
            weight="bold" if end.bold else "normal",
            gid=end.gid,
            arrowprops={"arrowstyle": "-", "color": FAINT, "lw": 0.6, **_LEADER},
        )


def _readable(colour: str) -> str:
    """Darken a line's colour until small text in it reads well on white."""
    channels = np.array(to_rgb(colour))
    return to_hex(tuple(channels * min(0.45 / max(channels @ LUMA, 0.01), 1)))


def spread_out(wanted: Floats, sizes: Floats) -> Floats:
    """Return the nearest middles to the increasing `wanted` that keep items apart, in 0 to 1.

    Taking away the room of the items before each one makes this an isotonic regression.
    """
    from scipy.optimize import isotonic_regression  # slow to import, and tree plots need none

    before = np.cumsum(sizes) - sizes / 2
    fitted = isotonic_regression(wanted - before).x if len(wanted) else wanted
    return np.clip(fitted, 0, max(1 - sizes.sum(), 0)) + before
