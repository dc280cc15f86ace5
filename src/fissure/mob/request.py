"""From a call of `model_tree` and its table to the tree's record."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from fissure.data.design import Design
from fissure.data.encoding import learn_column
from fissure.data.expression import display_name
from fissure.data.formula import Formula, Term, parse_formula
from fissure.data.sample import Sample, without_identifiers
from fissure.data.types import ColumnType
from fissure.errors import DataError, FormulaError
from fissure.mob.analysis import Bud, Problem
from fissure.mob.criteria import pruned
from fissure.mob.grower import grow, plant
from fissure.mob.options import ModelTreeOptions
from fissure.mob.refit import cluster_codes
from fissure.mob.rows import root_rows
from fissure.models.base import NodeModel
from fissure.models.inputs import Prepared, Specification, offset_columns, prepare
from fissure.runtime.arrays import Bools
from fissure.runtime.blas import one_blas_thread
from fissure.tree.records import ModelTreeRecord, Training


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """Everything in a call but the table."""

    formula: str
    model: NodeModel
    rules: str
    options: ModelTreeOptions
    types: Mapping[str, ColumnType]
    weights: str | None
    weights_are_counts: bool
    offset: str | None
    cluster: str | None
    seed: int
    n_threads: int

    def unsplit(self) -> "Request":
        """Return the same call, but for the root alone."""
        return replace(self, options=replace(self.options, max_depth=0))


@dataclass(frozen=True, slots=True, kw_only=True)
class _Planted:
    problem: Problem
    root: list[Bud]  # the only reference to its rows
    specification: Specification
    sample: Sample
    used: Bools


@one_blas_thread()
def grow_tree(request: Request, frame: pd.DataFrame) -> tuple[ModelTreeRecord, Training]:
    """Grow and prune a tree."""
    start = _plant(request, frame)
    nodes, options, notes = grow(start.problem, start.root, request.n_threads)
    call = {"rules": request.rules, "cluster": request.cluster, "seed": request.seed}
    record = ModelTreeRecord(
        formula=request.formula,
        nodes=tuple(nodes),
        variables=tuple(column.variable for column in start.problem.columns),
        sample=replace(start.sample, notes=(*start.sample.notes, *notes)),
        options=call | options.as_plain(),
        specification=start.specification,
    )
    return pruned(record, options), Training(frame, start.used)


def _plant(request: Request, frame: pd.DataFrame) -> _Planted:
    reserved = [request.weights, request.cluster, *offset_columns(request.offset, frame.columns)]
    formula = parse_formula(request.formula, frame.columns, reserved, max_parts=3)
    names, notes = partitioning_names(request, formula, frame)
    prepared = _prepare(request, formula, frame, names)
    needed = list(dict.fromkeys([*names, *filter(None, [request.cluster])]))
    used = frame.loc[prepared.used, needed] if prepared.sample.dropped else frame
    clusters = cluster_codes(used, request.cluster)
    if clusters is not None and not clusters.any():
        raise DataError(
            f"Column {request.cluster!r} puts all rows in one cluster, which leaves nothing to "
            "compare. Name a column with several, or leave the option out."
        )
    problem = Problem(
        model=prepared.specification.model,
        columns=[learn_column(used[name], request.types.get(name)) for name in names],
        options=_with_terms_spelt_out(request.options, prepared.specification.design),
        seed=request.seed,
    )
    rows, n_responses = root_rows(prepared.data, clusters), len(formula.response.expressions)
    problem, root = plant(problem, rows, n_responses, request.n_threads)
    return _Planted(
        problem=problem,
        root=root,
        specification=prepared.specification,
        sample=replace(prepared.sample, notes=(*prepared.sample.notes, *notes)),
        used=prepared.used,
    )


def _with_terms_spelt_out(options: ModelTreeOptions, design: Design) -> ModelTreeOptions:
    """Let `test_coefficients` name a term, such as a treatment, for all its coefficients."""
    if options.test_coefficients is None:
        return options
    by_term: dict[str, list[str]] = {}
    for name, term in zip(design.names, design.term_of_column, strict=True):
        by_term.setdefault(display_name(":".join(design.terms[term])), []).append(name)
    names = [name for given in options.test_coefficients for name in by_term.get(given, [given])]
    return replace(options, test_coefficients=list(dict.fromkeys(names)))


def partitioning_names(
    request: Request, formula: Formula, frame: pd.DataFrame
) -> tuple[list[str], list[str]]:
    """Return the variables to split on, and a note for each one left out."""
    if formula.response.form == "none":
        raise FormulaError(f"The formula {formula.text!r} has no response. Put one left of the ~.")
    predictors = formula.predictors()
    for name in set(predictors.names) & set(formula.response.columns):
        raise FormulaError(
            f"Column {name!r} is part of the response, so the tree cannot split on it. Take it out "
            "of the last part of the formula."
        )
    names, notes = list(predictors.names), list[str]()
    if request.weights is None or not request.weights_are_counts:
        names, notes = without_identifiers(frame, predictors, request.types)
    if not names:
        raise FormulaError(
            " ".join([*notes, f"The formula {formula.text!r} leaves no variable to split on."])
            + " List some after a |, as in 'y ~ x | age + region'."
        )
    return names, notes


def _prepare(request: Request, formula: Formula, frame: pd.DataFrame, names: list[str]) -> Prepared:
    terms: tuple[Term, ...] = ((),) if len(formula.parts) == 1 else formula.terms(0)
    drop = request.options.missing == "drop"
    return prepare(
        request.model,
        formula.response,
        terms,
        frame,
        request.types,
        precision_terms=formula.terms(1) if len(formula.parts) == 3 else None,
        offset=request.offset,
        weights=request.weights,
        weights_are_counts=request.weights_are_counts,
        also_complete=[*(names if drop else ()), *filter(None, [request.cluster])],
        whole_responses=drop and not request.model.never_drops_partial_responses,
    )
