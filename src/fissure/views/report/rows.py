"""Tables with a line for each of some rows of a search."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from fissure.forward.core.records import SearchSource
from fissure.runtime.arrays import Ints
from fissure.views.cells import cells
from fissure.views.formats import number
from fissure.views.report.page import MOST_ROWS_WRITTEN, Table

_MOST_VALUES = 50_000  # in one table, which then pack into about 600 kB
_MOST_WRITTEN, _MOST_COLUMNS = 10_000, 60


def rows_table(
    source: SearchSource,
    rows: Ints,
    facts: pd.DataFrame,
    caption: str,
    *,
    values: bool,
    linked: bool = False,
) -> Table:
    """Return each row's label, some `facts` about it, and its `values` as far as they fit."""
    facts = facts.reset_index(drop=True)
    labels = source.labels[rows].to_flat_index()
    if not source.labels.is_unique:
        facts.insert(0, "line", source.positions[rows] + 1, allow_duplicates=True)
        caption += " Labels repeat, so each row has its line in the table, counted from 1."
    facts.insert(0, "row", list(map(str, labels)), allow_duplicates=True)
    n_columns = values * min(source.table.shape[1], _MOST_COLUMNS)
    n_written = min(MOST_ROWS_WRITTEN, _MOST_WRITTEN // max(n_columns, 1))
    header, lines, n_left = cells(facts.head(n_written))
    n_values = max(_MOST_VALUES - len(rows), _MOST_WRITTEN)  # listing every row comes first
    own = source.table.iloc[rows[: n_values // max(n_columns, 1)], :n_columns]
    if values and own.shape != (len(rows), source.table.shape[1]):
        caption += f" Values are given for the first {len(own):,} rows, in {n_columns} columns."
    for line, row in zip(lines, own.itertuples(index=False), strict=False):
        line += map(_written, row)
    header += map(str, own.columns)
    keys: Sequence[int] = rows.tolist() if linked else ()
    data = pd.concat([facts, own.astype(str).reset_index(drop=True)], axis=1)
    return Table(header, lines, n_left, caption, "unit" if linked else None, keys, data)


def _written(value: Any) -> str:
    return number(value, 7) if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
