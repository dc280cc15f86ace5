"""The fan search of multivariate data: which power does each variable need?"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from fissure.api.searches.arguments import MultivariateArguments, search_function
from fissure.api.searches.inputs import prepare_search
from fissure.api.searches.panel import checked_powers
from fissure.api.searches.result import SearchResult
from fissure.data.powers import Family
from fissure.errors import FormulaError
from fissure.forward.searches.multivariate_fan import TransformationRecord, search_powers
from fissure.runtime.arrays import Ints
from fissure.runtime.options import check_choice, listed_options
from fissure.views.text.transformation import TransformationView

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MultivariateFanSearch(SearchResult[TransformationRecord]):
    """A power for each variable, and the evidence for it. `multivariate_fan_search` returns one."""

    _view_type = TransformationView

    @property
    def best_lambdas(self) -> dict[str, float]:
        """The power chosen for each variable."""
        return dict(zip(self.record.source.names, self.record.best.tolist(), strict=True))

    @property
    def best_formula(self) -> str:
        """The formula with those powers, ready for `forward_search` or `cluster_search`."""
        return self._view.best_formula()

    @property
    def outliers(self) -> Ints:
        """The outliers under those powers, as increasing positions in the table passed."""
        return self.record.source.positions[self.record.outliers]

    @property
    def curves(self) -> pd.DataFrame:
        """The estimated powers at some steps m, and the `likelihood_ratio` against the best."""
        record = self.record
        curves = pd.DataFrame(record.estimates, self._steps, list(record.source.names))
        return curves.assign(likelihood_ratio=record.likelihood_ratio)

    def fan(self, variable: str) -> pd.DataFrame:
        """Return the test of each power of one variable, by m, with the others at their best.

        A value within ±2.58 accepts its power at 1%. A positive one calls for a larger power.
        """
        names = self.record.source.names
        check_choice("variable", variable, names)
        fan = self.record.fans[names.index(variable)]
        return pd.DataFrame(fan.T, self._steps, list(self.record.lambdas))

    @property
    def _steps(self) -> pd.Index:
        return pd.Index(self.record.steps, name="m")

    def summary(self) -> pd.DataFrame:
        """Return each variable's power, and its estimates without the outliers and with them."""
        return self._view.table()

    @listed_options()
    def plot(self, kind: str = "fans", *, terms: Sequence[str] | None = None) -> Figure:
        """Return each variable's fan, or the "estimates" along the search."""
        return self._plot(kind, terms=terms)


@search_function(MultivariateArguments)
def multivariate_fan_search(
    formula: str,
    data: Any,
    *,
    family: Family = "box-cox",
    lambdas: Iterable[float] = (-1, -0.5, 0, 0.5, 1),
    **options: Unpack[MultivariateArguments],
) -> MultivariateFanSearch:
    """Choose a power for each variable that makes the rows jointly normal, despite outliers.

    Args:
        formula: "~ a + b + c".
        data: A table, or a file's path. Rows with a missing value are left out and counted.
        family: "box-cox" for positive variables, or "yeo-johnson" for any.
        lambdas: The powers to choose from. 1 is no transformation and 0 the logarithm.
        **options: Those of `SearchArguments`, and those of `SearchOptions` that apply.
    """
    powers = checked_powers(family, lambdas)
    inputs = prepare_search(formula, data, options)
    if inputs.model is not None:
        raise FormulaError(
            f"The formula {formula!r} has a response. Use fan_search for a regression, or write "
            "'~ a + b + c'."
        )
    assert inputs.specification is not None
    terms = inputs.specification.design.terms
    if len(terms) < len(inputs.source.names) or any(len(term) > 1 for term in terms):
        raise FormulaError(
            f"In {formula!r} a term is a product or has several columns, and each power needs one "
            "variable. Write a product as I(a * b), and leave out poly() and splines."
        )
    expressions = [expression for (expression,) in terms]
    record = search_powers(inputs.data.X, expressions, inputs.source, inputs.setup, family, powers)
    return MultivariateFanSearch(record)
