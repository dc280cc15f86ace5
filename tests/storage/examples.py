"""One table, and a call on it for every kind of tree that a model file can hold."""

import functools

import numpy as np
import pandas as pd

import fissure as fs

ITEMS, PAIRS, SPLITTERS = "cbind(i1:i4)", "cbind(A_vs_B:B_vs_C)", "z + kind"
MODEL_FORMULAS = {
    "linear": "amount ~ poly(x, 2) + bs(dose, df=4) + C(arm, contr.sum):scale(x) + I(arm == 'b')",
    "logistic": "answer ~ x",
    "poisson": "count ~ log(dose)",
    "gamma": "time ~ 1",
    "inverse_gaussian": "time ~ 1",
    "negative_binomial": "count ~ x",
    "zero_inflated_poisson": "I(count * event) ~ x | dose",
    "zero_inflated_negative_binomial": "I(count * event) ~ x | 1",
    "hurdle_poisson": "count ~ x",
    "hurdle_negative_binomial": "count ~ x",
    "ordinal": "grade ~ x",
    "multinomial": "grade ~ x",
    "beta": "share ~ x | dose",
    "multivariate_normal": "cbind(amount, x) ~ 1",
    "weibull": "Surv(time, event) ~ x",
    "exponential": "Surv(time, event) ~ x",
    "lognormal": "Surv(time, event) ~ x",
    "loglogistic": "Surv(time, event) ~ x",
    "cox": "Surv(time, event) ~ x",
    "bradley_terry": f"{PAIRS} ~ 1",
    "rasch": "cbind(i1 > 0, i2 > 0, i3 > 0, i4 > 0) ~ 1",
    "rating_scale": f"{ITEMS} ~ 1",
    "partial_credit": f"{ITEMS} ~ 1",
}
FIRM_RESPONSES = {"firm_classes": "answer", "firm_ordinal": "grade", "firm_numeric": "log(time)"}
NAMES = [*FIRM_RESPONSES, *MODEL_FORMULAS]


@functools.cache
def example_table(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    z, x, noise = rng.normal(size=(3, n_rows))
    side, grades = np.sign(z), ["low", "mid", "high"]
    signal = side * (1 + 0.5 * x)
    columns = {
        "z": np.where(rng.random(n_rows) < 0.05, np.nan, z),
        "kind": rng.choice(["R & D", "O'Hare", "007"], n_rows),
        "day": np.datetime64("2024-01-01") + (100 * z).astype(int),
        "x": x,
        "dose": rng.uniform(1, 3, n_rows),
        "arm": rng.choice(list("abc"), n_rows),
        "amount": signal + noise,
        "answer": np.where(signal + rng.logistic(size=n_rows) > 0, "yes", "no"),
        "grade": pd.cut(signal + rng.logistic(size=n_rows), [-99, -1, 1, 99], labels=grades),
        "count": rng.negative_binomial(4, 4 / (4 + np.exp(1 + signal))),
        "time": rng.gamma(3, np.exp(signal)),
        "event": rng.random(n_rows) < 0.8,
        "share": rng.beta(4 * np.exp(signal / 2), 4),
    }
    for at in range(1, 5):
        columns[f"i{at}"] = rng.binomial(2, 1 / (1 + np.exp(-noise - side * (-1) ** at)))
    for pair in ("A_vs_B", "A_vs_C", "B_vs_C"):
        columns[pair] = np.sign(side + rng.logistic(size=n_rows))
    return pd.DataFrame(columns)


@functools.cache
def example_tree(name):
    data = example_table()
    if name in FIRM_RESPONSES:
        return fs.firm_tree(f"{FIRM_RESPONSES[name]} ~ {SPLITTERS} + day + x", data, max_depth=2)
    offset = "log(dose)" if name == "negative_binomial" else None
    formula = f"{MODEL_FORMULAS[name]} | {SPLITTERS}"
    return fs.model_tree(formula, data, model=name, offset=offset, max_depth=1, calibrate=False)


def other_examples():
    """Return, by name, the other results that can be saved, and trees with further parts."""
    data, formula = example_table(), f"amount ~ event | {SPLITTERS}"
    return {
        "edited": example_tree("firm_classes").collapse(1).split(1, "x", at=[-1, 1]),
        "treatment": fs.model_tree(formula, data, treatment="event"),
        "mixed": fs.model_tree(formula, data, global_terms="dose", random_effects="1 | count"),
        "forest": fs.model_forest(formula, data, treatment="event", n_trees=8),
        "search": fs.forward_search("time ~ x + arm", data),
        "breaks": fs.find_breaks("amount ~ x", data, along="day"),
    }


def predictions(tree, rows):
    """Return the nodes and every kind of prediction. Another result gives its main numbers."""
    if isinstance(tree, fs.Search | fs.SavedSearch):
        return {"residual": tree.score(rows)["residual"].to_numpy()}
    if isinstance(tree, fs.ModelForest):
        return {"effects": tree.effects(rows)[["estimate", "lower"]].to_numpy()}
    if isinstance(tree, fs.Breaks):
        return {"mean": tree.predict(rows)}
    found = {"node": tree.apply(rows)}
    for kind in tree.prediction_kinds:
        at = [0.25, 0.5] if kind.endswith(("survival", "quantile", "hazard")) else None
        found[kind] = tree.predict(rows, kind=kind, at=at)
    return found


def assert_close(found, expected):
    """Compare labels exactly, and numbers up to the rounding of a sum of products."""
    found, expected = np.ravel(found), np.ravel(expected)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found.astype(float), expected, rtol=1e-11, atol=1e-13)
    else:
        assert found.tolist() == expected.tolist()
