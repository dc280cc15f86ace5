"""The searches of a table's groups, read as one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fissure.api.searches.scoring import Flagging
from fissure.api.searches.search import Search
from fissure.forward.scorer import Scorer, ScorerPart
from fissure.runtime.arrays import Ints
from fissure.runtime.files import FilePath
from fissure.runtime.options import listed_options
from fissure.views.tables import search_groups as group_tables
from fissure.views.tables.search_groups import Groups

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.views.report.page import Page


class GroupedSearch(Flagging):
    """A forward search of each group. `forward_search` returns one if it is given `by`.

    The level is shared among all the groups' rows. Positions are those of the whole table.

    Attributes:
        searches: Each group's `Search`, by its value or, for several columns, its tuple of values.
    """

    def __init__(self, record: Groups, searches: Mapping[tuple[Any, ...], Search]) -> None:
        self.record = record
        self.searches = {key if len(key) > 1 else key[0]: each for key, each in searches.items()}

    def _joined(self, name: str) -> Ints:
        return np.sort(np.concatenate([getattr(each, name) for each in self.searches.values()]))

    @property
    def outliers(self) -> Ints:
        """The rows declared outlying, in increasing order."""
        return self._joined("outliers")

    @property
    def outlier_labels(self) -> pd.Index:
        """The labels of the `outliers`, the farthest first."""
        return self._flagged().index

    @property
    def tail_rows(self) -> Ints:
        """The other rows that the published rule would declare, in increasing order."""
        return self._joined("tail_rows")

    @property
    def influential(self) -> Ints:
        """The rows that each move a slope of their group by a standard error."""
        return self._joined("influential")

    def groups(self) -> pd.DataFrame:
        """Return each group's size and number of outliers, or why it was not searched."""
        return group_tables.groups_table(self.record)

    def units(self) -> pd.DataFrame:
        """Return every row searched, with its group, residual or distance, and verdict."""
        return group_tables.units(self.record)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return each group's estimates with all its rows and without its outliers."""
        tables = [search.summary(level) for search in self.searches.values()]
        return group_tables.stacked(self.record, tables).reset_index(drop=True)

    def _flagged(self) -> pd.DataFrame:
        return group_tables.flagged(self.record)

    @property
    def _scorer(self) -> Scorer:
        tables = tuple(
            ScorerPart(key=key, specification=part.specification, boundary=part.boundary)
            for key, search in zip(self.record.records, self.searches.values(), strict=True)
            for part in search._scorer.tables
        )
        source = self.record.source
        return Scorer(formula=source.formula, title=source.title, by=self.record.by, tables=tables)

    def plot(self) -> Figure:
        """Return a picture of each group's residuals or distances."""
        from fissure.views.plots.searches.groups import plot_groups

        return plot_groups(self.record)

    @listed_options()
    def report(self, path: FilePath, *, rows: bool = True) -> None:
        """Write one HTML file that works offline. `rows=False` leaves out the rows' values."""
        self._write_report(path, rows=rows)

    def _page(self, **options: Any) -> Page:
        from fissure.views.report.search import groups_page

        return groups_page(self.record, **options)

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict as strict JSON values. Rows are given by their labels."""
        return group_tables.groups_dict(self.record)

    def __str__(self) -> str:
        return group_tables.groups_text(self.record)
