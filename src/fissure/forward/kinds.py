"""The one table that picks a model's forward search. Only the search chosen is imported."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeGuard

import numpy as np

from fissure import models
from fissure.errors import DataError, OptionError
from fissure.forward.core.checks import check_regression
from fissure.forward.core.records import Setup
from fissure.forward.core.trace import Trace
from fissure.forward.linear.search import regression_arrays, search_linear
from fissure.models.base import ModelData, NodeModel


def searched_model(model: NodeModel) -> Any:
    """Return the model whose mean is searched: a negative binomial's is quasi-Poisson."""
    if not (model.is_least_squares or model.glm) and isinstance(model, models.NegativeBinomial):
        return models.GLM("quasipoisson", model.link, regressors=model.regressors)
    return model


def check_rows(model: NodeModel | None, data: ModelData, names: tuple[str, ...]) -> None:
    """Refuse a model that has no search, and rows that it cannot be searched through."""
    choose_search(model, data, names, Setup())
    if model is None:
        from fissure.forward.multivariate.search import require_variables

        return require_variables(data.X, names)
    if is_nonlinear(model):
        return None
    check_regression(data.X, data.y[:, 0], names)
    if n_empty := np.count_nonzero(data.y[:, 1:] == 0):
        raise DataError(
            f"{n_empty:,} of the rows have neither a success nor a failure, so they have no "
            "residual to be ordered by. Leave them out."
        )
    return None


def is_nonlinear(model: NodeModel) -> TypeGuard["models.Nonlinear"]:
    """Whether a model's mean is the user's own function, and not one of a linear predictor."""
    return not model.is_least_squares and model.glm is None and isinstance(model, models.Nonlinear)


def choose_search(
    model: NodeModel | None, data: ModelData, names: tuple[str, ...], setup: Setup
) -> Callable[[], Trace]:
    """Return the search of a bound model or, if there is none, of the variables in `data.X`.

    The rows must have passed `check_rows`.
    """
    match model:
        case None:
            from fissure.forward.multivariate.search import search_multivariate

            return partial(search_multivariate, data.X, names, setup)
        case models.Linear():
            return partial(search_linear, *regression_arrays(data), names, setup, checked=True)
        case models.GLM() | models.NegativeBinomial():
            from fissure.forward.glm.search import search_glm

            return partial(search_glm, searched_model(model), data, names, setup)
        case models.Nonlinear():
            from fissure.forward.nonlinear import search_nonlinear

            return partial(search_nonlinear, model, data, setup)
    raise OptionError(
        f"There is no forward search for the {model.title} model. Choose 'linear', 'logistic', "
        "'poisson', 'negative_binomial', 'gamma', 'inverse_gaussian', a GLM or a Nonlinear model, "
        "or write '~ a + b + c' for multivariate data."
    )
