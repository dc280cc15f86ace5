"""Confirm a significant test where its asymptotic null distribution may not hold.

That distribution takes every group's sum of scores to be normal, with a covariance in proportion to
the group's size. A permutation test drops the first assumption, and a wild bootstrap the second. A
test's p-value is the largest that it gets. Each check is skipped if a bound makes it needless.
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
from fissure.mob.instability import Cells, InstabilityTest
from fissure.mob.resampling import Sampler
from fissure.mob.rows import NodeRows
from fissure.mob.scores import whitener_of
from fissure.mob.statistics import BETWEEN_LEVELS, cell_statistics
from fissure.runtime.arrays import Floats, Ints

# From this many cases for each unit of kurtosis, Edgeworth's terms change a tail area of 1% by
# under a tenth.
_NORMAL_FROM = 200
_LOG_P_OF_UNEVEN_SPREAD = math.log(0.05)
_MOST_ORDERED_CELLS = 48
_TRIAL_RUN = 7  # times shorter than the full run of draws
_FLOATS_IN_A_BATCH = 2**17


class PValue(NamedTuple):
    """The p-value that decides a test."""

    log_p: float
    resampled: bool = False


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """The checks of one significant test."""

    test: InstabilityTest
    rows: NodeRows
    scores: Floats
    log_level: float  # that this test's own p-value must reach
    min_child_size: int
    spread_may_vary: bool  # whether the scores' variance can change while the tested part does not
    proportions: Callable[[Cells], Floats | None]  # see `information_proportions`
    seed: tuple[int, ...]
    n_threads: int

    def p_value(self) -> PValue:
        """Return the large-sample p-value, or a larger one that resampling gives."""
        p_value = PValue(self.test.log_p)
        if self.rows.clusters is not None:
            return max(p_value, self._by_clusters())
        p_value = max(p_value, self._by_permutation())
        return max(p_value, self._by_bootstrap()) if p_value.log_p <= self.log_level else p_value

    @cached_property
    def _cells(self) -> Cells:
        return self.test.cells()

    @cached_property
    def _cases(self) -> tuple[Floats, Floats | None]:
        """The centred scores of one case of each row in the test, and the rows' frequencies."""
        scores, frequencies = self.scores, self.rows.frequencies
        if frequencies is not None:
            scores = scores / frequencies[:, np.newaxis]
        if self.test.complete:
            return scores, frequencies
        used = self._cells.of_row < len(self._cells.sizes)
        scores, frequencies = scores[used], None if frequencies is None else frequencies[used]
        return scores - np.average(scores, axis=0, weights=frequencies), frequencies

    @cached_property
    def _covariance(self) -> Floats:
        """The covariance of one case's scores."""
        scores, frequencies = self._cases
        if frequencies is None:
            return scores.T @ scores / len(scores)
        return (scores.T * frequencies) @ scores / frequencies.sum()

    @cached_property
    def _inflation(self) -> float:
        """The scores' largest variance in any direction, over its nominal value."""
        return max(float(np.linalg.eigvalsh(self._covariance)[-1]) * self.rows.size, 1.0)

    def _is_significant_over(self, divisor: float) -> bool:
        """Whether the test is still significant with a smaller statistic."""
        return (
            self.test.log_tail(self.test.statistic / divisor, self.scores.shape[1])
            <= self.log_level
        )

    def _by_permutation(self) -> PValue:
        scores, frequencies = self._cases
        squares = np.einsum("ij,ij->i", scores, scores)
        # Bernstein's inequality divides a normal exponent by this much, given the largest term.
        largest = math.sqrt(squares.max() * self.rows.size / self.test.smallest_size)
        if self._is_significant_over(
            self._inflation + largest * math.sqrt(self.test.statistic) / 3
        ):
            return PValue(self.test.log_p)
        is_normal = self.test.smallest_size >= _NORMAL_FROM * resampling.kurtosis(
            squares, frequencies
        )
        if is_normal and self._is_significant_over(self._inflation):
            return PValue(self.test.log_p)
        sizes, ordered = self._coarse_cells.sizes, self.test.form != BETWEEN_LEVELS
        return self._resample(
            resampling.permutations(scores, frequencies, sizes, ordered=ordered), 0
        )

    def _by_bootstrap(self) -> PValue:
        # No group can have more variance than the whole node.
        if self._is_significant_over(self._inflation * self.rows.size / self.test.smallest_size):
            return PValue(self.test.log_p)
        design_changes = any(map(self._changes, self._design()))
        spread_changes = self.spread_may_vary and self._changes(self._squared_lengths())
        if not (design_changes or spread_changes):
            return PValue(self.test.log_p)
        terms, cells = per_root_case(self.scores, self.rows), self._coarse_cells
        if self.spread_may_vary:
            proportions = self.proportions(cells) if design_changes else None
            return self._resample(resampling.normal_multipliers(terms, cells, proportions), 1)
        return self._resample(resampling.normal_multipliers(terms, cells, "covariance"), 1)

    def _by_clusters(self) -> PValue:
        assert self.rows.clusters is not None
        cells = self._coarse_cells
        sampler, most_variance = resampling.cluster_signs(self.scores, self.rows.clusters, cells)
        if self._is_significant_over(
            max(most_variance * self.rows.size / self.test.smallest_size, 1.0)
        ):
            return PValue(self.test.log_p)
        return self._resample(sampler, 2)

    def _squared_lengths(self) -> Floats:
        squares = np.einsum("ij,ij->i", self.scores, self.scores)
        return (squares if self.rows.frequencies is None else squares / self.rows.frequencies**2)[
            :, None
        ]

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
        values = np.ones((len(columns), 1 + columns.shape[1]))
        values[:, 1:] = columns
        if self.rows.frequencies is not None:
            values *= self.rows.frequencies[:, np.newaxis]
        values = values @ whitener_of(per_root_case(values, self.rows))[:, 1:]
        if not values.shape[1]:
            return False
        statistic = self._statistic(values, self._cells, 0.0)
        return self.test.log_tail(statistic, values.shape[1]) < _LOG_P_OF_UNEVEN_SPREAD

    @cached_property
    def _coarse_cells(self) -> Cells:
        """Return the cells, with neighbours along an order merged until there are few."""
        of_row, sizes = self._cells
        if self.test.form == BETWEEN_LEVELS or len(sizes) <= _MOST_ORDERED_CELLS:
            return self._cells
        merged = _merged_cells(len(sizes))
        return Cells(merged.take(of_row), np.bincount(merged[:-1], sizes).astype(np.float64))

    def _statistic(self, scores: Floats, cells: Cells, floor: float) -> float:
        shares, table = cells.sizes / self.rows.size, cells.sums(scores)[np.newaxis]
        return float(cell_statistics(table, shares, self.test.form, floor)[0])

    def _resample(self, sampler: Sampler, stream: int) -> PValue:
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
        return PValue(outcome.log_p, outcome.counted)


def _merged_cells(n_cells: int) -> Ints:
    """Return the coarse cell of each cell, and then of the rows in none. The end cells stay."""
    starts = np.linspace(1, n_cells - 1, _MOST_ORDERED_CELLS - 1).astype(np.int64)
    merged = starts.searchsorted(np.arange(n_cells + 1), side="right").astype(np.int32)
    merged[-1] += 1
    return merged
