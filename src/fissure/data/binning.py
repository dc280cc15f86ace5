"""Cut numbers into bins at their quantiles, exactly, whether they come whole or in parts.

Parts are summarised as runs of neighbouring values. Runs add, and each further pass over the parts
divides only those that hold a cutpoint, until each of them is a single value.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fissure.runtime.arrays import Array, Bools, Floats, Ints
from fissure.runtime.kernel import kernel

_TIE = 1e-12  # of the total weight, since sums of fractions depend on their order
_FIRST_SHIFT = 46  # leaves 64 runs between one power of two and the next

_STRIDE = 64
_BLOCK = 2**15  # values compared at a time, so that they stay in the cache
_POWERS = np.array([10.0**exponent for exponent in range(309)])

# Fine bins hold 1% each in the middle. Each in a tail holds a tenth of what lies beyond it, down to
# 0.1%, and then a third. With the point masses, they still fit in a byte.
_TAIL = 0.1 / np.cumprod([1.1] * 48 + [1.5] * 10)
_FINE_SHARES = np.concatenate([_TAIL[::-1], np.arange(10, 91) / 100, 1 - _TAIL])


class Rule(NamedTuple):
    """How to cut a column: into `n_bins` at its own values, or finely at round numbers."""

    n_bins: int
    is_fine: bool = False
    is_date: bool = False

    @property
    def most_values(self) -> int:
        """With no more distinct values than this, each gets a bin."""
        return max(self.n_bins, _FINE_SHARES.size) if self.is_fine else self.n_bins


class Runs(NamedTuple):
    """Disjoint ranges of values, in increasing order."""

    ids: Array  # equal for the same run in different parts
    low: Array
    high: Array
    weight: Array
    n_values: Array  # no fewer than its distinct values


def round_cut(low: float, high: float, *, is_date: bool = False) -> float:
    """Return the roundest t with low <= t < high, so that `x <= t` parts two neighbouring values.

    Unless `low` is whole, t keeps clear of both, so that no value changes sides when it is stored
    in four bytes instead of eight. Between whole numbers t is whole. A date, in seconds, is the
    start of a year if the gap holds one, or else of a month, day, hour, minute or second.
    """
    return float(round_cuts(np.array([low], float), np.array([high], float), is_date=is_date)[0])


def round_cuts(low: Floats, high: Floats, *, is_date: bool = False) -> Floats:
    """Return `round_cut` of many finite gaps."""
    cuts = np.empty(low.size)
    _roundest(np.array(low, np.float64), np.array(high, np.float64), cuts)
    if is_date:
        middle = np.floor(low / 2 + high / 2).astype(np.int64).astype("datetime64[s]")
        for unit in "smhDMY":
            for step in (1, 0):
                start = (middle.astype(f"datetime64[{unit}]") + step).astype("datetime64[s]")
                seconds = start.astype(np.int64)
                cuts = np.where((low <= seconds) & (seconds < high), seconds, cuts)
    return cuts


@kernel
def _roundest(lows: Floats, highs: Floats, cuts: Floats) -> None:
    """Try multiples of ..., 10, 5, 1, 0.5, ... in turn, taking that nearest to a gap's middle."""
    for gap in range(lows.size):
        low, high = lows[gap], highs[gap]
        middle = low / 2 + high / 2
        # A float32 is within 2^-24 of its decimal, so twice that clears both spellings of a value.
        least = low if low % 1 == 0 and abs(low) <= 2**24 else low + abs(low) * 2.0**-23
        most = high - abs(high) * 2.0**-23
        if least > most or (low % 1 == 0 and high % 1 == 0 and np.ceil(least) > most):
            least, most = low, middle
        cuts[gap] = 0.0 if low <= 0 < high else low
        if low <= 0 < high:
            continue
        first = math.floor(math.log10(max(-low, high)))
        for attempt in range(2 * min(17, first + 300)):
            power, multiple = first - (attempt + 1) // 2, 1.0 + 4 * (attempt % 2)
            up, down = multiple * _POWERS[max(power, 0)], _POWERS[max(-power, 0)]
            count = np.floor(middle * down / up)
            below, above = count * up / down, (count + 1) * up / down
            is_below, is_above = least <= below <= most, least <= above <= most and above < high
            if is_above and not (is_below and middle - below <= above - middle):
                cuts[gap] = above
                break
            if is_below and below < high:
                cuts[gap] = below
                break


