"""FIRM trees as a user meets them: invariances, controls, reports and mistakes."""

import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from fissure.firm.grower import FirmGrower
from fissure.firm.plan import Request
from tests.cases import table
from tests.firm.made import assert_same_tree, formula_of, mixed_table

DATA = mixed_table(3000)
RESPONSES = ["amount", "bought", "brand"]


def emv_tree(**options):
    data = table("firm_head_injury_emv.csv")
    return fs.firm_tree("outcome ~ emv", data, types={"emv": "floating"}, **options), data


@pytest.mark.parametrize("rules", ["calibrated", "firm", "chaid", "exhaustive_chaid"])
@pytest.mark.parametrize("response", RESPONSES)
def test_weights_equal_repeated_rows_in_any_order(response, rules):
    repeated = DATA.loc[DATA.index.repeat(DATA["w"])].sample(frac=1, random_state=1)
    weighted = fs.firm_tree(formula_of(response), DATA, weights="w", rules=rules, max_depth=3)
    assert_same_tree(
        weighted, fs.firm_tree(formula_of(response), repeated, rules=rules, max_depth=3)
    )


def test_threads_change_no_digit():
    data = mixed_table(200_000)
    one, two = (fs.firm_tree(formula_of("amount"), data, max_depth=2, n_threads=n) for n in (1, 2))
    assert one.nodes == two.nodes


@pytest.mark.parametrize("response", RESPONSES)
def test_leaves_hold_the_rows_that_apply_sends_there(response):
    tree = fs.firm_tree(formula_of(response), DATA, rules="firm")
    rows = DATA.dropna(subset=response)
    assert pd.Series(tree.apply(rows)).value_counts().to_dict() == {n.id: n.n for n in tree.leaves}
    grower = FirmGrower(Request(formula=formula_of(response)), DATA)
    assert_same_tree(fs.FirmTree(grower.refit(tree.record, np.ones(len(rows)))), tree)
    assert pickle.loads(pickle.dumps(tree)).to_dict() == json.loads(json.dumps(tree.to_dict()))


@pytest.mark.parametrize("kind", ["ordinal", None])
def test_every_way_to_write_a_gap_gives_one_tree(kind):
    values = [-1, 2, 3, None] * 30
    y = np.tile([0.0, 5.0, 9.0, 5.0], 30) + np.arange(120) % 7 / 7
    forms = [pd.Series(values, dtype=dtype) for dtype in (float, object, "Int64", "float32")]
    forms.append(pd.Series([pd.NA if v is None else v for v in values], dtype=object))
    trees = [fs.firm_tree("y ~ x", {"x": x, "y": y}, types=kind and {"x": kind}) for x in forms]
    for tree in trees:
        assert_same_tree(tree, trees[0])
    assert trees[0].node(1).split.groups[1] == (None, 2)


def test_whole_numbers_that_only_start_out_small_keep_their_values():
    x = np.tile([1, 2], 1500)
    x[1], x[2] = 2**40, -(2**63)
    tree = fs.firm_tree("y ~ x", {"x": x, "y": x == 2}, refine=False)
    assert tree.record.variables[0].cutpoints == (-(2.0**63), 1, 2)


def test_ten_separated_rows_say_why_they_are_not_split():
    data = {"x": [0] * 5 + [1] * 5, "y": list("aaaaabbbbb")}
    assert "min_node_size = 20" in str(fs.firm_tree("y ~ x", data, rules="firm"))
    tree = fs.firm_tree("y ~ x", data, rules="firm", min_node_size=2)
    assert [leaf.stop_reason for leaf in tree.leaves] == ["pure", "pure"]


def test_a_pure_child_has_its_value_exactly():
    x = np.arange(300) % 3
    tree = fs.firm_tree("y ~ x", {"x": x, "y": np.array([0.0, 0.1, 1e9 + 0.7])[x]}, rules="firm")
    found = sorted((leaf.outcome.mean, leaf.outcome.sd, leaf.stop_reason) for leaf in tree.leaves)
    assert found == [(0.0, 0, "pure"), (0.1, 0, "pure"), (1e9 + 0.7, 0, "pure")]


def test_an_identifier_is_left_out_and_many_levels_are_not():
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 400, 8000)
    data = {"id": [f"r{i}" for i in range(8000)], "shop": shop.astype(str)}
    tree = fs.firm_tree("y ~ .", data | {"y": rng.normal(size=8000) + 9 * (shop % 2)}, max_depth=1)
    assert "'id' was left out" in str(tree)
    assert all(len({int(v) % 2 for v in group}) == 1 for group in tree.node(1).split.groups)


