"""Read and check the responses of the regression models, in training and for new rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fissure.data.encoding import UNSEEN, encode, learn_column
from fissure.data.types import Label, Nominal, Numeric, Ordinal, Variable
from fissure.errors import DataError, FormulaError, listing
from fissure.models.base import ResponseColumns
from fissure.runtime.arrays import Array, Bools, Floats


def single_column(response: ResponseColumns, title: str) -> pd.Series:
    """Return the one column of a response."""
    if response.form != "single":
        raise FormulaError(
            f"The {title} model needs one response left of the ~. For Surv(...) or cbind(...), "
            "choose a model that takes it, such as 'weibull' or 'logistic'."
        )
    return response.columns[0]


def numbers(column: pd.Series) -> Floats:
    """Return a column as floats, with NaN where it is missing."""
    return learn_column(column, Numeric()).values


def refuse(column: pd.Series, wrong: Bools, need: str, advice: str) -> None:
    """Raise a `DataError` that names the first of the `wrong` rows, if there is one."""
    if wrong.any():
        first = int(wrong.argmax())
        raise DataError(
            f"The response {column.name!r} must be {need}, but is {column.iloc[first]} in row "
            f"{column.index[first]}. {advice}"
        )


def counts(column: pd.Series, advice: str) -> Floats:
    """Return a column of whole numbers that are not negative."""
    values = numbers(column)
    whole = np.rint(values)
    refuse(column, (values < 0) | (np.abs(values - whole) > 1e-7), "a count: 0, 1, 2, ...", advice)
    return whole


def classes_of(response: ResponseColumns, column: pd.Series) -> tuple[Label, ...]:
    """Return the classes that occur in a response, in their declared order or else sorted."""
    declared = response.types.get(str(column.name))
    if not isinstance(declared, Nominal | Ordinal):
        ordered = isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered
        declared = Ordinal() if ordered else Nominal()
    learnt = learn_column(column, declared)
    return tuple(learnt.variable.levels[code] for code in np.unique(learnt.values) if code >= 0)


def class_codes(column: pd.Series, classes: Sequence[Label]) -> Floats:
    """Return each row's position among the classes, with NaN where it is missing."""
    codes = encode(Variable(name=str(column.name), kind="nominal", levels=tuple(classes)), column)
    need = f"one of the classes {listing(classes)}"
    refuse(column, codes == UNSEEN, need, "Recode or remove such rows.")
    return np.where(codes < 0, np.nan, codes)


def likeliest(probabilities: Floats, classes: Sequence[Label]) -> Array:
    """Return the first class of largest probability. A row of NaN gets NaN."""
    kinds = set(map(type, classes))
    labels = np.array(classes, dtype=None if kinds <= {int, float} or kinds == {bool} else object)
    chosen, unknown = labels[probabilities.argmax(axis=1)], np.isnan(probabilities[:, 0])
    if unknown.any():
        chosen = chosen.astype(float if labels.dtype.kind in "if" else object)
        chosen[unknown] = np.nan
    return chosen
