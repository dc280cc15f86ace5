"""One pass over encoded rows: send each to its node, and add it to that node's table."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fissure.data.sources import Source
from fissure.data.types import Variable
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.runtime.kernel import kernel
from fissure.runtime.threads import thread_map

# A numeric response is also tallied as if it were a predictor, in bins that widen away from the
# node's mean: two for each doubling of the distance, on each side. Classes need only one bin.
SHAPE_BINS = 65
_NEAREST_BIN = 2 * (1023 - 2)  # the leading bits of 0.25
_OFF_GRID = 0.9713486021  # keeps round numbers away from the edges of those bins

_BATCH = 2048  # rows that are routed together, and stay in the cache for all the predictors
_RANGE_CELLS = 2**19  # the least work that is worth a task
_MOST_RANGES = 16
_SUMMED_CELLS = 2**23  # of all the ranges' tables together


class Block(NamedTuple):
    """The encoded rows of one part of a table."""

    codes: Ints  # (predictors, rows): a level or bin from 1, or 0 for missing
    y: Array  # floats, or classes from 1 as uint16
    weights: Floats | None
    clusters: Ints | None = None  # numbered from 0 over the whole table


class Paths(NamedTuple):
    """A tree as arrays by node id, for sending rows to some nodes."""

    variable: Ints
    start: Ints  # of the node's entries in `targets`
    stride: Ints  # 1, or 0 for a leaf, whose one entry leads back to it
    targets: Ints  # the child for each category
    slot: Ints  # the node's place among those wanted, or -1
    depth: int


class Query(NamedTuple):
    """The tables that one pass is to fill."""

    paths: Paths
    starts: Ints  # of each predictor's categories in a node's table, and then of the response's
    width: int
    centres: Floats  # for each node wanted; a numeric response is summed as (y - centre) / scale
    scales: Floats
    n_threads: int = 1
    limit: float = math.inf  # at which that is clipped, on either side
    classes: tuple[float, ...] = ()  # a numeric response's values, if it is to count as classes
    power: int = 1  # of the weights

    def among(self, places: Ints) -> "Query":
        """Return the query for some of its nodes."""
        slots = np.full(self.centres.size + 1, -1, np.int32)
        slots[places] = np.arange(places.size)
        paths = self.paths._replace(slot=slots[self.paths.slot])
        return self._replace(paths=paths, centres=self.centres[places], scales=self.scales[places])

    def read(self, block: Block) -> Block:
        """Return a block with the response and the weights that are to be summed."""
        if self.classes:
            block = block._replace(y=np.searchsorted(self.classes, block.y).astype(np.uint16) + 1)
        if self.power == 1 or block.weights is None:
            return block
        return block._replace(weights=block.weights**self.power if self.power else None)


class Tally(NamedTuple):
    """The answer to a query."""

    tables: Floats  # (nodes, categories, width), with each category's size in column 0
    low: Floats  # a numeric response's range in each node
    high: Floats

    def plus(self, other: "Tally") -> "Tally":
        """Return the tally of two blocks together."""
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Tally(self.tables + other.tables, low, high)


def n_categories(variable: Variable) -> int:
    """Count a variable's levels or bins, and the category of missing values."""
    if variable.kind == "numeric":
        return len(variable.cutpoints or ()) + 2
    return len(variable.levels) + 1


def paths_to(
    wanted: Sequence[int], depth: int, splits: Mapping[int, tuple[int, Ints]], n_nodes: int
) -> Paths:
    """Describe a tree whose `splits` give, by node id, a predictor and each category's child."""
    variable, stride, slot = [0] * (n_nodes + 1), [0] * (n_nodes + 1), [-1] * (n_nodes + 1)
    start, end = list(range(n_nodes + 1)), n_nodes + 1
    targets: list[Ints] = [np.arange(n_nodes + 1)]
    for node, (predictor, children) in splits.items():
        variable[node], start[node], stride[node] = predictor, end, 1
        targets.append(children)
        end += children.size
    for place, node in enumerate(wanted):
        slot[node] = place
    by_node = np.array([variable, start, stride], np.uint32)
    all_targets = np.concatenate(targets).astype(np.uint32)
    return Paths(by_node[0], by_node[1], by_node[2], all_targets, np.array(slot, np.int32), depth)


