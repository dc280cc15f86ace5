"""A call of `firm_tree`, and what its formula and types ask of each part of a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pandas as pd

from fissure.data import binning
from fissure.data.encoding import infer_type, numeric_variable
from fissure.data.expression import column_of
from fissure.data.formula import Formula, Response, parse_formula
from fissure.data.jobs import PLANNING_ROWS
from fissure.data.sample import response_values, select_rows, without_identifiers
from fissure.data.table import declared_types, require_columns
from fissure.data.types import (
    ColumnType,
    Label,
    Nominal,
    Numeric,
    Ordinal,
    Types,
    Variable,
)
from fissure.errors import FormulaError, OptionError, suggestion
from fissure.firm.options import FirmOptions
from fissure.inference.weights import WeightType
from fissure.tree.records import FirmRecord

_THREADED_ROWS = 20_000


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

    request: Request
    response: Response
    target: ColumnSpec
    may_be_binary: bool  # whether a numeric response with two values is nominal after all
    predictors: tuple[ColumnSpec, ...]
    refined: frozenset[str]  # the predictors that get fine bins
    types: Mapping[str, ColumnType]
    is_whole: bool  # whether the table has one part
    notes: tuple[str, ...]

    @property
    def allows_for_time(self) -> bool:
        """Whether a predictor may be taken to put the rows in time order."""
        return self.request.options.calibrate and self.request.cluster is None

    def rule(self, predictor: Variable) -> binning.Rule:
        """Return how to cut a numeric predictor."""
        is_fine = predictor.name in self.refined
        return binning.Rule(self.request.options.n_bins, is_fine, predictor.is_date)

    def threads_for(self, n_rows: int) -> int:
        """Return how many threads a part of this size is worth."""
        return self.request.n_threads if n_rows >= _THREADED_ROWS else 1


def plan_of(request: Request, frame: pd.DataFrame, *, is_whole: bool) -> Plan:
    """Read the formula and the types, from the whole table or its first rows."""
    formula = parse_formula(request.formula, frame.columns, [request.weights, request.cluster])
    options = request.options
    types = declared_types(frame, request.types)
    names, notes = _predictor_names(request, formula, frame, types)
    column = column_of(formula.response.expressions[0])
    if column is None:
        head = frame.iloc[:PLANNING_ROWS]
        keep = select_rows(head, formula.response, request.weights, types)[0]
        response = response_values(formula.response, head, keep)
    else:
        response = frame[column]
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
    return Plan(
        request=request,
        response=formula.response,
        target=target,
        may_be_binary=declared is None and not (target.numeric and target.numeric.is_date),
        predictors=predictors,
        refined=frozenset(uncut - numbered if options.refine else ()),
        types=types,
        is_whole=is_whole,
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
