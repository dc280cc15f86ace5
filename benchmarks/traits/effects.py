"""Treatment effects: false splits, the place of a cut, and the coverage of averages."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import fissure as fs
from benchmarks.effect_designs import study
from benchmarks.study_traits import Cell

N_ROWS = 1000
SMALL = {"n_trees": 100, "n_threads": 1}


def table(random, confounder="none", n_rows=N_ROWS):
    """Return three variables, a treatment, and the part of the predictor that is no effect."""
    frame = pd.DataFrame(random.normal(size=(n_rows, 3)), columns=["a", "b", "c"])
    a = frame["a"].to_numpy()
    driver = {"none": 0 * a, "line": a, "step": 2.0 * (a > 0.3) - 1, "curve": np.abs(a) * 1.5 - 1}
    driver["band"] = 2.0 * (np.abs(a - 0.1) > 0.7) - 1
    driver["box"] = 2.0 * (a > -0.5) * (frame["b"].to_numpy() > -0.3) - 1
    frame["w"] = random.binomial(1, expit(driver[confounder]))
    return frame, 1.4 * (a > 0) if confounder == "none" else driver[confounder]


def respond(random, frame, eta, model):
    """Add a response, and return the formula."""
    if model in ("cox", "weibull"):
        times, ends = random.exponential(np.exp(-eta)), random.exponential(2, len(eta))
        frame["time"], frame["event"] = np.minimum(times, ends), times < ends
        return "Surv(time, event) ~ w | a + b + c"
    if model == "linear":
        frame["y"] = 2 * eta + random.normal(size=len(eta))
    else:
        is_count = model == "poisson"
        frame["y"] = random.poisson(np.exp(eta)) if is_count else random.binomial(1, expit(eta))
    return "y ~ w | a + b + c"


def constant_tree(random, model, confounder):
    frame, eta = table(random, confounder)
    formula = respond(random, frame, eta - 0.5 * frame["w"], model)
    return fs.model_tree(formula, frame, model=model, treatment="w", n_threads=1)


def splits(model, confounder, random):
    return len(constant_tree(random, model, confounder).leaves) > 1


def tree_covers(confounder, random):
    return covers(constant_tree(random, "linear", confounder).effects(), -1)


def cut_is_at_the_effect(random):
    x, w = random.uniform(0, 100, N_ROWS), random.integers(2, size=N_ROWS)
    y = 3.0 * (x > 20) + 1.0 * w * (x > 60) + random.normal(size=N_ROWS)
    frame = pd.DataFrame({"y": y, "w": w, "x": x, "z": random.normal(size=N_ROWS)})
    split = fs.model_tree("y ~ w | x + z", frame, treatment="w", n_threads=1).node(1).split
    return split is not None and split.variable == "x" and abs(split.threshold - 60) < 5


def covers(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()


def average_covers(design, by, random):
    """The truth is the mean effect in a far larger sample."""
    frames = [study(design, *given) for given in ((N_ROWS, random.integers(2**32)), (50_000, 0))]
    (frame, _), (large, effects) = ((f.assign(high=f["x1"] > 0.5), t) for f, t in frames)
    forest = fs.model_forest("y ~ w | . - high", frame, treatment="w", **SMALL)
    truth = effects.mean() if by is None else pd.Series(effects).groupby(large[by]).mean().values
    return covers(forest.average_effect(by), truth)


def odds_ratio_covers(random):
    frame, eta = table(random, "line")
    formula = respond(random, frame, eta + frame["w"] * (frame["b"] > 0), "logistic")
    forest = fs.model_forest(formula, frame, model="logistic", treatment="w", **SMALL)
    treated = (0.5 + expit(np.random.default_rng(0).normal(1, 1, 10**5)).mean()) / 2
    return covers(forest.average_effect(), np.log(treated / (1 - treated)))


def survival_covers(scale, random):
    """Censoring follows the confounder too."""
    frame, eta = table(random, "line")
    times = random.exponential(np.exp(-0.5 * eta + 0.6 * frame["w"]))
    ends = random.exponential(2 * np.exp(-0.5 * eta))
    frame = frame.assign(time=np.minimum(times, ends), event=times < ends)
    formula = "Surv(time, event) ~ w | a + b + c"
    forest = fs.model_forest(formula, frame, model="cox", treatment="w", **SMALL)
    rates = np.exp(0.5 * np.random.default_rng(0).normal(size=(10**5, 1)) - [0, 0.6])
    by_arm = np.exp(-rates) if scale == "survival" else -np.expm1(-rates) / rates
    return covers(forest.average_effect(scale=scale, at=1), np.diff(by_arm.mean(axis=0)))


def clusters_cover(random):
    """The effect varies among 50 centres, and the weights are those of a survey."""
    frame, eta = table(random, "line")
    centre = np.arange(N_ROWS) % 50
    eta = eta + random.normal(size=50)[centre] + frame["w"] * random.normal(0, 0.5, 50)[centre]
    formula = respond(random, frame, eta, "linear")
    frame = frame.assign(centre=centre, weight=random.uniform(0.5, 3, N_ROWS))
    given = {"cluster": "centre", "weights": "weight"}
    return covers(
        fs.model_forest(formula, frame, treatment="w", **given, **SMALL).average_effect(), 0
    )


def uplift_is_significant(random):
    frame, eta = table(random, "line")
    formula = respond(random, frame, eta + frame["w"], "linear")
    return (
        fs.model_forest(formula, frame, treatment="w", **SMALL).uplift().attrs["area"]["p"] < 0.05
    )


def cells():
    tree, forest = "model_tree, treatment", "model_forest"
    false = partial(Cell, at_most=0.05, repeats=50)
    covering = partial(Cell, at_least=0.93, at_most=0.97, repeats=50)
    shapes = ("line", "step", "curve", "band", "box")
    traits = {"none": "prognosis"} | {k: f"a confounder ({k})" for k in shapes}
    pairs = [("linear", k) for k in traits] + [("logistic", "line"), ("poisson", "step")]
    pairs += [("cox", "none"), ("cox", "line"), ("weibull", "step")]
    return [
        *(false(tree, f"{m}, {traits[k]}", "splits", partial(splits, m, k)) for m, k in pairs),
        *(covering(tree, traits[k], "covers", partial(tree_covers, k)) for k in ("step", "curve")),
        Cell(
            tree,
            "the baseline steps elsewhere",
            "cut at the effect's step",
            cut_is_at_the_effect,
            at_least=0.9,
            repeats=50,
        ),
        *(
            covering(forest, f"set-up {d}", "average covers", partial(average_covers, d, None))
            for d in "ABCD"
        ),
        *(
            covering(forest, f"set-up {d}", "groups cover", partial(average_covers, d, "high"))
            for d in "AD"
        ),
        covering(forest, "logistic, a confounder", "odds ratio covers", odds_ratio_covers),
        *(
            covering(
                forest, "Cox, informative censoring", f"{s} covers", partial(survival_covers, s)
            )
            for s in ("survival", "restricted_mean")
        ),
        covering(forest, "clusters and sampling weights", "average covers", clusters_cover),
        false(forest, "a constant effect", "uplift is significant", uplift_is_significant),
    ]
