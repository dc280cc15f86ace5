"""Coefficients that vary with the variables: a sparse additive model plus forests.

Each part is fitted to what the others leave, and gets the weight that its out-of-bag loss supports.
A forest flattens a steady trend, which the additive model takes; it in turn blurs a step.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from fissure.errors import FitError
from fissure.forest.additive import sparse_regression
from fissure.forest.bins import Bins, term_matrix
from fissure.forest.trees import Setting, Trees, grow_trees
from fissure.models.base import Fit
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.runtime.arrays import Array, Floats, Ints

PILOT_TREES = 100
_SHALLOW = 5  # a shallow tree's leaves are this many times a deep one's
_COARSE = 10  # the same for the trees that find a nuisance's steps
_FOLDS = 10
_DAMPING = 0.1  # the least curvature in a nuisance's forests, as a share of the mean
_MOST_TERMS = 300  # of the additive model, over all regressors; the strongest are kept
_MOST_STEPS = 8  # of Newton's method
_MOST_STAGES = 4  # of boosting
_CLEAR_GAIN = 16  # in χ², which warrants another step or stage
_MOST_WEIGHT = 2.5  # of a part; an honest forest shrinks, so that more than 1 can be right


class Local(NamedTuple):
    """A model's fit, given a shift of each row's linear predictors, and the derivatives there."""

    loss: float
    slopes: Floats  # (n_rows, n_responses)
    curvatures: Floats  # (n_rows,)
    fit: Fit


class Problem(NamedTuple):
    """What a surface is fitted to. A row's shift is z′θ(x), for each response."""

    Z: Floats  # (n_rows, n_regressors), whose coefficients vary; nearly uncorrelated
    X: Floats  # those whose constant coefficients `local` fits
    weights: Floats
    local: Callable[[Floats], Local]
    is_treatment: bool = False  # then Z is 1 and the centred treatment, and only that has a trend


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Surface:
    """θ(x), as (n_regressors, n_responses), to be added to the constant coefficients."""

    trend: Floats  # (n_terms, n_regressors, n_responses), of the additive model
    trend_variance: Floats
    forests: tuple[Trees, ...]
    weights: Floats  # (n_forests, n_regressors, n_responses)

    def at(self, bins: Sequence[Bins], codes: Array, groups: Ints | None = None) -> Floats:
        """Return θ for new rows or, given their groups, from the trees that they are not in."""
        theta = additive_values(bins, codes, self.trend)
        for trees, weight in zip(self.forests, self.weights, strict=True):
            if weight.any():
                theta += weight * trees.solve(codes, groups)[0]
        return theta

    def with_errors(self, bins: Sequence[Bins], codes: Array) -> tuple[Floats, Floats]:
        """Return θ and its mean squared error for new rows."""
        solved = np.array([trees.solve(codes, variances=True) for trees in self.forests])
        theta = additive_values(bins, codes, self.trend) + _weighted(self.weights, solved[:, 0])
        return theta, self.squared_errors(bins, codes, solved[:, 0], solved[:, 1])

    def squared_errors(
        self, bins: Sequence[Bins], codes: Array, thetas: Floats, variances: Floats
    ) -> Floats:
        """Return the variances of the trend and the forests, plus an allowance for bias.

        The forests count as perfectly correlated, and with weights that add to 1 at least. The bias
        is taken to be the distance from their weighted sum to the deepest, the least biased.
        """
        weights = self.weights + (1 - self.weights.sum(axis=0)).clip(min=0) / len(self.weights)
        trend = additive_values(bins, codes, self.trend_variance, power=2)
        bias = _weighted(self.weights, thetas) - thetas[0]
        return trend + _weighted(weights, np.sqrt(variances)) ** 2 + bias**2


class Fitted(NamedTuple):
    """A surface, and what it gives the training rows without their own responses."""

    surface: Surface
    theta: Floats  # (n_rows, n_regressors, n_responses)
    local: Local  # at `theta`
    squared_errors: Floats = np.empty((0, 0, 0))


