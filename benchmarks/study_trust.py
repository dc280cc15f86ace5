"""What `robust=True` keeps of a tree's power, and what `honest=True` does for its intervals.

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


def lax_tree(kind, honest, seed, rng):
    """Grow a tree on noise with a lax level. Return it, and the true value of each term."""
    data, common = table(600, rng), {"honest": honest, "seed": seed, "max_depth": 2, "n_threads": 1}
    if kind.startswith("FIRM"):
        is_mean = kind == "FIRM mean"
        data["y"] = rng.normal(size=600) if is_mean else rng.choice(["a", "b"], 600, p=[0.3, 0.7])
        lax = {"alpha_split": 1, "alpha_merge": 0.3, "min_child_size": 30, "calibrate": False}
        tree = fs.firm_tree(FORMULA.replace("x |", ""), data, **lax, **common)
        return tree, {"mean": 0, "a": 0.3}
    school = np.arange(600) // 4
    if kind == "logistic":
        data["y"] = rng.binomial(1, 1 / (1 + np.exp(-data["x"])))
        common |= {"model": "logistic", "min_child_size": 50}
    else:
        data["y"] = data["x"] + rng.normal(size=600)
    if kind == "linear, clusters":
        data = data.assign(y=data["y"] + rng.normal(size=150)[school], school=school)
        common |= {"cluster": "school", "min_child_size": 50}
    tree = fs.model_tree(FORMULA, data, alpha=0.999, adjust_for_predictors=False, **common)
    return tree, {"(Intercept)": 0, "x": 1}


def coverage(kind, honest, repeats):
    """Return the share of leaves' 95% intervals that hold the truth, and their number."""
    rng, covered = np.random.default_rng(2), []
    for seed in range(repeats):
        tree, truth = lax_tree(kind, honest, seed, rng)
        rows = tree.coefficients().query("term in @truth and node > 1")
        true = rows["term"].map(truth).astype(float)
        covered += ((rows["lower"] <= true) & (true <= rows["upper"])).tolist()
    return f"{np.mean(covered):.1%} of {len(covered):,}"


def honest_table(repeats):
    kinds = ("linear", "linear, clusters", "logistic", "FIRM mean", "FIRM share")
    rows = [[kind, *(coverage(kind, h, repeats) for h in (False, True))] for kind in kinds]
    print(markdown_table(["tree", "ordinary", "honest"], rows))


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    robust_table(repeats)
    honest_table(repeats)
