"""Test each predictor in some nodes in every form that applies, and keep its strongest.

A predictor may also be tested by its tails, or with its rare levels pooled. A numeric response may
also be tested with long tails clipped, or as classes. The forms share the level, by Bonferroni's
inequality with weights, and which of them apply depends on the margins alone.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from fissure.data.sources import Source
from fissure.data.types import Variable
from fissure.firm.analyser import Analyser
from fissure.firm.design_effects import (
    Effect,
    design_effect,
    effective_scales,
    grouped,
    serial_effect,
)
from fissure.firm.finishing import Monotone
from fissure.firm.grouping.analysis import LOG_P, LOG_P_SAFE, N_GROUPS
from fissure.firm.grouping.coarsening import Coarsening, coarsenings
from fissure.firm.node_tests import NodeTable, NodeTests, ResponseForm
from fissure.firm.tables import Query, Tally, tally, tally_units
from fissure.runtime.arrays import Floats, Ints

# A second form's share of the level. The first keeps nearly all its power, except under long tails.
_SHARES = {"predictor": 0.1, "classes": 0.15, "clipped": 0.5}
_LONG_TAILS = 10.0  # a kurtosis; an exponential distribution's is 9
_CLIP = 2.0  # robust standard deviations
_CLIPPED_VARIANCE = 0.9205  # of a normal variable, clipped there
_FAR = 10.0  # robust standard deviations, beyond which a value counts no further for skewness
_CHANCE = 1.28  # standard errors
_MOST_UNITS = 256
_UNIT_CELLS = 2**22  # filled in one pass
_MOST_ROUNDS = 5
_HOPELESS = math.log(0.5)  # a predictor of a larger p-value needs no design effect of its own


class _Response(NamedTuple):
    """The response in one form, in those of the nodes to which it applies."""

    form: ResponseForm
    nodes: Ints
    query: Query
    tables: Floats
    skews: Floats | None = None  # if it is clipped: the side of each node's longer tail, or 0


class FormTester:
    """Tests the nodes of one tree, with the further passes over the rows that they need."""

    def __init__(self, analyser: Analyser, blocks: Source, n_threads: int) -> None:
        self._analyser, self._blocks, self._n_threads = analyser, blocks, n_threads
        self._coarsenings = coarsenings(analyser)
        self._serial = np.empty(0, bool)  # in which nodes the first form has shown dependence

    def test(
        self,
        query: Query,
        tables: Floats,
        log_shares: Sequence[float],
        monotone: Sequence[Mapping[int, Monotone]],
    ) -> list[NodeTests]:
        """Return the tests of the nodes that `query` has tallied. See `NodeTests`."""
        analyser, found = self._analyser, [list[NodeTable]() for _ in tables]
        rows = self._tally(query._replace(power=0)) if analyser.design.is_sampling else tables
        rows = np.ascontiguousarray(rows[:, : analyser.starts[-1], 0])
        maps = {way: own for way in self._coarsenings if (own := way.maps(rows)) is not None}
        for response in self._responses(query, tables):
            squared = None
            if analyser.design.is_sampling:
                squared = self._tally(response.query._replace(power=2))
            for way, own in maps.items():
                made = self._tables(
                    response, squared, way, own[response.nodes], rows[response.nodes]
                )
                for node, table in zip(response.nodes.tolist(), made, strict=True):
                    found[node].append(table)
        for forms, limits in zip(found, monotone, strict=True):
            for table in forms:
                for predictor, limit in limits.items():
                    _constrain(table, predictor, limit)
        return [
            NodeTests(analyser, own, _log_level_shares(own), log_share)
            for own, log_share in zip(found, log_shares, strict=True)
        ]

    def _tally(self, query: Query) -> Floats:
        return tally(query, self._blocks).tables

    def _responses(self, query: Query, tables: Floats) -> Iterator[_Response]:
        analyser, nodes = self._analyser, np.arange(len(tables))
        yield _Response("plain", nodes, query, tables)
        if analyser.codes:
            query = query._replace(classes=analyser.codes, width=1 + len(analyser.codes))
            yield _Response("classes", nodes, query, self._tally(query))
        elif analyser.is_numeric and analyser.options.calibrate and analyser.may_clip:
            values, shares = analyser.shapes(tables).swapaxes(0, 1)
            second = (shares * values**2).sum(axis=1)
            nodes = nodes[(shares * values**4).sum(axis=1) > _LONG_TAILS * second**2]
            if nodes.size:
                # An outlier leaves the other cases in one bin, so they are binned once more.
                query = _robust(query.among(nodes), tables[nodes, query.starts[-1] :])
                bins = self._tally(query._replace(starts=query.starts[:1]))
                skews = _skews(bins)
                query = _robust(query, bins)._replace(limit=_CLIP)
                yield _Response("clipped", nodes, query, self._tally(query), skews)

    def _tables(
        self, response: _Response, squared: Floats | None, way: Coarsening, maps: Ints, rows: Floats
    ) -> list[NodeTable]:
        """Analyse one form of the response and the predictors."""
        analyser, query, fine = way.analyser, response.query, response.tables
        if response.form == "classes":
            classes = Variable(name=analyser.target.name, kind="nominal", levels=query.classes)
            analyser = replace(analyser, target=classes)
        cells = way.summed(fine, maps)
        shapes, scales = analyser.shapes(cells), None
        if squared is not None:
            sizes = way.summed(rows[..., None], maps)[..., 0]
            parts = (cells, way.summed(squared, maps), sizes)
            scales = np.array(list(map(partial(effective_scales, analyser), *parts)))
            cells = cells * scales[..., None]
        groups, results = analyser.analyse(cells, shapes, self._n_threads)
        tables = [
            NodeTable(
                analyser=analyser,
                response_form=response.form,
                is_second=way.is_second,
                centre=float(query.centres[at]),
                scale=float(query.scales[at]),
                fine=fine[at],
                rows=rows[at],
                starts=query.starts,
                places=maps[at],
                scales=None if scales is None else scales[at],
                cells=cells[at],
                shape=shapes[at],
                groups=groups[at],
                results=results[at],
                effects={},
            )
            for at in range(len(cells))
        ]
        if any(analyser.design[:2]) or analyser.design.time is not None:
            self._correct(tables, query, fine if squared is None else squared, maps)
        if response.skews is not None:
            for table, skew in zip(tables, response.skews, strict=True):
                _drop_clipping_bias(table, skew)
        return tables

    def _correct(self, tables: list[NodeTable], query: Query, squared: Floats, maps: Ints) -> None:
        """Allow for the design. Time counts for other predictors once it shows in the response."""
        analyser, design = tables[0].analyser, self._analyser.design
        dependent = list(range(len(tables))) if design.n_clusters else []
        for at, table in enumerate(tables):
            if design.time is not None:
                _correct(table, design.time, squared[at])
                if table.effect(design.time).df < math.inf or (
                    table.is_second and self._serial[at]
                ):
                    dependent += [at] * (len(analyser.variables) > 1)
            if design.is_sampling and not design.n_clusters and dependent[-1:] != [at]:
                for predictor in np.flatnonzero(table.results[:, LOG_P] < _HOPELESS).tolist():
                    if predictor != design.time:
                        _correct(table, predictor, squared[at])
        self._serial = np.isin(np.arange(len(tables)), dependent)
        n_units = min(design.n_clusters, _MOST_UNITS)
        if design.time is not None:
            n_units = int(np.diff(query.starts)[design.time])
        step = max(_UNIT_CELLS // max(n_units * tables[0].cells.size, 1), 1)
        for first in range(0, len(dependent), step):
            nodes = np.array(dependent[first : first + step])
            fill = partial(
                tally_units, query.among(nodes), maps[nodes], analyser.starts, design.time, n_units
            )
            found = self._blocks.reduce(fill, Tally.plus).tables
            for at, units in zip(nodes, np.split(found, len(nodes)), strict=True):
                results = tables[at].results
                is_open = results[:, N_GROUPS] > (0 if design.n_clusters else 1)
                for predictor in np.flatnonzero(is_open).tolist():
                    if predictor != design.time:
                        _correct(tables[at], predictor, squared[at], units.swapaxes(0, 1))


def _two_points(bins: Floats) -> tuple[Floats, Floats]:
    """Return the values and shares of two points for each bin, which keep its mean and variance."""
    sizes, totals, squares = bins.transpose(2, 0, 1)
    means = totals / np.where(sizes > 0, sizes, 1.0)
    sds = np.sqrt(np.maximum(squares / np.where(sizes > 0, sizes, 1.0) - means**2, 0.0))
    shares = sizes / (2 * sizes.sum(axis=1, keepdims=True))
    return np.hstack([means - sds, means + sds]), np.tile(shares, 2)


def _skews(bins: Floats) -> Floats:
    """Return the sign of what clipping takes from each node's mean, or 0 if chance explains it.

    The bins are in robust units. What is taken is bounded too, so that no outlier decides.
    """
    values, shares = _two_points(bins)
    taken = values.clip(-_FAR, _FAR) - values.clip(-_CLIP, _CLIP)
    mean, square = (shares * taken).sum(axis=1), (shares * taken**2).sum(axis=1)
    return np.sign(mean) * (bins[..., 0].sum(axis=1) * mean**2 > _CHANCE**2 * square)


def _drop_clipping_bias(table: NodeTable, skew: float) -> None:
    """Discount the differences that clipping alone can make. The plain test is still run.

    Clipping takes more off the long tail of a wider group, whose mean so moves away from that tail.
    The spreads are compared by Levene's (1960) test, on squared deviations.
    """
    values, shares = table.shape
    noise = shares @ values**4 - (shares @ values**2) ** 2
    for predictor in np.flatnonzero(table.results[:, LOG_P_SAFE] < _HOPELESS) if skew else ():
        span = table.analyser.span(predictor)
        ids = table.groups[span]
        sizes, totals, squares = grouped(table.cells[span][ids >= 0], ids[ids >= 0]).T
        variances = squares / sizes - (totals / sizes) ** 2
        excess = variances - np.average(variances, weights=sizes)
        differ = sizes @ excess**2 > noise * special.chdtri(len(sizes) - 1, 0.05)
        if differ and skew * (totals @ excess) < 0:
            table.results[predictor, LOG_P_SAFE] = 0.0


def _robust(query: Query, bins: Floats) -> Query:
    """Move each node's centre and scale towards Huber's (1964) Proposal 2, from its bins.

    Clipping is then symmetric about a symmetric response, whose spread alone cannot shift its mean.
    """
    values, shares = _two_points(bins)
    centre, scale = np.zeros((len(bins), 1)), np.ones((len(bins), 1))
    for _ in range(20):
        clipped = np.clip(values, centre - _CLIP * scale, centre + _CLIP * scale)
        centre = (shares * clipped).sum(axis=1, keepdims=True)
        variance = (shares * (clipped - centre) ** 2).sum(axis=1, keepdims=True)
        scale = np.maximum(np.sqrt(variance / _CLIPPED_VARIANCE), 1e-5)
    centres = query.centres + query.scales * centre[:, 0]
    return query._replace(centres=centres, scales=query.scales * scale[:, 0])


def _correct(
    table: NodeTable, predictor: int, squared: Floats, units: Floats | None = None
) -> None:
    """Merge under the design effect of the last grouping until they agree, and then test."""
    analyser, span = table.analyser, table.analyser.span(predictor)
    present = span.start + np.flatnonzero(table.cells[span, 0] > 0)
    bins = table.fine_span(predictor).start + np.flatnonzero(table.rows[table.fine_span(predictor)])
    places, cells = table.places[bins], table.cells[present]
    scales = np.ones(len(table.cells)) if table.scales is None else table.scales
    fine, squared = (
        table.fine[bins] * scales[places, None],
        squared[bins] * scales[places, None] ** 2,
    )
    if not table.results[predictor, N_GROUPS]:
        return
    heavy = np.zeros_like(table.cells)
    np.add.at(heavy, places, squared)
    units = None if units is None else units[present] * scales[present, None, None]

    def effect_of(ids: Ints) -> Effect:
        serial = Effect()
        if predictor == analyser.design.time:
            dated = bins > table.starts[predictor]
            ids_by_bin = ids[np.searchsorted(present, places[dated])]
            if dated.any():
                serial = serial_effect(analyser, fine[dated], squared[dated], ids_by_bin)
            if serial.df == math.inf and not analyser.design.is_sampling:
                return serial
        effect = design_effect(analyser, cells, heavy[present], ids, units)
        return Effect(effect.factor * serial.factor, min(effect.df, serial.df))

    # Clusters can make a test sharper, so there the search starts again from every category.
    ids = np.arange(present.size) if analyser.design.n_clusters else table.groups[present]
    effect = effect_of(ids)
    if effect == Effect() and not analyser.design.n_clusters:
        return
    for _ in range(_MOST_ROUNDS):
        table.effects[predictor] = effect
        table.regroup(predictor, analyser.settings._replace(calibrate_below=-math.inf))
        before, ids = ids, table.groups[present]
        if table.results[predictor, N_GROUPS] < 2:
            return
        if np.array_equal(before, ids):
            break
        effect = effect_of(ids)
    table.effects[predictor] = effect
    table.regroup(predictor, analyser.settings._replace(preset=True))


def _constrain(table: NodeTable, predictor: int, monotone: Monotone) -> None:
    """Pool the groups that break a predictor's direction, which is that of the plain response."""
    if table.response_form != "plain":
        table.results[predictor] = 0
    elif table.results[predictor, N_GROUPS] > 1:
        span = table.analyser.span(predictor)
        present = np.flatnonzero(table.cells[span, 0] > 0)
        cells, ids = table.cells[span][present], table.groups[span][present]
        table.groups[span][present] = monotone.pooled(table, cells, ids, present > 0)
        table.regroup(predictor, table.analyser.settings._replace(preset=True))


def _log_level_shares(tables: list[NodeTable]) -> Floats:
    """Return the log of each form's share of each predictor's level."""
    if len(tables) == 1:
        return np.zeros((1, len(tables[0].results)))
    other = _SHARES.get(tables[-1].response_form, 0.0)
    shares = np.array(
        [
            (table.results[:, N_GROUPS] > 0)
            * (1 - other if table.response_form == "plain" else other)
            * (_SHARES["predictor"] if table.is_second else 1 - _SHARES["predictor"])
            for table in tables
        ]
    )
    return np.log(np.maximum(shares, 1e-300) / np.maximum(shares.sum(axis=0), 1e-300))
