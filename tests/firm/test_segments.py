"""Cuts that find the segment, the size of the tree, and the options that steer it."""

import math

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from benchmarks.traits import firm_trees as traits
from fissure.cli.main import main
from fissure.tree.routing import route


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "finds",
    [
        traits.top_amounts,
        traits.step_beside_zeros,
        traits.rare_levels,
        traits.one_typo,
        traits.coded_shape,
    ],
)
def test_a_hidden_segment_is_found(finds, rng):
    assert finds(rng)


@pytest.mark.simulation
def test_doubled_amounts_with_a_long_tail_are_found(rng):
    found = [traits.doubled_lognormal(rng) for _ in range(100)]
    assert np.mean(found) >= 0.84  # 90%, less two standard errors


@pytest.mark.parametrize("kind", ["number", "date"])
def test_one_step_gives_one_round_cut(rng, kind):
    x, cut = rng.uniform(0, 1000, 20_000), 370.0
    if kind == "date":
        x, cut = pd.Timestamp("2020-01-01") + pd.to_timedelta(x, "D"), pd.Timestamp("2021-02-01")
    tree = fs.firm_tree("y ~ x", {"x": x, "y": rng.normal(size=20_000) + (x > cut)})
    assert len(tree.leaves) == 2
    assert route(tree.record, tree.node(1)).cuts == (cut if kind == "number" else cut.timestamp(),)


def test_many_codes_for_missing_do_not_hide_a_shift(rng):
    data = traits.table(rng, 3000)
    data["y"] = (data["y"] + 0.5 * data["e"]).mask(data.index < 30, 9999)
    assert fs.firm_tree("y ~ .", data).node(1).split.variable == "e"


def test_the_forms_of_a_test_are_recorded_and_traced(rng):
    data = traits.table(rng, 2000)
    data["y"] = (data["y"] + data["e"]).mask(data.index == 0, 9999)
    tree = fs.firm_tree("y ~ .", data.assign(one=1))
    assert tree.node(1).tests["e"].response_form == "clipped"
    assert "long tails clipped" in str(tree.trace())
    assert tree.node(1).tests["one"].untested == "it has one value here"
    coded = data.assign(y=2 + data["e"] * rng.choice([-1, 1], 2000))
    tree = fs.firm_tree("y ~ e", coded)
    assert "tested as classes too" in str(tree)
    assert [each.outcome.sd for each in tree.trace().record.categories] == pytest.approx(
        [0, 1], 0.01
    )
    assert len(fs.firm_tree("y ~ e", coded, types={"y": "numeric"}).leaves) == 1


def test_a_node_is_tested_at_its_share_of_the_level(rng):
    data = traits.table(rng, 2000)
    data["y"] += 3 * data["e"] + (data["c"] > 2)
    whole, own = (fs.firm_tree("y ~ c + e", data, alpha_by_share=flag) for flag in (True, False))
    gap = whole.node(2).split.log_p_adjusted - own.node(2).split.log_p_adjusted
    assert gap == pytest.approx(math.log(2000 / whole.node(2).n))


@pytest.mark.parametrize("weights", [None, "w"])
def test_sizes_and_effects_have_their_floors(rng, weights):
    data = traits.table(rng, 5000).assign(w=rng.lognormal(size=5000))
    data["y"] = data["y"] / 20 + data["a"] + data["b"]
    assert min(leaf.n for leaf in traits.grown(data, weights=weights).leaves) >= 20
    assert min(leaf.n for leaf in traits.grown(data[:200], weights=weights).leaves) in range(4, 20)
    assert 1 < len(traits.grown(data, weights=weights, max_leaves=5).leaves) <= 5
    slight = data.assign(y=rng.normal(size=5000) + 0.3 * data["e"])
    assert traits.grown(slight, weights=weights).node(1).split
    assert (
        traits.grown(slight, weights=weights, min_effect=0.05).node(1).stop_reason == "min_effect"
    )


@pytest.mark.parametrize("way", ["increasing", "decreasing"])
@pytest.mark.parametrize("is_binary", [False, True])
def test_predictions_follow_a_monotone_predictor(rng, way, is_binary):
    x, sign = rng.random(20_000), 1 if way == "increasing" else -1
    y = sign * (2 * x + np.sin(20 * x) / 2 - 1) + rng.normal(size=x.size)
    data, grid = {"x": x, "y": y > 0 if is_binary else y}, {"x": np.linspace(0, 1, 500)}

    def steps(**options):
        tree = fs.firm_tree("y ~ x", data, smoothing=0, **options)
        return sign * np.diff(tree.predict_proba(grid)[:, 1] if is_binary else tree.predict(grid))

    assert steps().min() < 0
    assert steps(monotone={"x": way}).min() == 0
    assert np.count_nonzero(steps(monotone={"x": way})) > 2


def test_priors_give_the_estimates_of_the_population(rng):
    data = traits.table(rng, 4000)
    data["y"] = np.where(data["y"] + data["e"] > 0.3, "Yes", "No")
    priors = {"Yes": 0.1, "No": 0.9}
    plain, tree = traits.grown(data), traits.grown(data, priors=priors)
    weights = data["y"].map(priors) / data["y"].map(data["y"].value_counts(normalize=True))
    for node, twin in zip(tree.nodes, plain.nodes, strict=True):
        rows = tree.rows(node.id)
        share = np.average(rows["y"] == "Yes", weights=weights[rows.index])
        assert (node.split, node.n) == (twin.split, twin.n)
        assert node.outcome.counts[1] / node.n == pytest.approx(share)
        assert node.weight == pytest.approx(weights[rows.index].sum())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {True: 0.1}}, "no share for"),
        ({"priors": {True: 0.1, False: 0.8, "maybe": 0.1}}, "names the class 'maybe'"),
        ({"priors": [0.1, 0.9]}, "class: share"),
        ({"monotone": {"d": "increasing"}}, "no numeric or ordinal predictor"),
        ({"monotone": {"a": "up"}}, "increasing"),
        ({"max_leaves": 0}, "max_leaves"),
    ],
)
def test_bad_options_are_explained(rng, options, message):
    with pytest.raises(fs.OptionError, match=message):
        fs.firm_tree("e ~ a + d", traits.table(rng, 100), **options)


def test_the_flags_reach_the_tree(rng, tmp_path):
    data = traits.clustered(rng, 100, 10).assign(w=rng.random(1000))
    data.assign(y=np.where(data["y"] + data["c"] > 2, "yes", "no")).to_csv(tmp_path / "a.csv")
    flags = "--weights w --weight-type sampling --cluster id --max-leaves 3 --priors yes=0.1 "
    flags += f"--priors no=0.9 --monotone c=increasing --save {tmp_path / 'a.json'}"
    main(["firm", str(tmp_path / "a.csv"), "y ~ b + c", *flags.split()])
    tree = fs.load(tmp_path / "a.json")
    assert 1 < len(tree.leaves) <= 3
    assert tree.node(1).outcome.counts == pytest.approx((900, 100))
    assert tree.record.options["monotone"] == {"c": "increasing"}


def test_chaid_drops_rows_without_any_predictor(rng):
    data = traits.table(rng, 300).astype({"c": float})
    data.loc[:9, "a"], data.loc[5:19, "c"] = np.nan, np.nan
    tree = fs.firm_tree("y ~ a + c", data, rules="chaid")
    assert tree.record.sample.dropped == {"every predictor missing": 5}
    assert len(tree.rows(1)) == 295
    assert fs.firm_tree("y ~ a + c", data).node(1).n == 300
