"""The false alarms, power and intervals of `audit`, and the false alarms of the usual recipe."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import signal, special, stats

import fissure as fs
from benchmarks.study_traits import Cell

FORMULA = "y ~ a + b + c + d + region"
BENDS = {
    "none": lambda eta: eta,
    "a line": lambda eta: 0.3 + 0.6 * eta,
    "an S-curve": lambda eta: 2 * np.tanh(eta + 1) - 1,
    "a kink": lambda eta: np.maximum(eta, -1.2),
}


def table(random, response, trait="plain", n=5000, shift=0.0, bend="none"):
    """Return rows with a `score`, the true mean `truth`, and the audit's options."""
    data = pd.DataFrame(random.normal(size=(n, 4)), columns=list("abcd"))
    data["region"] = random.choice(list("NESWC"), n)
    options, uniform = {}, random.random(n)
    if trait == "clusters":
        data["id"], options = np.arange(n) // 20, {"cluster": "id"}
        data["c"] = data["c"].to_numpy()[data["id"]]
        shared = random.normal(size=n)[data["id"]]
        uniform = special.ndtr(0.3**0.5 * shared + 0.7**0.5 * random.normal(size=n))
    elif trait == "sampling weights":
        data["w"], options = 500 * random.lognormal(0.3 * data["a"], 0.8), {"weights": "w"}
    elif trait == "time series":
        data["c"] = pd.date_range("2020-01-01", periods=n, freq="h")
        uniform = special.ndtr(signal.lfilter([0.75**0.5], [1, -0.5], random.normal(size=n)))
    elif trait == "200 levels":
        data["region"] = random.zipf(1.3, n).clip(max=200).astype(str)
    eta = 0.8 * data["a"] + 0.5 * data["b"] - (5.0 if trait == "rare events" else 1.0)
    true = BENDS[bend](eta) + shift * (
        data["a" if trait == "main variable" else "d"] > special.ndtri(0.8)
    )
    inverse = {"yes/no": special.expit, "count": np.exp, "number": np.asarray}[response]
    data["score"], data["truth"] = inverse(eta), inverse(true)
    if response == "yes/no":
        data["y"] = uniform < data["truth"]
    elif response == "count":
        data["years"], options["exposure"] = random.uniform(0.1, 2, n), "years"
        frailty = random.gamma(0.5, 2, n) if trait == "overdispersion" else 1
        data["y"] = random.poisson(data["truth"] * data["years"] * frailty)
    elif trait == "skewed, uneven spread":
        noise = np.exp(special.ndtri(uniform)) - np.exp(0.5)
        data["y"] = true + noise * np.exp(0.5 * data["a"])
    else:
        data["y"] = true + (random.standard_t(3, n) if "tails" in trait else special.ndtri(uniform))
    return data, options


def audited(random, *design, **more):
    """Return a table and its audit."""
    data, options = table(random, *design, **more)
    return data, fs.audit(FORMULA, data, predicted="score", n_threads=1, **options)


def finds(kinds, design, more, random):
    """Tell whether an audit has a finding of some kinds."""
    return any(found.kind in kinds for found in audited(random, *design, **more)[1].findings)


def is_overall_alone(response, bend, random):
    """Tell whether the findings are "overall" and no other."""
    return [found.kind for found in audited(random, response, bend=bend)[1].findings] == ["overall"]


def covers(response, shift, random):
    """Tell whether each segment's interval covers the true mean against the predicted one."""
    from fissure.tree.routing import apply_tree

    data, audit = audited(random, response, shift=shift)
    means = data[["truth", "score"]].mul(data.get("years", 1), axis=0)
    means = means.groupby(apply_tree(audit.record.tree, data)).mean()
    true = (np.subtract if response == "number" else np.divide)(means["truth"], means["score"])
    return [row.lower <= true[row.node] <= row.upper for row in audit.segments().itertuples()]


def equals_differ(response, random):
    """Tell whether two models that are equally good everywhere are said to differ."""
    data, options = table(random, response)
    one, two = (data["score"] * random.uniform(0.7, 1, len(data)) for _ in range(2))
    audit = fs.audit(FORMULA, data, predicted=one, compare=two, n_threads=1, **options)
    return any(found.kind == "comparison" for found in audit.findings)


def comparisons_cover(random):
    """Tell, for each segment of a comparison with rare events, whether it holds the true gap."""
    from fissure.tree.routing import apply_tree

    data = pd.DataFrame(random.normal(size=(4000, 3)), columns=list("abc"))
    truth = special.expit(data["a"] - 3.8)
    data["y"] = random.binomial(1, truth)
    one, two = special.expit(0.6 * data["b"] - 3.5), np.full(len(data), 0.04)
    audit = fs.audit("y ~ a + b + c", data, predicted=one, compare=two, n_threads=1)
    gaps = truth * np.log(one / two) + (1 - truth) * np.log((1 - one) / (1 - two))
    true = gaps.groupby(apply_tree(audit.record.comparison_tree, data)).mean()
    return [row.lower <= true[row.node] <= row.upper for row in audit.comparison()[1:].itertuples()]


def recipe_alarms(random):
    """Grow CART on the residuals, and t-test its leaves with Bonferroni's bound."""
    from sklearn.tree import DecisionTreeRegressor

    data = table(random, "yes/no")[0]
    X, residuals = pd.get_dummies(data[[*"abcd", "region"]]), data["y"] - data["score"]
    cart = DecisionTreeRegressor(max_depth=4, min_samples_leaf=50, random_state=0)
    leaves = residuals.groupby(cart.fit(X, residuals).apply(X))
    return leaves.apply(lambda r: stats.ttest_1samp(r, 0).pvalue).min() * leaves.ngroups < 0.05


def cells():
    """Return this area's cells."""
    warnings.filterwarnings("ignore", "The predictions look too good")
    found = [Cell("CART on residuals", "yes/no", "false alarms", recipe_alarms, repeats=50)]
    traits = {
        "yes/no": ["rare events", "clusters", "sampling weights", "time series", "200 levels"],
        "number": ["long tails", "skewed, uneven spread", "clusters"],
        "count": ["rare events", "overdispersion"],
    }
    for response, own in traits.items():
        entry, kinds = f"audit, {response}", ("overall", "segments")
        for trait in ("plain", "100 rows", *own):
            sample = partial(finds, kinds, (response, trait), {"n": 100} if "100" in trait else {})
            found.append(Cell(entry, trait, "false alarms", sample, 0.05, repeats=100))
        sample = partial(finds, ("segments",), (response,), {"shift": 0.6})
        found.append(Cell(entry, "0.6 in a fifth", "found", sample, None, 0.9, 50))
        sample = partial(finds, ("segments",), (response, "main variable"), {"shift": 0.6})
        found.append(Cell(entry, "the same, by its main variable", "found", sample, None, 0.9, 50))
        for bend in list(BENDS)[1:]:
            sample, trait = partial(is_overall_alone, response, bend), f"wrong by {bend}"
            found.append(Cell(entry, trait, "overall alone", sample, None, 0.95, 50))
        sample = partial(covers, response, {"yes/no": 0.4, "number": 0.16, "count": 0.2}[response])
        found.append(Cell(entry, "a borderline shift", "intervals cover", sample, None, 0.93, 100))
        sample = partial(equals_differ, response)
        found.append(Cell(entry, "two equal models", "said to differ", sample, 0.05, repeats=50))
    entry, trait = "audit, yes/no", "two models, rare events"
    return [*found, Cell(entry, trait, "intervals cover", comparisons_cover, None, 0.93, 100)]
