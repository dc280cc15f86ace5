"""Edits of both kinds of tree, their tests, and their exports."""

import math
import shutil

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fissure as fs
from fissure.cli.main import main
from fissure.errors import OptionError
from tests.tools import require


@pytest.fixture(scope="module")
def data():
    random, n = np.random.default_rng(3), 1500
    table = pd.DataFrame(
        {
            "age": random.integers(1, 60, n) * np.where(random.random(n) < 0.05, np.nan, 1),
            "region": random.choice(list("abcd"), n),
            "size": pd.Categorical(random.choice(list("SML"), n), list("SML"), ordered=True),
            "x": random.normal(size=n),
        }
    )
    steps = 3 * (table["region"] == "a") + (table["age"] > 20) + (table["age"] > 40)
    return table.assign(y=steps + random.normal(size=n))


@pytest.fixture(scope="module", params=["firm", "model"])
def tree(request, data):
    if request.param == "firm":
        return fs.firm_tree("y ~ age + region + size", data)
    return fs.model_tree("y ~ x | age + region + size", data)


def edited(tree):
    tree = tree.split(1, "age", at=[12, 24, 40], missing="alone")
    first, second, third, last, _ = tree.node(1).children
    tree = tree.merge([second, third]).split(first, "region", groups=[["a", "c"], "b", ["d"]])
    return tree.split(second, "size", at="M").regrow(last)


def test_an_edited_tree_has_the_leaves_and_estimates_asked_for(tree, data):
    before, new = str(tree), edited(tree)
    assert str(tree) == before
    assert "edited split on age" in str(new)
    young, middle, old, unknown = (new.rows(child) for child in new.node(1).children)
    assert young.index.equals(data.index[data["age"] <= 12])
    assert middle.index.equals(data.index[(data["age"] > 12) & (data["age"] <= 40)])
    assert old.index.equals(data.index[data["age"] > 40])
    assert unknown.index.equals(data.index[data["age"].isna()])
    assert new.node(new.node(1).children[2]).split.variable == "region"
    for leaf in new.leaves:
        rows = new.rows(leaf.id)
        expected = np.polyfit(rows["x"], rows["y"], isinstance(tree, fs.ModelTree) * 1)[::-1]
        assert leaf.n == len(rows)
        np.testing.assert_allclose(new.coefficients([leaf.id])["estimate"], expected)


def test_an_edited_tree_loads_and_gives_the_same_leaves_in_sql_and_pmml(tree, data, tmp_path):
    new = edited(tree)
    new.save(tmp_path / "tree.json")
    new.report(tmp_path / "tree.html")
    loaded, nodes = fs.load(tmp_path / "tree.json"), new.apply(data).tolist()
    assert (str(loaded), loaded.apply(data).tolist()) == (str(new), nodes)
    by_sql = duckdb.from_df(data).project(loaded.to_sql()).fetchall()
    assert [node for (node,) in by_sql] == nodes
    assert str(loaded.split(1, "size", at="S", data=data)) == str(new.split(1, "size", at="S"))
    require(shutil.which("java"), "Java")
    from pypmml import Model

    model = Model.fromString(loaded.to_pmml())
    rows = [{k: v for k, v in row.items() if pd.notna(v)} for row in data[:80].to_dict("records")]
    assert [int(model.predict(row)["node"]) for row in rows] == nodes[:80]
    Model.close()


def test_regrowing_a_collapsed_node_finds_its_leaves_again(tree, data):
    node = next(node for node in tree.nodes[1:] if node.children)
    again = tree.collapse(node.id).regrow(node.id)
    assert len(tree.collapse(node.id).leaves) < len(tree.leaves) == len(again.leaves)
    assert pd.crosstab(tree.apply(data), again.apply(data)).max().sum() > 0.97 * len(data)
    assert again.regrow(1, max_leaves=2).record.descend()[-1].depth == 1


def test_an_honest_tree_regrows_on_the_half_that_chose_its_splits(data):
    tree = fs.model_tree("y ~ x | age + region", data, honest=True)
    again = tree.collapse(1).regrow(1)
    assert again.record.honest
    pd.testing.assert_frame_equal(*(each.summary().drop(columns="node") for each in (tree, again)))


def test_merged_groups_keep_the_branches_of_the_others(tree, data):
    tree = tree.split(1, "region", groups=list("abcd"))
    a, b, c, d = tree.node(1).children
    merged = tree.regrow(a).merge([d, b])
    assert merged.node(1).split.groups == (("a",), ("b", "d"), ("c",))
    assert merged.node(a).children
    assert merged.node(b).n == data["region"].isin(["b", "d"]).sum()
    assert len(merged.merge([a, b, c]).nodes) == 1


