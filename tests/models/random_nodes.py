"""Awkward nodes for every built-in model, and the choices of the fast and exhaustive searches."""

from typing import NamedTuple

import numpy as np

from fissure.errors import FissureError
from fissure.models.base import NodeModel
from tests.models import simulate, simulate_psychometric

NAMES = [*simulate.MODELS, *simulate_psychometric.SIMULATORS]
_N_LEVELS = 5
_GROUPINGS = (np.arange(1, 2 ** (_N_LEVELS - 1))[:, np.newaxis] >> np.arange(_N_LEVELS) & 1) > 0


class Node(NamedTuple):
    model: NodeModel
    data: object
    fit: object
    z: np.ndarray  # the variable to split on, from 0 to 1
    least: int  # rows in a child


def random_node(name, rng, sizes=(40, 60, 100, 160)):
    """Draw nodes until one can be fitted and has finite estimates, as a node that is split has."""
    while True:
        n_rows = int(rng.choice(sizes))
        z = rng.permutation(n_rows) / n_rows
        shape = rng.choice(["step", "step", "trend", "bump"])
        change = {"step": z > rng.uniform(0.2, 0.8), "trend": z, "bump": abs(z - 0.5) < 0.2}[shape]
        shift = rng.choice([0.0, 0.2, 0.6, 1.5]) * (change - 0.5)
        weights = rng.integers(1, 4, n_rows) if rng.random() < 0.25 else None
        rows = rng.integers(n_rows, size=n_rows) if rng.random() < 0.2 else np.arange(n_rows)
        try:
            model, data = _bound(name, rng, z, shift, rows, weights)
            fit = model.fit(data)
        except FissureError:
            continue
        z = np.floor(z[rows] * 12) / 12 if rng.random() < 0.25 else z[rows]
        if not fit.separated and len(data) == n_rows:
            return Node(model, data, fit, z, int(rng.choice([8, 12, 16])))


def _bound(name, rng, z, shift, rows, weights):
    if name in simulate_psychometric.SIMULATORS:
        frame = simulate_psychometric.responses(name, rng, shift)
        return simulate_psychometric.bind(name, frame.iloc[rows], weights)
    draws = [
        rng.normal(size=len(z)),
        1.0 * (rng.random(len(z)) < rng.choice([0.15, 0.5])),
        rng.lognormal(size=len(z)).clip(max=8) / 3,
        3 * z - 1.5,
    ]
    X = np.column_stack([draws[j] for j in rng.choice(4, rng.integers(1, 4), replace=False)])
    eta = X @ rng.normal(0, 0.4, X.shape[1]) + shift * (rng.choice([0, 1]) + X[:, 0])
    frame = simulate.responses(name, rng, eta - rng.choice([0, 0, 1]))
    if "time" in frame and rng.random() < 0.4:
        frame["time"] = np.ceil(frame["time"] * 5)
    if rng.random() < 0.3:
        X = (X + rng.choice([0, 1e4], X.shape[1])) * 10.0 ** rng.integers(-6, 7, X.shape[1])
    frame = frame.assign(**{f"x{j + 1}": x for j, x in enumerate(X.T)}).iloc[rows]
    options = {} if weights is None else {"weights": "weight"}
    right = "x1 | x1" if name == "beta" and rng.random() < 0.3 else None
    return simulate.bind(name, frame.assign(weight=weights), right, **options)


def cut_choices(node):
    """Return the fast and the exhaustive choice among the cuts."""
    order = np.argsort(node.z, kind="stable").astype(np.int32)
    cuts = np.flatnonzero(np.diff(node.z[order])) + 1
    cuts = cuts[np.minimum(cuts, len(order) - cuts) >= node.least]
    arguments = (node.data, node.fit, order, cuts)
    return node.model.best_cut(*arguments), NodeModel.best_cut(node.model, *arguments)


def grouping_choices(node):
    """Return the fast and the exhaustive choice among the groupings of five unequal levels."""
    ranks = np.argsort(np.argsort(node.z, kind="stable")) / len(node.z)
    codes = np.array([2, 0, 4, 1, 3], dtype=np.int32)[
        np.searchsorted([0.06, 0.2, 0.45, 0.7], ranks)
    ]
    sizes = _GROUPINGS @ np.bincount(codes, minlength=_N_LEVELS)
    candidates = _GROUPINGS[np.minimum(sizes, len(codes) - sizes) >= node.least]
    arguments = (node.data, node.fit, codes, _N_LEVELS)
    searches = (
        node.model.grouping_search(*arguments),
        NodeModel.grouping_search(node.model, *arguments),
    )
    return tuple(search(candidates) for search in searches)


def agree(node, fast, exhaustive):
    """Whether two choices are the same candidate, with the same objective."""
    tolerance = 1e-7 * abs(node.fit.objective)
    close = fast.index is None or abs(fast.objective - exhaustive.objective) <= tolerance
    return fast.index == exhaustive.index and close
