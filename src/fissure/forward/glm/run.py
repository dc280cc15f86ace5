"""Run a GLM's forward search: choose its start, and take the steps from there."""

from dataclasses import dataclass

import numpy as np

from fissure.errors import DataError, OptionError
from fissure.forward.core.loop import run_search
from fissure.forward.core.records import Path, Setup
from fissure.forward.core.subsets import candidate_subsets, row_pool
from fissure.forward.glm.fit import SINGULAR
from fissure.forward.glm.rows import GlmRows, deviances, own_predictors
from fissure.forward.glm.steps import advance_glm, new_stepper
from fissure.models.regression.families import BINOMIAL
from fissure.models.regression.links import LOGIT
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.progress import progress

_TIE = 1e-9
_POOL_ROWS = 500
_RARE = 0.2
_BLOCK_FLOATS = 2**17
_PROBED_ROWS = 500


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class GlmRun:
    """A finished search, with arrays by step. Coefficients are those of the whitened design."""

    path: Path
    betas: Floats
    outcomes: Ints
    nearest: Floats  # the least absolute deviance residual outside the subset
    farthest: Floats  # the greatest inside it
    statistic: Floats  # `nearest` over the root of the dispersion; see `_balanced_extremes`
    dispersions: Floats


def is_binary(rows: GlmRows) -> bool:
    """Whether each row is one trial, under a link onto (0, 1), and both outcomes occur."""
    if rows.family != BINOMIAL or rows.link.code < LOGIT:
        return False
    return bool((rows.weights == 1).all() and rows.sides.all() and np.ptp(rows.y))


