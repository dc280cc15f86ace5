"""What zero-inflated and hurdle models share: a count with a log link, and a logit for zeros."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from fissure.errors import DataError
from fissure.models.base import Fit, ModelData, ResponseColumns
from fissure.models.numerics.bounds import Guarantee
from fissure.models.numerics.estimates import Estimates
from fissure.models.numerics.matrices import block_diagonal
from fissure.models.numerics.terms import CONSTANT, FIXED, Basis, Terms, constant_design, plain
from fissure.models.regression import responses
from fissure.models.regression.model import Regression
from fissure.models.regression.negative_binomial import (
    ALPHA,
    alpha_of,
    in_root,
    unit_terms,
    with_alpha,
)
from fissure.runtime.arrays import Array, Floats
from fissure.runtime.options import check_choice

ZERO_PREFIX = "(zero)_"
LEAST_LOG_MEAN = -200.0  # a truncated count is then 1, and a smaller mean would give 0/0
_TITLES = {"poisson": "Poisson", "negative_binomial": "negative binomial"}


@dataclass(frozen=True)
class TwoPart(Regression):
    """The predictors are log μ, a logit and, for the negative binomial, that of `alpha_of`."""

    takes_precision_part: ClassVar[bool] = True
    repeats_regressors: ClassVar[bool] = True
    has_local_optima: ClassVar[bool] = True

    distribution: str = "poisson"
    regressors: tuple[str, ...] = ()
    zero_regressors: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_choice("distribution", self.distribution, _TITLES)

    @abstractmethod
    def combined(self, y: Floats, log_means: Floats, logits: Floats, alpha: float) -> Terms:
        """Return the unweighted terms, in log μ, the logit and α."""

    @abstractmethod
    def count_share(self, logits: Floats, log_zero: Floats) -> Floats:
        """Return what multiplies the count's probability of each positive value."""

    @property
    def count_title(self) -> str:
        """The name of the count's distribution."""
        return _TITLES[self.distribution]

    @property
    def has_alpha(self) -> bool:
        """Whether the count is overdispersed."""
        return self.distribution != "poisson"

    @property
    def prediction_kinds(self) -> tuple[str, ...]:
        return ("mean", "count", "zero", "link")

    @property
    def ratio_name(self) -> str | None:
        return "ratio"  # of rates in the count, and of odds in the zeros

    def ratio_title(self, term: str) -> str:
        return "odds ratio" if term.startswith(ZERO_PREFIX) else "rate ratio"

    @property
    def guarantee(self) -> Guarantee:
        return Guarantee(nonnegative=True)

    def bind(
        self,
        response: ResponseColumns,
        regressors: tuple[str, ...],
        precision_regressors: tuple[str, ...] = (),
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

    def designs(self, data: ModelData) -> Sequence[Floats]:
        assert data.X_precision is not None
        return (data.X, data.X_precision, *[constant_design(len(data))] * self.has_alpha)

    def bases(self, data: ModelData) -> Sequence[Basis]:
        spread = CONSTANT if data.y.max() > 1 else FIXED
        bases = [Basis.of(X, data.weights) for X in self.designs(data)[:2]]
        return [*bases, *[spread] * self.has_alpha]

    def parameters(self, fit: Fit) -> Floats:
        parameters = super().parameters(fit)
        if self.has_alpha:
            parameters[-1] = math.asinh(math.sqrt(parameters[-1]))
        return parameters

    def terms(self, data: ModelData, predictors: Floats) -> Terms:
        terms = self._terms_in_alpha(data, predictors)
        return in_root(terms, predictors[2]) if self.has_alpha else terms

    def reported_slopes(self, data: ModelData, predictors: Floats) -> Floats:
        return self._terms_in_alpha(data, predictors).slopes

    def support(self, data: ModelData, terms: Terms) -> tuple[Floats, Floats]:
        """The logit is held in place only by rows that it is unsure of."""
        cases = np.clip(4 * terms.curvatures[1, 1] / data.weights, 0.0, 1.0)
        return data.weights * cases, cases

    def starts(self, data: ModelData) -> Iterator[Sequence[Floats | float]]:
        y = data.y[:, 0]
        centre = np.average(y, weights=data.weights * (y > 0)) if y.any() else 0.01
        for means in (np.where(y > 0, (y + centre) / 2, centre), centre):
            yield [np.log(means) - data.offset, 0.0, *[0.5] * self.has_alpha]

    def report(self, data: ModelData, estimates: Estimates) -> Fit:
        names = (*self.regressors, *(ZERO_PREFIX + name for name in self.zero_regressors))
        if self.has_alpha:
            estimates = with_alpha(estimates, data)
        return estimates.as_fit(
            (*names, *[ALPHA] * self.has_alpha), separated=estimates.runs_away, effects=names
        )

    def working_weights(self, data: ModelData, fit: Fit) -> Floats:
        with np.errstate(all="ignore"):
            curvatures = self.terms(data, self.predictors(data, self.parameters(fit))).curvatures
        return np.maximum(curvatures[0, 0], 0.0) + np.maximum(curvatures[1, 1], 0.0)

    def coefficient_map(self, centring: Floats, precision_centring: Floats) -> Floats | None:
        return block_diagonal(centring, precision_centring, np.eye(int(self.has_alpha)))

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        """The kind "count" is μ, and "zero" is the probability of a zero from either part."""
        predictors = self.predictors(data, self.parameters(fit))
        eta = predictors[0] + data.offset
        with np.errstate(all="ignore"):
            if kind in ("link", "count"):
                return eta if kind == "link" else np.exp(eta)
            eta = np.maximum(eta, LEAST_LOG_MEAN)
            log_zero = -count_terms(np.zeros(len(eta)), eta, self.parts(fit)[2]).losses
            share = self.count_share(predictors[1], log_zero)
            return share * np.exp(eta) if kind == "mean" else 1 + share * np.expm1(log_zero)

    def parts(self, fit: Fit) -> tuple[Floats, Floats, float]:
        """Return the coefficients of the count and of the zeros, and α."""
        ends = np.cumsum([len(self.regressors), len(self.zero_regressors)])
        count, zero, alpha = np.split(np.nan_to_num(fit.coefficients), ends)
        return count, zero, float(alpha.sum())

    def _terms_in_alpha(self, data: ModelData, predictors: Floats) -> Terms:
        alpha, size = alpha_of(predictors[2:]), len(predictors)
        eta, weights = predictors[0] + data.offset, data.weights
        losses, slopes, curvatures = self.combined(data.y[:, 0], eta, predictors[1], alpha)
        return Terms(losses * weights, slopes[:size] * weights, curvatures[:size, :size] * weights)


def count_terms(y: Floats, log_means: Floats, alpha: float) -> Terms:
    """Return a count's terms, with zeros in the place of the logit."""
    own = Terms.of_two(unit_terms(plain(y), plain(log_means), alpha))
    slopes, curvatures = np.zeros((3, len(y))), np.zeros((3, 3, len(y)))
    slopes[::2], curvatures[::2, ::2] = own.slopes, own.curvatures
    return Terms(own.losses, slopes, curvatures)
