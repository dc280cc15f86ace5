"""How numbers, p-values and small tables read, in every view."""

import datetime
import math
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from fissure.data.sample import Sample

DIGITS = 4
WIDTH = 100
EPOCH = datetime.datetime(1970, 1, 1)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def number(value: float | None, digits: int = DIGITS) -> str:
    """Write a number to some significant digits, keeping every digit before the point."""
    if value is None or math.isnan(value):
        return "n/a"
    if 10**digits <= abs(value) + 0.5 < 1e15:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"


def count(size: float) -> str:
    """Write a number of cases, which weights can make fractional."""
    return f"{size:,.0f}" if float(size).is_integer() or size >= 1000 else number(size)


def counted(size: float, noun: str, plural: str | None = None) -> str:
    """Write "1 row" or "2,201 rows"."""
    return f"{count(size)} {noun if size == 1 else plural or noun + 's'}"


def percent(share: float) -> str:
    """Write a share as a percentage, without rounding it to all or nothing."""
    if 0 < share < 0.0005 or 0.9995 <= share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return "n/a" if math.isnan(share) else f"{100 * share:.1f}%".replace(".0%", "%")


def rate(share: float) -> str:
    """Write a share as a percentage, with two significant digits if it is rare."""
    return f"{100 * share:.2g}%" if 1e-6 <= share < 0.01 else percent(share)


def p_value(log_p: float) -> str:
    """Write a p-value from its natural log, however far below the smallest float it is."""
    if math.isnan(log_p):
        return "n/a"
    if log_p >= math.log(1e-4) or log_p == -math.inf:
        return f"{math.exp(log_p):.2g}"
    exponent = math.floor(log_p / math.log(10))
    mantissa = round(math.exp(log_p - exponent * math.log(10)), 1)
    return f"1.0e{exponent + 1}" if mantissa >= 10 else f"{mantissa:.1f}e{exponent}"


def small_p(p: float) -> str:
    """Write a p-value that is not held as a logarithm, and so may have underflowed."""
    return "<1e-300" if p < 1e-300 else p_value(math.log(p))


def moment(seconds: float) -> str:
    """Write a date, which is held as seconds since 1970 in UTC."""
    when = EPOCH + datetime.timedelta(seconds=seconds)
    return when.isoformat(sep=" ").removesuffix(" 00:00:00")


def mean_date(seconds: float) -> str:
    """Write an estimate of a date, to the minute."""
    return moment(60 * round(seconds / 60)).removesuffix(":00") if abs(seconds) < 6e10 else "n/a"


def capitalised(text: str) -> str:
    """Return text with its first letter in upper case, and the rest as they are."""
    return text[:1].upper() + text[1:]


def joined(words: Sequence[str], conjunction: str = "and") -> str:
    """Write "a, b and c"."""
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if words[1:] else "".join(words)


def some(words: Sequence[str], most: int) -> str:
    """Write "a, b and 3 more"."""
    return joined([*words[:most], f"{len(words) - most:,} more"] if len(words) > most else words)


def some_rows(labels: Sequence[object] | pd.Index, most: int) -> str:
    """Write "rows 7, 3 and 12", counting those beyond the `most` named."""
    rest = [f"{len(labels) - most:,} more"] * (len(labels) > most)
    return f"row{'s' * (len(labels) != 1)} {joined([*map(str, labels[:most]), *rest])}"


def in_order(labels: Iterable[Any]) -> list[Any]:
    """Return row labels as plain values in their own order, or as given if they have none."""
    values = plain(list(labels))
    try:
        return sorted(values)
    except TypeError:
        return values


def one_line(text: str) -> str:
    """Write a label's line breaks, tabs and other control characters as Python's escapes."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def paragraph(text: str, indent: str = "") -> str:
    """Wrap sentences to the width of printed results. `indent` goes before later lines."""
    return textwrap.fill(text, WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]], n_left: int = 1) -> str:
    """Align cells in columns, the first `n_left` to the left and the rest to the right."""
    lines = [list(map(one_line, line)) for line in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]

    def pad(at: int, cell: str) -> str:
        gap = " " * (widths[at] - _width(cell))
        return cell + gap if at < n_left else gap + cell

    return "\n".join("  ".join(map(pad, range(len(line)), line)).rstrip() for line in lines)


def _width(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(character) in "WF" for character in text)


def sample_sentences(sample: Sample) -> list[str]:
    """Say which rows and columns were left out."""
    if not sample.dropped:
        return list(sample.notes)
    reasons = "; ".join(f"{reason}: {count(n)}" for reason, n in sample.dropped.items())
    left_out = f"{count(sample.n_rows - sample.n_used)} of {counted(sample.n_rows, 'row')}"
    return [f"Left out {left_out} ({reasons}).", *sample.notes]


def plain(value: Any) -> Any:
    """Return records, tables and arrays as strict JSON values: NaN is None, infinity is "inf"."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if value is None or value is pd.NA:
        return None
    if isinstance(value, int | float | str):
        return value
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value)
