"""Breaks: false ones, power, intervals, drifts and monitoring."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import signal, special

import fissure as fs
from benchmarks.study_traits import Cell

SUP_LM_5 = 8.85  # Andrews's 5% point for one coefficient and 15% trimming


def autoregression(rng, n, rho):
    """Return an AR(1) series of variance 1."""
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=n + 100))[100:]


def table(rng, kind, n, rho=0.0):
    """Return a table whose coefficients never change, with the arguments that suit it."""
    t, x, e = np.arange(n), autoregression(rng, n, rho), autoregression(rng, n, rho)
    unit, call = t % 20, {"formula": "y ~ 1" if kind == "level" else "y ~ x"}
    y = e if kind == "level" else x + e
    if kind == "trend":
        x, y = t, t / 50 + e
    elif kind == "skewed errors":
        y = x + np.exp(e)
    elif kind == "long tails":
        y = x + rng.standard_t(2, n)
    elif kind == "spread triples":
        y = x + e * np.where(t > 0.7 * n, 3, 1)
    elif kind == "class of 2%":
        y, call["model"] = rng.random(n) < special.expit(x / 2 - 4), "logistic"
    elif kind == "overdispersed counts":
        y, call["model"] = rng.poisson(np.exp(x / 3 + e / 2)), "poisson"
    elif kind in ("weibull", "cox"):
        y, call = rng.exponential(np.exp(x / 2)), {"formula": "Surv(y, event) ~ x", "model": kind}
    elif kind == "gamma":
        y, call["model"] = rng.exponential(np.exp(x / 2)), kind
    elif kind == "twelve seasons":
        unit, call["formula"] = t % 12, "y ~ C(unit)"
        y = e
    elif kind == "shocks shared by a day":
        t, y = t // 20, y + rng.normal(size=n)[t // 20]
    elif kind == "panel of 20":
        t, y, call["cluster"] = t // 20, y + rng.normal(size=20)[unit], "unit"
    elif kind == "sampling weights":
        call["weights"] = "w"
    columns = {"t": t, "x": x, "y": y, "unit": unit, "w": rng.lognormal(size=n)}
    return pd.DataFrame(columns).assign(event=rng.random(n) < 0.8), call


def search(frame, formula="y ~ 1", **options):
    return fs.find_breaks(formula, frame, along="t", n_threads=1, **options)


def false_break(rng, **design):
    frame, call = table(rng, **design)
    return len(search(frame, **call).record.breaks) > 0


def shifted(rng, n, size, start, stop=1.0, kind="level", rho=0.0):
    frame, call = table(rng, kind, n, rho)
    frame.loc[round(start * n) : round(stop * n) - 1, "y"] += size
    return frame, call


def found(rng, count=None, **design):
    frame, call = shifted(rng, **design)
    n_breaks = len(search(frame, **call).record.breaks)
    return n_breaks > 0 if count is None else n_breaks == count


def power_lost(rng, **design):
    """Return what the textbook supLM test finds, less what is found here, in one sample."""
    frame, _ = shifted(rng, **design)
    y, n = frame["y"].to_numpy(), len(frame)
    t = np.arange(1, n) / n
    lm = np.square((y - y.mean()).cumsum()[:-1]) / (n * y.var() * t * (1 - t))
    return int(lm[(t >= 0.15) & (t <= 0.85)].max() > SUP_LM_5) - bool(search(frame).record.breaks)


def covered(rng, **design):
    frame, call = shifted(rng, start=0.4, **design)
    truth = round(0.4 * len(frame)) - 1
    breaks = sorted(search(frame, **call).record.breaks, key=lambda b: abs(b.after - truth))
    return [each.lower <= truth <= each.upper for each in breaks[:1]]


def called_drift(rng, is_drift):
    frame, _ = shifted(rng, 500, 0 if is_drift else 0.8, 0.5)
    return search(frame.assign(y=frame["y"] + is_drift * 1.5 * frame["t"] / 500)).is_drift


def alarm(rng, kind, n, rho=0.0, size=0.0):
    frame, call = table(rng, kind, 11 * n, rho)
    if size:
        frame.loc[2 * n :, "y"] += size
    return search(frame[:n], **call).monitor(frame[n:]).alarm is not None


def tree_table(rng, size):
    frame = pd.DataFrame(rng.normal(size=(400, 4)), columns=["x", "a", "b", "y"])
    return frame.assign(y=frame["y"] + size * (frame["a"] > 0.3))


def false_split(rng):
    tree = fs.model_tree("y ~ x | a + b", tree_table(rng, 0), numeric_test="all", n_threads=1)
    return len(tree.nodes) > 1


def threshold_covered(rng):
    cuts = fs.model_tree("y ~ x | a + b", tree_table(rng, 1), max_depth=1, n_threads=1).thresholds()
    return (cuts["lower"] <= 0.3) & (cuts["upper"] >= 0.3)


def cells() -> list[Cell]:
    made = []

    def add(entry, trait, measure, sample, repeats=100, at_most=None, at_least=None, **design):
        made.append(
            Cell(entry, trait, measure, partial(sample, **design), at_most, at_least, repeats)
        )

    false = partial(add, "find_breaks", measure="any break", sample=false_break)
    for rho, most in {0.0: 0.05, 0.5: 0.07, 0.8: 0.1}.items():
        for kind, n in (("level", 100), ("level", 500), ("regression", 200), ("trend", 200)):
            false(f"{kind}, {n} rows, ρ = {rho}", at_most=most, kind=kind, n=n, rho=rho)
    false("30 rows", at_most=0.05, kind="regression", n=30)
    for kind in (
        "skewed errors",
        "long tails",
        "spread triples",
        "sampling weights",
        "gamma",
        "weibull",
    ):
        false(kind, at_most=0.05, kind=kind, n=400)
    for kind in ("class of 2%", "shocks shared by a day", "panel of 20"):
        false(kind, at_most=0.05, kind=kind, n=1200)
    false(
        "twelve seasons, ρ = 0.5", repeats=40, at_most=0.07, kind="twelve seasons", n=240, rho=0.5
    )
    counts = {"kind": "overdispersed counts", "n": 400, "rho": 0.5}
    false("overdispersed counts, ρ = 0.5", at_most=0.07, **counts)
    power = partial(add, "find_breaks")
    for n, size, start in ((200, 0.45, 0.5), (1000, 0.25, 0.25)):
        trait, design = f"step of {size} at {start:.0%} of {n}", {"n": n, "size": size}
        power(trait, "power below supLM's", power_lost, at_most=0.1, start=start, **design)
    episode = {"n": 1000, "size": 0.6, "start": 0.475, "stop": 0.525}
    power("episode of 0.6 in 5% of 1000", "any break", found, at_least=0.5, **episode)
    power("episode of 1.5 in 5% of 1000", "two breaks", found, count=2, **episode | {"size": 1.5})
    for kind, rho, size in (("level", 0.0, 1.0), ("regression", 0.5, 1.5), ("trend", 0.0, 3.0)):
        trait, design = f"{kind}, step of {size}, ρ = {rho}", {"kind": kind, "rho": rho, "n": 300}
        power(trait, "interval covers", covered, at_least=0.9, size=size, **design)
        power(trait, "one break", found, count=1, size=size, start=0.4, **design)
    power("a drift", "called a drift", called_drift, 50, is_drift=True)
    power("a step", "called a drift", called_drift, 50, is_drift=False)
    watch = partial(add, "monitor", measure="alarm in 10 times the history", sample=alarm)
    for kind, rho in (("regression", 0.0), ("level", 0.5), ("trend", 0.0), ("skewed errors", 0.0)):
        watch(f"{kind}, ρ = {rho}", at_most=0.05, kind=kind, n=200, rho=rho)
    for kind in ("gamma", "weibull", "cox"):
        watch(kind, repeats=50, at_most=0.05, kind=kind, n=200)
    watch("step of 0.5", repeats=50, kind="regression", n=200, size=0.5)
    add("model_tree", "all three tests", "any split", false_split, at_most=0.05)
    add("model_tree", "step of 1", "threshold's interval covers", threshold_covered, at_least=0.9)
    return made
