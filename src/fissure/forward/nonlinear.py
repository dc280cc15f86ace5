"""The forward search for nonlinear least squares. The Jacobian stands in for the design."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fissure.errors import DataError, FitError, OptionError
from fissure.forward.core.loop import run_search
from fissure.forward.core.records import Setup
from fissure.forward.core.subsets import candidate_subsets, first_full_rank, row_pool
from fissure.forward.linear.trace import LeastSquaresTrace, studentise
from fissure.models.base import Fit, ModelData
from fissure.models.numerics.least_squares import least_squares
from fissure.models.regression.nonlinear import Nonlinear
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.progress import progress

_TIE = 1e-9  # of the response's spread
_SPARE_ROWS = 2  # of a start, beyond the parameters
_POOL_ROWS = 500


class NonlinearStepper:
    """A `Stepper` that calls the user's functions, and so looks at every row at every step."""

    def __init__(self, model: Nonlinear, data: ModelData, first: int, beta: Floats) -> None:
        self.model, self.data, self.beta = model, data, beta
        self.residuals = _residuals(model, data, beta)
        self.leverages: Floats | None = None  # None while the subset has no fit
        n_steps = len(data) - first + 1
        self.coefficients, self.variances = np.full((2, n_steps, len(beta)), np.nan)
        self.rss, self.shifts, self.totals = np.full((3, n_steps), np.nan)

    def refit(self, step: int, moves: Ints, inside: Bools) -> None:
        self.leverages, subset = None, self.data.take(inside)
        try:
            beta = self.model.estimate(subset, self.beta)
        except FitError:
            return
        jacobian = self.model.gradients(self.data, beta)
        if not np.isfinite(jacobian[inside]).all():
            return
        tangent = least_squares(jacobian[inside], subset.y[:, 0])
        if tangent.rank < len(beta):
            return
        with np.errstate(all="ignore"):
            self.leverages = np.nan_to_num(np.square(jacobian @ tangent.whitener).sum(axis=1))
        self.beta, self.residuals = beta, _residuals(self.model, self.data, beta)
        self.coefficients[step], self.variances[step] = beta, tangent.inverse.diagonal()
        self.rss[step] = np.square(self.residuals[inside]).sum()
        self.totals[step] = len(subset) * subset.y.var()
        if step:
            change = beta - self.coefficients[step - 1]
            self.shifts[step] = np.square(jacobian[inside] @ change).sum()

    def measure(self, rows: Ints, values: Floats) -> None:
        np.abs(self.residuals, out=values)

    def extremes(self, rows: Ints, values: Floats, inside: Bools) -> tuple[float, float]:
        if self.leverages is None:
            return math.nan, math.nan
        shares = np.where(inside, 1 - self.leverages, 1 + self.leverages)
        adjusted = values / np.sqrt(np.where(shares > 1e-10, shares, np.inf))
        return adjusted.min(where=~inside, initial=np.inf), adjusted.max(where=inside, initial=0.0)


@dataclass(frozen=True, kw_only=True, eq=False)
class NonlinearTrace(LeastSquaresTrace):
    """A search through a nonlinear regression."""

    model: Nonlinear
    data: ModelData
    stepper: NonlinearStepper

    @property
    def coefficients(self) -> Floats:
        return self.stepper.coefficients

    @property
    def variances(self) -> Floats:
        return self.stepper.variances

    @cached_property
    def curves(self) -> Mapping[str, Floats]:
        with np.errstate(all="ignore"):
            return {
                **self._scale_curves(),
                "r2": 1 - self.stepper.rss / self.stepper.totals,
                "cook": self.stepper.shifts / (len(self.names) * self.s**2),
            }

    def residuals(self, m: int) -> Floats:
        """Return the residuals over the s of the last step that has a fit."""
        final = self.s[self.last_fitted(self.path.n_rows)]
        beta = self.coefficients[self.last_fitted(m)]
        return _residuals(self.model, self.data, beta) / (final if final > 0 else 1.0)

    def subset_design(self, at: int, inside: Bools) -> Floats:
        return self.model.gradients(self.data, self.coefficients[at])[inside]


