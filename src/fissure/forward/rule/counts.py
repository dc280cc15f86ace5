"""The outlier rule for counts and binary outcomes, by their own tail probabilities.

Counts are negative binomial about the fitted mean, with the dispersion that the clean rows show.
Each probability is averaged over the error of the fitted mean, so a row that the others cannot
predict is no outlier. The residuals are quantile residuals (Dunn and Smyth, 1996), at mid-p.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import special

from fissure.errors import DataError, FitError
from fissure.forward.core.factor import centres_of
from fissure.forward.core.records import Setup
from fissure.forward.kinds import searched_model
from fissure.forward.rule.records import (
    SCREEN,
    TINY,
    Fitter,
    Line,
    Measured,
    Reference,
    both_sides,
    median_and_scale,
)
from fissure.forward.rule.regression import Predictor, sample_of, search_of, whitener_of
from fissure.models.base import ModelData, NodeModel
from fissure.models.numerics.least_squares import triangular_factor
from fissure.models.regression.deviances import means_of
from fissure.models.regression.families import BINOMIAL, POISSON
from fissure.models.regression.glm import GLM
from fissure.runtime.arrays import Bools, Floats

_SEARCHED_ROWS, _CORE = 500, 0.6
_SPARSE = 0.1  # with this share of rows at an end of their range, a search's subsets are separated
_UNLIKELY = 0.01
_REMOTE = 3.0  # robust standard deviations of a regressor
_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(21)
_LOG_CHANCES = np.linspace(-30.0, 0.0, 61)


def holds_counts(model: NodeModel, data: ModelData) -> bool:
    """Whether the model is one for counts or binary outcomes, and the responses are whole."""
    glm = searched_model(model).glm
    if glm is None or glm.family_code not in (POISSON, BINOMIAL):
        return False
    counts = data.y.prod(axis=1)
    return bool(np.abs(counts - np.rint(counts)).max() < 1e-6 and (data.weights == 1).all())


@dataclass(frozen=True, kw_only=True, eq=False)
class Counts(Reference):
    """A regression of counts, with their overdispersion.

    A count's variance is μ + max(a₀μ, a₁μ²), which covers both usual forms. Of m trials it is
    mμ(1 − μ)(1 + a₀(m − 1)).
    """

    predictor: Predictor
    overdispersion: Floats  # a₀ and a₁
    variance_ratio: float  # of the clean rows, over that of the model
    n_as_unlikely: Floats | None = None  # binary rows with an outcome below each of `_LOG_CHANCES`

    def tails(self, glm: GLM, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """Return P(Y ≤ y) and P(Y ≥ y). `eta` may have a row for each of several fits."""
        means = _means(glm, eta)
        counts, (first, second) = np.rint(y.prod(axis=1)), self.overdispersion
        if glm.family_code == POISSON:
            odds = np.maximum(max(first, 1e-9), second * means)  # the variance is μ(1 + odds)
            sizes, chances = means / odds, odds / (1 + odds)
            upper = special.betainc(np.maximum(counts, 1), sizes, chances)
            return special.betainc(sizes, counts + 1, 1 - chances), np.where(counts > 0, upper, 1.0)
        if y.shape[1] == 1:
            return np.where(counts > 0, 1.0, 1 - means), np.where(counts > 0, means, 1.0)
        trials = y[:, 1]
        return (
            _binomial_tail(trials - counts, trials, 1 - means, first),
            _binomial_tail(counts, trials, means, first),
        )

    def _measure(self, model: NodeModel, data: ModelData) -> Measured:
        glm, eta = searched_model(model).glm, self.predictor.linear(data)
        lower, upper = self.tails(glm, data.y, eta)
        far = np.flatnonzero(np.minimum(lower, upper) < SCREEN)
        errors = np.sqrt(self.predictor.variances(data.X[far] - self.predictor.centres))
        tails = self.tails(glm, data.y[far], eta[far] + _NODES[:, np.newaxis] * errors)
        sides = 1 if self.n_as_unlikely is not None else 2
        p = np.minimum(*(_MASSES @ tail for tail in tails)) / _MASSES.sum()
        log_p = np.zeros(len(eta))
        log_p[far] = np.log(np.clip(sides * p, TINY, 1.0))
        return Measured(_normal_scores(lower, upper, 0.5), log_p)

    def log_n_tests(self, log_p: Floats, n_rows: int) -> Floats | float:
        """Only a binary row with an outcome so unlikely is a chance of one (Tarone, 1990)."""
        if self.n_as_unlikely is None:
            return math.log(n_rows)
        return np.log1p(np.interp(log_p, _LOG_CHANCES, self.n_as_unlikely))


def _means(glm: GLM, eta: Floats) -> Floats:
    means = np.nan_to_num(means_of(glm.link_function, eta.ravel())).reshape(eta.shape)
    return means.clip(1e-100, 1 - 1e-16 if glm.family_code == BINOMIAL else 1e15)


def _binomial_tail(counts: Floats, trials: Floats, means: Floats, correlation: float) -> Floats:
    """Return P(Y ≥ y), or if it is larger, that of the beta distribution with Y's two moments."""
    some = np.maximum(counts, 1)
    tail = special.betainc(some, trials - some + 1, means)
    if correlation > 0:
        sizes = np.maximum(trials / (1 + correlation * (trials - 1)) - 1, 1e-3)
        beta = special.betainc(sizes * (1 - means), sizes * means, 1 - (some - 0.5) / trials)
        tail = np.maximum(tail, beta)
    return np.where(counts > 0, tail, 1.0)


