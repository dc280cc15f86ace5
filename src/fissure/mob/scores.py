"""Standardise a node's scores, so that their sum over any share t of the rows has variance t."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fissure.errors import FitError
from fissure.mob.covariance import independent_terms, model_scores, per_root_case
from fissure.mob.options import ModelTreeOptions
from fissure.mob.rows import NodeRows
from fissure.models.base import Fit, NodeModel
from fissure.models.numerics.least_squares import column_factor, solve_triangle
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.runtime.arrays import Bools, Floats

_STEP = 1e-3
_NEGLIGIBLE = 1e-12  # a score's variance over its information, relative to the largest such ratio


@dataclass(frozen=True, slots=True)
class Scores:
    """Standardised scores, with a column for each coefficient that is tested."""

    values: Floats
    names: tuple[str, ...]
    transform: Floats | None  # from the model's scores at the node's fit, if they come from those
    masses: Floats | None = None  # otherwise, each row's share of the information


def standardized_scores(
    model: NodeModel, rows: NodeRows, fit: Fit, options: ModelTreeOptions, *, by_name: bool = False
) -> Scores | None:
    """Return the scores times a root of their inverse covariance.

    The root is the symmetric one where each column must stand for its own coefficient: `by_name`,
    or for a test of single columns. Otherwise it is triangular, so that even resampled p-values do
    not change with the regressors' units.

    A score that does not vary in a direction of its own, like that of a regressor's level with
    one row, is left out. None means that nothing can be tested.
    """
    scores = model_scores(model, rows, fit)
    names = tuple(itertools.compress(fit.names, (~np.isnan(fit.coefficients)).tolist()))
    tested = [name in (options.test_coefficients or names) for name in names]
    if not any(tested) or (rows.clusters is not None and not rows.clusters.any()):
        return None
    information = None if fit.covariance is None else model.information(rows.data, fit)
    if information is not None and not np.isfinite(information).all():
        information = None
    projection = np.eye(len(names))
    if options.efficient_scores and not all(tested):
        if information is None:
            terms = per_root_case(scores, rows)
            information = terms.T @ terms
        projection = efficient_projection(information, np.array(tested))
        scores, information = scores @ projection, projection.T @ information @ projection
        names, tested = tuple(itertools.compress(names, tested)), [True] * sum(tested)
    if fit.unbounded and options.separation == "ignore" and options.covariance != "info":
        information = None  # as in partykit, a separated level's scores count, however small
    if options.covariance == "info":
        whitener = None if information is None else _information_whitener(information)
    elif options.expand_weights or rows.clusters is None:
        whitener = whitener_of(independent_terms(scores, rows), information)
    else:
        whitener = whitener_of(independent_terms(per_root_case(scores, rows), rows), information)
    if whitener is None:
        return None
    kept = [any(row) for row in whitener.tolist()]
    used = [is_kept and is_tested for is_kept, is_tested in zip(kept, tested, strict=True)]
    if not any(used) or not (options.calibrate or all(kept)):  # only resampling makes that safe
        return None
    if by_name or options.ordinal_test == "max" or not all(tested):
        root, whitener = symmetric_whitener(whitener[kept]), np.zeros((len(names), sum(kept)))
        whitener[kept] = root
        whitener = whitener.compress(list(itertools.compress(tested, kept)), axis=1)
    names = tuple(itertools.compress(names, used))
    return Scores(scores @ whitener, names, projection @ whitener)


def information_proportions(
    model: NodeModel, rows: NodeRows, fit: Fit, scores: Scores, sums: Callable[[Floats], Floats]
) -> Floats | None:
    """Return H⁻¹ H_c for each cell that `sums` sums over, with H_c its information and H the total.

    H_c is the change in the cell's sum of scores as the coefficients move. None means unknown.
    """
    if scores.transform is None or len(scores.transform) > len(scores.names):
        return None
    if fit.covariance is None:
        return None
    estimated = ~np.isnan(fit.coefficients)
    # Each step moves the sum of one column of standardised scores by about `_STEP`.
    steps = _STEP * np.linalg.inv(scores.transform)
    steps = steps @ model.bread(rows.data, fit)
    base, changes = sums(scores.values), []
    for step in steps:
        moved = fit.coefficients.copy()
        moved[estimated] += step
        try:
            changed = model_scores(model, rows, replace(fit, coefficients=moved))
        except (FitError, ValueError):  # a coefficient, such as a dispersion, left its range
            return None
        changes.append(sums(changed) @ scores.transform - base)
    slopes = np.stack(changes, axis=1)
    total = slopes.sum(axis=0)
    if not np.isfinite(slopes).all() or np.linalg.svdvals(total).min() < _STEP / 100:
        return None  # the scores do not follow the coefficients, as when the model refits for them
    return np.linalg.solve(total, slopes)


def whitener_of(terms: Floats, information: Floats | None = None) -> Floats:
    """Return a matrix that makes `terms` orthonormal, with zero rows for redundant columns.

    `information` gives the size to expect of each column, which tells it from rounding error.
    """
    triangle = column_factor(terms)
    if information is not None and (information.diagonal() > 0).all():
        ratios = np.square(triangle[:, :-1]).sum(axis=0) / information.diagonal()
        triangle[:, :-1] *= ratios > _NEGLIGIBLE * ratios.max()
    return solve_triangle(triangle).whitener


def symmetric_whitener(whitener: Floats) -> Floats:
    """Rotate a square whitener so that each column stands for its own coefficient."""
    left, singular_values, _ = np.linalg.svd(whitener, full_matrices=False)
    return (left * singular_values) @ left.T


def _information_whitener(information: Floats) -> Floats | None:
    try:
        return np.linalg.inv(np.linalg.cholesky(information)).T
    except np.linalg.LinAlgError:
        return None


def efficient_projection(information: Floats, tested: Bools) -> Floats:
    """Return the matrix that takes all scores to Neyman's efficient scores of the tested ones."""
    projection = np.eye(len(tested))[:, tested]
    others = information[~tested]
    projection[~tested] = -symmetric_inverse(others[:, ~tested]) @ others[:, tested]
    return projection
