"""Each entry point's error rates under default options, on tables with the traits of real ones.

Run `python -m benchmarks.study_traits [--seed N] [--scale S] [--only TEXT] [AREA ...]`. An area is
a module of `benchmarks/traits/` with a function `cells()`.
"""

import argparse
import importlib
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from benchmarks.harness import markdown_table

AREAS = sorted(path.stem for path in (Path(__file__).parent / "traits").glob("[!_]*.py"))


@dataclass(frozen=True)
class Cell:
    """One entry point on one kind of table.

    `sample` simulates a table, and returns what was counted in it: one truth value or share, or a
    list of them, such as whether each leaf's interval covers. The rate is the mean of them all.
    """

    entry: str
    trait: str
    measure: str
    sample: Callable[[np.random.Generator], object]
    at_most: float | None = None
    at_least: float | None = None
    repeats: int = 400


def rate_of(cell: Cell, seed: int, repeats: int) -> tuple[float, float]:
    """Return a cell's rate and its standard error. A cell's draws depend on no other cell."""
    name = zlib.crc32(f"{cell.entry} {cell.trait} {cell.measure}".encode())
    counted = [
        np.ravel(cell.sample(np.random.default_rng([seed, name, k]))) for k in range(repeats)
    ]
    sums, sizes = np.array([(each.sum(), len(each)) for each in counted], float).T
    rate = sums.sum() / max(sizes.sum(), 1)
    return rate, math.hypot(*(sums - rate * sizes)) / max(sizes.sum(), 1)


def row_of(cell: Cell, seed: int, scale: float) -> list[object]:
    """Return a line of the table. A target is missed if the rate is two standard errors past it."""
    repeats = math.ceil(cell.repeats * scale)
    rate, error = rate_of(cell, seed, repeats)
    bounds = {"≥": cell.at_least, "≤": cell.at_most}
    target = ", ".join(f"{sign} {100 * at:g}%" for sign, at in bounds.items() if at is not None)
    slack = 2 * error or 3 / repeats  # the rule of three, where every sample agreed
    too_high = cell.at_most is not None and rate - slack > cell.at_most
    too_low = cell.at_least is not None and rate + slack < cell.at_least
    target += " (missed)" if too_high or too_low else ""
    return [
        cell.entry,
        cell.trait,
        cell.measure,
        repeats,
        f"{rate:.1%} ± {100 * error:.1f}",
        target,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=", ".join(AREAS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the samples in a cell")
    parser.add_argument("--only", default="", help="run the cells with this text in their names")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    given = parser.parse_args()
    for area in given.areas or AREAS:
        cells = importlib.import_module(f"benchmarks.traits.{area}").cells()
        cells = [c for c in cells if given.only in f"{c.entry} {c.trait} {c.measure}"]
        rows = Parallel(given.jobs)(delayed(row_of)(c, given.seed, given.scale) for c in cells)
        header = ["entry point", "table", "counted", "samples", "rate ± s.e.", "target"]
        title = area.replace("_", " ").capitalize()
        print(f"\n### {title}\n\n{markdown_table(header, rows)}", flush=True)


if __name__ == "__main__":
    main()
