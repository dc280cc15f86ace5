import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

from fissure.models import NegativeBinomial
from tests.models import simulate


def test_leaves_match_statsmodels():
    tree, leaves = simulate.two_leaves("negative_binomial")
    for leaf, rows in leaves:
        peer = sm.NegativeBinomial(rows["y"], sm.add_constant(rows[["x1", "x2"]]))
        peer = peer.fit(peer.fit(disp=False).params, method="newton", disp=False)
        np.testing.assert_allclose(leaf.fit.coefficients, peer.params, rtol=1e-6)
        np.testing.assert_allclose(leaf.fit.covariance, peer.cov_params(), rtol=1e-5)
        assert leaf.objective == pytest.approx(-peer.llf, rel=1e-10)
        means = peer.predict()
        np.testing.assert_allclose(tree.predict(rows), means, rtol=1e-6)
        variances = means + peer.params["alpha"] * means**2
        np.testing.assert_allclose(tree.predict(rows, kind="variance"), variances, rtol=1e-6)


@pytest.mark.parametrize("alpha", [1e-12, 1e-5, 0.003, 1.0, 500.0])
def test_the_likelihood_is_accurate_for_any_dispersion(alpha):
    counts = [0, 1, 23, 24, 25, 400, 100_000]
    model, data = simulate.bind("negative_binomial", pd.DataFrame({"y": counts}))
    means = np.array(counts) + 0.5
    found = model.terms(data, np.array([np.log(means), np.full(7, np.arcsinh(alpha**0.5))])).losses
    with mpmath.workdps(50):
        size = 1 / mpmath.mpf(alpha)
        expected = [
            -mpmath.log(
                mpmath.binomial(y + size - 1, y)
                * (size / (size + m)) ** size
                * (m / (size + m)) ** y
            )
            for y, m in zip(counts, means.tolist(), strict=True)
        ]
    np.testing.assert_allclose(found, np.array(expected, dtype=float), rtol=1e-9)


def test_underdispersed_counts_get_the_poisson_fit():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.binomial(6, 0.5, 100), "x1": rng.normal(size=100)})
    (model, data), (poisson, _) = (
        simulate.bind(name, frame) for name in ("negative_binomial", "poisson")
    )
    fit, expected = model.fit(data), poisson.fit(data)
    assert np.isnan(fit.coefficients[-1])
    assert "alpha is 0" in fit.notes[0]
    assert fit.objective == pytest.approx(expected.objective, rel=1e-12)
    np.testing.assert_allclose(model.scores(data, fit), poisson.scores(data, expected), atol=1e-8)


def test_a_start_at_zero_dispersion_is_left():
    frame = simulate.table("negative_binomial", np.random.default_rng(0), np.zeros(100))
    model, data = simulate.bind("negative_binomial", frame)
    poisson = simulate.bind("poisson", frame)[0].fit(data).coefficients
    assert model.optimise(data, np.append(poisson, 0.0)).loss == pytest.approx(
        model.fit(data).objective
    )


@pytest.mark.parametrize("link", ["identity", "sqrt"])
def test_an_optimum_with_a_mean_of_zero_is_found(link):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(150), np.arange(150) < 20, rng.uniform(size=150)])
    y = rng.poisson((2 + 3 * X[:, 2]) * rng.gamma(2, 0.5, 150)) * (1 - X[:, 1])
    model, data = simulate.bind(
        NegativeBinomial(link), pd.DataFrame({"y": y, "x1": X[:, 1], "x2": X[:, 2]})
    )

    def loss(point):
        means, size = (X @ point[:3]).clip(1e-300) ** (1 + (link == "sqrt")), np.exp(point[3])
        return -stats.nbinom.logpmf(y, size, size / (size + means)).sum()

    positive = optimize.LinearConstraint(np.column_stack([X, np.zeros(150)]), lb=0)
    bounds = [(-9, 9)] * 4
    least = optimize.minimize(
        loss, [2, -1, 0, 0], bounds=bounds, constraints=positive, tol=1e-10
    ).fun
    assert model.fit(data).objective == pytest.approx(least, abs=1e-4)
