"""From a call of `firm_tree` and its data to the tree's record."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fissure.data.encoding import infer_type, numeric_variable
from fissure.data.expression import column_of
from fissure.data.formula import Formula, parse_formula
from fissure.data.jobs import PLANNING_ROWS, Job, run_on_file, run_on_partitions
from fissure.data.sample import without_identifiers
from fissure.data.sources import Memory, Source
from fissure.data.table import declared_types, require_columns
from fissure.data.types import (
    ColumnType,
    Label,
    Nominal,
    Numeric,
    Ordinal,
    Types,
    Variable,
    as_label,
)
from fissure.errors import FormulaError, OptionError, listing, suggestion
from fissure.firm.analyser import Analyser
from fissure.firm.builder import TreeBuilder
from fissure.firm.coding import Coding, encode_part, learn_coding
from fissure.firm.estimates import with_design_variances, with_priors
from fissure.firm.options import FirmOptions
from fissure.firm.packing import ColumnSpec, Plan, pack_part, response_values, select_rows
from fissure.inference.weights import WeightType
from fissure.runtime.blas import one_blas_thread
from fissure.tree.pruning import limit_leaves
from fissure.tree.records import FirmRecord, Target, Training

STREAMED_BYTES = 2**25  # a file larger than this is streamed


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """Everything in a call but the data."""

    formula: str
    rules: str = "calibrated"
    options: FirmOptions = field(default_factory=FirmOptions)
    types: Types | None = None
    weights: str | None = None
    weight_type: WeightType | None = None
    cluster: str | None = None
    target: Label | None = None
    seed: int = 0
    n_threads: int = 1
    is_strict: bool = True  # False for a resample, which may lack a forced split or a costed class
    response_type: ColumnType | None = None  # keeps a resample's response of the tree's kind
    has_codes: bool = False  # and tested as classes too, if the tree's was
    may_clip: bool = True  # False for residuals, whose skewness varies where their mean does not

    def for_resamples(self, tree: FirmRecord) -> "Request":
        """Return the call that grows a tree like `tree` on other rows."""
        target = tree.target.variable
        kind: ColumnType = Numeric() if target.kind == "numeric" else Nominal()
        if target.kind == "ordinal":
            kind = Ordinal(target.levels, target.floating)
        return replace(
            self,
            is_strict=False,
            response_type=kind,
            has_codes=bool(tree.options.get("response_codes")),
            weight_type=tree.options.get("weight_type"),
        )


def grow_tree(request: Request, frame: pd.DataFrame) -> tuple[FirmRecord, Training]:
    """Grow a tree on a table in memory."""
    plan = plan_of(request, frame, is_whole=True)
    record = _grown(request, plan, Memory(pack_part(plan, frame)))
    if not record.sample.dropped:
        return record, Training(frame, np.ones(len(frame), dtype=bool))
    return record, Training(frame, plan.select(frame)[0])


def grow_streamed(
    request: Request, path: str | os.PathLike[str], read_options: Mapping[str, Any]
) -> FirmRecord:
    """Grow a tree on a file or folder, with memory that does not depend on its rows."""
    return run_on_file(partial(_job, request), path, read_options, request.n_threads)


def grow_distributed(request: Request, table: Any) -> FirmRecord:
    """Grow a tree on a Dask DataFrame."""
    return run_on_partitions(partial(_job, request, n_threads=1), table)


def tree_job(request: Request, head: pd.DataFrame, n_threads: int) -> Job[FirmRecord]:
    """Return the job that grows a tree on a table's parts, each packed by `n_threads`."""
    return _job(request, head, n_threads)


def _job(request: Request, head: pd.DataFrame, n_threads: int | None = None) -> Job[FirmRecord]:
    plan = plan_of(replace(request, n_threads=n_threads or request.n_threads), head, is_whole=False)
    return Job(_columns(plan), partial(pack_part, plan), partial(_grown, request, plan))


def _columns(plan: Plan) -> list[str]:
    names = [*plan.response.columns, *(predictor.name for predictor in plan.predictors)]
    return list(dict.fromkeys([*names, *filter(None, (plan.weights, plan.cluster))]))


def plan_of(request: Request, frame: pd.DataFrame, *, is_whole: bool) -> Plan:
    """Read the formula and the types, from the whole table or its first rows."""
    formula = parse_formula(request.formula, frame.columns, [request.weights, request.cluster])
    options = request.options
    types = declared_types(frame, request.types)
    names, notes = _predictor_names(request, formula, frame, types)
    head = frame.iloc[:PLANNING_ROWS]
    keep = select_rows(head, formula.response, request.weights, types)[0]
    column = column_of(formula.response.expressions[0])
    response = response_values(formula.response, head, keep) if column is None else frame[column]
    declared = None if column is None else types.get(column)
    if declared is None or isinstance(request.response_type, Ordinal):
        declared = request.response_type
    target = _column_spec(response, declared, is_whole)
    predictors = tuple(_column_spec(frame[name], types.get(name), is_whole) for name in names)
    for name in options.monotone or ():
        if name not in names or isinstance(predictors[names.index(name)].kind, Nominal):
            raise OptionError(
                f"monotone names {name!r}, which is no numeric or ordinal predictor."
                f"{suggestion(name, names) * (name not in names)} Add it, or declare its order."
            )
    # Forced groups name bins by their numbers, which only bins that are cut once have.
    numbered = {name for name, groups in (options.force or {}).values() if groups is not None}
    uncut = {spec.name for spec in predictors if spec.numeric and spec.numeric.cutpoints is None}
    may_be_binary = declared is None and not (target.numeric and target.numeric.is_date)
    return Plan(
        response=formula.response,
        target=target,
        may_be_binary=may_be_binary,
        may_be_codes=options.calibrate and (may_be_binary or request.has_codes),
        predictors=predictors,
        weights=request.weights,
        weight_type=request.weight_type or (None if request.rules == "calibrated" else "frequency"),
        cluster=request.cluster,
        drops_empty_rows=options.all_missing == "drop",
        allows_for_time=options.calibrate and request.cluster is None,
        refined=frozenset(uncut - numbered if options.refine else ()),
        types=types,
        n_bins=request.options.n_bins,
        is_whole=is_whole,
        n_threads=request.n_threads,
        notes=tuple(notes),
    )


