"""Time the forward search beside the textbook loop and robustbase, and measure its memory.

Run `python -m benchmarks forward`.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks import harness
from benchmarks.harness import Comparison, best_time

FORMULA = "y ~ x1 + x2 + x3 + x4"
ROWS = 20_000
MILLION = 1_000_000


def regression(n_rows: int) -> pd.DataFrame:
    """Return four regressors and a positive response, with 2% of the rows shifted."""
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(5, n_rows))
    columns[4, ::50] += 6
    columns[4] += 20
    for regressor in columns[:4]:
        columns[4] += regressor
    return pd.DataFrame(columns.T, columns=["x1", "x2", "x3", "x4", "y"], copy=False)


def textbook(frame: pd.DataFrame, start: np.ndarray) -> np.ndarray:
    """Refit and partition at each step, monitoring nothing. Return the last subset but one."""
    y = frame["y"].to_numpy()
    X = np.column_stack([np.ones(len(y)), frame.drop(columns="y")])
    rows = start
    for m in range(len(start), len(y) - 1):
        inside = X.take(rows, axis=0)
        residuals = y - X @ np.linalg.solve(inside.T @ inside, inside.T @ y[rows])
        rows = np.argpartition(residuals**2, m)[: m + 1]
    return np.sort(rows)


def search_seconds(frame: pd.DataFrame, repeats: int = 5) -> float:
    return best_time(lambda: fs.forward_search(FORMULA, frame).entry_order, repeats)


def beside_robustbase(n_columns: int) -> list[Comparison]:
    """Time the verdict, which needs no path, where 5% of the rows are a shifted cluster."""
    rng, lines = np.random.default_rng(0), []
    columns = pd.DataFrame(rng.normal(size=(10 * ROWS, n_columns))).add_prefix("x")
    shifted = np.arange(len(columns)) % 20 == 0
    y = columns.sum(axis=1) + rng.normal(size=len(columns)) + 8 * shifted
    jobs = [
        ("regression", "y ~ .", columns.assign(y=y), "lmrob", "at least 2×"),
        ("multivariate", "~ .", columns.add(8 * shifted / n_columns**0.5, axis=0), "covMcd", "1×"),
    ]
    for job, formula, frame, peer, target in jobs:
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(file := Path(folder) / "table.csv", index=False)
            given = ("judge", file, *[formula] * (peer == "lmrob"))
            theirs = min(harness.run_peer("robustbase.R", *given)["seconds"] for _ in range(2))
        ours = best_time(partial(fs.forward_search, formula, frame), 3)
        name = f"{job} outliers, {len(frame):,} rows by {n_columns}"
        lines.append(Comparison(name, ours, f"robustbase `{peer}`", theirs, target))
    return lines


def comparisons() -> list[Comparison]:
    """Return the lines of the speed table. A search includes its verdict and its whole path."""
    frame = regression(ROWS)
    search, found = fs.forward_search(FORMULA, frame), []
    loop = best_time(lambda: found.append(textbook(frame, search.start)), 1, warm_up=False)
    if not np.array_equal(found[0], search.subset(ROWS - 1)):
        raise AssertionError("The textbook loop ends with another subset.")
    one, larger = search_seconds(frame), search_seconds(regression(10 * ROWS), 2)
    fan = best_time(lambda: fs.fan_search(FORMULA, frame).best_lambda, 3)
    job = f"forward search, {ROWS:,} rows"
    return [
        Comparison(job, one, "textbook NumPy loop", loop, "at least 20×"),
        Comparison(job, one, "ten times the rows", larger, "at most 18×"),
        Comparison(job, one, "a fan of five powers", fan, "at most 8×"),
        *beside_robustbase(5),
        *beside_robustbase(20),
    ]


def memory() -> list[tuple[str, int, int]]:
    """Return each job with the bytes of its numeric data, and its peak bytes above the imports."""
    measured = harness.run_fresh("benchmarks.speed_forward", "memory")
    return [("forward search, 1,000,000 rows", measured["data"], measured["peak"])]


def _measure_memory() -> dict[str, int]:
    """The peak includes the table itself, the verdict and the printed result."""
    str(fs.forward_search(FORMULA, regression(2_000)))
    imports = harness.resident_bytes()
    frame = regression(MILLION)
    harness.reset_peak_memory()
    str(fs.forward_search(FORMULA, frame))
    data = int(frame.memory_usage(index=False).sum())
    return {"data": data, "peak": harness.resident_bytes(peak=True) - imports}


if __name__ == "__main__":  # the fresh process that `memory` starts
    print(json.dumps(_measure_memory()))
