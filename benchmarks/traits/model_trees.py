"""False splits anywhere in a model tree, and its power, for linear, GLM and survival models."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal, special

import fissure as fs
from benchmarks.study_mob import respond
from benchmarks.study_traits import Cell

Generator = np.random.Generator
Call = tuple[pd.DataFrame, dict[str, Any]]  # a table, and the options that it needs
MODELS = ("linear", "logistic", "poisson", "weibull", "cox")


def base(rng: Generator, n: int) -> pd.DataFrame:
    """Return a regressor x, and three variables to split on."""
    columns = {"x": rng.normal(size=n), "z1": rng.random(n), "z2": rng.random(n)}
    return pd.DataFrame(columns | {"z3": pd.Categorical(rng.integers(4, size=n))})


def responded(model: str, rng: Generator, frame: pd.DataFrame, eta: Any) -> pd.DataFrame:
    return frame.assign(**respond(model, rng, np.asarray(eta, float), 3.0))


def grown(model: str, frame: pd.DataFrame, options: dict[str, Any]) -> Any:
    response = "Surv(y, event)" if "event" in frame else "y"
    variables = " + ".join(name for name in frame if name.startswith("z"))
    formula = f"{response} ~ x | {variables}"
    return fs.model_tree(formula, frame, model=model, n_threads=1, **options)


def weighted(model: str, rng: Generator) -> Call:
    frame = base(rng, 600)
    frame["w"] = 1000 * rng.lognormal(size=600) * (1 + 4 * (frame["z1"] > 0.7))
    return responded(model, rng, frame, 0.5 * frame["x"]), {"weights": "w"}


def sampled_by_response(model: str, rng: Generator) -> Call:
    """Where z1 > ½, rows with a low response are sampled a fifth as often."""
    frame = base(rng, 1000)
    frame = responded(model, rng, frame, 0.5 * frame["x"])
    y = frame["y"].astype(float)
    frame["w"] = np.where((frame["z1"] > 0.5) & (y < y.mean()), 5.5, 1.1)
    return frame[rng.random(1000) < 1 / frame["w"]], {"weights": "w"}


def clustered(model: str, rng: Generator, n_clusters: int = 40, shift: float = 0.0) -> Call:
    """z1 and z3 change within clusters, and z2 between them. A shift is where z1 > ½."""
    frame, ids = base(rng, 20 * n_clusters), np.arange(20 * n_clusters) // 20
    frame = frame.assign(id=ids, z2=rng.random(n_clusters)[ids])
    eta = rng.normal(size=n_clusters)[ids] + np.sqrt(2) * shift * (frame["z1"] > 0.5)
    return responded(model, rng, frame, 0.5 * frame["x"] + eta), {"cluster": "id"}


def uneven_clusters(model: str, rng: Generator) -> Call:
    """Sizes are lognormal, slopes vary by cluster, and z1 is half a cluster's own."""
    ids = np.repeat(np.arange(30), np.ceil(10 * rng.lognormal(size=30)).astype(int))
    frame = base(rng, len(ids)).assign(id=ids, z2=rng.random(30)[ids])
    frame["z1"] += rng.random(30)[ids]
    eta = rng.normal(0, 0.7, 30)[ids] + rng.normal(0.5, 0.3, 30)[ids] * frame["x"]
    return responded(model, rng, frame, eta), {"cluster": "id"}


def skewed_clusters(model: str, rng: Generator) -> Call:
    """The clusters' levels are lognormal, and every variable is a cluster's own."""
    ids = np.arange(1500) // 5
    frame = base(rng, 300).iloc[ids].assign(id=ids).reset_index(drop=True)
    frame["x"] += 0.5 * rng.normal(size=1500)
    means = np.exp(rng.normal(0, 1.4, 300)[ids] + 0.3 * frame["x"])
    y = means + rng.normal(size=1500) if model == "linear" else rng.poisson(means)
    return frame.assign(y=y), {"cluster": "id"}


def series(model: str, rng: Generator, rho: float, n: int = 300, shift: float = 0.0) -> Call:
    """The regressor, the errors and z2 are AR(1), and z1 is the date."""

    def autoregressive() -> Any:
        return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=n + 50))[50:]

    frame = pd.DataFrame({"x": autoregressive(), "z1": pd.date_range("2020-01-01", periods=n)})
    eta = 0.5 * frame["x"] + autoregressive() + shift * (np.arange(n) >= n / 2)
    frame["z2"] = autoregressive()
    return frame.assign(y=eta) if model == "linear" else responded(model, rng, frame, 0.7 * eta), {}


