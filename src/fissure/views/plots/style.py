"""The look that every picture shares, and how a picture is made and saved.

A function that draws is decorated with `styled`, and gets its figure from `subplots` or a `Sheet`.
"""

import functools
import io
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, ParamSpec, TypeAlias, TypeVar

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation

from fissure.errors import OptionError
from fissure.runtime.files import FilePath, atomic_write
from fissure.views.plots.lettering import (
    FONT,
    LEADING,
    families,
    in_reading_order,
    printable,
    text_width,
    wrap,
    wrapped,
)

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
SKY, PURPLE, YELLOW = "#56b4e9", "#cc79a7", "#f0e442"
PALETTE = (BLUE, ORANGE, GREEN, RED, SKY, PURPLE, YELLOW)
INK, MUTED, FAINT, GRID, WASH = "#1d2733", "#5c6875", "#b4bec9", "#e4e8ed", "#f4f6f9"
BAND, SLATE = "#dcebf6", "#8fa3b8"
LUMA = (0.3, 0.59, 0.11)  # what red, green and blue add to a colour's brightness

TITLE_SIZE, TEXT_SIZE, SMALL_SIZE = 12.0, 9.0, 8.0
MARGIN = 12.0  # in points, as every length is unless it is a figure's size in inches

_SETTINGS: dict[str, Any] = {
    "font.sans-serif": [FONT],
    "font.size": TEXT_SIZE,
    "text.color": INK,
    "text.parse_math": False,  # a $ in a column's name is a dollar sign
    "text.hinting": "no_hinting",  # so that widths do not depend on the resolution
    "axes.edgecolor": FAINT,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": TEXT_SIZE,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.formatter.limits": (-4, 7),
    "axes.formatter.useoffset": False,
    "date.converter": "concise",
    "grid.color": GRID,
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.4,
    "legend.frameon": False,
    "legend.borderaxespad": 1.0,
    "legend.columnspacing": 1.5,
    "legend.fontsize": SMALL_SIZE,
    "svg.fonttype": "none",
    "svg.hashsalt": "fissure",  # the same picture gives the same bytes
    "pdf.fonttype": 42,
    **{f"{axis}tick.color": FAINT for axis in "xy"},
    **{f"{axis}tick.labelcolor": MUTED for axis in "xy"},
    **{f"{axis}tick.labelsize": SMALL_SIZE for axis in "xy"},
}
_UNDATED: dict[str, Any] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_MOST_PIXELS = 40e6
_settings_lock = threading.RLock()  # matplotlib's settings belong to the whole process

Key: TypeAlias = list[tuple[Artist, str]]  # the entries of a legend
Arguments = ParamSpec("Arguments")
Drawn = TypeVar("Drawn")


@contextmanager
def _own_settings() -> Iterator[None]:
    with _settings_lock:
        are_set = matplotlib.rcParams["svg.hashsalt"] == _SETTINGS["svg.hashsalt"]
        with nullcontext() if are_set else matplotlib.style.context(["default", _SETTINGS]):
            yield


class StyledFigure(Figure):
    """A figure that pyplot does not know of, and that keeps its look wherever it is rendered."""

    heading = ("", "", 0.0)  # title, subtitle and their height, which a report sets as its own text
    key: Sequence[tuple[Artist, str]] = ()
    is_in_report = False  # where it is only ever rendered as SVG

    def write_heading(self, title: str, subtitle: str) -> float:
        """Write a heading across the top, whatever the height comes to be. Return its bottom."""
        top, width = MARGIN, 72 * self.get_figwidth() - 2 * MARGIN
        for text, size, bold in ((title, TITLE_SIZE, True), (subtitle, TEXT_SIZE, False)):
            font = {"weight": "bold", "color": INK} if bold else {"color": MUTED}
            for line in wrap(text, width, size, bold=bold, most_lines=4) if text else ():
                corner = ScaledTranslation(MARGIN / 72, -top / 72, self.dpi_scale_trans)
                label = self.text(0, 1, line, font, size=size, va="top", gid="part-heading")
                label.set_transform(self.transFigure + corner)
                top += size * LEADING + bold * 2
        self.heading = (title, subtitle, top if title or subtitle else 0.0)
        return self.heading[2]

    def narrow_to(self, width: float) -> None:
        """Change the width in inches of a figure from `subplots`, and wrap its labels anew."""
        with _own_settings():
            self.set_figwidth(width)
            for artist in self.legends + [t for t in self.texts if t.get_gid() == "part-heading"]:
                artist.remove()
            add_key(self, self.key)
            for axes in self.axes:
                axes.set_title(wrapped(axes.get_title("left"), 44 * width))
                axes.set_xlabel(wrapped(axes.get_xlabel(), 48 * width))
            _make_printable(self)

    def draw(self, renderer: RendererBase) -> None:
        """Render under fissure's settings, which ticks and fonts read only at this point."""
        with _own_settings():
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        return figure_bytes(self, "png", dpi=110)


