"""The default rules on weights, clusters, time, rare levels, long tails and treatments."""

import itertools
import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import fissure as fs
from benchmarks.traits import model_trees as traits
from fissure.distributions.sup_lm import log_sup_lm_tail
from fissure.inference.serial import serial_inflation
from fissure.inference.signs import SignTest
from tests.false_splits import holds_level
from tests.mob.samples import FORMULA, outline, p_values, subgroups


def generators():
    return (np.random.default_rng([11, k]) for k in itertools.count())


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("table", "model"),
    [
        (traits.weighted, "linear"),
        (traits.uneven_clusters, "linear"),
        (traits.skewed_clusters, "linear"),
        (traits.same_mean, "linear"),
        (partial(traits.series, rho=0.5), "linear"),
        (partial(traits.trial, n=600), "cox"),
    ],
)
def test_false_splits(table, model):
    assert holds_level(traits.splits(table, model, rng) for rng in generators())


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("table", "model"),
    [
        (partial(traits.clustered, shift=0.3), "linear"),
        (partial(traits.rare_levels, change=0.34), "logistic"),
        (partial(traits.typing_error, shift=0.5), "linear"),
        (partial(traits.typing_error, shift=0.2), "poisson"),
        (traits.several_codes, "linear"),
    ],
)
def test_power(table, model):
    runs = itertools.islice(generators(), 20)
    assert sum(traits.splits(table, model, rng, on="z1") for rng in runs) >= 17


@pytest.mark.parametrize("model", ["linear", "cox"])
def test_the_cut_follows_the_effect_and_not_the_baseline(model):
    runs = itertools.islice(generators(), 10)
    assert sum(traits.cuts_at_the_effect(model, rng) for rng in runs) >= 8


def test_a_cox_tree_does_not_split_on_prognosis():
    frame, _ = traits.trial("cox", np.random.default_rng(0), n=5000)
    assert len(traits.grown("cox", frame, {}).nodes) == 1
    assert len(traits.grown("cox", frame, {"rules": "partykit", "max_depth": 1}).nodes) > 1


def test_the_scale_of_sampling_weights_means_nothing():
    frame = subgroups().assign(w=np.random.default_rng(0).lognormal(0, 0.5, 400))
    first, *others = (
        fs.model_tree(FORMULA, frame.assign(w=frame["w"] * scale), weights="w", prune="aic")
        for scale in (1, 1e-6, 1e6)
    )
    assert first.node(1).n == 400
    assert len(first.leaves) > 1
    for other in others:
        assert outline(other) == outline(first)
        assert other.bic == pytest.approx(first.bic)
        np.testing.assert_allclose(p_values(other), p_values(first), rtol=1e-6)


def test_a_p_value_is_divided_by_its_nodes_share():
    shared, each = (fs.model_tree(FORMULA, subgroups(), alpha_by_share=on) for on in (True, False))
    assert shared.node(1).split == each.node(1).split
    expected = each.node(3).split.log_p_adjusted - math.log(each.node(3).n / 400)
    assert shared.node(3).split.log_p_adjusted == pytest.approx(expected)


def test_each_cut_has_its_own_contrast_and_variance():
    rng = np.random.default_rng(0)
    sums, shares = rng.normal(size=(12, 4, 2)), np.array([0.1, 0.2, 0.3, 0.4])
    test = SignTest.of(sums, np.multiply.outer(shares, np.eye(2)), np.eye(2), True)
    expected = []
    for cut in (1, 2, 3):
        u = sums[:, :cut].sum(axis=1) - shares[:cut].sum() * sums.sum(axis=1)
        expected.append(u.sum(axis=0) @ np.linalg.solve(u.T @ u, u.sum(axis=0)))
    assert test.statistic == pytest.approx(max(expected))


@pytest.mark.parametrize("ordered", [True, False])
def test_the_approximate_tail_is_near_that_of_the_signs(ordered):
    rng = np.random.default_rng(1)
    proportions = np.multiply.outer(np.full(8, 1 / 8), np.eye(2))
    test = SignTest.of(rng.normal(size=(60, 8, 2)), proportions, np.eye(2), ordered)
    critical = np.quantile(test.draw(rng, 20_000), 0.98)
    assert math.exp(test.log_tail(critical, 2)) == pytest.approx(0.02, rel=0.3)


@pytest.mark.parametrize(("noise", "expected"), [(0.0, 9.0), (1.0, 5.0)])
def test_the_inflation_is_the_long_run_variance(noise, expected):
    rng, n = np.random.default_rng(0), 50_000
    values = signal.lfilter([0.6], [1, -0.8], rng.normal(size=n)) + rng.normal(0, noise, n)
    found = serial_inflation(values - values.mean(), np.arange(n), shifts=True)
    assert found.factor == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("edges", [[75], [50, 100], [142]])
def test_a_clear_break_is_not_taken_for_dependence(edges, noise):
    day = np.arange(150)
    y = 5 * (np.searchsorted(edges, day, side="right") % 2)
    frame = pd.DataFrame({"day": day, "y": y + np.random.default_rng(0).normal(0, noise, 150)})
    tree = fs.model_tree("y ~ day", frame, min_child_size=5)
    assert {node.split.threshold + 1 for node in tree.nodes if node.split} >= set(edges)


