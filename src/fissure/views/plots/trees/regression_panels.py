"""Leaf panels for regression models: the data, and the fit along one regressor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fissure.runtime.arrays import Floats, Ints
from fissure.tree.records import ModelNode, ModelTreeRecord
from fissure.tree.target import target_position
from fissure.views.plots.frames import Frame, Scale, category_scale, numeric_scale
from fissure.views.plots.sheet import KeyEntry
from fissure.views.plots.style import BLUE, FAINT, MUTED
from fissure.views.plots.trees.panels import (
    BOX_KEY,
    PANEL_WIDTH,
    ClassColours,
    Panels,
    box_ends,
    draw_box,
    response_name,
)
from fissure.views.plots.trees.regressor import Regressor, spread_sample

_MOST_DOTS, _MOST_DOTS_IN_A_TIP = 8000, 600
_MOST_BINS, _FEWEST_ROWS_IN_A_BIN = 8, 10
_MOST_PATHS = 40  # in a tip
_MOST_VISITS = 50  # of a typical cluster; one with more rows is no series of visits
_CURVE_POINTS = 40


class _Points(NamedTuple):
    x: Floats
    y: Floats  # a column for each class, or one for a numeric response


_NO_POINTS = _Points(np.empty(0), np.empty((0, 1)))


def regression_panels(
    tree: ModelTreeRecord, regressor: Regressor, tips: Sequence[ModelNode], *, rows: bool
) -> Panels:
    """Return the panels that suit the response and the regressor. `rows` allows single rows."""
    fits = _Fits(tree, regressor, tips)
    if regressor.levels is None:
        return _curve_panels(fits, rows=rows and fits.colours is None)
    return _stack_panels(fits, fits.colours) if fits.colours else _box_panels(fits, rows=rows)


class _Fits:
    """The observed and the fitted response in each tip: a mean, or the share of each class."""

    def __init__(
        self, tree: ModelTreeRecord, regressor: Regressor, tips: Sequence[ModelNode]
    ) -> None:
        self.tree, self.regressor, self.tips = tree, regressor, tips
        self.name, self.colours = response_name(tree), None
        self.y, self.weights = np.empty(0), np.empty(0)
        if regressor.data is not None:
            self.y, self.weights = regressor.data.y[:, 0], regressor.data.weights
        if tree.classes:
            sizes = np.bincount(self.y.astype(np.intp), self.weights, len(tree.classes))
            self.colours = ClassColours(tree.classes, sizes, target_position(tree))

    def fitted(self, node: ModelNode, x: Floats | Ints) -> _Points:
        if not len(x):
            return _NO_POINTS
        kind = "proba" if self.tree.classes else self.tree.model.prediction_kinds[0]
        with np.errstate(over="ignore"):
            y = self.tree.model.predict(node.fit, self.regressor.along(node, x), kind)
        return _Points(np.asarray(x, dtype=np.float64), y.reshape(len(x), -1))

    def means(self, rows: Ints, groups: Ints) -> _Points:
        """Return the means of the regressor and the response in each group that has rows."""
        y, weights = self.y[rows], self.weights[rows]
        totals = np.bincount(groups, weights)
        parts = [y == code for code in range(len(self.tree.classes or ()))] or [y]
        sums = [np.bincount(groups, weights * part) for part in (self.regressor.x[rows], *parts)]
        means = np.column_stack(sums)[totals > 0] / totals[totals > 0, np.newaxis]
        return _Points(means[:, 0], means[:, 1:])

    def binned(self, rows: Ints) -> _Points:
        """Return means within bins of the regressor, each of enough rows to hide any one."""
        n_bins = min(_MOST_BINS, len(rows) // _FEWEST_ROWS_IN_A_BIN)
        if not n_bins:
            return _NO_POINTS
        x = self.regressor.x[rows]
        bins = np.searchsorted(np.quantile(x, np.arange(1, n_bins) / n_bins), x)
        large = np.bincount(bins)[bins] >= _FEWEST_ROWS_IN_A_BIN // 2
        return self.means(rows[large], bins[large])

    def sampled(self, rows: Ints, most: int) -> _Points:
        some = rows[spread_sample(len(rows), most)]
        return _Points(self.regressor.x[some], self.y[some, None])

    def paths(self, rows: Ints, clusters: Ints) -> _Points:
        """Return some clusters' points in order of time, with a gap after each cluster."""
        present, x = np.unique(clusters[rows]), self.regressor.x
        rows = rows[np.isin(clusters[rows], present[spread_sample(len(present), _MOST_PATHS)])]
        rows = rows[np.lexsort((x[rows], clusters[rows]))]
        gaps = np.flatnonzero(np.diff(clusters[rows])) + 1
        return _Points(*(np.insert(v, gaps, np.nan, axis=0) for v in (x[rows], self.y[rows, None])))

    def series(self) -> tuple[str, Ints] | None:
        """Return the clusters' name and codes, if each is measured once at each of a few times."""
        shared, x = self.tree.specification.shared, self.regressor.x
        if not (shared and shared.random_terms):
            return None
        term = shared.random_terms[-1]
        clusters = term.places(self.regressor.frame)
        n_visits = len(np.unique(np.column_stack([clusters, x]), axis=0))
        is_series = n_visits > 0.9 * len(x) and len(x) <= _MOST_VISITS * term.n_clusters
        is_shared_time = 2 * len(np.unique(x)) <= len(x) or len(term.design.names) > 1
        return (term.name, clusters) if is_series and is_shared_time else None

    def level_scale(self) -> Scale | None:
        levels, name = self.regressor.levels or (), self.regressor.name
        return category_scale(levels, name, PANEL_WIDTH) if name else None


