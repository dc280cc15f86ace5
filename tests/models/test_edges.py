"""Optima on the edge of the valid means, against a constrained optimiser."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

from fissure.models import GLM
from tests.models import simulate

# By family and link: the range of the predictor, a value inside it, and the inverse link.
LINKS = {
    ("poisson", "identity"): (0, np.inf, 1.5, np.positive),
    ("poisson", "sqrt"): (0, np.inf, 1.5, np.square),
    ("binomial", "identity"): (0, 1, 0.5, np.positive),
    ("binomial", "log"): (-np.inf, 0, -0.7, np.exp),
}


@pytest.mark.parametrize(("family", "link"), LINKS)
def test_no_valid_coefficients_fit_better(family, link):
    low, high, inside, inverse = LINKS[family, link]
    law, most = (stats.poisson, np.inf) if family == "poisson" else (stats.bernoulli, 1 - 1e-12)

    def loss(beta, X, y):
        return -law.logpmf(y, inverse(X @ beta).clip(1e-12, most)).mean()

    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = np.column_stack([np.ones(150), rng.normal(size=(150, 2))])
        eta = X @ [0.3, 1.2, -0.4]
        y = law.rvs(np.exp(eta) if family == "poisson" else special.expit(eta), random_state=rng)
        frame = pd.DataFrame({"y": y, "x1": X[:, 1], "x2": X[:, 2]})
        model, data = simulate.bind(GLM(family, link), frame)
        valid = optimize.LinearConstraint(X, low, high)
        other = optimize.minimize(loss, [inside, 0, 0], (X, y), constraints=valid, tol=1e-11)
        fit = model.fit(data)
        assert fit.objective == pytest.approx(150 * loss(fit.coefficients, X, y))
        assert fit.objective <= 150 * other.fun + 1e-3
