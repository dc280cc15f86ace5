"""The picture of how FIRM grouped a predictor's categories."""

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from fissure.views.formats import p_value
from tests.cases import ROOT
from tests.views.extents import assert_legible, drawn_labels
from tests.views.made_trees import AWKWARD


def test_groups_sit_together_and_the_steps_run_in_order():
    tree = fs.firm_tree("wage ~ occupation", pd.read_csv(ROOT / "data" / "cps1985.csv"))
    figure, trace = tree.plot("merges"), tree.trace().record
    assert "6 categories into 3 groups" in assert_legible(figure)
    places = dict(drawn_labels(figure))
    downwards = sorted((c.label for c in trace.categories), key=lambda level: -places[level].y0)
    for group in trace.test.groups:
        assert np.ptp([downwards.index(level) for level in group]) == len(group) - 1
    across = [places[p_value(step.pair.log_p)].x0 for step in trace.steps[:-1]]
    assert across == sorted(across)
    assert len(across) == 3


def test_a_resplit_is_marked():
    tree = fs.firm_tree("y ~ dose", pd.read_csv(ROOT / "data" / "firm_resplit.csv"), rules="firm")
    assert "resplit" in [step.action for step in tree.trace().steps]
    assert "divided again" in assert_legible(tree.plot("merges"))


@pytest.mark.parametrize("n_levels", [2, 45])
@pytest.mark.parametrize("response", ["numeric", "nominal"])
def test_long_labels_and_missing_values_are_legible(n_levels, response):
    rng = np.random.default_rng(0)
    codes = rng.integers(n_levels, size=1500)
    levels = np.array([None, *(f"{AWKWARD[at % 9]} {at}" for at in range(1, n_levels))])
    data = {AWKWARD[0]: levels[codes], "y": codes % 2 + rng.integers(2, size=1500)}
    text = assert_legible(fs.firm_tree("y ~ .", data, types={"y": response}).plot("merges"))
    assert f"{n_levels} categories" in text
    assert "missing" in text


def test_each_kind_of_tree_names_the_picture_that_it_has():
    data = pd.read_csv(ROOT / "data" / "journals.csv")
    with pytest.raises(fs.OptionError, match="Ask for 'merges'"):
        fs.firm_tree("log_subs ~ age", data).plot("process")
    with pytest.raises(fs.OptionError, match="Ask for 'process'"):
        fs.model_tree("log_subs ~ 1 | age", data).plot("merges")
