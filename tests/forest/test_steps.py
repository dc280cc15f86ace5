import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fissure as fs
from fissure.data.encoding import learn_column
from fissure.forest.bins import learn_bins
from fissure.forest.steps import find_steps

N_ROWS = 2000


def steps_in(values, means):
    y = means + np.random.default_rng(1).normal(size=N_ROWS)
    column = learn_column(pd.Series(values, name="x"), None)
    return find_steps(column, y - y.mean(), np.ones(N_ROWS))


@pytest.fixture
def x():
    return np.random.default_rng(0).uniform(-2, 2, N_ROWS)


def test_steps_are_placed_beside_a_trend_and_missing_values(x):
    found = steps_in(np.where(np.arange(N_ROWS) % 9, x, np.nan), x + 6 * (x > 1) - 4 * (x > -0.5))
    assert found[:2] == pytest.approx([1, -0.5], abs=0.02)


@pytest.mark.parametrize("shape", [np.zeros_like, np.square, np.sin, np.exp])
def test_a_smooth_curve_has_no_step(x, shape):
    assert steps_in(x, shape(x)) == []


def test_an_ordinal_variable_has_steps_and_a_nominal_one_has_none(x):
    grades = pd.cut(x, 8, labels=list("abcdefgh"))
    assert steps_in(grades, 2.0 * (grades.codes > 4)) == [4.5]
    assert steps_in(grades.as_unordered(), 2.0 * (grades.codes > 4)) == []


def test_two_steps_near_one_edge_keep_the_first(x):
    column = learn_column(pd.Series(x, name="x"), None)
    edge = learn_bins(column).edges[100]
    bins = learn_bins(column, [edge + 1e-6, edge - 1e-6])
    assert bins.edges[100] == edge + 1e-6
    assert np.array_equal(bins.terms[bins.codes(x), -1] > 0, x > edge + 1e-6)


def test_the_baseline_is_sharp_at_a_confounders_step(x, tmp_path):
    random, step = np.random.default_rng(2), 2.0 * (x > 0.3) - 1
    data = pd.DataFrame({"x": x, "w": random.binomial(1, expit(step))})
    data["y"] = 3 * step - data["w"] + random.normal(size=N_ROWS)
    forest = fs.model_forest("y ~ w | x", data, treatment="w", n_trees=100, n_threads=1)
    forest.save(tmp_path / "forest.json")
    beside = pd.DataFrame({"x": [x[x <= 0.3].max(), x[x > 0.3].min()], "w": 0})
    for each in (forest, fs.load(tmp_path / "forest.json")):
        assert each.predict(beside) == pytest.approx([-3, 3], abs=0.3)


def test_a_confounder_that_acts_in_steps_leaves_no_bias():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(6000, 2)), columns=["a", "b"])
    driver = np.where(frame["a"].abs() > 0.7, 2.0, -2.0)
    frame["w"] = random.binomial(1, expit(driver))
    frame["y"] = 4 * driver + frame["w"] + random.normal(size=6000)
    tree = fs.model_tree("y ~ w | a + b", frame, treatment="w")
    assert tree.effects()["estimate"].tolist() == pytest.approx([1], abs=0.1)
