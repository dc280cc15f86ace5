"""A second opinion on multivariate outliers, where rows are copied or coarsely rounded.

Either makes distances come in clumps, and r(m) then leaps out of its envelopes between them.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fissure.forward.core.records import Verdict
from fissure.forward.verdict.rounding import find_grid
from fissure.runtime.arrays import Floats, Ints

_MANY_COPIES = 0.2  # as a share of the rows
_COARSE = 0.15  # the share of rows at one value, which a step of 0.4 standard deviations gives
_MOSTLY = 0.8  # a second opinion that keeps this share of the outliers bears the first out


def spread_out(Y: Floats, seed: int) -> tuple[Floats, dict[int, float]]:
    """Draw coarsely rounded values within their intervals. Also return those columns' steps."""
    rng, spread, steps = np.random.default_rng([seed, 2]), Y.copy(), {}
    for j, grid in enumerate(map(find_grid, Y.T)):
        if grid is not None and np.bincount(grid.cells).max() > _COARSE * len(Y):
            spread[:, j] = rng.uniform(grid.lower[grid.cells], grid.upper[grid.cells])
            steps[j] = grid.step
    return spread, steps


def appeal(Y: Floats, verdict: Verdict, judge: Callable[[Floats], Verdict], seed: int) -> Verdict:
    """Return the verdict, or one with fewer outliers if `judge` finds so with the clumps undone."""
    n_rows, (spread, steps) = len(Y), spread_out(Y, seed)
    distinct, kinds, sizes = np.unique(Y, axis=0, return_inverse=True, return_counts=True)
    # On a grid, rows are equal by chance, unless the whole table is repeated.
    is_chance = np.gcd.reduce(sizes) == 1 and all(map(find_grid, Y.T))
    if Y.shape[1] + 2 <= len(distinct) <= (1 - _MANY_COPIES) * n_rows and not is_chance:
        second = judge(distinct)
        outliers: Ints = np.flatnonzero(np.isin(kinds, second.outliers))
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
