import math

import numpy as np
import pytest

from fissure.distributions.permutation import MOST_DRAWS, permutation_test


def uniform(generator, size):
    return generator.random(size)


def test_the_draws_end_early_and_the_level_holds():
    observed = 1 - (np.arange(4000) + 0.5) / 20_000  # true p-values up to 0.2
    results = [permutation_test(uniform, x, alpha=0.02, seed=[i]) for i, x in enumerate(observed)]
    p = np.exp([result.log_p for result in results])
    assert np.sum(p <= 0.02) / 20_000 == pytest.approx(0.02, rel=0.04)
    assert np.sum(p <= 0.01) / 20_000 < 0.01 * 1.25  # as the docstring says
    assert np.mean([result.n_draws for result in results[:100]]) < 250  # of 999


def test_at_a_lax_level_p_is_valid_at_every_level_and_nearly_exact():
    observed = (np.arange(2000) + 0.5) / 2000
    results = [permutation_test(uniform, x, alpha=0.5, seed=[i]) for i, x in enumerate(observed)]
    p = np.exp([result.log_p for result in results])
    for level in (0.01, 0.05, 0.3):
        assert np.mean(p <= level + 1e-12) == pytest.approx(level, abs=0.002 + 0.1 * level)
    assert np.mean([result.n_draws for result in results]) < 100


def test_threads_change_nothing():
    for observed in (0.5, 0.96, 2.0):
        one, three = (
            permutation_test(uniform, observed, alpha=0.05, seed=[1, 2], n_threads=n)
            for n in (1, 3)
        )
        assert one == three


@pytest.mark.parametrize("value", [1.0, math.inf, math.nan])
def test_ties_and_failed_draws_count_against_the_data(value):
    result = permutation_test(lambda _, size: np.full(size, value), value, alpha=0.05, seed=[0])
    assert result.log_p == 0


def test_only_a_clear_result_goes_below_the_floor():
    floor = permutation_test(uniform, 2.0, alpha=0.9, seed=[0])
    assert (floor.log_p, floor.counted) == (math.log(1 / 400), True)
    clear = permutation_test(uniform, 2.0, alpha=0.05, seed=[0], log_p_beyond=-50)
    assert (clear.log_p, clear.counted) == (-50, False)
    assert permutation_test(uniform, 0.98, alpha=0.05, seed=[0], log_p_beyond=-50).log_p > -6


def test_a_tiny_alpha_costs_a_bounded_number_of_draws():
    assert permutation_test(uniform, 2.0, alpha=1e-12, seed=[0]).n_draws == MOST_DRAWS
    assert permutation_test(uniform, 0.9, alpha=0.0, seed=[0]).n_draws < 100
