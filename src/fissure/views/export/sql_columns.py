"""Read a variable's column in SQL as the tree reads it in Python."""

import math
import re
from collections.abc import Sequence

from fissure.data.types import Label, Variable
from fissure.tree.conditions import Condition
from fissure.views.export.sql_dialects import Dialect
from fissure.views.export.values import all_labels, exact_moment, listed_levels

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_SPELLINGS = {"true": ("true", "t", "yes"), "false": ("false", "f", "no")}
_TRUTHS = {word: truth for truth, words in _SPELLINGS.items() for word in words}


def condition_sql(condition: Condition, dialect: Dialect) -> str | None:
    """Return a test that is true where a condition holds, or None if it always does."""
    variable = condition.variable
    column, value = dialect.column(variable.name), comparable(variable, dialect)
    labels = listed_levels(condition)
    if condition.interval is not None:
        ends = zip((">", "<="), condition.interval, strict=True)
        tests = [f"{value} {op} {_cut(variable, c, dialect)}" for op, c in ends if math.isfinite(c)]
    elif labels:
        operator = "NOT IN" if condition.unseen else "IN"
        tests = [f"{value} {operator} ({label_list(variable, labels, dialect)})"]
    elif condition.unseen:
        tests = []
    else:
        return f"{value} IS NULL" if condition.missing else "1 = 0"
    nullable = column if _holds_text(variable) else value
    if not condition.missing:
        return " AND ".join(tests) or f"{nullable} IS NOT NULL"
    return f"({' AND '.join(tests)} OR {nullable} IS NULL)" if tests else None


def comparable(variable: Variable, dialect: Dialect) -> str:
    """Return a variable's column, ready to compare with its cuts or labels."""
    column = dialect.column(variable.name)
    if variable.is_date:
        return dialect.instant.format(column)
    if _holds_text(variable):
        return dialect.text.format(column)
    if any(isinstance(label, bool) for label in variable.levels):
        return column
    return dialect.number.format(column)


def label_list(variable: Variable, labels: Sequence[Label], dialect: Dialect) -> str:
    """Return the literals that `comparable` gives for some labels."""
    if _holds_text(variable):
        labels = list(map(str, labels))
        # A database writes the midnight of a timestamp, which a label leaves out.
        labels += [f"{label} 00:00:00" for label in labels if _DATE.fullmatch(str(label))]
        truths = {str(level): _TRUTHS.get(str(level).lower()) for level in all_labels(variable)}
        if dialect.infers_booleans and sorted(map(str, truths.values())) == ["false", "true"]:
            labels += [str(truths[str(label)]) for label in labels if label not in _SPELLINGS]
    return ", ".join(map(dialect.literal, labels))


def _holds_text(variable: Variable) -> bool:
    return any(isinstance(label, str) for label in all_labels(variable))


def _cut(variable: Variable, cut: float, dialect: Dialect) -> str:
    if variable.is_date:
        return dialect.instant.format(dialect.moment.format(f"'{exact_moment(cut)}'"))
    # A four-byte column would round a larger integer to its own precision.
    return str(int(cut)) if cut.is_integer() and abs(cut) < 2**24 else dialect.real(cut)
