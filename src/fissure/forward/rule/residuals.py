"""The outlier rule for a measured response, whose scaled residuals have a t distribution.

A GLM's are deviance residuals. A nonlinear model's leverages are those of its tangent plane.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from fissure.distributions.envelopes import RegressionNull, consistency_factor
from fissure.errors import DataError, FitError
from fissure.forward.core.duplicates import number_rows
from fissure.forward.core.factor import centres_of
from fissure.forward.core.records import Setup
from fissure.forward.kinds import is_nonlinear
from fissure.forward.options import SearchOptions
from fissure.forward.rule.records import (
    BAND,
    SCREEN,
    TINY,
    Fitter,
    Line,
    Measured,
    Reference,
    blocks,
    both_sides,
    by_blocks,
)
from fissure.forward.rule.regression import Predictor, sample_of, search_of, whitener_of
from fissure.forward.rule.spread import (
    Spread,
    SpreadVariable,
    choose_variables,
    fit_spread,
    new_variable,
)
from fissure.forward.verdict.rounding import find_grid, point_mass
from fissure.forward.verdict.signals import bias_corrected, first_monitored, judge
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.models.numerics.least_squares import (
    has_intercept,
    running_factors,
    solve_triangle,
    triangular_factor,
)
from fissure.models.regression.deviances import general_terms, means_of
from fissure.models.regression.families import BINOMIAL
from fissure.runtime.arrays import Bools, Floats, Ints

_SEARCHED_ROWS = 1_000
_SPREAD_ROWS = 20_000  # a variance function is tested and fitted on so many
_TRIMMING_ROUNDS = 8
_ROUNDING = 1e-13  # of the terms that a residual is the difference of
_FARTHEST = 1e150  # a residual whose square is still a float


@dataclass(frozen=True, kw_only=True, eq=False)
class Scaled(Reference):
    """A regression with its errors' variance."""

    predictor: Predictor
    spread: Spread
    least_variance: float  # what the response's rounding, or the computer's, adds to an exact fit
    is_exact: bool

    def variances(self, data: ModelData) -> Floats:
        """Return the variance of each row's error."""
        variances = np.exp(self.spread.coefficients)
        if self.spread.variables:
            variances = by_blocks(lambda block: self.spread.variances(spread_columns(block)), data)
        return np.maximum(variances / data.weights, self.least_variance)

    def adapted(self, data: ModelData) -> ModelData:
        if not self.spread.variables:
            return data
        weights = 1 / self.variances(data)
        weights /= np.exp(np.log(weights).mean())
        return replace(data, weights=weights, weights_are_counts=False)

    def log_n_tests(self, log_p: Floats, n_rows: int) -> float:
        """A variance function's form is chosen from the data, so half of the level is held back."""
        return math.log(n_rows * (2 if self.spread.variables else 1))

    def leverages(self, model: NodeModel, data: ModelData, variances: Floats) -> Floats:
        """Return the variance of each row's prediction over that of its error."""

        def of_predictions(block: ModelData) -> Floats:
            gradients, weights = _tangent(model, block, self.predictor)
            return self.predictor.variances(gradients) * weights

        return by_blocks(of_predictions, data) / variances

    def _measure(self, model: NodeModel, data: ModelData) -> Measured:
        variances = self.variances(data)
        residuals = _errors(model, data, self.predictor) / np.sqrt(variances)
        far = np.flatnonzero(np.abs(residuals) > -special.ndtri(SCREEN / 2))
        some, log_p = data.take(far), np.zeros(len(data))
        # Where rounding is coarser than the errors, a row may lie nearer by up to half a step.
        slack = np.maximum(np.sqrt(3 * self.least_variance / variances[far]) - 0.5, 0)
        t = (np.abs(residuals[far]) - slack) / np.sqrt(
            1 + self.leverages(model, some, variances[far])
        )
        df = self.spread.degrees_of_freedom(spread_columns(some))
        log_p[far] = np.log(np.maximum(2 * special.stdtr(df, -t), TINY))
        return Measured(residuals, log_p)


