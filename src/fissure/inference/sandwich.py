"""Sandwich covariances with the jackknife's small-sample correction: HC3, or CR3 with clusters.

A unit's influence u is the change in the estimates when it is left out, after one Newton step:
(H − H_unit)⁻¹ s, with s its sum of scores and H the information. The covariance is Σ uu′
(MacKinnon and White, 1985; Mancl and DeRouen, 2001).
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fissure.inference.dependence import Dependence, unit_sums
from fissure.inference.serial import bounded_covariance
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.models.numerics.least_squares import least_squares
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.threads import thread_map

_DECISIVE = 1 - 1e-8  # a unit of this leverage alone decides a coefficient, and has no residual
_T_EXCESS = (1 + 1.96**2) / 4  # t's 97.5% point is about the normal's times 1 + this / df
_BLOCK_FLOATS = 2**16  # influences are summed a block at a time, so that they stay in the cache


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Variance:
    """The uncertainty of some estimates. One that was not estimated has NaN throughout."""

    covariance: Floats
    df: Floats  # of each estimate's t distribution
    skewness: Floats | None = None  # of each estimate, if it is linear in the response


def fit_variance(model: NodeModel, data: ModelData, fit: Fit, dependence: Dependence) -> Variance:
    """Return the sandwich of a fit that has a covariance, and is not separated."""
    if dependence.units is not None or fit.objective == 0:
        found = variance_of(fit_influences(model, data, fit, dependence), dependence)
    else:
        parts, counts = _Parts.of(model, data, fit), dependence.frequencies
        scales = np.sqrt(np.asarray(fit.covariance).diagonal()[~np.isnan(fit.coefficients)])
        scales = np.where(scales > 1e-150, scales, 1.0)  # they only keep fourth powers in range
        size = max(_BLOCK_FLOATS // len(scales), 1024, 8 * len(scales))

        def of_block(start: int) -> Floats:
            rows = slice(start, start + size)
            cases = None if counts is None else counts[rows]
            influences, leverages = parts.row_influences(rows, cases)
            influences /= scales[:, np.newaxis]
            return influence_moments(influences, cases, leverages)

        moments = np.sum(thread_map(of_block, range(0, len(data), size), brief=True), axis=0)
        n_cases = len(data) if counts is None else counts.sum()
        found = variance_from_moments(moments, scales, n_cases, has_leverages=True)
    if model.is_least_squares:
        return _padded(found, [fit])
    # Rows that one part of a model fits exactly, as two counts do a hurdle's, have no residuals.
    found, own = _padded(replace(found, skewness=None), [fit]), np.asarray(fit.covariance)
    exact = found.covariance.diagonal() < (1 - _DECISIVE) * own.diagonal()
    return replace(found, covariance=np.where(np.outer(exact, exact), own, found.covariance))


def part_moments(
    fit: Fit, bread: Floats, X: Floats, slopes: Floats, curvatures: Floats, cases: Floats
) -> Floats:
    """Return some rows' part of what `summed_variance` takes, from their `offset_derivatives`.

    `bread` is the inverse of X′WX over all the rows, with zeros for what was not estimated.
    """
    moves = bread @ X.T
    leverages = np.einsum("ji,ij->i", moves, X) * curvatures / cases
    steps = slopes * _inflation(leverages) / cases
    if fit.covariance is not None and (alone := leverages >= _DECISIVE).any():
        dispersion = np.nansum(fit.covariance.diagonal()) / bread.trace()
        steps[alone] = np.sqrt(dispersion * curvatures[alone] / cases[alone])
    moves *= steps / np.sqrt(bread.diagonal()).clip(1e-150)[:, np.newaxis]
    return influence_moments(moves, cases, leverages)


def summed_variance(
    model: NodeModel, fit: Fit, bread: Floats, moments: Floats, n_cases: float
) -> Variance:
    """Return `fit_variance` of independent rows, from the sum of their `part_moments`."""
    own = ~np.isnan(fit.coefficients)
    scales = np.sqrt(bread.diagonal()[own]) * (fit.objective != 0)
    moments = moments[np.append(own, [True] * 3)][:, own]
    found = variance_from_moments(moments, scales, n_cases, has_leverages=True)
    return _padded(found if model.is_least_squares else replace(found, skewness=None), [fit])


def joint_variance(
    model: NodeModel, data: ModelData, parts: Sequence[tuple[Ints, Fit]], dependence: Dependence
) -> Variance:
    """Return the sandwich of several fits, each to its own rows, that share clusters or times."""
    units, blocks = dependence.units, []
    assert units is not None
    for rows, fit in parts:
        present, own = np.unique(units[rows], return_inverse=True)
        influences = fit_influences(model, data.take(rows), fit, Dependence(clusters=own))
        blocks.append(np.zeros((units.max() + 1, influences.shape[1])))
        blocks[-1][present] = influences
    return _padded(variance_of(np.hstack(blocks), dependence), [fit for _, fit in parts])


def _padded(found: Variance, fits: Sequence[Fit]) -> Variance:
    """Give the coefficients that were not estimated their places."""
    estimated = ~np.isnan(np.concatenate([fit.coefficients for fit in fits]))
    covariance, df = np.full((len(estimated),) * 2, np.nan), np.full(len(estimated), np.nan)
    covariance[np.ix_(estimated, estimated)] = found.covariance
    df[estimated] = np.minimum(found.df, sum(fit.residual_df for fit in fits))
    skewness = None if found.skewness is None else np.zeros(len(df))
    if skewness is not None:
        skewness[estimated] = found.skewness
    return Variance(covariance=covariance, df=df, skewness=skewness)


def fit_influences(model: NodeModel, data: ModelData, fit: Fit, dependence: Dependence) -> Floats:
    """Return each unit's influence on the estimated coefficients. For a row, that of one case.

    H_unit is exact for a model with one linear predictor. For any other it is taken to be a
    multiple of H: the unit's leverage in the regressors. A row that alone decides a coefficient has
    no residual, and gets the model's own spread. A cluster that does so gives it NaN.
    """
    units = dependence.units
    if fit.objective == 0:  # an exact fit has infinite information
        n_estimated = np.count_nonzero(~np.isnan(fit.coefficients))
        return np.zeros((len(data) if units is None else units.max() + 1, n_estimated))
    parts = _Parts.of(model, data, fit)
    if units is None:
        return parts.row_influences(slice(None), dependence.frequencies)[0].T
    Z = parts.whitener.T @ parts.X.T * np.sqrt(parts.weights)
    leverages, directions = np.linalg.eigh(_products(Z, units))
    steps = unit_sums(parts.steps, units)
    if parts.covariance is None:
        typical = np.square(leverages).sum(axis=1) / leverages.sum(axis=1).clip(1e-300)
        return steps * _inflation(typical)[:, np.newaxis]
    whitener = parts.whitener[parts.whitener.any(axis=1)]
    along = np.einsum("gij,gi->gj", directions, np.linalg.solve(whitener, steps.T).T)
    steps = np.einsum("gij,gj->gi", directions, along * _inflation(leverages)) @ whitener.T
    decided = np.square(directions.swapaxes(1, 2)[leverages >= _DECISIVE] @ whitener.T).sum(axis=0)
    steps[:, decided > (1 - _DECISIVE) * np.square(whitener).sum(axis=1)] = np.nan
    return steps


class _Parts(NamedTuple):
    """What the influences on one fit are made of."""

    steps: Floats  # H⁻¹s for each row
    X: Floats
    weights: Floats  # the W of the leverages
    whitener: Floats  # of X under W
    covariance: Floats | None  # the model's, if the estimated coefficients are those of X alone

    @classmethod
    def of(cls, model: NodeModel, data: ModelData, fit: Fit) -> "_Parts":
        X = data.X if data.X.size else np.ones((len(data), 1))
        weights = model.working_weights(data, fit)
        whitener = least_squares(X, np.zeros(len(X)), weights).whitener
        columns, covariance = whitener.any(axis=1), None
        if fit.covariance is not None and np.array_equal(columns, ~np.isnan(fit.coefficients)):
            covariance = fit.covariance[columns][:, columns]
        return cls(model.influences(data, fit), X, weights, whitener, covariance)

    def row_influences(self, rows: slice, counts: Floats | None) -> tuple[Floats, Floats]:
        """Return the influence of one case of each row, as a column, and its leverage."""
        X, cases = self.X[rows], 1.0 if counts is None else counts
        Z = self.whitener.T @ X.T
        leverages = np.einsum("ji,ji->i", Z, Z) * self.weights[rows] / cases
        steps = np.multiply(self.steps[rows].T, _inflation(leverages) / cases, order="C")
        if self.covariance is not None and (alone := leverages >= _DECISIVE).any():
            X = X[alone][:, self.whitener.any(axis=1)]
            moves = self.covariance @ X.T
            steps[:, alone] = moves / np.sqrt(np.einsum("ji,ij->i", moves, X).clip(1e-300))
        return steps, leverages


def mean_influences(values: Floats, weights: Floats, dependence: Dependence) -> Floats:
    """Do as `fit_influences` for the weighted means of the columns of `values`."""
    shares, units = weights / weights.sum(), dependence.units
    steps = (values - shares @ values) * shares[:, np.newaxis]
    if units is not None:
        return unit_sums(steps, units) * _inflation(unit_sums(shares[:, np.newaxis], units))
    cases = 1.0 if dependence.frequencies is None else dependence.frequencies
    return steps * (_inflation(shares / cases) / cases)[:, np.newaxis]


def variance_of_mean(values: Floats, weights: Floats, dependence: Dependence) -> Variance:
    """Return `variance_of` one mean's influences. Those of many cases are summed in blocks."""
    if dependence.units is not None or len(values) <= _BLOCK_FLOATS:
        return variance_of(mean_influences(values[:, np.newaxis], weights, dependence), dependence)
    total, counts = weights.sum(), dependence.frequencies
    mean, n_cases = weights @ values / total, len(values) if counts is None else counts.sum()
    scale = max(values.max() - mean, mean - values.min(), 1e-140) / n_cases

    def of_block(start: int) -> Floats:
        rows = slice(start, start + _BLOCK_FLOATS)
        cases = None if counts is None else counts[rows]
        shares = weights[rows] / (total if cases is None else total * cases)
        influences = (values[rows] - mean) / scale * shares * _inflation(shares)
        return influence_moments(influences[np.newaxis], cases, np.zeros(len(shares)))

    moments = np.sum([of_block(start) for start in range(0, len(values), _BLOCK_FLOATS)], axis=0)
    return variance_from_moments(moments, np.array([scale]), n_cases, has_leverages=False)


