"""Added-variable t tests: is each term needed, and for which rows?"""

from typing import Any

from fissure.api.searches.inputs import prepare_search
from fissure.api.searches.panel import SearchPanel, starts_by_key
from fissure.data.types import Types
from fissure.forward.searches.added_variable import (
    AddedVariablePanel,
    search_added_variables,
    tested_columns,
)
from fissure.runtime.blas import one_blas_thread


class AddedVariableSearch(SearchPanel[AddedVariablePanel]):
    """A curve of t statistics for each term. `added_variable_search` returns one."""


@one_blas_thread()
def added_variable_search(
    formula: str,
    data: Any,
    *,
    rules: str = "calibrated",
    types: Types | None = None,
    offset: str | None = None,
    start: Any = None,
    seed: int = 0,
    n_threads: int | None = None,
    **options: Any,
) -> AddedVariableSearch:
    """Follow each coefficient's t test through a search that does not use its column.

    The statistics have their t law at every step, and end as those of least squares. A jump in
    the last steps shows a conclusion that rests on a few rows.

    Args:
        formula: "response ~ regressors", for a linear regression.
        data: A table, or a file's path.
        rules: "calibrated", or "fsda" for the defaults of that MATLAB toolbox.
        types: The type of any column that should not be inferred, by name.
        offset: A column or expression that is taken from the response.
        start: The first subset as positions counted from 0, or a dict of them by term.
        seed: Decides the random subsets of the robust starts.
        n_threads: By default, every core. The result does not depend on it.
        **options: Those of `SearchOptions` that concern the start.
    """
    problem = prepare_search(
        formula,
        data,
        rules=rules,
        types=types,
        offset=offset,
        seed=seed,
        n_threads=n_threads,
        options=options,
    )
    (X, y), source = problem.regression("An added-variable search"), problem.source
    starts = starts_by_key(start, [source.names[j] for j in tested_columns(X)], source)
    return AddedVariableSearch(search_added_variables(X, y, source, problem.setup, starts))
