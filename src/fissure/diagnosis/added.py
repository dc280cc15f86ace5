"""Tests for added variables, which hold their level whatever the errors' shape and spread."""

import math
from typing import NamedTuple

import numpy as np

from fissure.distributions.tails import log_f_tail, log_t_two_sided
from fissure.inference.dependence import Dependence, unit_sums
from fissure.inference.sandwich import mean_influences, variance_of
from fissure.models.base import symmetric_inverse
from fissure.models.numerics.least_squares import least_squares
from fissure.runtime.arrays import Floats

_ROUNDING = 1e-10  # a direction with less of its squared length left is in the model already


class Test(NamedTuple):
    """The evidence for some added columns."""

    log_p: float = 0.0
    fall: float = 0.0  # in the scaled deviance, after one scoring step
    n_added: int = 0
    sign: float = 0.0  # of the first column's coefficient, if it were added alone


class AddedVariables:
    """The weighted regression of working residuals g/h on a model's columns, with weights h.

    It is exact for a linear model, and one step of Fisher scoring for any other.
    """

    def __init__(
        self,
        X: Floats,
        g: Floats,
        h: Floats,
        dependence: Dependence,
        *,
        has_dispersion: bool = True,
    ) -> None:
        self.roots = np.sqrt(h.clip(1e-300))
        whitener = least_squares(X, np.zeros(len(X)), h).whitener
        self.basis = X @ whitener[:, whitener.any(axis=0)] * self.roots[:, np.newaxis]
        self.dependence, self.has_dispersion = dependence, has_dispersion
        self.cases = np.ones(len(X)) if dependence.frequencies is None else dependence.frequencies
        self.leverages = np.einsum("ij,ij->i", self.basis, self.basis) / self.cases
        self.residuals = self.left_of(np.where(h > 0, g, 0.0) / self.roots)

    def left_of(self, values: Floats) -> Floats:
        """Return what the model's columns leave of some weighted values."""
        return values - self.basis @ (self.basis.T @ values)

    def test(self, Z: Floats, level: float = 1.0, *, sandwich: bool = True) -> Test:
        """Return the weaker of the F test and the HC3 Wald test, if the first reaches `level`.

        The sandwich allows for uneven spread, clusters and time. The F test guards it where a few
        rows with small residuals would make it too small.
        """
        weighted = Z * self.roots[:, np.newaxis]
        left = self.left_of(weighted)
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
        if sandwich and log_p <= math.log(level):
            log_p = max(log_p, self._wald(basis, effects, errors, df))
        return Test(log_p, fall, k, float(np.sign(left[:, 0] @ self.residuals)))

    def _wald(self, basis: Floats, effects: Floats, errors: Floats, df: float) -> float:
        leverages = self.leverages + np.einsum("ij,ij->i", basis, basis) / self.cases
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
    variance = variance_of(mean_influences(values[:, np.newaxis], weights, dependence), dependence)
    mean, square = np.average(values, weights=weights), variance.covariance[0, 0]
    if not (mean > 0 and square > 0):
        return 0.0
    return log_t_two_sided(mean / math.sqrt(square), float(variance.df[0])) - math.log(2)


def adjusted(log_p: float, n_tests: float) -> float:
    """Return the logarithm of Bonferroni's p-value."""
    return min(log_p + math.log(n_tests), 0.0)
