"""Time logistic trees beside modeltrees, Weibull trees beside partykit, and how each model scales.

Run `python -m benchmarks regression_models`.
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
from benchmarks.speed_mob import FORMULA, MILLION, four_leaves
from tests.models import simulate

SCALED = [
    "logistic",
    "poisson",
    "gamma",
    "inverse_gaussian",
    "negative_binomial",
    "multinomial",
    "beta",
    "weibull",
    "exponential",
    "lognormal",
    "loglogistic",
    "cox",
]


def job(name: str, n_rows: int) -> tuple[str, pd.DataFrame]:
    """Return a formula and the linear benchmark's table, with a response for the model."""
    frame = four_leaves(n_rows).drop(columns="y")
    low = frame["z1"] <= 0.5
    second = np.where(low, frame["z2"] > 0.4, frame["f1"].cat.codes % 2 == 1)
    eta = np.where(low, 1.0, -1.0) * frame["x1"] + second * frame["x2"] + frame["x3"] / 2
    eta = eta.to_numpy() * (1.0 if name == "logistic" else 0.5)
    response = simulate.responses(name, np.random.default_rng(2), eta)
    formula = simulate.left_side(response) + FORMULA.removeprefix("y")
    return formula, frame.assign(**response)


def _seconds(name: str, n_rows: int, repeats: int, **options: object) -> float:
    formula, frame = job(name, n_rows)
    return best_time(lambda: fs.model_tree(formula, frame, model=name, **options), repeats)


def _beside_peer(name: str, n_rows: int, peer: str, script: str, target: str) -> Comparison:
    formula, frame = job(name, n_rows)
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder) / "rows.csv", index=False)
        measured = harness.run_peer(script, path, formula)
    n_leaves = len(fs.model_tree(formula, frame, model=name).leaves)
    if n_leaves != measured["n_leaves"]:
        print(f"fissure grew {n_leaves} leaves and {peer} {measured['n_leaves']}", file=sys.stderr)
    seconds = _seconds(name, n_rows, 15)
    return Comparison(f"{name} tree, {n_rows:,} rows", seconds, peer, measured["seconds"], target)


def comparisons() -> list[Comparison]:
    """Return the lines of the speed table."""
    logistic = _beside_peer(
        "logistic", 10_000, "modeltrees", "modeltrees_logistic.py", "300× or more"
    )
    million = _seconds("logistic", MILLION, 3)
    alone = _seconds("logistic", MILLION, 2, n_threads=1)
    lines = [
        logistic,
        Comparison(logistic.job, logistic.seconds, "1,000,000", million, "120× or less"),
        Comparison("logistic tree, 1,000,000 rows", million, "one thread", alone, "1.6× or more"),
        _beside_peer("weibull", 2_000, "partykit", "partykit_weibull.R", "200× or more"),
    ]
    for name in SCALED:
        small, large = _seconds(name, 10_000, 5), _seconds(name, 100_000, 2)
        lines.append(
            Comparison(f"{name} tree, 10,000 rows", small, "100,000", large, "13× or less")
        )
    return lines


def memory() -> list[tuple[str, int, int]]:
    """Return each job with the bytes of its numeric data, and its peak bytes above the imports."""
    measured = harness.run_fresh("benchmarks.speed_regression_models")
    return [("logistic tree, 1,000,000 rows", measured["data"], measured["peak"])]


def _measure_memory() -> dict[str, int]:
    """The peak includes the table itself. Nominal columns are not counted as data."""
    fs.model_tree(*job("logistic", 2_000), model="logistic")
    imports = harness.resident_bytes()
    formula, frame = job("logistic", MILLION)
    harness.reset_peak_memory()
    fs.model_tree(formula, frame, model="logistic")
    data = int(frame.select_dtypes("number").memory_usage(index=False).sum())
    return {"data": data, "peak": harness.resident_bytes(peak=True) - imports}


if __name__ == "__main__":  # the fresh process that `memory` starts
    print(json.dumps(_measure_memory()))
