"""Test a borderline split in a small node by permuting its response.

A split is borderline if normal theory finds it significant and the large-deviation tail of
`calibration` does not. The statistic is the smallest calibrated p-value over all predictors, with
the merging repeated for each permutation, so the test is exact.
"""

from collections.abc import Sequence

import numpy as np

from fissure.distributions.permutation import permutation_test
from fissure.firm.analyser import Analyser
from fissure.firm.grouping.analysis import LOG_P_SAFE
from fissure.firm.tables import Block, Paths, completed, locate, paths_to, tally
from fissure.runtime.arrays import Array, Floats, Ints

MOST_CASES = 2_000  # in a node that is permuted
MOST_PREDICTORS = 200  # active in it
MOST_CATEGORIES = 2_000  # of those predictors together
LEAST_LEVEL = 0.004  # a stricter test would take more than 5,000 permutations
GATHERED_CASES = 50_000  # in one pass; rounding the weights can double them

_BATCH = 25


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
    analyser: Analyser, cases: Block, alpha: float, seed: Sequence[int], n_threads: int
) -> float:
    """Return the log p-value of a node's best split. It does not depend on the cases' order."""
    if cases.y.size < 2 or np.ptp(cases.y) == 0:
        return 0.0
    order = np.lexsort([*cases.codes, cases.y])
    codes, y = cases.codes[:, order], cases.y[order]
    # A batch of permutations is one block, whose extra predictor sends each to a node of its own.
    copy = np.arange(_BATCH, dtype=codes.dtype).repeat(y.size)
    codes = np.ascontiguousarray(np.vstack([np.tile(codes, _BATCH), copy]))
    children = np.arange(_BATCH) + 2
    paths = paths_to(children.tolist(), 1, {1: (len(codes) - 1, children)}, _BATCH + 1)
    centres, scales = np.full(_BATCH, y.mean()), np.full(_BATCH, y.std())
    query = analyser.query(paths, centres, scales)

    def tables_of(responses: Array) -> Floats:
        block = Block(codes, responses.ravel(), None)
        return completed(query, tally(query, block))[: len(responses)]

    table = tables_of(y[None])
    shape = analyser.shapes(table)
    observed = analyser.analyse(table, shape).results[0, :, LOG_P_SAFE].min()
    # Only whether a permutation reaches the observed p-value matters, so those that cannot are
    # neither grouped nor calibrated. The margin is wider than the test's tolerance for ties.
    screen = np.tile([0.0, np.inf], (len(analyser.variables), 1))
    settings = analyser.settings._replace(calibrate_below=float(observed) * (1 - 1e-6))

    def draw(generator: np.random.Generator, size: int) -> Floats:
        tables = tables_of(generator.permuted(y[None].repeat(size, axis=0), axis=1))
        results = analyser.analyse(
            tables, shape.repeat(size, axis=0), settings=settings, screen=screen
        ).results
        return -results[:, :, LOG_P_SAFE].min(axis=1)

    return permutation_test(
        draw, -observed, alpha=alpha, seed=seed, batch_size=_BATCH, n_threads=n_threads
    ).log_p
