"""The forward search for generalized linear models, by deviance residuals."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from fissure.distributions.envelopes import NullDistribution
from fissure.errors import FitError
from fissure.forward.core.checks import require_usable_start
from fissure.forward.core.factor import has_intercept
from fissure.forward.core.records import Check, Flag, Setup
from fissure.forward.core.trace import Trace
from fissure.forward.glm.curves import Monitored, direct_sums, monitored, monitored_along
from fissure.forward.glm.fit import SEPARATED, SINGULAR
from fissure.forward.glm.rows import WEIGHT, GlmRows, members_of, sides_of, terms_of, whitener_of
from fissure.forward.glm.run import GlmRun, abs_residuals, is_binary, run_glm
from fissure.forward.glm.simulation import calibrate_glm
from fissure.forward.verdict.calibration import FEWEST_SIMULATIONS, SignalCalibration
from fissure.forward.verdict.signals import FEWEST_STEPS
from fissure.models.base import Fit, ModelData
from fissure.models.regression.deviances import means_of
from fissure.models.regression.glm import GLM
from fissure.runtime.arrays import Bools, Floats, Ints

_LINK_CRITICAL = 1.96
_EXPECTED_BY_CHANCE = 0.2  # a binary row is improbable if its outcome has this chance over n
_ROWS_FOR_ENVELOPES = 5_000  # simulated in all, if fewer would settle the verdict
_MOST_FOR_ENVELOPES = 96


@dataclass(frozen=True, kw_only=True, eq=False)
class GlmTrace(Trace):
    """A search through a GLM. At a separated step the coefficients are Firth's."""

    statistic_name: ClassVar[str] = "min_deviance_residual"
    residual_name: ClassVar[str] = "deviance_residual"

    model: GLM
    data: ModelData
    rows: GlmRows
    whitener: Floats
    run: GlmRun

    @cached_property
    def calibration(self) -> SignalCalibration:
        """The simulated distribution of the statistic, and the threshold of a signal."""
        affordable = _ROWS_FOR_ENVELOPES // self.path.n_rows
        return calibrate_glm(
            self.rows,
            self.data.X,
            self.run,
            self.setup,
            min(self.monitor_from, self.path.n_rows - 1),
            has_dispersion=self.model.has_dispersion,
            fewest=min(max(affordable, FEWEST_SIMULATIONS), _MOST_FOR_ENVELOPES),
        )

    @property
    def null(self) -> NullDistribution:
        return self.calibration.null

    def signal_threshold(self) -> float | None:
        return self.calibration.threshold

    @property
    def monitor_from(self) -> int:
        """By default, half way through the rows that a separated subset cannot hold.

        It can hold every count at an end of its range or, if the response is binary, about as many
        rows as the fit to them all puts on the right side.
        """
        rows, n, usual = self.rows, self.path.n_rows, super().monitor_from
        if not isinstance(self.setup.options.monitor_from, str):
            return usual
        held = rows.sides != 0
        if is_binary(rows):
            # A binary deviance residual is √(−2 log p), so this marks outcomes with p above 1/2.
            held = np.abs(self.residuals(n)) < math.sqrt(2 * math.log(2))
        half = (n + max(int(held.sum()), len(self.names)) + 1) // 2
        return max(usual, min(half, n - FEWEST_STEPS))

    def with_duplicates(self, outliers: Ints) -> Ints:
        """Return the rows outside the clean subset that are outliers, with any equal to them."""
        if not len(outliers):
            return outliers
        at = self.path.index(self.path.n_rows - len(outliers))
        sizes = np.abs(self.residuals(self.path.first + at))
        if is_binary(self.rows):
            outliers = self._improbable(outliers, sizes)
        duplicates = np.isin(sizes, sizes[outliers]) & np.isin(self.rows.y, self.rows.y[outliers])
        return np.flatnonzero(duplicates)

    def _improbable(self, outliers: Ints, sizes: Floats) -> Ints:
        """Take back the binary rows that chance may well explain, refitting as they come.

        Some are outside only to keep the balance. Others look extreme because leaving out the
        worst rows of any binary sample makes the slopes too steep.
        """
        n_rows = self.path.n_rows
        # The deviance residual √(−2 log p) of an outcome with p = `_EXPECTED_BY_CHANCE` / n.
        bound = math.sqrt(2 * math.log(n_rows / _EXPECTED_BY_CHANCE))
        with suppress(FitError):
            while 0 < len(left := outliers[sizes[outliers] > bound]) < len(outliers):
                outliers = left
                fit = self.estimate(~np.isin(np.arange(n_rows), outliers))
                beta = _whitened(self.whitener, fit)
                sizes = abs_residuals(self.rows, np.arange(n_rows), beta)
        return outliers if len(left) else outliers[[sizes[outliers].argmax()]]

    @cached_property
    def _monitored(self) -> Monitored:
        run = self.run
        return monitored_along(self.rows, self.path, run.betas, run.outcomes, self.whitener)

    @cached_property
    def _scales(self) -> Floats:
        """The root of the dispersion at each step, or NaN where it gives no test."""
        if not self.model.has_dispersion:
            return np.ones(len(self.flags))
        residual_df = self.path.steps - len(self.names)
        usable = (residual_df > 0) & (self.flags != Flag.EXACT_FIT)
        return np.sqrt(self._monitored.pearson / np.where(usable, residual_df, np.nan))

    @cached_property
    def curves(self) -> Mapping[str, Floats]:
        sums, p = self._monitored, len(self.names)
        residual_df = np.where(self.path.steps > p, self.path.steps - p, np.nan)
        return {
            self.statistic_name: self.statistic,
            "min_abs_residual_outside": self.run.nearest,
            "max_abs_residual_inside": self.run.farthest,
            "deviance": sums.deviance,
            "pearson_dispersion": sums.pearson / residual_df,
            "link_test": np.where(residual_df > 0, sums.link_test / self._scales, np.nan),
            "cook": sums.shift / (p * self._scales**2),
        }

    @cached_property
    def coefficients(self) -> Floats:
        lacks_fit = (self.flags == Flag.RANK_DEFICIENT)[:, np.newaxis]
        return np.where(lacks_fit, np.nan, self.run.betas @ self.whitener.T)

    @property
    def t_values(self) -> Floats:
        return self.coefficients / np.sqrt(self._monitored.variances) / self._scales[:, np.newaxis]

    def residuals(self, m: int) -> Floats:
        rows, beta = self.rows, self.run.betas[self.path.index(m)]
        sizes = abs_residuals(rows, np.arange(len(rows.y)), beta)
        gaps = rows.y - means_of(rows.link, rows.Z @ beta + rows.offset)
        return np.where(np.where(rows.sides != 0, rows.sides, gaps) < 0, -sizes, sizes)

    def subset_design(self, at: int, inside: Bools) -> Floats:
        weights = terms_of(self.rows, members_of(inside), self.run.betas[at])[WEIGHT]
        return self.rows.Z[inside] * np.sqrt(weights)[:, np.newaxis]

    def estimate(self, keep: Bools) -> Fit:
        """Fit the model to some of the rows, or raise `FitError`."""
        return self.model.fit(self.data if keep.all() else self.data.take(keep))

    def checks(self) -> tuple[Check, ...]:
        link = self.model.link
        return (
            Check(
                name="goodness-of-link test",
                rejection=f"the {link if isinstance(link, str) else 'power'} link is rejected",
                with_outliers=self._link_test(np.ones_like(self.clean)),
                without_outliers=self._link_test(self.clean),
                critical=_LINK_CRITICAL,
            ),
        )

    def _link_test(self, keep: Bools) -> float:
        try:
            fit = self.estimate(keep)
        except FitError:
            return math.nan
        if not fit.is_finite or np.isnan(fit.coefficients).any():
            return math.nan
        beta = _whitened(self.whitener, fit)
        sums = direct_sums(self.rows, members_of(keep), beta)
        found = monitored(sums, beta[np.newaxis], self.whitener)
        if not self.model.has_dispersion:
            return found.link_test[0]
        pearson, df = found.pearson[0], np.count_nonzero(keep) - len(beta)
        return found.link_test[0] * math.sqrt(df / pearson) if pearson > 0 < df else math.nan


