"""Take out of a tree what must not travel with it: in a model file, a pickle or a report."""

from collections.abc import Collection, Iterable
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from fissure.data.design import design_matrix
from fissure.data.expression import columns_in, respelled
from fissure.data.formula import Response, columns_of
from fissure.data.table import TYPES_ATTRIBUTE
from fissure.data.types import Variable
from fissure.models.inputs import input_variables
from fissure.runtime.arrays import Bools, Floats
from fissure.tree.records import FirmRecord, GroupingTest, Training, TreeRecord
from fissure.tree.routing import apply_tree, rows_by_node, split_variables

_ROUNDING = 1e-8


def unused_variables(tree: TreeRecord) -> set[str]:
    """Return the names of the categorical variables that no split or term uses."""
    used = split_variables(tree)
    if not isinstance(tree, FirmRecord):
        used += input_variables(tree.specification)
    return {v.name for v in tree.variables if v.kind != "numeric"} - {v.name for v in used}


def without_unused_levels(tree: TreeRecord) -> TreeRecord:
    """Return a tree without the levels, and their groupings, of variables that no split uses.

    An ordinal variable with missing values keeps them, because the tree can fill those in.
    """
    at_root = tree.nodes[0].tests.get
    unused = {n for n in unused_variables(tree) if not getattr(at_root(n), "missingness", None)}
    if not unused:
        return tree

    def stripped(node: Any) -> Any:
        tests = dict(node.tests)
        for name in unused & tests.keys():
            if isinstance(tests[name], GroupingTest):
                tests[name] = replace(tests[name], groups=(), missingness=None)
        return replace(node, tests=tests)

    variables = (
        replace(v, levels=(), floating=None, codes=()) if v.name in unused else v
        for v in tree.variables
    )
    nodes: Any = tuple(map(stripped, tree.nodes))
    return replace(tree, variables=tuple(variables), nodes=nodes)


def without_single_row_estimates(tree: TreeRecord, rows: pd.DataFrame) -> TreeRecord:
    """Return a tree with NaN for each coefficient that depends on a row of leverage 1.

    The fit passes through such a row, as through the only row of a level, so its coefficients give
    that row's response. They go from the nodes above too, or subtraction would bring them back.
    """
    if isinstance(tree, FirmRecord) or not tree.model.takes_regressors:
        return tree
    design = tree.specification.design
    X, reaching = design_matrix(design, rows), rows_by_node(tree, apply_tree(tree, rows, "largest"))
    withheld: dict[int, set[str]] = {}
    nodes = []
    for node in reversed(tree.nodes):
        own = np.array(design.names)[_set_by_one_row(X[reaching[node.id]])].tolist()
        names = withheld[node.id] = set(own).union(*(withheld[at] for at in node.children))
        # A model with several equations puts the equation before the column's name.
        hidden = [any(n == e or n.endswith(f":{e}") for e in names) for n in node.fit.names]
        if any(hidden):
            coefficients = np.where(hidden, np.nan, node.fit.coefficients)
            note = "Coefficients that would give away a single row are withheld."
            fit = replace(node.fit, coefficients=coefficients, notes=(*node.fit.notes, note))
            node = replace(node, fit=fit)
        nodes.append(node)
    if not withheld[1]:
        return tree
    return replace(tree, nodes=tuple(reversed(nodes)))


def _set_by_one_row(X: Floats) -> Bools:
    """Return the columns whose least-squares coefficient moves with a row of leverage 1."""
    X = X[np.isfinite(X).all(axis=1)]
    if not X.size:
        return np.zeros(X.shape[1], dtype=bool)
    X = X / np.maximum(np.abs(X).max(axis=0), np.finfo(float).tiny)
    influence = np.linalg.pinv(X)  # coefficients = influence @ y
    alone = np.einsum("ij,ji->i", X, influence) > 1 - _ROUNDING
    return np.asarray((np.abs(influence[:, alone]) > _ROUNDING).any(axis=1))


def pickled_tree(
    tree: TreeRecord, training: Training | None, call: Any
) -> tuple[Training | None, Any]:
    """Return a tree's rows and any `TreeCall`, without the columns that the call does not read."""
    variables, arguments = list(tree.variables), list(tree.options.values())
    if not isinstance(tree, FirmRecord):
        variables += input_variables(tree.specification)
    if call is not None:
        arguments += [*_values(call), *_values(call.request)]
    read = _columns_read(tree.formula, tree.response, variables, arguments)
    if training is not None:
        training = replace(training, frame=_with_columns(training.frame, read, tree.formula))
    return training, call and _with_types(call, read)


def pickled_training(training: Any, *more_arguments: Any) -> Any:
    """Do as `pickled_tree` for a forest's training: a named tuple with a `frame` and a `call`."""
    call = training.call
    variables = [column.variable for column in call.table.columns]
    variables += input_variables(call.specification)
    formula, arguments = call.request.formula, [*_values(call.request), *more_arguments]
    read = _columns_read(formula, call.specification.response, variables, arguments)
    return training._replace(
        frame=_with_columns(training.frame, read, formula),
        call=_with_types(call, read),
    )


def _columns_read(
    formula: str, response: Response, variables: Iterable[Variable], arguments: Iterable[Any]
) -> set[str]:
    """Return the names that a call may read. An argument can be a name or an expression."""
    texts = tuple(text for text in arguments if isinstance(text, str) and text != formula)
    return {*texts, *columns_of([texts]), *response.columns, *(v.name for v in variables)}


def _with_columns(whole: pd.DataFrame, read: Collection[str], formula: str) -> pd.DataFrame:
    """Keep the columns `read`. One that the formula only subtracts stays, but empty."""
    frame = whole[[name for name in whole.columns if name in read]].copy(deep=False)
    for name in columns_in(respelled(formula, whole.columns)):
        if name not in read and name in whole.columns:
            frame[name] = np.nan
    types = whole.attrs.get(TYPES_ATTRIBUTE, {})
    frame.attrs = {TYPES_ATTRIBUTE: {name: types[name] for name in types if name in read}}
    return frame


def _values(record: Any) -> list[Any]:
    return [getattr(record, field.name) for field in fields(record)]


def _with_types(call: Any, names: Collection[str]) -> Any:
    """Return a call whose `request` declares the types, and so the levels, of `names` alone."""
    types = {name: kind for name, kind in (call.request.types or {}).items() if name in names}
    return replace(call, request=replace(call.request, types=types))
