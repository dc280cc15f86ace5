"""Cox's partial likelihood of some rows, with Efron's or Breslow's rule for tied events."""

from typing import NamedTuple

import numpy as np

from fissure.models.base import ModelData
from fissure.models.numerics.newton import Expansion
from fissure.runtime.arrays import Floats, Ints

_MOST_TIED = 100_000  # steps of Efron's rule that one row's frequency can ask for


class Hazard(NamedTuple):
    """The baseline at some coefficients. Each array has a last axis of event times."""

    cumulative: Floats
    unshared: Floats  # the part of a jump that the events themselves are not at risk of
    log_totals: Floats  # the log of the risk set's total, averaged over the tied events
    means: Floats  # the risk-weighted mean of each column, averaged likewise
    integrals: Floats  # of those means over the cumulative hazard
    unshared_integrals: Floats


class RiskSets:
    """Who is at risk at each event time. The rows must be in order of time, from the first event.

    Tied events are removed from the risk set in equal `steps`. Whole frequencies take one step a
    case, as their expanded rows would; other weights take one step a row, as in R.
    """

    def __init__(self, data: ModelData, *, efron: bool) -> None:
        times, self.weights = data.y[:, 0], data.weights
        self.events = np.flatnonzero(data.y[:, 1])
        event_times, self.event_weights = times[self.events], self.weights[self.events]
        self._groups = np.flatnonzero(np.diff(event_times, prepend=-np.inf))  # among the events
        self.times = event_times[self._groups]
        self._firsts = times.searchsorted(self.times)  # the first row at risk
        self._lengths = np.diff(self._firsts, append=len(times))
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
        self._gone = (np.arange(steps.sum()) - np.repeat(self._starts, steps)) / np.repeat(
            steps, steps
        )

    def expand(self, Z: Floats, eta: Floats) -> Expansion:
        """Return minus the log partial likelihood, expanded in the (n_columns, n_rows) of `Z`."""
        eta = eta - eta.max()
        risks = self.weights * np.exp(eta)
        totals, means = self._totals_and_means(Z, risks)
        increments = self._step_weights / totals
        expected = np.repeat(self._over_steps(increments).cumsum(), self._lengths)
        if self._is_tied:
            expected[self.events] -= np.repeat(
                self._over_steps(increments * self._gone), self._sizes
            )
        expected *= risks
        hessian = (Z * expected) @ Z.T - (means * self._step_weights) @ means.T
        expected[self.events] -= self.event_weights
        loss = self._step_weights @ np.log(totals) - self.event_weights @ eta[self.events]
        return Expansion(float(loss), Z @ expected, hessian)

    def hazard(self, Z: Floats, eta: Floats) -> Hazard:
        """Return the baseline, where the predictor is zero."""
        totals, means = self._totals_and_means(Z, self.weights * np.exp(eta))
        increments, add = self._step_weights / totals, self._over_steps
        return Hazard(
            cumulative=add(increments).cumsum(),
            unshared=add(increments * self._gone),
            log_totals=add(np.log(totals)) / self._steps,
            means=add(means) / self._steps,
            integrals=add(means * increments).cumsum(axis=1),
            unshared_integrals=add(means * (increments * self._gone)),
        )

    def _totals_and_means(self, Z: Floats, risks: Floats) -> tuple[Floats, Floats]:
        """Return the risk set's total and its mean of each column, at each step."""
        values = np.vstack([risks, Z * risks])
        sums = values[:, ::-1].cumsum(axis=1).take(len(risks) - 1 - self._firsts, axis=1)
        if self._is_tied:
            leaving = np.repeat(self._by_time(values[:, self.events]), self._steps, axis=1)
            sums = np.repeat(sums, self._steps, axis=1) - self._gone * leaving
        return sums[0], sums[1:] / sums[0]

    def _by_time(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._groups, axis=-1)

    def _over_steps(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._starts, axis=-1) if self._is_tied else values


def at_risk(data: ModelData) -> Ints:
    """Return the rows that last to the first event, in order of time."""
    times = data.y[:, 0]
    order = np.argsort(times)
    return order[np.count_nonzero(times < times.min(initial=np.inf, where=data.y[:, 1] > 0)) :]


class Exposure(NamedTuple):
    """What a baseline means for some rows, which need not be its own."""

    cumulative: Floats  # the baseline hazard that a row has been exposed to
    log_totals: Floats  # of the risk set at its time
    means: Floats  # (n_columns, n_rows), of that risk set
    integrals: Floats  # of those means over its exposure

    @classmethod
    def of(cls, hazard: Hazard, places: "Places") -> "Exposure":
        """Read a baseline at the rows' times."""
        last, begun, own = places

        def running(totals: Floats, unshared: Floats) -> Floats:
            return totals.take(last, axis=-1) * begun - unshared.take(last, axis=-1) * own

        return cls(
            cumulative=running(hazard.cumulative, hazard.unshared),
            log_totals=hazard.log_totals.take(last),
            means=hazard.means.take(last, axis=-1),
            integrals=running(hazard.integrals, hazard.unshared_integrals),
        )


class Places(NamedTuple):
    """Where some rows stand among the event times."""

    last: Ints  # the last event time that is not later, or else the first
    begun: Floats  # 1 unless the row ends before the first event
    own: Floats  # 1 if the row is an event at that very time

    @classmethod
    def of(cls, event_times: Floats, y: Floats) -> "Places":
        """Look up the rows `y`, of time and event."""
        counts = event_times.searchsorted(y[:, 0], side="right")
        last = np.maximum(counts - 1, 0)
        return cls(last, (counts > 0).astype(np.float64), y[:, 1] * (event_times[last] == y[:, 0]))
