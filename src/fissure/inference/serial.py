"""The long-run covariance of a series, by prewhitening and a kernel (Andrews and Monahan, 1992)."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from fissure.runtime.arrays import Floats, Ints

_LARGEST_CORRELATION = 0.97  # their bound, which keeps the recolouring finite
_MOST_SHIFTS = 8
_SHORTEST = 0.1  # share of the cases between two shifts
# By the shortest segment: a shift's cost in units of log n. The first is Zhang and Siegmund's
# (2007). A short segment must be clearer, since the bursts of a skewed series look like one.
_SHIFT_COSTS = {_SHORTEST: 3.0, 0.02: 8.0}
_MOST_BANDS = 100  # of frequencies, in which the periodogram is summed
_SIGN_OF_DEPENDENCE = 1.28  # standard errors; independent rows reach it in one sample of ten


def long_run_covariance(terms: Floats) -> tuple[Floats, Floats]:
    """Return the covariance of the sum of centred `terms`, in time order, and each column's df.

    Each column is filtered by its own lag-one correlation ρ, corrected for Kendall's bias. What is
    left gets Bartlett's kernel with Andrews's (1991) bandwidth b. The degrees of freedom match the
    variance of the estimate's logarithm, 4(1 + ρ)/(n(1 − ρ)) + (2 + 4b/3)/n. Noise can hide a
    persistent level from both, so a column that calls for an ARMA(1, 1) model gets at least that
    model's variance.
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
    covariance /= np.outer(1 - rho, 1 - rho)
    fit, scales = whittle(n), np.ones(len(rho))
    for at, series in enumerate(terms.T):
        if (own := covariance[at, at]) > 0 and (spectrum := fit(series, True)).has_noise:
            scales[at], df[at] = max(spectrum.long_run / own, 1.0), min(df[at], spectrum.df)
    return covariance * np.sqrt(np.outer(scales, scales)), df


def bounded_covariance(terms: Floats) -> tuple[Floats, Floats]:
    """Return `long_run_covariance`, with no 95% interval wider than the largest ρ would make it.

    A short series leaves ρ so uncertain that the df fall to 1. But ρ has a bound, at which the
    series' own spread gives the variance of its sum.
    """
    (covariance, df), n = long_run_covariance(terms), len(terms)
    lags = np.arange(1, n)
    share = (1 + 2 * (1 - lags / n) @ _LARGEST_CORRELATION**lags) / n  # of the variance, in a mean
    most = np.einsum("ij,ij->j", terms, terms) * n * share / (1 - share)
    room = np.sqrt(most.clip(1e-300) / covariance.diagonal().clip(1e-300))
    least_df = special.stdtridf(0.975, special.stdtrit(n - 1, 0.975) * room.clip(1, 100))
    return covariance * np.outer(room.clip(max=1), room.clip(max=1)), np.maximum(df, least_df)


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
    sums, sizes = (np.bincount(times, each).astype(np.float64) for each in (values, cases))
    means = list(_step_means(sums, sizes, _SHORTEST, int(shifts)))[-1]
    series = sums - sizes * means
    independent = float(np.square(values - cases * means[times]) @ (1 / cases))
    if not independent > 1e-20 * (values @ (values / cases)):  # nothing but rounding is left
        return Inflation()
    # The products of different rows at the same or the next time, whose mean is then zero.
    n_pairs = (sizes * (sizes - 1)).sum() / 2 + sizes[1:] @ sizes[:-1]
    products = (series @ series - independent) / 2 + series[1:] @ series[:-1]
    if products < _SIGN_OF_DEPENDENCE * math.sqrt(n_pairs) * independent / sizes.sum():
        return Inflation()
    fit_rest = whittle(len(sums))
    has_noise = fit_rest(series, True).has_noise  # judged without the shift, which mimics it
    fits = []
    for shortest, cost in _SHIFT_COSTS.items():
        steps = _step_means(sums, sizes, shortest, _MOST_SHIFTS * shifts)
        for n_shifts, means in enumerate(steps):
            fit = fit_rest(sums - sizes * means, has_noise)
            fits.append((fit.deviance + cost * n_shifts * math.log(len(sums)), n_shifts, fit))
    _, n_shifts, fit = min(fits)
    ratio = max(fit.long_run / float(np.square(values) @ (1 / cases)), 1e-12)
    # A variance from about one mean grows with the statistic, which makes up for its noise. That
    # noise also matters less, the further the estimate is below the factor's floor.
    df = math.inf if shifts and not n_shifts else fit.df / min(ratio, 1.0)
    return Inflation(max(ratio, 1.0), df)


def _step_means(sums: Floats, sizes: Floats, shortest: float, most: int) -> Iterator[Floats]:
    """Yield the mean at each time with 0, 1, ... shifts, found by binary segmentation."""
    edges = [0, len(sums)]
    totals, counts = np.append(0.0, sums.cumsum()), np.append(0.0, sizes.cumsum())
    while True:
        yield (means := np.repeat(np.diff(totals[edges]) / np.diff(counts[edges]), np.diff(edges)))
        before = counts[1:] - np.repeat(counts[edges[:-1]], np.diff(edges))
        after = np.repeat(counts[edges[1:]], np.diff(edges)) - counts[1:]
        is_far = np.minimum(before, after) >= shortest * counts[-1]
        if len(edges) - 2 >= most or not is_far.any():
            return
        # Each segment's residuals sum to zero, so one running sum serves them all.
        squares = np.square((sums - sizes * means).cumsum()) * (before + after)
        gains = np.where(is_far, squares / np.where(is_far, before * after, 1.0), -1.0)
        edges = sorted([*edges, int(gains.argmax()) + 1])


class _Spectrum(NamedTuple):
    """An AR(1) or ARMA(1, 1) model of a series."""

    deviance: float
    long_run: float  # the variance of the series' sum
    df: float
    has_noise: bool


def whittle(n: int) -> Callable[[Floats, bool], _Spectrum]:
    """Return what fits a series by Whittle's likelihood, if asked with a moving-average term.

    That term, which Akaike's criterion must support, stands for the independent noise
    that counts and classes add to a persistent level. That noise hides the level from an AR(1) fit.
    """
    starts = np.unique(np.geomspace(1, n // 2, _MOST_BANDS).astype(np.int64))
    widths = np.diff(starts, append=n // 2 + 1)
    cosines = np.cos(2 * np.pi * (starts + (widths - 1) / 2) / n)
    ar = np.repeat(1 - np.geomspace(1, 1 - _LARGEST_CORRELATION, 40), 20)[:, np.newaxis]
    ma = ar * np.tile(np.arange(20) / 20, 40)[:, np.newaxis]
    inverses = (1 + ar**2 - 2 * ar * cosines) / (1 + ma**2 - 2 * ma * cosines)
    penalties = 2.0 * (ma[:, 0] > 0) - 2 * np.log(inverses) @ widths

    def fit(series: Floats, may_have_noise: bool) -> _Spectrum:
        periodogram = np.add.reduceat(np.abs(np.fft.rfft(series)) ** 2, starts)
        scales = (inverses @ periodogram / widths.sum()).clip(1e-300)
        deviances = 2 * widths.sum() * np.log(scales) + penalties
        best = int(np.where(may_have_noise | (ma[:, 0] == 0), deviances, np.inf).argmin())
        a, m = float(ar[best, 0]), float(ma[best, 0])
        long_run, df = scales[best] * ((1 - m) / (1 - a)) ** 2, n / (2 * (1 + a) / (1 - a) + 1)
        return _Spectrum(float(deviances[best]), float(long_run), max(df, 1.0), m > 0)

    return fit
