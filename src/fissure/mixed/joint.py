"""Fit the leaves' coefficients and the shared terms together, with the leaves as a factor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fissure.data.design import Design
from fissure.inference.dependence import Dependence
from fissure.inference.sandwich import fit_influences
from fissure.mixed.covariance import RUNAWAY_INFORMATION, Basis, Covariance, Products, held_out
from fissure.mixed.likelihood import GeneralizedMixed, MixedFit, linear_fit
from fissure.mixed.terms import Grouping
from fissure.mob.rows import NodeRows
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.models.numerics.least_squares import column_space
from fissure.models.numerics.matrices import mapped_values, symmetric_inverse
from fissure.runtime.arrays import Bools, Floats, Ints

_FAR = 100  # standard deviations from zero, beyond which a global term is centred for the fit


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SharedRows:
    """The rows of a whole tree."""

    rows: NodeRows
    global_design: Design | None
    X_global: Floats
    groupings: Sequence[Grouping]  # each nested in the next
    dependence: Dependence

    def take(self, kept: Ints) -> "SharedRows":
        """Return some of the rows."""
        return replace(
            self,
            rows=self.rows.take(kept),
            X_global=self.X_global[kept],
            groupings=[grouping.take(kept) for grouping in self.groupings],
            dependence=self.dependence.take(kept),
        )

    def centres(self) -> Floats:
        """Return what to take from the global terms, so that none that is far off loses digits."""
        means, has_intercept = self.X_global.mean(axis=0), (self.rows.data.X[:, 0] == 1).all()
        return means * (np.abs(means) > _FAR * self.X_global.std(axis=0)) * has_intercept

    def design(self, leaves: Ints, skipped: int = 0) -> Floats:
        """Return the `skipped` first columns, each leaf's others in turn, and the global ones."""
        X = self.rows.data.X
        k = X.shape[1] - skipped
        first_global = skipped + k * (int(leaves.max()) + 1)
        design = np.zeros((len(X), first_global + self.X_global.shape[1]))
        design[:, :skipped] = X[:, :skipped]
        own_columns = skipped + k * leaves[:, np.newaxis] + np.arange(k)
        np.put_along_axis(design, own_columns, X[:, skipped:], axis=1)
        design[:, first_global:] = self.X_global - self.centres()
        return design


@dataclass(frozen=True, kw_only=True, eq=False)
class JointFit:
    """Its coefficients are each leaf's in turn, the global ones, and others such as a scale."""

    coefficients: Floats  # NaN where one cannot be estimated
    covariance: Floats  # by the model
    df: Floats
    unbounded: Bools  # whether a coefficient's optimum is at infinity
    influences: Floats | None  # of each unit on each coefficient, for a sandwich; or NaN
    basis: Basis  # of the whole design
    mixed: MixedFit
    log_likelihood: float | None
    n_parameters: int


def n_unfitted(model: NodeModel, data: ModelData) -> int:
    """Return 1 if the design begins with an intercept that a baseline hazard absorbs, else 0."""
    return data.X.shape[1] - len(vars(model)["regressors"])


def rough_fit(model: NodeModel, shared: SharedRows, leaves: Ints, start: Floats | None) -> MixedFit:
    """Fit well enough for tests, given each row's leaf, from 0, and a `start` for the variances."""
    if shared.groupings:
        return _fit_mixed(model, _of_full_rank(shared, leaves)[0], shared, start)
    return _linearised(*_fit_fixed(model, shared, leaves))


def joint_fit(
    model: NodeModel, shared: SharedRows, leaves: Ints, start: Floats | None, *, by_model: bool
) -> JointFit:
    """Fit exactly. Standard errors `by_model` need no influences."""
    if shared.groupings:
        fit = _mixed_estimates(model, shared, leaves, start, by_model)
    else:
        fit = _fixed_estimates(model, shared, leaves, by_model)
    centres, data = shared.centres(), shared.rows.data
    if not centres.any() or n_unfitted(model, data):
        return fit
    matrix, first = np.eye(len(fit.coefficients)), (leaves.max() + 1) * data.X.shape[1]
    matrix[: first : data.X.shape[1], first : first + len(centres)] = -centres
    return replace(
        fit,
        coefficients=mapped_values(matrix, fit.coefficients),
        covariance=matrix @ fit.covariance @ matrix.T,
        influences=None if fit.influences is None else mapped_values(matrix, fit.influences.T).T,
    )


def _fit_fixed(
    model: NodeModel, shared: SharedRows, leaves: Ints
) -> tuple[NodeModel, ModelData, Fit]:
    """Fit the node model itself to the wider design. Each leaf keeps its own baseline hazard."""
    skipped = n_unfitted(model, shared.rows.data)
    data = replace(shared.rows.data, X=shared.design(leaves, skipped))
    settings: Any
    settings, data = model.with_own_baselines(data, leaves)
    names = tuple(f"column {at}" for at in range(data.X.shape[1] - skipped))
    model = replace(settings, regressors=names)
    return model, data, model.fit(data)


