"""Set the threshold of a signal by simulating searches of clean data.

One statistic is calibrated: the maximum of `penalised_scores` over the monitored steps. The test is
sequential, after Besag and Clifford (1991), so only borderline cases cost every simulation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import TypeAlias

import numpy as np

from fissure.distributions.envelopes import NullDistribution, Sizes
from fissure.forward.core.records import Setup
from fissure.forward.verdict.signals import penalised_scores
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.runtime.progress import progress
from fissure.runtime.threads import thread_map

Seed: TypeAlias = tuple[int, ...]

FEWEST_SIMULATIONS = 12

_LEVEL = 0.01  # the share of clean samples that give a signal
_FEWEST_FOR_A_SIGNAL = 24
_OVERWHELMING = 3.0  # a maximum this far above every simulation's needs no more of them
_BEYOND_THE_LARGEST = 1.0  # where the threshold then goes
_LARGEST_SCORE = 1e3


@dataclass(frozen=True, eq=False)
class AdjustedNull(NullDistribution):
    """A distribution whose normal scores are moved and stretched to match simulated searches.

    A smaller sample takes the adjustment of the step with the same share of rows outside. The
    shift comes from a bias in the fit, so in normal scores it grows as the root of the size.
    """

    base: NullDistribution
    shifts: Floats  # by the number of rows outside the subset, from 1
    spreads: Floats
    n_rows: int

    def quantiles(self, level: float, m: Sizes, n: Sizes) -> Floats:
        return envelope_at(self, NormalDist().inv_cdf(level), m, n)

    def scores(self, r: Floats | float, m: Sizes, n: Sizes) -> Floats:
        outside, known = 1 + (n - m - 1) * self.n_rows / n, np.arange(1, len(self.shifts) + 1)
        shifts = np.interp(outside, known, self.shifts, right=np.nan) * np.sqrt(n / self.n_rows)
        scores = _bounded(self.base.scores(r, m, n))
        return (scores - shifts) / np.interp(outside, known, self.spreads)

    def bonferroni_bounds(self, level: float, m: Ints, n: int) -> Floats:
        return self.base.bonferroni_bounds(level, m, n)


def envelope_at(null: NullDistribution, scores: Floats | float, m: Sizes, n: Sizes) -> Floats:
    """Return the r(m) that have given normal scores, which may be too large to write as levels."""
    m, n = np.broadcast_arrays(m, n)
    low, high = np.full(m.shape, -12.0), np.full(m.shape, 12.0)
    for _ in range(32):  # bisection on log r
        middle = (low + high) / 2
        below = null.scores(np.exp(middle), m, n) < scores
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.where(np.isnan(null.scores(1.0, m, n)), np.nan, np.exp(high))


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SignalCalibration:
    """The outcome of simulation."""

    null: NullDistribution
    threshold: float
    n_simulations: int


def calibrate(
    observed: Floats,
    simulate: Callable[[Seed], Floats],
    null: NullDistribution,
    n_rows: int,
    setup: Setup,
    *,
    adjust: bool = False,
    fewest: int = FEWEST_SIMULATIONS,
) -> SignalCalibration:
    """Simulate until it is clear whether the largest score of `observed` is a signal.

    Args:
        observed: r(m) from the first step monitored to n - 1.
        simulate: Returns r(m) for the clean data of a seed, at steps that end with those.
        null: Turns r(m) into normal scores.
        n_rows: The number of rows.
        setup: The seed, the threads and the most simulations.
        adjust: Whether `null` is only a first guess, to be replaced by an `AdjustedNull`.
        fewest: The simulations of the first round. Each later round doubles them.
    """
    steps = np.arange(n_rows - len(observed), n_rows)
    most = setup.options.n_simulations
    scores: Array = np.empty((0, len(steps)), dtype=np.float32)
    wanted = min(fewest, most)
    with progress("Simulating clean data", most) as count:

        def simulated_scores(number: int) -> Floats:
            curve = simulate((setup.seed, 1, number))[-len(steps) :]
            count(1)
            return _bounded(null.scores(curve, steps, n_rows)).astype(np.float32)

        while True:
            fresh = thread_map(simulated_scores, range(len(scores), wanted), setup.n_threads)
            scores = np.vstack([scores, *fresh])
            fitted, standard = _adjusted(null, scores, n_rows) if adjust else (null, scores)
            seen = _largest(fitted.scores(observed, steps, n_rows), steps, n_rows)
            peaks = np.sort([_largest(curve, steps, n_rows) for curve in standard])[::-1]
            threshold = _decide(seen, peaks, is_last=wanted == most)
            if threshold is not None:
                return SignalCalibration(null=fitted, threshold=threshold, n_simulations=wanted)
            wanted = min(2 * wanted, most)


def _decide(seen: float, peaks: Floats, *, is_last: bool) -> float | None:
    """Return the threshold if the decreasing `peaks` settle which side of it `seen` is on."""
    expected = _LEVEL * (len(peaks) + 1)
    n_above = np.count_nonzero(peaks >= seen)
    # At a p-value of `_LEVEL` the count is about Poisson, so 2 s.d. above its mean is no signal.
    if is_last or n_above >= expected + 2 * math.sqrt(expected) + 1:
        return float(peaks[max(int(expected), 1) - 1])
    if len(peaks) >= _FEWEST_FOR_A_SIGNAL and seen > peaks[0] + _OVERWHELMING:
        return float(peaks[0] + _BEYOND_THE_LARGEST * (expected < 1))
    return None


def _largest(scores: Floats, steps: Ints, n_rows: int) -> float:
    values = penalised_scores(scores, steps, n_rows)
    return float(np.max(values, where=~np.isnan(values), initial=-_LARGEST_SCORE))


def _bounded(scores: Floats) -> Floats:
    return np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)


def _adjusted(
    null: NullDistribution, scores: Floats, n_rows: int
) -> tuple[NullDistribution, list[Floats]]:
    """Return the distribution fitted to the simulations, and each standardised by the others.

    No spread is below 1, lest a step where discrete data happened not to vary rule the test. A
    wild score counts in full in the test, but only in part towards the shift and spread.
    """
    counts = np.count_nonzero(~np.isnan(scores), axis=0).astype(np.float64)
    counts[counts < 0.8 * len(scores)] = np.nan
    low, high = np.sort(scores, axis=0)[[len(scores) // 4, 3 * len(scores) // 4]]
    winsorised = np.clip(scores, low - 3 * (high - low + 2), high + 3 * (high - low + 2))
    shifts = np.nansum(winsorised, axis=0, dtype=np.float64) / counts
    squares = sum(np.nan_to_num(curve - shifts) ** 2 for curve in winsorised)
    standard = []
    for curve, own in zip(scores, winsorised, strict=True):
        others = shifts - (own - shifts) / (counts - 1)
        variances = (squares - (own - others) * (own - shifts)) / (counts - 2)
        standard.append(((curve - others) / np.sqrt(np.maximum(variances, 1))).astype(np.float32))
    spreads = np.sqrt(np.maximum(squares / (counts - 1), 1.0))
    return AdjustedNull(null, shifts[::-1], spreads[::-1], n_rows), standard
