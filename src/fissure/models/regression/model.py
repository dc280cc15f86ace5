"""The base of the node models that are fitted by Newton's method and split by screening."""

import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain
from typing import NamedTuple

import numpy as np

from fissure.errors import FitError
from fissure.models.base import Choice, Fit, GroupingSearch, ModelData, NodeModel
from fissure.models.numerics import search
from fissure.models.numerics.bounds import Local
from fissure.models.numerics.estimates import UNCONVERGED, Estimates
from fissure.models.numerics.least_squares import linear_predictor
from fissure.models.numerics.matrices import block_diagonal, spans
from fissure.models.numerics.newton import Expansion, Minimum, minimise
from fissure.models.numerics.search import Optimum
from fissure.models.numerics.terms import CONSTANT, FIXED, Basis, Terms, chunks
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.threads import Result, thread_map

BARRIERS = 0.03 ** np.arange(1, 8)  # the weights of the barrier in `Regression.softened`
_MOST_KEPT_ROWS = 200_000  # more are whitened afresh in each pass, to save memory


class Screening(NodeModel):
    """A model whose splits are found by the screening search."""

    @abstractmethod
    def node(self, data: ModelData, fit: Fit) -> search.Node:
        """Return a fit's rows, in any order, as the search takes them."""

    def best_cut(self, data: ModelData, fit: Fit, order: Ints, cuts: Ints) -> Choice:
        return search.best_cut(self.node(data.take(order), fit), cuts)

    def grouping_search(
        self, data: ModelData, fit: Fit, codes: Ints, n_levels: int
    ) -> GroupingSearch:
        ordered = data.take(np.argsort(codes.astype(np.uint16), kind="stable"))
        return search.Groupings(self.node(ordered, fit), np.bincount(codes, minlength=n_levels))


