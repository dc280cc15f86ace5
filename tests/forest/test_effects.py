import base64
import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fissure as fs
from fissure.cli.main import main
from fissure.views.plots.trees.survival_panels import at_risk, kaplan_meier

VARIABLES = "a + b + g"
FORMULA = f"y ~ w | {VARIABLES}"


@pytest.fixture(scope="module")
def data():
    """`a` confounds, and the effect is 1 where b > 0. Each response has that link."""
    random, n = np.random.default_rng(0), 1500
    frame = pd.DataFrame(random.normal(size=(n, 2)), columns=["a", "b"])
    frame["g"] = random.choice(["p", "q", "r", None], n)
    frame["chance"] = expit(frame["a"])
    frame["w"], frame["dose"] = random.binomial(1, frame["chance"]), random.normal(frame["a"])
    frame["arm"], frame["high"] = random.choice(["control", "low", "top"], n), frame["b"] > 0
    eta, noise = frame["a"] + frame["w"] * frame["high"], random.normal(size=n)
    times, ends = random.exponential(np.exp(-eta)), random.exponential(3, n)
    return frame.assign(
        y=eta + noise,
        y_dose=frame["a"] + frame["dose"] * frame["high"] + noise,
        y_arm=frame["a"] + (frame["arm"] == "top") * frame["high"] + noise,
        count=random.poisson(np.exp(eta)),
        yes=random.binomial(1, expit(2 * eta - frame["a"])),
        time=np.minimum(times, ends),
        event=times < ends,
    )


def grow(formula, data, **options):
    return fs.model_forest(formula, data, **{"n_trees": 100, "n_threads": 1} | options)


@pytest.fixture(scope="module")
def forest(data):
    return grow(FORMULA, data, treatment="w", n_trees=200)


@pytest.mark.parametrize(
    ("left", "treatment", "model", "effect"),
    [
        ("y", "w", "linear", 1),
        ("y_dose", "dose", "linear", 1),
        ("y_arm", "arm", "linear", 1),
        ("count", "w", "poisson", 1),
        ("yes", "w", "logistic", 2),
        ("Surv(time, event)", "w", "cox", 1),
        ("Surv(time, event)", "w", "weibull", -1),
    ],
)
def test_trees_and_forests_find_the_step(data, left, treatment, model, effect):
    formula, given = f"{left} ~ {treatment} | {VARIABLES}", {"model": model, "treatment": treatment}
    by_row = grow(formula, data, **given).effects()["estimate"].tail(len(data))
    assert np.mean((by_row / effect - data["high"]) ** 2) < 0.25 / 2  # half of a constant's
    tree = fs.model_tree(formula, data, **given)
    assert (tree.heterogeneity.variable, len(tree.leaves)) == ("b", 2)
    leaves = tree.effects().groupby("node").last()
    assert (abs(leaves["estimate"] - [0, effect]) < 3 * leaves["std_error"]).all()


def test_a_confounder_makes_no_effect(data):
    rows = data.assign(y=data["y"] - data["w"] * data["high"])
    assert rows.groupby("w")["y"].mean().diff()[1] > 0.6
    tree = fs.model_tree(FORMULA, rows, treatment="w")
    assert tree.heterogeneity.p > 0.05
    assert abs(tree.effects()["estimate"].item()) < 0.15
    assert "Only the listed variables" in str(tree)


def test_a_treatment_tree_is_like_any_other(data, tmp_path):
    tree = fs.model_tree(FORMULA, data, treatment="w", propensity="chance")
    effects = tree.effects().set_index("node")["estimate"]
    gaps = tree.predict(data.assign(w=1)) - tree.predict(data.assign(w=0))
    np.testing.assert_allclose(gaps, effects[tree.apply(data)])
    assert tree.predict(data).mean() == pytest.approx(data["y"].mean())
    tree.save(tmp_path / "tree.json")
    pd.testing.assert_frame_equal(fs.load(tmp_path / "tree.json").effects(), tree.effects())
    edited = tree.collapse(1).split(1, "b", at=tree.node(1).split.threshold)
    np.testing.assert_allclose(edited.effects()["estimate"], effects)
    assert fs.validate(tree, data, 2).losses["difference"].iloc[0] < 0
    honest = fs.model_tree(FORMULA, data, treatment="w", honest=True)
    assert honest.effects()["n"].sum() == len(data) / 2
    tree.report(tmp_path / "tree.html")
    assert "Effect of w by subgroup" in (tmp_path / "tree.html").read_text()


