"""Test whether a node's coefficients change along a variable (Zeileis and Hornik, 2007)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fissure.distributions.max_lm import log_max_lm_tail
from fissure.distributions.sup_lm import log_sup_lm_tail
from fissure.distributions.tails import log_chi2_tail
from fissure.mob.options import ModelTreeOptions
from fissure.mob.rows import Arranged, Coded, NodeRows, Sorted, with_slack, within
from fissure.mob.statistics import (
    BETWEEN_LEVELS,
    LARGEST_ENTRY,
    LARGEST_LENGTH,
    Path,
    cell_statistics,
    cell_sums,
    largest_length,
)
from fissure.runtime.arrays import Floats, Ints

_MOST_VALUES_OF_THE_DISCRETE_LAW = 30
_BONFERRONI_BELOW = math.log(0.001)


class Cells(NamedTuple):
    """The groups of rows that a test compares."""

    of_row: Ints  # int32; a row that the test leaves out has `len(sizes)`
    sizes: Floats  # the cases in each

    def sums(self, scores: Floats) -> Floats:
        """Return each cell's sum of scores."""
        return cell_sums(scores, self.of_row, len(self.sizes) + 1)[:-1]


@dataclass(frozen=True, slots=True, kw_only=True)
class Instability:
    """One statistic, with what it takes to compute it again on other scores."""

    statistic: float  # on the scale of χ²
    log_p: float
    form: int  # one of those in `statistics`
    law: Callable[[float, int], float]  # log p, from a statistic and the number of score columns
    cells: Callable[[], Cells]  # built on demand, since few tests need them
    smallest_size: float  # of the groups whose sums enter the statistic
    complete: bool = True  # whether its cells hold every row of the node


@dataclass(frozen=True, slots=True)
class Evidence:
    """A variable's tests: one, or for an ordered variable with missing values, up to two."""

    parts: tuple[Instability, ...]  # the test along the order comes first

    @property
    def strongest(self) -> Instability:
        """The part with the smallest p-value."""
        return min(self.parts, key=lambda part: part.log_p)

    @property
    def statistic(self) -> float:
        """The strongest part's statistic as it is usually quoted, or 0 if there is no test."""
        if not self.parts:
            return 0.0
        part = self.strongest
        return math.sqrt(part.statistic) if part.form == LARGEST_ENTRY else part.statistic

    @property
    def log_p(self) -> float:
        """The p-value of the strongest of the independent parts, or NaN if there is no test."""
        return log_any_of(self.strongest.log_p, len(self.parts)) if self.parts else math.nan


def log_any_of(log_p: float, n_tests: float) -> float:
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
    return log_any_of(log_p, n_variables)


