import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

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