def rare_levels(model: str, rng: Generator, change: float = 0.0) -> Call:
    """Two large levels, and 15% of the rows in 200 others."""
    levels = rng.choice(202, 3000, p=[0.425] * 2 + [0.15 / 200] * 200)
    frame = base(rng, 3000).assign(z1=pd.Categorical(levels))
    eta = special.logit(0.14) + change * ((levels == 0) - 1.0 * (levels == 1))
    return responded(model, rng, frame, eta), {}


def typing_error(model: str, rng: Generator, shift: float = 0.0, spread: float = 1.0) -> Call:
    frame = base(rng, 5000)
    high = frame["z1"] > 0.5
    frame["y"] = frame["x"] + shift * high + np.where(high, spread, 1) * rng.normal(size=5000)
    if model != "linear":
        frame = responded(model, rng, frame, 0.5 * frame["x"] + shift * high)
    frame.loc[0, "y"] = 9999
    return frame, {}


def lognormal(model: str, rng: Generator, ratio: float = 1.0) -> Call:
    frame = base(rng, 5000)
    return frame.assign(y=rng.lognormal(0, 2, 5000) * np.where(frame["z1"] > 0.9, ratio, 1)), {}


def same_mean(model: str, rng: Generator) -> Call:
    """Lognormal amounts of mean 1, with σ = 1.5 on one side and 1.8 on the other."""
    frame = base(rng, 4000)
    sigma = np.where(frame["z1"] > 0.5, 1.5, 1.8)
    return frame.assign(y=rng.lognormal(-(sigma**2) / 2, sigma)), {}


def several_codes(model: str, rng: Generator) -> Call:
    frame, options = typing_error(model, rng, shift=0.3)
    frame.loc[:49, "y"] = 9999
    return frame, options


def skewed_spread(model: str, rng: Generator, share: float = 0.5, ratio: float = 3.0) -> Call:
    frame = base(rng, 1000)
    errors = (rng.lognormal(size=1000) - np.exp(0.5)) * np.where(frame["z1"] > 1 - share, ratio, 1)
    return frame.assign(y=frame["x"] + errors), {}


def very_skewed(model: str, rng: Generator) -> Call:
    frame = base(rng, 1000)
    errors = rng.lognormal(0, 1.75, 1000) - np.exp(1.75**2 / 2)
    return frame.assign(y=frame["x"] + errors * np.where(frame["z1"] > 2 / 3, 1.2, 1)), {}


def skewed_level(model: str, rng: Generator) -> Call:
    """One level has 50 rows, whose lognormal errors are four times as large."""
    frame, is_small = base(rng, 1000), np.arange(1000) < 50
    frame["z3"] = frame["z3"].cat.add_categories(4).mask(is_small, 4)
    errors = (rng.lognormal(size=1000) - np.exp(0.5)) * np.where(is_small, 4, 1)
    return frame.assign(y=frame["x"] + errors), {}


def trial(
    model: str, rng: Generator, n: int = 1500, effect: float = 0.0, step: bool = True
) -> Call:
    """x is a treatment. The baseline changes with z1, at 0.2 or smoothly, and the effect at 0.6."""
    frame = base(rng, n).assign(x=rng.integers(2, size=n))
    baseline = 1.4 * (frame["z1"] > 0.2) - 1 if step else 3 * frame["z1"] - 1.5
    eta = baseline + frame["x"] * (0.7 + effect * (frame["z1"] > 0.6))
    return responded(model, rng, frame, eta), {"test_coefficients": "x"}


def splits(table: Callable[..., Call], model: str, rng: Generator, on: str | None = None) -> bool:
    """Whether the root splits at all, or on one variable."""
    frame, options = table(model, rng)
    split = grown(model, frame, {"max_depth": 1, **options}).node(1).split
    return split is not None and on in (None, split.variable)


def has_extra_leaves(model: str, rng: Generator) -> bool:
    """Four levels have slopes of their own, and any split on z1 or z2 is false."""
    frame = base(rng, 1200)
    frame = responded(model, rng, frame, (frame["z3"].astype(int) - 1.5) * frame["x"])
    return any(node.split and node.split.variable != "z3" for node in grown(model, frame, {}).nodes)