def test_the_first_p_value_is_welchs_and_the_second_allows_for_any_cut(data):
    split = fs.firm_tree("x ~ y + age", data).split(1, "y", at=1).node(1).split
    welch = stats.ttest_ind(data["x"][data["y"] <= 1], data["x"][data["y"] > 1], equal_var=False)
    assert math.exp(split.log_p) == pytest.approx(welch.pvalue, abs=0.005)
    assert split.log_p_adjusted == 0


def test_dates_and_weights(data):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(data["age"], unit="D")
    table = data.assign(day=days, w=np.linspace(0.5, 3, len(data)))
    new = fs.firm_tree("y ~ day + region", table, weights="w").split(1, "day", at="2024-02-01")
    rows = table[~(days > "2024-02-01")]  # the larger child takes the missing dates
    mean = new.node(new.node(1).children[0]).outcome.mean
    assert mean == pytest.approx(np.average(rows["y"], weights=rows["w"]))


@pytest.mark.parametrize(
    ("variable", "how", "cause"),
    [
        ("agee", {"at": 3}, "no such variable"),
        ("age", {}, "either at"),
        ("age", {"at": [30, 20]}, "increasing order"),
        ("age", {"at": [30, 99]}, "Child 3 of 3 would have no rows"),
        ("age", {"at": "old"}, "must hold numbers"),
        ("age", {"at": []}, "one child"),
        ("age", {"at": 30, "missing": 2}, "missing is 2"),
        ("age", {"groups": [[1], [2]]}, "give at"),
        ("region", {"at": "a"}, "no order"),
        ("region", {"groups": [["a"], ["b", "e"]]}, "no level 'e'"),
        ("region", {"groups": [["a"], ["b", "c"]]}, "No group has 'd'"),
        ("region", {"groups": [["a", "b"], ["b", "c", "d"]]}, "twice"),
        ("size", {"at": "L"}, "empty"),
    ],
)
def test_a_bad_split_names_the_node_and_the_cause(tree, variable, how, cause):
    with pytest.raises(OptionError, match=f"Node 1 cannot be split on '{variable}'.*{cause}"):
        tree.split(1, variable, **how)


def test_other_bad_edits(tree, data, tmp_path):
    three = tree.split(1, "age", at=[12, 24])
    first, _, last = three.node(1).children
    tree.save(tmp_path / "tree.json")
    loaded = fs.load(tmp_path / "tree.json")
    for edit, cause in [
        (lambda: three.merge([first, last]), f"Nodes {first}, {last} .* do not touch"),
        (lambda: three.merge([1, last]), "children of one node"),
        (lambda: three.collapse(last), f"Node {last} is a leaf"),
        (lambda: three.regrow(999), "no node 999"),
        (lambda: three.regrow(last, depth=2), "depth"),
        (lambda: fs.validate(three, data), "edited tree cannot be grown again"),
        (lambda: loaded.split(1, "age", at=30), "Pass them as data"),
        (lambda: loaded.split(1, "age", at=30, data=data[:500]), "other rows"),
        (lambda: loaded.regrow(1, data=data), "Node 1 cannot be regrown in a loaded tree"),
    ]:
        with pytest.raises(OptionError, match=cause):
            edit()


def test_the_flags_edit_and_the_commands_check(data, tmp_path, capsys):
    first, later, model = (str(tmp_path / name) for name in ("a.csv", "b.csv", "tree.json"))
    data[:1000].to_csv(first, index=False)
    data[1000:].to_csv(later, index=False)
    flags = ["--edit", "collapse 1", "--edit", "split 1 age at 12, 24", "--save", model]
    flags += ["--show", "segments", "--workbook", str(tmp_path / "segments.xlsx")]
    assert main(["firm", first, "y ~ age + region", *flags]) == 0
    assert fs.load(model).node(1).split.thresholds == (12, 24)
    assert len(pd.read_excel(tmp_path / "segments.xlsx", engine="openpyxl")) == 3
    assert main(["validate", model, later]) == main(["drift", model, later]) == 0
    assert "scored 500 cases" in (out := " ".join(capsys.readouterr().out.split()))
    assert "much as the training rows did" in out
    assert main(["validate", model, first]) == main(["firm", first, "y ~ age", "--edit", "x"]) == 2
