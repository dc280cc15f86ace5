"""Every built-in model's scores and likelihoods, against numerical derivatives and each other."""

from dataclasses import replace

import numpy as np
import pytest

from fissure.models.catalog import BY_NAME
from fissure.models.psychometric.conditional import ConditionalModel
from tests.models import simulate, simulate_psychometric
from tests.models.random_nodes import NAMES


def fitted(name):
    rng = np.random.default_rng(5)
    shift, weights = np.linspace(-0.3, 0.3, 150), rng.integers(1, 4, 150)
    if name in simulate.MODELS:
        frame = simulate.table(name, rng, shift).assign(w=weights, o=rng.normal(0, 0.1, 150))
        options = {} if name == "multinomial" else {"offset": "o"}
        right = "x1 + x2 | x1" if name == "beta" else None
        model, data = simulate.bind(name, frame, right, weights="w", **options)
    else:
        model, data = simulate_psychometric.bind(
            name, simulate_psychometric.responses(name, rng, shift), weights
        )
    return model, data, model.fit(data)


def moved(model, fit, step):
    """Return the fit with its coefficients shifted, wherever the model keeps them."""
    state = fit.state
    if isinstance(model, ConditionalModel):
        state = replace(state, parameters=state.parameters.copy())
        state.parameters[model._shown()] += step
    return replace(fit, coefficients=fit.coefficients + step, state=state)


def losses(model, data, fit):
    """Return each row's part of what the fit minimised, up to a factor and a constant."""
    if getattr(model, "is_quasi", False):
        return model.terms(data, model.predictors(data, fit.coefficients)).losses
    return -model.log_likelihoods(fit, data)


def test_every_named_model_is_covered():
    assert set(BY_NAME) <= set(NAMES)


def slopes(model, data, fit, size=1e-5):
    """Return minus the derivative of each row's loss in each coefficient."""

    def fall(step):
        below, above = (losses(model, data, moved(model, fit, way)) for way in (-step, step))
        return (below - above) / (2 * size)

    return np.column_stack([fall(step) for step in size * np.eye(len(fit.names))])


def influences(model, data, fit):
    """Cox's loss is no sum over rows: a row's score is how its weight moves the total slope."""

    def total(change):
        return slopes(model, replace(data, weights=data.weights + change), fit, 1e-4).sum(axis=0)

    changes = 1e-3 * np.diag(data.weights)
    return np.array([(total(change) - total(-change)) / 2e-3 for change in changes])


@pytest.mark.parametrize("name", NAMES)
def test_scores_are_the_slopes_of_the_objective(name):
    model, data, fit = fitted(name)
    if name == "cox":
        data = replace(data.take(slice(40)), weights_are_counts=False)
        fit = model.fit(data)
    scores = model.scores(data, fit)
    expected = (influences if name == "cox" else slopes)(model, data, fit)
    assert np.abs(scores.sum(axis=0)).max() < 1e-6 * np.abs(scores).max()
    factor = np.vdot(scores, expected) / np.vdot(expected, expected)
    assert factor > 0
    np.testing.assert_allclose(scores / factor, expected, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("name", [name for name in NAMES if "quasi" not in name])
def test_rows_add_up_to_the_log_likelihood(name):
    model, data, fit = fitted(name)
    assert model.log_likelihoods(fit, data).sum() == pytest.approx(fit.log_likelihood, rel=1e-9)


@pytest.mark.parametrize("name", simulate.MODELS)
def test_frequencies_act_as_repeated_rows(name):
    model, data, fit = fitted(name)
    repeated = data.take(np.repeat(np.arange(len(data)), data.weights.astype(int)))
    expanded = model.fit(replace(repeated, weights=np.ones(len(repeated))))
    assert fit.objective == pytest.approx(expanded.objective, rel=1e-10)
    np.testing.assert_allclose(fit.coefficients, expanded.coefficients, rtol=1e-7)
    np.testing.assert_allclose(fit.covariance, expanded.covariance, rtol=1e-6)


@pytest.mark.parametrize("name", [name for name in simulate.MODELS if name != "multinomial"])
def test_the_slope_in_the_offset_gives_the_score_of_a_regressor(name):
    model, data, fit = fitted(name)
    slopes, curvatures = model.offset_derivatives(data, fit)
    shifted = (
        replace(data, offset=data.offset + step * data.X[:, 1] ** 2) for step in (-1e-5, 1e-5)
    )
    below, above = (losses(model, rows, fit).sum() for rows in shifted)
    fall = (below - above) / 2e-5
    if fit.residual_df < np.inf and "quasi" not in name:  # the dispersion is left out
        assert fall * (slopes @ data.X[:, 1] ** 2) > 0
    else:
        assert slopes @ data.X[:, 1] ** 2 == pytest.approx(fall, rel=1e-5)
    assert (curvatures >= 0).all()


def test_cox_keeps_its_baseline_when_no_regressor_varies():
    model, data, _ = fitted("cox")
    data = replace(data, X=data.X * [1, 0, 0])
    fit = model.fit(data)
    assert np.isnan(fit.coefficients).all()
    assert model.offset_derivatives(data, fit)[0].sum() == pytest.approx(0, abs=1e-9)
    assert 0 < model.predict(fit, data, "survival", [1.0]).mean() < 1


@pytest.mark.parametrize("name", [name for name in NAMES if name != "cox"])
def test_sampling_weights_multiply_the_log_likelihood(name):
    """They give the estimates that frequencies in proportion to them give."""
    model, data, counted = fitted(name)
    scale = 1.7 * data.weights.mean()  # a node's mean weight is not 1
    data = replace(
        data, weights=data.weights / scale, weights_are_counts=False, weights_are_sampling=True
    )
    fit = model.fit(data)
    np.testing.assert_allclose(fit.coefficients, counted.coefficients, rtol=1e-5, atol=1e-6)
    if counted.log_likelihood is not None:
        assert scale * fit.log_likelihood == pytest.approx(counted.log_likelihood, rel=1e-8)
        assert model.log_likelihoods(fit, data).sum() == pytest.approx(fit.log_likelihood)
    scores = model.scores(data, fit)
    assert np.abs(scores.sum(axis=0)).max() < 1e-6 * np.abs(scores).max()
