"""The forward search for linear regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from fissure import limits
from fissure.distributions.envelopes import Law, RegressionLaw, consistency_factor
from fissure.errors import DataError
from fissure.forward.factor import Factor, centres_of, new_factor
from fissure.forward.linear_start import robust_start
from fissure.forward.linear_steps import advance_linear, new_stepper
from fissure.forward.loop import run_search
from fissure.forward.options import SearchOptions
from fissure.forward.records import Flag, Path, Setup, Verdict
from fissure.forward.replay import Fits, fits_along, sums_along
from fissure.forward.rounding import find_grid, may_explain, unrounded
from fissure.forward.subsets import require_full_rank, require_usable_start
from fissure.forward.trace import Trace
from fissure.forward.verdict import discounted, judge
from fissure.models.base import Fit, ModelData
from fissure.models.least_squares import least_squares, linear_predictor
from fissure.models.linear import Linear
from fissure.runtime.arrays import Bools, Floats, Ints

_TIE = 1e-9  # of the response's spread
_TIE_IN_NOISE = 1e-6  # of the residuals' spread
_ROUNDING = 64 * np.finfo(float).eps
_PROBED_ROWS = 2_000
_QUICK_SUBSETS = 300
_LARGEST, _SMALLEST = 1e140, 1e-140  # beyond these, squares overflow or lose their digits


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearTrace(Trace):
    """A search through a linear regression. Coefficients are worked out when first read."""

    statistic_name: ClassVar[str] = "min_deletion_residual"
    residual_name: ClassVar[str] = "scaled_residual"
    scale_name: ClassVar[str | None] = "residual s.d."

    X: Floats
    y: Floats
    s: Floats  # by step: the residual standard deviation, with no consistency factor
    max_studentized: Floats
    tolerance: float  # residuals this close are tied

    @property
    def law(self) -> Law:
        return RegressionLaw(len(self.names))

    @cached_property
    def _fits(self) -> Fits:
        return fits_along(self.path, new_factor(self.X, self.y))

    @property
    def coefficients(self) -> Floats:
        return self._fits.coefficients

    @property
    def t_values(self) -> Floats:
        with np.errstate(all="ignore"):
            return self.coefficients / (self.s[:, np.newaxis] * np.sqrt(self._fits.variances))

    @cached_property
    def curves(self) -> Mapping[str, Floats]:
        m, p, s2 = self.path.steps, len(self.names), self.s**2
        centred = self.y - np.median(self.y)
        total = sums_along(self.path, centred**2) - sums_along(self.path, centred) ** 2 / m
        modified = np.full(len(m), np.nan)
        steps, _, distances = self.modified_cook()
        np.fmax.at(modified, steps - self.path.first, distances)
        with np.errstate(all="ignore"):
            return {
                self.statistic_name: self.statistic,
                "max_studentized_residual": self.max_studentized,
                "s2": s2,
                "s2_consistent": s2 / consistency_factor(m, self.path.n_rows),
                "r2": np.where(total > m * self.tolerance**2, 1 - s2 * (m - p) / total, np.nan),
                "cook": self._fits.shifts / (p * s2),
                "modified_cook": modified,  # the largest, where several rows enter
            }

    def modified_cook(self) -> tuple[Ints, Ints, Floats]:
        """Return the step, the row and Atkinson's modified Cook distance of every entry."""
        (steps, rows), entering, p = self.path.entries(), self.path.moves >= 0, len(self.names)
        h, e = self._fits.entry_leverages[entering], self._fits.entry_residuals[entering]
        s_before = np.append(np.nan, self.s)[steps - self.path.first]
        with np.errstate(all="ignore"):
            return steps, rows, np.sqrt((steps - p) / p * h) * np.abs(e) / ((1 - h) * s_before)

    def raw_residuals(self, m: int) -> Floats:
        """Return y minus the fit to S(m), or to the last subset before it that had full rank."""
        fitted = np.flatnonzero(self.flags[: self.path.index(m) + 1] != Flag.RANK_DEFICIENT)
        at = fitted.max(initial=0)
        return self.y - self.X @ self.coefficients[at]

    def residuals(self, m: int) -> Floats:
        """Return the residuals over the last step's s, or unscaled if that is 0."""
        return self.raw_residuals(m) / (self.s[-1] or 1.0)

    def row_values(self, m: int) -> Mapping[str, Floats]:
        inside, leverage = self.path.inside(m), np.full(self.path.n_rows, np.nan)
        if self.flags[self.path.index(m)] != Flag.RANK_DEFICIENT:
            basis = np.linalg.qr(self.X[inside] - centres_of(self.X)).Q
            leverage[inside] = np.einsum("ij,ij->i", basis, basis)
        return {self.residual_name: self.residuals(m), "leverage": leverage}

    def outlyingness(self) -> tuple[str, Floats]:
        fit = self.fits["clean"]
        residuals = self.y - linear_predictor(self.X, fit.coefficients)
        if fit.objective == 0:
            return "residual", np.where(np.abs(residuals) > self.tolerance, residuals, 0.0)
        return "residual / s.d.", residuals / np.sqrt(fit.objective / fit.residual_df)

    def estimate(self, keep: Bools) -> Fit:
        n = self.path.n_rows
        data = ModelData(y=self.y[:, np.newaxis], X=self.X, weights=np.ones(n), offset=np.zeros(n))
        return Linear(self.names).fit(data if keep.all() else data.take(keep))

    @cached_property
    def verdict(self) -> Verdict:
        return self.verdict_at(0.01)

    def verdict_at(self, level: float, monitor_from: int | None = None) -> Verdict:
        """Apply the outlier rule at a level of false alarms of 1% or less."""
        verdict = self._judged(level, monitor_from)
        if len(verdict.outliers) and self.setup.options.calibrate:
            verdict = self._allowing_for_rounding(verdict, level)
        return replace(verdict, outliers=self.with_twins(verdict.outliers))

    def _judged(self, level: float, monitor_from: int | None) -> Verdict:
        options, statistic = self.setup.options, self.statistic
        if options.calibrate and options.bonferroni is None:
            statistic = discounted(statistic, self.path, len(self.names))
        first = monitor_from or self.monitor_from
        return judge(self.path, statistic, self.law, options, first, level=level)

    def _allowing_for_rounding(self, verdict: Verdict, level: float) -> Verdict:
        """Count the outliers again with the response unrounded, if rounding may be their cause."""
        if (grid := find_grid(self.y)) is None:
            return verdict
        clean = self.path.inside(verdict.clean_size)
        fit = least_squares(self.X, self.y, clean.astype(float))
        means = linear_predictor(self.X, fit.coefficients)
        if not may_explain(grid, self.y - means, clean, self.tolerance):
            return verdict
        y = unrounded(self.X, grid, means, np.random.default_rng([self.setup.seed, 1]))
        again = search_linear(self.X, y, self.names, replace(self.setup, start=None), checked=True)
        second = again._judged(level, verdict.monitor_from)
        if second.clean_size < verdict.clean_size:
            return verdict
        # Of equal rows that the second search parts, none is declared.
        inside = self.with_twins(np.flatnonzero(self.path.inside(second.clean_size)))
        outliers = np.setdiff1d(np.arange(len(y)), inside, assume_unique=True)
        outcome = "withdrawn" if len(second.outliers) and not len(outliers) else second.outcome
        size = len(y) - len(outliers)
        return replace(
            second, outcome=outcome, outliers=outliers, clean_size=size, rounding=grid.step
        )

    def with_twins(self, outliers: Ints) -> Ints:
        """Add any row that equals an outlier in x and y, and that only a tie has kept inside."""
        suspects = np.flatnonzero(np.isin(self.y, self.y[outliers]))
        if len(suspects) == len(outliers):
            return outliers
        rows = np.column_stack([self.X[suspects], self.y[suspects]]) + 0.0
        kinds = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_inverse=True)[1]
        return suspects[np.isin(kinds, kinds[np.isin(suspects, outliers)])]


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
    factor, (n, p) = new_factor(X, y), X.shape
    if setup.start is not None:
        require_usable_start(factor.X, setup.start)
    start = robust_start(factor, setup) if setup.start is None else setup.start
    tolerance = _tolerance(factor, start)
    stepper = new_stepper(factor, len(start), (until or n) - len(start) + 1)
    walk = run_search(stepper, start, n, tolerance, entry=advance_linear, until=until)
    path = Path(n_rows=n, moves=walk.moves, ends=walk.ends)
    s, statistic, largest = stepper.scales, walk.nearest, walk.farthest
    del walk, stepper

    flags = np.where(np.isnan(s), np.int8(Flag.RANK_DEFICIENT), np.int8(Flag.NONE))
    s[0] = s[0] if path.first > p else np.nan
    s /= np.sqrt(path.steps - p)
    exact = s <= tolerance
    flags[exact], s[exact], largest[exact] = Flag.EXACT_FIT, 0.0, np.nan
    on_the_plane = exact & (statistic <= 4 * tolerance)
    with np.errstate(all="ignore"):
        statistic /= s
        largest /= s
    statistic[on_the_plane], statistic[n - path.first :] = 0.0, np.nan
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


