"""Take the cells of an Excel or OpenDocument sheet as text, to be read as a CSV file's are."""

import datetime
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetVisibleEnum,
)

from fissure.data.reading.layout import SAMPLE_ROWS, data_cells, find_layout
from fissure.data.reading.notes import Notes
from fissure.data.reading.options import ReadOptions
from fissure.data.types import as_label
from fissure.errors import DataError, OptionError, listing, suggestion


def sheet_cells(path: Path, options: ReadOptions, notes: Notes) -> Iterator[pa.Table]:
    """Yield the data of one sheet."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
        name = _choose_sheet(book, options.sheet, notes)
        try:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            merged = sheet.merged_cell_ranges or []
        except MergedCellsNotSupported:  # in OpenDocument
            sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
        rows = [list(map(_as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    except CalamineError as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise DataError(
            f"{path.name!r} is not a workbook that can be read: {reason}. If "
            "it has a password, save it without."
        ) from error
    layout = find_layout(rows[: SAMPLE_ROWS + (options.header_row or 0)], options.header_row, notes)
    # A cell merged down the data belongs to each of its rows. One merged across is a heading.
    for (top, left), (bottom, _) in merged:
        if layout.first_row <= top < len(rows) and left < len(layout.names):
            for row in rows[top : bottom + 1]:
                row[left] = rows[top][left]
    body = rows[layout.first_row :]
    columns = [[row[at] or None for row in body] for at in range(len(layout.names))]
    cells = pa.table([pa.array(column, pa.string()) for column in columns], list(layout.names))
    return data_cells([cells], layout, notes, keep_empty_rows=options.keep_empty_rows)


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, datetime.timedelta):
        return f"{cell.days} days +{datetime.timedelta(0, cell.seconds, cell.microseconds)}"
    return str(cell).lower() if isinstance(cell, bool) else str(as_label(cell))


def _choose_sheet(book: CalamineWorkbook, wanted: str | int | None, notes: Notes) -> str:
    names = book.sheet_names
    if wanted is None and len(names) > 1:
        visible = (s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible)
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in visible)
        tables = (s.name for s in sheets if min(s.width, s.height) > 1)
        name = next(tables, names[0])
        notes.warn(f"Read the sheet {name!r}. Choose among {listing(names)} with sheet=.")
        return name
    if str(wanted) in names and not (isinstance(wanted, int) and 0 < wanted <= len(names)):
        return str(wanted)
    position = "1" if wanted is None else str(wanted)
    if position.isdecimal() and 0 < int(position) <= len(names):
        return names[int(position) - 1]
    raise OptionError(
        f"There is no sheet {wanted!r}.{suggestion(wanted, names)} Give one of {listing(names)}, "
        "or its position, counting from 1."
    )
