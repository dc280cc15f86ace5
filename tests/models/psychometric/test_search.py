"""The bounded split search, against refitting every candidate."""

import itertools

import numpy as np
import pytest

from fissure.models.base import NodeModel
from tests.models.simulate_psychometric import SIMULATORS, bind, responses

GROUPINGS = np.array(list(itertools.product([False, True], repeat=5)))[1:16]


def node(name, seed):
    rng = np.random.default_rng(seed)
    n_rows = (40, 90, 200)[seed % 3]
    shift = (0.0, 1.0)[seed % 2] * (np.arange(n_rows) > n_rows * rng.random())
    options = {"ties": seed < 3} if name == "bradley_terry" else {}
    if name != "multivariate_normal":
        options["missing"] = 0.25 * (seed > 1)
    frame = responses(name, rng, shift, 4 if name == "multivariate_normal" else 8, **options)
    model, data = bind(name, frame, rng.integers(1, 6, n_rows) if seed == 3 else None)
    return rng, model, data, model.fit(data)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", SIMULATORS)
def test_search_chooses_as_refitting_does(name, seed):
    rng, model, data, fit = node(name, seed)
    order, codes = np.arange(len(data)), rng.permutation(len(data)) % 5
    cuts = np.sort(rng.choice(np.arange(3, len(data) - 2), 20, replace=False))

    def choices(owner):
        grouping = owner.grouping_search(model, data, fit, codes, 5)
        return owner.best_cut(model, data, fit, order, cuts), grouping(GROUPINGS)

    for fast, slow in zip(choices(type(model)), choices(NodeModel), strict=True):
        assert fast.index == slow.index
        assert fast.objective == pytest.approx(slow.objective, rel=1e-8)


def test_perfect_fits_tie_and_the_first_wins():
    totals = np.random.default_rng(0).integers(1, 4, 30)
    frame = responses("rasch", np.random.default_rng(0), np.zeros(30), 4)
    frame[:] = 1.0 * (np.arange(4) < totals[:, np.newaxis])
    model, data = bind("rasch", frame)
    fit = model.fit(data)
    assert fit.objective == 0
    assert model.best_cut(data, fit, np.arange(30), np.arange(5, 25)).index == 0
