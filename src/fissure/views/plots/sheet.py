"""A surface measured in points from its top left, for pictures whose labels must never collide.

Such a picture measures its labels first, and the figure takes whatever size they need. Marks go
straight onto one matplotlib Axes, which is far faster than an Axes for each of a hundred leaves.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import BoxStyle, PathPatch
from matplotlib.path import Path
from matplotlib.text import Text
from numpy.typing import ArrayLike

from fissure.views.plots.lettering import LEADING, text_width, wrap
from fissure.views.plots.style import INK, MARGIN, MUTED, SMALL_SIZE, StyledFigure, new_figure

Align = Literal["left", "center", "right"]
_BASELINE = 0.33  # below the middle of a line, in font sizes


class Box(NamedTuple):
    """A rectangle on a sheet."""

    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height

    @property
    def centre(self) -> float:
        """Halfway across."""
        return self.left + self.width / 2

    @property
    def middle(self) -> float:
        """Halfway down."""
        return self.top + self.height / 2


@dataclass(frozen=True, slots=True)
class Label:
    """Lines of text whose size on the sheet is known."""

    lines: tuple[str, ...]
    size: float = SMALL_SIZE
    colour: str = INK
    bold: bool = False

    @classmethod
    def of(cls, text: str, width: float, *, most_lines: int = 14, **font: Any) -> Self:
        """Wrap text to a width. Empty text takes no room."""
        size, bold = font.get("size", SMALL_SIZE), font.get("bold", False)
        lines = wrap(text, width, size, bold=bold, most_lines=most_lines) if text else ()
        return cls(tuple(lines), **font)

    @property
    def width(self) -> float:
        return max((text_width(s, self.size, bold=self.bold) for s in self.lines), default=0.0)

    @property
    def height(self) -> float:
        return len(self.lines) * self.size * LEADING


class KeyEntry(NamedTuple):
    """One item of a legend."""

    label: str
    colour: str
    shape: Literal["swatch", "dot", "line", "dashes"] = "swatch"
    marker: str = "o"  # of a dot


class _Line(Text):
    """A level line of text. A report's SVG aligns it by its anchor, so need not measure it."""

    def draw(self, renderer: RendererBase) -> None:
        figure = self.get_figure()
        if not (isinstance(figure, StyledFigure) and figure.is_in_report):
            super().draw(renderer)
            return
        pen = renderer.new_gc()
        pen.set_foreground(self.get_color())
        x, y = self.get_transform().transform(self.get_position())
        font, height = self.get_fontproperties(), renderer.get_canvas_width_height()[1]
        renderer.open_group("text", self.get_gid())
        renderer.draw_text(pen, x, height - y, self.get_text(), font, 0, mtext=self)
        renderer.close_group("text")


class _Group(Artist):
    """Marks that are drawn in order, and share one element of an SVG file."""

    def __init__(self, gid: str | None) -> None:
        super().__init__()
        self.set_gid(gid)
        self.members: list[Artist] = []

    def get_children(self) -> list[Artist]:
        return self.members

    def draw(self, renderer: RendererBase) -> None:
        renderer.open_group("group", self.get_gid())
        for member in self.members:
            member.draw(renderer)
        renderer.close_group("group")