def test_with_weights_a_column_of_distinct_text_counts_only_if_it_is_named():
    data = {"id": list("abcdefghijkl"), "x": [0, 1] * 6, "y": np.arange(12), "w": [5] * 12}
    assert list(fs.firm_tree("y ~ .", data, weights="w").node(1).tests) == ["x"]
    assert fs.firm_tree("y ~ id + x", data, weights="w").node(1).split.variable == "id"


def test_a_computed_response_ignores_rows_that_are_left_out():
    data = DATA.assign(amount=DATA["amount"].mask(DATA["w"] == 0, -1.0))
    tree = fs.firm_tree("log(amount) ~ income", data, weights="w")
    assert tree.record.sample.dropped["zero weight"] == (DATA["w"] == 0).sum()
    assert tree.node(1).split.variable == "income"


def test_children_can_be_capped_and_sizes_given_as_shares():
    x = np.arange(400) % 8
    data = {"x": x, "y": 10 * x + np.arange(400) % 5}
    assert len(fs.firm_tree("y ~ x", data).node(1).children) == 8
    assert len(fs.firm_tree("y ~ x", data, max_children=3).node(1).children) == 3
    shares = fs.firm_tree("y ~ x", data, min_child_share=0.15, min_node_share=0.5)
    assert_same_tree(shares, fs.firm_tree("y ~ x", data, min_child_size=60, min_node_size=200))
    assert min(leaf.n for leaf in shares.leaves) >= 60


def test_costs_change_the_predicted_class_and_not_the_splits():
    plain = fs.firm_tree("brand ~ income", DATA)
    costly = fs.firm_tree("brand ~ income", DATA, costs={"c": {"a": 50, "b": 50}})
    assert costly.nodes == plain.nodes
    assert set(costly.predict(DATA)) == {"c"} != set(plain.predict(DATA))


def test_a_forced_predictor_splits_with_the_p_value_of_a_search():
    data = DATA.assign(noise=np.arange(len(DATA)) % 4)
    tree = fs.firm_tree("bought ~ income + noise", data, force={1: "noise"})
    split = tree.node(1).split
    assert (split.variable, split.forced, len(split.groups)) == ("noise", True, 2)
    assert split.log_p_adjusted > math.log(0.05)
    assert tree.node(2).split.variable == "income"
    assert tree.prune(1e-300).node(1).split == split
    assert tree.trace().steps[-1].action == "merge"


def test_forcing_the_groups_that_a_search_finds_gives_its_p_values():
    searched, _ = emv_tree()
    forced, _ = emv_tree(force={"1": ["emv", [["7"], [6, None], [3, 4, 5], [1, 2]]]})
    assert forced.node(1).tests["emv"].log_p == searched.node(1).tests["emv"].log_p
    assert "forced split on emv" in str(forced)
    assert emv_tree(force={1: ("emv", [[1, 2, 3], [None], [4, 5, 6, 7]])})[0].node(2).n == 28


def test_a_resample_may_lack_a_forced_split():
    tree, data = emv_tree(force={1: ("emv", [[1], [None, 2, 3, 4, 5, 6, 7]])})
    assert (
        "cannot be split on 'emv' as forced"
        in tree._call.grower(data[data["emv"] != 1]).grow().sample.notes[-1]
    )


def test_a_resample_keeps_the_kind_of_response():
    tree, data = emv_tree()
    assert tree._call.grower(data[data["outcome"] != 2]).grow().classes is None
    ordinal = fs.firm_tree("outcome ~ emv", data, types={"outcome": "ordinal"}, scores=[0, 1, 5])
    assert ordinal._call.grower(data[data["outcome"] != 2]).grow().classes == (1, 2, 3)


def test_numerals_beside_a_floating_code_are_ordered_by_value():
    x = np.tile(["2", "10", "M", "1"], 20)
    tree = fs.firm_tree("y ~ x", {"x": x, "y": x == "10"}, types={"x": fs.Ordinal(floating="M")})
    assert tree.node(1).split.groups == ((None, "1", "2"), ("10",))


def test_missingness_and_filling_in():
    tree, data = emv_tree()
    (row,) = tree.missingness().itertuples()
    assert (row.variable, row.position, row.informative, row.fill) == ("emv", "high", True, 6)
    for column in (data["emv"], data["emv"].astype("Int64"), data["emv"].astype("category")):
        filled = tree.fill_missing(data.assign(emv=column))["emv"]
        assert (filled.dtype, filled.tolist()) == (column.dtype, data["emv"].fillna(6).tolist())
    assert data["emv"].isna().sum() == 28


