"""Fit a mixed model: by REML if it is linear, and by Laplace's approximation if it is a GLM."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fissure.errors import FitError
from fissure.mixed.covariance import (
    RUNAWAY_INFORMATION,
    Basis,
    Covariance,
    Products,
    conditional_variances,
    factors_of,
    random_part,
    starting_parameters,
)
from fissure.mixed.terms import Grouping
from fissure.models.base import Fit, ModelData
from fissure.models.numerics.least_squares import least_squares, linear_predictor
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.models.regression.glm import GLM
from fissure.runtime.arrays import Floats

_STEP = 1e-4  # of central differences, in parameters whose standard errors are far larger
_LEAST_CURVATURE = 1e-12  # of a case; a separated row has less


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class MixedFit:
    """A mixed model, on a design of full rank."""

    parameters: Floats  # of `factors_of`
    coefficients: Floats
    modes: list[Floats]  # standardised
    covariance: Covariance  # of the response, or of a GLM's working response
    slopes: Floats  # of the log-likelihood in each row's predictor, which is V⁻¹(y − Xβ)
    residual_variance: float | None = None
    log_likelihood: float = math.nan
    coefficient_covariance: Floats | None = None  # if it is not (X′V⁻¹X)⁻¹


def linear_fit(data: ModelData, groupings: Sequence[Grouping], start: Floats | None) -> MixedFit:
    """Maximise the restricted likelihood (Patterson and Thompson, 1971)."""
    y, weights, df = data.y[:, 0] - data.offset, data.weights, data.size - data.X.shape[1]
    problem = _Restricted(data.X, y, Products(groupings, weights), df)
    parameters = problem.solve(start, 1e-4)
    covariance = Covariance(problem.products, factors_of(parameters, groupings))
    coefficients, rss, log_determinants = problem.profile(covariance)
    residuals = (y - data.X @ coefficients)[:, np.newaxis]
    variance = rss / df
    deviance = log_determinants + df * (1 + math.log(math.tau * variance))
    deviance -= 0.0 if data.weights_are_counts else float(np.log(weights).sum())
    factors = [factor * math.sqrt(variance) for factor in covariance.factors]
    scaled = Covariance(Products(groupings, weights / variance), factors)
    return MixedFit(
        parameters=parameters,
        coefficients=coefficients,
        modes=scaled.modes(residuals),
        covariance=scaled,
        slopes=scaled.solve(residuals)[:, 0],
        residual_variance=variance,
        log_likelihood=-deviance / 2,
    )


class _Restricted:
    """The restricted likelihood, with β profiled out, and σ² too unless `df` is None."""

    def __init__(self, X: Floats, y: Floats, products: Products, df: float | None) -> None:
        self.products, self._df = products, df
        self._plain = plain = least_squares(X, y, products.weights)
        if df is not None and (plain.exact or df < 1):
            raise FitError(
                "The regressors fit the response exactly, so there is no variance left for random "
                "effects. Use fewer regressors, or leave random_effects out."
            )
        # X is whitened and y gives way to its residual, so that their products lose no digits.
        residuals = y - linear_predictor(X, plain.coefficients)
        self._gram = np.diag(np.append(np.ones(plain.rank), products.weights @ residuals**2))
        self._sums = [
            np.concatenate([of_design @ plain.whitener, of_residuals], axis=2)
            for of_design, of_residuals in zip(
                products.sums(X), products.sums(residuals), strict=True
            )
        ]
        self._log_units = -float(np.linalg.slogdet(plain.whitener[plain.estimated])[1])

    def profile(self, covariance: Covariance) -> tuple[Floats, float, float]:
        """Return β, the penalised sum of squares, and log |A| + log |X′V⁻¹X|."""
        gram = self._gram - covariance.explained(self._sums)
        root = np.linalg.cholesky(gram[:-1, :-1])
        shift = np.linalg.solve(gram[:-1, :-1], gram[-1, :-1])
        log_information = 2 * (float(np.log(root.diagonal()).sum()) + self._log_units)
        return (
            np.nan_to_num(self._plain.coefficients) + self._plain.whitener @ shift,
            max(float(gram[-1, -1] - shift @ gram[-1, :-1]), 1e-15 * self._gram[-1, -1]),
            covariance.log_determinant + log_information,
        )

    def solve(self, start: Floats | None, tolerance: float) -> Floats:
        """Return the best parameters of Λ, where the deviance's gradient is below `tolerance`."""
        groupings = self.products.groupings

        def deviance(parameters: Floats) -> float:
            try:
                covariance = Covariance(self.products, factors_of(parameters, groupings))
                _, rss, log_determinants = self.profile(covariance)
            except np.linalg.LinAlgError:
                return 1e100
            return log_determinants + (rss if self._df is None else self._df * math.log(rss))

        def expansion(point: Floats) -> tuple[float, Floats]:
            return deviance(point), _differences(deviance, point)

        first = starting_parameters(groupings, start)
        return _minimise(expansion, first, _spreads(groupings), tolerance)


