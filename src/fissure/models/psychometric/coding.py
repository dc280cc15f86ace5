"""Learn the categories of items from a table, and score answers as 0, 1, 2 and so on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fissure.data.encoding import MISSING, UNSEEN, as_numbers, encode, infer_type, learn_column
from fissure.data.types import ColumnType, Label, Nominal, Numeric, Ordinal, Variable, as_label
from fissure.errors import DataError, listing
from fissure.runtime.arrays import Floats

_WIDEST_GAP = 2  # between two codes in use; a wider one is more likely a code for "missing"


def read_item(series: pd.Series, declared: ColumnType | None) -> Variable:
    """Return an item with its labels in order, or else as numeric with the codes found."""
    kind, name = declared or infer_type(series), str(series.name)
    is_ordered = isinstance(kind, Ordinal) and isinstance(infer_type(series), Ordinal)
    if is_ordered or (isinstance(kind, Nominal | Ordinal) and kind.levels is not None):
        return learn_column(series, kind).variable
    floating = kind.floating if isinstance(kind, Ordinal) else None
    try:
        numbers = _numbers(series, floating, kind)
    except DataError:
        labels = listing(learn_column(series, Nominal()).variable.levels)
        raise DataError(
            f"Item {name!r} holds the labels {labels}, whose order is not known. Declare it from "
            f"low to high, as in types={{{name!r}: fs.Ordinal([...])}}, or code it as 0, 1, ..."
        ) from None
    codes = np.sort(pd.unique(numbers))
    codes = codes[~np.isnan(codes)]
    unfit = np.isinf(codes) | (codes != np.round(codes))
    if unfit.any():
        raise DataError(
            f"Item {name!r} contains {codes[unfit][0]:g}. Code its categories as whole numbers, "
            "or use model='multivariate_normal' for measurements."
        )
    return Variable(
        name=name,
        kind="numeric",
        levels=tuple(map(int, codes)),
        floating=None if floating is None else as_label(floating),
    )


def codes_in_use(items: Sequence[Variable]) -> list[int]:
    """Return the codes that any numeric item has, sorted."""
    return sorted({int(code) for item in items if item.kind == "numeric" for code in item.levels})


def require_no_stray_codes(items: Sequence[Variable]) -> None:
    """Refuse a code far from the others, such as 9 or −99 for a missing answer."""
    codes = codes_in_use(items)
    gaps = np.diff(np.array(codes, dtype=np.float64))
    if len(gaps) and gaps.max() > _WIDEST_GAP:
        below = int(gaps.argmax())
        stray = codes[below] if below + 1 < len(codes) / 2 else codes[below + 1]
        name = next(item.name for item in items if item.kind == "numeric" and stray in item.levels)
        raise DataError(
            f"Item {name!r} contains {stray}, and the items' codes {listing(codes)} are not "
            "consecutive. If it stands for no answer, make it missing. Otherwise declare the "
            f"categories, as in types={{{name!r}: fs.Ordinal([...])}}."
        )


def score_item(
    series: pd.Series, levels: Sequence[Label], unscored: Label | None, declared: ColumnType | None
) -> Floats:
    """Return the position of each answer among `levels`, and NaN where there is none."""
    if not any(isinstance(level, str) for level in levels):
        values = _numbers(series, unscored, declared)
        numbers = np.array(levels, dtype=np.float64)
        order = np.argsort(numbers)
        positions = order.take(np.searchsorted(numbers[order], values), mode="clip")
        missing = np.isnan(values)
        unseen = (numbers[positions] != values) & ~missing
    else:
        item = Variable(name="", kind="ordinal", levels=tuple(levels), floating=unscored)
        positions = encode(item, series)
        missing, unseen = positions == MISSING, positions == UNSEEN
    if unseen.any():
        raise DataError(
            f"Item {series.name!r} contains {as_label(series.iloc[unseen.argmax()])!r}, and its "
            f"categories in training were {listing(levels)}. Recode that answer, or fit again "
            "with all the categories declared in types=."
        )
    return np.where(missing, np.nan, positions)


def _numbers(series: pd.Series, floating: Label | None, kind: ColumnType | None) -> Floats:
    if floating is not None:
        series = series.mask(series.map(as_label).astype(str) == str(as_label(floating)))
    return as_numbers(series, text_is_missing=isinstance(kind, Numeric) and kind.text_is_missing)
