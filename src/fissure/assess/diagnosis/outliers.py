"""Decide the outliers by a forward search in each leaf, and ask FIRM what they have in common."""

import math
from dataclasses import replace

import numpy as np

from fissure.assess.diagnosis.account import Account, Problem
from fissure.assess.diagnosis.residuals import is_binary, residuals_of
from fissure.data.expression import quote
from fissure.distributions.tails import log_t_two_sided
from fissure.errors import DataError, FitError
from fissure.firm.options import FirmOptions
from fissure.firm.request import Request, grow_tree
from fissure.forward import linear
from fissure.models.base import ModelData, NodeModel
from fissure.models.glm import GLM
from fissure.models.least_squares import least_squares, linear_predictor
from fissure.runtime.arrays import Ints
from fissure.tree.records import TreeRecord

_FEWEST_SPARE_ROWS = 8  # beyond twice the coefficients, for a leaf to be searched
_FEWEST_TO_DESCRIBE = 4
_DESCRIBING = FirmOptions(alpha_split=0.01, alpha_merge=0.001, max_depth=2, min_child_size=5)
_FLAG = "(outlier)"


def decide_outliers(problem: Problem, account: Account) -> Account:
    """Return the account with the outliers of each leaf.

    Every leaf is a chance of a false alarm. So a leaf's outliers count only if the farthest of them
    is also significant by Bonferroni's bound over all the rows.
    """
    model, data = problem.model(account), problem.model_data(account)
    outliers = np.isnan(data.y[:, 0])
    for group in account.groups():
        rows = group[~outliers[group]]
        own = data.take(rows)
        found = _searched(model, own, problem.request.seed)
        if len(found) and log_p_of_farthest(model, own, found, len(data)) <= math.log(
            problem.levels.outliers
        ):
            outliers[rows[found]] = True
    return replace(account, outliers=outliers)


def log_p_of_farthest(model: NodeModel, data: ModelData, outliers: Ints, n_tests: int) -> float:
    """Test the largest residual of some rows from the fit to the others, as one of many."""
    kept = np.ones(len(data), dtype=bool)
    kept[outliers] = False
    fit = model.fit(data.take(kept))
    df = np.count_nonzero(kept) - np.count_nonzero(np.isfinite(fit.coefficients))
    residuals = residuals_of(model, data, linear_predictor(data.X, fit.coefficients) + data.offset)
    size = np.abs(residuals.deviance[outliers]).max() / math.sqrt(
        residuals.pearson_dispersion(kept, df)
    )
    return min(log_t_two_sided(size, df) + math.log(n_tests), 0.0) if size < math.inf else -math.inf


def _for_search(model: GLM, data: ModelData) -> GLM:
    """Let counts have their own dispersion, or else overdispersion is a heap of outliers."""
    fixed = model.has_dispersion or is_binary(model, data)
    family = model.family if fixed else f"quasi{model.family}"
    return replace(model, family=family, regressors=tuple(map(str, range(data.X.shape[1]))))


def _searched(model: NodeModel, data: ModelData, seed: int) -> Ints:
    X = data.X.compress(least_squares(data.X, data.y[:, 0]).estimated, axis=1)
    if len(data) < 2 * X.shape[1] + _FEWEST_SPARE_ROWS:
        return np.arange(0)
    try:
        if isinstance(model, GLM):
            from fissure.forward import glm

            data = replace(data, X=X)
            return glm.find_outliers(_for_search(model, data), data, seed=seed)
        return linear.find_outliers(X, data.y[:, 0] - data.offset, seed=seed)
    except (DataError, FitError):
        return np.arange(0)  # such as a leaf whose classes are separated, where nothing is outlying


def describe_outliers(problem: Problem, account: Account) -> TreeRecord | None:
    """Return a FIRM tree that tells the outliers from the other rows, if one can."""

    names = dict.fromkeys([*problem.variables, *problem.specification.design.columns])
    if np.count_nonzero(account.outliers) < _FEWEST_TO_DESCRIBE or not names:
        return None
    request = Request(
        formula=f"{quote(_FLAG)} ~ {' + '.join(map(quote, names))}",
        options=_DESCRIBING,
        types={name: kind for name, kind in problem.request.types.items() if name in names},
        seed=problem.request.seed,
        n_threads=problem.request.n_threads,
    )
    tree = grow_tree(request, problem.rows[list(names)].assign(**{_FLAG: account.outliers}))[0]
    return tree if len(tree.nodes) > 1 else None
