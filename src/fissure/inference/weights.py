"""Read a column of weights as frequencies or as sampling weights."""

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from fissure.errors import DataError
from fissure.runtime.arrays import Floats
from fissure.runtime.options import check_choice

WeightType: TypeAlias = Literal["frequency", "sampling"]

# A table of frequencies with this many rows nearly always has a small cell. A survey's rounded
# weights have none.
_SURVEY_ROWS, _SURVEY_WEIGHT = 200, 20


class WeightSummary(NamedTuple):
    """What decides how positive weights are read. The summaries of a table's parts add."""

    n_rows: int = 0
    total: float = 0.0
    smallest: float = math.inf
    has_fraction: bool = False

    @classmethod
    def of(cls, weights: Floats) -> "WeightSummary":
        """Summarise the weights of the rows that are used."""
        smallest, has_fraction = weights.min(initial=np.inf), (weights != np.rint(weights)).any()
        return cls(len(weights), float(weights.sum()), float(smallest), bool(has_fraction))

    def plus(self, other: "WeightSummary") -> "WeightSummary":
        """Return the summary of both parts."""
        return WeightSummary(
            self.n_rows + other.n_rows,
            self.total + other.total,
            min(self.smallest, other.smallest),
            self.has_fraction or other.has_fraction,
        )


def weight_type_of(summary: WeightSummary, declared: WeightType | None, column: str) -> WeightType:
    """Return the declared type. Otherwise a fraction means sampling weights."""
    check_choice("weight_type", declared, (None, "frequency", "sampling"))
    if declared is not None:
        return declared
    if summary.has_fraction:
        return "sampling"
    if summary.n_rows >= _SURVEY_ROWS and summary.smallest > _SURVEY_WEIGHT:
        raise DataError(
            f"The {summary.n_rows:,} weights in column {column!r} are whole numbers, and none is "
            f"below {summary.smallest:g}, as in a survey. Set weight_type='sampling' if each row "
            "is one respondent, or weight_type='frequency' if it counts that many cases."
        )
    return "frequency"


def weight_sentence(column: str, weight_type: WeightType) -> str:
    """Say how the weights were read."""
    if weight_type == "sampling":
        return f"Column {column!r} was read as sampling weights: each row is one case."
    return f"Column {column!r} was read as frequencies: a row counts as that many cases."
