"""Fit the leaves' coefficients and the shared terms together, with the leaves as a factor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fissure.inference.dependence import Dependence
from fissure.inference.sandwich import fit_influences
from fissure.mixed.covariance import Covariance, Products, cross_sums, random_part
from fissure.mixed.likelihood import RUNAWAY_INFORMATION, GeneralizedMixed, MixedFit, linear_fit
from fissure.mixed.terms import Grouping
from fissure.mob.rows import NodeRows
from fissure.models.base import ModelData, NodeModel, mapped_values, symmetric_inverse
from fissure.models.numerics.least_squares import least_squares
from fissure.runtime.arrays import Floats, Ints

_FAR = 100  # standard deviations from zero, beyond which a global term is centred for the fit
_MOST_TERMS = 200  # of a power series in a cluster's leverage


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SharedRows:
    """The rows of a whole tree."""

    rows: NodeRows
    X_global: Floats
    groupings: Sequence[Grouping]  # each nested in the next
    dependence: Dependence

    def take(self, kept: Ints) -> "SharedRows":
        """Return some of the rows."""
        return SharedRows(
            rows=self.rows.take(kept),
            X_global=self.X_global[kept],
            groupings=[grouping.take(kept) for grouping in self.groupings],
            dependence=self.dependence.take(kept),
        )


class WorkingModel:
    """The linear model that approximates a fit, in columns Q that are orthonormal under V⁻¹."""

    def __init__(self, X: Floats, slopes: Floats, covariance: Covariance) -> None:
        self.covariance, self.weights = covariance, covariance.products.weights
        whitener = least_squares(X, np.zeros(len(X))).whitener
        Q = X @ whitener
        VQ = covariance.residuals(Q) * self.weights[:, np.newaxis]
        values, vectors = np.linalg.eigh(Q.T @ VQ)
        kept = values > RUNAWAY_INFORMATION * 1e-3 * self.weights.mean()
        rotation = vectors[:, kept] / np.sqrt(values[kept])
        self.Q, self.VQ, self.whitener = Q @ rotation, VQ @ rotation, whitener @ rotation
        self.slopes = slopes - self.VQ @ (slopes @ self.Q)  # V⁻¹(y − Xβ) at the best β

    def within(self, leaves: Sequence[Ints]) -> "WorkingModel":
        """Return the model in which no leaf's rows say anything of another's random effects.

        Otherwise a leaf would be compared with the rest of its clusters. It would miss a change
        that the other leaves share, and be blamed for one that only they have.
        """
        groupings, factors = self.covariance.groupings, self.covariance.factors
        if not groupings or len(leaves) == 1:
            return self
        sums = self.covariance.products.sums(self.slopes)
        modes = [factor.T @ own for factor, own in zip(factors, sums, strict=True)]
        residuals = (self.slopes / self.weights)[:, np.newaxis]
        residuals += random_part(groupings, factors, modes)
        parts = [grouping.divided(_leaf_of_row(leaves)) for grouping in groupings]
        covariance = Covariance(Products(parts, self.weights), factors)
        return WorkingModel(
            self.Q, covariance.residuals(residuals)[:, 0] * self.weights, covariance
        )

    def unit_scores(self, units: Ints, slopes: Floats) -> Floats:
        """Return each unit's Q′slopes."""
        return cross_sums(units, int(units.max()) + 1, slopes, self.Q)[:, 0]

    def held_out_slopes(self, units: Ints, tolerance: float) -> Floats:
        """Return each unit's slopes at the coefficients of a fit without it.

        Its residuals are then (I − H)⁻¹r, with H its leverage. The series r + Hr + … never forms H.
        """
        total, term = self.slopes.copy(), self.slopes
        least = tolerance * np.linalg.norm(total)
        for _ in range(_MOST_TERMS):
            scores = self.unit_scores(units, term)
            term = np.einsum("ij,ij->i", self.VQ, scores.take(units, axis=0))
            total += term
            if np.linalg.norm(term) <= least:
                break
        return total


