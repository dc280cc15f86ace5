"""Take a step by groups of equal rows, which no band can part because they are always tied.

Ties go to the lower row, so after the first step a subset holds the first few rows of each group.
The bands then need only a group's first and last rows: one is inside if any is, and one outside.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fissure.forward.core.bands import kth_smallest, plain_extremes
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel

FEWEST_PAIRS = 10**7  # of equal rows. Fewer cost less to measure than this code does to compile

_PROBED_ROWS = 2_000


class Duplicates(NamedTuple):
    """Groups of equal rows."""

    groups: Ints  # by row
    members: Ints  # the rows by group, increasing within each
    starts: Ints  # (n_groups + 1,): the groups' places in `members`
    held: Ints  # by group: its rows inside the subset
    met: Bools  # scratch, by group; all false between steps
    found: Ints  # scratch: the groups of a band
    values: Floats  # scratch: their discrepancies


def number_rows(columns: Sequence[Floats]) -> Ints:
    """Number the distinct rows of some vectors and matrices set side by side."""
    numbers = np.zeros(len(columns[0]), dtype=np.intp)
    for array in columns:
        for column in np.atleast_2d(array.T):
            codes, values = pd.factorize(column + 0.0)  # which makes -0 equal to 0
            numbers = pd.factorize(numbers * len(values) + codes)[0]
    return numbers


def has_many_duplicates(columns: Sequence[Floats]) -> bool:
    """Return whether, to judge by a sample, searching by groups is worth while."""
    n_rows = len(columns[0])
    if n_rows**2 < 10 * FEWEST_PAIRS:  # no likely table of this size has so many
        return False
    rows = np.random.default_rng(0).choice(n_rows, min(n_rows, _PROBED_ROWS), replace=False)
    sizes = np.bincount(number_rows([array[rows] for array in columns]))
    return bool(sizes @ (sizes - 1) * (n_rows / len(rows)) ** 2 >= FEWEST_PAIRS)


def new_duplicates(columns: Sequence[Floats], inside: Bools) -> tuple[Duplicates, Ints]:
    """Return the groups of a search that has taken a step, and their first and last rows."""
    groups = number_rows(columns).astype(np.int32)
    members = np.argsort(groups, kind="stable").astype(np.int32)
    starts = np.append(0, np.bincount(groups).cumsum())
    ends = np.union1d(members[starts[:-1]], members[starts[1:] - 1])
    size = len(starts) - 1
    held = np.bincount(groups[inside], minlength=size)
    scratch = np.zeros(size, dtype=bool), np.empty(size, dtype=np.int32), np.empty(size)
    return Duplicates(groups, members, starts, held, *scratch), ends


@kernel
def cut_off_of_groups(
    duplicates: Duplicates, rows: Ints, values: Floats, inside: Bools, gain: int, scratch: Floats
) -> float:
    """Like `find_cut_off`, for the whole groups that `rows` belong to and a gain of 0 or 1."""
    n_found, places = _gather(duplicates, rows, values, gain)
    nearest, farthest = plain_extremes(rows, values, inside)
    low, high = min(nearest, farthest), max(nearest, farthest)
    # A band may have only one end of a group that is partly inside, which these two then miss.
    n_doubtful = 0
    for at in range(n_found):
        group, value = duplicates.found[at], duplicates.values[at]
        if 0 < duplicates.held[group] < _size(duplicates, group):
            low, high = min(low, value), max(high, value)
    for at in range(n_found):
        group, value = duplicates.found[at], duplicates.values[at]
        if value < low:
            places -= _size(duplicates, group)
        elif value <= high:
            duplicates.found[n_doubtful], duplicates.values[n_doubtful] = group, value
            scratch[n_doubtful] = value
            n_doubtful += 1
    first, last, cut_off = 0, n_doubtful if places > 0 else 0, np.nan
    while first < last:
        middle = (first + last) // 2
        value, count = kth_smallest(scratch, n_doubtful, middle), 0
        for at in range(n_doubtful):
            count += _size(duplicates, duplicates.found[at]) * (duplicates.values[at] <= value)
        if count >= places:
            last, cut_off = middle, value
        else:
            first = middle + 1
    return cut_off


@kernel
def interchange_groups(
    duplicates: Duplicates,
    rows: Ints,
    values: Floats,
    inside: Bools,
    gain: int,
    tied: tuple[float, float],
    moves: Ints,
) -> int:
    """Like `interchange`, for the whole groups that `rows` belong to."""
    n_found, places = _gather(duplicates, rows, values, gain)
    n_moves = n_tied = 0
    for at in range(n_found):
        group, value = duplicates.found[at], duplicates.values[at]
        if tied[0] <= value <= tied[1]:
            duplicates.found[n_tied] = group
            n_tied += 1
            continue
        count = _size(duplicates, group) if value < tied[0] else 0
        places -= count
        if count != duplicates.held[group]:
            n_moves = _hold(duplicates, group, count, inside, moves, n_moves)
    if n_tied == 1:
        n_moves = _hold(duplicates, duplicates.found[0], places, inside, moves, n_moves)
    else:
        limit = _limit_for(duplicates, n_tied, places)
        for group in duplicates.found[:n_tied]:
            n_moves = _hold(
                duplicates, group, _n_before(duplicates, group, limit), inside, moves, n_moves
            )
    if n_moves > 1:
        moves[:n_moves].sort()  # the order of the updates decides how they round
    for at in range(n_moves):
        moves[at] = moves[at] if inside[moves[at]] else ~moves[at]
    return n_moves


@inner_kernel
def _gather(duplicates: Duplicates, rows: Ints, values: Floats, gain: int) -> tuple[int, int]:
    """List the groups of `rows`. Return how many they are, and the places that they are to fill."""
    n_found, places = 0, gain
    for at in range(rows.size):
        group = duplicates.groups[rows[at]]
        if not duplicates.met[group]:
            duplicates.met[group] = True
            duplicates.found[n_found], duplicates.values[n_found] = group, values[at]
            n_found, places = n_found + 1, places + duplicates.held[group]
    for at in range(n_found):
        duplicates.met[duplicates.found[at]] = False
    return n_found, places


@inner_kernel
def _size(duplicates: Duplicates, group: int) -> int:
    return duplicates.starts[group + 1] - duplicates.starts[group]


@inner_kernel
def _hold(
    duplicates: Duplicates, group: int, count: int, inside: Bools, moves: Ints, n_moves: int
) -> int:
    """Have the first `count` rows of a group inside, and add the rows that change to `moves`."""
    start, held = duplicates.starts[group], duplicates.held[group]
    for at in range(start + min(held, count), start + max(held, count)):
        moves[n_moves] = duplicates.members[at]
        inside[moves[n_moves]] = count > held
        n_moves += 1
    duplicates.held[group] = count
    return n_moves


@inner_kernel
def _limit_for(duplicates: Duplicates, n_groups: int, places: int) -> int:
    """Return the row before which the first groups found have `places` rows between them."""
    first, last = 0, duplicates.groups.size
    while first < last:
        middle, count = (first + last) // 2, 0
        for at in range(n_groups):
            count += _n_before(duplicates, duplicates.found[at], middle)
        if count >= places:
            last = middle
        else:
            first = middle + 1
    return first


@inner_kernel
def _n_before(duplicates: Duplicates, group: int, row: int) -> int:
    first, last = duplicates.starts[group], duplicates.starts[group + 1]
    while first < last:
        middle = (first + last) // 2
        if duplicates.members[middle] < row:
            first = middle + 1
        else:
            last = middle
    return first - duplicates.starts[group]