def _linearised(model: NodeModel, data: ModelData, fit: Fit) -> MixedFit:
    """Describe a fit without random effects by its working response."""
    derivatives = model.offset_derivatives(data, fit)
    assert derivatives is not None
    slopes, weights = derivatives[0], derivatives[1].clip(0)
    dispersion = float(np.sum(slopes**2 / data.cases) / weights.sum()) or 1.0
    is_exact = model.is_least_squares and fit.objective == 0
    variance = fit.objective / max(fit.residual_df, 1)
    return MixedFit(
        parameters=np.zeros(0),
        coefficients=fit.coefficients,
        modes=[],
        covariance=Covariance(Products([], weights / dispersion), []),
        slopes=slopes / dispersion * (not is_exact),
        residual_variance=variance if model.is_least_squares else None,
    )


def _fixed_estimates(
    model: NodeModel, shared: SharedRows, leaves: Ints, by_model: bool
) -> JointFit:
    model, data, fit = _fit_fixed(model, shared, leaves)
    assert fit.covariance is not None
    mixed, skipped = _linearised(model, data, fit), n_unfitted(model, data)
    estimated, unbounded = ~np.isnan(fit.coefficients), np.isin(fit.names, fit.unbounded)
    if fit.separated:
        in_design = _unbounded(data.X, mixed.covariance.weights)[skipped:]
        unbounded[: len(in_design)] = in_design
    influences = None
    if not by_model:
        found = fit_influences(model, data, fit, shared.dependence)
        influences = np.zeros((len(found), len(estimated)), order="F")
        influences[:, estimated] = found
    return JointFit(
        coefficients=fit.coefficients,
        covariance=np.nan_to_num(fit.covariance),
        df=np.full(len(estimated), fit.residual_df),
        unbounded=unbounded,
        influences=influences,
        basis=Basis.of(shared.design(leaves), mixed.covariance),
        mixed=mixed,
        log_likelihood=fit.log_likelihood,
        n_parameters=int(estimated.sum()) if fit.n_parameters is None else fit.n_parameters,
    )


def _of_full_rank(shared: SharedRows, leaves: Ints) -> tuple[ModelData, Bools]:
    """Return the rows with the whole design, less its aliased columns, and which are left."""
    data, X = shared.rows.data, shared.design(leaves)
    estimated = column_space(X, data.weights).estimated
    return replace(data, X=X if estimated.all() else X.compress(estimated, axis=1)), estimated


def _fit_mixed(
    model: NodeModel, data: ModelData, shared: SharedRows, start: Floats | None
) -> MixedFit:
    if model.glm is None:
        return linear_fit(data, shared.groupings, start)
    return GeneralizedMixed(model.glm, data, shared.groupings).rough_fit(start)


def _mixed_estimates(
    model: NodeModel, shared: SharedRows, leaves: Ints, start: Floats | None, by_model: bool
) -> JointFit:
    data, estimated = _of_full_rank(shared, leaves)
    fit = _fit_mixed(model, data, shared, start)
    if model.glm is not None:
        problem = GeneralizedMixed(model.glm, data, shared.groupings)
        fit = problem.laplace_fit(fit, with_hessian=by_model)
    places = np.eye(len(estimated))[:, estimated]  # of the estimated coefficients among all
    basis, weights = Basis.of(data.X, fit.covariance), fit.covariance.weights
    whitener = places @ basis.whitener
    covariance = whitener @ whitener.T
    if fit.coefficient_covariance is not None:
        covariance = places @ fit.coefficient_covariance @ places.T
    df, unbounded = np.full(len(places), math.inf), np.zeros(len(places), bool)
    if model.glm is None:
        # Satterthwaite's rule, for the parts of each variance between and within clusters.
        within = whitener @ symmetric_inverse((basis.Q.T * weights) @ basis.Q)
        share = (within * whitener).sum(axis=1) / covariance.diagonal().clip(1e-300)
        between = max(shared.groupings[-1].n_clusters - 1, 1)
        df = 1 / ((1 - share) ** 2 / between + share**2 / (data.size - data.X.shape[1]))
    else:
        unbounded[estimated] = _unbounded(data.X, weights)
    influences, clusters = None, shared.dependence.clusters
    if not by_model:
        assert clusters is not None
        slopes = held_out(basis.remainder(fit.slopes), [(basis, clusters)], 1e-8)
        influences = basis.scores(clusters, slopes) @ whitener.T
    return JointFit(
        coefficients=np.where(estimated, places @ fit.coefficients, np.nan),
        covariance=covariance,
        df=df,
        unbounded=unbounded,
        influences=influences,
        basis=basis._replace(whitener=whitener),
        mixed=fit,
        log_likelihood=fit.log_likelihood,
        n_parameters=data.X.shape[1] + len(fit.parameters) + (model.glm is None),
    )


def _unbounded(X: Floats, weights: Floats) -> Bools:
    """Mark the coefficients that only rows of vanishing weight, which are separated, decide."""
    plain = column_space(X)
    Q = X @ plain.whitener
    values, vectors = np.linalg.eigh((Q.T * weights) @ Q)
    loadings = plain.whitener @ vectors
    free = np.square(loadings[:, values <= RUNAWAY_INFORMATION * weights.mean()]).sum(axis=1)
    return free > 1e-6 * np.square(loadings).sum(axis=1)
