"""The forward search for nonlinear least squares. The Jacobian stands in for the design."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fissure.errors import DataError, FitError, OptionError
from fissure.forward.core.batches import BatchSearch
from fissure.forward.core.records import Setup
from fissure.forward.core.subsets import candidate_subsets, first_full_rank, row_pool
from fissure.forward.linear.replay import Fits, no_fits
from fissure.forward.linear.trace import LeastSquaresTrace, studentise
from fissure.models.base import Fit, ModelData
from fissure.models.numerics.least_squares import least_squares
from fissure.models.regression.nonlinear import Nonlinear
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.progress import progress

_TIE = 1e-9  # of the response's spread
_SPARE_ROWS = 2  # of a start, beyond the parameters
_POOL_ROWS = 500


@dataclass(frozen=True, kw_only=True, eq=False)
class NonlinearTrace(LeastSquaresTrace):
    """A search through a nonlinear regression."""

    model: Nonlinear
    data: ModelData
    estimates: Fits

    @property
    def fits(self) -> Fits:
        return self.estimates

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
    tolerance = _TIE * (np.median(np.abs(y - np.median(y))) or np.abs(y).max())
    search = BatchSearch(start, n_rows, tolerance)
    estimates = _take_steps(model, data, search, beta)
    path, s = search.path(), np.sqrt(search.totals)
    nearest, farthest = search.nearest[0], search.farthest[0]
    flags = studentise(path, p, s, nearest, farthest, tolerance)
    return NonlinearTrace(
        names=model.names,
        setup=setup,
        path=path,
        statistic=nearest,
        flags=flags,
        model=model,
        data=data,
        estimates=estimates,
        y=y,
        tolerance=tolerance,
        s=s,
        max_studentized=farthest,
    )


def _take_steps(model: Nonlinear, data: ModelData, search: BatchSearch, beta: Floats) -> Fits:
    """Run a search to its end. Where a subset has no fit, the last one orders the rows."""
    fits, inside = no_fits(len(search.totals), len(beta)), search.inside
    sizes, last_fitted = np.abs(_residuals(model, data, beta)), None
    for step in search:
        try:
            beta, jacobian, whitener = _tangent(model, data, inside, beta)
        except FitError:
            search.advance(sizes, sizes)
            continue
        if last_fitted == step - 1:
            change = beta - fits.coefficients[step - 1]
            fits.shifts[step] = np.square(jacobian[inside] @ change).sum()
        sizes, last_fitted = np.abs(_residuals(model, data, beta)), step
        with np.errstate(all="ignore"):
            whitened = jacobian @ whitener
            leverages = np.nan_to_num(np.einsum("ij,ij->i", whitened, whitened))
            shares = np.where(inside, 1 - leverages, 1 + leverages)
            studentised = sizes / np.sqrt(np.where(shares > 1e-10, shares, np.inf))
            steps = search.advance(sizes, studentised, sizes**2)
        fits.coefficients[steps] = beta
        fits.variances[steps] = np.square(whitener).sum(axis=1)
    return fits


def _tangent(
    model: Nonlinear, data: ModelData, inside: Bools, guess: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return a subset's estimate, every row's gradient J there, and a root of its (J'J)⁻¹."""
    subset = data.take(inside)
    beta = model.estimate(subset, guess)
    jacobian = model.gradients(data, beta)
    if np.isfinite(design := jacobian.compress(inside, axis=0)).all():
        tangent = least_squares(design, subset.y[:, 0])
        if tangent.rank == len(beta):
            return beta, jacobian, tangent.whitener
    raise FitError("The gradients of the subset lack rank.")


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
