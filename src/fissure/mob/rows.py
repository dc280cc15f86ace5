"""The rows of one node. Numeric variables are sorted once, and stay sorted through the splits."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fissure.data.encoding import Column
from fissure.models.base import ModelData
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.kernel import kernel

_MISSING_RANK = np.iinfo(np.int32).max


class Sorted(NamedTuple):
    """A numeric variable in a node. Missing values come last."""

    order: Ints  # the node's rows, by increasing value
    ranks: Ints  # along that order; equal values share one
    is_untied: bool = False  # then `ranks` count from 0, and all such variables share one array

    @property
    def n_observed(self) -> int:
        """The number of rows that have a value."""
        if self.is_untied or self.ranks[-1] != _MISSING_RANK:
            return len(self.ranks)
        return int(self.ranks.searchsorted(np.int32(_MISSING_RANK)))

    def boundaries(self) -> Ints:
        """Return how many rows precede each change from one observed value to the next."""
        ranks = self.ranks[: self.n_observed]
        ends = (ranks[1:] != ranks[:-1]).nonzero()[0]
        ends += 1
        return ends


class Coded(NamedTuple):
    """A nominal or ordinal variable in a node."""

    codes: Ints  # for each of the node's rows; a missing value has the code `n_levels`
    n_levels: int

    def sorted(self) -> Sorted:
        """Return the variable as if its codes were numbers."""
        order = np.argsort(self.codes.astype(np.uint16), kind="stable").astype(np.int32)
        ranks = self.codes[order]
        ranks[ranks == self.n_levels] = _MISSING_RANK
        return Sorted(order, ranks)


NodeVariable: TypeAlias = Sorted | Coded


class NodeRows:
    """What a node's model is fitted to."""

    def __init__(self, *, data: ModelData, positions: Ints, clusters: Ints | None) -> None:
        self.data = data
        self.positions = positions  # of its rows in the encoded table
        self.clusters = clusters  # each row's cluster, numbered from 0 within the node
        has_frequencies = data.weights_are_counts and np.count_nonzero(data.weights != 1)
        self.frequencies = data.weights if has_frequencies else None  # None if all are 1
        self.size = data.size if has_frequencies else float(len(positions))  # the cases

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, rows: Ints) -> "NodeRows":
        """Return some of the rows."""
        return NodeRows(
            data=self.data.take(rows),
            positions=self.positions.take(rows),
            clusters=None if self.clusters is None else renumber(self.clusters.take(rows))[0],
        )

    def sizes_before(self, order: Ints, ends: Ints) -> Floats:
        """Return the number of cases in `order[:end]` for each end, which must be positive."""
        if self.frequencies is None:
            return ends.astype(np.float64)
        return self.frequencies.take(order).cumsum().take(ends - 1)

    def size_of(self, rows: Ints) -> float:
        """Return the number of cases in some rows."""
        return float(len(rows) if self.frequencies is None else self.frequencies.take(rows).sum())


def root_rows(data: ModelData, clusters: Ints | None) -> NodeRows:
    """Return all the rows as a node."""
    return NodeRows(data=data, positions=np.arange(len(data), dtype=np.int32), clusters=clusters)


def node_variable(column: Column, root: NodeRows, *, stable: bool) -> NodeVariable:
    """Sort or code a variable's values. Only a `stable` sort keeps ties in row order."""
    values = column.values
    if column.variable.kind != "numeric":
        n_levels = len(column.variable.levels)
        if values.min() < 0:
            values = np.where(values < 0, np.int32(n_levels), values)
        return Coded(values, n_levels)
    keys = np.fmin(values, np.inf)  # NaN becomes infinity, which NumPy sorts several times faster
    order = np.argsort(keys, kind="stable" if stable else None).astype(np.int32)
    ranks = _ranks(keys, order)
    return Sorted(order, root.positions, True) if ranks[-1] == len(order) else Sorted(order, ranks)


def divide(variable: NodeVariable, children: Sequence[Ints], places: Ints) -> list[NodeVariable]:
    """Return a variable in each child. `places` is `places_of(children)`."""
    if isinstance(variable, Coded):
        return [Coded(variable.codes.take(rows), variable.n_levels) for rows in children]
    starts = [0, *itertools.accumulate(map(len, children))]
    ranks = variable.ranks[:0] if variable.is_untied else variable.ranks
    order, ranks = _partition(variable.order, ranks, places, np.array(starts, dtype=np.int64))
    if variable.is_untied:
        ends = itertools.pairwise(starts)
        return [Sorted(order[a:b], variable.ranks[: b - a], True) for a, b in ends]
    return [Sorted(order[a:b], ranks[a:b]) for a, b in itertools.pairwise(starts)]


def restrict(variable: NodeVariable, rows: Ints, places: Ints) -> NodeVariable:
    """Return a variable in a subsample. `places` holds each row's position in `rows`, or -1."""
    if isinstance(variable, Coded):
        return Coded(variable.codes.take(rows), variable.n_levels)
    order = places.take(variable.order)
    kept = (order >= 0).nonzero()[0]
    ranks = variable.ranks[: len(rows)] if variable.is_untied else variable.ranks.take(kept)
    return Sorted(order.take(kept), ranks, variable.is_untied)


def places_of(children: Sequence[Ints]) -> Ints:
    """Return where each of a node's rows stands when its children's rows are laid end to end."""
    places, start = np.empty(sum(map(len, children)), dtype=np.int32), 0
    for rows in children:
        places[rows] = np.arange(start, start + len(rows), dtype=np.int32)
        start += len(rows)
    return places


def renumber(codes: Ints) -> tuple[Ints, Ints]:
    """Close the gaps in some codes. Also return the old code of each new one."""
    present = np.bincount(codes).nonzero()[0]
    new_codes = np.zeros(present[-1] + 1, dtype=np.int32)
    new_codes[present] = np.arange(len(present))
    return new_codes.take(codes), present


def with_slack(least: float, total: float) -> float:
    """Lower a least size by the rounding error that a sum of fractional weights may carry."""
    return least - 1e-12 * total


def within(sizes: Floats, least: float, total: float) -> slice:
    """Return the range of increasing `sizes` that leaves `least` on either side of `total`."""
    least = with_slack(least, total)
    return slice(sizes.searchsorted(least), sizes.searchsorted(total - least, side="right"))


@kernel
def _ranks(keys: Floats, order: Ints) -> Ints:
    ranks, rank, previous = np.empty_like(order), 0, -np.inf
    for i in range(order.size):
        value = keys[order[i]]
        rank += value != previous
        ranks[i] = rank if value < np.inf else _MISSING_RANK
        previous = value
    return ranks


@kernel
def _partition(order: Ints, ranks: Ints, places: Ints, starts: Ints) -> tuple[Ints, Ints]:
    """Divide sorted rows among the children, in order, and number them within each child."""
    new_order, new_ranks, filled = np.empty_like(order), np.empty_like(ranks), starts.copy()
    for i in range(order.size):
        place, child = places[order[i]], 0
        for later in range(1, starts.size - 1):
            child += place >= starts[later]
        new_order[filled[child]] = place - starts[child]
        if ranks.size:
            new_ranks[filled[child]] = ranks[i]
        filled[child] += 1
    return new_order, new_ranks
