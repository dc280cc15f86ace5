"""Correct a verdict for ties, which duplicate rows and rounding make.

The envelopes assume independent, continuous rows. With ties, r(m) jumps out of them between one
tied set and the next. So a verdict with outliers is checked on the distinct rows, or on values
drawn within their rounding intervals, and that check can only lower the count.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from fissure.forward.core.duplicates import number_rows
from fissure.forward.core.records import Path, Verdict
from fissure.forward.verdict.rounding import find_grid, jitter_rounded, may_explain, unrounded
from fissure.models.numerics.least_squares import least_squares, linear_predictor
from fissure.runtime.arrays import Floats, Ints

_MANY_DUPLICATES = 0.2  # as a share of the rows
_MOSTLY = 0.8  # a multivariate check that keeps this share of the outliers confirms them all


def with_equal_rows(rows: Ints, X: Floats, y: Floats) -> Ints:
    """Return some increasing rows, with every other row that equals one of them in x and y."""
    suspects = np.flatnonzero(pd.Index(y, copy=False).isin(y[rows]))
    if len(suspects) == len(rows):
        return rows
    codes = number_rows([X[suspects], y[suspects]])
    return suspects[np.isin(codes, codes[np.isin(suspects, rows)])]


def correct_regression(
    verdict: Verdict,
    X: Floats,
    y: Floats,
    path: Path,
    judge: Callable[[Floats, Floats], Verdict],
    tolerance: float,
    seed: int,
) -> Verdict:
    """Return the verdict, or one with fewer outliers if `judge` finds so without the ties."""
    n, clean = len(y), path.inside(verdict.clean_size)
    if 1 + np.count_nonzero(np.diff(np.sort(y))) > (1 - _MANY_DUPLICATES) * n:
        return verdict
    fit = least_squares(X, y, clean.astype(float))
    means, grid = linear_predictor(X, fit.coefficients), find_grid(y)
    if grid is not None and may_explain(grid, y - means, clean, tolerance):
        second = judge(X, unrounded(X, grid, means, np.random.default_rng([seed, 1])))
        if second.clean_size < verdict.clean_size:
            return verdict
        # Of equal rows that the second search's count would part, none is declared.
        inside = with_equal_rows(np.flatnonzero(path.inside(second.clean_size)), X, y)
        return replace(_declaring(second, np.delete(np.arange(n), inside), n), rounding=grid.step)
    if fit.rss <= clean.sum() * tolerance**2:
        return verdict
    codes = number_rows([X, y])
    _, rows, sizes = np.unique(codes, return_index=True, return_counts=True)
    # On a grid, rows are equal by chance, unless every one of them is repeated.
    is_chance = grid is not None and sizes.min() == 1
    if is_chance or not X.shape[1] < len(rows) <= (1 - _MANY_DUPLICATES) * n:
        return verdict
    rows.sort()
    second = judge(X[rows], y[rows])
    outliers = np.flatnonzero(np.isin(codes, codes[rows[second.outliers]]))
    if second.outcome == "untested" or len(outliers) >= len(verdict.outliers):
        return verdict
    return replace(_declaring(verdict, outliers, n), n_distinct=len(rows))


def correct_multivariate(
    verdict: Verdict, Y: Floats, judge: Callable[[Floats], Verdict], seed: int
) -> Verdict:
    """Return the verdict, or one with fewer outliers if `judge` finds so without the ties."""
    n_rows, (spread, steps) = len(Y), jitter_rounded(Y, seed)
    distinct, codes, sizes = np.unique(Y, axis=0, return_inverse=True, return_counts=True)
    # On a grid, rows are equal by chance, unless the whole table is repeated.
    is_chance = np.gcd.reduce(sizes) == 1 and all(map(find_grid, Y.T))
    if Y.shape[1] + 2 <= len(distinct) <= (1 - _MANY_DUPLICATES) * n_rows and not is_chance:
        second = judge(distinct)
        outliers: Ints = np.flatnonzero(np.isin(codes, second.outliers))
        second = replace(second, n_distinct=len(distinct))
    elif steps:
        second = replace(judge(spread), rounding=max(steps.values()))
        outliers = second.outliers
    else:
        return verdict
    if second.outcome == "untested" or len(outliers) >= _MOSTLY * len(verdict.outliers):
        return verdict
    return replace(
        verdict,
        outcome="outliers" if len(outliers) else "withdrawn",
        outliers=outliers,
        clean_size=n_rows - len(outliers),
        rounding=second.rounding,
        n_distinct=second.n_distinct,
    )


def _declaring(verdict: Verdict, outliers: Ints, n_rows: int) -> Verdict:
    outcome = "withdrawn" if len(verdict.outliers) and not len(outliers) else verdict.outcome
    return replace(verdict, outcome=outcome, outliers=outliers, clean_size=n_rows - len(outliers))
