"""Linear models and GLMs seen alike, through their residuals at some linear predictor."""

from dataclasses import dataclass

import numpy as np

from fissure.errors import OptionError
from fissure.models.base import ModelData, NodeModel
from fissure.models.regression.families import BINOMIAL, GAMMA, GAUSSIAN, INVERSE_GAUSSIAN, POISSON
from fissure.models.regression.glm import GLM
from fissure.runtime.arrays import Bools, Floats

_LINKS = {
    BINOMIAL: ("logit", "probit", "cloglog", "loglog", "cauchit"),
    POISSON: ("log", "sqrt", "identity"),
    GAMMA: ("inverse", "log", "identity"),
    INVERSE_GAUSSIAN: ("inverse_squared", "inverse", "log", "identity"),
    GAUSSIAN: ("identity", "log", "inverse"),
}
_HEAP = 0.4
_ROUNDING = 1e-13  # of a residual, relative to the response


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Residuals:
    """Each row's residuals, not divided by the dispersion."""

    linear: Floats  # the linear predictor
    deviance: Floats  # signed; infinite where the predictor gives an impossible mean
    pearson: Floats
    weights: Floats  # those of iteratively reweighted least squares
    binary: bool  # a response of two classes cannot be overdispersed
    least_dispersion: float  # 1 where the family fixes it, and otherwise the size of rounding error

    def dispersion(self, squares: float, df: float) -> float:
        """Return the dispersion that a sum of squared residuals suggests."""
        return 1.0 if self.binary else max(squares / df, self.least_dispersion)

    def pearson_dispersion(self, rows: Bools, df: float) -> float:
        """Return Pearson's estimate from some rows."""
        return self.dispersion(float(np.sum(self.pearson[rows] ** 2)), df)


def require_regression(model: NodeModel, feature: str) -> None:
    """Raise an `OptionError` unless the model is linear or a GLM."""
    if not model.is_least_squares and model.glm is None:
        raise OptionError(
            f"{feature} is for linear models and GLMs, and this model is {model.title}. Choose "
            "'linear', 'logistic', 'poisson', 'gamma', 'inverse_gaussian' or a GLM object."
        )


def residuals_of(model: NodeModel, data: ModelData, linear: Floats) -> Residuals:
    """Return the residuals at a linear predictor, which includes any offset."""
    y = data.y[:, 0]
    if (glm := model.glm) is None:
        errors = (y - linear) * np.sqrt(data.weights)
        size = np.max(np.abs(y), where=~np.isnan(y), initial=1e-100)
        return Residuals(
            linear=linear,
            deviance=errors,
            pearson=errors,
            weights=data.weights,
            binary=False,
            least_dispersion=(_ROUNDING * size) ** 2,
        )
    with np.errstate(all="ignore"):
        terms = glm.terms(data, (linear - data.offset)[np.newaxis], expected=True)
        slopes, weights = terms.slopes[0], terms.curvatures[0, 0]
        pearson = np.where(weights > 0, -slopes / np.sqrt(weights), 0.0)
        deviance = np.copysign(np.sqrt(np.maximum(2 * terms.losses, 0.0)), -slopes)
    return Residuals(
        linear=linear,
        deviance=deviance,
        pearson=pearson,
        weights=weights,
        binary=is_binary(glm, data),
        least_dispersion=_ROUNDING**2 * glm.unit if glm.has_dispersion else 1.0,
    )


def is_binary(model: GLM, data: ModelData) -> bool:
    """Whether each row is one success or one failure."""
    y, trials = data.y[:, 0], model.prior_weights(data)
    return model.family_code == BINOMIAL and bool(np.all(((y == 0) | (y == 1)) & (trials <= 1)))


def heap_in(y: Floats) -> tuple[float, float] | None:
    """Return a value and its share of the rows, if that is so large that a search would fit it."""
    values, counts = np.unique(y, return_counts=True)
    share = counts.max() / len(y)
    return (float(values[counts.argmax()]), float(share)) if share >= _HEAP else None


def family_name(model: NodeModel) -> str | None:
    """Return a GLM's family."""
    return model.glm.family if model.glm else None


def link_name(model: NodeModel) -> str | None:
    """Return a GLM's link."""
    return str(model.glm.link) if model.glm else None


def other_links(model: NodeModel) -> list[str]:
    """Return the usual links of a GLM's family, but for its own."""
    assert model.glm is not None
    return [link for link in _LINKS[model.glm.family_code] if link != model.glm.link]
