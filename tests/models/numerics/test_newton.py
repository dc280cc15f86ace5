import numpy as np
import pytest

from fissure import models
from fissure.errors import FitError
from fissure.models.numerics.newton import Expansion, minimise
from tests.models import simulate


def double_well(point):
    x, y = point
    hessian = np.diag([12 * x * x - 4, 2.0])
    return Expansion((x * x - 1) ** 2 + y * y, np.array([4 * x * (x * x - 1), 2 * y]), hessian)


def test_a_saddle_is_left():
    minimum = minimise(double_well, [np.array([0.0, 1.0])], 1.0)
    assert minimum.converged
    np.testing.assert_allclose(np.abs(minimum.point), [1, 0], atol=1e-8)


def test_the_first_finite_start_is_used():
    assert minimise(double_well, [np.array([np.inf, 0]), np.array([-3.0, 0])], 1.0).point[0] < 0
    with pytest.raises(FitError, match="finite likelihood"):
        minimise(double_well, [np.array([np.nan, 0])], 1.0)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        *((name, name) for name in simulate.MODELS if name not in ("linear", "cox")),
        ("negative_binomial", models.NegativeBinomial("sqrt")),
        ("beta", models.Beta("cloglog")),
    ],
)
def test_curvatures_are_the_derivatives_of_the_slopes(name, model):
    model, data = simulate.bind(model, simulate.table(name, np.random.default_rng(3), np.zeros(80)))
    predictors = model.predictors(data, model.parameters(model.fit(data))) * 1.01
    here = model.terms(data, predictors)
    for at, step in enumerate(1e-6 * np.eye(len(predictors))[:, :, np.newaxis]):
        above, below = model.terms(data, predictors + step), model.terms(data, predictors - step)
        np.testing.assert_allclose(
            (above.losses - below.losses) / 2e-6, here.slopes[at], rtol=1e-5, atol=1e-6
        )
        np.testing.assert_allclose(
            (above.slopes - below.slopes) / 2e-6, here.curvatures[at], rtol=1e-5, atol=1e-6
        )
