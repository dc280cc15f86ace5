"""Decide the subgroups, and find the outliers that may belong to another."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from fissure.diagnosis.account import Account, Problem
from fissure.diagnosis.fitting import fit_account
from fissure.diagnosis.residuals import residuals_of
from fissure.mob.grower import ModelTreeGrower
from fissure.models.numerics.least_squares import linear_predictor
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.tree.records import ModelTreeRecord
from fissure.tree.routing import apply_encoded, apply_tree

_CLOSE = 3.0  # standardised residuals up to this size are ordinary


def decide_subgroups(problem: Problem, account: Account) -> Account:
    """Return the account with the tree that its kept rows give."""
    if not problem.variables:
        return account
    if len((tree := grown(problem, account)).nodes) == 1:
        return account.undivided()
    grower, positions = _grower(problem, account)
    if len(grower.table) < len(positions):  # some rows have no value on this scale
        return replace(account, tree=tree, leaves=apply_tree(tree, problem.rows))
    leaves = apply_encoded(tree, grower.table.values(positions), len(positions))
    return replace(account, tree=tree, leaves=leaves)


def grown(problem: Problem, account: Account) -> ModelTreeRecord:
    """Grow a model tree on an account's scale, with its curves and without its outliers."""
    grower, weights = _grower_and_weights(problem, account)
    return grower.grow(weights, seed=problem.request.seed)


def refitted(problem: Problem, account: Account, tree: ModelTreeRecord) -> ModelTreeRecord:
    """Return a tree of an account's scale and curves, with the estimates of its kept rows."""
    grower, weights = _grower_and_weights(problem, account)
    return grower.refit(tree, weights)


def grower_key(problem: Problem, account: Account) -> Hashable:
    """Return what decides an account's encoded table."""
    return problem.formula(account), account.scale if account.is_rescaled else None


def _grower(problem: Problem, account: Account) -> tuple[ModelTreeGrower, Ints]:
    if (key := grower_key(problem, account)) not in problem.growers:
        problem.growers.clear()  # each holds a copy of the table
        formula = problem.formula(account, with_variables=True)
        request = replace(problem.request, formula=formula, model=problem.model(account))
        usable = problem.kept(account.with_all_rows())
        grower = ModelTreeGrower(request, problem.rows if usable.all() else problem.rows[usable])
        problem.growers[key] = grower, usable.cumsum() - 1
    return problem.growers[key]


def _grower_and_weights(problem: Problem, account: Account) -> tuple[ModelTreeGrower, Floats]:
    grower, positions = _grower(problem, account)
    weights = np.zeros(len(grower.table))
    weights[positions[problem.kept(account)]] = 1.0
    return grower, weights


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
