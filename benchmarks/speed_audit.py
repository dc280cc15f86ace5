"""The time of an audit, beside that of the usual recipe: a CART tree on the residuals."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import special
from sklearn.tree import DecisionTreeRegressor

import fissure as fs
from benchmarks.harness import Comparison, best_time


def table(n_rows):
    """Return 15 numbers and 5 labels, with a score that is too low in one segment."""
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(n_rows, 15))).add_prefix("x")
    data = data.assign(**{f"g{at}": random.choice(list("ABCDEFG"), n_rows) for at in range(5)})
    eta = data["x0"] + 0.5 * data["x1"] - 1
    truth = special.expit(eta + 0.6 * (data["x2"] > 0) * (data["g0"] < "D"))
    return data.assign(score=special.expit(eta), y=random.random(n_rows) < truth)


def recipe(data):
    X = pd.get_dummies(data.drop(columns=["score", "y"]))
    DecisionTreeRegressor(max_depth=4, min_samples_leaf=50).fit(X, data["y"] - data["score"])


def comparisons() -> Iterator[Comparison]:
    for n_rows, target in ((5000, "a fraction of a second"), (1_000_000, "under 5 s")):
        data = table(n_rows)
        seconds = best_time(partial(fs.audit, "y ~ .", data, predicted="score"), 2)
        other = best_time(partial(recipe, data), 1, warm_up=False)
        job = f"audit, {n_rows:,} rows by 20 variables"
        yield Comparison(job, seconds, "scikit-learn's CART on residuals", other, target)