def styled(draw: Callable[Arguments, Drawn]) -> Callable[Arguments, Drawn]:
    """Run a drawing function under fissure's settings, and make its figure's labels printable."""

    @functools.wraps(draw)
    def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> Drawn:
        with _own_settings():
            drawn = draw(*arguments, **options)
            if isinstance(drawn, Figure):
                _make_printable(drawn)
            return drawn

    return run


def _make_printable(figure: Figure) -> None:
    """Give every label the fonts that it needs, and take out what no font shows."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        ticks = [label.get_text() for label in axis.get_ticklabels()]
        if ticks != (cleaned := [in_reading_order(printable(tick)) for tick in ticks]):
            axis.set_ticklabels(cleaned)  # ticks are written afresh at each rendering
    for label in figure.findobj(Text):
        label.set_text(text := in_reading_order(printable(label.get_text())))
        if not text.isascii():
            label.set_fontfamily(families(text))


def new_figure(width: float, height: float) -> StyledFigure:
    """Return an empty figure of a size in inches."""
    figure = StyledFigure(figsize=(width, height), dpi=110)
    FigureCanvasAgg(figure)
    return figure


def subplots(
    title: str,
    subtitle: str = "",
    *,
    n_panels: int = 1,
    n_columns: int = 1,
    size: tuple[float, float] = (7.5, 3.8),
    **sharing: Any,
) -> tuple[Figure, list[Axes]]:
    """Return a figure with a heading, and its panels row by row.

    `size` is the room in inches for all the panels, under the heading. `sharing` goes to
    `Figure.subplots`, as `sharex=True` does.
    """
    figure, width = new_figure(*size), 72 * size[0]
    room = figure.write_heading(title, subtitle) + 4 * bool(title or subtitle)
    figure.set_figheight(size[1] + room / 72)
    area = (4 / width, 0, 1 - 12 / width, size[1] / figure.get_figheight())
    figure.set_layout_engine(ConstrainedLayoutEngine(rect=area, h_pad=0.06, w_pad=0.06))
    n_columns = min(n_columns, n_panels)
    grid = figure.subplots(-(-n_panels // n_columns), n_columns, squeeze=False, **sharing)
    panels = list(grid.flat)
    for at in range(n_panels, len(panels)):
        panels[at].remove()
        panels[at - n_columns].tick_params(labelbottom=True)
    return figure, panels[:n_panels]


def add_key(figure: Figure, entries: Sequence[tuple[Artist, str]] | None = None) -> None:
    """Put a legend under the panels, in as many columns as fit, with each label once.

    By default it has the marks that were drawn with a `label`, unless that starts with "_".
    """
    if entries is None:
        entries = [e for a in figure.axes for e in zip(*a.get_legend_handles_labels(), strict=True)]
    entries = list({label: (mark, label) for mark, label in entries}.values())
    if not entries:
        return
    if isinstance(figure, StyledFigure):
        figure.key = entries
    room = figure.get_figwidth() * 72 - 2 * MARGIN
    labels = [wrapped(label, room / 2, SMALL_SIZE, most_lines=2) for _, label in entries]
    widths = [max(text_width(s, SMALL_SIZE) for s in label.split("\n")) + 36 for label in labels]

    def fits(n_columns: int) -> bool:
        return sum(map(max, np.array_split(widths, n_columns))) <= room

    n_columns = next(filter(fits, range(len(labels), 0, -1)), 1)
    figure.legend([mark for mark, _ in entries], labels, loc="outside lower left", ncols=n_columns)


def figure_bytes(figure: Figure, kind: str, dpi: float = 160) -> bytes:
    """Render a figure as "png", "svg" or "pdf". A huge one gets a lower resolution."""
    width, height = figure.get_size_inches()
    dpi = min(dpi, (_MOST_PIXELS / (width * height)) ** 0.5, 65_000 / max(width, height))
    stream = io.BytesIO()
    with _own_settings():
        figure.savefig(stream, format=kind, dpi=dpi, metadata=_UNDATED[kind])
    return stream.getvalue()


def save_figure(figure: Figure, path: FilePath) -> None:
    """Write a figure, whole or not at all, as the PNG, SVG or PDF that the path's ending names."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in _UNDATED:
        raise OptionError(f"Cannot save a picture as {str(path)!r}. End it in .png, .svg or .pdf.")
    content = figure_bytes(figure, kind)
    with atomic_write(path) as stream:
        stream.write(content)
