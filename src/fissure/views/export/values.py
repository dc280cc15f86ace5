"""What rules, SQL and PMML share: a condition's values, spelled for another program."""

import datetime

from fissure.data.types import Label, Variable
from fissure.tree.conditions import Condition, stopping_conditions
from fissure.tree.prediction import predicted_class
from fissure.tree.records import FirmNode, FirmRecord, Node, TreeRecord
from fissure.views.formats import EPOCH


def stops(tree: TreeRecord) -> list[tuple[Node, tuple[Condition, ...]]]:
    """Return each node where a row can stop without an error, with its conditions."""
    found = ((tree.node(id), conditions) for id, conditions in stopping_conditions(tree).items())
    return [(node, own) for node, own in found if not node.children or tree.unseen != "error"]


def outcome_of(tree: FirmRecord, node: FirmNode) -> Label:
    """Return what a FIRM tree predicts in a node: a class or a mean."""
    return predicted_class(tree, node) if tree.classes else node.outcome.mean or 0.0


def all_labels(variable: Variable) -> list[Label]:
    """Return a variable's levels and its floating value, which goes where missing values go."""
    return [*variable.levels, *([] if variable.floating is None else [variable.floating])]


def listed_levels(condition: Condition) -> list[Label]:
    """Return the labels that pass or, if unseen labels pass too, those that do not."""
    variable = condition.variable
    passing = {*condition.levels, *([variable.floating] if condition.missing else [])}
    return [label for label in all_labels(variable) if (label in passing) != condition.unseen]


def exact_moment(seconds: float) -> str:
    """Write the last microsecond that is not after a cut, in UTC."""
    microseconds = round(seconds * 1e6)
    microseconds -= microseconds / 1e6 > seconds
    return (EPOCH + datetime.timedelta(microseconds=microseconds)).isoformat(sep=" ")
