"""The size of reports on a million rows, and the time to write them.

`python -m benchmarks reports` prints both. The fits are not timed.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks.harness import Comparison

N_ROWS = 1_000_000
MOST_SECONDS, MOST_MEGABYTES = 10.0, 3.0
PREDICTORS = "z1 + z2 + z3 + region"
FITS = {
    "FIRM tree, classes": lambda data: fs.firm_tree(f"event ~ x1 + {PREDICTORS}", data),
    "FIRM tree, numbers": lambda data: fs.firm_tree(f"varied ~ x1 + {PREDICTORS}", data),
    "model tree": lambda data: fs.model_tree(f"varied ~ x1 + x2 | {PREDICTORS}", data),
    "regression search": lambda data: fs.forward_search("y ~ x1 + x2 + z1 + z2", data),
    "multivariate search": lambda data: fs.forward_search("~ y + x1 + x2 + z1", data),
}


class Written(NamedTuple):
    """What writing one report took."""

    job: str
    megabytes: float
    seconds: float
    cpu_seconds: float


def table(n_rows: int) -> pd.DataFrame:
    """Return rows with subgroups in `varied` and `event`, and 1% of outliers in `y`."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n_rows, 5)), columns=["x1", "x2", "z1", "z2", "z3"])
    region = rng.integers(8, size=n_rows)
    data["region"] = pd.Categorical.from_codes(region, list("ABCDEFGH"))
    slope = np.floor(data["z1"].clip(-2, 1.9)) + (data["z2"] > 0.5) + 0.5 * (region % 3)
    data["varied"] = slope * (1 + data["x1"]) + data["x2"] + rng.normal(size=n_rows)
    data["event"] = np.where(data["varied"] > 0, "yes", "no")
    data["y"] = data["x1"] - data["x2"] + rng.normal(size=n_rows) + 9 * (rng.random(n_rows) < 0.01)
    return data


def measure(n_rows: int = N_ROWS, only: str = "") -> Iterator[Written]:
    """Write each report once, after a small one has loaded the code and the fonts."""
    data = table(n_rows)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        for job, fit in FITS.items():
            if only not in job:
                continue
            fit(data.head(400)).report(path)
            result = fit(data)
            start, cpu_start = time.perf_counter(), time.process_time()
            result.report(path)
            times = time.perf_counter() - start, time.process_time() - cpu_start
            yield Written(job, path.stat().st_size / 1e6, *times)


def comparisons() -> Iterator[Comparison]:
    """Set each report's time against the limit."""
    for job, megabytes, seconds, _ in measure():
        name = f"report on a {job}, a million rows: {megabytes:.2f} MB"
        target = f"under {MOST_SECONDS:g} s and {MOST_MEGABYTES:g} MB"
        yield Comparison(name, seconds, "the limit", MOST_SECONDS, target)