@dataclass(frozen=True, slots=True)
class Tester:
    """Tests the variables of one node."""

    rows: NodeRows
    scores: Floats  # standardised
    options: ModelTreeOptions

    def evidence(self, variable: Arranged, kind: str) -> Evidence:
        """Test a variable whose kind is "numeric", "ordinal" or "nominal"."""
        if isinstance(variable, Sorted):
            parts = self._numeric(variable)
        elif kind == "nominal" or self.options.ordinal_test == "chisq":
            parts = [self._categories(variable.codes, variable.n_levels + 1, BETWEEN_LEVELS)]
        else:
            parts = self._ordinal(variable)
        return Evidence(tuple(part for part in parts if part is not None))

    def _numeric(self, variable: Sorted) -> list[Instability | None]:
        missing = variable.order[variable.n_observed :]
        parts = [self._along(variable, missing)]
        if missing.size:
            is_missing = np.zeros(len(self.rows), dtype=np.int32)
            is_missing[missing] = 1
            parts.append(self._categories(is_missing, 2, BETWEEN_LEVELS))
        return parts

    def _ordinal(self, variable: Coded) -> list[Instability | None]:
        form = LARGEST_ENTRY if self.options.ordinal_test == "max" else LARGEST_LENGTH
        is_missing = (variable.codes == variable.n_levels).astype(np.int32)
        return [
            self._categories(variable.codes, variable.n_levels, form),
            self._categories(is_missing, 2, BETWEEN_LEVELS),
        ]

    def _categories(self, codes: Ints, n_codes: int, form: int) -> Instability | None:
        """Compare the rows with each code below `n_codes`. Those with that code are left out."""
        all_sizes = np.bincount(codes, self.rows.masses, n_codes + 1).astype(np.float64)
        present = np.flatnonzero(all_sizes[:-1])
        if len(present) < 2:
            return None
        sizes, sums = all_sizes[present], cell_sums(self.scores, codes, n_codes + 1)[present]
        statistic = float(cell_statistics(sums[np.newaxis], sizes / self.rows.size, form, 0.0)[0])
        if form == BETWEEN_LEVELS:
            law, smallest = partial(_log_levels_tail, n_levels=len(sizes)), sizes.min()
        else:
            tail = _log_entry_tail if form == LARGEST_ENTRY else log_max_lm_tail
            law = partial(tail, points=sizes[:-1].cumsum() / sizes.sum())
            smallest = min(sizes[0], sizes[-1])

        def cells() -> Cells:
            return Cells(
                present.searchsorted(np.arange(n_codes + 1)).astype(np.int32)[codes], sizes
            )

        test = self._test(statistic, form, law, cells, smallest)
        return replace(test, complete=False) if all_sizes[-1] else test

    def _along(self, variable: Sorted, missing: Ints) -> Instability | None:
        """Return the supLM test among the rows that have a value, with their scores centred."""
        n_observed, masses = variable.n_observed, self.rows.masses
        ranks, size = variable.ranks[:n_observed], self.rows.size - self.rows.size_of(missing)
        if not n_observed or ranks[0] == ranks[-1]:
            return None
        at_boundaries = self.options.ties == "boundaries"
        path = Path(
            order=variable.order[:n_observed],
            ranks=ranks if at_boundaries else np.arange(n_observed, dtype=np.int32),
            masses=np.empty(0) if masses is None else masses,
            size=size,
            least=with_slack(self._trimmed(size), size),
        )
        total = -self.scores[missing].sum(axis=0)
        statistic, smallest = largest_length(self.scores, path, total)
        if smallest == math.inf:
            return None
        law = partial(log_sup_lm_tail, trim=self._trimmed(size) / size)
        if at_boundaries and _has_few_values(ranks):
            law = partial(log_max_lm_tail, points=_candidates(self.rows, path)[1] / size)

        cells = partial(_stretches, self.rows, path)
        test = self._test(statistic * self.rows.size / size, LARGEST_LENGTH, law, cells, smallest)
        return replace(test, complete=False) if missing.size else test

    def _trimmed(self, size: float) -> float:
        trim = self.options.trim
        return max(self.options.min_child_size or 1, trim if trim > 1 else math.ceil(size * trim))

    def _test(
        self,
        statistic: float,
        form: int,
        law: Callable[[float, int], float],
        cells: Callable[[], Cells],
        smallest_size: float,
    ) -> Instability:
        return Instability(
            statistic=statistic,
            log_p=law(statistic, self.scores.shape[1]),
            form=form,
            law=law,
            cells=cells,
            smallest_size=float(smallest_size),
        )


def _candidates(rows: NodeRows, path: Path) -> tuple[Ints, Floats]:
    """Return the rows and the cases before each of a path's cuts."""
    ends = Sorted(path.order, path.ranks).boundaries()
    before = rows.sizes_before(path.order, ends)
    kept = within(before, path.least, path.size)
    return ends[kept], before[kept]


def _stretches(rows: NodeRows, path: Path) -> Cells:
    """Return the rows between a path's cuts."""
    ends, before = _candidates(rows, path)
    counts = np.diff(ends, prepend=0, append=len(path.order))
    of_row = np.full(len(rows), len(counts), dtype=np.int32)
    of_row[path.order] = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return Cells(of_row, np.diff(before, prepend=0, append=path.size))


def _has_few_values(ranks: Ints) -> bool:
    """Whether sorted ranks take few enough values for the discrete law. The start often tells."""
    return all(
        np.count_nonzero(part[1:] != part[:-1]) < _MOST_VALUES_OF_THE_DISCRETE_LAW
        for part in (ranks[:1000], ranks)
    )


def _log_levels_tail(statistic: float, k: int, n_levels: int) -> float:
    return log_chi2_tail(float(statistic), float(k * (n_levels - 1)))


def _log_entry_tail(statistic: float, k: int, points: Floats) -> float:
    return log_any_of(log_max_lm_tail(statistic, 1, points), k)
