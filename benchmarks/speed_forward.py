"""Time the forward search for linear regression beside the textbook loop, and measure its memory.

Run `python -m benchmarks forward`.
"""

import json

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
    return best_time(lambda: fs.forward_search(FORMULA, frame).outliers, repeats)


def comparisons() -> list[Comparison]:
    """Return the lines of the speed table. A search includes its robust start and verdict."""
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
