"""The searches of a table's groups as one table, and in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fissure.forward.core.records import SearchSource
from fissure.forward.record import SearchRecord
from fissure.views.cells import cells
from fissure.views.formats import count, counted, in_order, paragraph, plain, some_rows, text_table
from fissure.views.tables.search import row_records, source_dict, verdicts
from fissure.views.text.search import heading
from fissure.views.text.search_rule import rule_sentences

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


def stacked(groups: Groups, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return a table for each group, one under another, after the columns that name the group."""
    table = pd.concat([each for each in tables if len(each)] or tables[:1])
    places = np.repeat(np.arange(len(tables)), [len(each) for each in tables])
    keys = pd.DataFrame(list(groups.records)).iloc[places]
    for at, name in enumerate(groups.by):
        table.insert(at, f"{name}_" if name in table else name, keys[at].to_numpy())
    return table


def units(groups: Groups) -> pd.DataFrame:
    """Return every row's verdict, in the table's order."""
    tables = [
        verdicts(record, np.arange(len(record.data)), blame=False).assign(outlier=~record.clean)
        for record in groups.records.values()
    ]
    return stacked(groups, tables).sort_values("position")


def flagged(groups: Groups) -> pd.DataFrame:
    """Return the outliers of all the groups, the least likely first."""
    tables = [verdicts(record, record.ranked) for record in groups.records.values()]
    return stacked(groups, tables).sort_values("p_adjusted", kind="stable")


def groups_table(groups: Groups) -> pd.DataFrame:
    """Return a line for each group."""
    lines = [
        (*key, len(record.data), len(record.ranked), _note(record))
        for key, record in groups.records.items()
    ]
    lines += [(*key, n, np.nan, f"Not searched. {why}") for key, (n, why) in groups.skipped.items()]
    own = [f"{name}_" if name in groups.by else name for name in ("n", "n_outliers", "note")]
    return pd.DataFrame(lines, columns=[*groups.by, *own])


def _note(record: SearchRecord) -> str:
    rule = [] if record.is_published else rule_sentences(record)
    return " ".join([*record.source.sample.notes, *rule])


def groups_sentences(groups: Groups) -> list[str]:
    """Return the finding, with the headline first."""
    labels, records = flagged(groups).index, groups.records.values()
    searched = counted(len(records), "group")
    n_hit = sum(len(record.ranked) > 0 for record in records)
    found = f"{counted(len(labels), 'outlier')}, in {count(n_hit)} of {searched}"
    sentences = [f"{found}: {some_rows(labels, 10)}." if n_hit else f"No outliers in {searched}."]
    if groups.skipped:
        key, (_, why) = next(iter(groups.skipped.items()))
        lost = f"{counted(len(groups.skipped), 'group')} could not be searched: see groups()."
        sentences.append(f"{lost} In {group_name(key)}: {why}")
    return sentences


def groups_text(groups: Groups) -> str:
    """Return the printed form."""
    sizes = groups_table(groups).iloc[:, :-1]
    sizes = sizes.sort_values(sizes.columns[-1], ascending=False, kind="stable")
    outliers = flagged(groups).drop(columns="position")
    outliers.insert(0, "outlier", list(map(str, outliers.index)), allow_duplicates=True)
    parts = [
        heading(f"Forward search by {', '.join(groups.by)}", groups.source),
        paragraph(" ".join(groups_sentences(groups))),
    ]
    for table, method in ((outliers, "flagged"), (sizes, "groups")):
        if len(table):
            rest = f"\n... and {count(len(table) - _MOST_LINES)} more: see {method}()"
            parts.append(
                text_table(*cells(table.head(_MOST_LINES))) + rest * (len(table) > _MOST_LINES)
            )
    return "\n\n".join(parts)


def groups_dict(groups: Groups) -> dict[str, Any]:
    """Return the verdict as strict JSON values, with rows by label."""
    outliers = flagged(groups)
    return {
        "method": "forward_search",
        **source_dict(groups.source),
        "by": list(groups.by),
        "finding": groups_sentences(groups),
        "outliers": in_order(outliers.index.tolist()),
        "flagged": row_records(outliers),
        "groups": plain(groups_table(groups).to_dict("records")),
    }
