"""Find the table in a sheet of cells: its header, and the rows around it that are not data."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fissure.data.reading.cells import MARKERS, tidy
from fissure.data.reading.notes import Notes
from fissure.data.reading.numbers import spelled_numbers
from fissure.errors import DataError, OptionError, listing
from fissure.runtime.arrays import Ints

Row = Sequence[str]

SAMPLE_ROWS = 200
_FIGURE = re.compile(r"[-+−(]?[$€£¥]? ?[.,]?\d[-+\d.,:/'\sTZeE]*[%)$€£¥]?")  # a number or date
_TOTAL = re.compile(r"(grand |gesamt)?(totals?|sum|summe|totale|totaal|gesamt):?", re.IGNORECASE)
_NAME_THE_HEADER = "Give header_row= the row of the column names, or 0 if there is none."


@dataclass(frozen=True, slots=True)
class Layout:
    """Where the data begin, and what their columns are called."""

    first_row: int  # a position among the rows sampled
    names: tuple[str, ...]
    unnamed: tuple[str, ...]  # the names that we made up
    row_numbers: str | None  # the unnamed column that only counts the rows


def find_layout(sample: Sequence[Row], header_row: int | None, notes: Notes) -> Layout:
    """Return the layout that the first rows of a file show."""
    rows = [[cell.strip() for cell in row] for row in sample]
    if header_row is not None and header_row > len(rows):
        raise OptionError(f"header_row is {header_row}, but there are only {len(rows)} rows.")
    filled = [row for row in rows[max(0, (header_row or 0) - 1) :] if any(row)]
    if not filled:
        raise DataError("The file is empty. Give one with a row of column names, and data.")
    width = Counter(map(len, reversed(filled))).most_common(1)[0][0]
    figures = _figure_columns([row for row in filled if len(row) == width])
    at = _find_header(rows, width, figures) if header_row is None else header_row - 1
    header = rows[at] if at >= 0 else [""] * width
    body = [row for row in rows[at + 1 :] if any(row)]
    if any(header[width:]) or (len(header) < width and any(any(r[len(header) :]) for r in body)):
        raise DataError(
            f"Row {at + 1} has {len(header)} column name(s), but most rows have {width} fields. "
            "Name every column, or set delimiter= or header_row=."
        )
    if header_row is None and (above := [row for row in rows[:at] if any(row)]):
        notes.warn(f"Skipped {len(above)} row(s) above the header, from {_quoted(above[0])}.")
    first_row = at + 1
    if at >= 0 and len(body) > 2 and _holds_units(body, figures):
        notes.warn(f"Skipped the row under the header, which holds units: {_quoted(body[0])}.")
        first_row = rows.index(body.pop(0), first_row) + 1
    header = [*header, *[""] * width][:width]
    names = _unique_names(header, notes)
    counts_rows = at >= 0 and width > 1 and not header[0] and _counts_rows(body)
    if counts_rows:
        notes.add("Left out the first column, which has no name and counts the rows.")
    unnamed = tuple(name for name, cell in zip(names, header, strict=True) if not cell)
    return Layout(first_row, names, unnamed, names[0] if counts_rows else None)


def is_one_column(sample: Sequence[Row]) -> bool:
    """Whether rows that a delimiter has split are whole cells, such as "tea;milk", under one name.

    The other reading is a title above a table, whose rows have one width and begin with a header.
    """
    rows = [[cell.strip() for cell in row] for row in sample if any(map(str.strip, row))]
    body = list(itertools.dropwhile(lambda row: len(row) == 1, rows))
    if not body or len(rows[0]) > 1:
        return False
    header, *rest = body
    split = [row for row in rest if len(row) > 1]
    figures = _figure_columns([row for row in split if len(row) == len(split[-1])])
    if figures and any(map(_is_word, header)):
        return False
    widths = set(map(len, body[len(body) // 2 :]))
    repeats = set(filter(None, header)) & {cell for row in rest for cell in row}
    return len(body) < 3 or len(widths) > 1 or widths == {1} or bool(repeats)


def _quoted(row: Row) -> str:
    return listing([cell[:60] for cell in row if cell], most=4)


def _is_word(cell: str) -> bool:
    return cell.upper() not in MARKERS and not _FIGURE.fullmatch(cell)


def _figure_columns(rows: Sequence[Row]) -> list[int]:
    """Return the columns of numbers or dates, judged by the later rows, which are surely data."""
    return [
        at
        for at, cells in enumerate(zip(*rows[len(rows) // 2 :][-20:], strict=True))
        if sum(bool(_FIGURE.fullmatch(cell)) for cell in cells) > 2 * sum(map(_is_word, cells))
    ]


def _find_header(rows: Sequence[Row], width: int, figures: Sequence[int]) -> int:
    """Return the fullest row of words above the first figures, or else the first full row."""
    candidates, n_gaps = list[tuple[int, int, int]](), 0
    for at, row in enumerate(rows if figures else ()):
        cells = [row[column] for column in figures if column < len(row) and row[column]]
        n_words = sum(map(_is_word, cells))
        n_gaps += not any(row)
        if len(row) >= width and _is_full(row, width) and n_words < len(cells):
            if not any(rows[at + 1 :][:1] and rows[at + 1]) and not candidates:
                continue  # the last line of some export details, such as "Rows,200"
            break
        if 2 * n_words > len(figures) and _is_full(row, width):
            # R and pandas leave the first name blank. A title block ends with an empty row.
            candidates.append((min(width, 1 + sum(map(bool, row[1:]))), n_gaps, -at))
    if candidates:
        return -max(candidates)[2]
    written = [at for at, row in enumerate(rows) if any(row)]
    at = next((at for at in written if _is_full(rows[at], width)), written[0])
    cells = [cell for cell in rows[at] if cell]
    if not any(map(_is_word, cells)) and any(map(_FIGURE.fullmatch, cells)):
        raise DataError(
            f"Row {at + 1} holds {_quoted(rows[at])}, which look like data and not like column "
            f"names. {_NAME_THE_HEADER} If the commas are decimal marks, set delimiter=';'."
        )
    return at


def _is_full(row: Row, width: int) -> bool:
    return 2 * sum(map(bool, row)) > width or (len(row) == width > 1 and all(row[1:]))


def _holds_units(body: Sequence[Row], figures: Sequence[int]) -> bool:
    """Whether the first row has no figure, and has words over figures that no other row repeats."""
    first, *rest = body
    over_figures = [first[at] for at in figures if at < len(first) and first[at]]
    others = [cell for at, cell in enumerate(first) if cell and at not in figures]
    return (
        any(map(_is_word, over_figures))
        and not any(re.match(r"\W*\d", cell) for cell in over_figures)
        and not set(filter(_is_word, over_figures)) & {cell for row in rest for cell in row}
        and (len(set(over_figures)) > 1 or (len(first) > 1 and not any(map(str.isalnum, others))))
    )


def _counts_rows(body: Sequence[Row]) -> bool:
    cells = [row[0] for row in body]
    return any(cells == [str(start + i) for i in range(len(cells))] for start in (0, 1))


def _unique_names(header: Row, notes: Notes) -> tuple[str, ...]:
    cells = [unicodedata.normalize("NFC", " ".join(cell.split())) for cell in header]
    taken, names = set(cells), dict[str, None]()
    for at, cell in enumerate(cells, start=1):
        name = cell
        if not cell or cell in names:
            name = f"{cell or 'column'}_{at}"
            while name in taken:
                name += "_"
            taken.add(name)
            if cell:
                notes.warn(f"Column {at} repeats the name {cell!r}, so it is called {name!r}.")
        names[name] = None
    return tuple(names)


def data_cells(
    tables: Iterable[pa.Table], layout: Layout, notes: Notes, *, keep_empty_rows: bool
) -> Iterator[pa.Table]:
    """Yield the cells of at least one table, without empty rows, margins and a row of totals."""
    held, margins, n_empty = None, None, 0
    for table in tables:
        if layout.row_numbers is not None:
            table = table.drop_columns(layout.row_numbers)
        blank = [
            name
            for name in layout.unnamed
            if name != layout.row_numbers and len(_empty_rows(table.select([name]))) == len(table)
        ]
        margins = blank if margins is None else margins
        for name in set(margins) - set(blank):
            notes.warn("It has no name and begins empty, so it was left out.", name)
        if not keep_empty_rows and len(empty := _empty_rows(table)):
            n_empty += len(empty)
            table = table.filter(~np.isin(np.arange(len(table)), empty))
        if held is None or len(table):
            if held is not None and len(held):
                yield held
            held = table.drop_columns(margins)
    if n_empty:
        notes.add(f"Skipped {n_empty:,} empty row(s).")
    if held is not None:
        yield _without_totals(held, notes)


def _empty_rows(table: pa.Table) -> Ints:
    rows = None
    for column in table.columns:
        cells = column if rows is None else column.take(rows)
        blank = np.flatnonzero(pc.utf8_is_space(cells).fill_null(True).to_numpy())
        rows = blank if rows is None else rows[blank]
        if not len(rows):
            break
    return np.arange(0) if rows is None else rows


def _without_totals(table: pa.Table, notes: Notes) -> pa.Table:
    """Drop a last row that is labelled as a total, if its figures bear that out."""
    if len(table) < 3:
        return table
    last = [(column[-1].as_py() or "").strip() for column in table.columns]
    at = next((at for at, cell in enumerate(last) if _TOTAL.fullmatch(cell)), None)
    above = table.slice(0, len(table) - 1)
    if at is None or pc.any(pc.equal(pc.utf8_trim_whitespace(above[at]), last[at])).as_py():
        return table
    if sum(map(bool, last)) == 1 < len(last) or any(map(_ends_with_its_sum, table.columns)):
        notes.warn(f"Skipped the last row, which holds totals: {_quoted(last)}.")
        return above
    notes.warn(f"The last row, {_quoted(last)}, was kept as data. Remove it if it is a summary.")
    return table


def _ends_with_its_sum(column: pa.ChunkedArray) -> bool:
    """Whether the last number reaches the sum of the rest, which may be only the last batch."""
    cells = tidy(column.combine_chunks())
    values = max((spelled_numbers(cells, mark) for mark in ".,"), key=lambda v: -v.null_count)
    last, total = values[-1].as_py(), pc.sum(values[:-1]).as_py()
    return bool(last and total and last / total > 0.99)
