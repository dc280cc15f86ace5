"""Build the design matrix of some terms, and replay it exactly on new rows."""

import ast
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fissure import limits
from fissure.data.encoding import MISSING, UNSEEN, encode, learn_column
from fissure.data.expression import (
    FUNCTIONS,
    column_of,
    display_name,
    evaluate_node,
    expression_variables,
    function_name,
    parse_expression,
)
from fissure.data.formula import Term, columns_of
from fissure.data.table import require_columns
from fissure.data.transforms import Transforms
from fissure.data.types import ColumnType, Nominal, Variable
from fissure.errors import DataError, FormulaError, listing
from fissure.runtime.arrays import Array, Floats

INTERCEPT = "(Intercept)"


@dataclass(frozen=True, slots=True, kw_only=True)
class Factor:
    """One expression of a design, with what it learnt from the training rows."""

    expression: str
    variable: Variable | None = None  # set for a plain column and for C(column)
    states: tuple[str, ...] = ()  # JSON, one for each scaling, polynomial or spline in it
    contrasts: Mapping[str, tuple[float, ...]] | None = None  # by suffix, a value for each level

    @property
    def is_categorical(self) -> bool:
        """Whether the factor is coded from levels."""
        return self.variable is not None and self.variable.kind != "numeric"


@dataclass(frozen=True, slots=True, kw_only=True)
class Design:
    """Everything needed to turn a table into a design matrix."""

    terms: tuple[Term, ...]
    factors: tuple[Factor, ...]
    names: tuple[str, ...]  # of the matrix's columns: "(Intercept)", "age", "sexmale", "age:dose"
    term_of_column: tuple[int, ...]  # positions in `terms`

    @property
    def has_intercept(self) -> bool:
        """Whether the first column is the intercept."""
        return () in self.terms

    @property
    def columns(self) -> list[str]:
        """The table's columns that the design reads."""
        return columns_of(self.terms)


class Part(NamedTuple):
    """One column of one factor. A column of the design matrix is a product of parts."""

    factor: Factor
    at: int  # among the columns of a polynomial or spline
    suffix: str = ""  # of its name, if it is categorical
    coding: Floats | None = None  # its value for each level, if it is categorical


def learn_design(
    terms: Sequence[Term], frame: pd.DataFrame, types: Mapping[str, ColumnType]
) -> tuple[Design, Floats]:
    """Return the design of `terms` and its C-ordered matrix. Drop incomplete rows first.

    A categorical factor, ordinal or not, becomes indicators against its first level.
    """
    expressions = dict.fromkeys(itertools.chain.from_iterable(terms))
    learnt = [_learn_factor(expression, frame, types) for expression in expressions]
    X, names, term_of_column = _assemble(terms, learnt, len(frame))
    if len(set(names)) < len(names):
        repeated = {name for name in names if names.count(name) > 1}
        raise FormulaError(f"Two coefficients would be named {listing(repeated)}. Rename a column.")
    factors = tuple(factor for factor, _ in learnt)
    return Design(
        terms=tuple(terms), factors=factors, names=names, term_of_column=term_of_column
    ), X


def design_matrix(design: Design, frame: pd.DataFrame) -> Floats:
    """Return the matrix of new rows, with NaN where an input is missing."""
    require_columns(frame.columns, design.columns)
    evaluated = [(factor, _replay_factor(factor, frame)) for factor in design.factors]
    return _assemble(design.terms, evaluated, len(frame))[0]


def design_variables(design: Design) -> list[Variable]:
    """Return the columns that a design reads. Where one comes twice, the later reading wins."""
    computed = [factor.expression for factor in design.factors if factor.variable is None]
    inputs = [variable for text in computed for variable in expression_variables(text)]
    learnt = [factor.variable for factor in design.factors if factor.variable is not None]
    return inputs + learnt


