"""Read SPSS and Stata files with their value labels, level order and measurement levels."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat

from fissure.data.reading.files import Format
from fissure.data.reading.missing import without_markers
from fissure.data.reading.notes import Notes
from fissure.data.reading.options import ReadOptions
from fissure.data.table import CODES_ATTRIBUTE, TYPES_ATTRIBUTE
from fissure.data.types import as_label
from fissure.errors import DataError, listing

# SPSS calls a new variable nominal until told otherwise, so that level is not always meant.
_MOST_UNLABELLED_LEVELS = 24
_MONTHS: Mapping[str | None, int] = {"m": 1, "q": 3, "h": 6}  # in the periods that Stata counts
_MISSING_CODES_ONLY: Mapping[str, Any] = {"metadataonly": True, "user_missing": True}


def labelled_frame(path: Path, kind: Format, options: ReadOptions, notes: Notes) -> pd.DataFrame:
    """Return a file's table. Labelled codes become categories, in the order of the codes."""
    read: Callable[..., Any] = pyreadstat.read_sav if kind == "spss" else pyreadstat.read_dta
    try:
        frame, meta = read(str(path), encoding=options.encoding, disable_datetime_conversion=True)
        ranges = read(str(path), encoding=options.encoding, **_MISSING_CODES_ONLY)[1].missing_ranges
    except UnicodeError:
        raise
    except Exception as error:  # a damaged file makes the parser raise errors of any class
        raise DataError(f"Cannot read {path.name!r}: {error}. Save it again.") from error
    columns, types, level_codes = {}, {}, {}
    for name in frame.columns:
        codes = without_markers(frame[name].infer_objects(), ("", *options.missing))
        if (times := _as_times(codes, meta.original_variable_types[name] or "")) is not None:
            columns[name] = times
            continue
        labels = {
            code: label
            for code, label in meta.variable_value_labels.get(name, {}).items()
            if not any(span["lo"] <= code <= span["hi"] for span in ranges.get(name, ()))
            and str(as_label(code)) not in options.missing
        }
        level = _measurement_level(codes, labels, meta.variable_measure.get(name), notes)
        columns[name] = codes
        if level is not None:
            types[name] = level
        if level is not None and labels:
            columns[name], level_codes[name] = _categories(codes, labels, level)
    frame = pd.DataFrame(columns, copy=False)
    frame.attrs |= {TYPES_ATTRIBUTE: types, CODES_ATTRIBUTE: level_codes}
    return frame


def _as_times(counts: pd.Series, display: str) -> pd.Series | None:
    """Return a column as dates or durations, if its display format says that it holds them."""
    if counts.dtype.kind not in "iuf" and counts.notna().any():
        return None
    stata = re.match(r"%-?(?:t([cCdwmqh])|d)", display)
    if not (stata or re.match(r"[AEJS]?DATE|MOYR|QYR|WKYR|YMDHMS|[DM]?TIME", display)):
        return None
    values, unit = counts.to_numpy(float, na_value=np.nan), stata and (stata[1] or "d")
    if re.match("[DM]?TIME|%-?tc[Hh][^DdNnYy]*$", display):
        return pd.Series((values * (1e3 if unit else 1e6)).round().astype("m8[us]"))
    start, seconds = np.datetime64("1960-01" if unit else "1582-10-14"), values
    if unit == "w":  # each year has 52 weeks, and the last takes the days left over
        start, seconds = start + (values // 52 * 12).astype("m8[M]"), values % 52 * 7 * 86400
    elif unit in _MONTHS:
        start, seconds = start + (values * _MONTHS[unit]).astype("m8[M]"), 0 * values
    elif unit:
        seconds = values * 86400 if unit == "d" else values / 1000
    return pd.Series(start.astype("M8[us]") + (seconds * 1e6).round().astype("m8[us]"))


def _measurement_level(
    codes: pd.Series, labels: Mapping[Any, str], declared: str | None, notes: Notes
) -> str | None:
    """Return "nominal" or "ordinal" for a column of categories."""
    found = codes.dropna().unique().tolist()
    unlabelled = [code for code in found if code not in labels]
    if declared in ("nominal", "ordinal"):
        if codes.dtype.kind == "O" or len(unlabelled) <= _MOST_UNLABELLED_LEVELS:
            return declared
        notes.add(f"Declared {declared}, but read as numeric: it has many values.", str(codes.name))
    elif labels and (codes.dtype.kind == "O" or (declared != "scale" and not unlabelled)):
        return "nominal"
    if labelled := [f"{as_label(code)} = {labels[code]}" for code in found if code in labels]:
        notes.warn(
            f"Read as numbers, without the labels {listing(labelled, most=4)}. If a code means "
            "missing, give it to missing=.",
            str(codes.name),
        )
    return None


def _categories(
    codes: pd.Series, labels: Mapping[Any, str], level: str
) -> tuple[pd.Series, list[list[Any]]]:
    """Return the labels, and each with its code, unless a code is also another's label."""
    # Stata labels its missing values .a to .z, whose codes are text in a column of numbers.
    listed = [code for code in labels if isinstance(code, str) == (codes.dtype.kind == "O")]
    order = sorted({*listed, *codes.dropna().unique().tolist()})
    names = [labels.get(code) or str(as_label(code)) for code in order]
    uses = Counter(names)
    distinct = [
        name if uses[name] == 1 else f"{name} ({as_label(code)})"
        for code, name in zip(order, names, strict=True)
    ]
    positions = pd.Index(order).get_indexer(codes)
    values = pd.Categorical.from_codes(positions, distinct, ordered=level == "ordinal")
    pairs = [[name, as_label(code)] for name, code in zip(distinct, order, strict=True)]
    is_ambiguous = any(str(code) != name and str(code) in uses for name, code in pairs)
    return pd.Series(values, name=codes.name), [] if is_ambiguous else pairs
