"""Multivariate, GLM and nonlinear data for the forward search's tests and studies."""

import numpy as np
import pandas as pd

import fissure as fs
from tests.oracles.forward_kinds import MEANS

BANKNOTE = "~ length + left + right + bottom + top + diagonal"
BEETLES = "cbind(killed, survived) ~ log(dose)"


def saturation(X, beta):
    return beta[0] * (1 - np.exp(-beta[1] * X[:, 0]))


def calcium_model():
    return fs.models.Nonlinear(saturation, [4, 0.2])


def frame_of(X):
    return pd.DataFrame(X, columns=[f"x{j + 1}" for j in range(X.shape[1])])


def correlated(rng, n_rows, n_variables):
    """Return normal rows whose columns are correlated 0.5."""
    return rng.normal(size=(n_rows, n_variables)) + rng.normal(size=(n_rows, 1))


def glm_table(rng, n_rows, family, link, intercept, slope, n_regressors=2):
    """Return a clean table, in which η is `intercept` plus `slope` times a standard variable."""
    X = rng.normal(size=(n_rows, n_regressors))
    if link in ("identity", "sqrt", "inverse"):
        X = np.clip(X, -2.5, 2.5)
    means = MEANS[link][0](intercept + slope * X.sum(axis=1) / n_regressors**0.5)
    y = {
        "binomial": lambda: rng.binomial(1, means),
        "poisson": lambda: rng.poisson(means),
        "gamma": lambda: rng.gamma(10, means / 10),
        "inverse_gaussian": lambda: rng.wald(means, 30),
    }[family]()
    return frame_of(X).assign(y=y)


def uptake_table(rng, n_rows):
    """Return a clean table for `calcium_model`."""
    X = rng.uniform(0.3, 15, (n_rows, 1))
    return frame_of(X).assign(y=saturation(X, [4.3, 0.2]) + rng.normal(0, 0.3, n_rows))
