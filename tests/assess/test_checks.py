import json
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.metrics import adjusted_rand_score, confusion_matrix

import fissure as fs
from fissure.assess.resampling import Cases
from fissure.assess.stability import adjusted_rand_index
from tests.cases import ROOT
from tests.views.extents import assert_legible


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 400
    table = pd.DataFrame({"a": rng.integers(0, 10, n), "b": rng.normal(size=n), "c": 1})
    table["x"] = rng.normal(size=n)
    table["y"] = table["x"] + 2 * (table["a"] > 4) + rng.normal(size=n)
    return table.assign(bought=np.where(table["y"] > 1, "yes", "no"))


def test_importance_ranks_the_cause_first_and_gives_a_constant_nothing(data):
    for tree in (fs.firm_tree("y ~ a + b + c", data), fs.model_tree("y ~ x | a + b + c", data)):
        table = tree.importance().set_index("variable")
        assert table.index[0] == "a"
        assert table.loc["c", "importance"] == 0
        assert table["importance"].sum() == pytest.approx(1)


def test_importance_is_the_fall_in_the_sum_of_squares(data):
    tree = fs.firm_tree("y ~ a + x", data)
    left = ((data["y"] - tree.predict(data)) ** 2).sum()
    assert tree.importance()["reduction"].sum() == pytest.approx(data["y"].var() * 399 - left)


def test_changes_between_means_are_welchs_test(data):
    tree = fs.firm_tree("y ~ a", data, max_depth=1, max_children=2)
    (change,) = tree.changes().itertuples()
    expected = stats.ttest_ind(tree.rows(3)["y"], tree.rows(2)["y"], equal_var=False)
    assert (change.lower, change.upper) == pytest.approx(expected.confidence_interval())
    assert change.p == pytest.approx(expected.pvalue)


def test_changes_name_the_coefficient_that_differs(data):
    changes = fs.model_tree("y ~ x | a + b", data).changes()
    assert changes[changes["differs"]]["term"].tolist() == ["(Intercept)"]
    assert fs.model_tree("y ~ x | b", data).changes().empty


def test_gains_rank_by_training_and_count_the_rows_given(data):
    tree, new = fs.firm_tree("bought ~ a + x", data[:200]), data[200:]
    gains = tree.gains(new, target="no").set_index("node")
    expected = (new["bought"] == "no").groupby(tree.apply(new)).mean()
    assert gains["observed"].to_dict() == pytest.approx(expected.to_dict())
    assert gains["predicted"].is_monotonic_decreasing
    assert gains.iloc[-1][["cumulative_gain", "cumulative_lift"]].tolist() == pytest.approx([1, 1])
    assert (tree.confusion(new) == confusion_matrix(new["bought"], tree.predict(new))).all(
        axis=None
    )


def test_weights_count_as_repeated_rows_in_gains(data):
    weighted = data.assign(n=data["a"] % 3)
    repeated = data.loc[data.index.repeat(weighted["n"])]
    pd.testing.assert_frame_equal(
        fs.firm_tree("bought ~ a", weighted, weights="n").gains(),
        fs.firm_tree("bought ~ a", repeated).gains(),
    )


def test_leave_one_out_matches_a_plain_loop(data):
    small = data[:60]
    losses = fs.validate(fs.model_tree("y ~ x | a", small), small, folds=60).losses

    def error(**options):
        trees = (fs.model_tree("y ~ x | a", small.drop(row), **options) for row in range(60))
        predicted = [tree.predict(small)[row] for row, tree in enumerate(trees)]
        return ((small["y"] - predicted) ** 2).mean()

    assert losses.loc[0, ["tree", "unsplit"]].tolist() == pytest.approx(
        [error(), error(max_depth=0)]
    )


def test_validation_sees_through_a_lax_search_on_noise(data):
    sizes = {"min_node_size": 5, "min_child_size": 0, "alpha_by_share": False}
    lax = fs.firm_tree("x ~ a + b", data, alpha_split=1, alpha_merge=0.9, **sizes)
    assert "predicts worse" in str(fs.validate(lax, data))
    sound = fs.validate(fs.firm_tree("bought ~ a + x", data), data, holdout=0.3)
    assert "predicts better" in str(sound)
    assert sound.confusion.to_numpy().sum() == 120


@pytest.mark.parametrize(
    ("table", "formula", "model"),
    [
        ("gbsg2", "Surv(time, cens) ~ horTh | pnodes + progrec", "weibull"),
        ("cps1985", "occupation ~ education | gender", "multinomial"),
    ],
)
def test_other_models_validate(table, formula, model):
    rows = fs.read(ROOT / "data" / f"{table}.csv")
    losses = fs.validate(fs.model_tree(formula, rows, model=model), rows, folds=3).losses
    assert losses["loss"].iloc[-1] == "negative log-likelihood"
    assert np.isfinite(losses[["tree", "unsplit"]].iloc[0]).all()
    assert losses["difference"][0] < 0


def test_a_cox_tree_predicts_better_only_where_an_effect_changes(data):
    rng = np.random.default_rng(1)
    noise = data.assign(time=rng.exponential(size=400), event=rng.random(400) < 0.7)
    lax = fs.model_tree("Surv(time, event) ~ x | a + b", noise, model="cox", alpha=1, max_depth=2)
    assert len(lax.leaves) > 2
    assert fs.validate(lax, noise, 5).losses["upper"][0] > 0
    real = noise.assign(time=noise["time"] * np.exp(np.where(data["a"] > 4, 1, -1) * data["x"]))
    tree = fs.model_tree("Surv(time, event) ~ x | a + b", real, model="cox")
    assert fs.validate(tree, real, 5).losses["upper"][0] < 0


