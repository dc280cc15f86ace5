"""Strata and late entry, against a partial likelihood written as a loop over the events."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fissure as fs
from fissure.models import Cox
from tests.models import random_nodes, simulate

SURVIVAL = ["weibull", "exponential", "lognormal", "loglogistic", "cox"]


def with_entry_and_strata(data, rng):
    entries = data.y[:, 0] * rng.random(len(data)) * (rng.random(len(data)) < 0.7)
    strata = rng.integers(3, size=len(data))
    return replace(data, y=np.column_stack([data.y, entries]), strata=strata)


def breslow(data, coefficients):
    (times, events, entries), eta, total = data.y.T, data.X[:, 1:] @ coefficients, 0.0
    for row in np.flatnonzero(events):
        at_risk = (entries < times[row]) & (times >= times[row]) & (data.strata == data.strata[row])
        total += eta[row] - np.logaddexp.reduce(eta[at_risk])
    return total


@pytest.mark.parametrize("size", [1.0, 8.0])
def test_the_partial_likelihood_even_when_risks_differ_hugely(size):
    rng = np.random.default_rng(0)
    rows = simulate.table("cox", rng, np.zeros(90))
    model, data = simulate.bind(Cox("breslow"), rows.assign(time=np.ceil(10 * rows.time)))
    data = with_entry_and_strata(data, rng)
    fit = model.fit(data)
    assert fit.log_likelihood == pytest.approx(breslow(data, fit.coefficients), rel=1e-12)
    assert np.abs(model.scores(data, fit).sum(axis=0)).max() < 1e-8
    other = replace(fit, coefficients=size * np.array([1.0, -0.5]))
    expected = breslow(data, other.coefficients)
    assert model.log_likelihoods(other, data).sum() == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("name", ["cox", "weibull"])
@pytest.mark.parametrize("seed", range(3))
def test_the_search_chooses_as_refitting_does(name, seed):
    rng = np.random.default_rng(seed)
    node = random_nodes.random_node(name, rng, [100])
    data = with_entry_and_strata(node.data, rng)
    node = node._replace(data=data, fit=node.model.fit(data), least=25)
    assert random_nodes.agree(node, *random_nodes.cut_choices(node))
    assert random_nodes.agree(node, *random_nodes.grouping_choices(node))


@pytest.mark.parametrize("name", SURVIVAL)
def test_cutting_each_persons_time_in_two_changes_nothing(name):
    rng = np.random.default_rng(1)
    rows = simulate.table(name, rng, np.zeros(200)).assign(z=rng.random(200), person=range(200))
    middle = rows.time * rng.random(200)
    halves = pd.concat([rows.assign(start=0, time=middle, event=0), rows.assign(start=middle)])
    whole, cut = (
        fs.model_tree(f"{left} ~ x1 | z", table, model=name, cluster="person", max_depth=0)
        for left, table in [("Surv(time, event)", rows), ("Surv(start, time, event)", halves)]
    )
    assert cut.nodes[0].objective == pytest.approx(whole.nodes[0].objective, rel=1e-10)
    np.testing.assert_allclose(cut.nodes[0].fit.covariance, whole.nodes[0].fit.covariance, 1e-6)
    found, expected = cut.coefficients(), whole.coefficients()
    np.testing.assert_allclose(found.estimate, expected.estimate, rtol=1e-6)
    np.testing.assert_allclose(found.std_error, expected.std_error, rtol=1e-3)


def test_a_stratified_tree_is_saved_and_its_strata_are_no_regressor_or_variable(tmp_path):
    rng = np.random.default_rng(2)
    rows = simulate.table("cox", rng, np.zeros(200)).assign(site=rng.choice(["a", "b"], 200))
    rows["in_a"] = 0.1 * (rows.site == "a")
    tree = fs.model_tree("Surv(time, event) ~ x1 + in_a | .", rows, model="cox", strata="site")
    assert [variable.name for variable in tree.record.variables] == ["x2"]
    assert np.isnan(tree.nodes[0].coefficients["in_a"])
    tree.save(tmp_path / "tree.json", baseline=True)
    found, expected = (
        t.predict(rows, kind="median") for t in (fs.load(tmp_path / "tree.json"), tree)
    )
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("left", "options", "message"),
    [
        ("Surv(time, time, event)", {"model": "cox"}, "must be later than 'time'"),
        ("Surv(x1, I(time + 9), event)", {"model": "weibull"}, "'x1' must be a time of 0 or more"),
        ("Surv(time, event)", {"model": "weibull", "strata": "x2"}, "Use model='cox'"),
        ("Surv(time, event)", {"model": "cox", "strata": "site"}, "no column 'site'"),
    ],
)
def test_refusals(left, options, message):
    rows = simulate.table("cox", np.random.default_rng(0), np.zeros(50)).assign(z=np.arange(50) % 7)
    with pytest.raises(fs.FissureError, match=message):
        fs.model_tree(f"{left} ~ x2 | z", rows, **options)
