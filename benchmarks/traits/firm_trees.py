"""FIRM trees: false splits anywhere in the tree, the power to find segments, and coverage."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import signal

import fissure as fs
from benchmarks.study_traits import Cell


def table(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Return predictors of each kind, and a normal response that depends on none."""
    columns = {"a": rng.random(n), "b": rng.lognormal(size=n), "c": rng.integers(0, 5, n)}
    columns |= {"d": rng.choice(list("uvwxyz"), n), "e": rng.random(n) < 0.3}
    return pd.DataFrame(columns | {"y": rng.normal(size=n)})


def grown(data: pd.DataFrame, **options: object) -> fs.FirmTree:
    return fs.firm_tree("y ~ .", data, n_threads=1, **options)


def splits(data: pd.DataFrame, **options: object) -> bool:
    return len(grown(data, max_depth=1, **options).nodes) > 1


def finds(data: pd.DataFrame, name: str, **options: object) -> bool:
    split = grown(data, max_depth=1, **options).node(1).split
    return split is not None and split.variable == name


RESPONSES = {
    "normal": lambda rng, data: data["y"],
    "lognormal, σ = 2": lambda rng, data: np.exp(2 * data["y"]),
    "counts of mean 0.1": lambda rng, data: rng.poisson(0.1, len(data)),
    "a class of 1%": lambda rng, data: data["y"] > 2.326,
    "classes coded 1, 2, 3": lambda rng, data: rng.integers(1, 4, len(data)),
    "a tenth with three times the spread": lambda rng, data: (
        data["y"] * (1 + 2 * (data["a"] > 0.9))
    ),
    "skewed, four times as wide in an eighth": lambda rng, data: (
        (np.exp(data["y"]) - np.exp(0.5)) * (1 + 3 * (data["a"] > 0.875))
    ),
    "very skewed, 1.2 times as wide in a third": lambda rng, data: (
        (np.exp(1.75 * data["y"]) - np.exp(1.75**2 / 2)) * (1 + 0.2 * (data["a"] > 2 / 3))
    ),
    "amounts of one mean, 70% or 90% zeros": lambda rng, data: (
        np.exp(data["y"]) * (rng.random(len(data)) < (rate := 0.3 - 0.2 * data["e"])) / rate
    ),
    "long tails whose spread grows": lambda rng, data: rng.standard_t(3, len(data)) * data["b"],
}


def noise(response: str, n: int, rng: np.random.Generator) -> bool:
    data = table(rng, n)
    return splits(data.assign(y=RESPONSES[response](rng, data)))


def odd_predictors(rng: np.random.Generator) -> bool:
    data = table(rng, 1500)
    data["a"] *= rng.random(1500) < 0.08
    data["d"] = np.where(rng.random(1500) < 0.15, rng.integers(0, 200, 1500).astype(str), data["d"])
    data.loc[0, "b"] = 99999999
    return splits(data)


def true_groups(n_groups: int, rng: np.random.Generator) -> bool:
    """Return whether there are more leaves than groups."""
    data = table(rng, 100 * n_groups).assign(c=np.arange(100 * n_groups) % n_groups)
    return len(grown(data.assign(y=data["y"] + 2 * data["c"])).leaves) > n_groups


def one_step(rng: np.random.Generator) -> bool:
    data = table(rng, 2000)
    return len(grown(data.assign(y=data["y"] + (data["a"] > 0.37))).leaves) > 2


def weighted(kind: str, rng: np.random.Generator) -> bool:
    data = table(rng, 1000).assign(w=rng.lognormal(size=1000) * 5000)
    if kind == "go with the response":
        data["w"] = np.exp(data["y"] + rng.normal(0, 0.5, 1000))
    elif kind == "go with a predictor":
        data["w"] *= np.where(data["a"] > 0.8, 20, 1)
    elif kind == "undo the oversampling of a class":
        data = data.assign(y=data["y"] > 0, w=np.where(data["y"] > 0, 1.5, 40.5))
    elif kind == "are lognormal, for a class of 5%":
        data["y"] = data["y"] > 1.645
    return splits(data, weights="w")


