"""The banded and expanded searches against refitting everything at every step."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fissure as fs
from fissure.forward.core.records import Flag
from fissure.forward.glm.subset_fits import EXPANDED
from tests.forward.kinds import (
    calcium_model,
    correlated,
    frame_of,
    glm_table,
    saturation,
    uptake_table,
)
from tests.oracles import forward_kinds as oracle

SHAPES = {
    "normal": lambda rng, Y: Y,
    "heavy tails": lambda rng, Y: Y / rng.chisquare(1, (len(Y), 1)) ** 0.5,
    "two clusters": lambda rng, Y: Y + 9 * (rng.random((len(Y), 1)) < 0.4),
    "tight cluster": lambda rng, Y: np.where(rng.random((len(Y), 1)) < 0.2, 3 + Y / 500, Y),
    "skewed, in odd units": lambda rng, Y: (np.exp(Y) + 100) * 10.0 ** np.arange(Y.shape[1]),
}


@pytest.mark.parametrize("n_variables", [1, 2, 6])
@pytest.mark.parametrize("shape", SHAPES)
def test_multivariate_search(shape, n_variables):
    rng = np.random.default_rng(n_variables)
    Y = SHAPES[shape](rng, correlated(rng, 900, n_variables))
    start = rng.choice(len(Y), n_variables + 5, replace=False)
    trace = fs.forward_search("~ .", frame_of(Y), start=start, transform=False).record.trace
    expected = []
    for m, (inside, distances) in enumerate(oracle.multivariate_search(Y, start), len(start)):
        assert_array_equal(trace.path.inside(m), inside)
        expected.append((distances[~inside].min(initial=np.inf), distances[inside].max()))
    nearest, farthest = np.transpose(expected)
    assert_allclose(trace.statistic[:-1], nearest[:-1], rtol=1e-7)
    assert_allclose(trace.max_distances, farthest, rtol=1e-7)


def assert_follows_oracle(trace, model, since, balanced=False):
    start = np.flatnonzero(trace.path.inside(since))
    beta = trace.coefficients[trace.path.index(since)] * (1 + 1e-4)
    curves, t_values = trace.curves, trace.t_values
    for m, (inside, fitted) in enumerate(model.search(start, beta, balanced), since):
        at = trace.path.index(m)
        assert_array_equal(trace.path.inside(m), inside)
        assert_allclose(trace.coefficients[at], fitted, rtol=1e-6, atol=1e-7)
        if m % 10 == 0 and not inside.all():
            deviance, pearson, t, link_test = model.monitored(inside, fitted)
            sizes = np.sqrt(np.maximum(model.deviances(fitted), 0))
            expected = {
                "deviance": deviance,
                "pearson_dispersion": pearson,
                "link_test": link_test,
                "min_abs_residual_outside": sizes[~inside].min(),
                "max_abs_residual_inside": sizes[inside].max(),
            }
            actual = [curves[name][at] for name in expected]
            assert_allclose(actual, list(expected.values()), rtol=1e-5, atol=1e-5)
            assert_allclose(t_values[at], t, rtol=1e-5, atol=1e-5)


def design(data):
    return np.column_stack([np.ones(len(data)), data.filter(like="x")])


@pytest.mark.parametrize("contaminated", [False, True])
@pytest.mark.parametrize(
    ("family", "link", "intercept", "slope"),
    [
        ("poisson", "log", 2.5, 0.5),
        ("poisson", "sqrt", 6, 0.5),
        ("poisson", "identity", 30, 3),
        ("gamma", "log", -3, 1),
        ("gamma", "inverse", 2, 0.3),
        ("inverse_gaussian", "log", 0.5, 0.4),
    ],
)
def test_glm_search(family, link, intercept, slope, contaminated):
    rng = np.random.default_rng(1)
    data = glm_table(rng, 800, family, link, intercept, slope)
    data.loc[:99, "y"] *= 1 + 2 * contaminated
    data["shift"] = rng.uniform(0, 0.2, len(data))
    model = fs.models.GLM(family, link)
    trace = fs.forward_search("y ~ x1 + x2", data, model=model, offset="shift").record.trace
    assert np.mean(trace.run.outcomes == EXPANDED) > 0.7
    slow = oracle.Glm(family, link, design(data), data["y"].to_numpy(), 1, data["shift"].to_numpy())
    assert_follows_oracle(trace, slow, since=20)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_binomial_counts(link):
    rng = np.random.default_rng(2)
    data = frame_of(rng.normal(size=(700, 2)))
    totals = rng.integers(10, 60, len(data))
    successes = rng.binomial(totals, oracle.MEANS[link][0](0.5 * data["x1"] - 0.4))
    data = data.assign(s=successes, f=totals - successes)
    model = fs.models.GLM("binomial", link)
    trace = fs.forward_search("cbind(s, f) ~ x1 + x2", data, model=model).record.trace
    slow = oracle.Glm("binomial", link, design(data), successes / totals, totals)
    assert_follows_oracle(trace, slow, since=20)


@pytest.mark.parametrize("balanced", [True, False])
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_binary_search_once_it_is_no_longer_separated(link, balanced):
    data = glm_table(np.random.default_rng(3), 1200, "binomial", link, -0.5, 0.8)
    model, y = fs.models.GLM("binomial", link), data["y"].to_numpy()
    trace = fs.forward_search("y ~ x1 + x2", data, model=model, balanced=balanced).record.trace
    last = trace.path.steps[trace.flags == Flag.SEPARATED].max()
    for m in [*range(10, last, 150), last, last + 1]:
        inside = trace.path.inside(m)
        is_flagged = trace.flags[trace.path.index(m)] == Flag.SEPARATED
        assert oracle.is_separated(design(data)[inside], y[inside]) == is_flagged
    # The oracle works from the means, which underflow while the coefficients are huge.
    since = trace.path.first + np.flatnonzero(np.abs(trace.coefficients).max(axis=1) > 1.5).max()
    assert since < 1150
    assert_follows_oracle(trace, oracle.Glm("binomial", link, design(data), y), since, balanced)


def test_nonlinear_search():
    data = uptake_table(np.random.default_rng(4), 60)
    data.loc[:7, "y"] += 3
    search = fs.forward_search("y ~ x1", data, model=calcium_model(), n_subsets=50)
    X, y, coefficients = data[["x1"]].to_numpy(), data["y"].to_numpy(), search.coefficients()
    for inside, beta in oracle.nonlinear_search(saturation, X, y, search.start, [4, 0.2]):
        assert_array_equal(search.subset(inside.sum()), np.flatnonzero(inside))
        assert_allclose(coefficients.loc[inside.sum()], beta, rtol=1e-5)
