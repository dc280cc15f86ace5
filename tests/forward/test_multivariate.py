"""Multivariate searches, groups and powers, as users meet them."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import fissure as fs
from fissure.forward.core.records import Flag
from fissure.forward.searches.powers_fit import fit_powers, log_likelihood
from tests.cases import table
from tests.forward.kinds import BANKNOTE, correlated, frame_of


def normal(n_rows, n_variables, seed=0):
    return frame_of(correlated(np.random.default_rng(seed), n_rows, n_variables))


@pytest.mark.parametrize("shift", [7, 40, 1e6])
@pytest.mark.parametrize("method", ["ellipse", "boxplot"])
def test_a_masked_cluster_is_found(method, shift):
    data = normal(300, 4)
    data.iloc[:60] = data.iloc[:60] / 3 + [shift, -shift, 0, 0]
    assert list(fs.forward_search("~ .", data, start_method=method).outliers) == list(range(60))


def test_equal_rows_in_the_start_are_no_obstacle():
    data = normal(80, 3)
    central = fs.forward_search("~ .", data).start
    data = pd.concat([data, data.iloc[central], data.iloc[:1] + 20], ignore_index=True)
    search = fs.forward_search("~ .", data, rules="fsda")
    assert len(search.start) > 4
    assert list(search.outliers) == [84]


def test_a_false_signal_is_withdrawn():
    data = table("sim_unconfirmed_signal.csv")
    assert len(fs.forward_search("~ .", data, rules="fsda").outliers) == 1
    assert fs.forward_search("~ .", data).verdict.outcome == "withdrawn"


def test_few_rows_a_variable_raise_few_false_alarms():
    def alarms(rules):
        searches = (fs.forward_search("~ .", normal(40, 10, s), rules=rules) for s in range(80))
        return sum(len(search.outliers) > 0 for search in searches)

    assert alarms("calibrated") <= 2 < 6 <= alarms("fsda")


@pytest.mark.parametrize(
    "tied", [lambda d: pd.concat([d.head(150)] * 4, ignore_index=True), lambda d: d.round()]
)
def test_copies_and_rounding_are_not_outliers(tied):
    tables = [tied(normal(600, 2, seed) * 0.8) for seed in range(6)]
    assert any(len(fs.forward_search("~ .", d, rules="fsda").outliers) for d in tables)
    assert not any(len(fs.forward_search("~ .", d).outliers) for d in tables)
    tables[0].loc[:4] = 6, -6
    assert list(fs.forward_search("~ .", tables[0]).outliers) == list(range(5))


def test_a_column_that_is_mostly_one_value():
    data = normal(200, 2).assign(x3=np.maximum(normal(200, 1, 1)["x1"] - 0.5, 0))
    assert "one value in most rows: 'x3'" in " ".join(str(fs.forward_search("~ .", data)).split())
    search = fs.forward_search("~ .", data, rules="fsda")
    flagged = search.record.trace.flags == Flag.RANK_DEFICIENT
    assert flagged.any()
    assert search.curves["min_distance"][flagged].isna().all()
    assert np.isfinite(search.residuals(search.curves.index[flagged][-1])).all()
    assert sorted(search.entry_order) == list(range(200))


def test_units_change_nothing():
    data = table("banknote.csv").iloc[100:, 1:]
    plain = fs.forward_search("~ .", data)
    rescaled = fs.forward_search("~ .", data * [1e-60, 1, 1e60, 1, 1, 1] + [0, 1e6, 0, 0, 0, 0])
    assert_array_equal(rescaled.outliers, plain.outliers)
    assert_allclose(rescaled.curves["min_distance"], plain.curves["min_distance"], rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d.assign(x3=1.5), {"rules": "fsda"}, "'x3' is constant"),
        (lambda d: d.assign(x3=d["x1"] - d["x2"]), {}, "'x3' is a linear function of 'x1', 'x2'"),
        (lambda d: d.head(4), {}, "at least 5 rows"),
        (lambda d: d, {"start": [0, 1, 2]}, "start is singular"),
        (lambda d: d, {"start_method": "lts"}, "is for regression"),
    ],
)
def test_errors_name_the_cause(change, options, message):
    with pytest.raises(fs.FissureError, match=message):
        fs.forward_search("~ .", change(normal(30, 3)), **options)


def test_the_banknotes_form_two_groups():
    result = fs.cluster_search(BANKNOTE, table("banknote.csv"))
    genuine, forged = result.groups
    assert genuine.max() < 100
    assert len(genuine) >= 95
    assert 85 <= np.count_nonzero(forged >= 100) >= len(forged) - 1
    assert "2 groups" in str(result)
    assert json.dumps(result.to_dict(), allow_nan=False)


def test_sixty_and_eighty():
    result = fs.cluster_search("~ y1 + y2", table("sixty_eighty.csv"), n_starts=24)
    assert [len(rows) for rows in result.groups] in ([79, 60], [80, 60])
    assert len(result.subsets(70)) == 2
    assert result.subsets(70)["n_searches"].sum() == 24


@pytest.mark.parametrize("decimals", [8, 0])
def test_one_population_has_no_groups(decimals):
    result = fs.cluster_search("~ .", normal(250, 3).round(decimals))
    assert ("rounding of 'x1', 'x2', 'x3'" in str(result)) == (decimals == 0)
    assert result.groups == ()
    assert "No groups" in str(result)
    assert result.summary().empty


def test_two_crossing_lines():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 300)
    y = np.where(np.arange(300) < 130, 2 * x, 20 - 2 * x) + rng.normal(0, 0.5, 300)
    found = fs.cluster_search("y ~ x", {"x": x, "y": y}, n_starts=40).summary()
    assert_allclose(found[["(Intercept)", "x"]], [[20, -2], [0, 2]], atol=0.3)


def test_searches_that_share_work_match_those_that_do_not():
    data = normal(2_000, 2)
    data.iloc[:700] += [12, -12]
    result = fs.cluster_search("~ .", data, n_starts=12, n_threads=2)
    assert any(part.follows is not None for part in result.record.searches.parts)
    for number, start in enumerate(result.starts):
        alone = fs.forward_search("~ .", data, start=start)
        assert_allclose(result.curves[number], alone.curves["min_distance"], rtol=1e-9)
        assert_array_equal(result.record.searches.subset(number, 1_500), alone.subset(1_500))
    assert (result.labels[:700] == 2).mean() > 0.99


def skewed(seed=0):
    Z = correlated(np.random.default_rng(seed), 400, 3)
    return pd.DataFrame({"a": np.exp(Z[:, 0] / 2), "b b": Z[:, 1] + 9, "c": (Z[:, 2] + 5) ** 2})


@pytest.mark.parametrize("family", ["box-cox", "yeo-johnson"])
def test_powers_maximise_the_likelihood(family):
    Y = skewed().to_numpy() - 2 * (family == "yeo-johnson")
    fit = fit_powers(Y, np.ones(3), family)
    slow = optimize.minimize(lambda p: -log_likelihood(Y, p, family), np.ones(3), method="Powell")
    assert fit.log_likelihood >= -slow.fun - 1e-6
    assert_allclose(fit.powers, slow.x, atol=0.02)
    single = stats.boxcox if family == "box-cox" else stats.yeojohnson
    alone = fit_powers(Y[:, :1], np.ones(1), family).powers[0]
    assert alone == pytest.approx(single(Y[:, 0])[1], abs=1e-4)


def test_powers_are_found_despite_outliers():
    data = skewed()
    data.loc[:11, "b b"] += 15
    result = fs.multivariate_fan_search("~ .", data)
    assert result.best_lambdas == {"a": 0, "b b": 1, "c": 0.5}
    assert list(result.outliers) == list(range(12))
    assert result.summary().loc["b b", "estimate_with_outliers"] < 0
    assert "Only the outliers reject" in " ".join(str(result).split())
    assert_array_equal(fs.forward_search(result.best_formula, data).outliers, result.outliers)
    clean_end = result.fan("a").loc[388]
    assert clean_end[-1] > clean_end[-0.5] > 2.58 > abs(clean_end[0])
    assert clean_end[0.5] < -2.58
    assert result.curves.loc[388, "likelihood_ratio"] < 11.3 < result.curves.iloc[-1, -1]
    assert json.dumps(result.to_dict(), allow_nan=False)


def test_box_cox_needs_positive_values():
    with pytest.raises(fs.DataError, match="'a' is -.*yeo-johnson"):
        fs.multivariate_fan_search("~ .", skewed() - 1)
