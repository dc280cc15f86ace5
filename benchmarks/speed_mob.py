"""Time linear model trees beside modeltrees, and measure their memory.

Run `python -m benchmarks mob`.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks import harness
from benchmarks.harness import Comparison, best_time

FORMULA = "y ~ x1 + x2 + x3 | z1 + z2 + z3 + z4 + z5 + f1 + f2"
MILLION = 1_000_000


def four_leaves(n_rows: int, n_levels: int = 4) -> pd.DataFrame:
    """Return 3 regressors, 5 numeric and 2 nominal variables, and a response with 4 subgroups."""
    rng = np.random.default_rng(1)
    columns = {f"x{j}": rng.normal(size=n_rows) for j in (1, 2, 3)}
    columns |= {f"z{j}": rng.random(n_rows) for j in range(1, 6)}
    for name, count in (("f1", n_levels), ("f2", 6)):
        labels = [f"level {level}" for level in range(count)]
        columns[name] = pd.Categorical.from_codes(rng.integers(count, size=n_rows), labels)
    low = columns["z1"] <= 0.5
    second = np.where(low, columns["z2"] > 0.4, columns["f1"].codes % 2 == 1)
    mean = np.where(low, 1.0, -1.0) * columns["x1"] + second * columns["x2"] + columns["x3"] / 2
    return pd.DataFrame(columns | {"y": mean + rng.normal(size=n_rows)})


def _seconds(frame: pd.DataFrame, repeats: int, **options: object) -> float:
    return best_time(lambda: fs.model_tree(FORMULA, frame, **options), repeats)


def _peer_seconds(frame: pd.DataFrame, repeats: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npz"
        np.savez(path, **{name: frame[name].to_numpy(_plain_type(frame[name])) for name in frame})
        peer = harness.run_peer("modeltrees_linear.py", path, FORMULA, repeats)
    n_leaves = len(fs.model_tree(FORMULA, frame).leaves)
    if n_leaves != peer["n_leaves"]:
        print(f"fissure grew {n_leaves} leaves and modeltrees {peer['n_leaves']}", file=sys.stderr)
    return peer["seconds"]


def _plain_type(column: pd.Series) -> str:
    return "U8" if column.dtype == "category" else "float64"


def comparisons() -> list[Comparison]:
    """Return the lines of the speed table."""
    small, middle, large = four_leaves(10_000), four_leaves(100_000), four_leaves(MILLION)
    tiny, many_levels = four_leaves(300), four_leaves(10_000, n_levels=100)
    at_small, at_large = _seconds(small, 15), _seconds(large, 5)
    rows, million = "linear tree, 10,000 rows", "linear tree, 1,000,000 rows"
    return [
        Comparison(
            "linear tree, 300 rows", _seconds(tiny, 25), "modeltrees", _peer_seconds(tiny, 9), ""
        ),
        Comparison(rows, at_small, "modeltrees", _peer_seconds(small, 5), "5× or more"),
        Comparison(million, at_large, "modeltrees", _peer_seconds(large, 1), "20× or more"),
        Comparison(
            million, at_large, "one thread", _seconds(large, 5, n_threads=1), "1.6× or more"
        ),
        Comparison(
            "linear tree, 100,000 rows", _seconds(middle, 9), "1,000,000", at_large, "13× or less"
        ),
        Comparison(f"{rows}, 100 levels", _seconds(many_levels, 5), "4 levels", at_small, ""),
    ]


def memory() -> list[tuple[str, int, int]]:
    """Return each job with the bytes of its numeric data, and its peak bytes above the imports."""
    measured = harness.run_fresh("benchmarks.speed_mob", "memory")
    return [("linear tree, 1,000,000 rows", measured["data"], measured["peak"])]


def _measure_memory() -> dict[str, int]:
    """The peak includes the table itself. Nominal columns are not counted as data."""
    fs.model_tree(FORMULA, four_leaves(2_000))
    imports = harness.resident_bytes()
    frame = four_leaves(MILLION)
    harness.reset_peak_memory()
    fs.model_tree(FORMULA, frame)
    data = int(frame.select_dtypes("number").memory_usage(index=False).sum())
    return {"data": data, "peak": harness.resident_bytes(peak=True) - imports}


if __name__ == "__main__":  # the fresh process that `memory` starts
    print(json.dumps(_measure_memory()))
