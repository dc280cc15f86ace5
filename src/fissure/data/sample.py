"""Choose the rows and partitioning columns of an analysis, and record what was left out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fissure.data.encoding import NUMERIC_MISSING_MARKERS, as_numbers, infer_type
from fissure.data.formula import Formula, Predictors, Term, columns_of
from fissure.data.types import ColumnType, Nominal, Ordinal, as_label
from fissure.errors import DataError
from fissure.runtime.arrays import Bools, Floats

_FEWEST_ROWS_OF_AN_IDENTIFIER = 10
_NEARLY_ALL = 0.9  # names repeat now and then, and row numbers skip the rows that were filtered out
_FEWEST_SHUFFLED_ROWS = 30  # fewer are likelier to be the settings of a designed experiment
_PROBED_ROWS = 1000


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
    frame: pd.DataFrame,
    predictors: Predictors,
    types: Mapping[str, ColumnType],
    *,
    trust_named: bool = False,
) -> tuple[list[str], list[str]]:
    """Return the predictors that do not identify rows, and a note for each one left out.

    A row number that the formula names, or whose type is declared, is kept. A text identifier that
    it names is an error, unless `trust_named`: a table of frequencies may have one row a level.
    """
    kept, notes = [], []
    for name in predictors.names:
        series, is_implied = frame[name], name in predictors.implied
        if is_implied and name not in types and numbers_the_rows(series):
            notes.append(f"Column {name!r} was left out: it numbers the rows. To use it, name it.")
        elif (trust_named and not is_implied) or not _is_identifier(series, types.get(name)):
            kept.append(name)
        elif is_implied:
            notes.append(f"Column {name!r} was left out: its text differs in {_rows(series)}.")
        else:
            raise DataError(
                f"Column {name!r} has different text in {_rows(series)}, so it identifies rows and "
                "cannot group them. Take it out of the formula."
            )
    return kept, notes


def terms_without_identifiers(
    frame: pd.DataFrame,
    formula: Formula,
    types: Mapping[str, ColumnType],
    part: int = 0,
    *,
    trust_named: bool = False,
) -> tuple[tuple[Term, ...], list[str]]:
    """Do as `without_identifiers` for a part that lists regressors."""
    read = columns_of(formula.terms(part))
    implied = set(read) - set(columns_of(formula.terms(part, leave_out=formula.others)))
    suspects = Predictors(tuple(read), frozenset(implied))
    kept, notes = without_identifiers(frame, suspects, types, trust_named=trust_named)
    return formula.terms(part, leave_out=set(read) - set(kept)), notes


def numbers_the_rows(series: pd.Series) -> bool:
    """Whether a column holds distinct whole numbers that, in some order, skip few or none."""
    if series.dtype.kind not in "iuf" or len(series) < _FEWEST_ROWS_OF_AN_IDENTIFIER:
        return False
    # A fraction or a repeat nearly always shows early, which spares hashing the whole column.
    for part in (series.iloc[:64], series.iloc[:_PROBED_ROWS], series):
        values = as_numbers(part)
        if (values != np.floor(values)).any() or len(pd.unique(values)) < len(values):
            return False
    if len(values) < _FEWEST_SHUFFLED_ROWS and not series.is_monotonic_increasing:
        return False
    return bool(len(values) > _NEARLY_ALL * (values.max() - values.min() + 1))


def _is_identifier(series: pd.Series, declared: ColumnType | None) -> bool:
    if series.dtype.kind != "O" or not isinstance(declared or infer_type(series), Nominal):
        return False
    is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
    if (
        is_categorical
        and len(series.array.categories) <= _NEARLY_ALL * (series.array.codes >= 0).sum()
    ):
        return False
    try:
        start = series.iloc[:_PROBED_ROWS].dropna()
        if 2 * start.nunique() < len(start):
            return False
        n_present = series.count()
        is_long = n_present >= _FEWEST_ROWS_OF_AN_IDENTIFIER
        return bool(is_long and series.nunique() > _NEARLY_ALL * n_present)
    except (TypeError, NotImplementedError):  # containers, which encoding refuses by name
        return False


def _rows(series: pd.Series) -> str:
    return "every row" if series.dropna().is_unique else "nearly every row"
