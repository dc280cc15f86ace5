"""Split searches for linear regression that refit both children of every candidate."""

import itertools

import numpy as np


def residual_sum(X, y, weights):
    """Project out the columns one by one, skipping any with under 1e-7 of its length left."""
    roots = np.sqrt(weights).astype(np.longdouble)
    basis = []

    def remainder(column):
        for _ in range(2):
            for direction in basis:
                column = column - direction * (direction @ column)
        return column

    for column in X.T * roots:
        left = remainder(column)
        if left @ left > 1e-14 * (column @ column):
            basis.append(left / np.sqrt(left @ left))
    return float(np.square(remainder(y * roots)).sum())


def split_objective(X, y, weights, left):
    return sum(residual_sum(X[side], y[side], weights[side]) for side in (left, ~left))


def all_groupings(n_levels):
    """Return which levels go left, in the order of binary numbers. The last always goes right."""
    patterns = itertools.product([False, True], repeat=n_levels - 1)
    return np.array([[*reversed(pattern), False] for pattern in patterns])[1:]


def threshold_splits(z):
    """Yield the left sides of an ordered variable, with missing values on either side or alone."""
    for value in np.unique(z[~np.isnan(z)]):
        yield z <= value
        yield (z <= value) | np.isnan(z)


def sup_lm(scores, z, least):
    """Return the largest LM statistic over the cuts of z, among its observed rows."""
    inverse = np.linalg.inv(scores.T @ scores / len(scores))
    scores, z = scores[~np.isnan(z)], z[~np.isnan(z)]
    centred, n, statistics = scores - scores.mean(axis=0), len(z), []
    for value in np.unique(z):
        n_left, total = np.sum(z <= value), centred[z <= value].sum(axis=0)
        if least <= n_left <= n - least:
            statistics.append(total @ inverse @ total * n / (n_left * (n - n_left)))
    return max(statistics)