def _whitened(whitener: Floats, fit: Fit) -> Floats:
    """Return a fit's coefficients as those of the whitened design, with 0 for any it lacks."""
    return np.asarray(np.linalg.solve(whitener, np.nan_to_num(fit.coefficients)), np.float64)


def search_glm(model: GLM, data: ModelData, names: Sequence[str], setup: Setup) -> GlmTrace:
    """Search the rows of a bound model."""
    y, weights = data.y[:, 0].copy(), np.array(model.prior_weights(data))
    if setup.start is not None:
        require_usable_start(data.X, setup.start)
    whitener, whole = whitener_of(data.X), model.fit(data)
    coefficients = np.nan_to_num(whole.coefficients)
    is_shiftable = has_intercept(data.X) and not np.ptp(data.offset)
    rows = GlmRows(
        Z=data.X @ whitener,
        y=y,
        weights=weights,
        offset=np.array(data.offset),
        sides=sides_of(y, model.family_code, model.link_function),
        family=model.family_code,
        link=model.link_function,
        pivot=float(np.median(data.X @ coefficients + data.offset))
        if is_shiftable and whole.is_finite
        else 0.0,
    )
    safe = _whitened(whitener, whole)
    if not whole.is_finite:  # the fit has run off, and only its direction means anything
        safe /= max(1.0, np.abs(rows.Z @ safe).max() / 5)
    run = run_glm(rows, data.X, safe, setup, has_dispersion=model.has_dispersion)
    flags = np.select(
        [run.outcomes == SINGULAR, run.outcomes == SEPARATED, run.dispersions == 0],
        [Flag.RANK_DEFICIENT, Flag.SEPARATED, Flag.EXACT_FIT],
        Flag.NONE,
    )
    return GlmTrace(
        names=tuple(names),
        setup=setup,
        path=run.path,
        statistic=run.statistic,
        flags=flags,
        model=model,
        data=data,
        rows=rows,
        whitener=whitener,
        run=run,
    )