def run_glm(
    rows: GlmRows, X: Floats, safe: Floats, setup: Setup, *, has_dispersion: bool
) -> GlmRun:
    """Search some rows of the design `X`, given coefficients `safe` that are valid for them all."""
    start, beta = robust_start(rows, X, setup) if setup.start is None else (setup.start, safe)
    (n_rows, p), balanced = rows.Z.shape, setup.options.balanced and is_binary(rows)
    probed = np.arange(0, n_rows, 1 + n_rows // _PROBED_ROWS)
    usual = 1.0 if balanced else np.median(abs_residuals(rows, probed, safe))
    stepper = new_stepper(
        rows, len(start), beta, safe, balanced=balanced, has_dispersion=has_dispersion
    )
    ones = rows.y == 1 if balanced else None
    columns = rows.Z, rows.y, rows.weights, rows.offset
    state = run_search(
        stepper, start, n_rows, _TIE * usual, entry=advance_glm, ones=ones, columns=columns
    )
    betas, dispersions = stepper.coefficients, stepper.dispersions
    nearest, farthest, monitored = state.nearest, state.farthest, state.nearest
    if balanced:
        nearest, farthest, monitored = _balanced_extremes(rows, betas, stepper.edges)
    with np.errstate(all="ignore"):
        statistic = monitored / np.sqrt(dispersions)
        if has_dispersion:
            exact = np.sqrt(dispersions) <= _rounding(rows)
            dispersions[exact] = 0.0
            statistic[exact] = np.where(monitored[exact] > 4 * _rounding(rows), np.inf, 0.0)
            statistic[0] = statistic[0] if len(start) > p else np.nan
    statistic[stepper.outcomes == SINGULAR] = statistic[-1] = nearest[-1] = np.nan
    return GlmRun(
        path=state.path(),
        betas=betas,
        outcomes=stepper.outcomes,
        nearest=nearest,
        farthest=farthest,
        statistic=statistic,
        dispersions=dispersions,
    )


def abs_residuals(rows: GlmRows, chosen: Ints, beta: Floats) -> Floats:
    """Return the size of some rows' deviance residuals."""
    return np.sqrt(deviances(rows, chosen, rows.Z[chosen] @ beta + rows.offset[chosen]))


def robust_start(rows: GlmRows, X: Floats, setup: Setup) -> tuple[Ints, Floats]:
    """Return the p rows whose exact fit leaves the others' median deviance least, and that fit.

    Rank is judged in `X`, because whitening turns a dummy's equal values into nearly equal ones.
    """
    options, rng = setup.options, np.random.default_rng(setup.seed)
    if options.start_method not in (None, "lms"):
        raise OptionError(f"start_method is {options.start_method!r}. This model takes only 'lms'.")
    pool = row_pool(X, rng, _POOL_ROWS) if options.refine_start else np.arange(len(rows.y))
    Z, y, offset = rows.Z[pool], rows.y[pool], rows.offset[pool]
    targets = own_predictors(rows)[pool] - offset
    subsets = candidate_subsets(X[pool], options.n_subsets, rng)
    subsets = subsets[~np.isnan(targets[subsets]).any(axis=1)]
    if (varied := np.ptp(y[subsets], axis=1) > 0).any():
        subsets = subsets[varied]
    # A count at the end of its range has no exact fit, so do without it where such counts are rare.
    at_an_end = rows.sides[pool] != 0
    if at_an_end.mean() < _RARE and (finite := ~at_an_end[subsets].any(axis=1)).any():
        subsets = subsets[finite]
    if not len(subsets):
        raise DataError(
            "No subset of rows can be fitted exactly, so the search has no robust start. Take out "
            "a term, choose another link, or give start."
        )
    fits = np.linalg.solve(Z[subsets], targets[subsets, np.newaxis])[..., 0]
    criteria, n_outside = np.empty(len(subsets)), len(pool) - Z.shape[1]
    middle, size = [(n_outside - 1) // 2, n_outside // 2], max(1, _BLOCK_FLOATS // len(pool))
    with progress("Choosing a start", len(subsets)) as count:
        for first in range(0, len(subsets), size):
            block = slice(first, first + size)
            etas = fits[block] @ Z.T + offset
            values = deviances(rows, np.tile(pool, len(etas)), etas.ravel()).reshape(etas.shape)
            np.put_along_axis(values, subsets[block], np.inf, axis=1)
            values.sort()
            with np.errstate(over="ignore"):  # an exact fit may be absurd
                criteria[block] = values[:, middle].sum(axis=1)
            count(len(etas))
    best = np.argmax(criteria <= criteria.min() * (1 + 1e-9))
    return pool[subsets[best]], fits[best]


def _balanced_extremes(rows: GlmRows, betas: Floats, edges: Floats) -> tuple[Floats, ...]:
    """Return the least residual outside, the greatest inside, and the one that is monitored.

    That is the larger of the next zero's and the next one's, because a balanced search takes in
    outlying ones while zeros that fit are still outside.
    """
    residuals = np.empty_like(edges)
    scales = np.sqrt(1 + np.einsum("ij,ij->i", betas, betas))[:, np.newaxis]
    for outcome, row in enumerate([rows.y.argmin(), rows.y.argmax()]):
        margins = edges[:, outcome]
        etas = (-rows.sides[row] * scales * margins).ravel()
        sizes = np.sqrt(deviances(rows, np.full(len(etas), row), etas)).reshape(margins.shape)
        residuals[:, outcome] = np.where(np.isinf(margins), np.nan, sizes)
    outside, inside = residuals[..., 0].T, residuals[..., 1].T
    return np.fmin(*outside), np.fmax(*inside), np.fmax(*outside)


def _rounding(rows: GlmRows) -> float:
    """Return the size of a deviance residual that is no more than rounding error."""
    size = float(np.abs(rows.y).mean()) or 1.0
    # With variance μ^k a residual has the units y^(1 − k/2), and the family's code gives k. A
    # deviance found by subtraction has half the digits in its root; a Gaussian one keeps them all.
    return 1e-7 * size ** (1 - rows.family % BINOMIAL / 2) if rows.family else 1e-12 * size
