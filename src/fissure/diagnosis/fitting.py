"""Fit an account to the rows, and weigh its fit against what it spends."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from fissure.data.expression import column_of
from fissure.diagnosis.account import Account, Power, Problem, transformed
from fissure.diagnosis.residuals import Residuals, residuals_of
from fissure.errors import FitError
from fissure.models.base import Fit
from fissure.models.numerics.least_squares import linear_predictor
from fissure.runtime.arrays import Bools, Floats, Ints

# A row is remote if, in some regressor, it lies this many standard deviations beyond all the other
# rows but for their last half per cent.
_GAP, _TAIL = 0.5, 0.005
FEWEST_IN_A_CLUMP = 3


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Fitted:
    """An account's models, each fitted to the rows of a leaf that are not outliers."""

    fits: list[Fit]  # in the order of `Account.groups`
    residuals: Residuals  # of every row
    kept: Bools
    n_coefficients: int
    deviance: float  # of the kept rows
    dispersion: float  # Pearson's estimate

    @property
    def residual_df(self) -> int:
        """The kept rows, less the coefficients."""
        return int(np.count_nonzero(self.kept)) - self.n_coefficients

    @property
    def standardised(self) -> Floats:
        """The deviance residuals in units of the dispersion."""
        return self.residuals.deviance / math.sqrt(self.dispersion)

    def farthest_first(self, chosen: Bools) -> Ints:
        """Return some rows in order of their residuals' size. Those that have none come first."""
        rows = np.flatnonzero(chosen)
        sizes = np.nan_to_num(np.abs(self.residuals.deviance[rows]), nan=math.inf)
        return rows[np.argsort(-sizes, kind="stable")]


def fit_account(problem: Problem, account: Account) -> Fitted:
    """Fit each leaf, or raise `FitError`."""
    model, data = problem.model(account), problem.model_data(account)
    kept = problem.kept(account)
    fits, linear = [], data.offset.copy()
    for rows in account.groups():
        if not kept[rows].any():
            raise FitError("A subgroup holds only outliers.")
        fits.append(model.fit(data.take(rows[kept[rows]])))
        linear[rows] += linear_predictor(data.X[rows], fits[-1].coefficients)
    residuals = residuals_of(model, data, linear)
    n_coefficients = sum(int(np.isfinite(fit.coefficients).sum()) for fit in fits)
    residual_df = int(np.count_nonzero(kept)) - n_coefficients
    if residual_df < 1:
        raise FitError("The model has as many coefficients as there are rows. Use fewer terms.")
    return Fitted(
        fits=fits,
        residuals=residuals,
        kept=kept,
        n_coefficients=n_coefficients,
        deviance=float(np.sum(residuals.deviance[kept] ** 2)),
        dispersion=residuals.pearson_dispersion(kept, residual_df),
    )


def cost(problem: Problem, account: Account) -> float:
    """Return minus twice the log-likelihood of all rows, plus log n for each parameter.

    It only ranks accounts. Whether a part is needed at all is decided by a test.
    """
    try:
        fitted = fit_account(problem, account)
    except FitError:
        return math.inf
    n_rows, kept = len(fitted.kept), fitted.kept
    variance = fitted.residuals.dispersion(fitted.deviance, float(kept.sum()))
    log_variance = math.log(variance)
    if isinstance(account.scale, Power):
        log_variance -= 2 * transformed(problem.data.y[:, 0], account.scale)[1][kept].mean()
    n_parameters = fitted.n_coefficients + len(fitted.fits) - 1 + (account.scale is not None)
    set_aside = _outlier_cost(problem, ~kept, fitted.residuals.deviance / math.sqrt(variance))
    return (
        n_rows * log_variance
        + fitted.deviance / variance
        + set_aside
        + n_parameters * math.log(n_rows)
    )


def _outlier_cost(problem: Problem, outliers: Bools, residuals: Floats) -> float:
    """Charge for outliers one by one, or as a cluster with its own mean and variance if cheaper.

    Saying which rows belong to the cluster costs nothing for those that are remote from all others.
    """
    n_rows, n_outliers = len(outliers), np.count_nonzero(outliers)
    one_by_one = 2 * math.log(n_rows) * n_outliers
    if n_outliers < FEWEST_IN_A_CLUMP or not np.isfinite(residuals[outliers]).all():
        return one_by_one
    n_named = n_outliers - np.count_nonzero(remote(problem, outliers))
    shares = np.array([n_named, n_rows - n_outliers]) / (n_named + n_rows - n_outliers)
    membership = 2 * (n_named + n_rows - n_outliers) * special.entr(shares).sum()
    spread = n_outliers * (1 + math.log(max(residuals[outliers].var(), 1.0)))
    return min(one_by_one, membership + spread + 2 * math.log(n_rows))


def remote(problem: Problem, outliers: Bools) -> Bools:
    """Return the outliers that lie well beyond the other rows in some regressor."""
    design = problem.specification.design
    # Rows that are remote in a variable that the tree may split on are better called a subgroup.
    usable = [
        not any(column_of(factor) in problem.variables for factor in design.terms[term])
        for term in design.term_of_column
    ]
    X = problem.data.X[:, usable]
    low, high = np.quantile(X[~outliers], [_TAIL, 1 - _TAIL], axis=0, method="inverted_cdf")
    margin = _GAP * X[~outliers].std(axis=0)
    found = outliers.copy()
    found[outliers] = ((X[outliers] > high + margin) | (X[outliers] < low - margin)).any(axis=1)
    return found
