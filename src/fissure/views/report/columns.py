"""The summary of the data that closes a report."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from fissure.data.encoding import as_numbers
from fissure.views.formats import count, counted, number, percent
from fissure.views.report.page import Table

_MOST_COLUMNS = 200
_MOST_LEVELS = 4
_FEWEST_ROWS_OF_A_NAMED_LEVEL = 5


def columns_table(
    frame: pd.DataFrame, names: Iterable[str], unnamed: Collection[str] = ()
) -> Table:
    """Summarise some columns. No extreme or rare value is given, as it could identify a row.

    The levels of the columns `unnamed` are only counted.
    """
    names = [name for name in dict.fromkeys(names) if name in frame.columns]
    rows = []
    for name in names[:_MOST_COLUMNS]:
        present = frame[name].dropna()
        rows.append(
            (str(name), _describe(present, name in unnamed), count(len(frame) - len(present)))
        )
    caption = f"The first {_MOST_COLUMNS} of {counted(len(names), 'column')}."
    return Table(("Column", "Values", "Missing"), rows, 2, caption * (len(names) > _MOST_COLUMNS))


def _describe(values: pd.Series, only_count: bool) -> str:
    if values.empty:
        return "none"
    if values.dtype.kind == "M":
        return f"dates around {values.mean():%Y-%m-%d}"
    if values.dtype.kind in "iufm":
        numbers, unit = as_numbers(values), "in days: " * (values.dtype.kind == "m")
        with np.errstate(all="ignore"):
            lower, median, upper = map(number, np.quantile(numbers, [0.25, 0.5, 0.75]))
            mean, sd = number(numbers.mean()), number(pd.Series(numbers).std())
        return f"{unit}mean {mean}, sd {sd}; median {median}, quartiles {lower} and {upper}"
    counts = values.value_counts()
    counts = counts[counts > 0]
    common = counts[counts >= _FEWEST_ROWS_OF_A_NAMED_LEVEL].head(0 if only_count else _MOST_LEVELS)
    shares = [f"{level} {percent(size / len(values))}" for level, size in common.items()]
    listed = ", ".join(shares + ["…"] * (len(counts) > len(common)))
    return counted(len(counts), "level") + f": {listed}" * bool(shares)
