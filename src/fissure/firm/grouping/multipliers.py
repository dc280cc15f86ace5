"""The number of ways to group categories, by which Bonferroni's bound multiplies (Kass, 1980)."""

import math

from fissure.firm.grouping.workspace import FLOATING, FREE
from fissure.runtime.arrays import Floats
from fissure.runtime.kernel import inner_kernel, kernel


@kernel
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


@inner_kernel
def log_group_count_factor(log_p: float, c: int, rule: int, has_several_df: bool) -> float:
    """Return the log of a further factor, because the search chooses k as well as the groups.

    Kass's count is for one k, so a Bonferroni p-value of 0.001 comes up as often as 0.0016 even in
    large normal samples. c - 1 would be a rigorous factor. This one follows the excess found by
    simulation, which grows with -log p and is largest for three to five ordered categories.
    """
    at_5_percent = 0.9 if rule == FREE else 0.97 if rule == FLOATING else 1.1
    at_5_percent -= 0.03 * min(max(c - 5, 0), 5)
    factor = at_5_percent + (0.14 if has_several_df else 0.075) * (-log_p - 3)
    return math.log(min(max(factor, 1.0), c - 1.0))