def variance_of(influences: Floats, dependence: Dependence) -> Variance:
    """Return Σ uu′, or its long-run form in time. One unit alone gives NaN."""
    counts = dependence.frequencies if dependence.units is None else None
    n_units = len(influences) if counts is None else counts.sum()
    blank, columns = 0 * influences.sum(axis=0), np.nan_to_num(influences.T.copy(), copy=False)
    scales = np.abs(columns).max(axis=1, initial=1e-150)
    moments = influence_moments(columns / scales[:, np.newaxis], counts, np.zeros(len(influences)))
    found = variance_from_moments(moments, scales, n_units, has_leverages=False)
    covariance, df = found.covariance, found.df
    if dependence.is_serial and n_units > 1:
        covariance, serial_df = bounded_covariance(columns.T)
        df = np.minimum(df, serial_df).clip(1)
    return replace(found, covariance=covariance + np.add.outer(blank, blank), df=df + blank)


def influence_moments(influences: Floats, counts: Floats | None, leverages: Floats) -> Floats:
    """Return Σ uu′ above Σ u³, Σ u⁴ and Σ hu², for influences u in columns. These add."""
    counted = influences if counts is None else influences * counts
    squares = counted * influences
    third = np.vecdot(squares, influences)
    fourth = np.vecdot(squares, squares if counts is None else np.square(influences))
    return np.array([*np.inner(counted, influences), third, fourth, squares @ leverages])


