"""A second opinion on a regression's outliers, where its residuals come in clumps.

The envelopes are for independent rows with a continuous response. Copied rows and a rounded
response make r(m) leap out of them, so the rule is applied again to data with the clumps undone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fissure.forward.core.copies import number_rows
from fissure.forward.core.records import Path, Verdict
from fissure.forward.verdict.rounding import Grid, find_grid, may_explain, unrounded
from fissure.models.numerics.least_squares import least_squares, linear_predictor
from fissure.runtime.arrays import Floats, Ints

_MANY_COPIES = 0.2  # as a share of the rows


def with_equal_rows(rows: Ints, X: Floats, y: Floats) -> Ints:
    """Return some increasing rows, with every other row that equals one of them in x and y."""
    suspects = np.flatnonzero(pd.Index(y, copy=False).isin(y[rows]))
    if len(suspects) == len(rows):
        return rows
    kinds = number_rows([X[suspects], y[suspects]])
    return suspects[np.isin(kinds, kinds[np.isin(suspects, rows)])]


def _n_distinct(values: Floats) -> int:
    ordered = np.sort(values)
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


@dataclass(frozen=True, kw_only=True, eq=False)
class Appeal:
    """A search whose verdict has outliers, and the means to judge other data in the same way."""

    X: Floats
    y: Floats
    path: Path
    tolerance: float
    seed: int
    verdict: Verdict
    judge: Callable[[Floats, Floats], Verdict]

    def decision(self) -> Verdict:
        """Return the verdict, or one with fewer outliers if clumps explain the others."""
        n, clean = len(self.y), self.path.inside(self.verdict.clean_size)
        if _n_distinct(self.y) > (1 - _MANY_COPIES) * n:
            return self.verdict
        fit = least_squares(self.X, self.y, clean.astype(float))
        means, grid = linear_predictor(self.X, fit.coefficients), find_grid(self.y)
        if grid is not None and may_explain(grid, self.y - means, clean, self.tolerance):
            return self._unrounded(grid, means)
        if fit.rss <= clean.sum() * self.tolerance**2:
            return self.verdict
        kinds = number_rows([self.X, self.y])
        sizes = np.bincount(kinds)
        # On a grid, rows are equal by chance, unless every one of them is repeated.
        copied = len(sizes) <= (1 - _MANY_COPIES) * n and (grid is None or sizes.min() > 1)
        return self._distinct(kinds) if copied else self.verdict

    def _unrounded(self, grid: Grid, means: Floats) -> Verdict:
        rng = np.random.default_rng([self.seed, 1])
        second = self.judge(self.X, unrounded(self.X, grid, means, rng))
        if second.clean_size < self.verdict.clean_size:
            return self.verdict
        # Of equal rows that the second search's count would part, none is declared.
        inside = np.flatnonzero(self.path.inside(second.clean_size))
        outliers = np.delete(np.arange(len(self.y)), with_equal_rows(inside, self.X, self.y))
        return replace(self._declaring(second, outliers), rounding=grid.step)

    def _distinct(self, kinds: Ints) -> Verdict:
        rows = np.sort(np.unique(kinds, return_index=True)[1])
        if len(rows) <= self.X.shape[1]:
            return self.verdict
        second = self.judge(self.X[rows], self.y[rows])
        outliers = np.flatnonzero(np.isin(kinds, kinds[rows[second.outliers]]))
        if second.outcome == "untested" or len(outliers) >= len(self.verdict.outliers):
            return self.verdict
        return replace(self._declaring(self.verdict, outliers), n_distinct=len(rows))

    def _declaring(self, verdict: Verdict, outliers: Ints) -> Verdict:
        outcome = "withdrawn" if len(verdict.outliers) and not len(outliers) else verdict.outcome
        size = len(self.y) - len(outliers)
        return replace(verdict, outcome=outcome, outliers=outliers, clean_size=size)
