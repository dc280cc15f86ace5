"""Turn a table into the arrays that a model is fitted to, in training and for new rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fissure.data.design import Design, centred, design_matrix, design_variables, learn_design
from fissure.data.encoding import as_numbers, encode, learn_column, require_no_infinity
from fissure.data.expression import columns_in, evaluate, expression_variables, quote
from fissure.data.formula import Response, Term, columns_of
from fissure.data.sample import Sample, missing_rows, read_weights, usable_rows
from fissure.data.table import require_columns
from fissure.data.types import ColumnType, Nominal, Variable
from fissure.errors import DataError, FormulaError, OptionError, listing
from fissure.models.base import ModelData, NodeModel, ResponseColumns
from fissure.models.shared_terms import SharedTerms
from fissure.runtime.arrays import Bools, Floats, kernel_floats
from fissure.runtime.options import check_column_names

_SMALLEST = 1e-140


@dataclass(frozen=True, slots=True, kw_only=True)
class Specification:
    """A bound model, and how a table becomes its data."""

    model: NodeModel
    response: Response
    n_responses: int  # the columns of `ModelData.y`
    design: Design
    precision_design: Design | None = None
    offset: str | None = None  # an expression, such as log(exposure) or `time at risk`
    weights: str | None = None
    weights_are_counts: bool = True
    sampling_scale: float | None = None  # the mean of sampling weights, which they are divided by
    strata: Variable | None = None
    shared: SharedTerms | None = None  # `new_data` adds them to the offset

    def coefficient_map(self) -> Floats | None:
        """Return the matrix that turns a fit's coefficients into the user's, if they differ."""
        if not self.design.shifts and not (self.precision_design and self.precision_design.shifts):
            return None
        second = self.precision_design.centring() if self.precision_design else np.eye(0)
        return self.model.coefficient_map(self.design.centring(), second)


@dataclass(frozen=True, slots=True, kw_only=True)
class Prepared:
    """A table made ready for fitting."""

    specification: Specification
    data: ModelData
    used: Bools  # which rows of the table `data` holds
    sample: Sample


def prepare(
    model: NodeModel,
    response: Response,
    terms: Sequence[Term],
    frame: pd.DataFrame,
    types: Mapping[str, ColumnType],
    *,
    precision_terms: Sequence[Term] | None = None,
    offset: str | None = None,
    weights: str | None = None,
    weights_are_counts: bool = True,
    also_complete: Iterable[str] = (),
    whole_responses: bool = False,
    centre: bool = False,
) -> Prepared:
    """Drop the rows that cannot be used, learn the designs, and bind the model.

    A row is dropped for a zero weight, or a missing response, regressor, offset, weight or column
    of `also_complete`. `whole_responses` drops partly answered rows for every model.

    With `centre`, regressors far from zero are centred, here and in `new_data`. Whatever shows
    coefficients to the user must then apply `Specification.coefficient_map`.
    """
    _check_parts(model, terms, precision_terms, offset)
    if offset_columns(offset, frame.columns) == [offset]:
        offset = quote(str(offset))
    if model.takes_precision_part and precision_terms is None:
        precision_terms = terms if model.repeats_regressors else [()]
    regressors = columns_of([*terms, *(precision_terms or ())])
    needed = [*regressors, *offset_columns(offset, frame.columns), *also_complete]
    needed += filter(None, [model.strata_column])
    require_columns(frame.columns, needed)
    reasons = missing_rows(frame, response.columns, types)
    if model.keeps_partial_responses and reasons and not whole_responses:
        reasons = {"no response": np.logical_and.reduce(list(reasons.values()))}
    reasons |= missing_rows(frame, needed, types)
    if weights is None:
        row_weights = np.ones(len(frame))
    else:
        row_weights = read_weights(frame[weights])
        reasons |= {f"missing {weights}": np.isnan(row_weights), "zero weight": row_weights == 0}
    used, sample = usable_rows(len(frame), reasons)
    if sample.dropped:
        frame = frame.loc[used, list(dict.fromkeys([*response.columns, *needed]))]

    design, X = learn_design(terms, frame, types)
    precision_design = X_precision = None
    if precision_terms is not None:
        precision_design, X_precision = learn_design(precision_terms, frame, types)
    factors = [*design.factors, *(precision_design.factors if precision_design else ())]
    if dates := sorted({f.variable.name for f in factors if f.variable and f.unit != 1}):
        note = f"As a regressor, {listing(dates)} counts days since 1970-01-01."
        sample = replace(sample, notes=(*sample.notes, note))
    columns = response_columns(response, frame, types)
    model = model.bind(columns, design.names, precision_design.names if precision_design else ())
    if centre and model.coefficient_map(np.eye(1), np.eye(0)) is not None:
        design = centred(design, X)
        if precision_design is not None and X_precision is not None:
            precision_design = centred(precision_design, X_precision)
    strata = learn_column(frame[model.strata_column], Nominal()) if model.strata_column else None
    data = ModelData(
        y=np.ascontiguousarray(model.encode_response(columns), dtype=np.float64),
        X=X,
        weights=row_weights[used] if sample.dropped else kernel_floats(row_weights),
        offset=_offset(offset, frame),
        X_precision=X_precision,
        strata=strata.values if strata else None,
        weights_are_counts=weights_are_counts,
    )
    _require_squares(X, design.names)
    if response.form == "single":
        _require_squares(data.y, response.expressions)
    specification = Specification(
        model=model,
        response=response,
        n_responses=data.y.shape[1],
        design=design,
        precision_design=precision_design,
        offset=offset,
        weights=weights,
        weights_are_counts=weights_are_counts,
        strata=strata.variable if strata else None,
    )
    return Prepared(specification=specification, data=data, used=used, sample=sample)


def as_sampling_weights(prepared: Prepared) -> Prepared:
    """Read the weights as sampling weights, whose scale means nothing."""
    data, scale = prepared.data, float(prepared.data.weights.mean())
    spec = replace(prepared.specification, weights_are_counts=False, sampling_scale=scale)
    weights = data.weights / scale
    data = replace(data, weights=weights, weights_are_counts=False, weights_are_sampling=True)
    return replace(prepared, specification=spec, data=data)


def new_data(spec: Specification, frame: pd.DataFrame, *, with_response: bool) -> ModelData:
    """Encode new rows, keeping them all, with NaN where a value is missing.

    The response and any weights are read only if `with_response`; absent weights count as 1.
    """
    require_columns(frame.columns, columns_in(spec.offset or ""))
    require_columns(frame.columns, [spec.strata.name] if spec.strata else [])
    y, weights = np.full((len(frame), spec.n_responses), np.nan), np.ones(len(frame))
    if with_response:
        require_columns(frame.columns, spec.response.columns)
        y = spec.model.encode_response(response_columns(spec.response, frame, {}))
        if spec.weights in frame.columns:
            weights = read_weights(frame[spec.weights]) / (spec.sampling_scale or 1.0)
    return ModelData(
        y=np.ascontiguousarray(y, dtype=np.float64),
        X=design_matrix(spec.design, frame),
        weights=weights,
        offset=_offset(spec.offset, frame) + (spec.shared.offset(frame) if spec.shared else 0.0),
        X_precision=design_matrix(spec.precision_design, frame) if spec.precision_design else None,
        strata=encode(spec.strata, frame[spec.strata.name]) if spec.strata else None,
        weights_are_counts=spec.weights_are_counts,
        weights_are_sampling=spec.sampling_scale is not None,
    )


def input_variables(spec: Specification) -> list[Variable]:
    """Return the columns that a prediction reads, each as the model reads it."""
    designs = [d for d in (spec.design, spec.precision_design) if d is not None]
    variables = [variable for design in designs for variable in design_variables(design)]
    variables += [spec.strata] if spec.strata else []
    variables = (spec.shared.variables() if spec.shared else []) + variables
    return variables + ([] if spec.offset is None else expression_variables(spec.offset))


def response_columns(
    response: Response, frame: pd.DataFrame, types: Mapping[str, ColumnType]
) -> ResponseColumns:
    """Evaluate a left side."""
    columns = tuple(evaluate(expression, frame) for expression in response.expressions)
    return ResponseColumns(response.form, columns, types)


def offset_columns(offset: str | None, available: Iterable[str]) -> list[str]:
    """Return the columns that the `offset` option reads."""
    if offset is None:
        return []
    check_column_names(offset=offset)
    return [offset] if offset in list(available) else columns_in(offset)


def _offset(offset: str | None, frame: pd.DataFrame) -> Floats:
    if offset is None:
        return np.zeros(len(frame))
    values = as_numbers(evaluate(offset, frame))
    require_no_infinity(offset, values, frame.index)
    return kernel_floats(values)


def _require_squares(matrix: Floats, names: Sequence[str]) -> None:
    """Refuse a column so small that it would be taken for zero."""
    for column in np.flatnonzero(
        np.abs(matrix[:100]).max(axis=0, initial=0.0) < _SMALLEST
    ).tolist():
        if column < len(names) and 0 < (size := np.abs(matrix[:, column]).max()) < _SMALLEST:
            raise DataError(
                f"No value of {names[column]!r} is beyond {size:g}, whose square is too small to "
                "compute with. Rescale it."
            )


def _check_parts(
    model: NodeModel,
    terms: Sequence[Term],
    precision_terms: Sequence[Term] | None,
    offset: str | None,
) -> None:
    if not model.takes_regressors and any(terms):
        raise FormulaError(
            f"The {model.title} model takes no regressors. List only the variables to split on, as "
            "in 'cbind(a, b, c) ~ age + sex'."
        )
    if precision_terms is not None and not model.takes_precision_part:
        raise FormulaError(f"The {model.title} model has no precision submodel. Use only one |.")
    if offset is not None and not model.takes_offset:
        raise OptionError(f"The {model.title} model takes no offset. Leave that option out.")
