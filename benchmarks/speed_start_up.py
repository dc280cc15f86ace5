"""The time from the shell to an answer: warm, and on the first run after installing."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import ROOT, Comparison, best_time

COMMANDS = {
    "firm": ["data/firm_head_injury_emv.csv", "outcome ~ emv", "--type", "emv=floating"],
    "mob": [
        "data/titanic.csv",
        "Survived ~ Treatment | Age + Gender + Class",
        "--model",
        "logistic",
    ],
    "mob (linear)": ["data/journals.csv", "log_subs ~ log_citeprice | price + age + society"],
    "forward": ["data/mandible.csv", "length ~ age"],
    "forward (logistic)": ["data/vaso.csv", "y ~ log(volume) + log(rate)", "--model", "logistic"],
    "diagnose": ["data/cps1985.csv", "wage ~ education + experience | gender + union + sector"],
    "forest": ["data/cps1985.csv", "wage ~ education | experience + gender + union + sector"],
    "breaks": ["data/cps1985.csv", "wage ~ education", "--along", "experience"],
}


def seconds(arguments: list[str], cache: str, repeats: int) -> float:
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}

    def run() -> None:
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL, check=True)

    return best_time(run, repeats, warm_up=False)


def comparisons() -> Iterator[Comparison]:
    subprocess.run([sys.executable, "-m", "compileall", "-q", ROOT / "src"], check=True)
    bare, help_ = (seconds(arguments, "", 5) for arguments in (["-c", ""], ["-m", "fissure", "-h"]))
    yield Comparison("fissure --help", help_, "Python alone", bare, "under 0.3 s")
    for name, arguments in COMMANDS.items():
        with tempfile.TemporaryDirectory() as cache:
            command = ["-m", "fissure", name.split()[0], *arguments]
            first, warm = seconds(command, cache, 1), seconds(command, cache, 5)
        yield Comparison(f"fissure {name}", warm, "its first run", first, "1.5 s; first run 8 s")
    with tempfile.TemporaryDirectory() as cache:
        first = seconds(["-m", "fissure", "compile"], cache, 1)
        before = set(Path(cache).rglob("*.nbc"))
        for name, arguments in COMMANDS.items():
            seconds(["-m", "fissure", name.split()[0], *arguments], cache, 1)
        if later := set(Path(cache).rglob("*.nbc")) - before:
            raise AssertionError(f"`fissure compile` left out {sorted(f.name for f in later)}.")
        warm = seconds(["-m", "fissure", "compile"], cache, 1)
    yield Comparison("fissure compile", warm, "its first run", first, "")
