"""Least squares against NumPy's, with R's rule for aliased columns."""

import numpy as np
import pytest

from fissure.models.numerics.least_squares import (
    column_factor,
    least_squares,
    linear_predictor,
    solve_triangle,
)


@pytest.mark.parametrize("n_rows", [5, 256, 1000])
def test_matches_numpy_with_weights_and_badly_scaled_columns(n_rows):
    rng = np.random.default_rng(n_rows)
    X, y, weights = rng.normal(size=(n_rows, 4)), rng.normal(size=n_rows), rng.gamma(2, size=n_rows)
    scales, root = np.array([1, 1e-8, 1e9, 3]), np.sqrt(weights)
    expected, rss, *_ = np.linalg.lstsq(X * root[:, None], y * root)
    fit = least_squares(X * scales, y, weights)
    np.testing.assert_allclose(fit.coefficients * scales, expected, rtol=1e-9)
    assert fit.rss == pytest.approx(rss[0])
    inverse = np.linalg.inv(X.T @ (X * weights[:, None]))
    np.testing.assert_allclose(fit.inverse * np.outer(scales, scales), inverse, rtol=1e-8)


def test_a_column_that_repeats_earlier_ones_is_aliased():
    rng = np.random.default_rng(0)
    a, b, y = rng.normal(size=(3, 600))
    X = np.column_stack([np.ones(600), a, 2 * a - 3, np.zeros(600), b, a + b])
    fit, reduced = least_squares(X, y), least_squares(X[:, [0, 1, 4]], y)
    assert fit.estimated.tolist() == [True, True, False, False, True, False]
    np.testing.assert_allclose(fit.coefficients[fit.estimated], reduced.coefficients)
    assert fit.rss == pytest.approx(np.sum((y - linear_predictor(X, fit.coefficients)) ** 2))
    np.testing.assert_allclose((X @ fit.whitener).T @ (X @ fit.whitener), np.eye(3), atol=1e-12)


def test_fewer_rows_than_columns_or_no_columns():
    assert least_squares(np.array([[1.0, 2, 3], [1, 5, 1]]), np.array([1.0, 2])).rank == 2
    assert least_squares(np.empty((2, 0)), np.array([3.0, 4])).rss == pytest.approx(25)


def test_a_factor_made_in_parts_is_that_of_all_the_rows():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(150_000), rng.normal(1e3, 1, (150_000, 2))])
    X = np.column_stack([X, X[:, 1] - X[:, 2], np.arange(150_000) > 149_990])
    y = X[:, 1] + rng.normal(size=150_000)
    fit, kept = least_squares(X, y), [0, 1, 2, 4]
    assert np.flatnonzero(fit.estimated).tolist() == kept
    np.testing.assert_allclose(fit.coefficients[kept], np.linalg.lstsq(X[:, kept], y)[0], 1e-6)


@pytest.mark.parametrize("is_collinear", [False, True])
def test_the_factor_of_many_columns_whitens_them(is_collinear):
    X = np.random.default_rng(1).normal(size=(200, 40)) * np.geomspace(1e-6, 1e6, 40)
    if is_collinear:
        X[:, 7] = X[:, 5] + X[:, 6]
    Z = X @ solve_triangle(column_factor(X)).whitener
    assert pytest.approx(np.eye(40 - is_collinear), abs=1e-8) == Z.T @ Z
