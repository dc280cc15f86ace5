"""Model trees grown on bins, which is how they grow from a stream or on Dask."""

from functools import partial

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks.study_traits import Cell

ENTRY, N_ROWS = "model_tree(binned=True)", 2000
NULLS = {
    "normal errors": "linear",
    "spread grows with a variable": "linear",
    "skewed errors whose spread differs by level": "linear",
    "a regressor is split on too": "linear",
    "sampling weights": "linear",
    "2% events": "logistic",
    "overdispersed counts": "poisson",
}


def variables(rng: np.random.Generator, n_rows: int = N_ROWS) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "x": rng.normal(size=n_rows),
            "z": rng.normal(size=n_rows),
            "gaps": np.where(rng.random(n_rows) < 0.1, np.nan, rng.integers(0, 10, n_rows)),
            "level": pd.Categorical(np.minimum(rng.geometric(0.2, n_rows), 30).astype(str)),
        }
    )


def has_false_split(trait: str, rng: np.random.Generator) -> bool:
    table, errors, options = variables(rng), rng.normal(size=N_ROWS), {}
    if trait.startswith("spread"):
        errors *= np.exp(table.z)
    elif trait.startswith("skewed"):
        errors = (np.exp(errors) - np.exp(0.5)) * (1 + 2 * (table.level.astype(int) % 3 == 0))
    elif trait.startswith("a regressor"):
        table["z"] = table.x
    elif trait.startswith("sampling"):
        table["w"], options = np.exp(table.z / 2 + rng.normal(size=N_ROWS) / 2), {"weights": "w"}
    table["y"] = table.x + errors
    if NULLS[trait] == "logistic":
        table["y"] = table.x / 2 - 4 + rng.logistic(size=N_ROWS) > 0
    elif NULLS[trait] == "poisson":
        table["y"] = rng.poisson(np.exp(table.x / 2) * rng.gamma(0.5, 2, N_ROWS))
    return is_split("y ~ x | z + gaps + level", table, model=NULLS[trait], **options)


def finds_a_change(rng: np.random.Generator, *, binned: bool) -> bool:
    table = variables(rng)
    table["y"] = table.x * (1 + 0.2 * (table.z > 0.3)) + rng.normal(size=N_ROWS)
    return is_split("y ~ x | z + gaps + level", table, binned=binned)


def is_split(formula: str, table: pd.DataFrame, binned: bool = True, **options) -> bool:
    tree = fs.model_tree(formula, table, binned=binned, max_depth=1, n_threads=1, **options)
    return len(tree.nodes) > 1


def cells() -> list[Cell]:
    found = [
        Cell(ENTRY, trait, "false split", partial(has_false_split, trait), 0.05, repeats=200)
        for trait in NULLS
    ]
    for entry, binned in ((ENTRY, True), ("model_tree", False)):
        sample = partial(finds_a_change, binned=binned)
        found.append(Cell(entry, "a slope changes by 0.2", "power", sample, repeats=100))
    return found