class Sheet:
    """Collects marks, later ones on top, until `finish` makes the figure.

    Attributes:
        top: Where the free room starts, at first under the heading and the key.
    """

    def __init__(
        self, width: float, title: str, subtitle: str, key: Sequence[KeyEntry] = ()
    ) -> None:
        self.width, self.top = width, MARGIN
        self._figure = new_figure(width / 72, 1)
        self._surface = self._figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[])
        self._surface.set_axis_off()
        self._group = _Group(None)
        self._surface.add_artist(self._group)
        self._insets: list[tuple[Axes, Box]] = []
        if title:
            self.top = self._figure.write_heading(title, subtitle) + 6
        self._write_key(key)

    @contextmanager
    def group(self, gid: str | None) -> Iterator[None]:
        """Keep together the marks made in the block, so that a report can move or select them."""
        outer, self._group = self._group, _Group(gid)
        outer.members.append(self._group)
        yield
        self._group = outer

    def text(self, x: float, y: float, text: str, align: Align = "left", **font: Any) -> None:
        """Write one line whose middle is at `y`."""
        font = {"size": SMALL_SIZE, **font}
        self._add(_Line(x, y + _BASELINE * font["size"], text, ha=align, **font))

    def write(self, label: Label, x: float, top: float, align: Align = "left") -> float:
        """Write a label downwards from `top`, and return its bottom."""
        weight = "bold" if label.bold else "normal"
        font = {"size": label.size, "color": label.colour, "weight": weight}
        for at, line in enumerate(label.lines):
            self.text(x, top + (at + 0.5) * label.size * LEADING, line, align, **font)
        return top + label.height

    def write_in(self, label: Label, box: Box, align: Align = "center") -> None:
        """Write a label halfway down a box."""
        x = {"left": box.left, "center": box.centre, "right": box.right}[align]
        self.write(label, x, box.middle - label.height / 2, align)

    def write_upwards(self, label: Label, left: float, y: float) -> None:
        """Write a label turned to read from below, as a vertical axis's title is."""
        font: dict[str, Any] = {"size": label.size, "color": label.colour, "ha": "center"}
        for at, line in enumerate(label.lines):
            x = left + ((at + 0.5) * LEADING + _BASELINE) * label.size
            self._add(Text(x, y, line, rotation=90, rotation_mode="anchor", **font))

    def box(
        self, box: Box, fill: Any = "none", edge: str = "none", radius: float = 0, **look: Any
    ) -> None:
        """Draw a rectangle, with round corners if it has a `radius`."""
        shape = BoxStyle.Round(0, radius) if radius else BoxStyle.Square(0)
        self.path(shape(*box, 1), fill, edge, **look)

    def path(self, path: Path, fill: Any = "none", edge: str = "none", **look: Any) -> None:
        """Draw any outline."""
        self._add(PathPatch(path, facecolor=fill, edgecolor=edge, **{"linewidth": 0.8, **look}))

    def line(self, x: ArrayLike, y: ArrayLike, colour: str, width: float = 1, **look: Any) -> None:
        """Draw a line through points. NaN breaks it."""
        self._add(Line2D(x, y, color=colour, linewidth=width, solid_capstyle="butt", **look))

    def dots(self, x: ArrayLike, y: ArrayLike, colour: str, size: float = 4, **look: Any) -> None:
        """Draw a dot at each point."""
        look = {"marker": "o", "markeredgewidth": 0, **look}
        self._add(Line2D(x, y, color=colour, markersize=size, linestyle="none", **look))

    def axes(self, box: Box) -> Axes:
        """Return real Axes in a box, which share their limits with any others on the sheet."""
        first = self._insets[0][0] if self._insets else None
        axes = self._figure.add_axes((0, 0, 1, 1), sharex=first, sharey=first)
        self._insets.append((axes, box))
        return axes

    def _write_key(self, entries: Sequence[KeyEntry]) -> None:
        """Write a legend across the sheet, on as many lines as it needs."""
        x, top, width = MARGIN, self.top, self.width
        for entry in entries:
            label = Label.of(entry.label, width - 2 * MARGIN - 18, most_lines=2, colour=MUTED)
            if x + 18 + label.width > width - MARGIN and x > MARGIN:
                x, top = MARGIN, self.top
            y = top + SMALL_SIZE * LEADING / 2
            if entry.shape == "swatch":
                self.box(Box(x + 2, y - 4, 10, 8), entry.colour, radius=1.5)
            elif entry.shape == "dot":
                size = 4.5 if entry.marker == "o" else 5.5
                self.dots([x + 7], [y], entry.colour, size, marker=entry.marker)
            else:
                style = "-" if entry.shape == "line" else (0, (2.5, 1.5))
                self.line([x, x + 13], [y, y], entry.colour, 1.3, linestyle=style)
            self.top = max(self.top, self.write(label, x + 17, top) + 3)
            x += 17 + label.width + 14

    def paragraph(self, text: str) -> None:
        """Write small print across the sheet."""
        label = Label.of(text, self.width - 2 * MARGIN, colour=MUTED)
        self.top = self.write(label, MARGIN, self.top) + 3 * bool(text)

    def finish(self, note: str = "") -> Figure:
        """Return the figure, with any note at its foot."""
        self.paragraph(note)
        width, height = self.width, self.top + MARGIN
        self._figure.set_size_inches(width / 72, height / 72)
        self._surface.set(xlim=(0, width), ylim=(height, 0))
        for axes, box in self._insets:
            corner = (box.left / width, 1 - box.bottom / height)
            axes.set_position((*corner, box.width / width, box.height / height))
        return self._figure

    def _add(self, mark: Artist) -> None:
        mark.set_figure(self._figure)
        mark.set_transform(self._surface.transData)
        self._group.members.append(mark)
