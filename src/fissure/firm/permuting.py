"""Settle a doubtful split in a small node by permuting its response.

A split is doubtful if normal theory finds it significant and the cautious tail of `calibration`
does not. The statistic is the least cautious p-value over all predictors, with the merging
repeated for each permutation, so the test is exact.
"""

from collections.abc import Sequence

import numpy as np

from fissure.distributions.permutation import permutation_test
from fissure.firm.analysis import LOG_P_SAFE
from fissure.firm.problem import Problem
from fissure.firm.tables import Block, Paths, locate, tally
from fissure.runtime.arrays import Floats, Ints

MOST_CASES = 2_000  # in a node that is permuted
MOST_PREDICTORS = 200  # active in it
MOST_CATEGORIES = 2_000  # of those predictors together
GATHERED_CASES = 50_000  # in one pass; rounding the weights can double them


def gather(paths: Paths, block: Block) -> tuple[Ints, Block]:
    """Return the slot and the row of every case in the wanted nodes. Weights are rounded."""
    rows, slots = locate(paths, block.codes, 0, block.y.size)
    if block.weights is not None:
        copies = np.rint(block.weights[rows]).astype(np.intp)
        rows, slots = rows.repeat(copies), slots.repeat(copies)
    return slots, Block(block.codes[:, rows], block.y[rows], None)


def join_gathered(a: tuple[Ints, Block], b: tuple[Ints, Block]) -> tuple[Ints, Block]:
    """Join what `gather` found in two blocks."""
    codes, y = np.hstack([a[1].codes, b[1].codes]), np.concatenate([a[1].y, b[1].y])
    return np.concatenate([a[0], b[0]]), Block(codes, y, None)


def permuted_log_p(
    problem: Problem, cases: Block, alpha: float, seed: Sequence[int], n_threads: int
) -> float:
    """Return the log p-value of a node's best split. It does not depend on the cases' order."""
    if cases.y.size < 2 or np.ptp(cases.y) == 0:
        return 0.0
    order = np.lexsort([*cases.codes, cases.y])
    codes, y = np.ascontiguousarray(cases.codes[:, order]), cases.y[order]
    query = problem.query_of_all(float(y.mean()), float(y.std()))

    def table_of(response: Floats) -> Floats:
        return problem.completed(tally(query, Block(codes, response, None)))

    table = table_of(y)
    shape = problem.shapes(table)
    observed = problem.analyse(table, shape).results[0, :, LOG_P_SAFE].min()
    rules = problem.rules._replace(calibrate_below=float(observed) * (1 - 1e-6))

    def draw(generator: np.random.Generator, size: int) -> Floats:
        tables = np.concatenate([table_of(generator.permutation(y)) for _ in range(size)])
        results = problem.analyse(tables, shape.repeat(size, axis=0), rules=rules).results
        return -results[:, :, LOG_P_SAFE].min(axis=1)

    return permutation_test(draw, -observed, alpha=alpha, seed=seed, n_threads=n_threads).log_p
