"""Apply the caller's markers of missing values to a column that already has its type."""

from collections.abc import Sequence

import pandas as pd


def without_markers(series: pd.Series, markers: Sequence[str]) -> pd.Series:
    """Make the markers missing. In a column of numbers, -99 also finds -99.0."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        marked = [level for level in series.dtype.categories if str(level) in markers]
        return series.cat.remove_categories(marked)
    if series.dtype.kind == "O":
        found = series.isin(markers)
    elif series.dtype.kind in "iuf":
        found = series.isin(pd.to_numeric(pd.Series(markers), errors="coerce").dropna())
    else:
        return series
    return series.mask(found) if found.any() else series
