"""Cox's partial likelihood of some rows, with Efron's or Breslow's rule for tied events.

The strata's event times are laid end to end, so that each row is at risk for one run of them, with
or without late entry. `ModelData.y` holds the time, the event and, if there is one, the entry time.
"""

from typing import NamedTuple

import numpy as np

from fissure.models.base import ModelData
from fissure.models.numerics.newton import Expansion
from fissure.runtime.arrays import Array, Bools, Floats, Ints, kernel_floats
from fissure.runtime.kernel import inner_kernel, kernel

_MOST_TIED = 100_000  # steps of Efron's rule that one row's frequency can ask for


def in_strata(times: Floats, strata: Array | None) -> Array:
    """Return keys that sort by stratum and then by time, as complex numbers do."""
    if strata is None:
        return times
    keys = np.empty(np.broadcast_shapes(times.shape, strata.shape), dtype=np.complex128)
    keys.real, keys.imag = strata, times
    return keys


class Places(NamedTuple):
    """Where some rows stand among the event times."""

    first: Ints  # the first at which a row is at risk
    stop: Ints  # and one past the last
    own: Floats  # 1 if the row is an event at that very last time

    @classmethod
    def of(cls, event_times: Array, data: ModelData) -> "Places":
        """Look up some rows among increasing keys from `in_strata`."""
        ends = in_strata(data.y[:, 0], data.strata)
        first: Ints = np.zeros(len(data), dtype=np.int64)
        times, last = event_times, first + len(event_times)
        if data.strata is not None:
            times, least = kernel_floats(event_times.imag), int(data.strata.min(initial=0))
            starts = event_times.real.searchsorted(np.arange(least, data.strata.max(initial=0) + 2))
            codes = data.strata - least
            first, last = starts.take(codes), starts.take(codes + 1)
        stop = _search_runs(times, kernel_floats(data.y[:, 0]), first, last)
        if data.y.shape[1] > 2:
            first = _search_runs(times, kernel_floats(data.y[:, 2]), first, last)
        return cls(first, stop, data.y[:, 1] * (event_times[stop - 1] == ends))

    @property
    def last(self) -> Ints:
        """The last event time at which a row is at risk, or else the next. Clip it to the end."""
        return np.maximum(self.stop - 1, self.first)


class Hazard(NamedTuple):
    """The baseline at some coefficients. Each array has a last axis of event times."""

    jumps: Floats  # of the cumulative hazard and, in further rows, of the integral of each mean
    unshared: Floats  # the part of those jumps that the events themselves are not at risk of
    log_totals: Floats  # the log of the risk set's total, averaged over the tied events
    means: Floats  # the risk-weighted mean of each column, averaged likewise
    is_first: Bools  # of its stratum

    def exposures(self, places: Places) -> Floats:
        """Return the sums of `jumps` that some rows, which need not be its own, are exposed to."""
        whole = _sums_over_runs(kernel_floats(self.jumps), places.first, places.stop, self.is_first)
        return whole - self.unshared.take(places.last, axis=1, mode="clip") * places.own


