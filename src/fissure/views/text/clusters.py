"""The groups that searches from random starts find."""

from typing import Any

import numpy as np
import pandas as pd

from fissure.forward.searches.clusters import ClusterRecord
from fissure.forward.verdict.signals import FEWEST_STEPS
from fissure.views.formats import count, counted, joined, number, text_table
from fissure.views.text.search_view import View

_FEW_SEARCHES = 3


class ClusterView(View[ClusterRecord]):
    method = "cluster_search"
    title = "Search from random starts"

    def finding(self) -> list[str]:
        record = self.record
        searches = counted(len(record.searches.curves), "search", "searches")
        if len(record.X) - record.min_size < FEWEST_STEPS:
            return [
                f"No verdict on groups: {counted(len(record.X), 'row')} leave no room for a group "
                f"of {count(record.min_size)}. Look at the plot, or lower min_size."
            ]
        if not (groups := record.groups):
            return [
                f"No groups: in {searches}, no set of {count(record.min_size)} rows or more stands "
                "apart from the rest."
            ]
        sizes = joined([count(len(group.rows)) for group in groups])
        sentences = [f"{counted(len(groups), 'group')}, of {sizes} rows, found in {searches}."]
        if n_others := len(others := np.flatnonzero(record.labels == 0)):
            subject = f"{counted(n_others, 'row')} {'is' if n_others == 1 else 'are'}"
            sentences.append(f"{subject} in no group: {self.named(others)}.")
        if n_others >= record.min_size:
            sentences.append("They are enough to hold another group: search them alone.")
        for at, group in enumerate(groups, 1):
            if group.n_searches < _FEW_SEARCHES:
                found = counted(group.n_searches, "search", "searches")
                sentences.append(f"Only {found} found group {at}: raise n_starts to be sure of it.")
        return sentences

    def table(self) -> pd.DataFrame:
        """Return a row for each group."""
        rows = [(len(g.rows), g.n_searches, *self.record.estimates(g)) for g in self.record.groups]
        index = pd.RangeIndex(1, len(rows) + 1, name="group")
        return pd.DataFrame(rows, index=index, columns=["n", "n_searches", *self.source.names])

    def cells(self) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
        """Write out that table on its side: the headings, and the lines."""
        names = [name if self.source.response else f"mean of {name}" for name in self.source.names]
        columns = [["", "rows", "searches that found it", *names]]
        for at, n, n_searches, *estimates in self.table().itertuples():
            columns.append([f"group {at}", count(n), count(n_searches), *map(number, estimates)])
        header, *lines = zip(*columns, strict=True)
        return header, lines

    def details(self) -> list[str]:
        return [text_table(*self.cells())] if self.record.groups else []

    def options(self) -> dict[str, Any]:
        return {"n_starts": len(self.record.searches.curves), "min_size": self.record.min_size}

    def values(self) -> dict[str, Any]:
        groups = [
            {
                "rows": self.sorted_labels(group.rows),
                "n_searches": group.n_searches,
                "estimates": dict(
                    zip(self.source.names, self.record.estimates(group), strict=True)
                ),
            }
            for group in self.record.groups
        ]
        unassigned = self.sorted_labels(np.flatnonzero(self.record.labels == 0))
        return {**self.options(), "groups": groups, "unassigned": unassigned}