def exact_cutpoints(values: Array, weights: Floats | None, rule: Rule) -> tuple[float, ...]:
    """Return the cutpoints of values that are all at hand. NaN does not count."""
    values, weights = _sorted(values, weights)
    below = np.arange(1.0, values.size + 1) if weights is None else weights.cumsum()
    # A fine rule reads only quantiles, so many values need not be made distinct.
    if not (rule.is_fine and np.count_nonzero(_ends(values[::_STRIDE])) > rule.most_values):
        ends = _ends(values)
        values, below = values[ends], below[ends]
    if not rule.is_fine:
        return tuple(first_cuts(values, below, rule).tolist())
    if values.size <= rule.most_values:
        return tuple(round_cuts(values[:-1], values[1:], is_date=rule.is_date).tolist())
    return cuts_within(_gaps(values, first_cuts(values, below, rule)), rule)


def first_cuts(values: Floats, below: Floats, rule: Rule) -> Floats:
    """Return the cuts of distinct values, or of the ends of runs that have no `open_runs` left.

    A fine rule's are the roundest numbers between neighbouring quantiles, and both sides of any
    value that is two of those quantiles. They may sit on values, until `cuts_within` moves them.
    """
    if not rule.is_fine or values.size <= rule.most_values:
        return values[cut_positions(below, rule.most_values)]
    edges, counts = np.unique(values[_quantile_positions(below, rule)], return_counts=True)
    masses = edges[counts > 1]
    cuts = round_cuts(edges[:-1], edges[1:], is_date=rule.is_date)[counts[:-1] == 1]
    return np.unique(np.concatenate([cuts, masses, np.nextafter(masses, -np.inf)]))


def gaps_at(values: Array, cuts: Floats) -> Floats:
    """Return minus the last value up to each cut, and the first beyond it. Parts add by minimum."""
    return _gaps(_sorted(values, None)[0], cuts)


def cuts_within(gaps: Floats, rule: Rule) -> tuple[float, ...]:
    """Return a round number within each of `gaps_at`, but for those that lie beyond the values."""
    low, high = gaps[:, np.isfinite(gaps).all(axis=0)]
    return tuple(np.unique(round_cuts(-low, high, is_date=rule.is_date) + 0.0).tolist())


def _gaps(ordered: Floats, cuts: Floats) -> Floats:
    if not ordered.size:
        return np.full((2, cuts.size), np.inf)
    after = ordered.searchsorted(cuts, "right")
    gaps = np.array([-ordered.take(after - 1), ordered.take(after, mode="clip")], np.float64)
    gaps[0, after == 0] = gaps[1, after == ordered.size] = np.inf
    return gaps + 0.0


def _quantile_positions(below: Floats, rule: Rule) -> Ints:
    if rule.is_fine and rule.n_bins <= _FINE_SHARES.size // 2:
        return np.searchsorted(below, (_FINE_SHARES - _TIE) * below[-1])
    return np.searchsorted(below, np.arange(1, rule.n_bins) * (below[-1] / rule.n_bins))


def cut_positions(below: Floats, n_bins: int) -> Ints:
    """Return the values to cut at, given the weight at or below each distinct value.

    Cut j minimises |n_bins * below - j * total|, the lower on a tie. The last value is never one.
    """
    if below.size <= n_bins:
        return np.arange(max(below.size - 1, 0))
    targets = np.arange(1, n_bins) * (below[-1] / n_bins)
    upper = np.minimum(np.searchsorted(below, targets), below.size - 2)
    lower = np.maximum(upper - 1, 0)
    is_nearer = abs(below[upper] - targets) < abs(below[lower] - targets) - _TIE * below[-1]
    return np.unique(np.where(is_nearer, upper, lower))


def first_runs(values: Array, weights: Floats | None) -> Runs:
    """Summarise one part."""
    values, weights = _sorted(values, weights)
    return _gathered(_keys(values) >> np.uint64(_FIRST_SHIFT), values, weights)


def open_runs(runs: Runs, rule: Rule) -> Runs:
    """Return the runs that must be divided before the cutpoints are known."""
    needed = np.arange(runs.ids.size)
    if needed.size > rule.most_values:
        needed = np.unique(_quantile_positions(np.cumsum(runs.weight), rule))
    needed = needed[runs.low[needed] < runs.high[needed]]
    return Runs(*(column[needed] for column in runs))


