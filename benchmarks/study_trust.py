"""What `robust=True` keeps of a tree's power.

Run `python -m benchmarks.study_trust [samples per cell]`.
"""

import sys

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks.harness import markdown_table

FORMULA = "y ~ x | z1 + z2 + z3 + g"


def table(n, rng):
    """Return a regressor, and four variables to split on."""
    columns = {f"z{j}": rng.uniform(size=n) for j in (1, 2, 3)}
    return pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(list("abcd"), n)} | columns)


def split_rates(model, effect, n_outliers, repeats):
    """How often the plain and the robust tree split first on z1 (or, if no effect, at all)."""
    rng, hits = np.random.default_rng([1, int(100 * effect)]), np.zeros(2)
    for _ in range(repeats):
        data = table(300, rng)
        eta = data["x"].to_numpy() * (1 + effect * (data["z1"].to_numpy() > 0.5))
        if model == "linear":
            y = eta + rng.normal(size=300)
            y[:n_outliers] += (rng.choice([-1, 1], 5) * rng.uniform(15, 40, 5))[:n_outliers]
        else:
            y = rng.poisson(np.exp(2 + eta / 3))
            y[:n_outliers] = rng.integers(80, 160, 5)[:n_outliers]
        for at, robust in enumerate((False, True)):
            tree = fs.model_tree(FORMULA, data.assign(y=y), model=model, robust=robust, n_threads=1)
            split = tree.nodes[0].split
            hits[at] += split is not None and (split.variable == "z1" or not effect)
    return hits / repeats


def robust_table(repeats):
    rows = []
    for model, effect in (("linear", 0), ("linear", 0.5), ("linear", 0.8), ("poisson", 0.6)):
        clean, dirty = (split_rates(model, effect, k, repeats) for k in (0, 5))
        rows.append([model, effect, *(f"{rate:.1%}" for rate in (*clean, *dirty))])
    header = [
        "model",
        "change in slope",
        "clean",
        "clean, robust",
        "5 outliers",
        "5 outliers, robust",
    ]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    robust_table(int(sys.argv[1]) if sys.argv[1:] else 400)
