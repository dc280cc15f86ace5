"""Small inputs that trip up tools of this kind, each with the right behaviour."""

import html
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import fissure as fs
from fissure import limits
from tests.oracles.rules import nodes_by_rules
from tests.views.databases import database

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
trees = pytest.mark.parametrize("engine", ["firm_tree", "model_tree"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def grow(engine):
    return getattr(fs, engine)


def with_response(rng, signal, **columns):
    return pd.DataFrame(columns).assign(y=signal + 0.3 * rng.normal(size=len(signal)))


# Data types and missing values


@trees
@pytest.mark.parametrize("lowest", [1, -1, np.iinfo(np.int64).min])
def test_every_form_of_a_gap_gives_the_same_tree(grow, rng, lowest):
    cells = [lowest, 2, 3, None] * 50
    y = np.tile([0.0, 4, 4, 9], 50) + rng.normal(size=200)
    forms = [
        pd.Series(cells, dtype="Int64"),
        pd.Series(cells, dtype=object),
        pd.Series([pd.NA if cell is None else cell for cell in cells], dtype=object),
        pd.Series([np.nan if cell is None else cell for cell in cells], dtype=object),
        pd.Series(cells, dtype=float),
    ]
    stops = [grow("y ~ x", {"y": y, "x": x}, types={"x": "ordinal"}).apply({"x": x}) for x in forms]
    assert all((other == stops[0]).all() for other in stops)
    assert stops[0][1] == stops[0][2]
    assert len(set(stops[0][:4])) == 3  # so the lowest value was not taken for missing


def test_lists_integers_and_floats_give_one_search(rng):
    x = rng.integers(100, size=50)
    y = 2 * x + rng.integers(-9, 10, size=50)
    forms = [
        {"x": x, "y": y},
        {"x": x.tolist(), "y": y.tolist()},
        {"x": x * 1.0, "y": y[:, np.newaxis] * 1.0},
        {"x": x[:, np.newaxis].tolist(), "y": y[:, np.newaxis].tolist()},
    ]
    first, *others = (fs.forward_search("y ~ x", data) for data in forms)
    assert all(other.curves.equals(first.curves) and str(other) == str(first) for other in others)


def test_searching_does_not_even_import_a_plotting_library():
    code = (
        "import sys, numpy as np, fissure as fs; x, y = np.random.default_rng(0).random((2, 50));"
        "str(fs.forward_search('y ~ x', {'x': x, 'y': y})); print('matplotlib' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_search_codes_text_and_counts_an_incomplete_row(rng):
    x = rng.normal(size=60)
    data = with_response(rng, x, x=x, site=list("abc") * 20).set_axis([f"r{i}" for i in range(60)])
    data.loc["r3", "x"], data.loc["r40", "y"] = np.nan, 50
    search = fs.forward_search("y ~ x + site", data)
    assert list(search.coefficients().columns) == ["(Intercept)", "x", "siteb", "sitec"]
    assert "missing x: 1" in str(search)
    assert sorted(search.units().index) == sorted(data.index.drop("r3"))
    assert (search.outliers.tolist(), search.outlier_labels.tolist()) == ([40], ["r40"])


def test_many_distinct_floats_are_numbers(rng):
    x = rng.normal(size=100_000)
    (variable,) = fs.firm_tree("y ~ x", with_response(rng, x > 0, x=x)).record.variables
    assert variable.kind == "numeric"
    assert 9 <= len(variable.cutpoints) < 255


@pytest.mark.parametrize("engine", ["firm_tree", "model_tree", "forward_search"])
def test_an_identifier_is_left_out_of_a_dot_and_refused_by_name(grow, rng):
    x = rng.normal(size=80)
    data = with_response(rng, x, x=x, key=[f"P{i}" for i in range(80)])
    assert "'key' was left out" in str(grow("y ~ .", data))
    with pytest.raises(fs.DataError, match="'key' has different text in every row"):
        grow("y ~ x + key", data)


# Names and labels


@trees
def test_names_and_labels_appear_unchanged(grow, rng, tmp_path):
    name, levels = "income, net (€)", np.array(["R & D", "sales", "sales"] * 50)
    data = with_response(rng, 3 * (levels == "sales"), **{name: levels})
    tree = grow(f"y ~ `{name}`", data)
    tree.report(tmp_path / "tree.html")
    page = (tmp_path / "tree.html").read_text(encoding="utf-8")
    assert "R &amp; D" in page
    texts = [str(tree), tree.summary()["rule"][0], " ".join(tree.rules()["rule"]), tree.to_sql()]
    if isinstance(tree, fs.FirmTree):
        elements = ElementTree.fromstring(tree.to_pmml()).iter()
        texts.append(" ".join(value for element in elements for value in element.attrib.values()))
    for text in (*texts, html.unescape(page)):
        assert name in text
        assert "R & D" in text


@trees
@pytest.mark.parametrize("kind", [fs.Nominal, fs.Ordinal])
def test_levels_are_listed_in_their_declared_order(grow, rng, kind):
    level = np.array(["high", "mid", "low"] * 60)
    data = with_response(rng, 3 * (level == "low"), level=level)
    tree = grow("y ~ level", data, types={"level": kind(["low", "mid", "high"])})
    assert "{mid, high}" in str(tree)
    assert "{mid, high}" in tree.summary()["rule"].iloc[-1]
    assert "high, mid" not in " ".join(tree.rules()["rule"])
    assert "'high', 'mid'" not in tree.to_sql()
    assert tree.nodes[0].split.groups in (None, (("low",), ("mid", "high")))


@trees
def test_a_line_break_in_a_label_does_not_break_the_printed_tree(grow, rng):
    data = with_response(rng, np.tile([0, 5], 50), g=["two\nlines", "b"] * 50)
    assert "g = two\\nlines (n = 50)" in str(grow("y ~ g", data))


@trees
def test_numerals_beside_a_floating_code_are_ordered_by_value(grow, rng):
    data = with_response(rng, np.tile([0, 0, 5, 5], 40), score=["1", "2", "10", "M"] * 40)
    tree = grow("y ~ score", data, types={"score": fs.Ordinal(floating="M")})
    assert tree.record.variables[0].levels == ("1", "2", "10")


def test_bins_sort_by_value_and_join_into_ranges(rng):
    x = np.tile([1.5, 2.5, 3.5, 9.5, 10.5, 11.5], 50)
    data = with_response(rng, np.tile([0, 5, 10, 10, 15, 20], 50), x=x)
    tree = fs.firm_tree("y ~ x", data, types={"x": fs.Numeric([2, 3, 4, 10, 11])})
    expected = ["x <= 2", "2 < x <= 3", "3 < x <= 10", "10 < x <= 11", "x > 11"]
    assert tree.summary()["rule"].tolist() == expected
    assert sorted(expected, key=str(tree).index) == expected


# Prediction


@pytest.mark.parametrize("options", [{}, {"model": "logistic"}], ids=["firm", "model"])
def test_new_rows_need_no_response(rng, options):
    x = np.tile([1.0, 2.0], 100)
    data = {"x": x, "y": np.where(rng.random(200) < np.where(x > 1, 0.9, 0.1), "yes", "no")}
    tree, new = (
        (fs.model_tree if options else fs.firm_tree)("y ~ x", data, **options),
        {"x": [1, 2, 1]},
    )
    assert tree.predict(new).tolist() == ["no", "yes", "no"]
    assert tree.apply(new).tolist() == [2, 3, 2]
    shares = [np.mean(data["y"][x == value] == "yes") for value in new["x"]]
    if not options:  # FIRM adds one case, shared as in the root, to each leaf's 100
        shares = (100 * np.array(shares) + np.mean(data["y"] == "yes")) / 101
    np.testing.assert_allclose(tree.predict_proba(new)[:, tree.classes.index("yes")], shares)


@trees
def test_leaf_ids_come_in_row_order_and_match_the_sizes(grow, rng):
    x = rng.integers(3, size=100)
    data = with_response(rng, 3 * x, x=x).set_axis(rng.permutation(100))
    tree = grow("y ~ x", data)
    stops = tree.apply(data)
    assert pd.Series(stops).value_counts().to_dict() == {leaf.id: leaf.n for leaf in tree.leaves}
    assert stops.tolist() == tree.apply({"x": [0, 1, 2]})[x].tolist()


def test_the_log_likelihood_of_new_rows_is_that_of_the_fitted_leaves(rng):
    x, z = rng.normal(size=(2, 250))
    data = with_response(rng, x * np.sign(z), x=x, z=z)
    training, new = data.head(200), data.tail(50)
    tree = fs.model_tree("y ~ x | z", training)
    errors = training["y"] - tree.predict(training)
    spread = (errors**2).groupby(tree.apply(training)).mean() ** 0.5
    expected = stats.norm.logpdf(new["y"], tree.predict(new), spread[tree.apply(new)]).sum()
    assert tree.log_likelihood(new) == pytest.approx(expected)


# Rules


@trees
def test_two_cuts_of_age_join_into_one_interval(grow, rng):
    age = np.tile([20, 30, 40, 50, 60, 70, np.nan], 60)
    data = with_response(rng, np.tile([0, 0, 4, 4, 9, 9, 9], 60), age=age)
    tree = grow("y ~ age", data, **({"max_children": 2} if grow is fs.firm_tree else {}))
    rules = tree.rules()
    assert sum(node.split is not None for node in tree.nodes) == 2
    assert rules.loc[rules["is_leaf"], "node"].tolist() == [leaf.id for leaf in tree.leaves]
    assert any(re.match(r"30 < age <= 50\b", rule) for rule in rules["rule"])
    assert all(len(conditions) == 1 for conditions in rules["conditions"])
    assert nodes_by_rules(rules, data) == tree.apply(data).tolist()


@trees
def test_an_ordinal_rule_lists_labels(grow, rng):
    state = pd.Categorical(["poor", "fair", "good"] * 50, ["poor", "fair", "good"], ordered=True)
    tree = grow("y ~ state", with_response(rng, 3 * (state == "good"), state=state))
    assert any("state in {poor, fair}" in rule for rule in tree.rules()["rule"])
    assert "<" not in tree.to_sql()


@trees
def test_tiny_thresholds_stay_apart_and_export_exactly(grow, rng):
    values = [1.23456789012e-7, 1.23456789013e-7, 3.4e-7, 5e-7]
    data = with_response(rng, np.tile([0, 4, 9, 15], 50), x=np.tile(values, 50))
    tree = grow("y ~ x", data)
    conditions = [condition for rule in tree.rules()["conditions"] for condition in rule]
    cuts = sorted({condition["up_to"] for condition in conditions if "up_to" in condition})
    assert np.searchsorted(cuts, values).tolist() == [0, 1, 2, 3]
    assert len(set(re.findall(r"<= (\S+)", tree.to_text(digits=2)))) == 3
    assert repr(cuts[0]) in " ".join(tree.rules()["rule"])
    near = pd.DataFrame({"x": [*cuts, *np.nextafter(cuts, 1)]})
    with database("duckdb") as sql:
        sql.store(near)
        assert sql.values(tree.to_sql()) == tree.apply(near).tolist()


# Unexplained stops and degenerate data


def test_a_root_that_is_too_small_names_the_option():
    data = {"x": list("aaaaabbbbb"), "y": list("pppppqqqqq")}
    assert re.search(r"min_node_size\W+20", str(fs.firm_tree("y ~ x", data, rules="firm")))
    tree = fs.firm_tree("y ~ x", data, rules="firm", min_node_size=2)
    assert [leaf.stop_reason for leaf in tree.leaves] == ["pure", "pure"]


@trees
def test_every_leaf_gives_its_reason(grow, rng):
    a, b = rng.normal(size=(2, 400))
    tree = grow("y ~ a + b", with_response(rng, a + b, a=a, b=b), max_depth=2)
    assert len(tree.leaves) > 3
    assert all(leaf.stop_reason for leaf in tree.leaves)


def test_poisson_leaves_equal_direct_fits_with_offset_and_weights(rng):
    x, z, time = rng.normal(size=400), rng.normal(size=400), rng.uniform(1, 5, 400)
    y = rng.poisson(time * np.exp(0.5 * x * np.sign(z)))
    data = pd.DataFrame({"y": y, "x": x, "z": z, "time": time, "w": rng.integers(1, 4, 400)})
    tree = fs.model_tree("y ~ x | z", data, model="poisson", offset="log(time)", weights="w")
    assert len(tree.leaves) > 1
    for leaf, rows in data.groupby(tree.apply(data)):
        options = {"exposure": rows["time"], "freq_weights": rows["w"]}
        direct = sm.GLM(rows["y"], sm.add_constant(rows["x"]), sm.families.Poisson(), **options)
        assert [*tree.node(leaf).coefficients.values()] == pytest.approx([*direct.fit().params])


def test_a_root_that_cannot_be_fitted_is_an_error(rng):
    def failing(*arguments):
        raise ArithmeticError("no convergence")

    data = {"y": rng.integers(-1, 5, 100), "z": rng.normal(size=100)}
    with pytest.raises(fs.DataError, match="'y'.*-1"):
        fs.model_tree("y ~ z", data, model="poisson")
    with pytest.raises(fs.FitError, match="no convergence"):
        fs.model_tree("y ~ z", data, model=fs.models.Custom(failing))


@pytest.mark.parametrize(
    ("answered", "lost"), [({"A_vs_B", "A_vs_C", "B_vs_C"}, "D"), ({"A_vs_B", "C_vs_D"}, "C")]
)
def test_objects_that_are_never_compared_are_named(rng, answered, lost):
    pairs = ["A_vs_B", "A_vs_C", "B_vs_C", "A_vs_D", "B_vs_D", "C_vs_D"]
    data = {pair: rng.choice([1, -1] if pair in answered else [np.nan], 80) for pair in pairs}
    with pytest.raises(fs.FissureError, match=rf"\b{lost}\b"):
        fs.model_tree("cbind(A_vs_B:C_vs_D) ~ z", data | {"z": range(80)}, model="bradley_terry")


# Reporting


def test_one_table_holds_each_leafs_rule_size_and_coefficients(rng):
    x = rng.uniform(-3, 3, 400)
    table = fs.model_tree("y ~ x | x", with_response(rng, abs(x), x=x)).summary()
    assert {"rule", "n", "term", "estimate", "std_error"} <= set(table.columns)
    assert table["term"].tolist() == ["(Intercept)", "x"] * 2
    assert table["estimate"][1::2].tolist() == pytest.approx([-1, 1], abs=0.1)


def test_a_treatment_effect_comes_as_an_odds_ratio_with_a_caveat(rng):
    treatment, age = rng.integers(2, size=800), rng.integers(20, 80, 800)
    y = rng.random(800) < np.where((age > 50) & (treatment == 1), 0.85, 0.3)
    data = pd.DataFrame({"y": y, "treatment": treatment, "age": age})
    tree = fs.model_tree("y ~ treatment | age", data, model="logistic")
    effects = tree.summary().query("term == 'treatment'")
    np.testing.assert_allclose(effects["odds_ratio"], np.exp(effects["estimate"]))
    assert (effects["lower"] > 0).tolist() == [False, True]
    assert re.search(r"allow\s+for\s+the\s+search", str(tree))
    without, given = (tree.predict_proba(data.assign(treatment=t))[:, 1] for t in (0, 1))
    assert (given - without)[age > 55].min() > 0.4


@trees
def test_importance_ranks_the_cause_first_and_gives_a_constant_nothing(grow, rng):
    a, b = rng.normal(size=(2, 300))
    tree = grow("y ~ .", with_response(rng, a, b=b, c=np.ones(300), a=a))
    importance = tree.importance().set_index("variable")["importance"]
    assert (importance.index[0], importance["c"]) == ("a", 0)


@trees
def test_printing_is_repeatable_and_fits_nothing(grow, rng, monkeypatch):
    x = np.tile([0, 1], 50)
    tree = grow("y ~ x", {"x": x, "y": x * (5 + rng.normal(size=100))})  # one leaf is constant
    monkeypatch.delattr(fs.models.Linear, "fit")
    monkeypatch.setattr(tree, "_training", None)
    assert str(tree) == str(tree) == repr(tree)


@trees
def test_a_lone_root_does_everything(grow, tmp_path):
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(20, 2)), columns=["y", "x"])
    tree = grow("y ~ x", data)
    tree.save(tmp_path / "tree.json")
    assert str(fs.load(tmp_path / "tree.json")) == str(tree)
    assert (tree.rules()["rule"].tolist(), tree.to_sql()) == (["all"], "1")
    assert len(tree.summary()) == len(tree.coefficients()) == 1
    assert tree.predict(data) == pytest.approx(np.full(20, data["y"].mean()))
    assert tree.plot().axes


# Controls


def test_a_cap_on_children_goes_on_merging_the_most_similar(rng):
    means = dict(zip("abcdefgh", [0, 1, 2, 20, 21, 22, 40, 41], strict=True))
    data = with_response(rng, np.tile(list(means.values()), 40), g=list(means) * 40)
    assert len(fs.firm_tree("y ~ g", data).nodes[0].children) == 8
    groups = fs.firm_tree("y ~ g", data, max_children=3).nodes[0].split.groups
    assert sorted(map("".join, groups)) == ["abc", "def", "gh"]


@trees
def test_a_share_acts_as_its_count_and_is_never_read_as_one(grow, rng):
    x = rng.integers(40, size=400)
    data = with_response(rng, x, x=x)
    by_share, by_count = (
        grow("y ~ x", data, min_child_share=0.05),
        grow("y ~ x", data, min_child_size=20),
    )
    assert by_share.apply(data).tolist() == by_count.apply(data).tolist()
    assert 20 <= min(leaf.n for leaf in by_share.leaves) < 40
    with pytest.raises(fs.OptionError, match="min_child_share"):
        grow("y ~ x", data, min_child_size=0.05)


# Reproducibility


def test_a_recorded_start_replays_the_search(rng):
    x = rng.normal(size=100)
    data = with_response(rng, x, x=x)
    search = fs.forward_search("y ~ x", data, seed=7, n_subsets=5, refine_start=False)
    replay = fs.forward_search("y ~ x", data, start=search.start)
    assert search.seed == 7
    assert replay.entry_order.tolist() == search.entry_order.tolist()
    assert replay.curves.equals(search.curves)


# Limits


@trees
def test_too_many_levels_are_refused(grow, rng):
    data = {"g": np.arange(20_002) // 2, "y": rng.normal(size=20_002)}
    with pytest.raises(fs.LimitError, match="'g' has 10,001 levels, and the limit is 10,000"):
        grow("y ~ g", data, types={"g": "nominal"})


@pytest.mark.parametrize(("engine", "rest"), [("model_tree", "| y2"), ("forward_search", "")])
def test_too_many_design_columns_are_refused(grow, rng, rest):
    data = {"g": np.arange(2400) // 2, "y": rng.normal(size=2400), "y2": np.arange(2400)}
    with pytest.raises(fs.LimitError, match="design columns, and the limit is 1,000"):
        grow(f"y ~ C(g) {rest}", data)


@trees
def test_a_tree_that_grows_too_deep_is_refused(grow, rng, monkeypatch):
    monkeypatch.setattr(limits, "TREE_DEPTH", limits.TREE_DEPTH._replace(most=1))
    a, b = rng.normal(size=(2, 2000))
    with pytest.raises(fs.LimitError, match="levels of depth, and the limit is 1"):
        grow("y ~ a + b", with_response(rng, a + b, a=a, b=b))
