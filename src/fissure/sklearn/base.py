"""What the estimators share: tables, options, weights and classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import validation
from sklearn.utils.multiclass import check_classification_targets

from fissure.data.expression import quote
from fissure.data.sample import numbers_the_rows
from fissure.data.table import TYPES_ATTRIBUTE, as_frame
from fissure.data.types import Nominal, Numeric, Types, as_label
from fissure.errors import DataError
from fissure.runtime.arrays import Array, Floats


@dataclass(repr=False, eq=False, kw_only=True)
class Estimator(BaseEstimator):
    """Turns X into a table. An array's columns are called x0, x1 and so on."""

    options: Mapping[str, Any] | None = None
    seed: int = 0
    n_threads: int | None = None

    def _table(self, X: Any, *, fitting: bool = False) -> pd.DataFrame:
        if not fitting:
            validation.check_is_fitted(self)
        if hasattr(X, "columns"):
            has_names = not isinstance(X, pd.DataFrame) or X.columns.inferred_type == "string"
            X = as_frame(X)
            names = list(X.columns)
            X = X if has_names else X.set_axis(range(len(names)), axis=1)
        else:
            X = np.array(X, dtype=object) if isinstance(X, list) else X
            X = validation.check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
            names = [f"x{at}" for at in range(X.shape[1])]
        validation.validate_data(self, X, reset=fitting, skip_check_array=True)
        if fitting:
            self._names = names
        frame = pd.DataFrame(X).set_axis(self._names, axis=1).infer_objects()
        if fitting:  # X is the user's own list of features, so one that counts 1, 2, 3 stays in
            counting = {name: "numeric" for name in names if numbers_the_rows(frame[name])}
            frame.attrs[TYPES_ATTRIBUTE] = counting | frame.attrs.get(TYPES_ATTRIBUTE, {})
        return frame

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


@dataclass(repr=False, eq=False, kw_only=True)
class Supervised(Estimator):
    """A tree or a forest. A subclass grows it, and gives its estimates for the rows of a table."""

    types: Types | None = None

    def _grow(self, response: str, frame: pd.DataFrame, targets: Floats, **options: Any) -> None:
        """Set `tree_` or `forest_`. `targets` holds, for each row, what a prediction estimates."""
        raise NotImplementedError

    @property
    def _result(self) -> Any:
        return self.tree_ if hasattr(self, "tree_") else self.forest_

    def _estimates(self, frame: pd.DataFrame, kind: str) -> Floats:
        """Return a column of means, or a column of probabilities for each of `classes_`."""
        if kind == "mean":
            return self._result.predict(frame, kind=kind)[:, np.newaxis]
        shares = np.zeros((len(frame), len(self.classes_)))
        shares[:, self._positions(self._result.classes)] = self._result.predict_proba(frame)
        return shares

    def _fit(self, X: Any, y: Array, kind: Any, targets: Floats, sample_weight: Any) -> Self:
        frame = self._table(X, fitting=True)
        response = self._add(frame, "y", y)
        options: dict[str, Any] = {"types": {**(self.types or {}), response: kind}}
        if sample_weight is not None:
            weights = _checked_weights(sample_weight, y)
            options["weights"] = self._add(frame, "weight", weights)
            usual = "sampling" if (weights % 1).any() else "frequency"
            options["weight_type"] = (self.options or {}).get("weight_type", usual)
        self._grow(response, frame, targets, **options)
        return self

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the `importance()` of the tree or forest."""
        validation.check_is_fitted(self)
        shares = self._result.importance().set_index("variable")["importance"]
        return shares.reindex(self._names, fill_value=0.0).to_numpy()

    def _positions(self, labels: Iterable[Any]) -> list[int]:
        return list(map([as_label(label) for label in self.classes_].index, labels))


@dataclass(repr=False, eq=False)
class ModelBased(Supervised):
    """A tree or a forest of regressions."""

    regressors: str | Sequence[str] = ()
    partition: str | Sequence[str] = "."
    model: Any = field(default=None, kw_only=True)

    def _call(self, response: str, otherwise: str = "1") -> dict[str, Any]:
        """Return the formula and the options. With no regressors, the formula has `otherwise`."""
        regressors, partition = _formula_part(self.regressors), _formula_part(self.partition)
        n_classes = len(getattr(self, "classes_", ()))
        model = {0: "linear", 2: "logistic"}.get(n_classes, "multinomial")
        formula = f"{response} ~ {regressors or otherwise} | {partition}"
        return {"formula": formula, "model": model} | self._options("regressors", "partition")


class Regressor(RegressorMixin, Supervised):
    """The methods for a numeric response."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. Whole weights are frequencies, and others are sampling weights."""
        y = validation.validate_data(self, y=y, y_numeric=True)
        return self._fit(X, y, Numeric(), y[:, np.newaxis], sample_weight)

    def predict(self, X: Any) -> Floats:
        """Return each row's expected response."""
        return self._estimates(self._table(X), "mean")[:, 0]


class Classifier(ClassifierMixin, Supervised):
    """The methods for classes."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. Whole weights are frequencies, and others are sampling weights."""
        y = validation.validate_data(self, y=y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        counted = codes if sample_weight is None else codes[_checked_weights(sample_weight, y) > 0]
        if len(np.unique(counted)) < 2:
            raise DataError("y has only one class, so there is nothing to classify.")
        indicators = np.equal.outer(codes, np.arange(len(self.classes_)))
        return self._fit(X, y, Nominal(list(self.classes_)), indicators, sample_weight)

    def predict_proba(self, X: Any) -> Floats:
        """Return each row's class probabilities, with columns as in `classes_`."""
        return self._estimates(self._table(X), "proba")

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class."""
        shares = self.predict_proba(X)
        return self.classes_[shares.argmax(axis=1)]


def _checked_weights(sample_weight: Any, y: Array) -> Floats:
    weights = validation.column_or_1d(sample_weight, dtype=np.float64)
    validation.check_consistent_length(weights, y)
    if not weights.any():
        raise DataError("Every sample weight is zero. Give some rows a positive weight.")
    return weights


def _formula_part(part: str | Sequence[str]) -> str:
    """Return a list of columns as a formula writes it. Text is already in that form."""
    return part if isinstance(part, str) else " + ".join(quote(str(name)) for name in part)
