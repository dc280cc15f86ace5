"""How often `diagnose` names exactly the faults that a sample has.

Run `python -m benchmarks.study_diagnose [samples per cell]`.
"""

import itertools
import sys
from collections import Counter

import numpy as np
import pandas as pd

import fissure as fs
from benchmarks.harness import markdown_table

KINDS = ("transformation", "nonlinearity", "subgroups", "outliers")
FORMULA = "y ~ x1 + x2 + x3 | z1 + z2 + g"
DESIGNS = ("normal", "uniform", "skewed", "correlated")
SIZES = (100, 400, 2000)
FAULTS = [(), *((kind,) for kind in KINDS), *itertools.combinations(KINDS, 2)]


def regressors(design, n, rng):
    """Return three regressors with variance one, and three grouping variables."""
    x, z1 = rng.normal(size=(3, n)), rng.uniform(size=n)
    if design == "uniform":
        x = rng.uniform(-1.73, 1.73, size=(3, n))
    elif design == "skewed":
        x = (rng.gamma(4, size=(3, n)) - 4) / 2
    elif design == "correlated":
        x = 0.7 * x + 0.7 * rng.normal(size=n)
        z1 = pd.Series(x[0] + 1.5 * rng.normal(size=n)).rank(pct=True).to_numpy()
    columns = {"z1": z1, "z2": rng.integers(1, 6, n), "g": rng.choice(list("abcd"), n)}
    return pd.DataFrame({"x1": x[0], "x2": x[1], "x3": x[2]} | columns)


def structure(data, faults, effect, rng):
    """Return what curves and subgroups add to the predictor, in units of the error."""
    added, x1, x2 = np.zeros(len(data)), data["x1"].to_numpy(), data["x2"].to_numpy()
    if "nonlinearity" in faults:
        shapes = (0.8 * x1**2, 2.2 * np.abs(x1), 1.8 * np.sin(2 * x1))
        added += effect * shapes[rng.integers(3)]
    if "subgroups" in faults:
        inside = (data["z1"] > rng.uniform(0.3, 0.7), data["g"].isin(["a", "c"]), data["g"] == "b")
        changes = (2.0 * x2, 2.5 + 0 * x2, 1.5 + 1.5 * x2, 8.0 + 0 * x2)
        added += effect * inside[rng.integers(3)].to_numpy() * changes[rng.integers(4)]
    return added


