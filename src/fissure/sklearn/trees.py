"""The estimators for FIRM trees and model trees."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import validation
from sklearn.utils.multiclass import check_classification_targets

import fissure
from fissure.api.trees.tree import Tree
from fissure.data.types import Nominal, Numeric, Types, as_label
from fissure.errors import DataError
from fissure.inference.weights import WeightSummary
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.sklearn.base import Estimator, checked_weights, formula_part
from fissure.tree.records import ModelTreeRecord


class _TreeEstimator(Estimator):
    def _grow(self, response: str, frame: pd.DataFrame, **options: Any) -> Tree:
        raise NotImplementedError

    def _fit(self, X: Any, y: Array, kind: Any, targets: Floats, sample_weight: Any) -> Self:
        """Grow the tree. `targets` holds, for each row, the numbers that a prediction estimates."""
        frame, weights = self._table(X, fitting=True), None
        response = self._add(frame, "y", y)
        if sample_weight is not None:
            weights = self._add(frame, "weight", checked_weights(sample_weight, y))
        options = {"types": {**(self.types or {}), response: kind}, "weights": weights}
        shares = np.ones(len(frame)) if weights is None else frame[weights].to_numpy(np.float64)
        if weights is not None and "weight_type" not in (self.options or {}):
            has_fraction = WeightSummary.of(shares).has_fraction
            options["weight_type"] = "sampling" if has_fraction else "frequency"
        self.tree_ = self._grow(response, frame, **options)
        sums = pd.DataFrame(np.column_stack([targets * shares[:, np.newaxis], shares]))
        sums = sums.groupby(self.tree_.apply(frame, unseen="largest")).sum()
        self._leaf_means = sums.iloc[:, :-1].div(sums.iloc[:, -1], axis=0)
        return self

    def _estimates(self, X: Any, kind: str, columns: Sequence[int]) -> Floats:
        """Predict, with its leaf's mean response for a row that lacks a regressor."""
        frame = self._table(X)
        estimates = np.zeros((len(frame), self._leaf_means.shape[1]))
        estimates[:, columns] = self.tree_.predict(frame, kind=kind).reshape(
            len(frame), len(columns)
        )
        if (incomplete := np.isnan(estimates).any(axis=1)).any():
            estimates[incomplete] = self._leaf_means.loc[self.tree_.apply(frame[incomplete])]
        return estimates

    def apply(self, X: Any) -> Ints:
        """Return the id of the node where each row stops."""
        frame = self._table(X)
        return self.tree_.apply(frame)

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of what the splits gain in fit. See `Tree.importance`."""
        validation.check_is_fitted(self)
        shares = self.tree_.importance().set_index("variable")["importance"]
        return shares.reindex(self._names, fill_value=0.0).to_numpy()


class _Regressor(RegressorMixin, _TreeEstimator):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree. Whole weights are frequencies, and others are sampling weights."""
        y = validation.validate_data(self, y=y, y_numeric=True)
        return self._fit(X, y, Numeric(), y[:, np.newaxis], sample_weight)

    def predict(self, X: Any) -> Floats:
        """Return each row's expected response."""
        return self._estimates(X, "mean", [0])[:, 0]


class _Classifier(ClassifierMixin, _TreeEstimator):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree. Whole weights are frequencies, and others are sampling weights."""
        y = validation.validate_data(self, y=y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        counted = codes
        if sample_weight is not None:
            counted = codes[checked_weights(sample_weight, y) > 0]
        if len(np.unique(counted)) < 2:
            raise DataError("y has only one class, so there is nothing to classify.")
        indicators = np.equal.outer(codes, np.arange(len(self.classes_)))
        return self._fit(X, y, Nominal(list(self.classes_)), indicators, sample_weight)

    def predict_proba(self, X: Any) -> Floats:
        """Return each row's class probabilities, with columns as in `classes_`."""
        validation.check_is_fitted(self)
        return self._estimates(X, "proba", self._positions(self.tree_.classes or ()))

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class or, under FIRM's `costs`, its cheapest."""
        validation.check_is_fitted(self)
        if isinstance(self.tree_.record, ModelTreeRecord):
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        codes, labels = pd.factorize(self.tree_.predict(self._table(X)))
        return self.classes_[self._positions(labels)][codes]

    def _positions(self, labels: Iterable[Any]) -> list[int]:
        return list(map([as_label(label) for label in self.classes_].index, labels))


@dataclass(repr=False, eq=False, kw_only=True)
class _Firm(_TreeEstimator):
    rules: str = "calibrated"
    alpha_split: float | None = None
    alpha_merge: float | None = None
    max_depth: int | None = None
    max_leaves: int | None = None
    min_effect: float | None = None
    min_node_size: int | None = None
    min_child_size: int | None = None
    max_children: int | None = None
    n_bins: int | None = None
    types: Types | None = None
    options: Mapping[str, Any] | None = None
    seed: int = 0
    n_threads: int | None = None

    def _grow(self, response: str, frame: pd.DataFrame, **options: Any) -> Tree:
        return fissure.firm_tree(f"{response} ~ .", frame, **self._options() | options)


@dataclass(repr=False, eq=False)
class _ModelTree(_TreeEstimator):
    regressors: str | Sequence[str] = ()
    partition: str | Sequence[str] = "."
    _: KW_ONLY
    model: Any = None
    rules: str = "calibrated"
    alpha: float | None = None
    max_depth: int | None = None
    max_leaves: int | None = None
    min_effect: float | None = None
    min_child_size: int | None = None
    prune: str | None = None
    types: Types | None = None
    options: Mapping[str, Any] | None = None
    seed: int = 0
    n_threads: int | None = None

    def _grow(self, response: str, frame: pd.DataFrame, **options: Any) -> Tree:
        regressors, partition = formula_part(self.regressors), formula_part(self.partition)
        n_classes = len(getattr(self, "classes_", ()))
        usual = {0: "linear", 2: "logistic"}.get(n_classes, "multinomial")
        options = {"model": usual} | self._options("regressors", "partition") | options
        return fissure.model_tree(f"{response} ~ {regressors or 1} | {partition}", frame, **options)


class FirmClassifier(_Firm, _Classifier):
    """A FIRM tree for classes.

    The parameters are those of `firm_tree`, where None leaves the choice to `rules`. `options`
    holds any others.

    Attributes:
        tree_: The fitted `FirmTree`, which prints, plots and exports.
    """


class FirmRegressor(_Firm, _Regressor):
    """A FIRM tree for a numeric response. It has the parameters of `FirmClassifier`."""


class ModelTreeClassifier(_ModelTree, _Classifier):
    """A tree with a logistic or multinomial regression in each leaf.

    The parameters not listed are those of `model_tree`, where None leaves the choice to `rules`.
    A row that lacks a regressor is left out of the fit, and predicted by its leaf's mean response.

    Args:
        regressors: A list of columns, or the regressors as a formula writes them. By default there
            is only an intercept.
        partition: The columns to split on, in either form. By default, all but the regressors.
        options: Any other options of `model_tree`.

    Attributes:
        tree_: The fitted `ModelTree`, which prints, plots and exports.
    """


class ModelTreeRegressor(_ModelTree, _Regressor):
    """A tree with a regression, by default linear, in each leaf. See `ModelTreeClassifier`."""