def cuts_at_the_effect(model: str, rng: Generator) -> bool:
    frame, options = trial(model, rng, effect=1.0 if model == "linear" else 1.4)
    split = grown(model, frame, {"max_depth": 1, **options}).node(1).split
    return split is not None and split.variable == "z1" and abs(split.threshold - 0.6) < 0.05


def cells() -> list[Cell]:
    """Return the cells."""
    few, fourfold = ("linear", "poisson"), partial(skewed_spread, share=0.125, ratio=4)
    unchanged: list[tuple[str, Any, Any, float]] = [
        ("sampling weights that change with a variable", weighted, MODELS, 0.05),
        ("sampling weights that go with the response", sampled_by_response, MODELS, 0.05),
        ("40 clusters of 20", clustered, MODELS, 0.05),
        ("12 clusters of 20", partial(clustered, n_clusters=12), few, 0.05),
        ("30 uneven clusters with their own slopes", uneven_clusters, few, 0.05),
        ("300 clusters with lognormal levels", skewed_clusters, few, 0.05),
        ("AR(1) at 0.3", partial(series, rho=0.3), ["linear"], 0.07),
        ("AR(1) at 0.5", partial(series, rho=0.5), few, 0.07),
        ("AR(1) at 0.8", partial(series, rho=0.8), [*few, "logistic"], 0.10),
        ("AR(1) at 0.8, 100 rows", partial(series, rho=0.8, n=100), ["linear"], 0.10),
        ("200 rare levels", rare_levels, ["logistic"], 0.05),
        ("one 9999, and a step in spread", partial(typing_error, spread=3), ["linear"], 0.05),
        ("one 9999", typing_error, ["poisson"], 0.05),
        ("lognormal, σ = 2", lognormal, ["linear"], 0.05),
        ("lognormal, of one mean and two σ", same_mean, ["linear"], 0.05),
        ("lognormal errors, and a step in spread", skewed_spread, ["linear"], 0.05),
        ("the same, fourfold in an eighth", fourfold, ["linear"], 0.05),
        ("the same, fourfold in a level of 50 rows", skewed_level, ["linear"], 0.05),
        ("very skewed errors, 1.2 times as wide in a third", very_skewed, ["linear"], 0.05),
        ("a treatment, and a step in the baseline", trial, MODELS, 0.05),
        ("a treatment, and a trend in it", partial(trial, n=5000, step=False), ["cox"], 0.05),
    ]
    changed: list[tuple[str, Any, str]] = [
        ("a shift of 0.3 within 40 clusters", partial(clustered, shift=0.3), "linear"),
        ("10% against 18%, 200 rare levels", partial(rare_levels, change=0.34), "logistic"),
        ("a shift of 0.5, one 9999", partial(typing_error, shift=0.5), "linear"),
        ("a shift of 0.5, a step in spread, one 9999",
         partial(typing_error, shift=0.5, spread=3), "linear"),
        ("a shift of 0.3, 1% coded 9999", several_codes, "linear"),
        ("lognormal, σ = 2, halved in a tenth", partial(lognormal, ratio=0.5), "linear"),
        ("a shift of 0.2, one 9999", partial(typing_error, shift=0.2), "poisson"),
        ("lognormal, σ = 2, doubled in a tenth", partial(lognormal, ratio=2.0), "linear"),
    ]  # fmt: skip

    def cell(model: str, trait: str, measure: str, sample: Any, **target: Any) -> Cell:
        return Cell(f"model_tree, {model}", trait, measure, sample, **{"repeats": 100, **target})

    false = [
        cell(model, trait, "any false split", partial(splits, table, model), at_most=most)
        for trait, table, models, most in unchanged
        for model in models
    ]
    false += [
        cell(model, "four true groups", "any false split", partial(has_extra_leaves, model),
             at_most=0.05)
        for model in ("linear", "logistic")
    ]  # fmt: skip
    found = [
        cell(model, trait, "found", partial(splits, table, model, on="z1"), at_least=0.9)
        for trait, table, model in changed
    ]
    found += [
        cell(model, "baseline steps at 0.2, effect at 0.6", "cut within 0.05",
             partial(cuts_at_the_effect, model), at_least=0.9)
        for model in ("linear", "cox")
    ]  # fmt: skip
    in_time = partial(splits, partial(series, rho=0.5, shift=1.0), "linear", on="z1")
    return [*false, *found, cell("linear", "AR(1) at 0.5, a shift of 1", "found", in_time)]
