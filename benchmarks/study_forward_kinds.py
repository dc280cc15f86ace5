"""False alarms and masked clusters in the searches of multivariate data, GLMs and nonlinear models.

Run `python -m benchmarks.study_forward_kinds`, or name some of its parts: multivariate, masked,
glm, nonlinear, clusters. It exits with 1 if a cell is above 2% by more than simulation error, or
if a clean sample loses half its rows.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import fissure as fs
from benchmarks.harness import markdown_table, simulation_margin
from benchmarks.study_forward import holds
from fissure.forward.core.records import Setup
from fissure.forward.multivariate.search import search_multivariate
from fissure.forward.options import RULE_SETS, SearchOptions
from tests.forward.kinds import calcium_model, correlated, frame_of, glm_table, uptake_table

RUNS_BY_ROWS = {30: 1000, 50: 1000, 100: 1000, 200: 1000, 1_000: 400, 10_000: 60, 100_000: 10}
N_VARIABLES = (2, 5, 10)
GLM_RUNS_BY_ROWS = {30: 150, 100: 100, 1_000: 15}
GLMS = {
    "Poisson, means near 7": ("poisson", "log", 2, 0.5),
    "Poisson, means near 1": ("poisson", "log", 0, 0.5),
    "gamma, log link": ("gamma", "log", 0, 0.5),
    "logistic": ("binomial", "logit", -0.5, 1.5),
}
MASKED_RUNS = 40

Find = Callable[[np.random.Generator], tuple[np.ndarray, int]]  # the rows declared, and n


def shares_declared(find: Find, n_runs: int) -> np.ndarray:
    found = (find(np.random.default_rng([2, run])) for run in range(n_runs))
    return np.array([len(rows) / n_rows for rows, n_rows in found])


def multivariate_outliers(Y: np.ndarray, rules: str = "calibrated") -> np.ndarray:
    setup = Setup(options=SearchOptions(**RULE_SETS[rules]))
    return search_multivariate(Y, tuple(frame_of(Y[:0])), setup).verdict.outliers


def multivariate() -> bool:
    def find(n_rows: int, v: int, rules: str, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        return multivariate_outliers(correlated(rng, n_rows, v), rules), n_rows

    lines, cells = [], []
    for n_rows, n_runs in RUNS_BY_ROWS.items():
        row = [shares_declared(partial(find, n_rows, v, "calibrated"), n_runs) for v in N_VARIABLES]
        fsda = shares_declared(partial(find, n_rows, 10, "fsda"), n_runs) if n_rows < 200 else None
        rates = ["" if cell is None else f"{np.mean(cell > 0):.1%}" for cell in (*row, fsda)]
        lines.append([f"{n_rows:,}", f"{n_runs:,}", *rates])
        cells += row
    variables = [f"{v} variables" for v in N_VARIABLES]
    print(markdown_table(["rows", "samples", *variables, '10, `rules="fsda"`'], lines))
    print(f"\nAll cells: {np.mean(np.concatenate(cells) > 0):.2%}.")
    return all(map(holds, cells))


def masked() -> bool:
    from sklearn.covariance import MinCovDet

    n_rows, v, lines = 200, 5, []
    for share in (0, 0.05, 0.1, 0.2, 0.3):
        size, outcomes = int(share * n_rows), []
        for run in range(MASKED_RUNS):
            Y = np.random.default_rng([3, run]).normal(size=(n_rows, v))
            Y[:size] = Y[:size] / 2 + 6 / v**0.5
            squares = MinCovDet(random_state=run).fit(Y).mahalanobis(Y)
            cut_offs = special.chdtri(v, [0.025, 0.01 / n_rows])
            found = [multivariate_outliers(Y), *(np.flatnonzero(squares > c) for c in cut_offs)]
            outcomes.append([(np.sum(f < size) > size / 2, np.sum(f >= size)) for f in found])
        cells = [
            f"{f'{hits:.0%}' if size else 'n/a'} / {lost:.1f}"
            for hits, lost in np.mean(outcomes, axis=0)
        ]
        lines.append([f"{share:.0%}", *cells])
    print(
        markdown_table(["cluster", "fissure", "MinCovDet, 97.5%", "MinCovDet, Bonferroni"], lines)
    )
    return True


def spoil(data: pd.DataFrame, family: str, size: int) -> pd.DataFrame:
    """Make the first rows a cluster at the edge of the design, whose responses are too high."""
    level = {"poisson": 4 * data["y"].mean() + 4, "gamma": 3, "binomial": 1}[family]
    data.loc[: size - 1, ["x1", "x2"]] = data[["x1", "x2"]] / 4 - (4 if family == "binomial" else 1)
    data.loc[: size - 1, "y"] = int(level)
    return data


def glm() -> bool:
    def find(
        shape: tuple, n_rows: int, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, int]:
        data = spoil(glm_table(rng, n_rows, *shape), shape[0], size)
        model = fs.models.GLM(*shape[:2])
        return fs.forward_search("y ~ x1 + x2", data, model=model).outliers, n_rows

    lines, cells = [], []
    for name, shape in GLMS.items():
        row = [shares_declared(partial(find, shape, n, 0), r) for n, r in GLM_RUNS_BY_ROWS.items()]
        found = [find(shape, 200, 10, np.random.default_rng([4, run]))[0] for run in range(10)]
        hits, lost = np.mean([(np.sum(f < 10) > 5, np.sum(f >= 10)) for f in found], axis=0)
        counts = (f"{np.count_nonzero(cell)} of {len(cell)}" for cell in row)
        lines.append([name, *counts, f"{hits:.0%} / {lost:.1f}"])
        cells += row
    sizes = [f"{n_rows:,} rows" for n_rows in GLM_RUNS_BY_ROWS]
    print(markdown_table(["model", *sizes, "cluster of 10 in 200"], lines))
    print(f"\nAll cells: {np.mean(np.concatenate(cells) > 0):.2%}.")
    return all(map(holds, cells))


def nonlinear() -> bool:
    def find(n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        data = uptake_table(rng, n_rows)
        search = fs.forward_search("y ~ x1", data, model=calcium_model(), n_subsets=50)
        return search.outliers, n_rows

    cells = {n: shares_declared(partial(find, n), runs) for n, runs in {30: 200, 100: 100}.items()}
    lines = [(n, f"{np.count_nonzero(cell)} of {len(cell)}") for n, cell in cells.items()]
    print(markdown_table(["rows", "clean samples with an outlier"], lines))
    return all(map(holds, cells.values()))


def clusters() -> bool:
    n_runs, lines, n_false = 15, [], 0
    for sizes, v in ((30, 50), 2), ((60, 90, 150), 3), ((100, 200), 6), ((300, 700), 5):
        wrong, right = 0, 0
        for run in range(n_runs):
            Y = np.random.default_rng([5, run]).normal(size=(sum(sizes), v))
            wrong += bool(fs.cluster_search("~ .", frame_of(Y)).groups)
            truth = np.repeat(np.arange(len(sizes)), sizes)
            Y[np.arange(len(Y)), truth] += 8 / 2**0.5
            groups = fs.cluster_search("~ .", frame_of(Y)).groups
            shared = [np.bincount(truth[rows], minlength=len(sizes)) / sizes for rows in groups]
            right += len(groups) == len(sizes) and bool((np.max(shared, axis=0) > 0.9).all())
        lines.append(
            [" + ".join(map(str, sizes)), v, f"{right} of {n_runs}", f"{wrong} of {n_runs}"]
        )
        n_false += wrong
    print(markdown_table(["groups", "variables", "all found", "one population split"], lines))
    total = n_runs * len(lines)
    return n_false / total <= 0.02 + simulation_margin(0.02, total)


PARTS = {part.__name__: part for part in (multivariate, masked, glm, nonlinear, clusters)}

if __name__ == "__main__":
    passed = []
    for name in sys.argv[1:] or PARTS:
        print(f"\n## {name}\n", flush=True)
        passed.append(PARTS[name]())
    sys.exit(not all(passed))
