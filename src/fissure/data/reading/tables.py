"""Read a file, a folder or standard input, whole or in batches."""

import csv
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Unpack

import pandas as pd
import pyarrow as pa

from fissure.data.reading.columns import ColumnReader
from fissure.data.reading.files import Format, format_of, local_files
from fissure.data.reading.meaning import integers_if_whole
from fissure.data.reading.missing import without_markers
from fissure.data.reading.notes import Notes
from fissure.data.reading.options import ReadKeywords, ReadOptions
from fissure.data.table import (
    NOTES_ATTRIBUTE,
    TYPES_ATTRIBUTE,
    exact_integers,
    require_columns,
    require_distinct_names,
)
from fissure.data.types import Variable
from fissure.errors import DataError, listing
from fissure.runtime.files import FilePath
from fissure.runtime.options import as_list, listed_options, resolve_options
from fissure.runtime.threads import thread_count


@listed_options(ReadKeywords)
def read(
    path: FilePath,
    *,
    columns: Sequence[str] | None = None,
    variables: Iterable[Variable] = (),
    n_threads: int | None = None,
    **options: Unpack[ReadKeywords],
) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet, Excel, SPSS or Stata file.

    Rows that are skipped, and readings that are in doubt, raise a `ReadWarning`.

    Args:
        path: A local file, a folder of files with the same columns, or "-" for standard input.
        columns: The columns to read, in any letter case. By default, all.
        variables: The columns as a fitted tree met them, so that they are read in the same way.
        n_threads: The threads that convert columns. By default, one for each core.
        **options: The attributes of `ReadOptions`: `sheet`, `encoding`, `delimiter`, `decimal`,
            `missing`, `day_first`, `first_year`, `header_row`, `text` and `keep_empty_rows`.

    Raises:
        DataError: If the file is damaged, or if a value such as 01/02/2024 has two readings.
    """
    (frame,) = _Reader(path, columns, variables, n_threads, options).frames(in_batches=False)
    return frame


def read_batches(
    path: FilePath,
    columns: Sequence[str] | None = None,
    *,
    variables: Iterable[Variable] = (),
    n_threads: int | None = None,
    **options: Unpack[ReadKeywords],
) -> Generator[pd.DataFrame, None, None]:
    """Yield what `read` returns in one or more batches, whose index counts on from 0.

    Memory is bounded for text and Parquet. Numbers in text are always float64. The first batch
    sets each column's type, and a later one that contradicts it raises a `LateTypeError`.
    """
    return _Reader(path, columns, variables, n_threads, options).frames(in_batches=True)


class _Reader:
    def __init__(
        self,
        path: FilePath,
        columns: Sequence[str] | None,
        variables: Iterable[Variable],
        n_threads: int | None,
        options: ReadKeywords,
    ) -> None:
        if not isinstance(path, str) and not hasattr(path, "__fspath__"):
            raise DataError(f"Give the path of a file to read, not a {type(path).__name__}.")
        self._path = path
        self._columns = None if columns is None else list(dict.fromkeys(as_list(columns)))
        self._options = resolve_options(ReadOptions, {"": {}}, "", options)
        self._notes = Notes()
        self._delimiter: str | None = None
        self._typer = ColumnReader(self._options, variables, self._notes, thread_count(n_threads))

    def frames(self, *, in_batches: bool) -> Generator[pd.DataFrame, None, None]:
        n_rows = 0
        with (
            _explained(self._path),
            local_files(self._path) as files,
            closing(self._typed(files, in_batches)) as frames,
        ):
            for frame in frames:
                for name in frame.columns if self._options.missing else ():
                    frame[name] = without_markers(frame[name], self._options.missing)
                frame.index = pd.RangeIndex(n_rows, n_rows + len(frame))
                n_rows += len(frame)
                self._annotate(frame)
                yield frame

    def _annotate(self, frame: pd.DataFrame) -> None:
        if notes := self._notes.pairs():
            frame.attrs[NOTES_ATTRIBUTE] = notes
        if self._typer.nearly_numeric:
            # An analysis that uses such a column stops at the stray cell, rather than take each
            # number for a category.
            frame.attrs[TYPES_ATTRIBUTE] = dict.fromkeys(self._typer.nearly_numeric, "numeric")

    def _typed(
        self, files: Sequence[Path], in_batches: bool
    ) -> Generator[pd.DataFrame, None, None]:
        kinds = {format_of(file) for file in files}
        if len(kinds) > 1:
            raise DataError(f"The folder mixes the formats {listing(sorted(kinds))}. Name a file.")
        kind = kinds.pop()
        if kind in ("spss", "stata"):
            yield self._labelled(files, kind)
        elif kind == "parquet":
            from fissure.data.reading.parquet import parquet_tables

            place = Path(self._path).expanduser()
            folder = place if place.is_dir() else files[0]
            tables = parquet_tables(
                files, folder, self._columns, self._as_asked_for, in_batches=in_batches
            )
            yield from map(_to_pandas, _matched(tables, in_batches))
        else:
            for cells in _matched(self._cells(files, kind, in_batches), in_batches):
                table = self._typer.convert(cells, self._delimiter)
                yield _to_pandas(_with_numbers_settled(table, in_batches))

    def _cells(self, files: Sequence[Path], kind: Format, in_batches: bool) -> Iterator[pa.Table]:
        for file in files:
            if kind == "workbook":
                from fissure.data.reading.workbook import sheet_cells

                tables = sheet_cells(file, self._options, self._notes)
            else:
                from fissure.data.reading.delimited import DelimitedFile

                source = DelimitedFile(file, self._options, self._notes)
                self._delimiter, tables = source.delimiter, source.cells(in_batches=in_batches)
            for table in tables:
                table = table.rename_columns(self._as_asked_for(table.column_names))
                require_columns(table.column_names, self._options.text)
                yield table if self._columns is None else table.select(self._columns)

    def _as_asked_for(self, names: Sequence[str]) -> list[str]:
        """Return a file's column names, in the letter case of the `columns` that they stand for."""
        renamed = list(names)
        for wanted in set(self._columns or ()) - set(names):
            alike = [
                at for at, name in enumerate(names) if name.casefold() == str(wanted).casefold()
            ]
            if len(alike) == 1 and renamed[alike[0]] not in (self._columns or ()):
                self._notes.warn(f"It was taken from the column {names[alike[0]]!r}.", wanted)
                renamed[alike[0]] = wanted
        require_columns(renamed, self._columns or ())
        return renamed

    def _labelled(self, files: Sequence[Path], kind: Format) -> pd.DataFrame:
        from fissure.data.reading.labelled import labelled_frame

        if len(files) > 1:
            raise DataError("Each SPSS or Stata file has its own labels. Name one of the files.")
        frame = labelled_frame(files[0], kind, self._options, self._notes)
        frame.columns = pd.Index(self._as_asked_for(list(frame.columns)), frame.columns.dtype)
        return frame if self._columns is None else frame[self._columns].copy(deep=False)


