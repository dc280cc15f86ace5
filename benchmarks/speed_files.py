"""Reading a 100 MB CSV file beside Arrow's reader, and scoring a million rows beside reading."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import fissure as fs
from benchmarks.harness import Comparison, best_time
from fissure.api.trees.scoring import write_scores

N_ROWS = 1_000_000  # which makes 100 MB


def customers(n_rows: int) -> pd.DataFrame:
    """Return measurements, counts, labels and dates, some of them missing."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"x{at}": rng.normal(50, 10, n_rows).round(5) for at in range(5)})
    frame["score"] = rng.normal(size=n_rows)
    frame["age"] = rng.integers(18, 90, n_rows)
    frame["visits"] = rng.poisson(3, n_rows)
    frame["region"] = rng.choice(["north", "south", "east", "west", "islands"], n_rows)
    frame["plan"] = rng.choice(["basic", "plus", "family"], n_rows)
    frame["joined"] = np.datetime64("2020-01-01") + rng.integers(1500, size=n_rows)
    slope = 0.1 * (frame["age"] > 50) + 0.05 * (frame["region"] == "north")
    signal = slope * frame["x0"] + (frame["x1"] > 55) + (frame["plan"] == "plus")
    frame["spend"] = (signal + rng.normal(size=n_rows)).round(3)
    frame.loc[rng.random(n_rows) < 0.05, "x1"] = np.nan
    return frame


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    table = pa.table(frame.astype({"joined": "date32[pyarrow]"}))
    csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))


def other_shapes() -> dict[str, pa.Table]:
    """Return tables of about 100 MB that lean on one kind of column."""
    rng = np.random.default_rng(0)
    notes = [f"call {at} about the last bill, as promised in writing" for at in range(N_ROWS)]
    amounts = np.where(rng.random(N_ROWS) < 0.1, "NA", rng.normal(size=N_ROWS).astype(str))
    answers = ["agree", "neutral", "never"]
    return {
        "digits": pa.table({f"q{at}": rng.integers(10, size=N_ROWS) for at in range(50)}),
        "labels": pa.table({f"q{at}": rng.choice(answers, N_ROWS) for at in range(12)}),
        "free text and NA": pa.table(
            {
                "id": np.arange(N_ROWS),
                "note": notes,
                "amount": amounts,
                "plan": rng.choice(answers, N_ROWS),
            }
        ),
    }


def reading(path: Path, contents: str) -> Comparison:
    job = f"read a CSV file of {path.stat().st_size / 1e6:.0f} MB: {contents}"
    ours, arrow = best_time(lambda: fs.read(path), 3), best_time(lambda: csv.read_csv(path), 3)
    return Comparison(job, ours, "pyarrow.csv.read_csv", arrow, "at least 1/3")


def comparisons() -> list[Comparison]:
    frame = customers(N_ROWS)
    sample, splitters = frame.head(20_000), "x1 + x2 + age + visits + region + plan"
    trees = {
        "FIRM tree": fs.firm_tree(f"spend ~ x0 + {splitters}", sample),
        "linear model tree": fs.model_tree(f"spend ~ x0 + score | {splitters}", sample),
    }
    with tempfile.TemporaryDirectory() as folder, Path(os.devnull).open("wb") as nowhere:
        path = Path(folder, "customers.csv")
        found = []
        for contents, table in other_shapes().items():
            csv.write_csv(table, path)
            found.append(reading(path, contents))
        write_csv(frame, path)
        found.append(reading(path, "numbers, labels and dates"))
        frame, seconds = fs.read(path), found[-1].seconds
        for name, tree in trees.items():
            job = f"{N_ROWS:,} rows, {name} of {len(tree.leaves)} leaves"
            in_memory = best_time(lambda tree=tree: tree.predict(frame))
            streamed = best_time(lambda tree=tree: write_scores(tree, path, nowhere), 3)
            found += [
                Comparison(f"predict {job}", in_memory, "reading them", seconds, "above 1"),
                Comparison(f"read, score and write {job}", streamed, "reading them", seconds, ""),
            ]
    return found
