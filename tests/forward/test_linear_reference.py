"""Regression searches against FSDA, and against what the literature says of the mandible data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fissure as fs
from fissure.distributions.envelopes import MultivariateNull, RegressionNull
from tests.cases import case, table
from tests.forward.regressions import floats, load, names_of, rows

LOG_QUADRATIC = "log(length) ~ age + I(age**2)"


def assert_close(actual, expected):
    assert_allclose(actual, floats(expected), rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("name", names_of("regression"))
def test_path_and_curves(name):
    found, formula, data = load(name)
    search = fs.forward_search(formula, data, rules="fsda", start=rows(found["start"]))
    trace, since = search.record.trace, found["compare_from_m"]
    for m, entered, left in zip(*map(found["path"].get, ("m", "entered", "left")), strict=True):
        if m > since:
            assert [list(part) for part in trace.path.changes(m)] == [rows(entered), rows(left)]
    curves = found["curves"]
    at = np.flatnonzero(np.array(curves["m"]) > since)
    steps = np.array(curves["m"])[at]
    for curve in curves.keys() - {"m", "coef", "t", "modified_cook"}:
        assert_close(search.curves.loc[steps, curve], floats(curves[curve])[at])
    if "snapshots" not in found:
        return
    assert_close(search.coefficients().loc[steps], floats(curves["coef"])[at])
    assert_close(search.t_values().loc[steps], floats(curves["t"])[at])
    entry_steps, _, distances = trace.modified_cook()
    for m, index in zip(steps, at, strict=True):
        expected = curves["modified_cook"][index]
        assert_close(distances[entry_steps == m][: len(expected)], expected)
    for snapshot in found["snapshots"]:
        assert_close(search.residuals(snapshot["m"]), snapshot["scaled_residuals"])
        assert_close(search.units(snapshot["m"])["leverage"], snapshot["leverage"])


@pytest.mark.parametrize("name", names_of("regression"))
def test_verdict(name):
    found, formula, data = load(name)
    expected = found["detection"]

    def run(**options):
        return fs.forward_search(formula, data, rules="fsda", start=rows(found["start"]), **options)

    search = run()
    verdict, steps = search.verdict, expected.get("steps") or {}
    assert list(search.outliers) == rows(expected["outliers"])
    assert verdict.monitor_from == expected["init"]
    assert (verdict.first_signal, verdict.confirmed_signal, verdict.stopping_size) == tuple(
        map(steps.get, ("first_signal_m", "confirmed_signal_m", "stopping_n"))
    )
    assert_close(search.summary().query("fit == 'clean'")["estimate"], expected["coef"])
    assert_close(np.sqrt(search.curves["s2"][len(data) - len(search.outliers)]), expected["scale"])
    refined = run(peak_refinement=True)
    assert list(refined.outliers) == rows(expected["outliers_with_peak_refinement"])
    bounded = run(bonferroni=0.99, monitor_from=expected["bonferroni_99"]["init"])
    assert list(bounded.outliers) == rows(expected["bonferroni_99"]["outliers"])


@pytest.mark.parametrize("name", ["forbes", "stackloss"])
@pytest.mark.parametrize("method", ["lms", "lts"])
def test_start_from_all_subsets(name, method):
    found, formula, data = load(name)
    search = fs.forward_search(formula, data, rules="fsda", n_subsets="all", start_method=method)
    assert list(search.start) == rows(found["exhaustive_start"][f"{method}_subset"])


def assert_searches_match(result, searches, labels, statistic):
    for label, expected in zip(labels, searches, strict=True):
        steps = np.array(expected["m"])
        at = steps >= expected["compare_from_m"]
        assert_close(result.curves.loc[steps[at], label], floats(expected[statistic])[at])
        for m, entered in zip(steps, expected["entered"], strict=True):
            if m > expected["compare_from_m"] and entered is not None:
                new = np.setdiff1d(result.subset(label, m), result.subset(label, m - 1))
                # After a fan's first search, FSDA's list keeps entries left from the one before.
                assert set(new) <= set(rows(entered))


@pytest.mark.parametrize("name", names_of("added_t"))
def test_added_variable_curves(name):
    found, formula, data = load(name)
    terms = fs.forward_search(formula, data).coefficients().columns[1:]
    starts = {t: rows(search["start"]) for t, search in zip(terms, found["searches"], strict=True)}
    result = fs.added_variable_search(formula, data, rules="fsda", start=starts)
    assert_searches_match(result, found["searches"], terms, "t")


@pytest.mark.parametrize("name", names_of("fan"))
def test_fan_curves_and_choice(name):
    found, formula, data = load(name)
    starts = {search["lam"]: rows(search["start"]) for search in found["searches"]}
    fan = fs.fan_search(
        formula, data, family=found["family"], lambdas=list(starts), rules="fsda", start=starts
    )
    assert_searches_match(fan, found["searches"], starts, "score")
    expected, summary = found["automatic"], fan.summary()
    assert fan.best_lambda == expected["best_lambda"]
    assert list(summary["n_agreeing"]) == expected["m_agree"]
    assert list(summary["n_clean"]) == expected["h"]
    assert_close(summary["bic"], expected["bic"])


@pytest.mark.parametrize("name", names_of("envelope"))
def test_envelopes(name):
    found = case("forward", name)
    for expected in found["tables"]:
        null = RegressionNull(expected["p"]) if "p" in expected else MultivariateNull(expected["v"])
        m, n = np.array(expected["m"]), expected["n"]
        quantiles = np.column_stack([null.quantiles(level, m, n) for level in found["levels"]])
        assert_close(quantiles, expected["quantiles"])


@pytest.mark.parametrize("rules", ["calibrated", "fsda"])
def test_mandible_order_and_verdict_from_any_start(rules):
    data = table("mandible.csv")
    for seed in range(30):
        search = fs.forward_search("length ~ age", data, rules=rules, seed=seed, spread="constant")
        assert list(search.entry_order[::-1][:5]) == rows([165, 166, 149, 146, 167])
        assert list(search.outliers) == rows([165, 166])


def test_mandible_added_t_values():
    data = table("mandible.csv")
    linear = fs.added_variable_search("length ~ age", data)
    quadratic = fs.added_variable_search(LOG_QUADRATIC, data)
    assert linear.curves.loc[167].round(2).tolist() == [35.90]
    assert quadratic.curves.loc[167].round(2).tolist() == [18.08, -12.55]
    for order in quadratic.entry_order.values():
        assert set(rows([164, 165, 166, 167])) <= set(order[-7:])


def test_mandible_residuals_under_the_log_quadratic():
    residuals = fs.forward_search(
        LOG_QUADRATIC, table("mandible.csv"), spread="constant"
    ).residuals(167)
    assert list(np.argsort(residuals)[:5]) == rows([149, 7, 1, 145, 146])
    assert np.count_nonzero(residuals[163:] > 0) == 2
