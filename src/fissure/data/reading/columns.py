"""Give each column of text one type, across all the batches of a file."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from fissure.data.encoding import UNSEEN, codes_of
from fissure.data.reading.cells import tidy
from fissure.data.reading.dates import POSIX_FIRST_YEAR
from fissure.data.reading.meaning import Hints, Kind, Meaning, interpret
from fissure.data.reading.notes import Notes
from fissure.data.reading.options import ReadOptions
from fissure.data.types import Variable, as_label
from fissure.errors import DataError, listing
from fissure.runtime.threads import thread_map

_ARROW_TYPES = {
    "dates": pa.timestamp("us"),
    "durations": pa.duration("us"),
    "true or false": pa.bool_(),
    "text": pa.string(),
}


class LateTypeError(DataError):
    """A later batch shows that a column is not what the first made it seem.

    Attributes:
        variable: What it is. Pass this among `variables` to read the file again.
    """

    def __init__(self, message: str, variable: Variable | None = None) -> None:
        super().__init__(message)
        self.variable = variable


class ColumnReader:
    """Turns tables of text into typed tables, and holds each column to its first type."""

    def __init__(
        self, options: ReadOptions, variables: Iterable[Variable], notes: Notes, n_threads: int
    ) -> None:
        self.nearly_numeric: set[str] = set()
        self._options, self._notes, self._n_threads = options, notes, n_threads
        self._variables = {variable.name: variable for variable in variables}
        self._known: dict[str, Hints] = {}
        self._marks: set[str] = set()  # the decimal marks that the file has shown
        self._with_new_labels: set[str] = set()
        self._n_rows = 0

    def convert(self, cells: pa.Table, delimiter: str | None) -> pa.Table:
        """Type the next batch. A workbook has no delimiter, and its numbers have points."""
        names = cells.column_names
        hints = {name: self._known.get(name) or self._hints(name, delimiter) for name in names}
        found = thread_map(lambda name: _meaning(cells, name, hints[name]), names, self._n_threads)
        self._marks |= {meaning.decimal for meaning in found if meaning.decimal}
        orders = {meaning.day_first for meaning in found} - {None}
        columns = []
        for name, meaning in zip(names, found, strict=True):
            known = hints[name]
            if meaning.doubtful is not None:
                known = self._settle(name, meaning, known, delimiter, orders)
                meaning = interpret(cells[name], known)
            if meaning.decimal == delimiter == "," and "." in self._marks and not known.decimal:
                raise _two_numbers(name, "numbers with commas, though others have points")
            columns.append(self._accept(name, meaning, known))
        self._n_rows += len(cells)
        return pa.table(columns, names) if names else cells

    def _hints(self, name: str, delimiter: str | None) -> Hints:
        options, variable = self._options, self._variables.get(name)
        kind: Kind = "text" if name in options.text else "empty"
        if variable is not None and variable.kind == "numeric":
            kind = "dates" if variable.is_date else "numbers"
        elif variable is not None:
            kind = "text"
        may_group = delimiter is not None and (delimiter != "," or options.decimal == ",")
        certain = variable is not None
        given = (options.decimal, options.day_first, options.first_year, options.missing)
        return Hints(kind, *given, may_group, certain)

    def _settle(
        self,
        name: str,
        meaning: Meaning,
        hints: Hints,
        delimiter: str | None,
        orders: set[bool | None],
    ) -> Hints:
        """Let the other columns decide a cell with two readings, or else refuse."""
        if meaning.kind == "dates":
            if len(orders) == 1:
                return replace(hints, day_first=next(iter(orders)))
            raise DataError(
                f"Column {name!r} holds dates such as {meaning.doubtful!r}, where the day or the "
                "month could come first. Set day_first=True or False, or keep it as text with "
                f"text={name!r}."
            )
        if len(self._marks) == 1:
            return replace(hints, decimal=next(iter(self._marks)))
        if not self._marks and delimiter != ";" and "," not in str(meaning.doubtful):
            return replace(hints, decimal=".")
        raise _two_numbers(name, f"{meaning.doubtful!r}, whose mark could be for thousands")

    def _accept(self, name: str, meaning: Meaning, hints: Hints) -> pa.ChunkedArray:
        variable = self._variables.get(name)
        if variable is not None and variable.levels:
            self._known[name] = hints
            labels, new = _respelled(meaning.values, variable, hints, self._marks)
            if new and name not in self._with_new_labels:
                self._with_new_labels.add(name)
                self._notes.warn(f"Training never met {listing(new, most=4)}.", name)
            return labels
        if variable is not None and variable.text_is_missing and meaning.kind == "text":
            return meaning.values
        kind = hints.kind
        if name not in self._known and variable is None and meaning.kind != "empty":
            kind = meaning.kind
        elif meaning.kind == "numbers" and kind == "empty":
            kind = "numbers"  # the empty batches before it were numbers too
        elif (meaning.kind, kind) == ("true or false", "numbers") and variable is not None:
            return meaning.values.cast(pa.float64())
        elif meaning.kind == "durations" and variable is not None and variable.is_duration:
            return meaning.values
        elif meaning.kind not in (kind, "empty"):
            raise self._wrong_type(name, meaning, kind)
        for sentence in meaning.notes:
            self._notes.add(sentence, name)
        if meaning.warning is not None:
            self._notes.warn(meaning.warning, name)
        if meaning.nearly is not None:
            self.nearly_numeric.add(name)
        self._known[name] = replace(
            hints,
            kind=kind,
            decimal=hints.decimal or meaning.decimal,
            day_first=meaning.day_first if hints.day_first is None else hints.day_first,
        )
        if meaning.kind == "empty" and kind in _ARROW_TYPES:
            return pa.chunked_array([pa.nulls(len(meaning.values), _ARROW_TYPES[kind])])
        return meaning.values

    def _wrong_type(self, name: str, meaning: Meaning, kind: Kind) -> DataError:
        cell = meaning.stray or str(meaning.values.drop_null()[0])
        if name in self._variables:
            return DataError(
                f"Column {name!r} must hold {kind}, but contains {cell!r}. Correct that value, or "
                f"set missing={cell!r}."
            )
        message = (
            f"Column {name!r} is {kind} in its first {self._n_rows:,} rows, and later contains "
            f"{cell!r}. Correct that value, set missing={cell!r}, or read the column as text with "
            f"text={name!r}."
        )
        if meaning.nearly is not None:
            return DataError(message)
        late = Variable(name=name, kind="nominal")
        if kind == "empty" and meaning.kind in ("dates", "durations"):
            is_date = meaning.kind == "dates"
            late = replace(late, kind="numeric", is_date=is_date, is_duration=not is_date)
        return LateTypeError(message, late)


def _meaning(cells: pa.Table, name: str, hints: Hints) -> Meaning:
    try:
        return interpret(cells[name], hints)
    except DataError as error:
        raise DataError(f"Column {name!r}: {error}") from None


def _two_numbers(name: str, evidence: str) -> DataError:
    return DataError(
        f"Column {name!r} holds {evidence}. Say which mark is the decimal one with decimal='.' or "
        f"decimal=',', or keep the column as text with text={name!r}."
    )


def _respelled(
    text: pa.ChunkedArray, variable: Variable, hints: Hints, marks: set[str]
) -> tuple[pa.ChunkedArray, list[str]]:
    """Spell each cell as the level that it stands for, so that 1.0 meets the level 1.

    Also return the labels that stand for none.
    """
    text = text.cast(pa.string())
    levels = [str(level) for level in (*variable.levels, variable.floating) if level is not None]
    distinct, known = pc.unique(text).drop_null().to_pylist(), set(levels)
    if known.issuperset(distinct):
        return text, []
    # A table that did not come through this reader may have had spaces around its labels.
    by_cell = dict(zip(tidy(pa.array(levels, pa.string())).to_pylist(), levels, strict=True))
    by_cell |= {f"{code}.0": str(level) for level, code in variable.codes}
    spelled = [cell if cell in known else by_cell.get(cell, cell) for cell in distinct]
    if kind := _kind_of_levels(variable):
        decimal = hints.decimal or (next(iter(marks)) if len(marks) == 1 else None)
        cell_hints = replace(hints, kind=kind, decimal=decimal)
        spelled = [cell if cell in known else _as_level(cell, cell_hints) for cell in spelled]
    labels = pc.take(pa.array(spelled, pa.string()), pc.index_in(text, pa.array(distinct)))
    present = [label for label in spelled if label is not None]
    return labels, list(itertools.compress(present, codes_of(variable, present) == UNSEEN))


def _kind_of_levels(variable: Variable) -> Kind | None:
    """Return what a variable's levels were read as, if that was not text."""
    if not any(isinstance(level, str) for level in variable.levels):
        return "numbers"
    levels = pa.chunked_array([list(map(str, variable.levels))])
    kind = interpret(levels, Hints(first_year=POSIX_FIRST_YEAR)).kind
    return kind if kind in ("dates", "durations") else None


def _as_level(cell: str, hints: Hints) -> str | None:
    meaning = interpret(pa.chunked_array([[cell]]), hints)
    if meaning.doubtful is not None:
        raise DataError(f"The value {cell!r} has two readings. Set decimal= or day_first=.")
    value = meaning.values[0].as_py()
    return None if value is None or value != value else str(as_label(value))
