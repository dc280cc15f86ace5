"""A call of `diagnose`, with its complete rows encoded."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fissure.data import powers
from fissure.data.design import learn_design
from fissure.data.encoding import Column, learn_column
from fissure.data.expression import column_of, display_name
from fissure.data.formula import Term, parse_formula
from fissure.data.sample import terms_without_identifiers
from fissure.diagnosis import constants
from fissure.diagnosis.records import Axis
from fissure.errors import DataError, FormulaError
from fissure.inference.dependence import Dependence
from fissure.inference.weights import WeightSummary, weight_sentence, weight_type_of
from fissure.mob.refit import cluster_codes
from fissure.mob.request import Request, partitioning_names
from fissure.models.base import ModelData
from fissure.models.inputs import Prepared, as_sampling_weights, offset_columns, prepare
from fissure.runtime.arrays import Bools, Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    """A model, its rows, and the variables that may divide them."""

    request: Request
    given: Prepared
    rows: pd.DataFrame  # with a middle value in the place of each of the `codes`
    data: ModelData  # as given
    variables: tuple[str, ...]
    dependence: Dependence  # what the tests allow for
    codes: Mapping[str, Bools]  # by regressor, the rows with a value too remote to be a measurement
    cache: dict[Hashable, Prepared] = field(default_factory=dict)

    def level(self, check: str) -> float:
        """Return the chance of a false finding that a check is allowed."""
        return self.request.options.alpha * constants.SHARES[check]

    @property
    def terms(self) -> tuple[Term, ...]:
        """The model's terms, as given."""
        return self.given.specification.design.terms

    @cached_property
    def barred(self) -> Bools:
        """The rows that no fit uses."""
        return np.logical_or.reduce([np.zeros(len(self.rows), bool), *self.codes.values()])

    @cached_property
    def columns(self) -> dict[str, Column]:
        """The listed variables, and the columns that the regressors read."""
        names = dict.fromkeys([*self.variables, *self.given.specification.design.columns])
        return {n: learn_column(self.rows[n], self.request.types.get(n)) for n in names}

    @cached_property
    def regressors(self) -> dict[str, Axis]:
        """By expression, each main effect that is one number or one label."""
        found = {}
        for factor in self.given.specification.design.factors:
            if (term := (factor.expression,)) not in self.terms:
                continue
            name, variable = display_name(factor.expression), factor.variable
            if variable is not None and variable.kind == self.columns[variable.name].variable.kind:
                found[factor.expression] = self.axis(variable.name)
            elif (X := learn_design([term], self.rows, self.request.types)[1]).shape[1] == 1:
                found[factor.expression] = Axis(name, X[:, 0])
            elif variable is not None:
                found[factor.expression] = Axis(name, X.argmax(axis=1) * 1.0, _levels(variable))
        return found

    def axis(self, name: str) -> Axis:
        """Return a column's values. A missing label is a level of its own."""
        variable, values = self.columns[name].variable, self.columns[name].values
        if variable.kind == "numeric":
            return Axis(name, values, is_date=variable.is_date)
        levels = _levels(variable) + ("missing",) * bool((values < 0).any())
        return Axis(name, np.where(values < 0, len(levels) - 1.0, values), levels)

    def is_plain(self, expression: str) -> bool:
        """Whether a regressor is a column that no other expression reads, as its square would."""
        design, name = self.given.specification.design, column_of(expression)
        others = [(f.expression,) for f in design.factors if f.expression != expression]
        return name is not None and name not in replace(design, terms=tuple(others)).columns

    def may_log(self, expression: str) -> bool:
        """Whether a regressor is a positive number with a wide range."""
        _, x, levels, is_date = self.regressors[expression]
        if (
            levels
            or is_date
            or not self.is_plain(expression)
            or column_of(expression) in self.codes
        ):
            return False
        return bool(0 < x.min() * constants.WIDE_RANGE < x.max()) and n_values(x) > 2

    def response_with(self, family: powers.Family, power: float) -> str:
        """Write the response on another scale."""
        response = self.given.specification.response.expressions[0]
        if (family, power) == ("yeo-johnson", 0) and self.data.y.min() >= 0:
            return f"log1p({response})"
        return powers.power_expression(response, power, family)

    def take(self, rows: Ints) -> "Problem":
        """Return the problem of some of the rows."""
        return replace(
            self,
            rows=self.rows.iloc[rows],
            data=self.data.take(rows),
            dependence=self.dependence.take(rows),
            codes={name: marked[rows] for name, marked in self.codes.items()},
            cache={},
        )


