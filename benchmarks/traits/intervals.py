"""How often a 95% interval covers, in one fit and among trees that split."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special
from scipy.signal import lfilter

import fissure as fs
from benchmarks.study_traits import Cell

VARIABLES = "z1 + z2 + z3 + z4 + g"
N_ROWS = 400


def variables(rng, n):
    columns = {f"z{j}": rng.uniform(size=n) for j in (1, 2, 3, 4)}
    labels = pd.Categorical.from_codes(rng.integers(5, size=n), list("abcde"))
    return pd.DataFrame(columns | {"g": labels, "t": rng.integers(2, size=n)})


def covers(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()


def one_fit(trait, rng, n=200):
    """Cover the coefficient of t in a tree that may not split."""
    data, model, truth, options = variables(rng, n), "linear", 0.0, {}
    noise = rng.normal(size=n)
    if trait == "a treatment of 15% with three times the spread":
        data["t"] = 1 * (rng.uniform(size=n) < 0.15)
        noise *= 1 + 2 * data["t"]
    elif trait == "overdispersed counts":
        model, noise = "poisson", rng.poisson(rng.gamma(0.5, 10, n))
    elif trait == "counts with a mean of 0.1":
        model, noise = "poisson", rng.poisson(0.1, n)
    elif trait == "t(3) errors":
        noise = rng.standard_t(3, n)
    elif trait == "sampling weights that go with the spread":
        data["w"], options = 1000 * rng.lognormal(size=n), {"weights": "w"}
        noise *= (data["w"] / 1000) ** 0.5
    elif trait == "20 uneven clusters":
        data["c"], options = (20 * rng.uniform(size=n) ** 2).astype(int), {"cluster": "c"}
        data["t"], noise = data["c"] % 2, noise + rng.normal(size=20)[data["c"]]
    elif trait == "serial correlation 0.5":
        data["t"], noise = lfilter([1], [1, -0.5], rng.normal(size=(2, n)))
        data["z1"] = pd.date_range("2020-01-01", periods=n)
    elif trait == "counts with a level of serial correlation 0.8":
        data["t"], level = lfilter([0.6], [1, -0.8], rng.normal(size=(2, n)))
        model, noise = "poisson", rng.poisson(np.exp(level / 2))
        data["z1"] = pd.date_range("2020-01-01", periods=n)
    tree = fs.model_tree(
        "y ~ t | z1", data.assign(y=noise), model=model, max_depth=0, n_threads=1, **options
    )
    return covers(tree.coefficients().iloc[1:], truth)


def one_mean(grow, sigma, rng, n=200):
    data = variables(rng, n).assign(y=rng.lognormal(sigma=sigma, size=n))
    return covers(grow("y ~ z1", data, max_depth=0).coefficients(), np.exp(sigma**2 / 2))


EFFECTS = {
    "no change": lambda d: 0 * d["z1"],
    "a step of 0.3": lambda d: 0.3 * (d["z1"] > 0.5),
    "a step of 0.6": lambda d: 0.6 * (d["z1"] > 0.5),
    "two slopes of 0.6": lambda d: 0.6 * (d["z1"] + d["z2"]),
    "two steps of 0.5": lambda d: 0.5 * (d["z1"] > 0.5) + 0.5 * (d["g"].cat.codes > 1),
    "a step of 1.5": lambda d: 1.5 * (d["z1"] > 0.5),
}


def searched(kind, effect, table, rng, **options):
    """Cover each leaf's mean of the true values over its own rows, in a tree that splits."""
    data = variables(rng, N_ROWS)
    truth, term = EFFECTS[effect](data).to_numpy(), -1
    if kind == "model_tree":
        data["y"] = truth * data["t"] + rng.normal(size=N_ROWS)
        tree = fs.model_tree(f"y ~ t | {VARIABLES}", data, n_threads=1, **options)
        data, truth = data[data["t"] == 1], truth[data["t"] == 1]
    else:
        if kind == "firm_tree, yes/no":
            truth = special.expit(2 * truth - 1)
        y = truth + rng.normal(size=N_ROWS) if kind == "firm_tree" else rng.random(N_ROWS) < truth
        tree = fs.firm_tree(f"y ~ {VARIABLES}", data.assign(y=y), n_threads=1)
    if len(tree.nodes) == 1:
        return []
    leaves = tree.apply(data)
    means = {
        node.id: truth[np.isin(leaves, [n.id for n in tree.record.descend(node.id)])].mean()
        for node in tree.nodes
    }
    if table == "changes":
        found = tree.changes().groupby("child").nth(term)
        return covers(found, found["child"].map(means) - found["baseline"].map(means))
    found = tree.coefficients().groupby("node").nth(term)
    return covers(found, found["node"].map(means))


def cells():
    lax = partial(searched, "model_tree", "a step of 0.3", "leaves", alpha=0.99, max_depth=2)
    for name, least in (("alpha=0.99", None), ("alpha=0.99, honest", 0.93)):
        sample = partial(lax, honest=least is not None)
        yield Cell(f"model_tree, {name}", "a step of 0.3", "leaves cover", sample, None, least, 200)
    traits = [
        "plain",
        "a treatment of 15% with three times the spread",
        "overdispersed counts",
        "counts with a mean of 0.1",
        "t(3) errors",
        "sampling weights that go with the spread",
        "20 uneven clusters",
        "serial correlation 0.5",
        "counts with a level of serial correlation 0.8",
    ]
    for trait in traits:
        sample = partial(one_fit, trait)
        yield Cell("model_tree", f"200 rows, {trait}", "covers", sample, None, 0.93, 1000)
    for grow in (fs.model_tree, fs.firm_tree):
        for sigma, least in ((1, 0.93), (1.5, None)):
            trait, sample = f"200 rows, lognormal, σ = {sigma}", partial(one_mean, grow, sigma)
            yield Cell(grow.__name__, trait, "covers", sample, None, least, 1000)
    for kind in ("model_tree", "firm_tree", "firm_tree, yes/no"):
        for effect in EFFECTS:
            repeats = 2000 if effect == "no change" else 300
            sample = partial(searched, kind, effect, "leaves")
            yield Cell(kind, effect, "leaves cover, given a split", sample, None, 0.92, repeats)
        for effect in ("a step of 0.3", "two slopes of 0.6"):
            sample = partial(searched, kind, effect, "changes")
            yield Cell(kind, effect, "changes cover", sample, None, 0.92, 300)
