"""Find a built-in model by the name that `model=` takes."""

from collections.abc import Mapping
from typing import Any

from fissure import models
from fissure.errors import OptionError
from fissure.models.base import NodeModel
from fissure.runtime.options import check_choice

# The class in `fissure.models`, and its arguments. Only the model asked for is imported.
BY_NAME: Mapping[str, tuple[str, ...]] = {
    "linear": ("Linear",),
    "logistic": ("GLM", "binomial"),
    "poisson": ("GLM", "poisson"),
    "gamma": ("GLM", "gamma"),
    "inverse_gaussian": ("GLM", "inverse_gaussian"),
    "negative_binomial": ("NegativeBinomial",),
    "zero_inflated_poisson": ("ZeroInflated", "poisson"),
    "zero_inflated_negative_binomial": ("ZeroInflated", "negative_binomial"),
    "hurdle_poisson": ("Hurdle", "poisson"),
    "hurdle_negative_binomial": ("Hurdle", "negative_binomial"),
    "ordinal": ("ProportionalOdds",),
    "multinomial": ("Multinomial",),
    "beta": ("Beta",),
    "multivariate_normal": ("MultivariateNormal",),
    "weibull": ("Survival", "weibull"),
    "exponential": ("Survival", "exponential"),
    "lognormal": ("Survival", "lognormal"),
    "loglogistic": ("Survival", "loglogistic"),
    "cox": ("Cox",),
    "bradley_terry": ("BradleyTerry",),
    "rasch": ("Rasch",),
    "rating_scale": ("RatingScale",),
    "partial_credit": ("PartialCredit",),
}


def resolve_model(model: Any, rules: str = "calibrated") -> NodeModel:
    """Return the model that the `model=` option names, is, or fits as a plain function.

    The rule sets that reproduce a peer keep the canonical links.
    """
    if isinstance(model, NodeModel):
        return model
    if isinstance(model, type):
        raise OptionError(f"model is the class {model.__name__}. Call it: {model.__name__}(...).")
    if callable(model):
        return models.Custom(model)
    check_choice("model", model, BY_NAME)
    kind, *arguments = BY_NAME[model]
    if model in ("gamma", "inverse_gaussian") and rules not in ("partykit", "fsda"):
        arguments.append("log")  # the canonical link has no mean for a negative predictor
    return getattr(models, kind)(*arguments)


def name_of(model: NodeModel) -> str | None:
    """Return the name that `model=` has for a model that is not yet bound, whatever its strata."""
    plain = model.stratified(None) if model.strata_column else model
    candidates = (name for name, (kind, *_) in BY_NAME.items() if kind == type(model).__name__)
    return next((name for name in candidates if resolve_model(name) == plain), None)
