"""The default outlier rule: its verdicts, new rows, groups and files."""

import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.model_selection import cross_val_score

import fissure as fs
from fissure.sklearn import ForwardSearchOutliers
from tests.cases import table
from tests.forward.regressions import simulated


def words(result):
    return " ".join(str(result).split())


def mixed(n=300, seed=0):
    """Return a table in which each response, and each of `s` and `t`, has known wrong rows."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.uniform(1, 10, n), "g": rng.choice(["a", "b", "=c"], n)})
    data = data.assign(
        flag=1 * (np.arange(n) == 5),
        w=rng.integers(1, 30, n),
        s=rng.lognormal(size=n),
        t=rng.normal(size=n),
        y=rng.normal(data.x, data.x / 3),
        count=rng.poisson(rng.gamma(2, 1.5, n)),
        sparse=rng.poisson(0.2, n),
        event=rng.random(n) < special.expit(3 * (data.x - 5.5)),
    )
    data["mean"] = rng.normal(data.x, data.w**-0.5)
    data.loc[[3, 9], ["y", "mean"]] += 40
    data.loc[4, ["count", "sparse"]] = 80, 12
    data.loc[6, ["x", "event"]] = 1.2, True
    data.loc[6, ["y", "mean"]] = 1.2
    data.loc[7, "t"], data.loc[8, "s"] = 9, 99999999
    return data


CALLS = [
    ("y ~ x", {}, [3, 9]),
    ("y ~ x", {"spread": ["x", "g"]}, [3, 9]),
    ("y ~ x", {"by": "g"}, [3, 9]),
    ("mean ~ x + g", {"precision_weights": "w"}, [3, 9]),
    ("count ~ x", {"model": "poisson"}, [4]),
    ("count ~ x", {"model": "negative_binomial"}, [4]),
    ("sparse ~ x", {"model": "poisson"}, [4]),
    ("event ~ x", {"model": "logistic"}, [6]),
    ("s ~ x", {"model": "gamma"}, [8]),
    ("~ x + g + flag + s + t", {}, [7, 8]),
]


@pytest.mark.parametrize(("formula", "options", "wrong"), CALLS)
def test_the_wrong_rows_are_found_and_a_saved_search_agrees(formula, options, wrong, tmp_path):
    data = mixed().rename(index="id{}".format)
    search = fs.forward_search(formula, data, **options)
    assert list(search.outliers) == wrong
    search.save(file := tmp_path / "search.json")
    scores = fs.load(file).score(data)
    pd.testing.assert_frame_equal(scores, search.score(data))
    assert list(np.flatnonzero(scores["outlier"])) == wrong
    assert (scores["outlier"] == (scores["p_adjusted"] <= 0.01)).all()
    flagged, name = search.flagged(), scores.columns[0]
    assert_allclose(flagged[[name, "p_adjusted"]], scores.loc[flagged.index, [name, "p_adjusted"]])
    assert "id3" not in file.read_text()
    assert file.stat().st_size < 8_000


def test_the_p_value_is_that_of_bonferronis_test():
    for seed, shift in enumerate([3.0, 4.5, 6.0, 8.0]):
        data = simulated(25, seed=seed)
        data.loc[0, "y"] += shift
        theirs = smf.ols("y ~ x1 + x2", data).fit().outlier_test()["bonf(p)"]
        units = fs.forward_search("y ~ x1 + x2", data, spread="constant").units()
        assert units["p_adjusted"].min() == pytest.approx(theirs.min(), rel=1e-6)
        assert_array_equal(units["outlier"], theirs <= 0.01)


def test_a_row_has_one_residual():
    search = fs.forward_search("y ~ x", data := mixed())
    assert_allclose(search.units()["scaled_residual"], search.score(data)["residual"])
    json.dumps(search.to_dict(), allow_nan=False)


def test_a_long_tail_is_kept_apart_from_the_outliers_and_needs_no_path():
    rng = np.random.default_rng(0)
    x = rng.normal(size=12_000)
    search = fs.forward_search("y ~ x", {"x": x, "y": x + rng.standard_t(5, len(x))})
    assert 0 < len(search.outliers) < 0.005 * len(x)
    assert "No gap parts them" in words(search)
    assert "trace" not in vars(search.record)
    assert len(search.tail_rows) > 3 * len(search.outliers)
    assert not np.isin(search.tail_rows, search.outliers).any()


def test_a_group_inside_the_bound_is_declared_for_its_gap():
    data = simulated(2_000)
    data.loc[:199, "y"] = data.x1 + data.x2 + data.y.mean() + np.linspace(3.7, 4.2, 2_000)[::-1]
    search = fs.forward_search("y ~ x1 + x2", data)
    assert set(range(200)) <= set(search.outliers)
    assert len(search.outliers) < 205
    assert "A gap sets" in words(search)


def test_two_halves_side_by_side_are_no_outliers():
    data = simulated(3_000)
    data.loc[:1_349, "y"] += 4.5
    assert len(fs.forward_search("y ~ x1 + x2", data).outliers) == 0


def test_the_spread_of_the_mandible_grows_with_age():
    search = fs.forward_search("length ~ age", table("mandible.csv"))
    assert search.spread["age"] > 2
    assert "The spread grows with age" in words(search)


def test_a_corner_of_the_design_gets_no_more_variance_than_one_variable_adds():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(4_000, 3)), columns=["a", "b", "c"])
    data["y"] = rng.normal(0, np.exp(data.sum(axis=1) / 3))
    search = fs.forward_search("y ~ a + b + c", data)
    assert len(search.spread) >= 3
    rows = pd.DataFrame({"a": [1.6, 3.3], "b": [1.6, 3.3], "c": [1.6, 3.3], "y": 100.0})
    inner, corner = search.score(rows)["residual"]
    assert 1 < inner / corner < 2.5  # one variable gives 1.8, and the three multiplied 5.5


def test_giants_far_along_a_regressor_do_not_pass_for_a_spread():
    rng = np.random.default_rng(1)
    x = np.append(rng.normal(4.4, 0.12, 43), [3.49, 3.48, 3.49, 3.5])
    y = np.append(rng.normal(3 * x[:43] - 8, 0.4), [5.7, 5.9, 6.0, 6.3])
    assert list(fs.forward_search("y ~ x", {"x": x, "y": y}).outliers) == [43, 44, 45, 46]


def test_the_loyalty_cards_keep_their_cluster_under_a_fitted_spread():
    data, formula = table("loyalty.csv"), "I(amount**0.4) ~ visits + age + family"
    search, published = (fs.forward_search(formula, data, rules=r) for r in ("calibrated", "fsda"))
    assert "visits" in search.spread
    assert set(published.outliers) <= set(search.outliers)
    assert len(search.outliers) < 26


def test_a_near_cluster_does_not_leak_into_the_core():
    Y = np.random.default_rng([1, 3]).normal(size=(200, 5))
    Y[:60] = Y[:60] / 2 + 5**0.5
    outliers = fs.forward_search("~ .", pd.DataFrame(Y).add_prefix("x")).outliers
    assert list(outliers) == list(range(60))


def test_the_verdict_does_not_depend_on_the_blocks_of_rows(monkeypatch):
    whole = [fs.forward_search(f, mixed(), **options) for f, options, _ in CALLS[3:] + CALLS[:1]]
    monkeypatch.setattr("fissure.forward.rule.records._BLOCK_ROWS", 64)
    for one, (formula, options, _) in zip(whole, CALLS[3:] + CALLS[:1], strict=True):
        other = fs.forward_search(formula, mixed(), **options)
        pd.testing.assert_frame_equal(one.score(mixed()), other.score(mixed()))


def test_printing_the_search_of_a_glm_runs_no_simulation():
    search = fs.forward_search("count ~ x", mixed(), model="poisson")
    assert "1 outlier" in words(search)
    assert "published" not in vars(search.record.trace)


def test_a_search_keeps_its_rows_as_they_were_passed():
    data = mixed().set_axis(np.arange(300) // 2)
    search, before = fs.forward_search("y ~ x", data), data["y"].to_numpy().copy()
    data.iloc[3, data.columns.get_loc("y")] = 0.0
    assert_array_equal(search.record.source.table["y"], before)


def test_a_response_that_is_mostly_zero_keeps_its_other_rows():
    data = simulated(1_000).assign(y=lambda d: np.exp(d.y / 5) * (d.index % 12 == 0))
    assert len(fs.forward_search("y ~ x1 + x2", data).outliers) == 0


def test_influential_rows_are_named_with_what_they_change():
    data = table("vaso.csv")
    formula = f"{data.columns[-1]} ~ log(volume) + log(rate)"
    search = fs.forward_search(formula, data, model="logistic")
    assert (list(search.outliers), list(search.influential)) == ([], [3, 17])
    line = search.influence().loc[3]
    without = fs.forward_search(formula, data.drop(3), model="logistic").summary()
    assert line["without"] == pytest.approx(
        without.set_index("term")["estimate"][line["term"]].iloc[0]
    )
    lone = pd.DataFrame({"x": [8] * 10 + [19], "y": np.arange(11) % 4})
    assert "Row 10 is no outlier, but it alone decides x" in words(fs.forward_search("y ~ x", lone))


def test_multivariate_data_say_what_was_done_and_what_is_to_blame():
    search = fs.forward_search("~ x + g + flag + s + t", mixed())
    assert search.powers == {"s": "logarithm"}
    assert search.flagged()["columns"].to_dict() == {8: "s", 7: "t"}
    assert "one value in most rows: 'g', 'flag'" in words(search)
    assert search.plot("qq").axes[0].get_ylabel() == "distance"
    assert fs.forward_search("~ x + flag + t", mixed(), rules="fsda").plot().axes


def test_a_wide_search_needs_little_memory():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 80))).add_prefix("x")
    fs.forward_search("~ x0 + x1", data)
    tracemalloc.start()
    fs.forward_search("~ .", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # the covariance of the covariances would take 88 MB


def test_new_rows_that_cannot_be_judged_are_no_outliers():
    search, new = fs.forward_search("y ~ x", mixed(), by="g"), mixed(20, 1)[:4].copy()
    new.loc[0, "x"], new.loc[1, "g"] = np.nan, "new"
    scores = search.score(new)
    assert list(scores["residual"].isna()) == [True, True, False, False]
    assert list(scores["outlier"]) == [False, False, False, True]


def test_groups_give_one_table_and_say_what_was_not_searched(tmp_path):
    data = mixed()
    data.loc[20, "g"], data.loc[21, "g"] = "rare", None
    search = fs.forward_search("y ~ x", data, by="g")
    assert list(search.units()["position"]) == [row for row in range(300) if row not in (20, 21)]
    assert "1 group could not be searched" in words(search)
    assert "for a missing g: 1 row" in words(search)
    json.dumps(search.to_dict(), allow_nan=False)
    search.report(tmp_path / "groups.html")
    with pytest.raises(fs.OptionError, match="constant in each group"):
        fs.forward_search("y ~ x + g", data, by="g")


def test_the_command_line_writes_the_outliers_and_scores_new_rows(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "fissure", *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True)

    rows, flagged, saved, scores = (tmp_path / name for name in ("a.csv", "b.csv", "c", "d.csv"))
    mixed().to_csv(rows, index=False)
    run("forward", rows, "y ~ x + g", "--outliers", flagged, "--save", saved)
    run("predict", saved, rows, "-o", scores, "--keep", "w")
    assert sorted(pd.read_csv(flagged)["row"]) == [4, 10]
    assert (pd.read_csv(flagged)["y"] > 35).all()
    assert list(pd.read_csv(scores).query("outlier").index) == [3, 9]


def test_a_file_whose_arrays_do_not_fit_is_refused(tmp_path):
    fs.forward_search("y ~ x", mixed()).save(file := tmp_path / "search.json")
    document = json.loads(file.read_text()) | {"checksum": None}
    predictor = document["search"]["tables"][0]["boundary"]["reference"]["predictor"]
    predictor["coefficients"] = {"shape": [3], "values": [0.0, 1.0, 2.0]}
    file.write_text(json.dumps(document))
    with pytest.raises(fs.ModelFileError, match="damaged"):
        fs.load(file)


def test_the_detector_ignores_known_labels():
    X = np.random.default_rng(0).normal(size=(300, 3))
    labels = np.where(np.arange(300) % 25 == 0, -1, 1)
    X[labels < 0] += 9
    assert cross_val_score(ForwardSearchOutliers(), X, labels, scoring="accuracy").min() == 1
    assert not hasattr(ForwardSearchOutliers().fit(pd.DataFrame(X)), "feature_names_in_")


def test_a_robust_tree_keeps_the_events_of_a_sparse_count():
    tree = fs.model_tree("sparse ~ x | g + t", mixed(), model="poisson", robust=True)
    assert list(tree.outliers) == [4]


@pytest.mark.simulation
def test_the_fan_keeps_a_power_of_one_in_clean_samples():
    samples = (simulated(100, seed=seed).assign(y=lambda d: d.y + 20) for seed in range(60))
    powers = [fs.fan_search("y ~ .", data, n_subsets=100).best_lambda for data in samples]
    assert powers.count(1) >= 57


@pytest.mark.simulation
def test_a_small_table_of_skewed_columns_loses_few_rows_and_shows_its_cluster():
    rng, lost, found = np.random.default_rng(0), [], []
    for _ in range(15):
        logs = pd.DataFrame(0.6 * rng.normal(size=(60, 6)) + 0.5 * rng.normal(size=(60, 1)))
        logs = logs.add_prefix("x")
        lost.append(len(fs.forward_search("~ .", np.exp(logs)).outliers) / 60)
        logs.loc[:11, "x0"] += 6
        found.append(np.isin(np.arange(12), fs.forward_search("~ .", np.exp(logs)).outliers))
    assert np.mean(lost) < 0.03
    assert np.mean(found) > 0.9


def test_the_stripes_of_a_rounded_response_are_no_groups():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.integers(0, 5, 150), "y": rng.normal(size=150).round()})
    result = fs.cluster_search("y ~ g", data, n_starts=40)
    assert not result.groups
    assert "The rounding of 'y' was undone" in words(result)
    data.loc[:59, "y"] += 10
    assert [len(rows) for rows in fs.cluster_search("y ~ g", data, n_starts=40).groups] == [90, 60]


def test_a_majority_is_a_group_only_if_a_gap_parts_it_from_the_rest():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3))).add_prefix("x")
    assert not fs.cluster_search("~ .", np.exp(data), n_starts=40).groups
    data.iloc[:15] += 8
    (group,) = fs.cluster_search("~ .", data, n_starts=40).groups
    assert_array_equal(group, np.arange(15, 200))


def test_the_dense_corner_of_skewed_columns_is_no_group():
    rng = np.random.default_rng(1)
    logs = pd.DataFrame(rng.normal(size=(150, 5)) + rng.normal(size=(150, 1))).add_prefix("x")
    assert fs.cluster_search("~ .", np.exp(logs), rules="fsda").groups
    assert not fs.cluster_search("~ .", np.exp(logs)).groups
