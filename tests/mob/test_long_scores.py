"""Scores with many columns are resampled by row, with the same distribution."""

import numpy as np
import pytest

from fissure.mob.evidence import resampling
from fissure.mob.evidence.statistics import Cells


@pytest.mark.parametrize("proportions", [None, "covariance", "given"])
def test_multipliers_by_row_have_the_covariance_of_those_by_cell(proportions):
    rng = np.random.default_rng(0)
    of_row = rng.integers(4, size=60).astype(np.int32)  # code 3 is left out
    terms = rng.normal(size=(60, 2)) * (1 + of_row[:, np.newaxis])
    cells = Cells(of_row, np.bincount(of_row)[:3].astype(float))
    if proportions == "given":
        proportions = cells.proportions(rng.random(60), 2)
    samplers = (
        resampling.normal_multipliers(terms, cells, proportions, False)[0],
        resampling._multipliers_by_row(terms, cells, proportions),
    )
    by_cell, by_row = (np.cov(s.draw(rng, 100_000).reshape(-1, 6).T) for s in samplers)
    np.testing.assert_allclose(by_row, by_cell, atol=0.03 * by_cell.max())
