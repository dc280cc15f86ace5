"""Choose the rows and partitioning columns of an analysis, and record what was left out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fissure.data.encoding import NUMERIC_MISSING_MARKERS, as_numbers, infer_type
from fissure.data.formula import Predictors
from fissure.data.types import ColumnType, Nominal, Ordinal, as_label
from fissure.errors import DataError
from fissure.runtime.arrays import Bools, Floats

_FEWEST_ROWS_OF_AN_IDENTIFIER = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    """The account of the rows that every result prints."""

    n_rows: int  # in the table passed
    n_used: int
    dropped: Mapping[str, int] = field(default_factory=dict)  # by reason; a row may have several
    notes: tuple[str, ...] = ()  # whole sentences


def missing_rows(
    frame: pd.DataFrame, names: Iterable[str], types: Mapping[str, ColumnType]
) -> dict[str, Bools]:
    """Return, as reasons for `usable_rows`, where each of the named columns is missing."""
    reasons = {}
    for name in names:
        series, kind = frame[name], types.get(name)
        absent = series.isna().to_numpy()
        if isinstance(kind, Ordinal) and kind.floating is not None:
            absent = absent | (series.map(as_label).astype(str) == str(kind.floating)).to_numpy()
        elif not isinstance(kind, Nominal | Ordinal | None) and series.dtype.kind == "O":
            if kind.text_is_missing:
                absent = np.isnan(as_numbers(series, text_is_missing=True))
            else:
                text = series.astype(str).str.strip().str.upper()
                absent = absent | text.isin(NUMERIC_MISSING_MARKERS).to_numpy()
        reasons[f"missing {name}"] = absent
    return reasons


def usable_rows(n_rows: int, reasons: Mapping[str, Bools]) -> tuple[Bools, Sample]:
    """Keep the rows that no reason marks. A reason reads like "missing age" or "zero weight"."""
    keep, sample = unmarked_rows(n_rows, reasons)
    require_rows(sample)
    return keep, sample


def unmarked_rows(n_rows: int, reasons: Mapping[str, Bools]) -> tuple[Bools, Sample]:
    """Do as `usable_rows` for one part of a table, which may well keep no row."""
    keep = np.ones(n_rows, dtype=bool)
    dropped = {}
    for reason, marked in reasons.items():
        if count := int(np.count_nonzero(marked)):
            dropped[reason] = count
            keep &= ~marked
    return keep, Sample(n_rows=n_rows, n_used=int(np.count_nonzero(keep)), dropped=dropped)


def require_rows(sample: Sample) -> None:
    """Raise a `DataError` that says why no row is left, if none is."""
    if sample.n_rows == 0:
        raise DataError("The table has no rows. Pass one that has.")
    if sample.n_used == 0:
        counts = ", ".join(f"{count:,} have {reason}" for reason, count in sample.dropped.items())
        raise DataError(
            f"None of the {sample.n_rows:,} rows can be used: {counts}. Check those columns."
        )


def read_weights(series: pd.Series) -> Floats:
    """Return a column of weights, with NaN where one is missing."""
    weights = as_numbers(series)
    invalid = (weights < 0) | np.isinf(weights)
    if invalid.any():
        row = invalid.argmax()
        raise DataError(
            f"The weights in column {series.name!r} include {weights[row]:g}, in row "
            f"{series.index[row]}. A weight must be finite and not negative."
        )
    return weights


def without_identifiers(
    frame: pd.DataFrame, predictors: Predictors, types: Mapping[str, ColumnType]
) -> tuple[list[str], list[str]]:
    """Return the predictors that are not text identifiers, and a note for each one left out.

    An identifier that the formula names outright is an error. A table of frequencies may well
    have one row a level, so do not call this for weighted rows.
    """
    kept, notes = [], []
    for name in predictors.names:
        if not _is_identifier(frame[name], types.get(name)):
            kept.append(name)
        elif name in predictors.implied:
            notes.append(f"Column {name!r} was left out: its text differs in every row.")
        else:
            raise DataError(
                f"Column {name!r} has different text in every row, so it identifies rows and "
                "cannot group them. Take it out of the formula."
            )
    return kept, notes


def _is_identifier(series: pd.Series, declared: ColumnType | None) -> bool:
    if series.dtype.kind != "O" or not isinstance(declared or infer_type(series), Nominal):
        return False
    try:
        # A repeat nearly always shows early, which spares hashing the whole column.
        if not series.iloc[:1000].dropna().is_unique:
            return False
        present = series.dropna()
        return len(present) >= _FEWEST_ROWS_OF_AN_IDENTIFIER and bool(present.is_unique)
    except (TypeError, NotImplementedError):  # containers, which encoding refuses by name
        return False