def linear_sample(faults, design, n, effect, rng):
    """Draw a table for a linear model. `effect` is 1 for clear faults."""
    data = regressors(design, n, rng)
    y = data[["x1", "x2", "x3"]].to_numpy() @ [2.0, 1.5, -1.0]
    y += structure(data, faults, effect, rng) + rng.normal(size=n)
    spread = y.std()
    if "outliers" in faults:
        rows = rng.choice(n, (3, n // 20, n // 10)[rng.integers(3)], replace=False)
        signs = rng.choice([-1, 1], len(rows) if rng.random() < 0.5 else 1)
        y[rows] += signs * (3 + 5 * effect)
        if rng.random() < 0.25:  # a cluster of leverage points, which mask one another
            data.loc[rows, "x3"] = 6 + 0.3 * rng.normal(size=len(rows))
            y[rows] += 0.0 if signs[0] > 0 else 2 * (3 + 5 * effect)
    if "transformation" not in faults:
        return data.assign(y=y + (0, 30)[rng.integers(2)])
    if rng.random() < 0.7:
        return data.assign(y=np.exp(3 + 0.8 * effect * y / spread))
    return data.assign(y=(y - y.min() + spread * (1 / effect**2 - 0.7)) ** 2)


def glm_sample(model, faults, design, n, effect, rng):
    """Draw a table for a GLM. Its "transformation" is a wrong link."""
    data = regressors(design, n, rng)
    eta = data[["x1", "x2", "x3"]].to_numpy() @ [2.0, 1.5, -1.0] + structure(
        data, faults, effect, rng
    )
    eta = (eta - eta.mean()) / eta.std()
    if model == "logistic":
        means = 1 / (1 + np.exp(-2 * eta))
        if "transformation" in faults:
            means = -np.expm1(-np.exp(2 * eta))
        trials = 30 if faults and set(faults) <= {"transformation", "outliers"} else 1
        y = rng.binomial(trials, means)
        if "outliers" in faults:
            rows = np.argsort(means)[: n // 4][rng.choice(n // 4, 4, replace=False)]
            y[rows] = trials - 2
        return data.assign(y=y, failures=trials - y)
    means = 8 * (eta - eta.min()) + 1 if "transformation" in faults else np.exp(2 + 0.7 * eta)
    y = rng.poisson(means) if model == "poisson" else rng.gamma(10, means / 10)
    if "outliers" in faults:
        rows = rng.choice(n, 4, replace=False)
        y[rows] = 6 * np.round(means[rows]) + 15
    return data.assign(y=y)


ERRORS = {
    "t, 8 degrees of freedom": lambda data, rng: rng.standard_t(8, len(data)),
    "t, 5": lambda data, rng: rng.standard_t(5, len(data)),
    "t, 3": lambda data, rng: rng.standard_t(3, len(data)),
    "Laplace": lambda data, rng: rng.laplace(size=len(data)),
    "gamma, shape 4": lambda data, rng: rng.gamma(4, 0.5, len(data)),
    "exponential": lambda data, rng: rng.exponential(size=len(data)),
    "a step in spread": lambda data, rng: rng.normal(0, 1 + (data["z1"] > 0.6)),
    "spread in a V": lambda data, rng: rng.normal(0, 0.5 + data["x1"].abs()),
    "spread by no variable": lambda data, rng: rng.normal(0, rng.lognormal(0, 0.3, len(data))),
}
MIXTURES = {
    "Poisson model, negative binomial counts": lambda n, rng: rng.gamma(2, 0.5, n),
    "Poisson model, a quarter extra zeros": lambda n, rng: rng.random(n) > 0.25,
}


def awkward_sample(name, design, n, rng):
    """Draw a table whose mean the model has right, and whose errors it has wrong."""
    data = regressors(design, n, rng)
    eta = data[["x1", "x2", "x3"]].to_numpy() @ [2.0, 1.5, -1.0] * rng.choice([0.2, 1.0])
    if name in ERRORS:
        return data.assign(y=eta + ERRORS[name](data, rng) + rng.choice([0, 30]))
    means = np.exp(rng.choice([0, 2]) + 0.7 * eta / eta.std())
    return data.assign(y=rng.poisson(means * MIXTURES[name](n, rng)))


def shifted_sample(count, shift, design, n, rng):
    """Draw a clean table, and move some rows up or down by `shift` standard deviations."""
    data = linear_sample((), design, n, 1.0, rng)
    data.loc[: count - 1, "y"] += shift * rng.choice([-1, 1], count)
    return data


def found(data, model="linear"):
    """Return the kinds of finding in a sample."""
    formula = FORMULA.replace("y", "cbind(y, failures)") if model == "logistic" else FORMULA
    model = fs.models.GLM("gamma", "log") if model == "gamma" else model
    findings = fs.diagnose(formula, data, model=model, n_threads=1).findings
    return {finding.kind for finding in findings}


def tally(samples, faults, model="linear"):
    """Count the samples, those with exactly the right kinds, and those with each kind."""
    counts = Counter()
    for data in samples:
        kinds = found(data, model)
        counts.update(["samples", *kinds, *["exact"] * (kinds == set(faults))])
    return counts


def shares(counts, names):
    return [f"{counts[name] / counts['samples']:.1%}" for name in names]


def linear_tables(repeats):
    """Print the confusion table for clear faults, and exact rates by size, effect and design."""
    cells = {}
    grid = itertools.product(FAULTS, SIZES, DESIGNS, (1.0, 0.4))
    for seed, (faults, n, design, effect) in enumerate(grid):
        rng = np.random.default_rng([1, seed])
        n_samples = repeats * (1 if faults else 4)
        samples = (linear_sample(faults, design, n, effect, rng) for _ in range(n_samples))
        cells[faults, n, design, effect] = tally(samples, faults)

    def total(keep):
        return sum((counts for cell, counts in cells.items() if keep(*cell)), Counter())

    rows = []
    for faults in FAULTS:
        own = total(lambda f, n, d, e, faults=faults: f == faults and (e == 1 or not f))
        weak = total(lambda f, n, d, e, faults=faults: f == faults and e < 1)
        last = shares(weak, ["exact"]) if faults else [""]
        rows.append(
            [" + ".join(faults) or "none", own["samples"], *shares(own, [*KINDS, "exact"]), *last]
        )
    print(markdown_table(["faults", "samples", *KINDS, "exactly right", "if weak"], rows))
    rows = []
    for part in ("all", *SIZES, *DESIGNS):
        groups = [
            total(
                lambda f, n, d, e, part=part, kind=kind: (
                    part in ("all", n, d) and kind == (e if f else 0)
                )
            )
            for kind in (0, 1.0, 0.4)
        ]
        rows.append([part, *(shares(counts, ["exact"])[0] for counts in groups)])
    print(markdown_table(["rows or design", "clean", "clear faults", "weak faults"], rows))


def glm_table(repeats):
    """Print the exact rates for three GLMs, on 1,000 rows."""
    rows = []
    for number, model in enumerate(("logistic", "poisson", "gamma")):
        rows.append([model])
        for place, faults in enumerate([*FAULTS[:5], ("nonlinearity", "subgroups")]):
            rng = np.random.default_rng([2, number, place])
            designs = DESIGNS * (repeats * (1 if faults else 6))
            samples = (glm_sample(model, faults, design, 1000, 1.0, rng) for design in designs)
            counts = tally(samples, faults, model)
            rows[-1].append(f"{shares(counts, ['exact'])[0]} of {counts['samples']}")
    print(markdown_table(["model", "none", "link", *KINDS[1:], "curve + subgroups"], rows))


def tail_tables(repeats):
    """Print the false alarms where errors are not normal, and the power that this leaves."""
    rows, designs = [], DESIGNS * (4 * repeats)
    for number, name in enumerate([*ERRORS, *MIXTURES]):
        rows.append([name])
        for n in SIZES:
            rng = np.random.default_rng([3, number, n])
            samples = (awkward_sample(name, design, n, rng) for design in designs)
            counts = tally(samples, (), "linear" if name in ERRORS else "poisson")
            rows[-1].append(f"{1 - counts['exact'] / counts['samples']:.1%}")
    print(markdown_table(["errors", *(f"{n:,} rows" for n in SIZES)], rows))
    rows = []
    for count, shift in itertools.product((1, 5), (5, 6, 8)):
        rows.append([count, shift])
        for n in SIZES:
            rng = np.random.default_rng([4, count, shift, n])
            samples = (shifted_sample(count, shift, design, n, rng) for design in DESIGNS * repeats)
            rows[-1] += shares(tally(samples, ()), ["outliers"])
    print(markdown_table(["rows moved", "by", *(f"{n:,} rows" for n in SIZES)], rows))


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if len(sys.argv) > 1 else 12
    linear_tables(repeats)
    glm_table(repeats)
    tail_tables(repeats)
