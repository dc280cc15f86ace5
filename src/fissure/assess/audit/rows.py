"""Read an audit's rows, from a whole table or from its parts.

Of each row this keeps the response, the predictions, the columns that describe the design, and the
codes of the variables. So a table need not fit in memory, and the audit is the same if it does.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fissure.assess.audit import inputs
from fissure.assess.audit.variables import Encoder, Variables
from fissure.assess.performance import Family, Scored
from fissure.data.encoding import as_numbers, encode
from fissure.data.formula import parse_formula
from fissure.data.sample import (
    Sample,
    missing_rows,
    response_values,
    select_rows,
    without_identifiers,
)
from fissure.data.sources import Source
from fissure.data.table import declared_types, require_columns
from fissure.data.types import Label, Variable
from fissure.errors import DataError, FormulaError, OptionError
from fissure.firm.packing import Part
from fissure.firm.plan import Request
from fissure.inference.dependence import Dependence
from fissure.models.regression import responses
from fissure.runtime.arrays import Bools, Floats

_FEWEST_ROWS = 10
_PREDICTIONS = {
    "logistic": (0, 1, "a probability, from 0 to 1"),
    "poisson": (0, 1e100, "an expected count or rate, of 0 or more"),
    "linear": (-1e100, 1e100, "finite"),
}


@dataclass(frozen=True)
class Call:
    """Everything in a call of `audit` but the data."""

    request: Request
    given: Mapping[str, Any]  # "predicted", and any "compare"
    family: Family | None
    exposure: str | None

    def __post_init__(self) -> None:
        if self.exposure is not None and self.family not in (None, "poisson"):
            raise OptionError(f"An exposure is for counts. Leave it out, or model={self.family!r}.")
        for name, given in self.given.items() if self.exposure is None else ():
            model = getattr(given, "model", None)  # statsmodels predicts new rows without these
            if any(getattr(model, each, None) is not None for each in ("exposure", "offset")):
                raise OptionError(
                    f"The model {name} has an exposure or an offset. Name the column of exposures "
                    "as exposure, or pass the model's predictions as an array."
                )


class Rows(NamedTuple):
    """The rows that an audit can use."""

    scored: Scored
    compared: Floats | None  # the second model's predictions
    variables: Variables
    units: pd.DataFrame  # the columns that may say which rows are dependent
    target: Label | None
    sample: Sample


class _Kept(NamedTuple):
    response: pd.Series
    units: pd.DataFrame
    numbers: dict[str, Floats]  # each prediction, and any "exposure" and "weights"

    @classmethod
    def joined(cls, parts: Sequence["_Kept"]) -> "_Kept":
        columns, units, numbers = zip(*(part for part in parts if len(part.response)), strict=True)
        arrays = {name: np.concatenate([own[name] for own in numbers]) for name in numbers[0]}
        return cls(pd.concat(columns), pd.concat(units, ignore_index=True), arrays)


class Reader:
    """Plans from a table's first rows. Each part then goes through `pack`, and all to `rows`."""

    def __init__(self, call: Call, head: pd.DataFrame, n_threads: int, *, is_whole: bool) -> None:
        request, self.call = call.request, call
        design = list(filter(None, (request.weights, request.cluster, call.exposure)))
        named = [value for value in call.given.values() if isinstance(value, str)]
        require_columns(head.columns, [*design, *named])
        formula = parse_formula(request.formula, head.columns, [*design, *named])
        self.response, self.listed = formula.response, formula.predictors()
        self.types = declared_types(head, request.types)
        names, self.notes = without_identifiers(
            head, self.listed, self.types, trust_named=bool(request.weights)
        )
        if self.response.form != "single" or not names or set(names) & set(self.response.columns):
            raise FormulaError(
                f"An audit needs one response left of the ~, and other columns to look for "
                f"segments in, as in 'y ~ age + region'. Change {request.formula!r}."
            )
        self.encoder = Encoder(request, names, head, n_threads, is_whole)
        numeric = filter(None, (spec.numeric for spec in self.encoder.plan.predictors))
        self.units = [request.cluster] if request.cluster else _may_be_times(numeric, head)
        self.columns = list(head.columns)  # a model may read any
        if len(named) == len(call.given):
            self.columns = list(dict.fromkeys([*self.response.columns, *design, *named, *names]))

    def pack(self, frame: pd.DataFrame) -> tuple[Part, _Kept]:
        """Drop a part's unusable rows, and return its packed variables beside all else to keep."""
        request, exposure = self.call.request, self.call.exposure
        numbers = {
            name: inputs.read_predictions(name, given, frame, self.listed.names)
            for name, given in self.call.given.items()
        }
        reasons = {
            f"no {name} value": np.isnan(values if values.ndim == 1 else values.sum(axis=1))
            for name, values in numbers.items()
        }
        reasons |= missing_rows(frame, filter(None, (request.cluster, exposure)), self.types)
        is_known = select_rows(frame, self.response, request.weights, self.types)[0]
        response = response_values(self.response, frame, is_known)
        if exposure:
            sizes = numbers["exposure"] = as_numbers(frame[exposure])
            has_events = responses.numbers(response) > 0
            wrong = (sizes < 0) | np.isinf(sizes) | ((sizes == 0) & has_events)
            name = f"The exposure {exposure!r}"
            _refuse(name, sizes, is_known & wrong, "above 0 and finite", frame.index)
            reasons["zero exposure"] = sizes == 0
        keep, sample, weights = select_rows(
            frame, self.response, request.weights, self.types, reasons
        )
        numbers = {name: values[keep] for name, values in numbers.items()}
        if weights is not None:
            numbers["weights"] = weights
        kept = _Kept(response[keep].copy(), frame[self.units][keep].copy(), numbers)
        return replace(self.encoder.pack(frame, keep), sample=sample), kept

    def rows(self, parts: Source) -> Rows:
        """Join the packed parts, read the response, and check the predictions against it."""
        call, notes = self.call, list(self.notes)
        variables, kept = self.encoder.encode(parts)
        column, units, numbers = _Kept.joined(kept)
        del kept
        asked = "poisson" if call.exposure else call.family
        actual, family, target = inputs.read_response(column, asked, call.request.target)
        _refuse("The response", actual, np.abs(actual) > 1e100, "below 1e100", column.index)
        for name, given in call.given.items():
            numbers[name] = inputs.of_target(name, given, numbers[name], target)
            if (family, asked) == ("poisson", None) and (numbers[name] < 0).any():
                family = "linear"
        ones = np.broadcast_to(1.0, len(actual))
        exposure = numbers.get("exposure", ones)
        low, high, need = _PREDICTIONS[family]
        for name in call.given:
            values = numbers[name]
            _refuse(name, values, (values < low) | (values > high), need, column.index)
            if call.exposure and inputs.includes_exposure(actual, values, exposure):
                numbers[name] = values / exposure
                notes.append(
                    f"{name} was read as expected counts: it already allows for {call.exposure!r}."
                )
            if (is_sure := (values == low) | (values == high)).any():
                notes.append(
                    f"{name} is exactly 0{' or 1' * (high == 1)} in {is_sure.sum():,} rows, and "
                    f"wrong in {(is_sure & (values != actual)).sum():,} of them. The slope omits "
                    "those, and the loss is kept finite."
                )
        if (n_cases := variables.coding.moments.size) < _FEWEST_ROWS:
            raise DataError(
                f"An audit needs {_FEWEST_ROWS} cases, and has {n_cases:g}. Give it more."
            )
        frequencies = None if variables.coding.design.is_sampling else numbers.get("weights")
        scored = Scored(
            family=family,
            actual=actual / exposure if call.exposure else actual,
            predicted=numbers["predicted"],
            case_weights=numbers.get("weights", ones),
            exposure=exposure,
            dependence=Dependence(frequencies=frequencies),
        )
        sample = replace(variables.coding.sample, notes=tuple(notes))
        return Rows(scored, numbers.get("compare"), variables, units, target, sample)


def _may_be_times(variables: Iterable[Variable], head: pd.DataFrame) -> list[str]:
    """Name the dates, and the variables that begin with distinct whole numbers."""

    def numbers_rows(variable: Variable) -> bool:
        values = pd.Series(encode(variable, head[variable.name].iloc[:1000])).dropna()
        return values.is_unique and not (values % 1).any()

    return [variable.name for variable in variables if variable.is_date or numbers_rows(variable)]


def _refuse(name: str, values: Floats, wrong: Bools, need: str, labels: pd.Index) -> None:
    for row in np.flatnonzero(wrong)[:1]:
        raise DataError(
            f"{name} must be {need}, but is {values[row]:g} in row {labels[row]}. Correct it, "
            "or set model to 'logistic', 'poisson' or 'linear' if the response was misread."
        )
