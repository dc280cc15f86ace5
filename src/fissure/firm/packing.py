"""Take the usable rows from each part of a table, and pack their columns.

The levels and cutpoints depend on every part. So a part is first packed in codes of its own, and
those are translated once the whole table is known.
"""

import functools
import itertools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fissure import limits
from fissure.data.binning import bin_codes, exact_cutpoints
from fissure.data.encoding import (
    codes_of,
    encode,
    factorize,
    is_ordered_categorical,
    require_no_infinity,
    whole_range,
)
from fissure.data.sample import Numbering, Sample, missing_rows, response_values, select_rows
from fissure.data.types import Label, Variable, as_label
from fissure.firm.plan import ColumnSpec, Plan
from fissure.runtime.arrays import Array, Bools, Floats, Ints, kernel_floats
from fissure.runtime.kernel import kernel
from fissure.runtime.threads import thread_map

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

    def found(self) -> frozenset[Label]:
        """Return the labels that occur."""
        assert self.weights is not None
        return frozenset(itertools.compress(self.labels or (), self.weights))

    def floats(self) -> Floats:
        """Return a numeric column's value in each row."""
        if self.labels is None:
            return kernel_floats(self.values)
        return np.array([np.nan, *self.labels]).take(self.values)

    def write(self, variable: Variable, out: Ints) -> None:
        """Put each row's bin or level in `out`, counting from 1, with 0 for missing."""
        if self.labels is None:
            out[:] = bin_codes(self.values, variable.cutpoints or ())
            return
        if variable.kind == "numeric":
            lookup = np.searchsorted(variable.cutpoints or (), np.array(self.labels, float)) + 1
        else:  # a label that is not a level does not occur
            lookup = np.maximum(codes_of(variable, self.labels)[:-1] + 1, 0)
        _translate(self.values, np.append(0, lookup).astype(out.dtype), out)


@dataclass(frozen=True, slots=True)
class Part:
    """The usable rows of one part, packed."""

    sample: Sample
    weights: Floats | None
    response: Packed
    predictors: list[Packed]
    clusters: Array | None  # a hash of each row's label, which is the same in every part
    numbering: dict[int, Numbering]  # by predictor


def usable_part(plan: Plan, frame: pd.DataFrame) -> tuple[Bools, Sample, Floats | None]:
    """Return what `select_rows` does, for all the reasons of a plan."""
    reasons = missing_rows(frame, filter(None, [plan.request.cluster]), {})
    if plan.request.options.all_missing == "drop":
        absent = missing_rows(frame, (spec.name for spec in plan.predictors), plan.types)
        reasons["every predictor missing"] = functools.reduce(np.logical_and, absent.values())
    return select_rows(frame, plan.response, plan.request.weights, plan.types, reasons)


def pack_part(plan: Plan, frame: pd.DataFrame) -> Part:
    """Drop the rows that cannot be used, and pack the columns."""
    keep, sample, weights = usable_part(plan, frame)

    def packed(item: tuple[ColumnSpec, pd.Series]) -> Packed:
        spec, series = item
        column = _pack(series[keep] if sample.dropped else series, spec.numeric, weights)
        if spec is plan.target or spec.numeric is None:
            return column
        values, counts = column.numbers(weights)
        whole, cutpoints = whole_range(values), spec.numeric.cutpoints
        if cutpoints is None and plan.is_whole:
            cutpoints = exact_cutpoints(values, counts, plan.rule(spec.numeric))
        if cutpoints is not None and column.labels is None:
            column = Packed(bin_codes(values, cutpoints), [*cutpoints, np.inf])
        return replace(column, cutpoints=cutpoints, whole=whole)

    columns = [(plan.target, response_values(plan.response, frame, keep))]
    columns += [(spec, frame[spec.name]) for spec in plan.predictors]
    response, *predictors = thread_map(packed, columns, plan.threads_for(len(frame)))
    clusters, numbering = None, {}
    if plan.request.cluster is not None:
        positions, labels = factorize(frame[plan.request.cluster][keep])
        clusters = pd.util.hash_array(np.array(list(map(str, labels)), object))[positions]
    for at, (spec, series) in enumerate(columns[1:] if plan.allows_for_time else ()):
        if spec.numeric is not None and (found := Numbering.of(series)) is not None:
            numbering[at] = found
    return Part(sample, weights, response, predictors, clusters, numbering)


def _pack(series: pd.Series, numeric: Variable | None, weights: Floats | None) -> Packed:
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
