"""What a tree must not depend on, and what it does with awkward data."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from tests.cases import table
from tests.mob.samples import FORMULA, outline, p_values, subgroups
from tests.oracles import linear_scan as oracle


def test_titanic():
    types = {"Survived": fs.Nominal(["No", "Yes"])}
    formula = "Survived ~ Treatment | Age + Gender + Class"
    tree = fs.model_tree(formula, table("titanic.csv"), model="logistic", prune="bic", types=types)
    assert [leaf.n for leaf in tree.leaves] == [706, 285, 1210]
    effects = [leaf.coefficients["TreatmentPreferential"] for leaf in tree.leaves]
    assert effects == pytest.approx([1.327, 4.477, 4.318], abs=5e-4)
    assert tree.objective == pytest.approx(1060.98, abs=5e-3)


def test_topmodel():
    frame = table("topmodel2007.csv")
    pairs = [name for name in frame if "_vs_" in name]
    formula = f"cbind({pairs[0]}:{pairs[-1]}) ~ ."
    tree = fs.model_tree(formula, frame, model="bradley_terry")
    assert [node.split.variable for node in tree.nodes if node.split] == ["age", "q2", "gender"]
    assert tree.nodes[0].split.threshold == 52
    assert sorted(leaf.n for leaf in tree.leaves) == [30, 35, 56, 71]
    assert tree.objective == pytest.approx(1828.63, abs=5e-3)


def test_finds_the_subgroups():
    tree = fs.model_tree(FORMULA, subgroups())
    assert tree.node(1).split.threshold == 40
    assert tree.node(3).split.groups == (("north", "south"), ("east", "west"))
    assert [leaf.stop_reason for leaf in tree.leaves] == ["not_significant"] * 3


@pytest.mark.parametrize("n", [300, 1500])
@pytest.mark.parametrize("options", [{}, {"cluster": "school"}, {"weights": "count"}])
def test_row_order_does_not_matter(n, options):
    frame = subgroups(n, effect=5 / n**0.5).round(1)
    frame = frame.assign(school=np.arange(n) % 50, count=np.arange(n) % 2 + 1)
    frame["score"] = frame["score"].mask(frame.index % 9 == 0)
    options = {**options, "alpha_by_share": False}
    tree = fs.model_tree(FORMULA, frame, alpha=0.8, **options)
    assert len(tree.leaves) > 3
    assert "cluster" in options or any(node.split.permuted for node in tree.nodes if node.split)
    for other in (frame.sort_values("y"), frame.sample(frac=1, random_state=1)):
        again = fs.model_tree(FORMULA, other, alpha=0.8, **options)
        assert outline(again) == outline(tree)
        np.testing.assert_allclose(p_values(again), p_values(tree), atol=1e-7)


def test_threads_do_not_matter():
    frame = subgroups(60_000, effect=0.05)
    one, three = (fs.model_tree(FORMULA, frame, alpha=0.3, n_threads=n) for n in (1, 3))
    assert len(one.leaves) > 2
    assert one.to_dict() == three.to_dict()


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_units_do_not_matter(scale):
    frame = subgroups()
    scaled = frame.assign(y=(frame["y"] + 1e4) * scale, x=(frame["x"] + 1e4) / scale)
    tree, other = fs.model_tree(FORMULA, frame), fs.model_tree(FORMULA, scaled)
    assert outline(other) == outline(tree)
    np.testing.assert_allclose(p_values(other), p_values(tree), rtol=1e-5)


@pytest.mark.parametrize("cluster", [None, "school"])
def test_frequency_weights_are_repeated_rows(cluster):
    frame = subgroups(200).assign(count=np.arange(200) % 4, school=np.arange(200) % 67)
    weighted = fs.model_tree(FORMULA, frame, weights="count", cluster=cluster, prune="bic")
    repeated = frame.loc[frame.index.repeat(frame["count"])]
    expanded = fs.model_tree(FORMULA, repeated, cluster=cluster, prune="bic")
    assert weighted.record.sample.dropped == {"zero weight": 50}
    assert outline(weighted) == outline(expanded)
    assert (weighted.aic, weighted.bic) == pytest.approx((expanded.aic, expanded.bic))
    pd.testing.assert_frame_equal(weighted.coefficients(), expanded.coefficients())
    np.testing.assert_allclose(p_values(weighted), p_values(expanded), rtol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_missing_values_float(seed):
    rng, frame = np.random.default_rng(seed), subgroups(200, seed)
    hidden = [frame["age"] < 30, frame["age"] > 55, frame["age"] > 0][seed % 3]
    frame["age"] = frame["age"].mask(hidden & (rng.random(200) < 0.4))
    tree = fs.model_tree("y ~ x | age", frame, max_depth=1, calibrate=False)
    X, y, z = np.vander(frame["x"], 2), frame["y"].to_numpy(), frame["age"].to_numpy()
    sides = [left for left in oracle.threshold_splits(z) if 20 <= left.sum() <= 180]
    best = min(sides, key=lambda left: oracle.split_objective(X, y, np.ones(200), left))
    assert ((tree.apply(frame) == 2) == best).all()
    scores = X * (y - X @ np.linalg.lstsq(X, y)[0])[:, np.newaxis]
    statistics = [oracle.sup_lm(scores, z, 20), oracle.sup_lm(scores, np.isnan(z) * 1.0, 1)]
    assert np.isclose(tree.node(1).tests["age"].statistic, statistics).any()


@pytest.mark.parametrize("kind", ["numeric", "ordinal", "nominal"])
def test_missing_alone_can_be_the_subgroup(kind):
    frame = subgroups(effect=0)
    frame["grade"] = (frame["age"] // 20).mask(frame["score"] < 0.3)
    frame["y"] += 2 * frame["grade"].isna()
    tree = fs.model_tree(
        "y ~ x | grade", frame, types={"grade": kind}, ordinal_test="l2", max_depth=1
    )
    assert ((tree.apply(frame) == 3) == frame["grade"].isna()).all()


def test_dropped_rows_are_counted():
    frame = subgroups()
    frame.loc[:99, "score"] = frame.loc[:4, "x"] = np.nan
    assert fs.model_tree(FORMULA, frame).record.sample.dropped == {"missing x": 5}
    dropped = fs.model_tree(FORMULA, frame, missing="drop").record.sample.dropped
    assert dropped == {"missing x": 5, "missing score": 100}


def test_a_value_never_met_goes_to_the_larger_child():
    tree = fs.model_tree(FORMULA, subgroups())
    larger = max(tree.node(3).children, key=lambda child: tree.node(child).n)
    new = pd.DataFrame({"age": [60, 60, np.nan], "region": ["centre", None, "centre"]})
    assert tree.apply(new).tolist() == [larger] * 3


def test_runner_up_is_tried():
    frame = subgroups(effect=0.4).assign(flag=np.arange(400) < 15)
    frame["y"] += 4 * frame["flag"]
    options = {"formula": "y ~ x | flag + age", "data": frame, "calibrate": False}
    assert fs.model_tree(**options, runner_up=False).node(1).stop_reason == "no_admissible_split"
    assert fs.model_tree(**options).node(1).split.variable == "age"


def test_separation_stops():
    frame = subgroups().assign(y=lambda rows: rows["x"] > 0)
    tree = fs.model_tree(FORMULA, frame, model="logistic")
    assert tree.node(1).stop_reason == "separation"
    assert tree.coefficients()["std_error"].isna().all()
    assert np.isfinite(tree.predict_proba(frame)).all()


def test_a_hundred_levels():
    rng, frame = np.random.default_rng(0), subgroups(5000, effect=0)
    frame["town"] = rng.integers(100, size=5000)
    frame["y"] += frame["x"] * (frame["town"] % 3 == 0)
    tree = fs.model_tree("y ~ x | town", frame, types={"town": "nominal"}, max_depth=1)
    assert tree.node(1).split.groups[1] == tuple(range(0, 100, 3))
    assert "Not every grouping of 'town'" in str(tree)


def test_approximate_grouping_is_nearly_always_the_best():
    excess = []
    for seed in range(20):
        rng, frame = np.random.default_rng(seed), subgroups(300, seed, effect=0)
        town = rng.integers(10, size=300)
        frame["y"] += rng.normal(0, 0.4, 10)[town] + rng.normal(0, 0.4, 10)[town] * frame["x"]
        frame["town"] = pd.Categorical(town)
        exact, rough = (
            fs.model_tree("y ~ x | town", frame, max_depth=1, alpha=1, max_enumerated_levels=most)
            for most in (12, 2)
        )
        excess.append(rough.objective / exact.objective - 1)
    assert np.mean(np.array(excess) < 1e-9) >= 0.9
    assert -1e-9 < min(excess) <= max(excess) < 0.03


def test_exact_fits_and_constant_columns_stop_with_a_reason():
    frame = subgroups().assign(y=lambda rows: 2 * rows["x"] * (rows["age"] > 40) + 1, same=1.0)
    tree = fs.model_tree("y ~ x | age + same", frame)
    assert [leaf.stop_reason for leaf in tree.leaves] == ["tests_failed"] * 2
    assert math.isnan(tree.node(1).tests["same"].log_p)
    assert fs.model_tree("y ~ x | same", frame).node(1).stop_reason == "no_active_predictor"
    assert fs.model_tree(FORMULA, frame.head(3)).node(1).stop_reason == "min_child_size"


def test_a_regressor_that_is_constant_in_a_node_is_aliased_there():
    frame = subgroups().assign(retired=lambda rows: rows["age"] > 60)
    tree = fs.model_tree("y ~ x + retired | age + region", frame)
    assert math.isnan(tree.node(2).coefficients["retiredTrue"])
    assert tree.node(2).tests
    assert np.isfinite(tree.predict(frame)).all()


def test_a_tree_survives_pickling():
    tree = fs.model_tree(FORMULA, subgroups())
    assert pickle.loads(pickle.dumps(tree)).to_dict() == tree.to_dict()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x | agee", {}, "Did you mean 'age'"),
        ("y ~ x | y", {}, "part of the response"),
        ("~ x | age", {}, "no response"),
        ("y ~ 0 | age", {}, "no coefficient"),
        ("region ~ x | age", {}, "'logistic' or 'multinomial'"),
        ("y ~ x | score | age", {}, "no precision submodel"),
        (FORMULA, {"test_coefficients": ["z"]}, "does not estimate"),
        (FORMULA, {"min_child_size": 0.05}, "use min_child_share"),
        (FORMULA, {"trim": 0.7}, "share up to 0.5"),
        (FORMULA, {"max_dept": 1}, "Did you mean 'max_depth'"),
        (FORMULA, {"minsize": 30}, "min_child_size"),
        (FORMULA, {"cluster": "same"}, "one cluster"),
        (FORMULA, {"cluster": "absent"}, "no column 'absent'"),
        (FORMULA, {"weights": "x"}, "not negative"),
        (FORMULA, {"weights": "age", "precision_weights": "age"}, "Use one kind"),
    ],
)
def test_mistakes_are_named(formula, options, message):
    with pytest.raises(fs.FissureError, match=message):
        fs.model_tree(formula, subgroups().assign(same=1), **options)