def finer_runs(values: Array, weights: Floats | None, wanted: Runs, bits: int) -> Runs:
    """Divide each of the `wanted` runs into at most 2^bits, for one part."""
    ends = np.column_stack([np.nextafter(wanted.low, -np.inf), wanted.high]).ravel()
    inside = np.flatnonzero((bin_codes(values, ends) & 1 == 0) & ~np.isnan(values))
    values, weights = _sorted(values[inside], None if weights is None else weights[inside])
    first = _keys(wanted.low)
    spans = [int(span).bit_length() for span in _keys(wanted.high) - first]
    shifts = np.where(wanted.n_values > 2**bits, np.maximum(np.array(spans) - bits, 0), 0)
    run = np.searchsorted(wanted.high, values)
    shift, start = shifts.astype(np.uint64)[run], first[run]
    return _gathered(start + ((_keys(values) - start) >> shift << shift), values, weights)


def add_runs(a: Runs, b: Runs) -> Runs:
    """Join the summaries of two parts."""
    both = Runs(*map(np.concatenate, zip(a, b, strict=True)))
    order = np.argsort(both.ids, kind="stable")
    starts = _starts(both.ids[order])
    reductions = (np.minimum, np.minimum, np.maximum, np.add, np.add)
    return Runs(*(f.reduceat(c[order], starts) for f, c in zip(reductions, both, strict=True)))


def replace_runs(runs: Runs, divided: Runs, finer: Runs) -> Runs:
    """Put the `finer` runs in the place of the `divided` ones."""
    stays = ~np.isin(runs.low, divided.low)
    both = Runs(*(np.concatenate([old[stays], new]) for old, new in zip(runs, finer, strict=True)))
    order = np.argsort(both.low, kind="stable")
    return Runs(*(column[order] for column in both))


def bin_codes(values: Array, cutpoints: Sequence[float] | Floats) -> Ints:
    """Return each value's bin, counting from 1, or 0 for NaN. A cutpoint is in the bin below it."""
    codes: Ints = np.empty(values.size, np.uint8 if len(cutpoints) < 255 else np.uint16)
    cuts = np.full(2 ** len(cutpoints).bit_length(), np.inf)
    cuts[: len(cutpoints)] = cutpoints
    for start in range(0, values.size, _BLOCK):
        block = values[start : start + _BLOCK].astype(np.float64)
        _bisect(block, cuts, passed := np.zeros(block.size, np.uint32))
        codes[start : start + _BLOCK] = passed
    return codes


@kernel
def _bisect(values: Floats, cuts: Floats, passed: Ints) -> None:
    """Search 2^k cuts for all the values in step, so that no comparison waits for a branch."""
    step = np.uint32(cuts.size // 2)
    while step:
        ahead = cuts[step - 1 :]
        for row in range(values.size):
            passed[row] += step * np.uint32(values[row] > ahead[passed[row]])
        step = np.uint32(step >> 1)
    for row in range(values.size):
        passed[row] += values[row] == values[row]


def _sorted(values: Array, weights: Floats | None) -> tuple[Floats, Floats | None]:
    """Leave NaN out, and turn -0.0 into 0.0."""
    if weights is None:
        values = np.sort(values)
    else:
        order = np.argsort(values)
        values, weights = values[order], weights[order]
    values = np.add(values, 0.0, out=values if values.dtype == np.float64 else None, dtype=float)
    n_present = values.searchsorted(np.nan)
    return values[:n_present], None if weights is None else weights[:n_present]


def _ends(ordered: Array) -> Bools:
    """Mark the last of each run of equal values."""
    ends = np.ones(ordered.size, bool)
    ends[:-1] = ordered[1:] != ordered[:-1]
    return ends


def _keys(values: Floats) -> Array:
    """Return whole numbers in the same order as the values."""
    bits = values.view(np.int64)
    return (bits ^ ((bits >> 63) | np.int64(-(2**63)))).view(np.uint64)


def _starts(ids: Array) -> Ints:
    return np.append(0, np.flatnonzero(ids[1:] != ids[:-1]) + 1)[: ids.size]


def _gathered(ids: Array, values: Floats, weights: Floats | None) -> Runs:
    starts = _starts(ids)
    count = np.diff(starts, append=ids.size)
    weight = count.astype(np.float64) if weights is None else np.add.reduceat(weights, starts)
    return Runs(ids[starts], values[starts], values[starts + count - 1], weight, count)