class _Mode(NamedTuple):
    """The coefficients and random effects that maximise a GLM's penalised likelihood."""

    coefficients: Floats
    modes: list[Floats]
    eta: Floats  # with the offset
    deviance: float  # penalised
    slopes: Floats
    covariance: Covariance


class GeneralizedMixed:
    """A binomial or Poisson model with its canonical link, and random effects."""

    def __init__(self, model: GLM, data: ModelData, groupings: Sequence[Grouping]) -> None:
        self._model, self._groupings = model, groupings
        self._X, self._offset = data.X, data.offset
        self._data = replace(data, offset=np.zeros(len(data)))
        self._floor = _LEAST_CURVATURE * model.prior_weights(data) + 1e-300

    def rough_fit(self, start: Floats | None) -> MixedFit:
        """Alternate the mode and REML on its working response (Breslow and Clayton, 1993)."""
        parameters = starting_parameters(self._groupings, start)
        data = replace(self._data, offset=self._offset)
        eta = next(self._model.starts(data))[0] + np.zeros(len(data))
        coefficients = np.nan_to_num(least_squares(self._X, eta).coefficients)
        modes = [np.zeros((g.n_clusters, g.Z.shape[1], 1)) for g in self._groupings]
        mode = self._mode(self._X, self._offset, parameters, coefficients, modes, 1e-3)
        for _ in range(10):
            products = mode.covariance.products
            working = mode.eta - self._offset + mode.slopes / products.weights
            before, problem = parameters, _Restricted(self._X, working, products, None)
            parameters = problem.solve(before, 0.05)
            # The modes are in units of Λ, so under a larger Λ the old ones would overshoot.
            covariance = Covariance(products, factors_of(parameters, self._groupings))
            coefficients = problem.profile(covariance)[0]
            modes = covariance.modes(working - self._X @ coefficients)
            mode = self._mode(self._X, self._offset, parameters, coefficients, modes, 1e-3)
            if np.abs(parameters - before).max() < 0.02:
                break
        return self._as_fit(parameters, mode)

    def laplace_fit(self, rough: MixedFit, *, with_hessian: bool) -> MixedFit:
        """Minimise the penalised deviance plus log |A| in β and Λ, as lme4's `glmer` does."""
        # Steps in β of one standard error, but for those to an optimum at infinity.
        basis = Basis.of(self._X, rough.covariance)
        directions = basis.whitener[:, np.square(basis.Q).sum(axis=0) < 1 / RUNAWAY_INFORMATION]
        D, centre = self._X @ directions, self._offset + self._X @ rough.coefficients
        size, latest = len(rough.parameters), [rough.modes]

        def mode_at(parameters: Floats, offset: Floats) -> _Mode:
            return self._mode(D[:, :0], offset, parameters, np.zeros(0), latest[0], 1e-7)

        def expansion(point: Floats) -> tuple[float, Floats]:
            offset = centre + D @ point[size:]
            mode = mode_at(point[:size], offset)
            latest[0] = mode.modes
            in_factors = _differences(lambda at: _laplace(mode_at(at, offset)), point[:size])
            return _laplace(mode), np.append(in_factors, self._gradient(mode, D))

        first = np.append(starting_parameters(self._groupings, rough.parameters), 0 * D[0])
        spreads = np.append(_spreads(self._groupings), np.ones(D.shape[1]))
        best = _minimise(expansion, first, spreads, 1e-4)
        mode = mode_at(best[:size], centre + D @ best[size:])
        fit = replace(
            self._as_fit(best[:size], mode),
            coefficients=rough.coefficients + directions @ best[size:],
            log_likelihood=self._saturated(mode.eta) - _laplace(mode) / 2,
        )
        if not with_hessian:
            return fit
        steps = _differences(lambda point: expansion(best + 10 * point)[1] / 10, 0 * best)
        inverse = symmetric_inverse((steps + steps.T) / 4)[size:, size:]
        return replace(fit, coefficient_covariance=directions @ inverse @ directions.T)

    def _saturated(self, eta: Floats) -> float:
        """Return the log-likelihood that a deviance of zero stands for."""
        data = replace(self._data, X=self._X[:, :0], offset=eta)
        empty = Fit(names=(), coefficients=np.zeros(0), objective=math.nan)
        return float(self._model.log_likelihoods(empty, data).sum()) + self._terms(eta)[0] / 2

    def _as_fit(self, parameters: Floats, mode: _Mode) -> MixedFit:
        return MixedFit(
            parameters=parameters,
            coefficients=mode.coefficients,
            modes=mode.modes,
            covariance=mode.covariance,
            slopes=mode.slopes,
        )

    def _gradient(self, mode: _Mode, X: Floats) -> Floats:
        """Return the gradient in X's coefficients. log |A| follows them through the weights."""
        variances = conditional_variances(mode.covariance.loadings())
        changes = (self._terms(mode.eta + _STEP)[2] - self._terms(mode.eta - _STEP)[2]) / 2 / _STEP
        moved = mode.covariance.residuals(X)  # how the predictor moves, as the modes follow
        return (variances * changes) @ moved - 2 * mode.slopes @ X

    def _terms(self, eta: Floats) -> tuple[float, Floats, Floats]:
        with np.errstate(all="ignore"):
            losses, slopes, curvatures = self._model.terms(self._data, eta[np.newaxis])
        return 2 * float(losses.sum()), -slopes[0], np.maximum(curvatures[0, 0], self._floor)

    def _mode(
        self,
        X: Floats,
        offset: Floats,
        parameters: Floats,
        coefficients: Floats,
        modes: list[Floats],
        tolerance: float,
    ) -> _Mode:
        """Take Newton steps, halved where they fail, until the predictors are in `tolerance`."""
        groupings, best, change = self._groupings, None, math.inf
        factors = factors_of(parameters, groupings)
        for _ in range(100):
            eta = offset + X @ coefficients + random_part(groupings, factors, modes)[:, 0]
            deviance, slopes, weights = self._terms(eta)
            deviance += sum(float(np.square(own).sum()) for own in modes)
            if best is not None and not deviance <= best.deviance * (1 + 1e-12):
                coefficients = (coefficients + best.coefficients) / 2
                modes = [(a + b) / 2 for a, b in zip(modes, best.modes, strict=True)]
                continue
            if not math.isfinite(deviance):
                raise FitError("The mixed model overflows. Check the data for extreme values.")
            if best is not None:
                change = float(np.abs(eta - best.eta)[weights > self._floor].max(initial=0.0))
            covariance = Covariance(Products(groupings, weights), factors)
            best = _Mode(coefficients, modes, eta, deviance, slopes, covariance)
            if change**2 < tolerance**1.5:  # the error left is about the square of the last step
                break
            working = eta - offset + slopes / weights
            if X.size:
                problem = _Restricted(X, working, covariance.products, None)
                coefficients = problem.profile(covariance)[0]
            modes = covariance.modes(working - X @ coefficients)
        assert best is not None
        return best


