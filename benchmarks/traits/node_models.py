"""Trees of ordered, zero-inflated, hurdle and stratified Cox models, and of awkward designs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import fissure as fs
from benchmarks.study_traits import Cell

N_ROWS, SLOPE, CHANGE = 500, 0.4, 0.6
Response = Callable[[np.random.Generator, pd.DataFrame], dict[str, Any]]


def ordered(cuts: list[float]) -> Response:
    return lambda rng, t: {"y": np.searchsorted(cuts, t.eta + rng.logistic(size=len(t)))}


def counts(mean: float, zeros: float, alpha: float = 0.0) -> Response:
    def draw(rng: np.random.Generator, t: pd.DataFrame) -> dict[str, Any]:
        spread = rng.gamma(1 / alpha, alpha, len(t)) if alpha else 1.0
        return {"y": rng.poisson(mean * np.exp(t.eta) * spread) * (rng.random(len(t)) >= zeros)}

    return draw


def survival(rng: np.random.Generator, t: pd.DataFrame) -> dict[str, Any]:
    """Each centre has its own level and shape, and the first has no events."""
    times = rng.exponential(np.exp(-t.eta - t.centre % 3)) ** (1 + t.centre % 2)
    return {"time": times.clip(upper=1.5), "event": (times < 1.5) & (t.centre > 0)}


def late_entry(rng: np.random.Generator, t: pd.DataFrame) -> dict[str, Any]:
    """The hazard rises with time, and rows with a high `z` enter later."""
    start = rng.random(len(t)) * (1 + t.z)
    stop = np.sqrt(start**2 + rng.exponential(np.exp(-t.eta)))
    return {"start": start, "time": stop.clip(upper=2.2), "event": stop < 2.2}


def yes_or_no(rng: np.random.Generator, t: pd.DataFrame) -> dict[str, Any]:
    return {"y": (rng.random(len(t)) < special.expit(t.eta)) & (t.centre > 0)}


def timed(rng: np.random.Generator, t: pd.DataFrame) -> dict[str, Any]:
    return {"y": rng.normal(t.eta), "unix_time": 1.7e9 + rng.integers(600, size=len(t))}


# The trait, the model, its formula, the response and any options.
SETTINGS: list[tuple[str, str, str, Response, dict[str, Any]]] = [
    ("five classes", "ordinal", "y ~ x", ordered([-1.5, -0.5, 0.5, 1.5]), {}),
    ("two classes of 1%", "ordinal", "y ~ x", ordered([-0.02, 0.02, 1.5, 4.6]), {}),
    ("30% extra zeros", "zero_inflated_poisson", "y ~ x", counts(3, 0.3), {}),
    ("no extra zeros", "zero_inflated_poisson", "y ~ x", counts(2, 0.0), {}),
    ("overdispersion", "zero_inflated_poisson", "y ~ x", counts(3, 0.3, 1.0), {}),
    ("overdispersion", "zero_inflated_negative_binomial", "y ~ x", counts(3, 0.3, 0.5), {}),
    ("a mean of 0.1", "hurdle_poisson", "y ~ x", counts(0.4, 0.75), {}),
    ("overdispersion", "hurdle_negative_binomial", "y ~ x", counts(3, 0.3, 0.5), {}),
    ("eight strata", "cox", "Surv(time, event) ~ x", survival, {"strata": "centre"}),
    ("late entry", "cox", "Surv(start, time, event) ~ x", late_entry, {}),
    ("a centre with no events", "logistic", "y ~ x + C(centre)", yes_or_no, {}),
    ("ten minutes of Unix time", "linear", "y ~ x + unix_time", timed, {}),
]


def grown(setting: Any, change: float, rng: np.random.Generator) -> fs.ModelTree:
    _, model, formula, response, options = setting
    x, z, u = rng.normal(size=N_ROWS), rng.random(N_ROWS), rng.lognormal(size=N_ROWS)
    table = pd.DataFrame({"x": x, "z": z, "u": u, "eta": x * (SLOPE + change * (z > 0.5))})
    table["g"], table["centre"] = rng.choice(list("abcd"), N_ROWS), rng.integers(8, size=N_ROWS)
    table = table.assign(**response(rng, table))
    formula = f"{formula} | z + u + g"
    return fs.model_tree(formula, table, model=model, max_depth=1, n_threads=1, **options)


def splits(setting: Any, rng: np.random.Generator) -> bool:
    return len(grown(setting, 0.0, rng).leaves) > 1


def finds(setting: Any, rng: np.random.Generator) -> bool:
    split = grown(setting, CHANGE, rng).nodes[0].split
    return split is not None and split.variable == "z"


def covers(setting: Any, rng: np.random.Generator) -> list[bool]:
    slopes = grown(setting, 0.0, rng).coefficients().query("term == 'x'")
    return ((slopes.lower < SLOPE) & (slopes.upper > SLOPE)).tolist()


def cells() -> Iterator[Cell]:
    for setting in SETTINGS:
        trait, entry = setting[0], f"model_tree, {setting[1]}"
        yield Cell(entry, trait, "false splits", partial(splits, setting), 0.05, repeats=150)
        yield Cell(entry, trait, "finds a slope's change", partial(finds, setting), repeats=20)
        if (trait, setting[1]) != ("overdispersion", "zero_inflated_poisson"):  # it is biased
            covered = partial(covers, setting)
            yield Cell(entry, trait, "slope is covered", covered, at_least=0.93, repeats=60)
