"""The outlier detector."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

import fissure
from fissure.errors import DataError
from fissure.forward.rule.distances import Distances
from fissure.runtime.arrays import Floats, Ints
from fissure.sklearn.base import Estimator


@dataclass(repr=False, eq=False, kw_only=True)
class ForwardSearchOutliers(OutlierMixin, Estimator):
    """Outliers by the forward search: from the regression of y on X or, without y, among X's rows.

    Outliers are labelled -1 and other rows 1. A row with a missing value is not judged, and gets 1.
    `options` holds any options of `forward_search`, such as its `model`. A y of only two values is
    taken for known labels and ignored, as by other detectors, unless `options` names a model. Only
    a search without y can `predict` for new rows; `score_rows` takes y as well.

    Attributes:
        search_: The `Search`, which prints, plots and saves.
        labels_: The verdict on each training row.
        offset_: The score below which `predict` calls a row an outlier.
    """

    rules: str = "calibrated"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Run the search."""
        frame = self._table(X, fitting=True)
        if len(frame) == 1:
            raise DataError("X has 1 sample. A search needs more rows than columns.")
        self._is_regression = y is not None and (
            "model" in (self.options or {}) or pd.Series(np.asarray(y).ravel()).nunique() > 2
        )
        formula = f"{self._add(frame, 'y', y)} ~ ." if self._is_regression else "~ ."
        self.search_ = fissure.forward_search(formula, frame, **self._options())
        self.labels_ = np.ones(len(frame), dtype=np.int64)
        self.labels_[self.search_.outliers] = -1
        if not self._is_regression:
            self.offset_ = -self._bound()
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Ints:
        """Run the search, and return its verdict on each row."""
        return self.fit(X, y).labels_

    def score_rows(self, X: Any, y: Any = None) -> pd.DataFrame:
        """Return each new row's `residual` or `distance`, `p_adjusted` and `outlier`."""
        frame = self._table(X)
        if self._is_regression:
            if y is None:
                raise DataError("An outlier from a regression needs its y. Use score_rows(X, y).")
            self._add(frame, "y", y)
        return self.search_.score(frame)

    def _judges_new_rows(self) -> bool:
        if getattr(self, "_is_regression", False):
            raise AttributeError("An outlier from a regression needs its y. Use score_rows(X, y).")
        return True

    @available_if(_judges_new_rows)
    def score_samples(self, X: Any) -> Floats:
        """Return minus each row's distance, but less than `offset_` in a group that is apart."""
        scores = self.score_rows(X)
        ceilings = np.where(scores["outlier"], self.offset_ * (1 + 1e-9), np.inf)
        return np.minimum(-scores["distance"].to_numpy(), ceilings)

    @available_if(_judges_new_rows)
    def decision_function(self, X: Any) -> Floats:
        """Return `score_samples` less `offset_`, which is negative for an outlier."""
        return self.score_samples(X) - self.offset_

    @available_if(_judges_new_rows)
    def predict(self, X: Any) -> Ints:
        """Label new rows by how far they are from the clean training rows."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _bound(self) -> float:
        """Return the rule's bound or, for the published rule, the nearest that parts its rows."""
        judgement = self.search_.record.judgement
        boundary, distances = judgement.boundary, judgement.residuals
        assert isinstance(boundary.reference, Distances)
        bound = boundary.reference.bound(boundary.level / boundary.n_tests)
        if not self.search_.record.is_published:
            return bound
        bound = max(bound, distances[~judgement.is_outlier].max() * (1 + 1e-9))
        return min(bound, distances[judgement.is_outlier].min(initial=np.inf) * (1 - 1e-9))
