"""Decide the subgroups, and find the outliers that may belong to another."""

from dataclasses import replace

import numpy as np

from fissure.diagnosis.account import Account, Problem
from fissure.diagnosis.fitting import fit_account
from fissure.diagnosis.residuals import residuals_of
from fissure.mob.request import grow_tree
from fissure.models.numerics.least_squares import linear_predictor
from fissure.runtime.arrays import Bools
from fissure.tree.records import ModelTreeRecord
from fissure.tree.routing import apply_tree

_CLOSE = 3.0  # standardised residuals up to this size are ordinary


def decide_subgroups(problem: Problem, account: Account) -> Account:
    """Return the account with the tree that its kept rows give."""
    if not problem.variables:
        return account
    if len((tree := grown(problem, account)).nodes) == 1:
        return account.undivided()
    return replace(account, tree=tree, leaves=apply_tree(tree, problem.rows))


def grown(problem: Problem, account: Account) -> ModelTreeRecord:
    """Grow a model tree on an account's scale, with its curves and without its outliers."""
    kept = problem.kept(account)
    formula = problem.formula(account, with_variables=True)
    request = replace(problem.request, formula=formula, model=problem.model(account))
    return grow_tree(request, problem.rows if kept.all() else problem.rows[kept])[0]


def misplaced(problem: Problem, account: Account) -> Bools:
    """Return the outliers that another leaf's model fits. They may be just across a cut."""
    fitted = fit_account(problem, account)
    rows = np.flatnonzero(account.outliers)
    model, data = problem.model(account), problem.model_data(account).take(rows)
    close = np.zeros_like(account.outliers)
    for fit in fitted.fits:
        linear = linear_predictor(data.X, fit.coefficients) + data.offset
        squares = residuals_of(model, data, linear).deviance ** 2
        close[rows] |= squares <= _CLOSE**2 * fitted.dispersion
    return close
