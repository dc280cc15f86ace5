"""The estimators for model-based forests."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import validation
from sklearn.utils.multiclass import check_classification_targets

import fissure
from fissure.data.expression import quote
from fissure.data.types import Nominal, Numeric, Types, as_label
from fissure.errors import DataError
from fissure.runtime.arrays import Array, Floats
from fissure.sklearn.base import Estimator, checked_weights, formula_part


@dataclass(repr=False, eq=False)
class _Forest(Estimator):
    regressors: str | Sequence[str] = ()
    partition: str | Sequence[str] = "."
    _: KW_ONLY
    model: Any = None
    treatment: str | None = None
    propensity: float | str | None = None
    n_trees: int = 2000
    min_child_size: int = 5
    max_features: int | None = None
    types: Types | None = None
    options: Mapping[str, Any] | None = None
    seed: int = 0
    n_threads: int | None = None

    def _fit(self, X: Any, y: Array, kind: Any, model: str, sample_weight: Any) -> Self:
        frame = self._table(X, fitting=True)
        response = self._add(frame, "y", y)
        options: dict[str, Any] = {"model": model} | self._options("regressors", "partition")
        options["types"] = {**(self.types or {}), response: kind}
        if sample_weight is not None:
            options["weights"] = self._add(frame, "weight", checked_weights(sample_weight, y))
        regressors, partition = formula_part(self.regressors), formula_part(self.partition)
        if not regressors and self.treatment is not None:
            regressors = quote(self.treatment)
        formula = f"{response} ~ {regressors or 1} | {partition}"
        self.forest_ = fissure.model_forest(formula, frame, **options)
        return self

    def effects(self, X: Any, **options: Any) -> pd.DataFrame:
        """Return each row's treatment effect. See `ModelForest.effects`."""
        frame = self._table(X)
        return self.forest_.effects(frame, **options)

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the rise in loss when it is permuted."""
        validation.check_is_fitted(self)
        shares = self.forest_.importance().set_index("variable")["importance"]
        return shares.reindex(self._names, fill_value=0.0).to_numpy()


class ModelForestRegressor(RegressorMixin, _Forest):
    """A forest that gives each row its own regression, by default linear.

    The parameters not listed are those of `model_forest`.

    Args:
        regressors: A list of columns, or the regressors as a formula writes them. By default there
            is only an intercept, and any `treatment`.
        partition: The columns that the coefficients vary with. By default, all the others.
        options: Any other options of `model_forest`.

    Attributes:
        forest_: The fitted `ModelForest`, which prints, plots and saves.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest."""
        y = validation.validate_data(self, y=y, y_numeric=True)
        return self._fit(X, y, Numeric(), "linear", sample_weight)

    def predict(self, X: Any) -> Floats:
        """Return each row's expected response."""
        frame = self._table(X)
        return self.forest_.predict(frame, kind="mean")


class ModelForestClassifier(ClassifierMixin, _Forest):
    """A forest of logistic or multinomial regressions. See `ModelForestRegressor`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest."""
        y = validation.validate_data(self, y=y)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise DataError("y has only one class, so there is nothing to classify.")
        model = "logistic" if len(self.classes_) == 2 else "multinomial"
        return self._fit(X, y, Nominal(list(self.classes_)), model, sample_weight)

    def predict_proba(self, X: Any) -> Floats:
        """Return each row's class probabilities, with columns as in `classes_`."""
        frame, labels = self._table(X), [as_label(label) for label in self.classes_]
        shares = np.zeros((len(frame), len(labels)))
        shares[:, list(map(labels.index, self.forest_.classes or ()))] = self.forest_.predict_proba(
            frame
        )
        return shares

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class."""
        shares = self.predict_proba(X)
        return self.classes_[shares.argmax(axis=1)]
