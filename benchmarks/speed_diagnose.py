"""The time of a diagnosis, beside that of one forward search on the same rows.

The two real tables are timed if `FISSURE_EXTRA_CASES` names a folder that has them.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import fissure as fs
from benchmarks.harness import Comparison, best_time
from benchmarks.traits.diagnose import FORMULA, linear_sample

REAL = {
    "diamonds": "price ~ carat | cut + color + clarity",
    "ames": "Sale_Price ~ Gr_Liv_Area + Year_Built + Lot_Area"
    " | Neighborhood + Bldg_Type + Sale_Condition",
}


def compared(job, formula, data, target):
    def search():
        return fs.forward_search(formula.partition("|")[0], data).outliers

    seconds = best_time(partial(fs.diagnose, formula, data), 2)
    return Comparison(
        f"diagnose, {job}", seconds, "one forward search", best_time(search, 2), target
    )


def comparisons() -> Iterator[Comparison]:
    four = ("transformation", "nonlinearity", "subgroups", "outliers")
    for n_rows, target in ((400, "a fraction of a second"), (300_000, "under 15 s")):
        for name, faults in (("clean", ()), ("four faults", four)):
            data = linear_sample(np.random.default_rng(5), faults, n_rows)
            yield compared(f"{n_rows:,} rows, {name}", FORMULA, data, target)
    folder = Path(os.environ.get("FISSURE_EXTRA_CASES", ".")) / "data" / "real"
    for name, formula in REAL.items():
        if (path := folder / f"{name}.parquet").exists():
            yield compared(name, formula, fs.read(path), "under 3 s")
