"""The number of ways to group categories, by which Bonferroni's bound multiplies (Kass, 1980)."""

import math

from fissure.firm.workspace import FLOATING, FREE
from fissure.runtime.arrays import Floats
from fissure.runtime.kernel import inner_kernel


@inner_kernel
def log_multiplier(c: int, k: int, rule: int, exhaustive: bool, spare: Floats) -> float:
    """Return the log of the number of legal groupings of c categories into 2 <= k <= c groups.

    For an exhaustive search it is IBM's count instead. `spare` has room for c numbers.
    """
    if exhaustive:
        return math.log(c * (c - 1) * (c + 1 if rule == FREE else 1) / 2) if c > 2 else 0.0
    if rule == FREE:
        # spare[d] holds log S(j + d, j), the Stirling number, as j goes from 1 to k.
        for extra in range(c - k + 1):
            spare[extra] = 0.0
        for j in range(2, k + 1):
            for extra in range(1, c - k + 1):
                joining = spare[extra - 1] + math.log(j)
                gap = abs(joining - spare[extra])
                spare[extra] = max(joining, spare[extra]) + math.log1p(math.exp(-gap))
        return spare[c - k]
    log_cuts = math.lgamma(c) - math.lgamma(k) - math.lgamma(c - k + 1)  # C(c - 1, k - 1)
    if rule == FLOATING:  # C(c - 2, k - 2) + k C(c - 2, k - 1)
        return log_cuts + math.log((k - 1 + k * (c - k)) / (c - 1))
    return log_cuts
