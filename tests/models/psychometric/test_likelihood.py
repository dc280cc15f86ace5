"""The cheap Hessian that stands in for the exact one when there are many patterns of answers."""

import numpy as np
import pytest

from fissure.models.psychometric.likelihood import Objective
from tests.models.simulate_psychometric import bind, responses


@pytest.mark.parametrize("name", ["rasch", "rating_scale", "partial_credit"])
def test_cheap_hessian_is_within_a_tenth_in_every_direction(name):
    frame = responses(name, np.random.default_rng(0), np.zeros(300), 12, missing=0.2, spread=0.5)
    model, data = bind(name, frame)
    likelihood, parameters = model._likelihood(data), model.fit(data).state.parameters
    objective = Objective(likelihood, likelihood.tally())
    cheap, exact = (objective.expand(parameters, exact=e).hessian[1:, 1:] for e in (False, True))
    assert objective.has_costly_hessian
    np.testing.assert_allclose(np.linalg.eigvals(np.linalg.solve(exact, cheap)), 1, atol=0.1)