def test_a_global_term_keeps_its_own_coefficient(data):
    tree = fs.model_tree(FORMULA, data, treatment="w", global_terms="a")
    assert tree.global_coefficients()["estimate"].item() == pytest.approx(1, abs=0.1)


def test_averages_and_summaries(data, forest):
    groups = forest.average_effect("high")
    assert (abs(groups["estimate"] - [0, 1]) < 3 * groups["std_error"]).all()
    assert groups["p_interaction"][0] < 1e-6
    overall = forest.average_effect()["estimate"].item()
    assert overall == pytest.approx(np.average(groups["estimate"], weights=groups["n"]))
    uplift = forest.uplift()
    assert uplift["gain"].iloc[-1] == pytest.approx(overall)
    area = uplift.attrs["area"]
    between = np.trapezoid(uplift["gain"] - uplift["at_random"], uplift["share"])
    assert area["estimate"] == pytest.approx(between, abs=1e-3)
    assert 0 < area["lower"] < 1 / 8  # the area of a perfect ranking
    assert forest.importance()["variable"][0] == forest.summary_tree().node(1).split.variable == "b"
    assert forest.effect_along("b")["forest"].iloc[[0, -1]].round().tolist() == [0, 1]


def test_effects_agree_with_predictions_and_coefficients(data):
    forest = grow(f"yes ~ w | {VARIABLES}", data, treatment="w", model="logistic")
    treated, control = (forest.predict(data.assign(w=w), kind="mean") for w in (1, 0))
    new = data[["a", "b", "g"]]
    np.testing.assert_allclose(
        forest.effects(new, scale="difference")["estimate"], treated - control
    )
    np.testing.assert_allclose(expit(forest.coefficients(new).sum(axis=1)), treated)
    odds = treated / (1 - treated) * (1 - control) / control
    np.testing.assert_allclose(forest.effects(new)["odds_ratio"], odds)


@pytest.mark.parametrize("scale", ["survival", "restricted_mean"])
def test_survival_differences(data, scale):
    forest = grow(f"Surv(time, event) ~ w | {VARIABLES}", data, treatment="w", model="cox")
    rates = np.exp([data["a"], data["a"] + data["high"]])
    truth = np.diff(np.exp(-rates) if scale == "survival" else -np.expm1(-rates) / rates, axis=0)[0]
    found = forest.average_effect(scale=scale, at=1).iloc[0]
    assert abs(found["estimate"] - truth.mean()) < 3 * found["std_error"] < 0.09
    assert np.corrcoef(forest.effects(scale=scale, at=1)["estimate"], truth)[0, 1] > 0.85


def test_no_overlap_gives_no_estimate(data):
    rows = data.assign(w=data["w"] * (data["b"] > -0.5))
    effects = grow(FORMULA, rows, treatment="w").effects(rows)["estimate"]
    assert effects[rows["b"] < -0.6].isna().all()
    assert effects[rows["b"] > -0.4].notna().mean() > 0.97
    with pytest.raises(fs.DataError, match="no overlap"):
        fs.model_tree(FORMULA, data.assign(w=data["a"] + data["b"] > 0), treatment="w")


def test_frequencies_count_and_sampling_weights_have_no_scale(data):
    rows = data.assign(s=np.random.default_rng(1).uniform(1, 3, len(data)))
    one, other = (
        grow(FORMULA, rows.assign(s=rows["s"] * k), treatment="w", weights="s") for k in (1, 64)
    )
    pd.testing.assert_frame_equal(one.effects(), other.effects())
    cells = data.groupby(["yes", "w", "high"]).size().reset_index(name="k")
    given = {"treatment": "w", "model": "logistic"}
    table = grow("yes ~ w | high", cells, weights="k", **given).average_effect()
    pd.testing.assert_frame_equal(
        table, grow("yes ~ w | high", data, **given).average_effect(), rtol=0.02, atol=1e-6
    )


def test_copies_in_a_cluster_add_no_certainty(data, forest):
    copies = data.assign(id=data.index).loc[data.index.repeat(3)]
    found = grow(FORMULA, copies, treatment="w", cluster="id").average_effect()["std_error"].item()
    assert found == pytest.approx(forest.average_effect()["std_error"].item(), rel=0.15)


