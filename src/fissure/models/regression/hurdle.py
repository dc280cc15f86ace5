"""Counts whose zeros have a model of their own (Mullahy, 1986)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from fissure.models.base import Fit, ModelData
from fissure.models.descriptions import ClosedForm, TwoPartMean
from fissure.models.numerics.terms import Basis, Terms
from fissure.models.regression.two_part import LEAST_LOG_MEAN, TwoPart, count_terms
from fissure.runtime.arrays import Floats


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
        return f"hurdle {self.count_title} regression"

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
        log_means = np.where(y == 1, np.maximum(log_means, LEAST_LOG_MEAN), log_means)
        own, zero = (count_terms(count, log_means, alpha) for count in (y, np.zeros(len(y))))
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
