"""Set a tree's predictions beside what happened, on rows that may be new."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fissure.data.encoding import MISSING, UNSEEN, as_numbers, encode
from fissure.data.expression import evaluate
from fissure.data.sample import Sample, missing_rows, read_weights
from fissure.data.table import require_columns
from fissure.data.types import Label, Variable
from fissure.errors import DataError, OptionError
from fissure.models.inputs import offset_columns
from fissure.runtime.arrays import Array, Bools, Floats, Ints
from fissure.tree.prediction import class_shares, predict, prediction_kinds
from fissure.tree.records import FirmRecord, ModelTreeRecord, TreeRecord
from fissure.tree.routing import apply_tree
from fissure.tree.target import plain_yes, rarest, target_position


@dataclass(frozen=True, slots=True)
class Outcomes:
    """The rows that a tree can be scored on, and what happened in them."""

    rows: pd.DataFrame
    scorable: Bools  # which rows of the table those are
    counts: Floats  # the cases that each stands for
    weights: Floats  # its frequency, or its sampling weight on the scale of rows
    values: Array | None  # numbers or class codes; None where the response is neither


def weight_columns(tree: TreeRecord) -> tuple[str | None, str | None]:
    """Return the columns of frequencies and of sampling weights. A tree has at most one."""
    if isinstance(tree, FirmRecord):
        column = tree.options.get("weights")
        return (None, column) if tree.options.get("weight_type") == "sampling" else (column, None)
    spec = tree.specification
    sampling = None if spec.sampling_scale is None else spec.weights
    return spec.weights if spec.weights_are_counts else None, sampling


def frequency_column(tree: TreeRecord) -> str | None:
    """Return the column of frequencies that either kind of tree was grown with."""
    return weight_columns(tree)[0]


def row_weights(tree: TreeRecord, frame: pd.DataFrame) -> tuple[Array, Floats]:
    """Return `counts` and `weights` as in `Outcomes`. Without their column, all are 1."""
    frequencies, sampling = weight_columns(tree)
    if (frequencies or sampling) not in frame.columns:
        ones = np.ones(len(frame))
        return ones, ones
    weights = np.nan_to_num(read_weights(frame[frequencies or sampling]))
    if frequencies or not weights.any():
        return weights, weights
    return (weights > 0) * 1.0, weights / weights[weights > 0].mean()


def with_priors(tree: TreeRecord, values: Array | None, weights: Floats) -> Floats:
    """Return the weights of training rows, changed so that the classes have any priors' shares."""
    if not (isinstance(tree, FirmRecord) and tree.options.get("priors")) or values is None:
        return weights
    priors = class_shares(tree.nodes[0])
    return weights * priors[values] * weights.sum() / np.bincount(values, weights)[values]


def outcomes(tree: TreeRecord, frame: pd.DataFrame, *, is_training: bool = False) -> Outcomes:
    """Keep the rows that have a response, a weight and regressors that the tree can use."""
    response = tree.response
    require_columns(frame.columns, response.columns)
    counts, weights = row_weights(tree, frame)
    scorable = (counts > 0) & _has_regressors(tree, frame)
    values = response_values(tree, frame)
    if values is not None and tree.classes:
        # A model has no likelihood for a class that it never met; FIRM simply gets it wrong.
        scorable &= values != MISSING if isinstance(tree, FirmRecord) else values >= 0
    elif values is not None:
        scorable &= ~np.isnan(values)
    else:
        assert isinstance(tree, ModelTreeRecord)
        absent = np.array(list(missing_rows(frame, response.columns, {}).values()))
        partial = tree.model.keeps_partial_responses
        scorable &= ~(absent.all(axis=0) if partial else absent.any(axis=0))
    if not scorable.all():
        frame, counts, weights = frame[scorable], counts[scorable], weights[scorable]
        values = None if values is None else values[scorable]
    weights = with_priors(tree, values, weights) if is_training else weights
    return Outcomes(frame, scorable, counts, weights, values)


def sample_of(n_rows: int, dropped: Mapping[str, int]) -> Sample:
    """Return the account of a table whose rows were each left out for at most one reason."""
    n_used = n_rows - sum(dropped.values())
    return Sample(n_rows=n_rows, n_used=n_used, dropped={r: n for r, n in dropped.items() if n})


def response_values(tree: TreeRecord, frame: pd.DataFrame) -> Array | None:
    """Return each row's class code or number, or None if the response has several columns."""
    if tree.response.form != "single":
        return None
    series = evaluate(tree.response.expressions[0], frame)
    if isinstance(tree, FirmRecord):
        return encode(tree.target.variable, series)
    return class_codes(tree, series) if tree.classes else as_numbers(series)


