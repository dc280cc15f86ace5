"""A tree as one SQL expression."""

import functools
from collections.abc import Callable

from fissure.data.types import Label
from fissure.errors import OptionError
from fissure.runtime.options import check_choice
from fissure.tree.prediction import predicted_shares
from fissure.tree.records import FirmRecord, TreeRecord
from fissure.tree.target import target_class
from fissure.views.export.sql_columns import condition_sql
from fissure.views.export.sql_dialects import DIALECTS, Dialect
from fissure.views.export.sql_models import ModelSql
from fissure.views.export.values import outcome_of, stops

_ALIASES = {"postgres": "postgresql", "t-sql": "tsql", "mssql": "tsql", "sqlserver": "tsql"}


def tree_sql(
    tree: TreeRecord, dialect: str = "duckdb", output: str = "node", target: Label | None = None
) -> str:
    """Return an expression for the node where a row stops, its prediction or a class's probability.

    It is one flat CASE, because databases refuse deep nesting. It gives NULL for a row that
    Python would refuse.
    """
    name = _ALIASES.get(str(dialect).lower(), str(dialect).lower())
    check_choice("dialect", name, DIALECTS)
    check_choice("output", output, ("node", "prediction", "probability"))
    spelling = DIALECTS[name]
    result = str if output == "node" else _predictions(tree, spelling, output, target)
    if len(tree.nodes) == 1:
        return result(1)
    test = functools.cache(functools.partial(condition_sql, dialect=spelling))
    lines = []
    for node, conditions in stops(tree):
        joined = "\n   AND ".join(filter(None, map(test, conditions))) or "1 = 1"
        lines.append(f"  WHEN {joined}\n  THEN {result(node.id)}")
    return "\n".join(["CASE", *lines, "END"])


def _predictions(
    tree: TreeRecord, dialect: Dialect, output: str, target: Label | None
) -> Callable[[int], str]:
    """Return the function that writes a node's branch of the CASE."""
    classes, position = tree.classes or (), None
    if output == "probability":
        if not classes:
            raise OptionError("This tree's response has no classes. Set output to 'prediction'.")
        position = classes.index(target_class(tree, target, may_guess=False))
    # The branches of a CASE must have one type.
    as_text = any(isinstance(label, str) for label in classes)
    labels = [dialect.literal(str(label) if as_text else label) for label in classes]

    if isinstance(tree, FirmRecord):

        def from_outcome(node_id: int) -> str:
            node = tree.node(node_id)
            if position is not None:
                return dialect.constant(predicted_shares(tree, node)[position])
            value = outcome_of(tree, node)
            return labels[classes.index(value)] if classes else dialect.constant(float(value))

        return from_outcome
    model = ModelSql(tree.specification, dialect)

    def from_fit(node_id: int) -> str:
        fit = tree.node(node_id).fit
        if position is not None:
            return model.probability(fit, position)
        return model.likeliest(fit, labels) if classes else model.value(fit)

    return from_fit
