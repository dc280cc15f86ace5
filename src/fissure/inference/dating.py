"""Choose the number of cuts of an order by tests, one more at a time (Bai and Perron, 1998)."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fissure.errors import FitError
from fissure.inference.blocks import Blocks, blocks_of, cumulated, matrix_power, spaced
from fissure.inference.fluctuation import Fluctuation, fluctuation_test
from fissure.inference.segmentation import MOST_BLOCKS, Partitions, gains, refined, residual_sums
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.runtime.arrays import Ints

_MOST_CELLS = 400  # of the dynamic programme, whose cuts are then refined


@dataclass(frozen=True, kw_only=True, eq=False)
class Series:
    """Some rows in order, with their fit. A segment is a start and a stop, counted in rows."""

    model: NodeModel
    data: ModelData
    fit: Fit
    edges: Ints  # where the rows may be cut, and both ends
    clusters: Ints | None
    is_serial: bool  # whether the rows between two edges are one observation of a time series
    least: float  # cases in a segment
    tests: Sequence[str]
    seed: Sequence[int]
    _fits: dict[tuple[int, int], tuple[Fit, Blocks | None]] = field(default_factory=dict)
    _tests: dict[tuple[int, int], Fluctuation | None] = field(default_factory=dict)

    def edges_in(self, start: int, stop: int) -> Ints:
        """Return a segment's own edges."""
        return (
            self.edges[self.edges.searchsorted(start) : self.edges.searchsorted(stop) + 1] - start
        )

    def clusters_in(self, start: int, stop: int) -> Ints | None:
        """Return a segment's clusters, numbered from 0."""
        if self.clusters is None:
            return None
        return np.unique(self.clusters[start:stop], return_inverse=True)[1]

    def fitted(self, start: int, stop: int) -> tuple[Fit, Blocks | None]:
        """Return a segment's fit and blocks."""
        if (start, stop) not in self._fits:
            data, edges = self.data.take(slice(start, stop)), self.edges_in(start, stop)
            fit = self.fit if len(data) == len(self.data) else self.model.fit(data, self.fit)
            edges = edges[spaced(np.diff(edges).astype(np.float64), MOST_BLOCKS)]
            self._fits[start, stop] = fit, blocks_of(self.model, data, fit, edges)
        return self._fits[start, stop]

    def test(self, start: int, stop: int) -> Fluctuation | None:
        """Return a segment's tests, if it can be tested."""
        if (start, stop) not in self._tests:
            blocks, clusters = self.fitted(start, stop)[1], self.clusters_in(start, stop)
            seed, found = (*self.seed, start, stop), None
            if blocks is not None:
                found = fluctuation_test(
                    blocks,
                    self.tests,
                    self.least,
                    seed,
                    is_serial=self.is_serial,
                    clusters=clusters,
                )
            self._tests[start, stop] = found
        return self._tests[start, stop]

    def cuts(
        self, log_alpha: float, most: int, start_from: dict[int, float] | None = None
    ) -> dict[int, float]:
        """Return the cuts, each with the adjusted log p-value of the test that admitted it.

        While some segment fails its tests at its share of the level, all the cuts are placed again
        with one more. An episode has two ends, so two are added where the second gains more.
        """
        found, blocks = start_from or {}, self.fitted(0, len(self.data))[1]
        partitions = None
        while blocks is not None and (m := len(found)) < most:
            before, log_p, is_episode = cumulated(blocks.cases), 0.0, False
            for start, stop in itertools.pairwise([0, *found, len(self.data)]):
                share = (before[stop] - before[start]) / before[-1]
                if (test := self.test(start, stop)) and test.log_p - math.log(share) < log_p:
                    log_p = test.log_p - math.log(share)
                    is_episode = test.names[test.log_p_values.argmin()] == "mosum"
            if log_p > log_alpha:
                break
            partitions = partitions or Partitions(blocks, self.least, _MOST_CELLS)
            now, one, two = map(partitions.gain, range(m, m + 3))
            if one == -math.inf:
                break
            m += 2 if is_episode and two - one > one - now and m + 2 <= most else 1
            cuts = blocks.edges[partitions.edges(m)[1:-1]].tolist()
            try:
                cuts = refined(self.model, self.data, self.fit, self.edges, cuts, self.least)
                for segment in itertools.pairwise([0, *cuts, len(self.data)]):
                    self.fitted(*segment)
            except FitError:
                if not found:
                    raise
                break
            found = _inherited(found, cuts, log_p)
        return found

    def drift_fits_better(self, cuts: Sequence[int]) -> bool:
        """Whether coefficients that are linear in rank fit better than the steps.

        Each step after the first pays Zhang and Siegmund's (2007) cost.
        """
        ends, n = np.array([0, *cuts, len(self.data)]), len(self.data)
        edges = np.union1d(self.edges[spaced(np.diff(self.edges) * 1.0, MOST_BLOCKS)], ends)
        blocks, test = blocks_of(self.model, self.data, self.fit, edges), self.test(0, n)
        if blocks is None or test is None or not cuts:
            return False
        t = (blocks.sizes.cumsum() - blocks.sizes / 2) / blocks.sizes.sum()
        segments = edges.searchsorted(ends)
        steps = gains(blocks, segments[:-1], segments[1:]).sum()
        first, second = (np.tensordot(t**power, blocks.information, 1) for power in (1, 2))
        slope, k = t @ blocks.sums, len(first)
        drift = slope @ matrix_power(second - first @ first, -1.0) @ slope
        noise = np.square(residual_sums(blocks, segments)).sum() / k
        return bool(drift > steps - (len(cuts) - 1) * (k + 2) * math.log(len(t)) * noise)


def _inherited(old: dict[int, float], cuts: list[int], log_p: float) -> dict[int, float]:
    """Let each old cut pass its p-value to the nearest new one. The others get `log_p`."""
    found, taken = dict.fromkeys(cuts, log_p), set[int]()
    for was, now in sorted(itertools.product(old, cuts), key=lambda pair: abs(pair[0] - pair[1])):
        if not {-was, now} & taken:
            found[now], taken = old[was], taken | {-was, now}
    return found
