"""Identifiers stay out of trees, and unused values out of model files, pickles and reports."""

import pickle
import re

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import fissure as fs
from fissure.sklearn import ModelTreeRegressor

trees = pytest.mark.parametrize("grow", [fs.firm_tree, fs.model_tree])
SECRET_NUMBER = 987654.3125


@pytest.fixture
def staff():
    rng = np.random.default_rng(0)
    names = [f"MARKname{at}" for at in range(400)]
    names[7] = names[300]
    site = rng.choice(["north", "south"], 400)
    return pd.DataFrame(
        {
            "name": names,
            "site": site,
            "team": np.tile([f"MARKteam{at}" for at in range(5)], 80),
            "years": rng.uniform(0, 30, 400),
            "salary": 40 + 20 * (site == "north") + rng.normal(size=400),
        }
    )


@trees
def test_a_name_with_a_repeat_is_an_identifier(grow, staff):
    tree = grow("salary ~ .", staff)
    assert "'name' was left out: its text differs in nearly every row" in str(tree)
    with pytest.raises(fs.DataError, match="identifies rows"):
        grow("salary ~ name + site", staff)


@trees
@pytest.mark.parametrize("kind", ["int64", "float64", "Int64"])
def test_a_row_number_is_left_out_unless_it_is_named(grow, kind):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"y": np.sort(rng.normal(size=200)), "z": rng.normal(size=200)})
    table = table.assign(row=pd.array(range(1001, 1201), kind)).drop(index=[5, 90])
    for rows in (table, table.sample(frac=1, random_state=0)):
        tree = grow("y ~ .", rows)
        assert "'row' was left out: it numbers the rows" in str(tree)
        assert [variable.name for variable in tree.record.variables] == ["z"]
    for tree in grow("y ~ . + row", table), grow("y ~ .", table, types={"row": "numeric"}):
        assert tree.nodes[0].split.variable == "row"
    assert "'row' was left out" in str(fs.forward_search("y ~ .", table))


def test_a_dot_among_the_regressors_leaves_identifiers_out(staff):
    staff = staff.drop(columns="team").assign(row=range(400), copies=1)
    tree = fs.model_tree("salary ~ . | site", staff, weights="copies")
    assert tree.nodes[0].fit.names == ("(Intercept)", "years")


@trees
def test_files_and_reports_hold_no_level_of_an_unused_variable(grow, staff, tmp_path):
    tree = grow("salary ~ .", staff, max_depth=1)
    tree.save(tmp_path / "tree.json")
    tree.report(tmp_path / "tree.html", rows=False)
    for path in tmp_path.iterdir():
        assert "north" in path.read_text()
        assert "MARK" not in path.read_text()
    loaded = fs.load(tmp_path / "tree.json")
    assert str(loaded) == str(tree)
    assert loaded.tests()["p_adjusted"].equals(tree.tests()["p_adjusted"])
    assert (loaded.predict(staff) == tree.predict(staff)).all()
    loaded.report(tmp_path / "loaded.html")


@trees
@pytest.mark.parametrize("formula", ["salary ~ site + years", "salary ~ . - team - secret"])
def test_a_pickle_holds_no_column_that_the_call_does_not_read(grow, formula, staff, tmp_path):
    staff = staff.assign(secret=SECRET_NUMBER, team=np.tile([1.0, 2.0], 200), copies=2.0)
    labels = {"team": {1: "MARKone", 2: "MARKtwo"}}
    pyreadstat.write_sav(staff, path := tmp_path / "staff.sav", variable_value_labels=labels)
    tree = grow(formula, path, weights="copies", types={"secret": "numeric"})
    content = pickle.dumps(tree)
    assert b"MARK" not in content
    assert np.float64(SECRET_NUMBER).tobytes() not in content
    assert str(fs.validate(pickle.loads(content), path, 2)) == str(fs.validate(tree, path, 2))
    assert "name" in tree.rows(1)


def test_a_pickled_estimator_holds_no_unused_column(staff):
    X, y = staff.drop(columns="salary"), staff["salary"]
    estimator = ModelTreeRegressor(["years"], ["site"]).fit(X, y)
    content = pickle.dumps(estimator)
    assert b"MARK" not in content
    assert (pickle.loads(content).predict(X) == estimator.predict(X)).all()


def test_a_pickled_forest_holds_no_unused_column(staff):
    forest = fs.model_forest("salary ~ 1 | site + years", staff, n_trees=10, n_threads=1)
    content = pickle.dumps(forest)
    assert b"MARK" not in content
    np.testing.assert_array_equal(pickle.loads(content).predict(staff), forest.predict(staff))


@pytest.mark.parametrize("top", ["top", "a top grade that sorts first"])
def test_a_report_without_rows_withholds_a_level_with_one_row(top, tmp_path):
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"site": ["north", "south"] * 150, "grade": np.repeat(["b", "c"], 150)})
    table["salary"] = 100 + 20 * (table["grade"] == "c") + 50 * (table["site"] == "north")
    table["salary"] = table["salary"] + rng.normal(size=300)
    table.loc[[0, 1], "grade"], table.loc[[0, 1], "salary"] = top, [777.0, 555.0]
    tree = fs.model_tree("salary ~ grade | site", table)
    assert len(tree.leaves) == 2
    revealing = [v for n in tree.nodes for v in n.fit.coefficients if abs(v) > 300] + [777, 555]

    def shown(**options):
        tree.report(tmp_path / "tree.html", **options)
        page = re.sub(r"(?s)<(script|style).*?</\1>", "", (tmp_path / "tree.html").read_text())
        numbers = map(float, re.findall(r"\d+\.?\d*", re.sub(r"<[^>]*>", " ", page)))
        return {n for n in numbers if any(abs(n - abs(value)) < 0.6 for value in revealing)}

    assert shown(rows=True)
    assert not shown(rows=False)
    assert "give away a single row are withheld" in (tmp_path / "tree.html").read_text()