def spread_columns(data: ModelData) -> Floats:
    """Return the columns that the variance may change along."""
    return data.X if data.X_precision is None else np.hstack([data.X, data.X_precision])


def _errors(model: NodeModel, data: ModelData, predictor: Predictor) -> Floats:
    y = data.y[:, 0]
    if is_nonlinear(model):
        errors = y - model.means(data, predictor.coefficients)
    elif model.is_least_squares or (glm := model.glm) is None:
        errors = y - predictor.linear(data)
    else:
        eta, link = predictor.linear(data), glm.link_function
        losses = general_terms(glm.family_code, link, y, eta, np.ones(len(y))).losses
        errors = np.copysign(np.sqrt(np.abs(2 * losses)), y - means_of(link, eta))
    np.nan_to_num(errors, copy=False, nan=_FARTHEST)  # the row has no valid mean
    return errors.clip(-_FARTHEST, _FARTHEST, out=errors)


def _tangent(model: NodeModel, data: ModelData, predictor: Predictor) -> tuple[Floats, Floats]:
    """Return the gradients of the predictor, and the working weights for a dispersion of 1."""
    ones = np.broadcast_to(1.0, len(data))
    if is_nonlinear(model):
        gradients = model.gradients(data, predictor.coefficients)
        return np.nan_to_num(gradients, posinf=0, neginf=0), ones
    if model.is_least_squares or (glm := model.glm) is None:
        return data.X - predictor.centres, ones
    eta, y = predictor.linear(data), data.y[:, 0]
    terms = general_terms(glm.family_code, glm.link_function, y, eta, ones, expected=True)
    return data.X - predictor.centres, np.nan_to_num(terms.curvatures[0, 0], posinf=0)


def _factor(model: NodeModel, data: ModelData, predictor: Predictor, weights: Floats) -> Floats:
    """Return the triangular factor of the weighted tangent plane, beside the response."""
    factors = []
    for block in blocks(len(data)):
        some = data.take(block)
        gradients, working = _tangent(model, some, predictor)
        y = some.y[:, 0] - some.offset
        factors.append(triangular_factor(gradients, y, working * weights[block]))
    return running_factors(np.array(factors))[-1]


