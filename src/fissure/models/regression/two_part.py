"""Zero-inflated (Lambert, 1992) and hurdle (Mullahy, 1986) models for counts."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from fissure.errors import DataError
from fissure.models.base import Fit, ModelData, Names, ResponseColumns
from fissure.models.descriptions import ClosedForm, TwoPartMean
from fissure.models.numerics.estimates import Estimates
from fissure.models.numerics.terms import Basis, Terms
from fissure.models.regression import responses
from fissure.models.regression.negative_binomial import ALPHA, CountRegression, unit_terms
from fissure.runtime.arrays import Array, Floats, kernel_floats
from fissure.runtime.options import check_choice

ZERO_PREFIX = "(zero)_"
_LEAST_LOG_MEAN = -200.0  # a truncated count is then 1, and a smaller mean would give 0/0
_TITLES = {"poisson": "Poisson", "negative_binomial": "negative binomial"}


@dataclass(frozen=True)
class TwoPart(CountRegression):
    """The predictors are log μ, a logit and, for the negative binomial, one for α."""

    distribution: str = "poisson"
    regressors: Names = ()
    zero_regressors: Names = ()

    prediction_kinds = ("mean", "count", "zero", "link")
    ratio_name = "ratio"  # of rates in the count, and of odds in the zeros
    takes_precision_part = True
    repeats_regressors = True
    has_local_optima = True

    def __post_init__(self) -> None:
        check_choice("distribution", self.distribution, _TITLES)

    @abstractmethod
    def combined(self, y: Floats, log_means: Floats, logits: Floats, alpha: float) -> Terms:
        """Return the unweighted terms, in log μ, the logit and α."""

    @abstractmethod
    def count_share(self, logits: Floats, log_zero: Floats) -> Floats:
        """Return what multiplies the count's probability of each positive value."""

    @property
    def n_constants(self) -> int:
        return int(self.distribution != "poisson")

    def ratio_title(self, term: str) -> str:
        return "odds ratio" if term.startswith(ZERO_PREFIX) else "rate ratio"

    def bind(
        self, response: ResponseColumns, regressors: Names, precision_regressors: Names = ()
    ) -> Self:
        column, y = responses.single_column(response, self.title), self.encode_response(response)
        if y.min() > 0 or y.max() == 0:
            raise DataError(
                f"The response {column.name!r} has {'no' if y.any() else 'only'} zeros, and "
                f"{self.title} needs both zeros and other counts. Use "
                f"the {self.distribution!r} model."
            )
        return replace(self, regressors=regressors, zero_regressors=precision_regressors)

    def encode_response(self, response: ResponseColumns) -> Floats:
        return responses.counts(response.columns[0], "For rates use an offset.")[:, np.newaxis]

    def informed_constants(self, data: ModelData) -> Iterable[bool]:
        return [data.y.max() > 1] * self.n_constants

    def support(self, data: ModelData, terms: Terms) -> tuple[Floats, Floats]:
        """The logit is held in place only by rows that it is unsure of."""
        cases = np.clip(4 * terms.curvatures[1, 1] / data.weights, 0.0, 1.0)
        return data.weights * cases, cases

    def starts(self, data: ModelData) -> Iterator[Sequence[Floats | float]]:
        y = data.y[:, 0]
        centre = np.average(y, weights=data.weights * (y > 0)) if y.any() else 0.01
        for means in (np.where(y > 0, (y + centre) / 2, centre), centre):
            yield [np.log(means) - data.offset, 0.0, *[0.5] * self.n_constants]

    def report(self, data: ModelData, estimates: Estimates) -> Fit:
        names = (*self.regressors, *(ZERO_PREFIX + name for name in self.zero_regressors))
        if self.n_constants:
            return self.with_alpha(data, estimates).as_fit((*names, ALPHA), effects=names)
        return estimates.as_fit(names, effects=names)

    def working_weights(self, data: ModelData, fit: Fit) -> Floats:
        curvatures = self.terms_at(data, self.parameters(fit)).curvatures
        return np.maximum(curvatures[0, 0], 0.0) + np.maximum(curvatures[1, 1], 0.0)

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        """The kind "count" is μ, and "zero" is the probability of a zero from either part."""
        predictors = self.predictors(data, self.parameters(fit))
        eta = predictors[0] + data.offset
        with np.errstate(all="ignore"):
            if kind in ("link", "count"):
                return eta if kind == "link" else np.exp(eta)
            eta = np.maximum(eta, _LEAST_LOG_MEAN)
            log_zero = -_count_terms(np.zeros(len(eta)), eta, self.parts(fit)[2]).losses
            share = self.count_share(predictors[1], log_zero)
            return share * np.exp(eta) if kind == "mean" else 1 + share * np.expm1(log_zero)

    def parts(self, fit: Fit) -> tuple[Floats, Floats, float]:
        """Return the coefficients of the count and of the zeros, and α."""
        ends = np.cumsum([len(self.regressors), len(self.zero_regressors)])
        count, zero, alpha = np.split(np.nan_to_num(fit.coefficients), ends)
        return count, zero, float(alpha.sum())

    def terms_in_alpha(self, data: ModelData, predictors: Floats) -> Terms:
        alpha, size = self.alpha_of(predictors), len(predictors)
        eta, weights = predictors[0] + data.offset, data.weights
        losses, slopes, curvatures = self.combined(data.y[:, 0], eta, predictors[1], alpha)
        return Terms(losses * weights, slopes[:size] * weights, curvatures[:size, :size] * weights)


