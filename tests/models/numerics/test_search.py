from dataclasses import replace

import numpy as np
import pytest

from fissure.models.base import NodeModel
from fissure.models.numerics import least_squares, search, terms
from fissure.runtime.threads import thread_budget
from tests.models import random_nodes, simulate

SCREENED = [name for name in simulate.MODELS if name != "linear"]
PROVED = [
    "logistic",
    "binomial_counts",
    "poisson",
    "gaussian",
    "gamma_log",
    "multinomial",
    "exponential",
]


@pytest.mark.parametrize("name", SCREENED)
@pytest.mark.parametrize("seed", range(5))
def test_search_chooses_as_refitting_does(name, seed):
    node = random_nodes.random_node(name, np.random.default_rng([seed, len(name)]))
    assert random_nodes.agree(node, *random_nodes.cut_choices(node))
    assert random_nodes.agree(node, *random_nodes.grouping_choices(node))


@pytest.mark.parametrize(
    ("name", "seed"),
    [("probit", 5), ("cloglog", 110), ("gamma", 9), ("inverse_gaussian", 86), ("lognormal", 21)],
)
def test_children_that_gain_far_more_than_newton_expects(name, seed):
    node = random_nodes.random_node(name, np.random.default_rng(seed))
    assert random_nodes.agree(node, *random_nodes.cut_choices(node))
    assert random_nodes.agree(node, *random_nodes.grouping_choices(node))


@pytest.mark.parametrize("name", PROVED)
def test_proved_bounds_are_below_every_least_loss(name):
    n_finite = 0
    for seed in range(4):
        model, data, fit, z, _ = random_nodes.random_node(name, np.random.default_rng(seed), [150])
        node = model.node(data.take(np.argsort(z)), fit)
        sizes = np.arange(10, 150, 7)
        for optimum in (node.optimum, node.refit(slice(60), node.optimum)):
            rows = node.terms(node.data, optimum, slice(None))
            lower = node.screen.running(node.screen.empty(1)[0], 0, rows, sizes)[0]
            least = [node.refit(slice(size), node.optimum).loss for size in sizes]
            assert (lower <= np.array(least) + 1e-8).all()
            n_finite += np.isfinite(lower).sum()
    assert n_finite > 30


@pytest.mark.parametrize("seed", range(4))
def test_cox_bounds_hold_with_a_share_of_the_slack(seed):
    model, data, fit, z, _ = random_nodes.random_node("cox", np.random.default_rng(seed), [1000])
    node = model.node(data.take(np.argsort(z)), fit)
    sizes = np.arange(480, 521)
    with np.errstate(all="ignore"):
        children = search._Ends(node, sizes, forward=True)
        children.refine(20, exactly=True)
    least = np.array([node.refit(slice(size), node.optimum).loss for size in sizes])
    assert (children.lower <= least + 1e-8).all()
    assert (least - children.lower)[[19, 21]].max() < 0.9 * children._optima[500].slack


@pytest.mark.parametrize("name", ["logistic", "weibull", "cox"])
def test_lent_threads_change_no_digit(name, monkeypatch):
    monkeypatch.setattr(terms, "CHUNK_ROWS", 23)
    monkeypatch.setattr(least_squares, "_PART_ROWS", 31)
    model, data, _, z, _ = random_nodes.random_node(name, np.random.default_rng(0), [300])
    results = []
    for n_threads in (1, 3):
        with thread_budget(n_threads):
            fit = model.fit(data)
            choice = model.best_cut(data, fit, np.argsort(z), np.arange(20, 280))
            results.append((choice, fit.coefficients.tolist(), model.scores(data, fit).tolist()))
    assert results[0] == results[1]


@pytest.mark.parametrize("name", ["logistic", "gamma", "weibull", "cox"])
def test_chunks_and_stretches_do_not_change_the_choice(name, monkeypatch):
    monkeypatch.setattr(terms, "CHUNK_ROWS", 23)
    monkeypatch.setattr(search, "_MANY_CUTS", 20)
    monkeypatch.setattr(search, "_STRIDE", 3)
    for seed in range(3):
        node = random_nodes.random_node(name, np.random.default_rng(seed), [100])
        assert random_nodes.agree(node, *random_nodes.cut_choices(node))
        assert random_nodes.agree(node, *random_nodes.grouping_choices(node))


@pytest.mark.parametrize(
    "name", ["logistic", "poisson", "weibull", "beta", "negative_binomial", "cox"]
)
def test_a_large_node_needs_few_refits(name, monkeypatch):
    n_rows, refit, refitted = 20_000, search.Node.refit, []
    frame = simulate.table(name, np.random.default_rng(0), 0.5 * (np.arange(n_rows) >= 6000))
    model, data = simulate.bind(name, frame)

    def counted(node, rows, start):
        refitted.append(len(node.masses[rows]))
        return refit(node, rows, start)

    monkeypatch.setattr(search.Node, "refit", counted)
    cuts = np.arange(30, n_rows - 30)
    choice = model.best_cut(data, model.fit(data), np.arange(n_rows), cuts)
    assert abs(cuts[choice.index] - 6000) < 300
    assert sum(refitted) < 8 * n_rows


@pytest.mark.parametrize(
    ("name", "row"), [("beta", [0.3]), ("weibull", [2.0, 1.0]), ("cox", [1.0, 0.0])]
)
def test_children_that_cannot_be_fitted_are_skipped(name, row):
    model, data = simulate.bind(name, simulate.table(name, np.random.default_rng(1), np.zeros(70)))
    data = replace(data, y=np.where(np.arange(70)[:, np.newaxis] < 25, row, data.y))
    arguments = (data, model.fit(data), np.arange(70), np.arange(12, 58))
    fast, exhaustive = model.best_cut(*arguments), NodeModel.best_cut(model, *arguments)
    assert fast.index == exhaustive.index
    assert 0 < fast.n_failed <= exhaustive.n_failed


@pytest.mark.parametrize("name", ["logistic", "weibull"])
def test_estimates_near_the_last_choice_err_little_beside_the_moves(name):
    rng = np.random.default_rng(2)
    codes = rng.integers(30, size=6000)
    model, data = simulate.bind(name, simulate.table(name, rng, np.where(codes < 15, 0.5, -0.5)))
    choose = model.grouping_search(data, model.fit(data), codes, 30)
    left = np.arange(30) < 15
    choose(left[np.newaxis])
    moved = left ^ np.eye(30, dtype=bool)[12:18]
    estimates = choose.estimates(moved)
    exact = np.array([choose(group[np.newaxis]).objective for group in moved])
    assert np.ptp(estimates - exact) < 0.05 * np.ptp(exact)


@pytest.mark.parametrize("seed", range(3))
def test_stratified_cox_chooses_as_refitting_does(seed):
    rng = np.random.default_rng(seed)
    model, data = simulate.bind("cox", simulate.table("cox", rng, 0.4 * (np.arange(900) > 400)))
    data = replace(data, strata=rng.integers(10, size=900))
    arguments = (data, model.fit(data), np.arange(900), np.arange(370, 430))
    assert model.best_cut(*arguments).index == NodeModel.best_cut(model, *arguments).index
