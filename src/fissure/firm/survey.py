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
from fissure.data.types import ColumnType, Label, Nominal, Ordinal, Variable, as_label
from fissure.errors import DataError
from fissure.firm.columns import Packed, as_floats, pack, with_cutpoints, write_categories
from fissure.firm.sources import Source
from fissure.firm.tables import Block, n_categories
from fissure.runtime.arrays import Bools, Floats
from fissure.runtime.threads import thread_map

_RUN_BITS = 20  # one pass makes about 2^20 runs at most, over all columns
_RESPONSE_RANGE = 1e140  # squares of anything larger, or of its inverse, leave the floats
_THREADED_ROWS = 20_000


class Reading(NamedTuple):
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
    target: Reading
    may_be_binary: bool  # whether a numeric response with two values is nominal after all
    predictors: tuple[Reading, ...]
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
class Survey:
    """What the whole table turned out to hold."""

    sample: Sample
    target: Variable
    variables: tuple[Variable, ...]
    moments: Moments


class _Findings(NamedTuple):
    """What some parts show of one column."""

    labels: frozenset[Label] = frozenset()  # of a numeric response, no more than three
    order: tuple[Label, ...] = ()
    runs: Runs | None = None
    cutpoints: tuple[float, ...] | None = None


class _Census(NamedTuple):
    sample: Sample
    moments: Moments
    columns: list[_Findings]  # the response comes first


def select_rows(
    frame: pd.DataFrame, response: Response, weights: str | None, types: Mapping[str, ColumnType]
) -> tuple[Bools, Sample, Floats | None]:
    """Return which rows have a response and a weight, the account of them, and their weights."""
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

    def packed(item: tuple[Reading, pd.Series]) -> Packed:
        reading, series = item
        column = pack(series[keep] if sample.dropped else series, reading.numeric, weights)
        numeric = None if reading is plan.target else reading.numeric
        if numeric is None or (numeric.cutpoints is None and not plan.is_whole):
            return column
        return with_cutpoints(column, numeric.cutpoints, weights, plan.n_bins)

    columns = [(plan.target, response_values(plan.response, frame, keep))]
    columns += [(reading, frame[reading.name]) for reading in plan.predictors]
    response, *predictors = thread_map(packed, columns, _threads(plan, len(frame)))
    return Part(sample, weights, response, predictors)


def response_values(response: Response, frame: pd.DataFrame, keep: Bools) -> pd.Series:
    """Evaluate the left side in every row, without failing on those that are not kept."""
    inputs = frame[response.columns]
    is_plain = response.expressions[0].strip("`") in response.columns
    if not (is_plain or keep.all()):
        inputs = inputs.where(np.broadcast_to(keep[:, None], inputs.shape))
    return evaluate(response.expressions[0], inputs)


def survey_parts(plan: Plan, parts: Source) -> Survey:
    """Learn the variables from packed parts."""
    census = parts.reduce(partial(_census, plan), partial(_add_censuses, plan))
    require_rows(census.sample)
    response, *findings = census.columns
    runs = {at: found.runs for at, found in enumerate(findings) if found.runs is not None}
    for at, cutpoints in _settle_cutpoints(plan, parts, runs).items():
        findings[at] = _Findings(cutpoints=cutpoints)
    variables = tuple(map(_variable, plan.predictors, findings))
    for variable in variables:
        limits.LEVELS.check(n_categories(variable) - 1, f"Column {variable.name!r}")
    return Survey(
        sample=replace(census.sample, notes=plan.notes),
        target=_target(plan, response),
        variables=variables,
        moments=census.moments,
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


def _census(plan: Plan, part: Part) -> _Census:
    def findings(reading: Reading, column: Packed) -> _Findings:
        if reading.numeric is None:
            return _Findings(frozenset(column.found()), column.order)
        if column.cutpoints is not None:
            return _Findings(cutpoints=column.cutpoints)
        return _Findings(runs=binning.first_runs(*column.numbers(part.weights)))

    moments = Moments(part.sample.n_used if part.weights is None else float(part.weights.sum()))
    limits.CASES.check(moments.size, "The table")
    response = _Findings()
    if plan.target.numeric is None:
        response = findings(plan.target, part.response)
    elif moments.size:
        response, moments = _describe_numbers(plan.target.name, part, moments.size)
    columns = [response, *map(findings, plan.predictors, part.predictors)]
    return _Census(part.sample, moments, columns)


def _describe_numbers(name: str, part: Part, size: float) -> tuple[_Findings, Moments]:
    values, weights = part.response.numbers(part.weights)
    values = values.astype(np.float64, copy=False)
    low, high = values.min(), values.max()
    if max(-low, high) > _RESPONSE_RANGE or 0 < high - low < 1 / _RESPONSE_RANGE:
        raise DataError(
            f"The response {name!r} runs from {low:g} to {high:g}, and its squares are beyond "
            "floating-point numbers. Rescale it."
        )
    another = values[((values != low) & (values != high)).argmax()]
    mean = float(np.average(values, weights=weights))
    squares = size * float(np.average((values - mean) ** 2, weights=weights))
    return _Findings(frozenset(map(as_label, (low, high, another)))), Moments(size, mean, squares)


def _add_censuses(plan: Plan, a: _Census, b: _Census) -> _Census:
    sample = Sample(
        n_rows=a.sample.n_rows + b.sample.n_rows,
        n_used=a.sample.n_used + b.sample.n_used,
        dropped=dict(Counter(a.sample.dropped) + Counter(b.sample.dropped)),
    )
    size, gap = a.moments.size + b.moments.size, b.moments.mean - a.moments.mean
    share = b.moments.size / size if size else 0.0
    squares = a.moments.squares + b.moments.squares + gap * gap * a.moments.size * share
    columns = list(map(_add_findings, (plan.target, *plan.predictors), a.columns, b.columns))
    return _Census(sample, Moments(size, a.moments.mean + gap * share, squares), columns)


def _add_findings(reading: Reading, a: _Findings, b: _Findings) -> _Findings:
    labels = a.labels | b.labels
    if reading.numeric is not None:
        labels = frozenset(sorted(labels)[:3])
    limits.LEVELS.check(len(labels), f"Column {reading.name!r}")
    return _Findings(
        labels,
        _joined_order(reading.name, a.order, b.order),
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


def _settle_cutpoints(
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


def _variable(reading: Reading, found: _Findings) -> Variable:
    kind = reading.kind
    if isinstance(kind, Variable):
        return replace(kind, cutpoints=found.cutpoints)
    if isinstance(kind, Ordinal) and kind.levels is None and found.order:
        kind = Ordinal(found.order, kind.floating)
    return categorical_variable(reading.name, sorted(found.labels, key=str), kind)


def _target(plan: Plan, found: _Findings) -> Variable:
    is_binary = plan.may_be_binary and len(found.labels) == 2
    target = _variable(Reading(plan.target.name, Nominal()) if is_binary else plan.target, found)
    limits.CLASSES.check(len(target.levels), f"The response {target.name!r}")
    return target