def _laplace(mode: _Mode) -> float:
    return mode.deviance + mode.covariance.log_determinant


def _differences(function: Callable[[Floats], Floats | float], point: Floats) -> Floats:
    steps = _STEP * np.eye(len(point))
    return np.array([(function(point + s) - function(point - s)) / (2 * _STEP) for s in steps])


def _spreads(groupings: Sequence[Grouping]) -> Floats:
    """Return about the standard error of each parameter of Λ."""
    counts = [math.comb(grouping.Z.shape[1] + 1, 2) for grouping in groupings]
    return np.repeat([grouping.n_clusters**-0.5 for grouping in groupings], counts)


def _minimise(
    expansion: Callable[[Floats], tuple[float, Floats]],
    start: Floats,
    spreads: Floats,
    tolerance: float,
) -> Floats:
    """Minimise a deviance by BFGS, until its slope over each of the `spreads` is in tolerance."""
    from scipy import optimize  # slow to import, and most trees never need it

    def scaled(point: Floats) -> tuple[float, Floats]:
        value, gradient = expansion(start + point * spreads)
        return value / 2, gradient * spreads / 2

    options = {"gtol": tolerance / 10}
    found = optimize.minimize(scaled, 0 * start, jac=True, method="BFGS", options=options)
    return start + found.x * spreads
