"""Split CSV and its relatives into cells. Every cell stays text here."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fissure.data.reading.cells import first, holds
from fissure.data.reading.files import compression_of
from fissure.data.reading.layout import SAMPLE_ROWS, data_cells, find_layout, is_one_column
from fissure.data.reading.notes import Notes
from fissure.data.reading.options import ReadOptions
from fissure.errors import DataError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_BARE_IN_R = re.compile(r"NA|NaN|-?Inf|TRUE|FALSE|[-\d][-+.,:e\d]*")
_START_BYTES = 2**20
_BLOCK_BYTES = 2**21  # no row may be longer
_BATCH_BYTES = 2**24


class DelimitedFile:
    """A text file whose encoding, delimiter and header have been found from its start."""

    def __init__(self, path: Path, options: ReadOptions, notes: Notes) -> None:
        self._path, self._notes, self._options = path, notes, options
        with self._open() as stream:
            start = stream.read(_START_BYTES)
        if is_cut := len(start) == _START_BYTES:
            end = max(start.rfind(b"\n"), start.rfind(b"\r"))
            start = start[: end + end % 2]  # whole characters, in UTF-16 too
        self._encoding = options.encoding or _encoding_of(start, notes)
        text = start.decode(self._encoding).removeprefix("\ufeff")
        lines = list(itertools.islice(io.StringIO(text, newline=""), 20 * SAMPLE_ROWS))
        declared = re.fullmatch(r'"?sep=([ -~\t])"?\s*', lines[0]) if lines else None
        if declared:
            lines[0] = "\n"
        self.delimiter = options.delimiter or (declared[1] if declared else _delimiter_of(lines))
        self._escape = _escape_of(text, self.delimiter)
        if self._escape and "\\" in re.sub(r'\\[\\"]', "", text):
            notes.warn("A backslash escapes quotes here, so any other that is not doubled is lost.")
        n_rows = SAMPLE_ROWS + (options.header_row or 0)
        rows, ends = _sample(lines, self.delimiter, n_rows, self._escape)
        self._layout = find_layout(rows, options.header_row, notes)
        self._n_lines_above = ends[self._layout.first_row]
        self._is_from_r = _quotes_all_text("".join(lines[: ends[-1]]), self.delimiter)
        self._has_data = is_cut or any(map(str.strip, lines[self._n_lines_above :]))

    def cells(self, *, in_batches: bool) -> Iterator[pa.Table]:
        """Yield the data as one table, or in batches of bounded size."""
        tables = map(self._refuse_swallowed_rows, self._tables(in_batches))
        keep = self._options.keep_empty_rows or self._is_from_r  # where a row of NA is a row
        return data_cells(tables, self._layout, self._notes, keep_empty_rows=keep)

    def _refuse_swallowed_rows(self, table: pa.Table) -> pa.Table:
        """Notice a quote that was left open, which makes one cell of the rows after it."""
        per_row = table.num_columns - 1
        for name in table.column_names:
            if name in self._options.text or not holds(table[name], "\n"):
                continue
            cells = pc.utf8_rtrim(table[name], "\r\n")
            expected = pc.multiply(pc.count_substring(cells, "\n"), per_row)
            found = pc.count_substring(cells, self.delimiter)
            cell = first(cells, pc.and_(pc.greater(expected, 3), pc.equal(found, expected)))
            if cell is not None:
                raise DataError(
                    f"In column {name!r}, the quote before {cell[:40]!r} seems never to be closed, "
                    f"so it takes in whole rows. Close it or, if that is meant, set text={name!r}."
                )
        return table

    def _open(self) -> pa.NativeFile:
        return pa.input_stream(pa.OSFile(str(self._path)), compression_of(self._path))

    def _tables(self, in_batches: bool) -> Iterator[pa.Table]:
        n_given = 0
        try:
            for table in self._parse(in_batches, {}):
                n_given += len(table)
                yield table
        except pa.ArrowInvalid:
            # Arrow's threads call a handler through Python, so it is kept for files that need it.
            for table in self._parse_past_blank_lines(in_batches):
                yield table.slice(min(n_given, len(table)))
                n_given = max(0, n_given - len(table))

    def _parse_past_blank_lines(self, in_batches: bool) -> Iterator[pa.Table]:
        ragged = []

        def handle(row: Any) -> str:
            if row.text.strip(f' \t"\x1a{self.delimiter}'):
                ragged.append(row)
            return "error" if ragged else "skip"

        try:
            yield from self._parse(in_batches, {"invalid_row_handler": handle})
        except pa.ArrowInvalid as error:
            if "UTF8" in str(error):
                raise UnicodeError from error
            if not ragged:
                raise
            row = ragged[0]
            raise DataError(
                f"Row {row.number:,} has {row.actual_columns} field(s), and the header has "
                f"{row.expected_columns}: {row.text[:80]!r}. Correct or remove it. Put text that "
                f"holds {self.delimiter!r} in double quotes, or set delimiter= if that is not it."
            ) from None

    def _parse(self, in_batches: bool, handler: dict[str, Any]) -> Iterator[pa.Table]:
        schema = pa.schema([(name, pa.string()) for name in self._layout.names])
        if not self._has_data:
            yield schema.empty_table()
            return
        settings = {
            "read_options": arrow_csv.ReadOptions(
                use_threads=not handler,  # one thread knows the row's number
                block_size=_BLOCK_BYTES,
                skip_rows=self._n_lines_above,
                column_names=schema.names,
                encoding=self._encoding,
            ),
            "parse_options": arrow_csv.ParseOptions(
                delimiter=self.delimiter,
                escape_char=self._escape or False,
                newlines_in_values=True,
                **handler,
            ),
            "convert_options": arrow_csv.ConvertOptions(
                column_types=schema,
                null_values=["", "NA"] if self._is_from_r else [""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=not self._is_from_r,
            ),
        }
        if in_batches:
            with arrow_csv.open_csv(self._open(), **settings) as blocks:
                yield from _gathered(blocks, schema)
        else:
            yield arrow_csv.read_csv(self._open(), **settings)


def _encoding_of(start: bytes, notes: Notes) -> str:
    found = charset_normalizer.from_bytes(
        start, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )
    fitting = {name for match in found for name in match.could_be_from_charset}
    encoding = next((name for name in _ENCODINGS if name in fitting), "utf_8")
    if encoding == "cp1252":
        notes.warn("The file was read as Windows-1252. If letters look wrong, set encoding=.")
    return encoding


def _delimiter_of(lines: list[str]) -> str:
    sample = "".join([line for line in lines[:SAMPLE_ROWS] if line.strip()][:30])
    if "\0" in sample.partition("\n")[0]:
        raise UnicodeError
    if not set(";\t|") & set(sample):
        return ","
    import clevercsv  # only here, since it takes longer to import than a small file to read

    dialect = clevercsv.Detector().detect(sample.replace("\0", ""), delimiters=list(",;\t|"))
    delimiter = (dialect and dialect.delimiter) or ","
    return "," if is_one_column(_sample(lines, delimiter, SAMPLE_ROWS)[0]) else delimiter


def _escape_of(text: str, delimiter: str) -> str | None:
    """Return a backslash if that is how the file escapes quotes, and not by doubling them."""
    if '\\"' not in text:
        return None
    import clevercsv

    sample = "".join([line for line in text.splitlines(True) if '\\"' in line][:30])
    dialect = clevercsv.Detector().detect(sample, delimiters=[delimiter])
    return "\\" if dialect and dialect.escapechar == "\\" else None


def _quotes_all_text(sample: str, delimiter: str) -> bool:
    """Whether names and labels are all in quotes, as R writes them. Then a bare NA is missing."""
    bare = re.sub(r'"[^"]*"', "", sample).replace(delimiter, " ").split()
    has_labels = sample.startswith('"') and '"' in sample.partition("\n")[2]
    return has_labels and bool(bare) and all(map(_BARE_IN_R.fullmatch, bare))


def _sample(
    lines: list[str], delimiter: str, n_rows: int, escape: str | None = None
) -> tuple[list[list[str]], list[int]]:
    """Return the first rows, and the number of lines above each of them and above the next."""
    reader = csv.reader(
        lines, delimiter=delimiter, escapechar=escape, skipinitialspace=delimiter != " "
    )
    rows, ends = [], [0]
    for row in itertools.islice(reader, n_rows):
        rows.append(row)
        ends.append(reader.line_num)
    return rows, ends


def _gathered(blocks: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    waiting, size = [], 0
    for block in blocks:
        waiting.append(block)
        size += block.nbytes
        if size >= _BATCH_BYTES:
            yield pa.Table.from_batches(waiting, schema)
            waiting, size = [], 0
    yield pa.Table.from_batches(waiting, schema)