ROOT = paths_to([1], 0, {}, 1)


def tally(query: Query, blocks: Source) -> Tally:
    """Fill the tables, in one pass over the rows."""
    return blocks.reduce(functools.partial(_tally_block, query), Tally.plus)


def _tally_block(query: Query, block: Block) -> Tally:
    """The ranges of rows do not depend on the threads, so nor do the sums."""
    block, n_rows = query.read(block), block.y.size

    def fill(ends: tuple[int, int]) -> Tally:
        return tally_rows(query, block, *locate(query.paths, block.codes, *ends))

    cells = max(math.prod(_shape(query, block)), 1)
    work = n_rows * (query.starts.size + query.paths.depth)
    n_ranges = min(work // max(_RANGE_CELLS, 4 * cells), _SUMMED_CELLS // cells, _MOST_RANGES)
    if n_ranges < 2:
        return fill((0, n_rows))
    edges = np.linspace(0, n_rows, n_ranges - n_ranges % 2 + 1).astype(int).tolist()
    return functools.reduce(
        Tally.plus, thread_map(fill, itertools.pairwise(edges), query.n_threads)
    )


def tally_units(
    query: Query, maps: Ints, starts: Ints, time: int | None, n_units: int, block: Block
) -> Tally:
    """Fill a table for each node and unit, with the categories that `maps` puts after `starts`.

    A unit is a bin of the predictor `time`, or else a cluster. Clusters beyond `n_units` share
    units, which leaves those independent: the method of random groups (Wolter, 2007).
    """
    rows, slots = locate(query.paths, block.codes, 0, block.y.size)
    all_codes, y, weights, clusters = query.read(block)
    codes = all_codes.take(rows, axis=1)
    units = codes[time] if clusters is None else clusters[rows] % n_units
    places, offsets = (slots * n_units + units).astype(np.uint32), slots * np.intp(maps.shape[1])
    for at, column in enumerate(codes):
        column[:] = maps.take(offsets + query.starts[at] + column) - starts[at]
    centres, scales = query.centres.repeat(n_units), query.scales.repeat(n_units)
    return tally_rows(
        query._replace(starts=starts, centres=centres, scales=scales),
        Block(codes, y[rows], None if weights is None else weights[rows]),
        np.arange(rows.size, dtype=np.uint32),
        places,
    )


def _shape(query: Query, block: Block) -> tuple[int, int, int]:
    n_bins = SHAPE_BINS if block.y.dtype.kind == "f" else 1
    return query.centres.size, int(query.starts[-1]) + n_bins, query.width


def tally_rows(query: Query, block: Block, rows: Ints, slots: Ints) -> Tally:
    """Add each of some rows to the table of its slot."""
    shape = _shape(query, block)
    tables, low, high = np.zeros(shape), np.full(shape[0], np.inf), np.full(shape[0], -np.inf)
    inputs = (rows, slots, block.codes, block.y, block.weights, query.starts)
    flat, places = tables.reshape(-1), np.empty(_BATCH, np.uint64)
    if block.y.dtype.kind == "f":
        units = (query.centres, query.scales, query.limit)
        _add_numbers(*inputs, *units, flat, low, high, places, np.empty((_BATCH, 3)))
    else:
        _add_classes(*inputs, query.width, flat, places)
        tables[..., 0] = np.einsum("ijk->ij", tables[..., 1:])
    return Tally(tables, low, high)


def locate(paths: Paths, codes: Ints, start: int, stop: int) -> tuple[Ints, Ints]:
    """Return the rows from `start` to `stop` that reach a wanted node, and those nodes' slots."""
    rows, slots = np.empty((2, stop - start), np.uint32)
    n_found = _locate(paths, codes, start, np.empty(_BATCH, np.uint32), rows, slots)
    return rows[:n_found], slots[:n_found]


@kernel
def _locate(paths: Paths, codes: Ints, start: int, nodes: Ints, rows: Ints, slots: Ints) -> int:
    """Move a batch of rows down one level at a time, which needs no branch to be predicted."""
    variable, first_target, stride, targets, slot, depth = paths
    n_found = np.uint64(0)
    for first in range(start, start + rows.size, _BATCH):
        size = min(_BATCH, start + rows.size - first)
        for at in range(size):
            nodes[at] = 1
        for _ in range(depth):
            for at in range(size):
                node = nodes[at]
                code = codes[variable[node], np.uint64(first + at)]
                nodes[at] = targets[first_target[node] + stride[node] * code]
        for at in range(size):
            place = slot[nodes[at]]
            rows[n_found], slots[n_found] = first + at, place
            n_found += np.uint64(place >= 0)
    return int(n_found)


@kernel
def _add_classes(
    rows: Ints,
    slots: Ints,
    codes: Ints,
    classes: Ints,
    weights: Floats | None,
    starts: Ints,
    n_columns: int,
    flat: Floats,
    places: Ints,
) -> None:
    """Add to the tables, laid `flat`. Unsigned indices spare the checks for negative ones."""
    width, stride = np.uint64(n_columns), np.uint64((starts[-1] + 1) * n_columns)
    for first in range(0, rows.size, _BATCH):
        batch, batch_slots = rows[first : first + _BATCH], slots[first : first + _BATCH]
        for at in range(batch.size):
            places[at] = batch_slots[at] * stride + classes[batch[at]]
        for predictor in range(starts.size - 1):
            column, table = codes[predictor], flat[starts[predictor] * n_columns :]
            for at in range(batch.size):
                row = batch[at]
                table[places[at] + column[row] * width] += 1.0 if weights is None else weights[row]
        table = flat[starts[-1] * n_columns :]
        for at in range(batch.size):
            table[places[at]] += 1.0 if weights is None else weights[batch[at]]


@kernel
def _add_numbers(
    rows: Ints,
    slots: Ints,
    codes: Ints,
    y: Floats,
    weights: Floats | None,
    starts: Ints,
    centres: Floats,
    scales: Floats,
    limit: float,
    flat: Floats,
    low: Floats,
    high: Floats,
    places: Ints,
    terms: Floats,
) -> None:
    """Do as `_add_classes`, with each row's weight and its two powers of z in `terms`."""
    one, two, width = np.uint64(1), np.uint64(2), np.uint64(3)
    stride = np.uint64((starts[-1] + SHAPE_BINS) * 3)
    for first in range(0, rows.size, _BATCH):
        batch, batch_slots = rows[first : first + _BATCH], slots[first : first + _BATCH]
        table = flat[starts[-1] * 3 :]
        for at in range(batch.size):
            slot, value = batch_slots[at], y[batch[at]]
            low[slot], high[slot] = min(low[slot], value), max(high[slot], value)
            z = min(max((value - centres[slot]) / scales[slot], -limit), limit)
            weight = 1.0 if weights is None else weights[batch[at]]
            terms[at, 0], terms[at, 1], terms[at, 2] = weight, weight * z, weight * z * z
            places[at] = slot * stride
            # A float's exponent and first mantissa bit number the half-doublings of |z|.
            leading_bits = int(np.float64(abs(z) * _OFF_GRID).view(np.int64) >> 51)
            far = min(max(leading_bits - _NEAREST_BIN + 1, 0), SHAPE_BINS // 2)
            place = places[at] + np.uint64(SHAPE_BINS // 2 + (far if z > 0 else -far)) * width
            table[place] += weight
            table[place + one] += terms[at, 1]
            table[place + two] += terms[at, 2]
        for predictor in range(starts.size - 1):
            column, table = codes[predictor], flat[starts[predictor] * 3 :]
            for at in range(batch.size):
                place = places[at] + column[batch[at]] * width
                size, total, squares = terms[at, 0], terms[at, 1], terms[at, 2]
                table[place] += size
                table[place + one] += total
                table[place + two] += squares
