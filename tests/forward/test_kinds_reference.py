"""Multivariate, GLM and nonlinear searches against FSDA and R, and against the literature."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fissure as fs
from fissure.forward.core.records import Flag
from fissure.forward.multivariate.boxplot import bivariate_boxplot
from fissure.forward.multivariate.start import ellipse_distances, standardise
from tests.cases import case, table
from tests.forward.kinds import BANKNOTE, BEETLES, calcium_model
from tests.forward.regressions import floats, names_of, rows


def assert_close(actual, expected, rtol=1e-7):
    assert_allclose(actual, floats(expected), rtol=rtol, atol=1e-3 * rtol)


def assert_same_path(search, found):
    for m, entered, left in zip(*map(found["path"].get, ("m", "entered", "left")), strict=True):
        if m > found["compare_from_m"]:
            changes = search.record.trace.path.changes(m)
            assert [sorted(part) for part in changes] == [rows(entered), rows(left)]


def assert_same_curves(search, found, rtol):
    curves, since = found["curves"], found["compare_from_m"]
    steps = np.array(curves["m"])
    for name in curves.keys() - {"m"}:
        at = steps >= since + (name == "cook")  # which looks back a step
        if name != "coef":  # at an exact fit R's other curves are rounding error
            at &= search.record.trace.flags[steps - len(search.start)] != Flag.EXACT_FIT
        tables = {"coef": search.coefficients, "t": search.t_values}
        actual = tables[name]() if name in tables else search.curves[name]
        assert_close(actual.loc[steps[at]], floats(curves[name])[at], rtol)


def load_multivariate(name):
    found = case("forward", name)
    data = table(found["data"])
    if "rows" in found:
        data = data.iloc[found["rows"]["first"] - 1 : found["rows"]["last"]]
    return found, "~ " + " + ".join(found["model"]["columns"]), data


def load_glm(name):
    found = case("forward", name)
    model, data = found["model"], table(found["data"])
    terms = {f"term{j}": data.eval(term).astype(float) for j, term in enumerate(model["terms"])}
    response = "cbind(killed, total - killed)" if model["prior_weights"] else model["response"]
    options = {"model": fs.models.GLM(model["family"], model["link"]), "offset": model["offset"]}
    return found, f"{response} ~ {' + '.join(terms)}", data.assign(**terms), options


@pytest.mark.parametrize("name", names_of("multivariate"))
def test_multivariate_path_and_curves(name):
    found, formula, data = load_multivariate(name)
    start = None if found["start_is_default"] else rows(found["start"])
    search = fs.forward_search(formula, data, rules="fsda", start=start)
    assert list(search.start) == rows(found["start"])
    distances = ellipse_distances(standardise(search.record.trace.Y))
    assert_close(distances, found["bivariate_distance_sum"])
    assert_same_path(search, found)
    assert_same_curves(search, found, 1e-7)
    for snapshot in found["snapshots"]:
        assert_close(search.coefficients().loc[snapshot["m"]], snapshot["mean"])
        assert_close(search.residuals(snapshot["m"]), snapshot["distances"])
        assert_close(search.units(snapshot["m"])["scaled_distance"], snapshot["scaled_distances"])


@pytest.mark.parametrize("name", names_of("multivariate"))
def test_multivariate_verdict(name):
    found, formula, data = load_multivariate(name)
    expected = found["detection"]

    def run(**options):
        return fs.forward_search(formula, data, rules="fsda", start=rows(found["start"]), **options)

    search = run()
    verdict = search.verdict
    assert list(search.outliers) == rows(expected["outliers"])
    assert verdict.monitor_from == expected["init"]
    last_tried = len(data) if verdict.outcome == "unsupported" else verdict.stopping_size
    assert (verdict.first_signal, verdict.confirmed_signal, last_tried) == tuple(
        map(expected["steps"].get, ("first_signal_m", "confirmed_signal_m", "stopping_n"))
    )
    fit = search.record.fits["clean"]
    assert_close(fit.coefficients, expected["mean"])
    assert_close(search.covariance().to_numpy(), expected["cov"])
    refined = run(peak_refinement=True)
    assert list(refined.outliers) == rows(expected["outliers_with_peak_refinement"])
    assert list(run(bonferroni=0.99).outliers) == rows(expected["bonferroni_99"]["outliers"])


@pytest.mark.parametrize("name", names_of("random_starts"))
def test_random_starts(name):
    found, formula, data = load_multivariate(name)
    starts = [rows(search["start"]) for search in found["searches"]]
    result = fs.cluster_search(formula, data, starts=starts, rules="fsda")
    for number, (start, expected) in enumerate(zip(starts, found["searches"], strict=True)):
        # The v + 1 rows of a start are equally far from its mean. Where some must leave, rounding
        # error decides which in FSDA, so each way of breaking that tie is followed.
        second = set(result.record.searches.subset(number, len(start) + 1))
        curves = result.curves[[number]]
        if not second.issuperset(start):
            stayers = itertools.combinations(start, len(second & set(start)))
            seconds = [[*kept, *second - set(start)] for kept in stayers]
            curves = fs.cluster_search(formula, data, starts=seconds, min_size=len(data)).curves
        agree = np.isclose(curves.loc[found["m"]].T, expected["min_distance"], rtol=1e-7)
        assert agree.all(axis=1).any()


def test_bivariate_boxplots():
    for plot in case("forward", "bivariate_boxplots")["plots"]:
        points = table(plot["data"])[plot["columns"]].to_numpy(dtype=float)
        boxplot = bivariate_boxplot(points)
        assert_close(boxplot.centre, plot["centre"])
        for coefficient, outside in zip(plot["coefficients"], plot["outside"], strict=True):
            beyond = boxplot.magnifications(points) > 1 + coefficient
            assert list(np.flatnonzero(beyond)) == rows(outside)


@pytest.mark.parametrize("name", names_of("glm"))
def test_glm_path_and_curves(name):
    found, formula, data, options = load_glm(name)
    search = fs.forward_search(formula, data, rules="fsda", start=rows(found["start"]), **options)
    trace = search.record.trace
    assert list(trace.path.steps[trace.flags == Flag.SEPARATED]) == found["separated_m"]
    assert_same_path(search, found)
    assert_same_curves(search, found, 1e-5)
    for snapshot in found["snapshots"]:
        values = trace.row_values(snapshot["m"])
        assert_allclose(values["deviance_residual"], snapshot["deviance_residuals"], 1e-5, 1e-7)
        if "leverage" in snapshot:
            assert_close(values["leverage"], snapshot["leverage"], 1e-5)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_glm_start(link):
    found, formula, data, options = load_glm(f"bliss_{link}")
    search = fs.forward_search(formula, data, rules="fsda", **options)
    assert list(search.start) == rows(found["start"])


def test_nonlinear_path_and_curves():
    found = case("forward", "calcium_nonlinear")
    search = fs.forward_search(
        "cal ~ time", table("calcium.csv"), model=calcium_model(), rules="fsda"
    )
    assert list(search.start) == rows(found["start"])
    assert_same_path(search, found)
    assert_same_curves(search, found, 1e-5)
    for snapshot in found["snapshots"]:
        assert_allclose(search.residuals(snapshot["m"]), snapshot["scaled_residuals"], 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("link", "link_test", "last_in"),
    [("logit", 2.75, {0, 1}), ("probit", 2.52, {2, 3}), ("cloglog", 0.18, {4})],
)
def test_beetles_reject_every_link_but_the_complementary_log_log(link, link_test, last_in):
    model = fs.models.GLM("binomial", link)
    data = table("beetles.csv").replace({49.06: 49.09})  # as Atkinson and Riani print it
    search = fs.forward_search(BEETLES, data, model=model)
    tests = search.curves["link_test"]
    assert tests[8] == pytest.approx(link_test, abs=0.005)
    assert set(search.entry_order[-len(last_in) :]) == last_in
    assert abs(tests[6]) < 1.96
    assert (f"{link} link is rejected" in str(search)) == (link != "cloglog")
    if link == "cloglog":
        assert max(np.abs(search.residuals(m)).max() for m in range(3, 9)) < 2


@pytest.mark.parametrize("options", [{}, {"rules": "fsda"}, {"start_method": "boxplot"}])
def test_fifteen_forgeries_are_outliers(options):
    search = fs.forward_search(BANKNOTE, table("banknote.csv").iloc[100:], **options)
    expected = rows(case("forward", "banknote_forgeries")["detection"]["outliers"])
    assert len(expected) == 15
    assert list(search.outliers) == sorted(search.entry_order[85:]) == expected
    assert search.entry_order[84] == 24  # note 125, which is not declared


def test_a_search_from_genuine_notes_peaks_where_the_forgeries_begin():
    search = fs.forward_search(BANKNOTE, table("banknote.csv"), start=range(20), transform=False)
    assert min(m for m in range(21, 200) if search.subset(m).max() >= 100) == 97
    assert search.curves["min_distance"].loc[60:150].idxmax() == 98
    assert 69 in search.subset(102)
    assert 69 not in search.subset(101)