class RiskSets:
    """Who is at risk at each event time.

    Tied events are removed from the risk set in equal `steps`. Whole frequencies take one step a
    case, as their expanded rows would; other weights take one step a row, as in R.

    Attributes:
        data: The rows that are ever at risk, in order of stratum and time.
        times: The event times, as `in_strata` gives them.
    """

    def __init__(self, data: ModelData, *, efron: bool) -> None:
        order = np.argsort(data.y[:, 0])
        if data.strata is not None:  # small integers sort by radix, and complex keys slowly
            strata = data.strata.take(order)
            small = strata.astype(np.min_scalar_type(-int(strata.max()) - 1))
            order = order.take(np.argsort(small, kind="stable"))
        data = data.take(order)
        event_times = in_strata(data.y[:, 0], data.strata)[data.y[:, 1] > 0]
        is_new = np.append(True, event_times[1:] != event_times[:-1])
        self._groups, self.times = np.flatnonzero(is_new), event_times[is_new]  # among the events
        self._is_first = np.diff(self.times.real * (data.strata is not None), prepend=-1) != 0
        places = Places.of(self.times, data)
        used = np.flatnonzero(places.stop > places.first)
        self.data, self._first, self._stop = data.take(used), places.first[used], places.stop[used]
        self.weights, self.events = self.data.weights, np.flatnonzero(self.data.y[:, 1])
        self.event_weights = self.weights[self.events]
        self.stratum_starts = self._stop.searchsorted(np.flatnonzero(self._is_first), "right")
        self.stratum_sizes = np.diff(self.stratum_starts, append=len(used))
        self._sizes = np.diff(self._groups, append=len(self.events))
        totals, steps = self._by_time(self.event_weights), np.ones(len(self.times), dtype=np.intp)
        if efron:
            steps = self._sizes
            if data.weights_are_counts and (self.event_weights != 1).any():
                whole = self._by_time(self.event_weights % 1) == 0
                cases = self._by_time(np.minimum(self.event_weights, _MOST_TIED))
                steps = np.where(whole, cases, steps).astype(np.intp)
        self._steps, self._starts = steps, steps.cumsum() - steps
        self._is_tied = bool(steps.max() > 1)
        self._step_weights = np.repeat(totals / steps, steps)
        n_gone = np.arange(steps.sum()) - self._starts.repeat(steps)
        self._gone = n_gone / steps.repeat(steps)  # the share of the tied events, at each step

    def expand(self, Z: Floats, eta: Floats) -> Expansion:
        """Return minus the log partial likelihood, expanded in the (n_columns, n_rows) of `Z`."""
        eta = eta - np.maximum.reduceat(eta, self.stratum_starts).repeat(self.stratum_sizes)
        risks = self.weights * np.exp(eta)
        totals, means = self._totals_and_means(Z, risks)
        increments = self._step_weights / totals
        jumps = self._over_steps(increments)[np.newaxis]
        expected = _sums_over_runs(jumps, self._first, self._stop, self._is_first)[0]
        if self._is_tied:
            expected[self.events] -= self._over_steps(increments * self._gone).repeat(self._sizes)
        expected *= risks
        hessian = (Z * expected) @ Z.T - (means * self._step_weights) @ means.T
        expected[self.events] -= self.event_weights
        loss = self._step_weights @ np.log(totals) - self.event_weights @ eta[self.events]
        return Expansion(float(loss), Z @ expected, hessian)

    def hazard(self, Z: Floats, eta: Floats) -> Hazard:
        """Return the baseline, where the predictor is zero."""
        totals, means = self._totals_and_means(Z, self.weights * np.exp(eta))
        jumps, add = np.vstack([np.ones(len(totals)), means]), self._over_steps
        jumps *= self._step_weights / totals
        return Hazard(
            jumps=add(jumps),
            unshared=add(jumps * self._gone),
            log_totals=add(np.log(totals)) / self._steps,
            means=add(means) / self._steps,
            is_first=self._is_first,
        )

    def _totals_and_means(self, Z: Floats, risks: Floats) -> tuple[Floats, Floats]:
        """Return the risk set's total and its mean of each column, at each step."""
        values = kernel_floats(np.vstack([risks, Z * risks]))
        sums = _sums_at_risk(values, self._first, self._stop, self._is_first)
        if self._is_tied:
            leaving = np.repeat(self._by_time(values[:, self.events]), self._steps, axis=1)
            sums = np.repeat(sums, self._steps, axis=1) - self._gone * leaving
        return sums[0], sums[1:] / sums[0]

    def _by_time(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._groups, axis=-1)

    def _over_steps(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._starts, axis=-1) if self._is_tied else values


@kernel
def _search_runs(times: Floats, values: Floats, starts: Ints, stops: Ints) -> Ints:
    """Return the place just after each value within its own increasing run of `times`."""
    places = np.empty_like(starts)
    for i in range(values.size):
        low, size = starts[i], stops[i] - starts[i]
        while size > 1:  # with no branch to mispredict
            half = size // 2
            low += half * (times[np.uint64(low + half - 1)] <= values[i])
            size -= half
        places[i] = low + (size > 0 and times[low] <= values[i])
    return places


@kernel
def _sums_at_risk(values: Floats, first: Ints, stop: Ints, is_first: Bools) -> Floats:
    """Sum each row of `values` over the columns with first ≤ t < stop, for each time t."""
    n_times = is_first.size
    sums, changes = np.empty((len(values), n_times)), np.empty((n_times, 2))
    for j in range(len(values)):
        changes[:] = 0.0
        for i in range(first.size):
            t = stop[i] - 1
            changes[t, 0], changes[t, 1] = _added(changes[t, 0], changes[t, 1], values[j, i])
            if not is_first[first[i]]:
                t = first[i] - 1
                changes[t, 0], changes[t, 1] = _added(changes[t, 0], changes[t, 1], -values[j, i])
        total, error = 0.0, 0.0
        for t in range(n_times - 1, -1, -1):
            total, error = _added(total, error + changes[t, 1], changes[t, 0])
            sums[j, t] = total + error
            if is_first[t]:
                total, error = 0.0, 0.0
    return sums


@kernel
def _sums_over_runs(jumps: Floats, first: Ints, stop: Ints, is_first: Bools) -> Floats:
    """Sum each row of `jumps` from each `first` to just before its `stop`."""
    sums, running = np.zeros((len(jumps), first.size)), np.empty((is_first.size, 2))
    for j in range(len(jumps)):
        total, error = 0.0, 0.0
        for t in range(is_first.size):
            total, error = (jumps[j, t], 0.0) if is_first[t] else _added(total, error, jumps[j, t])
            running[t, 0], running[t, 1] = total, error
        for i in range(first.size):
            a, b = first[i] - 1, stop[i] - 1
            if b > a:
                total, error = (0.0, 0.0) if is_first[a + 1] else (running[a, 0], running[a, 1])
                sums[j, i] = (running[b, 0] - total) + (running[b, 1] - error)
    return sums


@inner_kernel
def _added(total: float, error: float, value: float) -> tuple[float, float]:
    """Add to a sum that carries its rounding error, so that a large risk can be taken out again."""
    new = total + value
    part = new - total
    return new, error + ((total - (new - part)) + (value - part))
