"""Divide a table's cases at random, and grow a tree on each part."""

import itertools
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TypeVar

import numpy as np
import pandas as pd

from fissure.assess.outcomes import frequency_column, row_weights
from fissure.errors import DataError
from fissure.inference.dependence import cluster_codes
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.blas import one_blas_thread
from fissure.runtime.progress import progress
from fissure.runtime.threads import thread_count
from fissure.tree.growing import Grower
from fissure.tree.records import TreeRecord

Item = TypeVar("Item")
Result = TypeVar("Result")

_VALUES_WORTH_THREADS = 50_000  # rows times variables; below it, threads only queue for the GIL
_one_tree_at_a_time = threading.RLock()


class Cases:
    """The cases of a table, which are what a random division samples.

    A part holds a count for each row: 0 or 1, or some of its frequency. Whole frequencies are
    divided case by case, as repeated rows would be. Clusters and fractional weights stay whole.
    """

    def __init__(self, counts: Floats, clusters: Ints | None, *, is_weighted: bool) -> None:
        self.counts = counts
        self.units = np.arange(len(counts)) if clusters is None else clusters  # independent ones
        self.divisible = clusters is None and is_weighted and not (counts % 1).any()

    @classmethod
    def of_frame(cls, tree: TreeRecord, frame: pd.DataFrame) -> "Cases":
        """Return the cases of all the rows, so that a division does not depend on the formula."""
        weights = frequency_column(tree)
        counts = np.ones(len(frame)) if weights is None else row_weights(tree, frame)[0]
        clusters = cluster_codes(frame, tree.options.get("cluster"))
        return cls(counts, clusters, is_weighted=weights is not None)

    def divide(self, shares: Sequence[float], random: np.random.Generator) -> list[Floats]:
        """Return parts that hold these shares of the cases, which sum to one."""
        if self.divisible:
            drawn = random.multinomial(self.counts.astype(np.int64), shares)
            return list(drawn.T.astype(np.float64))
        n_units = int(self.units.max(initial=-1)) + 1
        ends = [round(share * n_units) for share in itertools.accumulate(shares)]
        if len({0, *ends}) <= len(ends):
            raise DataError(
                f"There are only {n_units} rows or clusters, too few to divide into "
                f"{len(shares)} such parts. Use fewer or more even parts."
            )
        part_of_row = np.searchsorted(ends, random.permutation(n_units), side="right")[self.units]
        return [self.counts * (part_of_row == part) for part in range(len(shares))]

    def divide_in_time(
        self, times: Ints, share: float, n_parts: int
    ) -> list[tuple[Floats, Floats]]:
        """Cut the last share of the times into parts, and return what precedes each, and itself."""
        n_times = int(times.max()) + 1
        first = np.clip(n_times * (1 - share), 1, n_times - 1)
        edges = np.unique(np.rint(np.linspace(first, n_times, n_parts + 1)))
        return [
            (self.counts * (times < start), self.counts * ((start <= times) & (times < end)))
            for start, end in itertools.pairwise(edges)
        ]


def weights_of(grower: Grower, marked: Bools) -> Floats:
    """Return the weights that choose some whole rows of the table that a grower was given."""
    table = grower.table
    return marked[table.used] * (np.ones(len(table)) if table.weights is None else table.weights)


def grow_on(
    grower: Grower, part: Floats | None = None, seed: np.random.SeedSequence | None = None
) -> TreeRecord:
    """Grow a tree on a part of the cases with a seed of its own, or else as the call did."""
    table, weights = grower.table, None
    if part is not None:
        weights = part[table.used]
        if table.weights is not None and not table.weights_are_counts:
            weights *= table.weights
    with nullcontext() if grower.runs_in_threads else _one_tree_at_a_time:  # Dask has threads too
        return grower.grow(weights, seed=None if seed is None else int(seed.generate_state(1)[0]))


@one_blas_thread()
def run_jobs(
    job: Callable[[Grower, Item], Result],
    grower: Grower,
    items: Sequence[Item],
    description: str,
    n_threads: int | None,
) -> list[Result]:
    """Run jobs through joblib: in threads, unless `joblib.parallel_config` names a backend."""
    from joblib.parallel import Parallel, ThreadingBackend, delayed, get_active_backend

    n_jobs, n_values = thread_count(n_threads), len(grower.table) * len(grower.table.columns)
    threads_help = grower.runs_in_threads and n_values >= _VALUES_WORTH_THREADS
    if not threads_help and isinstance(get_active_backend(prefer="threads")[0], ThreadingBackend):
        n_jobs = 1
    parallel, results = Parallel(n_jobs=n_jobs, prefer="threads", return_as="generator"), []
    with progress(description, len(items)) as advance:
        for result in parallel(delayed(job)(grower, item) for item in items):
            results.append(result)
            advance(1)
    return results
