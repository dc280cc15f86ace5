"""Decide what one column of text holds: numbers, dates, true and false, or labels."""

import unicodedata
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fissure.data.encoding import are_whole
from fissure.data.reading import dates, numbers
from fissure.data.reading.cells import (
    cast_or_none,
    first,
    holds,
    is_marker,
    is_tidy,
    matches,
    tidy,
    without,
)
from fissure.errors import listing

Kind: TypeAlias = Literal["empty", "numbers", "dates", "durations", "true or false", "text"]

_PROBE = 200
_DECIMAL_COMMA = "The decimal mark is a comma."
_HOURS = "Read as durations, in hours and minutes. A time of day counts from midnight."
_COMMON_MARKERS = ("NA", "N/A", "n/a", "NULL", "null", "?", ".")


@dataclass(frozen=True, slots=True)
class Hints:
    """What is known about a column before its cells are seen."""

    kind: Kind = "empty"
    decimal: str | None = None
    day_first: bool | None = None
    first_year: int | None = None
    missing: tuple[str, ...] = ()
    points_may_group: bool = False  # whether 1.234 could be a thousand and more
    is_certain: bool = False  # whether `kind` comes from a model, so that 007 may be a number


@dataclass(frozen=True, slots=True)
class Meaning:
    """A column's values, and what reading them showed."""

    kind: Kind
    values: pa.ChunkedArray
    decimal: str | None = None  # the mark, if the cells show it
    day_first: bool | None = None
    doubtful: str | None = None  # a cell with two readings
    stray: str | None = None  # the cell that keeps the column from being numbers or dates
    nearly: Kind | None = None  # what the column would be without a few such cells
    notes: tuple[str, ...] = ()
    warning: str | None = None


def interpret(cells: pa.ChunkedArray, hints: Hints) -> Meaning:
    """Return the meaning of a column. Only a column that people wrote takes the slow path."""
    if hints.missing:
        cells = without(cells, pc.is_in(cells, pa.array(hints.missing)))
    if cells.null_count == len(cells):
        return Meaning("empty", cells.cast(pa.float64()))
    if hints.kind != "text" and (meaning := _plain_meaning(cells, hints)):
        return meaning
    if hints.kind in ("empty", "text") and (meaning := _free_text(cells, hints)):
        return meaning
    written = pc.unique(cells).drop_null()
    distinct = tidy(written)
    distinct = without(distinct, pc.is_in(distinct, pa.array(hints.missing, pa.string())))
    meaning = _text(distinct) if hints.kind == "text" else _spelled_meaning(distinct, hints)
    if meaning.kind == "text" and meaning.values.equals(written):
        return replace(meaning, values=cells)
    values = pa.chunked_array([meaning.values]).take(pc.index_in(cells, written))
    return replace(meaning, values=values)


def _free_text(cells: pa.ChunkedArray, hints: Hints) -> Meaning | None:
    """Recognise identifiers and notes, whose distinct cells are too many to go through."""
    start = pc.unique(cells.slice(0, 5 * _PROBE)).drop_null()
    if len(start) <= 2 * _PROBE or not is_tidy(cells):
        return None
    meaning = _text(start) if hints.kind == "text" else _spelled_meaning(start, hints)
    if meaning.kind != "text" or meaning.warning is not None:
        return None
    return replace(meaning, values=cells)


def _plain_meaning(cells: pa.ChunkedArray, hints: Hints) -> Meaning | None:
    """Read what a program wrote, with at most some common markers of missing values."""
    start = cells.slice(0, _PROBE)
    if not pc.any(is_marker(start)).as_py() and (meaning := _unmarked_meaning(cells, hints)):
        return meaning
    start = without(start, is_marker(start))
    if start.null_count < len(start) and _unmarked_meaning(start, hints) is None:
        return None
    marked = pc.is_in(cells, pa.array(_COMMON_MARKERS))
    notes, cells = _marker_notes(cells.filter(marked)), without(cells, marked)
    meaning = _unmarked_meaning(cells, hints) if cells.null_count < len(cells) else None
    return meaning and replace(meaning, notes=meaning.notes + notes)