@dataclass(frozen=True, kw_only=True, eq=False)
class JointFit:
    """Its coefficients are each leaf's in turn, the global ones, and others such as a scale."""

    coefficients: Floats  # NaN where one cannot be estimated
    covariance: Floats  # by the model
    df: Floats
    unbounded: Floats  # 1 for a coefficient whose optimum is at infinity, else 0
    influences: Callable[[], Floats]  # of each unit on each coefficient, for a sandwich; or NaN
    working: WorkingModel  # what the tests for further splits are computed from
    log_likelihood: float | None
    n_parameters: int
    residual_variance: float | None = None
    mixed: MixedFit | None = None


def n_unfitted(model: NodeModel, data: ModelData) -> int:
    """Return 1 if the design begins with an intercept that a baseline hazard absorbs, else 0."""
    return data.X.shape[1] - len(vars(model)["regressors"])


def joint_fit(
    model: NodeModel,
    shared: SharedRows,
    leaves: Sequence[Ints],
    previous: JointFit | None = None,
    *,
    with_hessian: bool | None = None,
) -> JointFit:
    """Fit given the rows of each leaf. A GLM's random effects are rough if `with_hessian` is None.

    Otherwise that says whether its covariance comes from the Hessian of Laplace's approximation.
    """
    data, X_global = shared.rows.data, shared.X_global
    means, has_intercept = X_global.mean(axis=0), bool((data.X[:, 0] == 1).all())
    centres = means * (np.abs(means) > _FAR * X_global.std(axis=0)) * has_intercept
    shared = replace(shared, X_global=X_global - centres)
    X = np.hstack([_by_leaf(data.X, leaves), shared.X_global])
    if shared.groupings:
        fit = _mixed_fit(model, shared, X, previous, with_hessian)
    else:
        fit = _fixed_fit(model, shared, leaves, X)
    if not centres.any() or n_unfitted(model, data):
        return fit
    matrix, first = np.eye(len(fit.coefficients)), len(leaves) * data.X.shape[1]
    matrix[: first : data.X.shape[1], first : X.shape[1]] = -centres
    return replace(
        fit,
        coefficients=mapped_values(matrix, fit.coefficients),
        covariance=matrix @ fit.covariance @ matrix.T,
        influences=lambda: mapped_values(matrix, fit.influences().T).T,
    )


def _mixed_fit(
    model: NodeModel,
    shared: SharedRows,
    X: Floats,
    previous: JointFit | None,
    with_hessian: bool | None,
) -> JointFit:
    data = shared.rows.data
    plain = least_squares(X, np.zeros(len(X)), data.weights)
    own = replace(data, X=np.ascontiguousarray(X[:, plain.estimated]))
    start = previous.mixed.parameters if previous and previous.mixed else None
    if model.glm is None:
        fit = linear_fit(own, shared.groupings, start)
    else:
        problem = GeneralizedMixed(model.glm, own, shared.groupings)
        fit = problem.rough_fit(start)
        if with_hessian is not None:
            fit = problem.laplace_fit(fit, with_hessian=with_hessian)
    return _from_mixed(fit, own, np.eye(X.shape[1])[:, plain.estimated], shared)


def _leaf_of_row(leaves: Sequence[Ints]) -> Ints:
    places = np.empty(sum(map(len, leaves)), np.intp)
    for place, rows in enumerate(leaves):
        places[rows] = place
    return places


def _by_leaf(X: Floats, leaves: Sequence[Ints]) -> Floats:
    blocks = np.zeros((len(X), len(leaves), X.shape[1]))
    for place, rows in enumerate(leaves):
        blocks[rows, place] = X[rows]
    return blocks.reshape(len(X), -1)


