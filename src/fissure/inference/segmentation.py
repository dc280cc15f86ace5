"""The best cuts of an order (Bai and Perron, 2003), and an interval for each (Hansen, 2000)."""

import itertools
import math

import numpy as np

from fissure.errors import FitError
from fissure.inference.blocks import Blocks, blocks_of, cumulated, matrix_power, spaced
from fissure.inference.dependence import FEWEST_TIMES
from fissure.inference.serial import serial_inflation
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.kernel import kernel

MOST_BLOCKS = 2000


class Partitions:
    """The best way to cut some blocks into each number of segments, by dynamic programming."""

    def __init__(self, blocks: Blocks, least: float, most_cells: int) -> None:
        sizes = blocks.sizes
        self._edges = edges = spaced(sizes, most_cells)
        before = cumulated(sizes)[edges]
        starts, stops = np.nonzero(before - before[:, np.newaxis] >= least * (1 - 1e-12))
        self._gains = np.full((len(edges),) * 2, -np.inf)
        self._gains[starts, stops] = gains(blocks, edges[starts], edges[stops])
        self._best, self._last_cut = [self._gains[0]], list[Ints]()

    def gain(self, n_cuts: int) -> float:
        """Return the most that so many cuts gain, or minus infinity if they do not fit."""
        while len(self._best) <= n_cuts:
            totals = self._best[-1][:, np.newaxis] + self._gains
            self._last_cut.append(totals.argmax(axis=0))
            self._best.append(totals.max(axis=0))
        return float(self._best[n_cuts][-1])

    def edges(self, n_cuts: int) -> Ints:
        """Return the best segments' edges, counted in blocks."""
        self.gain(n_cuts)
        found = [len(self._edges) - 1]
        for last_cut in reversed(self._last_cut[:n_cuts]):
            found.append(int(last_cut[found[-1]]))
        return self._edges[[0, *reversed(found)]]


def gains(blocks: Blocks, starts: Ints, stops: Ints) -> Floats:
    """Return S′H⁻¹S for the blocks from each start up to its stop."""
    ranges = np.column_stack([starts, stops]).astype(np.int64)
    return _gains(cumulated(blocks.sums), cumulated(blocks.information), ranges)


@kernel
def _gains(sums: Floats, information: Floats, ranges: Ints) -> Floats:
    """Eliminate on differences of running sums. A direction without information gains nothing."""
    k = sums.shape[1]
    found, S, H = np.zeros(len(ranges)), np.empty(k), np.empty((k, k))
    for at in range(len(ranges)):
        start, stop = ranges[at, 0], ranges[at, 1]
        for i in range(k):
            S[i] = sums[stop, i] - sums[start, i]
            for j in range(i + 1):
                H[i, j] = information[stop, i, j] - information[start, i, j]
        for j in range(k):
            if H[j, j] > 1e-10:  # the whole has 1, and its rounding error is far below this
                found[at] += S[j] * S[j] / H[j, j]
                for i in range(j + 1, k):
                    factor = H[i, j] / H[j, j]
                    S[i] -= factor * S[j]
                    for m in range(j + 1, i + 1):
                        H[i, m] -= factor * H[m, j]
    return found


def shifts_of(blocks: Blocks, edges: Ints) -> Floats:
    """Return H⁻¹S for the segments between some block edges."""
    sums, information = (np.add.reduceat(a, edges[:-1]) for a in (blocks.sums, blocks.information))
    return np.einsum("sij,sj->si", matrix_power(information, -1.0), sums)


def residual_sums(blocks: Blocks, edges: Ints) -> Floats:
    """Return the blocks' sums of scores once each segment has its own coefficients."""
    shifts = np.repeat(shifts_of(blocks, edges), np.diff(edges), axis=0)
    return blocks.sums - np.einsum("bij,bj->bi", blocks.information, shifts)


def refined(
    model: NodeModel, data: ModelData, fit: Fit, edges: Ints, cuts: list[int], least: float
) -> list[int]:
    """Move each cut to the model's own best between its neighbours, until none moves.

    The rows are in order, and may be cut at `edges`. Raises `FitError` if some cannot be fitted.
    """
    ends, searched = [0, *cuts, len(data)], set()
    before = cumulated(data.cases)
    for _, at in itertools.product(range(len(cuts)), range(1, len(ends) - 1)):
        start, stop = ends[at - 1], ends[at + 1]
        if (start, ends[at], stop) in searched:
            continue
        sides = np.minimum(before[edges] - before[start], before[stop] - before[edges])
        own, places = data.take(slice(start, stop)), edges[sides >= least * (1 - 1e-12)] - start
        whole = fit if len(cuts) == 1 else model.fit(own, fit)
        index = model.best_cut(own, whole, np.arange(len(own), dtype=np.int32), places).index
        if index is None:
            raise FitError(f"The {model.title} model cannot be fitted on both sides of any cut.")
        ends[at] = start + int(places[index])
        searched.add((start, ends[at], stop))
    return ends[1:-1]


def cut_interval(
    model: NodeModel,
    data: ModelData,
    edges: Ints,
    cut: int,
    level: float,
    *,
    is_serial: bool,
    clusters: Ints | None = None,
) -> tuple[int, int]:
    """Return the first and last of the `edges` whose likelihood ratio to the best cut is small.

    The bound is −2 log(1 − √level), which is 7.35 at 95%. The ratio is divided by the variance of
    the scores in the direction of the change, over their information, on the side of the cut where
    that is larger. Far from the cut, only some edges are tried, and the interval errs outwards.
    """
    at, most = int(edges.searchsorted(cut)), MOST_BLOCKS // 2
    near = edges[max(at - most // 2, 0) : at + most // 2]
    tried = np.union1d(edges[spaced(np.diff(edges).astype(np.float64), most)], near)
    if (blocks := blocks_of(model, data, model.fit(data), tried)) is None:
        return int(edges[1]), int(edges[-2])
    at, n = int(tried.searchsorted(cut)), len(tried) - 1
    sides, places = np.array([0, at, n]), np.arange(1, n)
    shifts, residuals = shifts_of(blocks, sides), residual_sums(blocks, sides)
    change = shifts[1] - shifts[0]
    expected = (blocks.information @ change @ change).clip(1e-300)
    fitted = np.repeat((blocks.sums - residuals) @ change / blocks.sizes, np.diff(tried))
    terms = blocks.scores @ change - blocks.cases * fitted
    squares = np.square(residuals @ change)
    if not is_serial and n < FEWEST_TIMES:
        squares = np.add.reduceat(np.square(terms) / blocks.cases, tried[:-1])
    scale = max(squares[side].sum() / expected[side].sum() for side in np.s_[:at, at:])
    if is_serial:
        scale *= serial_inflation(residuals @ change / np.sqrt(blocks.sizes), np.arange(n)).factor
    elif clusters is not None:  # the design effect of the contrast between the sides
        terms *= (np.arange(len(data)) < cut) - cut / len(data)
        independent = max(np.square(terms) @ (1 / blocks.cases), 1e-300)
        scale *= max(np.square(np.bincount(clusters, terms)).sum() / independent, 1.0)
    profile = gains(blocks, 0 * places, places) + gains(blocks, places, 0 * places + n)
    bound = -2 * math.log(1 - math.sqrt(level)) * scale
    inside = places[profile >= profile[at - 1] * (1 - 1e-9) - bound]
    first, last = edges.searchsorted(tried[[inside[0] - 1, inside[-1] + 1]])
    return int(edges[first + 1]), int(edges[last - 1])
