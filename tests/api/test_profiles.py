"""Trees of paired comparisons, items and several responses, as their users read them."""

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from fissure.errors import OptionError
from tests.cases import table
from tests.models.simulate_psychometric import SIMULATORS, responses


def two_groups(name, n_rows=400, **options):
    rng = np.random.default_rng(3)
    people = pd.DataFrame({"group": np.arange(n_rows) >= n_rows / 2, "age": rng.random(n_rows)})
    return responses(name, rng, 1.0 * people["group"], **options).join(people)


def grow(name, frame, **options):
    left = f"cbind({frame.columns[0]}:{frame.columns[frame.columns.get_loc('group') - 1]})"
    return fs.model_tree(f"{left} ~ group + age", frame, model=name, **options)


def biased_test(shifts, n_rows=2000):
    """Return answers to ten items, some harder in the second group, which is also the abler."""
    rng, group = np.random.default_rng(0), np.arange(n_rows) >= n_rows / 2
    difficulties = np.linspace(-1, 1, 10) + np.outer(group, np.pad(shifts, (0, 10 - len(shifts))))
    margins = rng.normal(group)[:, np.newaxis] - difficulties
    frame = pd.DataFrame(1 * (margins > rng.logistic(size=margins.shape))).add_prefix("q")
    return frame.assign(group=group, age=rng.random(n_rows))


def test_topmodel():
    formula = "cbind(Barbara_vs_Anni:Mandy_vs_Anja) ~ gender + age + q1 + q2 + q3"
    tree = fs.model_tree(formula, table("topmodel2007.csv"), model="bradley_terry")
    assert [node.split.variable for node in tree.nodes if node.split] == ["age", "q2", "gender"]
    assert tree.nodes[0].split.threshold == 52
    assert sorted(leaf.n for leaf in tree.leaves) == [30, 35, 56, 71]
    assert tree.objective == pytest.approx(1828.63, abs=0.005)
    assert "Barbara > Anja > Mandy > Fiona > Hana > Anni" in str(tree)


@pytest.mark.parametrize("name", SIMULATORS)
def test_profiles_label_the_predictions_and_survive_saving(name, tmp_path):
    frame = two_groups(name, missing=0.0 if name == "multivariate_normal" else 0.05)
    tree = grow(name, frame)
    tree.save(tmp_path / "tree.json")
    loaded = fs.load(tmp_path / "tree.json")
    assert tree.nodes[0].split.variable == "group"
    assert str(loaded) == str(tree)
    assert loaded.log_likelihood(frame) == pytest.approx(tree.log_likelihood())
    pd.testing.assert_frame_equal(loaded.changes(), tree.changes())
    for kind in tree.prediction_kinds:
        np.testing.assert_array_equal(
            loaded.predict(frame, kind=kind), tree.predict(frame, kind=kind)
        )
    for kind in tree.record.specification.model.profiles:
        predictions = loaded.predict(frame[["group", "age"]], kind=kind)
        np.testing.assert_array_equal(predictions, tree.profiles(kind)[tree.apply(frame)].T)


@pytest.mark.parametrize("name", SIMULATORS)
def test_weights_act_as_repeated_rows_in_any_order(name):
    frame = two_groups(name, 200).assign(count=np.resize([1, 2, 1, 1], 200))
    repeated = frame.loc[frame.index.repeat(frame["count"])].sample(frac=1, random_state=0)
    weighted = grow(name, frame, weights="count", max_depth=1)
    assert len(weighted.leaves) == 2
    pd.testing.assert_frame_equal(weighted.profiles(), grow(name, repeated, max_depth=1).profiles())


def test_the_biased_items_are_found_even_if_one_is_the_reference():
    tree = grow("rasch", biased_test([1.0, 0.0, 0.8, 0.8]), max_depth=1)
    bias = tree.item_bias().set_index("item")
    assert bias.index[bias["differs"]].tolist() == ["q0", "q2", "q3"]
    assert not bias.loc[bias["differs"], "anchor"].any()
    assert bias.loc["q0", "lower"] < 1.0 < bias.loc["q0", "upper"]
    np.testing.assert_allclose(tree.changes()["difference"], bias["difference"])
    assert "harder in [3] than in [2]: q0 +" in str(tree)


def test_the_first_item_as_anchor_gives_the_differences_of_the_coefficients():
    tree = grow("rasch", biased_test([0.0, 1.0]), max_depth=1)
    left, right = (tree.coefficients([node]) for node in (2, 3))
    bias = tree.item_bias(anchor="q0")
    np.testing.assert_allclose(
        bias["difference"], [0, *(right.estimate - left.estimate)], atol=1e-9
    )
    errors = [np.nan, *np.hypot(left.std_error, right.std_error)]
    np.testing.assert_allclose(bias["std_error"], errors)
    assert bias["p_adjusted"].min() == pytest.approx(9 * bias["p"].min(), rel=1e-9, abs=0)
    np.testing.assert_allclose(tree.item_bias((3, 2), anchor=["q0"]).difference, -bias.difference)


def test_an_item_that_one_side_always_solves_is_reported():
    frame = biased_test([])
    frame.loc[frame["group"], "q4"] = 1
    tree = grow("rasch", frame, max_depth=1)
    assert tree.item_bias().query("difference != difference")["item"].tolist() == ["q4"]
    assert "not estimated in both [3] and [2]: q4" in str(tree)
    assert "Node 3: 'q4' cannot be estimated here: every answer is 1." in str(tree)


def test_an_item_with_a_null_category_is_compared_from_end_to_end():
    frame = two_groups("partial_credit", 1000)
    frame.loc[frame["group"], "q2"] = frame["q2"].replace(1, 2)
    tree = grow("partial_credit", frame, max_depth=1)
    change = tree.profiles()[3] - tree.profiles()[2]
    np.testing.assert_allclose(tree.item_bias(anchor="q1")["difference"], change - change["q1"])
    by_threshold = tree.item_bias(by_threshold=True)
    assert by_threshold.loc[by_threshold["difference"].isna(), "item"].tolist() == ["q2", "q2"]


def test_a_lone_root_has_no_bias():
    bias = grow("rasch", biased_test([], 100), max_depth=0).item_bias()
    assert bias.empty
    assert {"baseline", "node", "item", "differs"} <= set(bias.columns)


def test_mistakes_are_named():
    frame = biased_test([1.5], 400)
    tree = grow("rasch", frame)
    with pytest.raises(OptionError, match="Node 1 holds the rows of node 2"):
        tree.item_bias([2, 1])
    with pytest.raises(OptionError, match="Give the ids of two nodes"):
        tree.item_bias([2])
    with pytest.raises(OptionError, match="anchor names 'Q1', .* Did you mean 'q1'"):
        tree.item_bias(anchor=["Q1"])
    with pytest.raises(OptionError, match="worth"):
        tree.profiles("worth")
    linear = fs.model_tree("q0 ~ age | group", frame)
    with pytest.raises(OptionError, match="has no profiles"):
        linear.profiles()
    with pytest.raises(OptionError, match="has no items"):
        linear.item_bias()


def test_a_profiles_standard_errors_are_the_trees_own():
    frame = biased_test([], n_rows=300)
    copied = pd.concat([frame] * 4).rename_axis("person").reset_index().iloc[:, [*range(1, 13), 0]]
    once, four_times = (
        grow("rasch", rows, max_depth=0, **options).profiles("difficulty_std_error")
        for rows, options in ((frame, {}), (copied, {"cluster": "person"}))
    )
    np.testing.assert_allclose(four_times, once)
