"""A call of `model_tree`, and the encoding of its table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fissure.data.design import Design
from fissure.data.encoding import EncodedTable, learn_column
from fissure.data.expression import display_name
from fissure.data.formula import Formula, Term, parse_formula
from fissure.data.sample import Sample, terms_without_identifiers, without_identifiers
from fissure.data.types import ColumnType, Variable
from fissure.errors import DataError, FormulaError, OptionError
from fissure.inference.dependence import cluster_codes
from fissure.inference.weights import WeightSummary, WeightType, weight_sentence, weight_type_of
from fissure.mob.options import ModelTreeOptions
from fissure.models.base import ModelData, NodeModel
from fissure.models.inputs import (
    Prepared,
    Specification,
    as_sampling_weights,
    offset_columns,
    prepare,
)
from fissure.runtime.arrays import Floats, Ints
from fissure.tree.records import ModelNode, ModelTreeRecord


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
    weight_type: WeightType | None = None
    offset: str | None
    cluster: str | None
    global_terms: str | None = None
    random_effects: str | None = None
    shared_columns: tuple[str, ...] = ()  # those that the last two read
    seed: int
    n_threads: int

    def record(
        self,
        specification: Specification,
        variables: Iterable[Variable],
        sample: Sample,
        nodes: Iterable[ModelNode],
        **resolved: Any,
    ) -> ModelTreeRecord:
        """Return the record of a tree of this call, with the options that its growth `resolved`."""
        call = {"rules": self.rules, "cluster": self.cluster, "seed": self.seed}
        return ModelTreeRecord(
            formula=self.formula,
            nodes=tuple(nodes),
            variables=tuple(variables),
            sample=sample,
            options=call | self.options.plain | resolved,
            specification=specification,
        )


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class EncodedCall:
    """A call with its table as arrays."""

    request: Request  # with the terms in `test_coefficients` spelt out
    specification: Specification
    sample: Sample
    table: EncodedTable
    data: ModelData

    def record(self, nodes: Iterable[ModelNode] = (), **resolved: Any) -> ModelTreeRecord:
        """See `Request.record`."""
        variables = (column.variable for column in self.table.columns)
        return self.request.record(self.specification, variables, self.sample, nodes, **resolved)

    def drawn(self, weights: Floats | None, offset: Floats | None) -> tuple[ModelData, Ints]:
        """Return the data with other weights and a further offset, and the rows with a weight."""
        data, model = self.data, self.specification.model
        if offset is not None:
            if not model.takes_offset:
                raise OptionError(f"The {model.title} model takes no offset. Leave it out.")
            data = replace(data, offset=data.offset + offset)
        if weights is not None:
            data = replace(data, weights=np.array(weights, np.float64))
        if not len(kept := data.weights.nonzero()[0]):
            raise DataError("None of the rows drawn can be used. Check for missing values.")
        return data, kept


def encode_call(request: Request, frame: pd.DataFrame) -> EncodedCall:
    """Parse the formula, drop the rows that cannot be used, and encode the rest."""
    reserved = reserved_columns(request, frame)
    formula = parse_formula(request.formula, frame.columns, reserved, max_parts=3)
    names, notes = partitioning_names(request, formula, frame)
    prepared = prepare_call(request, formula, frame, names, notes)
    needed = list(dict.fromkeys([*names, *filter(None, [request.cluster])]))
    used = frame.loc[prepared.used, needed] if prepared.sample.dropped else frame
    clusters = cluster_codes(used, request.cluster)
    if clusters is not None and not clusters.any():
        raise DataError(
            f"Column {request.cluster!r} puts all rows in one cluster, which leaves nothing to "
            "compare. Name a column with several, or leave the option out."
        )
    options = _with_terms_spelt_out(request.options, prepared.specification.design)
    return EncodedCall(
        request=replace(request, options=options),
        specification=prepared.specification,
        sample=prepared.sample,
        table=EncodedTable(
            used=prepared.used,
            columns=tuple(learn_column(used[name], request.types.get(name)) for name in names),
            weights=None if request.weights is None else prepared.data.weights,
            weights_are_counts=prepared.data.weights_are_counts,
            clusters=clusters,
        ),
        data=prepared.data,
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
    has_counts = request.weights is not None and request.weights_are_counts
    names, notes = without_identifiers(frame, predictors, request.types, trust_named=has_counts)
    if not names:
        raise FormulaError(
            " ".join([*notes, f"The formula {formula.text!r} leaves no variable to split on."])
            + " List some after a |, as in 'y ~ x | age + region'."
        )
    return names, notes


def reserved_columns(request: Request, frame: pd.DataFrame) -> list[str]:
    """Return the columns that the options read, which `.` leaves out."""
    named = filter(None, [request.weights, request.cluster, request.model.strata_column])
    return [*named, *offset_columns(request.offset, frame.columns), *request.shared_columns]


def prepare_call(
    request: Request, formula: Formula, frame: pd.DataFrame, names: list[str], notes: list[str]
) -> Prepared:
    """Encode the model's inputs. With no `names`, a formula's only part is its regressors."""
    terms: tuple[Term, ...] = ((),)
    if len(formula.parts) > 1 or not names:
        terms, left_out = terms_without_identifiers(frame, formula, request.types, trust_named=True)
        notes = [*notes, *left_out]
    drop = request.options.missing == "drop"
    prepared = prepare(
        request.model,
        formula.response,
        terms,
        frame,
        request.types,
        precision_terms=formula.terms(1) if len(formula.parts) == 3 else None,
        offset=request.offset,
        weights=request.weights,
        weights_are_counts=request.weights_are_counts,
        also_complete=[
            *(names if drop else ()),
            *filter(None, [request.cluster]),
            *request.shared_columns,
        ],
        whole_responses=drop and not request.model.never_drops_partial_responses,
        centre=request.rules != "partykit",
    )
    if request.weights is not None and request.weights_are_counts:
        summary = WeightSummary.of(prepared.data.weights)
        weight_type = weight_type_of(summary, request.weight_type, request.weights)
        prepared = as_sampling_weights(prepared) if weight_type == "sampling" else prepared
        notes = [*notes, weight_sentence(request.weights, weight_type)]
    sample = replace(prepared.sample, notes=(*prepared.sample.notes, *notes))
    return replace(prepared, sample=sample)
