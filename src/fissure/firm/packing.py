"""Take the usable rows from each part of a table, and pack their columns."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fissure.data import binning
from fissure.data.encoding import factorize, whole_range
from fissure.data.expression import evaluate
from fissure.data.formula import Response
from fissure.data.sample import Sample, missing_rows, read_weights, unmarked_rows
from fissure.data.types import ColumnType, Nominal, Ordinal, Variable
from fissure.firm.columns import Packed, pack, with_cutpoints
from fissure.inference.weights import WeightType
from fissure.runtime.arrays import Array, Bools, Floats
from fissure.runtime.threads import thread_map

_THREADED_ROWS = 20_000


class ColumnSpec(NamedTuple):
    """How to read a column: as a numeric variable, or as categories of some kind."""

    name: str
    kind: Variable | Nominal | Ordinal

    @property
    def numeric(self) -> Variable | None:
        """The variable, if the column is numeric."""
        return self.kind if isinstance(self.kind, Variable) else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """What to take from each part of a table."""

    response: Response
    target: ColumnSpec
    may_be_binary: bool  # whether a numeric response with two values is nominal after all
    may_be_codes: bool  # whether one with a few whole values is tested as classes too
    predictors: tuple[ColumnSpec, ...]
    weights: str | None
    weight_type: WeightType | None
    cluster: str | None
    drops_empty_rows: bool  # in which every predictor is missing
    allows_for_time: bool
    refined: frozenset[str]  # the predictors that get fine bins
    types: Mapping[str, ColumnType]
    n_bins: int
    is_whole: bool  # whether the table has one part
    n_threads: int
    notes: tuple[str, ...]

    def rule(self, predictor: Variable) -> binning.Rule:
        """Return how to cut a numeric predictor."""
        return binning.Rule(self.n_bins, predictor.name in self.refined, predictor.is_date)

    def threads_for(self, n_rows: int) -> int:
        """Return how many threads a part of this size is worth."""
        return self.n_threads if n_rows >= _THREADED_ROWS else 1

    def select(self, frame: pd.DataFrame) -> tuple[Bools, Sample, Floats | None]:
        """See `select_rows`."""
        reasons = missing_rows(frame, [self.cluster] if self.cluster else [], {})
        if self.drops_empty_rows:
            absent = missing_rows(frame, (spec.name for spec in self.predictors), self.types)
            reasons["every predictor missing"] = functools.reduce(np.logical_and, absent.values())
        return select_rows(frame, self.response, self.weights, self.types, reasons)


class Numbering(NamedTuple):
    """Whole numbers that repeat in no part."""

    size: int
    low: int
    high: int
    step: int  # the greatest common divisor of their differences

    def plus(self, other: "Numbering") -> "Numbering":
        if not (self.size and other.size):
            return self if self.size else other
        step = math.gcd(self.step, other.step, self.low - other.low)
        return Numbering(
            self.size + other.size, min(self.low, other.low), max(self.high, other.high), step
        )

    @property
    def is_time(self) -> bool:
        """Whether they take most of their steps, or are dates written as yyyymmdd."""
        n_steps = (self.high - self.low) // max(self.step, 1) + 1
        is_dated = 1800_01_01 <= self.low <= self.high <= 2199_12_31 and n_steps <= 1e4 * self.size
        return self.size <= n_steps and (n_steps <= 2 * self.size or is_dated)


def _numbering(series: pd.Series) -> Numbering | None:
    if series.dtype.kind not in "iuf":
        return None
    for part in (series.array[:64], series.array[:1000], series.array):  # a repeat shows early
        values = np.sort(part.to_numpy(np.float64, na_value=np.nan))
        if (
            not ((values == np.rint(values)) & (abs(values) < 2**62)).all()
            or not np.diff(values).all()
        ):
            return None
    if not values.size:
        return Numbering(0, 0, 0, 0)
    step = np.gcd.reduce(np.diff(values.astype(np.int64)))
    return Numbering(values.size, int(values[0]), int(values[-1]), int(step))


@dataclass(frozen=True, slots=True)
class Part:
    """The usable rows of one part, packed."""

    sample: Sample
    weights: Floats | None
    response: Packed
    predictors: list[Packed]
    clusters: Array | None  # a hash of each row's label, which is the same in every part
    numbering: dict[int, Numbering]  # by predictor


def select_rows(
    frame: pd.DataFrame,
    response: Response,
    weights: str | None,
    types: Mapping[str, ColumnType],
    others: Mapping[str, Bools] | None = None,
) -> tuple[Bools, Sample, Floats | None]:
    """Return which rows have a response and a weight, their counts, and their weights."""
    reasons = missing_rows(frame, response.columns, types) | dict(others or {})
    if weights is None:
        return *unmarked_rows(len(frame), reasons), None
    counts = read_weights(frame[weights])
    reasons |= {f"missing {weights}": np.isnan(counts), "zero weight": counts == 0}
    keep, sample = unmarked_rows(len(frame), reasons)
    return keep, sample, counts[keep]


def pack_part(plan: Plan, frame: pd.DataFrame) -> Part:
    """Drop the rows that cannot be used, and pack the columns."""
    keep, sample, weights = plan.select(frame)

    def packed(item: tuple[ColumnSpec, pd.Series]) -> Packed:
        spec, series = item
        column = pack(series[keep] if sample.dropped else series, spec.numeric, weights)
        numeric = None if spec is plan.target else spec.numeric
        if numeric is not None:
            column = replace(column, whole=whole_range(column.numbers(weights)[0]))
        if numeric is None or (numeric.cutpoints is None and not plan.is_whole):
            return column
        return with_cutpoints(column, numeric.cutpoints, weights, plan.rule(numeric))

    columns = [(plan.target, response_values(plan.response, frame, keep))]
    columns += [(spec, frame[spec.name]) for spec in plan.predictors]
    response, *predictors = thread_map(packed, columns, plan.threads_for(len(frame)))
    clusters, numbering = None, {}
    if plan.cluster is not None:
        positions, labels = factorize(frame[plan.cluster][keep])
        clusters = pd.util.hash_array(np.array(list(map(str, labels)), object))[positions]
    for at, (spec, series) in enumerate(columns[1:] if plan.allows_for_time else ()):
        if spec.numeric is not None and (found := _numbering(series)) is not None:
            numbering[at] = found
    return Part(sample, weights, response, predictors, clusters, numbering)


def response_values(response: Response, frame: pd.DataFrame, keep: Bools) -> pd.Series:
    """Evaluate the left side in every row, without failing on those that are not kept."""
    inputs = frame[response.columns]
    is_plain = response.expressions[0].strip("`") in response.columns
    if not (is_plain or keep.all()):
        inputs = inputs.where(np.broadcast_to(keep[:, None], inputs.shape))
    return evaluate(response.expressions[0], inputs)
