"""The search from random starts: do the rows fall into groups, and which are they?"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from fissure import limits
from fissure.api.searches.arguments import SearchArguments, search_function
from fissure.api.searches.inputs import linear_arrays, noted, prepare_search, start_rows
from fissure.api.searches.result import SearchResult
from fissure.errors import OptionError, listing
from fissure.forward.record import SearchRecord
from fissure.forward.rule.outliers import find_outliers
from fissure.forward.searches.clusters import ClusterRecord, Group, default_min_size, find_groups
from fissure.forward.searches.random_starts import search_from_many
from fissure.forward.verdict.rounding import find_grid, jitter_rounded
from fissure.runtime.arrays import Ints
from fissure.runtime.files import FilePath
from fissure.runtime.options import as_list, check_number, listed_options
from fissure.views.text.clusters import ClusterView

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ClusterSearch(SearchResult[ClusterRecord]):
    """Searches from random starts, and the groups that they find. `cluster_search` returns one.

    Arrays of rows hold positions in the table passed, counted from 0.
    """

    _view_type = ClusterView

    @property
    def groups(self) -> tuple[Ints, ...]:
        """The rows of each group, the largest first. One population gives none."""
        return tuple(self.record.source.positions[group.rows] for group in self.record.groups)

    @property
    def labels(self) -> pd.Series:
        """The group of each row searched, by row label: 1, 2, ..., or 0 if it is in none."""
        return pd.Series(self.record.labels, index=self.record.source.labels, name="group")

    @property
    def starts(self) -> tuple[Ints, ...]:
        """The first subset of each search. Passing them as `starts` replays the searches."""
        positions = self.record.source.positions
        return tuple(positions[part.path.start] for part in self.record.searches.parts)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The minimum distance or deletion residual, indexed by m, with a column for each start."""
        searches = self.record.searches
        return pd.DataFrame(searches.curves.T, index=pd.Index(searches.steps, name="m"))

    def subsets(self, m: int) -> pd.DataFrame:
        """Return each distinct subset of size `m`: its `rows`, `n_searches` and `searches`."""
        steps, positions = self.record.searches.steps, self.record.source.positions
        check_number("m", m, steps[0], steps[-1], whole=True)
        found = self.record.searches.subsets(m)
        return pd.DataFrame(
            [(positions[rows], len(searches), searches) for rows, searches in found],
            columns=["rows", "n_searches", "searches"],
        )

    def summary(self) -> pd.DataFrame:
        """Return each group's size, the searches that found it, and its means or coefficients."""
        return self._view.table()

    @listed_options()
    def plot(self, kind: str = "starts", *, columns: Sequence[str] | None = None) -> Figure:
        """Return the curves on their envelopes or, as "scatter", the groups among the data."""
        return self._plot(kind, columns=columns)

    @listed_options()
    def report(self, path: FilePath, *, rows: bool = True) -> None:
        """Write one HTML file that works offline. `rows=False` leaves out the rows' values."""
        self._write_report(path, rows=rows)


@search_function(SearchArguments)
def cluster_search(
    formula: str,
    data: Any,
    *,
    n_starts: int = 200,
    min_size: int | None = None,
    starts: Iterable[Any] | None = None,
    **options: Unpack[SearchArguments],
) -> ClusterSearch:
    """Search from many random starts, and report the groups at whose edges the searches stall.

    The number of groups need not be known, and a row may belong to none.

    Args:
        formula: "~ a + b + c" for normal clusters, or "y ~ x" for groups with their own regression.
        data: A table, or a file's path. Rows with a missing value are left out and counted.
        n_starts: The number of searches. A small group, or many variables, needs more.
        min_size: The smallest group looked for. By default it is 15 rows and 5 more for each
            variable or coefficient, but no more than a third of the rows or less than 2% of them.
            Smaller sets are often tight by chance.
        starts: The first subsets, as positions counted from 0, in place of random ones.
        **options: Those of `SearchArguments`. The "fsda" rules do not undo coarse rounding.
    """
    check_number("n_starts", n_starts, 1, whole=True)
    if min_size is not None:
        check_number("min_size", min_size, 1, whole=True)
    inputs = prepare_search(formula, data, options)
    source = inputs.source
    X, y = (inputs.data.X, None) if inputs.model is None else linear_arrays(inputs, "This search")
    given = [np.asarray(start_rows(rows, source)) for rows in as_list(starts)]
    if starts is not None and not given:
        raise OptionError("starts is empty. Give a list of subsets, or leave it out.")
    limits.CLUSTER_STEPS.check((len(given) or n_starts) * len(X), "This search")
    rows, response, rounded = X, y, list[str]()
    if y is None and not inputs.is_published:
        rows, steps = jitter_rounded(X, source.seed)
        rounded = [source.names[j] for j in steps]
    elif y is not None and not inputs.is_published and (grid := find_grid(y)):
        response = grid.drawn(np.random.default_rng([source.seed, 2]))
        rounded = [source.response]
    if rounded:
        note = f"The rounding of {listing(rounded)} was undone at random, as it makes false groups."
        source = noted(source, note)
    searches = search_from_many(rows, response, source.names, inputs.setup, given or int(n_starts))
    smallest = int(min_size or default_min_size(*X.shape))
    groups = find_groups(searches, rows, response, smallest)
    if len(groups) == 1 and not inputs.is_published:
        stands = _stands_apart(groups[0], inputs, len(searches.curves), smallest)
        groups = groups if stands else ()
    return ClusterSearch(
        ClusterRecord(source=source, X=X, y=y, searches=searches, min_size=smallest, groups=groups)
    )


def _stands_apart(group: Group, inputs: SearchRecord, n_starts: int, min_size: int) -> bool:
    """Whether a lone group is more than the dense part of one skewed or long-tailed population.

    The outlier rule must find a gap, or a minority must show again once any skewness is undone.
    """
    data, setup = inputs.data, inputs.setup
    boundary = find_outliers(inputs.model, data, setup).boundary
    if boundary.groups or 2 * len(group.rows) > len(data):
        return bool(boundary.groups)
    Y = boundary.reference.adapted(data).X
    if np.array_equal(Y, data.X):
        return True
    Y = jitter_rounded(Y, setup.seed)[0]
    searches = search_from_many(Y, None, inputs.source.names, setup, n_starts)
    return bool(find_groups(searches, Y, None, min_size))
