"""Test whether a node's coefficients change along a variable (Zeileis and Hornik, 2007)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fissure.distributions.max_lm import log_max_lm_tail
from fissure.distributions.sup_lm import log_sup_lm_tail
from fissure.distributions.tails import log_chi2_tail
from fissure.inference.signs import SignTest
from fissure.mob.evidence.clusters import ClusterScores
from fissure.mob.evidence.statistics import (
    BETWEEN_LEVELS,
    LARGEST_ENTRY,
    LARGEST_LENGTH,
    MOST_COARSE_CELLS,
    Cells,
    Ordering,
    cell_statistics,
    cell_sums,
    has_few_values,
    largest_length,
    ordered_cells,
)
from fissure.mob.options import ModelTreeOptions
from fissure.mob.rows import Coded, NodeRows, NodeVariable, Sorted, with_slack
from fissure.runtime.arrays import Bools, Floats, Ints

_MOST_DISCRETE_VALUES = 30
_MOST_CLUSTER_CELLS = 25
_RARE = 0.02  # of the node
_BONFERRONI_BELOW = math.log(0.001)


class InstabilityTest(NamedTuple):
    """One statistic, with what it takes to compute it again on other scores."""

    statistic: float  # on the scale of χ²
    log_p: float
    form: int  # one of those in `statistics`
    log_tail: Callable[[float, int], float]  # of the null distribution, given the score's length
    cells: Callable[[], Cells]  # built on demand, since few tests need them
    smallest_size: float  # of the groups whose sums enter the statistic
    complete: bool  # whether its cells hold every row of the node
    pooled: Bools | None = None  # by code, the rare levels that it takes as one
    signs: SignTest | None = None  # the test by cluster, if that gave the statistic


class VariableTests(NamedTuple):
    """A variable's tests: one, and another if it has missing values or many rare levels."""

    parts: list[InstabilityTest]  # the test along the order, or of all levels, comes first
    statistic: float  # of the strongest part, as it is usually quoted; 0 if there is no test
    log_p: float  # of the strongest part, adjusted for their number; NaN if there is no test
    untested: str | None = None  # why there is none


def log_sidak(log_p: float, n_tests: float) -> float:
    """Return log(1 − (1 − p)^n), by Šidák's rule. A fraction 1/n for `n_tests` inverts it."""
    if n_tests == 1 or log_p >= 0:
        return log_p
    if log_p < -40:
        return log_p + math.log(n_tests)
    log_none = math.log1p(-math.exp(log_p)) if log_p < -1 else math.log(-math.expm1(log_p))
    return math.log(-math.expm1(n_tests * log_none))


def adjusted(log_p: float, n_variables: int) -> float:
    """Adjust a p-value for the variables tested: by Šidák's rule, or up to 0.001 Bonferroni's."""
    if log_p <= _BONFERRONI_BELOW:
        return min(log_p + math.log(n_variables), 0.0)
    return log_sidak(log_p, n_variables)


