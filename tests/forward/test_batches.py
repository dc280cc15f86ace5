"""Searches in which one fit serves a batch of steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fissure as fs
from fissure.forward.core import batches
from fissure.forward.core.batches import BatchSearch
from tests.forward.kinds import calcium_model, glm_table, uptake_table
from tests.oracles.forward_kinds import smallest

N_ROWS = 1_000


@pytest.mark.parametrize("balanced", [False, True])
def test_every_subset_holds_the_best_rows_under_the_last_fit(balanced, monkeypatch):
    monkeypatch.setattr(batches, "EXACT_ROWS", 0)
    rng = np.random.default_rng(0)
    ones = rng.random(N_ROWS) < 0.1
    strata = [ones, ~ones] if balanced else [np.ones(N_ROWS, dtype=bool)]
    search, given = BatchSearch(np.arange(5), N_ROWS, 1e-9, ones if balanced else None), []
    for _ in search:
        values, monitored, terms = rng.random((3, N_ROWS)).round(2)  # with many ties
        steps = search.advance(values, monitored, terms)
        given += [(values, monitored, terms)] * (steps.stop - steps.start)
    path = search.path()
    for at, (values, monitored, terms) in enumerate(given):
        inside, size = path.inside(5 + at), min(6 + at, N_ROWS)
        assert search.totals[at] == pytest.approx(terms[inside].sum())
        n_ones = max(round(size * ones.sum() / N_ROWS), 1)
        for k, stratum in enumerate(strata):
            quota = (n_ones, size - n_ones)[k] if balanced else size
            assert_array_equal(path.inside(size)[stratum], smallest(values[stratum], quota))
            assert search.nearest[k, at] == monitored[stratum & ~inside].min(initial=np.inf)
            assert search.farthest[k, at] == monitored[stratum & inside].max(initial=-np.inf)


def test_fits_grow_with_the_log_of_the_rows():
    def n_fits(n_rows):
        search, values = BatchSearch(np.arange(5), n_rows, 0.0), np.arange(float(n_rows))
        return len([search.advance(values, values) for _ in search])

    assert n_fits(batches.EXACT_ROWS) == batches.EXACT_ROWS - 4
    assert n_fits(40_000) - n_fits(4_000) == pytest.approx(64 * np.log(10), rel=0.05)


def wide_counts(rng):
    return glm_table(rng, N_ROWS, "poisson", "log", 3, 0.5, 17), fs.models.GLM("quasipoisson")


def binary(rng):
    return glm_table(rng, N_ROWS, "binomial", "logit", -0.5, 1), "logistic"


def nonlinear(rng):
    return uptake_table(rng, N_ROWS), calcium_model()


@pytest.mark.parametrize("kind", [wide_counts, binary, nonlinear])
def test_batches_keep_close_to_the_exact_search_and_end_as_it_does(kind, monkeypatch):
    data, model = kind(np.random.default_rng(1))
    exact = fs.forward_search("y ~ .", data, model=model, n_subsets=30).record.trace
    monkeypatch.setattr(batches, "EXACT_ROWS", 0)
    batched = fs.forward_search("y ~ .", data, model=model, n_subsets=30).record.trace
    assert_array_equal(batched.path.entry_order[-50:], exact.path.entry_order[-50:])
    assert np.isnan(batched.curves["cook"][-100:-70]).all()
    for name, curve in exact.curves.items():
        assert_allclose(batched.curves[name][-50:], curve[-50:], rtol=1e-4)
        if name not in ("cook", "link_test"):
            assert_allclose(batched.curves[name][-120:], curve[-120:], rtol=0.03)
