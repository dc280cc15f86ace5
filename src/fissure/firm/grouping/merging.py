"""Merge a predictor's categories, most similar pair first.

Each group remembers its most similar later partner, so a merge repeats only the tests that it
changes. That makes c free categories cost about c^2 tests in all, and not c^3.
"""

import math

from fissure.firm.grouping.statistics import (
    Variation,
    overall_test,
    pair_log_p,
    pair_statistic,
    variation_of,
)
from fissure.firm.grouping.workspace import (
    FLOATING,
    FREE,
    MERGE,
    MERGE_SMALL,
    STOP,
    TIE,
    ZERO,
    Settings,
    Workspace,
)
from fissure.runtime.arrays import Floats
from fissure.runtime.kernel import inner_kernel


@inner_kernel
def exceeds(value: float, other: float) -> bool:
    """Return whether `value` is larger than `other`, and not tied with it."""
    return value > other and not value - other <= TIE * max(1.0, min(abs(value), abs(other)))


@inner_kernel
def sum_groups(work: Workspace, n_categories: int) -> int:
    """Add the categories up into their groups, and return the number of those."""
    for category in range(n_categories):
        for column in range(work.sums.shape[1]):
            work.sums[category, column] = 0.0
    n_groups = 0
    for category in range(n_categories):
        n_groups += work.group[category] == category
        for column in range(work.sums.shape[1]):
            work.sums[work.group[category], column] += work.cells[category, column]
    return n_groups


@inner_kernel
def record(work: Workspace, n_categories: int, action: int, a: int, b: int) -> None:
    """Note a step and the groups before it, if a trace is being kept."""
    if work.steps.shape[0] == 1:
        return
    work.steps[0, 0] += 1
    step = min(work.steps[0, 0], work.steps.shape[0] - 1)
    work.steps[step, 0], work.steps[step, 1], work.steps[step, 2] = action, a, b
    for category in range(n_categories):
        work.steps[step, 3 + category] = work.group[category]


@inner_kernel
def merge_phase(
    work: Workspace,
    n_categories: int,
    rule: int,
    log_alpha: float,
    fewest: int,
    settings: Settings,
    scores: Floats | None,
) -> None:
    """Merge the pair of largest p while that exceeds alpha, down to `fewest` groups.

    An exhaustive search ignores alpha, and ends with the grouping of smallest p that it met.
    """
    sums, kept = work.sums, work.indices[0]
    n_groups = sum_groups(work, n_categories)
    variation = variation_of(sums, n_categories, settings)
    # A pooled variance scales all pairs alike, so any fixed one ranks them.
    ranking = Variation(variation.total, variation.total, variation.df)
    a = b = joined = -1
    least_log_p = math.inf
    while True:
        if settings.exhaustive and n_groups <= settings.max_groups:
            log_p = overall_test(sums, n_categories, n_groups, settings, scores)[3]
            if exceeds(least_log_p, log_p):
                least_log_p = log_p
                for category in range(n_categories):
                    kept[category] = work.group[category]
        if n_groups <= fewest:
            break
        first = closest = -1
        for group in range(n_categories):
            if sums[group, 0] == 0:
                continue
            joins_any = rule == FREE or (rule == FLOATING and group == 0)
            if joined < 0 or group == joined or work.partner[group] in (a, b):
                work.partner[group] = -1
                _update_partner(
                    work, group, group + 1, n_categories, joins_any, ranking, settings, scores
                )
            elif joins_any and group < joined:
                _update_partner(
                    work, group, joined, joined + 1, joins_any, ranking, settings, scores
                )
            if work.partner[group] < 0:
                continue
            if first < 0:
                first = closest = group
            elif exceeds(work.similarity[group], work.similarity[closest]):
                closest = group
        a, b = closest, work.partner[closest]
        if settings.pooled:
            variation = variation_of(sums, n_categories, settings)
            if variation.within <= ZERO * variation.total and work.similarity[a] < 0:
                a, b = first, first + 1  # every pair has an infinite statistic
                while sums[b, 0] == 0:
                    b += 1
        statistic, df = pair_statistic(sums, a, b, variation, settings, scores)
        is_forced = settings.exhaustive or log_alpha == -math.inf
        if not is_forced and pair_log_p(statistic, df, settings) <= log_alpha:
            record(work, n_categories, STOP, a, b)
            break
        record(work, n_categories, MERGE, a, b)
        joined = _join(work, n_categories, rule, a, b)
        n_groups -= 1
    if settings.exhaustive:
        for category in range(n_categories):
            work.group[category] = kept[category]


@inner_kernel
def _update_partner(
    work: Workspace,
    group: int,
    start: int,
    stop: int,
    joins_any: bool,
    ranking: Variation,
    settings: Settings,
    scores: Floats | None,
) -> None:
    """Offer `group` the groups from `start` to `stop` as partners, or only the first of them."""
    best_statistic, best_df = math.inf, math.nan
    for other in range(start, stop):
        if work.sums[other, 0] == 0:
            continue
        statistic, df = pair_statistic(work.sums, group, other, ranking, settings, scores)
        if statistic >= best_statistic and (df == best_df or (df < best_df and not settings.means)):
            continue  # its p-value is no larger, and tail areas are what takes time
        similarity = (
            -math.sqrt(statistic) if settings.pooled else pair_log_p(statistic, df, settings)
        )
        partner, so_far = work.partner[group], work.similarity[group]
        if (
            partner < 0
            or exceeds(similarity, so_far)
            or (other < partner and not exceeds(so_far, similarity))
        ):
            work.partner[group], work.similarity[group] = other, similarity
            best_statistic, best_df = statistic, df
        if not joins_any or statistic == 0:
            break


@inner_kernel
def _join(work: Workspace, n_categories: int, rule: int, a: int, b: int) -> int:
    """Merge groups a < b, and return the id of the result."""
    stays, goes = (b, a) if rule == FLOATING and a == 0 else (a, b)
    for column in range(work.sums.shape[1]):
        work.sums[stays, column] += work.sums[goes, column]
        work.sums[goes, column] = 0.0
    for category in range(n_categories):
        if work.group[category] == goes:
            work.group[category] = stays
    return stays


@inner_kernel
def merge_small(
    work: Workspace, n_categories: int, rule: int, settings: Settings, scores: Floats | None
) -> None:
    """Merge each group below the least size, smallest first, with its partner of largest p."""
    sums = work.sums
    for _ in range(sum_groups(work, n_categories) - settings.min_groups):
        small, least = -1, settings.min_child_size
        for group in range(n_categories):
            if 0 < sums[group, 0] < least * (1 - ZERO):
                small, least = group, sums[group, 0]
        if small < 0:
            return
        variation = variation_of(sums, n_categories, settings)
        below, above = small - 1, small + 1
        while below >= 0 and sums[below, 0] == 0:
            below -= 1
        while above < n_categories and sums[above, 0] == 0:
            above += 1
        best_a = best_b = -1
        best = -math.inf
        for other in range(n_categories):
            a, b = min(small, other), max(small, other)
            legal = rule == FREE or (rule == FLOATING and a == 0) or other in (below, above)
            if legal and a < b and sums[other, 0] > 0:
                statistic, df = pair_statistic(sums, a, b, variation, settings, scores)
                log_p = pair_log_p(statistic, df, settings)
                if best_a < 0 or exceeds(log_p, best):
                    best_a, best_b, best = a, b, log_p
        record(work, n_categories, MERGE_SMALL, best_a, best_b)
        _join(work, n_categories, rule, best_a, best_b)
