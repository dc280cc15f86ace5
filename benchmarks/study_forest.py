"""The error of a forest's effects beside grf's, and beside one tree's in GLMs and survival.

Run `python -m benchmarks.study_forest [--samples N] [--kept FOLDER] [DESIGN or MODEL ...]`. grf's
estimates are kept in the folder, so it runs once for each table.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import fissure as fs
from benchmarks.effect_designs import ROUGH, SMOOTH, study, truth
from benchmarks.harness import markdown_table
from benchmarks.speed_forest import PEERS, run_grf

MODELS = ("logistic", "weibull", "cox")


def beside_grf(design: str, seed: int, kept: Path) -> list[float]:
    """Return the squared error and the coverage on 1,000 new rows: ours, and then grf's."""
    rows, (new, effects) = study(design, 1600, seed)[0], study(design, 1000, 10_000 + seed)
    paths = [kept / f"{design}-{seed}{ending}.csv" for ending in ("", "-new", "-grf")]
    if not paths[2].exists():
        rows.to_csv(paths[0], index=False)
        new.to_csv(paths[1], index=False)
        run_grf(*paths, 1)
    own = fs.model_forest("y ~ w | .", rows, treatment="w", n_threads=1).effects(new)
    peer, figures = pd.read_csv(paths[2]), []
    pairs = (
        (own["estimate"], own["std_error"]),
        (peer["predictions"], peer["variance.estimates"] ** 0.5),
    )
    for estimates, errors in pairs:
        figures += [
            np.mean((estimates - effects) ** 2),
            np.mean(abs(estimates - effects) < 1.96 * errors),
        ]
    return figures


def beside_a_tree(model: str, design: str, seed: int) -> list[float]:
    """Return the squared errors of a forest, a tree and a constant, and the forest's coverage."""
    random = np.random.default_rng([seed, 1])
    rows, (new, effects) = study(design, 1600, seed)[0], study(design, 1000, 10_000 + seed)
    _, baseline, effect = truth(design, rows.iloc[:, 2:].to_numpy().T)
    eta, formula = (baseline - baseline.mean()) / 2 + (rows["w"] - 0.5) * effect, "y ~ w | ."
    rows["y"] = random.binomial(1, expit(eta))
    if model != "logistic":
        times, ends = random.exponential(np.exp(-eta)), random.exponential(3, len(eta))
        rows, formula = (
            rows.assign(y=np.minimum(times, ends), event=times < ends),
            "Surv(y, event) ~ w | .",
        )
    effects = -effects if model == "weibull" else effects  # a ratio of times
    given = {"model": model, "treatment": "w", "n_threads": 1}
    own, tree = (
        fs.model_forest(formula, rows, **given).effects(new),
        fs.model_tree(formula, rows, **given),
    )
    by_leaf = tree.effects().set_index("node")["estimate"][tree.apply(new)].to_numpy()
    estimates = own["estimate"], by_leaf, tree.node(1).coefficients["w"]
    covered = np.mean((own["lower"] <= effects) & (effects <= own["upper"]))
    return [*(np.mean((each - effects) ** 2) for each in estimates), covered]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=SMOOTH + ROUGH + MODELS)
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--kept", type=Path, default=PEERS / "grf-estimates")
    given = parser.parse_args()
    given.kept.mkdir(parents=True, exist_ok=True)
    seeds, lines = range(given.samples), []
    for design in (name for name in given.names if name not in MODELS):
        own, covered, peer, peer_covered = np.mean(
            [beside_grf(design, s, given.kept) for s in seeds], axis=0
        )
        lines.append(
            [
                design,
                f"{own:.3f}",
                f"{peer:.3f}",
                f"{own / peer:.2f}",
                f"{covered:.0%}",
                f"{peer_covered:.0%}",
            ]
        )
    print(markdown_table(["design", "error", "grf's", "ratio", "coverage", "grf's"], lines), "\n")
    lines = []
    for model, design in ((m, d) for m in given.names if m in MODELS for d in ("B", "D", "box")):
        *errors, covered = np.mean([beside_a_tree(model, design, s) for s in seeds], axis=0)
        lines.append([model, design, *(f"{error:.3f}" for error in errors), f"{covered:.0%}"])
    print(markdown_table(["model", "design", "forest", "tree", "constant", "coverage"], lines))


if __name__ == "__main__":
    main()
