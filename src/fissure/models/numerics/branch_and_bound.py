"""The loop of every family's bounded split search. The family supplies the bounds and refits."""

from collections.abc import Callable

import numpy as np

from fissure.models.base import Choice, first_best
from fissure.runtime.arrays import Bools, Floats, Ints


def branch_and_bound(
    n_candidates: int,
    bounds: Callable[[Ints], tuple[Floats, Floats]],
    refine: Callable[[Ints, int, Bools, float], None],
    node_objective: float,
    margin: float,
    resolution: float = 0.0,
) -> Choice:
    """Refine until every candidate is settled, or bounded more than `margin` above the best.

    `bounds(alive)` returns lower and upper bounds on the objectives of the candidates still open.
    Bounds within `resolution` settle a candidate, and an infinite lower bound marks a failed fit.
    `refine(alive, place, settled, best)` tightens some bounds, usually by a refit. Here `place` is
    that of the unsettled candidate with the least lower bound, and `best` is the least upper bound.
    """
    alive, n_failed = np.arange(n_candidates), 0
    while True:
        lower, upper = bounds(alive)
        n_failed += int(np.count_nonzero(lower == np.inf))
        best = float(upper.min(initial=np.inf))
        contending = (lower <= best + margin) & (lower < np.inf)
        if not contending.all():
            alive, lower, upper = alive[contending], lower[contending], upper[contending]
        settled = upper <= lower + resolution
        if settled.all():
            choice = first_best(upper, node_objective)
            index = None if choice.index is None else int(alive[choice.index])
            return Choice(index, choice.objective, n_failed)
        refine(alive, int(np.where(settled, np.inf, lower).argmin()), settled, best)
