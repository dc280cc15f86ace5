"""The one column encoding: numbers as floats, categories as codes into a variable's levels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api import types as dtypes

from fissure import limits
from fissure.data.types import (
    TYPES_BY_NAME,
    ColumnType,
    Label,
    Nominal,
    Numeric,
    Ordinal,
    Variable,
    as_label,
    zoned_moment,
)
from fissure.errors import DataError, listing
from fissure.runtime.arrays import Array, Bools, Floats, Ints

MISSING = -1  # the code of a missing category; a missing number is NaN
UNSEEN = -2  # the code of a category that training did not meet

DAY = 86_400.0  # seconds
NUMERIC_MISSING_MARKERS = frozenset({"", "NA", "N/A", "NAN", "NULL", "?", "."})  # in upper case

_NUMBERS = {"integer", "floating", "mixed-integer-float", "integer-na", "decimal", "empty"}
_DATES = {"datetime64", "datetime", "date", "period"}
_DURATIONS = {"timedelta64", "timedelta", "time"}
_MEASURED = _NUMBERS | _DATES | _DURATIONS


@dataclass(frozen=True, slots=True)
class Column:
    """A variable and its encoded values: float64 if it is numeric, else int32 codes."""

    variable: Variable
    values: Array


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class EncodedTable:
    """The rows of a table that a call can use, as the arrays that trees are grown from."""

    used: Bools  # which rows of the user's table they are
    columns: tuple[Column, ...]  # the variables that can be split on
    weights: Floats | None = None  # positive
    weights_are_counts: bool = True
    clusters: Ints | None = None  # numbered from 0

    def __len__(self) -> int:
        return len(self.columns[0].values)

    def values(self, rows: Ints | slice = slice(None)) -> dict[str, Array]:
        """Return each variable's values in some rows, by name, as routing takes them."""
        return {column.variable.name: column.values[rows] for column in self.columns}


def infer_type(series: pd.Series) -> ColumnType:
    """Return the type of an undeclared column."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return Ordinal() if series.dtype.ordered else Nominal()
    return TYPES_BY_NAME["numeric" if dtypes.infer_dtype(series) in _MEASURED else "nominal"]


def learn_column(series: pd.Series, declared: ColumnType | None = None) -> Column:
    """Learn a column's variable from the training rows, and encode those rows."""
    name = str(series.name)
    kind = declared or infer_type(series)
    if isinstance(kind, Numeric):
        variable = numeric_variable(series, kind)
        values = encode(variable, series)
        require_no_infinity(name, values, series.index)
        whole = whole_bounds(whole_range(values))
        return Column(variable if whole is None else replace(variable, whole=whole), values)
    positions, found = factorize(series)
    if kind.levels is None and isinstance(kind, Ordinal) and is_ordered_categorical(series):
        kind = replace(kind, levels=series.dtype.categories)
    variable = categorical_variable(name, found, kind)
    return Column(variable, codes_of(variable, found)[positions])


def numeric_variable(series: pd.Series, kind: Numeric) -> Variable:
    """Return the variable of a column of numbers, dates or durations."""
    inferred = dtypes.infer_dtype(series)
    return Variable(
        name=str(series.name),
        kind="numeric",
        cutpoints=None if kind.cutpoints is None else tuple(kind.cutpoints),
        is_date=inferred in _DATES,
        is_duration=inferred in _DURATIONS,
        text_is_missing=kind.text_is_missing,
    )


def are_whole(values: Array) -> bool:
    """Whether every value that is present is a whole number. A fraction mostly shows early."""
    return not any(np.count_nonzero(np.floor(part) < part) for part in (values[:64], values))


def whole_range(values: Array) -> tuple[float, float] | None:
    """Return the lowest and highest value, if all that are not NaN are whole numbers."""
    if not are_whole(values):
        return None
    values = values.astype(np.float64, copy=False)
    return np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)


def whole_bounds(ends: tuple[float, float] | None) -> tuple[float, float] | None:
    """Keep the ends of a flag, and a start at 0 or 1. Any other end may be one person's value."""
    if ends is None:
        return None
    low, high = map(float, ends)
    return (low, high if high == low + 1 else np.inf) if low in (0, 1) else (-np.inf, np.inf)


def categorical_variable(name: str, found: Sequence[Label], kind: Nominal | Ordinal) -> Variable:
    """Return the variable of a column whose distinct values are `found`."""
    limits.LEVELS.check(len(found), f"Column {name!r}")
    floating = kind.floating if isinstance(kind, Ordinal) else None
    if kind.levels is not None:
        levels: Iterable[Label] = kind.levels
    elif isinstance(kind, Nominal) and kind.as_text:
        levels = sorted(set(found), key=str)
    else:
        levels = sorted(set(found), key=lambda label: (isinstance(label, str), label))
        if isinstance(kind, Ordinal):
            levels = _by_value([v for v in levels if floating is None or str(v) != str(floating)])
    variable = Variable(
        name=name,
        kind="ordinal" if isinstance(kind, Ordinal) else "nominal",
        levels=tuple(level for level in levels if floating is None or str(level) != str(floating)),
        floating=None if floating is None else as_label(floating),
        codes=kind.codes,
    )
    for label, code in zip(found, codes_of(variable, found), strict=False):
        if code == UNSEEN:
            raise DataError(
                f"Column {name!r} contains {label!r}, which is not among its declared levels "
                f"{listing(variable.levels)}. Add it at its place, or declare no levels."
            )
    return variable


def _by_value(levels: list[Label]) -> list[Label]:
    """Sort levels as numbers if all are numerals, as when a code for "unknown" made them text."""
    try:
        return sorted(levels, key=float)
    except ValueError:
        return levels


