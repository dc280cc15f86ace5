"""Linear regression by weighted least squares."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fissure.errors import DataError, FitError, FormulaError
from fissure.models.base import (
    TIE_TOLERANCE,
    Choice,
    Fit,
    GroupingSearch,
    ModelData,
    Names,
    NodeModel,
    ResponseColumns,
    State,
    first_best,
)
from fissure.models.descriptions import ClosedForm, InverseLink
from fissure.models.numerics.least_squares import (
    LeastSquares,
    Rows,
    has_intercept,
    least_squares,
    linear_predictor,
)
from fissure.models.regression.linear_scan import cut_objectives, grouping_objectives, level_factors
from fissure.runtime.arrays import Array, Floats, Ints, kernel_floats


@dataclass(frozen=True, kw_only=True, eq=False)
class ErrorVariance(State):
    """The variance of the errors, by maximum likelihood."""

    variance: Floats  # (1,)

    def log_likelihoods(self, data: ModelData, means: Floats) -> Floats:
        """Return each row's weighted normal log-likelihood."""
        variance = max(self.variance[0], np.finfo(float).tiny)
        with np.errstate(over="ignore", invalid="ignore"):
            misfit = data.weights * (data.y[:, 0] - means) ** 2 / variance
        spread = data.multiplicities * math.log(math.tau * variance) - data.log_precisions
        return np.where(data.weights == 0, 0.0, -0.5 * (misfit + spread))


def normal_fit(data: ModelData, names: Names, solution: LeastSquares, rss: float) -> Fit:
    """Return a least-squares fit, with its log-likelihood under normal errors."""
    total, constant = float(data.multiplicities.sum()), 0.0
    if data.weights_are_precisions:
        constant = float(data.log_precisions.sum())
    deviance = total * (math.log(math.tau * rss / total) + 1) if rss / total > 0 else -math.inf
    residual_df = data.size - solution.rank
    return Fit(
        names=names,
        coefficients=solution.coefficients,
        objective=rss,
        covariance=solution.inverse * (rss / residual_df if residual_df > 0 else math.nan),
        log_likelihood=(constant - deviance) / 2,
        n_parameters=solution.rank + 1,
        residual_df=residual_df,
        state=ErrorVariance(variance=np.array([rss / total])),
    )


@dataclass(frozen=True)
class Linear(NodeModel):
    """Linear regression. The objective is the residual sum of squares; the variance is not tested.

    Attributes:
        regressors: The names of the design's columns, which the formula sets.
    """

    regressors: Names = ()

    title = "linear regression"
    prediction_kinds = ("mean",)
    state_type = ErrorVariance
    is_least_squares = True

    def bind(
        self, response: ResponseColumns, regressors: Names, precision_regressors: Names = ()
    ) -> Self:
        if response.form != "single":
            raise FormulaError(
                "Linear regression needs one response left of the ~. For Surv(...) or cbind(...), "
                "choose a model that takes it, such as 'weibull' or 'multivariate_normal'."
            )
        return replace(self, regressors=regressors)

    def encode_response(self, response: ResponseColumns) -> Floats:
        try:
            return super().encode_response(response)
        except DataError as error:
            if response.columns[0].dtype.kind != "O":
                raise
            raise DataError(
                f"{error} For a response with classes, set model to 'logistic' or 'multinomial'."
            ) from None

    def fit(self, data: ModelData, start: Fit | None = None) -> Fit:
        solution = least_squares(*_rows(data))
        rss = 0.0 if solution.exact else solution.rss
        if not math.isfinite(rss):
            raise FitError("The squares of the data overflow. Rescale the largest columns.")
        return normal_fit(data, self.regressors, solution, rss)

    def scores(self, data: ModelData, fit: Fit) -> Floats:
        """Return w·r·x / s². An exact fit has zeros, because its residuals are rounding error."""
        estimated = ~np.isnan(fit.coefficients)
        factors = data.y[:, 0] - self.predict(fit, data, "mean")
        factors *= data.weights
        factors *= max(fit.residual_df, 0.0) / fit.objective if fit.objective else 0.0
        X = data.X if estimated.all() else data.X.compress(estimated, axis=1)
        return np.einsum("ij,i->ij", X, factors)

    def offset_derivatives(self, data: ModelData, fit: Fit) -> tuple[Floats, Floats] | None:
        return data.weights * (data.y[:, 0] - self.predict(fit, data, "mean")), data.weights

    def coefficient_map(self, centring: Floats, precision_centring: Floats) -> Floats | None:
        return centring

    def closed_form(self, fit: Fit) -> ClosedForm | None:
        return InverseLink(fit.coefficients)

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        means = linear_predictor(data.X, fit.coefficients)
        means += data.offset
        return means

    def log_likelihoods(self, fit: Fit, data: ModelData) -> Floats:
        return ErrorVariance.of(fit).log_likelihoods(data, self.predict(fit, data, "mean"))

    def deviance(self, objective: float, size: float) -> float:
        return size * math.log(objective) if objective > 0 else -math.inf

    def best_cut(self, data: ModelData, fit: Fit, order: Ints, cuts: Ints) -> Choice:
        slack = 2 * TIE_TOLERANCE * fit.objective
        return first_best(cut_objectives(_rows(data), order, cuts, slack), fit.objective)

    def grouping_search(
        self, data: ModelData, fit: Fit, codes: Ints, n_levels: int
    ) -> GroupingSearch:
        factors, centred = level_factors(_rows(data), codes, n_levels), has_intercept(data.X)

        return lambda candidates: first_best(
            grouping_objectives(factors, candidates, centred=centred), fit.objective
        )


def _rows(data: ModelData) -> Rows:
    return Rows(kernel_floats(data.X), data.y[:, 0] - data.offset, kernel_floats(data.weights))
