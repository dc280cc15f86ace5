"""Say which rows are independent of which. The order of the rows is never evidence."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fissure.data.encoding import Column
from fissure.data.table import require_columns
from fissure.errors import DataError
from fissure.runtime.arrays import Floats, Ints, dense_ranks

FEWEST_TIMES = 20  # fewer cannot show a serial correlation, and are treated as any ordered values


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Dependence:
    """How some rows stand for independent units.

    A unit is a cluster if there are any, else a point in time, else a case. Sampling and precision
    weights are no part of this: they multiply the scores, and their rows are single cases.
    """

    frequencies: Floats | None = None  # the independent cases that each row stands for
    clusters: Ints | None = None  # numbered from 0, without gaps
    times: Ints | None = None  # ranks from 0, without gaps; neighbours may be correlated

    @property
    def units(self) -> Ints | None:
        """Each row's cluster or time, or None if the cases are independent."""
        return self.times if self.clusters is None else self.clusters

    @property
    def is_serial(self) -> bool:
        """Whether the units are points in time."""
        return self.clusters is None and self.times is not None

    def take(self, rows: Ints) -> "Dependence":
        """Return the description of some of the rows."""
        times = None if self.times is None else dense_ranks(self.times[rows])
        return Dependence(
            frequencies=None if self.frequencies is None else self.frequencies[rows],
            clusters=None if self.clusters is None else dense_ranks(self.clusters[rows]),
            times=None if times is None or times.max(initial=0) < FEWEST_TIMES - 1 else times,
        )


def cluster_codes(frame: pd.DataFrame, name: str | None) -> Ints | None:
    """Number the clusters in the order of their labels. Missing labels make one more."""
    if name is None:
        return None
    require_columns(frame.columns, [name])
    try:
        codes, _ = pd.factorize(frame[name], sort=True, use_na_sentinel=False)
    except (TypeError, NotImplementedError) as error:
        raise DataError(
            f"The clusters in column {name!r} must be labelled by numbers or text."
        ) from error
    return codes.astype(np.int32)


def unit_sums(values: Floats, units: Ints) -> Floats:
    """Return each unit's sum of every column."""
    return np.column_stack([np.bincount(units, column) for column in values.T])


def times_of(column: Column) -> Ints | None:
    """Return each row's rank in time, if a variable is a date or numbers the rows.

    A number does so if its values are whole, distinct and mostly one step apart, as a row number,
    a year, a Unix time or a `yyyymmdd` of a series is. Missing values share the last rank.
    """
    if column.variable.kind != "numeric":
        return None
    if not column.variable.is_date:
        head = column.values[:1000]  # settles nearly every other column without a sort
        if (head != np.rint(head)).any() or len(np.unique(head)) < len(head):
            return None
    values, ranks = np.unique(column.values, return_inverse=True)
    if len(values) < FEWEST_TIMES:
        return None
    steps = np.diff(values)
    is_regular = len(values) == len(ranks) and 2 * np.sum(steps == steps.min()) > len(steps)
    return ranks if column.variable.is_date or is_regular else None


def first_times(columns: Iterable[Column]) -> Ints | None:
    """Return `times_of` the first variable that has any."""
    return next((times for times in map(times_of, columns) if times is not None), None)