@dataclass(frozen=True, slots=True)
class Tester:
    """Tests the variables of one node."""

    rows: NodeRows
    scores: Floats  # standardised
    options: ModelTreeOptions
    clustered: ClusterScores | None = None

    def test(self, variable: NodeVariable, kind: str) -> VariableTests:
        """Test a variable whose kind is "numeric", "ordinal" or "nominal"."""
        if isinstance(variable, Sorted):
            parts = self._numeric(variable)
        elif kind == "nominal" or self.options.ordinal_test == "chisq":
            parts = [self._categories(variable.codes, variable.n_levels + 1, BETWEEN_LEVELS)]
            if kind == "nominal" and self.options.calibrate and not self.options.multiway:
                parts.append(self._pooled(variable))
        else:
            parts = self._ordinal(variable)
        if not (found := [part for part in parts if part is not None]):
            return VariableTests(found, 0.0, math.nan, self._why_untested(variable))
        found = [self._by_cluster(part) for part in found]
        best = min(found, key=attrgetter("log_p"))
        statistic = math.sqrt(best.statistic) if best.form == LARGEST_ENTRY else best.statistic
        return VariableTests(found, statistic, log_sidak(best.log_p, len(found)))

    def _why_untested(self, variable: NodeVariable) -> str:
        ordered = variable if isinstance(variable, Sorted) else variable.sorted()
        if not ordered.n_observed:
            return "all its values are missing here"
        if not len(ordered.boundaries()):
            return "it has one value here"
        return f"no cut leaves {self._trimmed(self.rows.size):,.0f} cases on each side"

    def _trimmed(self, size: float) -> float:
        trim = self.options.trim
        return max(self.options.min_child_size or 1, trim if trim > 1 else math.ceil(size * trim))

    def _by_cluster(self, test: InstabilityTest) -> InstabilityTest:
        """Give each cut or level its own variance. Very many levels keep the common one."""
        if self.clustered is None:
            return test
        ordered = test.form != BETWEEN_LEVELS
        cells = test.cells().coarse(_MOST_CLUSTER_CELLS) if ordered else test.cells()
        if len(cells.sizes) > MOST_COARSE_CELLS:
            return test
        signs = self.clustered.test(cells, ordered)
        return test._replace(
            statistic=signs.statistic,
            log_p=signs.log_tail(signs.statistic, self.scores.shape[1]),
            form=LARGEST_LENGTH if ordered else BETWEEN_LEVELS,
            log_tail=signs.log_tail,
            cells=lambda: cells,
            signs=signs,
        )

    def _pooled(self, variable: Coded) -> InstabilityTest | None:
        """Test the rare levels as one, if they hold most of the degrees of freedom."""
        n_codes = variable.n_levels + 1
        sizes = np.bincount(variable.codes, self.rows.frequencies, n_codes)
        rare = (sizes > 0) & (sizes < max(_RARE * self.rows.size, self.options.min_child_size or 1))
        if 2 * (np.count_nonzero(rare) - 1) < np.count_nonzero(sizes) - 1:
            return None
        codes = np.where(rare, rare.argmax(), np.arange(n_codes)).astype(np.int32)
        test = self._categories(codes.take(variable.codes), n_codes, BETWEEN_LEVELS)
        return test and test._replace(pooled=rare)

    def _numeric(self, variable: Sorted) -> list[InstabilityTest | None]:
        n_observed = variable.n_observed
        parts = [self._sup_lm(variable, n_observed)]
        if n_observed < len(variable.order):
            is_missing = np.zeros(len(self.rows), dtype=np.int32)
            is_missing[variable.order[n_observed:]] = 1
            parts.append(self._categories(is_missing, 2, BETWEEN_LEVELS))
        return parts

    def _ordinal(self, variable: Coded) -> list[InstabilityTest | None]:
        form = LARGEST_ENTRY if self.options.ordinal_test == "max" else LARGEST_LENGTH
        is_missing = (variable.codes == variable.n_levels).astype(np.int32)
        return [
            self._categories(variable.codes, variable.n_levels, form),
            self._categories(is_missing, 2, BETWEEN_LEVELS),
        ]

    def _categories(self, codes: Ints, n_codes: int, form: int) -> InstabilityTest | None:
        """Compare the rows with each code below `n_codes`. Those with that code are left out."""
        all_sizes = np.bincount(codes, self.rows.frequencies, n_codes + 1).astype(np.float64)
        present = all_sizes[:-1].nonzero()[0]
        if len(present) < 2:
            return None
        sizes, sums = all_sizes[present], cell_sums(self.scores, codes, n_codes + 1)[present]
        statistic = float(cell_statistics(sums[np.newaxis], sizes / self.rows.size, form, 0.0)[0])
        if form == BETWEEN_LEVELS:
            log_tail, smallest = partial(_log_levels_tail, n_levels=len(sizes)), sizes.min()
        else:
            tail = _log_entry_tail if form == LARGEST_ENTRY else log_max_lm_tail
            log_tail = partial(tail, points=sizes[:-1].cumsum() / sizes.sum())
            smallest = min(sizes[0], sizes[-1])

        def cells() -> Cells:
            return Cells(
                present.searchsorted(np.arange(n_codes + 1)).astype(np.int32)[codes], sizes
            )

        log_p, complete = log_tail(statistic, self.scores.shape[1]), not all_sizes[-1]
        return InstabilityTest(statistic, log_p, form, log_tail, cells, float(smallest), complete)

    def _sup_lm(self, variable: Sorted, n_observed: int) -> InstabilityTest | None:
        """Return the supLM test among the rows that have a value, with their scores centred."""
        rows, options, k = self.rows, self.options, self.scores.shape[1]
        order, ranks, size, total = variable.order, variable.ranks, rows.size, np.zeros(k)
        if not (complete := n_observed == len(order)):
            order, missing, ranks = order[:n_observed], order[n_observed:], ranks[:n_observed]
            size, total = size - rows.size_of(missing), -self.scores[missing].sum(axis=0)
        if not n_observed or ranks[0] == ranks[-1]:
            return None
        trimmed, at_boundaries = self._trimmed(size), options.ties != "rows"
        ordering = Ordering(
            order=order,
            ranks=ranks if at_boundaries else np.arange(n_observed, dtype=np.int32),
            frequencies=np.empty(0) if rows.frequencies is None else rows.frequencies,
            size=size,
            least=with_slack(trimmed, size),
        )
        statistic, smallest = largest_length(self.scores, ordering, total)
        if smallest == math.inf:
            return None

        def cells() -> Cells:
            return Cells(*ordered_cells(ordering, len(rows)))

        log_tail = partial(log_sup_lm_tail, trim=trimmed / size)
        if at_boundaries and has_few_values(ranks, _MOST_DISCRETE_VALUES):
            log_tail = partial(log_max_lm_tail, points=cells().sizes[:-1].cumsum() / size)
        statistic = statistic * rows.size / size
        log_p = log_tail(statistic, k)
        return InstabilityTest(
            statistic, log_p, LARGEST_LENGTH, log_tail, cells, smallest, complete
        )


def _log_levels_tail(statistic: float, k: int, n_levels: int) -> float:
    return log_chi2_tail(float(statistic), float(k * (n_levels - 1)))


def _log_entry_tail(statistic: float, k: int, points: Floats) -> float:
    return log_sidak(log_max_lm_tail(statistic, 1, points), k)
