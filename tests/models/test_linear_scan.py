"""The linear model's split searches against refitting every candidate."""

import numpy as np
import pytest

from fissure.models import Linear, ModelData
from tests.oracles import linear_scan as oracle

FAULTS = ["none", "duplicates", "scales", "large mean", "aliased", "rare dummy", "outlier", "ties"]


def awkward(rng, n, fault):
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    y = X @ [1, 1, -1] + rng.normal(size=n) + rng.choice([0, 0.3, 2]) * (np.arange(n) > n / 3)
    match fault:
        case "duplicates":
            rows = np.sort(rng.integers(n // 4, size=n)) * 4
            X, y = X[rows], y[rows]
        case "scales":
            X *= [1, 1e-9, 1e9]
        case "large mean":
            X[:, 1] += 1e5
            y += 1e5
        case "aliased":
            X[:, 2] = np.where(np.arange(n) < n / 2, 2 * X[:, 1], X[:, 2])
        case "rare dummy":
            X[:, 2] = rng.random(n) < 0.05
        case "outlier":
            y[rng.integers(n)] = 1e4
        case "ties":
            X, y = X[:, :1].copy(), np.arange(n) % 2.0
    weights = rng.integers(1, 4, n) * 1.0 if fault != "ties" and rng.random() < 0.5 else np.ones(n)
    return ModelData(y=y[:, np.newaxis], X=X, weights=weights, offset=np.zeros(n))


def assert_first_best(choice, data, sides):
    arrays = (data.X, data.y[:, 0], data.weights)
    objectives = np.array([oracle.split_objective(*arrays, left) for left in sides])
    tied = objectives <= objectives.min() + 1e-10 * oracle.residual_sum(*arrays)
    assert choice.index == tied.argmax()
    assert choice.objective == pytest.approx(objectives.min(), rel=1e-8)


@pytest.mark.parametrize("fault", FAULTS)
def test_best_cut_is_that_of_refitting(fault):
    rng = np.random.default_rng(FAULTS.index(fault))
    for n in [*rng.integers(20, 150, 38), 400, 700]:
        order = rng.permutation(n).astype(np.int32)
        data = awkward(rng, n, fault).take(np.argsort(order))
        cuts = np.unique(rng.integers(5, n - 4, n))
        choice = Linear().best_cut(data, Linear().fit(data), order, cuts)
        assert_first_best(choice, data, (np.argsort(order) < cut for cut in cuts))


@pytest.mark.parametrize("fault", FAULTS)
def test_best_grouping_is_that_of_refitting(fault):
    rng = np.random.default_rng(FAULTS.index(fault))
    for n in [*rng.integers(30, 150, 19), 3000]:
        n_levels = int(rng.integers(2, 7))
        data, codes = awkward(rng, n, fault), np.arange(n, dtype=np.int32) * n_levels // n
        candidates = oracle.all_groupings(n_levels)
        choice = Linear().grouping_search(data, Linear().fit(data), codes, n_levels)(candidates)
        assert_first_best(choice, data, candidates[:, codes])
