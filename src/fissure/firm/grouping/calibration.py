"""A statistic whose chi-squared tail stays safe for rare classes and long-tailed responses.

Normal theory takes the log of the chance of a group's deviation to be quadratic in it. The true
rate, by Cramér's theorem, comes from the response's own distribution in the node. Twice that rate,
summed over the groups, is G-squared for classes and its analogue for numbers. Each deviation first
loses half of one jump, as in a continuity correction.
"""

import math

import numpy as np

from fissure.firm.grouping.statistics import chi_squared, sum_of_squares
from fissure.firm.grouping.workspace import Settings
from fissure.runtime.arrays import Floats
from fissure.runtime.kernel import inner_kernel, kernel

_MOST_STEPS = 60
_KURTOSIS = 4.0
_STEEPEST = 1e4  # a tilt, in units of the largest deviation; a mean beyond reach gets this one


def two_point_shapes(bins: Floats) -> Floats:
    """Return each node's `shape`, for `tail_deviance`, from the bins of a numeric response.

    A bin becomes two points, at its mean plus and minus its standard deviation, which keeps both.
    """
    shapes = np.zeros((len(bins), 2, 2 * bins.shape[1]))
    _fill_shapes(np.ascontiguousarray(bins), shapes)
    return shapes


@kernel
def _fill_shapes(bins: Floats, shapes: Floats) -> None:
    for node in range(bins.shape[0]):
        size = total = 0.0
        for row in range(bins.shape[1]):
            size += bins[node, row, 0]
            total += bins[node, row, 1]
        point = 0
        for row in range(bins.shape[1]):
            n = bins[node, row, 0]
            if n > 0:
                mean = bins[node, row, 1] / n
                sd = math.sqrt(max(bins[node, row, 2] / n - mean * mean, 0.0))
                shapes[node, 0, point] = mean - sd - total / size
                shapes[node, 0, point + 1] = mean + sd - total / size
                shapes[node, 1, point] = shapes[node, 1, point + 1] = n / (2 * size)
                point += 2


@inner_kernel
def tail_deviance(
    sums: Floats, n_rows: int, shape: Floats, settings: Settings, scores: Floats | None
) -> float:
    """Return the statistic for the groups in the first rows of `sums`.

    `shape` is the response's distribution in the node: a row of values less their mean, and a row
    of their shares, with any zero shares last. Unordered classes do not use it.
    """
    size, total, effect = 0.0, 0.0, settings.design_effect
    for row in range(n_rows):
        size += sums[row, 0]
        total += response_total(sums, row, scores)
    if scores is None and not settings.means:
        return chi_squared(sums, n_rows, size, True, 0.5 * max(effect, 1.0))[0] / effect
    variance = deviance = 0.0
    for point in range(shape.shape[1]):
        variance += shape[1, point] * shape[0, point] ** 2
    for row in range(n_rows):
        n = sums[row, 0]
        if n > 0 and variance > 0:
            gap = response_total(sums, row, scores) / n - total / size
            sign = 1.0 if gap > 0 else -1.0
            rate, jump = _cramer_rate(shape, sign, abs(gap), variance)
            if jump > 0:
                rate = _cramer_rate(shape, sign, abs(gap) - jump / (2 * n), variance)[0]
            deviance += 2 * n * rate
    return deviance / effect


@inner_kernel
def unequal_spread_statistic(sums: Floats, n_rows: int, shape: Floats) -> float:
    """Return Brown and Forsythe's (1974) statistic for the groups' means, as a chi-squared.

    It takes each group's own variance. That costs power, so the result is infinite unless those
    variances raise the expected sum of squares by more than chance would at the 5% level.
    """
    size = total = within = n_groups = second = fourth = 0.0
    for row in range(n_rows):
        if sums[row, 0] > 0:
            size, total, n_groups = size + sums[row, 0], total + sums[row, 1], n_groups + 1
            within += sum_of_squares(sums, row)
    for point in range(shape.shape[1]):
        second += shape[1, point] * shape[0, point] ** 2
        fourth += shape[1, point] * shape[0, point] ** 4
    pooled, between, expected, noise, chance = within / (size - n_groups), 0.0, 0.0, 0.0, 0.0
    for row in range(n_rows):
        n = sums[row, 0]
        if n > 0:
            between += n * (sums[row, 1] / n - total / size) ** 2
            variance = sum_of_squares(sums, row) / (n - 1) if n >= 2 else pooled
            term = (1 - n / size) * variance
            expected, noise = expected + term, noise + term**2 / max(n - 1, 1.0)
            chance += ((1 - n / size) / (n_groups - 1) - n / size) ** 2 / n
    # The kurtosis is capped, since unequal spreads raise it too.
    margin = 1.645 * math.sqrt((min(fourth / second**2, _KURTOSIS) - 1) * chance)
    if not expected > (n_groups - 1) * pooled * (1 + margin) > 0:
        return math.inf
    return as_chi_squared((n_groups - 1) * between / expected, n_groups - 1, expected**2 / noise)


@kernel
def as_chi_squared(statistic: float, df: float, df_variance: float) -> float:
    """Return the chi-squared with the tail of df times F, by Bartlett's corrected logarithm."""
    return min(max(df_variance + df / 2 - 1, 0.5) * math.log1p(statistic / df_variance), statistic)


@inner_kernel
def response_total(sums: Floats, row: int, scores: Floats | None) -> float:
    """Return the sum of a group's responses, or of their scores."""
    if scores is None:
        return sums[row, 1]
    total = 0.0
    for column in range(scores.size):
        total += scores[column] * sums[row, column + 1]
    return total


@inner_kernel
def _cramer_rate(shape: Floats, sign: float, mean: float, variance: float) -> tuple[float, float]:
    """Return max over t of t m - log E exp(t x), for x = sign * value, and the size of a jump.

    The jump is (E x^3 - 3 m variance) / E x^2 under the best tilt t. That is near 0 for a normal
    response, 1 for a rare class, and the outlier's distance where an outlier makes the mean.
    """
    if mean <= 0:
        return 0.0, 0.0
    top = 0.0
    for point in range(shape.shape[1]):
        top = max(top, sign * shape[0, point])
    low, high = 0.0, _STEEPEST / top
    tilt = min(math.log1p(mean * top / variance) / top, high)  # optimal in Bennett's bound
    rate = jump = 0.0
    # Newton's method on the tilted mean, which rises with t, kept inside a shrinking bracket.
    # Subtracting `top` in the exponent keeps it from overflowing.
    for _ in range(_MOST_STEPS):
        mass = first = second = third = 0.0
        for point in range(shape.shape[1]):
            if shape[1, point] == 0:
                break
            x = sign * shape[0, point]
            term = shape[1, point] * math.exp(tilt * (x - top))
            mass += term
            first += term * x
            second += term * x * x
            third += term * x * x * x
        rate = tilt * (mean - top) - math.log(mass)
        jump = (third - 3 * first * variance) / second
        shortfall = mean - first / mass
        if abs(shortfall) <= 1e-10 * mean:
            break
        low, high = (tilt, high) if shortfall > 0 else (low, tilt)
        tilt += shortfall / (second / mass - (first / mass) ** 2)
        if not low < tilt < high:
            tilt = math.sqrt(low * high) if low > 0 else high / 2
    return max(rate, 0.0), jump
