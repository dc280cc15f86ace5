"""A picture that is a table, some of whose columns have a small plot in each row."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fissure.views.plots.frames import UNIT, Frame, Scale
from fissure.views.plots.sheet import Align, Box, KeyEntry, Label, Sheet
from fissure.views.plots.style import MARGIN

_GAP, _TITLE_WIDTH, _NARROWEST = 12.0, 110.0, 400.0


class Words(NamedTuple):
    """A column of text."""

    title: str
    cells: Sequence[Label]
    align: Align = "right"

    @classmethod
    def of(
        cls,
        title: str,
        texts: Iterable[str],
        align: Align = "right",
        width: float = 230,
        **font: Any,
    ) -> Self:
        """Wrap each text to a width. `font` goes to `Label.of`."""
        return cls(title, [Label.of(text, width, **font) for text in texts], align)

    @property
    def width(self) -> float:
        return max(label.width for label in (_heading(self), *self.cells))


class Strips(NamedTuple):
    """A column of plots on one scale, whose title goes under it."""

    title: str
    scale: Scale
    width: float
    draw: Callable[[Frame, int], None]  # takes the row's position


def draw_table(
    title: str,
    subtitle: str,
    columns: Sequence[Words | Strips],
    fills: Sequence[str],
    *,
    key: Sequence[KeyEntry] = (),
    gids: Sequence[str] = (),
    row_height: float = 20,
) -> Sheet:
    """Draw a row on each of the `fills`, at least `row_height` high. The sheet awaits `finish`."""
    *lefts, end = MARGIN + np.cumsum([0, *(column.width + _GAP for column in columns)])
    sheet = Sheet(max(end - _GAP + MARGIN + 4, _NARROWEST), title, subtitle, key)
    headings = list(map(_heading, columns))
    sheet.top += max(heading.height for heading in headings) + 9
    for column, heading, left in zip(columns, headings, lefts, strict=True):
        align = column.align if isinstance(column, Words) else "center"
        box = Box(left, sheet.top - 3 - heading.height, column.width, heading.height)
        sheet.write_in(heading, box, align)
    for at, fill in enumerate(fills):
        cells = (column.cells[at] for column in columns if isinstance(column, Words))
        height = max(row_height, *(cell.height + 5 for cell in cells))
        with sheet.group(gids[at] if gids else None):
            sheet.box(Box(MARGIN - 4, sheet.top, sheet.width - 2 * MARGIN + 8, height), fill)
            for column, left in zip(columns, lefts, strict=True):
                box = Box(left, sheet.top, column.width, height)
                if isinstance(column, Words):
                    sheet.write_in(column.cells[at], box, column.align)
                else:
                    frame = Frame(sheet, box, UNIT, column.scale, lies=True)
                    frame.grid()
                    column.draw(frame, at)
        sheet.top += height
    foot = sheet.top
    for column, left in zip(columns, lefts, strict=True):
        if isinstance(column, Strips):
            bottom = column.scale.draw_under(sheet, Box(left, foot, column.width, 0))
            sheet.top = max(sheet.top, bottom + 6)
    return sheet


def _heading(column: Words | Strips) -> Label:
    width = column.width if isinstance(column, Strips) else _TITLE_WIDTH
    return Label.of(column.title, width, bold=True, most_lines=5)