def clustered(rng: np.random.Generator, n_clusters: int, size: int) -> pd.DataFrame:
    """Return a table in which a, d and half the response's variance belong to the cluster."""
    data, own = table(rng, n_clusters * size), table(rng, n_clusters)
    ids = np.arange(len(data)) % n_clusters
    own = own.iloc[ids].reset_index(drop=True)
    return data.assign(a=own["a"], d=own["d"], y=(data["y"] + own["y"]) / np.sqrt(2), id=ids)


def cluster_noise(n_clusters: int, size: int, is_binary: bool, rng: np.random.Generator) -> bool:
    data = clustered(rng, n_clusters, size)
    return splits(data.assign(y=data["y"] > 1) if is_binary else data, cluster="id")


def within_clusters(rng: np.random.Generator) -> bool:
    data = clustered(rng, 40, 20).assign(e=rng.random(800) < 0.5)
    return finds(data.assign(y=data["y"] + 0.3 * data["e"]), "e", cluster="id")


def series(rng: np.random.Generator, n: int, rho: float) -> pd.DataFrame:
    x, y = signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(2, n + 50)))[:, 50:]
    return pd.DataFrame({"day": pd.date_range("2020-01-01", periods=n), "x": x, "y": y})


def serial_noise(n: int, rho: float, rng: np.random.Generator) -> bool:
    return splits(series(rng, n, rho))


def shared_shocks(rng: np.random.Generator) -> bool:
    weeks = np.arange(600) % 30
    data = table(rng, 600).assign(week=pd.date_range("2020-01-01", periods=30, freq="W")[weeks])
    return splits(data.assign(y=data["y"] + rng.normal(0, 0.4, 30)[weeks]))


def serial_break(rng: np.random.Generator) -> bool:
    data = series(rng, 300, 0.5)
    return finds(data.assign(y=data["y"] + 1.2 * (data.index > 180)), "day")


def plain_step(rng: np.random.Generator) -> bool:
    data = table(rng, 500)
    return finds(data.assign(y=data["y"] + 0.35 * (data["a"] > 0.5)), "a")


def rare_levels(rng: np.random.Generator) -> bool:
    level = np.where(rng.random(3000) < 0.15, rng.integers(2, 202, 3000), rng.integers(0, 2, 3000))
    rates = np.select([level == 0, level == 1], [0.1, 0.18], 0.14)
    return finds(table(rng, 3000).assign(d=level.astype(str), y=rng.random(3000) < rates), "d")


def one_typo(rng: np.random.Generator) -> bool:
    data = table(rng, 5000)
    return finds(data.assign(y=(data["y"] + 0.5 * data["e"]).mask(data.index == 0, 9999)), "e")


def doubled_lognormal(rng: np.random.Generator) -> bool:
    data = table(rng, 5000)
    return finds(data.assign(y=np.exp(2 * data["y"]) * (1 + (data["a"] > 0.9))), "a")


def coded_shape(rng: np.random.Generator) -> bool:
    data = table(rng, 600)
    ends = rng.random(600) < np.where(data["e"], 0.8, 0.5)
    return finds(data.assign(y=2 + ends * rng.choice([-1, 1], 600)), "e")


def top_amounts(rng: np.random.Generator) -> bool:
    amount = rng.lognormal(4, rng.uniform(0.5, 2), 100_000)
    is_top = amount > np.quantile(amount, 0.995)
    data = pd.DataFrame({"x": amount, "y": rng.random(100_000) < np.where(is_top, 0.4, 0.01)})
    predicted = grown(data).predict(data[is_top], kind="proba")
    return np.asarray(predicted)[:, 1].mean() > data["y"][is_top].mean() * 35 / 40


