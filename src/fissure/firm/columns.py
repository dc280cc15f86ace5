"""One column of one part of a table, from its cells to its categories.

The levels and cutpoints depend on every part. So a part is first packed in codes of its own, and
those are translated once the whole table is known.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fissure import limits
from fissure.data.binning import Rule, bin_codes, exact_cutpoints
from fissure.data.encoding import (
    codes_of,
    encode,
    factorize,
    is_ordered_categorical,
    require_no_infinity,
)
from fissure.data.types import Label, Variable, as_label
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.runtime.kernel import kernel

_BYTE_CODES = 255  # besides the code for missing
_SAMPLE = 256


@dataclass(frozen=True, slots=True)
class Packed:
    """A column in little room: plain numbers, or codes into `labels` from 1, with 0 for missing."""

    values: Array
    labels: list[Label] | None = None
    weights: Floats | None = None  # of each label, which is 0 if it does not occur
    order: tuple[Label, ...] = ()  # the categories of an ordered categorical
    cutpoints: tuple[float, ...] | None = None
    whole: tuple[float, float] | None = None  # a numeric predictor's `whole_range`

    def numbers(self, row_weights: Floats | None) -> tuple[Array, Floats | None]:
        """Return a numeric column's values, or only its distinct ones, with their weights."""
        if self.labels is None or self.weights is None:
            return self.values, row_weights
        occurs = self.weights > 0
        return np.array(self.labels, dtype=np.float64)[occurs], self.weights[occurs]

    def found(self) -> list[Label]:
        """Return the labels that occur."""
        assert self.labels is not None
        assert self.weights is not None
        return [self.labels[at] for at in np.flatnonzero(self.weights)]


def pack(series: pd.Series, numeric: Variable | None, weights: Floats | None) -> Packed:
    """Pack a column as the variable `numeric` or, if that is None, as categories."""
    is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf"
    if numeric is not None and (numeric.is_date or not is_plain):
        values = encode(numeric, series)
    elif is_plain:
        values = series.to_numpy()
    else:
        return _pack_categories(series, weights)
    if (small := _pack_small_integers(values, weights)) is not None:
        return small
    if numeric is None:
        return _pack_categories(series, weights)
    values = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
    require_no_infinity(numeric.name, values, series.index)
    return Packed(np.ascontiguousarray(values))


def with_cutpoints(
    column: Packed, cutpoints: tuple[float, ...] | None, weights: Floats | None, rule: Rule
) -> Packed:
    """Bin a numeric column now. Without `cutpoints`, this part must be the whole table."""
    if cutpoints is None:
        cutpoints = exact_cutpoints(*column.numbers(weights), rule)
    if column.labels is not None:
        return replace(column, cutpoints=cutpoints)
    codes = bin_codes(column.values, cutpoints)
    return Packed(codes, [*cutpoints, np.inf], cutpoints=cutpoints, whole=column.whole)


def write_categories(column: Packed, variable: Variable, out: Ints) -> None:
    """Put each row's bin or level in `out`, counting from 1, with 0 for missing."""
    if column.labels is None:
        out[:] = bin_codes(column.values, variable.cutpoints or ())
        return
    if variable.kind == "numeric":
        lookup = np.searchsorted(variable.cutpoints or (), np.array(column.labels, float)) + 1
    else:  # a label that is not a level does not occur
        lookup = np.maximum(codes_of(variable, column.labels)[:-1] + 1, 0)
    _translate(column.values, np.append(0, lookup).astype(out.dtype), out)


def as_floats(column: Packed) -> Floats:
    """Return a numeric column's value in each row."""
    if column.labels is None:
        return np.require(column.values, np.float64, ["C", "W"])
    return np.array([np.nan, *column.labels]).take(column.values)


def _pack_categories(series: pd.Series, weights: Floats | None) -> Packed:
    if isinstance(series.dtype, pd.CategoricalDtype) and len(series.dtype.categories) < 2**16:
        positions, labels = series.array.codes, list(map(as_label, series.dtype.categories))
    else:
        positions, labels = factorize(series)
        limits.LEVELS.check(len(labels), f"Column {series.name!r}")
    dtype = np.uint8 if len(labels) <= _BYTE_CODES else np.uint16
    codes = positions.astype(dtype)
    codes += 1
    order = tuple(labels) if is_ordered_categorical(series) else ()
    return Packed(codes, labels, _label_weights(codes, len(labels), weights), order)


def _pack_small_integers(values: Array, weights: Floats | None) -> Packed | None:
    """Pack whole numbers that lie close together, in one pass. Return None for any others."""
    sample = values[:: max(values.size // _SAMPLE, 1)].astype(np.float64)
    sample = sample[~np.isnan(sample)]
    if sample.size == 0 or not abs(sample).max() < 2**52 or (sample % 1).any():
        return None
    if (room := _BYTE_CODES - 1 - int(np.ptp(sample))) < 0:
        return None
    least = int(sample.min()) - room // 2
    codes = np.empty(values.size, np.uint8)
    is_compiled = values.dtype.isnative and values.dtype.char not in "eg"  # no half or long float
    readable = np.ascontiguousarray(values, None if is_compiled else np.float64).view()
    readable.flags.writeable = False  # so that one compiled version serves every array
    if not _shift(readable, float(least - 1), codes):
        return None
    totals = _label_weights(codes, _BYTE_CODES, weights)
    return Packed(codes, list(range(least, least + _BYTE_CODES)), totals)


def _label_weights(codes: Ints, n_labels: int, weights: Floats | None) -> Floats:
    totals = np.zeros((4, n_labels + 1))
    _count(codes, weights, totals)
    return totals.sum(axis=0)[1:]


@kernel
def _shift(values: Array, base: float, codes: Ints) -> bool:
    """Write value - base as a byte, or 0 for NaN. Return whether nothing was lost."""
    n_lost = 0
    for row in range(values.size):
        value = np.float64(values[row])
        code = np.int32(value - base if 1.0 <= value - base <= _BYTE_CODES else 0.0)
        codes[row] = code
        n_lost += (value == value) & ((code == 0) | (base + code != value))
    return n_lost == 0


@kernel
def _count(codes: Ints, weights: Floats | None, totals: Floats) -> None:
    """Add up each code's weight in four rows of `totals`, so that no sum waits for the last."""
    for row in range(codes.size):
        totals[np.uint64(row & 3), codes[row]] += 1.0 if weights is None else weights[row]


@kernel
def _translate(codes: Ints, lookup: Ints, out: Ints) -> None:
    for row in range(codes.size):
        out[row] = lookup[codes[row]]
