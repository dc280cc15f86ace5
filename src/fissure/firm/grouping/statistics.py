"""The tests of a pair of groups, and of all the groups of a predictor.

`scores` holds those of an ordinal response's classes. Otherwise it is None, and the ordinal test
is never compiled.
"""

import math
from typing import NamedTuple

from fissure.distributions.tails import log_chi2_tail, log_f_tail
from fissure.firm.grouping.ordinal import ordinal_deviance
from fissure.firm.grouping.workspace import ZERO, Settings
from fissure.runtime.arrays import Floats
from fissure.runtime.kernel import inner_kernel

_NO_CHI2 = 1e-10


class Variation(NamedTuple):
    """The variation of a numeric response in a node, under some grouping."""

    total: float  # the sum of squares about the node's mean
    within: float  # the groups
    df: float  # of `within`


@inner_kernel
def sum_of_squares(sums: Floats, row: int) -> float:
    """Return a group's sum of squares about its own mean."""
    return max(sums[row, 2] - sums[row, 1] ** 2 / sums[row, 0], 0.0)


@inner_kernel
def variation_of(sums: Floats, n_rows: int, settings: Settings) -> Variation:
    """Return the variation among the first rows of `sums`, of which empty ones do not count."""
    if not settings.means:
        return Variation(0.0, 0.0, 0.0)
    size = total = squares = within = n_groups = 0.0
    for row in range(n_rows):
        if sums[row, 0] > 0:
            size += sums[row, 0]
            total += sums[row, 1]
            squares += sums[row, 2]
            within += sum_of_squares(sums, row)
            n_groups += 1
    return Variation(squares - total * total / size, within, size - n_groups)


@inner_kernel
def pair_distance(
    sums: Floats, a: int, b: int, settings: Settings, scores: Floats | None
) -> tuple[float, float]:
    """Return the sum of squares between two groups, or their chi-squared and its df."""
    size_a, size_b = sums[a, 0], sums[b, 0]
    if settings.means:
        gap = sums[b, 1] / size_b - sums[a, 1] / size_a
        return gap * gap * (size_a * size_b / (size_a + size_b)), 1.0
    if scores is not None:
        deviance = ordinal_deviance(sums, a, b + 1, b - a, scores)
        return deviance if deviance >= _NO_CHI2 else 0.0, 1.0
    statistic, df = 0.0, -1.0
    for column in range(1, sums.shape[1]):
        count_a, count_b = sums[a, column], sums[b, column]
        both = count_a + count_b
        if both <= 0:
            continue
        df += 1
        if settings.likelihood_ratio:
            share = both / (size_a + size_b)
            statistic += cell_deviance(count_a, size_a * share)
            statistic += cell_deviance(count_b, size_b * share)
        else:
            statistic += (count_a * size_b - count_b * size_a) ** 2 / (both * size_a * size_b)
    return statistic if statistic >= _NO_CHI2 and df > 0 else 0.0, df


@inner_kernel
def cell_deviance(count: float, expected: float) -> float:
    """Return 2 (O log(O / E) - (O - E)), which is never negative, and sums to G-squared."""
    excess = count - expected
    return 2 * ((count * math.log1p(excess / expected) if count > ZERO * expected else 0) - excess)


@inner_kernel
def variance_ratio(between: float, df: float, variation: Variation) -> float:
    """Return F. It is 0 if nothing lies between the groups, and else infinite if nothing within."""
    if df <= 0 or variation.df <= 0 or between <= ZERO * variation.total:
        return 0.0
    if variation.within <= ZERO * variation.total:
        return math.inf
    return (between / df) / (variation.within / variation.df)


@inner_kernel
def pair_statistic(
    sums: Floats, a: int, b: int, variation: Variation, settings: Settings, scores: Floats | None
) -> tuple[float, float]:
    """Return a pair's t-squared or chi-squared, and its degrees of freedom."""
    statistic, df = pair_distance(sums, a, b, settings, scores)
    if not settings.means:
        return statistic / settings.design_effect, df
    if not settings.pooled:
        within = sum_of_squares(sums, a) + sum_of_squares(sums, b)
        variation = Variation(variation.total, within, sums[a, 0] + sums[b, 0] - 2)
    return variance_ratio(statistic, 1.0, variation) / settings.design_effect, variation.df


@inner_kernel
def pair_log_p(statistic: float, df: float, settings: Settings) -> float:
    """Return the log p-value of what `pair_statistic` returns."""
    if statistic == 0:
        return 0.0
    return log_f_tail(statistic, 1.0, df) if settings.means else log_chi2_tail(statistic, df)


@inner_kernel
def overall_test(
    sums: Floats, n_rows: int, as_many: int, settings: Settings, scores: Floats | None
) -> tuple[float, float, float, float]:
    """Test the groups in the first rows of `sums`, with the degrees of freedom of `as_many`.

    Returns F or chi-squared, its two degrees of freedom (the second NaN for chi-squared), log p.
    """
    size = total = 0.0
    for row in range(n_rows):
        size += sums[row, 0]
        total += sums[row, 1]
    df = as_many - 1.0
    if settings.means:
        variation, between = variation_of(sums, n_rows, settings), 0.0
        for row in range(n_rows):
            if sums[row, 0] > 0:
                between += sums[row, 0] * (sums[row, 1] / sums[row, 0] - total / size) ** 2
        ratio = variance_ratio(
            between, df, Variation(variation.total, variation.within, size - as_many)
        )
        ratio /= settings.design_effect
        return ratio, df, size - as_many, log_f_tail(ratio, df, size - as_many) if ratio else 0.0
    if scores is not None:
        statistic = ordinal_deviance(sums, 0, n_rows, 1, scores)
    else:
        statistic, n_classes = chi_squared(sums, n_rows, size, settings.likelihood_ratio, 0.0)
        df *= n_classes - 1
    if statistic < _NO_CHI2 or df <= 0:
        statistic = 0.0
    statistic /= settings.design_effect
    return statistic, df, math.nan, log_chi2_tail(statistic, df)


@inner_kernel
def chi_squared(
    sums: Floats, n_rows: int, size: float, likelihood_ratio: bool, correction: float
) -> tuple[float, int]:
    """Return Pearson's statistic or G-squared, and the number of classes present.

    Each count first moves towards its expected value by up to `correction`.
    """
    statistic, n_classes = 0.0, 0
    for column in range(1, sums.shape[1]):
        in_class = 0.0
        for row in range(n_rows):
            in_class += sums[row, column]
        n_classes += in_class > 0
        for row in range(n_rows):
            expected = sums[row, 0] * (in_class / size)
            if expected > 0:
                count = sums[row, column]
                count -= max(min(count - expected, correction), -correction)
                if likelihood_ratio:
                    statistic += cell_deviance(count, expected)
                else:
                    statistic += (count - expected) ** 2 / expected
    return statistic, n_classes