def variance_from_moments(
    moments: Floats, scales: Floats, n_units: float, *, has_leverages: bool
) -> Variance:
    """Return the variance from the `influence_moments` of influences that were divided by `scales`.

    The degrees of freedom are Satterthwaite's, from the spread of the squared influences (Pan and
    Wall, 2002). They fall where a few units carry an estimate, or the tails are long. HC3 is too
    large by about half the mean leverage, which already does part of their work: the interval is
    made as wide as the unbiased HC2 would give (Imbens and Kolesár, 2016).
    """
    products, (third, fourth, leveraged) = moments[:-3], moments[-3:]
    if n_units <= 1:
        return Variance(covariance=products * np.nan, df=scales * np.nan)
    second = products.diagonal().clip(1e-150)
    inverse_df = np.abs(fourth / second**2 - 1 / n_units) / 2 - leveraged / second / 2 / _T_EXCESS
    df = 1 / np.maximum(inverse_df, 1e-12 if has_leverages else 1 / (n_units - 1))
    covariance = products * np.outer(scales, scales)
    return Variance(covariance=covariance, df=df.clip(1), skewness=third / second**1.5)


def _inflation(leverages: Floats) -> Floats:
    return 1 / np.where(leverages < _DECISIVE, 1 - leverages, np.inf)


def _products(Z: Floats, units: Ints) -> Floats:
    """Return each unit's ZZ′, for a Z with a column for each row of the data."""
    products = np.empty((units.max() + 1, len(Z), len(Z)))
    for i, j in itertools.combinations_with_replacement(range(len(Z)), 2):
        products[:, i, j] = products[:, j, i] = np.bincount(units, Z[i] * Z[j])
    return products
