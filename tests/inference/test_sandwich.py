import json

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import fissure as fs
from fissure.inference.dependence import Dependence
from fissure.inference.intervals import mean_variance, wald_estimate
from fissure.inference.sandwich import mean_influences, variance_of
from fissure.inference.serial import long_run_covariance
from fissure.inference.weights import WeightSummary, weight_type_of
from tests.cases import ROOT

EXPECTED = json.loads((ROOT / "tests/reference/inference/sandwich.json").read_text())
WAGES = pd.read_csv(ROOT / "data/cps1985.csv")


@pytest.mark.parametrize(("model", "response"), [("linear", "wage"), ("logistic", "union")])
@pytest.mark.parametrize(("kind", "cluster"), [("rows", None), ("clusters", "experience")])
def test_standard_errors_are_those_of_r_sandwich(model, response, kind, cluster):
    formula = f"{response} ~ education + gender | region"
    tree = fs.model_tree(formula, WAGES, model=model, cluster=cluster, max_depth=0)
    # For a GLM's clusters, R's figures differ from Mancl and DeRouen's, which the next test checks.
    tolerance = 2e-3 if (model, kind) == ("logistic", "clusters") else 1e-5
    errors = tree.coefficients()["std_error"].tolist()
    assert errors == pytest.approx(EXPECTED[model][kind], tolerance)


def test_a_cluster_is_left_out_by_one_newton_step():
    formula = "union ~ education | region"
    tree = fs.model_tree(formula, WAGES, model="logistic", cluster="experience", max_depth=0)
    X, y = np.column_stack([np.ones(len(WAGES)), WAGES["education"]]), WAGES["union"] == "yes"
    p, steps = tree.predict(WAGES, kind="mean"), []
    for cluster in WAGES["experience"].unique():
        kept = WAGES["experience"] != cluster
        information = (X.T * (p * (1 - p) * kept).to_numpy()) @ X
        steps.append(np.linalg.solve(information, X.T @ ((y - p) * kept)))
    expected = np.sqrt(np.square(steps).sum(axis=0))
    assert tree.coefficients()["std_error"].tolist() == pytest.approx(expected, 1e-6)


def test_frequencies_act_as_repeated_rows():
    counted = WAGES.assign(w=np.random.default_rng(0).integers(1, 4, len(WAGES)))
    repeated, formula = counted.loc[counted.index.repeat(counted["w"])], "wage ~ education | region"
    pd.testing.assert_frame_equal(
        fs.model_tree(formula, counted, weights="w", max_depth=0).coefficients(),
        fs.model_tree(formula, repeated, max_depth=0).coefficients(),
    )


def test_a_mean_has_the_variance_of_leaving_out_each_cluster():
    rng = np.random.default_rng(1)
    y, w, clusters = rng.normal(size=(60, 1)), rng.lognormal(size=60), np.arange(60) % 7
    without = [np.average(y[clusters != g, 0], weights=w[clusters != g]) for g in range(7)]
    expected = np.square(without - np.average(y[:, 0], weights=w)).sum()
    dependence = Dependence(clusters=clusters)
    found = variance_of(mean_influences(y, w, dependence), dependence)
    assert found.covariance[0, 0] == pytest.approx(expected)
    assert found.df[0] <= 6


@pytest.mark.parametrize("rho", [0, 0.5, 0.8])
def test_the_long_run_variance_of_an_autoregression(rho):
    series = np.random.default_rng(2).normal(size=50_000)
    for at in range(1, len(series)):
        series[at] += rho * series[at - 1]
    covariance, _ = long_run_covariance((series - series.mean())[:, np.newaxis])
    assert covariance[0, 0] / len(series) == pytest.approx(1 / (1 - rho) ** 2, rel=0.1)


def test_a_short_persistent_series_has_intervals_that_cover_and_stay_near_its_values():
    rng, dependence, covered = np.random.default_rng(0), Dependence(times=np.arange(60)), []
    for _ in range(200):
        y = signal.lfilter([1], [1, -0.9], rng.normal(size=160))[100:]
        variance, df, skewness = mean_variance(y, np.ones(60), dependence)
        found = wald_estimate("mean", y.mean(), variance**0.5, df, 0.95, skewness=skewness)
        assert found.upper - found.lower < 8 * y.std()
        covered.append(found.lower <= 0 <= found.upper)
    assert np.mean(covered) >= 0.92


def test_weights_are_read_by_their_values():
    def read(weights):
        return weight_type_of(WeightSummary.of(np.array(weights, float)), None, "w")

    assert (read([1, 2.5]), read([1, 30] * 200), read([30] * 199)) == (
        "sampling",
        "frequency",
        "frequency",
    )
    with pytest.raises(fs.DataError, match="weight_type='sampling'.*weight_type='frequency'"):
        read([21] * 200)


def test_a_level_of_one_row_keeps_that_rows_own_spread():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"y": rng.normal(size=200), "rare": np.arange(200) == 0, "z": 0})
    found = fs.model_tree("y ~ rare | z", rows).coefficients()["std_error"]
    plain = fs.model_tree("y ~ rare | z", rows, std_errors="model").coefficients()["std_error"]
    np.testing.assert_allclose(found, plain, rtol=0.01)


def test_a_coefficient_that_one_cluster_decides_has_no_standard_error():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"y": rng.normal(size=200), "x": rng.normal(size=200), "z": 0})
    rows = rows.assign(site=np.arange(200) // 10, first=np.arange(200) < 10)
    found = fs.model_tree("y ~ x + first | z", rows, cluster="site").coefficients()
    assert found["std_error"].isna().tolist() == [False, False, True]
