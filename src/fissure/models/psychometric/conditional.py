"""The node model that paired comparisons and item responses have in common."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from fissure.errors import FitError
from fissure.models.base import Choice, Fit, GroupingSearch, ModelData, State
from fissure.models.psychometric import count_search
from fissure.models.psychometric.estimable import NO_INFORMATION, Estimates, estimate
from fissure.models.psychometric.likelihood import Likelihood, Objective
from fissure.models.psychometric.profiled import ScalingModel
from fissure.models.psychometric.rows import row_terms
from fissure.runtime.arrays import Bools, Floats, Ints

_UNTOUCHED = 1e-12  # information relative to `Objective.scale`
_NO_SLOPE = 1e-7

# What a model adds to its fit: notes, and the arrays that its state adds to `Parameters`.
Description: TypeAlias = tuple[list[str], dict[str, Floats]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Parameters(State):
    """All the parameters of a conditional likelihood, as `ConditionalModel` explains."""

    parameters: Floats
    untouched: Floats | None = None


class ConditionalModel(ScalingModel):
    """A model fitted by conditional likelihood.

    One parameter, the reference, is zero and has no coefficient. Where a node cannot estimate
    it, another stands in, and that one's coefficient is NaN too. `Parameters.parameters` holds
    them all, with large values in place of infinite ones. `untouched`, if present,
    has a column for each direction of the parameters that no possible answer would have informed.
    """

    keeps_partial_responses = True

    @property
    @abstractmethod
    def _parameter_names(self) -> tuple[str, ...]:
        """The names of the coefficients, and of the reference at its place."""

    @property
    @abstractmethod
    def _references(self) -> Ints:
        """The parameters that can be the reference, the usual one first."""

    @abstractmethod
    def _likelihood(self, data: ModelData) -> Likelihood:
        """Return the likelihood of these rows."""

    def _baselines(self, varies: Bools) -> list[int]:
        """Return other parameters to hold at zero, given which categories of each item vary."""
        return []

    @abstractmethod
    def _describe(self, data: ModelData, estimates: Estimates, varies: Bools) -> Description:
        """Say what could not be estimated, and keep what predicting needs."""

    def fit(self, data: ModelData, start: Fit | None = None) -> Fit:
        # `start` is not used: parameters that these rows leave free would keep its values.
        likelihood = self._likelihood(data)
        objective = Objective(likelihood, likelihood.tally())
        optimum = objective.minimise(np.zeros(len(likelihood.origin)))
        if not optimum.converged:
            raise FitError(f"The {self.title} model did not converge. Check for extreme weights.")
        cell_covariance = objective.moments(optimum.parameters, exact=True)[2]
        variances = _category_variances(likelihood.strata.first_cell, cell_covariance)
        varies = variances > NO_INFORMATION * objective.scale
        information = likelihood.design.T @ cell_covariance @ likelihood.design
        references = self._references
        estimates = estimate(
            optimum.parameters, information, objective.scale, self._baselines(varies), references
        )
        estimated = estimates.determined.copy()
        estimated[estimates.held] = False
        blank = np.where(estimated, 0.0, np.nan)
        shown = self._shown()
        notes, arrays = self._describe(data, estimates, varies)
        if estimates.rank < len(likelihood.origin) - 1:
            at_zero = objective.expand(np.zeros(len(likelihood.origin)), exact=True).hessian
            sizes, directions = np.linalg.eigh(at_zero)
            arrays["untouched"] = directions[:, sizes < _UNTOUCHED * objective.scale]
        names = self._parameter_names
        if estimates.held[-1] != references[0] and estimated.any():
            notes.append(f"Here the coefficients are relative to {names[estimates.held[-1]]!r}.")
        return Fit(
            names=tuple(names[parameter] for parameter in shown),
            coefficients=(estimates.values + blank)[shown],
            objective=optimum.objective,
            covariance=(estimates.covariance + blank + blank[:, np.newaxis])[np.ix_(shown, shown)],
            log_likelihood=-optimum.objective,
            n_parameters=estimates.rank,
            separated=not estimated.any(),
            notes=tuple(notes),
            state=self.state_type(**arrays | {"parameters": optimum.parameters}),
        )

    def scores(self, data: ModelData, fit: Fit) -> Floats:
        likelihood = self._likelihood(data)
        by_cell = row_terms(likelihood.rows, likelihood.point(Parameters.of(fit).parameters))[1]
        return by_cell @ likelihood.design[:, self._shown()[~np.isnan(fit.coefficients)]]

    def log_likelihoods(self, fit: Fit, data: ModelData) -> Floats:
        likelihood, state = self._likelihood(data), Parameters.of(fit)
        losses, by_cell = row_terms(likelihood.rows, likelihood.point(state.parameters))
        unknown = np.isnan(data.y).all(axis=1)
        if state.untouched is not None:
            # A row whose likelihood rests on such a direction would get an arbitrary one.
            slopes = np.abs(by_cell @ (likelihood.design @ state.untouched))
            unknown |= slopes.max(axis=1, initial=0.0) > _NO_SLOPE * data.weights
        return np.where(unknown, np.nan, -losses)

    def n_penalised(self, root: Fit) -> int:
        return max(root.n_parameters or 0, 1)

    def best_cut(self, data: ModelData, fit: Fit, order: Ints, cuts: Ints) -> Choice:
        likelihood = self._likelihood(data).in_order(order)
        return count_search.best_cut(likelihood, cuts, Parameters.of(fit).parameters, fit.objective)

    def grouping_search(
        self, data: ModelData, fit: Fit, codes: Ints, n_levels: int
    ) -> GroupingSearch:
        ends = np.cumsum(np.bincount(codes, minlength=n_levels))
        levels = np.split(np.argsort(codes, kind="stable"), ends[:-1])
        start = Parameters.of(fit).parameters
        return count_search.Groupings(self._likelihood(data), levels, start, fit.objective)

    def _covariance(self, fit: Fit) -> Floats:
        """Return the covariance of all the parameters, with zeros for those without an estimate."""
        assert fit.covariance is not None
        covariance = np.zeros((len(fit.names) + 1,) * 2)
        covariance[np.ix_(self._shown(), self._shown())] = np.nan_to_num(fit.covariance)
        return covariance

    def _std_errors(self, fit: Fit, values: pd.Series, slopes: Floats) -> pd.Series:
        """Apply the delta method, given each value's derivatives in all the parameters."""
        variances = ((slopes @ self._covariance(fit)) * slopes).sum(axis=1)
        errors = np.sqrt(np.where(variances > 0, variances, np.nan))
        return pd.Series(errors, values.index, name="std_error").where(values.notna())

    def _shown(self) -> Ints:
        """Return the parameter of each coefficient."""
        return np.delete(np.arange(len(self._parameter_names)), self._references[0])


def _category_variances(first_cell: Ints, cell_covariance: Floats) -> Floats:
    """Return the variance of the count in each category, as (n_items, n_categories)."""
    tops = np.diff(first_cell)
    variances = np.zeros((len(tops), tops.max() + 1))
    has_cell = np.arange(tops.max()) < tops[:, np.newaxis]
    variances[:, 1:][has_cell] = np.diag(cell_covariance)
    # The count in category 0 is a constant minus the counts in the item's cells.
    owns = np.repeat(np.eye(len(tops)), tops, axis=1)
    variances[:, 0] = ((owns @ cell_covariance) * owns).sum(axis=1)
    return variances