def encode(variable: Variable, series: pd.Series) -> Array:
    """Encode a column as `variable` was encoded in training."""
    if variable.kind != "numeric":
        positions, found = factorize(series)
        codes = codes_of(variable, found)
        if (codes[:-1] == UNSEEN).all():
            _require_same_sort(variable, found)
        return codes[positions]
    if variable.is_date:
        return as_seconds(series)
    return as_numbers(series, text_is_missing=variable.text_is_missing)


def _require_same_sort(variable: Variable, found: Sequence[Label]) -> None:
    """Refuse a column that is not a few new labels, but codes for words or words for codes."""
    met, given = ({_is_numeral(v) for v in labels} for labels in (variable.levels, found))
    if (met, given) == ({False}, {True}) or (met, given, len(found) > 1) == ({True}, {False}, True):
        raise DataError(
            f"Column {variable.name!r} holds {listing(found, most=4)}, but its levels in training "
            f"were {listing(variable.levels, most=4)}. Recode it to those."
        )


def _is_numeral(label: Label) -> bool:
    return not isinstance(label, str) or label.lstrip("-").replace(".", "", 1).isdecimal()


def as_numbers(series: pd.Series, *, text_is_missing: bool = False) -> Floats:
    """Return a column as floats, with NaN where it is missing. The result may be read-only.

    Durations become days, and so do times of day, which count from midnight.
    """
    if series.dtype.kind in "biuf":
        if isinstance(series.dtype, np.dtype):
            return series.to_numpy(np.float64)
        return series.to_numpy(np.float64, na_value=np.nan)
    if (inferred := dtypes.infer_dtype(series)) == "time":
        positions, times = pd.factorize(series)
        seconds = [3600 * t.hour + 60 * t.minute + t.second + t.microsecond / 1e6 for t in times]
        return np.array([*seconds, np.nan])[positions] / DAY
    if inferred in _DURATIONS:
        return pd.TimedeltaIndex(series).to_numpy() / np.timedelta64(1, "D")
    positions, found = factorize(series)
    numbers = np.full(len(found) + 1, np.nan)
    for index, label in enumerate(found):
        try:
            numbers[index] = float(label)
        except ValueError:
            if not text_is_missing and str(label).strip().upper() not in NUMERIC_MISSING_MARKERS:
                raise DataError(
                    f"Column {series.name!r} must hold numbers, but contains {label!r}. Correct "
                    "that value, or make it missing."
                ) from None
    return numbers[positions]


def require_no_infinity(name: str, values: Floats, row_labels: pd.Index) -> None:
    """Raise a `DataError` that names the first row with an infinite value."""
    if np.count_nonzero(infinite := np.isinf(values)):
        raise DataError(
            f"Column {name!r} is infinite in row {row_labels[infinite.argmax()]}. Correct that "
            "value, or make it missing."
        )


def as_seconds(series: pd.Series) -> Floats:
    """Return a column of dates as seconds since 1970, in UTC, with NaN where one is missing."""
    name = series.name
    if dtypes.infer_dtype(series) == "period":
        series = pd.Series(pd.PeriodIndex(series).to_timestamp())
    try:
        if series.dtype.kind in "biuf" and series.notna().any():
            raise ValueError("it holds numbers")
        moments = pd.DatetimeIndex(pd.to_datetime(series, utc=True, format="ISO8601"))
    except (TypeError, ValueError) as error:
        raise DataError(
            f"Column {name!r} must hold dates, as it did in training. Write them as 2024-01-31."
        ) from error
    return np.where(moments.isna(), np.nan, moments.as_unit("us").asi8 / 1e6)


def is_ordered_categorical(series: pd.Series) -> bool:
    """Return whether a column's own type orders its categories."""
    return isinstance(series.dtype, pd.CategoricalDtype) and bool(series.dtype.ordered)


def factorize(series: pd.Series) -> tuple[Ints, list[Label]]:
    """Return each row's position among the distinct values (-1 if missing), and those values."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, categories = series.array.codes, np.asarray(series.dtype.categories, object)
        occurs = np.bincount(codes + np.intp(1), minlength=len(categories) + 1)[1:] > 0
        return np.append(occurs.cumsum() - 1, -1)[codes], list(map(as_label, categories[occurs]))
    try:
        positions, distinct = pd.factorize(series)
    except (TypeError, NotImplementedError) as error:
        raise DataError(
            f"Column {series.name!r} holds lists or other containers. Give one value a cell, or "
            "leave the column out."
        ) from error
    return positions, [as_label(value) for value in distinct.tolist()]


def codes_of(variable: Variable, labels: Sequence[Label]) -> Ints:
    """Return the code of each label, and then MISSING, so that position -1 finds it."""
    # Text stands in for type, because one file may spell as "1" what another holds as 1.
    codes: dict[object, int] = {str(level): code for code, level in enumerate(variable.levels)}
    codes |= {level: code for code, level in enumerate(variable.levels)}
    if variable.floating is not None:
        codes[str(variable.floating)] = MISSING
    codes = {str(code): codes[level] for level, code in variable.codes if level in codes} | codes
    found = [codes.get(label, codes.get(str(label), UNSEEN)) for label in labels]
    if UNSEEN in found and variable.levels and zoned_moment(variable.levels[0]):
        by_instant = {zoned_moment(v): code for code, v in enumerate(variable.levels)}
        by_instant[None] = UNSEEN
        for at in np.flatnonzero(np.equal(found, UNSEEN)).tolist():
            found[at] = by_instant.get(zoned_moment(labels[at]), UNSEEN)
    return np.array([*found, MISSING], dtype=np.int32)
