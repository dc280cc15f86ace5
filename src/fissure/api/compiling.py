"""Compile every kernel ahead of its first use, by running each method on small tables."""

import itertools
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
import pandas as pd

import fissure as fs
from fissure.distributions import tails
from fissure.errors import OptionError
from fissure.firm.grouping.calibration import as_chi_squared
from fissure.runtime.kernel import is_kept
from fissure.runtime.progress import progress
from fissure.runtime.threads import thread_count

_LINE, _VARIABLES = "x + z", "z + group + grade + gaps"


def compile_all(n_processes: int | None = None) -> None:
    """Fill Numba's cache. Numba compiles one kernel at a time, so this takes processes."""
    if not is_kept(tails.log_chi2_tail):
        raise OptionError(
            "No folder can be written to, so the compiled code would be lost. Set NUMBA_CACHE_DIR "
            "to one, now and for later runs."
        )
    pool = ProcessPoolExecutor(min(thread_count(n_processes), len(JOBS)), get_context("spawn"))
    with pool, progress("Compiling", len(JOBS)) as advance:
        for done in as_completed(pool.submit(run, job) for job in JOBS):
            done.result()
            advance(1)


def run(job: Callable[[], None]) -> None:
    """Run one of `JOBS`, whose results are of no interest."""
    with warnings.catch_warnings(action="ignore"):
        job()


def _table(n_rows: int = 600) -> pd.DataFrame:
    random = np.random.default_rng(0)
    x, z, noise = random.normal(size=(3, n_rows))
    group, grade = random.integers(4, size=(2, n_rows))
    y = x * (z > 0) + group % 2 + noise / 2
    items = {f"item{j}": 1 * (y * (j < 2) + random.logistic(size=n_rows) > 0) for j in range(4)}
    columns = {
        "x": x,
        "z": z,
        "y": y,
        "group": pd.Categorical(group),
        "grade": pd.Categorical(grade, ordered=True),
        "gaps": np.where(grade == 0, np.nan, x.round()),
        "many": (np.arange(n_rows) % 300).astype(str),
        "event": 1 * (y + noise > 0),
        "count": random.poisson(np.exp(1 + y / 3)),
        "amount": np.exp(y / 2),
        "share": 1 / (1 + np.exp(-y)),
        "rank": pd.cut(y, 3),
        "weight": 1 + grade,
    }
    return pd.DataFrame(columns | items)


def _firm(*responses: str) -> None:
    table = _table()
    for response in responses:
        for more in ("+ many", ""):
            for weights in (None, "weight"):
                tree = fs.firm_tree(f"{response} ~ {_VARIABLES} {more}", table, weights=weights)
                fs.stability(tree, table, 2)
        tree.trace(1)


def _columns() -> None:
    for dtype in "?bBhHiIqQfd":
        fs.firm_tree("y ~ weight", _table().astype({"weight": dtype}), max_depth=1)
    for n_bins in (10, 300):
        fs.firm_tree("y ~ z + group", _table(70_000), n_bins=n_bins, max_depth=1)


def _model_trees() -> None:
    table, items = _table(), "cbind(item0, item1, item2, item3) ~ 1"
    models = {
        "linear": "y ~ x",
        "logistic": "event ~ x",
        "negative_binomial": "count ~ x",
        "gamma": "amount ~ x",
        "beta": "share ~ x",
        "cox": "Surv(amount, event) ~ x",
        "weibull": "Surv(amount, event) ~ x",
        "multivariate_normal": "cbind(x, y) ~ 1",
        "rasch": items,
        "partial_credit": items,
    }
    for model, formula in models.items():
        for variables in ("z", "group"):
            fs.model_tree(f"{formula} | {variables} + grade + gaps", table, model=model)
    fs.model_tree(f"y ~ x | {_VARIABLES}", table, random_effects="1 | many")
    fs.find_breaks("y ~ x", table, along="z")
    large = _table(70_000)
    for size in (600, len(large)):
        fs.model_tree(f"y ~ x | {_VARIABLES}", large[:size], binned=True, max_depth=1)
    fs.model_tree(f"event ~ x | {_VARIABLES} + many", table, model="logistic", binned=True)
    fs.model_tree("y ~ x | z + group", large, max_depth=1)
    for model in ("rasch", "partial_credit"):
        answers = large[:5_000].assign(item3=large["item3"].mask(large["grade"] == 0))
        fs.model_tree(f"{items} | x", answers, model=model, max_depth=1)


def _forest() -> None:
    table = _table()
    fs.model_forest(f"y ~ x | {_VARIABLES}", table, n_trees=100).predict(table)
    fs.model_forest(f"y ~ item3 | {_VARIABLES}", table, treatment="item3", n_trees=100).effects()


def _search(formula: str, model: str | None, n_rows: int, n_copies: int = 1) -> None:
    """The loop is compiled apart for many equal rows, and is used by a GLM only with many rows."""
    table = pd.concat([_table(n_rows)] * n_copies, ignore_index=True)
    options: dict[str, Any] = {"model": model} if model else {}
    search = fs.forward_search(formula, table, **options)
    _ = search.curves, search.coefficients


def _tails() -> None:
    """Python's callers pass degrees of freedom as ints or floats."""
    for first, second in itertools.product((1, 1.0), repeat=2):
        tails.log_f_tail(1.0, first, second)
        tails.log_chi2_tail(first, second)
        tails.log_t_two_sided(1.0, first)
        as_chi_squared(1.0, first, 1.0)


def _linear_searches() -> None:
    table = _table(200)
    _search(f"y ~ {_LINE}", None, 200)
    fs.added_variable_search(f"y ~ {_LINE}", table).to_dict()
    fs.fan_search(f"amount ~ {_LINE}", table).to_dict()
    curve = fs.models.Nonlinear(
        lambda X, beta: beta[0] * np.exp(beta[1] * X[:, 0]), {"a": 1, "b": 0.1}
    )
    _ = fs.forward_search("amount ~ x", table, model=curve).curves
    fs.diagnose(f"y ~ x | {_VARIABLES}", table.assign(y=table["y"] + 9 * (table.index < 2)))


def _glm_searches() -> None:
    _search(f"event ~ {_LINE}", "logistic", 200)
    _search(f"count ~ {_LINE}", "poisson", 800)
    _search(f"count ~ {_LINE}", "poisson", 40, 600)


# The longest come first. Jobs that run side by side should share few kernels.
JOBS: tuple[Callable[[], None], ...] = (
    _model_trees,
    partial(_firm, "y", "event"),
    _glm_searches,
    _linear_searches,
    partial(_firm, "rank"),
    partial(_search, f"y ~ {_LINE}", None, 40, 600),
    partial(_search, f"~ {_LINE}", None, 200),
    partial(_search, f"~ {_LINE}", None, 40, 600),
    _forest,
    _columns,
    _tails,
)
