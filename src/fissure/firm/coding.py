"""Learn the levels, cutpoints and response from all the parts of a table, and encode the parts."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from fissure import limits
from fissure.data import binning
from fissure.data.binning import Runs
from fissure.data.encoding import categorical_variable
from fissure.data.expression import evaluate
from fissure.data.formula import Response
from fissure.data.sample import Sample, missing_rows, read_weights, require_rows, unmarked_rows
from fissure.data.sources import Source
from fissure.data.types import ColumnType, Label, Nominal, Ordinal, Variable, as_label
from fissure.errors import DataError
from fissure.firm.columns import Packed, as_floats, pack, with_cutpoints, write_categories
from fissure.firm.tables import Block, n_categories
from fissure.runtime.arrays import Bools, Floats
from fissure.runtime.threads import thread_map

_RUN_BITS = 20  # one pass makes about 2^20 runs at most, over all columns
_RESPONSE_RANGE = 1e140  # squares of anything larger, or of its inverse, leave the floats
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
    predictors: tuple[ColumnSpec, ...]
    weights: str | None
    types: Mapping[str, ColumnType]
    n_bins: int
    is_whole: bool  # whether the table has one part
    n_threads: int
    notes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Part:
    """The usable rows of one part, packed."""

    sample: Sample
    weights: Floats | None
    response: Packed
    predictors: list[Packed]


class Moments(NamedTuple):
    """The size of a table and, for a numeric response, its mean and sum of squares."""

    size: float
    mean: float = 0.0
    squares: float = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Coding:
    """The variables of the whole table, by which each part is encoded, and its size."""

    sample: Sample
    target: Variable
    variables: tuple[Variable, ...]
    moments: Moments


class _ColumnSummary(NamedTuple):
    """What some parts show of one column."""

    labels: frozenset[Label] = frozenset()  # of a numeric response, no more than three
    order: tuple[Label, ...] = ()
    runs: Runs | None = None
    cutpoints: tuple[float, ...] | None = None


class _PartSummary(NamedTuple):
    sample: Sample
    moments: Moments
    columns: list[_ColumnSummary]  # the response comes first


def select_rows(
    frame: pd.DataFrame, response: Response, weights: str | None, types: Mapping[str, ColumnType]
) -> tuple[Bools, Sample, Floats | None]:
    """Return which rows have a response and a weight, their counts, and their weights."""
    reasons = missing_rows(frame, response.columns, types)
    if weights is None:
        return *unmarked_rows(len(frame), reasons), None
    counts = read_weights(frame[weights])
    reasons |= {f"missing {weights}": np.isnan(counts), "zero weight": counts == 0}
    keep, sample = unmarked_rows(len(frame), reasons)
    return keep, sample, counts[keep]


def pack_part(plan: Plan, frame: pd.DataFrame) -> Part:
    """Drop the rows that cannot be used, and pack the columns."""
    keep, sample, weights = select_rows(frame, plan.response, plan.weights, plan.types)

    def packed(item: tuple[ColumnSpec, pd.Series]) -> Packed:
        spec, series = item
        column = pack(series[keep] if sample.dropped else series, spec.numeric, weights)
        numeric = None if spec is plan.target else spec.numeric
        if numeric is None or (numeric.cutpoints is None and not plan.is_whole):
            return column
        return with_cutpoints(column, numeric.cutpoints, weights, plan.n_bins)

    columns = [(plan.target, response_values(plan.response, frame, keep))]
    columns += [(spec, frame[spec.name]) for spec in plan.predictors]
    response, *predictors = thread_map(packed, columns, _threads(plan, len(frame)))
    return Part(sample, weights, response, predictors)


def response_values(response: Response, frame: pd.DataFrame, keep: Bools) -> pd.Series:
    """Evaluate the left side in every row, without failing on those that are not kept."""
    inputs = frame[response.columns]
    is_plain = response.expressions[0].strip("`") in response.columns
    if not (is_plain or keep.all()):
        inputs = inputs.where(np.broadcast_to(keep[:, None], inputs.shape))
    return evaluate(response.expressions[0], inputs)


def learn_coding(plan: Plan, parts: Source) -> Coding:
    """Learn the variables from packed parts."""
    summary = parts.reduce(partial(_summarise, plan), partial(_add_summaries, plan))
    require_rows(summary.sample)
    response, *columns = summary.columns
    runs = {at: found.runs for at, found in enumerate(columns) if found.runs is not None}
    for at, cutpoints in _refine_cutpoints(plan, parts, runs).items():
        columns[at] = _ColumnSummary(cutpoints=cutpoints)
    variables = tuple(map(_variable, plan.predictors, columns))
    for variable in variables:
        limits.LEVELS.check(n_categories(variable) - 1, f"Column {variable.name!r}")
    return Coding(
        sample=replace(summary.sample, notes=plan.notes),
        target=_target(plan, response),
        variables=variables,
        moments=summary.moments,
    )


def encode_part(plan: Plan, target: Variable, variables: tuple[Variable, ...], part: Part) -> Block:
    """Translate a packed part into the categories of the whole table."""
    n_rows = part.sample.n_used
    is_small = max(map(n_categories, variables)) <= 256
    codes = np.empty((len(variables), n_rows), np.uint8 if is_small else np.uint16)
    thread_map(
        lambda at: write_categories(part.predictors[at], variables[at], codes[at]),
        range(len(variables)),
        _threads(plan, n_rows),
    )
    if target.kind == "numeric":
        return Block(codes, as_floats(part.response), part.weights)
    classes = np.empty(n_rows, np.uint16)
    if part.response.labels is None:
        classes[:] = (part.response.values == target.levels[1]) + 1
    else:
        write_categories(part.response, target, classes)
    return Block(codes, classes, part.weights)


def _threads(plan: Plan, n_rows: int) -> int:
    return plan.n_threads if n_rows >= _THREADED_ROWS else 1


def _summarise(plan: Plan, part: Part) -> _PartSummary:
    def summarise(spec: ColumnSpec, column: Packed) -> _ColumnSummary:
        if spec.numeric is None:
            return _ColumnSummary(frozenset(column.found()), column.order)
        if column.cutpoints is not None:
            return _ColumnSummary(cutpoints=column.cutpoints)
        return _ColumnSummary(runs=binning.first_runs(*column.numbers(part.weights)))

    moments = Moments(part.sample.n_used if part.weights is None else float(part.weights.sum()))
    limits.CASES.check(moments.size, "The table")
    response = _ColumnSummary()
    if plan.target.numeric is None:
        response = summarise(plan.target, part.response)
    elif moments.size:
        response, moments = _describe_numbers(plan.target.name, part)
    columns = [response, *map(summarise, plan.predictors, part.predictors)]
    return _PartSummary(part.sample, moments, columns)


def moments_of(values: Floats, weights: Floats | None) -> Moments:
    """Return the moments of a numeric response, summed about the mean to avoid cancellation."""
    if weights is None:
        mean = float(values.sum()) / values.size
        return Moments(values.size, mean, float(((values - mean) ** 2).sum()))
    size = float(weights.sum())
    mean = float(weights @ values) / size
    return Moments(size, mean, float(weights @ (values - mean) ** 2))


def _describe_numbers(name: str, part: Part) -> tuple[_ColumnSummary, Moments]:
    values, weights = part.response.numbers(part.weights)
    values = values.astype(np.float64, copy=False)
    low, high = values.min(), values.max()
    if max(-low, high) > _RESPONSE_RANGE or 0 < high - low < 1 / _RESPONSE_RANGE:
        raise DataError(
            f"The response {name!r} runs from {low:g} to {high:g}, and its squares are beyond "
            "floating-point numbers. Rescale it."
        )
    another = values[((values != low) & (values != high)).argmax()]
    labels = frozenset(map(as_label, (low, high, another)))
    return _ColumnSummary(labels), moments_of(values, weights)


def _add_summaries(plan: Plan, a: _PartSummary, b: _PartSummary) -> _PartSummary:
    sample = Sample(
        n_rows=a.sample.n_rows + b.sample.n_rows,
        n_used=a.sample.n_used + b.sample.n_used,
        dropped=dict(Counter(a.sample.dropped) + Counter(b.sample.dropped)),
    )
    # The pairwise update of Chan, Golub and LeVeque (1983).
    size, gap = a.moments.size + b.moments.size, b.moments.mean - a.moments.mean
    share = b.moments.size / size if size else 0.0
    squares = a.moments.squares + b.moments.squares + gap * gap * a.moments.size * share
    columns = list(map(_add_columns, (plan.target, *plan.predictors), a.columns, b.columns))
    return _PartSummary(sample, Moments(size, a.moments.mean + gap * share, squares), columns)


def _add_columns(spec: ColumnSpec, a: _ColumnSummary, b: _ColumnSummary) -> _ColumnSummary:
    labels = a.labels | b.labels
    if spec.numeric is not None:
        labels = frozenset(sorted(labels)[:3])
    limits.LEVELS.check(len(labels), f"Column {spec.name!r}")
    return _ColumnSummary(
        labels,
        _joined_order(spec.name, a.order, b.order),
        None if a.runs is None or b.runs is None else binning.add_runs(a.runs, b.runs),
        a.cutpoints,
    )


def _joined_order(name: str, a: tuple[Label, ...], b: tuple[Label, ...]) -> tuple[Label, ...]:
    shorter, longer = sorted((a, b), key=len)
    listed = set(shorter)
    if tuple(label for label in longer if label in listed) != shorter:
        raise DataError(
            f"The parts of the table list the ordered levels of column {name!r} differently. "
            "Declare them with fs.Ordinal([...])."
        )
    return longer


def _refine_cutpoints(
    plan: Plan, parts: Source, runs: dict[int, Runs]
) -> dict[int, tuple[float, ...]]:
    """Pass over the parts until the cutpoints of every column are exact."""
    while True:
        wanted = {at: binning.open_runs(column, plan.n_bins) for at, column in runs.items()}
        wanted = {at: column for at, column in wanted.items() if column.ids.size}
        if not wanted:
            return {at: binning.cutpoints_of(column, plan.n_bins) for at, column in runs.items()}
        n_open = sum(column.ids.size for column in wanted.values())
        bits = min(max(_RUN_BITS - math.ceil(math.log2(n_open)), 4), 12)
        for at, finer in parts.reduce(partial(_finer_runs, wanted, bits), _add_runs).items():
            runs[at] = binning.replace_runs(runs[at], wanted[at], finer)


def _finer_runs(wanted: dict[int, Runs], bits: int, part: Part) -> dict[int, Runs]:
    return {
        at: binning.finer_runs(*part.predictors[at].numbers(part.weights), runs, bits)
        for at, runs in wanted.items()
    }


def _add_runs(a: dict[int, Runs], b: dict[int, Runs]) -> dict[int, Runs]:
    return {at: binning.add_runs(a[at], b[at]) for at in a}


def _variable(spec: ColumnSpec, found: _ColumnSummary) -> Variable:
    kind = spec.kind
    if isinstance(kind, Variable):
        return replace(kind, cutpoints=found.cutpoints)
    if isinstance(kind, Ordinal) and kind.levels is None and found.order:
        kind = Ordinal(found.order, kind.floating)
    return categorical_variable(spec.name, sorted(found.labels, key=str), kind)


def _target(plan: Plan, found: _ColumnSummary) -> Variable:
    is_binary = plan.may_be_binary and len(found.labels) == 2
    target = _variable(ColumnSpec(plan.target.name, Nominal()) if is_binary else plan.target, found)
    limits.CLASSES.check(len(target.levels), f"The response {target.name!r}")
    return target
