"""Read SPSS and Stata files with their value labels, level order and measurement levels."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyreadstat

from fissure.data.reading.files import Format
from fissure.data.reading.missing import without_markers
from fissure.data.reading.notes import Notes
from fissure.data.reading.options import ReadOptions
from fissure.data.table import TYPES_ATTRIBUTE
from fissure.data.types import as_label
from fissure.errors import DataError, listing

# SPSS calls a new variable nominal until told otherwise, so that level is not always meant.
_MOST_UNLABELLED_LEVELS = 24
_MISSING_CODES_ONLY: Mapping[str, Any] = {"metadataonly": True, "user_missing": True}


def labelled_frame(path: Path, kind: Format, options: ReadOptions, notes: Notes) -> pd.DataFrame:
    """Return a file's table. Labelled codes become categories, in the order of the codes."""
    read: Callable[..., Any] = pyreadstat.read_sav if kind == "spss" else pyreadstat.read_dta
    try:
        frame, meta = read(str(path), encoding=options.encoding, dates_as_pandas_datetime=True)
        ranges = read(str(path), encoding=options.encoding, **_MISSING_CODES_ONLY)[1].missing_ranges
    except UnicodeError:
        raise
    except Exception as error:  # a damaged file makes the parser raise errors of any class
        raise DataError(f"Cannot read {path.name!r}: {error}. Save it again.") from error
    columns, types = {}, {}
    for name in frame.columns:
        codes = without_markers(frame[name].infer_objects(), ("", *options.missing))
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
            columns[name] = _categories(codes, labels, level) if labels else codes
    frame = pd.DataFrame(columns, copy=False)
    frame.attrs[TYPES_ATTRIBUTE] = types
    return frame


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


def _categories(codes: pd.Series, labels: Mapping[Any, str], level: str) -> pd.Series:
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
    return pd.Series(values, name=codes.name)
