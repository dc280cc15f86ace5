"""One way to explain the data, and the problem that it explains."""

import functools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fissure.data import powers
from fissure.data.design import centred, learn_design
from fissure.data.encoding import learn_column
from fissure.data.expression import column_of, quote
from fissure.data.formula import Term
from fissure.mob.grower import ModelTreeGrower
from fissure.mob.request import Request
from fissure.models.base import ModelData, NodeModel
from fissure.models.inputs import Specification
from fissure.models.numerics.least_squares import linear_predictor
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.tree.records import ModelTreeRecord


class Power(NamedTuple):
    """A transformation of a linear model's response."""

    family: powers.Family
    value: float


class Spread(NamedTuple):
    """A variance whose log is a line in one of `Problem.covariates`."""

    covariate: str
    slope: float


class Curve(NamedTuple):
    """A term that bends a regressor's effect."""

    regressor: str
    term: str
    is_spline: bool = False  # a spline spans the straight line, and so replaces it


Scale = Power | str | Spread | None  # a transformation, another link, or the scale as given

_MOST_LEVELS = 12  # of a variable whose levels may each have their own variance
_FARTHEST = 2.5  # standard deviations; beyond them a variance function is flat


@dataclass(frozen=True, kw_only=True, eq=False)
class Account:
    """What is changed in the model as given. Arrays have one entry for each row of the problem."""

    scale: Scale = None
    curves: tuple[Curve, ...] = ()
    tree: ModelTreeRecord | None = None  # None if the rows are not divided
    leaves: Ints
    outliers: Bools

    @functools.cached_property
    def key(self) -> tuple[Hashable, ...]:
        """The four parts, equal for accounts that fit the same models to the same rows."""
        partition = pd.factorize(self.leaves)[0].astype(np.int32)
        return self.scale, self.curves, partition.tobytes(), np.packbits(self.outliers).tobytes()

    @property
    def is_rescaled(self) -> bool:
        """Whether the response is transformed, or the link is another."""
        return isinstance(self.scale, Power | str)

    def groups(self) -> Iterator[Ints]:
        """Yield the rows of each leaf, outliers included."""
        order = np.argsort(self.leaves, kind="stable")
        yield from np.split(order, np.flatnonzero(np.diff(self.leaves[order])) + 1)

    def undivided(self) -> "Account":
        """Return the account without its subgroups."""
        return replace(self, tree=None, leaves=np.ones_like(self.leaves))

    def with_all_rows(self) -> "Account":
        """Return the account without its outliers."""
        return replace(self, outliers=np.zeros_like(self.outliers))


