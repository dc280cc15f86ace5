"""Decide which regressors have a curved effect."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fissure.data.encoding import as_numbers
from fissure.data.expression import quote
from fissure.diagnosis.account import Account, Curve, Problem
from fissure.diagnosis.fitting import FEWEST_IN_A_CLUMP, Fitted, cost, fit_account
from fissure.distributions.tails import log_f_tail
from fissure.models.base import symmetric_inverse
from fissure.models.numerics.least_squares import ALIASING_TOLERANCE, least_squares
from fissure.runtime.arrays import Floats, Ints

_SPLINE_SIZES = (6, 10, 18)  # the first is tested; the others only refine a curve that was found
_ROWS_PER_SPLINE_COLUMN = 10


class _Leaf(NamedTuple):
    """A leaf's kept rows as a least-squares problem, linearised at its fit."""

    rows: Ints
    roots: Floats  # of the working weights
    basis: Floats  # orthonormal columns that span the weighted regressors
    residuals: Floats  # Pearson's


def decide_curves(problem: Problem, account: Account) -> Account:
    """Return the account with curves added one at a time, while any is significant."""
    shapes = candidates(problem)
    account = replace(account, curves=())
    while waiting := [name for name in shapes if name not in {c.regressor for c in account.curves}]:
        log_ps = curve_tests(problem, account, waiting)
        regressor = min(log_ps, key=log_ps.__getitem__)
        if not log_ps[regressor] <= math.log(problem.levels.curves):
            break
        bent = [replace(account, curves=(*account.curves, c)) for c in shapes[regressor]]
        account = min(bent, key=lambda other: cost(problem, other))
    return replace(account, curves=tuple(sorted(account.curves)))


def bends_to_a_clump(problem: Problem, bent: Account, straight: Account) -> bool:
    """Whether a curve that `straight` lacks serves only to reach a remote clump of its outliers.

    Such a curve crosses a gap where nothing tests it. Rows at one value are a design's own level.
    """
    set_aside = straight.outliers & ~bent.outliers
    for name in {c.regressor for c in bent.curves} - {c.regressor for c in straight.curves}:
        x = as_numbers(problem.rows[name])
        others = x[~straight.outliers]
        gaps = np.maximum(x[set_aside] - others.max(), others.min() - x[set_aside])
        gaps = gaps[gaps > others.std() / 2]
        is_most = len(gaps) >= max(FEWEST_IN_A_CLUMP, 0.8 * set_aside.sum())
        if is_most and np.ptp(gaps) > 0 and gaps.std() < np.median(gaps) / 2:
            return True
    return False


def candidates(problem: Problem) -> dict[str, list[Curve]]:
    """Return the curves that each numeric column among the regressors has enough values for."""
    design, shapes = problem.specification.design, {}
    categorical = {f.variable.name for f in design.factors if f.variable and f.is_categorical}
    for name in design.columns:
        if name in categorical or problem.rows[name].dtype.kind not in "iuf":
            continue
        values, x = np.unique(as_numbers(problem.rows[name])), quote(name)
        curves = [Curve(name, f"I({x}**2)")] * (len(values) > 2)
        if len(values) > 3 and 0 < 5 * values[0] < values[-1]:
            curves.append(Curve(name, f"log({x})"))
        most = min(len(values) / 2, len(problem.rows) / _ROWS_PER_SPLINE_COLUMN)
        curves += [Curve(name, f"bs({x}, df={df})", True) for df in _SPLINE_SIZES if df <= most]
        if curves := [curve for curve in curves if (curve.term,) not in design.terms]:
            shapes[name] = curves
    return shapes


def curve_tests(problem: Problem, account: Account, regressors: Iterable[str]) -> dict[str, float]:
    """Return the log p-value for bending each regressor, adjusted for all the curves tested."""
    tested = {name: _tested(curves) for name, curves in candidates(problem).items()}
    log_count = math.log(sum(map(len, tested.values())))
    fitted = fit_account(problem, account)
    leaves = _linearised(problem, account, fitted)
    log_ps = {}
    for name in regressors:
        columns = (problem.matrix(((curve.term,),)) for curve in tested[name])
        log_ps[name] = min(min(_log_p(leaves, Z, fitted) for Z in columns) + log_count, 0.0)
    return log_ps


def _tested(curves: list[Curve]) -> list[Curve]:
    splines = [curve for curve in curves if curve.is_spline]
    return [curve for curve in curves if curve not in splines[1:]]


def _linearised(problem: Problem, account: Account, fitted: Fitted) -> list[_Leaf]:
    X, leaves = problem.matrix(problem.terms(account)), []
    for group in account.groups():
        rows = group[fitted.kept[group]]
        roots, residuals = np.sqrt(fitted.residuals.weights[rows]), fitted.residuals.pearson[rows]
        weighted = X[rows] * roots[:, np.newaxis]
        basis = weighted @ least_squares(weighted, residuals).whitener
        leaves.append(_Leaf(rows, roots, basis, residuals - basis @ (residuals @ basis)))
    return leaves


def _log_p(leaves: list[_Leaf], Z: Floats, fitted: Fitted) -> float:
    """Test the columns `Z` in every leaf, by the weaker of the F test and the HC3 Wald test.

    The second keeps uneven variance, and a few remote rows, from passing for a curve.
    """
    explained = unexplained = wald = df = 0.0
    for leaf in leaves:
        weighted = Z[leaf.rows] * leaf.roots[:, np.newaxis]
        new = weighted - leaf.basis @ (leaf.basis.T @ weighted)
        new[:, _squares(new.T) <= ALIASING_TOLERANCE**2 * _squares(weighted.T)] = 0.0
        new = new @ least_squares(new, leaf.residuals).whitener
        effects = leaf.residuals @ new
        errors = leaf.residuals - new @ effects
        deleted = errors / np.maximum(1 - _squares(leaf.basis) - _squares(new), 1e-8)
        scores = new * deleted[:, np.newaxis]
        wald += float(effects @ symmetric_inverse(scores.T @ scores) @ effects)
        explained += float(effects @ effects)
        unexplained += float(errors @ errors)
        df += len(effects)
    residual_df = fitted.residual_df - df
    if df == 0 or residual_df < 1:
        return 0.0
    classical = explained / fitted.residuals.dispersion(unexplained, residual_df)
    return log_f_tail(min(classical, wald) / df, df, residual_df)


def _squares(matrix: Floats) -> Floats:
    return np.einsum("ij,ij->i", matrix, matrix)
