"""The tests, the search and the sandwich, against dense matrices."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fissure as fs
from benchmarks.traits.mixed_models import splits_skewed_clusters
from tests.false_splits import holds_level
from tests.mixed.samples import pupils
from tests.oracles import mixed as oracle

SHARED = {"random_effects": "(1 + x | school) + (1 | school:room)", "global_terms": "age"}


def dense(data, **options):
    """Return the root's design and covariance."""
    root = fs.model_tree("y ~ x | u", data, max_depth=0, **SHARED, **options)
    shared, ones = root.record.specification.shared, np.ones((len(data), 1))
    schools, rooms = shared.random_terms
    terms = [
        (data["school"].to_numpy(str), np.column_stack([ones, data["x"]]), schools.covariance),
        ((data["school"] + data["room"].astype(str)).to_numpy(str), ones, rooms.covariance),
    ]
    X = np.column_stack([ones, data["x"], data["age"]])
    return root, X, oracle.covariance(terms, shared.residual_variance)


@pytest.mark.parametrize("tested", [None, ["x"]])
def test_the_statistic_is_the_gain_in_generalised_least_squares(tested):
    data = pupils(n_schools=14, slope=1).assign(u=lambda d: d["u"] > 0.3)
    _, X, V = dense(data)
    D, y = X[:, :2] * data[["u"]].to_numpy(), data["y"].to_numpy()
    expected = oracle.gain(X, D, y, V) - (oracle.gain(X, D[:, 0], y, V) if tested else 0)
    tree = fs.model_tree("y ~ x | u", data, test_coefficients=tested, **SHARED)
    assert tree.nodes[0].tests["u"].statistic == pytest.approx(expected, rel=1e-5)


def test_the_cut_is_the_best_of_all():
    data = pupils(n_schools=14, slope=2)
    _, X, V = dense(data)
    cuts = np.sort(data["u"])[19:-20]
    gains = [oracle.gain(X, X[:, :2] * (data[["u"]].to_numpy() <= c), data["y"], V) for c in cuts]
    tree = fs.model_tree("y ~ x | u", data, threshold="left", max_depth=1, **SHARED)
    assert tree.nodes[0].split.threshold == cuts[np.argmax(gains)]


def test_the_sandwich_is_the_jackknife_of_the_outer_clusters():
    data = pupils(n_schools=14)
    root, X, V = dense(data)
    expected = oracle.jackknife(X, data["y"].to_numpy(), V, data["school"].to_numpy(str))
    errors = [*root.coefficients()["std_error"], *root.global_coefficients()["std_error"]]
    assert_allclose(errors, np.sqrt(expected.diagonal()), rtol=1e-6)


@pytest.mark.simulation
def test_clusters_with_long_tailed_levels_hold_the_level():
    assert holds_level(splits_skewed_clusters(np.random.default_rng(s)) for s in itertools.count())


@pytest.mark.simulation
def test_few_trees_split_when_nothing_changes():
    def splits(seed):
        options = {"random_effects": "1 | school", "n_threads": 1}
        return len(fs.model_tree("y ~ x | u + size + kind", pupils(seed), **options).leaves) > 1

    assert sum(map(splits, range(100))) <= 11  # three standard errors above 5%