class Levels(NamedTuple):
    """The chance of a false finding that each part is allowed. The tree has its own alpha."""

    scale: float
    curves: float
    outliers: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    """A model, the complete rows that it is fitted to, and the variables that may divide them."""

    rows: pd.DataFrame
    specification: Specification
    data: ModelData
    variables: tuple[str, ...]
    request: Request  # how a tree is grown; its formula and model are set for each account
    levels: Levels
    _matrices: dict[tuple[Term, ...], Floats] = field(default_factory=dict)
    # The latest grower, by formula and link, with the position of each of these rows in its table.
    growers: dict[Hashable, tuple[ModelTreeGrower, Ints]] = field(default_factory=dict)

    def as_given(self) -> Account:
        """Return the account that changes nothing."""
        n_rows = len(self.data)
        return Account(leaves=np.ones(n_rows, dtype=np.int64), outliers=np.zeros(n_rows, bool))

    @functools.cached_property
    def covariates(self) -> dict[str, Floats]:
        """What a variance may change along, by its name in a sentence. Each is standardised."""
        X, found = self.data.X, {}
        fitted = linear_predictor(X, self.specification.model.fit(self.data).coefficients)
        columns = dict(zip(self.specification.design.names, X.T, strict=True))
        for name in self.variables:
            column = learn_column(self.rows[name], self.request.types.get(name))
            if column.variable.kind == "numeric":
                columns[name] = column.values
            elif len(levels := column.variable.levels) <= _MOST_LEVELS:
                columns |= {f"{name} = {v}": column.values == code for code, v in enumerate(levels)}
        for name, values in (columns | {"the fitted value": fitted + self.data.offset}).items():
            if (known := values[~np.isnan(values)]).size and known.max() > known.min():
                scores = np.nan_to_num((values - known.mean()) / known.std()).clip(
                    -_FARTHEST, _FARTHEST
                )
                found[name] = (scores - scores.mean()).astype(np.float32)
        return found

    def model(self, account: Account) -> NodeModel:
        """Return the model with an account's link."""
        model = self.specification.model
        return replace(model, link=account.scale) if isinstance(account.scale, str) else model  # type: ignore[type-var]

    def terms(self, account: Account) -> tuple[Term, ...]:
        """Return the model's terms with an account's curves."""
        design = self.specification.design
        replaced = {c.regressor for c in account.curves if c.is_spline and design.has_intercept}
        kept = [t for t in design.terms if len(t) != 1 or column_of(t[0]) not in replaced]
        return (*kept, *((curve.term,) for curve in account.curves))

    def matrix(self, terms: tuple[Term, ...]) -> Floats:
        """Return the design matrix of some terms."""
        if terms == self.specification.design.terms:
            return self.data.X
        if terms not in self._matrices:
            design, self._matrices[terms] = learn_design(terms, self.rows, self.request.types)
            centred(design, self._matrices[terms])
        return self._matrices[terms]

    def model_data(self, account: Account) -> ModelData:
        """Return the data on an account's scale. A response that it cannot transform is NaN."""
        y = self.data.y
        if isinstance(account.scale, Power):
            y = transformed(y[:, 0], account.scale)[0][:, np.newaxis]
        data = replace(self.data, y=y, X=self.matrix(self.terms(account)))
        if isinstance(account.scale, Spread):
            log_variances = account.scale.slope * self.covariates[account.scale.covariate]
            return replace(
                data, weights=np.exp(-log_variances, dtype=float), weights_are_counts=False
            )
        return data

    def kept(self, account: Account) -> Bools:
        """Return the rows that are neither outliers nor without a value on an account's scale."""
        if isinstance(account.scale, Power) and account.scale.family == "box-cox":
            return ~account.outliers & (self.data.y[:, 0] > 0)
        return ~account.outliers

    def response(self, account: Account) -> str:
        """Return the left side of an account's formula."""
        given = self.specification.response
        if given.form == "cbind":
            return f"cbind({', '.join(given.expressions)})"
        if isinstance(account.scale, Power):
            family, value = account.scale
            return powers.power_expression(given.expressions[0], value, family)
        return given.expressions[0]

    def formula(self, account: Account, *, with_variables: bool = False) -> str:
        """Return an account's formula, with or without the variables to split on."""
        terms = self.terms(account)
        right = ["0"] * (() not in terms) + [":".join(term) for term in terms if term]
        formula = f"{self.response(account)} ~ {' + '.join(right) or 1}"
        if with_variables and self.variables:
            return f"{formula} | {' + '.join(map(quote, self.variables))}"
        return formula


def transformed(y: Floats, power: Power) -> tuple[Floats, Floats]:
    """Return a response on another scale, and the log of each value's derivative."""
    if power.family == "box-cox":
        # In units of a middle value, large responses keep their digits under a negative power.
        y = np.where(y > 0, y, np.nan)
        unit = float(np.nanmedian(y[:: 1 + len(y) // 1000]))
    else:
        unit = 1.0
    with np.errstate(invalid="ignore"):
        values = powers.transform(y / unit, power.value, power.family)
        slopes = (power.value - 1) * powers.log_jacobians(y / unit, power.family)
    return values, slopes - np.log(unit)
