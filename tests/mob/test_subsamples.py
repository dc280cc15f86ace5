"""A grower's trees are those that `model_tree` grows on the same rows."""

import dataclasses
import inspect
import pickle

import numpy as np
import pytest

import fissure as fs
from fissure.mob.evidence.statistics import Ordering, has_few_values, ordered_cells, shuffled_sums
from fissure.mob.options import ModelTreeOptions
from tests.mob.samples import FORMULA, outline, subgroups


@pytest.fixture(scope="module")
def data():
    rng, table = np.random.default_rng(0), subgroups()
    table["age"] = table["age"].mask(rng.random(400) < 0.1)
    return table.assign(w=rng.integers(0, 4, 400), shift=rng.normal(size=400), id=table.index // 4)


def assert_same(record, tree):
    assert outline(record) == outline(tree)
    assert len(record.nodes) > 1
    for ours, theirs in zip(record.nodes, tree.nodes, strict=True):
        np.testing.assert_allclose(ours.fit.coefficients, theirs.fit.coefficients)
        np.testing.assert_allclose(ours.fit.covariance, theirs.fit.covariance)
        for name, test in ours.tests.items():
            assert test.log_p == pytest.approx(theirs.tests[name].log_p, nan_ok=True)


@pytest.mark.parametrize("options", [{}, {"cluster": "id"}, {"ties": "rows"}, {"prune": "bic"}])
def test_a_subsample_gives_the_tree_of_its_rows(data, options):
    grower = pickle.loads(pickle.dumps(fs.model_tree(FORMULA, data, **options)._call.grower(data)))
    kept = data["w"].to_numpy() > 0
    assert_same(
        grower.grow(kept * 1.0, seed=3), fs.model_tree(FORMULA, data[kept], seed=3, **options)
    )


def test_weights_and_an_offset_act_as_columns(data):
    grower = fs.model_tree(FORMULA, data)._call.grower(data)
    record = grower.grow(data["w"].to_numpy(float), data["shift"].to_numpy())
    assert_same(record, fs.model_tree(FORMULA, data, weights="w", offset="shift"))
    assert_same(grower.grow(), fs.model_tree(FORMULA, data))


@pytest.mark.parametrize("option", ["honest", "robust"])
def test_honest_and_robust_subsamples_give_the_tree_of_their_rows(data, option):
    data = data.assign(y=data["y"] + 30 * (data.index % 100 == 1))
    grower = fs.model_tree(FORMULA, data, **{option: True})._call.grower(data)
    kept = data["w"].to_numpy() > 0
    expected = fs.model_tree(FORMULA, data[kept], seed=1, **{option: True})
    record = grower.grow(kept * 1.0, seed=1)
    assert outline(record) == outline(expected)
    assert record.nodes[0].coefficients == pytest.approx(expected.nodes[0].coefficients)


def test_a_pruned_tree_is_regrown_pruned(data):
    pruned = fs.model_tree(FORMULA, data, alpha=0.9).prune("bic")
    assert_same(pruned._call.grower(data).grow(), pruned)


def test_the_signature_lists_every_option():
    parameters = list(inspect.signature(fs.model_tree).parameters.values())
    names = [field.name for field in dataclasses.fields(ModelTreeOptions)]
    assert {p.name: p.default for p in parameters[-len(names) :]} == dict.fromkeys(names)
    with pytest.raises(fs.OptionError, match="max_depth"):
        fs.model_tree(FORMULA, subgroups(), max_dept=1)


@pytest.mark.parametrize("seed", range(5))
def test_the_cells_along_an_order_are_those_between_admissible_cuts(seed):
    rng = np.random.default_rng(seed)
    values, weights = rng.integers(0, 12, 40), rng.integers(1, 4, 40).astype(float)
    order = np.argsort(values[:35]).astype(np.int32)  # the last five rows are missing
    ranks, size = values[order].astype(np.int32), weights[:35].sum()
    cuts = [v for v in set(ranks) if 9 <= weights[:35][values[:35] <= v].sum() <= size - 9]
    expected = [sum(v > cut for cut in cuts) for v in values[:35]]
    of_row, sizes = ordered_cells(Ordering(order, ranks, weights, size, 9.0), 40)
    assert of_row.tolist() == expected + [len(cuts) + 1] * 5
    assert sizes.tolist() == np.bincount(expected, weights[:35]).tolist()
    assert has_few_values(ranks, len(set(ranks)))
    assert not has_few_values(ranks, len(set(ranks)) - 1)


def test_shuffled_sums_follow_a_plain_shuffle():
    rng = np.random.default_rng(0)
    pool, uniforms, rows = rng.normal(size=(9, 2)), rng.random((4, 7)), list(range(9))
    for sums, draws in zip(
        shuffled_sums(pool, np.array([3, 0, 4]), uniforms), uniforms, strict=True
    ):
        for i, uniform in enumerate(draws):
            j = i + int(uniform * (9 - i))
            rows[i], rows[j] = rows[j], rows[i]
        np.testing.assert_allclose(sums, [pool[rows[:3]].sum(0), [0, 0], pool[rows[3:7]].sum(0)])
