"""The outlier rule for multivariate data, by Mahalanobis distances after any powers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import ClassVar

import numpy as np
from scipy import special

from fissure.distributions.envelopes import MultivariateNull, consistency_factor
from fissure.errors import DataError, FitError
from fissure.forward.core.records import Setup
from fissure.forward.multivariate.distances import run_multivariate
from fissure.forward.multivariate.search import search_multivariate
from fissure.forward.multivariate.start import robust_start, standardise
from fissure.forward.options import SearchOptions
from fissure.forward.rule.records import SCREEN, TINY, Fitter, Line, Measured, Reference, blocks
from fissure.forward.rule.skewness import Power, choose_power
from fissure.forward.verdict.calibration import Seed, calibrate
from fissure.forward.verdict.rounding import jitter_rounded
from fissure.forward.verdict.signals import judge
from fissure.models.base import ModelData
from fissure.runtime.arrays import Bools, Floats, Ints

_SEARCHED_ROWS, _ROWS_A_VARIABLE = 1_000, 20
_FEW_ROWS = 100
_RIDGE = 1e-14  # of a variance, so that rows off the plane of the others are far, not infinite
_MOST_BLAMED = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class Distances(Reference):
    """The mean and covariance of the clean rows."""

    residual_name: ClassVar[str] = "distance"

    powers: tuple[Power, ...]
    centre: Floats
    whitener: Floats  # times its transpose, the inverse of the covariance
    n_fitted: int

    def _measure(self, model: None, data: ModelData) -> Measured:
        (m, v), log_p = (self.n_fitted, len(self.centre)), np.zeros(len(data))
        whitened = self.whitener.T @ transformed(data.X, self.powers).T  # long lines are quickest
        whitened -= (self.centre @ self.whitener)[:, np.newaxis]
        squares = np.einsum("ji,ji->i", whitened, whitened)
        far = np.flatnonzero(squares > special.chdtri(v, SCREEN / 2))
        # A new row's squared distance is a multiple of an F variable.
        p = special.fdtrc(v, m - v, squares[far] * m * (m - v) / (v * (m * m - 1)))
        log_p[far] = np.log(np.maximum(p, TINY))
        return Measured(np.sqrt(squares), log_p)

    @cached_property
    def scales(self) -> Floats:
        """The columns' standard deviations."""
        return np.linalg.norm(np.linalg.inv(self.whitener), axis=0)

    def bound(self, p: float) -> float:
        """Return the distance that a new clean row passes with the chance `p`."""
        m, v = self.n_fitted, len(self.centre)
        return float(np.sqrt(special.fdtri(v, m - v, 1 - p) * v * (m * m - 1) / (m * (m - v))))

    def adapted(self, data: ModelData) -> ModelData:
        return replace(data, X=transformed(data.X, self.powers))

    def along(self, data: ModelData, residuals: Floats, direction: Floats) -> Floats:
        return transformed(data.X, self.powers) @ direction - self.centre @ direction

    def blamed(self, row: Floats) -> list[int]:
        """Return the columns without which a row is ordinary, the one that adds most first.

        Dropping column j takes (Pd)ⱼ² / Pⱼⱼ from the squared distance, where P is the precision.
        """
        precision = self.whitener @ self.whitener.T
        gaps = transformed(row[np.newaxis], self.powers)[0] - self.centre
        sizes = np.abs(gaps) / self.scales
        left, chosen = list(range(len(gaps))), list[int]()
        while len(chosen) < _MOST_BLAMED:
            pulls = precision @ gaps
            shares = pulls**2 / np.maximum(precision.diagonal(), TINY)
            # Of two columns that explain about as much, the one that is farther out is to blame.
            close = [j for j in left if shares[j] >= 0.8 * shares[left].max()]
            chosen.append(j := max(close, key=lambda j: sizes[j]))
            left.remove(j)
            precision = precision - np.outer(precision[j], precision[j]) / precision[j, j]
            gaps[j] = 0.0
            if not left or gaps @ precision @ gaps < special.chdtri(len(left), 0.01):
                break
        return chosen


def transformed(Y: Floats, powers: tuple[Power, ...]) -> Floats:
    """Return the columns under their powers."""
    Y = Y.copy() if powers else Y
    for power in powers:
        Y[:, power.column] = power.of(Y[:, power.column])
    return Y


@lru_cache(maxsize=1024)
def _simulated(n_rows: int, n_variables: int, seed: Seed) -> Floats:
    """Return r(m) for normal rows. Its distribution hardly depends on their covariance."""
    Y = np.random.default_rng(seed).standard_normal((n_rows, n_variables))
    return run_multivariate(Y, robust_start(standardise(Y), SearchOptions()))[1][:-1]


