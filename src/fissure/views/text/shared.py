"""The terms that a tree's leaves share, as written cells."""

from typing import NamedTuple

import pandas as pd

from fissure.tree.records import ModelTreeRecord, TreeRecord
from fissure.views.formats import count, number, small_p, text_table
from fissure.views.tables.shared import component_table, global_table, shared_of

_MOST_PRINTED = 12  # global coefficients


class Cells(NamedTuple):
    """A small table whose first column is text."""

    header: list[str]
    rows: list[list[str]]


def shared_cells(tree: TreeRecord, digits: int, *, rows: bool = True) -> list[Cells]:
    """Return the global coefficients and the variance components, where the tree has them.

    Without `rows`, a coefficient that would give away a single row is withheld.
    """
    if not isinstance(tree, ModelTreeRecord) or (shared := shared_of(tree)) is None:
        return []
    tables = []
    if (terms := shared.global_terms) is not None:
        table = global_table(tree).loc[:, :"p"]
        if not rows and terms.single_row is not None:
            table.loc[terms.single_row, "estimate":] = float("nan")
        cells = [
            [term, *(number(value, digits) for value in values), small_p(p)]
            for term, *values, p in table.itertuples(index=False)
        ]
        tables.append(
            Cells(["Global terms", "estimate", "std. error", "lower", "upper", "p"], cells)
        )
    if shared.random_terms:
        table = component_table(shared)
        cells = [
            [name, "" if pd.isna(n) else count(n), number(variance, digits), number(sd, digits)]
            + [", ".join(f"{r:.2f}" for r in correlations if r == r)] * bool(correlations)
            for name, variance, sd, n, *correlations in table.itertuples(index=False)
        ]
        header = ["Random effects", "clusters", "variance", "sd", "correlation"]
        tables.append(Cells(header[: len(cells[0])], cells))
    return tables


def shared_tables(tree: TreeRecord, digits: int) -> list[str]:
    """Return those tables as text."""
    texts = []
    for header, rows in shared_cells(tree, digits):
        rest = len(rows) - _MOST_PRINTED if header[0] == "Global terms" else 0
        more = f"\nand {rest:,} more in global_coefficients()" if rest > 1 else ""
        texts.append(text_table(header, rows[:_MOST_PRINTED] if more else rows) + more)
    return texts
