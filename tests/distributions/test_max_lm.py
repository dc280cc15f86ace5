"""The law of the largest LM statistic over fixed points."""

import math

import numpy as np
import pandas as pd
import pytest

from fissure.distributions.max_lm import log_max_lm_tail
from fissure.distributions.tails import log_chi2_tail
from tests.cases import reference_path


def test_table_of_p_values():
    table = pd.read_csv(reference_path("mob", "max_lm_p_values.csv"), dtype={"points": str})
    found = [
        log_max_lm_tail(row.statistic, row.k, np.array(row.points.split(), dtype=float))
        for row in table.itertuples()
    ]
    np.testing.assert_allclose(found, table["log_p_exact"], rtol=0, atol=1e-4)


@pytest.mark.parametrize("k", [1, 5, 60])
@pytest.mark.parametrize("excess", [3.0, 80.0, 1e5])
def test_tail_lies_between_one_point_and_bonferroni(k, excess):
    points, single = np.array([0.05, 0.3, 0.31, 0.9]), log_chi2_tail(k + excess, float(k))
    assert single < log_max_lm_tail(k + excess, k, points) < single + math.log(4) + 1e-4


def test_points_that_nearly_coincide_count_once():
    doubled = log_max_lm_tail(12.0, 2, np.array([0.2, 0.5, 0.5 + 1e-12, 0.7]))
    assert doubled == pytest.approx(log_max_lm_tail(12.0, 2, np.array([0.2, 0.5, 0.7])), abs=1e-4)
