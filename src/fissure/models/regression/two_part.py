"""Zero-inflated (Lambert, 1992) and hurdle (Mullahy, 1986) models for counts."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from fissure.errors import DataError
from fissure.models.base import Fit, ModelData, Names, ResponseColumns
from fissure.models.descriptions import ClosedForm, TwoPartMean
from fissure.models.numerics.estimates import Estimates
from fissure.models.numerics.terms import Basis, Terms, softplus
from fissure.models.regression import responses
from fissure.models.regression.negative_binomial import ALPHA, CountRegression, unit_terms
from fissure.runtime.arrays import Array, Floats, kernel_floats
from fissure.runtime.options import check_choice

ZERO_PREFIX = "(zero)_"
_LEAST_LOG_MEAN = -200.0  # a truncated count is then 1, and a smaller mean would give 0/0
_TITLES = {"poisson": "Poisson", "negative_binomial": "negative binomial"}


class _Combined(NamedTuple):
    """The unweighted loss of both parts, and its derivatives."""

    counts: Terms  # in log μ and any α
    slopes: Floats  # in the logit
    curvatures: Floats
    mixed: Floats | float = 0.0  # in the logit and each of the count's predictors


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
    def combined(self, y: Floats, log_means: Floats, logits: Floats, alpha: float) -> _Combined:
        """Return each row's loss."""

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
            log_zero = -self._count_terms(np.zeros(len(eta)), eta, self.parts(fit)[2]).losses
            share = self.count_share(predictors[1], log_zero)
            return share * np.exp(eta) if kind == "mean" else 1 + share * np.expm1(log_zero)

    def parts(self, fit: Fit) -> tuple[Floats, Floats, float]:
        """Return the coefficients of the count and of the zeros, and α."""
        ends = np.cumsum([len(self.regressors), len(self.zero_regressors)])
        count, zero, alpha = np.split(np.nan_to_num(fit.coefficients), ends)
        return count, zero, float(alpha.sum())

    def terms_in_alpha(self, data: ModelData, predictors: Floats) -> Terms:
        eta, weights = predictors[0] + data.offset, data.weights
        both = self.combined(data.y[:, 0], eta, predictors[1], self.alpha_of(predictors))
        slopes, curvatures = (
            np.empty_like(predictors),
            np.empty((len(predictors), *predictors.shape)),
        )
        slopes[::2], curvatures[::2, ::2] = both.counts.slopes, both.counts.curvatures
        slopes[1], curvatures[1, 1] = both.slopes, both.curvatures
        curvatures[1, ::2] = curvatures[::2, 1] = both.mixed
        return Terms(both.counts.losses * weights, slopes * weights, curvatures * weights)

    def _count_terms(self, y: Floats, log_means: Floats, alpha: float) -> Terms:
        values = unit_terms(kernel_floats(y), kernel_floats(log_means), alpha)
        return Terms.of_two(values) if self.n_constants else Terms.of_one(*values[[0, 1, 3]])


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

    def combined(self, y: Floats, log_means: Floats, logits: Floats, alpha: float) -> _Combined:
        """With c the count's loss, a zero's is log(1 + exp(logit)) − log(exp(logit) + exp(−c))."""
        losses, slopes, curvatures = self._count_terms(y, log_means, alpha)
        evidence = np.where(y == 0, logits + losses, -np.inf)  # the log odds of a certain zero
        _, certain, counted = softplus(evidence)
        norm, prior, rest = softplus(logits)
        # The sum's logarithm is that of its larger term, less that of the term's share.
        of_zeros = np.minimum(losses, -logits) + np.log(np.maximum(certain, counted))
        doubt = certain * counted
        count = Terms(
            np.where(y == 0, of_zeros, losses) + norm,
            counted * slopes,
            counted * curvatures - doubt * slopes * slopes[:, np.newaxis],
        )
        return _Combined(count, prior - certain, prior * rest - doubt, -doubt * slopes)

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

    def combined(self, y: Floats, log_means: Floats, logits: Floats, alpha: float) -> _Combined:
        """With c₀ the count's loss at zero, truncation adds log(1 − exp(−c₀))."""
        positive = y > 0
        log_means = np.where(positive, log_means, 0.0)
        log_means = np.where(y == 1, np.maximum(log_means, _LEAST_LOG_MEAN), log_means)
        own, zero = (self._count_terms(count, log_means, alpha) for count in (y, np.zeros(len(y))))
        odds, signs = 1 / np.expm1(zero.losses), 1 - 2.0 * positive
        pull = odds * zero.slopes
        bend = odds * zero.curvatures - pull * (pull + zero.slopes)[:, np.newaxis]
        of_logit, missed, hit = softplus(signs * logits)
        count = Terms(
            positive * (own.losses - np.log1p(odds)) + of_logit,
            positive * (own.slopes + pull),
            positive * (own.curvatures + bend),
        )
        return _Combined(count, signs * missed, missed * hit)

    def count_share(self, logits: Floats, log_zero: Floats) -> Floats:
        return special.expit(logits) / -np.expm1(log_zero)

    def closed_form(self, fit: Fit) -> ClosedForm | None:
        return TwoPartMean(*self.parts(fit))
