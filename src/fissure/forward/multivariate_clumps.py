"""A second opinion on multivariate outliers, where rows are copied or coarsely rounded.

Either makes distances come in clumps, and r(m) then leaps out of its envelopes between them.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fissure.forward.records import Verdict
from fissure.forward.rounding import find_grid
from fissure.runtime.arrays import Floats, Ints

_MANY_COPIES = 0.2  # as a share of the rows
_COARSE = 0.4  # standard deviations: a finer step makes no signals
_MOSTLY = 0.8  # a second opinion that keeps this share of the outliers bears the first out


def appeal(Y: Floats, verdict: Verdict, judge: Callable[[Floats], Verdict], seed: int) -> Verdict:
    """Return the verdict, or one with fewer outliers if `judge` finds so with the clumps undone."""
    n_rows, clean = len(Y), np.delete(Y, verdict.outliers, axis=0)
    grids = {j: grid for j, column in enumerate(Y.T) if (grid := find_grid(column))}
    coarse = {j: g for j, g in grids.items() if g.step > _COARSE * clean[:, j].std()}
    distinct, kinds, sizes = np.unique(Y, axis=0, return_inverse=True, return_counts=True)
    # On a grid, rows are equal by chance, unless the whole table is repeated.
    is_chance = len(grids) == Y.shape[1] and np.gcd.reduce(sizes) == 1
    if Y.shape[1] + 2 <= len(distinct) <= (1 - _MANY_COPIES) * n_rows and not is_chance:
        second = judge(distinct)
        outliers: Ints = np.flatnonzero(np.isin(kinds, second.outliers))
        second = replace(second, n_distinct=len(distinct))
    elif coarse:
        rng, spread = np.random.default_rng([seed, 2]), Y.copy()
        for j, grid in coarse.items():
            spread[:, j] = rng.uniform(grid.lower[grid.cells], grid.upper[grid.cells])
        second = replace(judge(spread), rounding=max(grid.step for grid in coarse.values()))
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