def find_outliers(X: Floats, y: Floats, level: float = 0.01, seed: int = 0) -> Ints:
    """Return the outliers of `y` on `X`, of which clean data show any with about chance `level`.

    A level above 0.01 counts as that. This is for many small calls, so it tries fewer starts.
    """
    setup = Setup(options=SearchOptions(n_subsets=_QUICK_SUBSETS), seed=seed)
    trace = search_linear(X, y, [f"x{j}" for j in range(X.shape[1])], setup)
    return trace.verdict_at(level).outliers


def check_regression(X: Floats, y: Floats, names: Sequence[str]) -> None:
    """Refuse a design that is too wide or lacks rank, and values whose squares are not floats."""
    limits.SEARCH_COLUMNS.check(X.shape[1], "The model")
    for name, column in zip(("The response", *map(repr, names)), (y, *X.T), strict=True):
        check_size(name, column)
    require_full_rank(X, names)


def check_size(name: str, values: Floats) -> None:
    """Refuse values whose squares overflow or vanish."""
    size = max(values.max(), -values.min())
    if not size < _LARGEST or 0 < size < _SMALLEST:
        raise DataError(
            f"{name} reaches {size:g}, whose square cannot be computed with. Rescale it, or mark "
            "such values as missing."
        )


def _tolerance(factor: Factor, start: Ints) -> float:
    """Return the distance within which residuals are tied, and below which they are zero.

    It is a billionth of the response's spread, unless the model explains so much that this would
    be felt among the residuals.
    """
    centres, stride = factor.centres, 1 + len(factor.y) // _PROBED_ROWS
    X, y = factor.X[::stride], factor.y[::stride]
    design = factor.X[start] - centres[:-1]
    scales = np.abs(design).max(axis=0, initial=0.0)
    b = np.linalg.lstsq(design / scales, factor.y[start] - centres[-1])[0] / scales
    centred = y - centres[-1]
    sizes = np.abs([centred, centred - (X - centres[:-1]) @ b, np.abs(y) + np.abs(X) @ np.abs(b)])
    spread, noise, magnitude = np.partition(sizes, 3 * len(y) // 4)[:, 3 * len(y) // 4]
    rounding = _ROUNDING * magnitude
    if noise > _TIE * spread / 1000 + rounding:
        return min(max(_TIE * spread, rounding), max(_TIE_IN_NOISE * noise, rounding / 16))
    return max(_TIE * (spread or np.abs(centred).mean()), rounding)