@pytest.mark.parametrize("options", [{}, {"test_coefficients": "x"}])
def test_a_dispersion_at_its_bound(options):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        frame = traits.base(rng, 600)
        frame["x"] += frame["z1"]
        frame = traits.responded("poisson", rng, frame, 0.25 * frame["x"] * (frame["z1"] > 0.5))
        assert traits.grown("negative_binomial", frame, options).node(1).tests["z1"].log_p < 0


def test_rare_levels_stay_together():
    frame, _ = traits.rare_levels("logistic", np.random.default_rng(0), change=0.34)
    groups = traits.grown("logistic", frame, {}).node(1).split.groups
    assert min(groups, key=len) in [(0,), (1,)]


def test_an_untested_variable_says_why():
    frame = subgroups().assign(one=1.0, rare=np.arange(400) < 3, gone=np.nan)
    frame["rare"] = frame["rare"] * 0.5
    frame.loc[frame["age"] > 50, "gone"] = frame["score"].round(1)
    tree = fs.model_tree("y ~ x | age + one + rare", frame)
    assert tree.node(1).tests["age"].untested is None
    assert tree.node(1).tests["one"].untested == "it has one value here"
    assert tree.node(1).tests["rare"].untested == "no cut leaves 40 cases on each side"
    young = fs.model_tree("y ~ x | age + gone", frame).node(2)
    assert young.tests["gone"].untested == "all its values are missing here"


def test_rows_keep_their_leaves_in_four_byte_floats():
    frame = subgroups()
    frame["age"] = frame["age"] / 100
    tree = fs.model_tree(FORMULA, frame)
    assert tree.node(1).split.threshold == 0.405
    assert (tree.apply(frame.astype({"age": "float32"})) == tree.apply(frame)).all()


def test_huge_frequencies():
    frame = subgroups(200).assign(count=1e12)
    tree = fs.model_tree(FORMULA, frame, weights="count", weight_type="frequency", max_depth=2)
    assert tree.node(1).split.threshold == 40
    assert -np.inf < tree.node(1).split.log_p < -1e12


@pytest.mark.parametrize("k", [1, 5, 100])
def test_the_far_tail_joins_the_exact_one(k):
    below, above = (log_sup_lm_tail(2e6 + step, k, 0.1) for step in (0, 1e-4))
    assert above == pytest.approx(below - 5e-5, abs=1e-5)


def test_a_response_whose_squares_underflow_is_refused():
    frame = subgroups()
    with pytest.raises(fs.DataError, match="Rescale it"):
        fs.model_tree(FORMULA, frame.assign(y=frame["y"] * 1e-300))
    tiny = fs.model_tree(FORMULA, frame.assign(y=frame["y"] * 1e-95))
    assert outline(tiny) == outline(fs.model_tree(FORMULA, frame))


@pytest.mark.parametrize("model", ["linear", "poisson", "weibull"])
def test_a_split_too_small_to_matter_is_not_made(model):
    rng = np.random.default_rng(0)
    frame = traits.base(rng, 2000)
    frame = traits.responded(model, rng, frame, 0.4 * (frame["z1"] > 0.5))
    assert traits.grown(model, frame, {"min_effect": 0.01}).node(1).split.variable == "z1"
    assert traits.grown(model, frame, {"min_effect": 0.2}).node(1).stop_reason == "min_effect"


def test_max_leaves_keeps_the_best_splits():
    whole = fs.model_tree(FORMULA, subgroups())
    assert outline(fs.model_tree(FORMULA, subgroups(), max_leaves=3)) == outline(whole)
    two = fs.model_tree(FORMULA, subgroups(), max_leaves=2)
    assert [node.id for node in two.nodes] == [1, 2, 3]
    assert two.node(1).split == whole.node(1).split


@pytest.mark.parametrize(("n", "expected"), [(300, 10), (700, 14), (5000, 20)])
def test_the_default_size_of_a_child(n, expected):
    tree = fs.model_tree("y ~ age", subgroups(n), max_depth=0)
    assert tree.record.options["min_child_size"] == expected


def rare_events(seed):
    rng = np.random.default_rng(seed)
    frame = traits.base(rng, 500).assign(x=rng.integers(2, size=500))
    return traits.responded("logistic", rng, frame, -1.5 + 3 * frame["x"] * (frame["z1"] > 0.85))


def test_no_leaf_is_a_handful_of_rows_with_an_infinite_estimate():
    trees = [traits.grown("logistic", rare_events(seed), {}) for seed in range(15)]
    assert sum(len(tree.leaves) > 1 for tree in trees) > 10
    assert all(leaf.fit.is_finite or leaf.n >= 60 for tree in trees for leaf in tree.leaves)


def test_an_honest_tree_flags_separation_in_the_half_that_it_reports():
    rng, z = np.random.default_rng(0), np.arange(400) % 2
    frame = pd.DataFrame({"z": z, "y": (z == 0) & (rng.random(400) < 0.5)})
    frame.loc[1, "y"] = True  # so exactly one of the halves is separated where z is 1
    leaves = [
        fs.model_tree("y ~ z", frame, model="logistic", honest=True, seed=seed).node(3)
        for seed in range(8)
    ]
    found = {(leaf.fit.separated, leaf.stop_reason) for leaf in leaves}
    assert found == {(True, "separation"), (False, "separation_in_search")}