def additive_values(bins: Sequence[Bins], codes: Array, trend: Floats, power: int = 1) -> Floats:
    """Return the sum over terms of term^power times `trend`."""
    values, start = np.zeros((codes.shape[1], *trend.shape[1:])), 0
    for each, own in zip(bins, codes, strict=True):
        stop = start + each.terms.shape[1]
        values += np.tensordot(each.terms**power, trend[start:stop], 1)[own]
        start = stop
    return values


def fit_trend(problem: Problem, setting: Setting) -> Local:
    """Return the fit and derivatives with the additive model alone."""
    return _Fitter(problem, setting).local


def fit_nuisance(problem: Problem, setting: Setting) -> Fitted:
    """Fit a surface that needs no variance: small forests, each on what those before it left."""
    fitter = _Fitter(problem, setting)
    fitter.first_stage(honest=False)
    for _ in range(_MOST_STAGES):
        # Deep trees are noisy, so their weight is too low for a clear step. Shallow ones finish it.
        fitter.add_forest(fitter.local, PILOT_TREES // 2, honest=False, scale=_COARSE)
        if fitter.reweigh() < _CLEAR_GAIN / 2:
            break
    return Fitted(fitter.surface(), fitter.theta, fitter.local)


def fit_surface(problem: Problem, setting: Setting, n_trees: int) -> Fitted:
    """Fit deep and shallow honest trees, to what is left by as much trend as pilots support."""
    fitter = _Fitter(problem, setting)
    fitter.first_stage(honest=True)
    rest = fitter.theta - fitter.weights[0].clip(max=1) * fitter.parts[0]
    local = fitter.local
    slopes = local.slopes + local.curvatures[:, np.newaxis] * shifts(problem.Z, rest)
    fitter.forests, fitter.parts, fitter.weights = [], fitter.parts[:1], fitter.weights[:1]
    variances = [
        fitter.add_forest(
            local._replace(slopes=slopes), n_trees // 2, honest=True, scale=scale, final=True
        )
        for scale in (1, _SHALLOW)
    ]
    fitter.reweigh(anew=True)
    surface, thetas = fitter.surface(keep_all=True), np.array(fitter.parts[1:])
    errors = surface.squared_errors(setting.bins, setting.codes, thetas, np.array(variances))
    return Fitted(surface, fitter.theta, fitter.local, errors)


def _not_negative(gram: Floats, target: Floats) -> Floats:
    """Solve least squares from its normal equations, with no coefficient below 0."""
    factor = np.linalg.cholesky(gram)
    return nnls(factor.T, np.linalg.solve(factor, target))[0]


def _weighted(weights: Floats, parts: Floats | list[Floats]) -> Floats:
    return np.einsum("kqm,knqm->nqm", weights, parts)


def shifts(Z: Floats, theta: Floats) -> Floats:
    """Return each row's z′θ."""
    return np.einsum("nq,nqm->nm", Z, theta)


class _Fitter:
    """The parts so far, each with its out-of-bag θ and its weight. The trend is the first."""

    def __init__(self, problem: Problem, setting: Setting) -> None:
        self.problem, self.setting = problem, setting
        self.local = self.start = problem.local(np.zeros((len(problem.Z), 1)))
        self.shape = (problem.Z.shape[1], self.start.slopes.shape[1])
        self.theta = np.zeros((len(problem.Z), *self.shape))
        n_terms = sum(each.terms.shape[1] for each in setting.bins)
        self.trend = self.trend_variance = np.zeros((n_terms, *self.shape))
        self.forests: list[Trees] = []
        for _ in range(_MOST_STEPS * (n_terms > 0)):
            trend, self.trend_variance, theta = self._fit_trend()
            step, gain = self._move(theta)
            self.trend = self.trend + step * (trend - self.trend)
            if gain < _CLEAR_GAIN:
                break
        self.parts, self.weights = [self.theta], np.ones((1, *self.shape))

    def first_stage(self, *, honest: bool) -> None:
        """Add a small forest that follows the trend, and some that do without it."""
        self.add_forest(self.local, PILOT_TREES, honest=honest)
        if self._chi_squared(self.theta) >= _CLEAR_GAIN:
            self.add_forest(self.start, PILOT_TREES, honest=honest)
            if not honest:
                self.add_forest(self.start, PILOT_TREES // 2, honest=False, scale=_COARSE)
        self.reweigh()

    def add_forest(
        self, local: Local, n_trees: int, *, honest: bool, scale: int = 1, final: bool = False
    ) -> Floats:
        """Grow a forest with weight 0. `scale` multiplies the size of its leaves.

        Return its out-of-bag variances, which only a treatment's final forests have.
        """
        problem, setting, h = self.problem, self.setting, local.curvatures
        if not honest:  # Levenberg's damping: a leaf that expects no event cannot leap for one
            h = np.maximum(h, _DAMPING * h.sum() * problem.weights / problem.weights.sum())
        values = np.vstack([problem.Z.T, h, local.slopes.T])
        trees = grow_trees(
            values,
            self.shape[0],
            setting,
            n_trees,
            scale=scale,
            honest=honest,
            is_balanced=problem.is_treatment,
        )
        wanted = final and problem.is_treatment
        theta, variance = trees.solve(setting.codes, setting.groups.of_row, variances=wanted)
        self.forests.append(trees)
        self.parts.append(theta)
        self.weights = np.concatenate([self.weights, np.zeros((1, *self.shape))])
        return variance

    def reweigh(self, *, anew: bool = False) -> float:
        """Stack the parts (Breiman, 1996) for each coefficient, and return the gain in χ²."""
        h, weights = self.local.curvatures.clip(min=1e-300), np.zeros_like(self.weights)
        for a, c in np.ndindex(self.shape):
            z, own = self.problem.Z[:, a], np.array([part[:, a, c] for part in self.parts])
            centred = np.vstack([own, self.theta[:, a, c]])
            centred -= (centred @ (h * z**2) / (h @ z**2 or 1.0))[:, np.newaxis]
            gram = (centred * (h * z**2)) @ centred.T
            target = centred[:-1] @ (z * self.local.slopes[:, c]) + gram[:-1, -1]
            gram += (1e-9 * gram.trace() + 1e-300) * np.eye(len(gram))
            if gram[0, 0] < _CLEAR_GAIN * self._dispersion():
                # So faint a trend cannot be weighed, and its prior has shrunk it already.
                rest = _not_negative(gram[1:-1, 1:-1], target[1:] - gram[1:-1, 0])
                weights[:, a, c] = 1, *rest
            else:
                weights[:, a, c] = _not_negative(gram[:-1, :-1], target)
            # James and Stein's shrinkage. Out of bag, a forest of noise has twice the usual χ².
            signal = weights[1:, a, c] @ gram[1:-1, 1:-1] @ weights[1:, a, c]
            weights[1:, a, c] *= 1 - min(2 * self._dispersion() / (signal + 1e-200), 1)
        weights = weights.clip(max=_MOST_WEIGHT)
        if anew:  # the present θ is no sum of these parts, so step back towards 0 instead
            self.theta, self.local, self.weights = 0 * self.theta, self.start, 0 * weights
        step, gain = self._move(_weighted(weights, self.parts))
        self.weights = self.weights + step * (weights - self.weights)
        return gain

    def surface(self, *, keep_all: bool = False) -> Surface:
        kept = [k for k in range(1, len(self.parts)) if keep_all or self.weights[k].any()]
        return Surface(
            trend=self.weights[0] * self.trend,
            trend_variance=self.weights[0].clip(min=1) ** 2 * self.trend_variance,
            forests=tuple(self.forests[k - 1] for k in kept),
            weights=self.weights[kept],
        )

    def _move(self, theta: Floats) -> tuple[float, float]:
        """Go towards `theta`, halving while the loss rises clearly. Return the step and its χ²."""
        bar = self.local.loss + _CLEAR_GAIN * self._dispersion()
        for step in 0.5 ** np.arange(6):
            trial = self.theta + step * (theta - self.theta)
            try:
                with np.errstate(all="ignore"):
                    local = self.problem.local(shifts(self.problem.Z, trial))
            except FitError:
                continue
            if local.loss <= bar and np.isfinite(local.slopes).all():
                change, self.theta, self.local = trial - self.theta, trial, local
                return step, self._chi_squared(change)
        return 0.0, 0.0

    def _chi_squared(self, change: Floats) -> float:
        h, shift = self.local.curvatures, shifts(self.problem.Z, change - change.mean(axis=0))
        return float(h @ np.square(shift).sum(axis=1) / self._dispersion())

    def _dispersion(self) -> float:
        squares = np.square(self.local.slopes).sum() / self.shape[1]
        return max(squares / self.local.curvatures.sum(), 1e-100)

    def _fit_trend(self) -> tuple[Floats, Floats, Floats]:
        """Take a Newton step. Return the trend, its variance, and each fold's θ from the others."""
        problem, setting, h = self.problem, self.setting, self.local.curvatures
        groups, u = setting.groups, problem.X.shape[1]
        working = self.local.slopes + h[:, np.newaxis] * shifts(problem.Z, self.theta)
        ends = np.unique(np.linspace(0, groups.size, _FOLDS + 1).astype(int))
        folds = [groups.order[a:b] for a, b in itertools.pairwise(groups.starts[ends])]
        terms, regressors = self._strongest_terms(working)
        grams, scores, sums = [], [], []
        for rows, (a, b) in zip(folds, itertools.pairwise(ends), strict=True):
            D = term_matrix(setting.bins, setting.codes[:, rows])[:, terms]
            D = np.hstack([problem.X[rows], D * problem.Z[rows][:, regressors]])
            grams.append((D.T * h[rows]) @ D)
            scores.append(D.T @ working[rows])
            starts = groups.starts[a:b] - groups.starts[a]
            sums.append(
                [np.add.reduceat(D * g[:, None], starts) for g in self.local.slopes[rows].T]
            )
        gram, score = np.sum(grams, axis=0), np.sum(scores, axis=0)
        # The spread of the groups' scores allows for weights, clusters and overdispersion.
        spread = np.concatenate(sums, axis=1)[:, :, u:].var(axis=1).sum(axis=1) * groups.size
        dispersions = (spread / (gram.diagonal()[u:].sum() or 1.0)).clip(min=1e-100)

        odds = np.concatenate([each.prior_odds for each in setting.bins])

        def solved(gram: Floats, score: Floats) -> Floats:
            projection = gram[u:, :u] @ symmetric_inverse(gram[:u, :u])
            information = gram[u:, u:] - projection @ gram[:u, u:]
            aliased = information.diagonal() < 1e-4 * gram.diagonal()[u:]
            information[aliased] = information[:, aliased] = 0
            found = np.zeros((2, *self.trend.shape))
            for c, own in enumerate((score[u:] - projection @ score[:u]).T):
                scale = dispersions[c]
                found[:, terms, regressors, c] = sparse_regression(
                    information / scale, own / scale, odds[terms]
                )
            return found

        theta = np.empty_like(self.theta)
        for rows, own_gram, own_score in zip(folds, grams, scores, strict=True):
            trend = solved(gram - own_gram, score - own_score)[0]
            theta[rows] = additive_values(setting.bins, setting.codes[:, rows], trend)
        trend, variance = solved(gram, score)
        return trend, variance, theta

    def _strongest_terms(self, working: Floats) -> tuple[Array, Array]:
        """Return the pairs of a term and a regressor that the trend may use."""
        first, Z, setting = int(self.problem.is_treatment), self.problem.Z, self.setting
        terms, regressors = np.indices((len(self.trend), Z.shape[1] - first)).reshape(2, -1)
        if len(terms) <= _MOST_TERMS:
            return terms, regressors + first
        strengths = np.zeros((len(self.trend), Z.shape[1] - first))
        for a, g in itertools.product(range(first, Z.shape[1]), working.T):
            pairs = zip(setting.bins, setting.codes, strict=True)
            sums = [np.bincount(own, Z[:, a] * g, 256) @ each.terms for each, own in pairs]
            strengths[:, a - first] += np.concatenate(sums) ** 2
        kept = np.sort(np.argsort(-strengths.ravel(), kind="stable")[:_MOST_TERMS])
        return terms[kept], regressors[kept] + first
