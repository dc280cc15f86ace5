"""Read a variable's column in SQL as the tree reads it in Python."""

import math
import re
from collections.abc import Sequence

from fissure.data.types import Label, Variable, zoned_moment
from fissure.tree.conditions import Condition
from fissure.views.export.sql_dialects import Dialect
from fissure.views.export.values import all_labels, exact_moment, listed_levels

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_SPELLINGS = {"true": ("true", "t", "yes"), "false": ("false", "f", "no")}
_TRUTHS = {word: truth for truth, words in _SPELLINGS.items() for word in words}


def condition_sql(condition: Condition, dialect: Dialect) -> str | None:
    """Return a test that is true where a condition holds, or None if it always does."""
    variable = condition.variable
    value = comparable(variable, dialect)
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
    nullable = _column(variable, dialect) if _holds_text(variable) else value
    if not condition.missing:
        return " AND ".join(tests) or f"{nullable} IS NOT NULL"
    return f"({' AND '.join(tests)} OR {nullable} IS NULL)" if tests else None


def comparable(variable: Variable, dialect: Dialect) -> str:
    """Return a variable's column, ready to compare with its cuts or labels."""
    column = _column(variable, dialect)
    if variable.is_date:
        return dialect.instant.format(column)
    if _holds_instants(variable):
        return dialect.zoned.format(column)
    if _holds_text(variable):
        return dialect.text.format(column)
    if any(isinstance(label, bool) for label in variable.levels):
        return dialect.truth.format(column)
    return dialect.number.format(column)


def label_list(variable: Variable, labels: Sequence[Label], dialect: Dialect) -> str:
    """Return the literals that `comparable` gives for some labels."""
    if _holds_instants(variable):
        return ", ".join(dialect.zoned.format(dialect.literal(label)) for label in labels)
    if not _holds_text(variable):
        return ", ".join(map(dialect.literal, labels))
    texts = list(map(str, labels))
    # A database writes the midnight of a timestamp, which a label leaves out.
    texts += [f"{text} 00:00:00" for text in texts if _DATE.fullmatch(text)]
    truths = {str(level): _TRUTHS.get(str(level).lower()) for level in all_labels(variable)}
    if dialect.infers_booleans and sorted(map(str, truths.values())) == ["false", "true"]:
        texts += [str(truths[text]) for text in texts if text not in _SPELLINGS]
    codes = [code for level, code in variable.codes if level in labels]
    texts += [*map(str, codes), *(f"{code}.0" for code in codes if isinstance(code, int))]
    return ", ".join(dialect.label.format(dialect.literal(text)) for text in dict.fromkeys(texts))


def text_column(name: str, labels: Sequence[Label], dialect: Dialect) -> str:
    """Return a column of text, with NULL for a missing label."""
    column = dialect.column(name)
    return f"NULLIF({column}, '')" if dialect.empty_is_missing and "" not in labels else column


def _column(variable: Variable, dialect: Dialect) -> str:
    if _holds_text(variable):
        return text_column(variable.name, all_labels(variable), dialect)
    return dialect.column(variable.name)


def _holds_instants(variable: Variable) -> bool:
    return _holds_text(variable) and all(map(zoned_moment, all_labels(variable)))


def _holds_text(variable: Variable) -> bool:
    return any(isinstance(label, str) for label in all_labels(variable))


def _cut(variable: Variable, cut: float, dialect: Dialect) -> str:
    if variable.is_date:
        return dialect.instant.format(dialect.moment.format(f"'{exact_moment(cut)}'"))
    # A four-byte column would round a larger integer to its own precision.
    return str(int(cut)) if cut % 1 == 0 and abs(cut) < 2**24 else dialect.real(cut)