def search_nonlinear(model: Nonlinear, data: ModelData, setup: Setup) -> NonlinearTrace:
    """Search the rows of a bound model."""
    n_rows, p, y = len(data), len(model.names), data.y[:, 0]
    if n_rows <= p:
        raise DataError(
            f"The model has {p:,} parameters and the table {n_rows:,} usable rows. A forward "
            "search needs more rows than parameters."
        )
    start, beta = (setup.start, model.initial_values)
    if start is None:
        start, beta = _robust_start(model, data, setup)
    try:
        near = Fit(names=model.names, coefficients=beta, objective=math.nan)
        beta = model.fit(data.take(start), near).coefficients
    except FitError as error:
        raise FitError(f"The {len(start):,} rows of the start cannot be fitted. {error}") from None
    stepper = NonlinearStepper(model, data, len(start), beta)
    tolerance = _TIE * (np.median(np.abs(y - np.median(y))) or np.abs(y).max())
    state = run_search(stepper, start, n_rows, tolerance)  # type: ignore[arg-type]
    path, s = state.path(), np.sqrt(stepper.rss)
    flags = studentise(path, p, s, state.nearest, state.farthest, tolerance)
    return NonlinearTrace(
        names=model.names,
        setup=setup,
        path=path,
        statistic=state.nearest,
        flags=flags,
        model=model,
        data=data,
        stepper=stepper,
        s=s,
        max_studentized=state.farthest,
    )


def _residuals(model: Nonlinear, data: ModelData, beta: Floats) -> Floats:
    """Return the residuals, which are infinite where the mean is undefined."""
    residuals = data.y[:, 0] - model.means(data, beta)
    return np.where(np.isnan(residuals), np.inf, residuals)


def _robust_start(model: Nonlinear, data: ModelData, setup: Setup) -> tuple[Ints, Floats]:
    """Return the rows nearest the LMS or LTS curve through p rows, and that curve's parameters."""
    options, rng, p = setup.options, np.random.default_rng(setup.seed), len(model.names)
    if options.start_method not in (None, "lms", "lts"):
        raise OptionError(f"start_method is {options.start_method!r}. Choose 'lms' or 'lts'.")
    guess = model.initial_values
    with suppress(FitError):
        guess = model.estimate(data)
    # Any p rows in general position will do, so rank is left to the fits to judge.
    positions = rng.standard_normal((len(data), p))
    pool = row_pool(positions, rng, _POOL_ROWS) if options.refine_start else np.arange(len(data))
    pooled, half = data.take(pool), (len(pool) + p + 1) // 2
    subsets = candidate_subsets(positions[pool], options.n_subsets, rng)
    fits = []
    with progress("Choosing a start", len(subsets)) as count:
        for subset in subsets:
            count(1)
            with suppress(FitError):
                beta = model.estimate(pooled.take(subset), guess)
                nearest = np.sort(np.abs(_residuals(model, pooled, beta)))[:half]
                criterion = (
                    np.hypot.reduce(nearest) if options.start_method == "lts" else nearest[-1]
                )
                fits.append((criterion, beta))
    for _, beta in sorted(fits, key=lambda fit: fit[0]):
        order = np.argsort(np.abs(_residuals(model, data, beta)), kind="stable")
        jacobian = model.gradients(data, beta)
        basis = first_full_rank(np.where(np.isfinite(jacobian), jacobian, 0.0), order)
        if len(basis) == p:
            spare = order[~np.isin(order, basis)][:_SPARE_ROWS]
            return np.sort(np.concatenate([basis, spare])), beta
    model.fit(data)  # says why, if it is the model that is at fault
    raise FitError(
        "No subset of rows could be fitted to start the search. Give initial values nearer to the "
        "data, or give start."
    )