def _has_regressors(tree: TreeRecord, frame: pd.DataFrame) -> Bools:
    usable = np.ones(len(frame), dtype=bool)
    if isinstance(tree, FirmRecord):
        return usable
    spec = tree.specification
    designs = [design for design in (spec.design, spec.precision_design) if design]
    names = [*(c for d in designs for c in d.columns), *offset_columns(spec.offset, frame.columns)]
    names += [spec.strata.name] if spec.strata else []
    require_columns(frame.columns, names)
    for absent in missing_rows(frame, names, {}).values():
        usable &= ~absent
    for codes in regressor_levels(tree, frame):
        usable &= codes >= 0
    return usable


def regressor_levels(tree: ModelTreeRecord, frame: pd.DataFrame) -> list[Array]:
    """Return the codes of each categorical regressor."""
    spec = tree.specification
    terms = spec.shared.global_terms if spec.shared else None
    designs = filter(None, [spec.design, spec.precision_design, terms.design if terms else None])
    variables = (f.variable for design in designs for f in design.factors if f.is_categorical)
    return [encode(variable, frame[variable.name]) for variable in variables if variable]


def class_codes(tree: TreeRecord, labels: Array | pd.Series) -> Array:
    """Return the position of each label among the tree's classes."""
    return encode(Variable(name="", kind="nominal", levels=tree.classes or ()), pd.Series(labels))


def rarest_class_option(tree: ModelTreeRecord, rows: pd.DataFrame) -> dict[str, Label]:
    """Return what `target_class` needs to know of a model tree's rows, as its fits do not say."""
    if not tree.classes or plain_yes(tree.classes) is not None:
        return {}
    seen = outcomes(tree, rows)
    if seen.values is None:
        return {}
    sizes = np.bincount(seen.values, seen.weights, len(tree.classes))
    return {"rarest_class": rarest(tree.classes, sizes.tolist())}


def confusion_table(tree: TreeRecord, seen: Outcomes) -> pd.DataFrame:
    """Count the cases by actual class (rows) and predicted class (columns)."""
    if not tree.classes or seen.values is None:
        raise OptionError("A confusion table needs a response with one class a row.")
    predicted = class_codes(tree, predict(tree, seen.rows, "class"))
    return cross_table(tree.classes, seen.values, predicted, seen.weights)


def cross_table(
    classes: Sequence[Label], actual: Array, predicted: Array, weights: Floats
) -> pd.DataFrame:
    """Return the confusion table of some class codes."""
    k = len(classes)
    cells = np.where(actual == UNSEEN, k, actual) * k + predicted
    counts = np.bincount(cells, weights, (k + 1) * k).reshape(k + 1, k)
    table = pd.DataFrame(
        counts if (counts % 1).any() else counts.astype(np.int64),
        index=pd.Index([*classes, "(other)"], name="actual", dtype=object),
        columns=pd.Index(classes, name="predicted", dtype=object),
    )
    return table if counts[-1].any() else table.iloc[:-1]


def target_values(
    tree: TreeRecord, seen: Outcomes, target: Label | None
) -> tuple[Ints, Floats, Floats]:
    """Return each row's node, its number or whether it has the target class, and its prediction."""
    if seen.values is None or not {"proba", "mean"} & set(prediction_kinds(tree)):
        raise OptionError("Gains and segments need a response with one class or one number a row.")
    if not len(seen.rows):
        raise DataError("No row has a response and the regressors. Pass rows that have.")
    stops, code = apply_tree(tree, seen.rows), target_position(tree, target)
    if not tree.classes:
        return stops, seen.values, predict(tree, seen.rows, "mean", stops=stops)
    chances = predict(tree, seen.rows, "proba", stops=stops)
    return stops, (seen.values == code) * 1.0, chances[:, code]


def gains_table(tree: TreeRecord, seen: Outcomes, target: Label | None) -> pd.DataFrame:
    """Rank the nodes by what the tree predicts, and accumulate what happened in them."""
    stops, actual, predicted = target_values(tree, seen, target)
    columns = {
        "n": seen.weights,
        "cases": seen.counts,
        "total": seen.weights * actual,
        "predicted": seen.weights * predicted,
    }
    sums = pd.DataFrame({name: np.bincount(stops, values) for name, values in columns.items()})
    return gains_of(sums[sums["cases"] > 0])


def gains_of(sums: pd.DataFrame) -> pd.DataFrame:
    """Return the gains from each node's weight `n`, `cases`, `total` and `predicted` total."""
    table = sums.rename_axis("node")
    table["predicted"] /= table["n"]
    table = table.sort_values("predicted", ascending=False, kind="stable").reset_index()
    table["observed"] = table["total"] / table["n"]
    table["lift"] = table["observed"] / table["total"].sum() * table["n"].sum()
    table["cumulative_share"] = table["n"].cumsum() / table["n"].sum()
    table["cumulative_gain"] = table["total"].cumsum() / table["total"].sum()
    table["cumulative_lift"] = table["cumulative_gain"] / table["cumulative_share"]
    table["n"] = table.pop("cases")  # and not their weight
    return table
