"""The published outlier rule, of Riani, Atkinson and Cerioli (2009), for every kind of data.

The rule compares r(m) with its envelopes. Turning r(m) into a normal score once does for them all.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from fissure.distributions.envelopes import NullDistribution, RegressionNull
from fissure.errors import OptionError
from fissure.forward.core.records import Path, Verdict
from fissure.forward.options import SearchOptions
from fissure.runtime.arrays import Bools, Floats, Ints

FEWEST_STEPS = 4

_NORMAL = NormalDist()
_SCORE = {level: _NORMAL.inv_cdf(level / 100) for level in (1, 99, 99.9, 99.99, 99.999)}
_STEPS_OF_A_DIP = 31  # how far beyond a signal to look for r(m) below its 1% envelope
_MANY_EXCEEDANCES = 10  # of the 99.99% envelope, which confirm a signal
_SIZES_TRIED_IN_TURN = 128


def first_monitored(path: Path, n_coefficients: int, options: SearchOptions) -> int:
    """Resolve the option `monitor_from` for a regression."""
    n, p, chosen = path.n_rows, n_coefficients, options.monitor_from
    if chosen == "half":
        chosen = (n + p + 1) // 2
    elif chosen == "early":
        chosen = p + 1 if n < 40 else min(3 * p + 1, (n + p + 1) // 2)
    elif chosen > n - FEWEST_STEPS:
        raise OptionError(
            f"monitor_from is {chosen}, and the outlier rule needs {FEWEST_STEPS} steps before "
            f"the last, which is {n}. Give a smaller number."
        )
    return max(chosen, p + 1, path.first)


def final_part(n_rows: int) -> int:
    """Return the first step of the part of a search where the envelopes rise steeply."""
    # The boundary of Riani, Atkinson and Cerioli (2009): 13 steps for 200 rows, growing as √n.
    return n_rows - int(13 * (n_rows / 200) ** 0.5)


def penalised_scores(scores: Floats | float, steps: Ints, n_rows: int) -> Floats:
    """Return z(m) − min(0.7 log(n − m), 2), which allows for the many tests far from the end.

    One threshold on the result treats the last steps about as the published rule does.
    """
    return scores - np.minimum(0.7 * np.log(n_rows - steps), 2.0)


def bias_corrected(statistic: Floats, path: Path, n_coefficients: int) -> Floats:
    """Shrink a regression's r(m) where the published rule gives too many signals.

    The search picks a subset that fits too well, the more so with many coefficients and many rows
    left to pick from. And the final part, whose rule is laxer, grows with the sample. The envelopes
    allow for neither, so r(m) is lowered by its bias. The constants are fitted to simulated
    clean samples with 2 to 100 coefficients and up to 100,000 rows.
    """
    n, p = path.n_rows, n_coefficients
    first = max(path.first, p + 1, n // 4)
    m = np.arange(first, min(n - 1, max(17 * p, p**4)))
    bias = 0.6 * p ** (2 / 3) / m ** (1 / 6) - 0.75
    spread = 5.5 * (np.sqrt(max(p - 3, 0) / (m - p)) - 0.25)
    left = np.minimum((n - 1 - m) / max(n - 1 - (n + p + 1) // 2, 1), 1)
    statistic = _less_scores(statistic, path, p, m, np.maximum(bias, spread) * np.sqrt(left))
    m = np.arange(max(first, final_part(n)), n - 1)
    scores = 0.15 * np.log(n / 1000) * np.minimum(np.log(n - m) / 3, 1)
    return _less_scores(statistic, path, p, m, scores)


def _less_scores(statistic: Floats, path: Path, p: int, m: Ints, scores: Floats) -> Floats:
    """Return r(m) lowered, at the steps `m`, by about so many normal scores, if positive."""
    m, scores = m[scores > 0], scores[scores > 0]
    if not len(m):
        return statistic
    null, shrunk = RegressionNull(p), statistic.copy()
    # These levels are 1.94 normal scores apart, and log r(m) is nearly linear in its score.
    two_scores = null.quantiles(0.99999, m, path.n_rows) / null.quantiles(0.99, m, path.n_rows)
    shrunk[m - path.first] /= two_scores ** (scores / 2)
    return shrunk


def judge(
    path: Path,
    statistic: Floats,
    null: NullDistribution,
    options: SearchOptions,
    monitor_from: int,
    threshold: float | None = None,
) -> Verdict:
    """Find a signal in r(m), confirm it, and find the largest sample that is free of outliers.

    A `threshold` replaces the rule for a signal: it is then the first penalised score above that.
    """
    n, first = path.n_rows, max(monitor_from, path.first)
    verdict = Verdict(clean_size=n, monitor_from=first, threshold=threshold)
    if n - first < FEWEST_STEPS:
        return replace(verdict, outcome="untested")
    curve = StatisticCurve(statistic[first - path.first : -1], first, null)
    verdict = apply_rule(verdict, curve, options)
    if verdict.clean_size < n:
        verdict = replace(verdict, outliers=np.flatnonzero(~path.inside(verdict.clean_size)))
    if threshold is not None:
        return verdict
    return replace(verdict, early_signal=_early_signal(path, statistic, null, first))


@dataclass(frozen=True, eq=False)
class StatisticCurve:
    """The statistic r(m) at the steps from `first` to n - 1."""

    values: Floats
    first: int
    null: NullDistribution

    @property
    def n_rows(self) -> int:
        return self.first + len(self.values)

    @cached_property
    def steps(self) -> Ints:
        return np.arange(self.first, self.n_rows)

    @cached_property
    def scores(self) -> Floats:
        return self.null.scores(self.values, self.steps, self.n_rows)

    def above(self, level: float) -> Bools:
        """Return where r(m) exceeds an envelope, whose level is in per cent. NaN never does."""
        return self.scores > _SCORE[level]

    def scores_among(self, steps: Ints, sizes: Ints | int) -> Floats:
        """Return the normal scores at some steps, as if the sample had only `sizes` rows."""
        return self.null.scores(self.values[steps - self.first], steps, sizes)

    def first_of(self, marked: Bools, since: int) -> int | None:
        """Return the first marked step from `since` on."""
        marked = marked[since - self.first :]
        return since + int(marked.argmax()) if marked.any() else None


def apply_rule(verdict: Verdict, curve: StatisticCurve, options: SearchOptions) -> Verdict:
    """Fill in a clean verdict's signals and clean size."""
    if options.bonferroni is not None:
        return _bonferroni(verdict, curve, options.bonferroni)
    conditions = _signal_conditions(curve)
    if verdict.threshold is None:
        signals, since = conditions, curve.first + 2
    else:
        passed = penalised_scores(curve.scores, curve.steps, curve.n_rows) > verdict.threshold
        signals, since = {"above the threshold set by simulation": passed}, curve.first
    signal = curve.first_of(np.logical_or.reduce(list(signals.values())), since)
    if signal is None:
        return verdict
    confirmed = _confirm(curve, signal, conditions)
    verdict = replace(
        verdict,
        first_signal=signal,
        condition=next(name for name, marked in signals.items() if marked[signal - curve.first]),
        confirmed_signal=confirmed,
    )
    size = _stopping_size(curve, confirmed)
    if size is None and options.withdraw_signal:
        return replace(verdict, outcome="withdrawn")
    if size is None:
        return replace(verdict, outcome="unsupported", clean_size=curve.n_rows - 1)
    clean_size = _peak(curve, confirmed, size) if options.peak_refinement else size - 1
    return replace(verdict, outcome="outliers", stopping_size=size, clean_size=clean_size)


