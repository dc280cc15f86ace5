"""Regressions for the forward search's tests: reference cases and simulated tables."""

import numpy as np
import pandas as pd

from tests.cases import case, case_names, table


def names_of(kind):
    return case_names("forward", lambda found: found["kind"] == kind)


def load(name):
    """Return a reference case, its formula and its table."""
    found = case("forward", name)
    model = found["model"]
    response, *terms = (
        text if text.isidentifier() else f"I({text.replace('^', '**')})"
        for text in (model["response"], *model["terms"])
    )
    data = table(found["data"])
    for unit, value in found.get("replace_response", {}).items():
        data.loc[int(unit) - 1, response] = value
    return found, f"{response} ~ {' + '.join(terms)}", data


def rows(units):
    """Turn unit numbers, which count from 1, into positions."""
    return [unit - 1 for unit in units]


def floats(values):
    return np.array(values, dtype=float)


def simulated(n_rows, n_regressors=2, seed=0):
    """Return a clean table, in which y is the sum of x1, x2, ... and a standard normal error."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_regressors))
    frame = pd.DataFrame(X, columns=[f"x{j + 1}" for j in range(n_regressors)])
    return frame.assign(y=X.sum(axis=1) + rng.normal(size=n_rows))
