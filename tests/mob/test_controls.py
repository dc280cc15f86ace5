"""The options and methods that no reference case covers."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import fissure as fs
from fissure.mob.process import fluctuation_process
from fissure.mob.refit import refit
from fissure.tree.records import Training
from tests.mob.samples import FORMULA, outline, subgroups


@pytest.fixture(scope="module")
def frame():
    return subgroups().assign(school=np.arange(400) % 80, precision=np.arange(400) % 3 + 0.5)


@pytest.fixture(scope="module")
def tree(frame):
    return fs.model_tree(FORMULA, frame)


@pytest.mark.parametrize("option", [{}, {"cluster": "school"}, {"precision_weights": "precision"}])
def test_leaves_are_direct_fits(frame, option):
    tree_options = {"offset": "log(age)", "std_errors": "model", **option}
    tree = fs.model_tree(FORMULA, frame, **tree_options)
    assert len(tree.leaves) > 1
    for leaf in tree.leaves:
        rows, how = tree.rows(leaf.id), {"use_t": True}
        if "cluster" in option:
            how |= {"cov_type": "cluster", "cov_kwds": {"groups": rows["school"]}}
        weights = rows["precision"] if "precision_weights" in option else 1.0
        direct = smf.wls("I(y - np.log(age)) ~ x", rows, weights=weights).fit(**how)
        found = tree.coefficients(leaf.id)
        np.testing.assert_allclose(found[["estimate", "std_error"]].T, [direct.params, direct.bse])
        alone = fs.model_tree(FORMULA, rows, **tree_options, max_depth=0).coefficients()
        np.testing.assert_allclose(alone[["lower", "upper"]], direct.conf_int(), rtol=1e-8)
        assert leaf.fit.log_likelihood == pytest.approx(direct.llf)


def test_log_likelihood_of_new_rows(tree, frame):
    assert tree.log_likelihood(frame) == pytest.approx(tree.log_likelihood())
    new = subgroups(50, seed=1)
    spreads = [(tree.node(i).objective / tree.node(i).n) ** 0.5 for i in tree.apply(new)]
    expected = stats.norm.logpdf(new["y"], tree.predict(new), spreads).sum()
    assert tree.log_likelihood(new) == pytest.approx(expected)
    with pytest.raises(fs.DataError, match="Row 0 has no log-likelihood"):
        tree.log_likelihood(new.assign(y=np.nan))


def test_any_nodes_model_and_rows(tree, frame):
    older = frame[frame["age"] > 40]
    pd.testing.assert_frame_equal(tree.rows(3), older, check_column_type=False)
    direct, model = smf.ols("y ~ x", older).fit(cov_type="HC3"), tree.fitted_model(3)
    np.testing.assert_allclose(model.predict(frame[["x"]]), direct.predict(frame))
    np.testing.assert_allclose(model.covariance, direct.cov_params())
    assert tree.map_nodes(lambda node: node.n, [1, 3]) == {1: 400, 3: len(older)}


def test_a_function_of_each_leafs_model(tree, frame):
    means = tree.predict(frame, function=lambda model, rows: model.predict(rows))
    np.testing.assert_allclose(means, tree.predict(frame))
    assert (tree.predict(frame, function=lambda model, rows: model.node) == tree.apply(frame)).all()
    with pytest.raises(fs.OptionError, match="returned 2 values"):
        tree.predict(frame, function=lambda model, rows: [1, 2])


def test_sizes(frame):
    by_share = fs.model_tree(FORMULA, frame, min_child_share=0.07, alpha=1)
    assert by_share.record.options["min_child_size"] == 28
    assert min(leaf.n for leaf in by_share.leaves) == 28
    assert fs.model_tree(FORMULA, frame, min_child_size=30.7).record.options["min_child_size"] == 30
    assert fs.model_tree(FORMULA, frame, max_depth=0).node(1).stop_reason == "max_depth"


def test_max_features_follows_the_seed(frame):
    def drawn(seed):
        return tuple(fs.model_tree(FORMULA, frame, max_features=2, seed=seed).node(1).tests)

    assert drawn(3) == drawn(3)
    assert {len(names) for names in map(drawn, range(8))} == {2}
    assert len(set(map(drawn, range(8)))) > 1


def test_multiway_skips_a_level_that_the_node_lacks(frame):
    rows = frame[(frame["age"] <= 40) | (frame["region"] != "south")]
    tree = fs.model_tree(FORMULA, rows, multiway=True)
    assert tree.node(3).split.groups == (("east",), ("north",), ("west",))


def test_pruning_later_is_pruning_at_once(frame, tree):
    lax = {"alpha": 0.9, "alpha_by_share": False}
    large = fs.model_tree(FORMULA, frame, **lax)
    assert len(large.leaves) > len(tree.leaves)
    at_once = fs.model_tree(FORMULA, frame, prune="bic", **lax)
    assert outline(large.prune("bic")) == outline(at_once) == outline(tree)


def test_a_pruning_rule_of_ones_own(frame, tree):
    calls = []

    def rule(objective, df, n):
        calls.append((objective, df, n))
        return n[0] < 400

    pruned = fs.model_tree(FORMULA, frame, prune=rule, split_df=3)
    assert pruned.node(3).stop_reason == "pruned"
    assert pruned.node(3).tests
    below = tree.node(4).objective + tree.node(5).objective
    assert calls[0] == ((tree.node(3).objective, below), (2, 7), (tree.node(3).n, 400))


@pytest.mark.parametrize("variable", ["age", "score", "region"])
def test_the_process_shows_the_test(tree, frame, variable):
    training = Training(frame, np.ones(400, dtype=bool))
    process = fluctuation_process(tree.record, training, 3, variable)
    test = tree.node(3).tests[variable]
    total = process.values.max() if process.cumulative else process.values.sum()
    assert total == pytest.approx(test.statistic)
    assert (total > process.boundary) == (test.log_p_adjusted < np.log(0.05))
    assert len(process.points) == len(process.components)


def test_refitting_keeps_the_splits_that_the_new_rows_reach(tree):
    new = subgroups(300, seed=5).query("age <= 40 or region == 'east'")
    record = refit(tree.record, new)
    assert [node.stop_reason for node in record.nodes] == [None, "not_significant", "pruned"]
    direct = smf.ols("y ~ x", new.query("age > 40")).fit()
    np.testing.assert_allclose(record.node(3).fit.coefficients, direct.params)
    assert record.node(3).n == direct.nobs


def test_a_term_stands_for_its_coefficients_among_those_tested():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=200), "arm": rng.choice(list("abc"), 200), "z": rng.random(200)}
    by_term, by_name = (
        fs.model_tree("y ~ arm | z", data, test_coefficients=names)
        for names in ("arm", ["armb", "armc"])
    )
    assert by_term.to_dict() == by_name.to_dict()
