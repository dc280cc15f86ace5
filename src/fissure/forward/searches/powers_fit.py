"""The powers that make several variables most nearly normal (Andrews et al., 1971)."""

from typing import NamedTuple

import numpy as np

from fissure.data.powers import Family, derivative, log_jacobians, transform
from fissure.runtime.arrays import Bools, Floats

LARGEST_POWER = 10.0

_MOST_ITERATIONS = 40
_SETTLED = 1e-8  # in the log-likelihood
_NUDGE = 1e-5


class PowersFit(NamedTuple):
    """Powers, with the profile log-likelihood there and its curvature in those estimated."""

    powers: Floats
    log_likelihood: float
    information: Floats


def transformed(Y: Floats, powers: Floats, family: Family) -> Floats:
    """Return each column under its own power."""
    return np.column_stack([transform(y, p, family) for y, p in zip(Y.T, powers, strict=True)])


def log_likelihood(Y: Floats, powers: Floats, family: Family) -> float:
    """Return −(m/2)·log det Σ + Σ (λ − 1)·J, or minus infinity where that cannot be computed."""
    with np.errstate(all="ignore"):
        Z = transformed(Y, powers, family)
        Z -= Z.mean(axis=0)
        sign, log_volume = np.linalg.slogdet(Z.T @ Z / len(Y))
    value = (powers - 1) @ log_jacobians(Y, family).sum(axis=0) - len(Y) / 2 * log_volume
    return float(value) if sign > 0 and np.isfinite(value) else -np.inf


def fit_powers(Y: Floats, start: Floats, family: Family, free: Bools | None = None) -> PowersFit:
    """Maximise the likelihood in the `free` powers, by default all, by Newton's method."""
    free = np.ones(len(start), dtype=bool) if free is None else free
    powers, best = start, log_likelihood(Y, start, family)
    information = np.full((np.count_nonzero(free),) * 2, np.nan)
    for _ in range(_MOST_ITERATIONS if best > -np.inf else 0):
        gradient, curvature = _derivatives(Y, powers, family)
        information = curvature[np.ix_(free, free)]
        moving = free & ~((np.abs(powers) >= LARGEST_POWER) & (gradient * powers > 0))
        if not (moving.any() and np.isfinite(curvature).all()):
            break
        values, vectors = np.linalg.eigh(curvature[np.ix_(moving, moving)])
        step = np.zeros(len(powers))
        step[moving] = vectors @ (gradient[moving] @ vectors / np.maximum(np.abs(values), 1e-9))
        while step @ gradient > _SETTLED:
            trial = np.clip(powers + step, -LARGEST_POWER, LARGEST_POWER)
            if (value := log_likelihood(Y, trial, family)) > best:
                powers, best = trial, value
                break
            step /= 2
        else:
            break
    return PowersFit(powers, best, information)


def _derivatives(Y: Floats, powers: Floats, family: Family) -> tuple[Floats, Floats]:
    """Return the gradient of `log_likelihood` and minus its Hessian."""

    def slopes(at: Floats) -> Floats:
        return np.column_stack([derivative(y, p, family) for y, p in zip(Y.T, at, strict=True)])

    with np.errstate(all="ignore"):
        Z, W = transformed(Y, powers, family), slopes(powers)
        bends = (slopes(powers + _NUDGE) - W) / _NUDGE
        Z -= Z.mean(axis=0)
        W -= W.mean(axis=0)
        precision, crossed = np.linalg.inv(Z.T @ Z), Z.T @ W
        fitted = precision @ crossed
        curvature = precision * (W.T @ W - crossed.T @ fitted) - fitted * fitted.T
        curvature += np.diag(np.einsum("jk,kj->j", precision, Z.T @ bends))
    gradient = log_jacobians(Y, family).sum(axis=0) - len(Y) * fitted.diagonal()
    return gradient, len(Y) * curvature
