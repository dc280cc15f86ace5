"""Small plots on a sheet: the scales that they share, and the frame that each is drawn in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from fissure.runtime.arrays import Floats
from fissure.views.formats import DIGITS, moment, number
from fissure.views.plots.lettering import LEADING, text_width
from fissure.views.plots.sheet import Box, Label, Sheet
from fissure.views.plots.style import BLUE, GRID, MUTED

TICK_SIZE = 7.0
_TICK_GAP = 4.0
_MOST_DIGITS = 15
_MOST_NAMES_LISTED = 30
_DAY = 86_400


@dataclass(frozen=True, slots=True)
class Scale:
    """An axis."""

    low: float
    high: float
    ticks: Sequence[float] = ()
    labels: Sequence[str] = ()
    title: str = ""
    slot: float = math.inf  # the width that a tick's label wraps to
    note: str = ""  # what numbered categories stand for

    def share(self, values: ArrayLike) -> Floats:
        """Return how far along the axis the values are, from 0 to 1."""
        return (np.asarray(values, dtype=np.float64) - self.low) / (self.high - self.low)

    @property
    def tick_labels(self) -> list[Label]:
        return [Label.of(text, self.slot, size=TICK_SIZE, colour=MUTED) for text in self.labels]

    @property
    def label_width(self) -> float:
        """The room that the labels need beside a vertical axis."""
        return max((label.width + _TICK_GAP for label in self.tick_labels), default=0.0)

    def height(self, width: float) -> float:
        """Return the room that a horizontal axis of some width needs for its labels and title."""
        ticks = max((label.height + 2 for label in self.tick_labels), default=0.0)
        return ticks + self._title(width).height

    def draw_under(self, sheet: Sheet, box: Box, *, title_first: bool = False) -> float:
        """Label a box's horizontal axis, without any tick that would touch the one before."""
        title, bottom = self._title(box.width), box.bottom + self.height(box.width)
        title_top = box.bottom if title_first else bottom - title.height
        sheet.write(title, box.centre, title_top, "center")
        free_from = box.left - 6
        for share, label in zip(self.share(self.ticks), self.tick_labels, strict=True):
            half = label.width / 2
            x = min(max(box.left + share * box.width, box.left + half - 6), box.right - half + 6)
            if x - half >= free_from - 1e-6:
                sheet.write(label, x, box.bottom + title.height * title_first + 2, "center")
                free_from = x + half + (_TICK_GAP if math.isinf(self.slot) else 0)
        return bottom

    def draw_beside(self, sheet: Sheet, box: Box) -> None:
        """Write the ticks of a box's vertical axis, without any that would touch the one before."""
        free_from = math.inf
        for share, text in zip(self.share(self.ticks), self.labels, strict=True):
            y = box.bottom - share * box.height
            if y <= free_from:
                sheet.text(box.left - _TICK_GAP, y, text, "right", size=TICK_SIZE, color=MUTED)
                free_from = y - TICK_SIZE * LEADING

    def _title(self, width: float) -> Label:
        return Label.of(self.title, width, size=TICK_SIZE, colour=MUTED, most_lines=3)


def share_scale(title: str, headroom: float = 0.0, top: float = 1.0) -> Scale:
    """Return an axis from 0% to 100%, or to a lower `top`."""
    ticks = (0, top / 2, top)
    labels = [f"{100 * tick:g}%" for tick in ticks]
    return Scale(-top * headroom / 3, top * (1 + headroom), ticks, labels, title)


def ratio_scale(low: float, high: float, title: str = "") -> Scale:
    """Return an axis between two logarithms, with round ratios as its ticks."""
    spread = numeric_scale([np.exp(np.clip([low, high], -9, 9))], n_ticks=5)
    ticks = dict(zip(spread.ticks, spread.labels, strict=True))
    if high - low > 1.5:
        ratios = np.outer(10.0 ** np.arange(-8, 9), [1, 2, 5] if high - low < 5 else [1]).ravel()
        ticks = {ratio: number(ratio) for ratio in ratios.tolist()}
    kept = {math.log(r): text for r, text in ticks.items() if r > 0 and low <= math.log(r) <= high}
    return Scale(low, high, list(kept), list(kept.values()), title)


def numeric_scale(
    values: Sequence[ArrayLike], title: str = "", *, n_ticks: int = 4, is_date: bool = False
) -> Scale:
    """Return an axis with round ticks that holds every finite value of some arrays."""
    pooled = np.concatenate([[], *(np.ravel(np.asarray(part, dtype=float)) for part in values)])
    pooled = pooled[np.isfinite(pooled)]
    low, high = (float(pooled.min()), float(pooled.max())) if pooled.size else (0.0, 1.0)
    if high - low <= 1e-12 * abs(high):
        low, high = low - (abs(low) or 1) / 2, high + (abs(high) or 1) / 2
    low, high = low - 0.06 * (high - low), high + 0.06 * (high - low)
    if is_date:
        unit = _DAY if high - low > 4 * _DAY else 1
        moments = [round((low + part * (high - low)) / unit) * unit for part in (0.25, 0.75)]
        return Scale(low, high, moments, list(map(moment, moments)), title)
    candidates = MaxNLocator(n_ticks, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)
    step = candidates[1] - candidates[0]
    ticks = [round(tick / step) * step for tick in candidates if low <= tick <= high]
    digits = DIGITS
    while digits < _MOST_DIGITS and any(
        abs(float(number(tick, digits)) - tick) > step / 1000 for tick in ticks
    ):
        digits += 1
    return Scale(low, high, ticks, [number(tick, digits) for tick in ticks], title)


