import math

import mpmath
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fissure.distributions.tails import log_chi2_tail, log_f_tail, log_t_two_sided
from tests.cases import case

DF = st.floats(0.3, 5000)


def test_reference_values():
    tails = case("firm", "log_tails")
    for row in tails["chi2"]:
        log_p = log_chi2_tail(float(row["x"]), float(row["df"]))
        assert log_p == pytest.approx(row["log_p"], rel=1e-10)
    for row in tails["f"]:
        log_p = log_f_tail(float(row["f"]), float(row["df1"]), float(row["df2"]))
        assert log_p == pytest.approx(row["log_p"], rel=1e-10)


@given(st.floats(-4, 8), DF, DF)
def test_moderate_tails_equal_scipy(z, df1, df2):
    chi2 = stats.chi2.isf(stats.norm.sf(z), df1)
    assert log_chi2_tail(chi2, df1) == pytest.approx(stats.chi2.logsf(chi2, df1), rel=1e-9)
    f = chi2 / df1
    assert log_f_tail(f, df1, df2) == pytest.approx(stats.f.logsf(f, df1, df2), rel=1e-9)


@pytest.mark.parametrize("t", [0.01, 1.0, 1.7, 1.75, 5.0, 60.0])
@pytest.mark.parametrize("df", [1e5, 1e9])
def test_huge_degrees_of_freedom_lose_no_digits(t, df):
    with mpmath.workdps(40):
        n = mpmath.mpf(df)
        top = (1 + t * t / n) ** (-(n + 1) / 2)
        area = mpmath.quad(
            lambda u: (1 + u * u / n) ** (-(n + 1) / 2) / top, [t, t + 0.2, t + 2, t + 20]
        )
        exact = mpmath.log(2 * area * top / (mpmath.sqrt(n) * mpmath.beta(0.5, n / 2)))
    assert log_t_two_sided(-t, df) == pytest.approx(float(exact), rel=1e-12)


def test_ends_of_the_range():
    for tail in (lambda x: log_chi2_tail(x, 3.0), lambda x: log_f_tail(x, 3.0, 7.0)):
        assert tail(0.0) == 0
        assert tail(math.inf) == -math.inf
        assert math.isnan(tail(math.nan))
