"""Split a formula into its response, regressors and partitioning variables. Nothing is run."""

import functools
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from fissure import limits
from fissure.data.expression import (
    COMPUTING_ERRORS,
    QUOTED,
    column_of,
    columns_in,
    hide_names,
    quote,
    respelled,
    restore_names,
)
from fissure.data.table import require_columns
from fissure.errors import FormulaError

Term: TypeAlias = tuple[str, ...]  # the expressions that it multiplies; the intercept has none

_DOT = re.compile(rf"{QUOTED}|(?<![\w.])(\.)(?![\w.])")


@dataclass(frozen=True, slots=True)
class Response:
    """A left side: one expression, `Surv(time, event)`, `cbind(...)`, or nothing."""

    form: Literal["single", "surv", "cbind", "none"]
    expressions: tuple[str, ...]

    @property
    def columns(self) -> list[str]:
        """The columns that it reads."""
        return columns_of([self.expressions])


@dataclass(frozen=True, slots=True)
class Predictors:
    """A part that lists plain columns to split on."""

    names: tuple[str, ...]
    implied: frozenset[str]  # those that only `.` brought in


@dataclass(frozen=True, slots=True)
class Formula:
    """A formula, checked against a table's columns. The caller says what each part means."""

    text: str
    response: Response
    parts: tuple[str, ...]  # the right side, split at `|`
    others: tuple[str, ...]  # what `.` stands for

    def terms(self, part: int = 0, leave_out: Iterable[str] = ()) -> tuple[Term, ...]:
        """Read a part as regressors, lowest degree first. `.` skips the columns `leave_out`."""
        skipped = set(leave_out)
        others = " + ".join(quote(name) for name in self._dot(part) if name not in skipped) or "1"
        addends = split_outside_brackets(self.parts[part], "+")
        if all(addend in (".", "1") or column_of(addend) for addend in addends):
            # A plain sum needs no parser, whose import would take longer than a small fit.
            names = columns_in(" + ".join(others if each == "." else each for each in addends))
            limits.DESIGN_COLUMNS.check(len(names), "The model")
            return ((), *((quote(name),) for name in names))
        text = _DOT.sub(lambda at: f"({others})" if at[1] else at[0], self.parts[part])
        return _expand_terms(text)

    def predictors(self, part: int = -1) -> Predictors:
        """Read a part as columns joined by `+`. A column after `-` is taken out of `.`."""
        chosen: dict[str, bool] = {}
        for sign, piece in _signed_pieces(self.parts[part]):
            name = column_of(piece)
            if piece == "." and sign == "+":
                chosen = chosen | {other: chosen.get(other, True) for other in self._dot(part)}
            elif name is not None and sign == "+":
                chosen[name] = False
            elif name is not None:
                chosen.pop(name, None)
            elif piece != "1":
                raise FormulaError(
                    f"A tree splits on plain columns joined by +, and {piece!r} is not one. Add it "
                    "to the table as a column, or put a name with spaces or signs in `backticks`."
                )
        return Predictors(tuple(chosen), frozenset(name for name in chosen if chosen[name]))

    def _dot(self, part: int) -> list[str]:
        elsewhere = [text for at, text in enumerate(self.parts) if at != part % len(self.parts)]
        used = set(columns_in(" + ".join(elsewhere)))
        return [name for name in self.others if name not in used]


def parse_formula(
    text: str, columns: Iterable[str], reserved: Iterable[str | None] = (), max_parts: int = 1
) -> Formula:
    """Parse `text` for a table. `reserved` columns, such as weights, are no part of `.`."""
    if not isinstance(text, str):
        raise FormulaError('The formula comes first and must be text, such as "y ~ x + z".')
    limits.FORMULA_LENGTH.check(len(text), "The formula")
    columns = list(columns)
    _refuse_factor_calls(text)
    text = respelled(text, columns)
    sides = split_outside_brackets(text, "~")
    if len(sides) != 2:
        raise FormulaError(f"The formula {text!r} needs exactly one ~, as in 'y ~ x + z'.")
    parts = split_outside_brackets(sides[1], "|")
    if not all(parts):
        raise FormulaError(f"The formula {text!r} has nothing after a ~ or |. Name some columns.")
    if len(parts) > max_parts:
        raise FormulaError(
            f"The formula {text!r} has {len(parts)} parts after the ~, and this method takes at "
            f"most {max_parts}. Remove a |."
        )
    named = [name for name in reserved if name is not None]
    _require_named_columns(columns, text)
    require_columns(columns, named)
    response = _parse_response(sides[0], columns)
    taken = {*response.columns, *named}
    return Formula(text, response, tuple(parts), tuple(c for c in columns if c not in taken))


def columns_of(terms: Iterable[Term]) -> list[str]:
    """Return the columns that some terms read, each once."""
    factors = itertools.chain.from_iterable(terms)
    return list(dict.fromkeys(name for factor in factors for name in columns_in(factor)))


def split_outside_brackets(text: str, separators: str) -> list[str]:
    """Split at each of the characters `separators` that is outside brackets and quotes."""
    cuts = _positions_outside_brackets(text, separators)
    return [text[a + 1 : b].strip() for a, b in itertools.pairwise([-1, *cuts, len(text)])]