def interval_scale(
    rows: Floats, mark: float, title: str = "", *, is_ratio: bool = False, **options: Any
) -> Scale:
    """Return an axis for rows of (estimate, lower, upper) that one wild interval does not flatten.

    It holds the value `mark` too. Ratios come as logarithms. `options` go to `numeric_scale`.
    """
    lengths = rows[:, 2] - rows[:, 1]
    known = lengths[np.isfinite(lengths)]
    usual = lengths <= (4 * np.median(known) if known.size else 0)
    scale = numeric_scale([rows[:, 0], rows[usual], [mark], [0.0] * is_ratio], title, **options)
    return ratio_scale(scale.low, scale.high, title) if is_ratio else scale


def category_scale(names: Sequence[object], title: str, width: float) -> Scale:
    """Return an axis with categories at 0, 1, ... Names too long for `width` become numbers."""
    labels, slot = list(map(str, names)), width / len(names) - 2
    words = (word for label in labels for word in label.split())
    if any(text_width(word, TICK_SIZE) > slot for word in words) or any(
        len(Label.of(label, slot, size=TICK_SIZE).lines) > 3 for label in labels
    ):
        return _numbered_scale(labels, title, slot + 2)
    return Scale(-0.5, len(labels) - 0.5, range(len(labels)), labels, title, slot)


def _numbered_scale(names: Sequence[str], title: str, slot: float) -> Scale:
    listed = ", ".join(f"{at}\N{NO-BREAK SPACE}{name}" for at, name in enumerate(names, 1))
    if len(names) > _MOST_NAMES_LISTED:
        listed = f"numbered in order, from {names[0]} to {names[-1]}"
    needed = text_width(str(len(names)), TICK_SIZE) + _TICK_GAP
    step = next((step for step in (1, 2, 5, 10, 20, 50) if step * slot >= needed), 100)
    ticks = range(step - 1, len(names), step)
    note = f"{title or 'Across'}: {listed}."
    return Scale(-0.5, len(names) - 0.5, ticks, [str(at + 1) for at in ticks], title, note=note)


UNIT = Scale(0.0, 1.0)


@dataclass(frozen=True, slots=True)
class Frame:
    """A box in which marks are placed by position and value. Values go up unless it `lies` down."""

    sheet: Sheet
    box: Box
    positions: Scale
    values: Scale
    lies: bool = False

    def place(self, positions: ArrayLike, values: ArrayLike) -> tuple[Floats, Floats]:
        """Return points on the sheet. Those beyond the frame go to its edge."""
        across = np.clip(self.positions.share(positions), 0, 1)
        along = np.clip(self.values.share(values), 0, 1)
        x, y = (along, across) if self.lies else (across, 1 - along)
        return self.box.left + x * self.box.width, self.box.top + y * self.box.height

    def grid(self) -> None:
        """Draw a faint line at each tick of the values."""
        ends = [self.positions.low, self.positions.high, np.nan]
        ticks = self.values.ticks
        self.line(np.tile(ends, len(ticks)), np.repeat(ticks, 3), GRID, 0.6)

    def level(self, value: float) -> None:
        """Draw a dashed line at one value."""
        ends = [self.positions.low, self.positions.high]
        self.line(ends, [value, value], MUTED, 0.7, linestyle=(0, (3, 2)))

    def line(
        self, positions: ArrayLike, values: ArrayLike, colour: str, width: float = 1.5, **look: Any
    ) -> None:
        """Draw a line through points."""
        self.sheet.line(*self.place(positions, values), colour, width, **look)

    def curve(self, positions: Floats, values: Floats, colour: str, **look: Any) -> None:
        """Draw a line that stops where it leaves the frame."""
        inside = (values >= self.values.low) & (values <= self.values.high)
        inside &= (positions >= self.positions.low) & (positions <= self.positions.high)
        self.line(positions, np.where(inside, values, np.nan), colour, **look)

    def whiskers(
        self, positions: ArrayLike, lower: ArrayLike, upper: ArrayLike, colour: str, width: float
    ) -> None:
        """Draw an interval at each position."""
        ends = np.column_stack([lower, upper, np.full(np.shape(lower), np.nan)])
        self.line(np.repeat(np.asarray(positions), 3), ends.ravel(), colour, width)

    def dots(
        self, positions: ArrayLike, values: ArrayLike, colour: str, size: float = 4, **look: Any
    ) -> None:
        """Draw a dot at each point."""
        self.sheet.dots(*self.place(positions, values), colour, size, **look)

    def estimate(
        self, value: float, lower: float, upper: float, size: float = 5, marker: str = "o"
    ) -> None:
        """Draw an estimate in the middle of a strip. An arrow ends an interval that is cut off."""
        self.whiskers([0.5], [lower], [upper], BLUE, 1.5)
        self.dots([0.5], [value], BLUE, size, marker=marker)
        if lower < self.values.low:
            self.dots([0.5], [lower], BLUE, marker="<" if self.lies else "v")
        if upper > self.values.high:
            self.dots([0.5], [upper], BLUE, marker=">" if self.lies else "^")

    def bar(self, positions: tuple[float, float], values: tuple[float, float], fill: str) -> Box:
        """Fill a rectangle, and return it."""
        x, y = self.place(positions, values)
        box = Box(x.min(), y.min(), np.ptp(x), np.ptp(y))
        self.sheet.box(box, fill)
        return box
