"""What the benchmarks and studies share: clocks, memory, peers and tables."""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEER_PYTHON = ROOT / "benchmarks" / ".peers" / "bin" / "python"


@dataclass(frozen=True)
class Comparison:
    """One line of the speed table. `ratio` is `other_seconds / seconds`."""

    job: str
    seconds: float
    other: str  # a peer, a floor, or fissure on another size
    other_seconds: float
    target: str

    @property
    def ratio(self) -> float:
        return self.other_seconds / self.seconds


def best_time(run: Callable[[], object], repeats: int = 5, *, warm_up: bool = True) -> float:
    """Return the least wall time of `repeats` calls, after one that compiles and fills caches."""
    if warm_up:
        run()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def run_json(*command: object) -> dict:
    """Run a program from the project's root, and return the JSON on its last line of output."""
    done = subprocess.run(list(map(str, command)), cwd=ROOT, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def run_peer(script: str, *arguments: object) -> dict:
    """Run a script of `benchmarks/peers/` under R or the peers' Python. It times itself."""
    program = "Rscript" if script.endswith(".R") else PEER_PYTHON
    return run_json(program, ROOT / "benchmarks" / "peers" / script, *arguments)


def run_fresh(module: str, *arguments: object) -> dict:
    """Run a benchmark module in a new process, which a measurement of memory needs."""
    return run_json(sys.executable, "-m", module, *arguments)


def resident_bytes(*, peak: bool = False) -> int:
    """Return this process's resident memory, mapped files included, now or at its peak (Linux)."""
    field = "VmHWM:" if peak else "VmRSS:"
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def reset_peak_memory() -> None:
    """Start a new peak from the present resident memory (Linux)."""
    Path(f"/proc/{os.getpid()}/clear_refs").write_text("5")


def simulation_margin(rate: float, n_runs: int) -> float:
    """Return three standard errors of a share estimated from `n_runs` runs."""
    return 3 * math.sqrt(rate * (1 - rate) / n_runs)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table that can be pasted into the manual."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def comparison_table(comparisons: Iterable[Comparison]) -> str:
    """Return some comparisons as a table. A ratio above 1 means that the job is the faster."""
    rows = [
        (c.job, f"{c.seconds:.3g}", c.other, f"{c.other_seconds:.3g}", _times(c.ratio), c.target)
        for c in comparisons
    ]
    return markdown_table(("job", "seconds", "against", "seconds", "ratio", "target"), rows)


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"
