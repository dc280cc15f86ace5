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
from fissure.runtime.arrays import Array, Bools, Floats, Ints, dense_ranks
from fissure.runtime.kernel import inner_kernel, kernel

_MOST_PARTITIONED = 32  # categories; the programme takes their cube, and merging their square


class Screen:
    """The critical values for the permutations of one node's cases."""

    def __init__(self, analyser: Analyser, codes: Ints, y: Array, log_p: float) -> None:
        settings, self._scores = analyser.settings, analyser.ordinal_scores
        # A group's term is the sum of `_weights` times its squared totals, over its size.
        if settings.means:
            values = y if analyser.class_scores is None else analyser.class_scores[y - 1]
            values = values - values.mean()
            self._values = values / (np.linalg.norm(values) or 1.0)
            self._weights, self._whole, df = np.array([0.0, 1.0]), 0.0, 1
        else:
            counts = np.bincount(y, minlength=1 + len(analyser.target.levels))
            self._values = y.astype(np.float64)
            self._weights, self._whole = y.size / np.where(counts > 0, counts, np.inf), y.size * 1.0
            df = int(np.count_nonzero(counts)) - 1 if self._scores is None else 1
        self._width, self._means = self._weights.size, settings.means
        if not settings.means and (settings.likelihood_ratio or self._scores is not None):
            self._weights = np.empty(0)
            self._whole = 2 * special.xlogy(counts, counts / y.size).sum()

        @functools.cache
        def critical_values(c: int, rule: int) -> Floats:
            """For 2 to c groups: by Bonferroni's bound, or by Scheffé's, whichever is less."""
            sizes, spare = range(2, c + 1), np.empty(c)
            ways = [log_multiplier(c, k, rule, settings.exhaustive, spare) for k in sizes]
            levels = np.exp(log_p - np.array([*ways, 0.0]) * settings.bonferroni)
            k = np.array([*sizes, c])
            if settings.means:
                values = special.betainccinv((k - 1) / 2, (y.size - k) / 2, levels)
            else:
                values = special.chdtri(df * (k - 1), levels)
            return np.minimum(values[:-1], values[-1]) + self._whole

        self._codes = np.array([dense_ranks(column) for column in codes])
        has_missing = codes.min(axis=1) == 0
        self._rules = np.where(analyser.ordered, np.where(has_missing, FLOATING, MONOTONIC), FREE)
        self._counts = self._codes.max(axis=1) + 1
        self._critical = np.full((len(codes), self._counts.max() + 1), np.inf)
        for at, (c, rule) in enumerate(
            zip(self._counts.tolist(), self._rules.tolist(), strict=True)
        ):
            self._critical[at, 2 : c + 1] = critical_values(c, rule)

    def may_reach(self, orders: Ints) -> Bools:
        """Return (draws, predictors), given an order of the responses in each column."""
        n_draws, most = orders.shape[1], self._critical.shape[1]
        found = np.zeros((n_draws, len(self._codes)), bool)
        _screen(
            self._codes,
            self._values.take(orders),
            self._counts,
            self._rules,
            self._critical,
            self._weights,
            self._whole,
            self._means,
            self._scores,
            np.empty((most, self._width, n_draws)),
            np.zeros((most, self._width)),
            np.empty((_MOST_PARTITIONED + 1, _MOST_PARTITIONED + 1)),
            found,
        )
        return found


@kernel
def _screen(
    codes: Ints,
    values: Floats,
    counts: Ints,
    rules: Ints,
    critical: Floats,
    weights: Floats,
    whole: float,
    means: bool,
    scores: Floats | None,
    cells: Floats,
    running: Floats,
    terms: Floats,
    may_reach: Bools,
) -> None:
    """Fill `may_reach`. `running` gets the sums of the first 0, 1, ... categories in a draw."""
    for predictor in range(rules.size):
        c, least = counts[predictor], math.inf
        _tally(codes[predictor], values, c, means, weights, cells)
        for k in range(2, c + 1):
            least = min(least, critical[predictor, k])
        for draw in range(values.shape[1]):
            ungrouped = cells[c, 0, draw]
            if not ungrouped >= least:
                continue
            for category in range(c):
                running[category + 1, 0] = cells[category, 0, 0]
                for column in range(1, cells.shape[1]):
                    running[category + 1, column] = cells[category, column, draw]
            if scores is not None:  # the ordinal test, which G-squared only bounds
                ungrouped = whole + ordinal_deviance(running, 1, c + 1, 1, scores)
            for category in range(c):
                for column in range(cells.shape[1]):
                    running[category + 1, column] += running[category, column]
            most_groups = 0
            for k in range(2, c + 1):
                if ungrouped >= critical[predictor, k]:
                    most_groups = k
            may_reach[draw, predictor] = most_groups > 0
            if most_groups and rules[predictor] != FREE and c <= _MOST_PARTITIONED:
                first, needed = (
                    int(rules[predictor] == FLOATING),
                    critical[predictor, : most_groups + 1],
                )
                may_reach[draw, predictor] = _reaches(running, first, c, weights, needed, terms)


@inner_kernel
def _tally(
    codes: Ints, values: Floats, c: int, means: bool, weights: Floats, cells: Floats
) -> None:
    """Fill c categories' cells in every draw, and put the sum of their terms in a further one.

    The draws come last, so that the loops over them vectorise. Only the first has the sizes.
    """
    n_draws = values.shape[1]
    for category in range(c + 1):
        for column in range(cells.shape[1]):
            for draw in range(n_draws):
                cells[category, column, draw] = 0.0
    for row in range(codes.size):
        cell, own = cells[codes[row]], values[row]
        cell[0, 0] += 1
        for draw in range(n_draws if means else 0):
            cell[1, draw] += own[draw]
        for draw in range(0 if means else n_draws):
            cell[int(own[draw]), draw] += 1
    for category in range(c):
        size, ungrouped = cells[category, 0, 0], cells[c, 0]
        for column in range(1, cells.shape[1]):
            totals = cells[category, column]
            if weights.size:
                scale = weights[column] / size
                for draw in range(n_draws):
                    ungrouped[draw] += scale * totals[draw] ** 2
            else:
                for draw in range(n_draws):
                    ungrouped[draw] += 2 * totals[draw] * math.log(max(totals[draw], 1.0) / size)


@inner_kernel
def _reaches(
    running: Floats, first: int, c: int, weights: Floats, needed: Floats, terms: Floats
) -> bool:
    """Return whether the terms of some k runs of categories add up to `needed[k]`.

    Wherever missing values float to, they add no more than they do alone, before the `first`.
    """
    rest = _term(running, 0, 1, weights) if first else 0.0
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
