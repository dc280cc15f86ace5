"""The forward search: find the rows that a model does not fit, and what they do to it."""

from typing import Any

from fissure.api.searches.inputs import prepare_search
from fissure.api.searches.search import Search
from fissure.data.types import Types
from fissure.forward.core.trace import SearchRecord, Trace
from fissure.forward.linear.search import search_linear
from fissure.models.regression.linear import Linear
from fissure.runtime.blas import one_blas_thread


@one_blas_thread()
def forward_search(
    formula: str,
    data: Any,
    *,
    model: Any = "linear",
    rules: str = "calibrated",
    types: Types | None = None,
    offset: str | None = None,
    start: Any = None,
    seed: int = 0,
    n_threads: int | None = None,
    **options: Any,
) -> Search:
    """Fit a model to a few rows that agree, add the others in order of fit, and watch what changes.

    Outliers enter last, even those that hide one another in a fit to all the rows. About 1% of
    samples that follow the model have any outlier declared.

    Args:
        formula: "response ~ regressors", or "~ a + b + c" for multivariate data. Binomial counts
            are "cbind(successes, failures) ~ regressors".
        data: A table, or a file's path. Rows with a missing value are left out and counted.
        model: "linear", "logistic", "poisson", "gamma", "inverse_gaussian", or a
            `fissure.models.GLM` or `fissure.models.Nonlinear`.
        rules: "calibrated", or "fsda" for the defaults of that MATLAB toolbox.
        types: The type of any column that should not be inferred, by name.
        offset: A column or expression, such as "log(exposure)", added to the linear predictor.
        start: The first subset, as positions in the table counted from 0. By default it comes
            from a robust fit. Passing a result's `start` back replays its search.
        seed: Decides the random subsets of the robust start, and any simulation.
        n_threads: By default, every core. The result does not depend on it.
        **options: Those of `SearchOptions`. Each overrides the rule set.
    """
    problem = prepare_search(
        formula,
        data,
        model=model,
        rules=rules,
        types=types,
        offset=offset,
        start=start,
        seed=seed,
        n_threads=n_threads,
        options=options,
    )
    source, setup = problem.source, problem.setup
    trace: Trace
    if isinstance(problem.model, Linear):
        X, y = problem.regression("This search")
        del problem  # its weights and offset are as large as two columns
        trace = search_linear(X, y, source.names, setup)
    else:
        from fissure.forward.kinds import search_other

        trace = search_other(problem.model, problem.data, source.names, setup)
    return Search(SearchRecord(source, trace))
