"""The long-run covariance of a series, by prewhitening and a kernel (Andrews and Monahan, 1992)."""

import math
from typing import NamedTuple

import numpy as np

from fissure.runtime.arrays import Floats, Ints

_LARGEST_CORRELATION = 0.97  # their bound, which keeps the recolouring finite
_MOST_SHIFTS = 8
_SIGN_OF_DEPENDENCE = 1.0  # standard errors; independent rows reach it in one sample of six


def long_run_covariance(terms: Floats) -> tuple[Floats, Floats]:
    """Return the covariance of the sum of centred `terms`, in time order, and each column's df.

    Each column is filtered by its own lag-one correlation ρ, corrected for Kendall's bias. What is
    left gets Bartlett's kernel with Andrews's (1991) bandwidth b. The degrees of freedom match the
    variance of the estimate's logarithm, 4(1 + ρ)/(n(1 − ρ)) + (2 + 4b/3)/n.
    """
    n = len(terms)
    rho = _lag_one_correlations(terms)
    rho = np.clip(rho + (1 + 3 * rho) / n, -_LARGEST_CORRELATION, _LARGEST_CORRELATION)
    filtered = np.vstack([terms[:1] * np.sqrt(1 - rho**2), terms[1:] - rho * terms[:-1]])
    rest = min(float(np.abs(_lag_one_correlations(filtered)).max()), _LARGEST_CORRELATION)
    bandwidth = 1.1447 * (n * (2 * rest / (1 - rest**2)) ** 2) ** (1 / 3)
    covariance = filtered.T @ filtered
    for lag in range(1, min(math.ceil(bandwidth), n)):
        crossed = filtered[lag:].T @ filtered[:-lag]
        covariance += (1 - lag / bandwidth) * (crossed + crossed.T)
    df = 2 * n / (4 * (1 + rho) / (1 - rho) + 2 + 4 * bandwidth / 3)
    return covariance / np.outer(1 - rho, 1 - rho), df


def _lag_one_correlations(terms: Floats) -> Floats:
    squares = np.einsum("ij,ij->j", terms, terms)
    return np.einsum("ij,ij->j", terms[1:], terms[:-1]) / np.where(squares > 0, squares, 1.0)


class Inflation(NamedTuple):
    """What serial dependence does to a statistic on the scale of χ²."""

    factor: float = 1.0  # the long-run variance over that of independent rows; at least 1
    df: float = math.inf  # of that estimate, where it is independent of the statistic

    def corrected(self, statistic: float) -> float:
        """Return the χ² value with about the tail area of the rescaled statistic's t²."""
        scaled = statistic / self.factor
        return scaled if self.df == math.inf else (self.df - 0.5) * math.log1p(scaled / self.df)


def serial_inflation(
    values: Floats, times: Ints, frequencies: Floats | None = None, *, shifts: bool = False
) -> Inflation:
    """Return the inflation of the sum of the rows' centred `values`. Rows may share a time.

    `times` are ranks without gaps. A shift in the mean looks like dependence, so a test for one
    passes `shifts`, and those that Schwarz's criterion supports are taken out first. Without some
    sign of dependence the factor is 1, so that independent rows lose no power to its noise.
    """
    cases = np.ones(len(values)) if frequencies is None else frequencies
    sums, sizes = np.bincount(times, values), np.bincount(times, cases)
    means = _step_means(sums, sizes, _MOST_SHIFTS if shifts else 0)
    series = sums - sizes * means
    independent = float(np.square(values - cases * means[times]) @ (1 / cases))
    if not independent > 0 or not series.any():
        return Inflation()
    # The products of different rows at the same or the next time, whose mean is then zero.
    n_pairs = (sizes * (sizes - 1)).sum() / 2 + sizes[1:] @ sizes[:-1]
    products = (series @ series - independent) / 2 + series[1:] @ series[:-1]
    if products < _SIGN_OF_DEPENDENCE * math.sqrt(n_pairs) * independent / sizes.sum():
        return Inflation()
    covariance, df = long_run_covariance(series[:, np.newaxis])
    factor = max(float(covariance[0, 0] / (np.square(values) @ (1 / cases))), 1.0)
    # A variance from about one mean grows with the statistic, which makes up for its noise.
    return Inflation(factor, math.inf if shifts and np.ptp(means) == 0 else max(float(df[0]), 1.0))


def _step_means(sums: Floats, sizes: Floats, most_shifts: int) -> Floats:
    """Return the mean at each time, with the steps that an AR(1) model of the rest supports.

    Steps come from binary segmentation. Each costs 3 log n, as in Zhang and Siegmund (2007).
    """
    n, edges, fits = len(sums), [0, len(sums)], []
    totals, counts = np.append(0.0, sums.cumsum()), np.append(0.0, sizes.cumsum())
    for n_shifts in range(most_shifts + 1):
        means = np.repeat(np.diff(totals[edges]) / np.diff(counts[edges]), np.diff(edges))
        rest = (sums - sizes * means)[:, np.newaxis]
        innovations = np.square(rest).sum() * (1 - _lag_one_correlations(rest)[0] ** 2)
        fits.append((n * math.log(max(innovations, 1e-300)) + 3 * n_shifts * math.log(n), means))
        # Each segment's residuals sum to zero, so one running sum serves them all.
        segment = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
        starts, stops = counts[edges[:-1]][segment], counts[edges[1:]][segment]
        spans = (counts[1:] - starts) * (stops - counts[1:]) / (stops - starts)
        gains = np.square(rest.cumsum()) / np.where(spans > 0, spans, np.inf)
        edges = sorted({*edges, int(gains.argmax()) + 1})
    return min(fits, key=lambda fit: fit[0])[1]
