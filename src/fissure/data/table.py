"""Turn whatever was passed as data into a pandas DataFrame, and find columns in it."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fissure.data.types import TYPES_BY_NAME, ColumnType, Nominal, Ordinal, Types
from fissure.errors import DataError, OptionError, listing, suggestion

# Keys of DataFrame.attrs. Their values are plain, since pandas writes them to Parquet as JSON.
TYPES_ATTRIBUTE = "fissure_types"  # by column, the name of the type that the file implies
CODES_ATTRIBUTE = "fissure_codes"  # by column, pairs of a value label and its code
NOTES_ATTRIBUTE = "fissure_notes"  # pairs of a column, or None, and a sentence from the reader


def as_frame(data: Any) -> pd.DataFrame:
    """Return a DataFrame with unique text column names. It may share memory with `data`."""
    if isinstance(data, str | os.PathLike):
        from fissure.data.reading import read

        return read(data)
    if isinstance(data, pd.DataFrame):
        frame = data.copy(deep=False)
    elif isinstance(data, Mapping):
        frame = _from_columns(data)
    elif _is_records(data):
        frame = pd.DataFrame(data)
    else:
        frame = _from_other_library(data)
    names = list(map(str, frame.columns.tolist()))
    require_distinct_names(names)
    frame.columns = pd.Index(names, dtype=object)
    for name, dtype in zip(names, frame.dtypes.tolist(), strict=True):
        if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered"):
            # pandas does not take an Arrow dictionary for a categorical, and would lose its order.
            frame[name] = frame[name].array.__arrow_array__().to_pandas().array
    return frame


def require_distinct_names(names: Iterable[str]) -> None:
    """Raise a `DataError` if two columns have one name."""
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise DataError(f"Several columns are named {listing(repeated)}. Give each its own name.")


def _is_records(data: Any) -> bool:
    """Whether the data are a structured array, or a list with a dict for each row."""
    if isinstance(data, np.ndarray):
        return data.ndim == 1 and data.dtype.names is not None
    return isinstance(data, list) and all(isinstance(row, Mapping) for row in data)


def _from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    if columns and all(map(pd.api.types.is_scalar, columns.values())):
        return pd.DataFrame([dict(columns)])
    flat = {}
    for name, values in columns.items():
        if isinstance(values, list | tuple) and values and np.ndim(values[0]) == 1:
            values = np.array(values, dtype=object)
        if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        flat[name] = values
    try:
        frame = pd.DataFrame(flat, copy=False)
    except (TypeError, ValueError) as error:
        raise DataError(f"The columns must be flat arrays of one length: {error}") from error
    if partial := [name for name, v in flat.items() if hasattr(v, "iloc") and len(v) < len(frame)]:
        raise DataError(
            f"The index of {listing(partial)} lacks labels that other columns have, so the rows do "
            "not line up. Give the columns one index, or pass them as arrays."
        )
    return frame


def _from_other_library(data: Any) -> pd.DataFrame:
    import narwhals.stable.v2 as nw

    table = nw.from_native(data, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    if not isinstance(table, nw.DataFrame):
        raise DataError(
            f"The data are of type {type(data).__name__}, which has no column names. Pass a file's "
            "path, a pandas, polars or pyarrow table, or a dict of columns."
        )
    ordered = {  # which polars before version 2 does not tell pandas
        name: pd.CategoricalDtype(kind.categories, ordered=True)
        for name, kind in table.schema.items()
        if isinstance(kind, nw.Enum)
    }
    frame = table.to_pandas().astype(ordered)
    for name, kind in table.schema.items():
        if kind.is_integer() and frame[name].dtype.kind == "f":
            frame[name] = exact_integers(frame[name], table[name].to_arrow())
    return frame


def exact_integers(rounded: pd.Series, column: Any) -> pd.Series:
    """Return an Arrow column of integers with gaps as floats, unless those have `rounded` it."""
    if not (rounded.abs() >= 2**53).any():
        return rounded
    kind = "UInt64" if str(column.type).startswith("u") else "Int64"
    return column.to_pandas(types_mapper=lambda _: pd.api.types.pandas_dtype(kind))


def require_columns(available: Iterable[str], names: Iterable[str]) -> None:
    """Raise a `DataError` that names the first of `names` that is not a column."""
    columns = dict.fromkeys(available)
    for name in names:
        if not isinstance(name, str) or name not in columns:
            raise DataError(
                f"There is no column {name!r}.{suggestion(name, columns)} "
                f"The columns are {listing(columns)}."
            )


def declared_types(frame: pd.DataFrame, types: Types | None) -> dict[str, ColumnType]:
    """Return the types that the frame's file declared, overridden by the `types` option."""
    if types is not None and not isinstance(types, Mapping):
        raise OptionError(f"types is {types!r}. Give a dict from column names to types.")
    declared = {
        name: _type_from_file(frame[name], kind)
        for name, kind in frame.attrs.get(TYPES_ATTRIBUTE, {}).items()
        if name in frame.columns
    }
    require_columns(frame.columns, types or ())
    for name, kind in (types or {}).items():
        resolved = TYPES_BY_NAME.get(kind.lower()) if isinstance(kind, str) else kind
        if not isinstance(resolved, ColumnType):
            raise OptionError(
                f"Column {name!r} is declared as {kind!r}. Choose from {listing(TYPES_BY_NAME)}, "
                "or give fs.Nominal(...), fs.Ordinal(...) or fs.Numeric(...)."
            )
        declared[name] = _in_order_of_categories(resolved, frame[name])
    for name, codes in frame.attrs.get(CODES_ATTRIBUTE, {}).items():
        if isinstance(labelled := declared.get(name), Nominal | Ordinal):
            declared[name] = replace(labelled, codes=tuple(map(tuple, codes)))
    return declared


def _in_order_of_categories(kind: ColumnType, series: pd.Series) -> ColumnType:
    """Let a categorical that is declared ordinal keep its order, such as that of its codes."""
    is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
    if is_categorical and isinstance(kind, Ordinal) and kind.levels is None:
        return Ordinal(series.dtype.categories, kind.floating)
    return kind


def _type_from_file(series: pd.Series, name: str) -> ColumnType:
    """Return the type called `name`. A categorical keeps its order, even if it was made since."""
    if not isinstance(series.dtype, pd.CategoricalDtype):
        return TYPES_BY_NAME[name]
    return (Ordinal if series.dtype.ordered else Nominal)(series.dtype.categories)
