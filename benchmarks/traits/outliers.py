"""The searches' false alarms, the rows lost to a long tail, and what the outlier rule finds."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import fissure as fs
from benchmarks.study_traits import Cell

Rng = np.random.Generator
Draw = Callable[[Rng, pd.DataFrame], object]

ERRORS: dict[str, Draw] = {
    "normal": lambda rng, d: rng.normal(size=len(d)),
    "spread in proportion to x": lambda rng, d: rng.normal(0, d.u),
    "spread exp(x / 2)": lambda rng, d: rng.normal(0, np.exp(d.x / 2)),
    "spread three times in a group": lambda rng, d: rng.normal(0, 1 + 2 * d.flag),
    "t(5)": lambda rng, d: rng.standard_t(5, len(d)),
    "gamma(4)": lambda rng, d: rng.gamma(4, size=len(d)),
}
RESPONSES: dict[str, tuple[str, Draw]] = {
    "rounded to one s.d.": ("linear", lambda rng, d: np.round(rng.normal(d.flag))),
    "counts with a mean of 0.1": ("poisson", lambda rng, d: rng.poisson(0.1 * np.exp(d.x / 3))),
    "Poisson counts": ("poisson", lambda rng, d: rng.poisson(8 * np.exp(d.x / 3))),
    "overdispersed counts": (
        "poisson",
        lambda rng, d: rng.poisson(rng.gamma(1, 4 * np.exp(d.x / 2))),
    ),
    "counts with extra zeros": (
        "negative_binomial",
        lambda rng, d: rng.poisson(5 * np.exp(d.x / 3)) * (rng.random(len(d)) < 0.7),
    ),
    "binary": ("logistic", lambda rng, d: rng.random(len(d)) < special.expit(2 * d.x)),
    "a class of 1%": ("logistic", lambda rng, d: rng.permutation(len(d)) < len(d) / 100),
    "gamma": ("gamma", lambda rng, d: rng.gamma(2, np.exp(d.x / 2))),
}
FORMULA = "y ~ x + u + flag"


def regressors(rng: Rng, n: int) -> pd.DataFrame:
    flag = 1 * (rng.permutation(n) < 0.3 * n)
    return pd.DataFrame({"x": rng.normal(size=n), "u": rng.uniform(0, 2, n), "flag": flag})


def declared(formula: str, table: pd.DataFrame, **options: object) -> np.ndarray:
    """Return whether each row is an outlier."""
    outliers = fs.forward_search(formula, table, n_threads=1, **options).outliers
    return np.isin(np.arange(len(table)), outliers)


def linear(errors: str, n: int, rng: Rng, shift: float = 0.0) -> np.ndarray:
    table = regressors(rng, n)
    table["y"] = table.sum(axis=1) + ERRORS[errors](rng, table) + shift * (np.arange(n) == 0)
    return declared(FORMULA, table)


def other(response: str, n: int, rng: Rng) -> np.ndarray:
    table, (model, draw) = regressors(rng, n), RESPONSES[response]
    return declared(FORMULA, table.assign(y=draw(rng, table)), model=model)


def variables(kind: str, n: int, rng: Rng) -> pd.DataFrame:
    table = pd.DataFrame(rng.normal(size=(n, 5)) + rng.normal(size=(n, 1))).add_prefix("x")
    if kind == "skewed":
        table = np.exp(0.7 * table)
    elif kind == "mixed":
        table = table.assign(
            x0=table.x0 > 0.6,
            x1=rng.choice(list("abc"), n),
            x2=rng.poisson(np.exp(1 + table.x2 / 4)),
            x3=rng.exponential(size=n),
            x5=rng.exponential(size=n) * (rng.random(n) < 0.08),
        )
    return table


def columns(kind: str, n: int, rng: Rng) -> np.ndarray:
    return declared("~ .", variables(kind, n, rng))


def cluster(kind: str, size: int, rng: Rng, distance: float = 6.0) -> bool:
    """Whether nine tenths of a cluster among 200 rows are declared, and at most 5% of the rest."""
    table = pd.DataFrame(rng.normal(size=(200, 5 if kind == "multivariate" else 3))).add_prefix("x")
    if kind == "multivariate":
        table.iloc[:size] = table.iloc[:size] / 2 + distance / 5**0.5
    else:
        table.loc[: size - 1, "x0"] = 3 + 0.3 * table["x0"][:size]
        table["y"] = table.sum(axis=1) + rng.normal(size=200) + 8 * (np.arange(200) < size)
    found = declared("y ~ ." if "y" in table else "~ .", table)
    return bool(found[:size].mean() >= 0.9 and found[size:].mean() <= 0.05)


def robust_tree(response: str, rng: Rng) -> bool:
    table, (model, draw) = regressors(rng, 400), RESPONSES[response]
    table["y"] = draw(rng, table)
    tree = fs.model_tree("y ~ x | u + flag", table, model=model, robust=True, n_threads=1)
    return len(tree.outliers) > 0


def has_groups(kind: str, rng: Rng) -> bool:
    """Whether `cluster_search` finds a group in 150 rows of one population."""
    if kind in RESPONSES:
        table = regressors(rng, 150)
        formula, table["y"] = FORMULA, RESPONSES[kind][1](rng, table)
    else:
        formula, table = "~ .", variables(kind, 150, rng)
    return len(fs.cluster_search(formula, table, n_threads=1).groups) > 0


def unrelated(rng: Rng) -> pd.DataFrame:
    """Return 100 rows of a positive normal response that depends on x alone."""
    table = regressors(rng, 100)
    return table.assign(y=rng.normal(15 + 2 * table.x))


def advises_a_power(rng: Rng) -> bool:
    return fs.fan_search(FORMULA, unrelated(rng), n_threads=1).best_lambda != 1


def idle_terms_significant(rng: Rng) -> pd.Series:
    terms = fs.added_variable_search(FORMULA, unrelated(rng), n_threads=1).summary()
    return terms.significant.drop("x")


def _alarm(trait: str, sample: Callable[[Rng], np.ndarray], repeats: int) -> Cell:
    return Cell(
        "forward_search", trait, "any outlier", lambda rng: sample(rng).any(), 0.02, repeats=repeats
    )


def cells() -> list[Cell]:
    search, lost = partial(Cell, "forward_search"), "rows declared"
    sizes = [("normal", 30, 300), ("normal", 400, 300), ("normal", 5_000, 50)]
    sizes += [(e, n, k) for e in ERRORS if "spread" in e for n, k in ((100, 100), (1_000, 60))]
    return [
        *(_alarm(f"{e}, {n:,} rows", partial(linear, e, n), k) for e, n, k in sizes),
        *(_alarm(f"{each}, 400 rows", partial(other, each, 400), 80) for each in RESPONSES),
        *(
            _alarm(f"5 normal columns, {n} rows", partial(columns, "normal", n), 200)
            for n in (50, 400)
        ),
        *(
            search(f"{e} errors, 5,000 rows", lost, partial(linear, e, 5_000), 0.005, repeats=15)
            for e in ("t(5)", "gamma(4)")
        ),
        *(
            search(f"{kind} columns, {n:,} rows", lost, partial(columns, kind, n), 0.01, repeats=30)
            for kind in ("mixed", "skewed")
            for n in (60, 200, 2_000)
        ),
        search(
            "one of 400 rows moved by 6 s.d.",
            "found",
            lambda rng: linear("normal", 400, rng, 6.0)[0],
            at_least=0.85,
            repeats=150,
        ),
        *(
            search(
                f"a masked {kind} cluster of {size / 200:.0%}",
                "found",
                partial(cluster, kind, size),
                at_least=0.85,
                repeats=40,
            )
            for kind in ("regression", "multivariate")
            for size in (10, 40, 60)
        ),
        search(
            "a masked multivariate cluster of 30%, at 5 s.d.",
            "found",
            partial(cluster, "multivariate", 60, distance=5.0),
            at_least=0.7,
            repeats=40,
        ),
        *(
            Cell("robust=True", each, "any outlier", partial(robust_tree, each), 0.02, repeats=60)
            for each in ("counts with a mean of 0.1", "overdispersed counts", "rounded to one s.d.")
        ),
        *(
            Cell("cluster_search", trait, "any group", partial(has_groups, kind), 0.05, repeats=40)
            for kind, trait in (
                ("normal", "5 normal columns"),
                ("skewed", "5 skewed columns"),
                ("rounded to one s.d.", "a response rounded to one s.d."),
            )
        ),
        Cell("fan_search", "normal, 100 rows", "a power", advises_a_power, 0.05, repeats=150),
        Cell(
            "added_variable_search",
            "normal, 100 rows",
            "idle terms significant at 1%",
            idle_terms_significant,
            0.01,
            repeats=200,
        ),
    ]