def test_numbers_and_dates_are_filled_with_the_median_of_their_group():
    days = np.where(np.arange(404) < 40, np.nan, np.arange(404) % 4)
    y = 5 * (np.nan_to_num(days, nan=3) > 0) + np.arange(404) % 7 / 7
    data = pd.DataFrame({"days": days, "when": pd.to_datetime(days, unit="D"), "y": y})
    filled = fs.firm_tree("y ~ .", data).fill_missing(data)
    assert filled.loc[0, ["days", "when"]].tolist() == [2, pd.Timestamp("1970-01-03")]
    assert (filled[40:] == data[40:]).all(axis=None)


def test_the_manual_s_rules_isolate_an_outlier_by_its_conditions():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"site": rng.choice(list("abc"), 200), "y": rng.normal(size=200)})
    data.index = data.index.map("case {}".format)
    data.loc["case 17"] = "d", 12.0
    found = fs.firm_tree("y ~ site", data, rules="firm").isolated_cases()
    assert found[["response", "rule"]].to_dict("index") == {
        "case 17": {"response": 12.0, "rule": "site = d"}
    }


def test_a_trace_reads_like_the_manual_and_survives_saving(tmp_path):
    tree, data = emv_tree(rules="firm")
    trace = tree.trace()
    assert "t between neighbours: -4.3 0.9 2.5 1.7 0.3 3.0 2.6" in str(trace)
    assert trace.table()["action"].dropna().tolist() == ["merge"] * 4 + ["stop"]
    assert trace.to_dict()["categories"][0]["n"] == 28
    tree.save(tmp_path / "tree.json")
    loaded = fs.load(tmp_path / "tree.json")
    pd.testing.assert_frame_equal(loaded.trace(data=data).table(), trace.table())
    with pytest.raises(fs.OptionError, match="Pass the rows that it was grown on"):
        loaded.trace()
    with pytest.raises(fs.OptionError, match="Did you mean 'emv'"):
        tree.trace(1, "emw")
    with pytest.raises(fs.OptionError, match="Node 5 was not analysed"):
        tree.trace(5)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("amount ~ agee", {}, "Did you mean 'age'"),
        ("~ age", {}, "needs one response"),
        ("cbind(amount, w) ~ age", {}, "needs one response"),
        ("amount ~ amount + age", {}, "is the response"),
        ("amount ~ 1", {}, "leaves no predictor"),
        ("I(amount * 1e200) ~ age", {}, "Rescale it"),
        ("amount ~ age", {"alpha": 0.1}, "no option 'alpha'"),
        ("amount ~ age", {"rules": "spss"}, "Choose from"),
        ("amount ~ age", {"min_child_size": 0.05}, "use min_child_share"),
        ("amount ~ age", {"weights": DATA["w"]}, "must name a column"),
        ("amount ~ age", {"stream": True}, "file's path"),
        ("amount ~ grade", {"types": {"grade": fs.Ordinal(["low", "mid"])}}, "contains 'high'"),
        ("amount ~ age", {"types": {"amount": "nominal"}}, "classes, and the limit"),
        ("amount ~ age", {"costs": {"a": {"b": 2}}}, "is numeric"),
        ("brand ~ age", {"costs": {"a": {"z": 2}}}, "names the class 'z'"),
        ("brand ~ age", {"scores": [1, 2, 3]}, "Declare it ordinal"),
        ("brand ~ age", {"force": "age"}, "node id: predictor"),
        ("brand ~ age", {"force": {1: "region"}}, "is no predictor"),
        ("brand ~ age", {"force": {999: "age"}}, "no such node"),
        ("brand ~ grade", {"force": {1: ("grade", [["low"], ["mid"]])}}, "no group holds 'high'"),
        (
            "brand ~ grade",
            {"force": {1: ("grade", [["low", "high"], ["mid"]])}},
            "skips a category",
        ),
    ],
)
def test_a_mistake_is_named(formula, options, message):
    with pytest.raises(fs.FissureError, match=message):
        fs.firm_tree(formula, DATA, **options)


def test_a_table_with_no_usable_row():
    with pytest.raises(fs.DataError, match="None of the 3,000 rows can be used"):
        fs.firm_tree("amount ~ age + region", DATA.assign(amount=np.nan))
    with pytest.raises(fs.DataError, match="has no rows"):
        fs.firm_tree("brand ~ age + region", DATA[:0])
