"""The multivariate normal distribution, by its means, standard deviations and correlations."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from fissure.errors import DataError, FitError, FormulaError, listing
from fissure.limits import Limit
from fissure.models.base import (
    Choice,
    Fit,
    GroupingSearch,
    ModelData,
    Names,
    ResponseColumns,
    first_best,
)
from fissure.models.descriptions import ProfilePanel
from fissure.models.numerics import scatter
from fissure.models.psychometric.profiled import Profile, ProfiledModel
from fissure.runtime.arrays import Array, Bools, Floats, Ints

RESPONSES = Limit(40, "responses", "Use fewer columns: every pair of them is a coefficient.")

_BLOCK_ENTRIES = 2**15
_LOG_TWO_PI = math.log(2 * math.pi)
_LARGEST_VALUE = 1e100  # beyond it, and below its inverse, products of variances leave the floats


@dataclass(frozen=True, kw_only=True)
class MultivariateNormal(ProfiledModel):
    """The normal distribution of one or more responses, fitted by maximum likelihood.

    The coefficients are `mean(a)` and `sd(a)` for each response and `cor(a, b)` for each pair. A
    precision weight divides a row's covariance matrix.

    Attributes:
        responses: The names of the responses. Learnt from the table.
    """

    responses: tuple[str, ...] = ()

    title = "multivariate normal"

    @property
    def prediction_kinds(self) -> tuple[str, ...]:
        return (*self.profiles, "distance")

    @property
    def profiles(self) -> Mapping[str, Profile]:
        return {"mean": self.means, "sd": self.standard_deviations, "correlation": self._by_pair}

    def needs_response(self, kind: str) -> bool:
        return kind == "distance"

    def bind(
        self, response: ResponseColumns, regressors: Names, precision_regressors: Names = ()
    ) -> Self:
        names = tuple(str(column.name) for column in response.columns)
        if response.form not in ("cbind", "single") or len(set(names)) < len(names):
            raise FormulaError(
                "The multivariate normal model needs different numeric columns on the left, as in "
                "'cbind(height, weight) ~ age + sex'."
            )
        RESPONSES.check(len(names), "The model")
        sizes = np.abs(self.encode_response(response)).max(axis=0)
        for name, largest in zip(names, sizes, strict=True):
            if largest > _LARGEST_VALUE or 0 < largest < 1 / _LARGEST_VALUE:
                raise DataError(f"The response {name!r} is of size {largest:.1g}. Change its unit.")
        return replace(self, responses=names)

    def fit(self, data: ModelData, start: Fit | None = None) -> Fit:
        n_columns, size = data.y.shape[1], float(data.multiplicities.sum())
        moments = scatter.no_moments(1, n_columns)
        # Differences from one row are exact, however far the values lie from zero.
        scatter.add_rows(moments, data.y - data.y[:1], data.weights, np.zeros(len(data), np.int64))
        factor = np.zeros((n_columns, n_columns))
        log_determinant = scatter.log_determinant(moments.scatters[0], factor)
        if math.isnan(log_determinant):
            raise self._singular(moments.scatters[0], factor, len(data))
        lengths = np.sqrt(moments.scatters[0].diagonal())
        factor /= lengths[:, np.newaxis]
        deviations, correlations = lengths / math.sqrt(size), factor @ factor.T
        np.fill_diagonal(correlations, 1.0)
        objective = float(_objective(log_determinant, size, n_columns) + _constant(data))
        means = moments.means[0] + data.y[0]
        return Fit(
            names=self._names,
            coefficients=np.concatenate([means, deviations, correlations[_pairs(n_columns)]]),
            objective=objective,
            covariance=_covariance(deviations, correlations, moments.weights[0], size),
            log_likelihood=-objective,
        )

    def scores(self, data: ModelData, fit: Fit) -> Floats:
        means, deviations, correlations = self._parts(fit)
        inverse, (a, b) = np.linalg.inv(correlations), _pairs(len(means))

        def columns(rows: ModelData) -> list[Floats]:
            z, masses = (rows.y - means) / deviations, rows.multiplicities[:, np.newaxis]
            pull = z @ inverse
            weighted = pull * rows.weights[:, np.newaxis]
            by_pair = weighted[:, a] * pull[:, b] - masses * inverse[a, b]
            return [weighted / deviations, (weighted * z - masses) / deviations, by_pair]

        return _by_blocks(data, fit, columns)

    def influences(self, data: ModelData, fit: Fit) -> Floats:
        """With z standardised, a row moves a correlation ρ by z₁z₂ − ρ(z₁² + z₂²)/2, over n."""
        means, deviations, correlations = self._parts(fit)
        size, weight, (a, b) = data.multiplicities.sum(), data.weights.sum(), _pairs(len(means))

        def columns(rows: ModelData) -> list[Floats]:
            z, masses = (rows.y - means) / deviations, rows.multiplicities[:, np.newaxis]
            weighted = z * (rows.weights[:, np.newaxis] / size)
            halves = weighted * z / 2
            by_pair = weighted[:, a] * z[:, b] - correlations[a, b] * (halves[:, a] + halves[:, b])
            by_deviation = (halves - masses / (2 * size)) * deviations
            return [weighted * (deviations * size / weight), by_deviation, by_pair]

        return _by_blocks(data, fit, columns)

    def means(self, fit: Fit) -> pd.Series:
        """Return the mean of each response."""
        index = pd.Index(self.responses, name="response")
        return pd.Series(self._parts(fit)[0], index, name="mean")

    def standard_deviations(self, fit: Fit) -> pd.Series:
        """Return the standard deviation of each response, with divisor n."""
        return pd.Series(self._parts(fit)[1], pd.Index(self.responses, name="response"), name="sd")

    def profile_panel(self, root: Fit) -> ProfilePanel:
        centre, spread = self.means(root), self.standard_deviations(root)
        title = "mean, in sd from all cases"
        return ProfilePanel(lambda fit: (self.means(fit) - centre) / spread, title)

    def correlations(self, fit: Fit) -> pd.DataFrame:
        """Return the correlation matrix."""
        return pd.DataFrame(self._parts(fit)[2], self.responses, self.responses)

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        if kind == "distance":
            return np.sqrt(self._squared_distances(fit, data.y))
        values = super().predict(fit, data, kind, at)
        return values[:, 0] if len(self.responses) == 1 and kind != "correlation" else values

    def log_likelihoods(self, fit: Fit, data: ModelData) -> Floats:
        _, deviations, correlations = self._parts(fit)
        log_determinant = 2 * np.log(deviations).sum() + np.linalg.slogdet(correlations)[1]
        spread = data.multiplicities * (len(deviations) * _LOG_TWO_PI + log_determinant)
        misfit = data.weights * self._squared_distances(fit, data.y)
        return (len(deviations) * data.log_precisions - spread - misfit) / 2

    def best_cut(self, data: ModelData, fit: Fit, order: Ints, cuts: Ints) -> Choice:
        y, weights = data.y.take(order, axis=0) - data.y[0], data.weights.take(order)
        masses, n_columns = data.multiplicities.take(order), y.shape[1]

        def growing(rows: slice, ends: Ints) -> Floats:
            log_determinants = scatter.running_log_determinants(
                scatter.no_moments(1, n_columns),
                np.ascontiguousarray(y[rows]),
                np.ascontiguousarray(weights[rows]),
                ends.astype(np.int64),
            )
            return _objective(log_determinants, np.cumsum(masses[rows])[ends - 1], n_columns)

        left = growing(slice(None), cuts)
        right = growing(slice(None, None, -1), len(data) - cuts[::-1])[::-1]
        return first_best(left + right + _constant(data), fit.objective)

    def grouping_search(
        self, data: ModelData, fit: Fit, codes: Ints, n_levels: int
    ) -> GroupingSearch:
        n_columns, constant = data.y.shape[1], _constant(data)
        levels = scatter.no_moments(n_levels, n_columns)
        scatter.add_rows(levels, data.y - data.y[0], data.weights, codes.astype(np.int64))
        sizes = np.bincount(codes, data.multiplicities, n_levels).astype(np.float64)

        def child(groups: Bools) -> Floats:
            log_determinants = scatter.group_log_determinants(levels, np.ascontiguousarray(groups))
            return _objective(log_determinants, groups @ sizes, n_columns)

        return lambda left: first_best(child(left) + child(~left) + constant, fit.objective)

    @property
    def _names(self) -> tuple[str, ...]:
        return (
            *(f"mean({name})" for name in self.responses),
            *(f"sd({name})" for name in self.responses),
            *(f"cor({a}, {b})" for a, b in itertools.combinations(self.responses, 2)),
        )

    def _by_pair(self, fit: Fit) -> pd.Series:
        names = np.array(self.responses, dtype=object)
        sides = [names[side] for side in _pairs(len(names))]
        pairs = pd.MultiIndex.from_arrays(sides, names=["first", "second"])
        return pd.Series(fit.coefficients[2 * len(names) :], pairs, name="correlation")

    def _parts(self, fit: Fit) -> tuple[Floats, Floats, Floats]:
        """Return the means, the standard deviations and the correlation matrix."""
        n_columns = len(self.responses)
        means, deviations, pairs = np.split(fit.coefficients, [n_columns, 2 * n_columns])
        correlations = np.eye(n_columns)
        correlations[_pairs(n_columns)] = correlations.T[_pairs(n_columns)] = pairs
        return means, deviations, correlations

    def _squared_distances(self, fit: Fit, y: Floats) -> Floats:
        means, deviations, correlations = self._parts(fit)
        whitened = ((y - means) / deviations) @ np.linalg.inv(np.linalg.cholesky(correlations)).T
        return np.einsum("ij,ij->i", whitened, whitened)

    def _singular(self, matrix: Floats, factor: Floats, n_rows: int) -> FitError:
        column = int(np.count_nonzero(factor.diagonal()))
        name = self.responses[column]
        if n_rows <= len(self.responses):
            return FitError(
                f"The covariance matrix of {listing(self.responses)} needs more than "
                f"{len(self.responses)} rows, and there are {n_rows}. Use fewer responses."
            )
        if matrix[column, column] == 0:
            return FitError(f"The response {name!r} is constant. Leave it out.")
        return FitError(
            f"The response {name!r} is a linear function of {listing(self.responses[:column])}, so "
            "the covariance matrix is singular. Leave one of them out."
        )


def _pairs(n_columns: int) -> tuple[Ints, ...]:
    return np.triu_indices(n_columns, 1)


def _by_blocks(data: ModelData, fit: Fit, columns: Callable[[ModelData], list[Floats]]) -> Floats:
    """Join each row's `columns`, a few rows at a time so that they stay in the cache."""
    values, step = np.empty((len(data), len(fit.names))), _BLOCK_ENTRIES // len(fit.names)
    for rows in (slice(start, start + step) for start in range(0, len(data), step)):
        np.concatenate(columns(data.take(rows)), axis=1, out=values[rows])
    return values


