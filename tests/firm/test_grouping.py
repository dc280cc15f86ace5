"""The compiled search against the oracle, on small tables full of ties."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fissure as fs
from fissure.data.sources import Memory
from fissure.firm.grouping.analysis import LOG_P
from fissure.firm.grouping.screening import Screen
from fissure.firm.grower import FirmGrower
from fissure.firm.options import FirmOptions
from fissure.firm.plan import Request
from fissure.firm.tables import Block, tally
from tests.firm.made import mixed_table
from tests.oracles import firm as oracle

OPTIONS = [
    {},
    {"alpha_merge": 0.3, "alpha_resplit": 0.6},
    {"alpha_merge": 0.02, "alpha_resplit": 0.3, "pair_variance": "pair"},
    {"statistic": "likelihood_ratio", "resplit": False, "min_child_size": 9},
    {"alpha_merge": 0.7, "max_children": 3, "min_child_size": 4},
    {"search": "exhaustive"},
    {"search": "exhaustive", "max_children": 2, "pair_variance": "pair"},
]


def random_node(rng, response):
    n_rows, n_categories = rng.integers(12, 90), rng.integers(2, 8)
    x = rng.choice(n_categories, n_rows, p=rng.dirichlet(np.full(n_categories, 2.0)))
    x[:2] = 0, 1
    signal = rng.normal(size=n_categories)[x] * rng.choice([0, 0.5, 2]) + rng.normal(size=n_rows)
    y = {
        "badly scaled": 1e6 + signal * 1e-1,
        "tied": np.round(signal / 2),
        "two classes": (signal > 0.5) * 1,
        "four classes": np.digitize(signal, [-1, 0, 1.5]),
    }[response]
    y[:2] = y.min(), y.max() + (y.max() == y.min())
    return x - rng.integers(2), y


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("response", ["badly scaled", "tied", "two classes", "four classes"])
def test_the_groups_are_those_of_the_oracle(response, options):
    rng = np.random.default_rng(list(f"{response}{options}".encode()))
    numeric = "classes" not in response
    for kind in ("nominal", "ordinal") * 3:
        x, y = random_node(rng, response)
        data = pd.DataFrame({"x": np.where(x == oracle.MISSING, np.nan, x), "y": y})
        types = {"x": kind, "y": "numeric" if numeric else "nominal"}
        fixed = {"rules": "firm", "min_node_size": 2, "max_depth": 1}
        test = fs.firm_tree("y ~ x", data, types=types, **fixed, **options).node(1).tests["x"]
        slow = oracle.Predictor(x, y - y[0], ordered=kind == "ordinal", numeric=numeric, **options)
        groups = slow.grouping()
        assert [[oracle.MISSING if v is None else v for v in g] for g in test.groups] == groups
        if len(groups) > 1:
            assert test.log_p_raw == pytest.approx(slow.test(groups, groups), rel=1e-7, abs=1e-7)


def test_a_large_group_of_three_classes_is_divided_one_category_at_a_time():
    counts = np.full((18, 3), 30)
    counts[11] = 39, 30, 21
    data = pd.DataFrame(counts).rename_axis("x").reset_index().melt("x", var_name="y")
    types = {"x": "nominal", "y": "nominal"}
    options = {"rules": "firm", "alpha_merge": 0.01, "alpha_resplit": 0.2}
    trace = fs.firm_tree("y ~ x", data, weights="value", types=types, **options).trace()
    assert next(step.pair.second for step in trace.steps if step.action == "resplit") == (11,)


def ordinal_root(counts, **options):
    data = pd.DataFrame(counts).rename_axis("x").reset_index().melt("x", var_name="y")
    types = {"x": "nominal", "y": fs.Ordinal(range(counts.shape[1]))}
    fixed = {"weights": "value", "alpha_merge": 1, "max_depth": 1, "min_node_size": 1}
    return fs.firm_tree("y ~ x", data, types=types, **fixed, **options).node(1).tests["x"]


@pytest.mark.parametrize("seed", range(8))
def test_the_ordinal_test_is_the_row_effects_deviance(seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(6 * rng.random((rng.integers(2, 6), 5))) + np.array([1, 0, 0, 0, 1])
    scores = np.sort(rng.normal(size=5)) * 100
    test = ordinal_root(counts, scores=scores)
    assert test.statistic == pytest.approx(oracle.row_effects_deviance(counts, scores / 100), 1e-6)
    assert test.df == (len(counts) - 1,)


@pytest.mark.parametrize("counts", [[[9, 3], [4, 8], [5, 5]], [[12, 0], [0, 7]], [[5, 0], [3, 9]]])
def test_with_two_classes_the_ordinal_test_is_g_squared(counts):
    expected = stats.chi2_contingency(counts, correction=False, lambda_=0).statistic
    assert ordinal_root(np.array(counts)).statistic == pytest.approx(expected, rel=1e-8)


def test_the_manual_s_rules_run_an_ordinal_response_as_classes_or_by_its_scores():
    counts, scores = np.array([[9, 3, 1], [4, 8, 6]]), [0, 1, 5]
    pearson = stats.chi2_contingency(counts).statistic
    assert ordinal_root(counts, rules="firm").statistic == pytest.approx(pearson)
    f = stats.f_oneway(*(np.repeat(scores, row) for row in counts)).statistic
    assert ordinal_root(counts, rules="firm", scores=scores).statistic == pytest.approx(f)


@pytest.mark.parametrize("response", ["amount", "bought", "brand", "grade"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"adjust": "none"},
        {"search": "exhaustive"},
        {"multiple_comparison": "original"},
        {"statistic": "likelihood_ratio", "ordinal_test": False},
        {"adjust": "bonferroni"},
    ],
)
def test_screening_permutations_loses_none_that_reach_the_observed_p_value(response, options):
    request = Request(
        formula=f"{response} ~ age + visits + region", options=FirmOptions(refine=False, **options)
    )
    grower = FirmGrower(request, mixed_table(150))
    analyser, (codes, y, *_) = grower.grow().nodes[0].tests.analyser, grower._block
    units = np.array([[y.mean()], [y.std()]])
    query = analyser.query(*units)
    rng = np.random.default_rng(0)
    orders = np.array([rng.permutation(y.size) for _ in range(300)])
    blocks = (Block(codes, y[order], None) for order in orders)
    tables = np.vstack([tally(query, Memory(block)).tables for block in blocks])
    shapes, level = analyser.shapes(tables), np.log(0.05)
    settings = analyser.settings._replace(calibrate_below=level)
    whole = analyser.analyse(tables, shapes, 1, settings).results
    may_reach = Screen(analyser, codes, y, level).may_reach(orders.T.copy())
    reaches = whole[..., LOG_P] < level
    assert reaches.any()
    assert may_reach[reaches].all()
    assert not may_reach.all()
