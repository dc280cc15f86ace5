"""The time of a diagnosis, beside that of one forward search on the same rows."""

from collections.abc import Iterator

import numpy as np

import fissure as fs
from benchmarks.harness import Comparison, best_time
from benchmarks.study_diagnose import FORMULA, KINDS, linear_sample


def comparisons() -> Iterator[Comparison]:
    for n_rows, target in ((400, "a fraction of a second"), (100_000, "at least 0.04×")):
        for faults in ((), ("subgroups", "outliers"), KINDS):
            data = linear_sample(faults, "normal", n_rows, 1.0, np.random.default_rng(5))

            def search(data=data):
                return fs.forward_search(FORMULA.partition("|")[0], data).outliers

            name = {0: "clean", 2: "two faults", 4: "four faults"}[len(faults)]
            seconds = best_time(lambda data=data: fs.diagnose(FORMULA, data), 2)
            job = f"diagnose, {n_rows:,} rows, {name}"
            yield Comparison(job, seconds, "one forward search", best_time(search, 2), target)
