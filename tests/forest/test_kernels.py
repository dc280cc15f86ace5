import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from fissure.forest.additive import sparse_regression
from fissure.forest.growing import Rules, Table, grow_tree
from fissure.forest.trees import Groups, Setting, _debiased, grow_trees
from tests.oracles import forest as oracle


def rows(seed, n=400, n_variables=3):
    random = np.random.default_rng(seed)
    codes = random.integers(40, size=(n_variables, n)).astype(np.uint8)
    codes[random.random(codes.shape) < 0.1] = 255
    Z, h = np.column_stack([np.ones(n), random.normal(size=n)]), random.uniform(0.5, 2, n)
    y = Z[:, 1] * (codes[0] > 15) + random.normal(size=n)
    return codes, Z, y, h, np.vstack([Z.T, h, h * y])


@pytest.mark.parametrize("seed", range(5))
def test_the_first_cut_and_the_leaves_are_the_oracles(seed):
    codes, Z, y, h, values = rows(seed, n_variables=1)
    choosing, filling = np.arange(400, dtype=np.uint32).reshape(2, -1)
    rules = Rules(2, 70, 1, False)
    table = Table(codes, values, np.array([False]), np.array([39], np.uint8))
    splits, sets, leaves = grow_tree(table, choosing, filling, rules, 0)
    reached = np.array([oracle.leaf_of(row, 0, splits, sets) for row in codes.T])
    left = oracle.best_cut(codes[0, :200], oracle.whitened_scores(Z[:200], y[:200], h[:200]), 70)
    assert np.array_equal(reached[:200] == 0, left)
    terms = h * np.array([Z[:, 0], Z[:, 1], Z[:, 1] ** 2, y, y * Z[:, 1]])
    for leaf in (0, 1):
        means = terms[:, 200:][:, reached[200:] == leaf].mean(axis=1)
        np.testing.assert_allclose(leaves[leaf], means, rtol=1e-6)


def test_a_variable_with_few_values_competes_fairly():
    random, chosen = np.random.default_rng(0), []
    for _ in range(600):
        codes = random.integers([[2], [250], [8]], size=(3, 200)).astype(np.uint8)
        values = np.vstack([np.ones((2, 200)), random.normal(size=200)])
        halves = np.tile(np.arange(200, dtype=np.uint32), (2, 1))
        table = Table(codes, values, np.array([False, False, True]), codes.max(axis=1))
        chosen.append(grow_tree(table, *halves, Rules(1, 20, 3, False), 0)[0][0, 0])
    assert np.abs(np.bincount(chosen) / 600 - 1 / 3).max() < 0.08


def test_solutions_out_of_bag_are_the_oracles():
    codes, *_, values = rows(0)
    random = np.random.default_rng(1)
    groups = Groups.of(np.arange(400) // 2, random)
    bins = [
        SimpleNamespace(variable=SimpleNamespace(kind=k)) for k in ("numeric", "nominal", "numeric")
    ]
    setting = Setting(bins, codes, groups, random, n_threads=1)
    trees = grow_trees(values, 2, setting, 120, honest=True, is_balanced=True)
    theta, variances = trees.solve(codes, groups.of_row, variances=True)
    assert len(trees.sets)
    for row in range(0, 400, 40):
        roots = trees.roots[~trees.in_bag[:, groups.of_row[row]].repeat(2)]
        reached = [oracle.leaf_of(codes[:, row], root, trees.splits, trees.sets) for root in roots]
        expected, between, within = oracle.solution(trees.leaves[reached].astype(float))
        np.testing.assert_allclose(theta[row, :, 0], expected, atol=1e-4)
        variance = _debiased(between, within, len(roots) / 2)
        assert variances[row, 1, 0] == pytest.approx(variance, rel=1e-3)


def test_sparse_regression_is_exact_for_uncorrelated_terms():
    z, odds = np.array([0.3, -2.5, 8.0]), np.array([1.0, 0.2, 1.0])
    total, sums = 0.0, 0.0
    for share, slab in itertools.product((0.03, 0.1, 0.3, 0.7), np.geomspace(2, 8, 4) ** 2):
        prior = odds * share / (1 - share + odds * share)
        inside = prior * stats.norm.pdf(z, 0, np.sqrt(1 + slab))
        evidence = inside + (1 - prior) * stats.norm.pdf(z)
        total += evidence.prod()
        sums += evidence.prod() * inside / evidence * z * slab / (1 + slab)
    np.testing.assert_allclose(sparse_regression(4 * np.eye(3), 2 * z, odds)[0], sums / total / 2)
