"""`find_breaks`, with its tests and intervals, beside the dating of strucchange and ruptures."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks.harness import Comparison, best_time, run_peer


def two_breaks(n_rows: int) -> pd.DataFrame:
    rng, t = np.random.default_rng(0), np.arange(n_rows)
    x = rng.normal(size=n_rows)
    y = (t >= 0.3 * n_rows) + x * np.where(t >= 0.7 * n_rows, 2, 1) + rng.normal(size=n_rows)
    return pd.DataFrame({"t": t, "x": x, "y": y})


def _against(n_rows: int, name: str, target: str, script: str, *arguments: object) -> Comparison:
    frame = two_breaks(n_rows)
    run = partial(fs.find_breaks, "y ~ x", frame, along="t")
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder) / "rows.csv", index=False)
        peer = run_peer(script, path, *arguments)
    job = f"Breaks in {n_rows:,} rows: after {(run().breaks['after'] + 1).tolist()}"
    return Comparison(job, best_time(run), f"{name}: {peer['cuts']}", peer["seconds"], target)


def comparisons() -> list[Comparison]:
    small, large = (
        best_time(partial(fs.find_breaks, "y ~ x", two_breaks(n), along="t"), 2)
        for n in (100_000, 1_000_000)
    )
    return [
        _against(1000, "strucchange", "200×", "strucchange.R"),
        _against(1000, "ruptures, Dynp", "", "ruptures_breaks.py", "Dynp", 2),
        _against(20_000, "ruptures, Binseg", "", "ruptures_breaks.py", "Binseg", 2),
        Comparison("Breaks in 1,000,000 rows", large, "100,000 rows", small, "seconds"),
    ]