def _constant(data: ModelData) -> float:
    """Return the part of the objective that precision weights add."""
    return -data.log_precisions.sum() * data.y.shape[1] / 2


def _objective(log_determinant: Floats | float, size: Floats | float, n_columns: int) -> Floats:
    """Return minus the log-likelihood at its maximum, given log det of the scatter matrix."""
    return size / 2 * (log_determinant + n_columns * (1 + _LOG_TWO_PI - np.log(size)))


def _covariance(deviations: Floats, correlations: Floats, weight: float, size: float) -> Floats:
    """Return the inverse information, by the delta method from the standardised covariances.

    Those have Cov(s_ab, s_cd) = (ρ_ac ρ_bd + ρ_ad ρ_bc) / size, and are independent of the means.
    """
    n_columns = len(deviations)
    (first, second), own = _pairs(n_columns), np.arange(n_columns)
    a, b = np.append(own, first)[:, np.newaxis], np.append(own, second)[:, np.newaxis]
    moments = correlations[a, a.T] * correlations[b, b.T]
    moments += correlations[a, b.T] * correlations[b, a.T]
    slopes = np.diag(np.append(deviations / 2, np.ones(len(first))))
    pairs = n_columns + np.arange(len(first))
    slopes[pairs, first] = slopes[pairs, second] = -correlations[first, second] / 2
    covariance = np.zeros((n_columns + len(a), n_columns + len(a)))
    covariance[:n_columns, :n_columns] = correlations * np.outer(deviations, deviations) / weight
    covariance[n_columns:, n_columns:] = slopes @ moments @ slopes.T / size
    return covariance
