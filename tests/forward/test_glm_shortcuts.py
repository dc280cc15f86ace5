"""The shortcuts of a large binary search against the search that takes none."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fissure as fs
from fissure.forward.glm import boundary as glm_boundary
from fissure.forward.glm import search as glm
from fissure.forward.glm import simulation as glm_simulation
from fissure.forward.glm.fit import SEPARATED


def searched(n_rows, link="logit", **options):
    rng = np.random.default_rng(5)
    data = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "shift"]) * [1, 1, 0.2]
    data["y"] = rng.logistic(size=n_rows) < data["a"] - data["b"] + data["shift"] - 0.5
    model = fs.models.GLM("binomial", link)
    return fs.forward_search("y ~ a + b", data, model=model, **options).record.trace


@pytest.mark.parametrize(("link", "offset"), [("logit", None), ("probit", "shift")])
def test_fitting_the_boundary_alone_changes_no_fit(link, offset, monkeypatch):
    quick = searched(4000, link, offset=offset).run
    monkeypatch.setattr(glm_boundary, "SMALLEST_SUBSET", 10**9)
    slow = searched(4000, link, offset=offset).run
    assert not np.array_equal(quick.betas, slow.betas)  # the sums were taken in another order
    fitted = slow.outcomes != SEPARATED
    assert ((quick.outcomes != SEPARATED) == fitted).all()
    assert_allclose(quick.betas[fitted], slow.betas[fitted], rtol=1e-4, atol=1e-6)


def test_simulations_that_start_late_give_the_same_envelopes(monkeypatch):
    monkeypatch.setattr(glm, "_ROWS_FOR_ENVELOPES", 0)  # so as to take the fewest simulations
    quick = searched(2000).calibration
    monkeypatch.setattr(glm_simulation, "FEWEST_ROWS_TO_SKIP", 10**9)
    slow = searched(2000).calibration
    assert not np.array_equal(quick.null.shifts, slow.null.shifts)
    assert_allclose(quick.null.shifts, slow.null.shifts, atol=1e-4)
    assert quick.threshold == pytest.approx(slow.threshold, abs=1e-4)
