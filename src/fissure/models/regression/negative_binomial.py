"""Negative binomial regression, with the variance μ + αμ² and α estimated."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fissure.models.base import Fit, ModelData, Names, ResponseColumns
from fissure.models.descriptions import ClosedForm, InverseLink
from fissure.models.numerics.bounds import Guarantee
from fissure.models.numerics.estimates import Estimates, slope_names
from fissure.models.numerics.separation import is_separated
from fissure.models.numerics.terms import Terms
from fissure.models.regression import responses
from fissure.models.regression.model import BARRIERS, Regression
from fissure.runtime.arrays import Array, Floats, kernel_floats
from fissure.runtime.kernel import inner_kernel, kernel
from fissure.runtime.options import check_choice

ALPHA = "(alpha)"
_POWERS = {"log": 0.0, "sqrt": 0.5, "identity": 1.0}  # η = μ^power
_SUMMED = 24  # terms of Σ log(1 + kα) that are added one by one
_POISSON_NOTE = "Its counts are not overdispersed, so alpha is 0 and the fit is Poisson's."


class CountRegression(Regression):
    """A regression of counts whose one constant, if it has any, is a t with α = sinh² t.

    Near 0, t is √α, in which the edge α = 0 is an ordinary minimum. Far out it is linear in log α,
    along which a truncated count can tend to the logarithmic distribution.
    """

    guarantee = Guarantee(nonnegative=True)

    @abstractmethod
    def terms_in_alpha(self, data: ModelData, predictors: Floats) -> Terms:
        """Return `terms`, but with the derivatives in α in place of those in t."""

    def alpha_of(self, predictors: Floats) -> float:
        """Return α, which is 0 for a Poisson count."""
        return float(np.sinh(predictors[-1].flat[: self.n_constants].sum()) ** 2)

    def parameters(self, fit: Fit) -> Floats:
        parameters = super().parameters(fit)
        if self.n_constants:
            parameters[-1] = math.asinh(math.sqrt(parameters[-1]))
        return parameters

    def terms(self, data: ModelData, predictors: Floats) -> Terms:
        terms = self.terms_in_alpha(data, predictors)
        if self.n_constants:
            twice = 2 * predictors[-1, :1]
            terms.reparametrise(-1, np.sinh(twice), 2 * np.cosh(twice))
        return terms

    def reported_slopes(self, data: ModelData, predictors: Floats) -> Floats:
        return self.terms_in_alpha(data, predictors).slopes

    def with_alpha(self, data: ModelData, estimates: Estimates) -> Estimates:
        """Turn the last parameter into α. At α = 0 it counts as not estimated."""
        *others, root = estimates.parameters
        jacobian = np.diag([*np.ones(len(others)), np.sinh(2 * root)])
        estimates = estimates.mapped(lambda at: np.append(at[:-1], np.sinh(at[-1]) ** 2), jacobian)
        if estimates.parameters[-1] * (1 + data.y.mean()) >= 1e-9:
            return estimates
        estimated = np.append(estimates.estimated[:-1], False)
        return estimates._replace(estimated=estimated, notes=(*estimates.notes, _POISSON_NOTE))


@dataclass(frozen=True)
class NegativeBinomial(CountRegression):
    """Regression for overdispersed counts. The objective is the negative log-likelihood.

    The last coefficient, "(alpha)", is the α of the variance μ + αμ², which is 1/θ in R. Where
    the best α is 0 the fit is Poisson's, and that coefficient is missing and not tested.

    Attributes:
        link: "log", "sqrt" or "identity".
        regressors: The names of the design's columns, which the formula sets.
    """

    link: str = "log"
    regressors: Names = ()

    title = "negative binomial regression"
    prediction_kinds = ("mean", "link", "variance")
    n_constants = 1

    def __post_init__(self) -> None:
        check_choice("link", self.link, _POWERS)

    @property
    def ratio_name(self) -> str | None:
        return "rate_ratio" if self.link == "log" else None

    def bind(
        self, response: ResponseColumns, regressors: Names, precision_regressors: Names = ()
    ) -> Self:
        responses.single_column(response, self.title)
        return replace(self, regressors=regressors)

    def encode_response(self, response: ResponseColumns) -> Floats:
        advice = "For rates use an offset, or GLM('quasipoisson')."
        return responses.counts(response.columns[0], advice)[:, np.newaxis]

    def informed_constants(self, data: ModelData) -> Iterable[bool]:
        return [bool(data.y.any())]

    def terms_in_alpha(self, data: ModelData, predictors: Floats) -> Terms:
        y, eta = kernel_floats(data.y[:, 0]), predictors[0] + data.offset
        values = unit_terms(y, self._log_means(eta), self.alpha_of(predictors))
        terms = Terms.of_two(values * data.weights)
        if power := _POWERS[self.link]:
            rate = 1.0 / (power * eta)  # of log μ in η
            terms.reparametrise(0, rate, -rate / eta)
        return terms

    def starts(self, data: ModelData) -> Iterator[Sequence[Floats | float]]:
        centre = float(np.average(data.y[:, 0], weights=data.weights)) or 0.01
        power = _POWERS[self.link]
        for means in ((data.y[:, 0] + centre) / 2, centre):
            yield [(means**power if power else np.log(means)) - data.offset, 0.5]

    def softened(self, data: ModelData) -> Iterator[ModelData]:
        """Moving the counts off 0 puts a logarithmic barrier at a mean of 0."""
        if self.link != "log" and data.y.any():
            yield from (replace(data, y=data.y + share) for share in BARRIERS)

    def report(self, data: ModelData, estimates: Estimates) -> Fit:
        can_separate = estimates.runs_away and self.link == "log"
        separated = can_separate and is_separated(data.X, -1.0 * (data.y[:, 0] == 0))
        estimates = self.with_alpha(data, estimates._replace(runs_away=separated))
        return estimates.as_fit((*self.regressors, ALPHA), slope_names(self.regressors))

    def closed_form(self, fit: Fit) -> ClosedForm | None:
        return InverseLink(fit.coefficients, self.link)

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        predictors = self.predictors(data, self.parameters(fit))
        eta = predictors[0] + data.offset
        if kind == "link":
            return eta
        with np.errstate(all="ignore"):
            means = np.exp(self._log_means(eta))
            return means if kind == "mean" else means + self.alpha_of(predictors) * means**2

    def _log_means(self, eta: Floats) -> Floats:
        return eta if self.link == "log" else np.log(eta) / _POWERS[self.link]


@kernel
def unit_terms(y: Floats, log_means: Floats, alpha: float) -> Floats:
    """Return the loss and its derivatives in log μ and α, accurately down to α = 0.

    The likelihood is Π(1 + kα) · μ^y / (y!·(1 + αμ)^(y + 1/α)), with the product over k < y.
    """
    heads = np.zeros((_SUMMED + 1, 4))  # by y: the log of that product, its derivatives, log y!
    for k in range(_SUMMED):
        ratio = k / (1.0 + k * alpha)
        heads[k + 1, 0] = heads[k, 0] + math.log1p(k * alpha)
        heads[k + 1, 1], heads[k + 1, 2] = heads[k, 1] + ratio, heads[k, 2] - ratio * ratio
        heads[k + 1, 3] = heads[k, 3] + math.log(k + 1.0)
    joint = _log_product(float(_SUMMED), alpha)
    terms = np.empty((7, y.size))
    for i in range(y.size):
        count, mean = y[i], math.exp(log_means[i])
        head = int(count) if count < _SUMMED else _SUMMED
        product, first, second = heads[head, 0], heads[head, 1], heads[head, 2]
        log_factorial = heads[head, 3]
        if count > _SUMMED:
            far = _log_product(count, alpha)
            product, log_factorial = product + far[0] - joint[0], math.lgamma(count + 1.0)
            first, second = first + far[1] - joint[1], second + far[2] - joint[2]
        h, dh, ddh = _log1p_ratio(alpha * mean)
        damping = 1.0 / (1.0 + alpha * mean)
        damped = mean * damping
        in_mean = (count * alpha + 1) * mean * h - count * log_means[i]
        terms[0, i] = log_factorial - product + in_mean
        terms[1, i] = (mean - count) * damping
        terms[2, i] = count * damped + mean * mean * dh - first
        terms[3, i] = damped * damping * (1.0 + alpha * count)
        terms[4, i] = terms[5, i] = -damped * terms[1, i]
        terms[6, i] = mean * mean * mean * ddh - count * damped * damped - second
    return terms


@inner_kernel
def _log_product(y: float, alpha: float) -> tuple[float, float, float]:
    """Return Σ log(1 + kα) over k < y, up to a term free of y, and two derivatives in α.

    This is Stirling's series, which is exact to 1e-13 from y = 24.
    """
    h, dh, ddh = _log1p_ratio(y * alpha)
    damping = 1.0 / (1.0 + y * alpha)
    v, dv = alpha * damping, damping * damping
    square = v * v
    series = v * (1 / 12 - square * (1 / 360 - square / 1260))
    slope, bend = 1 / 12 - square * (1 / 120 - square / 252), v * (square / 63 - 1 / 60)
    ratio = y * damping
    return (
        y * h * (1.0 + (y - 0.5) * alpha) - y + series,
        y * y * dh + (y - 0.5) * ratio + slope * dv,
        y * y * y * ddh - (y - 0.5) * ratio * ratio + (bend * dv - 2.0 * slope * ratio) * dv,
    )


@inner_kernel
def _log1p_ratio(x: float) -> tuple[float, float, float]:
    """Return log(1 + x)/x and its first two derivatives."""
    if x > 0.01:
        value, damping = math.log1p(x) / x, 1.0 / (1.0 + x)
        first = (damping - value) / x
        return value, first, -(damping * damping + 2.0 * first) / x
    value, first, second = 0.0, 0.0, 0.0
    for k in range(8, -1, -1):
        value = 1.0 / (k + 1) - x * value
        first = -(k + 1) / (k + 2) - x * first
        second = (k + 1) * (k + 2) / (k + 3) - x * second
    return value, first, second
