"""What the estimators share: tables, weights and options."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import validation

from fissure.data.expression import quote
from fissure.data.sample import numbers_the_rows
from fissure.data.table import TYPES_ATTRIBUTE, as_frame
from fissure.errors import DataError
from fissure.runtime.arrays import Array, Floats


def checked_weights(sample_weight: Any, y: Array) -> Floats:
    """Return one weight for each row."""
    weights = validation.column_or_1d(sample_weight, dtype=np.float64)
    validation.check_consistent_length(weights, y)
    if not weights.any():
        raise DataError("Every sample weight is zero. Give some rows a positive weight.")
    return weights


def formula_part(part: str | Sequence[str]) -> str:
    """Return a list of columns as a formula writes it. Text is already in that form."""
    return part if isinstance(part, str) else " + ".join(quote(str(name)) for name in part)


class Estimator(BaseEstimator):
    """Turns X into a table. An array's columns are called x0, x1 and so on."""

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
