"""Read an audit's response, and its predictions from a column, an array or a fitted model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fissure.assess.performance import Family
from fissure.data.encoding import as_numbers, infer_type, learn_column
from fissure.data.table import require_columns
from fissure.data.types import Label, Nominal, Numeric
from fissure.errors import DataError, OptionError, listing
from fissure.models.regression.responses import class_codes, numbers, refuse
from fissure.runtime.arrays import Floats
from fissure.tree.target import class_position, plain_yes

_PLAINLY = 3.0  # standard errors


class Response(NamedTuple):
    """The response as numbers, with NaN where it is missing. The target class is 1."""

    values: Floats
    family: Family
    target: Label | None = None


def read_response(column: pd.Series, family: Family | None, target: Label | None) -> Response:
    """Infer the family: two values are yes and no, and whole numbers from 0 or 1 are counts."""
    if family != "logistic" and (family or isinstance(infer_type(column), Numeric)):
        values = numbers(column)
        known = values[~np.isnan(values)]
        low, high = known.min(initial=np.inf), known.max(initial=-np.inf)
        is_binary = ((known == low) | (known == high)).all() and (low < high or low in (0, 1))
        if family or not is_binary:
            if target is not None:
                raise OptionError("The response has no classes, so leave target out.")
            is_count = 0 <= low <= 1 and (known == np.rint(known)).all()
            family = family or ("poisson" if is_count else "linear")
            if family == "poisson":
                refuse(column, values < 0, "0 or more", "Use model='linear'.")
            return Response(values, family)
    learnt = learn_column(column, Nominal())
    classes = [learnt.variable.levels[code] for code in np.unique(learnt.values) if code >= 0]
    if classes == [0] and target in (None, 1, "1"):  # no event happened
        return Response(np.where(learnt.values < 0, np.nan, 0.0), "logistic", 1)
    if target is None:
        if len(classes) > 2:
            raise DataError(
                f"The response {column.name!r} has the classes {listing(classes)}. Set target to "
                "the one whose probability was predicted."
            )
        if (target := plain_yes(classes)) is None and len(classes) < 2:
            raise DataError(f"The response {column.name!r} has one class. Code it as 0 or 1.")
        target = classes[-1] if target is None else target
    place = _place(target, classes, f"The response {column.name!r}")
    codes = class_codes(column, classes)
    return Response(np.where(np.isnan(codes), np.nan, codes == place), "logistic", classes[place])


def read_predictions(
    name: str, given: Any, frame: pd.DataFrame, variables: Sequence[str]
) -> Floats:
    """Return a number for each row, or NaN, or else a classifier's probability of each class.

    `name` is the option that gave them.
    """
    if isinstance(given, str):
        return as_numbers(frame[given])
    if hasattr(given, "predict"):
        predicted = _predict(name, given, frame, variables) if len(frame) else []
        if hasattr(given, "classes_"):
            return np.asarray(predicted, np.float64)
        given = predicted
    elif isinstance(given, pd.Series) and _is_reordered(given.index, frame.index):
        raise DataError(
            f"{name} has the table's row labels in another order. Pass {name}.loc[data.index] to "
            f"match rows by label, or {name}.to_numpy() to match them by position."
        )
    values = np.asarray(given)
    if values.shape not in ((len(frame),), (len(frame), 1)):
        raise DataError(
            f"{name} has the shape {values.shape}, and the table has {len(frame):,} rows. Give a "
            "column's name, a fitted model, or one number a row, such as predict_proba(X)[:, 1]."
        )
    return as_numbers(pd.Series(values.ravel(), frame.index, name=name))


def of_target(name: str, model: Any, predictions: Floats, target: Label | None) -> Floats:
    """Return `read_predictions` as one number a row: a classifier's probability of `target`."""
    if predictions.ndim == 1:
        return predictions
    if target is None:
        raise OptionError(f"{name} is a classifier, and the response has no classes.")
    classes = list(model.classes_)
    if len(classes) == 2 and set(classes) == {0, 1} and target not in classes:
        target = 1  # the model was fitted to the response coded as 0 and 1
    return predictions[:, _place(target, classes, f"The model {name}")]


def includes_exposure(counts: Floats, predicted: Floats, exposure: Floats) -> bool:
    """Whether predictions fit plainly better as expected counts than as rates, at any scale."""
    known = (counts >= 0) & (predicted > 0) & (exposure > 0)
    y, as_counts = counts[known], predicted[known]
    as_rates = as_counts * exposure[known]
    if not y.sum() > 0:
        return False
    gains = y * np.log(as_counts / as_counts.sum() * as_rates.sum() / as_rates)  # in log likelihood
    return bool(gains.sum() > _PLAINLY * np.sqrt(np.square(gains).sum()))


def _is_reordered(labels: pd.Index, index: pd.Index) -> bool:
    return len(labels) == len(index) and not labels.equals(index) and labels.isin(index).all()


def _predict(name: str, model: Any, frame: pd.DataFrame, variables: Sequence[str]) -> Any:
    frame = frame.reset_index(drop=True)
    try:
        if hasattr(getattr(model, "model", None), "exog_names"):  # statsmodels
            if getattr(model.model, "formula", None) is not None:
                return model.predict(frame).reindex(frame.index)
            names = model.model.exog_names
            return model.predict(_features(frame.assign(const=1.0), names, variables))
        is_booster = hasattr(model, "feature_name")  # LightGBM's own, not its estimators
        names = model.feature_name() if is_booster else getattr(model, "feature_names_in_", None)
        X = _features(frame, names, variables)
        if is_booster or hasattr(model, "booster_"):  # it maps categories to those of training
            X = X.astype({column: "category" for column in X if X[column].dtype.kind == "O"})
        X = X.to_numpy() if names is None and not hasattr(model, "booster_") else X
        return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)
    except (DataError, OptionError):
        raise
    except Exception as error:  # the model's own library decides what it raises
        raise DataError(
            f"The model given as {name} could not predict these rows: {error} Pass its "
            "predictions as an array or a column."
        ) from error


def _features(frame: pd.DataFrame, names: Any, variables: Sequence[str]) -> pd.DataFrame:
    """Return the columns that a model names or, if it was fitted to an array, the formula's."""
    if names is None or str(names[0]) == "Column_0":
        return frame[list(variables)]
    spelled = {column.replace(" ", "_"): column for column in frame.columns}  # as LightGBM does
    names = [name if name in frame else spelled.get(name, name) for name in map(str, names)]
    require_columns(frame.columns, names)
    return frame[names]


def _place(target: Label, classes: Sequence[Label], owner: str) -> int:
    try:
        return class_position(classes, target)
    except OptionError:
        fix = f"Set target to one of {listing(classes)}."
        raise OptionError(f"{owner} has no class {target!r}. {fix}") from None
