"""Divide a table at random, and run a job on each division."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

from fissure.data.sample import read_weights
from fissure.data.table import require_columns
from fissure.errors import DataError
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.blas import one_blas_thread
from fissure.runtime.progress import progress
from fissure.runtime.threads import thread_count
from fissure.tree.records import TreeRecord

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Recipe:
    """How a tree was grown, so that another can be grown in the same way on other rows."""

    grow: Callable[[pd.DataFrame], TreeRecord]
    weights: str | None = None  # the column of frequencies
    cluster: str | None = None


class Cases:
    """The cases of a table, which are what a random division deals out.

    A part is an amount of each row: 0 or 1, or some of its frequency. Whole frequencies are dealt
    out case by case, as repeated rows would be. Clusters and fractional weights stay whole.
    """

    def __init__(self, frame: pd.DataFrame, weights: str | None, cluster: str | None) -> None:
        require_columns(frame.columns, filter(None, [weights, cluster]))
        self.frame, self._weights = frame, weights
        self.amounts = (
            np.ones(len(frame)) if weights is None else np.nan_to_num(read_weights(frame[weights]))
        )
        self.units: Ints = np.arange(len(frame))  # rows of one unit are not independent
        if cluster is not None:
            self.units = pd.factorize(frame[cluster], sort=True, use_na_sentinel=False)[0]
        self.divisible = cluster is None and weights is not None and not (self.amounts % 1).any()

    def divide(self, shares: Sequence[float], random: np.random.Generator) -> list[Floats]:
        """Return parts that hold these shares of the cases, which sum to one."""
        if self.divisible:
            drawn = random.multinomial(self.amounts.astype(np.int64), shares)
            return list(drawn.T.astype(np.float64))
        n_units = int(self.units.max(initial=-1)) + 1
        ends = np.round(np.cumsum(shares) * n_units)
        if (np.diff(ends, prepend=0) == 0).any():
            raise DataError(
                f"There are only {n_units} rows or clusters, too few to divide into "
                f"{len(shares)} such parts. Use fewer or more even parts."
            )
        part_of_row = np.searchsorted(ends, random.permutation(n_units), side="right")[self.units]
        return [self.amounts * (part_of_row == part) for part in range(len(shares))]

    def table(self, part: Floats) -> pd.DataFrame:
        """Return the rows of a part, with their frequencies in it."""
        rows = self.frame[part > 0]
        return rows if self._weights is None else rows.assign(**{self._weights: part[part > 0]})


@one_blas_thread()
def run_jobs(
    job: Callable[[Item], Result], items: Sequence[Item], description: str, n_threads: int | None
) -> list[Result]:
    """Run jobs through joblib: in threads, unless `joblib.parallel_config` names a backend."""
    from joblib import Parallel, delayed

    parallel = Parallel(n_jobs=thread_count(n_threads), prefer="threads", return_as="generator")
    results = []
    with progress(description, len(items)) as advance:
        for result in parallel(delayed(job)(item) for item in items):
            results.append(result)
            advance(1)
    return results
