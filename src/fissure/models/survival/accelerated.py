"""Accelerated failure time models for right-censored times: log T = x′β + σε."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from fissure.models.base import Fit, ModelData, Names, ResponseColumns
from fissure.models.descriptions import ClosedForm, InverseLink
from fissure.models.numerics.bounds import Guarantee
from fissure.models.numerics.estimates import Estimates, slope_names
from fissure.models.numerics.least_squares import linear_predictor
from fissure.models.numerics.search import HopelessError, Optimum
from fissure.models.numerics.separation import is_separated
from fissure.models.numerics.terms import Terms, softplus
from fissure.models.regression import responses
from fissure.models.regression.model import Regression
from fissure.runtime.arrays import Array, Floats
from fissure.runtime.options import check_choice

LOG_SCALE = "Log(scale)"
_LEAST_SCALE = 1e-5  # a smaller σ is on its way to zero


def _extreme_value(r: Floats, events: Floats) -> tuple[Floats, Floats, Floats]:
    hazard = np.exp(r)
    return hazard - events * r, hazard - events, hazard


def _logistic(r: Floats, events: Floats) -> tuple[Floats, Floats, Floats]:
    cumulative, failed, surviving = softplus(r)
    count = 1.0 + events
    return count * cumulative - events * r, count * failed - events, count * failed * surviving


def _normal(r: Floats, events: Floats) -> tuple[Floats, Floats, Floats]:
    losses, slopes, curvatures = 0.5 * (r * r + math.log(math.tau)), r.copy(), np.ones_like(r)
    censored = np.nonzero(events == 0)
    tail = -special.log_ndtr(-r[censored])
    hazard = np.exp(tail - losses[censored])
    losses[censored], slopes[censored] = tail, hazard
    curvatures[censored] = np.clip(hazard * (hazard - r[censored]), 0.0, 1.0)
    return losses, slopes, curvatures


def _on_log_time(parameters: Floats) -> Floats:
    """Return β and log σ from β/σ and 1/σ − 1."""
    return np.append(parameters[:-1] / (1 + parameters[-1]), -np.log1p(parameters[-1]))


class _Errors(NamedTuple):
    """The law of ε."""

    title: str
    # Minus the log density for an event, or else minus the log tail, with two derivatives.
    terms: Callable[[Floats, Floats], tuple[Floats, Floats, Floats]]
    quantile: Callable[[Floats], Floats]
    mean: Callable[[float], float]  # of exp(σε), given σ


_WEIBULL = _Errors(
    "Weibull", _extreme_value, lambda p: np.log(-np.log1p(-p)), lambda s: special.gamma(1 + s)
)
_ERRORS = {
    "weibull": _WEIBULL,
    "exponential": _WEIBULL._replace(title="exponential"),
    "lognormal": _Errors("log-normal", _normal, special.ndtri, lambda s: np.exp(s * s / 2)),
    "loglogistic": _Errors(
        "log-logistic", _logistic, special.logit, lambda s: 1 / np.sinc(s) if s < 1 else math.inf
    ),
}


@dataclass(frozen=True)
class Survival(Regression):
    """Parametric regression for `Surv(time, event)` or `Surv(start, stop, event)`.

    The coefficients act on log time, as in R's `survreg`, and the last is "Log(scale)", log σ.

    Attributes:
        distribution: "weibull", "exponential" (where σ is 1), "lognormal" or "loglogistic".
        regressors: The names of the design's columns, which the formula sets.
        event_code: The value that marks an event, which the data set.
    """

    distribution: str = "weibull"
    regressors: Names = ()
    event_code: int = 1

    prediction_kinds = (
        "median",
        "mean",
        "link",
        "survival",
        "hazard",
        "cumulative_hazard",
        "quantile",
    )
    ratio_name = "time_ratio"

    def __post_init__(self) -> None:
        check_choice("distribution", self.distribution, _ERRORS)

    @property
    def title(self) -> str:
        return f"{_ERRORS[self.distribution].title} survival regression"

    def hazard_ratios(self, fit: Fit) -> Fit | None:
        """Return −β/σ, with its covariance by the delta method, if the hazards are proportional."""
        if self.distribution not in ("weibull", "exponential") or fit.covariance is None:
            return None
        n_terms, rate = len(self.regressors), 1 / self._scale(fit)
        logs = -rate * fit.coefficients[:n_terms]
        jacobian = np.column_stack([-rate * np.eye(n_terms), -np.nan_to_num(logs)])
        jacobian = jacobian[:, : len(fit.names)]
        covariance = jacobian @ np.nan_to_num(fit.covariance) @ jacobian.T
        covariance[np.isnan(np.outer(logs, logs) * fit.covariance[:n_terms, :n_terms])] = np.nan
        return replace(fit, names=self.regressors, coefficients=logs, covariance=covariance)

    def n_penalised(self, root: Fit) -> int:
        return len(self.regressors)

    def bind(
        self, response: ResponseColumns, regressors: Names, precision_regressors: Names = ()
    ) -> Self:
        code = responses.event_code(response, self.title)
        return replace(self, regressors=regressors, event_code=code)

    def encode_response(self, response: ResponseColumns) -> Floats:
        y = responses.survival_times(response, self.event_code)
        advice = "Correct it, or use the 'cox' model, which takes a time of 0."
        responses.refuse(response.columns[-2], y[:, 0] <= 0, "a positive time", advice)
        return y

    @property
    def n_constants(self) -> int:
        """The predictors are x′β/σ and, unless σ is 1, 1/σ − 1. The loss is convex in them."""
        return int(self.distribution != "exponential")

    def informed_constants(self, data: ModelData) -> Iterable[bool]:
        """With no event the rows say nothing of σ, which stays at 1."""
        return [bool(data.y[:, 1].any())] * self.n_constants

    def parameters(self, fit: Fit) -> Floats:
        parameters = super().parameters(fit) / self._scale(fit)
        if self.n_constants:
            parameters[-1] = 1 / self._scale(fit) - 1
        return parameters

    def terms(self, data: ModelData, predictors: Floats) -> Terms:
        """A row that enters late is known to survive until then, so that part is taken out."""
        terms = self._terms_from_zero(data, predictors)
        if data.y.shape[1] > 2:
            late = np.flatnonzero(data.y[:, 2] > 0)
            entries = replace(data.take(late), y=data.y[late, 2:] * [1.0, 0.0])
            until_entry = self._terms_from_zero(entries, predictors[:, late])
            for whole, part in zip(terms, until_entry, strict=True):
                whole[..., late] -= part
        return terms

    def _terms_from_zero(self, data: ModelData, predictors: Floats) -> Terms:
        weights, events, log_times = data.weights, data.y[:, 1], np.log(data.y[:, 0])
        u = log_times - data.offset
        rate = 1.0 + predictors[1, :1].sum() if self.n_constants else 1.0
        errors = _ERRORS[self.distribution]
        losses, slopes, curvatures = errors.terms(rate * u - predictors[0], events)
        losses += events * (log_times - np.log(rate))
        if not self.n_constants:
            return Terms.of_one(weights * losses, -weights * slopes, weights * curvatures)
        mixed, barrier = -curvatures * u, events / rate
        values = [losses, -slopes, slopes * u - barrier, curvatures, mixed, mixed]
        return Terms.of_two(np.array([*values, barrier / rate - mixed * u]) * weights)

    def reported_slopes(self, data: ModelData, predictors: Floats) -> Floats:
        slopes = self.terms(data, predictors).slopes
        if not self.n_constants:
            return slopes
        rate = 1.0 + predictors[1]
        return np.array([rate * slopes[0], -rate * slopes[1] - predictors[0] * slopes[0]])

    @property
    def guarantee(self) -> Guarantee:
        return Guarantee() if self.n_constants else Guarantee(tilt=1.0)  # the loss is Poisson's

    def support(self, data: ModelData, terms: Terms) -> tuple[Floats, Floats]:
        return data.weights * (data.y[:, 1] + 1e-3), data.y[:, 1]

    def starts(self, data: ModelData) -> Iterator[Sequence[Floats | float]]:
        u = np.log(data.y[:, 0]) - data.offset
        rate = 1.0
        if self.n_constants and data.y[:, 1].any():
            rate = 1 / max(float(u.std()), 0.01)
        for centre in (u + 0.5 / rate, u.max()):
            yield [rate * centre, rate - 1][: 1 + self.n_constants]

    def check(self, data: ModelData, optimum: Optimum) -> None:
        if self.n_constants and optimum.parameters[-1] > 1 / _LEAST_SCALE:
            raise HopelessError(
                f"The {self.title} fits every event's time exactly, so its scale is zero. It needs "
                "more events than coefficients, at different times.",
                culprits=data.y[:, 1] > 0,
            )

    def report(self, data: ModelData, estimates: Estimates) -> Fit:
        separated = estimates.runs_away and is_separated(data.X, 1.0 - data.y[:, 1])
        estimates, effects = estimates._replace(runs_away=separated), slope_names(self.regressors)
        if not self.n_constants:
            return estimates.as_fit(self.regressors, effects)
        scale = 1 / (1 + estimates.parameters[-1])
        slopes = estimates.parameters[:-1] * scale
        jacobian = scale * np.eye(len(slopes) + 1)
        jacobian[:, -1] = -scale * np.append(slopes, 1.0)
        estimates = estimates.mapped(_on_log_time, jacobian)
        return estimates.as_fit((*self.regressors, LOG_SCALE), effects)

    def offset_derivatives(self, data: ModelData, fit: Fit) -> tuple[Floats, Floats] | None:
        found, scale = super().offset_derivatives(data, fit), self._scale(fit)
        return found and (found[0] / scale, found[1] / scale**2)

    def events(self, data: ModelData) -> Floats | None:
        return data.y[:, 1]

    def closed_form(self, fit: Fit) -> ClosedForm | None:
        zeros = np.zeros((1, len(self.regressors)))
        origin = ModelData(y=zeros, X=zeros, weights=np.ones(1), offset=np.zeros(1))
        return InverseLink(fit.coefficients, "log", self.predict(fit, origin, "median")[0])

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        errors, scale = _ERRORS[self.distribution], self._scale(fit)
        eta = linear_predictor(data.X, fit.coefficients[: len(self.regressors)]) + data.offset
        if kind == "link":
            return eta
        with np.errstate(all="ignore"):
            if kind == "mean":
                return np.exp(eta) * errors.mean(scale)
            if kind == "median":
                return np.exp(eta + scale * errors.quantile(np.array(0.5)))
            if kind == "quantile":
                shifts = scale * errors.quantile(responses.asked_probabilities(at))
                return np.exp(eta[:, np.newaxis] + shifts)
            times = np.clip(responses.asked_times(kind, at), 1e-300, 1e300)
            r = (np.log(times) - eta[:, np.newaxis]) / scale
            cumulative, slopes, _ = errors.terms(r, np.zeros_like(r))
            if kind == "hazard":
                return slopes / (scale * times)
            return np.exp(-cumulative) if kind == "survival" else cumulative

    def _scale(self, fit: Fit) -> float:
        return math.exp(np.nan_to_num(fit.coefficients[-1])) if self.n_constants else 1.0
