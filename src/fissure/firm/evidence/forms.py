"""Test each predictor in some nodes in every form that applies, and keep its strongest.

A predictor may also be tested by its tails, or with its rare levels pooled. A numeric response may
also be tested with long tails clipped, or as classes. The forms share the level, by Bonferroni's
inequality with weights, and which of them apply depends on the margins alone.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fissure.data.sources import Source
from fissure.data.types import Variable
from fissure.firm.analyser import Analyser
from fissure.firm.evidence import clipping
from fissure.firm.evidence.design_effects import (
    Effect,
    design_effect,
    effective_scales,
    serial_effect,
)
from fissure.firm.evidence.monotone import Monotone
from fissure.firm.evidence.node_tests import NodeTable, NodeTests, ResponseForm
from fissure.firm.grouping.analysis import LOG_P, N_GROUPS
from fissure.firm.grouping.coarsening import Coarsening, coarsenings
from fissure.firm.tables import Query, Tally, tally, tally_units
from fissure.runtime.arrays import Floats, Ints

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
    light: tuple[Query, Floats] | None = None  # a clipped response, clipped much further out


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
            for table, predictor in itertools.product(forms, limits):
                limits[predictor].constrain(table, predictor)
        return list(map(partial(NodeTests, analyser), found, log_shares))

    def _tally(self, query: Query) -> Floats:
        return tally(query, self._blocks).tables

    def _responses(self, query: Query, tables: Floats) -> Iterator[_Response]:
        analyser, nodes = self._analyser, np.arange(len(tables))
        yield _Response("plain", nodes, query, tables)
        if analyser.codes:
            query = query._replace(classes=analyser.codes, width=1 + len(analyser.codes))
            yield _Response("classes", nodes, query, self._tally(query))
        elif analyser.is_numeric and analyser.options.calibrate and analyser.may_clip:
            yield from self._clipped(query, tables)

    def _clipped(self, plain: Query, tables: Floats) -> Iterator[_Response]:
        shapes = self._analyser.shapes(tables)
        if not (nodes := clipping.have_long_tails(shapes).nonzero()[0]).size:
            return
        # An outlier leaves the other cases in one bin, so they are binned once more.
        binned = clipping.in_robust_units(plain.among(nodes), tables[nodes, plain.starts[-1] :])
        bins = self._tally(binned._replace(starts=binned.starts[:1]))
        query = clipping.in_robust_units(binned, bins)._replace(limit=clipping.LIMIT)
        gains = clipping.is_worth_clipping(shapes[nodes], query.scales / plain.scales[nodes])
        if (kept := np.flatnonzero(gains)).size:
            light = clipping.lightly(binned.among(kept), bins[kept])
            query, check = query.among(kept), (light, self._tally(light))
            yield _Response("clipped", nodes[kept], query, self._tally(query), check)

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
        places = np.where(rows > 0, maps, -1).astype(np.int32)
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
                places=places[at],
                scales=None if scales is None else scales[at],
                cells=cells[at],
                shape=shapes[at],
                groups=groups[at],
                results=results[at],
            )
            for at in range(len(cells))
        ]
        if any(analyser.design[:2]) or analyser.design.time is not None:
            self._correct(tables, query, fine if squared is None else squared, maps)
        if response.light is not None:
            query, fine = response.light
            cells = way.summed(fine, maps) * (1.0 if scales is None else scales[..., None])
            for table, light, scale in zip(tables, cells, query.scales, strict=True):
                clipping.confirm(table, light, scale)
        return tables

    def _correct(self, tables: list[NodeTable], query: Query, squared: Floats, maps: Ints) -> None:
        """Allow for the design. Time counts for other predictors once it shows in the response."""
        analyser, design = tables[0].analyser, self._analyser.design
        dependent = list(range(len(tables))) if design.n_clusters else []
        for at, table in enumerate(tables):
            if design.time is not None:
                _correct(table, design.time, squared[at])
                if table.effect(design.time).is_serial or (table.is_second and self._serial[at]):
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


def _correct(
    table: NodeTable, predictor: int, squared: Floats, units: Floats | None = None
) -> None:
    """Merge under the design effect of the last grouping until they agree, and then test."""
    if not table.results[predictor, N_GROUPS]:
        return
    analyser = table.analyser
    span, fine_span = analyser.span(predictor), table.fine_span(predictor)
    present = span.start + np.flatnonzero(table.cells[span, 0] > 0)
    bins = fine_span.start + np.flatnonzero(table.rows[fine_span])
    places, cells = table.places[bins], table.cells[present]
    scales = np.ones(len(table.cells)) if table.scales is None else table.scales
    fine = table.fine[bins] * scales[places, None]
    squared = squared[bins] * scales[places, None] ** 2
    heavy = np.zeros_like(table.cells)
    np.add.at(heavy, places, squared)
    units = None if units is None else units[present] * scales[present, None, None]

    dated = bins > table.starts[predictor]

    def along_time(ids: Ints) -> Effect:
        ids_by_bin = ids[np.searchsorted(present, places[dated])]
        return serial_effect(analyser, fine[dated], squared[dated], ids_by_bin)

    # Many groups soak up a short series' correlation, which still shows about the best two.
    is_time, is_suspect = predictor == analyser.design.time and dated.any(), False
    if is_time and table.results[predictor, N_GROUPS] > 2:
        halves, in_two = table.groups.copy(), analyser.settings._replace(max_groups=2)
        analyser.analyse_one(table.cells, table.shape, predictor, in_two, halves)
        is_suspect = along_time(halves[present]).is_serial

    def effect_of(ids: Ints) -> Effect:
        serial = along_time(ids) if is_time else Effect()
        if not (serial.is_serial or is_suspect):
            serial = Effect()
            if predictor == analyser.design.time and not analyser.design.is_sampling:
                return serial
        effect = design_effect(analyser, cells, heavy[present], ids, units)
        return Effect(effect.factor * serial.factor, min(effect.df, serial.df), serial.is_serial)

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
