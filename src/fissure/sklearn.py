"""scikit-learn estimators. Each wraps one entry point, and takes text and missing values as is."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

import fissure
from fissure.api.trees.tree import Tree
from fissure.data.encoding import learn_column
from fissure.data.expression import quote
from fissure.data.table import as_frame
from fissure.data.types import Nominal, Numeric, Types, as_label
from fissure.errors import DataError
from fissure.models.base import symmetric_inverse
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.tree.records import ModelTreeRecord

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin, RegressorMixin
    from sklearn.utils import validation
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
except ModuleNotFoundError as error:
    raise ImportError("These estimators need scikit-learn. Install fissure[sklearn].") from error

__all__ = [
    "FirmClassifier",
    "FirmRegressor",
    "ForwardSearchOutliers",
    "ModelTreeClassifier",
    "ModelTreeRegressor",
]


def _weights(sample_weight: Any, y: Array) -> Floats:
    weights = validation.column_or_1d(sample_weight, dtype=np.float64)
    validation.check_consistent_length(weights, y)
    if not weights.any():
        raise DataError("Every sample weight is zero. Give some rows a positive weight.")
    return weights


class _Estimator(BaseEstimator):
    """Turns X into a table. An array's columns are called x0, x1 and so on."""

    def _table(self, X: Any, *, fitting: bool = False) -> pd.DataFrame:
        if not fitting:
            validation.check_is_fitted(self)
        if hasattr(X, "columns"):
            X = as_frame(X)
        else:
            X = np.array(X, dtype=object) if isinstance(X, list) else X
            X = validation.check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
        validation.validate_data(self, X, reset=fitting, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{at}" for at in range(X.shape[1])])
        return pd.DataFrame(X).set_axis(list(names), axis=1).infer_objects()

    def _add(self, frame: pd.DataFrame, name: str, values: Any) -> str:
        """Add a column under a name that is free, and return that name."""
        values = validation.column_or_1d(values, warn=True)
        validation.check_consistent_length(frame, values)
        while name in frame.columns:
            name += "_"
        frame[name] = values
        return name

    def _options(self, *not_options: str) -> dict[str, Any]:
        given = self.get_params(deep=False)
        further = given.pop("options") or {}
        chosen = {k: v for k, v in given.items() if v is not None and k not in not_options}
        return {**further, **chosen}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class _TreeEstimator(_Estimator):
    def _grow(self, response: str, frame: pd.DataFrame, **options: Any) -> Tree:
        raise NotImplementedError

    def _fit(self, X: Any, y: Array, kind: Any, targets: Floats, sample_weight: Any) -> Self:
        """Grow the tree. `targets` holds, for each row, the numbers that a prediction estimates."""
        frame, weights = self._table(X, fitting=True), None
        response = self._add(frame, "y", y)
        if sample_weight is not None:
            weights = self._add(frame, "weight", _weights(sample_weight, y))
        types = {**(self.types or {}), response: kind}
        self.tree_ = self._grow(response, frame, types=types, weights=weights)
        shares = np.ones(len(frame)) if weights is None else frame[weights].to_numpy(np.float64)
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
        names = getattr(self, "feature_names_in_", [f"x{at}" for at in range(self.n_features_in_)])
        shares = self.tree_.importance().set_index("variable")["importance"]
        return shares.reindex(names, fill_value=0.0).to_numpy()


class _Regressor(RegressorMixin, _TreeEstimator):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree. `sample_weight` holds frequencies: a row counts as that many cases."""
        y = validation.validate_data(self, y=y, y_numeric=True)
        return self._fit(X, y, Numeric(), y[:, np.newaxis], sample_weight)

    def predict(self, X: Any) -> Floats:
        """Return each row's expected response."""
        return self._estimates(X, "mean", [0])[:, 0]


class _Classifier(ClassifierMixin, _TreeEstimator):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree. `sample_weight` holds frequencies: a row counts as that many cases."""
        y = validation.validate_data(self, y=y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        counted = codes
        if sample_weight is not None:
            counted = codes[_weights(sample_weight, y) > 0]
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
    min_child_size: int | None = None
    prune: str | None = None
    types: Types | None = None
    options: Mapping[str, Any] | None = None
    seed: int = 0
    n_threads: int | None = None

    def _grow(self, response: str, frame: pd.DataFrame, **options: Any) -> Tree:
        regressors, partition = (
            part if isinstance(part, str) else " + ".join(quote(str(name)) for name in part)
            for part in (self.regressors, self.partition)
        )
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


@dataclass(repr=False, eq=False, kw_only=True)
class ForwardSearchOutliers(OutlierMixin, _Estimator):
    """Outliers by the forward search: from the regression of y on X or, without y, among X's rows.

    Outliers are labelled -1 and other rows 1. A row with a missing value is not judged, and gets 1.
    Only a search without y can go on to `predict` for new rows. `options` holds any options of
    `forward_search`, such as its `model`.

    Attributes:
        search_: The `Search`, which prints and plots.
        labels_: The verdict on each training row.
        offset_: The score below which `predict` calls a row an outlier. It lies between the clean
            rows and the outliers, as near as it can to a Bonferroni bound at 1% for the sample.
    """

    rules: str = "calibrated"
    options: Mapping[str, Any] | None = None
    seed: int = 0
    n_threads: int | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Run the search."""
        frame = self._table(X, fitting=True)
        if len(frame) == 1:
            raise DataError("X has 1 sample. A search needs more rows than columns.")
        self._is_regression = y is not None
        formula = f"{self._add(frame, 'y', y)} ~ ." if self._is_regression else "~ ."
        self.search_ = fissure.forward_search(formula, frame, **self._options())
        self.labels_ = np.ones(len(frame), dtype=np.int64)
        self.labels_[self.search_.outliers] = -1
        if not self._is_regression:
            self._learn_boundary(frame)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Ints:
        """Run the search, and return its verdict on each row."""
        return self.fit(X, y).labels_

    def _judges_new_rows(self) -> bool:
        if getattr(self, "_is_regression", False):
            raise AttributeError("An outlier from a regression needs its y. Use fit_predict(X, y).")
        return True

    @available_if(_judges_new_rows)
    def score_samples(self, X: Any) -> Floats:
        """Return minus each row's Mahalanobis distance from the clean training rows."""
        frame = self._table(X)
        return -self._distances(self._numbers(frame))

    @available_if(_judges_new_rows)
    def decision_function(self, X: Any) -> Floats:
        """Return `score_samples` less `offset_`, which is negative for an outlier."""
        return self.score_samples(X) - self.offset_

    @available_if(_judges_new_rows)
    def predict(self, X: Any) -> Ints:
        """Label new rows by how far they are from the clean training rows."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _learn_boundary(self, frame: pd.DataFrame) -> None:
        record = self.search_.record
        values, clean = self._numbers(frame)[record.source.positions], record.trace.clean
        self._centre = values[clean].mean(axis=0)
        self._precision = symmetric_inverse(np.atleast_2d(np.cov(values[clean].T)))
        distances = self._distances(values)
        # A new row's squared distance is a multiple of an F variable.
        m, v = values[clean].shape
        quantile = special.fdtri(v, m - v, 1 - 0.01 / len(values))
        bound = np.sqrt(quantile * v * (m * m - 1) / (m * (m - v)))
        cut = max(bound, distances[clean].max() * (1 + 1e-9))
        self.offset_ = -min(cut, distances[~clean].min(initial=np.inf) * (1 - 1e-9))

    def _numbers(self, frame: pd.DataFrame) -> Floats:
        names = self.search_.record.source.names
        return np.column_stack([learn_column(frame[name]).values for name in names])

    def _distances(self, values: Floats) -> Floats:
        centred = values - self._centre
        return np.sqrt(np.abs(np.einsum("ij,jk,ik->i", centred, self._precision, centred)))
