"""Cox's partial likelihood of some rows, and their baseline hazard."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from fissure.models.base import ModelData, State
from fissure.models.numerics import search
from fissure.models.numerics.least_squares import linear_predictor
from fissure.models.numerics.newton import Expansion, Minimum, minimise
from fissure.models.numerics.terms import Basis
from fissure.models.survival.risk_sets import Hazard, Places, RiskSets, in_strata
from fissure.runtime.arrays import Array, Floats

if TYPE_CHECKING:
    from fissure.models.survival.cox import Cox

_MOST_STEPS = 5_000  # of a stored baseline


@dataclass(frozen=True, kw_only=True, eq=False)
class StepBaseline(State):
    """A cumulative baseline hazard. Each step gives away a row's time and risk score."""

    optional: ClassVar = True
    reveals_rows: ClassVar = True

    times: Floats
    cumulative_hazard: Floats
    origin: Floats  # (1,), the predictor that has this cumulative hazard
    strata: Floats | None = None  # each step's, in increasing order

    def of_stratum(self, stratum: int | None) -> tuple[Floats, Floats]:
        """Return a stratum's times and cumulative hazards or, for None, those of the largest."""
        if self.strata is None:
            return self.times, self.cumulative_hazard
        if stratum is None:
            stratum = int(np.bincount(self.strata.astype(np.intp)).argmax())
        steps = slice(*self.strata.searchsorted([stratum, stratum + 1]))
        return self.times[steps], self.cumulative_hazard[steps]


class RowParts(NamedTuple):
    """Each row's weighted part of the loss and its gradient, at one baseline."""

    partial_losses: Floats
    expected: Floats  # events
    gradients: Floats  # (n_columns, n_rows)
    integrals: Floats  # of the columns less their risk sets' means, over the row's hazard


class _Baseline(NamedTuple):
    """The baseline hazard of some rows at some coefficients."""

    model: "Cox"
    coefficients: Floats
    origin: float  # is subtracted from every predictor
    centre: Floats  # and this from every row of the design
    basis: Basis
    times: Array  # as `in_strata` gives them
    hazard: Hazard

    def rows(self, data: ModelData, places: Places | None = None, n_extra: int = 0) -> RowParts:
        """Return the parts of any rows. The `n_extra` last means belong to columns of zeros."""
        X, events = self.model.columns(data), data.weights * data.y[:, 1]
        eta = linear_predictor(X, self.coefficients) + data.offset - self.origin
        places = places or Places.of(self.times, data)
        exposures, last = self.hazard.exposures(places), places.last
        cumulative = exposures[0]
        Z = np.vstack([self.basis.whiten(X - self.centre), np.zeros((n_extra, len(data)))])
        risks = data.weights * np.exp(np.where(cumulative > 0, eta, 0.0))
        integrals = risks * (Z * cumulative - exposures[1:])
        return RowParts(
            partial_losses=events * (self.hazard.log_totals.take(last, mode="clip") - eta),
            expected=risks * cumulative,
            gradients=integrals - events * (Z - self.hazard.means.take(last, axis=1, mode="clip")),
            integrals=integrals,
        )

    def shares(self, data: ModelData) -> Floats:
        """Return about the most that each row, which need not be one of these, is of a risk set."""
        eta = linear_predictor(self.model.columns(data), self.coefficients) + data.offset
        following = self.times.searchsorted(in_strata(data.y[:, 0], data.strata))
        ends = self.times.searchsorted(in_strata(np.array([np.inf]), data.strata))
        log_totals, n_later = self.hazard.log_totals.take(following, mode="clip"), ends - following
        return data.weights * np.exp(eta - self.origin - log_totals) + 1 / n_later

    def steps(self) -> StepBaseline:
        """Return the cumulative hazard of each stratum, at no more times than a file needs."""
        is_stratified, after = np.iscomplexobj(self.times), np.arange(1, len(self.times) + 1)
        strata = self.times.real if is_stratified else np.zeros(len(after))
        run = Places(strata.searchsorted(strata), after, np.zeros(len(after)))
        kept = np.linspace(0, len(after) - 1, min(len(after), _MOST_STEPS)).round().astype(int)
        kept = np.union1d(kept, np.flatnonzero(np.diff(strata)))
        return StepBaseline(
            times=self.times.imag[kept] if is_stratified else self.times[kept],
            cumulative_hazard=self.hazard.exposures(run)[0, kept],
            origin=np.array([self.origin]),
            strata=strata[kept] if is_stratified else None,
        )


class PartialLikelihood:
    """The rows of one fit that are ever at risk, in order of time and in whitened coordinates."""

    def __init__(self, model: "Cox", data: ModelData) -> None:
        if not data.y[:, 1].any():
            raise search.HopelessError(
                "The rows hold no event, so Cox regression cannot be fitted to them."
            )
        self.sets = RiskSets(data, efron=model.ties == "efron")
        self._model, self._data = model, self.sets.data
        X, weights = model.columns(self._data), self._data.weights
        self._centre = weights @ X / weights.sum()
        self._X = within = X - self._centre
        if data.strata is not None:
            # Only differences within a stratum count, so a column with none is aliased.
            starts, sizes = self.sets.stratum_starts, self.sets.stratum_sizes
            X = X - np.repeat(X[starts], sizes, axis=0)
            means = np.add.reduceat(X.T * weights, starts, 1) / np.add.reduceat(weights, starts)
            X = within = X - np.repeat(means.T, sizes, axis=0)
        with_constant = np.column_stack([np.ones(len(X)), X])
        self.basis = Basis(Basis.of(with_constant, weights).whitener[1:, 1:])
        self.Z = self.basis.whiten(within)

    def expand(self, point: Floats) -> Expansion:
        return self.sets.expand(self.Z, point @ self.Z + self._data.offset)

    def nearest(self, coefficients: Floats) -> Floats:
        """Return the point that has the predictors of some coefficients."""
        weights = self._data.weights
        return self.Z @ (weights * linear_predictor(self._X, coefficients)) / weights.sum()

    def solve(self, start: Floats | None) -> Minimum:
        starts = [*([] if start is None else [self.nearest(start)]), np.zeros(self.basis.rank)]
        return minimise(self.expand, starts, 1e-3 * self.sets.event_weights.sum())

    def baseline(self, coefficients: Floats, basis: Basis | None = None) -> _Baseline:
        basis = Basis(np.zeros((len(coefficients), 0))) if basis is None else basis
        eta = linear_predictor(self._model.columns(self._data), coefficients) + self._data.offset
        origin = float(eta.max() + eta.min()) / 2
        hazard = self.sets.hazard(basis.whiten(self._X), eta - origin)
        return _Baseline(
            self._model, coefficients, origin, self._centre, basis, self.sets.times, hazard
        )
