"""Subgroups of the training rows."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from fissure import limits
from fissure.data.binning import round_cuts
from fissure.data.encoding import learn_column
from fissure.data.types import ColumnType
from fissure.runtime.arrays import Ints

_MOST_VALUES = 10  # a number with more is cut into ranges


def subgroups(
    series: pd.Series, declared: ColumnType | None, n_ranges: int
) -> tuple[Ints, list[Any]]:
    """Return each row's group and the groups' labels: levels, or intervals. Missing comes last."""
    column = learn_column(series, declared)
    variable, codes, labels = column.variable, column.values, list[Any](column.variable.levels)
    if variable.kind == "numeric":
        values = codes[~np.isnan(codes)]
        ends = distinct = np.unique(values)
        if len(distinct) > _MOST_VALUES:
            shares = np.arange(1, n_ranges) / n_ranges
            below = np.unique(distinct.searchsorted(np.quantile(values, shares, method="lower")))
            below = below[below < len(distinct) - 1]
            cuts = round_cuts(distinct[below], distinct[below + 1], is_date=variable.is_date)
            outer = distinct[[0, -1]] if variable.is_date else [-np.inf, np.inf]
            ends = np.array([outer[0], *cuts, outer[1]])
        shown = pd.to_datetime(ends, unit="s") if variable.is_date else ends.tolist()
        labels = [int(v) if isinstance(v, float) and v % 1 == 0 else v for v in shown]
        if len(distinct) > _MOST_VALUES:
            pairs, ends = enumerate(itertools.pairwise(labels)), ends[1:]
            labels = [
                pd.Interval(a, b, "both" if variable.is_date and not k else "right")
                for k, (a, b) in pairs
            ]
        codes = np.where(np.isnan(codes), -1, ends.searchsorted(codes))
    present, codes = np.unique(np.where(codes < 0, len(labels), codes), return_inverse=True)
    limits.SUBGROUPS.check(len(present), f"Column {series.name!r}")
    return codes, [[*labels, None][code] for code in present]
