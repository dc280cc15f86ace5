"""Run a GLM's forward search: choose its start, and take the steps from there."""

from dataclasses import dataclass

import numpy as np

from fissure.errors import DataError, OptionError
from fissure.forward.core.batches import BatchSearch
from fissure.forward.core.records import Path, Setup
from fissure.forward.core.subsets import candidate_subsets, row_pool
from fissure.forward.glm.fit import SINGULAR
from fissure.forward.glm.rows import (
    PEARSON,
    GlmRows,
    deviances,
    members_of,
    own_predictors,
    terms_of,
)
from fissure.forward.glm.steps import run_expanded
from fissure.forward.glm.subset_fits import SubsetFits
from fissure.forward.glm.taylor import degree_for
from fissure.models.regression.families import BINOMIAL
from fissure.models.regression.links import LOGIT
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.progress import progress

FEWEST_ROWS_TO_EXPAND = 600  # smaller tables do not repay compiling that code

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
    n_rows, p = rows.Z.shape
    fits = SubsetFits(rows, len(start), beta, safe)
    probed = np.arange(0, n_rows, 1 + n_rows // _PROBED_ROWS)
    tolerance = _TIE * np.median(abs_residuals(rows, probed, safe))
    # The coefficients of a nearly separated subset move too fast for an expansion to last.
    if n_rows >= FEWEST_ROWS_TO_EXPAND and degree_for(p) and not is_binary(rows):
        state = run_expanded(fits, start, tolerance, has_dispersion=has_dispersion)
        path, nearest, farthest = state.path(), state.nearest, state.farthest
        monitored = nearest
    elif setup.options.balanced and is_binary(rows):
        search = BatchSearch(start, n_rows, _TIE, ones=rows.y == 1)
        path = _run_in_batches(fits, search, has_dispersion=has_dispersion, by_margins=True)
        nearest, farthest, monitored = _balanced_extremes(rows, search)
    else:
        search = BatchSearch(start, n_rows, tolerance)
        path = _run_in_batches(fits, search, has_dispersion=has_dispersion, by_margins=False)
        nearest, farthest = search.nearest[0], search.farthest[0]
        monitored = nearest
    dispersions = fits.dispersions
    with np.errstate(all="ignore"):
        statistic = monitored / np.sqrt(dispersions)
        if has_dispersion:
            exact = np.sqrt(dispersions) <= _rounding(rows)
            dispersions[exact] = 0.0
            statistic[exact] = np.where(monitored[exact] > 4 * _rounding(rows), np.inf, 0.0)
            statistic[0] = statistic[0] if len(start) > p else np.nan
    statistic[fits.outcomes == SINGULAR] = statistic[-1] = nearest[-1] = np.nan
    return GlmRun(
        path=path,
        betas=fits.betas,
        outcomes=fits.outcomes,
        nearest=nearest,
        farthest=farthest,
        statistic=statistic,
        dispersions=dispersions,
    )


def _run_in_batches(
    fits: SubsetFits, search: BatchSearch, *, has_dispersion: bool, by_margins: bool
) -> Path:
    """Order the rows by deviance residuals or, where those would underflow, by their margins."""
    rows, every = fits.rows, np.arange(len(search.inside), dtype=np.int32)
    for step in search:
        fits.refit(step, members_of(search.inside), search.moves)
        etas = rows.Z @ fits.beta + rows.offset
        values = -rows.sides * etas if by_margins else np.sqrt(deviances(rows, every, etas))
        pearson = terms_of(rows, every, fits.beta)[PEARSON] if has_dispersion else None
        fits.hold(search.advance(values, values, pearson))
    path = search.path()
    if has_dispersion:
        df = path.steps - len(fits.beta)
        fits.dispersions = search.totals / np.where(df > 0, df, np.nan)
    return path


def abs_residuals(rows: GlmRows, chosen: Ints, beta: Floats) -> Floats:
    """Return the size of some rows' deviance residuals."""
    etas = rows.Z[chosen] @ beta + rows.offset[chosen]
    return np.sqrt(deviances(rows, chosen.astype(np.int32), etas))


def robust_start(rows: GlmRows, X: Floats, setup: Setup) -> tuple[Ints, Floats]:
    """Return the p rows whose exact fit leaves the others' median deviance least, and that fit.

    Rank is judged in `X`, because whitening turns a dummy's equal values into nearly equal ones.
    """
    options, rng = setup.options, np.random.default_rng(setup.seed)
    if options.start_method not in (None, "lms"):
        raise OptionError(f"start_method is {options.start_method!r}. This model takes only 'lms'.")
    pool = row_pool(X, rng, _POOL_ROWS) if options.refine_start else np.arange(len(rows.y))
    pool = pool.astype(np.int32)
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


def _balanced_extremes(rows: GlmRows, search: BatchSearch) -> tuple[Floats, ...]:
    """Return the least residual outside, the greatest inside, and the one that is monitored.

    That is the larger of the next zero's and the next one's, because a balanced search takes in
    outlying ones while zeros that fit are still outside.
    """
    edges = np.array([search.nearest, search.farthest])  # minus the margins
    for stratum, row in enumerate([rows.y.argmax(), rows.y.argmin()]):
        etas = -rows.sides[row] * edges[:, stratum].ravel()
        sizes = np.sqrt(deviances(rows, np.full(len(etas), row, dtype=np.int32), etas))
        edges[:, stratum] = np.where(np.isinf(etas), np.nan, sizes).reshape(2, -1)
    outside, inside = edges
    return np.fmin(*outside), np.fmax(*inside), np.fmax(*outside)


def _rounding(rows: GlmRows) -> float:
    """Return the size of a deviance residual that is no more than rounding error."""
    size = float(np.abs(rows.y).mean()) or 1.0
    # With variance μ^k a residual has the units y^(1 − k/2), and the family's code gives k. A
    # deviance found by subtraction has half the digits in its root; a Gaussian one keeps them all.
    return 1e-7 * size ** (1 - rows.family % BINOMIAL / 2) if rows.family else 1e-12 * size
