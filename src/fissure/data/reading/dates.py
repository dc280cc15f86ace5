"""Read dates and times, and refuse to guess between day-first and month-first."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fissure.data.reading.cells import cast_or_none, first, matches, without
from fissure.errors import DataError

POSIX_FIRST_YEAR = 1969
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = rf"(?P<month>(?i:{'|'.join(_MONTHS)}))[a-zA-Z]{{0,6}}\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:T|,? )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?) ?(?P<half>(?i:[ap]m))?"
    r" ?(?P<zone>Z|UTC|[-+]\d\d(?::?\d\d)?)?)?"
)
_EITHER_ORDER = rf"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{_YEAR}"
_FORMS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    rf"(?P<day>\d\d?)[- ]?{_NAME}[- ]?{_YEAR}",
    rf"{_NAME} (?P<day>\d\d?),? (?P<year>\d{{4}})",
    _EITHER_ORDER,
)
_DURATION = r"(?:-?\d+ days?,? \+?|-)?\d+:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?: ?(?i:[ap]m))?"


class Dates(NamedTuple):
    """Some cells as dates, with null for each cell that is none."""

    values: pa.Array
    day_first: bool | None  # None if no cell has a form that leaves the order open
    doubtful: str | None  # a cell that reads differently in the two orders, if both fit


def iso_dates(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return cells that a program wrote as ISO 8601 dates, or None. This is the fast path."""
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        if (moments := cast_or_none(cells, kind)) is not None:
            return moments
    return None


def look_like_dates(cells: pa.Array) -> bool:
    """Whether most of some cells have the form of a date."""
    found = sum(pc.sum(matches(cells, form + _TIME), min_count=0).as_py() for form in _FORMS)
    return bool(2 * found > len(cells))


def look_like_durations(cells: pa.Array) -> bool:
    """Whether most of some cells are times of day or elapsed times, such as 9:30 and 49:00:00."""
    return bool(2 * pc.sum(matches(cells, _DURATION)).as_py() > len(cells))


def spelled_durations(cells: pa.Array) -> pa.Array:
    """Read cells as durations, with null for each that is none. A time of day counts from 0:00."""
    text = pc.ascii_lower(without(cells, pc.invert(matches(cells, _DURATION))))
    for form, iso in (
        (r"^([^:]*:\d\d)( ?[ap]m)?$", r"\1:00\2"),
        (r"^12(:.*m)$", r"0\1"),
        (r"^((?:0?\d|1[01]):.*?) ?pm$", r"12h \1"),
        (r" ?[ap]m$|,", ""),
    ):
        text = pc.replace_substring_regex(text, form, iso)
    spans = pd.to_timedelta(text.to_pandas().astype(object), errors="coerce")
    return pa.array(spans).cast(pa.duration("us"), safe=False)


def spelled_dates(cells: pa.Array, day_first: bool | None, first_year: int) -> Dates:
    """Read cells as dates. If no order is given, take the one that fits more of them."""
    parse = partial(_parse, cells, first_year)
    if not pc.any(matches(cells, _EITHER_ORDER + _TIME)).as_py():
        return Dates(parse(day_first=day_first is not False), None, None)
    if day_first is not None:
        return Dates(parse(day_first=day_first), day_first, None)
    by_day, by_month = parse(day_first=True), parse(day_first=False)
    if by_month.null_count != by_day.null_count:
        day_first = bool(by_day.null_count < by_month.null_count)
        return Dates(by_day if day_first else by_month, day_first, None)
    return Dates(by_day, None, first(cells, pc.not_equal(by_day, by_month)))


def first_year_of(cells: pa.Array) -> int:
    """Return the earliest year that two digits mean, or refuse to guess it.

    Spreadsheets and POSIX agree that 00 to 29 follow 2000, and that 69 to 99 precede it. The years
    between are settled only if they and the column's others form one run that reaches the latter.
    """
    parts = (pc.extract_regex(cells, f"^{form}{_TIME}$").drop_null() for form in _FORMS)
    written = {year for part in parts for year in pc.unique(part.field("year")).to_pylist()}
    years = np.array(sorted(int(year) for year in written if len(year) == 2))
    if not (doubtful := years[(years >= 30) & (years < 69)]).size:
        return POSIX_FIRST_YEAR
    gaps = np.diff(years, prepend=years[-1] - 100)
    start = years[gaps.argmax()]
    if years[-1] >= 69 and start <= doubtful[0] and gaps.max() > 2 * np.sort(gaps)[-2]:
        return 1900 + int(start)
    raise DataError(
        f"The year {doubtful[0]} could be 19{doubtful[0]} or 20{doubtful[0]}. Set first_year= to "
        "the earliest year that two digits can mean, such as 1930."
    )


def _parse(cells: pa.Array, first_year: int, *, day_first: bool) -> pa.Array:
    text, zoned = pa.nulls(len(cells), pa.string()), False
    for form in _FORMS:
        parts = pc.extract_regex(cells, f"^{form}{_TIME}$")
        if parts.null_count < len(parts):
            fields = {
                field.name: part for field, part in zip(parts.type, parts.flatten(), strict=True)
            }
            if form is _EITHER_ORDER and not day_first:
                fields["day"], fields["month"] = fields["month"], fields["day"]
            zoned |= bool(pc.any(pc.not_equal(fields["zone"], "")).as_py())
            text = pc.coalesce(text, _iso_text(fields, first_year, named_month=_NAME in form))
    moments = pd.to_datetime(text.to_pandas(), format="ISO8601", utc=True, errors="coerce")
    return pa.array(moments).cast(pa.timestamp("us", "UTC" if zoned else None), safe=False)


def _iso_text(fields: dict[str, pa.Array], first_year: int, *, named_month: bool) -> pa.Array:
    year, month = fields["year"], fields["month"]
    if named_month:
        month = pc.add(pc.index_in(pc.ascii_lower(month), pa.array(_MONTHS)), 1)
    number = year.cast(pa.int64())
    century = pc.add(pc.if_else(pc.less(number, first_year % 100), 100, 0), first_year // 100 * 100)
    year = pc.if_else(pc.equal(pc.binary_length(year), 2), pc.add(number, century), number)
    hour, half = pc.ascii_lpad(fields["hour"], 1, "0").cast(pa.int64()), fields["half"]
    hour = pc.if_else(pc.and_(pc.not_equal(half, ""), pc.equal(hour, 12)), 0, hour)
    afternoon = pc.and_(pc.equal(pc.ascii_lower(half), "pm"), pc.less(hour, 12))
    hour = pc.if_else(afternoon, pc.add(hour, 12), hour)
    month, day, hour = (
        pc.ascii_lpad(part.cast(pa.string()), 2, "0") for part in (month, fields["day"], hour)
    )
    rest = pc.if_else(pc.equal(fields["rest"], ""), ":00", fields["rest"])
    zone = pc.replace_substring(fields["zone"], "UTC", "Z")
    pieces = (year.cast(pa.string()), "-", month, "-", day, "T", hour, rest, zone)
    return pc.binary_join_element_wise(*pieces, "")
