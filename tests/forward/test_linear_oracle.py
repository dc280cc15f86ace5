"""The banded search and the quick outlier rule against their textbook forms."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fissure.distributions.envelopes import MultivariateNull, RegressionNull
from fissure.forward.core.records import Flag, Setup
from fissure.forward.core.subsets import random_subsets
from fissure.forward.linear.search import search_linear
from fissure.forward.options import SearchOptions
from tests.oracles import forward_linear as oracle


def plain(rng, n):
    X = rng.normal(size=(n, 3))
    return X, X.sum(axis=1) + rng.normal(size=n)


def integers(rng, n):
    X = rng.integers(0, 5, size=(n, 2)).astype(float)
    return X, X.sum(axis=1) + rng.integers(-3, 4, size=n)


def duplicated(rng, n):
    X, y = plain(rng, n // 3)
    rows = rng.integers(len(y), size=n)
    return X[rows], y[rows]


def badly_scaled(rng, n):
    X, y = plain(rng, n)
    return X * [1e-9, 1e12, 1] + [0, 0, 1e4], 1e-7 * y


def heavy_tailed(rng, n):
    X = rng.standard_cauchy(size=(n, 3))
    return X, X.sum(axis=1) + rng.standard_cauchy(size=n)


def two_planes(rng, n):
    X, y = plain(rng, n)
    X[: n // 3] += 4
    y[: n // 3] *= -1
    return X, y


def rare_levels(rng, n):
    X, y = plain(rng, n)
    levels = rng.permutation(n) // 3
    return np.column_stack([X, levels[:, np.newaxis] == np.arange(3)]), y


def mostly_exact(rng, n):
    X, y = plain(rng, n)
    return X, np.where(rng.random(n) < 0.6, X @ [0.1, 0.7, -0.3], y)


def wide(rng, n):
    return rng.normal(size=(n, 12)), rng.normal(size=n)


def no_regressor(rng, n):
    return np.empty((n, 0)), rng.normal(size=n).round(2)


SHAPES = [plain, integers, duplicated, badly_scaled, heavy_tailed, two_planes]
SHAPES += [rare_levels, mostly_exact, wide, no_regressor]


def searched(X, y, setup):
    X = np.column_stack([np.ones(len(y)), X])
    return search_linear(X, y, [f"x{j}" for j in range(X.shape[1])], setup)


def assert_textbook(shape, n, seed):
    rng = np.random.default_rng(seed)
    X, y = shape(rng, n)
    start = random_subsets(np.column_stack([np.ones(n), X]), 1, rng)[0] if seed % 2 else None
    trace = searched(X, y, Setup(start=start, seed=seed))
    path, inside, expected = trace.path, np.zeros(n, dtype=bool), []
    steps = oracle.search(trace.X, y, path.start, trace.tolerance)
    for m, (subset, *monitored) in zip(path.steps, steps, strict=True):
        entered, left = path.changes(m)
        inside[entered], inside[left] = True, False
        assert (inside == subset).all(), m
        expected.append(monitored)
    b, least, greatest = map(np.array, zip(*expected, strict=True))
    assert (np.isnan(b[:, 0]) == (trace.flags == Flag.RANK_DEFICIENT)).all()
    units = np.abs(trace.X).mean(axis=0) / np.abs(y).mean()
    assert_allclose(trace.coefficients * units, b * units, rtol=1e-6, atol=1e-6)
    noisy = (trace.s > 1e3 * trace.tolerance) & (path.steps < n)
    assert_allclose(trace.statistic[noisy], least[noisy], rtol=1e-5, atol=1e-6)
    assert_allclose(trace.max_studentized[noisy], greatest[noisy], rtol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("n", "seed"), [(40, 0), (40, 1), (300, 2), (300, 3), (1500, 5)])
def test_the_path_is_the_textbook_one(shape, n, seed):
    assert_textbook(shape, n, seed)


@pytest.mark.parametrize("method", ["lms", "lts"])
def test_the_unrefined_start_is_the_best_of_all_subsets(method):
    X, y = heavy_tailed(np.random.default_rng(0), 14)
    options = SearchOptions(start_method=method, n_subsets="all", refine_start=False)
    trace = searched(X, y, Setup(options=options))

    def criterion(rows):
        fit = np.linalg.solve(trace.X[list(rows)], y[list(rows)])
        smallest = np.sort((y - trace.X @ fit) ** 2)[: (14 + 4 + 1) // 2]
        return smallest[-1] if method == "lms" else smallest.sum()

    assert tuple(trace.path.start) == min(itertools.combinations(range(14), 4), key=criterion)


@pytest.mark.parametrize("seed", range(24))
def test_the_verdict_is_the_published_rule(seed):
    rng = np.random.default_rng(seed)
    n = [30, 90, 250, 900][seed % 4]
    X, y = plain(rng, n)
    y[: int(n * rng.uniform(0, 0.3))] += rng.uniform(3, 6)
    options = SearchOptions(monitor_from=["half", "early"][seed % 3 == 0], calibrate=False)
    trace = searched(X, y, Setup(options=options))
    verdict, r = trace.verdict, np.append(np.full(trace.path.first, np.nan), trace.statistic)
    found = (verdict.first_signal, verdict.confirmed_signal, verdict.stopping_size)
    assert found == oracle.rule(r, verdict.monitor_from, n, 4)


@pytest.mark.parametrize("n", [50, 5_000, 1_000_000])
@pytest.mark.parametrize("percent", [1, 50, 99, 99.999])
def test_envelopes_and_their_inverse_hold_at_any_size(n, percent):
    m, null = np.unique(np.linspace(n // 4, n - 1, 40).astype(int)), RegressionNull(3)
    expected = oracle.envelope(percent, m, n, 3)
    assert_allclose(null.quantiles(percent / 100, m, n), expected, rtol=1e-7)
    assert_allclose(null.scores(expected, m, n), stats.norm.ppf(percent / 100), atol=1e-5)


@pytest.mark.parametrize("null", [RegressionNull(3), MultivariateNull(5)])
@pytest.mark.parametrize(("m", "n"), [(20, 30), (350, 534), (533, 534), (6_000, 10_000)])
def test_scores_rise_with_the_statistic_however_gross(null, m, n):
    scores = null.scores(np.geomspace(0.3, 1e6, 300), m, n)
    assert (scores[1:] >= scores[:-1]).all()
    assert scores[-1] > 20