def _fixed_fit(model: NodeModel, shared: SharedRows, leaves: Sequence[Ints], X: Floats) -> JointFit:
    """Fit the node model itself to the wider design. Each leaf keeps its own baseline hazard."""
    data = shared.rows.data
    skipped = n_unfitted(model, data)
    columns = [data.X[:, :skipped], _by_leaf(data.X[:, skipped:], leaves), shared.X_global]
    wide = replace(data, X=np.hstack(columns) if skipped else X)
    model, wide = model.with_own_baselines(wide, _leaf_of_row(leaves))
    names = tuple(f"column {at}" for at in range(wide.X.shape[1] - skipped))
    settings: Any = model
    model = replace(settings, regressors=names)
    fit = model.fit(wide)
    assert fit.covariance is not None
    estimated = ~np.isnan(fit.coefficients)

    def influences() -> Floats:
        found = fit_influences(model, wide, fit, shared.dependence)
        padded = np.zeros((len(found), len(estimated)))
        padded[:, estimated] = found
        return padded

    derivatives = model.offset_derivatives(wide, fit)
    assert derivatives is not None
    slopes, weights = derivatives[0], derivatives[1].clip(0)
    cases = 1.0 if shared.rows.frequencies is None else shared.rows.frequencies
    dispersion = float(np.sum(slopes**2 / cases) / weights.sum()) or 1.0
    unbounded = np.isin(fit.names, fit.unbounded).astype(np.float64)
    if fit.separated:
        unbounded[: len(names)] = _unbounded(wide.X, weights)[skipped:]
    is_exact = model.is_least_squares and fit.objective == 0
    covariance = Covariance(Products([], weights / dispersion), [])
    return JointFit(
        coefficients=fit.coefficients,
        covariance=np.nan_to_num(fit.covariance),
        df=np.full(len(estimated), fit.residual_df),
        unbounded=unbounded,
        influences=influences,
        working=WorkingModel(X, slopes / dispersion * (not is_exact), covariance),
        log_likelihood=fit.log_likelihood,
        n_parameters=int(estimated.sum()) if fit.n_parameters is None else fit.n_parameters,
        residual_variance=fit.objective / max(fit.residual_df, 1)
        if model.is_least_squares
        else None,
    )


def _unbounded(X: Floats, weights: Floats) -> Floats:
    """Mark the coefficients that only rows of vanishing weight, which are separated, decide."""
    plain = least_squares(X, np.zeros(len(X)))
    Q = X @ plain.whitener
    values, vectors = np.linalg.eigh((Q.T * weights) @ Q)
    loadings = plain.whitener @ vectors
    free = np.square(loadings[:, values <= RUNAWAY_INFORMATION * weights.mean()]).sum(axis=1)
    return 1.0 * (free > 1e-6 * np.square(loadings).sum(axis=1))


def _from_mixed(fit: MixedFit, data: ModelData, places: Floats, shared: SharedRows) -> JointFit:
    """`places` puts the estimated coefficients among all."""
    working = WorkingModel(data.X, fit.slopes, fit.covariance)
    working.whitener = whitener = places @ working.whitener
    clusters = shared.dependence.clusters
    covariance, df = whitener @ whitener.T, np.full(len(places), math.inf)
    if fit.coefficient_covariance is not None:
        covariance = places @ fit.coefficient_covariance @ places.T
    if fit.residual_variance is not None:
        # Satterthwaite's rule, for the parts of each variance between and within clusters.
        within = whitener @ symmetric_inverse((working.Q.T * working.weights) @ working.Q)
        share = (within * whitener).sum(axis=1) / covariance.diagonal().clip(1e-300)
        between = max(shared.groupings[-1].n_clusters - 1, 1)
        df = 1 / ((1 - share) ** 2 / between + share**2 / (data.size - data.X.shape[1]))

    def influences() -> Floats:
        assert clusters is not None
        slopes = working.held_out_slopes(clusters, 1e-8)
        return working.unit_scores(clusters, slopes) @ whitener.T

    is_linear = fit.residual_variance is not None
    return JointFit(
        coefficients=np.where(places.any(axis=1), places @ fit.coefficients, np.nan),
        covariance=covariance,
        df=df,
        unbounded=places @ (0 * data.X[0] if is_linear else _unbounded(data.X, working.weights)),
        influences=influences,
        working=working,
        log_likelihood=fit.log_likelihood,
        n_parameters=places.shape[1] + len(fit.parameters) + is_linear,
        residual_variance=fit.residual_variance,
        mixed=fit,
    )
