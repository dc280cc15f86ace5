"""A node model made from the user's own fitting function."""

import math
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fissure.data.encoding import infer_type, learn_column
from fissure.data.types import Label, Nominal, Numeric
from fissure.errors import DataError, FitError, OptionError
from fissure.models.adapters import statsmodels_results
from fissure.models.base import Fit, ModelData, Names, NodeModel, ResponseColumns
from fissure.models.numerics.least_squares import linear_predictor
from fissure.runtime.arrays import Array, Floats

_WARNING_FILTERS = threading.RLock()  # they are global, so only one thread may swap them


@dataclass(frozen=True, init=False)
class Custom(NodeModel):
    """Any model that a function can fit.

    Args:
        fit: `fit(y, X, weights, offset, start)` gets NumPy arrays. `y` is flat unless the formula
            has several responses, and a text response is coded 0, 1, ... in the order of its
            levels. `X` includes the intercept. `start` is None or the coefficients of similar rows.
            It returns a fitted statsmodels result, or an object or dict with `coefficients`,
            `objective` (to be minimised, on the scale of minus a log-likelihood) and `scores` (a
            row for each row, a column for each coefficient, weights included). `scores` is read
            only for a node's own fit, so it may be a lazy property or a function. `names`,
            `covariance` and `log_likelihood` are optional.
        predict: `predict(coefficients, X, offset)` returns a prediction for each row. Most
            statsmodels regressions need none.
    """

    function: Callable[..., Any]
    predictor: Callable[[Floats, Floats, Floats], Array] | None
    regressors: Names
    levels: tuple[Label, ...]  # of a response that is not numeric

    title = "custom"
    prediction_kinds = ("mean",)
    runs_in_threads = False
    state_type = statsmodels_results.MeanFunction

    def __init__(
        self,
        fit: Callable[..., Any],
        predict: Callable[[Floats, Floats, Floats], Array] | None = None,
        *,
        regressors: Names = (),
        levels: tuple[Label, ...] = (),
    ) -> None:
        if not callable(fit) or not (predict is None or callable(predict)):
            raise OptionError("Custom takes functions: fit(y, X, weights, offset, start), predict.")
        values = {"function": fit, "predictor": predict, "regressors": regressors, "levels": levels}
        for name, value in values.items():
            object.__setattr__(self, name, value)

    @property
    def foreign_fitter(self) -> Callable[[ModelData, Fit], Any]:
        return self.result

    def bind(
        self, response: ResponseColumns, regressors: Names, precision_regressors: Names = ()
    ) -> Self:
        column, levels = response.columns[0], tuple[Label, ...]()
        kind = response.types.get(str(column.name)) or infer_type(column)
        if response.form == "single" and not isinstance(kind, Numeric):
            levels = learn_column(column, kind).variable.levels
        return type(self)(self.function, self.predictor, regressors=regressors, levels=levels)

    def encode_response(self, response: ResponseColumns) -> Floats:
        if not self.levels:
            return super().encode_response(response)
        codes = learn_column(response.columns[0], Nominal(self.levels)).values
        return np.where(codes < 0, np.nan, codes)[:, np.newaxis]

    def result(self, data: ModelData, start: Fit | None = None) -> Any:
        """Return whatever the user's function does. It gets copies, which it is free to change."""
        y = data.y[:, 0] if data.y.shape[1] == 1 else data.y
        arrays = (array.copy() for array in (y, data.X, data.weights, data.offset))
        return self.function(*arrays, None if start is None else np.nan_to_num(start.coefficients))

    def fit(self, data: ModelData, start: Fit | None = None) -> Fit:
        with _users_code() as caught:
            result = self.result(data, start)
            if statsmodels_results.is_one(result):
                fit = statsmodels_results.as_fit(result, data, self.regressors)
            else:
                fit = _as_fit(result)
        names = fit.names or _default_names(self.regressors, len(fit.coefficients))
        _check_fit(fit, names)
        notes = dict.fromkeys(f"The fitting function warned: {note.message}" for note in caught)
        return replace(fit, names=names, objective=_finite(fit.objective), notes=tuple(notes))

    def scores(self, data: ModelData, fit: Fit) -> Floats:
        with _users_code():
            result = self.result(data, fit)
            if statsmodels_results.is_one(result):
                returned = statsmodels_results.scores(result)
            else:
                returned = _required(result, "scores")
            scores = np.array(returned() if callable(returned) else returned, dtype=np.float64)
        scores = scores.reshape(-1, 1) if scores.ndim < 2 else scores
        estimated = ~np.isnan(fit.coefficients)
        if scores.shape == (len(data), len(estimated)):
            scores = scores[:, estimated]
        elif scores.shape != (len(data), np.count_nonzero(estimated)):
            raise OptionError(
                f"The fitting function returned scores of shape {scores.shape}. They need a row "
                f"for each row and a column for each coefficient: {(len(data), len(estimated))}."
            )
        # A penalty or a loose convergence leaves a mean, which a test would take for a change.
        with np.errstate(invalid="ignore"):
            return scores - np.outer(data.weights / data.weights.sum(), scores.sum(axis=0))

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        if self.predictor is not None:
            return np.asarray(self.predictor(fit.coefficients.copy(), data.X, data.offset))
        mean = statsmodels_results.mean_function(fit)
        if mean is None:
            raise OptionError(
                "This custom model does not say how to predict. Pass function= to predict, or give "
                "Custom(fit, predict=...) when growing or loading the tree."
            )
        return mean(linear_predictor(data.X, fit.coefficients[: data.X.shape[1]]) + data.offset)

    def _objective(self, data: ModelData, start: Fit) -> float:
        with _users_code():
            result = self.result(data, start)
            if statsmodels_results.is_one(result):
                return _finite(statsmodels_results.objective(result))
            return _finite(float(_required(result, "objective")))


