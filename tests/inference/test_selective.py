"""Intervals that allow for the search, and comparisons between children."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import StratifiedTable
from statsmodels.stats.multitest import multipletests

import fissure as fs
from fissure.inference.intervals import wald_estimate
from fissure.inference.selective import Selection, failing_ranges, holm
from fissure.models.base import ModelData
from fissure.models.psychometric.mantel_haenszel import item_tests
from tests import cases

RANGES = st.lists(
    st.tuples(st.floats(0.05, 4), st.floats(0.1, 6), st.sampled_from([-1, 1])).map(
        lambda drawn: tuple(sorted([drawn[2] * drawn[0], drawn[2] * (drawn[0] + drawn[1])]))
    ),
    max_size=3,
)


def chance_below_zero(mean, ranges):
    grid = np.linspace(-30, 30, 600_000)
    density = stats.norm.pdf(grid, mean)
    for low, high in ranges:
        density[(low < grid) & (grid < high)] = 0
    return density[grid < 0].sum() / density.sum()


@given(RANGES)
def test_bounds_invert_the_truncated_normal_unless_that_would_narrow_them(ranges):
    below, above = Selection.of(ranges).half_widths(0.95)
    for reach, tail in (
        (below, 1 - chance_below_zero(-below, ranges)),
        (above, chance_below_zero(above, ranges)),
    ):
        assert reach > 1.959
        assert tail < 0.0252
        assert tail > 0.0248 or reach == pytest.approx(1.959964)


@given(RANGES, st.floats(-0.5, 0.5), st.sampled_from([8, np.inf]), st.sampled_from([1, np.inf]))
def test_the_p_value_at_a_bound_is_the_level(ranges, skewness, df, log_candidates):
    known = ("", 1.0, 2.0, df, 0.95, Selection.of(ranges, log_candidates))
    skewness *= not ranges
    for bound in wald_estimate(*known, 0, skewness)[3:5]:
        p = wald_estimate(*known, bound, skewness).p
        assert p == pytest.approx(0.05, abs=1e-6)


def test_failing_ranges_are_where_the_quadratic_is_negative():
    found = failing_ranges(3.0, np.array([2.0, -2.0, 0.5]), np.ones(3))
    np.testing.assert_allclose(found, [[-3, -1], [1, 3], [np.nan, np.nan]])


def test_holm():
    p = np.array([0.01, 0.04, np.nan, 0.03, 0.5])
    np.testing.assert_allclose(holm(p)[[0, 1, 3, 4]], multipletests(p[p > 0], method="holm")[1])


def shifted(step, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.normal(size=400), "z": np.arange(400) % 2})
    return rows.assign(y=rows["x"] + step * rows["z"] + rng.normal(size=400))


@pytest.mark.parametrize("grow", [fs.model_tree, fs.firm_tree])
def test_only_a_narrow_win_widens_an_interval_and_only_towards_the_sibling(grow):
    def reaches(step):
        table = grow("y ~ z", shifted(step)).coefficients()
        assert len(table) == 2
        return (table[["lower", "upper"]].T - table["estimate"]).abs() / table["std_error"]

    assert reaches(3).max(axis=None) < 2.1
    step = next(s for s in np.arange(0, 1, 0.02) if grow("y ~ z", shifted(s)).nodes[0].split)
    assert min(reaches(step).loc["upper", 0], reaches(step).loc["lower", 1]) > 3
    assert max(reaches(step).loc["lower", 0], reaches(step).loc["upper", 1]) < 2.1


def test_a_lax_level_and_the_peers_rules_say_that_they_ignore_the_search():
    for options in ({"alpha": 0.9}, {"rules": "partykit"}):
        assert "honest=True" in str(fs.model_tree("y ~ x | z", shifted(1), **options))


def test_intercepts_are_compared_at_the_mean_regressors():
    rows = shifted(1)
    centred, years = (
        fs.model_tree("y ~ x | z", rows.assign(x=rows["x"] - rows["x"].mean() + origin))
        for origin in (0, 2000)
    )
    pd.testing.assert_frame_equal(centred.changes(), years.changes(), rtol=1e-5)
    intercepts = centred.coefficients().query("term == '(Intercept)'")["estimate"]
    assert years.changes()["difference"][0] == pytest.approx(np.diff(intercepts).item())
    assert years.changes()["differs"].tolist() == [True, False]


def test_children_that_share_clusters_are_compared_within_them():
    rows = shifted(1).assign(person=np.arange(400) // 4)
    rows["y"] += 3 * np.random.default_rng(1).normal(size=100)[rows["person"]]
    tree = fs.model_tree("y ~ 1 | z", rows, cluster="person", alpha=1)
    direct = smf.ols("y ~ z", rows).fit(cov_type="cluster", cov_kwds={"groups": rows["person"]})
    assert tree.changes()["std_error"].item() == pytest.approx(direct.bse["z"], rel=0.01)


def test_summary_counts_events():
    rows = cases.table("gbsg2.csv")
    for formula, model in (("Surv(time, cens) ~ horTh", "cox"), ("cens ~ horTh", "logistic")):
        tree = fs.model_tree(f"{formula} | pnodes", rows, model=model)
        events = tree.summary().groupby("node")["events"].first()
        assert events.to_dict() == rows["cens"].groupby(tree.apply(rows)).sum().to_dict()


def test_a_tree_with_no_split_gives_its_strongest_evidence():
    for grow in (fs.model_tree, fs.firm_tree):
        assert "strongest evidence was for z, adjusted p" in str(grow("y ~ z", shifted(0)))


def test_mantel_haenszel_matches_statsmodels():
    rng = np.random.default_rng(0)
    answers = 1.0 * (rng.normal(size=(2, 900, 1)) > rng.logistic(size=(2, 900, 6)))
    groups = (
        ModelData(y=y, X=np.empty((900, 0)), weights=np.ones(900), offset=np.zeros(900))
        for y in answers
    )
    found = item_tests(*groups)
    for item in range(6):
        strata = ([y[y.sum(axis=1) == total, item] for y in answers] for total in range(1, 6))
        tables = [[[own.sum(), (1 - own).sum()] for own in stratum] for stratum in strata]
        direct = StratifiedTable(tables)
        assert found.delta[item, 0] == pytest.approx(-2.35 * direct.logodds_pooled)
        assert found.z[item, 0] ** 2 == pytest.approx(direct.test_null_odds().statistic)
