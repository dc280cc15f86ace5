"""`diagnose`: false findings in correct models and correct means, and clear faults named."""

import itertools
from functools import partial

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks.study_traits import Cell

FORMULA = "y ~ x1 + x2 + x3 | z + g"
MEAN = {"transformation", "nonlinearity", "interaction", "subgroups"}
FAULTS = ("transformation", "nonlinearity", "interaction", "subgroups", "outliers", "spread")
ERRORS = {
    "t on 3 df": lambda rng, data, mean: rng.standard_t(3, len(mean)),
    "lognormal errors": lambda rng, data, mean: rng.lognormal(size=len(mean)),
    "spread grows with the mean": lambda rng, data, mean: rng.normal(0, np.exp((mean - 30) / 6)),
    "skewed, and grows with the mean": lambda rng, data, mean: (
        (mean - 18) * (rng.gamma(4, 0.25, len(mean)) - 1)
    ),
    "spread differs by group": lambda rng, data, mean: rng.normal(0, 1 + 2 * (data["g"] == "a")),
}


def table(rng, n):
    """Return a normal, a uniform and a skewed regressor, and two variables."""
    x = {"x1": rng.normal(size=n), "x2": rng.uniform(-1.7, 1.7, n), "x3": rng.gamma(4, 0.5, n)}
    return pd.DataFrame(x | {"z": rng.uniform(size=n), "g": rng.choice(list("abcd"), n)})


def linear_sample(rng, faults=(), n=400):
    """Return a table whose linear model has some clear faults."""
    data = table(rng, n)
    x1, x2, x3 = (data[name].to_numpy() for name in ("x1", "x2", "x3"))
    y = 2 * x1 + 1.5 * x2 - x3 + rng.normal(size=n) * np.exp(0.5 * x2 * ("spread" in faults))
    if "nonlinearity" in faults:
        y += (0.8 * x1**2, 2.2 * np.abs(x1), 1.8 * np.sin(2 * x1))[rng.integers(3)]
    if "interaction" in faults:
        y += x2 * x3
    if "subgroups" in faults:
        inside = (data["z"] > rng.uniform(0.3, 0.7), data["g"].isin(["a", "c"]), data["g"] == "b")
        changes = (2 * x2, 2.5, 1.5 + 1.5 * x2, 8.0)
        y += inside[rng.integers(3)].to_numpy() * changes[rng.integers(4)]
    spread = y.std()
    if "outliers" in faults:
        y[: (1, 3, n // 20)[rng.integers(3)]] += rng.choice([-1, 1]) * (
            9 + 9 * ("spread" in faults)
        )
    return data.assign(y=np.exp(3 + 0.8 * y / spread) if "transformation" in faults else y + 30)


def kinds(data, formula=FORMULA, **options):
    found = fs.diagnose(formula, data, n_threads=1, **options).findings
    return {finding.kind for finding in found} - {"influence"}


def exact(rng, faults):
    faults = faults[rng.integers(len(faults))]
    return kinds(linear_sample(rng, faults)) == set(faults)


def correct(rng, model, n=400, mean=1.0):
    data = table(rng, n)
    means = mean * np.exp(0.5 * data["x1"] + 0.3 * data["x2"])
    if model == "linear":
        return bool(kinds(linear_sample(rng, n=n)))
    if model == "cox":
        times, ends = rng.exponential(1 / means), rng.exponential(2, n)
        data = data.assign(time=np.minimum(times, ends), event=1 * (times < ends))
        return bool(kinds(data, FORMULA.replace("y", "Surv(time, event)"), model=model))
    y = rng.binomial(1, means / (1 + means)) if model == "logistic" else rng.poisson(means)
    if model == "negative_binomial":
        y = rng.poisson(rng.gamma(2, means / 2))
    return bool(kinds(data.assign(y=y), model=model))


def correct_mean(rng, trait, n=300):
    data, options, formula = table(rng, n), {}, FORMULA
    mean, errors = (
        (32 + 2 * data["x1"] + 1.5 * data["x2"] - data["x3"]).to_numpy(),
        rng.normal(size=n),
    )
    if trait in ERRORS:
        errors = ERRORS[trait](rng, data, mean)
    elif trait == "overdispersed counts":
        data["y"] = rng.poisson(rng.gamma(1, np.exp(mean / 8 - 2.5)))
        return bool(kinds(data, model="poisson") & MEAN)
    elif trait == "sampling weights":
        data["w"], options = 50 * rng.lognormal(size=n), {"weights": "w"}
    elif trait == "a listed patient's number":
        data["id"], formula = np.arange(n) // 6, f"{FORMULA} + id"
        data[["z", "g"]] = data.groupby("id")[["z", "g"]].transform("first")
        errors += rng.normal(size=n)[data["id"]]
    else:
        data["day"], formula = pd.date_range("2020", periods=n), f"{FORMULA} + day"
        errors = np.convolve(errors, 0.6 ** np.arange(30))[:n]
    return bool(kinds(data.assign(y=mean + errors), formula, **options) & MEAN)


def unlisted(rng, trait, n):
    """With no variables listed, the checks of the mean have the subgroups' share of the level."""
    data, formula = linear_sample(rng, n=n), FORMULA.partition("|")[0]
    if trait not in ERRORS:
        return bool(kinds(data, formula))
    mean = (32 + 2 * data["x1"] + 1.5 * data["x2"] - data["x3"]).to_numpy()
    return bool(kinds(data.assign(y=mean + ERRORS[trait](rng, data, mean)), formula) & MEAN)


def code_is_named(rng):
    data = linear_sample(rng, [fault := FAULTS[rng.integers(4)]])
    data.loc[7, rng.choice(["x1", "x2", "x3"])] = 99999999
    found = fs.diagnose(FORMULA, data, n_threads=1)
    return 7 in found.outliers and fault in [finding.kind for finding in found.findings]


def cells():
    models = [("linear", 30, 1), ("linear", 400, 1), ("logistic", 400, 1), ("poisson", 400, 0.1)]
    for model, n, mean in [
        *models,
        ("poisson", 400, 5),
        ("negative_binomial", 400, 3),
        ("cox", 400, 1),
    ]:
        trait = f"{model}, {n} rows" + f", mean {mean}" * (mean != 1)
        sample = partial(correct, model=model, n=n, mean=mean)
        yield Cell("diagnose", trait, "any finding but influence", sample, at_most=0.05, repeats=60)
    others = (
        "overdispersed counts",
        "sampling weights",
        "a listed patient's number",
        "a time series",
    )
    for trait in (*ERRORS, *others):
        sample = partial(correct_mean, trait=trait)
        yield Cell("diagnose", trait, "a finding about the mean", sample, at_most=0.05, repeats=40)
    for trait, n in (("linear", 30), ("linear", 400), *((trait, 300) for trait in ERRORS)):
        counted = "a finding about the mean" if trait in ERRORS else "any finding but influence"
        name, sample = (
            f"{trait}, {n} rows, no variables listed",
            partial(unlisted, trait=trait, n=n),
        )
        yield Cell("diagnose", name, counted, sample, at_most=0.05, repeats=60)
    for size, trait in ((1, "one clear fault"), (2, "two clear faults")):
        sample = partial(exact, faults=list(itertools.combinations(FAULTS, size)))
        yield Cell("diagnose", trait, "named exactly", sample, at_least=0.9, repeats=50)
    yield Cell(
        "diagnose",
        "a code of 99999999",
        "named, with the other fault",
        code_is_named,
        at_least=0.9,
        repeats=20,
    )
