"""The forward search: find the rows that a model does not fit, and what they do to it."""

from typing import Any, Unpack

from fissure.api.searches.arguments import ForwardArguments, search_function
from fissure.api.searches.inputs import prepare_search
from fissure.api.searches.search import Search
from fissure.forward.core.trace import SearchRecord
from fissure.forward.kinds import choose_search


@search_function(ForwardArguments)
def forward_search(
    formula: str,
    data: Any,
    *,
    model: Any = "linear",
    offset: str | None = None,
    start: Any = None,
    **options: Unpack[ForwardArguments],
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
        offset: A column or expression, such as "log(exposure)", added to the linear predictor.
        start: The first subset, as positions in the table counted from 0. By default it comes
            from a robust fit. Passing a result's `start` back replays its search.
        **options: Those of `SearchArguments`, and of `SearchOptions`.
    """
    inputs = prepare_search(formula, data, options, model=model, offset=offset, start=start)
    source = inputs.source
    search = choose_search(inputs.model, inputs.data, source.names, inputs.setup)
    del inputs  # a linear search needs neither the weights nor the offset
    return Search(SearchRecord(source, search()))
