"""The outlier detector."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

import fissure
from fissure.data.encoding import learn_column
from fissure.errors import DataError
from fissure.models.base import symmetric_inverse
from fissure.runtime.arrays import Floats, Ints
from fissure.sklearn.base import Estimator


@dataclass(repr=False, eq=False, kw_only=True)
class ForwardSearchOutliers(OutlierMixin, Estimator):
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
