"""The origin and unit of a regressor change no tree, outlier, diagnosis or prediction."""

import sqlite3

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from tests.models import simulate

N_ROWS = 400
# As a Unix time that spans minutes, and a tiny quantity far from zero.
UNITS = {"x1": (1.7e9, 100.0), "x2": (-3e-4, 1e-9)}
YEARS = "year + I(year**2) + I(year**3)"


def table(name):
    rng = np.random.default_rng(3)
    z = rng.random(N_ROWS)
    rows = simulate.table(name, rng, np.where(z > 0.5, 0.9, -0.9)).assign(z=z)
    return rows.assign(x1=np.round(rows.x1, 2), x2=np.round(rows.x2, 2))


def moved(rows):
    return rows.assign(**{x: origin + unit * rows[x] for x, (origin, unit) in UNITS.items()})


def predictions(tree, rows):
    """Cox's risk has no origin, so its curves are compared."""
    if "risk" in tree.prediction_kinds:
        return tree.predict(rows, kind="survival", at=[0.5, 1])
    return tree.predict(rows, kind="proba" if tree.classes else None)


def assert_same_trees(tree, rows, other, other_rows):
    assert len(tree.leaves) > 1
    np.testing.assert_array_equal(other.apply(other_rows), tree.apply(rows))
    assert other.nodes[0].split.log_p == pytest.approx(tree.nodes[0].split.log_p, rel=1e-4)
    expected = predictions(tree, rows)
    np.testing.assert_allclose(predictions(other, other_rows), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", simulate.MODELS)
def test_a_tree_is_the_same_and_its_coefficients_are_the_users(name, tmp_path):
    rows = table(name)
    formula, model = f"{simulate.left_side(rows)} ~ x1 + x2 | z", simulate.model_of(name)
    tree, other = (fs.model_tree(formula, t, model=model, max_depth=1) for t in (rows, moved(rows)))
    other.save(tmp_path / "tree.json", baseline=True)
    other = fs.load(tmp_path / "tree.json")
    assert_same_trees(tree, rows, other, moved(rows))

    expected, found = (t.coefficients().set_index(["node", "term"]) for t in (tree, other))
    for (node, term), row in found.iterrows():
        own, numbers = expected.loc[node], ["estimate", "std_error", "lower", "upper"]
        if term.endswith(tuple(UNITS)):
            scaled = row[numbers] * UNITS[term[-2:]][1]
            np.testing.assert_allclose(scaled, own.loc[term, numbers], rtol=1e-3, atol=1e-5)
        elif term.endswith("(Intercept)") or "|" in term:
            prefix, sign = ("", -1) if "|" in term else (term.removesuffix("(Intercept)"), 1)
            shift = sum(own.estimate.get(prefix + x, 0) * a / b for x, (a, b) in UNITS.items())
            assert row.estimate == pytest.approx(own.estimate[term] - sign * shift, rel=1e-5)
        assert row.estimate == other.node(node).coefficients[term] or np.isnan(row.estimate)


def with_years(name):
    rows = table(name)
    centred = rows.assign(
        year=np.round(rows.x1 * 2).clip(-4, 4), arm=np.where(rows.x2 > 0, "a", "b")
    )
    return centred, centred.assign(year=centred.year + 2015)


@pytest.mark.parametrize(
    "terms", [YEARS, "poly(year, 3, raw=True)", "arm * year", "0 + arm + year"]
)
@pytest.mark.parametrize("name", ["linear", "logistic", "cox"])
def test_powers_and_products_of_a_year(name, terms):
    centred, raw = with_years(name)
    formula = f"{simulate.left_side(raw)} ~ {terms} | z"
    tree, other = (fs.model_tree(formula, t, model=name, max_depth=1) for t in (centred, raw))
    assert_same_trees(tree, centred, other, raw)
    if name == "linear":
        leaf = fs.FittedModel.of(other.record, 2)
        by_hand = leaf.design_matrix(raw) @ list(leaf.coefficients.values())
        np.testing.assert_allclose(by_hand, leaf.predict(raw), atol=1e-5)
        errors = other.coefficients([2]).std_error
        np.testing.assert_allclose(np.sqrt(np.diag(leaf.covariance)), errors)


def test_a_date_that_spans_ten_minutes_in_each_leaf_has_a_slope_by_the_day():
    rows = table("linear")
    rows["y"] += 9 * rows.x2 * (rows.z > 0.5)
    seconds = np.round(100 * rows.x1) + 365 * 86_400 * (rows.z > 0.5)
    rows["when"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(seconds, unit="s")
    tree = fs.model_tree("y ~ when + x2 | z", rows, max_depth=1)
    assert "counts days" in str(tree)
    for leaf in tree.leaves:
        own = rows[tree.apply(rows) == leaf.id]
        assert np.ptp(seconds[own.index]) < 1000
        direct = fs.model_tree("y ~ x1 + x2 | z", own, max_depth=0).nodes[0]
        assert leaf.coefficients["when"] == pytest.approx(864 * direct.coefficients["x1"])
        error = np.sqrt(leaf.variance.covariance[1, 1])
        assert error == pytest.approx(864 * np.sqrt(direct.variance.covariance[1, 1]), rel=1e-3)


@pytest.mark.parametrize("name", ["linear", "cox", "ordinal", "hurdle_negative_binomial"])
def test_sql_predicts_from_the_users_columns(name):
    rows = moved(table(name))
    formula = f"{simulate.left_side(rows)} ~ x1 + x2 | z"
    tree = fs.model_tree(formula, rows, model=name, max_depth=1)
    connection = sqlite3.connect(":memory:")
    rows.to_sql("t", connection)
    found = connection.execute(
        f"SELECT {tree.to_sql('sqlite', output='prediction')} FROM t"
    ).fetchall()
    connection.close()
    np.testing.assert_allclose(np.ravel(found), tree.predict(rows), rtol=1e-6, atol=1e-6)


def contaminated(name):
    rng = np.random.default_rng(1)
    rows = simulate.table(name, rng, np.zeros(120)).round({"x1": 2, "x2": 2})
    rows.loc[:3, "y"] += 25
    return rows.assign(year=np.round(rows.x1 * 2).clip(-4, 4))


def both_origins(name, terms):
    rows = contaminated(name)
    return [(f"y ~ {terms}", t) for t in (rows, moved(rows).assign(year=rows.year + 2015))]


@pytest.mark.parametrize("terms", ["x1 + x2", YEARS])
@pytest.mark.parametrize("name", ["linear", "poisson", "gamma_log"])
def test_a_search_and_a_diagnosis_name_the_same_rows(name, terms):
    calls, model = both_origins(name, terms), simulate.model_of(name)
    first, second = (fs.forward_search(*call, model=model) for call in calls)
    assert {0, 1, 2, 3} <= set(first.outliers) == set(second.outliers)
    first, second = (fs.diagnose(*call, model=model) for call in calls)
    assert [found.kind for found in first.findings] == [found.kind for found in second.findings]
    assert first.findings
    assert list(first.outliers) == list(second.outliers)


@pytest.mark.parametrize("terms", ["x1 + x2", YEARS])
def test_the_fan_is_the_same(terms):
    calls = [(f, t.assign(y=np.exp(t.y / 9))) for f, t in both_origins("linear", terms)]
    first, second = (fs.fan_search(*call) for call in calls)
    assert str(first).splitlines() == str(second).splitlines()


def test_the_groups_of_a_cluster_search_are_the_same():
    first, second = (fs.cluster_search(*call) for call in both_origins("linear", "x1 + x2"))
    np.testing.assert_array_equal(first.labels, second.labels)
    assert "n/a" not in str(second)


@pytest.mark.parametrize("search", [fs.added_variable_search, fs.selection_search])
def test_the_other_searches_are_the_same(search):
    first, second = (search(*call) for call in both_origins("linear", "x1 + x2"))
    assert str(first) == str(second)


def test_a_multivariate_search_is_the_same():
    first, second = (fs.forward_search("~ y + x1 + x2", t) for _, t in both_origins("linear", ""))
    assert {0, 1, 2, 3} <= set(first.outliers) == set(second.outliers)


@pytest.mark.parametrize("column", ["y", "x1"])
def test_units_too_small_to_square_are_refused(column):
    rows = table("linear")
    with pytest.raises(fs.DataError, match=f"'{column}' is beyond .* Rescale it"):
        fs.model_tree("y ~ x1 | z", rows.assign(**{column: 1e-300 * rows[column]}))


@pytest.mark.parametrize("model", ["gamma", "inverse_gaussian"])
def test_positive_amounts_have_a_mean_for_any_new_row(model):
    rows = table("gamma_log")
    tree = fs.model_tree("y ~ x1 | z", rows, model=model)
    assert (tree.predict(rows.assign(x1=5 * rows.x1)) > 0).all()
    peer = fs.model_tree("y ~ 1 | z", rows, model=model, rules="partykit")
    assert peer.record.model.link.startswith("inverse")
