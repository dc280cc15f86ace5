"""The leaf panels of grown trees, and the picture of a model tree's test."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.lines import Line2D

import fissure as fs
from fissure.views.plots.style import BLUE, MUTED
from fissure.views.plots.trees.survival_panels import kaplan_meier
from tests.cases import ROOT
from tests.views.extents import assert_inside_cards, assert_legible


def read(name):
    return pd.read_csv(ROOT / "data" / f"{name}.csv")


def marks(figure, colour):
    return [line for line in figure.findobj(Line2D) if line.get_color() == colour]


@pytest.fixture(scope="module")
def journals():
    return fs.model_tree("log_subs ~ log_citeprice | age + society", read("journals"))


@pytest.mark.parametrize(
    ("table", "formula", "model", "words"),
    [
        ("cps1985", "log(wage) ~ gender + education | experience", "linear", "female male"),
        ("cps1985", "log(wage) ~ poly(experience, 2) | union", "linear", "fitted rows"),
        ("cps1985", "wage ~ 1 | occupation", "linear", "middle half"),
        ("cps1985", "union ~ education | gender", "logistic", "share with union = yes"),
        ("titanic", "Survived ~ Treatment | Class", "logistic", "Normal Preferential"),
        ("cps1985", "sector ~ education | gender", "multinomial", "share of sector"),
        ("gbsg2", "Surv(time, cens) ~ horTh | progrec", "weibull", "horTh = yes"),
        ("gbsg2", "Surv(time, cens) ~ pnodes | progrec", "cox", "Kaplan-Meier"),
        ("topmodel2007", "cbind(Barbara_vs_Anni:Anni_vs_Hana) ~ 1 | age", "bradley_terry", "Hana"),
        ("spisa", "cbind(item01:item20) ~ 1 | gender", "rasch", "difficulty"),
        (
            "verbal_aggression",
            "cbind(S1WantCurse:S1DoShout) ~ 1 | gender",
            "partial_credit",
            "ld 2",
        ),
        ("banknote", "cbind(length:right) ~ 1 | status", "multivariate_normal", "length left"),
    ],
)
def test_each_model_has_its_panels_and_a_loaded_tree_still_draws(
    tmp_path, table, formula, model, words
):
    tree = fs.model_tree(formula, read(table), model=model, max_depth=1)
    assert words in assert_legible(tree.plot())
    tree.save(tmp_path / "tree.json")
    text = assert_legible(fs.load(tmp_path / "tree.json").plot(orientation="horizontal"))
    assert all(f"n = {leaf.n:,}" in text for leaf in tree.leaves)


def test_a_model_that_cannot_predict_shows_a_coefficient():
    def least_squares(y, X, weights, offset, start):
        coefficients = np.linalg.lstsq(X, y)[0]
        errors = y - X @ coefficients
        scores = X * errors[:, np.newaxis]
        return SimpleNamespace(coefficients=coefficients, objective=errors @ errors, scores=scores)

    model = fs.models.Custom(least_squares)
    tree = fs.model_tree("log_subs ~ log_citeprice | age", read("journals"), model=model)
    assert "estimate from all cases" in assert_legible(tree.plot())


def test_a_panel_has_a_dot_for_each_row_and_the_leafs_own_line(journals):
    figure = journals.plot()
    dots = [line for line in marks(figure, MUTED) if line.get_alpha()]
    lines = [line for line in marks(figure, BLUE) if len(line.get_xdata()) > 2]
    for leaf, seen, fitted in zip(journals.leaves, dots, lines, strict=True):
        assert len(seen.get_xdata()) == leaf.n
        on_sheet = np.polyfit(seen.get_xdata(), seen.get_ydata(), 1)
        np.testing.assert_allclose(fitted.get_ydata(), np.polyval(on_sheet, fitted.get_xdata()))


def test_without_rows_no_dot_is_one_row(journals):
    figure = journals.plot(rows=False)
    assert "mean of neighbouring rows" in assert_legible(figure)
    assert max(len(line.get_xdata()) for line in marks(figure, MUTED)) <= 8


def test_the_process_peaks_at_the_statistic_and_crosses_its_boundary(journals):
    figure = journals.plot("process")
    assert "split at 18" in assert_legible(figure)
    curve, boundary = figure.axes[0].lines[:2]
    assert curve.get_ydata().max() == pytest.approx(journals.node(1).tests["age"].statistic)
    assert curve.get_ydata().max() > boundary.get_ydata()[0]
    by_level = journals.plot("process", node=3, variable="society")
    assert "no yes" in assert_legible(by_level)
    total = sum(bar.get_width() for bar in by_level.axes[0].patches)
    assert total == pytest.approx(journals.node(3).tests["society"].statistic)


def test_pictures_that_cannot_be_drawn_say_why(journals, tmp_path):
    journals.save(tmp_path / "tree.json")
    with pytest.raises(fs.OptionError, match="needs the training rows"):
        fs.load(tmp_path / "tree.json").plot("process")
    with pytest.raises(fs.OptionError, match="no test of 'price'"):
        journals.plot("process", variable="price")
    with pytest.raises(fs.OptionError, match="regressor is 'age'"):
        journals.plot(regressor="age")


@pytest.mark.parametrize("orientation", ["vertical", "horizontal"])
def test_names_of_thirty_characters_wrap_and_stay_inside_their_cards(orientation):
    rng = np.random.default_rng(1)
    levels = [f"{'W' * 12} level of type {at:03}" for at in range(12)]
    y, x, group = (name * 30 for name in "YXG")
    codes = rng.integers(12, size=900)
    data = pd.DataFrame({x: rng.normal(size=900), group: np.array(levels)[codes]})
    data[y] = data[x] * (codes % 3) + rng.normal(size=900)
    for tree in fs.model_tree(f"{y} ~ {x} | {group}", data), fs.firm_tree(f"{y} ~ .", data):
        figure = tree.plot(orientation=orientation, depth=2)
        assert "…" not in assert_legible(figure)
        assert_inside_cards(figure)
    assert_legible(fs.model_tree(f"{y} ~ {x} | {group}", data).plot("process"))
    assert_legible(fs.model_tree(f"{y} ~ {group} | {x}", data).plot(orientation=orientation))


@pytest.mark.parametrize(
    ("grow", "formula"), [("firm_tree", "y ~ x + z"), ("model_tree", "y ~ x | z")]
)
def test_a_lone_root_is_drawn_and_reported(tmp_path, grow, formula):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=list("xyz"))
    tree = getattr(fs, grow)(formula, data)
    assert len(tree.nodes) == 1
    assert "n = 20" in assert_legible(tree.plot())
    tree.report(tmp_path / "tree.html")
    assert "The 20 cases were not divided" in (tmp_path / "tree.html").read_text("utf-8")


def test_the_kaplan_meier_curve_is_the_product_limit():
    times, events = np.array([1.0, 2, 2, 3, 4]), np.array([1.0, 1, 0, 1, 0])
    curve = kaplan_meier(times, events, np.ones(5), np.array([0.5, 1, 2.5, 3, 4, 5]))
    np.testing.assert_allclose(curve, [1, 0.8, 0.6, 0.3, 0.3, np.nan])
