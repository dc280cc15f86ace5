"""How well `item_bias` tells biased items from the others, with and without a purified anchor.

Run `python -m benchmarks.study_item_bias`. Two groups of 400 answer 16 Rasch items. The second is
abler by one standard deviation, and finds some items, the first among them, 0.8 logits harder.
"""

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks.harness import markdown_table

N_RUNS, N_PEOPLE, N_ITEMS, BIAS = 1000, 800, 16, 0.8
ITEMS = [f"q{item}" for item in range(N_ITEMS)]
ANCHORS = {"purified (default)": None, "all items": ITEMS}


def flags(n_biased: int, seed: int) -> list[np.ndarray]:
    """Return which items differ, for each anchor."""
    rng, group = np.random.default_rng(seed), np.arange(N_PEOPLE) >= N_PEOPLE / 2
    difficulties = rng.normal(size=N_ITEMS) + BIAS * np.outer(group, np.arange(N_ITEMS) < n_biased)
    margins = rng.normal(group - 0.5)[:, np.newaxis] - difficulties
    table = pd.DataFrame(margins > rng.logistic(size=margins.shape), columns=ITEMS)
    formula = f"cbind(q0:{ITEMS[-1]}) ~ group"
    tree = fs.model_tree(formula, table.assign(group=group), model="rasch", alpha=1, n_threads=1)
    return [tree.item_bias(anchor=anchor)["differs"].to_numpy() for anchor in ANCHORS.values()]


def main() -> None:
    lines = []
    for n_biased in (0, 1, 3, 6):
        runs = np.array([flags(n_biased, seed) for seed in range(N_RUNS)])
        for name, flagged in zip(ANCHORS, runs.swapaxes(0, 1), strict=True):
            found = f"{flagged[:, :n_biased].mean():.0%}" if n_biased else ""
            lines.append([n_biased, name, found, f"{flagged[:, n_biased:].any(axis=1).mean():.1%}"])
    header = ["biased items", "anchor", "biased items found", "tables with a fair item flagged"]
    print(markdown_table(header, lines))


if __name__ == "__main__":
    main()