def _learn_factor(
    expression: str, frame: pd.DataFrame, types: Mapping[str, ColumnType]
) -> tuple[Factor, Array]:
    name, call = column_of(expression), None
    declared: ColumnType | None
    if name is None:
        call = parse_expression(expression)
        if not isinstance(call, ast.Call) or function_name(call) != "C":
            transforms = Transforms()
            values = _compute(expression, frame, transforms)
            return Factor(expression=expression, states=tuple(transforms.states)), values
        name, declared = _read_categorical_call(call, expression, types)
    else:
        declared = types.get(name)
    column = learn_column(frame[name], declared)
    variable, values = column.variable, column.values
    if variable.kind != "numeric":
        limits.DESIGN_COLUMNS.check(len(variable.levels) - 1, f"The regressor {name!r}")
        used = np.bincount(values[values >= 0], minlength=len(variable.levels)) > 0
        variable = replace(variable, levels=tuple(itertools.compress(variable.levels, used)))
        values = np.append(np.cumsum(used) - 1, MISSING)[values.astype(np.intp)]
        if len(variable.levels) < 2:
            raise DataError(
                f"The regressor {name!r} has only the level {listing(variable.levels)} in the rows "
                "used, so it has no effect to estimate. Take it out of the formula."
            )
    contrasts = _contrasts(call, expression, variable) if isinstance(call, ast.Call) else None
    return Factor(expression=expression, variable=variable, contrasts=contrasts), values


def _replay_factor(factor: Factor, frame: pd.DataFrame) -> Array:
    if factor.variable is None:
        return _compute(factor.expression, frame, Transforms(factor.states))
    series = frame[factor.variable.name]
    values = encode(factor.variable, series)
    if factor.is_categorical and (values == UNSEEN).any():
        raise DataError(
            f"The regressor {series.name!r} contains {series.iloc[(values == UNSEEN).argmax()]!r}, "
            f"which has no coefficient. Its levels in training were "
            f"{listing(factor.variable.levels)}. Recode or remove those rows."
        )
    return values


def _compute(expression: str, frame: pd.DataFrame, transforms: Transforms) -> Floats:
    functions = {**FUNCTIONS, **transforms.functions()}
    values = evaluate_node(parse_expression(expression), expression, frame, functions)
    if not isinstance(values, np.ndarray) or values.shape[:1] != (len(frame),):
        raise FormulaError(f"The term {expression!r} uses no column. Take it out of the formula.")
    return values


def _read_categorical_call(
    call: ast.Call, expression: str, types: Mapping[str, ColumnType]
) -> tuple[str, ColumnType]:
    """Return the column of C(column, contrasts, levels=[...]), and its type."""
    keywords = {word.arg: word.value for word in call.keywords}
    match call.args:
        case [ast.Name(id=name)] | [ast.Name(id=name), _] if set(keywords) <= {"levels"}:
            if "levels" in keywords:
                levels = evaluate_node(keywords["levels"], expression, pd.DataFrame(), {})
                return name, Nominal(levels)
            return name, Nominal(getattr(types.get(name), "levels", None))
    raise FormulaError(
        f"Cannot read {expression!r}. Write C(column), C(column, contr.sum) or "
        "C(column, levels=[...])."
    )


def _contrasts(
    call: ast.Call, expression: str, variable: Variable
) -> dict[str, tuple[float, ...]] | None:
    if len(call.args) < 2:
        return None
    from formulaic.transforms import TRANSFORMS

    kinds = ("treatment", "SAS", "sum", "helmert", "diff", "poly")
    functions = {f"contr.{kind}": getattr(TRANSFORMS["contr"], kind) for kind in kinds}
    choice = call.args[1] if isinstance(call.args[1], ast.Call) else ast.Call(call.args[1], [], [])
    coding = evaluate_node(choice, expression, pd.DataFrame(), functions)
    try:
        matrix = coding.get_coding_matrix(list(variable.levels))
    except (TypeError, ValueError) as error:
        raise FormulaError(f"Cannot code {expression!r}: {error}") from error
    return {str(suffix): tuple(matrix[suffix].tolist()) for suffix in matrix.columns}


