"""The regressions' split search: refit a few candidates, and rule out the rest by expansions.

Each child of each open candidate has a lower bound on its least loss, and an estimate of it. A
refit settles one child and tightens those near it.
"""

import bisect
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fissure.errors import FitError
from fissure.models.base import TIE_TOLERANCE, Choice, ModelData
from fissure.models.numerics.bounds import Guarantee, Local, RowTerms, Screen
from fissure.models.numerics.branch_and_bound import branch_and_bound
from fissure.models.numerics.terms import Basis, chunks
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.threads import thread_imap

_MARGIN = 100 * TIE_TOLERANCE  # for ties, and for rounding in the bounds
_REACH = 6  # a refit bounds the children with up to so many times more or fewer rows
_NEAR = 500  # rows, beyond which a child takes the whole slack
_BATCH_FLOATS = 2**20
_MANY_CUTS, _STRIDE = 150_000, 8
_EXPANSIONS_KEPT = 4


class Optimum(NamedTuple):
    """The least loss of some rows."""

    parameters: Floats
    loss: float
    bases: Sequence[Basis]
    slack: float = 0.0  # how much too high a loss expanded here may be
    # The share of the slack that it takes to add or remove the first 1, 2, ... of some rows.
    slack_shares: Callable[[ModelData], Floats] | None = None
    context: Any = None  # whatever else the model needs to expand other rows here


class HopelessError(FitError):
    """Some rows cannot be fitted, and nor can any subset of them that holds one of `culprits`."""

    def __init__(self, message: str, culprits: Bools | None = None) -> None:
        super().__init__(message)
        self.culprits = culprits  # by default every row


class Screened(ABC):
    """What the search needs of a model."""

    @property
    def guarantee(self) -> Guarantee:
        """What the search may assume about the loss."""
        return Guarantee()

    @abstractmethod
    def optimise(self, data: ModelData, start: Floats | None) -> Optimum:
        """Minimise the loss and no more, which is all that a candidate split needs."""

    @abstractmethod
    def local(self, data: ModelData, optimum: Optimum) -> Local:
        """Return the terms of any rows at an optimum."""

    def masses(self, data: ModelData) -> Floats:
        """Return what each row adds to the `mass` that `objective` takes."""
        return data.weights

    def objective(self, loss: Floats, mass: Floats) -> Floats:
        """Return the objective from the loss, which it rises with, less any sum over rows."""
        return loss


class Node:
    """The rows to be split, and the model's optimum for all of them."""

    def __init__(
        self, model: Screened, data: ModelData, optimum: Optimum, objective: float
    ) -> None:
        self.model, self.data, self.optimum, self.objective = model, data, optimum, objective
        self.masses = model.masses(data)
        self.screen = Screen(model.guarantee, [basis.rank for basis in optimum.bases])
        own = float(model.objective(np.array([optimum.loss]), np.array([self.masses.sum()]))[0])
        self.constant = objective - own  # the sums over rows that `model.objective` leaves out
        self.margin = _MARGIN * max(abs(objective), abs(own))
        self.least_loss = 0.0 if model.guarantee.nonnegative else -math.inf

    def refit(self, rows: Ints | Bools | slice, start: Optimum) -> Optimum:
        """Return the optimum of some rows, with bases that span the node's, or raise `FitError`."""
        optimum = self.model.optimise(self.data.take(rows), start.parameters)
        pairs = zip(optimum.bases, self.optimum.bases, strict=True)
        return optimum._replace(bases=[own if own.rank == of.rank else of for own, of in pairs])

    def sums(self, data: ModelData, edges: Ints, optimum: Optimum) -> Floats:
        """Return the screen's sums for the rows from each of the increasing edges to the next."""

        def of_chunk(rows: slice) -> tuple[slice, Floats]:
            sets = slice(edges.searchsorted(rows.start, "right") - 1, edges.searchsorted(rows.stop))
            starts = np.maximum(edges[sets] - rows.start, 0)
            with np.errstate(all="ignore"):
                return sets, self.screen.sums(self.terms(data, optimum, rows), starts)

        sums = self.screen.empty(len(edges) - 1)
        for sets, more in thread_imap(of_chunk, chunks(0, int(edges[-1]))):
            sums[sets] += more
        return sums

    def terms(self, data: ModelData, optimum: Optimum, rows: slice) -> RowTerms:
        """Return what the screen needs of some rows at an optimum."""
        with np.errstate(all="ignore"):  # which a thread does not inherit
            return self.screen.row_terms(self.model.local(data.take(rows), optimum))


