"""Tests for added variables, which hold their level whatever the errors' shape and spread."""

import math

import numpy as np

from fissure.diagnosis.records import Test
from fissure.distributions.tails import log_f_tail, log_t_two_sided
from fissure.inference.dependence import Dependence, unit_sums
from fissure.inference.intervals import mean_variance
from fissure.inference.sandwich import variance_of
from fissure.models.numerics.least_squares import least_squares
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.runtime.arrays import Floats

_ROUNDING = 1e-10  # a direction with less of its squared length left is in the model already


class AddedVariables:
    """The weighted regression of working residuals g/h on a model's columns, with weights h.

    It is exact for a linear model, and one step of Fisher scoring for any other.
    """

    def __init__(
        self, X: Floats, g: Floats, h: Floats, dependence: Dependence, has_dispersion: bool = True
    ) -> None:
        self.roots = np.sqrt(h.clip(1e-300))
        whitener = least_squares(X, np.zeros(len(X)), h).whitener
        self.basis = X @ whitener[:, whitener.any(axis=0)] * self.roots[:, np.newaxis]
        self.dependence, self.has_dispersion = dependence, has_dispersion
        self.cases = np.ones(len(X)) if dependence.frequencies is None else dependence.frequencies
        self.leverages = np.vecdot(self.basis, self.basis) / self.cases
        working = np.where(h > 0, g, 0.0) / self.roots
        self.residuals = working - self.basis @ (self.basis.T @ working)

    def test(self, Z: Floats, level: float = 0.0) -> Test:
        """Return the F test or, if that reaches `level`, the weaker of it and the HC3 Wald test.

        The sandwich allows for uneven spread, clusters and time. The F test guards it where a few
        rows with small residuals would make it too small.
        """
        weighted = Z * self.roots[:, np.newaxis]
        left = weighted - self.basis @ (self.basis.T @ weighted)
        lengths = np.sqrt(np.einsum("ij,ij->j", weighted, weighted)).clip(1e-150)
        squares, directions = np.linalg.eigh(left.T @ left / np.outer(lengths, lengths))
        new = squares > _ROUNDING
        basis = left @ (directions[:, new] / np.sqrt(squares[new]) / lengths[:, np.newaxis])
        n, k, effects = self.cases.sum(), basis.shape[1], basis.T @ self.residuals
        if not k or (df := n - self.basis.shape[1] - k) < 2 or not effects.any():
            return Test()
        errors, explained = self.residuals - basis @ effects, float(effects @ effects)
        if self.has_dispersion:
            dispersion = max(errors @ errors, 1e-30 * explained) / df
            fall = n * math.log1p(explained / dispersion / df)
        else:  # a ratio of sums, because a Pearson residual is huge where h is nearly 0
            dispersion = np.sum((errors * self.roots) ** 2 / self.cases) / np.sum(self.roots**2)
            dispersion = max(dispersion * n / df, 1.0)
            fall = explained / dispersion
        log_p = log_f_tail(explained / dispersion / k, k, df)
        if math.exp(log_p) < level:
            log_p = max(log_p, self._wald(basis, effects, errors, df))
        return Test(log_p, fall, k)

    def _wald(self, basis: Floats, effects: Floats, errors: Floats, df: float) -> float:
        leverages = self.leverages + np.vecdot(basis, basis) / self.cases
        steps, k = basis * (errors / (1 - leverages).clip(1e-8))[:, np.newaxis], len(effects)
        if (units := self.dependence.units) is None:
            variance = variance_of(steps / self.cases[:, np.newaxis], self.dependence)
        else:
            free = (1 - unit_sums(basis**2, units)).clip(1e-8)
            variance = variance_of(unit_sums(steps, units) / free, self.dependence)
        statistic = float(effects @ symmetric_inverse(variance.covariance) @ effects)
        if units is not None:  # Hotelling's form, since the units may be few
            df = min(float(np.median(variance.df)), df)
            statistic, df = statistic * (df - k + 1) / df, df - k + 1
        return log_f_tail(statistic / k, k, df) if df > 0 and statistic > 0 else 0.0


def log_p_positive(
    values: Floats, weights: Floats, dependence: Dependence, scores: Floats | None = None
) -> float:
    """Test that a mean is above zero, allowing for the estimates that some `scores` gave."""
    if scores is not None:
        centred = scores - np.average(scores, axis=0, weights=weights)
        slopes = np.nan_to_num(least_squares(centred, values, weights).coefficients)
        values = values - centred @ slopes
    variance, df, _ = mean_variance(values, weights, dependence)
    if (mean := np.average(values, weights=weights)) > 0 and variance > 0:
        return log_t_two_sided(mean / math.sqrt(variance), df) - math.log(2)
    return 0.0
