"""Several searches of one regression, read side by side: of powers, terms or models."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import numpy as np
import pandas as pd

from fissure.api.searches.arguments import (
    FanArguments,
    RegressionStart,
    SelectionArguments,
    search_function,
)
from fissure.api.searches.inputs import linear_arrays, prepare_search, start_rows
from fissure.api.searches.result import SearchResult
from fissure.data.formula import split_outside_brackets
from fissure.data.powers import FAMILIES, Family, power_expression
from fissure.errors import OptionError
from fissure.forward.core.records import SearchSource
from fissure.forward.searches.added_variable import (
    AddedVariablePanel,
    search_added_variables,
    tested_columns,
)
from fissure.forward.searches.fan import FanPanel, search_fan
from fissure.forward.searches.selection import SelectionPanel, search_models, term_names
from fissure.runtime.arrays import Ints
from fissure.runtime.options import as_list, check_choice, check_number, listed_options
from fissure.views.tables.search import by_step
from fissure.views.text.search_panels import AddedVariableView, FanView, Searches, SelectionView

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Key = TypeVar("Key")


class SearchPanel(SearchResult[Searches]):
    """Searches that are read side by side, each known by its column in `curves`."""

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The statistic of each search, indexed by the subset's size m."""
        columns = {s.label: pd.Series(s.values, index=s.path.steps) for s in self.record.curves}
        return pd.DataFrame(columns).rename_axis("m")

    @property
    def start(self) -> dict[Any, Ints]:
        """The first subset of each search, as positions in the table passed."""
        positions = self.record.source.positions
        return {curve.label: positions[curve.path.start] for curve in self.record.curves}

    @property
    def entry_order(self) -> dict[Any, Ints]:
        """The rows of each search in the order of their last entry, as positions."""
        positions = self.record.source.positions
        return {curve.label: positions[curve.path.entry_order] for curve in self.record.curves}

    def subset(self, search: Any, m: int) -> Ints:
        """Return the rows of one search's S(m), as positions."""
        paths = {curve.label: curve.path for curve in self.record.curves}
        check_choice("search", search, paths)
        return self.record.source.positions[paths[search].inside(m)]

    def bands(self) -> pd.DataFrame:
        """Return the pointwise 99% limits of the statistic, indexed by m."""
        path = min((curve.path for curve in self.record.curves), key=lambda path: path.first)
        lower, upper = self.record.band(path.steps)
        return by_step(path, {"lower": lower, "upper": upper})

    def summary(self) -> pd.DataFrame:
        """Return the printed table, with a row for each search."""
        table = self._view.table()
        return table.set_index(table.columns[0])

    @listed_options()
    def plot(self, kind: str = "curves") -> Figure:
        """Return the curves with their band."""
        return self._plot(kind)


class FanSearch(SearchPanel[FanPanel]):
    """A curve of score statistics for each power λ. `fan_search` returns one."""

    _view_type = FanView

    @property
    def best_lambda(self) -> float:
        """1 unless the score test rejects it, and otherwise the power with the largest BIC."""
        return self.record.best

    @property
    def best_formula(self) -> str:
        """The formula with the response transformed by `best_lambda`."""
        source = self.record.source
        response = power_expression(source.response, self.best_lambda, self.record.family)
        return f"{response} ~ {split_outside_brackets(source.formula, '~')[1]}"

    @property
    def outliers(self) -> Ints:
        """The rows that `best_lambda` sets aside, as increasing positions in the table passed."""
        return self.record.source.positions[self._view.outliers()]


@search_function(FanArguments)
def fan_search(
    formula: str,
    data: Any,
    *,
    family: Family = "box-cox",
    lambdas: Iterable[float] = (-1, -0.5, 0, 0.5, 1),
    start: Any = None,
    **options: Unpack[FanArguments],
) -> FanSearch:
    """Test powers of the response, each along its own search, and choose one despite outliers.

    A score within ±2.58 accepts its power at 1%. A positive score calls for a larger power.

    Args:
        formula: "response ~ regressors", for a linear regression.
        data: A table, or a file's path.
        family: "box-cox" for a positive response, or "yeo-johnson" for any.
        lambdas: The powers to compare. 1 is no transformation and 0 the logarithm.
        start: The first subset as positions counted from 0, or a dict of them by power.
        **options: Those of `SearchArguments`, and those of `SearchOptions` that apply.
    """
    powers = checked_powers(family, lambdas)
    inputs = prepare_search(formula, data, options)
    (X, y), source = linear_arrays(inputs, "A fan search"), inputs.source
    starts = _starts_by_key(start, powers, source)
    return FanSearch(search_fan(X, y, source, inputs.setup, family, powers, starts))


