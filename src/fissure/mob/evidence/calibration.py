"""Confirm a significant test where its asymptotic null distribution may not hold.

That distribution takes every group's sum of scores to be normal, with a covariance in proportion to
the group's size. A permutation test drops the first assumption, and a wild bootstrap the second. A
long-run variance allows for time. A test's p-value is the largest that it gets. Each resampling is
skipped if a bound, or Edgeworth's expansion, makes it needless.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from fissure.distributions.edgeworth import log_tail_ratio
from fissure.distributions.permutation import Draw, permutation_test
from fissure.inference.blocks import matrix_power
from fissure.inference.clipping import is_borne_out
from fissure.inference.intervals import skew_corrected
from fissure.inference.serial import serial_inflation
from fissure.mob.covariance import per_root_case
from fissure.mob.evidence import resampling
from fissure.mob.evidence.clusters import ClusterScores
from fissure.mob.evidence.instability import InstabilityTest
from fissure.mob.evidence.resampling import Sampler
from fissure.mob.evidence.statistics import BETWEEN_LEVELS, Cells, cell_statistics
from fissure.mob.rows import NodeRows
from fissure.mob.scores import whitener_of
from fissure.runtime.arrays import Floats, Ints

_LOG_P_OF_UNEVEN_SPREAD = math.log(0.05)
_LOG_SMALL_CORRECTION = math.log(2)  # up to which Edgeworth's expansion replaces permutations
_LOG_CLEAR = 3.0  # a log p-value this far below the level need go no further
_MOST_THIRD_MOMENTS = 24  # the length of a score; there are its cube
_CLEAR_SKEWNESS = 1.645  # standard errors, for a one-sided test at 5%
_MARGIN = 1.15  # for cuts that are less correlated than the large-sample distribution takes them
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
    clustered: ClusterScores | None
    log_level: float  # that this test's own p-value must reach
    min_child_size: int
    is_clipped: bool  # whether the scores are those of a clipped response
    light: Floats | None  # then the `light_scores`, standardised in the same way
    n_variables: int
    spread_may_vary: bool  # whether the scores' variance can change while the tested part does not
    proportions: Callable[[Callable[[Floats], Floats]], Floats | None]  # `information_proportions`
    masses: Floats | None  # each row's share of the information, if that is known
    times: tuple[Ints | None, bool]  # the rows' ranks in time, and whether the test is along them
    seed: tuple[int, ...]
    n_threads: int

    def p_value(self) -> PValue:
        """Return the large-sample p-value, or a larger one that resampling gives."""
        p_value = PValue(self.test.log_p)
        checks = [self._by_clipping_bias, self._in_time, self._by_permutation, self._by_bootstrap]
        if self.rows.clusters is not None:
            checks = [self._by_clipping_bias, self._by_signs, self._by_permuting_clusters]
        for check in checks:
            if p_value.log_p <= self.log_level:
                p_value = max(p_value, check())
        return p_value

    @property
    def _is_ordered(self) -> bool:
        return self.test.form != BETWEEN_LEVELS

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

    @cached_property
    def _means(self) -> Floats:
        """Each coarse cell's mean score under the alternative: its own, or its side's of a cut."""
        cells = self._coarse_cells
        sums = cells.sums(self.scores)
        sums -= np.outer(cells.sizes / cells.sizes.sum(), sums.sum(axis=0))
        if not self._is_ordered:
            return sums / cells.sizes[:, np.newaxis]
        left, before = sums.cumsum(axis=0)[:-1], cells.sizes.cumsum()[:-1]
        after = cells.sizes.sum() - before
        cut = (np.square(left).sum(axis=1) / (before * after)).argmax()
        sides = np.where(np.arange(len(sums)) <= cut, before[cut], -after[cut])
        return left[cut] / sides[:, np.newaxis]

    def _influences(self) -> Floats:
        """Return what each row's departure from `_means` adds to the contrast along them."""
        means = np.vstack([self._means, 0 * self._means[0]]).take(self._coarse_cells.of_row, axis=0)
        residuals = self.scores - self.rows.data.cases[:, np.newaxis] * means
        return np.einsum("ij,ij->i", residuals, means)

    def _in_time(self) -> PValue:
        """Scale the statistic by the long-run variance of the contrast that gave it."""
        times, is_along = self.times
        if times is None:
            return PValue(self.test.log_p)
        if is_along := is_along and self._is_ordered:
            values = self.scores @ self._means[0] * (self._coarse_cells.of_row < len(self._means))
        else:
            values = self._influences()
        inflation = serial_inflation(values, times, self.rows.frequencies, shifts=is_along)
        statistic = inflation.corrected(self.test.statistic)
        return PValue(self.test.log_tail(statistic, self.scores.shape[1]))

    def _skewness_factor(self) -> float:
        """Return what Hall's correction divides the statistic by, where groups have own variances.

        A group that happens to lack its long tail looks both different and precise.
        """
        cases = self.rows.data.cases
        each = self._influences() / cases
        error = math.sqrt(np.sum(cases * each**2)) + 1e-100
        t = float(self._coarse_cells.sizes @ np.square(self._means).sum(axis=1)) / error
        corrected = skew_corrected(t, float(np.sum(cases * (each / error) ** 3)))
        return (t / max(corrected, 1e-100)) ** 2

    def _by_permutation(self) -> PValue:
        test, (scores, frequencies) = self.test, self._cases
        squares, k = np.einsum("ij,ij->i", scores, scores), scores.shape[1]
        # Bernstein's inequality divides a normal exponent by this much, given the largest term.
        largest = math.sqrt(squares.max() * self.rows.size / test.smallest_size)
        if self._is_significant_over(self._inflation + largest * math.sqrt(test.statistic) / 3):
            return PValue(test.log_p)
        sizes, ordered = self._coarse_cells.sizes, self._is_ordered
        if k <= _MOST_THIRD_MOMENTS:
            # The expansion fails far in the tail, so a large statistic is judged by a smaller one.
            excess = max(self.log_level - _LOG_CLEAR - test.log_p, 0.0)
            statistic = max(test.statistic / self._inflation - 2 * excess, 0.0)
            standard = scores @ matrix_power(self._covariance, -0.5)
            log_ratio = log_tail_ratio(statistic, standard, frequencies, sizes, ordered=ordered)
            log_p = test.log_tail(statistic, k) + max(log_ratio, 0.0)
            if log_p <= self.log_level:
                return PValue(test.log_p)
            if log_ratio <= _LOG_SMALL_CORRECTION and self._inflation < 1 + 1e-6:
                return PValue(min(log_p, 0.0))
        sampler = resampling.permutations(scores, frequencies, sizes, ordered=ordered)
        return self._resample(sampler, 0)

    def _by_bootstrap(self) -> PValue:
        # No group can have more variance than the whole node.
        if self._is_significant_over(self._inflation * self.rows.size / self.test.smallest_size):
            return PValue(self.test.log_p)
        design_changes = any(map(self._changes, self._design()))
        if not (design_changes or self._spread_changes):
            return PValue(self.test.log_p)
        terms, cells = per_root_case(self.scores, self.rows), self._coarse_cells
        proportions: Floats | Literal["covariance"] | None = "covariance"
        if self.masses is not None:
            proportions = cells.proportions(self.masses, terms.shape[1])
        elif self.spread_may_vary:
            proportions = self.proportions(cells.sums) if design_changes else None
        ordered = self._is_ordered
        sampler, most_variance = resampling.normal_multipliers(terms, cells, proportions, ordered)
        # The draws are normal, so the largest variance decides their tail.
        divisor = self._skewness_factor() if self._spread_changes else 1.0
        if self._is_significant_over(_MARGIN * max(divisor * most_variance * self.rows.size, 1.0)):
            return PValue(self.test.log_p)
        return self._resample(sampler, 1, divisor)

    def _by_signs(self) -> PValue:
        assert self.rows.clusters is not None
        if (signs := self.test.signs) is not None:
            if signs.log_bound() <= self.log_level:
                return PValue(self.test.log_p)
            return self._count(signs.draw, signs.statistic, len(signs.terms), 2)
        cells = self._coarse_cells
        sampler, most_variance = resampling.cluster_signs(self.scores, self.rows.clusters, cells)
        if self._is_significant_over(
            max(most_variance * self.rows.size / self.test.smallest_size, 1.0)
        ):
            return PValue(self.test.log_p)
        return self._resample(sampler, 2)

    def _by_permuting_clusters(self) -> PValue:
        assert self.rows.clusters is not None
        assert self.clustered is not None
        has_own_variances, clustered = self.test.signs is not None, self.clustered
        draws = resampling.cluster_permutations(
            clustered.values @ clustered.transform if has_own_variances else self.scores,
            self.rows.clusters,
            self._coarse_cells,
            ordered=self._is_ordered,
            studentised=has_own_variances,
        )
        return PValue(self.test.log_p) if draws is None else self._count(*draws, 3)

    @cached_property
    def _lengths(self) -> Floats:
        """Each case's ‖s‖, which shows a change in spread better than its square (Levene, 1960)."""
        return np.sqrt(np.einsum("ij,ij->i", self.scores, self.scores)) / self.rows.data.cases

    @cached_property
    def _lengths_change(self) -> bool:
        return self._changes(self._lengths[:, np.newaxis])

    @property
    def _spread_changes(self) -> bool:
        return self.spread_may_vary and self._lengths_change

    def _by_clipping_bias(self) -> PValue:
        """Give 1 to a change that clipping alone can make.

        It takes more off the long tail of a wider group, whose mean so moves away from that tail.
        """
        if not self.is_clipped:
            return PValue(self.test.log_p)
        cases, cells, means = self.rows.data.cases, self._coarse_cells, self._means
        if self.light is not None:
            covariance = (self.light.T / cases) @ self.light / self.rows.size
            error = math.sqrt(cells.sizes @ np.sum(means @ covariance * means, axis=1))
            clipped = float(np.vdot(cells.sums(self.scores), means))
            light = float(np.vdot(cells.sums(self.light), means))
            if not is_borne_out(clipped, light, error, self.n_variables, skewed=True):
                return PValue(0.0)
        elif not self._lengths_change:
            return PValue(self.test.log_p)  # mild skewness needs a clear change in spread
        excess = self._lengths - np.average(self._lengths, weights=cases)
        wider = cells.sums((cases * excess)[:, np.newaxis])[:, 0] @ means
        skews = self.scores @ wider * excess  # along the wider cells' departure
        is_opposed = skews.sum() < -_CLEAR_SKEWNESS * math.sqrt(np.square(skews) @ (1 / cases))
        return PValue(0.0 if is_opposed else self.test.log_p)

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
        return self._cells.coarse() if self._is_ordered else self._cells

    def _statistic(self, scores: Floats, cells: Cells, floor: float) -> float:
        shares, table = cells.sizes / self.rows.size, cells.sums(scores)[np.newaxis]
        return float(cell_statistics(table, shares, self.test.form, floor)[0])

    def _resample(self, sampler: Sampler, stream: int, divisor: float = 1.0) -> PValue:
        shares, form = self._coarse_cells.sizes / self.rows.size, self.test.form
        # A level too small to be a child counts for less, or one outlier in it would hide the rest.
        floor = self.min_child_size / self.rows.size
        floor *= 1 - floor
        return self._count(
            lambda source, size: cell_statistics(sampler.draw(source, size), shares, form, floor),
            self._statistic(self.scores, self._coarse_cells, floor) / divisor,
            sampler.cost,
            stream,
        )

    def _count(self, draw: Draw, observed: float, cost: int, stream: int) -> PValue:
        outcome = permutation_test(
            draw,
            observed,
            alpha=math.exp(self.log_level),
            seed=(*self.seed, stream),
            log_p_beyond=self.test.log_p,
            batch_size=min(max(_FLOATS_IN_A_BATCH // cost, 1), 250),
            n_threads=self.n_threads,
        )
        return PValue(outcome.log_p, outcome.counted)
