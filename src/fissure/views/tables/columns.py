"""How each column of a table is understood, as `fissure columns` shows it."""

from typing import Any

import numpy as np
import pandas as pd

from fissure.data.encoding import learn_column
from fissure.data.formula import Predictors
from fissure.data.sample import numbers_the_rows, without_identifiers
from fissure.data.table import NOTES_ATTRIBUTE, declared_types
from fissure.data.types import ColumnType, Types
from fissure.errors import FissureError
from fissure.views.formats import count, counted, moment, number, paragraph, text_table

_WIDEST_VALUES = 48


def columns_dict(frame: pd.DataFrame, types: Types | None = None) -> dict[str, Any]:
    """Return the number of rows, the reader's notes and a description of each column."""
    declared, said = declared_types(frame, types), frame.attrs.get(NOTES_ATTRIBUTE, [])
    columns = [_describe(frame, name, declared) for name in frame.columns]
    for column in columns:
        from_reader = [sentence for name, sentence in said if name == column["column"]]
        # The reader's account of a column that cannot be used is the more exact one.
        unusable = from_reader and column["type"] == "unusable"
        column["notes"] = from_reader + ([] if unusable else column["notes"])
    notes = [sentence for name, sentence in said if name not in frame.columns]
    return {"n_rows": len(frame), "notes": notes, "columns": columns}


def columns_text(frame: pd.DataFrame, types: Types | None = None) -> str:
    """Return `columns_dict` as a table, with the notes under it."""
    described = columns_dict(frame, types)
    columns = described["columns"]
    rows = [
        [c["column"], c["type"], c["values"], count(c["distinct"]), count(c["missing"])]
        for c in columns
    ]
    notes = described["notes"] + [f"{c['column']}: {note}" for c in columns for note in c["notes"]]
    parts = [
        f"{counted(len(frame), 'row')}, {counted(len(columns), 'column')}",
        text_table(["column", "type", "values", "distinct", "missing"], rows, n_left=3),
        "\n".join(paragraph(note, "  ") for note in notes),
    ]
    return "\n\n".join(filter(None, parts))


def _describe(frame: pd.DataFrame, name: str, declared: dict[str, ColumnType]) -> dict[str, Any]:
    series = frame[name]
    missing = int(series.isna().sum())
    row = {"column": name, "type": "", "values": "", "distinct": 0, "missing": missing, "notes": []}
    if name not in declared and numbers_the_rows(series):
        row["notes"] = ["It numbers the rows, so a `.` in a formula leaves it out."]
    elif not without_identifiers(frame, Predictors((name,), frozenset([name])), declared)[0]:
        values = _first_few([str(value) for value in series.dropna().iloc[:_WIDEST_VALUES]], ", ")
        return row | {"type": "identifier", "values": values, "distinct": series.nunique()}
    try:
        column = learn_column(series, declared.get(name))
    except FissureError as error:
        distinct = series.dropna().astype(str).nunique()
        return row | {"type": "unusable", "distinct": int(distinct), "notes": [str(error)]}
    variable = column.variable
    absent = np.isnan(column.values) if variable.kind == "numeric" else column.values < 0
    present = np.sort(column.values[~absent])  # hashing millions of numbers is far slower
    n_distinct = int(np.count_nonzero(present[1:] != present[:-1])) + bool(len(present))
    row |= {"distinct": n_distinct, "missing": int(absent.sum())}
    if not len(present):
        return row | {"type": "empty"}
    if variable.kind != "numeric":
        separator = " < " if variable.kind == "ordinal" else ", "
        values = _first_few(list(map(str, variable.levels)), separator)
        return row | {"type": variable.kind, "values": values}
    write = moment if variable.is_date else number
    values = f"{write(float(present[0]))} to {write(float(present[-1]))}"
    if variable.is_duration:
        return row | {"type": "duration", "values": f"{values} days"}
    return row | {"type": "date" if variable.is_date else "numeric", "values": values}


def _first_few(labels: list[str], separator: str) -> str:
    text = separator.join(label if label.isprintable() else repr(label) for label in labels)
    return text if len(text) <= _WIDEST_VALUES else text[: _WIDEST_VALUES - 3] + "..."
