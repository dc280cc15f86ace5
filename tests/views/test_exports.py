"""Every export sends every row where `apply` does, and predicts what `predict` does."""

import functools
import shutil
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlglot

import fissure as fs
from fissure.api.trees.tree import Tree
from fissure.tree.privacy import without_unused_levels
from tests.oracles.rules import nodes_by_rules
from tests.storage.examples import NAMES, assert_close, example_table, example_tree
from tests.tools import require
from tests.views.databases import database
from tests.views.random_trees import grown_tree, probing_rows, random_tree


def cases(n_trees, **options):
    for seed in range(n_trees):
        rng = np.random.default_rng(seed)
        tree = random_tree(rng, **options)
        yield tree, probing_rows(rng, tree.record.variables)


@pytest.fixture(scope="module", params=["duckdb", "sqlite", "postgresql"])
def sql(request):
    with database(request.param) as opened:
        yield opened


@pytest.fixture(scope="module")
def pmml_model():
    require(shutil.which("java"), "Java")
    from pypmml import Model

    yield Model.fromString
    Model.close()


def test_the_random_rows_stop_at_leaves_and_at_inner_nodes():
    stops = [tree.node(stop) for tree, rows in cases(10) for stop in set(tree.apply(rows))]
    assert sum(not node.children for node in stops) > 50
    assert sum(bool(node.children) for node in stops) > 10


def test_the_reloaded_tree_and_the_rules_agree(tmp_path):
    for tree, rows in cases(60):
        tree.save(tmp_path / "tree.json")
        loaded, expected = fs.load(tmp_path / "tree.json"), tree.apply(rows).tolist()
        assert loaded.record == without_unused_levels(tree.record)
        assert loaded.apply(rows).tolist() == expected
        assert nodes_by_rules(tree.rules(), rows) == expected


@functools.cache
def grown_case(seed):
    rng = np.random.default_rng(seed)
    tree, variables = grown_tree(rng)
    return tree, probing_rows(rng, variables)


def test_grown_trees_agree_everywhere(sql, tmp_path):
    n_nodes = 0
    for tree, rows in map(grown_case, range(24)):
        tree.save(tmp_path / "tree.json")
        loaded, expected = fs.load(tmp_path / "tree.json"), tree.apply(rows).tolist()
        sql.store(rows)
        assert str(loaded) == str(tree)
        assert loaded.apply(rows).tolist() == expected
        assert sql.values(loaded.to_sql(sql.dialect)) == expected
        assert nodes_by_rules(loaded.rules(), rows) == expected
        n_nodes += len(tree.nodes)
    assert n_nodes > 200


def test_sql_agrees(sql):
    for tree, rows in cases(60):
        sql.store(rows)
        assert sql.values(tree.to_sql(sql.dialect)) == tree.apply(rows).tolist()
        predicted = sql.values(tree.to_sql(sql.dialect, output="prediction"))
        assert predicted == tree.predict(rows).tolist()
        if tree.classes:
            share = tree.to_sql(sql.dialect, output="probability", target=tree.classes[0])
            assert sql.values(share) == tree.predict_proba(rows)[:, 0].tolist()


def assert_sql_predicts(tree, sql):
    rows = example_table(60, seed=1).drop(columns="grade")
    rows.loc[0, "x"], rows.loc[1, "arm"], rows.loc[2, "kind"] = np.nan, None, "new"
    sql.store(rows)
    assert sql.values(tree.to_sql(sql.dialect)) == tree.apply(rows).tolist()
    predicted = pd.Series(sql.values(tree.to_sql(sql.dialect, output="prediction")))
    expected = pd.Series(tree.predict(rows))
    assert predicted.isna().equals(expected.isna())
    assert_close(predicted.dropna(), expected.dropna())
    for at, label in enumerate(tree.classes or ()):
        shares = sql.values(tree.to_sql(sql.dialect, output="probability", target=label))
        assert_close(shares, tree.predict_proba(rows)[:, at])
    for dialect in ("bigquery", "tsql"):
        assert sqlglot.parse_one(tree.to_sql(dialect, output="prediction"), dialect=dialect)


NO_CLOSED_FORM = ["multivariate_normal", "bradley_terry", "rasch", "rating_scale", "partial_credit"]


@pytest.mark.parametrize(
    "name", [name for name in NAMES if name not in ("linear", *NO_CLOSED_FORM)]
)
def test_sql_predicts_as_each_fitted_tree_does(sql, name):
    assert_sql_predicts(example_tree(name), sql)


