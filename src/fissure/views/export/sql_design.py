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
from fissure.views.export.sql_columns import comparable, label_list, text_column
from fissure.views.export.sql_dialects import Dialect

_TEMPLATES = {  # `plain` is the database's own function of that name
    **dict.fromkeys(("abs", "ceil", "floor", "tanh"), "{plain}"),
    "I": "{x}",
    "square": "POWER({x}, 2)",
    "sqrt": "CASE WHEN {x} >= 0 THEN {plain} END",
    "maximum": "CASE WHEN {x} >= {y} THEN {x} WHEN {y} > {x} THEN {y} END",
    "minimum": "CASE WHEN {x} <= {y} THEN {x} WHEN {y} < {x} THEN {y} END",
}
_OPERATORS = {
    ast.Add: "({0} + {1})",
    ast.Sub: "({0} - {1})",
    ast.Mult: "({0} * {1})",
    ast.USub: "(- {0})",
    ast.UAdd: "{0}",
}
# PostgreSQL aborts on an overflow or underflow, so these leave room to multiply by a coefficient.
_LARGEST, _LARGEST_LOG = "1e300", 690
_COMPARISONS = {
    ast.Eq: "=",
    ast.NotEq: "<>",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_SCALINGS = ("center", "scale", "standardize")
_LONGEST = 1_000_000  # characters; a function that repeats its argument doubles the text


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
    return _Translator(text, (), dialect).columns()[0]


def _factor_columns(factor: Factor, dialect: Dialect) -> list[str]:
    variable = factor.variable
    if variable is None:
        return _Translator(factor.expression, factor.states, dialect).columns()
    if variable.is_date:
        seconds = dialect.seconds.format(dialect.column(variable.name))
        return [seconds if factor.unit == 1 else f"({seconds} / {dialect.real(factor.unit)})"]
    return [dialect.double.format(dialect.number.format(dialect.column(variable.name)))]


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


def _if_finite(x: str, result: str) -> str:
    return f"CASE WHEN ABS({x}) < {_LARGEST} THEN {result} END"


class _Translator:
    """Visits calls in the interpreter's order, so that each transform meets its own state.

    No function gets an argument outside its domain, where a database may abort the query. As in
    NumPy, a step may be infinite; but a result that is not finite, which Python refuses, is NULL.
    """

    def __init__(self, text: str, states: Iterable[str], dialect: Dialect) -> None:
        self._text, self._states, self._dialect = text, map(read_state, states), dialect
        self._may_be_infinite = False

    def columns(self) -> list[str]:
        columns = self._columns(parse_expression(self._text))
        return [_if_finite(sql, sql) for sql in columns] if self._may_be_infinite else columns

    def _columns(self, node: ast.expr) -> list[str]:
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
                return self._dialect.constant(number)
            case ast.Name(id=name):
                return self._dialect.operand.format(self._dialect.column(name))
            case ast.Set(elts=[inner]):
                return self.visit(inner)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)].format(self.visit(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)].format(self.visit(left), self.visit(right))
            case ast.BinOp(left=left, op=ast.Div(), right=right):
                return self._quotient(self.visit(left), right)
            case ast.BinOp(left=left, op=ast.Pow(), right=right):
                return self._power(self.visit(left), right)
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _COMPARISONS:
                return self._compare(left, _COMPARISONS[type(op)], right)
            case ast.Call(args=[value, *_]) if function_name(node) in _SCALINGS:
                sql, state = self.visit(value), next(self._states)
                for operator, key in (("-", "center"), ("/", "scale")):
                    if state[key] is not None:
                        sql = f"({sql} {operator} {self._dialect.real(state[key])})"
                return sql
            case ast.Call(args=[_, *_] as arguments):
                return self._call(function_name(node), *map(self.visit, arguments))
        return None

    def _infinity(self, sign: int = 1) -> str:
        self._may_be_infinite = True
        return self._dialect.real(sign * math.inf)

    def _call(self, name: str, x: str, y: str = "", *_: str) -> str | None:
        dialect = self._dialect
        plain = dialect.call(name, x)
        if name in _TEMPLATES:
            return _TEMPLATES[name].format(x=x, y=y, plain=plain)
        match name:
            case "sign":  # SQLite's is an integer, which would make a later division whole
                return dialect.double.format(plain)
            case "sin" | "cos" | "tan":
                return _if_finite(x, plain)
            case "log" | "log10":
                return f"CASE WHEN {x} > 0 THEN {plain} WHEN {x} = 0 THEN {self._infinity(-1)} END"
            case "log1p":
                return self._call("log", f"(1 + {x})")
            case "log2":
                return f"({self._call('log10', x)} * {dialect.real(math.log2(10))})"
            case "exp":
                return f"CASE {self._out_of_range(x)} ELSE {plain} END"
            case "exp2":
                return self._call("exp", f"({x} * {dialect.real(math.log(2))})")
            case "expm1":
                return f"({self._call('exp', x)} - 1)"
        return None

    def _out_of_range(self, log: str) -> str:
        """Return the branches of a CASE for a result with this logarithm."""
        most = _LARGEST_LOG
        return f"WHEN {log} > {most} THEN {self._infinity()} WHEN {log} < -{most} THEN 0"

    def _quotient(self, x: str, divisor: ast.expr) -> str:
        y = self.visit(divisor)
        if isinstance(divisor, ast.Constant) and divisor.value:
            return f"({x} / {y})"
        # NULLIF as well, as PostgreSQL divides constants before it looks at the CASE.
        by_zero = f"WHEN {y} = 0 AND {x} <> 0 THEN SIGN({x}) * {self._infinity()}"
        return f"CASE {by_zero} ELSE {x} / NULLIF({y}, 0) END"

    def _power(self, x: str, exponent: ast.expr) -> str:
        y = self.visit(exponent)
        if isinstance(exponent, ast.Constant) and exponent.value in range(1, 10):
            return f"POWER({x}, {y})"
        log = f"{y} * {self._dialect.call('log', f'ABS({x})')}"
        return (
            f"CASE WHEN {x} = 0 AND {y} < 0 THEN {self._infinity()} "
            f"WHEN {x} < 0 AND {y} <> FLOOR({y}) THEN NULL WHEN {x} = 0 THEN POWER({x}, {y}) "
            f"{self._out_of_range(log)} ELSE POWER({x}, {y}) END"
        )

    def _compare(self, left: ast.expr, operator: str, right: ast.expr) -> str:
        dialect = self._dialect
        match left, right:
            case ast.Name(id=name), ast.Constant(value=str() as label):
                column = dialect.text.format(text_column(name, [label], dialect))
                sides = column, dialect.label.format(dialect.literal(label))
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
