"""The groups that searches from random starts find, in words, as a table and as plain values."""

from typing import Any

import numpy as np
import pandas as pd

from fissure.forward.searches.clusters import ClusterRecord
from fissure.forward.verdict.signals import FEWEST_STEPS
from fissure.views.formats import count, counted, joined, number, paragraph, plain, text_table
from fissure.views.tables.search import sorted_labels, source_dict
from fissure.views.text.search import heading, named_rows

_FEW_SEARCHES = 3


def cluster_sentences(record: ClusterRecord) -> list[str]:
    """Return the finding, with the headline first."""
    groups, n_rows = record.groups, len(record.X)
    searches = counted(len(record.searches.curves), "search", "searches")
    if n_rows - record.min_size < FEWEST_STEPS:
        return [
            f"No verdict on groups: {counted(n_rows, 'row')} leave no room for a group of "
            f"{count(record.min_size)}. Look at the plot, or lower min_size."
        ]
    if not groups:
        return [
            f"No groups: in {searches}, no set of {count(record.min_size)} rows or more stands "
            "apart from the rest."
        ]
    sizes = joined([count(len(group.rows)) for group in groups])
    sentences = [f"{counted(len(groups), 'group')}, of {sizes} rows, found in {searches}."]
    others = np.flatnonzero(record.labels == 0)
    if len(others):
        verb = "is" if len(others) == 1 else "are"
        named = named_rows(record.source, others)
        sentences.append(f"{counted(len(others), 'row')} {verb} in no group: {named}.")
    if len(others) >= record.min_size:
        sentences.append("They are enough to hold another group: search them alone.")
    for at, group in enumerate(groups, 1):
        if group.n_searches < _FEW_SEARCHES:
            found = counted(group.n_searches, "search", "searches")
            sentences.append(f"Only {found} found group {at}: raise n_starts to be sure of it.")
    return sentences


def cluster_table(record: ClusterRecord) -> pd.DataFrame:
    """Return a row for each group."""
    rows = [(len(g.rows), g.n_searches, *record.estimates(g)) for g in record.groups]
    index = pd.RangeIndex(1, len(rows) + 1, name="group")
    return pd.DataFrame(rows, index=index, columns=["n", "n_searches", *record.source.names])


def cluster_cells(record: ClusterRecord) -> list[tuple[str, ...]]:
    """Write out a column for each group, under a line of headings."""
    names = [f"mean of {name}" if record.y is None else name for name in record.source.names]
    columns = [["", "rows", "searches that found it", *names]]
    for at, group in enumerate(record.groups, 1):
        sizes = count(len(group.rows)), count(group.n_searches)
        columns.append([f"group {at}", *sizes, *map(number, record.estimates(group))])
    return list(zip(*columns, strict=True))


def cluster_text(record: ClusterRecord) -> str:
    """Return the printed form."""
    parts = [
        heading("Search from random starts", record.source),
        paragraph(" ".join(cluster_sentences(record))),
    ]
    if record.groups:
        header, *rows = cluster_cells(record)
        parts.append(text_table(header, rows))
    return "\n\n".join(parts)


def cluster_dict(record: ClusterRecord) -> dict[str, Any]:
    """Return the groups as strict JSON values, with rows by label."""
    source = record.source
    return {
        "method": "cluster_search",
        **source_dict(source),
        "n_starts": len(record.searches.curves),
        "min_size": record.min_size,
        "finding": cluster_sentences(record),
        "groups": [
            {
                "rows": sorted_labels(source, group.rows),
                "n_searches": group.n_searches,
                "estimates": plain(dict(zip(source.names, record.estimates(group), strict=True))),
            }
            for group in record.groups
        ],
        "unassigned": sorted_labels(source, np.flatnonzero(record.labels == 0)),
    }
