"""The long-run covariance of a series, by prewhitening and a kernel (Andrews and Monahan, 1992)."""

import math

import numpy as np

from fissure.runtime.arrays import Floats

_LARGEST_CORRELATION = 0.97  # their bound, which keeps the recolouring finite


def long_run_covariance(terms: Floats) -> tuple[Floats, Floats]:
    """Return the covariance of the sum of centred `terms`, in time order, and each column's df.

    Each column is filtered by its own lag-one correlation ρ, corrected for Kendall's bias. What is
    left gets Bartlett's kernel with Andrews's (1991) bandwidth b. The degrees of freedom match the
    variance of the estimate's logarithm, 4(1 + ρ)/(n(1 − ρ)) + (2 + 4b/3)/n.
    """
    n = len(terms)
    rho = _lag_one_correlations(terms)
    rho = np.clip(rho + (1 + 3 * rho) / n, -_LARGEST_CORRELATION, _LARGEST_CORRELATION)
    filtered = np.vstack([terms[:1] * np.sqrt(1 - rho**2), terms[1:] - rho * terms[:-1]])
    rest = min(float(np.abs(_lag_one_correlations(filtered)).max()), _LARGEST_CORRELATION)
    bandwidth = 1.1447 * (n * (2 * rest / (1 - rest**2)) ** 2) ** (1 / 3)
    covariance = filtered.T @ filtered
    for lag in range(1, min(math.ceil(bandwidth), n)):
        crossed = filtered[lag:].T @ filtered[:-lag]
        covariance += (1 - lag / bandwidth) * (crossed + crossed.T)
    df = 2 * n / (4 * (1 + rho) / (1 - rho) + 2 + 4 * bandwidth / 3)
    return covariance / np.outer(1 - rho, 1 - rho), df


def _lag_one_correlations(terms: Floats) -> Floats:
    squares = np.einsum("ij,ij->j", terms, terms)
    return np.einsum("ij,ij->j", terms[1:], terms[:-1]) / np.where(squares > 0, squares, 1.0)
