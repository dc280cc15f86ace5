"""Stream a FIRM tree from Parquet, at a tenth of some number of rows and then at all of them.

python -m benchmarks.scale_firm [ROWS [FOLDER]]

Of the 20 predictors, ten are coded, six are real numbers, two of them with gaps, and four are text.
The file takes about 50 bytes a row, and the temporary files about 85.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import fissure as fs
from benchmarks.harness import markdown_table, resident_bytes, run_fresh

GROUP_ROWS = 500_000
WORDS = pa.array(["north", "south", "east", "west", "isles", "abroad"])


def row_group(rng: np.random.Generator, n_rows: int) -> pa.Table:
    coded = rng.integers(0, 10, (10, n_rows), dtype=np.int8)
    real = rng.normal(size=(6, n_rows))
    text = rng.integers(0, len(WORDS), (4, n_rows), dtype=np.int8)
    signal = 0.6 * (coded[0] > 4) + 0.3 * real[0] * (coded[0] > 4) + 0.4 * (text[0] % 2)
    real[4:][rng.random((2, n_rows)) < 0.05] = np.nan
    return pa.table(
        {f"coded{at}": column for at, column in enumerate(coded)}
        | {f"real{at}": column for at, column in enumerate(real)}
        | {f"text{at}": WORDS.take(column) for at, column in enumerate(text)}
        | {"y": signal + rng.logistic(size=n_rows) > 0.5}
    )


def write(path: Path, n_rows: int) -> None:
    rng = np.random.default_rng(0)
    schema = row_group(rng, 1).schema
    coded = [name for name in schema.names if not name.startswith("real")]
    with parquet.ParquetWriter(path, schema, use_dictionary=coded) as writer:
        for start in range(0, n_rows, GROUP_ROWS):
            writer.write_table(row_group(rng, min(GROUP_ROWS, n_rows - start)))


def measure(path: str) -> dict:
    start, processor_start = time.perf_counter(), time.process_time()
    tree = fs.firm_tree("y ~ .", path, stream=True, max_depth=3)
    return {
        "seconds": time.perf_counter() - start,
        "processor": time.process_time() - processor_start,
        "peak": resident_bytes(peak=True),
        "nodes": len(tree.nodes),
    }


def main(n_rows: int, folder: str | None) -> None:
    sizes, runs = (n_rows // 10, n_rows), []
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch, "rows.parquet")
        for size in (10_000, *sizes):  # the first fills the cache of compiled code
            write(path, size)
            runs.append(run_fresh("benchmarks.scale_firm", "--measure", path))
    _, small, large = runs
    rows = [
        [f"{size:,}", run["nodes"]]
        + [f"{value:.1f}" for value in (run["seconds"], run["processor"], run["peak"] / 1e6)]
        for size, run in zip(sizes, (small, large), strict=True)
    ]
    print(markdown_table(["rows", "nodes", "seconds", "CPU seconds", "peak MB"], rows))
    print(
        f"\nTen times the rows take {large['seconds'] / small['seconds']:.1f} times the time "
        f"(target 11) and {large['peak'] / small['peak']:.2f} times the memory (target 1.3)."
    )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--measure", file]:
            print(json.dumps(measure(file)))
        case arguments:
            main(int(float(arguments[0])) if arguments else 10**7, [*arguments, None, None][1])
