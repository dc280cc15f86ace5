"""Leaf panels for regression models: the data, and the fit along one regressor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fissure.runtime.arrays import Floats, Ints
from fissure.tree.records import ModelNode, ModelTreeRecord
from fissure.tree.target import target_position
from fissure.views.plots.frames import Frame, Scale, category_scale, numeric_scale, share_scale
from fissure.views.plots.sheet import KeyEntry
from fissure.views.plots.style import BLUE, MUTED
from fissure.views.plots.trees.panels import (
    BOX_KEY,
    BOX_QUANTILES,
    PANEL_WIDTH,
    ClassColours,
    Panels,
    draw_box,
    quantiles,
    response_name,
)
from fissure.views.plots.trees.regressor import Regressor, spread_sample

_MOST_DOTS, _MOST_DOTS_IN_A_TIP = 8000, 600
_MOST_BINS, _FEWEST_ROWS_IN_A_BIN = 8, 10
_CURVE_POINTS = 40


class _Points(NamedTuple):
    x: Floats
    y: Floats  # a column for each class, or one for a numeric response


_NO_POINTS = _Points(np.empty(0), np.empty((0, 1)))


def regression_panels(
    tree: ModelTreeRecord, regressor: Regressor, tips: Sequence[ModelNode], *, rows: bool
) -> Panels:
    """Return the panels that suit the response and the regressor. `rows` allows single rows."""
    fits = _Fits(tree, regressor)
    if regressor.levels is None:
        return _curve_panels(fits, tips, rows=rows and fits.colours is None)
    return _stack_panels(fits, tips) if fits.colours else _box_panels(fits, tips, rows=rows)


class _Fits:
    """The observed and the fitted response in each tip: a mean, or the share of each class."""

    def __init__(self, tree: ModelTreeRecord, regressor: Regressor) -> None:
        self.regressor, self.name = regressor, response_name(tree)
        self._model, self._classes = tree.model, tree.classes
        self.y, self.weights = np.empty(0), np.empty(0)
        if regressor.data is not None:
            self.y, self.weights = regressor.data.y[:, 0], regressor.data.weights
        self.colours = None
        if self._classes:
            sizes = np.bincount(self.y.astype(np.intp), self.weights, len(self._classes))
            self.colours = ClassColours(self._classes, sizes, target_position(tree))

    def fitted(self, node: ModelNode, x: Floats | Ints) -> _Points:
        if not len(x):
            return _NO_POINTS
        kind = "proba" if self._classes else self._model.prediction_kinds[0]
        with np.errstate(over="ignore"):
            y = self._model.predict(node.fit, self.regressor.along(node, x), kind)
        return _Points(np.asarray(x, dtype=np.float64), y.reshape(len(x), -1))

    def means(self, rows: Ints, groups: Ints) -> _Points:
        """Return the means of the regressor and the response in each group that has rows."""
        y, weights = self.y[rows], self.weights[rows]
        totals = np.bincount(groups, weights)
        parts = [y == code for code in range(len(self._classes))] if self._classes else [y]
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

    def level_scale(self) -> Scale | None:
        levels, name = self.regressor.levels or (), self.regressor.name
        return category_scale(levels, name, PANEL_WIDTH) if name else None


def _curve_panels(fits: _Fits, tips: Sequence[ModelNode], *, rows: bool) -> Panels:
    regressor, colours = fits.regressor, fits.colours
    most = min(_MOST_DOTS_IN_A_TIP, _MOST_DOTS // len(tips))
    seen, curves = {}, {}
    for tip in tips:
        own = regressor.rows[tip.id]
        some = own[spread_sample(len(own), most)]
        seen[tip.id] = _Points(regressor.x[some], fits.y[some, None]) if rows else fits.binned(own)
        span = seen[tip.id].x
        if colours and len(span):
            span = np.quantile(regressor.x[own], [0.02, 0.98])
        grid = np.linspace(span.min(), span.max(), _CURVE_POINTS) if len(span) else span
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
            if rows:
                crowded = len(dots.x) > 100
                frame.dots(dots.x, observed[:, at], MUTED, 2.8 - 0.7 * crowded, alpha=0.45)
            else:
                frame.dots(dots.x, observed[:, at], MUTED if len(lines) == 1 else colour, 3.4)
            frame.curve(curve.x, fitted[:, at], colour)

    key = [KeyEntry("fitted", BLUE, "line"), KeyEntry("mean of neighbouring rows", MUTED, "dot")]
    if rows:
        sampled = any(len(regressor.rows[tip.id]) > most for tip in tips)
        key[1] = KeyEntry(f"rows, at most {most} a node" if sampled else "rows", MUTED, "dot")
    if colours is None:
        values = numeric_scale([points.y for points in seen.values()], fits.name)
    else:
        colours.zoom(points.y for points in (*seen.values(), *curves.values()) if len(points.x))
        values = share_scale(colours.title(fits.name), 0.04, colours.top)
        key = key if len(lines) == 1 else [*colours.key, key[1]]
    spans = [points.x for points in (*seen.values(), *curves.values())]
    positions = numeric_scale(spans, regressor.name, is_date=regressor.is_date)
    return Panels(
        draw=draw,
        values=values,
        positions=positions,
        key=key,
        note=regressor.caveat,
        shows_rows=rows,
    )


def _stack_panels(fits: _Fits, tips: Sequence[ModelNode]) -> Panels:
    regressor, colours, positions = fits.regressor, fits.colours, fits.level_scale()
    assert colours is not None

    def shares(node: ModelNode) -> _Points:
        if regressor.data is None:
            return fits.fitted(node, regressor.levels_in(node))
        rows = regressor.rows[node.id]
        return fits.means(rows, regressor.x[rows].astype(np.intp))

    bars = {tip.id: shares(tip) for tip in tips}

    def draw(frame: Frame, node: ModelNode) -> None:
        for x, row in zip(*bars[node.id], strict=True):
            centre = x if positions else 0.5
            colours.stack(frame, (centre - 0.38, centre + 0.38), row)

    colours.zoom(points.y for points in bars.values() if len(points.x))
    title = "fitted " * (regressor.data is None) + colours.title(fits.name)
    values = share_scale(title, top=colours.top)
    return Panels(draw=draw, values=values, positions=positions, key=colours.key)


def _box_panels(fits: _Fits, tips: Sequence[ModelNode], *, rows: bool) -> Panels:
    regressor, positions = fits.regressor, fits.level_scale()
    rows = rows and regressor.data is not None  # a quantile is the value of one row
    fitted = {tip.id: fits.fitted(tip, regressor.levels_in(tip)) for tip in tips}

    def level_boxes(node: ModelNode) -> list[Floats]:
        own = regressor.rows[node.id]
        groups = (own[regressor.x[own] == code] for code in fitted[node.id].x)
        return [quantiles(fits.y[group], fits.weights[group], BOX_QUANTILES) for group in groups]

    boxes = {tip.id: level_boxes(tip) if rows else [] for tip in tips}

    def draw(frame: Frame, node: ModelNode) -> None:
        x, y = fitted[node.id]
        x = x if positions else x + 0.5
        for centre, ends in zip(x, boxes[node.id], strict=False):
            draw_box(frame, centre, 0.27, ends)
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
