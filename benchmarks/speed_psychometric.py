"""Paired-comparison, item response and multivariate normal trees, against psychotree and by size.

Run `python -m benchmarks psychometric`.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks.harness import ROOT, Comparison, best_time, run_peer
from tests.models.simulate_psychometric import responses

NUMERIC = ["z1", "z2", "z3", "z4", "z5"]
N_COLUMNS = {
    "bradley_terry": 6,
    "rasch": 20,
    "rating_scale": 10,
    "partial_credit": 10,
    "multivariate_normal": 5,
}


def simulated(model: str, n_rows: int, missing: float = 0.0) -> tuple[pd.DataFrame, int]:
    """Return a table with four subgroups among seven variables, and its number of responses."""
    rng = np.random.default_rng(0)
    people = pd.DataFrame({name: rng.random(n_rows) for name in NUMERIC})
    people["sex"] = pd.Categorical.from_codes(rng.integers(2, size=n_rows), ["female", "male"])
    people["region"] = pd.Categorical.from_codes(rng.integers(4, size=n_rows), list("abcd"))
    shift = np.where(people["z1"] < 0.5, people["sex"] == "male", 2 + (people["z2"] > 0.4)) * 0.4
    y = responses(model, np.random.default_rng(1), shift, N_COLUMNS[model], missing=missing)
    return y.join(people), y.shape[1]


def grow(model: str, table: pd.DataFrame, n_responses: int, **options: object) -> object:
    """Grow the tree of a table whose first columns are the responses."""
    formula = f"cbind({table.columns[0]}:{table.columns[n_responses - 1]}) ~ ."
    return fs.model_tree(formula, table, model=model, **options)


def against_psychotree(
    job: str, model: str, table: pd.DataFrame, n_responses: int, target: str
) -> Comparison:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        table.to_csv(path, index=False)
        peer = run_peer("psychotree.R", model, path, n_responses, 3 if len(table) < 1000 else 1)
    seconds = best_time(lambda: grow(model, table, n_responses))
    leaves = len(grow(model, table, n_responses).leaves)
    other = f"psychotree, {peer['leaves']} leaves"
    return Comparison(f"{job}, {leaves} leaves", seconds, other, peer["seconds"], target)


def by_size(model: str, n_rows: int, missing: float = 0.0) -> Comparison:
    def seconds(size: int) -> float:
        table, n_responses = simulated(model, size, missing)
        return best_time(lambda: grow(model, table, n_responses, max_depth=2), 2)

    job = f"{model}{f', {missing:.0%} unanswered' if missing else ''}, {n_rows:,} rows"
    return Comparison(job, seconds(n_rows), "ten times the rows", seconds(10 * n_rows), "≤ 13")


def comparisons() -> Iterator[Comparison]:
    topmodel = pd.read_csv(ROOT / "data" / "topmodel2007.csv")
    yield against_psychotree("Bradley-Terry, Topmodel", "bradley_terry", topmodel, 15, "≥ 10")
    # psychotree refits at every distinct value, so it is given few, as ages have.
    table, n_items = simulated("rasch", 5_000)
    table[NUMERIC] = np.floor(table[NUMERIC] * 50)
    yield against_psychotree("Rasch, 5,000 by 20", "rasch", table, n_items, "≥ 30")
    for model in N_COLUMNS:
        yield by_size(model, 20_000)
    yield by_size("rasch", 2_000, missing=0.1)
