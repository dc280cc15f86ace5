"""A linear mixed model's score statistic and jackknife, with every matrix written out."""

import numpy as np


def covariance(terms, residual_variance):
    """`terms` holds each grouping's labels, design, and covariance."""
    V = residual_variance * np.eye(len(terms[0][0]))
    for labels, Z, G in terms:
        V += (labels[:, None] == labels) * (Z @ G @ Z.T)
    return V


def gls(X, y, V):
    return np.linalg.solve(X.T @ np.linalg.solve(V, X), X.T @ np.linalg.solve(V, y))


def gain(X, added, y, V):
    """Return the fall in the generalised sum of squares when some columns are added."""

    def squares(design):
        residuals = y - design @ gls(design, y, V)
        return residuals @ np.linalg.solve(V, residuals)

    return squares(X) - squares(np.column_stack([X, added]))


def jackknife(X, y, V, clusters):
    """Return the sum of the squared changes in the coefficients as each cluster is left out."""
    others = (clusters != label for label in np.unique(clusters))
    changes = np.array([gls(X[k], y[k], V[np.ix_(k, k)]) - gls(X, y, V) for k in others])
    return changes.T @ changes
