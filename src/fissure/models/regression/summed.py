"""Fit a linear model or GLM by Fisher scoring, from sums that add over the parts of a table."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fissure.errors import FitError
from fissure.models.base import Fit, ModelData, Names, NodeModel
from fissure.models.numerics.estimates import UNCONVERGED, Estimates, Recession
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.models.numerics.newton import NO_VALID_START, StepRule
from fissure.models.regression.glm import GLM
from fissure.models.regression.linear import ErrorVariance
from fissure.runtime.arrays import Bools, Floats

_ALIASED = 1e-11  # share of a column's sum of squares that the columns before it leave
_EXACT = 1e-26  # share of the response's sum of squares that is rounding error


class Sums(NamedTuple):
    """Some rows at one value of the coefficients."""

    loss: float  # half the deviance
    gradient: Floats  # of minus the loss
    information: Floats
    gram: Floats  # X′WX with the prior weights
    n_rows: float
    weight: float
    mass: float  # see `GLM.masses`
    squares: float  # of the response
    dispersion_sums: Floats


def derivatives(model: NodeModel, data: ModelData, point: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each row's loss, and its `offset_derivatives`."""
    terms = (model.glm or GLM()).terms_at(data, point)
    return terms.losses, -terms.slopes[0], terms.curvatures[0, 0]


def sums_at(model: NodeModel, data: ModelData, point: Floats) -> Sums:
    """Add up some rows."""
    glm, X = model.glm or GLM(), data.X
    terms, weights = glm.terms_at(data, point), glm.prior_weights(data)
    gram = (X.T * weights) @ X
    with np.errstate(all="ignore"):
        return Sums(
            loss=terms.losses.sum(),
            gradient=-terms.slopes[0] @ X,
            information=gram if model.is_least_squares else (X.T * terms.curvatures[0, 0]) @ X,
            gram=gram,
            n_rows=(weights > 0).sum(),
            weight=weights.sum(),
            mass=glm.masses(data).sum(),
            squares=np.dot(weights, np.square(data.y[:, 0])),
            dispersion_sums=glm.dispersion_sums(data, terms) if glm.has_dispersion else np.zeros(4),
        )


class Scoring:
    """One fit in progress. Give `advance` the sums at `point` until it `is_done`."""

    def __init__(self, model: NodeModel, starts: list[Floats]) -> None:
        self.model, self._glm, self.is_done = model, model.glm or GLM(), False
        self.point, *self._starts = starts
        self._n_passes, self._is_close = 0, False
        self._best: Floats
        self.sums: Sums  # at `_best`, once a pass has given finite ones

    def advance(self, sums: Sums) -> None:
        """Take a step, or shorten the last."""
        is_finite = math.isfinite(sums.loss + sums.information.sum() + sums.gradient.sum())
        if not (is_finite or self._n_passes):
            if not self._starts:
                raise FitError(NO_VALID_START)
            self.point = self._starts.pop(0)
            return
        self._n_passes += 1
        self.is_done = self._is_close or self._n_passes >= StepRule.most_iterations
        rounding = _EXACT * sums.squares if self.model.is_least_squares else 0.0
        rule = StepRule(0.0 if rounding else self._glm.resolution * sums.weight)
        negligible = rule.negligible(sums.loss) + rounding
        if self._n_passes > 1 and not (is_finite and sums.loss <= self.sums.loss + negligible):
            self.point = self._best if self.is_done else (self.point + self._best) / 2
            return
        if self._n_passes == 1:  # a start may use columns that these rows cannot tell apart
            self.estimated = _estimable(sums.gram)
            self.point = self._inverse(sums.gram) @ (sums.gram @ self.point)
            self.bread = self._inverse(sums.information)
        self._earlier_bread, self.bread = self.bread, self._inverse(sums.information)
        self.sums, self._best, self._step = sums, self.point, self.bread @ sums.gradient
        fall = float(self._step @ sums.gradient) / 2
        self._is_close = fall <= negligible
        if self.model.is_least_squares and fall < 0.999 * sums.loss:  # exact, without cancellation
            self.sums, self.is_done = sums._replace(loss=sums.loss - fall), True
        if self.model.is_least_squares or not self.is_done:
            self.point = self.point + self._step

    def _inverse(self, matrix: Floats) -> Floats:
        inverse, own = np.zeros_like(matrix), np.ix_(self.estimated, self.estimated)
        inverse[own] = symmetric_inverse(matrix[own])
        return inverse

    def fit(self, names: Names) -> Fit:
        """Return the fit. Only `with_likelihood` completes it."""
        sums, is_linear = self.sums, self.model.is_least_squares
        loss, dispersion_sums = float(sums.loss), sums.dispersion_sums.copy()
        if is_linear:  # the last step has lowered the loss, and with it Pearson's statistic
            loss *= loss > _EXACT * sums.squares
            dispersion_sums[2] = 2 * loss
        # On the way to infinity, each step moves the predictors of some rows by about 1.
        still_moves = self._step @ sums.gram @ self._step > 0.01 * sums.weight / sums.n_rows
        estimates = Estimates(
            parameters=self.point,
            estimated=self.estimated,
            loss=loss,
            covariance=self.bread,
            runs_away=self._glm.can_separate and bool(still_moves),
            notes=() if self._is_close or is_linear else (UNCONVERGED,),
            recession=Recession(self.point, self._earlier_bread),
        )
        fit = self._glm.deviance_fit(estimates, names, sums.mass, dispersion_sums)
        if is_linear:
            return replace(fit, state=ErrorVariance(variance=np.array([fit.objective / sums.mass])))
        return fit


def log_likelihood_of(model: NodeModel, fit: Fit, data: ModelData) -> float:
    """Return some rows' part of what `with_likelihood` takes."""
    return 0.0 if model.glm and model.glm.is_quasi else model.log_likelihoods(fit, data).sum()


def with_likelihood(model: NodeModel, fit: Fit, value: float) -> Fit:
    """Give a fit the log-likelihood of its rows, and the objective that follows from it."""
    if model.is_least_squares:
        return replace(fit, log_likelihood=value if fit.objective else math.inf)
    is_quasi = model.glm and model.glm.is_quasi
    return fit if is_quasi else replace(fit, log_likelihood=value, objective=-value)


def _estimable(gram: Floats) -> Bools:
    """Return the columns that are no combination of earlier ones."""
    left, kept = gram.copy(), np.zeros(len(gram), dtype=bool)
    for at in range(len(gram)):
        if left[at, at] > _ALIASED * gram[at, at]:
            kept[at] = True
            left -= np.outer(left[at], left[at] / left[at, at])
    return kept
