"""The Cholesky kernels against NumPy."""

import numpy as np
import pytest

from fissure.models.numerics import cholesky
from fissure.runtime.kernel import kernel


@kernel
def _use_factor(factor, b, z, x, inverse):
    cholesky.invert_factor(factor, inverse)
    return cholesky.forward_substitute(factor, b, z), cholesky.solve(factor, b, x)


@pytest.mark.parametrize("size", [1, 2, 5, 12])
def test_the_factor_and_its_solutions_agree_with_numpy(size):
    rng = np.random.default_rng(size)
    X, b = rng.normal(size=(40, size)), rng.normal(size=size)
    matrix, lower = X.T @ X, np.linalg.cholesky(X.T @ X)
    factor, inverse = np.full((2, size, size), np.nan)
    z, x = np.empty((2, size))
    log_determinant = cholesky.log_determinant(np.tril(matrix), factor)
    forms = _use_factor(factor, b, z, x, inverse)
    assert log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert np.tril(factor) == pytest.approx(lower)
    assert np.tril(inverse) == pytest.approx(np.linalg.inv(lower))
    assert z == pytest.approx(np.linalg.solve(lower, b))
    assert x == pytest.approx(np.linalg.solve(matrix, b))
    assert forms == pytest.approx((b @ x, b @ x))


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_a_collinear_column_gives_nan_in_any_units(scale):
    X = np.random.default_rng(0).normal(size=(20, 3)) * [scale, 1, 1]
    assert np.isfinite(cholesky.log_determinant(X.T @ X, np.empty((3, 3))))
    X[:, 2] = X[:, 0] / scale - X[:, 1]
    assert np.isnan(cholesky.log_determinant(X.T @ X, np.empty((3, 3))))
