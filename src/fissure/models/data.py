"""The rows that a model is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from fissure.data.types import ColumnType
from fissure.runtime.arrays import Bools, Floats, Ints

_FEWEST_SHARED = 50_000  # rows


@dataclass(frozen=True, slots=True)
class ResponseColumns:
    """The left side of a formula, evaluated but not yet encoded."""

    form: Literal["single", "surv", "cbind", "none"]
    columns: tuple[pd.Series, ...]
    types: Mapping[str, ColumnType] = field(default_factory=dict)  # declared, by column name


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelData:
    """The rows that a model is fitted to, as C-ordered floats."""

    y: Floats  # (n_rows, n_responses), from `NodeModel.encode_response`
    X: Floats  # (n_rows, n_regressors), with the intercept if the formula has one
    weights: Floats  # (n_rows,), positive
    offset: Floats  # (n_rows,), zero where there is none
    X_precision: Floats | None = None  # the design of a formula's middle part
    strata: Ints | None = None  # codes, negative if missing or new; see `NodeModel.strata_column`
    weights_are_counts: bool = True  # False for the other kinds, where sizes count rows
    weights_are_sampling: bool = False  # then their mean is 1 in the whole table

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def size(self) -> float:
        """The number of cases that the rows stand for."""
        return float(self.weights.sum()) if self.weights_are_counts else float(len(self))

    @property
    def cases(self) -> Floats:
        """The number of cases that each row stands for: its frequency, or 1."""
        return self.weights if self.weights_are_counts else np.ones(len(self))

    @property
    def weights_are_precisions(self) -> bool:
        """Whether a weight is an inverse variance, and not a multiple of a row's log-likelihood."""
        return not (self.weights_are_counts or self.weights_are_sampling)

    @property
    def multiplicities(self) -> Floats:
        """How many times each row's normal log-likelihood counts."""
        return np.ones(len(self)) if self.weights_are_precisions else self.weights

    @property
    def log_precisions(self) -> Floats:
        """The logarithm of what divides each row's variance."""
        if not self.weights_are_precisions:
            return np.zeros(len(self))
        return np.log(self.weights, np.zeros(len(self)), where=self.weights != 0)

    def take(self, rows: Ints | Bools | slice) -> Self:
        """Return some of the rows. The result may share memory, so do not write to it."""
        if not isinstance(rows, slice) and rows.dtype == bool:
            rows = np.flatnonzero(rows)

        def pick(array: Any) -> Any:
            if array is None:
                return None
            return array[rows] if isinstance(rows, slice) else array.take(rows, axis=0)

        def share_or_pick(array: Floats) -> Floats:
            """Most weights and offsets are constant, and then a large node needs no copy."""
            if isinstance(rows, slice) or not max(_FEWEST_SHARED, len(array) / 8) < len(rows):
                return pick(array)
            is_shared = len(rows) <= len(array) and array.min() == array.max()
            return array[: len(rows)] if is_shared else pick(array)

        return type(self)(
            y=pick(self.y),
            X=pick(self.X),
            weights=share_or_pick(self.weights),
            offset=share_or_pick(self.offset),
            X_precision=pick(self.X_precision),
            strata=pick(self.strata),
            weights_are_counts=self.weights_are_counts,
            weights_are_sampling=self.weights_are_sampling,
        )
