"""Exported SQL on tables as databases really hold them, and at the edges of functions' domains."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import sqlglot

import fissure as fs
from tests.views.databases import database

EDGES = [0.0, -1.0, 800.0, -800.0, 0.5, 2.0, np.nan]


@pytest.fixture(scope="module", params=["duckdb", "sqlite", "postgresql"])
def sql(request):
    with database(request.param) as opened:
        yield opened


@pytest.fixture
def sqlite():
    with database("sqlite") as opened:
        yield opened


def split_by(values, grow=fs.firm_tree, **options):
    column = pd.Series(list(values) * 40)
    y = 10.0 * pd.factorize(column)[0] + np.random.default_rng(0).normal(size=len(column))
    tree = grow("y ~ g", {"g": column, "y": y}, **options)
    assert len(tree.leaves) == len(values)
    return tree, tree.apply({"g": column[: len(values)]}).tolist()


@pytest.mark.parametrize(
    "term",
    [
        *("log(x)", "log10(x)", "log2(x)", "log1p(x)", "sqrt(x)", "exp(x)", "exp2(2 * x)"),
        *("expm1(x)", "I(1 / x)", "I(x**0.5)", "I(x**-1)", "I(3**x)", "I(b * x)", "sin(1 / x)"),
        *("I(1 / (1 + exp(x)))", "exp(-1 / x**2)", "maximum(log(x), 0.1)", "poly(log(x), 2)"),
    ],
)
def test_sql_gives_pythons_answer_or_null(sql, term):
    rng = np.random.default_rng(0)
    table = {"x": rng.uniform(1, 3, 60), "b": rng.random(60) < 0.5, "z": rng.normal(size=60)}
    tree = fs.model_tree(f"y ~ {term} | z", table | {"y": rng.normal(size=60)}, max_depth=0)
    rows = pd.DataFrame({"x": EDGES, "b": np.arange(len(EDGES)) % 2 == 0})

    def in_python(at):
        try:
            return tree.predict(rows.iloc[[at]])[0]
        except fs.DataError:
            return np.nan

    sql.store(rows)
    found = np.array(sql.values(tree.to_sql(sql.dialect, output="prediction")), dtype=float)
    np.testing.assert_allclose(found, list(map(in_python, rows.index)), rtol=1e-9)
    for dialect in ("bigquery", "tsql"):
        assert sqlglot.parse_one(tree.to_sql(dialect, output="prediction"), dialect=dialect)


@pytest.mark.parametrize("grow", [fs.firm_tree, fs.model_tree])
def test_the_codes_of_value_labels_reach_the_leaves_of_their_labels(sql, grow, tmp_path):
    codes = np.tile([1.0, 2, 3], 50)
    table = pd.DataFrame({"g": codes, "y": 9 * codes + np.random.default_rng(0).normal(size=150)})
    labels = {"g": {1: "low", 2: "mid", 3: "high"}}
    pyreadstat.write_sav(table, tmp_path / "t.sav", variable_value_labels=labels)
    grow("y ~ g", tmp_path / "t.sav").save(tmp_path / "tree.json")
    tree = fs.load(tmp_path / "tree.json")
    expected = tree.apply(tmp_path / "t.sav").tolist()
    assert len(set(expected)) == 3
    for rows in (table, table.astype(int)):
        rows.to_csv(tmp_path / "t.csv", index=False)
        sql.store(rows)
        assert sql.values(tree.to_sql(sql.dialect)) == expected
        assert tree.apply(rows).tolist() == tree.apply(tmp_path / "t.csv").tolist() == expected


def test_codes_for_words_that_have_none_are_refused():
    with pytest.raises(fs.DataError, match="'g' holds 1, 2, but its levels"):
        split_by(["low", "high"])[0].apply({"g": [1, 2]})


def test_zoned_timestamps_as_labels_are_compared_as_instants(sql):
    moments = pd.date_range("2024-03-30 12:00", periods=3, tz="Europe/Berlin")
    tree, expected = split_by(moments, types={"g": "nominal"})
    assert tree.apply({"g": moments.tz_convert("UTC")}).tolist() == expected
    sql.store(pd.DataFrame({"g": moments.tz_convert("Asia/Tokyo").astype(str)}))
    expression = tree.to_sql(sql.dialect)
    assert sql.values(expression) == expected
    assert sql.dialect == "sqlite" or expected == sql.values(
        expression.replace('"g"', 'CAST("g" AS TIMESTAMPTZ)')
    )


@pytest.mark.parametrize("cells", [["True", "False"], ["true", "FALSE"], ["1", "0"], [1, 0]])
def test_sqlite_reads_booleans_stored_as_text(sqlite, cells):
    tree, expected = split_by([True, False])
    sqlite.store(pd.DataFrame({"g": cells}))
    assert sqlite.values(tree.to_sql("sqlite")) == expected


@pytest.mark.parametrize(
    ("values", "cells"),
    [(["a", "b", None], ["a", "b", ""]), ([1.5, 20.0, None], ["1.5", "20", "NA"])],
)
def test_sqlite_reads_the_gaps_of_an_imported_file_as_missing(sqlite, values, cells):
    tree, expected = split_by(values)
    sqlite.store(pd.DataFrame({"g": cells}))
    assert sqlite.values(tree.to_sql("sqlite")) == expected


def test_sql_server_is_kept_from_ignoring_trailing_spaces():
    expression = split_by(["a", "a "])[0].to_sql("tsql")
    assert "IN (N'a ' + N'.')" in expression
    assert "(CAST([g] AS NVARCHAR(MAX)) + N'.')" in expression


@pytest.mark.parametrize("grow", [fs.firm_tree, fs.model_tree])
@pytest.mark.parametrize("stored", [np.float32, np.float64])
def test_four_byte_floats_reach_the_leaves_of_their_doubles(sql, grow, stored):
    doses = np.array([0.1, 0.2, 0.3, 0.4])
    tree, expected = split_by(doses.astype(stored), grow)
    sql.store(pd.DataFrame({"g": doses}))
    expression = tree.to_sql(sql.dialect)
    assert sql.values(expression) == expected
    assert sql.values(expression.replace('"g"', 'CAST("g" AS REAL)')) == expected


@pytest.mark.parametrize("model", ["poisson", "gamma", "weibull"])
def test_a_mean_far_from_the_data_is_pythons_or_null(sql, model):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    table = {"x": x, "y": 1 + rng.poisson(np.exp(2 + x)), "z": rng.normal(size=200), "e": x < 9}
    response = "Surv(y, e)" if model == "weibull" else "y"
    tree = fs.model_tree(f"{response} ~ x | z", table, model=model, max_depth=0)
    sql.store(rows := pd.DataFrame({"x": [-2000.0, 2000, 1]}))
    found = np.array(sql.values(tree.to_sql(sql.dialect, output="prediction")), dtype=float)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(found, tree.predict(rows), rtol=1e-9, atol=1e-290)