def step_beside_zeros(rng: np.random.Generator) -> bool:
    data = table(rng, 5000)
    data["a"] *= rng.random(5000) < 0.08
    tree = grown(data.assign(y=data["y"] + (data["a"] > 0.5)))
    low, high = tree.predict(data.iloc[[0, 0]].assign(a=[0.35, 0.65]))
    return high - low > 0.5


def covers(kind: str, rng: np.random.Generator) -> list[bool]:
    data, options = table(rng, 800), {}
    if kind == "lognormal, σ = 1":
        data["y"] = np.exp(data["y"]) - np.exp(0.5)
    elif kind == "sampling weights":
        data, options = data.assign(w=rng.lognormal(size=800)), {"weights": "w"}
    elif kind == "40 clusters":
        data, options = clustered(rng, 40, 20), {"cluster": "id"}
    elif kind == "serial correlation of 0.5":
        data = series(rng, 800, 0.5).assign(e=data["e"])
    tree = grown(data.assign(y=data["y"] + 2 * data["e"]), **options)
    truth = (2 * data["e"]).groupby(tree.apply(data)).mean()
    leaves = tree.summary().set_index("node").loc[truth.index]
    return ((leaves["lower"] <= truth) & (truth <= leaves["upper"])).tolist()


def cells() -> list[Cell]:
    false = partial(Cell, "firm_tree", measure="any false split", at_most=0.05, repeats=200)
    power = partial(Cell, "firm_tree", measure="found", at_least=0.9, repeats=60)
    weights = ["are lognormal", "are lognormal, for a class of 5%", "go with the response"]
    weights += ["go with a predictor", "undo the oversampling of a class"]
    designs = ["normal", "lognormal, σ = 1", "sampling weights", "40 clusters"]
    return [
        *(false(name, sample=partial(noise, name, 1000)) for name in RESPONSES),
        false("30 rows", sample=partial(noise, "normal", 30)),
        false("92% zeros, 200 rare levels, a code of 99999999", sample=odd_predictors),
        *(false(f"{k} true groups", sample=partial(true_groups, k)) for k in (2, 8, 20)),
        false("one step in a number", sample=one_step),
        *(false(f"sampling weights that {k}", sample=partial(weighted, k)) for k in weights),
        false("200 clusters of 5", sample=partial(cluster_noise, 200, 5, False)),
        false("15 clusters of 40", sample=partial(cluster_noise, 15, 40, False)),
        false("40 clusters of 20, yes or no", sample=partial(cluster_noise, 40, 20, True)),
        *(
            false(
                f"{n:,} days, serial correlation of {rho}",
                sample=partial(serial_noise, n, rho),
                at_most=0.07 if rho < 0.8 else 0.1,
            )
            for n, rho in [(40, 0.5), (200, 0.3), (200, 0.5), (200, 0.8), (2000, 0.5), (2000, 0.8)]
        ),
        false("30 weeks of 20 rows that share a shock", sample=shared_shocks),
        power("a step of 0.35 in 500 rows", sample=plain_step, at_least=None, repeats=200),
        power("10% against 18%, beside 200 rare levels", sample=rare_levels),
        power("a shift of 0.5, and one value of 9999", sample=one_typo),
        power("lognormal, σ = 2, doubled in a tenth", sample=doubled_lognormal),
        power("a change of shape in codes 1, 2, 3", sample=coded_shape),
        power("a shift of 0.3 within 40 clusters", sample=within_clusters),
        power("a break of 1.2, serial correlation of 0.5", sample=serial_break),
        power("a 40% rate in the top 0.5%", sample=top_amounts, repeats=30),
        power("a step among the 8% that are not zero", sample=step_beside_zeros),
        *(
            Cell("firm_tree", k, "intervals cover", partial(covers, k), at_least=0.93, repeats=150)
            for k in [*designs, "serial correlation of 0.5"]
        ),
    ]
