"""The forward search for linear regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fissure.forward.core.checks import check_regression, require_usable_start
from fissure.forward.core.duplicates import number_rows
from fissure.forward.core.factor import centres_of, new_factor
from fissure.forward.core.records import Setup, Verdict
from fissure.forward.linear.replay import Fits, fits_along
from fissure.forward.linear.run import run_linear
from fissure.forward.linear.start import robust_start
from fissure.forward.linear.trace import LeastSquaresTrace, studentise
from fissure.forward.verdict.signals import bias_corrected, judge
from fissure.models.base import ModelData
from fissure.runtime.arrays import Bools, Floats, Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearTrace(LeastSquaresTrace):
    """A search through a linear regression. Coefficients are worked out when first read."""

    X: Floats

    @cached_property
    def fits(self) -> Fits:
        return fits_along(self.path, new_factor(self.X, self.y))

    def _own_curves(self) -> dict[str, Floats]:
        largest = np.full(len(self.s), np.nan)  # where several rows enter
        steps, _, distances = self.modified_cook()
        np.fmax.at(largest, steps - self.path.first, distances)
        return {"modified_cook": largest}

    def modified_cook(self) -> tuple[Ints, Ints, Floats]:
        """Return the step, the row and Atkinson's modified Cook distance of every entry."""
        (steps, rows), entering, p = self.path.entries(), self.path.moves >= 0, len(self.names)
        h, e = self.fits.entry_leverages[entering], self.fits.entry_residuals[entering]
        s_before = np.append(np.nan, self.s)[steps - self.path.first]
        with np.errstate(all="ignore"):
            return steps, rows, np.sqrt((steps - p) / p * h) * np.abs(e) / ((1 - h) * s_before)

    def residuals(self, m: int) -> Floats:
        """Return the residuals over the last step's s, or unscaled if that is 0."""
        return (self.y - self.X @ self.coefficients[self.last_fitted(m)]) / (self.s[-1] or 1.0)

    def subset_design(self, at: int, inside: Bools) -> Floats:
        return self.X[inside] - centres_of(self.X)

    @cached_property
    def published(self) -> Verdict:
        return self.verdict_from(self.monitor_from)

    def verdict_from(self, first: int) -> Verdict:
        """Apply the published rule from some step on."""
        options, statistic = self.setup.options, self.statistic
        if options.calibrate and options.bonferroni is None:
            statistic = bias_corrected(statistic, self.path, len(self.names))
        verdict = judge(self.path, statistic, self.null, options, first)
        return replace(verdict, outliers=self.with_duplicates(verdict.outliers))

    def with_duplicates(self, outliers: Ints) -> Ints:
        suspects = np.flatnonzero(pd.Index(self.y, copy=False).isin(self.y[outliers]))
        if len(suspects) == len(outliers):
            return outliers
        codes = number_rows([self.X[suspects], self.y[suspects]])
        return suspects[np.isin(codes, codes[np.isin(suspects, outliers)])]


def search_linear(
    X: Floats,
    y: Floats,
    names: Sequence[str],
    setup: Setup,
    *,
    checked: bool = False,
    until: int | None = None,
) -> LinearTrace:
    """Search the regression of `y` on the finite columns `X`, any intercept first.

    `checked` says that `check_regression` has passed the design. `until` ends the search early.
    """
    if not checked:
        check_regression(X, y, names)
    factor = new_factor(X, y)
    if setup.start is not None:
        require_usable_start(factor.X, setup.start)
    start = robust_start(factor, setup) if setup.start is None else setup.start
    path, s, statistic, largest, tolerance = run_linear(factor, start, until)
    flags = studentise(path, X.shape[1], s, statistic, largest, tolerance)
    return LinearTrace(
        names=tuple(names),
        setup=setup,
        path=path,
        statistic=statistic,
        flags=flags,
        X=factor.X,
        y=factor.y,
        s=s,
        max_studentized=largest,
        tolerance=tolerance,
    )


def regression_arrays(data: ModelData) -> tuple[Floats, Floats]:
    """Return X, and y less any offset, each times the root of any precision weights."""
    y = data.y[:, 0] - data.offset if data.offset.any() else data.y[:, 0]
    if (data.weights == 1).all():
        return data.X, y
    roots = np.sqrt(data.weights / data.weights.mean())
    return data.X * roots[:, np.newaxis], y * roots