def _normal_scores(lower: Floats, upper: Floats, shares: Floats | float) -> Floats:
    """Return the normal score of the point that is some share of the way through P(Y = y)."""
    is_low = lower < upper
    near, far = np.minimum(lower, upper), np.maximum(lower, upper)
    tails = near - shares * np.clip(near - (1 - far), 0, near)
    return np.where(is_low, 1, -1) * special.ndtri(np.clip(tails, TINY, 1 - 1e-16))


class CountFitter(Fitter[Counts]):
    """Fits a `Counts`. Its dispersion is right only once the fit has taken in the whole tail."""

    allows_for_trimming: ClassVar[bool] = False

    def __init__(self, model: NodeModel, data: ModelData, setup: Setup) -> None:
        self.model, self.data, self.setup = model, data, setup
        self.glm: GLM = searched_model(model).glm
        self.centres = centres_of(data.X)
        self.centred = replace(data, X=data.X - self.centres)
        self.is_binary = self.glm.family_code == BINOMIAL and (data.y[:, 1:] == 1).all()
        self.latest: Counts | None = None

    def core(self) -> tuple[Bools, bool]:
        y, data = self.data.y[:, 0], self.centred
        is_poisson = self.glm.family_code == POISSON
        if np.mean((y == 0) | ((y == 1) & (not is_poisson))) < _SPARSE:
            with suppress(DataError, FitError):
                rows, core = sample_of(data.X, self.setup, _SEARCHED_ROWS), np.zeros(len(y), bool)
                path = search_of(self.glm, data.take(rows), rows, self.setup).path
                size = math.ceil(_CORE * (len(rows) + data.X.shape[1]))
                core[rows[path.inside(min(max(size, path.first), len(rows)))]] = True
                return core, False
        # Leave out the rows that could rule a fit, and then those that the rest find unlikely.
        medians, scales = median_and_scale(data.X)
        core = ((np.abs(data.X - medians) <= _REMOTE * scales) | (scales == 0)).all(axis=1)
        core |= core.mean() < 0.5
        is_low = y <= (2 * np.median(y[y > 0]) if is_poisson and y.any() else np.inf)
        try:
            # A remote row returns if it fits. A large count waits until the fit can judge it.
            for _ in range(2):
                log_p = self.fit(core & is_low, 0.0).measure(self.model, self.data).log_p
                core = is_low & (log_p > math.log(_UNLIKELY))
        except FitError:
            return np.ones_like(core), False
        return core, False

    def fit(self, kept: Bools, trimmed: float) -> Counts:
        glm, data = self.glm, self.centred.take(kept)
        fit = glm.fit(data, self.latest.predictor.as_start() if self.latest else None)
        beta = np.nan_to_num(fit.coefficients)
        weights = glm.working_weights(data, replace(fit, coefficients=beta))
        means, y = _means(glm, data.X @ beta + data.offset), data.y[:, 0]
        inflation = len(y) / max(len(y) - int(np.count_nonzero(beta)), 1)
        squares, overdispersion, n_as_unlikely = inflation * (y - means) ** 2, np.zeros(2), None
        variances = means
        if glm.family_code == BINOMIAL:
            variances = means * (1 - means) / data.y[:, 1:].prod(axis=1)
        if self.is_binary:
            every = _means(glm, self.centred.X @ beta + self.data.offset)
            chances = np.sort(np.log(np.minimum(every, 1 - every)))
            n_as_unlikely = np.searchsorted(chances, _LOG_CHANCES).astype(np.float64)
        elif glm.family_code == POISSON:
            # Less the count itself, a square estimates the extra variance (Dean and Lawless, 1989).
            overdispersion[0] = _upper_ratio(squares - y, means)
            for _ in range(3):
                damping = (1 + overdispersion[1] * means) ** -2
                overdispersion[1] = _upper_ratio(damping * (squares - y), damping * means**2)
            ratios = 1 + np.maximum(overdispersion[0], overdispersion[1] * means)
        else:
            trials = data.y[:, 1]
            extra = _upper_ratio(trials * (squares - variances), trials * variances * (trials - 1))
            overdispersion[0] = min(extra, 1.0)
            ratios = 1 + overdispersion[0] * (trials - 1)
        whitener = whitener_of(triangular_factor(data.X, y, weights))
        if not self.is_binary:  # the sandwich, under the fitted variances
            meat = np.linalg.qr(data.X @ whitener * np.sqrt(weights * ratios)[:, np.newaxis], "r")
            whitener = whitener @ np.linalg.qr(np.vstack([meat, 1e-3 * np.eye(len(beta))])).R.T
        predictor = Predictor(centres=self.centres, coefficients=beta, whitener=whitener)
        counts = Counts(
            predictor=predictor,
            overdispersion=overdispersion,
            variance_ratio=float(np.sum(squares) / (variances.sum() + TINY)),
            n_as_unlikely=n_as_unlikely,
        )
        self.latest = counts if fit.is_finite else None
        return counts

    def lines(self, reference: Counts, residuals: Floats, kept: Bools) -> Iterator[Line]:
        if not self.is_binary:
            shares = np.random.default_rng([self.setup.seed, 1]).random(len(kept))
            tails = reference.tails(self.glm, self.data.y, reference.predictor.linear(self.data))
            yield from both_sides(_normal_scores(*tails, shares))


def _upper_ratio(tops: Floats, bottoms: Floats) -> float:
    """Return Σtops / Σbottoms plus its standard error, which does what t does for a scale."""
    total = bottoms.sum() + TINY
    ratio = tops.sum() / total
    return float(max(ratio + np.linalg.norm(tops - ratio * bottoms) / total, 0.0))