def test_stability_finds_the_variable_and_the_cut_again(data):
    tree = fs.model_tree("y ~ x | a + b", data)
    stability = fs.stability(tree, data, n_resamples=30)
    assert stability.variables.iloc[0].tolist() == ["a", True, 1.0, 1.0]
    assert stability.cutpoints.query("in_tree")[["cutpoint", "chosen"]].to_numpy().tolist() == [
        [4, 1]
    ]
    assert stability.together.to_numpy() == pytest.approx(np.eye(2), abs=0.1)
    assert stability.to_dict() == fs.stability(tree, data, n_resamples=30, n_threads=1).to_dict()


def test_every_resample_has_its_own_seed(data):
    equal = data.assign(p=data["a"], q=data["a"])
    tree = fs.model_tree("y ~ x | a + p + q", equal, max_features=1, max_depth=1)
    shares = fs.stability(tree, equal, 150).variables["at_root"]
    assert shares.tolist() == pytest.approx([1 / 3] * 3, abs=0.12)  # three standard errors


def test_a_model_that_forbids_threads_gets_none(data, monkeypatch):
    monkeypatch.setattr("fissure.assess.resampling._VALUES_WORTH_THREADS", 0)
    threads, filters = set(), list(warnings.filters)

    def least_squares(y, X, weights, offset, start):
        threads.add(threading.current_thread())
        return sm.OLS(y, X).fit()

    tree = fs.model_tree("y ~ x | a", data, model=least_squares, max_depth=1)
    fs.stability(tree, data, 4, n_threads=2)
    fs.validate(tree, data, 2, n_threads=2)
    assert threads == {threading.current_thread()}
    assert warnings.filters == filters


def test_threads_do_not_change_the_checks(data, monkeypatch):
    monkeypatch.setattr("fissure.assess.resampling._VALUES_WORTH_THREADS", 0)
    tree = fs.model_tree("y ~ x | a + b", data, max_features=1)
    for check in (fs.validate, fs.stability):
        assert (
            check(tree, data, 6, n_threads=2).to_dict()
            == check(tree, data, 6, n_threads=1).to_dict()
        )


def test_validation_leaves_out_rows_that_their_tree_cannot_score(data):
    table = data.assign(g=["first"] + ["m", "n", "o"] * 133, y=data["y"].mask(data.index == 5))
    record = fs.validate(fs.model_tree("y ~ x + g | a", table), table, 4).record
    assert (record.n_scored, record.n_unscored) == (398, 2)


def test_equal_precision_weights_validate_as_none(data):
    plain, weighted = (
        fs.validate(fs.model_tree("y ~ x | a", data, **options), data.assign(c=3), 3).losses
        for options in ({}, {"precision_weights": "c"})
    )
    pd.testing.assert_frame_equal(plain, weighted)


def test_the_rand_index_is_scikit_learns():
    first, second = np.random.default_rng(1).integers(0, 4, (2, 90))
    second[:40] = first[:40]
    overlap = pd.crosstab(first, second).to_numpy(float)
    assert adjusted_rand_index(overlap) == pytest.approx(adjusted_rand_score(first, second))


def test_a_division_uses_every_case_once_and_keeps_clusters_whole(data):
    rng = np.random.default_rng(0)
    parts = Cases(data["a"].to_numpy(float), None, is_weighted=True).divide([0.2, 0.8], rng)
    assert np.sum(parts, axis=0).tolist() == list(data["a"])
    clustered = fs.firm_tree("y ~ b", data, cluster="a").record
    parts = Cases.of_frame(clustered, data).divide([0.5, 0.5], rng)
    assert set(data["a"][parts[0] > 0]).isdisjoint(data["a"][parts[1] > 0])


def test_checks_run_on_a_dask_cluster(data):
    import joblib
    from distributed import Client

    tree = fs.firm_tree("y ~ a + b", data)
    expected = fs.validate(tree, data, 3).to_dict(), fs.stability(tree, data, 4).to_dict()
    cluster = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with Client(host="127.0.0.1", **cluster) as client, joblib.parallel_config(backend="dask"):
        assert (
            fs.validate(tree, data, 3).to_dict(),
            fs.stability(tree, data, 4).to_dict(),
        ) == expected
        assert client.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1] > 0


def test_pictures_reports_and_plain_values(data, tmp_path):
    tree = fs.firm_tree("bought ~ a + b + x", data)
    validation, stability = fs.validate(tree, data, 3), fs.stability(tree, data, 10)
    figures = [tree.plot("importance"), tree.plot("gains", target="no"), validation.plot()]
    for figure in figures + [stability.plot(k) for k in ("variables", "cutpoints", "together")]:
        assert_legible(figure)
    for result in (validation, stability):
        json.dumps(result.to_dict(), allow_nan=False)
        result.report(tmp_path / "report.html")
        assert str(result).splitlines()[0] in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_loaded_tree_says_why_it_cannot_be_validated(data, tmp_path):
    fs.firm_tree("y ~ a", data).save(tmp_path / "tree.json")
    with pytest.raises(fs.OptionError, match="loaded tree"):
        fs.validate(fs.load(tmp_path / "tree.json"), data)


def test_a_report_counts_the_rows_that_were_checked(data, tmp_path):
    tree = fs.firm_tree("y ~ a + b", data[:200])
    other = data[200:350].assign(y=data["y"].mask(data.index == 210))
    for check, used in ((fs.validate(tree, other), 149), (tree.drift(other), 150)):
        check.report(tmp_path / "check.html")
        assert f"Used {used} of 150 rows" in (tmp_path / "check.html").read_text()
