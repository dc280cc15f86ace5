"""Trees with shared terms, as a user meets them."""

import json
import pickle
import sqlite3

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fissure as fs
from fissure.cli.main import main
from tests import cases
from tests.mixed.samples import pupils

FORMULA = "y ~ x | u + size + kind"
SHARED = {"random_effects": "1 + x | school/room", "global_terms": "age"}
SIMPLE = {"random_effects": "1 | school", "global_terms": "age"}
DATA = pupils(slope=1.5, shift=4)


@pytest.fixture(scope="module")
def tree():
    return fs.model_tree(FORMULA, DATA, **SHARED)


def split_variables(tree):
    return {node.split.variable for node in tree.nodes if node.split}


def test_changes_by_row_and_by_cluster_are_both_found(tree):
    assert split_variables(tree) == {"u", "size"}
    assert len(tree.leaves) == 4
    assert tree.global_coefficients()["estimate"].item() == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("variable", ["size", "age"])
def test_a_leaf_is_not_blamed_for_a_step_in_another(variable):
    data = pupils(n_schools=150, slope=3)
    data["y"] += 3 * (data["u"] > 0.3) * (data[variable] > 0)
    tree = fs.model_tree("y ~ x | u + size + age", data, **SIMPLE)
    assert [node.split and node.split.variable for node in tree.nodes[:3]] == ["u", None, variable]


def test_the_order_of_the_rows_does_not_matter(tree):
    shuffled = fs.model_tree(FORMULA, DATA.sample(frac=1, random_state=0), **SHARED)
    assert_allclose(shuffled.tests()["p"], tree.tests()["p"], rtol=1e-2)
    assert_allclose(shuffled.predict(DATA), tree.predict(DATA), atol=1e-3)


def test_a_known_cluster_adds_its_effects_and_a_new_one_adds_none(tree):
    row = DATA[:1]
    effects = tree.random_effects().set_index(["cluster", "term"])["estimate"]
    school, room = (
        effects[at] @ [1, row["x"].item()] for at in ("s00", f"s00:{row['room'].item()}")
    )
    new = tree.predict(row.assign(school="other"))
    assert tree.predict(row) == pytest.approx(new + school + room)
    assert tree.predict(row.assign(room=9)) == pytest.approx(new + school)
    assert tree.predict(row.assign(school=None)) == new
    assert tree.predict(row.drop(columns=["school", "room"])) == new
    assert np.isnan(tree.predict(row.assign(age=np.nan))).all()


def test_sql_predicts_as_python_does(tree):
    rows = pd.concat([DATA, DATA[:5].assign(school="o'ther")])
    with sqlite3.connect(":memory:") as database:
        rows.to_sql("t", database)
        found = database.execute(f"SELECT {tree.to_sql('sqlite', output='prediction')} FROM t")
        assert_allclose(np.ravel(found.fetchall()), tree.predict(rows))


def test_a_file_keeps_all_but_the_clusters_of_one_row(tmp_path):
    data = pd.concat([DATA, DATA[:1].assign(school="Ann Smith")], ignore_index=True)
    tree = fs.model_tree(FORMULA, data, **SIMPLE)
    with pytest.warns(UserWarning, match=r"clusters of one row \(1\)"):
        tree.save(path := tmp_path / "tree.json")
    loaded = fs.load(path)
    assert "Ann Smith" not in path.read_text()
    assert_allclose(loaded.predict(DATA), tree.predict(DATA))
    pd.testing.assert_frame_equal(loaded.variance_components(), tree.variance_components())
    pd.testing.assert_frame_equal(loaded.global_coefficients(), tree.global_coefficients())
    tree.save(path, baseline=True)
    assert_allclose(fs.load(path).predict(data), tree.predict(data))
    assert_allclose(pickle.loads(pickle.dumps(tree)).predict(data), tree.predict(data))


def test_an_honest_tree_estimates_on_whole_other_clusters():
    data = pupils(n_schools=80, slope=1.5)
    tree = fs.model_tree(FORMULA, data, honest=True, **SIMPLE)
    rows = tree.rows(1)
    assert split_variables(tree) == {"u"}
    assert len(rows) == data["school"].isin(rows["school"]).sum() < len(data)
    given = fs.model_tree(FORMULA, rows, max_depth=0, **SIMPLE)
    given = given.split(1, "u", at=tree.nodes[0].split.threshold)
    assert_allclose(tree.coefficients()["std_error"], given.coefficients()["std_error"], rtol=1e-4)


