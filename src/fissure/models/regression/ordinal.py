"""The proportional odds model for ordered classes (McCullagh, 1980)."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from fissure.data.design import INTERCEPT
from fissure.errors import FormulaError
from fissure.models.base import Fit, ModelData, Names, ResponseColumns
from fissure.models.descriptions import ClosedForm, CumulativeLogit
from fissure.models.numerics.bounds import Guarantee
from fissure.models.numerics.estimates import Estimates
from fissure.models.numerics.matrices import block_diagonal
from fissure.models.numerics.terms import Terms, softplus
from fissure.models.regression import responses
from fissure.models.regression.categorical import CategoricalRegression
from fissure.runtime.arrays import Array, Floats


@dataclass(frozen=True)
class ProportionalOdds(CategoricalRegression):
    """Regression for ordered classes: logit P(Y ≤ k) = ζₖ − x′β, as in R's `polr`.

    The slopes come first, and then the thresholds ζ, named "low|high". In a node that lacks a
    middle class, the threshold above it is missing; for a first or last class it is infinite.

    Attributes:
        regressors: The names of the design's columns, which the formula sets.
        classes: The classes of the response from low to high, which the data set.
    """

    title = "proportional odds regression"
    prediction_kinds = ("class", "proba", "link")
    guarantee = Guarantee(nonnegative=True)

    def bind(
        self, response: ResponseColumns, regressors: Names, precision_regressors: Names = ()
    ) -> Self:
        column = responses.single_column(response, self.title)
        if regressors[:1] != (INTERCEPT,):
            raise FormulaError(
                "The thresholds of an ordinal model are its intercepts, and cannot be left out. "
                "Take the 0 or -1 out of the formula."
            )
        classes = responses.ordered_classes(response, column)
        return replace(self, regressors=regressors, classes=classes)

    @property
    def n_constants(self) -> int:
        """The predictors are x′β less the first threshold, and each middle class's width."""
        return len(self.classes) - 2

    def informed_constants(self, data: ModelData) -> Iterable[bool]:
        """A middle class with no rows has no width."""
        return responses.class_sizes(data, self.classes)[1:-1] > 0

    def parameters(self, fit: Fit) -> Floats:
        slopes, thresholds = self._parts(fit)
        return np.concatenate([-thresholds[:1], slopes, np.diff(thresholds)])

    def terms(self, data: ModelData, predictors: Floats) -> Terms:
        """Between the logits l and u, a class has the probability F(u)·F(−l)·(1 − exp(l − u))."""
        codes, eta = np.nan_to_num(data.y[:, 0]).astype(np.intp), predictors[0] + data.offset
        widths = np.array([np.inf, *predictors[1:, :1].sum(axis=1), np.inf])
        cuts = np.array([-np.inf, 0.0, *widths[1:-1].cumsum(), np.inf])
        lower_cost, below, not_below = softplus(cuts.take(codes) - eta)
        upper_cost, above, not_above = softplus(eta - cuts.take(codes + 1))
        odds, weights = 1 / np.expm1(widths), data.weights
        losses = lower_cost + upper_cost + np.log1p(odds).take(codes)
        below, above = below * weights, above * weights
        # Predictor k moves the upper logit of the classes from k, and the lower of those after k.
        places = np.arange(len(predictors))
        in_upper, in_lower = places[:, np.newaxis] <= codes, places[:, np.newaxis] < codes
        slopes = in_lower * below - in_upper * above
        shared = in_lower * (below * not_below) + in_upper * (above * not_above)
        curvatures = shared[np.maximum.outer(places, places)]
        for part in (slopes[0], curvatures[0], curvatures[:, 0]):
            part *= -1
        for width in places[1:]:
            rows = np.flatnonzero(codes == width)
            pull = weights[rows] * odds[width]
            slopes[width, rows] -= pull
            curvatures[width, width, rows] += pull * (1 + odds[width])
        return Terms(losses * weights, slopes, curvatures)

    def support(self, data: ModelData, terms: Terms) -> tuple[Floats, Floats]:
        deviance = 2 * terms.losses
        return np.minimum(deviance, data.weights), np.minimum(deviance / data.weights, 1.0)

    def starts(self, data: ModelData) -> Iterator[Sequence[Floats | float]]:
        sizes = responses.class_sizes(data, self.classes)
        sizes[[0, -1]] += 0.001 * sizes.sum()
        thresholds = special.logit(sizes.cumsum()[:-1] / sizes.sum())
        yield [-thresholds[0] - data.offset, *np.diff(thresholds)]

    def report(self, data: ModelData, estimates: Estimates) -> Fit:
        width, size = len(self.regressors), len(estimates.parameters)
        order = np.r_[1:width, 0, width:size]
        sums = np.tri(len(self.classes) - 1)
        sums[:, 0] = -1.0
        jacobian = block_diagonal(np.eye(width - 1), sums)[:, np.argsort(order)]
        estimates = estimates.mapped(jacobian.dot, jacobian)
        thresholds = (f"{low}|{high}" for low, high in itertools.pairwise(self.classes))
        names = (*self.regressors[1:], *thresholds)
        return estimates._replace(estimated=estimates.estimated[order]).as_fit(names, effects=names)

    def scores(self, data: ModelData, fit: Fit) -> Floats:
        estimated, n_slopes = ~np.isnan(fit.coefficients), len(self.regressors) - 1
        free = np.r_[True, estimated[:n_slopes], estimated[n_slopes + 1 :]]
        scores = self.parameter_scores(data, self.parameters(fit), free)
        split = 1 + np.count_nonzero(estimated[:n_slopes])
        # A threshold widens the class below it, and narrows the class above.
        widths = np.column_stack([-scores[:, 0], scores[:, split:]])
        return np.column_stack([scores[:, 1:split], -np.diff(widths, axis=1, append=0.0)])

    def coefficient_map(self, centring: Floats, precision_centring: Floats) -> Floats | None:
        n_slopes = len(centring) - 1
        matrix = block_diagonal(centring[1:, 1:], np.eye(len(self.classes) - 1))
        matrix[n_slopes:, :n_slopes] = -centring[0, 1:]
        return matrix

    def closed_form(self, fit: Fit) -> ClosedForm | None:
        slopes, thresholds = self._parts(fit)
        return CumulativeLogit(np.append(0.0, slopes), thresholds)

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        slopes, thresholds = self._parts(fit)
        eta = data.X[:, 1:] @ slopes + data.offset
        if kind == "link":
            return eta
        cuts = np.r_[-np.inf, thresholds, np.inf]
        logits = cuts - eta[:, np.newaxis]
        shares = special.expit(logits[:, 1:]) * special.expit(-logits[:, :-1])
        shares *= -np.expm1(-np.diff(cuts))
        return responses.predicted_classes(kind, shares, self.classes)

    def _parts(self, fit: Fit) -> tuple[Floats, Floats]:
        """Return the slopes, and the thresholds, of which a missing one equals that before it."""
        slopes, thresholds = np.split(fit.coefficients, [len(self.regressors) - 1])
        return np.nan_to_num(slopes), np.fmax.accumulate(thresholds)
