"""Send data that are not a linear regression to their own search. Only that one is imported."""

from fissure import models
from fissure.errors import OptionError
from fissure.forward.core.records import Setup
from fissure.forward.core.trace import Trace
from fissure.models.base import ModelData, NodeModel


def search_other(
    model: NodeModel | None, data: ModelData, names: tuple[str, ...], setup: Setup
) -> Trace:
    """Search under a bound model or, if there is none, the variables in `data.X`."""
    if model is None:
        from fissure.forward.multivariate.search import search_multivariate

        return search_multivariate(data.X, names, setup)
    if isinstance(model, models.GLM):
        from fissure.forward.glm.trace import search_glm

        return search_glm(model, data, names, setup)
    if isinstance(model, models.Nonlinear):
        from fissure.forward.linear.nonlinear import search_nonlinear

        return search_nonlinear(model, data, setup)
    raise OptionError(
        f"There is no forward search for the {model.title} model. Choose 'linear', 'logistic', "
        "'poisson', 'gamma', 'inverse_gaussian', a GLM or a Nonlinear model, or write "
        "'~ a + b + c' for multivariate data."
    )