class AddedVariableSearch(SearchPanel[AddedVariablePanel]):
    """A curve of t statistics for each term. `added_variable_search` returns one."""

    _view_type = AddedVariableView


@search_function(RegressionStart)
def added_variable_search(
    formula: str,
    data: Any,
    *,
    offset: str | None = None,
    start: Any = None,
    **options: Unpack[RegressionStart],
) -> AddedVariableSearch:
    """Follow each coefficient's t test through a search that does not use its column.

    The statistics are t distributed at every step, and end as those of least squares. A jump in
    the last steps shows a conclusion that rests on a few rows.

    Args:
        formula: "response ~ regressors", for a linear regression.
        data: A table, or a file's path.
        offset: A column or expression that is taken from the response.
        start: The first subset as positions counted from 0, or a dict of them by term.
        **options: Those of `SearchArguments`, and those of `SearchOptions` for the start.
    """
    inputs = prepare_search(formula, data, options, offset=offset)
    (X, y), source = linear_arrays(inputs, "An added-variable search"), inputs.source
    starts = _starts_by_key(start, [source.names[j] for j in tested_columns(X)], source)
    return AddedVariableSearch(search_added_variables(X, y, source, inputs.setup, starts))


class SelectionSearch(SearchPanel[SelectionPanel]):
    """A curve of Cp for each leading model. `selection_search` returns one."""

    _view_type = SelectionView

    @property
    def best_terms(self) -> tuple[str, ...]:
        """The terms of the model with the smallest Cp once the `outliers` are left out."""
        return self.record.curves[0].terms

    @property
    def best_formula(self) -> str:
        """The formula of that model."""
        return self._view.best_formula()

    @property
    def outliers(self) -> Ints:
        """The full model's outliers, as increasing positions in the table passed."""
        return self.record.source.positions[np.sort(self.record.outliers)]


@search_function(SelectionArguments)
def selection_search(
    formula: str,
    data: Any,
    *,
    keep: Iterable[str] = (),
    n_models: int = 5,
    offset: str | None = None,
    **options: Unpack[SelectionArguments],
) -> SelectionSearch:
    """Choose terms by Mallows' Cp without the outliers, and follow the leaders' Cp along searches.

    A categorical term goes in or out whole, and an interaction keeps its parts. With up to ten
    terms to choose among, every model is tried. With more, terms are dropped one at a time from
    the best models of each size.

    Args:
        formula: The full linear regression, "response ~ every term that may be needed".
        data: A table, or a file's path.
        keep: Terms that every model has, written as in the formula.
        n_models: How many of the best models get a search. So does the best for all the rows.
        offset: A column or expression that is taken from the response.
        **options: Those of `SearchArguments`, and those of `SearchOptions` that apply.
    """
    check_number("n_models", n_models, 1, 100, whole=True)
    inputs = prepare_search(formula, data, options, offset=offset)
    X, y = linear_arrays(inputs, "A selection search")
    assert inputs.specification is not None
    design, kept = inputs.specification.design, as_list(keep)
    for term in kept:
        check_choice("A term of keep", term, term_names(design))
    return SelectionSearch(search_models(X, y, design, inputs.source, inputs.setup, kept, n_models))


def checked_powers(family: Family, lambdas: Iterable[float]) -> list[float]:
    """Return the distinct powers that the option `lambdas` holds."""
    check_choice("family", family, FAMILIES)
    given = as_list(lambdas)
    for power in given:
        check_number("A value of lambdas", power, -10, 10)
    if not given:
        raise OptionError("lambdas is empty. Give some powers, such as [0, 0.5, 1].")
    return list(dict.fromkeys(float(power) + 0.0 for power in given))


def _starts_by_key(start: Any, keys: Sequence[Key], source: SearchSource) -> dict[Key, Ints | None]:
    """Read the option `start`, which is one subset for all the searches or a dict of them."""
    if not isinstance(start, Mapping):
        return dict.fromkeys(keys, start_rows(start, source))
    for key in start:
        check_choice("A key of start", key, keys)
    return {key: start_rows(start.get(key), source) for key in keys}