def _column_spec(series: pd.Series, declared: ColumnType | None, is_whole: bool) -> ColumnSpec:
    kind = declared or infer_type(series)
    if not (declared or is_whole) and series.dtype == object and series.isna().all():
        kind = Nominal()  # later parts may hold anything
    return ColumnSpec(
        str(series.name), numeric_variable(series, kind) if isinstance(kind, Numeric) else kind
    )


def _predictor_names(
    request: Request, formula: Formula, frame: pd.DataFrame, types: Mapping[str, ColumnType]
) -> tuple[list[str], list[str]]:
    """Return the predictors, and a note for each one left out."""
    if formula.response.form != "single" or not formula.response.columns:
        raise FormulaError(
            f"A FIRM tree needs one response left of the ~, and {formula.text!r} does not have "
            "that. For survival times or several responses, use a model tree."
        )
    predictors = formula.predictors()
    for name in set(predictors.names) & set(formula.response.columns):
        raise FormulaError(f"Column {name!r} is the response. Take it out of the right side.")
    names, notes = without_identifiers(
        frame, predictors, types, trust_named=request.weights is not None
    )
    if not names:
        raise FormulaError(
            " ".join([*notes, f"The formula {formula.text!r} leaves no predictor."])
            + " List some after the ~, as in 'y ~ age + region'."
        )
    for name, _ in (request.options.force or {}).values():
        require_columns(frame.columns, [name])
        if name not in names:
            raise OptionError(
                f"force names {name!r}, which is no predictor. Add it to the formula."
            )
    return names, notes


@one_blas_thread()
def _grown(request: Request, plan: Plan, parts: Source) -> FirmRecord:
    coding = learn_coding(plan, parts)
    blocks = parts.map(partial(encode_part, plan, coding))
    return grow_encoded(request, plan, coding, blocks)


def grow_encoded(request: Request, plan: Plan, coding: Coding, blocks: Source) -> FirmRecord:
    """Grow a tree on blocks of rows that `coding` has encoded."""
    options = request.options.in_cases(coding.moments.size)
    analyser = Analyser(
        target=coding.target,
        variables=coding.variables,
        options=options,
        design=coding.design,
        refined=plan.refined,
        codes=coding.codes,
        may_clip=request.may_clip,
    )
    costs = _cost_matrix(options, coding.target, is_strict=request.is_strict)
    classes = [str(level) for level in coding.target.levels]
    for name in (options.priors or ()) if request.is_strict and classes else ():
        if str(as_label(name)) not in classes:
            raise OptionError(
                f"priors names the class {name!r}. The classes are {listing(classes)}."
            )
    builder = TreeBuilder(analyser, blocks, request.seed, request.n_threads, request.target)
    nodes = builder.grow(coding.moments, plan.n_threads)
    notes = [
        f"Node {node} cannot be split on {(options.force or {})[node][0]!r} as forced: {reason}."
        for node, reason in builder.failed_forced_splits.items()
    ]
    if notes and request.is_strict:
        raise OptionError(f"{notes[0]} Change force.")
    time = None if coding.design.time is None else coding.variables[coding.design.time].name
    if builder.serial:
        notes.append(
            f"The response is correlated along {time!r}. Tests and intervals allow for that."
        )
    if request.cluster is not None:
        notes.append(
            f"Tests allow for the {coding.design.n_clusters:,} clusters in {request.cluster!r}."
        )
    call = {
        "rules": request.rules,
        "weights": request.weights,
        "weight_type": request.weights
        and ("sampling" if coding.design.is_sampling else "frequency"),
        "cluster": request.cluster,
        "seed": request.seed,
        "refined": sorted(plan.refined),
        "response_codes": list(coding.codes),
        "serial_along": time if builder.serial else None,
    }
    tree = FirmRecord(
        formula=request.formula,
        nodes=nodes,
        variables=coding.variables,
        sample=replace(coding.sample, notes=(*coding.sample.notes, *notes)),
        options=call | options.plain,
        unseen=options.unseen,
        target=Target(response=plan.response, variable=coding.target, costs=costs),
    )
    tree = with_design_variances(tree, blocks, builder.reader(), builder.serial)
    return limit_leaves(with_priors(tree), options.max_leaves)


def _cost_matrix(
    options: FirmOptions, target: Variable, *, is_strict: bool
) -> tuple[tuple[float, ...], ...] | None:
    if options.costs is None:
        return None
    if target.kind == "numeric":
        raise OptionError(f"The response {target.name!r} is numeric, so costs cannot apply to it.")
    codes: dict[Any, int] = {str(level): code for code, level in enumerate(target.levels)}
    codes |= {level: code for code, level in enumerate(target.levels)}
    matrix = 1.0 - np.eye(len(target.levels))
    for actual, row in options.costs.items():
        for predicted, cost in row.items():
            if unknown := [label for label in (actual, predicted) if label not in codes]:
                if is_strict:
                    raise OptionError(
                        f"costs names the class {unknown[0]!r}."
                        f"{suggestion(unknown[0], map(str, target.levels))} The classes are "
                        f"{listing(target.levels)}."
                    )
            else:
                matrix[codes[actual], codes[predicted]] = cost
    return tuple(map(tuple, matrix.tolist()))
