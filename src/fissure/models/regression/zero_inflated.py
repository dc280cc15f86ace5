"""Counts with extra zeros (Lambert, 1992)."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from fissure.models.base import Fit
from fissure.models.descriptions import ClosedForm, TwoPartMean
from fissure.models.numerics.terms import Terms
from fissure.models.regression.two_part import TwoPart, count_terms
from fissure.runtime.arrays import Floats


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
        return f"zero-inflated {self.count_title} regression"

    def combined(self, y: Floats, log_means: Floats, logits: Floats, alpha: float) -> Terms:
        """With c the count's loss, a zero's is log(1 + exp(logit)) − log(exp(logit) + exp(−c))."""
        losses, slopes, curvatures = count_terms(y, log_means, alpha)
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
