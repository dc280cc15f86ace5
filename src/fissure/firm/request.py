"""From a call of `firm_tree` and its data to the tree's record."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fissure.data.jobs import Job
from fissure.data.sources import Memory, Source
from fissure.data.types import (
    Variable,
    as_label,
)
from fissure.errors import OptionError, listing, suggestion
from fissure.firm.analyser import Analyser
from fissure.firm.builder import TreeBuilder
from fissure.firm.coding import Coding, encode_part, learn_coding
from fissure.firm.estimates import with_design_variances, with_priors
from fissure.firm.options import FirmOptions
from fissure.firm.packing import pack_part, usable_part
from fissure.firm.plan import Plan, Request, plan_of
from fissure.runtime.blas import one_blas_thread
from fissure.tree.pruning import limit_leaves
from fissure.tree.records import FirmRecord, Target, Training

STREAMED_BYTES = 2**25  # a file larger than this is streamed


def grow_tree(request: Request, frame: pd.DataFrame) -> tuple[FirmRecord, Training]:
    """Grow a tree on a table in memory."""
    plan = plan_of(request, frame, is_whole=True)
    record = _grown(request, plan, Memory(pack_part(plan, frame)))
    if not record.sample.dropped:
        return record, Training(frame, np.ones(len(frame), dtype=bool))
    return record, Training(frame, usable_part(plan, frame)[0])


def tree_job(request: Request, head: pd.DataFrame, n_threads: int) -> Job[FirmRecord]:
    """Return the job that grows a tree on a table's parts, each packed by `n_threads`."""
    plan = plan_of(replace(request, n_threads=n_threads), head, is_whole=False)
    names = [*plan.response.columns, *(spec.name for spec in plan.predictors)]
    columns = list(dict.fromkeys(filter(None, [*names, request.weights, request.cluster])))
    return Job(columns, partial(pack_part, plan), partial(_grown, request, plan))


@one_blas_thread()
def _grown(request: Request, plan: Plan, parts: Source) -> FirmRecord:
    coding = learn_coding(plan, parts)
    blocks = parts.map(partial(encode_part, plan, coding))
    return grow_encoded(request, plan, coding, blocks)


def grow_encoded(request: Request, plan: Plan, coding: Coding, blocks: Source) -> FirmRecord:
    """Grow a tree on blocks of rows that `coding` has encoded."""
    options = request.options.in_cases(coding.moments.size)
    scores, target = options.scores, coding.target
    if scores is not None and (target.kind != "ordinal" or len(scores) != len(target.levels)):
        raise OptionError(
            f"There are {len(scores)} scores, and the response {target.name!r} is {target.kind} "
            f"with {len(target.levels)} classes. Declare it ordinal, and give a score for each "
            "class."
        )
    costs = _cost_matrix(options, target, is_strict=request.is_strict)
    classes = [str(level) for level in target.levels]
    for name in (options.priors or ()) if request.is_strict and classes else ():
        if str(as_label(name)) not in classes:
            raise OptionError(
                f"priors names the class {name!r}. The classes are {listing(classes)}."
            )
    analyser = Analyser(
        target=target,
        variables=coding.variables,
        options=options,
        design=coding.design,
        refined=plan.refined,
        codes=coding.codes,
        may_clip=request.may_clip,
    )
    builder = TreeBuilder(analyser, blocks, request)
    nodes = builder.grow(coding.moments, plan.request.n_threads)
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
        target=Target(response=plan.response, variable=target, costs=costs),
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
            unknown = [label for label in (actual, predicted) if label not in codes]
            if not unknown:
                matrix[codes[actual], codes[predicted]] = cost
            elif is_strict:
                raise OptionError(
                    f"costs names the class {unknown[0]!r}."
                    f"{suggestion(unknown[0], map(str, target.levels))} The classes are "
                    f"{listing(target.levels)}."
                )
    return tuple(map(tuple, matrix.tolist()))
