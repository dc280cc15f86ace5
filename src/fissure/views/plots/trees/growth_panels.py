"""Leaf panels for growth curves: each cluster's own path, under the leaf's curve."""

from collections.abc import Sequence

import numpy as np

from fissure.runtime.arrays import Floats
from fissure.tree.records import ModelNode, ModelTreeRecord, Training
from fissure.views.plots.frames import Frame, numeric_scale
from fissure.views.plots.sheet import KeyEntry
from fissure.views.plots.style import BLUE, FAINT
from fissure.views.plots.trees.panels import Panels, response_name
from fissure.views.plots.trees.regressor import Regressor, spread_sample

_MOST_PATHS = 40  # in a tip
_MOST_POINTS = 50  # of a typical path; a cluster with more rows is no series of visits
_CURVE_POINTS = 40


def growth_panels(
    tree: ModelTreeRecord, training: Training | None, axis: Regressor, tips: Sequence[ModelNode]
) -> Panels | None:
    """Return the panels, if each cluster is measured once at each of a few values of the axis."""
    shared, data = tree.specification.shared, axis.data
    if not (shared and shared.random_terms and training) or data is None:
        return None
    term = shared.random_terms[-1]
    clusters = term.places(training.rows)
    n_visits = len(np.unique(np.column_stack([clusters, axis.x]), axis=0))
    is_series = n_visits > 0.9 * len(clusters) and len(clusters) <= _MOST_POINTS * term.n_clusters
    is_shared_time = 2 * len(np.unique(axis.x)) <= len(clusters) or len(term.design.names) > 1
    if tree.classes or axis.levels is not None or not (is_series and is_shared_time):
        return None

    def paths(tip: ModelNode) -> Floats:
        """Return points by cluster and time, with a gap after each cluster."""
        rows = axis.rows[tip.id]
        present = np.unique(clusters[rows])
        rows = rows[np.isin(clusters[rows], present[spread_sample(len(present), _MOST_PATHS)])]
        rows = rows[np.lexsort((axis.x[rows], clusters[rows]))]
        gaps = np.flatnonzero(np.diff(clusters[rows])) + 1
        return np.insert(np.array([axis.x[rows], data.y[rows, 0]]), gaps, np.nan, axis=1)

    def curve(tip: ModelNode) -> Floats:
        x = axis.x[axis.rows[tip.id]]
        grid = np.linspace(x.min(), x.max(), _CURVE_POINTS)
        return np.array([grid, tree.model.predict(tip.fit, axis.along(tip, grid), "mean")])

    lines = {tip.id: (paths(tip), curve(tip)) for tip in tips}

    def draw(frame: Frame, node: ModelNode) -> None:
        seen, fitted = lines[node.id]
        frame.line(seen[0], seen[1], FAINT, 0.6)
        frame.curve(fitted[0], fitted[1], BLUE, width=2)

    points = [line for pair in lines.values() for line in pair]
    return Panels(
        draw=draw,
        values=numeric_scale([line[1] for line in points], response_name(tree)),
        positions=numeric_scale([line[0] for line in points], axis.name, is_date=axis.is_date),
        key=[
            KeyEntry("fitted", BLUE, "line"),
            KeyEntry(f"each {term.name}, at most {_MOST_PATHS} a node", FAINT, "line"),
        ],
        note=axis.caveat,
        shows_rows=True,
    )
