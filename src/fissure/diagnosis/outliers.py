"""Decide the outliers by a forward search in each leaf, and ask FIRM what they have in common."""

import math
from dataclasses import replace

import numpy as np

from fissure.data.encoding import as_numbers
from fissure.data.expression import quote
from fissure.diagnosis.account import Account, Problem
from fissure.diagnosis.residuals import Residuals, heap_in, is_binary, residuals_of
from fissure.distributions.tails import log_t_two_sided
from fissure.errors import DataError, FitError
from fissure.firm.options import FirmOptions
from fissure.firm.request import Request, grow_tree
from fissure.forward.core.records import Setup
from fissure.forward.core.subsets import row_pool
from fissure.forward.options import SearchOptions
from fissure.forward.rule.outliers import find_outliers
from fissure.models.base import ModelData, NodeModel
from fissure.models.numerics.least_squares import least_squares, linear_predictor
from fissure.models.regression.linear import Linear
from fissure.runtime.arrays import Bools, Ints
from fissure.tree.estimates import critical_value
from fissure.tree.records import FirmRecord

_FEWEST_SPARE_ROWS = 8  # beyond twice the coefficients, for a leaf to be searched
_FARTHEST_TRIED = 3  # the largest residual may owe its size to leverage
_CORE, _SUBSETS, _MOST_REFITS = 0.6, 200, 20
_POOL_ROWS = 500  # a sample of so many gives as good a core
_INFLUENTIAL = 0.5  # a row's shift of the coefficients, as a squared length in standard errors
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
        found = _searched(problem, model, own)
        for curve in account.curves:
            if curve.is_spline:  # which says nothing beyond the rows that it was fitted to
                x = as_numbers(problem.rows[curve.regressor])[rows]
                others = np.delete(x, found)
                found = found[(x[found] >= others.min()) & (x[found] <= others.max())]
        if len(found) and log_p_of_farthest(model, own, found, len(data)) <= math.log(
            problem.levels.outliers
        ):
            outliers[rows[found]] = True
    return replace(account, outliers=outliers)


def log_p_of_farthest(model: NodeModel, data: ModelData, outliers: Ints, n_tests: int) -> float:
    """Test the farthest of some rows, as one of many, by what it adds to the others' deviance.

    In a linear model that is the square of its deletion residual.
    """
    kept = np.ones(len(data), dtype=bool)
    kept[outliers] = False
    residuals, df = _fitted(model, data, kept)
    sizes, added = np.nan_to_num(np.abs(residuals.deviance[outliers]), nan=math.inf), 0.0
    for row in outliers[np.argsort(sizes)[-_FARTHEST_TRIED:]]:
        if np.isnan(data.y[row, 0]):
            return -math.inf
        more = kept | (np.arange(len(data)) == row)
        after = _fitted(model, data, more)[0].deviance[more]
        added = max(added, after @ after - residuals.deviance[kept] @ residuals.deviance[kept])
    size = math.sqrt(added / residuals.pearson_dispersion(kept, df))
    return min(log_t_two_sided(size, df) + math.log(n_tests), 0.0)


def _fitted(model: NodeModel, data: ModelData, kept: Bools) -> tuple[Residuals, int]:
    """Return every row's residuals from the fit to some, and that fit's degrees of freedom."""
    coefficients = model.fit(data.take(kept)).coefficients
    df = int(np.count_nonzero(kept) - np.count_nonzero(np.isfinite(coefficients)))
    return residuals_of(model, data, linear_predictor(data.X, coefficients) + data.offset), df


def _searched(problem: Problem, model: NodeModel, data: ModelData) -> Ints:
    X = data.X.compress(least_squares(data.X, data.y[:, 0]).estimated, axis=1)
    if len(data) < 2 * X.shape[1] + _FEWEST_SPARE_ROWS:
        return np.arange(0)
    try:
        if model.glm is None and heap_in(data.y[:, 0]) is None:
            setup = Setup(options=SearchOptions(n_subsets=_SUBSETS), seed=problem.request.seed)
            return find_outliers(model, data, setup, spread="constant").outliers
        model = replace(model.glm or Linear(), regressors=tuple(map(str, range(X.shape[1]))))
        return _beyond_the_bound(problem, model, replace(data, X=X))
    except (DataError, FitError):
        return np.arange(0)  # such as a leaf whose classes are separated, where nothing is outlying


def _beyond_the_bound(problem: Problem, model: NodeModel, data: ModelData) -> Ints:
    """From a core of rows, take in every row within Bonferroni's bound, refit, and repeat.

    This is for GLMs, whose simulated envelopes would cost a hundred searches, and for point masses.
    """
    kept = _core(model, data, problem.request.seed)
    share = problem.levels.outliers / len(problem.data)
    for _ in range(_MOST_REFITS):
        residuals, df = _fitted(model, data, kept)
        bound = critical_value(1 - share, df) * math.sqrt(residuals.pearson_dispersion(kept, df))
        before, kept = kept, kept | (np.abs(residuals.deviance) <= bound)
        if kept.all() or (kept == before).all():
            break
    return np.flatnonzero(~kept)


def _core(model: NodeModel, data: ModelData, seed: int) -> Bools:
    """Return rows that hold no outlier: the forward search's subset, part of the way along."""
    if (glm := model.glm) is None or is_binary(glm, data):
        # That subset would be a point mass, or separated. Leave out only the influential rows.
        every = np.ones(len(data), dtype=bool)
        residuals, df = _fitted(model, data, every)
        weighted = data.X * np.sqrt(residuals.weights)[:, np.newaxis]
        leverages = np.sum((weighted @ least_squares(weighted, data.y[:, 0]).whitener) ** 2, axis=1)
        bound = _INFLUENTIAL * residuals.pearson_dispersion(every, df)
        return residuals.pearson**2 * (leverages + 1 / len(data)) < bound
    from fissure.forward.glm.search import search_glm

    n_columns, core = data.X.shape[1], np.zeros(len(data), dtype=bool)
    pool = row_pool(data.X, np.random.default_rng(seed), _POOL_ROWS)
    setup = Setup(options=SearchOptions(n_subsets=_SUBSETS), seed=seed)
    path = search_glm(glm, data.take(pool), glm.regressors, setup).path
    core[pool] = path.inside(max(path.first, math.ceil(_CORE * (len(pool) + n_columns))))
    return core


def describe_outliers(problem: Problem, account: Account) -> FirmRecord | None:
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
