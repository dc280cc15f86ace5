"""Simulated studies whose treatment effects are known. A to D are Nie and Wager's (2021)."""

import numpy as np
import pandas as pd

NAMES = [f"x{j}" for j in range(1, 11)]
SMOOTH, ROUGH = ("A", "B", "C", "D"), ("step", "box", "product", "xor")


def _plus(values):
    return np.maximum(values, 0)


def truth(design, x):
    """Return the propensity, the baseline and the effect, from `x[0]` to `x[9]`."""
    half, tilted = np.full(x.shape[1], 0.5), 1 / (1 + np.exp(-x[2]))
    if design == "A":
        wave = np.sin(np.pi * x[0] * x[1])
        baseline = wave + 2 * (x[2] - 0.5) ** 2 + x[3] + x[4] / 2
        return wave.clip(0.1, 0.9), baseline, (x[0] + x[1]) / 2
    if design == "B":
        baseline = _plus(np.maximum(x[0] + x[1], x[2])) + _plus(x[3] + x[4])
        return half, baseline, x[0] + np.logaddexp(0, x[1])
    if design == "C":
        return 1 / (1 + np.exp(x[1] + x[2])), 2 * np.logaddexp(0, x[:3].sum(axis=0)), 2 * half
    if design == "D":
        first, second = _plus(x[:3].sum(axis=0)), _plus(x[3] + x[4])
        return 1 / (1 + np.exp(-x[0]) + np.exp(-x[1])), (first + second) / 2, first - second
    return {
        "step": (half, 2.0 * (x[1] > -0.5), 1.5 * (x[0] > 0.3)),
        "box": (tilted, x[2] + (x[3] > 0), 2.0 * (x[0] > 0) * (x[1] > 0)),
        "product": (half, x[2], x[0] * x[1]),
        "xor": (tilted, x[2], np.sign(x[0] * x[1])),
    }[design]


def study(design, n_rows, seed):
    """Return a table of y, w and the ten variables, and each row's true effect."""
    random = np.random.default_rng([seed, *design.encode()])
    x = random.uniform(size=(10, n_rows)) if design == "A" else random.normal(size=(10, n_rows))
    propensity, baseline, effect = truth(design, x)
    w = random.binomial(1, propensity)
    y = baseline + (w - 0.5) * effect + random.normal(size=n_rows)
    return pd.DataFrame({"y": y, "w": w, **dict(zip(NAMES, x, strict=True))}), effect
