"""Added-variable t tests: is each term needed, and for which rows?"""

from typing import Any, Unpack

from fissure.api.searches.arguments import RegressionStart, search_function
from fissure.api.searches.inputs import prepare_search
from fissure.api.searches.panel import SearchPanel, starts_by_key
from fissure.forward.searches.added_variable import (
    AddedVariablePanel,
    search_added_variables,
    tested_columns,
)


class AddedVariableSearch(SearchPanel[AddedVariablePanel]):
    """A curve of t statistics for each term. `added_variable_search` returns one."""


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
    (X, y), source = inputs.regression("An added-variable search"), inputs.source
    starts = starts_by_key(start, [source.names[j] for j in tested_columns(X)], source)
    return AddedVariableSearch(search_added_variables(X, y, source, inputs.setup, starts))