def _unmarked_meaning(cells: pa.ChunkedArray, hints: Hints) -> Meaning | None:
    if (values := numbers.plain_integers(cells)) is not None:
        return Meaning("numbers", values)
    if (values := cast_or_none(cells, pa.float64())) is not None:
        return _numbers_with_points(cells, values, hints)
    if hints.decimal != ".":
        values = numbers.comma_numbers(cells, is_known=hints.decimal == ",")
        if values is not None:
            return Meaning("numbers", values, ",", notes=(_DECIMAL_COMMA,))
    values = dates.iso_dates(cells)
    return None if values is None else Meaning("dates", values)


def _numbers_with_points(
    cells: pa.ChunkedArray, values: pa.ChunkedArray, hints: Hints
) -> Meaning | None:
    """Accept floats, unless they may be codes or their points may group thousands."""
    whole = all(are_whole(chunk.to_numpy(zero_copy_only=False)) for chunk in values.chunks)
    if whole and not hints.is_certain and numbers.code_among(cells, values.to_numpy()):
        return None
    may_group = not whole and numbers.may_group_thousands(cells)
    if hints.points_may_group and (may_group or (whole and holds(cells, "."))):
        return None
    shows_point = not (whole or may_group) and holds(cells, ".")  # 1e-08 has none
    return Meaning("numbers", values, "." if shows_point else None)


def _marker_notes(markers: pa.Array) -> tuple[str, ...]:
    found = sorted(pc.unique(markers).to_pylist())
    return (f"Read {listing(found)} as missing.",) if found else ()


def _spelled_meaning(distinct: pa.Array, hints: Hints) -> Meaning:
    """Interpret a column's distinct cells."""
    marked = is_marker(distinct)
    cells = without(distinct, marked)
    start = cells.drop_null()[:_PROBE]
    if not len(start):
        if hints.kind == "empty" and pc.any(matches(distinct, "(?i)none")).as_py():
            return _text(distinct)
        meaning = Meaning("empty", cells.cast(pa.float64()))
    elif pc.all(matches(start, "(?i)true|false")).as_py() and len(start) < _PROBE:
        meaning = Meaning("true or false", pc.equal(pc.ascii_lower(cells), "true"))
    elif hints.kind == "durations" or dates.look_like_durations(start):
        meaning = Meaning("durations", dates.spelled_durations(cells), notes=(_HOURS,))
        if meaning.values.null_count > cells.null_count:
            meaning = _with_strays("durations", cells, meaning.values)
    elif hints.kind == "dates" or dates.look_like_dates(start):
        meaning = _dates(cells, hints)
    elif hints.kind == "numbers" or 2 * pc.sum(matches(start, r"\W*\pN.*")).as_py() >= len(start):
        meaning = _numbers(cells, hints)
    else:
        meaning = Meaning("text", distinct, stray=start[0].as_py())
    if meaning.nearly:
        return replace(meaning, values=pc.coalesce(meaning.values, distinct))
    if meaning.kind != "text":
        return replace(meaning, notes=meaning.notes + _marker_notes(distinct.filter(marked)))
    return replace(meaning, values=distinct, warning=meaning.warning or _text(distinct).warning)


def _text(distinct: pa.Array) -> Meaning:
    marker = first(distinct, pc.is_in(distinct, pa.array([*_COMMON_MARKERS, "NaN", "#N/A"])))
    warning = None
    if marker is not None:
        warning = f"{marker!r} is kept as a label. If it means missing, set missing={marker!r}."
    elif len(distinct) <= _PROBE and (twins := _near_twins(distinct.drop_null().to_pylist())):
        warning = f"{listing(twins)} are different labels. If they are one, spell them alike."
    return Meaning("text", distinct, warning=warning)


def _near_twins(labels: list[str]) -> tuple[str, ...]:
    """Return two words that differ only in case, width, spacing, apostrophes or a final period."""
    seen: dict[str, str] = {}
    for label in labels:
        folded = unicodedata.normalize("NFKC", label).casefold().replace("’", "'")
        key = "".join(folded.rstrip(".").split())
        if len(key) > 2 and seen.setdefault(key, label) != label:
            return seen[key], label
    return ()


