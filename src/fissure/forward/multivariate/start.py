"""Where a multivariate search begins: the rows that are central in every pair of columns."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd

from fissure.errors import OptionError
from fissure.forward.multivariate.boxplot import bivariate_boxplot
from fissure.forward.options import SearchOptions
from fissure.models.numerics.scatter import log_determinant
from fissure.runtime.arrays import Bools, Floats, Ints

_MAD_TO_SD = 1.4815  # FSDA's constant. A common factor changes no order.
_IQR_TO_SD = 1 / 1.349  # 2Φ⁻¹(3/4)
_MEAN_DEVIATION_TO_SD = 1.2533  # √(π/2)
_LARGEST_CORRELATION = 0.999


class Standardised(NamedTuple):
    """Columns less their medians, over robust scales."""

    rows: Floats  # (n_rows, n_variables)
    centres: Floats
    scales: Floats
    has_mad: Bools  # whether a column's median absolute deviation is above 0


def standardise(Y: Floats) -> Standardised:
    """Centre and scale columns that are not constant."""
    centres = _medians(Y.T.copy())
    rows = np.ascontiguousarray(Y - centres)
    scales = _MAD_TO_SD * _medians(np.abs(rows.T, order="C"))
    has_mad = scales > 0
    for j in np.flatnonzero(~has_mad):
        quartiles = np.quantile(rows[:, j], [0.25, 0.75])
        mean_deviation = np.abs(rows[:, j]).mean()
        scales[j] = _IQR_TO_SD * np.ptp(quartiles) or _MEAN_DEVIATION_TO_SD * mean_deviation
    rows /= scales
    return Standardised(rows, centres, scales, has_mad)


def robust_start(scaled: Standardised, options: SearchOptions) -> Ints:
    """Return the fewest central rows whose covariance has full rank."""
    if options.start_method not in (None, "ellipse", "boxplot"):
        raise OptionError(
            f"start_method {options.start_method!r} is for regression. Multivariate data take "
            "'ellipse' or 'boxplot'."
        )
    measure = boxplot_distances if options.start_method == "boxplot" else ellipse_distances
    return first_spanning(scaled.rows, np.argsort(measure(scaled), kind="stable"))


def first_spanning(Y: Floats, order: Ints) -> Ints:
    """Return the shortest beginning of `order` whose rows, once centred, have full rank."""
    n_variables = Y.shape[1]

    def spans(size: int) -> bool:
        centred = Y[order[:size]] - Y[order[0]]  # exactly 0 in a constant column
        centred -= centred.mean(axis=0)
        factor = np.empty((n_variables, n_variables))
        return not np.isnan(log_determinant(centred.T @ centred, factor))

    low, high = n_variables, n_variables + 1
    while high < len(order) and not spans(high):
        low, high = high, min(2 * high, len(order))
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if spans(middle) else (middle, high)
    return np.sort(order[:high])


def ellipse_distances(scaled: Standardised) -> Floats:
    """Return each row's robust bivariate distances, summed over the pairs of columns."""
    Z = np.ascontiguousarray(scaled.rows.T)
    if len(Z) == 1:
        return np.abs(Z[0])
    total = np.zeros(Z.shape[1])
    for j in range(len(Z) - 1):
        by_ranks = ~(scaled.has_mad[j] & scaled.has_mad[j + 1 :])
        total += _pair_distances(Z[j], Z[j + 1 :], by_ranks).sum(axis=0)
    return total


def boxplot_distances(scaled: Standardised) -> Floats:
    """Return each row's largest magnification among the bivariate boxplots of the columns.

    A pair with no boxplot uses its ellipse, scaled like a boxplot to hold half the rows at 1.
    """
    Z = scaled.rows.T
    if len(Z) == 1:
        return np.abs(Z[0])
    largest = np.zeros(Z.shape[1])
    for j, k in itertools.combinations(range(len(Z)), 2):
        points = scaled.rows[:, [j, k]]
        if boxplot := bivariate_boxplot(points):
            distances = boxplot.magnifications(points)
        else:
            by_ranks = ~(scaled.has_mad[j] & scaled.has_mad[[k]])
            (distances,) = _pair_distances(Z[j], Z[[k]], by_ranks)
            distances /= np.median(distances) or 1.0
        np.maximum(largest, distances, out=largest)
    return largest


def _pair_distances(first: Floats, others: Floats, by_ranks: Bools) -> Floats:
    """Return the robust distances in the plane of one column and each of some others."""
    # Gnanadesikan and Kettenring's correlation, from the robust variances of a + b and a − b.
    plus, minus = _medians(np.abs(first + others)) ** 2, _medians(np.abs(first - others)) ** 2
    rho = (plus - minus) / np.where(plus + minus > 0, plus + minus, 1.0)
    for k in np.flatnonzero(by_ranks):
        rho[k] = np.corrcoef(pd.Series(first).rank(), pd.Series(others[k]).rank())[0, 1]
    rho = np.where(np.abs(rho) > 1 - 1e-12, np.sign(rho) * _LARGEST_CORRELATION, rho)[:, np.newaxis]
    return np.sqrt((first - rho * others) ** 2 / (1 - rho**2) + others**2)


def _medians(values: Floats) -> Floats:
    """Return each row's median, reordering it. One selection is much quicker than `np.median`."""
    half = values.shape[1] // 2
    values.partition(half, axis=1)
    upper = values[:, half]
    return upper.copy() if values.shape[1] % 2 else (upper + values[:, :half].max(axis=1)) / 2
