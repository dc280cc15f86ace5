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
from fissure.data.encoding import DAY, MISSING, UNSEEN, encode, learn_column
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
from fissure.runtime.arrays import Array, Bools, Floats, Ints

INTERCEPT = "(Intercept)"

_FAR = 20  # standard deviations from zero to the mean, beyond which a regressor is centred
_WORTH_SUBTRACTING = 3  # times the length of what is left
_ROUNDING = 1e-14  # a column with no more of its length left is collinear, and is left as it is


@dataclass(frozen=True, slots=True, kw_only=True)
class Factor:
    """One expression of a design, with what it learnt from the training rows."""

    expression: str
    variable: Variable | None = None  # set for a plain column and for C(column)
    states: tuple[str, ...] = ()  # JSON, one for each scaling, polynomial or spline in it
    contrasts: Mapping[str, tuple[float, ...]] | None = None  # by suffix, a value for each level
    unit: float = 1.0  # what the variable is divided by: for a date, the seconds in a day

    @property
    def is_categorical(self) -> bool:
        """Whether the factor is coded from levels."""
        return self.variable is not None and self.variable.kind != "numeric"


@dataclass(frozen=True, slots=True)
class Shift:
    """One step of centring: a multiple of the column `by` is subtracted from `column`."""

    column: int
    by: int
    multiple: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Design:
    """Everything needed to turn a table into a design matrix."""

    terms: tuple[Term, ...]
    factors: tuple[Factor, ...]
    names: tuple[str, ...]  # of the matrix's columns: "(Intercept)", "age", "sexmale", "age:dose"
    term_of_column: tuple[int, ...]  # positions in `terms`
    shifts: tuple[Shift, ...] = ()  # in order; see `centred`

    def __post_init__(self) -> None:
        if any(max(shift.column, shift.by) >= len(self.names) for shift in self.shifts):
            raise ValueError("a design centres a column that it does not have")

    @property
    def has_intercept(self) -> bool:
        """Whether the first column is the intercept."""
        return () in self.terms

    @property
    def columns(self) -> list[str]:
        """The table's columns that the design reads."""
        return columns_of(self.terms)

    def centring(self) -> Floats:
        """Return the T for which the matrix is X @ T, where X has the columns as the user wrote.

        So T @ b turns the matrix's coefficients into the user's.
        """
        return _shifted(np.eye(len(self.names)), self.shifts)

    def uncentred(self, coefficients: Floats) -> Floats:
        """Return the user's coefficients, from the first of some. NaN counts as zero."""
        own = np.nan_to_num(coefficients[: len(self.names)])
        return self.centring() @ own if self.shifts else own

    def is_as_written(self, column: int) -> bool:
        """Whether a column of the matrix holds its term's own values."""
        term = self.terms[self.term_of_column[column]]
        is_rescaled = any(f.unit != 1 for f in self.factors if f.expression in term)
        return not is_rescaled and all(shift.column != column for shift in self.shifts)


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
    design = Design(terms=tuple(terms), factors=factors, names=names, term_of_column=term_of_column)
    return design, X


def design_matrix(design: Design, frame: pd.DataFrame) -> Floats:
    """Return the matrix of new rows, with NaN where an input is missing."""
    require_columns(frame.columns, design.columns)
    evaluated = [(factor, _replay_factor(factor, frame)) for factor in design.factors]
    return _shifted(_assemble(design.terms, evaluated, len(frame))[0], design.shifts)


def centred(design: Design, X: Floats) -> Design:
    """Centre the columns of `X` that lie far from zero, in place, and return the design that does.

    A Unix time, or the cube of a year, is nearly a combination of the intercept and the lower terms
    in the same variables, and a covariance matrix cannot hold the difference. So those are
    subtracted. The model is the same, and a term in other variables keeps its coefficient.
    """
    is_far = _are_far(X)
    far = {f.variable.name for f in design.factors if f.variable and f.variable.is_date}
    if not (far or is_far.any()):
        return design
    factors = {factor.expression: factor for factor in design.factors}
    terms = np.array(design.term_of_column)
    reads = [set(columns_of([term])) for term in design.terms]
    n_coded = [sum(factors[e].is_categorical for e in term) for term in design.terms]
    is_coded = [n == len(term) for n, term in zip(n_coded, design.terms, strict=True)]
    shifts: list[Shift] = []
    for at in (at for at in range(len(design.terms)) if not is_coded[at]):
        own = np.flatnonzero(terms == at)
        if not far & reads[at] and not is_far[own].any():
            continue
        far |= reads[at] if len(reads[at]) == 1 else set()
        lower = [
            other
            for other, names in enumerate(reads)
            if (names <= reads[at] and other < at) or (is_coded[other] and () not in design.terms)
        ]
        parents = np.flatnonzero(np.isin(terms, lower))
        for columns in [own] if n_coded[at] else own[:, np.newaxis]:
            found = _shifts_of(X, columns, np.append(parents, own[own < columns[0]]))
            _shifted(X, found)
            shifts += found
    return replace(design, shifts=tuple(shifts))


def _are_far(X: Floats) -> Bools:
    """Return the columns that are far from zero, but for the zeros that indicators put in them."""
    some = X[:: 1 + len(X) // 10_000].T.copy()
    is_used = some != 0
    with np.errstate(all="ignore"):
        counts = is_used.sum(axis=1)
        means = some.sum(axis=1) / counts
        deviations = (some - means[:, None]) * is_used
        spreads = np.sqrt(np.vecdot(deviations, deviations) / counts)
        return (abs(means) > _FAR * spreads) & (spreads > _ROUNDING * abs(means))


def _shifts_of(X: Floats, columns: Ints, parents: Ints) -> list[Shift]:
    """Return the large parts of the regressions of some columns on others."""
    with np.errstate(all="ignore"):
        lengths, targets = np.linalg.norm(X[:, parents], axis=0), X[:, columns]
        floors = _ROUNDING * np.linalg.norm(targets, axis=0)
    if not np.isfinite(lengths.sum() + floors.sum()):
        return []
    parents, lengths = parents[lengths > 0], lengths[lengths > 0]
    basis = X[:, parents] / lengths
    parts = np.linalg.lstsq(basis, targets, rcond=1e-10)[0]
    parts += np.linalg.lstsq(basis, targets - basis @ parts, rcond=1e-10)[0]
    left = np.linalg.norm(targets - basis @ parts, axis=0)
    is_large = (np.abs(parts) > _WORTH_SUBTRACTING * left) & (left > floors)
    return [
        Shift(int(columns[j]), int(parents[i]), float(parts[i, j] / lengths[i]))
        for j, i in np.argwhere(is_large.T)
    ]


def _shifted(X: Floats, shifts: Sequence[Shift]) -> Floats:
    for shift in shifts:
        X[:, shift.column] -= shift.multiple * X[:, shift.by]
    return X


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
    unit = DAY if variable.is_date else 1.0
    return Factor(expression=expression, variable=variable, contrasts=contrasts, unit=unit), values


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
        if part.factor.unit != 1:
            return array / part.factor.unit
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