def _dates(cells: pa.Array, hints: Hints) -> Meaning:
    read = dates.spelled_dates(cells, hints.day_first, hints.first_year or dates.POSIX_FIRST_YEAR)
    if read.values.null_count > cells.null_count:
        return _with_strays("dates", cells, read.values)
    if not hints.first_year and (year := dates.first_year_of(cells)) != dates.POSIX_FIRST_YEAR:
        read = dates.spelled_dates(cells, hints.day_first, year)
    order = {None: (), True: ("The day comes first.",), False: ("The month comes first.",)}
    return Meaning(
        "dates", read.values, None, read.day_first, read.doubtful, notes=order[read.day_first]
    )


def _numbers(cells: pa.Array, hints: Hints) -> Meaning:
    by_mark = {mark: numbers.spelled_numbers(cells, mark) for mark in ".,"}
    point, comma = by_mark.values()
    shown, doubtful = None, None
    if point.null_count != comma.null_count:
        shown = "." if point.null_count < comma.null_count else ","
    elif hints.decimal is None:
        doubtful = first(cells, pc.not_equal(point, comma))
    mark = "." if hints.decimal == "." else shown or hints.decimal or "."
    values, symbols = by_mark[mark], numbers.symbols_in(cells)
    if values.null_count > cells.null_count:
        return _with_strays("numbers", cells, values)
    if len(symbols) > 1:
        warning = f"It mixes the signs {listing(symbols)}, so it is kept as text."
        return Meaning("text", cells, stray=symbols[1], warning=warning)
    floats = values.to_numpy(zero_copy_only=False)
    if not hints.is_certain and are_whole(floats):
        code = numbers.code_among(cells, floats)
        if code is not None:
            return Meaning("text", cells, stray=code, notes=(f"Codes such as {code} are text.",))
    notes = [f"Dropped the sign {sign}." for sign in symbols]
    if mark == "," and not point.equals(comma):
        notes.append(_DECIMAL_COMMA)
    return Meaning("numbers", values, shown, doubtful=doubtful, notes=tuple(notes))


def _with_strays(kind: Kind, cells: pa.Array, values: pa.Array) -> Meaning:
    """Keep a column as text. If it is nearly all measurements, the rest are likely mistakes."""
    strays = cells.filter(pc.and_(values.is_null(), cells.is_valid()))
    n_read, stray = len(values) - values.null_count, strays[0].as_py()
    measured = kind == "dates" or (
        kind == "numbers" and not are_whole(values.to_numpy(zero_copy_only=False))
    )
    if n_read >= max(3 if measured else 12, 3 * len(strays)):
        warning = (
            f"It holds {kind}, apart from {listing(strays.to_pylist(), most=4)}. Correct that, "
            f"set missing={stray!r}, or declare the column nominal."
        )
        # Later steps know only decimal points, should the user declare the strays missing.
        respell = pc.match_substring(cells, ",") if kind == "numbers" else values.is_valid()
        if kind == "durations":
            values = pc.divide(values.cast(pa.int64()), 86_400e6)
        text = pc.coalesce(pc.if_else(respell, values.cast(pa.string()), cells), cells)
        return Meaning("text", text, stray=stray, nearly=kind, warning=warning)
    units = pc.extract_regex(strays, r"^[-+]?\d[\d.,]* ?(?P<unit>[^\d.,]+)$").flatten()[0]
    if len(strays) >= 12 and not units.null_count and len(pc.unique(units)) == 1:
        warning = f"Cells such as {stray!r} are text. For numbers, move the unit to the header."
        return Meaning("text", cells, stray=stray, warning=warning)
    return Meaning("text", cells, stray=stray)


def integers_if_whole(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return floats as integers, if that loses nothing."""
    if not are_whole(values.slice(0, 64).to_numpy()):
        return values
    floats = values.to_numpy()
    if not are_whole(floats) or not np.abs(floats).max(initial=0) <= numbers.LARGEST_EXACT:
        return values
    return pa.chunked_array([floats.astype(np.int64)])