def test_validation_does_not_know_the_held_out_clusters():
    data = pupils(slope=1.5)
    tree = fs.model_tree(FORMULA, data, **SIMPLE)
    losses = {loss.name: loss for loss in fs.validate(tree, data, folds=4).record.losses}
    as_new = np.mean((tree.predict(data.drop(columns="school")) - data["y"]) ** 2)
    assert as_new < losses["squared error"].tree < losses["squared error"].unsplit


def test_a_collapsed_tree_is_fitted_afresh(tree):
    root = fs.model_tree(FORMULA, DATA, max_depth=0, **SHARED)
    assert tree.collapse(1).log_likelihood() == pytest.approx(root.log_likelihood())
    assert len(fs.model_tree(FORMULA, DATA, max_leaves=3, **SIMPLE).leaves) == 3


def test_every_view_shows_the_shared_terms(tree, tmp_path):
    tree.report(path := tmp_path / "report.html")
    for text in (str(tree), path.read_text(encoding="utf-8"), json.dumps(tree.to_dict())):
        assert "school:room: x" in text
        assert "age" in text


def test_growth_curves_are_drawn_with_each_subject():
    chicks = cases.table("chick_weight.csv")
    tree = fs.model_tree("weight ~ day | diet", chicks, random_effects="1 + day | chick")

    def texts(**options):
        return " ".join(
            text.get_text()
            for text in tree.plot(**options).findobj(lambda a: hasattr(a, "get_text"))
        )

    assert "each chick" in texts()
    assert "each chick" not in texts(rows=False)


def test_the_command_line_takes_both_options(tmp_path, capsys):
    DATA.to_csv(path := tmp_path / "pupils.csv", index=False)
    flags = ["--random-effects", "1 | school", "--global-terms", "age"]
    assert main(["mob", str(path), FORMULA, *flags]) == 0
    assert "school: (Intercept)" in capsys.readouterr().out


def test_missing_values_and_many_levels_can_be_split_on():
    rng, data = np.random.default_rng(1), pupils(1)
    data["town"] = rng.choice(list("abcdefghijklmno"), len(data))
    data["u"] = data["u"].mask(rng.random(len(data)) < 0.3)
    data["y"] += 4 * data["town"].isin(list("acegikm")) + 3 * ~(data["u"] > 0)
    tree = fs.model_tree("y ~ x | u + town", data, max_depth=2, **SIMPLE)
    assert tuple("acegikm") in tree.nodes[0].split.groups
    assert tree.node(2).split.missing_child == 0
    assert tree.node(2).split.threshold == pytest.approx(0, abs=0.1)


