"""What a user may declare about a column, and what is learnt about it in training."""

import datetime
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from fissure.errors import OptionError, listing
from fissure.runtime.arrays import Array

Label: TypeAlias = bool | int | float | str
Codes: TypeAlias = tuple[tuple[Label, Label], ...]  # pairs of a level and its code in SPSS or Stata

_ZONED = re.compile(r"\d{4}-\d\d-\d\d[ T][\d:.]+(Z|[-+][\d:]+)")


def as_label(value: Any) -> Label:
    """Turn a cell into a plain value that JSON can hold. A whole float becomes an integer."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) <= 2**53 else value
    if isinstance(value, datetime.datetime):
        return value.isoformat(sep=" ").removesuffix(" 00:00:00")
    return value if isinstance(value, int) else str(value)


def label_array(labels: Sequence[Label]) -> Array:
    """Return labels as an array, without turning numbers into text."""
    kinds = set(map(type, labels))
    return np.array(labels, dtype=None if kinds <= {int, float} or kinds == {bool} else object)


def _as_levels(levels: Iterable[Any] | None) -> tuple[Label, ...] | None:
    if levels is None:
        return None
    if isinstance(levels, str) or not isinstance(levels, Iterable):
        raise OptionError(f"levels is {levels!r}. Give a list of the column's values.")
    labels = tuple(as_label(level) for level in levels)
    if len(set(labels)) < len(labels):
        raise OptionError(f"The levels {listing(labels)} hold a repeat. List each once.")
    return labels


@dataclass(frozen=True)
class Nominal:
    """Categories with no order.

    Attributes:
        levels: The categories, in the order to show them. By default, the values sorted.
        as_text: Sort the values found as text, so that 10 precedes 2.
    """

    levels: Sequence[Label] | None = None
    as_text: bool = False
    codes: Codes = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", _as_levels(self.levels))


@dataclass(frozen=True)
class Ordinal:
    """Ordered categories.

    Attributes:
        levels: The categories, from low to high. By default, the values sorted.
        floating: A value with no place in the order, such as "don't know". It is treated as
            missing values are: free to join either side of a split.
    """

    levels: Sequence[Label] | None = None
    floating: Label | None = None
    codes: Codes = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", _as_levels(self.levels))


@dataclass(frozen=True)
class Numeric:
    """Numbers, dates or durations.

    Attributes:
        cutpoints: For FIRM, the upper ends of the bins. By default, bins of equal size.
        text_is_missing: Read any text that is not a number as missing, instead of refusing it.
    """

    cutpoints: Sequence[float] | None = None
    text_is_missing: bool = False

    def __post_init__(self) -> None:
        if self.cutpoints is None:
            return
        problem = OptionError(f"cutpoints is {self.cutpoints!r}. List finite, increasing numbers.")
        try:
            cuts = tuple(_as_cutpoint(cut) for cut in self.cutpoints)
        except (TypeError, ValueError):
            raise problem from None
        if not all(map(math.isfinite, cuts)) or any(a >= b for a, b in itertools.pairwise(cuts)):
            raise problem
        object.__setattr__(self, "cutpoints", cuts)


def _as_cutpoint(cut: Any) -> float:
    if isinstance(cut, datetime.date | np.datetime64):
        return float(np.array(cut, "datetime64[us]").astype(np.int64) / 1e6)
    return float(cut)


ColumnType: TypeAlias = Nominal | Ordinal | Numeric
Types: TypeAlias = Mapping[str, ColumnType | str]

TYPES_BY_NAME: Mapping[str, ColumnType] = {
    "nominal": Nominal(),
    "ordinal": Ordinal(),
    "numeric": Numeric(),
    "free": Nominal(),
    "character": Nominal(as_text=True),
    "monotonic": Ordinal(),
    "floating": Ordinal(),
    "real": Numeric(text_is_missing=True),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Variable:
    """How a column was encoded in training, so that new data can be encoded in the same way."""

    name: str
    kind: Literal["numeric", "ordinal", "nominal"]
    levels: tuple[Label, ...] = ()  # a level's position is its code; missing is not among them
    floating: Label | None = None  # the ordinal value that is encoded as missing
    cutpoints: tuple[float, ...] | None = None  # FIRM's bin i is (cutpoints[i-2], cutpoints[i-1]]
    is_date: bool = False  # values are seconds since 1970, in UTC
    is_duration: bool = False  # values are days; a time of day counts from midnight
    text_is_missing: bool = False
    codes: Codes = ()  # in new rows, a code stands for its level
    # Set if every training value was a whole number: see `whole_bounds`. It only words conditions.
    whole: tuple[float, float] | None = field(default=None, compare=False)


def zoned_moment(label: Label) -> datetime.datetime | None:
    """Return the instant of a label that is a timestamp with a time zone."""
    if not (isinstance(label, str) and _ZONED.fullmatch(label)):
        return None
    try:
        return datetime.datetime.fromisoformat(label).astimezone(datetime.UTC)
    except (ValueError, OverflowError):
        return None