def _bonferroni(verdict: Verdict, curve: StatisticCurve, level: float) -> Verdict:
    bounds = curve.null.bonferroni_bounds(level, curve.steps, curve.n_rows)
    signal = curve.first_of(curve.values > bounds, curve.first + 2 * curve.null.is_multivariate)
    if signal is None:
        return verdict
    condition = f"above the {100 * level:g}% Bonferroni bound"
    return replace(
        verdict, outcome="outliers", clean_size=signal, first_signal=signal, condition=condition
    )


_BEYOND_THE_END = "above the 99% envelope of the last step"


def _signal_conditions(curve: StatisticCurve) -> dict[str, Bools]:
    """Return where each condition for a signal holds, by its description."""
    n, m = curve.n_rows, curve.steps
    central = m < min(final_part(n), n - 2)
    final = ~central & (m < n - 2)
    before_99, after_99 = neighbours(curve.above(99))
    before_999, after_999 = neighbours(curve.above(99.9))
    supported = (before_999 & after_99) | (before_99 & after_999)
    return {
        "above the 99.999% envelope": (m < n - 2) & curve.above(99.999),
        "above the 99.99% envelope three times running": central & thrice(curve.above(99.99)),
        "above the 99.9% envelope twice running": final & curve.above(99.9) & supported,
        "above the 99.9% envelope": (m == n - 2) & curve.above(99.9),
        _BEYOND_THE_END: curve.values > curve.null.quantiles(0.99, n - 1, n),
    }


def neighbours(marked: Bools) -> tuple[Bools, Bools]:
    """Return whether the step before each is marked, and whether the step after it is."""
    return np.append(False, marked[:-1]), np.append(marked[1:], False)


