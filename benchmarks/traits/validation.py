"""Validation's intervals, the verdicts of drift, and the tests of edited splits."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import signal

import fissure as fs
from benchmarks.study_traits import Cell


def table(random, n, step, trait="plain"):
    """Return rows whose mean, `truth`, steps where `a` passes 0."""
    data = pd.DataFrame(random.normal(size=(n, 3)), columns=list("abc"))
    noise, options = random.normal(size=n), {}
    if trait == "clusters":
        data["id"] = np.arange(n) // 5
        data["a"] = data["a"].to_numpy()[data["id"]]
        noise, options = (noise + random.normal(size=n)[data["id"]]) / 2**0.5, {"cluster": "id"}
    elif trait == "sampling weights":
        data["w"], options = 500 * random.lognormal(size=n), {"weights": "w"}
    elif trait == "time series":
        data["day"] = pd.date_range("2020-01-01", periods=n, freq="h")
        noise = signal.lfilter([0.75**0.5], [1, -0.5], noise)
    data["truth"] = step * (data["a"] > 0)
    return data.assign(y=data["truth"] + noise), options


def grown(grow, data, options):
    """Return a tree of `y`."""
    variables = " + ".join(name for name in ("a", "b", "c", "day") if name in data)
    return grow(f"y ~ {variables}", data, n_threads=1, **options)


def gain_is_covered(grow, step, trait, other_rows, random):
    """Tell whether the interval covers the tree's squared error less its root's, on new rows."""
    data, options = table(random, 400, step, trait)
    tree, new = grown(grow, data, options), table(random, 5000, step, trait)[0]
    root = tree.collapse(1) if len(tree.leaves) > 1 else tree
    gain = np.subtract(*(np.mean((each.predict(new) - new["truth"]) ** 2) for each in (tree, root)))
    rows = table(random, 400, step, trait)[0] if other_rows else data
    loss = fs.validate(tree, rows, None if other_rows else 5, n_threads=1).losses.iloc[0]
    return loss["lower"] - 1e-12 <= gain <= loss["upper"] + 1e-12


def is_approved(grow, trait, random):
    """Tell whether a tree of noise is said to predict better."""
    data, options = table(random, 400, 0, trait)
    tree = grown(grow, data, options)
    return fs.validate(tree, data, 5, n_threads=1).losses["upper"][0] < 0


def best_cut_passes(grow, trait, random):
    """Tell whether the best of all cuts of noise, made by hand, has an adjusted p below 5%."""
    data, options = table(random, 400, 0, trait)
    centred, left = data["y"] - data["y"].mean(), np.arange(1, 400)
    best = []
    for name in "abc":
        order = np.argsort(data[name].to_numpy(), kind="stable")
        scores = (centred.to_numpy()[order].cumsum()[:-1] ** 2 / (left * (400 - left)))[9:-9]
        best.append((scores.max(), name, data[name].to_numpy()[order][9 + scores.argmax()]))
    _, name, cut = max(best)
    edited = grown(grow, data, options).split(1, name, at=cut)
    return edited.node(1).split.log_p_adjusted < np.log(0.05)


def drift_is_reported(random):
    """Tell whether 40 rows of the same population are said to differ."""
    tree = grown(fs.firm_tree, table(random, 400, 2)[0], {})
    finding = tree.drift(table(random, 40, 2)[0]).to_dict()["finding"]
    return "very differently" in finding or "somewhat differently" in finding


def cells():
    """Return this area's cells."""
    found = [Cell("drift", "40 new rows", "false alarms", drift_is_reported, 0.05, repeats=200)]
    for grow in (fs.firm_tree, fs.model_tree):
        name, covers = grow.__name__, "interval covers the gain"
        for trait, step in [
            ("plain", 0.3),
            ("plain", 1),
            ("clusters", 0.7),
            ("sampling weights", 0.7),
            ("time series", 0.5),
        ]:
            for entry, other_rows in (("cross-validation", False), ("other rows", True)):
                sample = partial(gain_is_covered, grow, step, trait, other_rows)
                where = f"{trait}, step of {step}"
                found.append(Cell(f"{name}, {entry}", where, covers, sample, None, 0.93, 100))
        for trait in ("clusters", "time series"):
            sample = partial(is_approved, grow, trait)
            found.append(
                Cell(f"{name}, cross-validation", trait, "noise approved", sample, 0.05, repeats=60)
            )
        for trait in ("plain", "clusters"):
            sample = partial(best_cut_passes, grow, trait)
            found.append(
                Cell(
                    f"{name}, edited split",
                    trait,
                    "best cut of noise passes",
                    sample,
                    0.05,
                    repeats=100,
                )
            )
    return found
