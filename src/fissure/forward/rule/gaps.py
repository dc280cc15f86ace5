"""Tell a separate group of rows from a long tail.

However long a tail is, its density falls. So a stretch of the line that holds rows more densely
than the stretch before it shows a second mode, as in Dümbgen and Walther (2008). The counts of the
two stretches are compared by a binomial test, against a tail as long as Cauchy's.
"""

import itertools
import math

import numpy as np
from scipy import special

from fissure.forward.rule.records import TINY, Group, median_and_scale
from fissure.runtime.arrays import Bools, Floats

FEWEST_IN_A_GROUP = 4

_EDGES = np.append(np.arange(1.5, 6, 0.25), np.geomspace(6, 30, 18))  # in standard deviations
_WINDOWS = np.array([*itertools.combinations(range(len(_EDGES)), 3)]).T
_NEAREST = 2.5  # where a group may begin
_DENSER = 2.0  # than the gap
_LEVEL = 0.01  # of each of the overlapping tests
_POPULATION = 0.375  # of the rows
_BESIDE = 5.5  # standard deviations
_LASTING = 0.75  # of a group's rows


def find_group(direction: Floats, places: Floats, level: float) -> Group | float:
    """Return the group beyond the clearest gap among the positive `places`.

    Without one, return how far the rows belong in the fit: 0 or, where nearly half of them form a
    second population right beside the first, to its far side. Neither half is then outlying.
    """
    far = np.unique(places[places > _EDGES[0]])  # copies of a row count once
    counts = np.searchsorted(far, _EDGES)[_WINDOWS]
    (start, middle, end), (in_gap, in_group) = _EDGES[_WINDOWS], np.diff(counts, axis=0)
    at = np.flatnonzero(
        (in_group >= FEWEST_IN_A_GROUP)
        & (2 * in_group > len(far) - counts[1])  # no mere bump in a tail that goes on
        & (middle >= _NEAREST)
        & (in_group * (middle - start) > _DENSER * in_gap * (end - middle))
    )
    share = (1 / middle - 1 / end) / (1 / start - 1 / end)
    p = special.betainc(in_group[at], in_gap[at] + 1, share[at])
    if not len(at) or p.min() > _LEVEL:
        return 0.0
    best = at[p.argmin()]
    centre, scale = median_and_scale(far[counts[1, best] : counts[2, best]])
    edge = centre - 3 * scale
    cut = max((start[best] + middle[best]) / 2, min(edge, middle[best]), _NEAREST)
    size = int(np.count_nonzero(far > cut))
    if size > _POPULATION * len(places) and centre < _BESIDE:
        return float(centre + 2)
    return _group_beyond(cut, size, direction, len(places), level) or 0.0


def lasting_group(direction: Floats, places: Floats, members: Bools, level: float) -> Group | None:
    """Return a group that an earlier fit set apart, if most of its rows are still the farthest."""
    n_members = np.count_nonzero(members)
    cut = max(np.partition(places, -n_members - 1)[-n_members - 1], _NEAREST)
    if np.count_nonzero(members & (places > cut)) < _LASTING * n_members:
        return None
    return _group_beyond(cut, int(np.sum(places > cut)), direction, len(places), level)


def _group_beyond(
    cut: float, size: int, direction: Floats, n_rows: int, level: float
) -> Group | None:
    """Return the rows beyond a cut as a group, unless normal errors might put so many there."""
    p = special.betainc(size, n_rows - size + 1, special.ndtr(-cut)) * 2 * len(_EDGES)
    if p > level:
        return None
    return Group(direction=direction, cut=float(cut), log_p=math.log(max(p, TINY)))
