"""The searches of a table's groups as one table, and in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fissure.forward.core.records import SearchSource
from fissure.forward.record import SearchRecord
from fissure.views.cells import cells
from fissure.views.formats import count, counted, in_order, some_rows, text_table
from fissure.views.tables.search import row_records, verdicts
from fissure.views.text.search_rule import rule_sentences
from fissure.views.text.search_view import View

_MOST_LINES = 20


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Groups:
    """The search of each group, by its values in the columns `by`."""

    source: SearchSource  # of the whole table
    by: tuple[str, ...]
    records: Mapping[tuple[Any, ...], SearchRecord]
    skipped: Mapping[tuple[Any, ...], tuple[int, str]]  # the size, and why it was not searched


def group_name(key: tuple[Any, ...]) -> str:
    """Write a group's values."""
    return ", ".join(map(str, key))


class GroupsView(View[Groups]):
    method = "forward_search"
    title = "Forward search"

    def heading(self) -> str:
        return f"{self.title} by {', '.join(self.record.by)}"

    def stacked(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """Return a table for each group, one under another, after the columns that name it."""
        table = pd.concat([each for each in tables if len(each)] or tables[:1])
        places = np.repeat(np.arange(len(tables)), [len(each) for each in tables])
        keys = pd.DataFrame(list(self.record.records)).iloc[places]
        for at, name in enumerate(self.record.by):
            table.insert(at, f"{name}_" if name in table else name, keys[at].to_numpy())
        return table

    def flagged(self) -> pd.DataFrame:
        """Return the outliers of all the groups, the least likely first."""
        tables = [verdicts(record, record.ranked) for record in self.record.records.values()]
        return self.stacked(tables).sort_values("p_adjusted", kind="stable")

    def table(self) -> pd.DataFrame:
        """Return a line for each group."""
        groups = self.record
        lines: list[tuple[Any, ...]] = [
            (*key, len(record.data), len(record.ranked), _note(record))
            for key, record in groups.records.items()
        ]
        for key, (n_rows, why) in groups.skipped.items():
            lines.append((*key, n_rows, np.nan, f"Not searched. {why}"))
        own = [f"{name}_" if name in groups.by else name for name in ("n", "n_outliers", "note")]
        return pd.DataFrame(lines, columns=[*groups.by, *own])

    def finding(self) -> list[str]:
        """Return the finding, with the headline first."""
        labels, records = self.flagged().index, self.record.records.values()
        searched = counted(len(records), "group")
        n_hit = sum(len(record.ranked) > 0 for record in records)
        found = f"{counted(len(labels), 'outlier')}, in {count(n_hit)} of {searched}"
        found = f"{found}: {some_rows(labels, 10)}."
        sentences = [found if n_hit else f"No outliers in {searched}."]
        if skipped := self.record.skipped:
            key, (_, why) = next(iter(skipped.items()))
            lost = f"{counted(len(skipped), 'group')} could not be searched: see groups()."
            sentences.append(f"{lost} In {group_name(key)}: {why}")
        return sentences

    def details(self) -> list[str]:
        sizes = self.table().iloc[:, :-1]
        sizes = sizes.sort_values(sizes.columns[-1], ascending=False, kind="stable")
        outliers = self.flagged().drop(columns="position")
        outliers.insert(0, "outlier", list(map(str, outliers.index)), allow_duplicates=True)
        return [_first_lines(outliers, "flagged"), _first_lines(sizes, "groups")]

    def values(self) -> dict[str, Any]:
        outliers = self.flagged()
        return {
            "by": self.record.by,
            "outliers": in_order(outliers.index.tolist()),
            "flagged": row_records(outliers),
            "groups": self.table(),
        }


def _note(record: SearchRecord) -> str:
    rule = [] if record.is_published else rule_sentences(record)
    return " ".join([*record.source.sample.notes, *rule])


def _first_lines(table: pd.DataFrame, method: str) -> str:
    text = text_table(*cells(table.head(_MOST_LINES))) if len(table) else ""
    rest = len(table) - _MOST_LINES
    return f"{text}\n... and {count(rest)} more: see {method}()" if rest > 0 else text
