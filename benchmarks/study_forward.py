"""False alarms and masked clusters in the forward search for linear regression.

Run `python -m benchmarks.study_forward`, or name some of its parts: clean, tied, masked.
It exits with 1 if a default cell is above 2% by more than simulation error, or loses half its rows.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.harness import markdown_table, simulation_margin
from fissure.forward.core.records import Setup
from fissure.forward.linear.search import search_linear
from fissure.forward.options import RULE_SETS, SearchOptions

Sample = tuple[np.ndarray, np.ndarray]

RUNS_BY_ROWS = {30: 2000, 50: 2000, 100: 2000, 1_000: 1000, 10_000: 300, 100_000: 50}
N_REGRESSORS = (1, 5, 10)
MASKED_ROWS, MASKED_RUNS = 200, 100


def normal(rng: np.random.Generator, n_rows: int, n_regressors: int) -> Sample:
    X = np.column_stack([np.ones(n_rows), rng.normal(size=(n_rows, n_regressors))])
    return X, X.sum(axis=1) + rng.normal(size=n_rows)


def rounded_groups(rng: np.random.Generator, step: float) -> Sample:
    X = np.column_stack([np.ones(600), np.arange(600)[:, np.newaxis] % 3 == [1, 2]])
    return X, step * np.round((X @ rng.normal(size=3) + rng.normal(size=600)) / step)


def ratings(rng: np.random.Generator) -> Sample:
    X, _ = normal(rng, 600, 2)
    return X, np.round(3 + 0.1 * X[:, 1] + rng.normal(size=600)).clip(1, 5)


def copied(rng: np.random.Generator) -> Sample:
    X, y = normal(rng, 200, 2)
    return np.tile(X, (3, 1)), np.tile(y, 3)


def outliers(X: np.ndarray, y: np.ndarray, seed: int, rules: str = "calibrated") -> np.ndarray:
    setup = Setup(options=SearchOptions(**RULE_SETS[rules]), seed=seed)
    return search_linear(X, y, ["x"] * X.shape[1], setup).verdict.outliers


def shares_declared(
    draw: Callable[..., Sample], n_runs: int, rules: str = "calibrated"
) -> np.ndarray:
    """Return the share of its rows that each seeded sample loses."""
    samples = (draw(np.random.default_rng([1, run])) for run in range(n_runs))
    return np.array(
        [len(outliers(X, y, run, rules)) / len(y) for run, (X, y) in enumerate(samples)]
    )


def holds(shares: np.ndarray) -> bool:
    return (
        np.mean(shares > 0) <= 0.02 + simulation_margin(0.02, len(shares)) and shares.max() <= 0.5
    )


def clean() -> bool:
    """Print the share of clean samples with any outlier declared."""
    rows, passed = [], True
    for n_rows, n_runs in RUNS_BY_ROWS.items():
        draws = (partial(normal, n_rows=n_rows, n_regressors=k) for k in N_REGRESSORS)
        cells = [shares_declared(draw, n_runs) for draw in draws]
        passed &= all(map(holds, cells))
        rates = (f"{np.mean(cell > 0):.1%}" for cell in cells)
        rows.append([f"{n_rows:,}", f"{n_runs:,}", *rates, f"{100 * np.max(cells):.2g}%"])
    regressors = (f"{k} regressor{'s' * (k > 1)}" for k in N_REGRESSORS)
    print(
        markdown_table(["rows", "samples", *regressors, "most rows lost"], rows),
        end="\n\n",
        flush=True,
    )
    return passed


def tied() -> bool:
    """Print the false alarms on clean data that the published envelopes do not suit."""
    draws = {
        "50 rows, 10 regressors": partial(normal, n_rows=50, n_regressors=10),
        "200 rows, 30 regressors": partial(normal, n_rows=200, n_regressors=30),
        "3 groups of 200, rounded to σ/2": partial(rounded_groups, step=0.5),
        "3 groups of 200, rounded to σ": partial(rounded_groups, step=1.0),
        "600 ratings from 1 to 5": ratings,
        "200 rows, each three times": copied,
    }
    rows, passed = [], True
    for name, draw in draws.items():
        ours, published = (shares_declared(draw, 300, rules) for rules in RULE_SETS)
        passed &= holds(ours)
        rows.append([name, f"{np.mean(ours > 0):.1%}", f"{np.mean(published > 0):.1%}"])
    print(
        markdown_table(["clean data, 300 samples", "default", '`rules="fsda"`'], rows),
        end="\n\n",
        flush=True,
    )
    return passed


def masked() -> bool:
    """Print how often nine tenths of a cluster are declared, with at most 5% of the other rows."""
    import statsmodels.api as sm

    rows = []
    for place, spread, centre in (("among the other rows", 1.0, 0.0), ("at x = 3", 0.3, 3.0)):
        for share in (0.05, 0.1, 0.2, 0.3):
            size, found = round(share * MASKED_ROWS), np.zeros(2)
            for run in range(MASKED_RUNS):
                rng = np.random.default_rng([2, run])
                X, _ = normal(rng, MASKED_ROWS, 3)
                X[:size, 1] = centre + spread * X[:size, 1]
                y = X.sum(axis=1) + rng.normal(size=MASKED_ROWS)
                y[:size] += 8
                theirs = np.flatnonzero(sm.OLS(y, X).fit().outlier_test()[:, 2] < 0.05)
                for at, declared in enumerate((outliers(X, y, run), theirs)):
                    hits, wrong = np.sum(declared < size), np.sum(declared >= size)
                    found[at] += hits >= 0.9 * size and wrong <= 0.05 * (MASKED_ROWS - size)
            rows.append([place, f"{share:.0%}", *(f"{n / MASKED_RUNS:.0%}" for n in found)])
    print(
        markdown_table(["cluster", "share", "fissure", "statsmodels `outlier_test`"], rows),
        end="\n\n",
        flush=True,
    )
    return True


if __name__ == "__main__":
    parts = {part.__name__: part for part in (clean, tied, masked)}
    results = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(results))
