"""Time a forest of treatment effects beside grf and EconML, and measure its memory.

Run `python -m benchmarks forest`. grf comes from conda-forge, through micromamba, unless
GRF_RSCRIPT names an Rscript that has it.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fissure as fs
from benchmarks import harness
from benchmarks.effect_designs import study
from benchmarks.harness import Comparison

PEERS = harness.PEER_PYTHON.parents[1]
SCRIPTS = harness.ROOT / "benchmarks" / "peers"
N_ROWS, MILLION, N_THREADS = 20_000, 1_000_000, 2


def run_grf(*arguments: object) -> dict:
    """Run `grf_forest.R`, after installing grf if need be."""
    rscript = Path(os.environ.get("GRF_RSCRIPT", PEERS / "grf" / "bin" / "Rscript"))
    if not rscript.exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", PEERS / "grf", "r-grf"], check=True)
    return harness.run_json(rscript, SCRIPTS / "grf_forest.R", *arguments)


def run_econml(*arguments: object) -> dict:
    """Run `econml_forest.py`, in an environment of its own."""
    folder = PEERS / "econml"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", "econml"], check=True)
        (folder / "ready").touch()
    return harness.run_json(folder / "bin" / "python", SCRIPTS / "econml_forest.py", *arguments)


def measure(n_rows: int) -> dict:
    """Fit 2,000 trees, and give up to 20,000 new rows their effects and intervals."""

    def run(rows, new):
        fs.model_forest("y ~ w | .", rows, treatment="w", n_threads=N_THREADS).effects(new)

    rows, new = study("D", n_rows, 0)[0], study("D", min(n_rows, N_ROWS), 1)[0]
    run(rows.head(300), new.head(10))
    harness.reset_peak_memory()
    before, start = harness.resident_bytes(), time.perf_counter()
    run(rows, new)
    added = harness.resident_bytes(peak=True) - before
    return {"seconds": time.perf_counter() - start, "bytes": added}


@functools.cache
def _results() -> dict[str, dict]:
    with tempfile.TemporaryDirectory() as folder:
        rows, new, out = (Path(folder) / f"{name}.csv" for name in ("rows", "new", "out"))
        for seed, path in enumerate((rows, new)):
            study("D", N_ROWS, seed)[0].to_csv(path, index=False)
        found = {
            "grf": run_grf(rows, new, out, N_THREADS),
            "EconML": run_econml(rows, new, N_THREADS),
        }
    return found | {n: harness.run_fresh("benchmarks.speed_forest", n) for n in (N_ROWS, MILLION)}


def comparisons() -> list[Comparison]:
    found, job = _results(), "forest of 2,000 trees, 20,000 rows by 10, two threads"
    own = found[N_ROWS]["seconds"]
    return [
        Comparison(job, own, "grf", found["grf"]["seconds"], "10×"),
        Comparison(job, own, "EconML, 100 trees", found["EconML"]["seconds"], ""),
        Comparison("the same, a million rows", found[MILLION]["seconds"], "20,000 rows", own, ""),
    ]


def memory() -> list[tuple[str, int, int]]:
    found = _results()
    jobs = [(N_ROWS, "forest", N_ROWS), ("grf", "grf", N_ROWS), (MILLION, "forest", MILLION)]
    return [(f"{name}, {n:,} rows", n * 12 * 8, found[key]["bytes"]) for key, name, n in jobs]


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]))))
