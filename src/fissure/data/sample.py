"""Choose the rows and partitioning columns of an analysis, and record what was left out."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from fissure.data.encoding import NUMERIC_MISSING_MARKERS, are_whole, as_numbers, infer_type
from fissure.data.expression import column_of, columns_in, evaluate
from fissure.data.formula import Formula, Predictors, Response, Term, columns_of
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

    def plus(self, other: "Sample") -> "Sample":
        """Return the counts of two parts of a table together."""
        dropped = dict(Counter(self.dropped) + Counter(other.dropped))
        n_rows, n_used = self.n_rows + other.n_rows, self.n_used + other.n_used
        return Sample(n_rows=n_rows, n_used=n_used, dropped=dropped)


def missing_rows(
    frame: pd.DataFrame, names: Iterable[str], types: Mapping[str, ColumnType]
) -> dict[str, Bools]:
    """Return, as reasons for `usable_rows`, where each of the named columns is missing."""
    reasons = {}
    for name in names:
        series, kind = frame[name], types.get(name)
        absent = np.asarray(series.array.isna())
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


def select_rows(
    frame: pd.DataFrame,
    response: Response,
    weights: str | None,
    types: Mapping[str, ColumnType],
    others: Mapping[str, Bools] | None = None,
) -> tuple[Bools, Sample, Floats | None]:
    """Return which rows have a response and a weight, their counts, and their weights.

    `others` are further reasons to drop a row. A part of a table may well keep none.
    """
    reasons = missing_rows(frame, response.columns, types) | dict(others or {})
    if weights is None:
        return *unmarked_rows(len(frame), reasons), None
    counts = read_weights(frame[weights])
    reasons |= {f"missing {weights}": np.isnan(counts), "zero weight": counts == 0}
    keep, sample = unmarked_rows(len(frame), reasons)
    return keep, sample, counts[keep]


def response_values(response: Response, frame: pd.DataFrame, keep: Bools) -> pd.Series:
    """Evaluate the left side in every row, without failing on those that are not kept."""
    if column_of(response.expressions[0]) is None and not keep.all():
        frame = frame[response.columns]
        frame = frame.where(np.broadcast_to(keep[:, None], frame.shape))
    return evaluate(response.expressions[0], frame)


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
        is_implied = name in predictors.implied
        if trust_named and not is_implied:
            kept.append(name)
            continue
        series = frame[name]
        # R and pandas save a table's row labels without a name, and those of a subset have gaps.
        is_unnamed = name in ("column_1", "Unnamed: 0") and "column_2" not in frame
        is_numbering = Numbering.of if is_unnamed else numbers_the_rows
        if is_implied and name not in types and is_numbering(series):
            notes.append(f"Column {name!r} was left out: it numbers the rows. To use it, name it.")
        elif not _is_identifier(series, types.get(name)):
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
    *,
    trust_named: bool = False,
) -> tuple[tuple[Term, ...], list[str]]:
    """Do as `without_identifiers` for the regressors, in a formula's first part."""
    terms = formula.terms()
    read = columns_of(terms)
    implied = frozenset(read).difference(columns_in(formula.parts[0]))
    suspects = Predictors(tuple(read), implied)
    kept, notes = without_identifiers(frame, suspects, types, trust_named=trust_named)
    return formula.terms(leave_out=set(read) - set(kept)) if notes else terms, notes


class Numbering(NamedTuple):
    """Whole numbers that never repeat. Those of a table's parts add."""

    size: int = 0
    low: int = 0
    high: int = 0
    step: int = 0  # the greatest common divisor of their differences

    @classmethod
    def of(cls, series: pd.Series) -> "Numbering | None":
        """Describe a column, if it holds such numbers."""
        if series.dtype.kind not in "iuf":
            return None

        # A fraction or a repeat nearly always shows early, which spares sorting the whole column.
        for size in (64, _PROBED_ROWS, None):
            values = series.array[:size].to_numpy(np.float64, na_value=np.nan)
            if not are_whole(values) or not (abs(values) < 2**62).all():
                return None
            ordered = np.sort(values)
            if not (steps := np.diff(ordered.astype(np.int64))).all():
                return None
        if not ordered.size:
            return cls()
        return cls(ordered.size, int(ordered[0]), int(ordered[-1]), int(np.gcd.reduce(steps)))

    def plus(self, other: "Numbering") -> "Numbering":
        """Describe two parts together."""
        if not (self.size and other.size):
            return self if self.size else other
        low, high = min(self.low, other.low), max(self.high, other.high)
        step = math.gcd(self.step, other.step, self.low - other.low)
        return Numbering(self.size + other.size, low, high, step)

    @property
    def is_time(self) -> bool:
        """Whether they take most of their steps, or are dates written as yyyymmdd."""
        n_steps = (self.high - self.low) // max(self.step, 1) + 1
        is_dated = 1800_01_01 <= self.low <= self.high <= 2199_12_31 and n_steps <= 1e4 * self.size
        return self.size <= n_steps and (n_steps <= 2 * self.size or is_dated)


def numbers_the_rows(series: pd.Series) -> bool:
    """Whether a column holds distinct whole numbers that, in some order, skip few or none."""
    if len(series) < _FEWEST_ROWS_OF_AN_IDENTIFIER or (found := Numbering.of(series)) is None:
        return False
    is_ordered_or_long = len(series) >= _FEWEST_SHUFFLED_ROWS or series.is_monotonic_increasing
    return is_ordered_or_long and found.size > _NEARLY_ALL * (found.high - found.low + 1)


def _is_identifier(series: pd.Series, declared: ColumnType | None) -> bool:
    if series.dtype.kind != "O" or not isinstance(declared or infer_type(series), Nominal):
        return False
    if isinstance(series.dtype, pd.CategoricalDtype):
        n_present = np.count_nonzero(series.array.codes >= 0)
        if len(series.dtype.categories) <= _NEARLY_ALL * n_present:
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