class _Children(ABC):
    """One child of each open candidate."""

    def __init__(self, node: Node, members: Ints | Bools, masses: Floats) -> None:
        self.node, self.masses = node, masses
        self.alive: Ints = np.arange(len(masses))
        self.members: Any = members  # each child's number of rows, or which levels it holds
        self.lower = np.full(len(masses), node.least_loss)
        self.estimate = np.full(len(masses), np.inf)
        self.doubt = np.full(len(masses), np.inf)  # about the estimate; −1 once refitted
        # The least loss at any optimum, kept only if the bounds depend on it.
        self.upper = self.estimate.copy() if node.model.guarantee.needs_nearest else None

    def tighten(self, places: slice | Ints, found: Floats, slack: Floats | float) -> None:
        """Take in what one expansion says. The estimate that is least in doubt is kept."""
        lower, estimate, known = found[0] - slack, found[1], self.doubt[places]
        doubt, usable = estimate - lower, known >= 0
        if self.upper is not None:
            usable &= found[2] < self.upper[places]
            self.upper[places] = np.fmin(self.upper[places], found[2])
        self.lower[places] = np.fmax(self.lower[places], np.where(usable, lower, np.nan))
        better = usable & ((doubt < known) | ((known == np.inf) & (estimate < np.inf)))
        self.estimate[places] = np.where(better, estimate, self.estimate[places])
        self.doubt[places] = np.fmin(np.where(usable, doubt, np.nan), known)

    def settle(self, places: int | slice, loss: float) -> None:
        """Record a refit. A child that cannot be fitted has an infinite loss."""
        self.lower[places] = self.estimate[places] = loss
        self.doubt[places] = -1.0

    def keep(self, alive: Ints) -> None:
        """Forget the other candidates."""
        if len(alive) < len(self.alive):
            places, self.alive = self.alive.searchsorted(alive), alive
            self.masses, self.members = self.masses[places], self.members[places]
            self.lower, self.estimate = self.lower[places], self.estimate[places]
            self.doubt = self.doubt[places]
            self.upper = None if self.upper is None else self.upper[places]

    @abstractmethod
    def refine(self, place: int, *, exactly: bool) -> None:
        """Refit a child or, unless `exactly`, one that says much about it."""


def _choose(node: Node, left: _Children, right: _Children, floors: Floats | None = None) -> Choice:
    """Return the best candidate, and fill `floors` with the last lower bounds of all children."""

    def total(left_loss: Floats, right_loss: Floats) -> Floats:
        objective = node.model.objective
        return objective(left_loss, left.masses) + objective(right_loss, right.masses)

    def bounds(alive: Ints) -> tuple[Floats, Floats]:
        if floors is not None:
            floors[:, alive] = left.lower, right.lower
        lower = total(left.lower, right.lower)
        return lower, np.where((left.doubt < 0) & (right.doubt < 0), lower, np.inf)

    def refine(alive: Ints, lowest: int, settled: Bools, best: float) -> None:
        left.keep(alive)
        right.keep(alive)
        estimates = total(np.fmax(left.estimate, left.lower), np.fmax(right.estimate, right.lower))
        if best < np.inf:  # an estimate counts only if it comes with a bound
            estimates[settled | (left.doubt == np.inf) | (right.doubt == np.inf)] = np.inf
        place = int(estimates.argmin())
        if estimates[place] < best:
            for side in (left, right):
                if side.doubt[place] >= 0 and left.lower[place] < np.inf:
                    side.refine(place, exactly=True)
        else:
            side = left if left.doubt[lowest] >= right.doubt[lowest] else right
            side.refine(lowest, exactly=False)

    choice = branch_and_bound(len(left.masses), bounds, refine, node.objective, node.margin)
    return replace(choice, objective=choice.objective + node.constant)


def best_cut(node: Node, cuts: Ints) -> Choice:
    """Choose among the splits of the node's rows, in their order, at the increasing `cuts`."""
    with np.errstate(all="ignore"):
        if len(cuts) <= _MANY_CUTS or not node.model.guarantee.nonnegative:
            return _choose(node, *_ends(node, cuts))
        places = _in_contending_stretches(node, cuts)
        choice = _choose(node, *_ends(node, cuts[places]))
        return choice if choice.index is None else replace(choice, index=int(places[choice.index]))


