"""How often does FIRM split a root of pure noise, and how often does it find a real difference?

python -m benchmarks.study_firm [RUNS]
"""

import itertools
import sys

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks.harness import markdown_table, simulation_margin

ALPHA = 0.05
ROWS = (100, 1_000, 10_000)
PREDICTORS = (1, 5, 50)
RESPONSES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "t, 2 df": lambda rng, n: rng.standard_t(2, size=n),
    "50% class": lambda rng, n: rng.random(n) < 0.5,
    "5% class": lambda rng, n: rng.random(n) < 0.05,
    "1% class": lambda rng, n: rng.random(n) < 0.01,
}
SHARES = {
    "10 even": [0.1] * 10,
    "10 uneven": [0.3, 0.2, 0.15, 0.1, 0.08, 0.06, 0.04, 0.03, 0.02, 0.02],
    "2 uneven": [0.92, 0.08],
}
RULES = {
    "default": {},
    "grouped": {"rules": "firm", "multiple_comparison": "grouped"},
    "firm": {"rules": "firm"},
}
RUNS_PER_TABLE = 50  # each has a fresh response


def splits(data: pd.DataFrame, rules: str) -> bool:
    tree = fs.firm_tree("y ~ .", data, max_depth=1, n_threads=1, **RULES[rules])
    return len(tree.nodes) > 1


def tables(rng, n_runs: int, n_rows: int, n_predictors: int, shares: list[float]):
    for run in range(n_runs):
        if run % RUNS_PER_TABLE == 0:
            codes = rng.choice(len(shares), size=(n_predictors, n_rows), p=shares)
            data = pd.DataFrame(codes.T).add_prefix("x")
        yield data


def false_splits(n_runs: int, cell: tuple, rules: str) -> float:
    response, levels, n_rows, n_predictors = cell
    rng = np.random.default_rng(list(repr(cell).encode()))
    return np.mean(
        [
            splits(data.assign(y=RESPONSES[response](rng, n_rows)), rules)
            for data in tables(rng, n_runs, n_rows, n_predictors, SHARES[levels])
        ]
    )


def power(n_runs: int, n_rows: int, n_predictors: int) -> list[float]:
    """The upper half of one predictor's levels has a higher mean, found about half the time."""
    rng = np.random.default_rng([n_rows, n_predictors])
    shift = 2 * {1: 2.6, 5: 3.1, 50: 3.7}[n_predictors] / np.sqrt(n_rows)
    found = []
    for data in tables(rng, n_runs, n_rows, n_predictors, SHARES["10 even"]):
        data = data.assign(y=rng.normal(size=n_rows) + shift * (data["x0"] >= 5))
        found.append([splits(data, rules) for rules in RULES])
    return np.mean(found, axis=0).tolist()


def main(n_runs: int = 300) -> int:
    sizes = list(itertools.product(ROWS, PREDICTORS))
    rows, rates = [], []
    for response, levels in itertools.product(RESPONSES, SHARES):
        found = [false_splits(n_runs, (response, levels, *size), "default") for size in sizes]
        manual = false_splits(n_runs, (response, levels, 100, 5), "firm")
        rows.append([response, levels, *(f"{100 * rate:.1f}" for rate in (*found, manual))])
        rates += found
    header = [f"{n_rows:,} × {n_predictors}" for n_rows, n_predictors in sizes]
    print(f"Percentage of noise roots split, by rows × predictors ({n_runs} runs a cell)\n")
    print(markdown_table(["response", "levels", *header, "`firm`, 100 × 5"], rows))
    limit = ALPHA + simulation_margin(ALPHA, n_runs)
    print(f"\nMean {np.mean(rates):.1%}, largest {max(rates):.1%}. 5% + 3 s.e. is {limit:.1%}.\n")

    powers = [power(n_runs, *size) for size in sizes]
    kept = [default / grouped for default, grouped, _ in powers]
    rows = [
        [size, *(f"{100 * value:.1f}" for value in (*found, share))]
        for size, found, share in zip(header, powers, kept, strict=True)
    ]
    print("Power in percent, with a normal response and even levels\n")
    print(markdown_table(["rows × predictors", *RULES, "default / grouped"], rows))
    return int(max(rates) > limit or min(kept) < 0.9)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