def _positions_outside_brackets(text: str, separators: str) -> list[int]:
    positions, depth = [], 0
    for token in re.finditer(rf"{QUOTED}|[][(){{}}`'\"{re.escape(separators)}]", text):
        if token[0] in ("(", "[", "{"):
            depth += 1
            limits.FORMULA_NESTING.check(depth, "The formula")
        elif token[0] in (")", "]", "}"):
            depth -= 1
        elif token[0] in ("`", "'", '"'):
            raise FormulaError(
                f"In {text!r}, a {token[0]} is never closed. Close it, or put the column's whole "
                "name in `backticks`."
            )
        elif len(token[0]) == 1 and depth == 0:
            positions.append(token.start())
        if depth < 0:
            break
    if depth:
        raise FormulaError(f"The brackets in {text!r} do not pair up. Add or remove one.")
    return positions


def _signed_pieces(text: str) -> list[tuple[str, str]]:
    signs = ["+", *(text[at] for at in _positions_outside_brackets(text, "+-"))]
    pieces = split_outside_brackets(text, "+-")
    if not all(pieces):
        raise FormulaError(f"In {text!r}, a + or - has no column beside it. Remove it, or add one.")
    return list(zip(signs, pieces, strict=True))


def _refuse_factor_calls(text: str) -> None:
    calls = re.finditer(rf"{QUOTED}|(?<![\w.])((?:as\.)?factor)\s*\(([^,)]*)", text)
    for call in filter(lambda call: call[1], calls):
        name = call[2].strip()
        raise FormulaError(
            f"{call[1]}({name}) is R's spelling. Write C({name}) for a regressor. For a variable "
            f"to split on, write {name} and declare its type as 'nominal'."
        )


def _require_named_columns(columns: Sequence[str], text: str) -> None:
    known = set(columns)
    for name in columns_in(text):
        if name in known:
            continue
        for column in columns:
            if name in column and column in re.sub(QUOTED, "", text) and quote(column) != column:
                raise FormulaError(f"Write the column {column!r} in backticks: {quote(column)}.")
        require_columns(columns, [name])


def _parse_response(text: str, columns: Sequence[str]) -> Response:
    if not text:
        return Response("none", ())
    call = re.fullmatch(r"(Surv|cbind)\s*\((.*)\)", text, re.DOTALL)
    if call is None:
        if len(addends := split_outside_brackets(text, "+")) > 1:
            raise FormulaError(
                f"The left side {text!r} is ambiguous. Write cbind({', '.join(addends)}) for "
                f"several responses, or I({text}) for their sum."
            )
        return Response("single", (text,))
    arguments = split_outside_brackets(call[2], ",")
    if not all(arguments) or (call[1] == "Surv" and len(arguments) not in (2, 3)):
        raise FormulaError(
            f"Cannot read {text!r}. Write Surv(time, event) or cbind(a, b, ...) or, for late "
            "entry, Surv(start, stop, event)."
        )
    if call[1] == "Surv":
        return Response("surv", tuple(arguments))
    return Response("cbind", tuple(e for item in arguments for e in _column_range(item, columns)))


def _column_range(text: str, columns: Sequence[str]) -> list[str]:
    ends = [column_of(end) for end in split_outside_brackets(text, ":")]
    if len(ends) == 1:
        return [text]
    first, last = ends[0], ends[-1]
    if len(ends) > 2 or not first or not last or columns.index(first) > columns.index(last):
        raise FormulaError(f"{text!r} is not a range of columns. Write first:last, in table order.")
    return [quote(name) for name in columns[columns.index(first) : columns.index(last) + 1]]


@functools.lru_cache(maxsize=64)
def _expand_terms(text: str) -> tuple[Term, ...]:
    from formulaic import Formula as Parsed
    from formulaic.errors import FormulaicError

    limits.FORMULA_TERMS.check(_most_terms(text.replace("**", "^")), "The formula")
    hidden, names = hide_names(text)
    try:
        parsed = list(Parsed(hidden))
    except (FormulaicError, SyntaxError, *COMPUTING_ERRORS) as error:
        reason = restore_names(str(error).partition("\n")[0], names)
        raise FormulaError(f"Cannot read the terms {text!r}: {reason}") from None
    terms = []
    for term in parsed:
        factors = tuple(restore_names(factor.expr, names) for factor in term.factors)
        terms.append(() if factors == ("1",) else factors)
    return tuple(terms)


def _most_terms(text: str) -> float:
    """Bound the work of expanding `text`, which powers and products make exponential."""
    total = 0.0
    for addend in split_outside_brackets(text, "+-"):
        count = 0.0
        for crossed in split_outside_brackets(addend, "*/"):
            size = math.prod(map(_most_terms_of_power, split_outside_brackets(crossed, ":")))
            count = min(count + size + count * size, 1e15)
        total += count
    return total


def _most_terms_of_power(text: str) -> float:
    base, *powers = split_outside_brackets(text, "^")
    if base.startswith("(") and base.endswith(")"):
        size = _most_terms(base[1:-1])
    else:
        limits.EXPRESSION_LENGTH.check(len(base), "An expression in the formula")
        size = 1.0
    for power in powers:
        if size == 1 or not re.fullmatch(r"[1-9]", power):
            raise FormulaError(
                f"In a formula, {text!r} would not raise a value to a power: ^ and ** cross terms, "
                f"as in (a + b)**2. Write I({base}**{power})."
            )
        size = min(size ** int(power), 1e15)
    return size
