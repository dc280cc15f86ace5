"""A tree as one SQL expression."""

from collections.abc import Callable

from fissure.runtime.options import check_choice
from fissure.tree.conditions import stopping_conditions
from fissure.tree.prediction import predicted_class
from fissure.tree.records import Node, TreeRecord
from fissure.views.sql_columns import condition_sql
from fissure.views.sql_dialects import DIALECTS, Dialect

_ALIASES = {"postgres": "postgresql", "t-sql": "tsql", "mssql": "tsql", "sqlserver": "tsql"}


def tree_sql(tree: TreeRecord, dialect: str = "duckdb", output: str = "node") -> str:
    """Return an expression for the node where a row stops, or for its prediction.

    It is one flat CASE, because databases refuse deep nesting. It gives NULL for a row that
    Python would refuse.
    """
    name = _ALIASES.get(str(dialect).lower(), str(dialect).lower())
    check_choice("dialect", name, DIALECTS)
    check_choice("output", output, ("node", "prediction"))
    spelling = DIALECTS[name]
    result = (lambda node: str(node.id)) if output == "node" else _predictor(tree, spelling)
    if len(tree.nodes) == 1:
        return result(tree.nodes[0])
    lines = ["CASE"]
    for node_id, conditions in stopping_conditions(tree).items():
        node = tree.node(node_id)
        if not node.children or tree.unseen != "error":
            tests = filter(None, (condition_sql(condition, spelling) for condition in conditions))
            joined = "\n   AND ".join(tests) or "1 = 1"
            lines.append(f"  WHEN {joined}\n  THEN {result(node)}")
    return "\n".join([*lines, "END"])


def _predictor(tree: TreeRecord, dialect: Dialect) -> Callable[[Node], str]:
    if tree.specification is not None:
        from fissure.views.sql_models import model_predictor

        return model_predictor(tree.specification, dialect)
    if (classes := tree.classes) is None:
        return lambda node: dialect.real(node.outcome.mean)
    # The branches of a CASE must have one type.
    as_text = any(isinstance(label, str) for label in classes)
    labels = {label: dialect.literal(str(label) if as_text else label) for label in classes}
    return lambda node: labels[predicted_class(tree, node)]
