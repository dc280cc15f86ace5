"""Features that are tested alone elsewhere, used together."""

import json
import pickle

import duckdb
import numpy as np
import pandas as pd
import pytest

import fissure as fs


def simulated(n, seed):
    random = np.random.default_rng(seed)
    x, z, treated = random.normal(size=n), random.random(n), random.random(n) < 0.5
    eta = np.where(z > 0.5, 1.8, -1.8) * treated + 0.3 * x
    latent, start = eta + random.logistic(size=n), random.uniform(0, 0.2, n)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "holes": np.where(random.random(n) < 0.1, np.nan, z),
            "kind": random.choice(list("abc"), n),
            "day": pd.date_range("2020-01-01", periods=n),
            "arm": np.where(treated, "drug", "control"),
            "treated": treated * 1,
            "weight": random.uniform(0.5, 3, n),
            "site": random.integers(0, 40, n),
            "y": latent,
            "yes": np.where(latent > 0, "yes", "no"),
            "grade": pd.cut(latent, [-99, -1, 1, 99], labels=["low", "middle", "high"]),
            "visits": random.poisson(np.exp(1 + eta / 2)) * (random.random(n) > 0.3),
            "start": start,
            "stop": start + random.exponential(np.exp(-eta)),
            "event": (random.random(n) < 0.8) * 1,
        }
    )


DATA, NEW = simulated(400, 0), simulated(100, 1)
TRIAL = {"treatment": "arm", "n_threads": 1}
SURVEY = {"honest": True, "weights": "weight", "cluster": "site"}


@pytest.mark.parametrize(
    ("model", "response", "options"),
    [
        ("ordinal", "grade", TRIAL | SURVEY),
        ("zero_inflated_poisson", "visits", TRIAL | SURVEY),
        ("hurdle_negative_binomial", "visits", TRIAL),
        ("cox", "Surv(start, stop, event)", TRIAL | SURVEY | {"global_terms": "x"}),
        ("logistic", "yes", TRIAL | {"honest": True, "random_effects": "1 | site"}),
    ],
)
def test_a_tree_can_be_read_checked_edited_and_moved(model, response, options, tmp_path):
    grown = fs.model_tree(f"{response} ~ arm | holes + kind + day", DATA, model=model, **options)
    assert "cross-validation" in str(fs.validate(grown, DATA, folds=2, n_threads=1))
    for tree in (grown, grown.split(1, "kind", groups=[["a"], ["b", "c"]])):
        assert tree.effects()["estimate"].notna().all()
        assert "against the control, arm = 'control'" in str(tree)
        json.dumps(tree.to_dict(), allow_nan=False)
        tree.save(tmp_path / "tree.json")
        for copy in (fs.load(tmp_path / "tree.json"), pickle.loads(pickle.dumps(tree))):
            np.testing.assert_array_equal(copy.predict(NEW), tree.predict(NEW))
            pd.testing.assert_frame_equal(copy.changes(), tree.changes())
        found = duckdb.from_df(NEW).select(f"{tree.to_sql(output='prediction')} AS a").df()["a"]
        expected = tree.predict(NEW)
        assert list(found) == (list(expected) if tree.classes else pytest.approx(expected))


@pytest.mark.parametrize("model", ["hurdle_poisson", "zero_inflated_poisson"])
@pytest.mark.parametrize("terms", ["{0}", "{0} | {0} + x"])
@pytest.mark.parametrize("name", ["arm", "treated"])
def test_a_treatment_may_change_the_zeros_alone(model, terms, name):
    random = np.random.default_rng(2)
    chance = np.where(DATA["treated"], np.where(DATA["z"] > 0.5, 0.9, 0.3), 0.4)
    data = DATA.assign(y=random.poisson(5, len(DATA)) * (random.random(len(DATA)) < chance))
    formula = f"y ~ {terms.format(name)} | z"
    tree = fs.model_tree(formula, data, model=model, treatment=name, propensity=0.5)
    assert tree.nodes[0].split.threshold == pytest.approx(0.5, abs=0.1)
    errors = pd.Series(tree.predict(data, kind="zero") - (data["y"] == 0))
    assert errors.groupby([tree.apply(data), data["arm"]]).mean().abs().max() < 0.03


def test_a_node_gives_the_effect_in_its_rows_that_overlap():
    data = simulated(1500, 3)
    data["treated"] *= data["z"] > 0.6
    data["y"] = data["treated"] + 3 * data["z"] + data["x"] / 2
    tree = fs.model_tree("y ~ treated | z", data, treatment="treated", max_depth=0)
    assert tree.effects()["estimate"].item() == pytest.approx(1, abs=0.12)
    assert "of its rows where the arms overlap" in " ".join(str(tree).split())
    assert tree.split(1, "z", at=0.6).effects()["estimate"].isna().tolist() == [True, False]


def test_a_global_term_that_one_cluster_decides_has_no_standard_error():
    tree = fs.model_tree("y ~ arm | z", DATA, global_terms="x + C(site)", cluster="site")
    errors = tree.global_coefficients()["std_error"]
    assert errors.iloc[0] > 0.05
    assert errors.iloc[1:].isna().all()
    assert tree.coefficients().query("term == 'armdrug'")["std_error"].gt(0.1).all()


def test_an_edited_split_is_not_honest():
    tree = fs.model_tree("y ~ arm | z + kind", DATA, honest=True)
    assert set(tree.summary()["intervals"]) == {"honest"}
    edited = tree.split(2, "kind", groups=[["a"], ["b", "c"]])
    assert set(edited.summary()["intervals"]) == {"selective"}
    before, after = (each.coefficients().query("node == 3").to_numpy() for each in (tree, edited))
    np.testing.assert_array_equal(before, after)


def test_partykit_rules_test_a_separated_level_as_partykit_does():
    """The sizes are from glmtree."""
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, 400))
    level = random.choice(list("abcd"), 400, p=[0.4, 0.3, 0.25, 0.05])
    y = (random.logistic(size=400) < 2 * x * (z > 0)) & (level != "d")
    data = pd.DataFrame({"x": x, "z": z, "level": level, "y": y})
    tree = fs.model_tree("y ~ x + level | z", data, model="logistic", rules="partykit")
    assert sorted(leaf.n for leaf in tree.leaves) == [53, 55, 96, 196]


@pytest.mark.parametrize("model", ["negative_binomial", "zero_inflated_negative_binomial"])
def test_a_dispersion_near_zero_stops_no_test(model):
    tree = fs.model_tree("visits ~ arm + x | z + kind", DATA, model=model, **TRIAL)
    assert tree.nodes[0].split.variable == "z"


def test_a_hurdle_with_two_counts_has_an_interval():
    data = pd.DataFrame({"x": np.arange(60.0), "z": np.arange(60) % 2, "y": 0})
    data.loc[[20, 40], "y"] = 2, 5
    tree = fs.model_tree("y ~ x | z", data, model="hurdle_poisson")
    assert tree.coefficients().query("term == 'x'")["std_error"].item() > 0.01
