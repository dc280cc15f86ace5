"""Least squares for a mean function that the user writes."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fissure.data.design import INTERCEPT
from fissure.data.expression import columns_in, unchecked_value
from fissure.errors import FitError, FormulaError, OptionError, listing
from fissure.models.base import Fit, ModelData, Names, NodeModel, ResponseColumns
from fissure.models.numerics.least_squares import least_squares
from fissure.models.regression.linear import ErrorVariance, normal_fit
from fissure.runtime.arrays import Array, Floats

_DIFFERENCE_STEP = 6e-6  # the cube root of machine precision suits central differences
_TOLERANCE = 1e-12
_CALLS_PER_PARAMETER = 40
_REJECTED = 1e100  # the residual where the mean is undefined, which makes the solver step back


@dataclass(frozen=True, eq=False)
class Nonlinear(NodeModel):
    """Nonlinear regression with normal errors, fitted by the Levenberg-Marquardt method.

    Attributes:
        mean: `mean(X, beta)` returns the expected response of each row. `X` has a column for each
            regressor of the formula, in order, and none for an intercept.
        initial: Starting values. A dict also names the parameters; otherwise they are b0, b1, ...
        jacobian: `jacobian(X, beta)` returns the derivatives of the mean, with a column for each
            parameter. By default they are found by central differences.
        n_skipped_columns: Set when the model is bound to a formula, to hide its intercept.
    """

    mean: Callable[[Floats, Floats], Any]
    initial: Sequence[float] | Mapping[str, float]
    jacobian: Callable[[Floats, Floats], Any] | None = None
    n_skipped_columns: int = 0

    title = "nonlinear regression"
    prediction_kinds = ("response", "mean")
    state_type = ErrorVariance

    def __post_init__(self) -> None:
        if not callable(self.mean) or not (self.jacobian is None or callable(self.jacobian)):
            raise OptionError("mean, and jacobian if given, must be functions of (X, beta).")
        try:
            values = self.initial_values
        except (TypeError, ValueError):
            values = np.empty(0)
        if values.ndim != 1 or not values.size or not np.isfinite(values).all():
            raise OptionError(f"initial is {self.initial!r}. Give a finite number per parameter.")

    @property
    def initial_values(self) -> Floats:
        """The starting values, as an array."""
        values = list(self.initial.values()) if isinstance(self.initial, Mapping) else self.initial
        return np.array(values, dtype=np.float64)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the parameters."""
        if isinstance(self.initial, Mapping):
            return tuple(map(str, self.initial))
        return tuple(f"b{j}" for j in range(len(self.initial)))

    def bind(
        self, response: ResponseColumns, regressors: Names, precision_regressors: Names = ()
    ) -> Self:
        if response.form != "single":
            raise FormulaError("Nonlinear regression takes one numeric response, as in 'y ~ x'.")
        return replace(self, n_skipped_columns=int(regressors[:1] == (INTERCEPT,)))

    def means(self, data: ModelData, beta: Floats) -> Floats:
        """Return the expected responses, which are not finite where the mean is undefined."""
        return self._call("mean", data, beta, (len(data),)) + data.offset

    def gradients(self, data: ModelData, beta: Floats) -> Floats:
        """Return the Jacobian of `means`, as (n_rows, n_parameters)."""
        if self.jacobian is not None:
            return self._call("jacobian", data, beta, (len(data), len(beta)))
        # The initial values say how large a parameter is meant to be when its estimate is near 0.
        typical = np.abs(self.initial_values)
        steps = _DIFFERENCE_STEP * np.maximum(np.abs(beta), 1e-3 * np.where(typical, typical, 1))
        gradients = np.empty((len(data), len(beta)))
        with np.errstate(all="ignore"):
            for j, shift in enumerate(np.diag(steps)):
                change = self.means(data, beta + shift) - self.means(data, beta - shift)
                gradients[:, j] = change / (2 * steps[j])
        return gradients

    def estimate(self, data: ModelData, start: Floats | None = None) -> Floats:
        """Return the least-squares estimate from `start`, or failing that from `initial`."""
        if len(data) < len(self.names):
            raise FitError(f"{len(data)} rows cannot estimate {len(self.names)} parameters.")
        if start is not None:
            with suppress(FitError):
                return self._minimise(data, start)
        return self._minimise(data, self.initial_values)

    def fit(self, data: ModelData, start: Fit | None = None) -> Fit:
        beta = self.estimate(data, start.coefficients if start else None)
        residuals = data.y[:, 0] - self.means(data, beta)
        tangent = least_squares(self.gradients(data, beta), residuals, data.weights)
        if tangent.rank < len(beta):
            lost = [self.names[j] for j in np.flatnonzero(~tangent.estimated)]
            raise FitError(
                f"The mean does not depend on {listing(lost)} apart from the other parameters, at "
                f"{self._written(beta)}. Try other initial values, or fewer parameters."
            )
        rss = float(data.weights @ residuals**2)
        return normal_fit(data, self.names, tangent._replace(coefficients=beta), rss)

    def scores(self, data: ModelData, fit: Fit) -> Floats:
        residuals = data.y[:, 0] - self.means(data, fit.coefficients)
        return self.gradients(data, fit.coefficients) * (data.weights * residuals)[:, np.newaxis]

    def information(self, data: ModelData, fit: Fit) -> Floats:
        gradients = self.gradients(data, fit.coefficients)
        return gradients.T * data.weights @ gradients

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        complete = np.flatnonzero(~np.isnan(data.X).any(axis=1))
        means = np.full(len(data), np.nan)
        if len(complete):
            means[complete] = self.means(data.take(complete), fit.coefficients)
        return means

    def log_likelihoods(self, fit: Fit, data: ModelData) -> Floats:
        return ErrorVariance.of(fit).log_likelihoods(data, self.predict(fit, data, "response"))

    def deviance(self, objective: float, size: float) -> float:
        return size * (math.log(2 * math.pi * objective / size) + 1) if objective else -math.inf

    def _minimise(self, data: ModelData, start: Floats) -> Floats:
        from scipy.optimize import leastsq

        roots, y = np.sqrt(data.weights), data.y[:, 0]

        def residuals(beta: Floats) -> Floats:
            values = roots * (self.means(data, beta) - y)
            return np.where(np.abs(values) < _REJECTED, values, _REJECTED)

        def jacobian(beta: Floats) -> Floats:
            return self.gradients(data, beta).T * roots

        with np.errstate(all="ignore"):
            beta, _, outcome, _, status = leastsq(
                residuals,
                start,
                Dfun=jacobian,
                col_deriv=True,
                full_output=True,
                ftol=_TOLERANCE,
                xtol=_TOLERANCE,
                maxfev=_CALLS_PER_PARAMETER * (len(start) + 1),
            )
        finite = np.isfinite(outcome["fjac"]).all() and outcome["fvec"].max() < _REJECTED
        if status == 5 or not finite:
            fault = "did not converge" if finite else "met a mean or derivative that is not finite"
            raise FitError(
                f"The nonlinear fit {fault}, starting from {self._written(start)}. "
                "Give initial values nearer to the data, or check the mean function."
            )
        return beta

    def _call(self, name: str, data: ModelData, beta: Floats, shape: tuple[int, ...]) -> Floats:
        X = data.X[:, self.n_skipped_columns :]
        X.flags.writeable = False
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(getattr(self, name)(X, beta.copy()), dtype=np.float64)
        except ArithmeticError:  # as `math.exp` raises where NumPy gives infinity
            return np.full(shape, np.nan)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise OptionError(
                f"{name}(X, beta) failed for an array X of shape {X.shape} and {len(beta)} "
                f"parameters: {error!r}. X has the regressors as columns, and no intercept."
            ) from error
        if values.shape not in (shape, (*shape, 1)):
            raise OptionError(
                f"{name}(X, beta) returned shape {values.shape} where {shape} is needed. "
                "Take the regressors as X[:, 0], X[:, 1], ..."
            )
        return values.reshape(shape)

    def _written(self, beta: Floats) -> str:
        return ", ".join(f"{n} = {b:.4g}" for n, b in zip(self.names, beta, strict=True))


def mean_from_text(
    text: str, columns: Sequence[str], parameters: Sequence[str]
) -> Callable[[Floats, Floats], Any]:
    """Return the `mean` function that an expression spells out. Nothing in it is run as code."""
    if unknown := [name for name in columns_in(text) if name not in (*columns, *parameters)]:
        raise FormulaError(
            f"The mean uses {listing(unknown)}. Each name must be a column right of the ~, or a "
            "parameter with an initial value."
        )

    def mean(X: Floats, beta: Floats) -> Any:
        values = np.column_stack([X, np.tile(beta, (len(X), 1))])
        return unchecked_value(text, pd.DataFrame(values, columns=[*columns, *parameters]))

    return mean
