"""Rule out, without merging, the permutations in which no grouping can reach a p-value.

The share of the sum of squares between groups, Pearson's statistic and G-squared all add over the
groups, and merging never raises them. So that of the ungrouped categories bounds that of any
grouping, and along an order the best k groups are found by dynamic programming (Fisher, 1958).
Permutations share their margins, so one critical value for each k serves them all.
"""

import functools
import math

import numpy as np
from scipy import special

from fissure.firm.analyser import Analyser
from fissure.firm.grouping.multipliers import log_multiplier
from fissure.firm.grouping.ordinal import ordinal_deviance
from fissure.firm.grouping.workspace import FLOATING, FREE, MONOTONIC
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel

_MOST_PARTITIONED = 32  # categories; the programme takes their cube, and merging their square


class Screen:
    """The critical values for the permutations of one node's table."""

    def __init__(self, analyser: Analyser, table: Floats, log_p: float) -> None:
        settings, starts = analyser.settings, analyser.starts
        whole = analyser.tested(table)[starts[-1] :].sum(axis=0)
        # A group's term is the sum of these weights times its squared totals, over its size.
        weights, df = np.zeros(whole.size), 1
        if settings.means:
            weights[1] = 1 / max(whole[2] - whole[1] ** 2 / whole[0], 1e-300)
        elif analyser.ordinal_scores is None:
            df = int(np.count_nonzero(whole[1:])) - 1
            weights[1:] = whole[0] / np.where(whole[1:] > 0, whole[1:], np.inf)
        is_deviance = settings.likelihood_ratio or analyser.ordinal_scores is not None
        self._weights = weights[:0] if is_deviance and not settings.means else weights

        @functools.cache
        def critical_values(c: int, rule: int) -> Floats:
            """For 2 to c groups: by Bonferroni's bound, or by Scheffé's, whichever is less."""
            ways = (
                log_multiplier(c, k, rule, settings.exhaustive, np.empty(c))
                for k in range(2, c + 1)
            )
            levels = np.exp(log_p - np.array([*ways, 0.0]) * settings.bonferroni)
            k = np.array([*range(2, c + 1), c])
            if settings.means:
                values = special.betainccinv((k - 1) / 2, (whole[0] - k) / 2, levels)
            else:
                values = special.chdtri(df * (k - 1), levels)
            return np.minimum(values[:-1], values[-1])

        counts = np.add.reduceat(table[: starts[-1], 0] > 0, starts[:-1], dtype=np.intp).tolist()
        has_missing = table[starts[:-1], 0] > 0
        self._analyser = analyser
        self._rules = np.where(analyser.ordered, np.where(has_missing, FLOATING, MONOTONIC), FREE)
        self._critical = np.full((len(counts), max(counts) + 1), np.inf)
        for at, (c, rule) in enumerate(zip(counts, self._rules.tolist(), strict=True)):
            self._critical[at, 2 : c + 1] = critical_values(c, rule)

    def apply(self, tables: Floats) -> Ints:
        """Empty the predictors that cannot reach the p-value. Return the tables with any left."""
        analyser, tested = self._analyser, self._analyser.tested(tables)
        may_reach = np.zeros((len(tables), len(self._rules)), bool)
        _screen(
            tested,
            analyser.starts,
            self._rules,
            self._critical,
            self._weights,
            analyser.ordinal_scores,
            np.zeros((self._critical.shape[1], tested.shape[2])),
            np.empty((_MOST_PARTITIONED + 1, _MOST_PARTITIONED + 1)),
            may_reach,
        )
        kept = np.flatnonzero(may_reach.any(axis=1))
        mask = may_reach[kept].repeat(analyser.starts[1:] - analyser.starts[:-1], axis=1)
        tables[kept, : analyser.starts[-1]] *= mask[..., None]
        return kept


@kernel
def _screen(
    tables: Floats,
    starts: Ints,
    rules: Ints,
    critical: Floats,
    weights: Floats,
    scores: Floats | None,
    running: Floats,
    terms: Floats,
    may_reach: Bools,
) -> None:
    """Fill `may_reach`. `running` gets the sums of the first 0, 1, ... categories present."""
    for draw in range(tables.shape[0]):
        for predictor in range(rules.size):
            start, stop = starts[predictor], starts[predictor + 1]
            c, ungrouped = 0, 0.0
            for category in range(start, stop):
                if tables[draw, category, 0] > 0:
                    c += 1
                    for column in range(tables.shape[2]):
                        running[c, column] = running[c - 1, column] + tables[draw, category, column]
                    ungrouped += _term(running, c - 1, c, weights)
            whole = _term(running, 0, c, weights)
            ungrouped -= whole
            if scores is not None:  # the ordinal test, which G-squared bounds in the next step
                ungrouped = ordinal_deviance(tables[draw], start, stop, 1, scores)
            most_groups = 0
            for k in range(2, c + 1):
                if ungrouped >= critical[predictor, k]:
                    most_groups = k
            may_reach[draw, predictor] = most_groups > 0
            if most_groups and rules[predictor] != FREE and c <= _MOST_PARTITIONED:
                # Wherever missing values float to, they add no more than they do alone.
                first = int(rules[predictor] == FLOATING)
                rest = (_term(running, 0, 1, weights) if first else 0.0) - whole
                needed = critical[predictor, : most_groups + 1]
                may_reach[draw, predictor] = _reaches(
                    running, first, c, weights, rest, needed, terms
                )


@inner_kernel
def _reaches(
    running: Floats, first: int, c: int, weights: Floats, rest: float, needed: Floats, terms: Floats
) -> bool:
    """Return whether `rest` and the terms of some k runs of categories add up to `needed[k]`."""
    for stop in range(first + 1, c + 1):
        for start in range(first, stop):
            terms[start, stop] = _term(running, start, stop, weights)
    best = terms[first]  # for the categories up to each stop, in k runs at most
    for k in range(2, needed.size):
        for stop in range(c, first + 1, -1):
            for start in range(first + 1, stop):
                best[stop] = max(best[stop], best[start] + terms[start, stop])
        if rest + best[c] >= needed[k]:
            return True
    return False


@inner_kernel
def _term(running: Floats, start: int, stop: int, weights: Floats) -> float:
    """Return what a run of categories adds to the statistic: to G-squared, without `weights`."""
    size, term = running[stop, 0] - running[start, 0], 0.0
    for column in range(1, running.shape[1]):
        total = running[stop, column] - running[start, column]
        if weights.size:
            term += weights[column] * total * total
        elif total > 0:
            term += 2 * size * total * math.log(total / size)
    return term / size
