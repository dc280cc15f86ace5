"""A search by groups of equal rows takes the steps that a search by rows takes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fissure as fs
from fissure.forward.core import duplicates
from tests.forward import test_linear_oracle as linear


@pytest.mark.parametrize(
    "shape", [linear.integers, linear.duplicated, linear.no_regressor, linear.rare_levels]
)
@pytest.mark.parametrize(("n", "seed"), [(40, 0), (300, 3), (1500, 5)])
def test_the_path_is_the_textbook_one(shape, n, seed, monkeypatch):
    monkeypatch.setattr(duplicates, "FEWEST_PAIRS", 0)
    linear.assert_textbook(shape, n, seed)


@pytest.mark.parametrize("model", ["linear", "poisson", "logistic", None])
@pytest.mark.parametrize(("n_values", "seed"), [(2, 0), (3, 1), (6, 2), (15, 3), (40, 4)])
def test_groups_change_no_step(model, n_values, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.integers(n_values, size=(2000, 2)) / n_values, columns=["a", "b"])
    eta = data["a"] - data["b"]
    data["y"] = rng.random(2000) < 0.5 + eta / 3 if model == "logistic" else rng.poisson(4 + eta)
    formula, options = ("y ~ a + b", {"model": model}) if model else ("~ a + b + y", {})
    traces = []
    for fewest in (0, np.inf):
        monkeypatch.setattr(duplicates, "FEWEST_PAIRS", fewest)
        traces.append(fs.forward_search(formula, data, rules="fsda", **options).record.trace)
    by_groups, by_rows = traces
    assert_array_equal(by_groups.path.moves, by_rows.path.moves)
    assert_allclose(by_groups.statistic, by_rows.statistic, rtol=1e-12)


def test_groups_are_used_only_where_many_rows_are_equal():
    values = np.random.default_rng(0).normal(size=(20_000, 2))
    assert duplicates.has_many_duplicates([values.round()])
    assert not duplicates.has_many_duplicates([values.round(), values[:, 0]])
    assert not duplicates.has_many_duplicates([values[:500].round()])


def test_rows_are_numbered_by_value():
    X, y = np.array([[0.0, 1], [-0.0, 1], [1, 0], [0, 1]]), np.array([2.0, 2, 2, 3])
    assert duplicates.number_rows([X, y]).tolist() == [0, 0, 1, 2]
