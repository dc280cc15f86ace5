"""Stream a model tree from Parquet, and print its time and peak memory at each number of rows.

python -m benchmarks.scale_model_tree [--model linear|logistic] [--folder FOLDER] [ROWS ...]

There are three coefficients, four true leaves and ten variables: five coded, three real numbers and
two of text. The file takes about 50 bytes a row, and the temporary files about 120.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import fissure as fs
from benchmarks.harness import markdown_table, resident_bytes, run_fresh
from benchmarks.scale_firm import GROUP_ROWS, WORDS

FORMULAS = {"linear": "y ~ x1 + x2 | . - x1 - x2", "logistic": "I(y > 0) ~ x1 + x2 | . - x1 - x2"}


def row_group(rng: np.random.Generator, n_rows: int) -> pa.Table:
    coded = rng.integers(0, 10, (5, n_rows), dtype=np.int8)
    x1, x2, *real = rng.normal(size=(5, n_rows))
    text = rng.integers(0, len(WORDS), (2, n_rows), dtype=np.int8)
    signal = np.where(coded[0] > 4, x1 + 0.5 * x2 * (real[0] > 0), 0.4 * (text[0] % 2))
    real[2][rng.random(n_rows) < 0.05] = np.nan
    return pa.table(
        {f"coded{at}": column for at, column in enumerate(coded)}
        | {f"real{at}": column for at, column in enumerate(real)}
        | {f"text{at}": WORDS.take(column) for at, column in enumerate(text)}
        | {"x1": x1, "x2": x2, "y": signal + rng.logistic(size=n_rows)}
    )


def write(path: Path, n_rows: int) -> None:
    rng = np.random.default_rng(0)
    schema = row_group(rng, 1).schema
    coded = [name for name in schema.names if name.startswith(("coded", "text"))]
    with parquet.ParquetWriter(path, schema, use_dictionary=coded) as writer:
        for start in range(0, n_rows, GROUP_ROWS):
            writer.write_table(row_group(rng, min(GROUP_ROWS, n_rows - start)))


def measure(path: str, model: str) -> list[float]:
    start, processor_start = time.perf_counter(), time.process_time()
    tree = fs.model_tree(FORMULAS[model], path, model=model, stream=True)
    times = [time.perf_counter() - start, time.process_time() - processor_start]
    return [len(tree.leaves), *times, resident_bytes(peak=True) / 1e6]


def main(sizes: list[int], model: str, folder: str | None) -> None:
    rows = []
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch, "rows.parquet")
        for size in (10_000, *sizes):  # the first fills the cache of compiled code
            write(path, size)
            run = run_fresh("benchmarks.scale_model_tree", "--model", model, "--measure", path)
            rows.append([f"{size:,}", *map(round, run)])
    print(markdown_table(["rows", "leaves", "seconds", "CPU seconds", "peak MB"], rows[1:]))
    print("\nThe target is under 1,000 MB for 50 million rows.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=float, default=[5e6, 5e7])
    parser.add_argument("--model", choices=FORMULAS, default="linear")
    parser.add_argument("--folder")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.measure:
        print(json.dumps(measure(given.measure, given.model)))
    else:
        main(list(map(int, given.rows)), given.model, given.folder)
