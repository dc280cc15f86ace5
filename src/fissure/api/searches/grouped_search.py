"""The searches of a table's groups, read as one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fissure.api.searches.scoring import Flagging
from fissure.api.searches.search import Search
from fissure.forward.scorer import Scorer
from fissure.runtime.arrays import Ints
from fissure.runtime.files import FilePath
from fissure.runtime.options import listed_options
from fissure.views.tables.search import verdicts
from fissure.views.tables.search_groups import Groups, GroupsView

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class GroupedSearch(Flagging[Groups]):
    """A forward search of each group. `forward_search` returns one if it is given `by`.

    The level is shared among all the groups' rows. Positions are those of the whole table.

    Attributes:
        searches: Each group's `Search`, by its value or, for several columns, its tuple of values.
    """

    _view_type = GroupsView

    def __init__(self, record: Groups) -> None:
        super().__init__(record)
        records = record.records.items()
        self.searches = {key if len(key) > 1 else key[0]: Search(each) for key, each in records}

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
        return self._view.table()

    def units(self) -> pd.DataFrame:
        """Return every row searched, with its group, residual or distance, and verdict."""
        tables = [
            verdicts(each, np.arange(len(each.data)), blame=False).assign(outlier=~each.clean)
            for each in self.record.records.values()
        ]
        return self._view.stacked(tables).sort_values("position")

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return each group's estimates with all its rows and without its outliers."""
        tables = [search.summary(level) for search in self.searches.values()]
        return self._view.stacked(tables).reset_index(drop=True)

    def _flagged(self) -> pd.DataFrame:
        return self._view.flagged()

    @property
    def _scorer(self) -> Scorer:
        return Scorer.of(self.record.records, self.record.by)

    def plot(self) -> Figure:
        """Return a picture of each group's residuals or distances."""
        return self._plot("groups")

    @listed_options()
    def report(self, path: FilePath, *, rows: bool = True) -> None:
        """Write one HTML file that works offline. `rows=False` leaves out the rows' values."""
        self._write_report(path, rows=rows)
