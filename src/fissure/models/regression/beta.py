"""Beta regression, with a submodel for the precision (Ferrari and Cribari-Neto, 2004)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from fissure.errors import FitError
from fissure.models.base import Fit, ModelData, Names, ResponseColumns
from fissure.models.descriptions import ClosedForm, InverseLink
from fissure.models.numerics.estimates import Estimates
from fissure.models.numerics.search import HopelessError, Optimum
from fissure.models.numerics.terms import Terms
from fissure.models.regression import deviances, responses
from fissure.models.regression.links import (
    LINKS,
    LOG_ROOT_TWO_PI,
    LOGIT,
    Link,
    log_density,
    log_probabilities,
    relative_curvature,
)
from fissure.models.regression.model import Regression
from fissure.runtime.arrays import Array, Floats, kernel_floats
from fissure.runtime.kernel import inner_kernel, kernel
from fissure.runtime.options import check_choice

PRECISION_PREFIX = "(phi)_"
_MOST_LOG_PRECISION = 23.0  # beyond it, rounding decides the likelihood


@dataclass(frozen=True)
class Beta(Regression):
    """Regression for proportions strictly between 0 and 1, by maximum likelihood.

    The response has the mean μ and the variance μ(1 − μ)/(1 + φ). The formula's middle part, if it
    has one, models log φ, and those coefficients are named "(phi)_term".

    Attributes:
        link: For the mean: "logit", "probit", "cloglog", "loglog" or "cauchit".
        regressors: The names of the mean's design columns, which the formula sets.
        precision_regressors: Those of the precision's.
    """

    link: str = "logit"
    regressors: Names = ()
    precision_regressors: Names = ()

    prediction_kinds = ("mean", "link", "precision", "variance", "quantile")
    takes_precision_part = True

    def __post_init__(self) -> None:
        check_choice("link", self.link, [name for name in LINKS if LINKS[name].code >= LOGIT])

    @property
    def title(self) -> str:
        return "beta regression" + f" ({self.link} link)" * (self.link != "logit")

    def bind(
        self, response: ResponseColumns, regressors: Names, precision_regressors: Names = ()
    ) -> Self:
        responses.single_column(response, self.title)
        return replace(self, regressors=regressors, precision_regressors=precision_regressors)

    def encode_response(self, response: ResponseColumns) -> Floats:
        column = response.columns[0]
        y = responses.numbers(column)
        advice = "Divide percentages by 100. With exact 0s or 1s, use GLM('quasibinomial')."
        responses.refuse(column, (y <= 0) | (y >= 1), "strictly between 0 and 1", advice)
        return y[:, np.newaxis]

    def terms(self, data: ModelData, predictors: Floats, *, expected: bool = False) -> Terms:
        y, eta = kernel_floats(data.y[:, 0]), predictors[0] + data.offset
        values = _unit_terms(LINKS[self.link], y, eta, predictors[1], not expected)
        return Terms.of_two(values * data.weights)

    def expected_terms(self, data: ModelData, predictors: Floats) -> Terms:
        return self.terms(data, predictors, expected=True)

    def starts(self, data: ModelData) -> Iterator[Sequence[Floats | float]]:
        y = data.y[:, 0]
        centre = np.average(y, weights=data.weights)
        variance = max(np.average((y - centre) ** 2, weights=data.weights), 1e-9 * centre**2)
        log_precision = math.log(max(centre * (1 - centre) / variance - 1, 0.1))
        for means in (0.9 * y + 0.1 * centre, np.array([centre])):
            yield [deviances.predictors_of(LINKS[self.link], means) - data.offset, log_precision]

    def check(self, data: ModelData, optimum: Optimum) -> None:
        exact = self.predictors(data, optimum.parameters)[1] > _MOST_LOG_PRECISION
        if exact.any():
            raise (HopelessError if exact.all() else FitError)(
                "The mean fits some rows exactly, so the precision of the beta regression is "
                "infinite. Check that the response varies, or use fewer terms for the precision."
            )

    def report(self, data: ModelData, estimates: Estimates) -> Fit:
        precisions = (PRECISION_PREFIX + name for name in self.precision_regressors)
        return estimates._replace(runs_away=False).as_fit((*self.regressors, *precisions), ())

    def closed_form(self, fit: Fit) -> ClosedForm | None:
        return InverseLink(fit.coefficients, self.link)

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        eta, log_precisions = self.predictors(data, fit.coefficients)
        eta += data.offset
        means, precisions = deviances.means_of(LINKS[self.link], eta), np.exp(log_precisions)
        if kind == "quantile":
            shapes = np.array([means, 1 - means]) * precisions
            return special.betaincinv(*shapes[..., np.newaxis], responses.asked_probabilities(at))
        variances = means * (1 - means) / (1 + precisions)
        return {"mean": means, "link": eta, "precision": precisions, "variance": variances}[kind]


@kernel
def _unit_terms(link: Link, y: Floats, eta: Floats, log_phi: Floats, observed: bool) -> Floats:
    """Return the loss and its derivatives in η and log φ, through the shapes μφ and (1 − μ)φ."""
    terms = np.empty((7, y.size))
    last, phi, whole = math.nan, 0.0, (0.0, 0.0, 0.0)
    for i in range(y.size):
        if log_phi[i] != last:
            last, phi = log_phi[i], math.exp(log_phi[i])
            whole = _log_gamma(phi)
        log_mean, log_rest = log_probabilities(link, eta[i])
        a, b = phi * math.exp(log_mean), phi * math.exp(log_rest)
        first, second = _log_gamma(a), _log_gamma(b)
        log_y, log_other = math.log(y[i]), math.log1p(-y[i])
        in_a, in_b = first[1] - whole[1] - log_y, second[1] - whole[1] - log_other
        rate = phi * math.exp(log_density(link, eta[i]))  # of a in η
        terms[0, i] = first[0] + second[0] - whole[0] - (a - 1.0) * log_y - (b - 1.0) * log_other
        terms[1, i], terms[2, i] = rate * (in_a - in_b), a * in_a + b * in_b
        bend = relative_curvature(link, eta[i])
        terms[3, i] = rate * rate * (first[2] + second[2]) + observed * terms[1, i] * bend
        terms[4, i] = terms[5, i] = rate * (a * first[2] - b * second[2]) + observed * terms[1, i]
        terms[6, i] = a * a * first[2] + b * b * second[2] - phi * phi * whole[2]
        terms[6, i] += observed * terms[2, i]
    return terms


@inner_kernel
def _log_gamma(x: float) -> tuple[float, float, float]:
    """Return log Γ(x) and its first two derivatives, by recurrence and Stirling's series."""
    product, first, second = 1.0, 0.0, 0.0
    while 0.0 <= x < 10.0:
        product, first, second = product * x, first - 1.0 / x, second + 1.0 / (x * x)
        x += 1.0
    v, log_x = 1.0 / x, math.log(x)
    s = v * v
    series = v * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s / 1188))))
    first += log_x - v / 2 - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
    second += v + s / 2 + s * v * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * 5 / 66))))
    return (x - 0.5) * log_x - x + LOG_ROOT_TWO_PI + series - math.log(product), first, second
