"""Every built-in model's scores and likelihoods, against numerical derivatives and each other."""

from dataclasses import replace

import numpy as np
import pytest

from fissure.models.catalog import BY_NAME
from fissure.models.conditional.model import ConditionalModel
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
    extras = dict(fit.extras)
    if isinstance(model, ConditionalModel):
        parameters = extras["parameters"].copy()
        differences = np.abs(parameters[:, np.newaxis] - fit.coefficients)
        parameters[differences.argmin(axis=0)] += step
        extras["parameters"] = parameters
    return replace(fit, coefficients=fit.coefficients + step, extras=extras)


def losses(model, data, fit):
    """Return each row's part of what the fit minimised, up to a factor and a constant."""
    if getattr(model, "is_quasi", False):
        return model.terms(data, model.predictors(data, fit.coefficients)).losses
    return -model.log_likelihoods(fit, data)


def test_every_named_model_is_covered():
    assert set(BY_NAME) <= set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_scores_are_the_slopes_of_the_objective(name):
    model, data, fit = fitted(name)

    def slopes(of):
        steps = 1e-5 * np.eye(len(fit.names))
        ends = [(of(moved(model, fit, -step)), of(moved(model, fit, step))) for step in steps]
        return np.array([(below - above) / 2e-5 for below, above in ends]).T

    scores = model.scores(data, fit)
    assert np.abs(scores.sum(axis=0)).max() < 1e-6 * np.abs(scores).max()
    if name == "cox":  # no sum over rows, so a score is the slope's derivative in the row's weight
        fractional = replace(data, weights_are_counts=False)
        scores, expected = scores[:8], []
        for change in 1e-4 * np.eye(len(data))[:8] * data.weights:
            heavier, lighter = (
                replace(fractional, weights=data.weights + c) for c in (change, -change)
            )
            expected.append(
                slopes(
                    lambda at, a=heavier, b=lighter: (
                        (losses(model, a, at).sum() - losses(model, b, at).sum()) / 2e-4
                    )
                )
            )
        scores = model.scores(fractional, fit)[:8]
        np.testing.assert_allclose(scores, expected, atol=2e-3)
        return
    expected = slopes(lambda at: losses(model, data, at))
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
