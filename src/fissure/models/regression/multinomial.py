"""The multinomial logit model."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from fissure import limits
from fissure.errors import listing
from fissure.models.base import Fit, ModelData, Names, ResponseColumns, State
from fissure.models.descriptions import ClosedForm, Softmax
from fissure.models.numerics import search
from fissure.models.numerics.bounds import Guarantee
from fissure.models.numerics.estimates import Estimates, slope_names
from fissure.models.numerics.matrices import block_diagonal
from fissure.models.numerics.terms import Basis, Terms
from fissure.models.regression import responses
from fissure.models.regression.categorical import CategoricalRegression
from fissure.models.regression.model import Regression
from fissure.runtime.arrays import Array, Bools, Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Classes(State):
    """Which classes the rows of a fit have."""

    present: Floats  # 1 or 0 for each class


@dataclass(frozen=True)
class Multinomial(CategoricalRegression):
    """Regression for unordered classes. The objective is the negative log-likelihood.

    Each class after the first has the log odds against the first, with coefficients named
    "class:term". In a node with two classes or more, any class that is absent has probability 0 and
    no coefficients, and the first class present is the reference.

    Attributes:
        regressors: The names of the design's columns, which the formula sets.
        classes: The classes of the response, which the data set.
    """

    title = "multinomial logistic regression"
    prediction_kinds = ("class", "proba")
    guarantee = Guarantee(nonnegative=True, tilt=2**0.5)  # a tilt is a difference of two predictors
    state_type = Classes
    takes_offset = False

    def bind(
        self, response: ResponseColumns, regressors: Names, precision_regressors: Names = ()
    ) -> Self:
        column = responses.single_column(response, self.title)
        classes = responses.classes_of(response, column)
        n_coefficients = (len(classes) - 1) * len(regressors)
        limits.DESIGN_COLUMNS.check(n_coefficients, "Over its classes, the model")
        return replace(self, regressors=regressors, classes=classes)

    def designs(self, data: ModelData) -> Sequence[Floats]:
        return [data.X] * (len(self.classes) - 1)

    def bases(self, data: ModelData) -> Sequence[Basis]:
        return [*super().bases(data)] * (len(self.classes) - 1)

    def terms(self, data: ModelData, predictors: Floats) -> Terms:
        observed = data.y[:, 0] == np.arange(1, len(self.classes))[:, np.newaxis]
        largest = predictors.max(axis=0, initial=0.0)
        shares = np.exp(predictors - largest)
        total = shares.sum(axis=0) + np.exp(-largest)
        shares /= total
        losses = np.log(total) + (largest - (predictors * observed).sum(axis=0))
        weighted, diagonal = shares * data.weights, np.arange(len(shares))
        curvatures = -weighted[:, np.newaxis] * shares
        curvatures[diagonal, diagonal] += weighted
        return Terms(data.weights * losses, (shares - observed) * data.weights, curvatures)

    def starts(self, data: ModelData) -> Iterator[Sequence[Floats | float]]:
        sizes = responses.class_sizes(data, self.classes)
        logs = np.log(sizes + 0.01 * sizes.sum())
        yield list(logs[1:] - logs[0])

    def fit(self, data: ModelData, start: Fit | None = None) -> Fit:
        present = responses.class_sizes(data, self.classes) > 0
        if start is not None and not np.array_equal(Classes.of(start).present > 0, present):
            start = None
        if present.all() or present.sum() < 2:
            return super().fit(data, start)
        model, recoded = self._among(present, data)
        own, places = model.fit(recoded), self._places(present)
        coefficients, covariance = np.full(len(places), np.nan), np.full((len(places),) * 2, np.nan)
        coefficients[places], covariance[np.ix_(places, places)] = own.coefficients, own.covariance
        absent = itertools.compress(self.classes, ~present)
        note = f"No row has the class {listing(absent)}. The odds are against {model.classes[0]!r}."
        return replace(
            own,
            names=self._names,
            coefficients=coefficients,
            covariance=covariance,
            notes=(*own.notes, note),
            state=Classes(present=present.astype(np.float64)),
        )

    def report(self, data: ModelData, estimates: Estimates) -> Fit:
        state = Classes(present=np.ones(len(self.classes)))
        return estimates.as_fit(self._names, slope_names(self._names), state)

    def scores(self, data: ModelData, fit: Fit) -> Floats:
        return Regression.scores(*self._as_fitted(data, fit))

    def node(self, data: ModelData, fit: Fit) -> search.Node:
        return Regression.node(*self._as_fitted(data, fit))

    def coefficient_map(self, centring: Floats, precision_centring: Floats) -> Floats | None:
        return block_diagonal(*[centring] * (len(self.classes) - 1))

    def closed_form(self, fit: Fit) -> ClosedForm | None:
        width = len(self.regressors)
        slopes = np.nan_to_num(np.append(np.zeros(width), fit.coefficients)).reshape(-1, width)
        return Softmax({at: beta for at, beta in enumerate(slopes) if Classes.of(fit).present[at]})

    def comparable(self, before: Fit, after: Fit) -> tuple[Fit, Fit]:
        """Take the odds in both fits against the first class that both have."""
        shared = Classes.of(before).present * Classes.of(after).present > 0
        if shared[0]:
            return before, after
        base = int(shared.argmax())
        return self._against(before, base, shared), self._against(after, base, shared)

    def _against(self, fit: Fit, base: int, shared: Bools) -> Fit:
        """Return the log odds of the shared classes against one of them, and NaN for the rest."""
        assert fit.covariance is not None
        unit, width = np.eye(len(self.classes)), len(self.regressors)
        contrasts = np.kron((unit - unit[base])[1:, 1:], np.eye(width))
        known = np.where(self._places(shared), 1.0, np.nan)
        aliased = self._places(Classes.of(fit).present > 0) & np.isnan(fit.coefficients)
        known[np.abs(contrasts) @ aliased > 0] = np.nan
        labels = (f"{label} vs {self.classes[base]}" for label in self.classes[1:])
        covariance = contrasts @ np.nan_to_num(fit.covariance) @ contrasts.T
        return replace(
            fit,
            names=tuple(f"{label}:{name}" for label in labels for name in self.regressors),
            coefficients=known * (contrasts @ np.nan_to_num(fit.coefficients)),
            covariance=np.outer(known, known) * covariance,
        )

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        probabilities = np.exp(self._log_probabilities(fit, data))
        return responses.predicted_classes(kind, probabilities, self.classes)

    def costs(self, fit: Fit, data: ModelData, predictors: Floats) -> Floats:
        codes = np.nan_to_num(data.y[:, 0]).astype(np.intp)
        return -data.weights * self._log_probabilities(fit, data)[np.arange(len(data)), codes]

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(f"{label}:{name}" for label in self.classes[1:] for name in self.regressors)

    def _log_probabilities(self, fit: Fit, data: ModelData) -> Floats:
        logits = np.vstack([np.zeros(len(data)), self.predictors(data, fit.coefficients)]).T
        logits[:, Classes.of(fit).present == 0] -= np.inf
        return special.log_softmax(logits, axis=1) if len(data) else logits

    def _places(self, present: Bools) -> Bools:
        """Return which coefficients belong to the model for the classes that are present."""
        return np.repeat((present & (present.cumsum() > 1))[1:], len(self.regressors))

    def _among(self, present: Bools, data: ModelData) -> tuple["Multinomial", ModelData]:
        classes = tuple(itertools.compress(self.classes, present))
        codes = (present.cumsum() - 1.0)[data.y.astype(np.intp)]
        return replace(self, classes=classes), replace(data, y=codes)

    def _as_fitted(self, data: ModelData, fit: Fit) -> tuple["Multinomial", ModelData, Fit]:
        """Return the model, data and coefficients without the classes that a fit lacks."""
        present = Classes.of(fit).present > 0
        if present.all():
            return self, data, fit
        own = replace(fit, coefficients=fit.coefficients[self._places(present)])
        return *self._among(present, data), own