def n_values(x: np.ndarray) -> int:
    """Count the distinct values, or at least so many that no rule asks for more."""
    n_early = len(np.unique(x[: constants.SAMPLE]))
    return n_early if n_early > constants.MOST_COLUMNS else len(np.unique(x))


def _levels(variable: object) -> tuple[str, ...]:
    return tuple(map(str, getattr(variable, "levels", ())))


def problem_of(request: Request, frame: pd.DataFrame) -> Problem:
    """Parse the formula, and encode the rows that can be used."""
    reserved = [request.weights, request.cluster, request.model.strata_column]
    reserved += offset_columns(request.offset, frame.columns)
    formula = parse_formula(request.formula, frame.columns, reserved, max_parts=2)
    if formula.response.form == "none":
        raise FormulaError(f"The formula {formula.text!r} has no response. Put one left of the ~.")
    terms, notes = terms_without_identifiers(frame, formula, request.types, trust_named=True)
    variables: list[str] = []
    if len(formula.parts) == 2:
        variables, left_out = partitioning_names(request, formula, frame)
        notes += left_out
    given = prepare(
        request.model,
        formula.response,
        terms,
        frame,
        request.types,
        offset=request.offset,
        weights=request.weights,
        weights_are_counts=request.weights_are_counts,
        also_complete=filter(None, [request.cluster]),
        centre=True,
    )
    if request.weights is not None and request.weights_are_counts:
        summary = WeightSummary.of(given.data.weights)
        weight_type = weight_type_of(summary, request.weight_type, request.weights)
        given = as_sampling_weights(given) if weight_type == "sampling" else given
        request = replace(request, weight_type=weight_type)
        notes.append(weight_sentence(str(request.weights), weight_type))
    spec, data = given.specification, given.data
    if spec.model.is_least_squares and (n_classes := n_values(data.y[:, 0])) <= 2:
        cure = ("one value. Use another.", "two values. Set model to 'logistic'.")[n_classes - 1]
        name = display_name(formula.response.expressions[0])
        raise DataError(f"The response {name!r} has only {cure}")
    names = [*formula.response.columns, *spec.design.columns, *variables, *filter(None, reserved)]
    rows = frame.loc[given.used, list(dict.fromkeys(names))]
    numbers = {
        n: rows[n].to_numpy(float) for n in spec.design.columns if rows[n].dtype.kind in "iuf"
    }
    for factor in spec.design.factors:
        numbers.pop(factor.variable.name if factor.variable and factor.is_categorical else "", None)
    codes = {name: remote for name, x in numbers.items() if (remote := _remote(x)).any()}
    middles = {n: np.where(at, np.median(numbers[n][~at]), numbers[n]) for n, at in codes.items()}
    has_counts = request.weights is not None and data.weights_are_counts
    return Problem(
        request=request,
        given=replace(given, sample=replace(given.sample, notes=(*given.sample.notes, *notes))),
        rows=rows.assign(**middles),
        data=data,
        variables=tuple(variables),
        dependence=Dependence(
            frequencies=data.weights if has_counts else None,
            clusters=cluster_codes(rows, request.cluster),
        ),
        codes=codes,
    )


def _remote(x: np.ndarray) -> Bools:
    """Mark the rows with a largest or smallest value that a vast gap parts from all the others."""
    inner = x[(x > x.min()) & (x < x.max())]
    if n_values(inner) < 3:
        return np.zeros(len(x), bool)
    reach = constants.REMOTE * np.ptp(inner)
    remote = (x > inner.max() + reach) | (x < inner.min() - reach)
    return remote & (remote.mean() < constants.HEAP)
