import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fissure as fs
from fissure.forest.steps import find_steps


def steps_in(x, y):
    return sorted(find_steps(x, y - y.mean(), np.ones(len(x))))


def test_jumps_are_placed_and_curves_are_not_jumps():
    random = np.random.default_rng(0)
    x, noise = random.uniform(-2, 2, 2000), random.normal(size=2000)
    assert steps_in(x, 3.0 * (np.abs(x) > 0.7) + noise) == pytest.approx([-0.7, 0.7], abs=0.02)
    assert steps_in(x, x**2 + noise) == steps_in(x, noise) == []


def test_a_confounder_that_acts_in_steps_leaves_no_bias():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(6000, 2)), columns=["a", "b"])
    driver = np.where(frame["a"].abs() > 0.7, 2.0, -2.0)
    frame["w"] = random.binomial(1, expit(driver))
    frame["y"] = 4 * driver + frame["w"] + random.normal(size=6000)
    tree = fs.model_tree("y ~ w | a + b", frame, treatment="w")
    assert tree.effects()["estimate"].tolist() == pytest.approx([1], abs=0.1)
