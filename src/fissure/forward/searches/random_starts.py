"""Many searches from random starts. Those that reach the same subset share the rest of the work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fissure.distributions.envelopes import MultivariateNull, NullDistribution, RegressionNull
from fissure.forward.core.checks import check_regression
from fissure.forward.core.records import Path, Setup
from fissure.forward.core.subsets import random_subsets
from fissure.forward.linear.search import search_linear
from fissure.forward.multivariate.distances import run_multivariate
from fissure.forward.multivariate.search import require_start, require_variables
from fissure.forward.multivariate.start import standardise
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.progress import progress
from fissure.runtime.threads import thread_map

_FIRST_MEETING = 400  # below this size a step costs less than comparing subsets does
_GROWTH = 3


class PartialSearch(NamedTuple):
    """One search, as far as it had to go alone."""

    path: Path
    statistic: Floats
    follows: int | None = None  # the search that it coincides with from the end of `path`


@dataclass(frozen=True, eq=False)
class RandomStarts:
    """The searches, of multivariate data or a linear regression."""

    null: NullDistribution
    parts: tuple[PartialSearch, ...]
    steps: Ints  # from the largest start to n
    curves: Floats  # (n_searches, n_steps): r(m)

    def path_at(self, search: int, m: int) -> Path:
        """Return a path that holds a search's subset of size `m`."""
        part = self.parts[search]
        while part.follows is not None and m >= part.path.first + len(part.path.ends):
            part = self.parts[part.follows]
        return part.path

    def subset(self, search: int, m: int) -> Ints:
        """Return the rows of a search's S(m)."""
        return np.flatnonzero(self.path_at(search, m).inside(m))

    def subsets(self, m: int) -> list[tuple[Ints, list[int]]]:
        """Return each distinct S(m) with the searches that hold it, the commonest first."""
        found: dict[bytes, tuple[Ints, list[int]]] = {}
        for search in range(len(self.parts)):
            rows = self.subset(search, m)
            found.setdefault(rows.tobytes(), (rows, []))[1].append(search)
        return sorted(found.values(), key=lambda pair: -len(pair[1]))


def search_from_many(
    X: Floats, y: Floats | None, names: tuple[str, ...], setup: Setup, starts: int | Sequence[Ints]
) -> RandomStarts:
    """Search from some starts, or from so many random ones. Without `y`, X holds the variables."""
    n_rows, null = len(X), MultivariateNull(len(names)) if y is None else RegressionNull(len(names))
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

    def run_from(search: int) -> PartialSearch:
        if y is None:
            part = PartialSearch(*run_multivariate(scaled, starts[search], until)[:2])
        else:
            own = replace(setup, start=starts[search])
            trace = search_linear(X, y, names, own, checked=True, until=until)
            part = PartialSearch(trace.path, trace.statistic)
        count(until / n_rows)
        return part

    parts: dict[int, PartialSearch] = {}
    alone, until = list(range(len(starts))), max(_FIRST_MEETING, first)
    with progress("Searching from each start", 1.5 * len(starts)) as count:
        while alone:
            until = until if _GROWTH * until < 2 * n_rows else n_rows
            leaders: dict[bytes, int] = {}
            for search, part in zip(
                alone, thread_map(run_from, alone, setup.n_threads), strict=True
            ):
                leader = leaders.setdefault(np.packbits(part.path.inside(until)).tobytes(), search)
                parts[search] = part if leader == search else part._replace(follows=leader)
            alone, until = list(leaders.values()) * (until < n_rows), _GROWTH * until
    curves = np.empty((len(starts), n_rows - first + 1))
    for search, part in sorted(parts.items()):  # a search follows only an earlier one
        own = part.statistic[first - part.path.first :]
        curves[search, : len(own)] = own
        if part.follows is not None:
            curves[search, len(own) - 1 :] = curves[part.follows, len(own) - 1 :]
    ordered = tuple(parts[search] for search in range(len(starts)))
    return RandomStarts(null, ordered, np.arange(first, n_rows + 1), curves)
