"""Means and scatter matrices of rows or groups, merged one at a time as Chan et al. (1979) do.

Merging needs no subtraction of large sums, and a constant column's scatter is exactly zero. So a
split search and a direct fit agree on which children are singular.
"""

from typing import NamedTuple

import numpy as np

from fissure.models.numerics.cholesky import log_determinant as log_determinant
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel


class Moments(NamedTuple):
    """Some sets of rows, summarised. Only the lower triangle of a scatter matrix is kept."""

    weights: Floats  # (n_sets,)
    means: Floats  # (n_sets, n_columns)
    scatters: Floats  # (n_sets, n_columns, n_columns): Σ w (y − mean)(y − mean)′


def no_moments(n_sets: int, n_columns: int) -> Moments:
    """Return the moments of empty sets."""
    shape = (n_sets, n_columns, n_columns)
    return Moments(np.zeros(n_sets), np.zeros(shape[:2]), np.zeros(shape))


@kernel
def add_rows(moments: Moments, y: Floats, weights: Floats, sets: Ints) -> None:
    """Add each row to its set."""
    for row in range(weights.size):
        _merge(moments, sets[row], y[row], weights[row])


@kernel
def running_log_determinants(running: Moments, y: Floats, weights: Floats, ends: Ints) -> Floats:
    """Add `y[:end]` to one set, and return its `log_determinant` at each increasing end."""
    values, factor, row = np.empty(ends.size), np.empty(running.scatters.shape[1:]), 0
    for i in range(ends.size):
        while row < ends[i]:
            _merge(running, 0, y[row], weights[row])
            row += 1
        values[i] = log_determinant(running.scatters[0], factor)
    return values


@kernel
def group_log_determinants(levels: Moments, groups: Bools) -> Floats:
    """Return the `log_determinant` of each group of levels, given as (n_groups, n_levels)."""
    n_groups, n_columns = groups.shape[0], levels.means.shape[1]
    values, factor = np.empty(n_groups), np.empty((n_columns, n_columns))
    for group in range(n_groups):
        merged = Moments(np.zeros(1), np.zeros((1, n_columns)), np.zeros((1, n_columns, n_columns)))
        for level in range(groups.shape[1]):
            if groups[group, level] and levels.weights[level] > 0:
                _merge(merged, 0, levels.means[level], levels.weights[level])
                for i in range(n_columns):
                    for j in range(i + 1):
                        merged.scatters[0, i, j] += levels.scatters[level, i, j]
        values[group] = log_determinant(merged.scatters[0], factor)
    return values


@inner_kernel
def _merge(moments: Moments, target: int, mean: Floats, weight: float) -> None:
    weights, means, scatters = moments
    share = weight / (weights[target] + weight)
    between = weights[target] * share
    weights[target] += weight
    for i in range(mean.size):
        scaled = between * (mean[i] - means[target, i])
        for j in range(i + 1):
            scatters[target, i, j] += scaled * (mean[j] - means[target, j])
    for i in range(mean.size):
        means[target, i] += share * (mean[i] - means[target, i])
