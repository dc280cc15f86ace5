"""Write out a data frame's values, for a printed table or a report."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from fissure.views.formats import count, number, percent, small_p

Cells = tuple[list[str], list[list[str]], int]  # header, rows, and how many columns are text

_WRITERS: Mapping[str, Callable[[Any], str]] = {
    **dict.fromkeys(("n", "n_splits"), count),
    **dict.fromkeys(("chosen", "at_root", "importance", "share"), percent),
    **dict.fromkeys(("cumulative_share", "cumulative_gain"), percent),
    **dict.fromkeys(("p", "p_adjusted"), small_p),
}


def cells(table: pd.DataFrame) -> Cells:
    """Write out a table's values, each column in the way that suits it."""
    columns, n_left = [], 1
    for at, (name, values) in enumerate(table.items(), 1):
        if values.dtype.kind == "b":
            columns.append(["yes" if value else "no" for value in values])
        elif values.dtype.kind in "iuf":
            columns.append(list(map(_WRITERS.get(str(name), number), values)))
        else:
            columns.append(["" if pd.isna(value) else str(value) for value in values])
            n_left = at if at <= len(table.columns) / 2 else n_left
    header = [str(name).replace("_", " ") for name in table.columns]
    return header, [list(row) for row in zip(*columns, strict=True)], n_left


def confusion_cells(table: pd.DataFrame) -> Cells:
    """Write out a confusion table."""
    rows = [[str(label), *map(count, row)] for label, row in table.iterrows()]
    return ["actual", *(f"predicted {label}" for label in table.columns)], rows, 1
