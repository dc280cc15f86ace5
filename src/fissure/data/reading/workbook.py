"""Take the cells of an Excel or OpenDocument sheet as text, to be read as a CSV file's are."""

from collections.abc import Iterator
from pathlib import Path

import fastexcel
import pyarrow as pa
import pyarrow.compute as pc

from fissure.data.reading.cells import matches, without
from fissure.data.reading.layout import SAMPLE_ROWS, data_cells, find_layout
from fissure.data.reading.notes import Notes
from fissure.data.reading.options import ReadOptions
from fissure.errors import DataError, OptionError, listing, suggestion


def sheet_cells(path: Path, options: ReadOptions, notes: Notes) -> Iterator[pa.Table]:
    """Yield the data of one sheet."""
    try:
        book = fastexcel.read_excel(path.read_bytes())
        grid = _grid(book, _choose_sheet(book, options.sheet, notes))
    except fastexcel.FastExcelError as error:
        raise DataError(
            f"{path.name!r} is not a workbook that can be read: {str(error).splitlines()[0]}. If "
            "it is a zip archive, unpack it; if it has a password, save it without."
        ) from error
    start = grid.slice(0, SAMPLE_ROWS + (options.header_row or 0))
    columns = [column.fill_null("").to_pylist() for column in start.columns]
    layout = find_layout(list(zip(*columns, strict=True)), options.header_row, notes)
    cells = grid.slice(layout.first_row).rename_columns(layout.names)
    return data_cells([cells], layout, notes, keep_empty_rows=options.keep_empty_rows)


def _choose_sheet(book: fastexcel.ExcelReader, wanted: str | int | None, notes: Notes) -> str:
    names = book.sheet_names
    if wanted is None and len(names) > 1:
        sheets = (book.load_sheet(name, header_row=None, n_rows=3) for name in names)
        tables = (s.name for s in sheets if s.visible == "visible" and min(s.width, s.height) > 1)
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


def _grid(book: fastexcel.ExcelReader, sheet: str) -> pa.Table:
    text, numbers = (
        book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_arrow()
        for kind in ("string", "float")
    )
    columns = map(_with_every_digit, text.columns, numbers.columns)
    return pa.table(list(columns), text.schema.names)


def _with_every_digit(text: pa.Array, numbers: pa.Array) -> pa.Array:
    """Undo fastexcel's rounding of a number that it gives as text."""
    plain = without(text, pc.invert(matches(text, r"-?\d+(\.\d+)?")))
    rounded = pc.not_equal(plain.cast(pa.float64()), numbers).fill_null(False)
    text = pc.if_else(rounded, numbers.cast(pa.string()), text)
    return without(text, pc.equal(text, ""))
