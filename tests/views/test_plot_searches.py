"""The forward plots."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.lines import Line2D

import fissure as fs
from fissure.views.plots.style import RED
from tests.cases import ROOT
from tests.views.extents import assert_legible
from tests.views.made_trees import AWKWARD

SHARED_KINDS = ("overview", "statistic", "residuals", "coefficients", "fit", "scatter")


def read(name):
    return pd.read_csv(ROOT / "data" / f"{name}.csv")


def row_curves(figure):
    lines = (line for line in figure.findobj(Line2D) if (line.get_gid() or "").startswith("unit-"))
    return {int(line.get_gid()[5:]): line for line in lines}


def awkward_table(n_rows, n_outliers):
    """Return long and non-Latin names and labels. The first rows are the outliers."""
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(n_rows, 5)) * [1, 1e-4, 1e6, 1, 1], columns=AWKWARD[:5])
    data[AWKWARD[4]] += data[AWKWARD[0]] + 20 + 12 * (np.arange(n_rows) < n_outliers)
    data.index = [f"{AWKWARD[row % 9]} {row}" for row in range(n_rows)]
    return data


REGRESSION = f"`{AWKWARD[4]}` ~ ."


@pytest.fixture(scope="module")
def regression():
    return fs.forward_search(REGRESSION, awkward_table(120, 25))


@pytest.fixture(scope="module")
def multivariate():
    return fs.forward_search("~ .", awkward_table(120, 6))


@pytest.mark.parametrize("kind", [*SHARED_KINDS, "t", "leverage", "cook"])
def test_a_regressions_plots_are_legible(regression, kind):
    assert "25 of 120 rows" in assert_legible(regression.plot(kind))


@pytest.mark.parametrize("kind", SHARED_KINDS)
def test_multivariate_plots_are_legible(multivariate, kind):
    assert "6 of 120 rows" in assert_legible(multivariate.plot(kind))


def test_each_row_has_its_curve_and_the_outliers_are_red_and_labelled():
    search = fs.forward_search("length ~ age", read("mandible"), spread="constant")
    figure = search.plot("residuals", highlight=[7])
    curves = row_curves(figure)
    assert len(curves) == 167
    assert {row for row in curves if curves[row].get_color() == RED} == set(search.outliers)
    steps, values = curves[7].get_data()
    np.testing.assert_allclose(values[::20], [search.residuals(m)[7] for m in steps[::20]])
    labels = {label.get_text() for label in figure.axes[0].texts}
    assert labels == {"7", *map(str, search.outliers)}


def test_multivariate_curves_are_the_scaled_distances(multivariate):
    curves = row_curves(multivariate.plot("residuals"))
    trace = multivariate.record.trace
    assert (trace.path.moves < 0).any()  # some rows leave, and enter again
    expected = np.array([trace.row_values(m)["scaled_distance"] for m in curves[0].get_xdata()])
    for row, curve in curves.items():
        np.testing.assert_allclose(curve.get_ydata(), expected[:, row], rtol=1e-8)


def test_the_statistic_is_drawn_with_its_signal(regression):
    signal = regression.record.trace.verdict.first_signal
    for normal in (False, True):
        figure = regression.plot("statistic", normal=normal)
        assert f"signal at m = {signal}" in assert_legible(figure)
    dot = next(
        line for line in regression.plot("statistic").axes[0].lines if line.get_marker() == "o"
    )
    height = regression.curves.loc[signal, "min_deletion_residual"]
    assert dot.get_xydata().tolist() == [[signal, height]]


def test_many_rows_become_bands_and_the_extreme_curves():
    search = fs.forward_search(REGRESSION, awkward_table(4000, 10))
    figure = search.plot()
    assert "98% of the clean rows" in assert_legible(figure)
    assert set(range(10)) <= set(row_curves(figure))
    assert len(row_curves(figure)) < 50
    assert max(len(line.get_xdata()) for line in figure.findobj(Line2D)) < 600
    assert "Of 4,000 rows" in assert_legible(search.plot("scatter"))


@pytest.mark.parametrize(
    ("formula", "y"),
    [
        ("y ~ x", [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 40]),
        ("y ~ x", [1, 3, 2, 5]),
        ("y ~ 1", [1, 3, 2, 5, 4, 4, 2, 6, 3, 3, 1, 30]),
        ("~ y", [1, 3, 2, 5, 4, 4.5, 2.5, 6, 3.5, 3.2, 1.2, 30]),
    ],
    ids=["exact fit", "four rows", "no regressor", "one variable"],
)
def test_degenerate_searches_are_drawn_and_reported(tmp_path, formula, y):
    search = fs.forward_search(formula, {"x": np.arange(1.0, len(y) + 1), "y": y})
    for kind in ("overview", "scatter"):
        assert f"{len(y)} rows" in assert_legible(search.plot(kind))
    search.report(tmp_path / "search.html")
    assert not re.search(r"\b(nan|inf)\b", (tmp_path / "search.html").read_text("utf-8"))


def test_a_fan_has_a_named_curve_for_each_power():
    fan = fs.fan_search("cycles ~ len + amp + load", read("wool"))
    figure = fan.plot()
    assert "λ = −0.5" in assert_legible(figure)
    for line, power in zip(figure.axes[0].lines, fan.curves, strict=False):
        np.testing.assert_array_equal(line.get_ydata(), fan.curves[power])
    bold = [label.get_text() for label in figure.axes[0].texts if label.get_weight() == "bold"]
    assert bold == ["λ = 0"]
    many = fs.fan_search("cycles ~ len + amp + load", read("wool"), lambdas=np.arange(-15, 16) / 10)
    assert "more curves" in assert_legible(many.plot())


@pytest.mark.parametrize("method", ["added_variable_search", "selection_search"])
def test_searches_by_term_and_by_model_are_legible(method):
    result = getattr(fs, method)(REGRESSION, awkward_table(60, 3))
    assert "99% band" in assert_legible(result.plot())


def test_links_are_drawn_side_by_side_on_shared_axes(regression):
    searches = {
        link: fs.forward_search(
            "cbind(killed, survived) ~ log(dose)",
            read("beetles"),
            model=fs.models.GLM("binomial", link),
        )
        for link in ("logit", "probit", "cloglog")
    }
    figure = fs.plot_links(searches)
    assert "cloglog" in assert_legible(figure)
    assert len({axes.get_ylim() for axes in figure.axes}) == 2
    for axes, search in zip(figure.axes[3:], searches.values(), strict=True):
        np.testing.assert_array_equal(axes.lines[0].get_ydata(), search.curves["link_test"])
    assert "95% band" in assert_legible(searches["logit"].plot("link"))
    with pytest.raises(fs.OptionError, match="no link to test"):
        fs.plot_links({"identity": regression})
    with pytest.raises(fs.OptionError, match="Give a dict"):
        fs.plot_links(list(searches.values()))


def test_random_starts_mark_each_groups_peak(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(140, 2)) + 9 * (np.arange(140) < 60)[:, np.newaxis]
    result = fs.cluster_search("~ .", pd.DataFrame(values, columns=AWKWARD[:2]), n_starts=40)
    figure = result.plot()
    assert "group 1: 80 rows group 2: 60 rows" in assert_legible(figure)
    marked = [line.get_xdata()[0] for line in figure.axes[0].lines if line.get_marker() != "None"]
    assert marked == [80, 60]
    assert "2 groups in 140 rows" in assert_legible(result.plot("scatter"))
    result.report(tmp_path / "groups.html")
    assert "2 groups, of 80 and 60 rows" in (tmp_path / "groups.html").read_text("utf-8")


def test_each_variable_has_a_fan(tmp_path):
    values = np.exp(np.random.default_rng(0).normal(size=(70, 3)))
    result = fs.multivariate_fan_search("~ .", pd.DataFrame(values, columns=AWKWARD[:3]))
    assert assert_legible(result.plot()).count("λ = −0.5") == 3
    assert "Estimates of λ" in assert_legible(result.plot("estimates"))
    result.report(tmp_path / "powers.html")
    assert "Transform to" in (tmp_path / "powers.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "fan"}, "kind is 'fan'"),
        ({"kind": "t"}, "has no 't' plot"),
        ({"highlight": ["nobody"]}, "'nobody', which labels no row"),
        ({"kind": "scatter", "columns": ["x"]}, "is 'x'"),
        ({"kind": "coefficients", "terms": []}, "terms is empty"),
        ({"normal": True}, "no option 'normal'"),
    ],
)
def test_a_wrong_option_is_named(multivariate, options, message):
    with pytest.raises(fs.OptionError, match=message):
        multivariate.plot(**options)