def test_without_a_treatment_every_coefficient_varies(data):
    slopes = grow("y_dose ~ dose + a | b + g", data).coefficients(data)
    assert (
        np.mean((slopes - np.outer(data["high"], [0, 1, 0]) - [0, 0, 1]) ** 2, axis=0).max() < 0.03
    )
    classes = data.assign(y=pd.cut(data["y"], [-9, 0, 1, 9], labels=list("lmh")).astype(str))
    shares = grow(f"y ~ {VARIABLES}", classes, model="multinomial").predict_proba(data)
    assert np.corrcoef(shares[:, 0], data["a"])[0, 1] > 0.8


def test_a_saved_forest_gives_the_same_and_is_checked(data, forest, tmp_path):
    forest.save(path := tmp_path / "forest.json")
    loaded = fs.load(path)
    pd.testing.assert_frame_equal(loaded.effects(data), forest.effects(data))
    assert (str(loaded), loaded.to_dict()) == (str(forest), forest.to_dict())
    assert np.array_equal(pickle.loads(pickle.dumps(forest)).predict(data), loaded.predict(data))
    with pytest.raises(fs.OptionError, match="training rows"):
        loaded.effects()
    document = json.loads(path.read_text()) | {"checksum": None}
    splits = document["forest"]["surface"]["forests"][0]["splits"]
    splits["base64"] = base64.b64encode(bytes(4 * np.prod(splits["shape"]))).decode()
    path.write_text(json.dumps(document))
    with pytest.raises(fs.ModelFileError, match="leads nowhere"):
        fs.load(path)


def test_threads_and_dask_give_the_same_forest(data):
    distributed = pytest.importorskip("distributed")
    expected = grow(FORMULA, data, n_trees=200).predict()
    assert np.array_equal(grow(FORMULA, data, n_trees=200, n_threads=2).predict(), expected)
    cluster = {"host": "127.0.0.1", "n_workers": 1, "dashboard_address": None}
    with distributed.Client(**cluster), joblib.parallel_config(backend="dask"):
        assert np.array_equal(grow(FORMULA, data, n_trees=200, n_threads=2).predict(), expected)


def test_the_report_has_the_pictures(forest, tmp_path):
    forest.report(tmp_path / "forest.html")
    assert (tmp_path / "forest.html").read_text().count("<figure") == 4
    assert "Uplift" in forest.plot("uplift").texts[0].get_text()


def test_the_command(data, forest, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data.to_parquet("rows.parquet")
    flags = "--treatment w --n-trees 200 --by high --save forest.json --json"
    assert main(["forest", "rows.parquet", FORMULA, *flags.split()]) == 0
    assert (
        json.loads(capsys.readouterr().out)["average_effect"] == forest.to_dict()["average_effect"]
    )
    assert main(["predict", "forest.json", "rows.parquet", "-o", "effects.csv"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("effects.csv"), forest.effects(data))


def test_the_estimators(data, forest):
    from fissure.sklearn import ModelForestClassifier, ModelForestRegressor

    X = data[["w", "a", "b", "g"]]
    regressor = ModelForestRegressor(treatment="w", n_trees=200).fit(X, data["y"])
    pd.testing.assert_frame_equal(regressor.effects(X), forest.effects(data))
    assert ModelForestClassifier(n_trees=20).fit(X, data["yes"]).score(X, data["yes"]) > 0.7


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ w * a | b", {"treatment": "w"}, "one term"),
        ("y ~ a | b", {"treatment": "w"}, "one term"),
        ("y ~ w | w + b", {"treatment": "w"}, "also after"),
        (FORMULA, {"propensity": 0.5}, "no treatment"),
        (FORMULA, {"treatment": "w", "propensity": "a"}, "Column 'a' in row"),
        (FORMULA, {"treatment": "w", "cluster": "arm"}, "only 3"),
    ],
)
def test_bad_calls_are_explained(data, formula, options, message):
    with pytest.raises(fs.FissureError, match=message):
        grow(formula, data, **options)


def test_a_row_is_at_risk_only_after_it_enters():
    times, entries, ones = np.array([1.0, 3, 4]), np.array([0.0, 0, 2]), np.ones(3)
    assert at_risk(times, ones, np.array([1.0, 2, 3, 5]), entries).tolist() == [2, 1, 2, 0]
    assert kaplan_meier(times, ones, ones, times, entries).tolist() == [0.5, 0.25, 0]