def _curve_panels(fits: _Fits, *, rows: bool) -> Panels:
    """Draw the fit over the clusters' paths, the rows, or else the means of neighbouring rows."""
    regressor, colours, by_tip = fits.regressor, fits.colours, fits.regressor.rows.items()
    most = min(_MOST_DOTS_IN_A_TIP, _MOST_DOTS // len(fits.tips))
    if series := rows and fits.series():
        seen = {id: fits.paths(own, series[1]) for id, own in by_tip}
        seen_key = KeyEntry(f"each {series[0]}, at most {_MOST_PATHS} a node", FAINT, "line")
    elif rows:
        seen = {id: fits.sampled(own, most) for id, own in by_tip}
        is_sample = any(len(own) > most for _, own in by_tip)
        seen_key = KeyEntry(f"rows, at most {most} a node" if is_sample else "rows", MUTED, "dot")
    else:
        seen = {id: fits.binned(own) for id, own in by_tip}
        seen_key = KeyEntry("mean of neighbouring rows", MUTED, "dot")
    curves = {}
    for tip in fits.tips:
        span = seen[tip.id].x
        if colours and len(span):
            span = np.quantile(regressor.x[regressor.rows[tip.id]], [0.02, 0.98])
        grid = np.linspace(np.nanmin(span), np.nanmax(span), _CURVE_POINTS) if len(span) else span
        curves[tip.id] = fits.fitted(tip, grid)
    # Of two classes only the target is drawn, as the other is its mirror image.
    lines = list(enumerate(colours.colours if colours else [BLUE]))
    lines = lines[1:] if len(lines) == 2 else lines

    def draw(frame: Frame, node: ModelNode) -> None:
        dots, curve = seen[node.id], curves[node.id]
        if not len(curve.x):
            return
        observed, fitted = (colours.pooled(p.y) if colours else p.y for p in (dots, curve))
        for at, colour in lines:
            if series:
                frame.line(dots.x, observed[:, at], FAINT, 0.6)
            elif rows:
                size = 2.1 if len(dots.x) > 100 else 2.8
                frame.dots(dots.x, observed[:, at], MUTED, size, alpha=0.45)
            else:
                frame.dots(dots.x, observed[:, at], MUTED if len(lines) == 1 else colour, 3.4)
            frame.curve(curve.x, fitted[:, at], colour, width=2 if series else 1.5)

    drawn = [points for points in (*seen.values(), *curves.values()) if len(points.x)]
    key = [KeyEntry("fitted", BLUE, "line")]
    if colours is None:
        values = numeric_scale([p.y for p in (drawn if series else seen.values())], fits.name)
    else:
        colours.zoom(points.y for points in drawn)
        values, key = colours.scale(fits.name, 0.04), key if len(lines) == 1 else colours.key
    return Panels(
        draw=draw,
        values=values,
        positions=numeric_scale([p.x for p in drawn], regressor.name, is_date=regressor.is_date),
        key=[*key, seen_key],
        note=regressor.caveat,
        shows_rows=rows,
    )


def _stack_panels(fits: _Fits, colours: ClassColours) -> Panels:
    """Draw the classes' shares at each level: as observed or, without the rows, as fitted."""
    regressor, positions = fits.regressor, fits.level_scale()
    if regressor.data is None:
        bars = {tip.id: fits.fitted(tip, regressor.levels_in(tip)) for tip in fits.tips}
    else:
        codes = regressor.x.astype(np.intp)
        bars = {id: fits.means(own, codes[own]) for id, own in regressor.rows.items()}

    def draw(frame: Frame, node: ModelNode) -> None:
        for x, row in zip(*bars[node.id], strict=True):
            centre = x if positions else 0.5
            colours.stack(frame, (centre - 0.38, centre + 0.38), row)

    colours.zoom(points.y for points in bars.values() if len(points.x))
    values = colours.scale(fits.name, prefix="fitted " * (regressor.data is None))
    return Panels(draw=draw, values=values, positions=positions, key=colours.key)


def _box_panels(fits: _Fits, *, rows: bool) -> Panels:
    """Draw the fit at each level, over a box of the rows there."""
    regressor, positions = fits.regressor, fits.level_scale()
    rows = rows and regressor.data is not None  # a quantile is the value of one row
    fitted = {tip.id: fits.fitted(tip, regressor.levels_in(tip)) for tip in fits.tips}
    boxes = {}
    for id, own in regressor.rows.items():
        groups = [own[regressor.x[own] == code] for code in fitted[id].x] if rows else []
        boxes[id] = [box_ends(fits.y[group], fits.weights[group]) for group in groups]

    def draw(frame: Frame, node: ModelNode) -> None:
        x, y = fitted[node.id]
        x = x if positions else x + 0.5
        for centre, ends in zip(x, boxes[node.id], strict=False):
            draw_box(frame, centre, ends)
        frame.line(x, y[:, 0], BLUE, 1)
        frame.dots(x, y[:, 0], BLUE, 5)

    return Panels(
        draw=draw,
        values=numeric_scale([*boxes.values(), *(p.y for p in fitted.values())], fits.name),
        positions=positions,
        key=[KeyEntry("fitted", BLUE, "dot"), *[BOX_KEY] * rows],
        note=regressor.caveat,
        shows_rows=rows,
    )
