"""Test a borderline split in a small node by permuting its response.

A split is borderline if normal theory finds it significant and the large-deviation tail of
`calibration` does not. The statistic is the smallest calibrated p-value over all predictors, with
the merging repeated for each permutation, so the test is exact.
"""

import math
from collections.abc import Sequence

import numpy as np

from fissure.distributions.permutation import permutation_test
from fissure.firm.evidence.node_tests import NodeTests
from fissure.firm.grouping.analysis import LOG_P_NORMAL, LOG_P_SAFE, N_CATEGORIES
from fissure.firm.grouping.screening import Screen
from fissure.firm.grouping.workspace import ZERO
from fissure.firm.tables import Block, Paths, locate, tally_rows
from fissure.runtime.arrays import Array, Floats, Ints

GATHERED_CASES = 50_000  # in one pass; rounding the weights can double them
_MOST_CASES = 2_000  # in a node that is permuted
_MOST_PREDICTORS = 200  # active in it
_MOST_CATEGORIES = 2_000  # of those predictors together
_LEAST_LEVEL = 0.004  # a stricter test would take more than 5,000 permutations
_BATCH_CASES = 20_000  # in the 25 to 100 permutations that are drawn at a time


def is_borderline(tests: NodeTests, chosen: int, size: float, alpha: float) -> bool:
    """Return whether only normal theory supports a split, and permuting can settle it."""
    return bool(
        alpha > 0
        and _log_p_by_theory(tests, chosen) < math.log(alpha) <= tests.adjusted[chosen]
        and not tests.forms[chosen]
        and size <= _MOST_CASES * (1 + ZERO)
        and 0.05 * math.exp(tests.log_plain_share) >= _LEAST_LEVEL
        and tests.active.size <= _MOST_PREDICTORS
        and tests.results[:, N_CATEGORIES].sum() <= _MOST_CATEGORIES
    )


def _log_p_by_theory(tests: NodeTests, chosen: int) -> float:
    return tests.results[chosen, LOG_P_NORMAL] + tests.log_factors[chosen]


def gather(paths: Paths, block: Block) -> tuple[Ints, Ints, Array]:
    """Return the slot, codes and response of each case in the wanted nodes. Weights are rounded."""
    rows, slots = locate(paths, block.codes, 0, block.y.size)
    if block.weights is not None:
        copies = np.rint(block.weights[rows]).astype(np.intp)
        rows, slots = rows.repeat(copies), slots.repeat(copies)
    return slots, block.codes[:, rows], block.y[rows]


def join_gathered(a: Sequence[Array], b: Sequence[Array]) -> Sequence[Array]:
    """Join what `gather` found in two blocks."""
    return list(map(np.hstack, zip(a, b, strict=True)))


def settle(tests: NodeTests, chosen: int, cases: Block, alpha: float, seed: Sequence[int]) -> None:
    """Give a split the larger of its permutation p-value and that of normal theory.

    The result does not depend on the order of the node's `cases`.
    """
    if cases.y.size < 2 or np.ptp(cases.y) == 0:
        return
    table, analyser = tests.tables[0], tests.tables[0].analyser
    codes = table.places[table.starts[:-1, None] + cases.codes] - analyser.starts[:-1, None]
    order = np.lexsort([*codes, cases.y])
    codes, y = codes[:, order].astype(cases.codes.dtype, order="C"), cases.y[order]

    def tables_of(orders: Ints) -> Floats:
        """Tally some permutations as one block, with a copy of the cases for each."""
        rows = np.arange(orders.size, dtype=np.uint32)
        query = analyser.query(*moments.repeat(len(orders), axis=1))
        block = Block(np.tile(codes, len(orders)), y[orders].ravel(), None)
        return tally_rows(query, block, rows, rows // np.uint32(y.size)).tables

    moments, unchanged = np.array([[y.mean()], [y.std()]]), np.arange(y.size)
    own = tables_of(unchanged[None])
    shape = analyser.shapes(own)
    observed = float(analyser.analyse(own, shape).results[0, :, LOG_P_SAFE].min())
    # Only whether a permutation reaches the observed p-value matters, so those that cannot are
    # neither grouped nor calibrated. The margin is wider than the test's tolerance for ties.
    settings = analyser.settings._replace(calibrate_below=observed * (1 - 1e-6))
    screen, spans = Screen(analyser, codes, y, settings.calibrate_below), np.diff(analyser.starts)

    def draw(generator: np.random.Generator, size: int) -> Floats:
        orders = unchanged[:, None].repeat(size, axis=1)
        generator.permuted(orders, axis=0, out=orders)
        statistics, may_reach = np.zeros(size), screen.may_reach(orders)
        if (kept := np.flatnonzero(may_reach.any(axis=1))).size:
            tables = tables_of(orders.T[kept])
            tables[:, : analyser.starts[-1]][~may_reach[kept].repeat(spans, axis=1)] = 0.0
            found = analyser.analyse(tables, shape.repeat(kept.size, axis=0), 1, settings)
            statistics[kept] = -found.results[:, :, LOG_P_SAFE].min(axis=1)
        return statistics

    batch = min(max(_BATCH_CASES // y.size, 25), 100)

    alpha *= math.exp(tests.log_plain_share)
    outcome = permutation_test(draw, -observed, alpha=alpha, seed=seed, batch_size=batch)
    log_p, by_theory = outcome.log_p - tests.log_plain_share, _log_p_by_theory(tests, chosen)
    if log_p < tests.adjusted[chosen]:
        tests.adjusted[chosen] = max(log_p, by_theory)
        tests.permuted = chosen if log_p >= by_theory else None
