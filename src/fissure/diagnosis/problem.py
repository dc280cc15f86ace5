"""A call of `diagnose`, with its complete rows encoded."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fissure.data import powers
from fissure.data.design import learn_design
from fissure.data.encoding import Column, learn_column
from fissure.data.expression import columns_in, display_name
from fissure.data.formula import Term, columns_of, parse_formula
from fissure.data.types import Nominal
from fissure.diagnosis import constants
from fissure.diagnosis.records import Axis
from fissure.errors import DataError
from fissure.inference.dependence import Dependence, cluster_codes
from fissure.mob.request import Request, partitioning_names, prepare_call, reserved_columns
from fissure.models.inputs import Prepared
from fissure.runtime.arrays import Bools, Floats


@dataclass(frozen=True, eq=False)
class Problem:
    """A model, its rows, and the variables that may divide them."""

    request: Request
    given: Prepared
    rows: pd.DataFrame  # with a middle value in the place of each of the `codes`
    variables: tuple[str, ...]
    dependence: Dependence  # what the tests allow for
    codes: Mapping[str, Bools]  # by regressor, the rows with a value too remote to be a measurement
    cache: dict[Hashable, Any] = field(default_factory=dict)

    def level(self, check: str) -> float:
        """Return the chance of a false finding that a check of the errors is allowed."""
        return self.request.options.alpha * constants.SHARES[check]

    @property
    def terms(self) -> tuple[Term, ...]:
        """The model's terms, as given."""
        return self.given.specification.design.terms

    def remembered(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """Return a design that an earlier step may have made."""
        if key not in self.cache:
            if len(self.cache) * len(self.rows) > constants.CACHED_ROWS:
                self.cache.clear()
            self.cache[key] = make()
        return self.cache[key]

    def matrix(self, expression: str) -> Floats:
        """Return the columns that a term would add to a model with an intercept."""
        terms, types = [(), (expression,)], self.request.types
        return self.remembered(expression, lambda: learn_design(terms, self.rows, types)[1][:, 1:])

    @cached_property
    def columns(self) -> dict[str, Column]:
        """The listed variables, and the columns that the regressors read."""
        names = dict.fromkeys([*self.variables, *columns_of(self.terms)])
        return {n: learn_column(self.rows[n], self.request.types.get(n)) for n in names}

    def axis(self, name: str, *, as_label: bool = False) -> Axis:
        """Return a column's values. A missing label is a level of its own."""
        column = self.columns[name]
        if column.variable.kind == "numeric":
            if not as_label:
                return Axis(name, column.values, is_date=column.variable.is_date)
            column = learn_column(self.rows[name], Nominal())
        is_missing = column.values < 0
        levels = (*map(str, column.variable.levels), *["missing"] * bool(is_missing.any()))
        return Axis(name, np.where(is_missing, len(levels) - 1.0, column.values), levels)

    @cached_property
    def regressors(self) -> dict[str, Axis]:
        """Each main effect, by expression. A polynomial or a spline is shown along its column."""
        found = {}
        for factor in self.given.specification.design.factors:
            if (x := factor.expression,) not in self.terms or not (read := columns_in(x)):
                continue
            if factor.variable or self.matrix(x).shape[1] > 1:
                found[x] = self.axis(read[0], as_label=factor.is_categorical)
            else:
                found[x] = Axis(display_name(x), self.matrix(x)[:, 0])
        return found

    def has_few_levels(self, name: str) -> bool:
        """Whether a listed variable is a label whose levels can each have a coefficient."""
        most = min(self.given.data.size // constants.ROWS_TO_ESTIMATE, constants.MOST_COLUMNS)
        return 0 < len(self.axis(name).levels) <= max(constants.MOST_LEVELS, most)

    def response_with(self, family: powers.Family, power: float) -> str:
        """Write the response on another scale."""
        response = self.given.specification.response.expressions[0]
        if (family, power) == ("yeo-johnson", 0) and self.given.data.y.min() >= 0:
            return f"log1p({response})"
        return powers.power_expression(response, power, family)

    def sample(self) -> "Problem":
        """Return the problem of some rows drawn at random."""
        rng = np.random.default_rng(self.request.seed)
        rows = np.sort(rng.choice(len(self.rows), constants.SAMPLE, replace=False))
        given = replace(self.given, data=self.given.data.take(rows))
        codes = {name: marked[rows] for name, marked in self.codes.items()}
        dependence = self.dependence.take(rows)
        return Problem(self.request, given, self.rows.iloc[rows], self.variables, dependence, codes)


def covariates(axis: Axis) -> Floats:
    """Return a number's ranks from −1 to 1, or the indicators of a label with few levels."""
    x = axis.values
    if axis.levels:
        n_levels = len(axis.levels) if len(axis.levels) <= constants.MOST_LEVELS else 0
        return (x[:, np.newaxis] == np.arange(1, n_levels)) * 1.0
    some = np.sort(x[~np.isnan(x)][:: 1 + len(x) // constants.SAMPLE])
    ranks = (some.searchsorted(x) + some.searchsorted(x, "right")) / max(len(some), 1) - 1
    return np.where(np.isnan(x), 0.0, ranks)[:, np.newaxis]


def n_values(x: Floats) -> int:
    """Count the distinct values, or at least so many that no rule asks for more."""
    n_early = len(np.unique(x[: constants.SAMPLE]))
    return n_early if n_early > constants.MOST_COLUMNS else len(np.unique(x))


def problem_of(request: Request, frame: pd.DataFrame) -> Problem:
    """Parse the formula, and encode the rows that can be used."""
    reserved = reserved_columns(request, frame)
    formula = parse_formula(request.formula, frame.columns, reserved, max_parts=2)
    is_listing = len(formula.parts) == 2 or formula.response.form == "none"  # which is refused
    variables, notes = partitioning_names(request, formula, frame) if is_listing else ([], [])
    given = prepare_call(request, formula, frame, variables, notes)
    design, data = given.specification.design, given.data
    if given.specification.model.is_least_squares and (n_classes := n_values(data.y[:, 0])) <= 2:
        cure = ("one value. Use another.", "two values. Set model to 'logistic'.")[n_classes - 1]
        name = display_name(formula.response.expressions[0])
        raise DataError(f"The response {name!r} has only {cure}")
    names = [*formula.response.columns, *design.columns, *variables, *reserved]
    rows, codes = frame.loc[given.used, list(dict.fromkeys(names))], {}
    labels = columns_of([(f.expression,) for f in design.factors if f.is_categorical])
    for name in design.columns:
        is_number = name not in labels and rows[name].dtype.kind in "iuf"
        if is_number and (remote := _remote(x := rows[name].to_numpy(float))).any():
            rows = rows.assign(**{name: np.where(remote, np.median(x[~remote]), x)})
            codes[name] = remote
    frequencies = data.weights if request.weights is not None and data.weights_are_counts else None
    if request.weights is not None and request.weights_are_counts:
        request = replace(request, weight_type="sampling" if frequencies is None else "frequency")
    dependence = Dependence(frequencies=frequencies, clusters=cluster_codes(rows, request.cluster))
    return Problem(request, given, rows, tuple(variables), dependence, codes)


def _remote(x: Floats) -> Bools:
    """Mark the rows with a largest or smallest value that a vast gap parts from all the others."""
    inner = x[(x > x.min()) & (x < x.max())]
    if n_values(inner) < 3:
        return np.zeros(len(x), bool)
    reach = constants.REMOTE * np.ptp(inner)
    remote = (x > inner.max() + reach) | (x < inner.min() - reach)
    return remote & (remote.mean() < constants.HEAP)
