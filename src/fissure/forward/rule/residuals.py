"""The outlier rule for a measured response, whose scaled residuals have a t distribution.

A GLM's are deviance residuals. A nonlinear model's leverages are those of its tangent plane.
"""

import math
from collections.abc import Sequence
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
from fissure.forward.rule.records import BAND, SCREEN, TINY, Fitter, Measured, Reference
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
from fissure.models.numerics.least_squares import least_squares
from fissure.models.regression.deviances import general_terms, means_of
from fissure.models.regression.families import BINOMIAL
from fissure.runtime.arrays import Bools, Floats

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
            variances = self.spread.variances(spread_columns(data))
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

    def start(self) -> Fit | None:
        return self.predictor.as_start()

    def leverages(self, model: NodeModel, data: ModelData) -> Floats:
        """Return the variance of each row's prediction over that of its error."""
        gradients, weights = _tangent(model, data, self.predictor)
        return self.predictor.variances(gradients) * weights / self.variances(data)

    def measure(self, model: NodeModel | None, data: ModelData) -> Measured:
        assert model is not None
        residuals = _errors(model, data, self.predictor) / np.sqrt(self.variances(data))
        far = np.flatnonzero(np.abs(residuals) > -special.ndtri(SCREEN / 2))
        some, log_p = data.take(far), np.zeros(len(data))
        # Where rounding is coarser than the errors, a row may lie nearer by up to half a step.
        slack = np.maximum(np.sqrt(3 * self.least_variance / self.variances(some)) - 0.5, 0)
        t = (np.abs(residuals[far]) - slack) / np.sqrt(1 + self.leverages(model, some))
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
        return np.nan_to_num(
            model.gradients(data, predictor.coefficients), posinf=0, neginf=0
        ), ones
    if model.is_least_squares or (glm := model.glm) is None:
        return data.X - predictor.centres, ones
    eta, y = predictor.linear(data), data.y[:, 0]
    terms = general_terms(glm.family_code, glm.link_function, y, eta, ones, expected=True)
    return data.X - predictor.centres, np.nan_to_num(terms.curvatures[0, 0], posinf=0)


def _whitener(model: NodeModel, data: ModelData, predictor: Predictor, weights: Floats) -> Floats:
    gradients, working = _tangent(model, data, predictor)
    return whitener_of(gradients, working * weights)


