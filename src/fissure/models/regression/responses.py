"""Read and check the responses of the regression models, in training and for new rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fissure import limits
from fissure.data.encoding import UNSEEN, encode, infer_type, learn_column
from fissure.data.types import Label, Nominal, Numeric, Ordinal, Variable, label_array
from fissure.errors import DataError, FormulaError, OptionError, listing
from fissure.models.base import ModelData, ResponseColumns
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
    limits.MULTINOMIAL_CLASSES.check(column.nunique(), f"The response {column.name!r}")
    declared = response.types.get(str(column.name))
    if not isinstance(declared, Nominal | Ordinal):
        ordered = isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered
        declared = Ordinal() if ordered else Nominal()
    learnt = learn_column(column, declared)
    classes = tuple(learnt.variable.levels[code] for code in np.unique(learnt.values) if code >= 0)
    if len(classes) < 2:
        raise DataError(
            f"The response {column.name!r} has only the value {listing(classes)}, so there is "
            "nothing to fit."
        )
    return classes


def binary_classes(
    response: ResponseColumns, title: str, *, takes_shares: bool
) -> tuple[Label, ...] | None:
    """Return the two classes of a binomial response, or None if it has counts or proportions."""
    if response.form == "cbind":
        if len(response.columns) != 2:
            raise FormulaError("A binomial response takes two counts: cbind(successes, failures).")
        return None
    column = single_column(response, title)
    if takes_shares and column.dtype.kind in "iuf" and ((column > 0) & (column < 1)).any():
        return None
    if (n_values := column.nunique()) > 2:
        raise DataError(
            f"The response {column.name!r} has {n_values:,} values, and {title} needs two. For "
            "more classes use the 'multinomial' model; for counts write cbind(successes, "
            "failures); for proportions use 'beta' or GLM('quasibinomial')."
        )
    return classes_of(response, column)


def ordered_classes(response: ResponseColumns, column: pd.Series) -> tuple[Label, ...]:
    """Return the classes from low to high. Text has no order unless one is declared."""
    kind = response.types.get(str(column.name)) or infer_type(column)
    classes = classes_of(response, column)
    is_text = any(isinstance(label, str) for label in classes)
    if is_text and not isinstance(kind, Ordinal) and getattr(kind, "levels", None) is None:
        raise DataError(
            f"The classes of the response {column.name!r}, {listing(classes)}, have no declared "
            f"order. List them from low to high: types={{{column.name!r}: fs.Ordinal([...])}}, "
            f"or --type {column.name}=ordinal:LOW,HIGH."
        )
    return classes


def class_sizes(data: ModelData, classes: Sequence[Label]) -> Floats:
    """Return the weight in each class, given its code as the response."""
    return np.bincount(data.y[:, 0].astype(np.intp), data.weights, len(classes)).astype(np.float64)


def class_codes(column: pd.Series, classes: Sequence[Label]) -> Floats:
    """Return each row's position among the classes, with NaN where it is missing."""
    codes = encode(Variable(name=str(column.name), kind="nominal", levels=tuple(classes)), column)
    need = f"one of the classes {listing(classes)}"
    refuse(column, codes == UNSEEN, need, "Recode or remove such rows.")
    return np.where(codes < 0, np.nan, codes)


def event_code(response: ResponseColumns, title: str) -> int:
    """Return the value that marks an event: 1 or, as in R, 2 in a column of 1s and 2s."""
    if response.form != "surv":
        raise FormulaError(
            f"The {title} model needs Surv(time, event) left of the ~, with event 1 for an event "
            "and 0 for a censored time."
        )
    values = _statuses(response.columns[-1])
    code = 2 if (values.min(), values.max()) == (1, 2) else 1
    if not values.any():
        raise DataError(
            f"The response {response.columns[-1].name!r} is 0 in every row, so there is no event "
            "to model. Code an event as 1 and a censored time as 0."
        )
    return code


def survival_times(response: ResponseColumns, code: int) -> Floats:
    """Return the time, 1 for an event or 0 for a censored time, and any time of entry."""
    *entry, time, status = response.columns
    events = _statuses(status) - (code - 1)
    need, advice = f"{code} for an event or {code - 1} for a censored time", "Recode it."
    refuse(status, (events != 0) & (events != 1) & ~np.isnan(events), need, advice)
    for column in (time, *entry):
        if column.dtype.kind in "Mm":
            raise DataError(
                f"The time {column.name!r} must be a number. Convert it to days or years."
            )
    y = np.column_stack([numbers(time), events, *map(numbers, entry)])
    if entry:
        refuse(entry[0], y[:, 2] < 0, "a time of 0 or more", "Correct it.")
        need = f"later than {entry[0].name!r}"
        refuse(time, y[:, 0] <= y[:, 2], need, "Correct or remove the rows with no time at risk.")
    return y


def _statuses(column: pd.Series) -> Floats:
    try:
        return numbers(column)
    except DataError as error:
        cure = "Code an event as 1 and a censored time as 0, or write Surv(time, status == 'dead')."
        raise DataError(f"{error} {cure}") from None


def asked_times(kind: str, at: Floats | None) -> Floats:
    """Return the times at which a curve is asked for."""
    times = np.atleast_1d(np.asarray(np.nan if at is None else at, dtype=np.float64))
    if times.ndim != 1 or not (times >= 0).all():
        raise OptionError(f"kind={kind!r} needs times of 0 or more, such as at=[1, 2, 5].")
    return times


def asked_probabilities(at: Floats | None) -> Floats:
    """Return the probabilities of the quantiles that are asked for."""
    shares = np.atleast_1d(np.asarray(np.nan if at is None else at, dtype=np.float64))
    if shares.ndim != 1 or not ((shares > 0) & (shares < 1)).all():
        raise OptionError("kind='quantile' needs probabilities between 0 and 1, such as at=[0.5].")
    return shares


def predicted_classes(kind: str, probabilities: Floats, classes: Sequence[Label]) -> Array:
    """Return the probabilities, or the first of the likeliest classes. A row of NaN gets NaN."""
    if kind == "proba":
        return probabilities
    labels = label_array(classes)
    chosen, unknown = labels[probabilities.argmax(axis=1)], np.isnan(probabilities[:, 0])
    if unknown.any():
        chosen = chosen.astype(float if labels.dtype.kind in "if" else object)
        chosen[unknown] = np.nan
    return chosen
