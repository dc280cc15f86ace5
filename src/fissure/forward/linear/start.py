"""Where a regression search begins: rows that lie on a fit which outliers cannot distort."""

import numpy as np

from fissure.errors import DataError, OptionError
from fissure.forward.core.factor import QRFactor
from fissure.forward.core.records import Setup
from fissure.forward.core.subsets import candidate_subsets, first_full_rank, row_pool
from fissure.models.numerics.least_squares import ALIASING_TOLERANCE
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.progress import progress

_POOL_ROWS = 1_500  # a refined start is sought among so many
_WELL_APART = 1e-3  # rows that barely raise the rank would tilt the plane through them
_ON_THE_PLANE = 1e-12  # of the size of a response
_N_REFINED = 20
_MOST_CONCENTRATIONS = 15
_BLOCK_FLOATS = 2**16


def robust_start(factor: QRFactor, setup: Setup) -> Ints:
    """Return p rows of full rank: the LMS or LTS subset, or the rows nearest its refinement."""
    options, rng = setup.options, np.random.default_rng(setup.seed)
    if options.start_method not in (None, "lms", "lts"):
        raise OptionError(
            f"start_method {options.start_method!r} is for multivariate data. A regression takes "
            "'lms' or 'lts'."
        )
    if factor.X.shape[1] == 0:
        return np.empty(0, dtype=np.intp)
    pool = row_pool(factor.X, rng, _POOL_ROWS) if options.refine_start else np.arange(len(factor.y))
    X, y = factor.X[pool] - factor.centres[:-1], factor.y[pool] - factor.centres[-1]
    subsets = candidate_subsets(X, options.n_subsets, rng)
    if not len(subsets):
        raise DataError(
            "The columns of the design are so nearly dependent that no subset of rows can start "
            "the search. Take out a term, or use poly() for powers."
        )
    fits, criteria = _exact_fits(X, y, subsets, trimmed=options.start_method == "lts")
    if not options.refine_start:
        return subsets[np.argmax(criteria <= criteria.min() * (1 + 1e-12))]
    leading = fits[np.argsort(criteria, kind="stable")[: _N_REFINED * 10]]
    best = _fullest_plane(X, y, leading)
    best = _concentrated(X, y, leading[:_N_REFINED]) if best is None else best
    order = np.argsort(np.abs(y - X @ best), kind="stable")
    for tolerance in (_WELL_APART, ALIASING_TOLERANCE):
        if len(start := first_full_rank(X, order, tolerance)) == X.shape[1]:
            return pool[start]
    return pool[subsets[criteria.argmin()]]


def _exact_fits(X: Floats, y: Floats, subsets: Ints, *, trimmed: bool) -> tuple[Floats, Floats]:
    """Return the plane through each subset, and its LMS or LTS criterion."""
    h, columns = _half(X), np.ascontiguousarray(X.T)
    fits, criteria = np.empty(subsets.shape), np.empty(len(subsets))
    size = max(1, _BLOCK_FLOATS // len(y))
    with progress("Choosing a start", len(subsets)) as count:
        for first in range(0, len(subsets), size):
            block = slice(first, first + size)
            rows = subsets[block]
            fits[block] = _solve_each(X[rows], y[rows])
            residuals = fits[block] @ columns
            residuals -= y
            np.abs(residuals, out=residuals).partition(h - 1)
            best = residuals[:, :h]
            criteria[block] = np.einsum("ij,ij->i", best, best) if trimmed else best[:, -1]
            count(len(rows))
    return fits, criteria


def _fullest_plane(X: Floats, y: Floats, fits: Floats) -> Floats | None:
    """If the first plane holds half of the rows, so that criteria tie, return the fullest one."""
    tolerance = _ON_THE_PLANE * (np.median(np.abs(y)) or np.abs(y).mean())
    if np.count_nonzero(np.abs(y - X @ fits[0]) <= tolerance) < _half(X):
        return None
    return fits[np.count_nonzero(np.abs(y - fits @ X.T) <= tolerance, axis=1).argmax()]


def _concentrated(X: Floats, y: Floats, fits: Floats) -> Floats:
    """Refit each plane to the half of the rows nearest it, and return the best that this gives.

    These are the concentration steps of Rousseeuw and Van Driessen (2006). Each lowers the sum of
    the h smallest squared residuals. From the second on, the worse half of the planes is dropped.
    """
    h, columns, previous = _half(X), np.ascontiguousarray(X.T), np.inf
    diagonal = np.arange(X.shape[1])
    for step in range(_MOST_CONCENTRATIONS):
        residuals = y - fits @ columns
        squares = residuals**2
        smallest = np.partition(squares, h - 1)[:, :h]
        sums = smallest.sum(axis=1)
        kept = np.argsort(sums, kind="stable")[: len(fits) if step < 2 else (len(fits) + 1) // 2]
        if len(fits) == 1 and sums[0] >= previous:
            break
        previous = sums[kept[0]]
        near = (squares <= smallest[:, -1:])[kept]
        products = (columns * near[:, np.newaxis]) @ X
        # A slight ridge leaves alone any coefficient that the half cannot estimate.
        products[:, diagonal, diagonal] *= 1 + 1e-10
        products[:, diagonal, diagonal] += products[:, diagonal, diagonal] == 0
        gradients = (residuals[kept] * near) @ X
        fits = fits[kept] + _solve_each(products, gradients)
    return fits[0]


def _solve_each(matrices: Floats, sides: Floats) -> Floats:
    """Solve a stack of linear systems. One that is singular in floating point gets zeros."""
    try:
        return np.asarray(np.linalg.solve(matrices, sides[..., np.newaxis])[..., 0], dtype=float)
    except np.linalg.LinAlgError:
        solutions, regular = np.zeros(sides.shape), np.linalg.slogdet(matrices).sign != 0
        solutions[regular] = _solve_each(matrices[regular], sides[regular])
        return solutions


def _half(X: Floats) -> int:
    return (X.shape[0] + X.shape[1] + 1) // 2
