"""Read `global_terms` and `random_effects`, and encode their columns."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fissure.data.design import Design, learn_design
from fissure.data.encoding import factorize
from fissure.data.expression import column_of, columns_in
from fissure.data.formula import Term, parse_formula, split_outside_brackets
from fissure.data.types import ColumnType
from fissure.errors import DataError, FormulaError, OptionError, listing
from fissure.mob.rows import renumber
from fissure.models.numerics.least_squares import column_space
from fissure.runtime.arrays import Array, Floats, Ints

# Before a centred treatment's name, this labels the original column, which the shared terms read.
AS_GIVEN = "(as given) "
_EXAMPLES = "'1 | centre', '1 + time | subject' or '1 | school/class'"


class WrittenTerm(NamedTuple):
    """One random term of a call."""

    regressors: str
    columns: tuple[str, ...]  # whose values together label a cluster
    correlated: bool


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Grouping:
    """One random term in some rows."""

    columns: tuple[str, ...]
    design: Design
    whitener: Floats  # turns the design into `Z`
    Z: Floats  # uncorrelated columns of mean square 1, in which one start suits all data
    codes: Ints  # each row's cluster, from 0 and without gaps
    labels: Array  # of each cluster, a tuple with a label for each of `columns`

    @property
    def n_clusters(self) -> int:
        """The number of clusters."""
        return len(self.labels)

    @property
    def members(self) -> Ints:
        """One row of each cluster."""
        rows = np.empty(self.n_clusters, dtype=np.intp)
        rows[self.codes] = np.arange(len(self.codes))
        return rows

    def take(self, rows: Ints) -> "Grouping":
        """Return the term in some of the rows."""
        codes, present = renumber(self.codes[rows])
        return replace(
            self, Z=self.Z[rows], codes=codes.astype(np.intp), labels=self.labels[present]
        )

    def lies_within(self, codes: Ints) -> bool:
        """Whether all rows of each cluster have one of these codes."""
        return bool((codes[self.members][self.codes] == codes).all())


def written_terms(random_effects: str | None) -> list[WrittenTerm]:
    """Read lme4's notation: terms in brackets joined by +, with / for nesting and || for none."""
    if random_effects is None:
        return []
    text = _text("random_effects", random_effects)
    is_bare = len(split_outside_brackets(text, "|")) > 1
    found = []
    for piece in [f"({text})"] if is_bare else split_outside_brackets(text, "+"):
        sides = split_outside_brackets(piece[1:-1], "|") if piece.startswith("(") else []
        if len(sides) < 2 or sides[1:-1] not in ([], [""]) or not sides[0]:
            raise FormulaError(f"Cannot read the random effects {text!r}. Write {_EXAMPLES}.")
        columns: tuple[str, ...] = ()
        for level in split_outside_brackets(sides[-1], "/"):
            names = [column_of(name) for name in split_outside_brackets(level, ":") if name]
            if not names or not all(names):
                raise FormulaError(
                    f"In the random effects {text!r}, {level!r} is not a column that labels "
                    f"clusters. Write {_EXAMPLES}, and put several terms in brackets."
                )
            columns += tuple(filter(None, names))
            found.append(WrittenTerm(sides[0], columns, len(sides) == 2))
    return found


def shared_columns(global_terms: str | None, random_effects: str | None) -> tuple[str, ...]:
    """Return the columns that the two options read."""
    names = [] if global_terms is None else columns_in(_text("global_terms", global_terms))
    for term in written_terms(random_effects):
        names = [*names, *columns_in(term.regressors), *term.columns]
    return tuple(dict.fromkeys(names))


def global_design(
    global_terms: str, frame: pd.DataFrame, types: Mapping[str, ColumnType]
) -> tuple[Design, Floats]:
    """Return the design of the global terms, with an intercept first."""
    terms = [term for term in _terms(_text("global_terms", global_terms), frame.columns) if term]
    if not terms:
        raise FormulaError(f"global_terms is {global_terms!r}. Name columns, as in 'age + sex'.")
    return learn_design([(), *terms], frame, types)


def groupings_of(
    random_effects: str | None,
    frame: pd.DataFrame,
    types: Mapping[str, ColumnType],
    weights: Floats,
) -> list[Grouping]:
    """Encode the random terms, each nested in the next."""
    found = []
    for written in written_terms(random_effects):
        terms = _terms(written.regressors, frame.columns)
        codes, labels = _clusters(frame, written.columns)
        for own in [terms] if written.correlated else [(term,) for term in terms]:
            design, Z = learn_design(own, frame, types)
            whitener = column_space(Z, weights / len(Z)).whitener
            if not 0 < whitener.shape[1] == Z.shape[1]:
                raise DataError(
                    f"The random effects {written.regressors!r} are empty, constant or collinear "
                    "in these rows. Keep only terms that vary apart from each other."
                )
            term = Grouping(
                columns=written.columns,
                design=design,
                whitener=whitener,
                Z=Z @ whitener,
                codes=codes,
                labels=labels,
            )
            found.append(term)
    found = sorted(found, key=lambda grouping: grouping.n_clusters)[::-1]
    for inner, outer in itertools.pairwise(found):
        if not inner.lies_within(outer.codes):
            a, b = ":".join(outer.columns), ":".join(inner.columns)
            raise DataError(
                f"The clusters of {a!r} and {b!r} are crossed, and random effects must be nested. "
                f"If the labels of one start again within the other, write '1 | {a}/{b}'. "
                f"Otherwise move one to global_terms, as 'C({a})'."
            )
    return found


def _text(option: str, given: object) -> str:
    if not isinstance(given, str):
        example = "'age + C(centre)'" if option == "global_terms" else _EXAMPLES
        raise OptionError(f"{option} is {given!r}. Give one text, such as {example}.")
    return given.strip().removeprefix("~").strip()


def _terms(text: str, columns: Iterable[str]) -> tuple[Term, ...]:
    if "." in split_outside_brackets(text, "+-"):
        raise FormulaError(f"A . has no meaning in {text!r}. Name the columns.")
    return parse_formula(f"~ {text}", columns).terms()


def _clusters(frame: pd.DataFrame, columns: tuple[str, ...]) -> tuple[Ints, Array]:
    """Number the clusters in the order of their labels, so that the rows' order does not matter."""
    codes, values = np.zeros(len(frame), dtype=np.intp), []
    for name in columns:
        positions, found = factorize(frame[name])
        order = sorted(range(len(found)), key=lambda at: (isinstance(found[at], str), found[at]))
        keys = codes * len(found) + np.argsort(order)[positions]
        _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
        values.append((positions, found))
    if len(firsts) < 2:
        raise DataError(
            f"All rows are in one cluster of {listing(columns)}, so its random effects have no "
            "variance to estimate. Leave the term out."
        )
    labels = ([found[at] for at in positions[firsts]] for positions, found in values)
    return codes, np.fromiter(zip(*labels, strict=True), object)