@contextmanager
def _users_code() -> Iterator[list[warnings.WarningMessage]]:
    """Collect the warnings of the user's code, and turn its errors into `FitError`."""
    with _WARNING_FILTERS, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield caught
        except (OptionError, DataError, FitError, MemoryError):
            raise
        except Exception as error:
            raise FitError(
                f"The fitting function raised {type(error).__name__}: {error}. It is called as "
                "fit(y, X, weights, offset, start)."
            ) from error


def _as_fit(result: Any) -> Fit:
    coefficients, names = _required(result, "coefficients"), _optional(result, "names")
    if isinstance(coefficients, Mapping | pd.Series):
        names, coefficients = zip(*coefficients.items(), strict=True)
    covariance = _optional(result, "covariance")
    log_likelihood = _optional(result, "log_likelihood")
    return Fit(
        names=() if names is None else tuple(map(str, names)),
        coefficients=np.array(coefficients, dtype=np.float64).ravel(),
        objective=float(_required(result, "objective")),
        covariance=None if covariance is None else np.array(covariance, np.float64, ndmin=2),
        log_likelihood=None if log_likelihood is None else float(log_likelihood),
    )


def _optional(result: Any, name: str) -> Any:
    return result.get(name) if isinstance(result, Mapping) else getattr(result, name, None)


def _required(result: Any, name: str) -> Any:
    if (value := _optional(result, name)) is None:
        raise OptionError(
            f"The fitting function returned a {type(result).__name__} with no {name!r}. Return a "
            "fitted statsmodels result, or an object with coefficients, objective and scores."
        )
    return value


def _finite(objective: float) -> float:
    if not math.isfinite(objective):
        raise FitError(f"The fitting function gave the objective {objective}. It must be finite.")
    return objective


def _default_names(regressors: Sequence[str], n_coefficients: int) -> tuple[str, ...]:
    if n_coefficients == len(regressors):
        return tuple(regressors)
    return tuple(f"theta{number + 1}" for number in range(n_coefficients))


def _check_fit(fit: Fit, names: Sequence[str]) -> None:
    size = len(fit.coefficients)
    if len(set(names)) != size or len(names) != size:
        raise OptionError(f"The fitting function must give {size} different names, or none.")
    if fit.covariance is not None and fit.covariance.shape != (size, size):
        raise OptionError(f"The fitting function must give a {size} by {size} covariance, or none.")