def _matched(tables: Iterable[pa.Table], in_batches: bool) -> Iterator[pa.Table]:
    """Yield tables with the columns of the first, or else all of them as one."""
    names, waiting = None, []
    for table in tables:
        names = table.column_names if names is None else names
        if differing := set(names) ^ set(table.column_names):
            raise DataError(
                f"Only some of the folder's files have the columns {listing(sorted(differing))}. "
                "Give them all the same columns, or name one file."
            )
        if in_batches:
            yield table.select(names)
        else:
            waiting.append(table)
    if waiting:
        yield (
            waiting[0]
            if len(waiting) == 1
            else pa.concat_tables(waiting, promote_options="permissive")
        )


def _with_numbers_settled(table: pa.Table, in_batches: bool) -> pa.Table:
    """Make numbers integers where all are whole, which one batch cannot tell."""
    if in_batches:
        columns = [c.cast(pa.float64()) if c.type == pa.int64() else c for c in table.columns]
    else:
        columns = [integers_if_whole(c) if c.type == pa.float64() else c for c in table.columns]
    return pa.table(columns, table.column_names) if columns else table


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    require_distinct_names(table.column_names)
    if not table.num_columns:
        return pd.DataFrame(index=range(len(table)))
    # Older releases of Arrow cannot convert the unsigned codes that polars writes.
    fields = [
        field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
        if pa.types.is_dictionary(field.type)
        else field
        for field in table.schema
    ]
    frame = table.cast(pa.schema(fields)).to_pandas(date_as_object=False)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_integer(column.type) and column.null_count and name in frame.columns:
            frame[name] = exact_integers(frame[name], column).array
    return frame


@contextmanager
def _explained(path: FilePath) -> Iterator[None]:
    """Turn the errors of the system and of the parsers into ours."""
    name = "the input" if path == "-" else repr(str(path))
    try:
        yield
    except UnicodeError as error:
        raise DataError(
            f"Cannot decode {name} as text. If it is a CSV file, set encoding=, such as 'cp1252', "
            "'cp1250' or 'utf-16-le', or save it as UTF-8."
        ) from error
    except (
        OSError,
        pa.ArrowException,
        csv.Error,
        zipfile.BadZipFile,
        zlib.error,
        NotImplementedError,
    ) as error:
        reason = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise DataError(
            f"Cannot read {name}: {reason.rstrip('.')}. Check that it is a whole, readable table."
        ) from error
