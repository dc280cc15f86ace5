"""Confirm a significant test where its large-sample law may not hold.

The law takes every group's sum of scores to be normal, with a covariance in proportion to the
group's size. Permuting the scores drops the first assumption, and a wild bootstrap the second. A
test's p-value is the largest that it gets. Each check is skipped if a bound settles it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fissure.distributions.permutation import permutation_test
from fissure.mob import resampling
from fissure.mob.covariance import per_root_case
from fissure.mob.instability import Cells, Instability
from fissure.mob.resampling import Sampler
from fissure.mob.rows import NodeRows
from fissure.mob.scores import whitener_of
from fissure.mob.statistics import BETWEEN_LEVELS, cell_statistics
from fissure.runtime.arrays import Floats

# From this many cases for each unit of kurtosis, Edgeworth's terms change a tail area of 1% by
# under a tenth.
_NORMAL_FROM = 200
_LOG_P_OF_UNEVEN_SPREAD = math.log(0.05)
_MOST_ORDERED_CELLS = 48
_TRIAL_RUN = 7  # times shorter than the full run of draws
_FLOATS_IN_A_BATCH = 2**17


class Verdict(NamedTuple):
    """The p-value that decides a test."""

    log_p: float
    resampled: bool = False


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """The checks of one significant test."""

    test: Instability
    rows: NodeRows
    scores: Floats
    log_level: float  # that this test's own p-value must reach
    min_child_size: int
    spread_may_vary: bool  # whether the scores' variance can change while the tested part does not
    proportions: Callable[[Cells], Floats | None]  # see `information_proportions`
    seed: tuple[int, ...]
    n_threads: int

    def verdict(self) -> Verdict:
        """Return the large-sample p-value, or a larger one that resampling gives."""
        verdict = Verdict(self.test.log_p)
        if self.rows.clusters is not None:
            return max(verdict, self._by_clusters())
        verdict = max(verdict, self._by_permutation())
        return max(verdict, self._by_bootstrap()) if verdict.log_p <= self.log_level else verdict

    @cached_property
    def _cells(self) -> Cells:
        return self.test.cells()

    @cached_property
    def _cases(self) -> tuple[Floats, Floats | None]:
        """The centred scores of one case of each row that the test uses, and the rows' masses."""
        scores, masses = self.scores, self.rows.masses
        if masses is not None:
            scores = scores / masses[:, np.newaxis]
        if self.test.complete:
            return scores, masses
        used = self._cells.of_row < len(self._cells.sizes)
        scores, masses = scores[used], None if masses is None else masses[used]
        return scores - np.average(scores, axis=0, weights=masses), masses

    @cached_property
    def _covariance(self) -> Floats:
        """The covariance of one case's scores."""
        scores, masses = self._cases
        if masses is None:
            return scores.T @ scores / len(scores)
        return (scores.T * masses) @ scores / masses.sum()

    @cached_property
    def _inflation(self) -> float:
        """The scores' largest variance in any direction, over what the law takes it to be."""
        return max(float(np.linalg.eigvalsh(self._covariance)[-1]) * self.rows.size, 1.0)

    def _survives(self, divisor: float) -> bool:
        """Whether the test is still significant with a smaller statistic."""
        return self.test.law(self.test.statistic / divisor, self.scores.shape[1]) <= self.log_level

    def _by_permutation(self) -> Verdict:
        scores, masses = self._cases
        squares = np.einsum("ij,ij->i", scores, scores)
        # Bernstein's inequality divides a normal exponent by this much, given the largest term.
        largest = math.sqrt(squares.max() * self.rows.size / self.test.smallest_size)
        if self._survives(self._inflation + largest * math.sqrt(self.test.statistic) / 3):
            return Verdict(self.test.log_p)
        is_normal = self.test.smallest_size >= _NORMAL_FROM * resampling.kurtosis(squares, masses)
        if is_normal and self._survives(self._inflation):
            return Verdict(self.test.log_p)
        sizes, ordered = self._coarse_cells.sizes, self.test.form != BETWEEN_LEVELS
        return self._resample(resampling.permutations(scores, masses, sizes, ordered=ordered), 0)

    def _by_bootstrap(self) -> Verdict:
        # No group can have more variance than the whole node.
        if self._survives(self._inflation * self.rows.size / self.test.smallest_size):
            return Verdict(self.test.log_p)
        design_changes = any(map(self._changes, self._design()))
        spread_changes = self.spread_may_vary and self._changes(self._squared_lengths())
        if not (design_changes or spread_changes):
            return Verdict(self.test.log_p)
        terms, cells = per_root_case(self.scores, self.rows), self._coarse_cells
        if self.spread_may_vary:
            proportions = self.proportions(cells) if design_changes else None
            return self._resample(resampling.normal_multipliers(terms, cells, proportions), 1)
        return self._resample(resampling.normal_multipliers(terms, cells, "covariance"), 1)

    def _by_clusters(self) -> Verdict:
        assert self.rows.clusters is not None
        cells = self._coarse_cells
        sampler, most_variance = resampling.cluster_signs(self.scores, self.rows.clusters, cells)
        if self._survives(max(most_variance * self.rows.size / self.test.smallest_size, 1.0)):
            return Verdict(self.test.log_p)
        return self._resample(sampler, 2)

    def _squared_lengths(self) -> Floats:
        squares = np.einsum("ij,ij->i", self.scores, self.scores)
        return (squares if self.rows.masses is None else squares / self.rows.masses**2)[:, None]

    def _design(self) -> Iterator[Floats]:
        """Yield the regressors with their leverage, offset and weights, then what is unanswered."""
        data = self.rows.data
        X = data.X if data.X_precision is None else np.hstack([data.X, data.X_precision])
        whitened = X @ whitener_of(X * np.sqrt(data.weights)[:, np.newaxis])
        columns = [whitened, np.einsum("ij,ij->i", whitened, whitened), data.offset]
        yield np.column_stack(columns if data.weights_are_counts else [*columns, data.weights])
        if (unanswered := np.isnan(data.y)).any():
            yield unanswered.astype(np.float64)

    def _changes(self, columns: Floats) -> bool:
        """Whether the means of some columns change along the variable, by the same test."""
        values = np.column_stack([np.ones(len(columns)), columns])
        if self.rows.masses is not None:
            values *= self.rows.masses[:, np.newaxis]
        values = values @ whitener_of(per_root_case(values, self.rows))[:, 1:]
        if not values.shape[1]:
            return False
        statistic = self._statistic(values, self._cells, 0.0)
        return self.test.law(statistic, values.shape[1]) < _LOG_P_OF_UNEVEN_SPREAD

    @cached_property
    def _coarse_cells(self) -> Cells:
        """Return the cells, with neighbours along an order merged until there are few."""
        of_row, sizes = self._cells
        if self.test.form == BETWEEN_LEVELS or len(sizes) <= _MOST_ORDERED_CELLS:
            return self._cells
        starts = np.linspace(1, len(sizes) - 1, _MOST_ORDERED_CELLS - 1).astype(np.int64)
        merged = starts.searchsorted(np.arange(len(sizes)), side="right")
        merged_sizes = np.bincount(merged, sizes).astype(np.float64)
        return Cells(np.append(merged, len(merged_sizes)).astype(np.int32)[of_row], merged_sizes)

    def _statistic(self, scores: Floats, cells: Cells, floor: float) -> float:
        shares, table = cells.sizes / self.rows.size, cells.sums(scores)[np.newaxis]
        return float(cell_statistics(table, shares, self.test.form, floor)[0])

    def _resample(self, sampler: Sampler, stream: int) -> Verdict:
        """Make a short run of draws, and the full one if that leaves the decision open."""
        shares, form = self._coarse_cells.sizes / self.rows.size, self.test.form
        # A level too small to be a child counts for less, or one outlier in it would hide the rest.
        floor = self.min_child_size / self.rows.size
        floor *= 1 - floor
        run = partial(
            permutation_test,
            lambda source, size: cell_statistics(sampler.draw(source, size), shares, form, floor),
            self._statistic(self.scores, self._coarse_cells, floor),
            seed=(*self.seed, stream),
            log_p_beyond=self.test.log_p,
            batch_size=min(max(_FLOATS_IN_A_BATCH // sampler.cost, 1), 250),
            n_threads=self.n_threads,
        )
        level = math.exp(self.log_level)
        outcome = run(alpha=_TRIAL_RUN * level)
        if outcome.counted and outcome.log_p < math.log(_TRIAL_RUN * level):
            outcome = run(alpha=level)
        return Verdict(outcome.log_p, outcome.counted)
