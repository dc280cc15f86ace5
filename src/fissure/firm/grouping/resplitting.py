"""Divide a merged group in two again, where its halves differ."""

import math

from fissure.firm.grouping.calibration import response_total
from fissure.firm.grouping.merging import exceeds, record
from fissure.firm.grouping.statistics import (
    Variation,
    pair_distance,
    pair_log_p,
    pair_statistic,
    variation_of,
)
from fissure.firm.grouping.workspace import FLOATING, FREE, RESPLIT, Settings, Workspace
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.kernel import inner_kernel

MOST_ENUMERATED = 16  # categories; past this, only one against the rest is tried
_CUTS, _CUTS_WITH_FLOATING, _ALL_SUBSETS, _ONE_AT_A_TIME = range(4)


@inner_kernel
def resplit(
    work: Workspace, n_categories: int, rule: int, settings: Settings, scores: Floats | None
) -> bool:
    """Make the division of smallest p, if that is significant. Return whether it was."""
    members, side, chosen = work.indices[0], work.indices[3], work.indices[4]
    left, right = n_categories, n_categories + 1
    variation = variation_of(work.sums, n_categories, settings)
    best_group, best = -1, math.inf
    for group in range(n_categories):
        n_members = 0
        for category in range(n_categories if work.sums[group, 0] > 0 else 0):
            if work.group[category] == group:
                members[n_members] = category
                n_members += 1
        if n_members < 3:
            continue
        distance = _best_division(work, group, n_members, left, rule, settings, scores)
        after = Variation(variation.total, variation.within - distance, variation.df - 1)
        statistic, df = pair_statistic(work.sums, left, right, after, settings, scores)
        log_p = pair_log_p(statistic, df, settings)
        if exceeds(best, log_p):
            best_group, best = group, log_p
            for member in range(n_members):
                chosen[members[member]] = side[member]
    if best > settings.log_alpha_resplit:
        return False
    a = b = -1  # the ids of the halves, which are their first placed categories
    for category in range(1 if rule == FLOATING else 0, n_categories):
        if work.group[category] == best_group:
            if chosen[category] and a < 0:
                a = category
            elif not chosen[category] and b < 0:
                b = category
    a = max(a, 0)  # the first half may be the floating category alone
    record(work, n_categories, RESPLIT, min(a, b), max(a, b))
    for category in range(n_categories):
        if work.group[category] == best_group:
            work.group[category] = a if chosen[category] else b
    return True


@inner_kernel
def _best_division(
    work: Workspace,
    group: int,
    n_members: int,
    left: int,
    rule: int,
    settings: Settings,
    scores: Floats | None,
) -> float:
    """Return the largest `pair_distance` between two halves of a group.

    The group's categories are in `indices[0]`. Those in the first one's half get a 1 in
    `indices[3]`, and the halves' sums go in the rows `left` and `left + 1`. Every search is a walk
    that moves one category across at each step.
    """
    sums, members, order = work.sums, work.indices[0], work.indices[1]
    side, best_side = work.indices[2], work.indices[3]
    walk, n_steps = _plan_walk(work, group, n_members, rule, settings, scores)
    for column in range(sums.shape[1]):
        sums[left, column] = 0.0
    for member in range(n_members):
        side[member] = 0
    best, n_moved = -1.0, 0
    for step in range(n_steps):
        if walk == _ALL_SUBSETS:  # a Gray code
            member = 0
            while not (step + 1) >> member & 1:
                member += 1
        elif walk == _ONE_AT_A_TIME:
            member = step >> 1
        else:
            member = order[step] if step < n_members else step - n_members + 1
        side[member] ^= 1
        sign = 2 * side[member] - 1
        n_moved += sign
        for column in range(sums.shape[1]):
            sums[left, column] += sign * work.cells[members[member], column]
            sums[left + 1, column] = sums[group, column] - sums[left, column]
        if n_moved in (0, n_members):
            continue
        distance = pair_distance(sums, left, left + 1, settings, scores)[0]
        if exceeds(distance, best) or (
            not exceeds(best, distance) and _precedes(side, best_side, n_members)
        ):
            best = distance
            for member in range(n_members):
                best_side[member] = side[member] == side[0]
    for column in range(sums.shape[1]):
        sums[left, column] = sums[left + 1, column] = 0.0
        for member in range(n_members):
            sums[left + 1 - best_side[member], column] += work.cells[members[member], column]
    return best


@inner_kernel
def _plan_walk(
    work: Workspace,
    group: int,
    n_members: int,
    rule: int,
    settings: Settings,
    scores: Floats | None,
) -> tuple[int, int]:
    """Return the kind of walk and its length. For cuts, put their order in `indices[1]`."""
    members, order, keys = work.indices[0], work.indices[1], work.values
    for member in range(n_members):
        order[member] = member
    if rule == FLOATING and members[0] == 0:
        return _CUTS_WITH_FLOATING, 2 * n_members - 2
    if rule != FREE:
        return _CUTS, n_members - 1
    leading, n_classes = 1, 0
    for column in range(1, 1 if settings.means else work.sums.shape[1]):
        if work.sums[group, column] > 0:
            leading, n_classes = column, n_classes + 1
    if scores is None and n_classes > 2:
        if n_members > MOST_ENUMERATED:
            return _ONE_AT_A_TIME, 2 * n_members
        return _ALL_SUBSETS, (1 << (n_members - 1)) - 1
    for member in range(n_members):
        total = work.cells[members[member], leading]
        if scores is not None:
            total = response_total(work.cells, members[member], scores)
        keys[member] = total / work.cells[members[member], 0]
    gap = n_members
    while gap > 1:  # Shell's sort, because Numba's own takes seconds to compile
        gap = gap // 3 + 1
        for start in range(gap, n_members):
            member, at = order[start], start
            while at >= gap and keys[order[at - gap]] > keys[member]:
                order[at] = order[at - gap]
                at -= gap
            order[at] = member
    return _CUTS, n_members - 1


@inner_kernel
def _precedes(side: Ints, best_side: Ints, n_members: int) -> bool:
    """Return whether the half of `side` with the first member is the lesser, as a sorted list."""
    differs = -1
    for member in range(n_members):
        in_new, in_best = side[member] == side[0], best_side[member] == 1
        if differs < 0 and in_new != in_best:
            differs = member
        elif differs >= 0 and (in_new if best_side[differs] else in_best):
            return not best_side[differs]  # the list that skips a member goes on to a later one
    return differs >= 0 and best_side[differs] == 1
