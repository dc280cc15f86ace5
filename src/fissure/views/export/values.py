"""What rules, SQL and PMML share: a condition's values, spelled for another program."""

import datetime

from fissure.data.types import Label, Variable
from fissure.tree.conditions import Condition
from fissure.views.formats import EPOCH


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
