"""The criterion of the calibration tests has the error rates that it states."""

import numpy as np
import pytest

from tests.false_splits import holds_level


@pytest.mark.parametrize(("rate", "least", "most"), [(0.05, 0.985, 1.0), (0.09, 0.0, 0.06)])
def test_five_percent_passes_and_nine_fails(rate, least, most):
    """The limits are 99% and 5%, widened by two standard errors of this simulation."""
    rng = np.random.default_rng(0)
    outcomes = iter(lambda: rng.random() < rate, None)
    assert least <= np.mean([holds_level(outcomes) for _ in range(2000)]) <= most
