"""Model trees with global terms or random effects: false splits, power and coverage.

Unless a cell says otherwise, a table has 50 clusters of 10 rows, an intraclass correlation of 0.5
with errors of variance 1, and three normal variables of rows and three of clusters.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import fissure as fs
from benchmarks.study_traits import Cell
from benchmarks.traits.model_trees import skewed_clusters

FORMULA = "y ~ x | r1 + r2 + r3 + c1 + c2 + c3"
ENTRY = "model_tree(random_effects=)"


def clustered(rng, n_clusters=50, size=10, *, uneven=False, slope_sd=0.0, model="linear", **steps):
    """Simulate a table. `steps` may hold `slope` along r1, `shift` along c1, and others."""
    sizes = np.ceil(size * rng.lognormal(-0.5, 1, n_clusters)).astype(int) if uneven else size
    cluster = np.repeat(np.arange(n_clusters), sizes)
    n_rows = len(cluster)
    table = pd.DataFrame({f"r{k}": rng.normal(size=n_rows) for k in (1, 2, 3)})
    table = table.assign(**{f"c{k}": rng.normal(size=n_clusters)[cluster] for k in (1, 2, 3)})
    x = rng.normal(size=n_rows)
    slopes = 0.5 + slope_sd * rng.normal(size=n_clusters)[cluster]
    slopes += steps.get("slope", 0) * (table["r1"] > 0)
    eta = steps.get("intercept", 0) + rng.normal(size=n_clusters)[cluster] + slopes * x
    eta += steps.get("shift", 0) * (table["c1"] > 0)
    eta += steps.get("corner", 0) * (table["r1"] > 0) * (table["c1"] > 0)
    y = {
        "linear": lambda: eta + rng.normal(size=n_rows),
        "skewed": lambda: (
            eta
            + rng.lognormal(size=n_rows) * np.exp(table["r2"] / 3)
            - np.exp(0.5 + table["r2"] / 3)
        ),
        "logistic": lambda: rng.binomial(1, expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
    }[model]()
    return table.assign(cluster=cluster, x=x, y=y)


def grown(rng, random_effects="1 | cluster", formula=FORMULA, model="linear", **design):
    table = clustered(rng, model=model, **design)
    model = "linear" if model == "skewed" else model
    return fs.model_tree(formula, table, model=model, random_effects=random_effects, n_threads=1)


def splits(rng, **design):
    return len(grown(rng, **design).leaves) > 1


def finds(rng, variable, **design):
    split = grown(rng, **design).nodes[0].split
    return split is not None and split.variable == variable


def splits_elsewhere(rng, variable, **design):
    """Count any split on another variable than the one that has a large step."""
    return any(n.split and n.split.variable != variable for n in grown(rng, **design).nodes)


def splits_the_plain_side(rng):
    """The level shifts along c1, but only where r1 > 0. Count any split where r1 <= 0."""
    tree = grown(rng, slope=2, corner=2)
    return tree.nodes[0].split.variable == "r1" and tree.node(2).split is not None


def covers(rng, **design):
    table = grown(rng, formula="y ~ x | r1", **design).coefficients()
    truth = np.where(table["term"] == "x", 0.5, 0.0)
    return (table["lower"] <= truth) & (truth <= table["upper"])


def trial(rng, model, change=0.0):
    """A trial in 12 centres, with age as a global term and as a variable to split on."""
    table = pd.DataFrame(rng.normal(size=(400, 3)), columns=["age", "u", "v"])
    table = table.assign(centre=rng.integers(12, size=400), arm=rng.integers(2, size=400))
    eta = 0.6 * rng.normal(size=12)[table["centre"]] + 0.5 * table["age"]
    eta += table["arm"] * (0.4 + change * (table["age"] > 0))
    times, censoring = rng.exponential(np.exp(-eta)), rng.exponential(2, 400)
    y = rng.binomial(1, expit(eta - 1)) if model == "logistic" else eta + rng.normal(size=400)
    table = table.assign(y=y, time=np.minimum(times, censoring), event=times <= censoring)
    response = "Surv(time, event)" if model in ("cox", "weibull") else "y"
    formula, terms = f"{response} ~ arm | age + u + v", "age + C(centre)"
    return (
        len(fs.model_tree(formula, table, model=model, global_terms=terms, n_threads=1).leaves) > 1
    )


def splits_skewed_clusters(rng):
    table, _ = skewed_clusters("poisson", rng)
    options = {"random_effects": "1 | id", "max_depth": 1, "n_threads": 1}
    return len(fs.model_tree("y ~ x | z1 + z2 + z3", table, **options).leaves) > 1


def cells():
    slopes = "1 + x | cluster"
    nulls = {
        "50 clusters of 10": {},
        "uneven clusters": {"uneven": True},
        "15 clusters of 30": {"n_clusters": 15, "size": 30},
        "6 clusters of 80": {"n_clusters": 6, "size": 80},
        "random slopes": {"slope_sd": 0.5, "random_effects": slopes},
        "random slopes left out of the call": {"slope_sd": 0.5},
        "skewed errors of uneven spread": {"model": "skewed"},
        "yes/no response": {"model": "logistic"},
        "yes/no, 8% yes": {"model": "logistic", "intercept": -3},
        "counts": {"model": "poisson"},
    }
    below = {
        "a large shift by cluster": {"variable": "c1", "shift": 4, "n_clusters": 80},
        "a large slope change by row": {"variable": "r1", "slope": 1.5},
    }
    power = {
        "slope change of 0.35 by row": {"variable": "r1", "slope": 0.35},
        "shift of 1.2 by cluster": {"variable": "c1", "shift": 1.2},
    }
    level = partial(Cell, at_most=0.05, repeats=60)
    return [
        *(level(ENTRY, name, "false splits", partial(splits, **d)) for name, d in nulls.items()),
        *(
            level(ENTRY, name, "false splits below it", partial(splits_elsewhere, **d))
            for name, d in below.items()
        ),
        level(ENTRY, "300 clusters with lognormal levels", "false splits", splits_skewed_clusters),
        level(ENTRY, "a shift in the sibling only", "false splits", splits_the_plain_side),
        *(
            Cell(ENTRY, name, "found", partial(finds, **d), at_least=0.6, repeats=100)
            for name, d in power.items()
        ),
        Cell(
            ENTRY,
            "15 uneven clusters, slopes left out",
            "95% intervals cover",
            partial(covers, n_clusters=15, size=30, uneven=True, slope_sd=0.3),
            at_least=0.93,
            repeats=60,
        ),
        *(
            level(
                "model_tree(global_terms=)",
                f"{m}, 12 centres",
                "false splits",
                partial(trial, model=m),
            )
            for m in ("linear", "logistic", "cox", "weibull")
        ),
    ]
