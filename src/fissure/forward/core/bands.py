"""Choose the rows of least discrepancy while looking only at those near the cut-off.

Band 0 holds every row, and each further band about a quarter of the one before. A band is drawn
around the cut-off c of the moment. A row whose discrepancy moves by at most s for each unit that
the fit drifts has the slack

    (discrepancy - c) / (s + RISE) outside the subset, (c - discrepancy) / (s + FALL) inside it,

and the band keeps the rows whose slack is at most its radius. So, while the drift is below the
radius, the rows left out stay above c + RISE * radius or below c - FALL * radius. A step whose
cut-off lies between those two limits is the step that looking at every row would take.
"""

from typing import NamedTuple

import numpy as np

from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel

MAX_DEPTH = 16
RISE, FALL = 1.0, 0.4  # the cut-off mostly rises, so it gets more room above than below
FINEST = 96  # a band of no more rows is not narrowed

# These set only the speed: the path is the same for any values.
_KEPT_SHARE = 0.25
_USELESS_SHARE = 0.75
_N_PROBES = 48


class Bands(NamedTuple):
    """The nested bands of some rows. All but the last two fields have an entry for each depth."""

    rows: Ints  # (n_depths, n_rows), increasing within a band
    sizes: Ints
    centres: Floats
    radii: Floats
    floors: Floats  # inside rows that the band lacks are below this
    ceilings: Floats  # and outside rows above this
    depth: Ints  # (1,): the innermost band that stands
    cut_off: Floats  # (1,): that of the last step


def new_bands(rows: Ints) -> Bands:
    """Return band 0 of `rows`, with room for narrower ones."""
    n_depths = min(MAX_DEPTH, len(rows).bit_length() // 2 + 1)
    table = np.empty((n_depths, len(rows)), dtype=np.int32)
    table[0] = rows
    return Bands(
        rows=table,
        sizes=np.full(n_depths, len(rows)),
        centres=np.zeros(n_depths),
        radii=np.zeros(n_depths),
        floors=np.full(n_depths, -np.inf),
        ceilings=np.full(n_depths, np.inf),
        depth=np.zeros(1, dtype=np.intp),
        cut_off=np.full(1, np.nan),
    )


@inner_kernel
def narrow(
    bands: Bands, inside: Bools, slacks: Floats, sensitivities: Floats, tolerance: float
) -> bool:
    """Draw a band within the innermost one, unless ties would leave it nearly as large.

    `slacks` comes in holding the discrepancies of the innermost band's rows, and is overwritten.
    """
    depth, centre = bands.depth[0], bands.cut_off[0]
    parent, child, size = bands.rows[depth], bands.rows[depth + 1], bands.sizes[depth]
    for at in range(size):
        is_inside = inside[np.uint32(parent[at])]
        gap = (slacks[at] - centre) * (1 - 2 * is_inside)
        slacks[at] = gap / (sensitivities[at] + (FALL if is_inside else RISE))
    n_probes, probes = 0, sensitivities
    for at in range(0, size, max(1, size // _N_PROBES)):
        if slacks[at] > 4 * tolerance / FALL:
            probes[n_probes] = slacks[at]
            n_probes += 1
    if n_probes == 0:
        return False
    radius = kth_smallest(probes, n_probes, int(_KEPT_SHARE * n_probes))
    kept = 0
    for at in range(size):
        child[np.uint32(kept)] = parent[at]
        kept += not slacks[at] >= radius  # NaN, which is no bound at all, stays
    if kept > _USELESS_SHARE * size or radius == np.inf:
        return False
    depth += 1
    bands.depth[0], bands.sizes[depth] = depth, kept
    bands.centres[depth], bands.radii[depth] = centre, radius
    bands.floors[depth] = max(centre - FALL * radius, bands.floors[depth - 1])
    bands.ceilings[depth] = min(centre + RISE * radius, bands.ceilings[depth - 1])
    return True


@kernel
def find_cut_off(rows: Ints, values: Floats, inside: Bools, gain: int, scratch: Floats) -> float:
    """Return the largest of the values that are in the subset once it has gained `gain` rows.

    NaN means that `rows` are too few to tell.
    """
    nearest, farthest = plain_extremes(rows, values, inside)
    # Only where the values inside and outside overlap is anything in doubt.
    low = nearest if gain > 0 else min(nearest, farthest) if gain == 0 else -np.inf
    high = max(nearest, farthest) if gain <= 1 else np.inf
    rank, n_doubtful = gain - 1, 0
    for at in range(rows.size):
        value = values[at]
        rank += int(inside[np.uint32(rows[at])]) - int(value < low)
        scratch[n_doubtful] = value
        n_doubtful += (low <= value) & (value <= high)
    return kth_smallest(scratch, n_doubtful, rank) if 0 <= rank < n_doubtful else np.nan


@kernel
def interchange(
    rows: Ints, values: Floats, inside: Bools, gain: int, tied: tuple[float, float], moves: Ints
) -> int:
    """Put `gain` more rows inside, list who moved, and return how many did.

    Values below the range `tied` are in. Those within it fill the places left, lower rows first.
    """
    low, high = tied
    places = gain
    for at in range(rows.size):
        places += int(inside[np.uint32(rows[at])]) - int(values[at] < low)
    n_moves = 0
    for at in range(rows.size):
        row, belongs = rows[at], values[at] < low
        if (values[at] <= high) != belongs and places > 0:
            belongs = True
            places -= 1
        if belongs != inside[row]:
            inside[row] = belongs
            moves[n_moves] = row if belongs else ~row
            n_moves += 1
    return n_moves


@kernel
def plain_extremes(rows: Ints, values: Floats, inside: Bools) -> tuple[float, float]:
    """Return the smallest of the values outside the subset, and the largest inside it."""
    nearest, farthest = np.inf, -np.inf
    for at in range(rows.size):
        is_inside, value = inside[np.uint32(rows[at])], values[at]
        nearest = min(nearest, np.inf if is_inside else value)
        farthest = max(farthest, value if is_inside else -np.inf)
    return nearest, farthest


@inner_kernel
def kth_smallest(values: Floats, size: int, k: int) -> float:
    """Return the value of rank `k`, from 0, among the first `size`, with smaller ones moved first.

    This is Hoare's selection. The values must not be NaN.
    """
    first, last = 0, size - 1
    while first < last:
        a, b, c = values[first], values[k], values[last]
        pivot = max(min(a, b), min(max(a, b), c))
        left, right = first, last
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if right < k:
            first = left
        if k < left:
            last = right
    return values[k]