class DistanceFitter(Fitter[Distances]):
    """Fits a `Distances`. Coarsely rounded columns are searched with that undone at random."""

    def __init__(self, data: ModelData, setup: Setup, *, transform: bool) -> None:
        self.model, self.data, self.setup, self.transform = None, data, setup, transform
        self.powers: tuple[Power, ...] = ()
        self.Y, (n_rows, v) = data.X, data.X.shape
        size, rng = max(_SEARCHED_ROWS, _ROWS_A_VARIABLE * v), np.random.default_rng(setup.seed)
        self.rows: Ints = np.sort(rng.choice(n_rows, min(size, n_rows), replace=False))
        if setup.start is not None:
            self.rows = np.union1d(self.rows, setup.start)
        self.coarse = [*jitter_rounded(data.X[self.rows], setup.seed)[1]]
        self.noise = self._noise()

    def _noise(self) -> Floats:
        columns = self.Y[:, self.coarse]
        return jitter_rounded(columns, self.setup.seed)[0] - columns

    def core(self) -> tuple[Bools, bool]:
        rows, setup, core = self.rows, self.setup, np.zeros(len(self.Y), dtype=bool)
        Y = self.Y[rows]
        Y[:, self.coarse] += self.noise[rows]
        start = None if setup.start is None else np.searchsorted(rows, setup.start)
        names = tuple(map(str, range(Y.shape[1])))
        try:
            trace = search_multivariate(Y, names, replace(setup, start=start))
        except DataError:  # the sample lacks rank, and the rows that give it are the far ones
            core[rows] = True
            return core, len(rows) < len(core)
        path, null = trace.path, MultivariateNull(len(names))
        first = max(3 * len(rows) // 5, (len(rows) + len(names) + 1) // 2)
        # The core ends at the peak, lest a near cluster leak in. A coarse column has its own peaks.
        options = SearchOptions(peak_refinement=not self.coarse)
        verdict = judge(path, trace.statistic, null, options, first)
        if len(verdict.outliers) and len(rows) < min(_ROWS_A_VARIABLE * len(names), _FEW_ROWS):
            # The envelopes are too low for so few rows, so simulation sets the threshold.
            observed = trace.statistic[verdict.monitor_from - path.first : -1]
            simulate = partial(_simulated, *Y.shape)
            threshold = calibrate(observed, simulate, null, len(rows), setup).threshold
            verdict = judge(path, trace.statistic, null, options, first, threshold)
        core[rows[path.inside(verdict.clean_size)]] = True
        return core, len(rows) < len(core)

    def fit(self, kept: Bools, trimmed: float) -> Distances:
        m, v = int(np.count_nonzero(kept)), self.Y.shape[1]
        if m <= v:
            raise FitError(f"{m:,} rows cannot estimate the covariance of {v:,} variables.")
        centre = kept @ self.Y / m
        # Each block is transposed, since NumPy is quickest along long lines.
        parts = (
            self.Y[block].compress(kept[block], axis=0).T.copy() for block in blocks(len(kept))
        )
        centred = (part - centre[:, np.newaxis] for part in parts)
        covariance = sum((part @ part.T for part in centred), np.zeros((v, v)))
        covariance /= (m - 1) * consistency_factor(1 - trimmed, 1, v)  # type: ignore[arg-type]
        variances = covariance.diagonal().copy()
        variances[self.coarse] = np.maximum(variances[self.coarse], self.noise.var(axis=0))
        scales = np.sqrt(np.where(variances > 0, variances, _RIDGE * np.maximum(centre**2, 1e-100)))
        correlations = covariance / np.outer(scales, scales)
        np.fill_diagonal(correlations, 1.0)
        roots, axes = np.linalg.eigh(correlations)
        whitener = axes / np.sqrt(np.maximum(roots, _RIDGE)) / scales[:, np.newaxis]
        return Distances(powers=self.powers, centre=centre, whitener=whitener, n_fitted=m)

    def adapt(self, reference: Distances, kept: Bools, tested: Bools, level: float) -> bool:
        Y = self.data.X
        powers = (choose_power(Y, column, tested, level) for column in range(Y.shape[1]))
        self.powers = tuple(filter(None, powers)) if self.transform else ()
        if not self.powers:
            return False
        self.Y = transformed(Y, self.powers)
        self.noise = self._noise()
        return True

    def lines(self, reference: Distances, residuals: Floats, kept: Bools) -> Iterator[Line]:
        """Look where the rows left out lie on average. None has a say in its own direction."""
        out = np.flatnonzero(~kept & (residuals**2 > special.chdtri(len(reference.centre), SCREEN)))
        if len(out) < 2:
            return
        units = (self.Y[out] - reference.centre) @ reference.whitener / residuals[out, np.newaxis]
        total = units.sum(axis=0)
        direction = reference.whitener @ total / (np.linalg.norm(total) + TINY)
        places, others = self.Y @ direction - reference.centre @ direction, total - units
        lengths = np.linalg.norm(others, axis=1) + TINY
        places[out] = residuals[out] * np.einsum("ij,ij->i", units, others) / lengths
        yield Line(direction, places + self.noise @ direction[self.coarse])
