"""Tables with a line for each of some rows of a search."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from fissure.forward.core.records import SearchSource
from fissure.runtime.arrays import Ints
from fissure.views.cells import cells
from fissure.views.formats import number
from fissure.views.report.page import MOST_ROWS_WRITTEN, Table

_MOST_VALUES = 80_000  # in one table, which then packs into about a megabyte
_MOST_COLUMNS = 60


def rows_table(
    source: SearchSource,
    rows: Ints,
    facts: pd.DataFrame,
    caption: str,
    *,
    values: bool,
    linked: bool = False,
) -> Table:
    """Return each row's label, some `facts` about it, and then, if they fit, its `values`."""
    facts = facts.reset_index(drop=True)
    labels = source.labels[rows].to_flat_index()
    if not source.labels.is_unique:
        facts.insert(0, "line", source.positions[rows] + 1, allow_duplicates=True)
        caption += " Labels repeat, so each row has its line in the table, counted from 1."
    facts.insert(0, "row", list(map(str, labels)), allow_duplicates=True)
    header, lines, n_left = cells(facts.head(MOST_ROWS_WRITTEN))
    n_columns = values * min(_MOST_COLUMNS, _MOST_VALUES // max(len(rows), 1))
    own = source.table.iloc[rows, :n_columns].reset_index(drop=True)
    if values and own.shape[1] < source.table.shape[1]:
        caption += f" There is room for {own.shape[1]} of the {source.table.shape[1]} columns."
    for line, row in zip(lines, own.itertuples(index=False), strict=False):
        line += map(_written, row)
    header += map(str, own.columns)
    keys: Sequence[int] = rows.tolist() if linked else ()
    data = pd.concat([facts, own], axis=1)
    return Table(header, lines, n_left, caption, "unit" if linked else None, keys, data)


def _written(value: Any) -> str:
    return number(value, 7) if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
