"""Install the peers, time them beside fissure, and print ratios and peak memory.

Run `python -m benchmarks` on an idle machine, or name some areas: `python -m benchmarks firm mob`.
"""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks import harness

PYTHON_PEERS = ("modeltrees==0.1.0", "CHAID==5.5.1", "lightgbm", "pandas", "pyarrow", "ruptures")
R_PEERS = ("partykit", "psychotree", "sandwich", "strucchange", "survival")
AREAS = sorted(
    path.stem.removeprefix("speed_") for path in Path(__file__).parent.glob("speed_*.py")
)


def install_python_peers() -> None:
    """Give the peers an environment of their own, since modeltrees needs Python 3.13."""
    folder = harness.PEER_PYTHON.parents[1]
    if (folder / "ready").exists():
        return
    uv = [sys.executable, "-m", "uv", "--quiet"]
    python = os.environ.get("PEER_PYTHON", "3.13")
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "uv"], check=True)
    found = os.environ | {"PYENV_VERSION": "3.13"}  # or pyenv's shim would hide it
    subprocess.run([*uv, "venv", "--clear", "--python", python, folder], check=True, env=found)
    subprocess.run(
        [*uv, "pip", "install", "--python", harness.PEER_PYTHON, *PYTHON_PEERS], check=True
    )
    (folder / "ready").touch()


def install_r_peers() -> None:
    """Install Debian's packages, unless R already has them."""
    load = ";".join(f"library({name})" for name in R_PEERS)
    if (
        shutil.which("Rscript")
        and not subprocess.run(["Rscript", "-e", load], capture_output=True).returncode
    ):
        return
    command = ["apt-get", "install", "-y", "-qq", *(f"r-cran-{name}" for name in R_PEERS)]
    if not shutil.which("apt-get") or os.geteuid() != 0:
        sys.exit(f"The R peers are missing. On Debian: sudo {' '.join(command)}")
    subprocess.run(["apt-get", "update", "-qq"], check=True)
    subprocess.run(command, check=True, stdout=sys.stderr)


def print_area(area: str) -> None:
    module = importlib.import_module(f"benchmarks.speed_{area}")
    print(f"\n### {area.replace('_', ' ').capitalize()}\n")
    print(harness.comparison_table(module.comparisons()), flush=True)
    if hasattr(module, "memory"):
        rows = [
            (job, f"{data / 1e6:,.0f}", f"{peak / 1e6:,.0f}", f"{peak / data:.1f}×")
            for job, data, peak in module.memory()
        ]
        header = ("job", "numeric data, MB", "peak above the imports, MB", "ratio")
        print(f"\n{harness.markdown_table(header, rows)}", flush=True)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(AREAS):
        sys.exit(f"There is no benchmark {min(unknown)!r}. Choose from {', '.join(AREAS)}.")
    install_python_peers()
    install_r_peers()
    for area in sys.argv[1:] or AREAS:
        print_area(area)
