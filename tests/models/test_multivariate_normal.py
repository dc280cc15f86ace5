"""The multivariate normal model, against NumPy's moments and SciPy's density."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from fissure.errors import FitError
from tests.models.simulate_psychometric import bind, responses

MODEL = "multivariate_normal"


def simulated(n_rows=40):
    return responses(MODEL, np.random.default_rng(0), np.zeros(n_rows), spread=0.5)


def covariance_of(coefficients):
    correlations = np.eye(3)
    correlations[[0, 0, 1], [1, 2, 2]] = correlations[[1, 2, 2], [0, 0, 1]] = coefficients[6:]
    return correlations * np.outer(coefficients[3:6], coefficients[3:6])


@pytest.mark.parametrize("are_counts", [True, False])
def test_fit_maximises_the_weighted_density(are_counts):
    weights = np.random.default_rng(1).integers(1, 4, 40)
    model, data = bind(MODEL, simulated(), weights, weights_are_counts=are_counts)
    fit = model.fit(data)

    def by_row(b):
        law = stats.multivariate_normal(cov=covariance_of(b))
        if are_counts:
            return weights * law.logpdf(data.y - b[:3])
        return law.logpdf((data.y - b[:3]) * np.sqrt(weights)[:, None]) + 1.5 * np.log(weights)

    slopes = approx_fprime(fit.coefficients, by_row, centered=True)
    hessian = approx_hess(fit.coefficients, lambda b: -by_row(b).sum())
    assert fit.log_likelihood == pytest.approx(by_row(fit.coefficients).sum())
    np.testing.assert_allclose(model.log_likelihoods(fit, data), by_row(fit.coefficients))
    np.testing.assert_allclose(slopes.sum(axis=0), 0, atol=1e-5)
    np.testing.assert_allclose(model.scores(data, fit), slopes, atol=1e-6)
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(hessian), rtol=1e-3, atol=1e-6)


def test_profiles_and_distances():
    frame = simulated(5000)
    model, data = bind(MODEL, frame)
    fit, centred = model.fit(data), (frame - frame.mean()).to_numpy()
    np.testing.assert_allclose(model.means(fit), frame.mean())
    np.testing.assert_allclose(model.standard_deviations(fit), frame.std(ddof=0))
    np.testing.assert_allclose(model.correlations(fit), frame.corr())
    assert model.profiles["correlation"](fit)["y1", "y3"] == pytest.approx(frame.corr().iloc[0, 2])
    squares = (centred @ np.linalg.inv(frame.cov(ddof=0)) * centred).sum(axis=1)
    np.testing.assert_allclose(model.predict(fit, data, "distance") ** 2, squares)
    np.testing.assert_allclose(model.scores(data, fit).sum(axis=0), 0, atol=1e-7)


def test_units_and_origins_do_not_move_the_cut():
    def cut(frame):
        model, data = bind(MODEL, frame)
        return model.best_cut(data, model.fit(data), np.arange(100), np.arange(10, 90)).index

    frame = simulated(100)
    assert cut(frame * [1e-40, 1.0, 1e40] + [0, 1e9, 0]) == cut(frame)


def test_a_cut_that_leaves_a_constant_response_is_skipped_and_counted():
    frame = simulated()
    frame.loc[:9, "y2"] = 0.1
    model, data = bind(MODEL, frame)
    choice = model.best_cut(data, model.fit(data), np.arange(40), np.arange(6, 30))
    assert choice.n_failed == 5
    assert choice.index >= 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.assign(y2=0.1), "'y2' is constant"),
        (lambda frame: frame.assign(y3=frame.y1 - frame.y2), "'y3' is a linear function of 'y1'"),
        (lambda frame: frame.head(3), "needs more than 3 rows, and there are 3"),
    ],
)
def test_a_singular_covariance_names_its_cause(change, message):
    model, data = bind(MODEL, change(simulated()))
    with pytest.raises(FitError, match=message):
        model.fit(data)


@pytest.mark.parametrize("are_counts", [True, False])
def test_influences_are_the_scores_times_the_bread(are_counts):
    rng = np.random.default_rng(3)
    frame = responses(MODEL, rng, np.zeros(60), 4) * [1, 10, 0.1, 3]
    weights = rng.integers(1, 4, 60)
    model, data = bind(MODEL, frame, weights, weights_are_counts=are_counts)
    fit = model.fit(data)
    expected = model.scores(data, fit) @ model.bread(data, fit)
    assert model.influences(data, fit) == pytest.approx(expected, abs=1e-10)
