"""A tree as one SQL expression."""

from collections.abc import Callable

from fissure.data.types import Label
from fissure.errors import OptionError
from fissure.runtime.options import check_choice
from fissure.tree.conditions import stopping_conditions
from fissure.tree.prediction import predicted_class, predicted_shares
from fissure.tree.records import FirmRecord, TreeRecord
from fissure.tree.target import target_class
from fissure.views.export.sql_columns import condition_sql
from fissure.views.export.sql_dialects import DIALECTS, Dialect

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
    result = _result(tree, spelling, output, target)
    if len(tree.nodes) == 1:
        return result(1)
    lines = ["CASE"]
    for node_id, conditions in stopping_conditions(tree).items():
        node = tree.node(node_id)
        if not node.children or tree.unseen != "error":
            tests = filter(None, (condition_sql(condition, spelling) for condition in conditions))
            joined = "\n   AND ".join(tests) or "1 = 1"
            lines.append(f"  WHEN {joined}\n  THEN {result(node_id)}")
    return "\n".join([*lines, "END"])


def _result(
    tree: TreeRecord, dialect: Dialect, output: str, target: Label | None
) -> Callable[[int], str]:
    """Return the function that writes a node's branch of the CASE."""
    if output == "node":
        return str
    classes = tree.classes or ()
    position = _position(tree, target) if output == "probability" else None
    # The branches of a CASE must have one type.
    as_text = any(isinstance(label, str) for label in classes)
    labels = [dialect.literal(str(label) if as_text else label) for label in classes]

    if isinstance(tree, FirmRecord):

        def from_outcome(node_id: int) -> str:
            node = tree.node(node_id)
            if classes and position is None:
                return labels[classes.index(predicted_class(tree, node))]
            value = node.outcome.mean or 0.0
            value = value if position is None else predicted_shares(tree, node)[position]
            return dialect.double.format(dialect.real(value))

        return from_outcome
    from fissure.views.export.sql_models import ModelSql

    model = ModelSql(tree.specification, dialect)

    def from_fit(node_id: int) -> str:
        fit = tree.node(node_id).fit
        if position is not None:
            return model.probability(fit, position)
        return model.likeliest(fit, labels) if classes else model.value(fit)

    return from_fit


def _position(tree: TreeRecord, target: Label | None) -> int:
    if not tree.classes:
        raise OptionError("This tree's response has no classes. Set output to 'prediction'.")
    return tree.classes.index(target_class(tree, target, may_guess=False))