class Regression(Screening, search.Screened):
    """A model in which each row's loss depends on a few predictors.

    They are the linear predictor, that of any middle part of the formula, and then `n_constants`
    that are the same in every row, such as a scale. A subclass gives the rows' `terms`, some
    `starts`, and `report`, which turns the estimates into a `Fit`.
    """

    has_local_optima = False  # then a fit's start depends on its rows alone

    @property
    def n_constants(self) -> int:
        """The number of predictors that are one parameter each."""
        return 0

    def informed_constants(self, data: ModelData) -> Iterable[bool]:
        """Return which of them these rows can estimate. The others stay at zero."""
        return ()

    def designs(self, data: ModelData) -> Sequence[Floats]:
        """Return the design of each predictor, as (n_rows, n_columns)."""
        return [*self._linear_designs(data), *np.ones((self.n_constants, len(data), 1))]

    def bases(self, data: ModelData) -> Sequence[Basis]:
        """Return the coordinates of each predictor that these rows can estimate."""
        linear = [Basis.of(X, self.prior_weights(data)) for X in self._linear_designs(data)]
        return linear + [CONSTANT if known else FIXED for known in self.informed_constants(data)]

    def coefficient_map(self, centring: Floats, precision_centring: Floats) -> Floats | None:
        return block_diagonal(centring, precision_centring, np.eye(self.n_constants))

    def prior_weights(self, data: ModelData) -> Floats:
        """Return what each row's loss is multiplied by."""
        return data.weights

    @abstractmethod
    def terms(self, data: ModelData, predictors: Floats) -> Terms:
        """Return the rows' terms. `predictors` is (n_predictors, n_rows), without the offset."""

    def expected_terms(self, data: ModelData, predictors: Floats) -> Terms:
        """Return `terms` with the curvatures that standard errors come from."""
        return self.terms(data, predictors)

    @abstractmethod
    def starts(self, data: ModelData) -> Iterator[Sequence[Floats | float]]:
        """Yield rough values of each predictor, without the offset, the most promising first."""

    @abstractmethod
    def report(self, data: ModelData, estimates: Estimates) -> Fit:
        """Return the fit that users see."""

    def parameters(self, fit: Fit) -> Floats:
        """Return the parameters that Newton's method works on."""
        return np.where(np.isnan(fit.coefficients), 0.0, fit.coefficients)

    @property
    def resolution(self) -> float:
        """The loss for each case below which a fit counts as perfect."""
        return 1e-3

    def support(self, data: ModelData, terms: Terms) -> tuple[Floats, Floats]:
        """Return each row's share of the trust region, and its cases, as `Local` describes them."""
        return data.weights, np.ones(len(data))

    def predictors(self, data: ModelData, parameters: Floats) -> Floats:
        """Return (n_predictors, n_rows), without the offset. NaN parameters count for nothing."""
        designs = self.designs(data)
        places = spans([X.shape[1] for X in designs])
        pairs = zip(designs, places, strict=True)
        return np.array([linear_predictor(X, parameters[place]) for X, place in pairs])

    def fit(self, data: ModelData, start: Fit | None = None) -> Fit:
        loss = _WhitenedLoss(self, data)
        minimum = loss.solve(self._start(start))[1]
        expand = partial(loss.expand, terms=self.expected_terms)
        estimates = Estimates.at(minimum, expand, loss.whitener, loss.largest_change)
        if math.isnan(estimates.loss):
            raise FitError(f"The {self.title} fit overflows. Check the data for extreme values.")
        return self.report(data, estimates)

    def optimise(self, data: ModelData, start: Floats | None) -> Optimum:
        return _WhitenedLoss(self, data).solve(start)[0]

    def softened(self, data: ModelData) -> Iterator[ModelData]:
        """Yield ever closer problems whose optima are not on the edge of the valid means."""
        return iter(())

    def check(self, data: ModelData, optimum: Optimum) -> None:
        """Raise `FitError` if the loss has no lower limit, so that `optimum` means nothing."""

    def local(self, data: ModelData, optimum: Optimum) -> Local:
        terms = self.terms(data, self.predictors(data, optimum.parameters))
        return Local(_whitened(self, data, optimum.bases), terms, *self.support(data, terms))

    def scores(self, data: ModelData, fit: Fit) -> Floats:
        scores = self.parameter_scores(data, self.parameters(fit), ~np.isnan(fit.coefficients))
        if UNCONVERGED in fit.notes:  # the tests would take the remaining slope for instability
            scores -= np.outer(data.weights / data.weights.sum(), scores.sum(axis=0))
        return scores

    def parameter_scores(self, data: ModelData, parameters: Floats, estimated: Bools) -> Floats:
        """Return minus the `reported_slopes` times the `estimated` columns of the designs."""
        scores = np.empty((len(data), np.count_nonzero(estimated)))

        def fill(rows: slice) -> None:
            part = data.take(rows)
            with np.errstate(all="ignore"):
                slopes = self.reported_slopes(part, self.predictors(part, parameters))
            columns = [X.T * -slope for X, slope in zip(self.designs(part), slopes, strict=True)]
            scores[rows] = np.concatenate(columns)[estimated].T

        thread_map(fill, chunks(0, len(data)), brief=True)
        return scores

    def terms_at(self, data: ModelData, parameters: Floats) -> Terms:
        """Return the `expected_terms` at some parameters."""
        with np.errstate(all="ignore"):
            return self.expected_terms(data, self.predictors(data, parameters))

    def offset_derivatives(self, data: ModelData, fit: Fit) -> tuple[Floats, Floats] | None:
        if not self.takes_offset:
            return None
        terms = self.terms_at(data, self.parameters(fit))
        return -terms.slopes[0], np.maximum(terms.curvatures[0, 0], 0.0)

    def log_likelihoods(self, fit: Fit, data: ModelData) -> Floats:
        with np.errstate(all="ignore"):
            predictors = self.predictors(data, self.parameters(fit))
            costs = np.where(data.weights == 0, 0.0, self.costs(fit, data, predictors))
        known = predictors.sum(axis=0) + data.offset + data.y.sum(axis=1)
        return np.where(np.isnan(known), np.nan, -costs)

    def costs(self, fit: Fit, data: ModelData, predictors: Floats) -> Floats:
        """Return each row's weighted negative log-likelihood."""
        return self.terms(data, predictors).losses

    def reported_slopes(self, data: ModelData, predictors: Floats) -> Floats:
        """Return the slopes of the loss in the predictors that the coefficients stand for."""
        return self.terms(data, predictors).slopes

    def node(self, data: ModelData, fit: Fit) -> search.Node:
        return search.Node(self, data, self.optimise(data, self._start(fit)), fit.objective)

    def _linear_designs(self, data: ModelData) -> list[Floats]:
        if not self.takes_precision_part or data.X_precision is None:
            return [data.X]
        return [data.X, data.X_precision]

    def _start(self, fit: Fit | None) -> Floats | None:
        return self.parameters(fit) if fit is not None and fit.is_finite else None


class _Part(NamedTuple):
    """A chunk of rows."""

    rows: slice
    data: ModelData
    designs: list[Floats]  # whitened