def thrice(marked: Bools) -> Bools:
    """Return the steps that are marked along with both their neighbours."""
    before, after = neighbours(marked)
    return before & marked & after


def _confirm(curve: StatisticCurve, signal: int, conditions: dict[str, Bools]) -> int:
    """Return the first step, from the signal on, that is more than an isolated exceedance."""
    if np.count_nonzero(curve.above(99.99)) >= _MANY_EXCEEDANCES:
        return signal
    n, m = curve.n_rows, curve.steps
    dips = np.cumsum(curve.scores < _SCORE[1])
    dips_ahead = dips[np.minimum(m + _STEPS_OF_A_DIP, n - 1) - curve.first] - dips
    confirming = (
        conditions[_BEYOND_THE_END]
        | ((m >= final_part(n)) & np.logical_or.reduce(list(conditions.values())))
        | (m >= n - 2)
        | thrice(curve.above(99.999))
        | (dips_ahead >= 2)  # a peak and then a dip are the mark of masking
    )
    latest = curve.first_of(confirming, signal) or n - 1
    steps = np.arange(signal, latest)
    could_be_last = curve.scores_among(steps, steps + 1) >= _SCORE[1]
    return int(steps[could_be_last.argmax()]) if could_be_last.any() else latest


def _outlying(curve: StatisticCurve, steps: Ints, sizes: Ints | int) -> Bools:
    """Return whether r(m) shows an outlier in samples of `sizes`, whose last steps are stricter."""
    limits = np.where(steps >= sizes - 3, _SCORE[99], _SCORE[99.9])
    return curve.scores_among(steps, sizes) > limits


def _stopping_size(curve: StatisticCurve, confirmed: int) -> int | None:
    """Return the least sample size under whose envelopes a step from `confirmed` - 1 on stands out.

    Trying every pair of step and size is quadratic. Beyond the first sizes we rely on a step's
    envelope falling as the sample grows, so that a step that stands out goes on doing so.
    """
    since, n = max(confirmed - 1, curve.first), curve.n_rows
    low = confirmed
    while low <= n:
        high = min(n, low + max(15, (low - confirmed) // 2))
        sizes = np.arange(low, high + 1)[:, np.newaxis]
        in_turn = low - confirmed < _SIZES_TRIED_IN_TURN
        steps = sizes - np.arange(1, high - since + 1 if in_turn else 4)
        stops = (_outlying(curve, np.maximum(steps, since), sizes) & (sizes > since)).any(axis=1)
        found = low + int(stops.argmax()) if stops.any() else None
        if not in_turn:
            found = _bisect(curve, since, low, found or high) or found
        if found is not None:
            return found
        low = high + 1
    return None


def _bisect(curve: StatisticCurve, since: int, low: int, high: int) -> int | None:
    """Return the least size in a range at which a step before the last three stands out."""
    steps = np.arange(since, high - 3)
    steps = steps[_outlying(curve, steps, high)]
    if not len(steps):
        return None
    while low < high:
        middle = (low + high) // 2
        earlier = steps[steps < middle - 3]
        earlier = earlier[_outlying(curve, earlier, middle)]
        low, high, steps = (low, middle, earlier) if len(earlier) else (middle + 1, high, steps)
    return high


def _peak(curve: StatisticCurve, confirmed: int, size: int) -> int:
    """Return the clean size, which is at the peak if a dip follows the step that stood out."""
    steps = np.arange(max(confirmed - 1, curve.first), size)
    later = steps[_outlying(curve, steps, size).argmax() + 1 :]
    dips = later[curve.scores_among(later, size) < _SCORE[1]]
    if curve.null.is_multivariate:
        dips = dips[dips > confirmed]
    elif len(dips) == 1:
        return int(dips[0])
    if not len(dips):
        return size - 1
    last = max(confirmed, int(dips[0]) - 1)
    backwards = curve.values[confirmed - curve.first : last - curve.first + 1][::-1]
    return last - int(np.argmax(np.nan_to_num(backwards, nan=-1.0)))


def _early_signal(
    path: Path, statistic: Floats, null: NullDistribution, monitor_from: int
) -> int | None:
    """Return a signal, from a quarter of the rows on, that the rule starts too late to see."""
    steps = np.arange(max(path.first, path.n_rows // 4), monitor_from + 2)
    scores = null.scores(statistic[steps - path.first], steps, path.n_rows)
    signals = (scores > _SCORE[99.999]) | thrice(scores > _SCORE[99.99])
    return int(steps[signals.argmax()]) if signals.any() else None
