"""Learn the levels, cutpoints and response from all the parts of a table, and encode the parts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fissure import limits
from fissure.data import binning
from fissure.data.binning import Runs
from fissure.data.encoding import categorical_variable, whole_bounds
from fissure.data.sample import Numbering, Sample, require_rows
from fissure.data.sources import Source
from fissure.data.types import Label, Nominal, Ordinal, Variable, as_label
from fissure.errors import DataError
from fissure.firm.analyser import Design
from fissure.firm.packing import Packed, Part
from fissure.firm.plan import ColumnSpec, Plan
from fissure.firm.tables import Block, n_categories
from fissure.inference.dependence import FEWEST_TIMES
from fissure.inference.weights import WeightSummary, weight_sentence, weight_type_of
from fissure.runtime.arrays import Array, Floats
from fissure.runtime.threads import thread_map

_RUN_BITS = 20  # one pass makes about 2^20 runs at most, over all columns
_RESPONSE_RANGE = 1e140  # squares of anything larger, or of its inverse, leave the floats
_MOST_CODES, _LARGEST_CODE = 5, 99


class Moments(NamedTuple):
    """The size of a table and, for a numeric response, its mean and sum of squares."""

    size: float
    mean: float = 0.0
    squares: float = 0.0

    def plus(self, other: "Moments") -> "Moments":
        """Join two parts, by the pairwise update of Chan, Golub and LeVeque (1983)."""
        size, gap = self.size + other.size, other.mean - self.mean
        share = other.size / size if size else 0.0
        squares = self.squares + other.squares + gap * gap * self.size * share
        return Moments(size, self.mean + gap * share, squares)


@dataclass(frozen=True, slots=True, kw_only=True)
class Coding:
    """The variables of the whole table, by which each part is encoded, and its size."""

    sample: Sample
    target: Variable
    variables: tuple[Variable, ...]
    moments: Moments  # sampling weights are scaled to add up to the number of rows
    design: Design
    weight_scale: float  # which does that
    clusters: Array | None  # their hashes, in order
    codes: tuple[float, ...]  # see `Analyser`


class _ColumnSummary(NamedTuple):
    """What some parts show of one column."""

    labels: frozenset[Label] = frozenset()  # of a numeric response, a few at most
    order: tuple[Label, ...] = ()
    runs: Runs | None = None
    cutpoints: tuple[float, ...] | None = None
    whole: tuple[float, float] | None = None


class _PartSummary(NamedTuple):
    sample: Sample
    moments: Moments
    columns: list[_ColumnSummary]  # the response comes first
    weights: WeightSummary
    clusters: Array | None
    numbering: dict[int, Numbering]


def learn_coding(plan: Plan, parts: Source, pick: Callable[[Any], Part] | None = None) -> Coding:
    """Learn the variables from packed parts, or from those that `pick` finds in larger ones."""
    request = plan.request

    def reduce(function: Callable[[Part], Any], add: Callable[[Any, Any], Any]) -> Any:
        return parts.reduce(lambda part: function(pick(part) if pick else part), add)

    summary = reduce(partial(_summarise, plan), partial(_add_summaries, plan))
    require_rows(summary.sample)
    response, *columns = summary.columns
    runs = {at: found.runs for at, found in enumerate(columns) if found.runs is not None}
    for at, cutpoints in _refine_cutpoints(plan, reduce, runs).items():
        columns[at] = columns[at]._replace(cutpoints=cutpoints)
    variables = tuple(map(_variable, plan.predictors, columns))
    for variable in variables:
        limits.LEVELS.check(n_categories(variable) - 1, f"Column {variable.name!r}")
    target, notes, moments = _target(plan, response), list(plan.notes), summary.moments
    is_sampling, scale = False, 1.0
    if request.weights is not None:
        declared = request.weight_type or (None if request.rules == "calibrated" else "frequency")
        weight_type = weight_type_of(summary.weights, declared, request.weights)
        notes.append(weight_sentence(request.weights, weight_type))
        if is_sampling := weight_type == "sampling":
            scale = summary.sample.n_used / moments.size
            moments = Moments(summary.sample.n_used, moments.mean, moments.squares * scale)
    limits.CASES.check(moments.size, "The table")
    may_be_codes = request.options.calibrate and (plan.may_be_binary or request.has_codes)
    codes = _codes(response.labels) if may_be_codes and target.kind == "numeric" else ()
    if codes:
        notes.append(
            f"The response's values {', '.join(f'{code:.0f}' for code in codes)} may be codes, so "
            "it was tested as classes too. Declare it numeric, ordinal or nominal to choose."
        )
    n_clusters = 0 if summary.clusters is None else summary.clusters.size
    if n_clusters == 1:
        raise DataError(
            f"Column {request.cluster!r} puts all the rows in one cluster. Leave cluster out."
        )
    times = [
        at
        for at, variable in enumerate(variables if plan.allows_for_time else ())
        if (variable.is_date or (at in summary.numbering and summary.numbering[at].is_time))
        and n_categories(variable) > FEWEST_TIMES
    ]
    return Coding(
        sample=replace(summary.sample, notes=tuple(notes)),
        target=target,
        variables=variables,
        moments=moments,
        design=Design(is_sampling, n_clusters, times[0] if times else None),
        weight_scale=scale,
        clusters=summary.clusters,
        codes=codes,
    )


def _codes(labels: frozenset[Label]) -> tuple[float, ...]:
    are_small = all(isinstance(v, int) and abs(v) <= _LARGEST_CODE for v in labels)
    return tuple(sorted(map(float, labels))) if are_small and 2 < len(labels) <= _MOST_CODES else ()


def encode_part(plan: Plan, coding: Coding, part: Part) -> Block:
    """Translate a packed part into the categories of the whole table."""
    target, variables = coding.target, coding.variables
    n_rows, weights = part.sample.n_used, part.weights
    if weights is not None and coding.design.is_sampling:
        weights = weights * coding.weight_scale
    clusters = None
    if coding.clusters is not None and part.clusters is not None:
        clusters = coding.clusters.searchsorted(part.clusters).astype(np.uint32)
    is_small = max(map(n_categories, variables)) <= 256
    codes = np.empty((len(variables), n_rows), np.uint8 if is_small else np.uint16)
    thread_map(
        lambda at: part.predictors[at].write(variables[at], codes[at]),
        range(len(variables)),
        plan.threads_for(n_rows),
    )
    if target.kind == "numeric":
        return Block(codes, part.response.floats(), weights, clusters)
    classes = np.empty(n_rows, np.uint16)
    if part.response.labels is None:
        classes[:] = (part.response.values == target.levels[1]) + 1
    else:
        part.response.write(target, classes)
    return Block(codes, classes, weights, clusters)


def _summarise(plan: Plan, part: Part) -> _PartSummary:
    def summarise(spec: ColumnSpec, column: Packed) -> _ColumnSummary:
        if spec.numeric is None:
            return _ColumnSummary(column.found(), column.order)
        if column.cutpoints is not None:
            return _ColumnSummary(cutpoints=column.cutpoints, whole=column.whole)
        runs = binning.first_runs(*column.numbers(part.weights))
        return _ColumnSummary(runs=runs, whole=column.whole)

    moments = Moments(part.sample.n_used if part.weights is None else float(part.weights.sum()))
    response = _ColumnSummary()
    if plan.target.numeric is None:
        response = summarise(plan.target, part.response)
    elif moments.size:
        response, moments = _describe_numbers(plan.target.name, part)
    columns = [response, *map(summarise, plan.predictors, part.predictors)]
    weights = WeightSummary() if part.weights is None else WeightSummary.of(part.weights)
    clusters = None if part.clusters is None else np.unique(part.clusters)
    return _PartSummary(part.sample, moments, columns, weights, clusters, part.numbering)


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
    if part.response.labels is not None:  # small whole numbers, each listed once
        labels = frozenset(map(as_label, values[: _MOST_CODES + 1]))
    elif len(labels) > 2:
        labels |= {-math.inf}  # stands for values that were not listed, and are no codes
    return _ColumnSummary(labels), moments_of(values, weights)


def _add_summaries(plan: Plan, a: _PartSummary, b: _PartSummary) -> _PartSummary:
    columns = list(map(_add_columns, (plan.target, *plan.predictors), a.columns, b.columns))
    return _PartSummary(
        a.sample.plus(b.sample),
        a.moments.plus(b.moments),
        columns,
        a.weights.plus(b.weights),
        None if a.clusters is None or b.clusters is None else np.union1d(a.clusters, b.clusters),
        {at: own.plus(b.numbering[at]) for at, own in a.numbering.items() if at in b.numbering},
    )


def _add_columns(spec: ColumnSpec, a: _ColumnSummary, b: _ColumnSummary) -> _ColumnSummary:
    labels = a.labels | b.labels
    if spec.numeric is not None:
        labels = frozenset(sorted(labels)[: _MOST_CODES + 1])
    limits.LEVELS.check(len(labels), f"Column {spec.name!r}")
    return _ColumnSummary(
        labels,
        _joined_order(spec.name, a.order, b.order),
        None if a.runs is None or b.runs is None else binning.add_runs(a.runs, b.runs),
        a.cutpoints,
        a.whole and b.whole and (min(a.whole[0], b.whole[0]), max(a.whole[1], b.whole[1])),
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
    plan: Plan, reduce: Callable[..., Any], runs: dict[int, Runs]
) -> dict[int, tuple[float, ...]]:
    """Pass over the parts until the cutpoints of every column are exact."""
    rules = {at: plan.rule(v) for at in runs if (v := plan.predictors[at].numeric) is not None}
    while True:
        wanted = {at: binning.open_runs(column, rules[at]) for at, column in runs.items()}
        wanted = {at: column for at, column in wanted.items() if column.ids.size}
        if not wanted:
            break
        n_open = sum(column.ids.size for column in wanted.values())
        bits = min(max(_RUN_BITS - math.ceil(math.log2(n_open)), 4), 12)
        finer = _by_column(reduce, partial(binning.finer_runs, bits=bits), binning.add_runs, wanted)
        runs |= {at: binning.replace_runs(runs[at], wanted[at], finer[at]) for at in wanted}
    cuts = {at: binning.first_cuts(r.high, r.weight.cumsum(), rules[at]) for at, r in runs.items()}
    found = {at: tuple(own.tolist()) for at, own in cuts.items()}
    if fine := {at: own for at, own in cuts.items() if rules[at].is_fine}:
        gaps = _by_column(reduce, lambda x, _, own: binning.gaps_at(x, own), np.minimum, fine)
        found |= {at: binning.cuts_within(gaps[at], rules[at]) for at in fine}
    return found


def _by_column(
    reduce: Callable[..., Any],
    find: Callable[..., Any],
    add: Callable[..., Any],
    given: dict[int, Any],
) -> dict[int, Any]:
    """Add up `find(values, weights, given[at])` over the parts, for some numeric predictors."""

    def in_part(part: Part) -> dict[int, Any]:
        return {at: find(*part.predictors[at].numbers(part.weights), given[at]) for at in given}

    return reduce(in_part, lambda a, b: {at: add(a[at], b[at]) for at in a})


def _variable(spec: ColumnSpec, found: _ColumnSummary) -> Variable:
    kind = spec.kind
    if isinstance(kind, Variable):
        return replace(kind, cutpoints=found.cutpoints, whole=whole_bounds(found.whole))
    if isinstance(kind, Ordinal) and kind.levels is None and found.order:
        kind = Ordinal(found.order, kind.floating)
    return categorical_variable(spec.name, sorted(found.labels, key=str), kind)


def _target(plan: Plan, found: _ColumnSummary) -> Variable:
    is_binary = plan.may_be_binary and len(found.labels) == 2
    target = _variable(ColumnSpec(plan.target.name, Nominal()) if is_binary else plan.target, found)
    limits.CLASSES.check(len(target.levels), f"The response {target.name!r}")
    return target