class ResidualFitter(Fitter[Scaled]):
    """Fits a `Scaled`.

    A rounded response is searched with its rounding undone at random, since ties look like
    signals. Rows at a point mass of the response are always fitted, but do not set the scale.
    """

    model: NodeModel
    variances: Floats  # of every row, under the latest fit

    def __init__(
        self, model: NodeModel, data: ModelData, setup: Setup, spread: str, names: Sequence[str]
    ) -> None:
        self.model, self.data, self.setup = model, data, setup
        y = data.y[:, 0]
        self.centres = np.zeros(data.X.shape[1]) if is_nonlinear(model) else centres_of(data.X)
        self.has_intercept = has_intercept(data.X)
        self.at_mass = point_mass(y)
        grid = find_grid(y) if model.glm is None else None
        self.step = 0.0 if grid is None else grid.step
        size, rng = len(y) if self.step else 1, np.random.default_rng([setup.seed, 1])
        self.noise = self.step * rng.uniform(-0.5, 0.5, size)
        self.is_probed = np.random.default_rng(0).random(len(y)) < _SPREAD_ROWS / len(y)
        self.kind = spread if model.is_least_squares else "constant"
        n_columns = spread_columns(data.take(slice(1))).shape[1]
        self.names = names or [f"column {j}" for j in range(n_columns)]
        self.variables: tuple[SpreadVariable, ...] = ()
        self.latest: Fit | None = None

    def core(self) -> tuple[Bools, bool]:
        setup, core = self.setup, np.zeros_like(self.at_mass)
        size = _SEARCHED_ROWS if self.model.is_least_squares else _SEARCHED_ROWS // 2
        rows = sample_of(self.data.X, setup, size)
        is_sample = len(rows) < len(core)
        if self.at_mass.any():  # the usual distance from it is no error, whatever a search says
            gaps = np.abs(self.data.y[:, 0] - self.data.y[self.at_mass.argmax(), 0])
            core[rows] = gaps[rows] <= np.median(gaps[~self.at_mass])
        data = self.data.take(rows := rows[~self.at_mass[rows]])
        weights = 1 / self.variances[rows] if self.variables else data.weights
        y = data.y + self.noise[rows, np.newaxis] if self.step else data.y
        data = replace(
            data, X=data.X - self.centres, y=y, weights=weights, weights_are_counts=False
        )
        # Copies make signals too, so a table in which most rows have one is searched without them.
        codes = number_rows([data.X, data.y[:, 0]])
        _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
        if np.median(np.bincount(places)) < 2 or setup.start is not None:
            firsts = places = np.arange(len(rows))
        try:
            trace = search_of(self.model, data.take(firsts), rows[firsts], setup)
        except (DataError, FitError):  # too few rows to search, so each is tested by deletion
            return np.ones_like(core), False
        path, p, options = trace.path, len(trace.names), setup.options
        first = first_monitored(path, p, replace(options, monitor_from="half"))
        statistic = bias_corrected(trace.statistic, path, p)
        at_the_peak = SearchOptions(peak_refinement=True)  # lest a near cluster leak into the core
        verdict = judge(path, statistic, RegressionNull(p), at_the_peak, first)
        core[rows[path.inside(verdict.clean_size)[places]]] = True
        return core, is_sample

    def fit(self, kept: Bools, trimmed: float) -> Scaled:
        if self.variables:  # the mean and the variance function each depend on the other
            self._fit(kept, trimmed)
        scaled = self._fit(kept, trimmed)
        # The information is that of unit variance first, lest an exact fit's weights overflow.
        unit = self.variances.min(where=kept, initial=np.inf)
        factor = _factor(self.model, self.data, scaled.predictor, kept * (unit / self.variances))
        whitener = whitener_of(factor) * math.sqrt(unit)
        return replace(scaled, predictor=replace(scaled.predictor, whitener=whitener))

    def _fit(self, kept: Bools, trimmed: float) -> Scaled:
        """Fit the mean under the latest variance function, and then that function."""
        data, rows = self.data, np.flatnonzero(kept)
        weights = kept * (1 / self.variances if self.variables else data.weights)
        predictor, rank = self._fit_mean(rows, weights)
        if (df := len(rows) - rank) < 1:
            raise FitError(f"{len(rows):,} rows leave nothing to estimate the errors' spread from.")
        squares = by_blocks(lambda block: _errors(self.model, block, predictor) ** 2, data)
        least = max(self.step**2 / 12, self._resolution(rows, predictor.coefficients) ** 2)
        is_exact = not self.step and bool(squares.mean(where=kept) <= least)
        used = rows[~self.at_mass[rows]] if self.at_mass.any() else rows
        used = used if len(used) > 1 else rows
        free, floor, Z = np.array(df / len(rows)), 0.0, np.empty((len(used), 0))
        if self.variables:  # each square is corrected for its own leverage
            used = used[self.is_probed[used]]
            free = 1 - predictor.variances(data.X[used] - self.centres) * weights[used]
            used, free = used[free > 1e-6], free[free > 1e-6]
            floor, Z = least, spread_columns(data.take(used))
        share = consistency_factor(1 - trimmed, 1)  # type: ignore[arg-type]
        squares = data.weights[used] * (squares[used] / (free * share) + floor) + TINY
        spread = fit_spread(self.variables, Z, squares, df * len(used) / len(rows))
        scaled = Scaled(predictor=predictor, spread=spread, least_variance=least, is_exact=is_exact)
        self.variances = scaled.variances(data)
        return scaled

    def _fit_mean(self, rows: Ints, weights: Floats) -> tuple[Predictor, int]:
        """Return the fit to some rows, and its rank. Only that of least squares has a whitener."""
        model, centres = self.model, self.centres
        predictor = Predictor(centres=centres, coefficients=np.empty(0), whitener=np.empty(0))
        if model.is_least_squares:
            factor = _factor(model, self.data, predictor, weights)
            fit = solve_triangle(factor, centred=self.has_intercept)
            beta, predictor = fit.coefficients, replace(predictor, whitener=fit.whitener)
        else:
            data = self.data.take(rows)
            centred = replace(data, X=data.X - centres, weights_are_counts=False)
            beta = model.fit(centred, self.latest).coefficients
        predictor = replace(predictor, coefficients=np.nan_to_num(beta))
        self.latest = predictor.as_start()
        return predictor, int(np.count_nonzero(~np.isnan(beta)))

    def _resolution(self, rows: Ints, beta: Floats) -> float:
        """Return the size of a residual that is no more than the error of computing it."""
        some = self.data.take(rows[:: 1 + len(rows) // _SEARCHED_ROWS])
        size = float(np.abs(some.y[:, 0]).mean()) or 1e-100
        if self.model.is_least_squares:
            return _ROUNDING * (size + float(np.mean(np.abs(some.X) @ np.abs(beta))))
        glm = self.model.glm  # with variance μ^k a residual has the units y^(1 − k/2)
        return 1e-7 * size ** (1 - (glm.family_code % BINOMIAL if glm else 0) / 2)

    def adapt(self, reference: Scaled, kept: Bools, tested: Bools, level: float) -> bool:
        if self.kind == "constant":
            return False
        some = self.data.take(tested & ~self.at_mass & self.is_probed)
        Z = spread_columns(some)
        units, p = [*zip(self.names, np.eye(Z.shape[1]), strict=True)], len(self.centres)
        if self.kind == "given":
            variables = (new_variable(name, unit, Z) for name, unit in units[p:])
            self.variables = tuple(v for v in variables if len(v.knots) > 1)
        elif (
            np.exp(reference.spread.coefficients[0]) > reference.least_variance * some.weights.min()
        ):
            candidates = dict(units)
            if np.count_nonzero(np.ptp(some.X, axis=0)) > 1:
                slopes = reference.predictor.coefficients
                candidates["the fitted value"] = np.pad(slopes, (0, Z.shape[1] - p))
            squares = some.weights * _errors(self.model, some, reference.predictor) ** 2
            squares += some.weights * reference.least_variance
            free = 1 - reference.leverages(self.model, some, reference.variances(some))
            known = np.flatnonzero(free > 1e-6)
            if not self.step:  # copies of a row are no more evidence than it is
                known = known[np.unique(squares[known], return_index=True)[1]]
            self.variables = choose_variables(
                candidates, Z[known], squares[known] / free[known], level
            )
        if not self.variables:
            return False
        self.variances = reference.variances(self.data)
        for _ in range(_TRIMMING_ROUNDS):  # rows that are far only for their spread leave here
            measured, before = self.fit(kept, BAND).measure(self.model, self.data), kept
            kept = (measured.log_p > math.log(BAND)) | self.at_mass
            if np.count_nonzero(kept != before) <= len(kept) // 200:
                break
        return True

    def sizes_inside(self, reference: Scaled, measured: Measured) -> Floats:
        free = 1 - reference.leverages(self.model, self.data, reference.variances(self.data))
        return np.abs(measured.residuals) / np.sqrt(np.where(free > 1e-8, free, np.inf))

    def lines(self, reference: Scaled, residuals: Floats, kept: Bools) -> Iterator[Line]:
        places = residuals.copy()
        if self.step:
            scales = np.sqrt(self.variances)
            places += self.noise / scales
            places[self.step > 2 * scales] = 0.0  # a step of the grid is no gap
        places[self.at_mass] = 0.0
        return both_sides(places)