@dataclass(frozen=True)
class ZeroInflated(TwoPart):
    """A mixture of certain zeros and a count, fitted by maximum likelihood as in R's pscl.

    The coefficients "(zero)_term" give the log odds of a certain zero. Their terms are the
    formula's middle part or, if it has none, the count's. An offset belongs to the count.

    Attributes:
        distribution: "poisson", or "negative_binomial", whose last coefficient is "(alpha)".
        regressors: The names of the count's design columns, which the formula sets.
        zero_regressors: Those of the zeros'.
    """

    @property
    def title(self) -> str:
        return f"zero-inflated {_TITLES[self.distribution]} regression"

    def combined(self, y: Floats, log_means: Floats, logits: Floats, alpha: float) -> Terms:
        """With c the count's loss, a zero's is log(1 + exp(logit)) − log(exp(logit) + exp(−c))."""
        losses, slopes, curvatures = _count_terms(y, log_means, alpha)
        evidence = np.where(y == 0, logits + losses, -np.inf)  # the log odds of a certain zero
        counted, certain, prior = (special.expit(x) for x in (-evidence, evidence, logits))
        losses = np.where(y == 0, -np.logaddexp(logits, -losses), losses) + np.logaddexp(0, logits)
        slopes[1] = 1.0  # now those of the evidence
        curvatures = counted * (curvatures - certain * slopes * slopes[:, np.newaxis])
        curvatures[1, 1] += prior * special.expit(-logits)
        slopes *= counted
        slopes[1] = prior - certain
        return Terms(losses, slopes, curvatures)

    def count_share(self, logits: Floats, log_zero: Floats) -> Floats:
        return special.expit(-logits)

    def closed_form(self, fit: Fit) -> ClosedForm | None:
        count, zero, _ = self.parts(fit)
        return TwoPartMean(count, -zero)


@dataclass(frozen=True)
class Hurdle(TwoPart):
    """A logit for any count above zero, and a truncated count for its size, as in R's pscl.

    The coefficients "(zero)_term" give the log odds of a count above zero. Their terms are the
    formula's middle part or, if it has none, the count's. An offset belongs to the count.

    Attributes:
        distribution: "poisson", or "negative_binomial", whose last coefficient is "(alpha)".
        regressors: The names of the count's design columns, which the formula sets.
        zero_regressors: Those of the zeros'.
    """

    @property
    def title(self) -> str:
        return f"hurdle {_TITLES[self.distribution]} regression"

    def bases(self, data: ModelData) -> Sequence[Basis]:
        """The count has only the columns that its positive rows can estimate."""
        count, *others = super().bases(data)
        positive = Basis.of(data.X, data.weights * (data.y[:, 0] > 0))
        if positive.rank < count.rank:
            count = Basis.of(data.X * positive.whitener.any(axis=1), data.weights)
        return [count, *others]

    def combined(self, y: Floats, log_means: Floats, logits: Floats, alpha: float) -> Terms:
        """With c₀ the count's loss at zero, truncation adds log(1 − exp(−c₀))."""
        positive = y > 0
        log_means = np.where(positive, log_means, 0.0)
        log_means = np.where(y == 1, np.maximum(log_means, _LEAST_LOG_MEAN), log_means)
        own, zero = (_count_terms(count, log_means, alpha) for count in (y, np.zeros(len(y))))
        odds, signs = 1 / np.expm1(zero.losses), 1 - 2.0 * positive
        pull = odds * zero.slopes
        losses = positive * (own.losses - np.log1p(odds)) + np.logaddexp(0, signs * logits)
        slopes = positive * (own.slopes + pull)
        bend = odds * zero.curvatures - pull * (pull + zero.slopes)[:, np.newaxis]
        curvatures = positive * (own.curvatures + bend)
        missed = special.expit(signs * logits)
        slopes[1], curvatures[1, 1] = signs * missed, missed * special.expit(-signs * logits)
        return Terms(losses, slopes, curvatures)

    def count_share(self, logits: Floats, log_zero: Floats) -> Floats:
        return special.expit(logits) / -np.expm1(log_zero)

    def closed_form(self, fit: Fit) -> ClosedForm | None:
        return TwoPartMean(*self.parts(fit))


def _count_terms(y: Floats, log_means: Floats, alpha: float) -> Terms:
    """Return a count's terms, with zeros in the place of the logit."""
    own = Terms.of_two(unit_terms(kernel_floats(y), kernel_floats(log_means), alpha))
    slopes, curvatures = np.zeros((3, len(y))), np.zeros((3, 3, len(y)))
    slopes[::2], curvatures[::2, ::2] = own.slopes, own.curvatures
    return Terms(own.losses, slopes, curvatures)
