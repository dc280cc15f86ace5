"""Read a fitted statsmodels result, without importing statsmodels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from fissure.errors import OptionError
from fissure.models.base import Fit, ModelData, State
from fissure.runtime.arrays import Floats

# A model file stores a position in this table, so add to its end only.
_MEAN_FUNCTIONS: tuple[Callable[[Floats], Floats], ...] = (
    np.positive,
    special.expit,
    np.exp,
    special.ndtr,
    np.reciprocal,
    lambda eta: -np.expm1(-np.exp(eta)),
    np.square,
    lambda eta: eta**-0.5,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class MeanFunction(State):
    """The inverse link that gave a result's fitted means."""

    optional: ClassVar = True

    mean_function: Floats  # (1,), a position in `_MEAN_FUNCTIONS`


def is_one(result: Any) -> bool:
    """Whether an object looks like a statsmodels result."""
    return hasattr(result, "params") and hasattr(result, "model")


def objective(result: Any) -> float:
    """Return minus the log-likelihood."""
    try:
        return -float(result.llf)
    except (AttributeError, NotImplementedError):
        raise _unsupported(result, "log-likelihood") from None


def scores(result: Any) -> Floats:
    """Return each row's derivative of the log-likelihood in the parameters."""
    model = result.model
    if hasattr(model, "wexog") and hasattr(result, "wresid") and not hasattr(model, "family"):
        return np.asarray(model.wexog) * np.asarray(result.wresid)[:, np.newaxis] / result.scale
    if hasattr(result, "score_residuals"):  # Cox; NaN marks a row that was never at risk
        return np.nan_to_num(result.score_residuals)
    if not hasattr(model, "score_obs"):
        raise _unsupported(result, "scores by row")
    return model.score_obs(_parameters(result))


def as_fit(result: Any, data: ModelData, regressors: Sequence[str]) -> Fit:
    """Return the result as a `Fit`. It has no names unless the columns of X were its regressors."""
    coefficients, value = _parameters(result), objective(result)
    try:
        covariance = np.array(result.cov_params(), dtype=np.float64)
    except ValueError:  # the Hessian could not be inverted
        covariance = np.full((len(coefficients),) * 2, np.nan)
    has_variance = getattr(result, "scale", 1.0) != 1.0
    return Fit(
        names=_names(result, data, regressors),
        coefficients=coefficients,
        objective=value,
        covariance=covariance,
        log_likelihood=-value,
        n_parameters=len(coefficients) + int(has_variance),
        residual_df=float(result.df_resid) if getattr(result, "use_t", False) else math.inf,
        state=_matching_mean_function(result, data, coefficients),
    )


def mean_function(fit: Fit) -> Callable[[Floats], Floats] | None:
    """Return what turns the linear predictor of a fit from `as_fit` into its mean, if known."""
    positions = fit.state.mean_function if isinstance(fit.state, MeanFunction) else np.empty(0)
    known = positions.size == 1 and positions[0] in range(len(_MEAN_FUNCTIONS))
    return _MEAN_FUNCTIONS[int(positions[0])] if known else None


def _parameters(result: Any) -> Floats:
    return np.array(result.params, dtype=np.float64).ravel(order="F")


def _names(result: Any, data: ModelData, regressors: Sequence[str]) -> tuple[str, ...]:
    exog, width = getattr(result.model, "exog", ()), len(regressors)
    if np.ndim(result.params) != 1:
        return ()
    own = tuple(map(str, result.model.exog_names or ()))
    if np.array_equal(exog, data.X):
        first = getattr(result.model, "k_inflate", 0)  # a zero-inflation part comes first
        inflation = own[:first]
        if first and np.array_equal(result.model.exog_infl, data.X):
            inflation = tuple(f"inflate_{name}" for name in regressors)
        names = (*inflation, *regressors, *own[first + width :])
    elif np.array_equal(exog, data.X[:, 1:]):  # the intercept was dropped, as for Cox
        names = (*regressors[1:], *own[width - 1 :])
    else:
        names = own
    return names if len(set(names)) == len(result.params) else ()


def _matching_mean_function(result: Any, data: ModelData, coefficients: Floats) -> State:
    """Find the function that gives the result's own fitted means, so predicting needs no result."""
    if np.ndim(result.params) != 1 or len(coefficients) < data.X.shape[1]:
        return State()
    eta, means = data.X @ coefficients[: data.X.shape[1]] + data.offset, result.predict()
    if np.shape(means) == eta.shape:
        with np.errstate(all="ignore"):
            for position, function in enumerate(_MEAN_FUNCTIONS):
                if np.allclose(function(eta), means, rtol=1e-9, atol=1e-12 * np.abs(means).max()):
                    return MeanFunction(mean_function=np.array([float(position)]))
    return State()


def _unsupported(result: Any, lacking: str) -> OptionError:
    return OptionError(
        f"statsmodels' {type(result.model).__name__} gives no {lacking}. Make the fitting function "
        "return an object with coefficients, objective and scores instead."
    )
