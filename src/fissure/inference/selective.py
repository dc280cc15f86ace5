"""Intervals and p-values for an estimate that is reported only because some tests passed.

Move the estimate by φ standard errors, with all that is uncorrelated with it held fixed. Each test
would have failed on one range of φ, or none. Given that they passed, the estimate is a normal
variable truncated to the rest of the line (Lee, Sun, Sun and Taylor, 2016).
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from fissure.runtime.arrays import Floats

REACH = 8.0  # standard errors; a range that starts further off changes no printed digit


@dataclass(frozen=True, slots=True)
class Selection:
    """The ranges of φ at which an estimate would not have been reported. None holds 0.

    An interval is never narrower on either side than without them, so it holds its estimate. Nor is
    it wider than one that holds for all the candidates at once, at a tenth of the error rate
    (Andrews, Kitagawa and McCloskey, 2024).
    """

    removed: tuple[tuple[float, float], ...] = ()  # in order, and apart
    log_candidates: float = math.inf  # the estimates that the search could have reported

    @classmethod
    def of(cls, ranges: Iterable[tuple[float, float]], log_candidates: float = math.inf) -> Self:
        """Join the ranges that overlap."""
        joined: list[tuple[float, float]] = []
        for low, high in sorted(ranges):
            if joined and low <= joined[-1][1] and not joined[-1][1] <= 0 <= low:
                joined[-1] = joined[-1][0], max(high, joined[-1][1])
            elif low < REACH and high > -REACH:
                joined.append((low, high))
        return cls(tuple(joined), log_candidates)

    def half_widths(self, level: float, df: float = math.inf) -> tuple[float, float]:
        """Return how many standard errors the interval reaches below and above the estimate."""
        plain = critical_value(level, df)
        if not self.removed or not 0 < plain < math.inf:
            return plain, plain
        from scipy.optimize import brentq

        odds = math.log((1 + level) / (1 - level))

        def reach(side: int) -> float:
            def excess(distance: float) -> float:
                return -side * self._log_odds(side * distance, df) - odds

            far = plain * critical_value(0.95, df) + 2 * max(
                abs(end) for ends in self.removed for end in ends
            )
            return plain if excess(plain) >= -1e-9 else brentq(excess, plain, far, xtol=1e-9)

        tail = (1 - level) / 2 * math.exp(-self.log_candidates) / 10
        most = -float(special.stdtrit(df, tail)) if tail > 0 else math.inf
        return min(reach(-1), most), min(reach(1), most)

    def p(self, t: float, df: float = math.inf) -> float:
        """Return the two-sided p-value of a true value that lies `t` standard errors below."""
        plain = float(special.stdtr(df, -abs(t)))
        if not self.removed or not 0 < plain < 0.5:
            return 2 * plain
        tail = special.expit(-math.copysign(1, t) * self._log_odds(-t, df))
        simultaneous = math.exp(min(math.log(10 * plain) + self.log_candidates, 0.0))
        return min(2 * max(plain, min(float(tail), simultaneous)), 1.0)

    def _log_odds(self, mean: float, df: float) -> float:
        """Return the log odds of φ < 0 against φ > 0, given that φ is in no removed range."""
        scale = critical_value(0.95, df) / critical_value(0.95)  # a normal as wide as the t
        ends = np.sort([-np.inf, 0.0, 0.0, np.inf, *np.ravel(self.removed)])
        lows, highs = ends[::2], ends[1::2]
        logs = _log_normal_chance((lows - mean) / scale, (highs - mean) / scale)
        return float(np.logaddexp.reduce(logs[lows < 0]) - np.logaddexp.reduce(logs[highs > 0]))


def failing_ranges(margin: float, slopes: Floats, curvatures: Floats) -> Floats:
    """Return, a row each, the φ where margin + 2 slope φ + curvature φ² < 0, or NaN for none."""
    with np.errstate(invalid="ignore", divide="ignore"):
        root = np.sqrt(slopes**2 - curvatures * margin)
        far = -(slopes + np.copysign(root, slopes))
        return np.sort(np.column_stack([far / curvatures, margin / far]), axis=1)


def critical_value(level: float, df: float = math.inf) -> float:
    """Return the half-width, in standard errors, of a two-sided t interval."""
    return float(special.stdtrit(df, (1 + level) / 2)) if df > 0 else math.nan


def holm(p: Floats) -> Floats:
    """Adjust p-values for their number by Holm's (1979) method. NaN does not count."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)


def adjusted_within_split(p: Floats, t: Floats, df: Floats | float) -> Floats:
    """Adjust the comparisons that follow one split, given their selective `p` and t statistics.

    The split's own test guards them all, so Holm's rule on the plain tests holds the chance of any
    false difference (Meinshausen, 2008). None is more significant than its own interval shows.
    """
    return np.maximum(p, holm(np.where(np.isnan(p), np.nan, 2 * special.stdtr(df, -np.abs(t)))))


def _log_normal_chance(lows: Floats, highs: Floats) -> Floats:
    lows, highs = np.where(lows > 0, [-highs, -lows], [lows, highs])
    whole = special.log_ndtr(highs)
    with np.errstate(divide="ignore"):
        return whole + np.log(-np.expm1(np.minimum(special.log_ndtr(lows) - whole, 0.0)))
