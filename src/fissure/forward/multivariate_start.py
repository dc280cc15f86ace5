"""Where a multivariate search begins: the rows that are central in every pair of columns."""

import itertools

import numpy as np
import pandas as pd

from fissure.forward.boxplot import bivariate_boxplot
from fissure.runtime.arrays import Floats

_MAD_TO_SD = 1.4815  # FSDA's constant. A common factor changes no order.
_IQR_TO_SD = 1 / 1.349
_MEAN_DEVIATION_TO_SD = 1.2533
_LARGEST_CORRELATION = 0.999


def ellipse_distances(Y: Floats) -> Floats:
    """Return each row's robust bivariate distances, summed over the pairs of columns."""
    Z, has_mad = _standardised(Y)
    if len(Z) == 1:
        return np.abs(Z[0])
    total = np.zeros(len(Y))
    for j, k in itertools.combinations(range(len(Z)), 2):
        total += _pair_distances(Z[j], Z[k], by_ranks=not (has_mad[j] and has_mad[k]))
    return total


def boxplot_distances(Y: Floats) -> Floats:
    """Return each row's largest magnification among the bivariate boxplots of the columns.

    A pair with no boxplot uses its ellipse, scaled like a boxplot to hold half the rows at 1.
    """
    Z, has_mad = _standardised(Y)
    if len(Z) == 1:
        return np.abs(Z[0])
    largest = np.zeros(len(Y))
    for j, k in itertools.combinations(range(len(Z)), 2):
        points = Y[:, [j, k]]
        if boxplot := bivariate_boxplot(points):
            distances = boxplot.magnifications(points)
        else:
            distances = _pair_distances(Z[j], Z[k], by_ranks=not (has_mad[j] and has_mad[k]))
            distances /= np.median(distances) or 1.0
        np.maximum(largest, distances, out=largest)
    return largest


def _standardised(Y: Floats) -> tuple[Floats, list[bool]]:
    """Return the columns as rows, robustly centred and scaled, and which had a MAD above 0."""
    Z, has_mad = np.array(Y.T, order="C"), []
    for z in Z:
        z -= _median(z)
        scale = _MAD_TO_SD * _median(np.abs(z))
        has_mad.append(scale > 0)
        z /= (
            scale
            or _IQR_TO_SD * np.ptp(np.quantile(z, [0.25, 0.75]))
            or _MEAN_DEVIATION_TO_SD * np.abs(z).mean()
        )
    return Z, has_mad


def _pair_distances(first: Floats, second: Floats, *, by_ranks: bool) -> Floats:
    if by_ranks:
        rho = np.corrcoef(pd.Series(first).rank(), pd.Series(second).rank())[0, 1]
    else:
        plus, minus = _median(np.abs(first + second)) ** 2, _median(np.abs(first - second)) ** 2
        rho = (plus - minus) / (plus + minus) if plus + minus else 0.0
    if abs(rho) > 1 - 1e-12:
        rho = np.sign(rho) * _LARGEST_CORRELATION
    return np.sqrt((first - rho * second) ** 2 / (1 - rho**2) + second**2)


def _median(values: Floats) -> float:
    """Return the median by one selection, which is several times quicker than `np.median`."""
    half = len(values) // 2
    ordered = np.partition(values, half)
    return float(ordered[half] if len(values) % 2 else (ordered[half] + ordered[:half].max()) / 2)
