"""Sandwich covariances with the jackknife's small-sample correction: HC3, or CR3 with clusters.

A unit's influence u is the change in the estimates when it is left out, after one Newton step:
(H − H_unit)⁻¹ s, with s its sum of scores and H the information. The covariance is Σ uu′
(MacKinnon and White, 1985; Mancl and DeRouen, 2001).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fissure.inference.dependence import Dependence, unit_sums
from fissure.inference.serial import long_run_covariance
from fissure.models.base import Fit, ModelData, NodeModel, symmetric_inverse
from fissure.models.numerics.least_squares import least_squares
from fissure.runtime.arrays import Floats, Ints

_DECISIVE = 1 - 1e-8  # a unit of this leverage alone decides a coefficient, and has no residual
_T_EXCESS = (1 + 1.96**2) / 4  # t's 97.5% point is about the normal's times 1 + this / df


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Variance:
    """The uncertainty of some estimates. One that was not estimated has NaN throughout."""

    covariance: Floats
    df: Floats  # of each estimate's t distribution
    skewness: Floats | None = None  # of each estimate, if it is linear in the response


def fit_variance(model: NodeModel, data: ModelData, fit: Fit, dependence: Dependence) -> Variance:
    """Return the sandwich of a fit that has a covariance, and is not separated."""
    influences, leverages = _influences(model, data, fit, dependence)
    found = variance_of(influences, dependence, leverages)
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
    return _influences(model, data, fit, dependence)[0]


def _influences(
    model: NodeModel, data: ModelData, fit: Fit, dependence: Dependence
) -> tuple[Floats, Floats | None]:
    scores, units = model.scores(data, fit), dependence.units
    if fit.objective == 0:  # an exact fit has infinite information
        return np.zeros((len(data) if units is None else units.max() + 1, scores.shape[1])), None
    steps = scores @ symmetric_inverse(model.information(data, fit))
    X, weights = (
        data.X if data.X.size else np.ones((len(data), 1)),
        model.working_weights(data, fit),
    )
    whitener = least_squares(X, np.zeros(len(X)), weights).whitener
    Z = X @ whitener * np.sqrt(weights)[:, np.newaxis]
    columns = np.count_nonzero(whitener, axis=1) > 0
    is_exact = np.array_equal(columns, ~np.isnan(fit.coefficients))
    if units is None:
        cases = 1.0 if dependence.frequencies is None else dependence.frequencies
        leverages = np.einsum("ij,ij->i", Z, Z) / cases
        steps *= (_inflation(leverages) / cases)[:, np.newaxis]
        if is_exact and fit.covariance is not None and (alone := leverages >= _DECISIVE).any():
            moves = X[alone][:, columns] @ fit.covariance[np.ix_(columns, columns)]
            sizes = np.einsum("ij,ij->i", moves, X[alone][:, columns])
            steps[alone] = moves / np.sqrt(sizes.clip(1e-300))[:, np.newaxis]
        return steps, leverages
    steps, (leverages, directions) = unit_sums(steps, units), np.linalg.eigh(_products(Z, units))
    if not is_exact:
        typical = np.square(leverages).sum(axis=1) / leverages.sum(axis=1).clip(1e-300)
        return steps * _inflation(typical)[:, np.newaxis], None
    whitener = whitener[columns]
    along = np.einsum("gij,gi->gj", directions, np.linalg.solve(whitener, steps.T).T)
    steps = np.einsum("gij,gj->gi", directions, along * _inflation(leverages)) @ whitener.T
    decided = np.square(directions.swapaxes(1, 2)[leverages >= _DECISIVE] @ whitener.T).sum(axis=0)
    steps[:, decided > (1 - _DECISIVE) * np.square(whitener).sum(axis=1)] = np.nan
    return steps, None


def mean_influences(values: Floats, weights: Floats, dependence: Dependence) -> Floats:
    """Do as `fit_influences` for the weighted means of the columns of `values`."""
    shares, units = weights / weights.sum(), dependence.units
    steps = (values - shares @ values) * shares[:, np.newaxis]
    if units is not None:
        return unit_sums(steps, units) * _inflation(unit_sums(shares[:, np.newaxis], units))
    cases = 1.0 if dependence.frequencies is None else dependence.frequencies
    return steps * (_inflation(shares / cases) / cases)[:, np.newaxis]


def variance_of(
    influences: Floats, dependence: Dependence, leverages: Floats | None = None
) -> Variance:
    """Return Σ uu′, or its long-run form in time. One unit alone gives NaN.

    The degrees of freedom are Satterthwaite's, from the spread of the squared influences (Pan and
    Wall, 2002). They fall where a few units carry an estimate, or the tails are long. HC3 is too
    large by about half the mean of the `leverages`, which already does part of their work: the
    interval is made as wide as the unbiased HC2 would give (Imbens and Kolesár, 2016).
    """
    counts = dependence.frequencies if dependence.units is None else None
    counts = np.ones(len(influences)) if counts is None else counts
    n_units, size = counts.sum(), influences.shape[1]
    if n_units <= 1:
        return Variance(covariance=np.full((size, size), np.nan), df=np.full(size, np.nan))
    blank, influences = 0 * influences.sum(axis=0), np.nan_to_num(influences)
    covariance = (influences.T * counts) @ influences
    shares = np.square(influences) / covariance.diagonal().clip(1e-300)
    inverse_df = counts @ np.square(shares - 1 / n_units) / 2
    if leverages is not None:
        inverse_df -= (counts * leverages) @ shares / 2 / _T_EXCESS
    df = 1 / np.maximum(inverse_df, 1 / (n_units - 1) if leverages is None else 1e-12)
    skewness = counts @ (shares * influences) / np.sqrt(covariance.diagonal().clip(1e-300))
    if dependence.is_serial:
        covariance, serial_df = long_run_covariance(influences)
        df = np.minimum(df, serial_df)
    covariance += np.add.outer(blank, blank)
    return Variance(covariance=covariance, df=df.clip(1) + blank, skewness=skewness)


def _inflation(leverages: Floats) -> Floats:
    return 1 / np.where(leverages < _DECISIVE, 1 - leverages, np.inf)


def _products(Z: Floats, units: Ints) -> Floats:
    """Return each unit's Z′Z."""
    return np.stack([unit_sums(Z * column[:, np.newaxis], units) for column in Z.T], axis=1)
