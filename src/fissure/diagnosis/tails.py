"""Ask whether errors that are merely skewed or long-tailed explain a finding as well.

The searches and the power test take errors to be normal, and few are. The rival here is a two-piece
t distribution, which has a scale of its own on each side of its mode.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from fissure.diagnosis.account import Account, Power, Problem
from fissure.diagnosis.fitting import FEWEST_IN_A_CLUMP, Fitted, cost, fit_account, remote
from fissure.diagnosis.settling import Decision, settle, settle_around
from fissure.diagnosis.spread import decide_spread
from fissure.diagnosis.subgroups import refitted
from fissure.runtime.arrays import Bools, Floats, Ints

_FEW_ROWS, _FEW_SHARE = 5, 0.02
_LAW_BOUNDS = [(None, None), (-3.0, 3.0), (-3.0, 3.0), (1e-3, 0.5)]  # mode, log scales, 1/df
_SHAPE_PARAMETERS = 2  # beyond those of a normal distribution
_BIN_WIDTH = 0.01  # in asinh of a standardised residual
_LOG_RANGE = 3.0  # of the sizes that an outlier may have
_CHANCE_AT_EVEN_ODDS = 0.03  # the margin for a level is log(this / level), as simulation set it


def settle_with_tails(
    problem: Problem, decisions: Sequence[tuple[int, Decision]]
) -> tuple[Account, Account]:
    """Return the account that the tests settle on, and the same with only its true outliers.

    Those are the ones that a long tail does not explain. The tests gain from leaving out a few of
    the tail's rows too, but a deep cut would leave the rest in the shape of whatever was fitted.
    """
    checked = settle(problem, decisions)
    outliers = _beyond_the_tail(problem, checked)
    if not (tail := checked.outliers & ~outliers).any():
        return checked, checked
    most = max(_FEW_ROWS, int(_FEW_SHARE * len(tail)))
    if np.count_nonzero(tail) > most:
        tail[fit_account(problem, checked).farthest_first(tail)[most:]] = False
        checked = settle_around(problem, decisions, replace(checked, outliers=outliers | tail))
    reported = replace(checked, outliers=outliers)
    if checked.tree is not None:
        reported = replace(reported, tree=refitted(problem, reported, checked.tree))
    return checked, reported


def is_merely_skewed(problem: Problem, checked: Account, reported: Account) -> bool:
    """Whether skewed errors on the scale as given fit better than the accounts' power."""
    if not isinstance(reported.scale, Power):
        return False
    transformed = min(cost(problem, checked), _cost_with_shape(problem, reported))
    return bool(_cost_with_shape(problem, decide_spread(problem, reported)) < transformed)


def _beyond_the_tail(problem: Problem, account: Account) -> Bools:
    outliers = account.outliers.copy()
    if not outliers.any() or (fitted := fit_account(problem, account)).residuals.binary:
        return outliers
    residuals = _comparable(fitted)
    ranked = fitted.farthest_first(outliers & np.isfinite(residuals) & (residuals != 0))
    if not len(ranked):
        return outliers
    costs = _costs_by_outliers(residuals, ranked, remote(problem, outliers))
    none = costs.pop(0) - 2 * math.log(_CHANCE_AT_EVEN_ODDS / problem.levels.outliers)
    is_explained = none <= min(costs.values())
    costs[len(ranked)] -= math.log(len(residuals))  # the search's cut stands unless clearly worse
    outliers[ranked[0 if is_explained else min(costs, key=costs.__getitem__) :]] = False
    return outliers


def _cost_with_shape(problem: Problem, account: Account) -> float:
    """Return `cost` for errors from the rival distribution. The outliers' part stays as it is."""
    fitted = fit_account(problem, account)
    own = fitted.residuals.deviance[fitted.kept]
    own = own / (math.sqrt(own @ own / len(own)) or 1.0)
    gained = len(own) * (1 + math.log(math.tau)) - _law_cost(own)
    return cost(problem, account) - gained + _SHAPE_PARAMETERS * math.log(len(fitted.kept))


def _comparable(fitted: Fitted) -> Floats:
    """Return standardised residuals, the kept rows' enlarged by what fitting took from them."""
    shrinkage = math.sqrt(fitted.residual_df / np.count_nonzero(fitted.kept))
    return fitted.standardised / np.where(fitted.kept, shrinkage, 1.0)


def _costs_by_outliers(residuals: Floats, ranked: Ints, is_remote: Bools) -> dict[int, float]:
    """Return −2 log-likelihood if none of `ranked` is an outlier, or all, or all beyond a gap."""
    gaps = -np.diff(np.log(np.abs(residuals[ranked])), prepend=math.nan)
    gaps[0] = 0.0
    # Times their ranks, the gaps in a tail of Pareto's form all have one exponential distribution.
    widest, least_expected = gaps.argmax(), (gaps * np.arange(len(gaps))).argmax()
    costs = {}
    for count in {0, len(ranked), int(widest), int(least_expected)}:
        rest = np.delete(residuals, ranked[:count])
        costs[count] = _law_cost(rest[np.isfinite(rest)])
        if count:
            n_remote = int(is_remote[ranked[:count]].sum())
            n_named = count - n_remote * (n_remote >= FEWEST_IN_A_CLUMP)
            costs[count] += _outliers_cost(residuals[ranked[:count]], n_named, len(residuals))
    return costs


def _law_cost(residuals: Floats) -> float:
    """Return −2 log-likelihood under the two-piece t distribution that fits best."""
    bins = np.rint(np.arcsinh(residuals) / _BIN_WIDTH).astype(np.intp)
    bins -= bins.min()
    counts = np.bincount(bins)
    shares = counts[counts > 0] / len(residuals)
    means = np.bincount(bins, residuals)[counts > 0] / counts[counts > 0]

    def mean_cost(parameters: Floats) -> float:
        mode, (left, right), df = parameters[0], np.exp(parameters[1:3]), 1 / parameters[3]
        z = (means - mode) / np.where(means < mode, left, right)
        constant = math.log((left + right) / 2 * math.sqrt(df)) + special.betaln(0.5, df / 2)
        return float((df + 1) * (shares @ np.log1p(z * z / df)) + 2 * constant)

    start = [np.median(residuals), -0.1, -0.1, 0.1]
    return float(optimize.minimize(mean_cost, start, bounds=_LAW_BOUNDS).fun) * len(residuals)


def _outliers_cost(residuals: Floats, n_named: int, n_rows: int) -> float:
    """Return −2 log of the chance that just these rows are outliers, with these signs and sizes.

    The logs of the sizes are uniform over a wide range or, if that is likelier, normal. Only
    `n_named` of the rows are a matter of chance, since a tail makes no cluster of remote rows.
    """
    count, logs = len(residuals), np.log(np.abs(residuals))
    n_positive = np.count_nonzero(residuals > 0)
    rows = special.betaln(n_named, n_rows - n_named + 1) if n_named else 0.0
    signs = special.betaln(n_positive + 1, count - n_positive + 1)
    variance = max(logs.var(), np.mean(residuals**-2.0))  # at least that of an ordinary error
    alike = (count - 1) * math.log(math.tau * variance) + count * logs.var() / variance
    alike += 2 * math.log(_LOG_RANGE * count)  # for their mean and variance
    return float(2 * (logs.sum() - rows - signs) + min(2 * count * math.log(_LOG_RANGE), alike))
