"""The limiting law of the supLM statistic."""

import math

import numpy as np
import pandas as pd
import pytest

from fissure.distributions.sup_lm import log_sup_lm_tail
from fissure.distributions.tails import log_chi2_tail
from tests.cases import reference_path


def test_table_of_p_values():
    table = pd.read_csv(reference_path("mob", "suplm_p_values.csv"))
    found = [log_sup_lm_tail(row.statistic, row.k, row.trim) for row in table.itertuples()]
    np.testing.assert_allclose(found, table["log_p_exact"], rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("k", [1, 4, 41, 300])
@pytest.mark.parametrize("trim", [0.001, 0.1, 0.49])
def test_tail_falls_and_stays_above_that_of_one_point(k, trim):
    statistics = k + np.geomspace(0.5, 1e6, 40)
    tails = np.array([log_sup_lm_tail(statistic, k, trim) for statistic in statistics])
    assert (np.diff(tails) < 1e-9).all()
    assert (tails >= [log_chi2_tail(statistic, float(k)) for statistic in statistics]).all()


def test_far_tail_follows_its_expansion():
    statistic, k, duration = 1e5, 3, 2 * math.log(9)
    front = k / 2 * math.log(statistic / 2) - statistic / 2 - math.lgamma(k / 2)
    expected = front + math.log((1 - k / statistic) * duration + 4 / statistic)
    assert log_sup_lm_tail(statistic, k, 0.1) == pytest.approx(expected, abs=1e-4)


def test_one_candidate_gives_chi_squared():
    assert log_sup_lm_tail(7.0, 3, 0.5) == log_chi2_tail(7.0, 3.0)
    assert log_sup_lm_tail(0.0, 3, 0.1) == 0
