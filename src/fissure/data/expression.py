"""Interpret the expressions in a formula, such as `log(x + 1)`, without running any code.

Only numbers, columns, arithmetic, comparisons and the functions listed here are allowed. Fitting
and predicting both come through here, so whatever can be fitted can be loaded from a file.
"""

import ast
import functools
import keyword
import operator
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fissure import limits
from fissure.data.encoding import DAY, as_numbers, as_seconds, factorize
from fissure.data.powers import transform
from fissure.data.types import Variable
from fissure.errors import DataError, FissureError, FormulaError, suggestion

QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\""
COMPUTING_ERRORS = (
    TypeError,
    ValueError,
    ArithmeticError,
    LookupError,
    AttributeError,
    RuntimeError,
)

# A name that is followed by ( or a lone = is a function or a keyword argument, not a column.
_TOKEN = re.compile(
    r"`(?P<quoted>[^`]*)`|'[^']*'|\"[^\"]*\"|contr\.\w+"
    r"|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])"
    r"|(?P<bare>\w[\w.]*+)(?!\s*(?:\(|=(?!=)))|\w[\w.]*"
)
_CONSTANTS = ("True", "False", "None")

FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "I": lambda values: values,
    "box_cox": lambda values, power: transform(values, power, "box-cox"),
    "yeo_johnson": lambda values, power: transform(values, power, "yeo-johnson"),
    **{
        name: getattr(np, name)
        for name in (
            *("abs", "ceil", "cos", "exp", "exp2", "expm1", "floor", "log", "log10", "log1p"),
            *("log2", "maximum", "minimum", "sign", "sin", "sqrt", "square", "tan", "tanh"),
        )
    },
}
_OPERATORS: Mapping[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_COMPARISONS: Mapping[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def quote(name: str) -> str:
    """Write a column's name as a formula needs it."""
    if "`" in name:
        raise DataError(f"Column {name!r} has a backtick in its name. Rename it.")
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def _column_in(token: re.Match[str]) -> str | None:
    return token["quoted"] if token["bare"] in (None, *_CONSTANTS) else token["bare"]


def columns_in(text: str) -> list[str]:
    """Return the columns that `text` mentions, each once."""
    names = map(_column_in, _TOKEN.finditer(text))
    return list(dict.fromkeys(name for name in names if name is not None))


def respelled(text: str, columns: Collection[str]) -> str:
    """Correct the letter case of each name that matches exactly one of the `columns` but for it."""
    by_folded: dict[str, list[str]] = {}
    for column in columns:
        by_folded.setdefault(column.casefold(), []).append(column)

    def respell(token: re.Match[str]) -> str:
        name = _column_in(token)
        alike = [] if name is None else by_folded.get(name.casefold(), [])
        return quote(alike[0]) if len(alike) == 1 and alike != [name] else token[0]

    return _TOKEN.sub(respell, text)


def column_of(text: str) -> str | None:
    """Return the column that `text` consists of, or None if it is anything more."""
    token = _TOKEN.fullmatch(text.strip())
    return None if token is None else _column_in(token)


def display_name(text: str) -> str:
    """Return an expression as results show it."""
    return text.replace("`", "")


def hide_names(text: str) -> tuple[str, list[str]]:
    """Replace the columns by `_0_`, `_1_`, ..., which no parser trips over, and list them."""
    numbers: dict[str, int] = {}

    def hide(token: re.Match[str]) -> str:
        name = _column_in(token)
        if name is not None:
            return f" _{numbers.setdefault(name, len(numbers))}_ "
        return "**" if token[0] == "^" else token[0]

    return re.sub(rf"{_TOKEN.pattern}|\^", hide, text), list(numbers)


def restore_names(text: str, names: list[str]) -> str:
    """Undo `hide_names`, and close up the spaces that Python puts around a power."""

    def restore(token: re.Match[str]) -> str:
        return quote(names[int(token[1])]) if token[1] else "**" if token[2] else token[0]

    return re.sub(r"'[^']*'|\"[^\"]*\"|\b_(\d+)_\b|( \*\* )", restore, text)


@functools.lru_cache(maxsize=4096)
def parse_expression(text: str) -> ast.expr:
    """Return the syntax tree of an expression, with each column's own name in its `ast.Name`."""
    limits.EXPRESSION_LENGTH.check(len(text), "An expression in the formula")
    hidden, names = hide_names(text)
    try:
        tree = ast.parse(hidden.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise FormulaError(f"Cannot read {text!r}. Check its operators and brackets.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and (number := re.fullmatch(r"_(\d+)_", node.id)):
            node.id = names[int(number[1])] if int(number[1]) < len(names) else node.id
    return tree


def expression_variables(text: str) -> list[Variable]:
    """Return the columns of an expression: nominal if compared with text, and else numeric."""
    labelled = set()
    for node in ast.walk(parse_expression(text)):
        match node:
            case ast.Compare(left=ast.Name(id=name), comparators=[ast.Constant(value=str())]):
                labelled.add(name)
    return [
        Variable(name=n, kind="nominal" if n in labelled else "numeric") for n in columns_in(text)
    ]


def function_name(call: ast.Call) -> str:
    """Return the name of the function called, without a leading `np.`."""
    return ast.unparse(call.func).removeprefix("np.")


def evaluate(text: str, frame: pd.DataFrame) -> pd.Series:
    """Return the value of an expression in each row. A plain column keeps its type.

    A row whose inputs are present but whose result is not finite, such as log(0), is an error.
    """
    if (name := column_of(text)) is not None:
        return frame[name]
    values = evaluate_node(parse_expression(text), text, frame, FUNCTIONS)
    if np.ndim(values) != 1:
        raise FormulaError(f"{text!r} must give one value for each row. Use a column in it.")
    return pd.Series(values, index=frame.index, name=display_name(text), copy=False)


def evaluate_node(
    node: ast.expr, text: str, frame: pd.DataFrame, functions: Mapping[str, Callable[..., Any]]
) -> Any:
    """Return the value of `node`, which is part of the expression `text`."""
    try:
        with np.errstate(all="ignore"):
            values = _Interpreter(text, frame, functions).visit(node)
    except FissureError:
        raise
    except COMPUTING_ERRORS as error:
        raise FormulaError(f"Cannot compute {text!r}: {error}") from error
    if isinstance(values, np.ndarray) and not np.isfinite(values).all():
        undefined = ~np.isfinite(values.reshape(len(frame), -1)).all(axis=1)
        inputs = frame[columns_in(text)]
        undefined &= inputs.notna().all(axis=1).to_numpy()
        if undefined.any():
            row = inputs.iloc[undefined.argmax()]
            where = ", ".join(f"{name} = {value}" for name, value in row.items())
            raise DataError(
                f"{text} has no finite value in row {row.name}, where {where}. Correct or remove "
                f"such rows ({undefined.sum():,} in all), or change the transformation."
            )
    return values


def unchecked_value(text: str, frame: pd.DataFrame) -> Any:
    """Return the value of an expression, which need not be finite."""
    with np.errstate(all="ignore"):
        return _Interpreter(text, frame, FUNCTIONS).visit(parse_expression(text))


class _Interpreter(NamedTuple):
    text: str
    frame: pd.DataFrame
    functions: Mapping[str, Callable[..., Any]]

    def visit(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=bool() | str() | None as value):
                return value
            case ast.Constant(value=int() | float() as number):
                return float(number)  # integer powers could take for ever
            case ast.Name(id=name) if name in self.frame.columns:
                column = self.frame[name]  # a date counts days, as it does as a regressor by itself
                is_date = pd.api.types.infer_dtype(column) in ("datetime64", "datetime", "date")
                return as_seconds(column) / DAY if is_date else as_numbers(column)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self.visit(item) for item in items]
            case ast.Set(elts=[inner]):  # formulaic's {...}
                return self.visit(inner)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.visit(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.visit(left), self.visit(right))
            case ast.Compare(left=left, ops=[test], comparators=[right]) if (
                type(test) in _COMPARISONS
            ):
                return self._compare(_COMPARISONS[type(test)], left, right)
            case ast.Call():
                return self._call(node)
        raise FormulaError(
            f"{self.text!r} is more than a formula may hold: columns, numbers, arithmetic, "
            "comparisons and listed functions. Compute it as a column."
        )

    def _compare(self, compare: Callable[..., Any], left: ast.expr, right: ast.expr) -> Any:
        """Return 1, 0, or NaN where a side is missing."""
        match left, right:
            case ast.Name(id=name), ast.Constant(value=str() as label):
                if compare not in (operator.eq, operator.ne):
                    raise FormulaError(f"In {self.text!r}, compare text with == or != only.")
                positions, found = factorize(self.frame[name])
                answers = [compare(str(value), label) for value in found]
                return np.array([*answers, np.nan])[positions]
        a, b = self.visit(left), self.visit(right)
        return np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b))

    def _call(self, call: ast.Call) -> Any:
        name = function_name(call)
        if name == "offset":
            raise FormulaError(f"Give {self.text!r} as the option offset=, naming a column.")
        if name not in self.functions:
            raise FormulaError(
                f"In {self.text!r}, {name} is not a function that can be used here."
                f"{suggestion(name, self.functions)} Choose from {', '.join(self.functions)}, or "
                "compute it as a column."
            )
        function = self.functions[name]
        # A further argument of a NumPy function is where it writes, which would be the user's data.
        if isinstance(function, np.ufunc) and (len(call.args) != function.nin or call.keywords):
            raise FormulaError(f"In {self.text!r}, {name} takes exactly {function.nin} value(s).")
        keywords = {str(word.arg): self.visit(word.value) for word in call.keywords}
        return function(*map(self.visit, call.args), **keywords)
