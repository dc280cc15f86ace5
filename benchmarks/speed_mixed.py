"""Time trees with random effects as the rows and the clusters grow, and measure their memory.

Run `python -m benchmarks mixed`.
"""

import json
import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import fissure as fs
from benchmarks import harness
from benchmarks.harness import Comparison, best_time

FORMULA = "y ~ x | r1 + r2 + r3 + c1 + c2 + c3"


def three_leaves(n_rows: int, n_clusters: int, model: str = "linear") -> pd.DataFrame:
    """Return three variables of rows and three of clusters, one of each with a change."""
    rng = np.random.default_rng(1)
    cluster = np.arange(n_rows) % n_clusters
    columns = {name: rng.normal(size=n_rows) for name in ("x", "r1", "r2", "r3")}
    columns |= {name: rng.normal(size=n_clusters)[cluster] for name in ("c1", "c2", "c3")}
    intercepts, slopes = rng.normal(size=(2, n_clusters))[:, cluster]
    slopes = 0.2 * slopes + np.where(columns["c1"] > 0, 1.0 * (columns["r1"] > 0), -1.0)
    eta = intercepts + slopes * columns["x"]
    y = eta + rng.normal(size=n_rows) if model == "linear" else rng.binomial(1, expit(eta))
    return pd.DataFrame(columns | {"cluster": cluster, "y": y})


def _seconds(n_rows: int, n_clusters: int, terms: str = "1", model: str = "linear") -> float:
    frame, effects = three_leaves(n_rows, n_clusters, model), f"{terms} | cluster"
    return best_time(lambda: fs.model_tree(FORMULA, frame, model=model, random_effects=effects), 3)


def comparisons() -> list[Comparison]:
    base, job = _seconds(10_000, 200), "10,000 rows in 200 clusters"
    larger = [(100_000, 200), (10_000, 2_000), (100_000, 2_000)]
    return [
        Comparison(f"random intercepts, {job}", base, "the target", 0.5, "≥ 1×"),
        Comparison(f"and slopes, {job}", _seconds(10_000, 200, "1 + x"), "the target", 0.5, "≥ 1×"),
        Comparison(f"logistic, {job}", _seconds(10_000, 200, model="logistic"), "linear", base, ""),
        *(
            Comparison(job, base, f"{n:,} rows in {m:,} clusters", _seconds(n, m), "≤ 13×")
            for n, m in larger
        ),
    ]


def memory() -> list[tuple[str, int, int]]:
    sizes = [(200_000, 500), (200_000, 50_000)]
    found = [harness.run_fresh("benchmarks.speed_mixed", *size) for size in sizes]
    return [
        (f"{n:,} rows in {m:,} clusters", each["data"], each["peak"])
        for (n, m), each in zip(sizes, found, strict=True)
    ]


def _measure_memory(n_rows: int, n_clusters: int) -> dict[str, int]:
    fs.model_tree(FORMULA, three_leaves(2_000, 50), random_effects="1 | cluster")
    before = harness.resident_bytes()
    frame = three_leaves(n_rows, n_clusters)
    harness.reset_peak_memory()
    fs.model_tree(FORMULA, frame, random_effects="1 | cluster")
    return {"data": 8 * frame.size, "peak": harness.resident_bytes(peak=True) - before}


if __name__ == "__main__":
    print(json.dumps(_measure_memory(*map(int, sys.argv[1:]))))
