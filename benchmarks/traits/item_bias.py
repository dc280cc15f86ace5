"""How well a Rasch tree tells biased items from fair ones, when one group is abler by 1."""

from functools import partial

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks.study_traits import Cell

N_ITEMS, BIAS = 16, 0.8


def named(n_people, n_biased, spread, counted, rng):
    """Discriminations are lognormal, with the log standard deviation `spread`."""
    group = np.arange(n_people) >= n_people / 2
    difficulties = rng.normal(size=N_ITEMS) + BIAS * np.outer(group, np.arange(N_ITEMS) < n_biased)
    margins = rng.normal(group - 0.5)[:, np.newaxis] - difficulties
    margins *= rng.lognormal(sigma=spread, size=N_ITEMS)
    table = pd.DataFrame(margins > rng.logistic(size=margins.shape)).add_prefix("q")
    formula = f"cbind(q0:q{N_ITEMS - 1}) ~ group"
    tree = fs.model_tree(formula, table.assign(group=group), model="rasch", n_threads=1)
    differs = tree.item_bias()["differs"].to_numpy() if len(tree.nodes) > 1 else np.zeros(N_ITEMS)
    return differs[n_biased:].any() if counted == "any fair item named" else differs[:n_biased]


def cells():
    fair, found = "any fair item named", "biased items named"
    for n_people, n_biased, spread, counted, at_most in [
        (2000, 0, 0.25, fair, 0.1),
        (20_000, 0, 0.25, fair, 0.1),
        (800, 0, 0, fair, 0.05),
        (800, 3, 0, fair, 0.05),
        (800, 3, 0, found, None),
        (2000, 3, 0.25, found, None),
    ]:
        trait = f"{n_people:,} people, {n_biased} items biased by {BIAS}"
        trait += ", uneven discrimination" * bool(spread)
        sample = partial(named, n_people, n_biased, spread, counted)
        repeats = 60 if n_people > 2000 else 200
        yield Cell("Rasch tree", trait, counted, sample, at_most, None, repeats)
