"""Calibrate a GLM's outlier rule, by searching responses drawn from the fitted model."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from fissure.distributions.envelopes import RegressionNull
from fissure.forward.core.records import Setup
from fissure.forward.glm.fit import SINGULAR
from fissure.forward.glm.rows import GlmRows, sides_of
from fissure.forward.glm.run import GlmRun, is_binary, run_glm
from fissure.forward.verdict.calibration import Seed, SignalCalibration, calibrate
from fissure.models.regression.deviances import means_of
from fissure.models.regression.families import BINOMIAL, GAMMA, GAUSSIAN, POISSON
from fissure.runtime.arrays import Floats, Ints

_SUBSETS_OF_A_SIMULATION = 40
_GROSS = 0.999  # the level of the Bonferroni bound past which rows do not shape the simulations
_LARGEST_COUNT = 1e15


@dataclass(frozen=True, slots=True)
class KnownScaleNull(RegressionNull):
    """The least absolute residual outside a subset, if residuals are standard normal."""

    def _tail(self, r: Floats, m: Ints, n: Ints) -> Floats:
        return 2 * special.ndtr(-r)

    def _point(self, tail: Floats, m: Ints, n: Ints) -> Floats:
        return -special.ndtri(tail / 2)

    def bonferroni_bounds(self, level: float, m: Ints, n: int) -> Floats:
        return -special.ndtri((1 - level) / (m + 1))


def calibrate_glm(
    rows: GlmRows,
    X: Floats,
    run: GlmRun,
    setup: Setup,
    monitor_from: int,
    *,
    has_dispersion: bool,
    fewest: int,
) -> SignalCalibration:
    """Return the distribution of r(m) under the fitted model, and a signal's threshold."""
    (n_rows, p), first = rows.Z.shape, monitor_from - run.path.first
    null = RegressionNull(p) if has_dispersion else KnownScaleNull(p)
    if first < 0:  # the start holds every row
        return SignalCalibration(null=null, threshold=np.inf, n_simulations=0)
    observed, steps = run.statistic[first:-1], run.path.steps[first:-1]
    # Binary rows are all gross once enough of them are left out, so they keep the last fit.
    is_gross = (observed > null.bonferroni_bounds(_GROSS, steps, n_rows)) & (not is_binary(rows))
    fitted = np.flatnonzero((run.outcomes != SINGULAR) & (run.dispersions > 0))
    at = first + is_gross.argmax() if is_gross.any() else len(run.betas) - 1
    at = fitted[min(int(np.searchsorted(fitted, at)), len(fitted) - 1)] if len(fitted) else -1
    means = means_of(rows.link, rows.Z @ run.betas[at] + rows.offset)
    if not _are_valid(rows.family, means):  # as a row outside that subset may not be
        at, means = -1, means_of(rows.link, rows.Z @ run.betas[-1] + rows.offset)
    dispersion = run.dispersions[at] or 1e-6 * np.abs(means).mean() ** (2 - rows.family % BINOMIAL)
    options = replace(setup.options, n_subsets=_SUBSETS_OF_A_SIMULATION, refine_start=True)

    def simulate(seed: Seed) -> Floats:
        rng = np.random.default_rng(seed)
        y = draw(rng, rows.family, means, rows.weights, dispersion)
        drawn = rows._replace(y=y, sides=sides_of(y, rows.family, rows.link))
        afresh = Setup(options=options, seed=int(rng.integers(2**31)))
        again = run_glm(drawn, X, run.betas[at], afresh, has_dispersion=has_dispersion)
        return again.statistic[:-1]

    return calibrate(observed, simulate, null, n_rows, setup, adjust=True, fewest=fewest)


def draw(
    rng: np.random.Generator, family: int, means: Floats, weights: Floats, dispersion: float
) -> Floats:
    """Draw responses. Counts with a dispersion above 1 are negative binomial or beta-binomial."""
    if family == GAUSSIAN:
        return rng.normal(means, np.sqrt(dispersion / weights))
    if family == POISSON:
        if dispersion > 1:
            means = rng.gamma(means / (dispersion - 1), dispersion - 1)
        return rng.poisson(np.minimum(means, _LARGEST_COUNT)).astype(np.float64)
    if family == BINOMIAL:
        # Proportions without totals stand for as many trials as give them their dispersion.
        totals = weights / dispersion if (weights == 1).all() and dispersion < 1 else weights
        trials = np.clip(np.rint(totals), 1, _LARGEST_COUNT).astype(np.int64)
        if dispersion > 1:
            sizes = np.maximum((trials - 1) / (dispersion - 1) - 1, 0.1)
            means = rng.beta(sizes * means + 1e-12, sizes * (1 - means) + 1e-12)
        return rng.binomial(trials, means) / trials
    shapes = weights / dispersion
    draws = rng.gamma(shapes, means / shapes) if family == GAMMA else rng.wald(means, shapes)
    return np.maximum(draws, 1e-100 * means)


def _are_valid(family: int, means: Floats) -> bool:
    lowest, highest = -np.inf if family == GAUSSIAN else 0, 1 if family == BINOMIAL else np.inf
    return bool((np.isfinite(means) & (means >= lowest) & (means <= highest)).all())
