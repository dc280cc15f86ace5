"""The test for an ordinal response: Goodman's row effects model against independence."""

import math

import numpy as np

from fissure.models.numerics.cholesky import factorise, solve
from fissure.runtime.arrays import Floats
from fissure.runtime.kernel import inner_kernel, kernel

_MOST_STEPS = 100  # separated groups have no finite fit, and each step gains about a factor of e
_PRECISION = 1e-13
_RIDGE = 1e-11  # the model has two redundant parameters


@kernel
def ordinal_deviance(sums: Floats, start: int, stop: int, step: int, scores: Floats) -> float:
    """Return 2 sum m log(m / E) for log m_ij = a_i + b_j + g_i z_j, on a range of rows.

    Empty rows and classes do not count. The scores z should be of order 1. The fit is Newton's
    method on b and g, from independence, with each a_i profiled out.
    """
    n_classes = scores.size
    counts = np.empty(((stop - start - 1) // step + 1, n_classes + 1))
    n_rows, size = 0, 0.0
    for row in range(start, stop, step):
        if sums[row, 0] > 0:
            for column in range(n_classes + 1):
                counts[n_rows, column] = sums[row, column]
            size += sums[row, 0]
            n_rows += 1
    # b and then g: the estimates, a step from them, and the estimates after it.
    vectors = np.empty((3, n_classes + n_rows))
    estimates, direction, trial = vectors[0], vectors[1], vectors[2]
    for at in range(estimates.size):
        in_class = 0.0
        for row in range(n_rows if at < n_classes else 0):
            in_class += counts[row, at + 1]
        estimates[at] = 0.0 if at >= n_classes else math.log(in_class) if in_class else -math.inf
    fitted, system = np.empty((n_rows, n_classes + 3)), np.empty((n_classes, n_classes + 1))
    independence = best = _log_likelihood(counts, scores, estimates, fitted)
    for _ in range(_MOST_STEPS):
        _newton_step(counts, scores, fitted, system, _RIDGE * size, direction)
        length, value = 1.0, -math.inf
        while length > 1e-9 and not value >= best:
            for at in range(estimates.size):
                trial[at] = estimates[at] + length * direction[at]
            value = _log_likelihood(counts, scores, trial, fitted)
            length /= 2
        if not value > best + _PRECISION * size:
            break
        best, estimates, trial = value, trial, estimates
    return 2 * (best - independence)


@inner_kernel
def _log_likelihood(counts: Floats, scores: Floats, estimates: Floats, fitted: Floats) -> float:
    """Return the rows' multinomial log-likelihood, and put their class shares in `fitted`."""
    n_classes, total = scores.size, 0.0
    for row in range(fitted.shape[0]):
        largest, norm = -math.inf, 0.0
        for j in range(n_classes):
            fitted[row, j] = estimates[j] + estimates[n_classes + row] * scores[j]
            largest = max(largest, fitted[row, j])
        for j in range(n_classes):
            if counts[row, j + 1] > 0:
                total += counts[row, j + 1] * (fitted[row, j] - largest)
            fitted[row, j] = math.exp(fitted[row, j] - largest)
            norm += fitted[row, j]
        for j in range(n_classes):
            fitted[row, j] /= norm
        total -= counts[row, 0] * math.log(norm)
    return total


@inner_kernel
def _newton_step(
    counts: Floats, scores: Floats, fitted: Floats, system: Floats, ridge: float, direction: Floats
) -> None:
    """Eliminate each g_i, solve for the step in b, and substitute it back."""
    n_classes = scores.size
    for j in range(n_classes):
        for k in range(n_classes + 1):
            system[j, k] = ridge if j == k else 0.0
    for row in range(fitted.shape[0]):
        size, mean, slope, curvature = counts[row, 0], 0.0, 0.0, ridge
        for j in range(n_classes):
            mean += fitted[row, j] * scores[j]
        for j in range(n_classes):
            slope += counts[row, j + 1] * (scores[j] - mean)
            curvature += size * fitted[row, j] * (scores[j] - mean) ** 2
        fitted[row, -3], fitted[row, -2], fitted[row, -1] = mean, slope, curvature
        for j in range(n_classes):
            expected = size * fitted[row, j]
            cross = expected * (scores[j] - mean) / curvature
            system[j, j] += expected
            system[j, -1] += counts[row, j + 1] - expected - cross * slope
            for k in range(n_classes):
                system[j, k] -= fitted[row, k] * (expected + cross * size * (scores[k] - mean))
    factorise(system, system, 0.0)  # the ridge keeps it positive definite
    solve(system, system[:, -1], direction[:n_classes])
    for row in range(fitted.shape[0]):
        mean, slope, curvature = fitted[row, -3], fitted[row, -2], fitted[row, -1]
        for j in range(n_classes):
            slope -= counts[row, 0] * fitted[row, j] * (scores[j] - mean) * direction[j]
        direction[n_classes + row] = slope / curvature
