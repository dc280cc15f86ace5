"""Robust variable selection: which terms does a regression need, outliers apart?"""

from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np

from fissure.api.searches.arguments import SelectionArguments, search_function
from fissure.api.searches.inputs import prepare_search
from fissure.api.searches.panel import SearchPanel
from fissure.forward.searches.selection import SelectionPanel, search_models, term_names
from fissure.runtime.arrays import Ints
from fissure.runtime.options import as_list, check_choice, check_number
from fissure.views.tables.search import sorted_labels


class SelectionSearch(SearchPanel[SelectionPanel]):
    """A curve of Cp for each leading model. `selection_search` returns one."""

    @property
    def best_terms(self) -> tuple[str, ...]:
        """The terms of the model with the smallest Cp once the `outliers` are left out."""
        return self.record.curves[0].terms

    @property
    def best_formula(self) -> str:
        """The formula of that model."""
        return f"{self.record.source.response} ~ {self.record.best}"

    @property
    def outliers(self) -> Ints:
        """The full model's outliers, as increasing positions in the table passed."""
        return self.record.source.positions[np.sort(self.record.outliers)]

    def to_dict(self) -> dict[str, Any]:
        """Return the searches as strict JSON values. Rows are given by their labels."""
        outliers = sorted_labels(self.record.source, self.record.outliers)
        return {**super().to_dict(), "best_formula": self.best_formula, "outliers": outliers}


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
    X, y = inputs.regression("A selection search")
    kept = as_list(keep)
    for term in kept:
        check_choice("A term of keep", term, term_names(inputs.design))
    panel = search_models(X, y, inputs.design, inputs.source, inputs.setup, kept, n_models)
    return SelectionSearch(panel)