def column_parts(design: Design, widths: Mapping[str, int]) -> list[list[Part]]:
    """Return the parts that each column multiplies, given each numeric factor's width."""
    return [parts for _, parts in _columns(design.terms, design.factors, widths)]


def _assemble(
    terms: Sequence[Term], evaluated: Sequence[tuple[Factor, Array]], n_rows: int
) -> tuple[Floats, tuple[str, ...], tuple[int, ...]]:
    values = {factor.expression: array for factor, array in evaluated}
    widths = {e: array.shape[1] if array.ndim > 1 else 1 for e, array in values.items()}
    columns = _columns(terms, [factor for factor, _ in evaluated], widths)

    def values_of(part: Part) -> Floats:
        array = values[part.factor.expression]
        if part.coding is not None:
            return np.append(part.coding, np.nan)[array]
        return array[:, part.at] if array.ndim > 1 else array

    def name_of(part: Part) -> str:
        factor = part.factor
        name = factor.variable.name if factor.variable else display_name(factor.expression)
        is_basis = values[factor.expression].ndim > 1
        return name + (str(part.at + 1) if is_basis else part.suffix)

    X = np.empty((n_rows, len(columns)))
    with np.errstate(over="ignore", invalid="ignore"):
        for at, (_, parts) in enumerate(columns):
            X[:, at] = functools.reduce(np.multiply, map(values_of, parts)) if parts else 1.0
    names = tuple(":".join(map(name_of, parts)) or INTERCEPT for _, parts in columns)
    return X, names, tuple(position for position, _ in columns)


def _columns(
    terms: Sequence[Term], factors: Sequence[Factor], widths: Mapping[str, int]
) -> list[tuple[int, list[Part]]]:
    """Return each column's position in `terms`, and its parts."""
    by_expression = {factor.expression: factor for factor in factors}
    columns: list[tuple[int, list[Part]]] = []
    for position, coding in _codings(terms, by_expression):
        blocks = [_parts(by_expression[e], widths[e], full=full) for e, full in coding.items()]
        limits.DESIGN_COLUMNS.check(len(columns) + math.prod(map(len, blocks)), "The model")
        # As in R, the first factor of an interaction varies fastest.
        columns += [(position, [*reversed(p)]) for p in itertools.product(*reversed(blocks))]
    return columns


def _parts(factor: Factor, width: int, *, full: bool) -> list[Part]:
    if factor.variable is None or not factor.is_categorical:
        return [Part(factor, index) for index in range(width)]
    if factor.contrasts is not None and not full:
        codings = [(suffix, np.array(values)) for suffix, values in factor.contrasts.items()]
    else:
        levels = factor.variable.levels
        codings = list(zip(map(str, levels), np.eye(len(levels)), strict=True))[0 if full else 1 :]
    return [Part(factor, 0, suffix, coding) for suffix, coding in codings]


def _codings(
    terms: Sequence[Term], factors: Mapping[str, Factor]
) -> list[tuple[int, dict[str, bool]]]:
    """Return products of factors that span each term and repeat nothing of the terms before it.

    A product maps each factor to whether it has an indicator for every level, not contrasts.
    """
    spanned: set[frozenset[str]] = set()
    codings = []
    for position, term in enumerate(terms):
        categorical = [e for e in term if factors[e].is_categorical]
        limits.DESIGN_COLUMNS.check(2 ** len(categorical) - 1, "An interaction")
        products: list[dict[str, bool]] = []
        for size in range(len(categorical) + 1):
            for chosen in itertools.combinations(categorical, size):
                product = {e: False for e in term if e in chosen or e not in categorical}
                if frozenset(product) not in spanned:
                    spanned.add(frozenset(product))
                    products.append(product)
        for expression in categorical:
            # A product with a factor's contrasts, and the same without it, make its indicators.
            for product in [p for p in products if p.get(expression) is False]:
                rest = {e: full for e, full in product.items() if e != expression}
                if rest in products:
                    products.remove(rest)
                    product[expression] = True
        codings += [(position, product) for product in products]
    return codings
