"""Tell a separate group of rows from a long tail.

However long a tail is, its density falls. So a stretch of the line that holds rows more densely
than the stretch before it shows a second mode, as in Dümbgen and Walther (2008). The counts of the
two stretches are compared by a binomial test, against a tail as long as Cauchy's.
"""

import itertools
import math

import numpy as np
from scipy import special

from fissure.forward.rule.records import TINY, Group
from fissure.runtime.arrays import Floats

FEWEST_IN_A_GROUP = 4

_EDGES = np.append(np.arange(1.5, 6, 0.25), np.geomspace(6, 30, 18))  # in standard deviations
_WINDOWS = np.array([*itertools.combinations(range(len(_EDGES)), 3)]).T
_NEAREST = 2.5  # where a group may begin
_DENSER = 2.0  # than the gap
_LEVEL = 0.01  # of each of the overlapping tests
_POPULATION = 0.375  # of the rows
_BESIDE = 5.5  # standard deviations
_MAD_TO_SD = 1.4826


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
    members = far[counts[1, best] : counts[2, best]]
    centre = np.median(members)
    edge = centre - 3 * _MAD_TO_SD * np.median(np.abs(members - centre))
    cut = max((start[best] + middle[best]) / 2, min(edge, middle[best]), _NEAREST)
    size = np.count_nonzero(far > cut)
    if size > _POPULATION * len(places) and centre < _BESIDE:
        return float(centre + 2)
    p_of_size = special.betainc(size, len(places) - size + 1, special.ndtr(-cut)) * 2 * len(_EDGES)
    if p_of_size > level:
        return 0.0
    return Group(direction=direction, cut=float(cut), log_p=math.log(max(p_of_size, TINY)))
