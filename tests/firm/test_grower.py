"""Trees from the encoded table are those from a DataFrame of the same rows."""

import dataclasses
import inspect
import pickle

import numpy as np
import pytest

import fissure as fs
from fissure.firm.grower import FirmGrower
from fissure.firm.options import FirmOptions
from fissure.firm.plan import Request
from tests.firm.made import assert_same_tree, formula_of, mixed_table

DATA = mixed_table(1500)


def grower_of(response, options=None, **call):
    request = Request(formula=formula_of(response), options=FirmOptions(**options or {}), **call)
    return FirmGrower(request, DATA)


@pytest.mark.parametrize("response", ["amount", "bought", "brand"])
@pytest.mark.parametrize("most", [1, 3])
@pytest.mark.parametrize("options", [{}, {"n_bins": 4, "min_child_share": 0.05}])
def test_weights_choose_rows_that_learn_their_own_bins(response, most, options):
    types = {"age": fs.Numeric([30, 50])}
    grower = pickle.loads(pickle.dumps(grower_of(response, options, types=types)))
    weights = np.random.default_rng(most).integers(0, most + 1, len(grower.table)).astype(float)
    rows = DATA[grower.table.used].assign(w=weights)
    expected = fs.firm_tree(formula_of(response), rows, weights="w", types=types, seed=5, **options)
    grown = grower.grow(weights, seed=5)
    assert_same_tree(fs.FirmTree(grown), expected)
    assert grown.options["seed"] == 5
    assert_same_tree(fs.FirmTree(grower.refit(grown, weights)), expected)


def test_without_weights_the_tables_own_apply():
    expected = fs.firm_tree(formula_of("brand"), DATA, weights="w")
    assert_same_tree(fs.FirmTree(grower_of("brand", weights="w").grow()), expected)


def test_a_subsample_keeps_the_codes_of_levels_and_classes_that_it_lacks():
    grower = grower_of("brand")
    rows = DATA[grower.table.used]
    tree = grower.grow(((rows["brand"] != "a") & (rows["region"] != "east")).to_numpy(float))
    assert (tree.classes, tree.nodes[0].outcome.counts[0]) == (("a", "b", "c"), 0)
    assert tree.variable("region").levels[0] == "east"


def test_an_offset_is_subtracted_from_numbers_and_refused_for_classes():
    grower = grower_of("amount")
    rows = DATA[grower.table.used]
    offset = rows["age"].to_numpy() / 2
    expected = fs.firm_tree(formula_of("amount"), rows.assign(amount=rows["amount"] - offset))
    assert_same_tree(fs.FirmTree(grower.grow(offset=offset)), expected)
    with pytest.raises(fs.OptionError, match="'bought' has classes"):
        grower_of("bought").grow(offset=np.zeros(len(DATA)))


def test_refitting_undoes_a_split_with_an_empty_child():
    grower = grower_of("bought")
    tree = grower.grow()
    stops = fs.FirmTree(tree).apply(DATA)
    kept = ~np.isin(stops, [node.id for node in tree.descend(2)])
    root, *others = grower.refit(tree, kept.astype(float)).nodes
    assert (root.n, root.stop_reason, others) == (kept.sum(), "pruned", [])
    with pytest.raises(fs.DataError, match="No row has a positive weight"):
        grower.refit(tree, np.zeros(len(DATA)))


def test_the_signature_lists_every_option():
    listed = list(inspect.signature(fs.firm_tree).parameters.values())
    fields = dataclasses.fields(FirmOptions)
    assert [(p.name, p.default) for p in listed[-len(fields) :]] == [(f.name, None) for f in fields]