class ResidualFitter(Fitter):
    """Fits a `Scaled`.

    A rounded response is searched with its rounding undone at random, since ties look like
    signals. Rows at a point mass of the response are always fitted, but do not set the scale.
    """

    model: NodeModel

    def __init__(
        self, model: NodeModel, data: ModelData, setup: Setup, spread: str, names: Sequence[str]
    ) -> None:
        self.model, self.data, self.setup = model, data, setup
        y = data.y[:, 0]
        self.centres = np.zeros(data.X.shape[1]) if is_nonlinear(model) else centres_of(data.X)
        self.at_mass = point_mass(y)
        grid = find_grid(y) if model.glm is None else None
        self.step = 0.0 if grid is None else grid.step
        size, rng = len(y) if self.step else 1, np.random.default_rng([setup.seed, 1])
        self.noise = self.step * rng.uniform(-0.5, 0.5, size)
        self.is_probed = np.random.default_rng(0).random(len(y)) < _SPREAD_ROWS / len(y)
        self.kind = spread if model.is_least_squares else "constant"
        self.names = names or [
            f"column {j}" for j in range(spread_columns(data.take(slice(1))).shape[1])
        ]
        self.variables: tuple[SpreadVariable, ...] = ()
        self.latest: Scaled | None = None

    def core(self) -> tuple[Bools, bool]:
        setup, core = self.setup, np.zeros_like(self.at_mass)
        size = _SEARCHED_ROWS if self.model.is_least_squares else _SEARCHED_ROWS // 2
        rows = sample_of(self.data.X, setup, size)
        is_sample = len(rows) < len(core)
        if self.at_mass.any():  # the usual distance from it is no error, whatever a search says
            gaps = np.abs(self.data.y[:, 0] - self.data.y[self.at_mass.argmax(), 0])
            core[rows] = gaps[rows] <= np.median(gaps[~self.at_mass])
        data = self.data.take(rows := rows[~self.at_mass[rows]])
        weights = (
            1 / self.latest.variances(data) if self.variables and self.latest else data.weights
        )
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
        verdict = judge(
            path, statistic, RegressionNull(p), SearchOptions(peak_refinement=True), first
        )
        core[rows[path.inside(verdict.clean_size)[places]]] = True
        return core, is_sample

    def fit(self, kept: Bools, trimmed: float) -> Scaled:
        for _ in range(1 + bool(self.variables)):
            self.latest = self._fit(kept, trimmed)
        assert self.latest is not None
        return self.latest

    def _fit(self, kept: Bools, trimmed: float) -> Scaled:
        """Fit the mean under the latest variance function, and then that function."""
        model, data = self.model, self.data.take(kept)
        weights = data.weights
        if self.variables and self.latest:
            weights = 1 / self.latest.variances(data)
        start = self.latest.predictor.as_start() if self.latest else None
        if model.is_least_squares:
            y = data.y[:, 0] - data.offset
            beta = least_squares(data.X - self.centres, y, weights).coefficients
        else:
            centred = replace(data, X=data.X - self.centres, weights_are_counts=False)
            beta = model.fit(centred, start).coefficients
        df = len(data) - np.count_nonzero(~np.isnan(beta))
        if df < 1:
            raise FitError(f"{len(data):,} rows leave nothing to estimate the errors' spread from.")
        beta = np.nan_to_num(beta)
        predictor = Predictor(centres=self.centres, coefficients=beta, whitener=np.empty(0))
        errors = _errors(model, data, predictor)
        least = max(self.step**2 / 12, self._resolution(data, beta) ** 2)
        squares = data.weights * errors**2 * (len(data) / df)
        squares /= consistency_factor(1 - trimmed, 1)  # type: ignore[arg-type]
        is_exact = not self.step and bool(np.mean(errors**2) <= least)
        used = np.flatnonzero(~self.at_mass[kept])
        used = used if len(used) > 1 else np.arange(len(data))
        if self.variables:
            used = used[self.is_probed[kept][used]]
            known = replace(predictor, whitener=_whitener(model, data, predictor, weights))
            free = 1 - known.variances(_tangent(model, data.take(used), known)[0]) * weights[used]
            used, free = used[free > 1e-6], free[free > 1e-6]
            squares[used] *= df / len(data) / free
            squares += least * data.weights
        Z = spread_columns(data.take(used)) if self.variables else np.empty((len(used), 0))
        spread = fit_spread(self.variables, Z, squares[used] + TINY, df * len(used) / len(data))
        scaled = Scaled(predictor=predictor, spread=spread, least_variance=least, is_exact=is_exact)
        # The information is that of unit variance first, lest an exact fit's weights overflow.
        variances = scaled.variances(data)
        whitener = _whitener(model, data, predictor, variances.min() / variances)
        whitener *= math.sqrt(variances.min())
        return replace(scaled, predictor=replace(predictor, whitener=whitener))

    def _resolution(self, data: ModelData, beta: Floats) -> float:
        """Return the size of a residual that is no more than the error of computing it."""
        some = data.take(slice(None, None, 1 + len(data) // _SEARCHED_ROWS))
        size = float(np.abs(some.y[:, 0]).mean()) or 1e-100
        if self.model.is_least_squares:
            return _ROUNDING * (size + float(np.mean(np.abs(some.X) @ np.abs(beta))))
        glm = self.model.glm  # with variance μ^k a residual has the units y^(1 − k/2)
        return 1e-7 * size ** (1 - (glm.family_code % BINOMIAL if glm else 0) / 2)

    def adapt(self, reference: Reference, kept: Bools, tested: Bools, level: float) -> bool:
        assert isinstance(reference, Scaled)
        if self.kind == "constant":
            return False
        some = self.data.take(tested & ~self.at_mass & self.is_probed)
        Z, free = spread_columns(some), 1 - reference.leverages(self.model, some)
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
            known = np.flatnonzero(free > 1e-6)
            if not self.step:  # copies of a row are no more evidence than it is
                known = known[np.unique(squares[known], return_index=True)[1]]
            self.variables = choose_variables(
                candidates, Z[known], squares[known] / free[known], level
            )
        if not self.variables:
            return False
        self.latest = reference
        for _ in range(_TRIMMING_ROUNDS):  # rows that are far only for their spread leave here
            measured, before = self.fit(kept, BAND).measure(self.model, self.data), kept
            kept = (measured.log_p > math.log(BAND)) | self.at_mass
            if np.count_nonzero(kept != before) <= len(kept) // 200:
                break
        return True

    def sizes_inside(self, reference: Reference, measured: Measured) -> Floats:
        assert isinstance(reference, Scaled)
        free = 1 - reference.leverages(self.model, self.data)
        return np.abs(measured.residuals) / np.sqrt(np.where(free > 1e-8, free, np.inf))

    def lines(
        self, reference: Reference, residuals: Floats, kept: Bools
    ) -> list[tuple[Floats, Floats]]:
        assert isinstance(reference, Scaled)
        scales = np.sqrt(reference.variances(self.data))
        places = residuals + self.noise / scales
        places[self.at_mass | (self.step > 2 * scales)] = 0.0  # a step of the grid is no gap
        return [(np.array([side]), side * places) for side in (1.0, -1.0)]
