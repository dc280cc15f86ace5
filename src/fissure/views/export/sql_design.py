"""The columns of a design matrix as SQL, with what their transforms learnt in training."""

import ast
import math
from collections.abc import Iterable
from typing import Any

from numpy.polynomial import Polynomial

from fissure.data.design import Design, Factor, Part, column_parts
from fissure.data.expression import function_name, parse_expression
from fissure.data.transforms import read_state
from fissure.data.types import Variable
from fissure.errors import OptionError
from fissure.views.export.sql_columns import comparable, label_list
from fissure.views.export.sql_dialects import Dialect

_FUNCTIONS = {
    **{name: name.upper() + "({0})" for name in ("abs", "ceil", "cos", "exp", "floor", "log10")},
    **{name: name.upper() + "({0})" for name in ("sin", "sqrt", "tan", "tanh")},
    "I": "{0}",
    "exp2": f"EXP({{0}} * {math.log(2)!r}e0)",
    "expm1": "(EXP({0}) - 1)",
    "log": "LN({0})",
    "log1p": "LN(1 + {0})",
    "log2": f"(LOG10({{0}}) * {math.log2(10)!r}e0)",
    "maximum": "CASE WHEN {0} >= {1} THEN {0} WHEN {0} < {1} THEN {1} END",
    "minimum": "CASE WHEN {0} <= {1} THEN {0} WHEN {0} > {1} THEN {1} END",
    "square": "POWER({0}, 2)",
}
_OPERATORS = {
    ast.Add: "({0} + {1})",
    ast.Sub: "({0} - {1})",
    ast.Mult: "({0} * {1})",
    ast.Div: "({0} / {1})",
    ast.Pow: "POWER({0}, {1})",
    ast.USub: "(- {0})",
    ast.UAdd: "{0}",
}
_COMPARISONS = {
    ast.Eq: "=",
    ast.NotEq: "<>",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_LONGEST = 100_000  # characters; a function that repeats its argument doubles the text


def design_sql(design: Design, dialect: Dialect) -> list[str | None]:
    """Return an expression for each column of the design matrix, or None for the intercept."""
    columns = {f.expression: _factor_columns(f, dialect) for f in design.factors}
    widths = {expression: len(texts) for expression, texts in columns.items()}

    def part_sql(part: Part) -> str:
        if part.coding is None:
            return columns[part.factor.expression][part.at]
        assert part.factor.variable is not None
        return _coded(part.factor.variable, part.coding, dialect)

    return [" * ".join(map(part_sql, parts)) or None for parts in column_parts(design, widths)]


def expression_sql(text: str, dialect: Dialect) -> str:
    """Return an expression that learns nothing, such as an offset."""
    return _Translator(text, (), dialect).visit(parse_expression(text))


def function_sql(name: str, dialect: Dialect, *arguments: str) -> str:
    """Return a call of one of the formula's functions."""
    if name == "sign":  # SQLite's is an integer, which would make a later division whole
        return dialect.double.format(f"SIGN({arguments[0]})")
    return (dialect.functions.get(name) or _FUNCTIONS[name]).format(*arguments)


def number_sql(name: str, dialect: Dialect) -> str:
    """Return a column as a float, so that no division is whole."""
    return dialect.double.format(dialect.number.format(dialect.column(name)))


def _factor_columns(factor: Factor, dialect: Dialect) -> list[str]:
    variable = factor.variable
    if variable is None:
        translator = _Translator(factor.expression, factor.states, dialect)
        return translator.columns(parse_expression(factor.expression))
    if variable.is_date:
        seconds = dialect.seconds.format(dialect.column(variable.name))
        return [seconds if factor.unit == 1 else f"({seconds} / {dialect.real(factor.unit)})"]
    return [number_sql(variable.name, dialect)]


def _coded(variable: Variable, coding: Iterable[float], dialect: Dialect) -> str:
    """Return a value for each level, and NULL for any other."""
    by_value: dict[float, list[Any]] = {}
    for level, value in zip(variable.levels, coding, strict=True):
        by_value.setdefault(value, []).append(level)
    column = comparable(variable, dialect)
    branches = (
        f"WHEN {column} IN ({label_list(variable, levels, dialect)}) THEN {dialect.real(value)}"
        for value, levels in by_value.items()
    )
    return f"CASE {' '.join(branches)} END"


class _Translator:
    """Visits calls in the interpreter's order, so that each transform meets its own state."""

    def __init__(self, text: str, states: Iterable[str], dialect: Dialect) -> None:
        self._text, self._states, self._dialect = text, map(read_state, states), dialect

    def columns(self, node: ast.expr) -> list[str]:
        if isinstance(node, ast.Call) and function_name(node) == "poly":
            x, state = self.visit(node.args[0]), next(self._states)
            if state:
                return self._orthogonal_polynomials(x, state)
            degrees = [*node.args[1:2], *(k.value for k in node.keywords if k.arg == "degree")]
            if all(isinstance(degree, ast.Constant) for degree in degrees):
                degree = int(ast.literal_eval(degrees[0])) if degrees else 1
                return [f"POWER({x}, {power})" for power in range(1, degree + 1)]
        return [self.visit(node)]

    def visit(self, node: ast.expr) -> str:
        sql = self._translate(node)
        if sql is None or len(sql) > _LONGEST:
            raise OptionError(
                f"The term {self._text!r} has no short closed form in SQL. Export the node "
                "instead, or compute the term as columns and refit."
            )
        return sql

    def _translate(self, node: ast.expr) -> str | None:
        match node:
            case ast.Constant(value=int() | float() as number):
                return self._dialect.double.format(self._dialect.real(number))
            case ast.Name(id=name):
                return number_sql(name, self._dialect)
            case ast.Set(elts=[inner]):
                return self.visit(inner)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)].format(self.visit(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)].format(self.visit(left), self.visit(right))
            case ast.Compare(left=left, ops=[test], comparators=[right]) if (
                type(test) in _COMPARISONS
            ):
                return self._compare(left, _COMPARISONS[type(test)], right)
            case ast.Call(args=[value, *_]) if function_name(node) in (
                "center",
                "scale",
                "standardize",
            ):
                sql, state = self.visit(value), next(self._states)
                for operator, key in (("-", "center"), ("/", "scale")):
                    if state[key] is not None:
                        sql = f"({sql} {operator} {self._dialect.real(state[key])})"
                return sql
            case ast.Call(args=arguments) if function_name(node) in (*_FUNCTIONS, "sign"):
                return function_sql(function_name(node), self._dialect, *map(self.visit, arguments))
        return None

    def _compare(self, left: ast.expr, operator: str, right: ast.expr) -> str:
        dialect = self._dialect
        match left, right:
            case ast.Name(id=name), ast.Constant(value=str() as label):
                sides = dialect.text.format(dialect.column(name)), dialect.literal(label)
            case _:
                sides = self.visit(left), self.visit(right)
        test = f" {operator} ".join(sides)
        return dialect.double.format(f"CASE WHEN {test} THEN 1 WHEN NOT ({test}) THEN 0 END")

    def _orthogonal_polynomials(self, x: str, state: dict[str, Any]) -> list[str]:
        """Expand the three-term recurrence around the mean, and write each by Horner's rule."""
        alpha, norms = state["alpha"], state["norms2"]
        centred = f"({x} - {self._dialect.real(alpha[0])})"
        before, current, columns = Polynomial([0.0]), Polynomial([1.0]), []
        for k in range(len(norms) - 1):
            step = Polynomial([alpha[0] - alpha[k], 1.0]) * current
            before, current = current, step - before * (norms[k] / norms[max(k - 1, 0)])
            *lower, sql = map(self._dialect.real, current.coef / math.sqrt(norms[k + 1]))
            for coefficient in reversed(lower):
                sql = f"({coefficient} + {centred} * {sql})"
            columns.append(sql)
        return columns
