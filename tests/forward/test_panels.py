"""The fan, added-variable and Cp searches."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import fissure as fs
from fissure.data.powers import derivative, power_expression, transform
from tests.forward.regressions import load, simulated


def ols(y, *columns):
    return sm.OLS(np.asarray(y), np.column_stack([np.ones(len(y)), *columns])).fit()


@pytest.mark.parametrize("power", [-1.5, -1e-9, 0, 0.003, 0.5, 1, 2])
@pytest.mark.parametrize("family", ["box-cox", "yeo-johnson"])
def test_transforms_and_their_derivatives(family, power):
    y = np.array([0.02, 0.9, 1, 7, 300]) - 1.5 * (family == "yeo-johnson")
    theirs = stats.boxcox if family == "box-cox" else stats.yeojohnson
    assert_allclose(transform(y, power, family), theirs(y, power), rtol=1e-12)
    slope = (theirs(y, power + 1e-5) - theirs(y, power - 1e-5)) / 2e-5
    assert_allclose(derivative(y, power, family), slope, rtol=1e-6)


@pytest.mark.parametrize("power", [-2, -1, -0.5, 0, 0.4, 0.5, 1])
@pytest.mark.parametrize("family", ["box-cox", "yeo-johnson"])
def test_the_advised_response_is_the_transformation(family, power):
    data = simulated(30).assign(y=lambda d: d.y + 9)
    search = fs.forward_search(f"{power_expression('I(y + 1)', power, family)} ~ x1", data)
    expected = transform(data["y"].to_numpy() + 1, power, family)
    assert abs(np.corrcoef(search.record.trace.y, expected)[0, 1]) == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize(
    ("name", "best"),
    [("wool_fan", 0), ("poison_fan", -0.5), ("ozone_fan", -0.5), ("loyalty_fan", 0.4)],
)
def test_box_cox_choices_that_fsda_gets_wrong(name, best):
    found, formula, data = load(name)
    fan = fs.fan_search(formula, data, lambdas=[search["lam"] for search in found["searches"]])
    assert fan.best_lambda == best != found["automatic_peer"]["best_lambda"]


@pytest.mark.parametrize("n_rows", [200, 7_000])
@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_outliers_and_units_do_not_change_the_power(n_rows, unit):
    data = simulated(n_rows).assign(y=lambda d: np.exp(0.4 * d.y))
    bad = np.sort(np.argsort(data["x1"] + data["x2"])[-n_rows // 25 :])
    data.loc[bad, "y"] /= 100
    fan = fs.fan_search("y ~ x1 + x2", data.assign(y=data["y"] * unit))
    assert fan.best_formula == "log(y) ~ x1 + x2"
    assert list(fan.outliers) == list(bad)
    assert "With them in, the data reject it" in " ".join(str(fan).split())


def test_a_term_that_rests_on_a_few_rows_is_named():
    data = simulated(100).assign(z=np.random.default_rng(1).normal(size=100))
    data.loc[[7, 8], ["z", "y"]] += [8, 12]
    result = fs.added_variable_search("y ~ x1 + x2 + z", data)
    expected = ols(data["y"], data[["x1", "x2", "z"]]).tvalues[1:]
    assert_allclose(result.curves.loc[100], expected)
    assert result.summary().loc["z", "settled_from"] == 99
    assert "For z the answer changes with the last to enter" in " ".join(str(result).split())
    assert result.bands().loc[30, "upper"] == pytest.approx(stats.t.ppf(0.995, 26))


def test_a_lone_regressor_without_an_intercept_is_tested():
    data = simulated(40, 1)
    result = fs.added_variable_search("y ~ 0 + x1", data)
    assert_allclose(result.curves.loc[40], sm.OLS(data["y"], data["x1"]).fit().tvalues)


def spoilt_selection():
    data = simulated(150, 5, seed=3).assign(y=lambda d: d.y - d.x3 - d.x4 - d.x5)
    data.loc[:5, ["x4", "y"]] += [5, 12]
    return data


def cp(data, terms):
    m, full = len(data), ols(data["y"], data.drop(columns="y"))
    return ols(data["y"], data[list(terms)]).ssr / full.scale - m + 2 * (len(terms) + 1)


def test_selection_minimises_cp_without_the_outliers():
    data = spoilt_selection()
    result = fs.selection_search("y ~ .", data)
    models = [c for k in range(6) for c in itertools.combinations(data.columns[:5], k)]
    assert list(result.outliers) == list(range(6))
    assert result.best_terms == min(models, key=lambda terms: cp(data[6:], terms))
    assert "x4" not in result.best_terms
    assert "x4" in result.record.best_with_outliers
    for label, m in itertools.product(result.curves, (40, 144, 150)):
        expected = cp(data.iloc[result.subset(label, m)], label.split(" + "))
        assert result.curves.loc[m, label] == pytest.approx(expected)


def test_selection_keeps_what_it_must():
    data = spoilt_selection().assign(group=list("abc") * 50)
    result = fs.selection_search("y ~ x1 + x2 * group + x5", data, keep="x5", n_models=20)
    for curve in result.record.curves:
        assert "x5" in curve.terms
        assert "x2:group" not in curve.terms or {"x2", "group"} <= set(curve.terms)
    assert result.record.n_screened == 10


def test_selection_among_many_terms_finds_the_strong_ones():
    data = simulated(300, 16).assign(y=lambda d: d.y - d.iloc[:, 3:16].sum(axis=1))
    result = fs.selection_search("y ~ .", data, n_models=1)
    assert {"x1", "x2", "x3"} <= set(result.best_terms)
    assert len(result.best_terms) < 9


@pytest.mark.parametrize("method", ["fan_search", "added_variable_search", "selection_search"])
def test_results_are_plain_and_do_not_depend_on_threads(method):
    data = simulated(2_100).assign(y=lambda d: d.y + 12)
    one, two = (getattr(fs, method)("y ~ x1 + x2", data, n_threads=k) for k in (1, 2))
    pd.testing.assert_frame_equal(one.curves, two.curves, check_exact=True)
    assert json.loads(json.dumps(one.to_dict(), allow_nan=False))["method"] == method


@pytest.mark.parametrize(
    ("method", "formula", "options", "message"),
    [
        ("fan_search", "y ~ x1", {}, "Set family to 'yeo-johnson'"),
        ("fan_search", "exp(y) ~ x1", {"lambdas": []}, "lambdas is empty"),
        ("fan_search", "exp(y) ~ x1", {"start": {3: [0, 1]}}, "A key of start is 3"),
        ("fan_search", "I(sign(y) + 2) ~ x1", {}, "no more than two values"),
        ("fan_search", "exp(20 * y) ~ x1", {"lambdas": [10]}, "to the power 10"),
        ("fan_search", "~ x1 + x2", {}, "for linear regression"),
        ("added_variable_search", "y ~ 1", {}, "no variable to test"),
        ("selection_search", "y ~ x1", {"keep": ["x2"]}, "A term of keep"),
        ("selection_search", "I(2 * x1) ~ x1 + x2", {}, "exactly"),
    ],
)
def test_mistakes_are_named(method, formula, options, message):
    with pytest.raises(fs.FissureError, match=message):
        getattr(fs, method)(formula, simulated(40), **options)


def test_selection_leaves_out_only_the_outliers_of_the_forward_search():
    data, rng = simulated(600, 3), np.random.default_rng(11)
    data["y"] += 2 * np.exp(data["x1"] * 0.7) * rng.normal(size=600)
    expected = fs.forward_search("y ~ .", data).outliers
    assert list(fs.selection_search("y ~ .", data).outliers) == list(expected)
    assert len(fs.selection_search("y ~ .", data, rules="fsda").outliers) > len(expected)