@pytest.mark.parametrize(
    "formula",
    [
        "amount ~ x * arm + day",
        "amount ~ poly(x, 3) + poly(dose, 2, raw=True) + scale(time) + center(share)",
        "amount ~ C(arm, contr.helmert):x + I(arm == 'b') + I(x > 0.5) + event + I(count / 2)",
        "amount ~ log(dose) + log1p(time) + log2(share) + log10(time) + sqrt(dose) + exp(-x**2)",
        "amount ~ maximum(x, 0) + I(sign(x) / 2) + floor(dose) + ceil(time) + tanh(x) + exp2(x)",
    ],
)
def test_sql_replays_the_formulas_transforms(sql, formula):
    assert_sql_predicts(fs.model_tree(f"{formula} | z", example_table(), max_depth=1), sql)


@pytest.mark.parametrize("link", ["cloglog", "loglog", "cauchit"])
def test_sql_inverts_each_link(sql, link):
    model = fs.models.GLM("binomial", link)
    assert_sql_predicts(fs.model_tree("answer ~ x | z", example_table(), model=model), sql)


def test_sql_does_not_overflow_far_from_the_data(sql):
    sql.store(pd.DataFrame({"z": [1.0, 1.0], "x": [-1e9, 1e9], "kind": "007"}))
    found = sql.values(example_tree("logistic").to_sql(sql.dialect, output="probability"))
    assert found == pytest.approx([0, 1])


@pytest.mark.parametrize("name", ["linear", *NO_CLOSED_FORM])  # that linear model has a spline
def test_a_prediction_without_a_closed_form_is_refused(name):
    with pytest.raises(fs.OptionError, match="closed form in SQL"):
        example_tree(name).to_sql(output="prediction")


@pytest.mark.parametrize(
    "values",
    [
        ("yes", "no"),
        ("F", "T"),
        ("F", "M"),
        (True, False),
        ("2024-01-31", "2024-02-01"),
        ("007", "7"),
    ],
)
def test_duckdb_agrees_on_the_very_file_that_the_tree_was_grown_from(values, tmp_path):
    path = tmp_path / "table.csv"
    pd.DataFrame({"x": values * 30, "y": [0.5, 7.5] * 30}).to_csv(path, index=False)
    tree = fs.firm_tree("y ~ x", path)
    found = duckdb.read_csv(str(path)).select(tree.to_sql()).fetchall()
    assert [node for (node,) in found] == tree.apply(path).tolist()
    assert set(found) == {(2,), (3,)}


def test_sql_gives_null_for_a_row_that_python_refuses(sql):
    for tree, rows in cases(5):
        stops = tree.apply(rows, unseen="stop").tolist()
        sql.store(rows)
        strict = Tree(replace(tree.record, unseen="error")).to_sql(sql.dialect)
        assert sql.values(strict) == [None if tree.node(s).children else s for s in stops]


@pytest.mark.parametrize("dialect", ["bigquery", "tsql"])
def test_the_dialects_without_a_server_here_parse_back_to_the_same_names_and_labels(dialect):
    for tree, _ in cases(20):
        parsed = sqlglot.parse_one(tree.to_sql(dialect), dialect=dialect)
        conditions = [c for rule in tree.rules()["conditions"] for c in rule]
        tested = [c for c in conditions if c.get("in") or c.get("not_in")]
        names = {column.name for column in parsed.find_all(sqlglot.exp.Column)}
        texts = {n.name for n in parsed.find_all(sqlglot.exp.Literal, sqlglot.exp.National)}
        labels = {label for c in tested for label in c.get("in") or c["not_in"]}
        assert names >= {c["variable"] for c in tested}
        assert texts >= {label for label in labels if isinstance(label, str)}


def test_an_independent_pmml_scorer_agrees(pmml_model):
    grown = [
        (tree, rows) for tree, rows in map(grown_case, range(24)) if isinstance(tree, fs.FirmTree)
    ]
    for tree, rows in [*cases(25, thresholds=False), *grown]:
        model = pmml_model(tree.to_pmml())
        cells = rows.assign(when=(rows["when"] - pd.Timestamp(0)).dt.total_seconds())
        records = cells.head(40).to_dict("records")
        scored = pd.DataFrame(
            dict(model.predict({k: v for k, v in record.items() if pd.notna(v)}))
            for record in records
        )
        assert scored["node"].astype(int).tolist() == tree.apply(rows.head(40)).tolist()
        assert scored["prediction"].tolist() == tree.predict(rows.head(40)).tolist()
        if tree.classes:
            shares = scored[[f"probability({label})" for label in tree.classes]]
            np.testing.assert_array_equal(shares, tree.predict_proba(rows.head(40)))


def test_an_unknown_dialect_is_refused():
    tree, _ = next(cases(1))
    with pytest.raises(fs.OptionError, match="dialect is 'oracle'. Choose from 'duckdb'"):
        tree.to_sql("oracle")