def test_a_few_large_clusters_do_not_stop_the_tree():
    data = pupils(slope=1.5).assign(centre=lambda d: np.arange(len(d)) * 5 // len(d))
    tree = fs.model_tree(FORMULA, data, random_effects="1 | centre")
    assert tree.nodes[0].split.variable == "u"
    assert "fewer than 12 clusters" in str(tree)


def test_frequencies_count_as_repeated_rows():
    data = DATA.assign(count=np.arange(len(DATA)) % 3 + 1)
    weighted = fs.model_tree(FORMULA, data, weights="count", max_depth=1, **SIMPLE)
    repeated = fs.model_tree(
        FORMULA, data.loc[data.index.repeat(data["count"])], max_depth=1, **SIMPLE
    )
    assert_allclose(weighted.predict(data), repeated.predict(data), atol=1e-4)
    assert_allclose(*(t.coefficients()["std_error"] for t in (weighted, repeated)), rtol=1e-4)


@pytest.mark.parametrize("random_effects", [None, "1 | school"])
@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_a_global_term_may_be_far_from_zero(model, random_effects):
    data = DATA if model == "linear" else DATA.assign(y=DATA["y"] > 2)
    moved = data.assign(age=1.7e9 + 100 * data["age"])
    options = {"model": model, "global_terms": "age", "random_effects": random_effects}
    near, far = (fs.model_tree(FORMULA, d, max_depth=1, **options) for d in (data, moved))
    for column in ("estimate", "std_error"):
        assert_allclose(
            100 * far.global_coefficients()[column], near.global_coefficients()[column], rtol=1e-4
        )
    assert_allclose(far.predict(moved, kind="mean"), near.predict(data, kind="mean"), atol=1e-4)


def test_a_treatment_may_have_a_random_slope():
    rng, data = np.random.default_rng(2), pupils()
    data["w"] = rng.integers(2, size=len(data))
    data["y"] += data["w"] * (3 * (data["u"] > 0) + 2 * data["size"])
    call = {"random_effects": "1 + w | school", "global_terms": "x + age", "max_depth": 1}
    tree = fs.model_tree("y ~ w | u", data, treatment="w", propensity=0.5, **call)
    plain = fs.model_tree("y ~ w | u", data, test_coefficients="w", **call)
    assert len(tree.effects()) == 2
    assert np.corrcoef(*(t.random_effects()["estimate"] for t in (tree, plain)))[0, 1] > 0.97


def test_counts_may_differ_between_clusters_by_orders_of_magnitude():
    random, firm = np.random.default_rng(0), np.arange(1200) // 6
    data = pd.DataFrame({"firm": firm, "x": random.normal(size=1200), "u": firm % 2})
    levels = random.normal(0, 4, 200)
    data["y"] = random.poisson(np.exp(2 + 0.3 * data["x"] + levels[firm]))
    tree = fs.model_tree("y ~ x | u", data, model="poisson", random_effects="1 | firm", max_depth=0)
    assert tree.coefficients()["estimate"][1] == pytest.approx(0.3, abs=0.01)
    assert tree.variance_components()["sd"][0] == pytest.approx(levels.std(), rel=0.1)


def test_a_response_of_whole_clusters_is_refused():
    with pytest.raises(fs.DataError, match="has one value of the response"):
        fs.model_tree(FORMULA, DATA.assign(y=DATA["size"]), random_effects="1 | school")


@pytest.mark.parametrize("random_effects", [None, "1 | school"])
def test_a_level_with_no_events_costs_only_its_own_coefficient(random_effects):
    data = pupils(slope=4).assign(y=lambda d: (d["y"] > 0) & (d["kind"] != "c"))
    options = {"model": "logistic", "global_terms": "kind", "random_effects": random_effects}
    tree = fs.model_tree("y ~ x | u", data, max_depth=1, **options)
    rest = fs.model_tree("y ~ x | u", data[data["kind"] != "c"], max_depth=0, **options)
    rest = rest.split(1, "u", at=tree.nodes[0].split.threshold)
    assert tree.global_coefficients()["std_error"].isna().tolist() == [False, True, False]
    for column in ("estimate", "std_error"):
        assert_allclose(tree.coefficients()[column], rest.coefficients()[column], rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"random_effects": "school"}, "Cannot read the random effects"),
        ({"random_effects": "1 | "}, "is not a column that labels"),
        ({"random_effects": "1 | school + room"}, "is not a column that labels"),
        ({"random_effects": "1 | shcool"}, "school"),
        ({"random_effects": "(1 | school) + (1 | kind)"}, "are crossed"),
        ({"random_effects": "1 | age"}, "has one row"),
        ({"random_effects": "0 | school"}, "empty, constant or collinear"),
        ({"random_effects": "1 | school", "cluster": "kind"}, "cut across"),
        ({"random_effects": "1 | school", "model": "gamma"}, "needs the 'linear'"),
        ({"random_effects": "1 | school", "rules": "partykit"}, "tests of its own"),
        ({"random_effects": 3}, "Give one text"),
        ({"random_effects": "1 | size", "global_terms": "C(size)"}, "stand for the same thing"),
        ({"global_terms": "x"}, "keep it in one place"),
        ({"global_terms": "y"}, "part of the response"),
        ({"global_terms": "1"}, "Name columns"),
        ({"global_terms": "age", "robust": True}, "robust=True takes no"),
        ({"global_terms": "age", "test_coefficients": "age"}, "no coefficient of the leaves"),
    ],
)
def test_a_bad_call_says_what_to_do(options, message):
    with pytest.raises(fs.FissureError, match=message):
        fs.model_tree(FORMULA, DATA, **options)


def test_the_record_holds_the_seed():
    tree = fs.model_tree("y ~ x | u", pupils(), random_effects="1 | school", seed=7)
    assert tree.record.options["seed"] == tree.to_dict()["options"]["seed"] == 7
