"""The symmetric functions and their derivatives, against listing every set of answers."""

import numpy as np
import pytest

from fissure.models.psychometric.symmetric import Strata, condition
from tests.oracles import conditional as oracle


def arrays(deltas):
    first_cell = np.cumsum([0, *(len(item) - 1 for item in deltas)])
    return first_cell, np.concatenate([item[1:] for item in deltas])


@pytest.mark.parametrize("seed", range(8))
def test_chances_and_covariances_are_those_of_every_way_to_answer(seed):
    rng = np.random.default_rng(seed)
    deltas = [np.append(0, rng.normal(0, 2, top)) for top in rng.integers(1, 4, size=5)]
    first_cell, cells = arrays(deltas)
    answered = np.array([[1, 1, 1, 1, 1], [1, 0, 1, 1, 0]], dtype=bool)
    tops = answered @ np.diff(first_cell)
    patterns, totals = np.repeat([0, 1], tops - 1), np.concatenate([np.arange(1, t) for t in tops])
    counts, products = rng.random(len(totals)), np.zeros((len(cells),) * 2)

    strata = Strata(first_cell, answered, patterns, totals)
    _, chances = condition(strata, cells, counts, products)

    wanted = [
        oracle.cell_moments(deltas, np.flatnonzero(answered[pattern]), total)
        for pattern, total in zip(patterns, totals, strict=True)
    ]
    covariance = products + np.diag(counts @ chances) - (chances.T * counts) @ chances
    np.testing.assert_allclose(chances, [mean for mean, _ in wanted], atol=1e-12)
    summed = np.tensordot(counts, [matrix for _, matrix in wanted], axes=1)
    np.testing.assert_allclose(covariance, summed, atol=1e-11)


@pytest.mark.parametrize(("n_items", "spread"), [(150, 1.0), (150, 15.0), (20, 200.0)])
def test_long_and_widely_spread_tests_neither_overflow_nor_underflow(n_items, spread):
    deltas = [[0.0, delta] for delta in np.random.default_rng(0).normal(0, spread, n_items)]
    first_cell, cells = arrays(deltas)
    totals = np.arange(1, n_items)
    strata = Strata(first_cell, np.ones((1, n_items), dtype=bool), 0 * totals, totals)

    log_sums, chances = condition(strata, cells, np.ones(len(totals)), np.empty((0, 0)))

    np.testing.assert_allclose(log_sums, oracle.log_symmetric_functions(deltas)[1:-1], rtol=1e-11)
    np.testing.assert_allclose(chances.sum(axis=1), totals, rtol=1e-10)