def _in_contending_stretches(node: Node, cuts: Ints) -> Ints:
    """Search every few cuts, and return the places of those that this does not rule out.

    Between two cuts, the left child holds the first's and the right child the second's. The
    objective is concave in the mass, so it is least at one end. This saves memory above all.
    """
    marks = np.append(np.arange(0, len(cuts) - 1, _STRIDE), len(cuts) - 1)
    left, right = _ends(node, cuts[marks])
    masses, floors = (left.masses, right.masses), np.empty((2, len(marks)))
    best = _choose(node, left, right, floors).objective - node.constant
    floors[floors == np.inf] = 0.0
    objective = node.model.objective
    at_ends = [
        objective(floors[0, :-1], masses[0][end]) + objective(floors[1, 1:], masses[1][end])
        for end in (slice(-1), slice(1, None))
    ]
    contending = np.minimum(*at_ends) <= best + node.margin
    return np.flatnonzero(np.append(np.repeat(contending, np.diff(marks)), contending[-1]))


def _ends(node: Node, cuts: Ints) -> tuple["_Ends", "_Ends"]:
    sizes = cuts.astype(np.int64)
    return _Ends(node, sizes, forward=True), _Ends(node, len(node.data) - sizes, forward=False)


class _Ends(_Children):
    """The children that hold the node's first rows, or else its last."""

    def __init__(self, node: Node, sizes: Ints, *, forward: bool) -> None:
        self._inward = slice(None, None, 1 if forward else -1)  # puts rows and children in order
        super().__init__(node, sizes, node.masses[self._inward].cumsum()[sizes - 1])
        self._forward, self._data = forward, node.data.take(self._inward)
        self._fitted, self._optima = [0, len(node.data)], {len(node.data): node.optimum}
        self._expand(len(node.data), 0, len(node.data))

    def refine(self, place: int, *, exactly: bool) -> None:
        at = bisect.bisect(self._fitted, self.members[place])
        smaller, larger = self._fitted[at - 1 : at + 1]
        if not exactly:
            size = int(self.members[place])
            near = self._between(max(smaller, size // _REACH), min(larger, size * _REACH))
            doubtful = np.flatnonzero(self.doubt[near] >= self.doubt[place] / 4)
            place = near.start + int(doubtful[len(doubtful) // 2])
        size, n_rows = int(self.members[place]), len(self._data)
        # Whatever is infinite for a larger child is so for this one, but not the other way.
        self._optima[size] = start = self._optima[larger]
        self._fitted.insert(at, size)
        try:
            optimum = self.node.refit(
                slice(size) if self._forward else slice(n_rows - size, None), start
            )
        except HopelessError as error:
            n_spared = 0 if error.culprits is None else int(error.culprits[self._inward].argmax())
            self.settle(self._between(n_spared, size + 1), math.inf)
        except FitError:
            self.settle(place, math.inf)
        else:
            self.settle(place, optimum.loss)
            self._optima[size] = optimum
            self._expand(size, max(smaller, size // _REACH), min(larger, size * _REACH))

    def _between(self, smaller: int, larger: int) -> slice:
        """Return the places of the children whose sizes lie strictly between two others."""
        first, stop = np.searchsorted(self.members[self._inward], (smaller + 1, larger)).tolist()
        n_open = len(self.members)
        return slice(first, stop) if self._forward else slice(n_open - stop, n_open - first)

    def _slacks(self, fitted: int, places: slice) -> Floats | float:
        """Return the slack for children expanded at the optimum of the one with `fitted` rows."""
        optimum, first = self._optima[fitted], max(fitted - _NEAR, 0)
        if optimum.slack_shares is None:
            return optimum.slack
        removed = optimum.slack_shares(self._data.take(np.arange(first, fitted)[::-1]))
        added = optimum.slack_shares(self._data.take(slice(fitted, fitted + _NEAR)))
        shares = np.fmin(np.concatenate([[1.0], removed[::-1], [0.0], added, [1.0]]), 1.0)
        return optimum.slack * shares.take(self.members[places] - first + 1, mode="clip")

    def _expand(self, fitted: int, smaller: int, larger: int) -> None:
        node, optimum, places = self.node, self._optima[fitted], self._between(smaller, larger)
        if (self.doubt[places] >= 0).any():
            sizes = self.members[places][self._inward]
            found, first = np.empty((3, len(sizes))), int(sizes[0]) - 1
            first *= first > 2000  # a short head is not worth a pass of its own
            sums = node.sums(self._data, np.array([0, first]), optimum)[0]
            parts = list(chunks(first, int(sizes[-1])))
            stream = thread_imap(partial(node.terms, self._data, optimum), parts)
            for rows, terms in zip(parts, stream, strict=True):
                ends = slice(*np.searchsorted(sizes, (rows.start + 1, rows.stop + 1)))
                found[:, ends] = node.screen.running(
                    sums, rows.start, terms, sizes[ends] - rows.start
                )
            self.tighten(places, found[:, self._inward], self._slacks(fitted, places))
        if node.model.guarantee.nonnegative:
            finite = np.where(self.lower < np.inf, self.lower, 0.0)[self._inward]
            rising = np.maximum.accumulate(finite)[self._inward]
            np.maximum(self.lower, rising, out=self.lower, where=self.doubt >= 0)


class Groupings:
    """Chooses among groupings of levels. The node's rows are sorted by level, and each has some.

    A local search asks again and again about groups that differ in a level or two. So the losses
    of all refits are kept, and the latest expansions, which bound the next groups well.
    """

    def __init__(self, node: Node, counts: Ints) -> None:
        self.node, self.counts, self._edges = node, counts, np.append(0, counts.cumsum())
        self.masses = np.add.reduceat(node.masses, self._edges[:-1])
        self.losses: dict[bytes, float] = {}
        self.latest = deque[tuple[Optimum, Floats]](maxlen=_EXPANSIONS_KEPT)
        self.unexpanded: dict[str, Optimum] = {}  # the last refit of each side
        with np.errstate(all="ignore"):
            self.at_node = node.optimum, self.level_sums(node.optimum)

    def level_sums(self, optimum: Optimum) -> Floats:
        """Return the screen's sums for each level."""
        return self.node.sums(self.node.data, self._edges, optimum)

    def __call__(self, candidates: Bools) -> Choice:
        with np.errstate(all="ignore"):
            left, right = _Groups(self, candidates, "left"), _Groups(self, ~candidates, "right")
            left.other, right.other = right, left
            return _choose(self.node, left, right)

    def estimates(self, candidates: Bools) -> Floats:
        """Return rough objectives with no refit. They are best near the last grouping chosen."""
        with np.errstate(all="ignore"):
            for side in list(self.unexpanded):
                self.expand_last(side)
            left, right = _Groups(self, candidates, "left"), _Groups(self, ~candidates, "right")
            objective = self.node.model.objective
            return objective(left.estimate, left.masses) + objective(right.estimate, right.masses)

    def expand_last(self, side: str) -> tuple[Optimum, Floats]:
        """Sum the levels at a side's last refit. That takes a pass, so it waits until needed."""
        optimum = self.unexpanded.pop(side)
        self.latest.append((optimum, self.level_sums(optimum)))
        return self.latest[-1]


class _Groups(_Children):
    """The children that hold some levels."""

    other: "_Groups"  # a group on one side may be much like one on the other

    def __init__(self, levels: Groupings, groups: Bools, side: str) -> None:
        super().__init__(levels.node, groups, groups.astype(np.float64) @ levels.masses)
        self._levels, self._side = levels, side
        self._starts: list[Optimum] = []  # those expanded, and for each candidate the nearest
        self._nearest = np.zeros(len(groups), dtype=np.intp)
        for expansion in (levels.at_node, *levels.latest):
            self.expand(*expansion)

    def refine(self, place: int, *, exactly: bool) -> None:
        levels, key = self._levels, self.members[place].tobytes()
        if self._side in levels.unexpanded and len(self.members) > 2:
            expansion = levels.expand_last(self._side)
            self.expand(*expansion)
            self.other.expand(*expansion)
            return
        if key not in levels.losses:
            rows = np.repeat(self.members[place], levels.counts)
            try:
                optimum = self.node.refit(rows, self._starts[self._nearest[self.alive[place]]])
            except FitError:
                levels.losses[key] = math.inf
            else:
                levels.losses[key] = optimum.loss
                levels.unexpanded[self._side] = optimum
        self.settle(place, levels.losses[key])

    def expand(self, optimum: Optimum, level_sums: Floats) -> None:
        """Tighten every group from the sums of each level at one optimum."""
        invalid, before = ~np.isfinite(level_sums.sum(axis=1)), self.doubt.copy()
        level_sums = np.where(invalid[:, np.newaxis], 0.0, level_sums)
        places = np.flatnonzero((self.doubt >= 0) & ~self.members[:, invalid].any(axis=1))
        for batch in np.array_split(places, 1 + len(places) * level_sums.shape[1] // _BATCH_FLOATS):
            sums = self.members[batch].astype(np.float64) @ level_sums
            self.tighten(batch, self.node.screen.each(sums), optimum.slack)
        self._nearest[self.alive[self.doubt < before]] = len(self._starts)
        self._starts.append(optimum)
