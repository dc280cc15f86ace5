"""Many searches from random starts. Those that reach the same subset share the rest of the work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fissure.distributions.envelopes import Law, MultivariateLaw, RegressionLaw
from fissure.forward.core.records import Path, Setup
from fissure.forward.core.subsets import random_subsets
from fissure.forward.linear.search import check_regression, search_linear
from fissure.forward.multivariate.search import require_start, require_variables, walk_multivariate
from fissure.forward.multivariate.start import standardise
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.progress import progress
from fissure.runtime.threads import thread_map

_FIRST_MEETING = 400  # below this size a step costs less than comparing subsets does
_GROWTH = 3


class Leg(NamedTuple):
    """One search, as far as it had to go alone."""

    path: Path
    statistic: Floats
    follows: int | None = None  # the search that it coincides with from the end of `path`


@dataclass(frozen=True, eq=False)
class RandomStarts:
    """The searches, of multivariate data or a linear regression."""

    law: Law
    legs: tuple[Leg, ...]
    steps: Ints  # from the largest start to n
    curves: Floats  # (n_searches, n_steps): r(m)

    def path_at(self, search: int, m: int) -> Path:
        """Return a path that holds a search's subset of size `m`."""
        leg = self.legs[search]
        while leg.follows is not None and m >= leg.path.first + len(leg.path.ends):
            leg = self.legs[leg.follows]
        return leg.path

    def subset(self, search: int, m: int) -> Ints:
        """Return the rows of a search's S(m)."""
        return np.flatnonzero(self.path_at(search, m).inside(m))

    def subsets(self, m: int) -> list[tuple[Ints, list[int]]]:
        """Return each distinct S(m) with the searches that hold it, the commonest first."""
        found: dict[bytes, tuple[Ints, list[int]]] = {}
        for search in range(len(self.legs)):
            rows = self.subset(search, m)
            found.setdefault(rows.tobytes(), (rows, []))[1].append(search)
        return sorted(found.values(), key=lambda pair: -len(pair[1]))


def search_from_many(
    X: Floats, y: Floats | None, names: tuple[str, ...], setup: Setup, starts: int | Sequence[Ints]
) -> RandomStarts:
    """Search from some starts, or from so many random ones. Without `y`, X holds the variables."""
    n_rows, law = len(X), MultivariateLaw(len(names)) if y is None else RegressionLaw(len(names))
    if y is None:
        require_variables(X, names)
        scaled = standardise(X).rows
    else:
        check_regression(X, y, names)
    if isinstance(starts, int):
        design = np.column_stack([np.ones(n_rows), scaled]) if y is None else X
        starts = list(random_subsets(design, starts, np.random.default_rng(setup.seed)))
    elif y is None:
        for start in starts:
            require_start(X, start, names)
    first = max(map(len, starts))

    def walk(search: int) -> Leg:
        if y is None:
            leg = Leg(*walk_multivariate(scaled, starts[search], until)[:2])
        else:
            own = replace(setup, start=starts[search])
            trace = search_linear(X, y, names, own, checked=True, until=until)
            leg = Leg(trace.path, trace.statistic)
        count(until / n_rows)
        return leg

    legs: dict[int, Leg] = {}
    alone, until = list(range(len(starts))), max(_FIRST_MEETING, first)
    with progress("Searching from each start", 1.5 * len(starts)) as count:
        while alone:
            until = until if _GROWTH * until < 2 * n_rows else n_rows
            leaders: dict[bytes, int] = {}
            for search, leg in zip(alone, thread_map(walk, alone, setup.n_threads), strict=True):
                leader = leaders.setdefault(np.packbits(leg.path.inside(until)).tobytes(), search)
                legs[search] = leg if leader == search else leg._replace(follows=leader)
            alone, until = list(leaders.values()) * (until < n_rows), _GROWTH * until
    curves = np.empty((len(starts), n_rows - first + 1))
    for search, leg in sorted(legs.items()):  # a search follows only an earlier one
        own = leg.statistic[first - leg.path.first :]
        curves[search, : len(own)] = own
        if leg.follows is not None:
            curves[search, len(own) - 1 :] = curves[leg.follows, len(own) - 1 :]
    ordered = tuple(legs[search] for search in range(len(starts)))
    return RandomStarts(law, ordered, np.arange(first, n_rows + 1), curves)