class _WhitenedLoss:
    """Some rows in whitened coordinates, where the Hessian is well conditioned."""

    def __init__(self, model: Regression, data: ModelData) -> None:
        self._model, self._data, self._bases = model, data, model.bases(data)
        self._places = spans([basis.rank for basis in self._bases])
        self.whitener = block_diagonal(*(basis.whitener for basis in self._bases))
        self._kept: list[_Part] = []
        if len(data) <= _MOST_KEPT_ROWS:
            self._kept = self._over_parts(lambda part: part)
        self._mass = float(model.prior_weights(data).sum())
        if not self._mass > 0:
            raise FitError("The rows hold no trials, so there is nothing to fit.")

    def solve(self, start: Floats | None) -> tuple[Optimum, Minimum]:
        """Return the optimum, and the same in whitened coordinates."""
        minimum = minimise(self.expand, self._starts(start), self._model.resolution * self._mass)
        if not minimum.converged:
            minimum = self._along_edge(minimum)
        optimum = Optimum(self.whitener @ minimum.point, minimum.loss, self._bases)
        self._model.check(self._data, optimum)
        return optimum, minimum

    def expand(
        self, point: Floats, terms: Callable[[ModelData, Floats], Terms] | None = None
    ) -> Expansion:
        """Return the loss and its derivatives, by default from the model's own `terms`."""
        parts = self._over_parts(partial(self._expand_part, point, terms or self._model.terms))
        return reduce(lambda a, b: Expansion(*map(operator.add, a, b)), parts)

    def _expand_part(
        self, point: Floats, terms: Callable[[ModelData, Floats], Terms], part: _Part
    ) -> Expansion:
        _, data, designs = part
        gradient, hessian = np.empty(len(point)), np.empty((len(point), len(point)))
        with np.errstate(all="ignore"):  # which a thread does not inherit
            losses, slopes, curvatures = terms(data, self._predictors(designs, point))
            for a, (Z, place) in enumerate(zip(designs, self._places, strict=True)):
                gradient[place] = np.dot(Z, slopes[a])  # `@` holds the GIL if its result is small
                for b, other in enumerate(self._places[: a + 1]):
                    hessian[place, other] = np.dot(Z, (designs[b] * curvatures[a, b]).T)
                    if b < a:
                        hessian[other, place] = hessian[place, other].T
            return Expansion(float(losses.sum()), gradient, hessian)

    def largest_change(self, step: Floats) -> float:
        """Return the most that a step changes any predictor."""
        changes = self._over_parts(lambda part: np.abs(self._predictors(part.designs, step)).max())
        return max(changes)

    def _along_edge(self, stalled: Minimum) -> Minimum:
        """Follow softened problems to an optimum on an edge, where Newton's method stalls."""
        best, inner = stalled, None
        for data in self._model.softened(self._data):
            problem = _WhitenedLoss(self._model, data)
            starts = chain([] if inner is None else [inner], problem._starts(None))
            inner = minimise(problem.expand, starts, self._model.resolution * self._mass).point
            if (loss := self.expand(inner).loss) < best.loss:  # a last step may cross the edge
                best = Minimum(inner, loss, converged=False)
        return best

    def _over_parts(self, function: Callable[[_Part], Result]) -> list[Result]:
        if self._kept:
            return thread_map(function, self._kept, brief=True)

        def afresh(rows: slice) -> Result:
            data = self._data.take(rows)
            return function(_Part(rows, data, _whitened(self._model, data, self._bases)))

        return thread_map(afresh, chunks(0, len(self._data)), brief=True)

    def _predictors(self, designs: Sequence[Floats], point: Floats) -> Floats:
        return np.array([point[at] @ Z for Z, at in zip(designs, self._places, strict=True)])

    def _starts(self, start: Floats | None) -> Iterator[Floats]:
        if start is not None and not self._model.has_local_optima:
            yield self._nearest(lambda part: self._model.predictors(part.data, start))
        for rough in self._model.starts(self._data):
            whole = [np.broadcast_to(values, len(self._data)) for values in rough]
            yield self._nearest(partial(_rows_of, whole))

    def _nearest(self, predictors: Callable[[_Part], Floats]) -> Floats:
        """Return the point closest to some predictors, by least squares."""

        def products(part: _Part) -> Floats:
            with np.errstate(all="ignore"):
                weighted = predictors(part) * self._model.prior_weights(part.data)
                pairs = zip(part.designs, weighted, strict=True)
                return np.concatenate([np.dot(Z, row) for Z, row in pairs])

        return reduce(operator.add, self._over_parts(products)) / self._mass


def _rows_of(predictors: Sequence[Floats], part: _Part) -> Floats:
    return np.array([values[part.rows] for values in predictors])


def _whitened(model: Regression, data: ModelData, bases: Sequence[Basis]) -> list[Floats]:
    designs = model.designs(data)
    if all(basis is bases[0] for basis in bases) and all(X is designs[0] for X in designs):
        return [bases[0].whiten(designs[0])] * len(bases)
    return [basis.whiten(X) for basis, X in zip(bases, designs, strict=True)]
