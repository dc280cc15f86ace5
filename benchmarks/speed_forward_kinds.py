"""Time the multivariate and GLM searches beside textbook NumPy loops, and measure their memory.

Run `python -m benchmarks forward_kinds`.
"""

import json
import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks import harness
from benchmarks.harness import Comparison, best_time
from tests.forward.kinds import correlated, frame_of, glm_table

ROWS = 20_000
MEMORY_ROWS = 500_000
GLMS = {"poisson": ("poisson", "log", 2, 0.5), "logistic": ("binomial", "logit", -0.5, 1)}

_MOST_ITERATIONS = 25
_RIDGE = 1e-3


def table(kind: str, n_rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    if kind in GLMS:
        return glm_table(rng, n_rows, *GLMS[kind], n_regressors=4)
    return frame_of(correlated(rng, n_rows, 5))


def search(kind: str, data: pd.DataFrame) -> fs.Search:
    if kind in GLMS:
        return fs.forward_search("y ~ .", data, model=kind)
    return fs.forward_search("~ .", data)


def textbook_distances(data: pd.DataFrame, start: np.ndarray) -> np.ndarray:
    """Refit and partition at each step, monitoring nothing. Return the last subset but one."""
    Y, rows = data.to_numpy(), start
    for m in range(len(start), len(Y) - 1):
        inside = Y.take(rows, axis=0)
        root = np.linalg.cholesky(np.cov(inside.T))
        whitened = (Y - inside.mean(axis=0)) @ np.linalg.inv(root).T
        rows = np.argpartition(np.einsum("ij,ij->i", whitened, whitened), m)[: m + 1]
    return np.sort(rows)


def textbook_poisson(data: pd.DataFrame, start: np.ndarray) -> np.ndarray:
    """Do the same by IRLS from the last step's fit."""
    y, rows = data["y"].to_numpy(dtype=float), start
    X = np.column_stack([np.ones(len(y)), data.drop(columns="y")])
    saturated = y * np.log(np.maximum(y, 1)) - y
    beta = np.linalg.solve(X[start], np.log(y[start] + 0.1))
    for m in range(len(start), len(y) - 1):
        inside, counts = X.take(rows, axis=0), y[rows]
        for _ in range(_MOST_ITERATIONS):
            means = np.exp(inside @ beta)
            step = np.linalg.solve(inside.T * means @ inside, inside.T @ (counts - means))
            beta = beta + step
            if np.abs(step).max() < 1e-6:
                break
        eta = X @ beta
        rows = np.argpartition(saturated - y * eta + np.exp(eta), m)[: m + 1]
    return np.sort(rows)


def textbook_logistic(data: pd.DataFrame, start: np.ndarray) -> np.ndarray:
    """Do the same for a balanced search. A ridge keeps the separated subsets' fits finite."""
    y, rows = data["y"].to_numpy(dtype=float), start
    X = np.column_stack([np.ones(len(y)), data.drop(columns="y")])
    ones, zeros = np.flatnonzero(y == 1), np.flatnonzero(y == 0)
    beta, ridge = np.zeros(X.shape[1]), _RIDGE * np.eye(X.shape[1])
    for m in range(len(start), len(y) - 1):
        inside, outcomes = X.take(rows, axis=0), y[rows]
        for _ in range(_MOST_ITERATIONS):
            means = 0.5 + 0.5 * np.tanh(inside @ beta / 2)
            information = inside.T * (means * (1 - means)) @ inside + ridge
            step = np.linalg.solve(information, inside.T @ (outcomes - means) - ridge @ beta)
            beta = beta + step
            if np.abs(step).max() < 1e-6:
                break
        eta, n_ones = X @ beta, min(max(round((m + 1) * len(ones) / len(y)), 1), m)
        best_ones = ones[np.argpartition(-eta[ones], n_ones - 1)[:n_ones]]
        rows = np.append(
            best_ones, zeros[np.argpartition(eta[zeros], m - n_ones)[: m + 1 - n_ones]]
        )
    return np.sort(rows)


def loop_seconds(kind: str, loop: Callable[[pd.DataFrame, np.ndarray], np.ndarray]) -> float:
    data, found = table(kind, ROWS), []
    ours = search(kind, data)
    seconds = best_time(lambda: found.append(loop(data, ours.start)), 1, warm_up=False)
    if not np.array_equal(found[0], ours.subset(ROWS - 1)):
        raise AssertionError("The textbook loop ends with another subset.")
    return seconds


def comparisons() -> list[Comparison]:
    """Return the lines of the speed table. A search includes its verdict and its whole path."""
    tables = {kind: table(kind, ROWS) for kind in ("multivariate", *GLMS)}
    distances = best_time(lambda: search("multivariate", tables["multivariate"]).entry_order, 3)
    poisson = best_time(lambda: search("poisson", tables["poisson"]).entry_order, 3)
    logistic = best_time(lambda: search("logistic", tables["logistic"]).entry_order, 2)
    larger = table("logistic", 30_000)
    verdict = best_time(lambda: search("logistic", larger).outliers, 3)
    loop = loop_seconds("multivariate", textbook_distances)
    irls = loop_seconds("poisson", textbook_poisson)
    balanced = loop_seconds("logistic", textbook_logistic)
    rows = f"{ROWS:,} rows"
    return [
        Comparison(f"multivariate search, {rows}", distances, "NumPy loop", loop, "at least 20×"),
        Comparison(f"Poisson search's path, {rows}", poisson, "NumPy IRLS", irls, "at least 10×"),
        Comparison(
            f"binary search's path, {rows}", logistic, "NumPy IRLS", balanced, "at least 10×"
        ),
        Comparison("logistic outliers, 30,000 rows", verdict, "the target", 2.0, "at least 1×"),
    ]


def memory() -> list[tuple[str, int, int]]:
    """Return each job with the bytes of its numeric data, and its peak bytes above the imports."""
    lines = []
    for kind in ("multivariate", "poisson"):
        measured = harness.run_fresh("benchmarks.speed_forward_kinds", kind, MEMORY_ROWS)
        lines.append((f"{kind} search, {MEMORY_ROWS:,} rows", measured["data"], measured["peak"]))
    return lines


def measure_memory(kind: str, n_rows: int) -> dict[str, int]:
    search(kind, table(kind, 1_000)).subset(500)
    before = harness.resident_bytes()
    data = table(kind, n_rows)
    harness.reset_peak_memory()
    search(kind, data).subset(n_rows)
    return {"data": data.size * 8, "peak": harness.resident_bytes(peak=True) - before}


if __name__ == "__main__":  # the fresh process that `memory` starts
    print(json.dumps(measure_memory(sys.argv[1], int(sys.argv[2]))))
