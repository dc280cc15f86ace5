"""What the outlier rule asks of each kind of data, and what it returns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from scipy import special

from fissure.forward.core.records import Setup
from fissure.models.base import ModelData, NodeModel
from fissure.runtime.arrays import Bools, Floats, Ints

BAND = 0.01  # the share of good rows that the reweighting trims
SCREEN = 0.1  # a p-value that is surely above this is given as 1, and not worked out
TINY = 1e-300
_BLOCK_ROWS = 2**14


def blocks(n_rows: int) -> list[slice]:
    """Return the rows in blocks, so that what is worked out from them stays in the cache."""
    return [slice(first, first + _BLOCK_ROWS) for first in range(0, max(n_rows, 1), _BLOCK_ROWS)]


def by_blocks(function: Callable[[ModelData], Any], data: ModelData) -> Floats:
    """Return a function's values for every row, or a line for each if it returns several."""
    first, *others = blocks(len(data))
    head = np.asarray(function(data.take(first)))
    values = np.empty((*head.shape[:-1], len(data)))
    values[..., first] = head
    for block in others:
        values[..., block] = function(data.take(block))
    return values


def median_and_scale(values: Floats) -> tuple[Any, Any]:
    """Return the median of each column, and its MAD as a normal standard deviation."""
    median = np.median(values, axis=0)
    return median, np.median(np.abs(values - median), axis=0) / special.ndtri(0.75)


class Measured(NamedTuple):
    """How far some rows are from a fit that they took no part in."""

    residuals: Floats  # or distances
    log_p: Floats  # two-sided, and not adjusted


class Reference(ABC):
    """A fit to the clean rows, with the distribution of a new row about it. It holds no rows."""

    residual_name: ClassVar[str] = "residual"

    def measure(self, model: NodeModel | None, data: ModelData) -> Measured:
        """Compare complete rows with the fit."""
        return Measured(*by_blocks(lambda block: self._measure(model, block), data))

    @abstractmethod
    def _measure(self, model: Any, data: ModelData) -> Measured: ...

    def along(self, data: ModelData, residuals: Floats, direction: Floats) -> Floats:
        """Return each row's place on a line through the fit, standard normal for clean rows."""
        return residuals * direction[0]

    def members(self, groups: Iterable["Group"], data: ModelData, residuals: Floats) -> Bools:
        """Return whether each row is in one of some groups."""
        members = np.zeros(len(data), dtype=bool)
        for group in groups:
            members |= self.along(data, residuals, group.direction) > group.cut
        return members

    def adapted(self, data: ModelData) -> ModelData:
        """Return rows with the weights of any variance function, or under any powers."""
        return data

    def log_n_tests(self, log_p: Floats, n_rows: int) -> Floats | float:
        """Return the log of the number of rows that could have p-values so small."""
        return math.log(n_rows)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Group:
    """Rows that a gap sets apart: those beyond `cut` on the line of `Reference.along`."""

    direction: Floats
    cut: float
    log_p: float  # that clean data put so many rows there, adjusted for the search


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Boundary:
    """All that is needed to judge a row."""

    reference: Reference
    groups: tuple[Group, ...] = ()
    n_rows: int  # of the table that was judged
    n_tests: int  # the p-values are adjusted for so many rows, which may be more
    level: float

    def adjusted(self, data: ModelData, measured: Measured) -> Floats:
        """Return the log of each row's adjusted p-value or, inside the bound, of its group's."""
        residuals, log_p = measured
        log_share = math.log(self.n_tests / self.n_rows)
        log_p = log_p + self.reference.log_n_tests(log_p, self.n_rows) + log_share
        for group in self.groups:
            members = self.reference.members([group], data, residuals)
            log_p[members & (log_p > math.log(self.level))] = group.log_p + log_share
        return np.minimum(log_p, 0.0)

    def score(self, model: NodeModel | None, data: ModelData) -> Measured:
        """Return the residuals of complete new rows, and their adjusted p-values."""
        measured = self.reference.measure(model, data)
        return Measured(measured.residuals, self.adjusted(data, measured))


@dataclass(frozen=True, kw_only=True, eq=False)
class Judgement:
    """The verdict on each row of a table. Rows count from 0."""

    boundary: Boundary
    residuals: Floats  # from the reweighted fit, in standard deviations; or distances
    log_p: Floats  # adjusted
    is_outlier: Bools
    kept: Bools  # the rows of the reweighted fit

    @cached_property
    def outliers(self) -> Ints:
        """The outliers, in increasing order."""
        return np.flatnonzero(self.is_outlier)

    @cached_property
    def ranked(self) -> Ints:
        """The outliers, the farthest first."""
        return self.outliers[np.argsort(-np.abs(self.residuals[self.outliers]), kind="stable")]


class Line(NamedTuple):
    """A direction from a fit, and the rows' places along it, with any ties broken."""

    direction: Floats
    places: Floats


def both_sides(places: Floats) -> Iterator[Line]:
    """Yield the lines above a regression and below it."""
    yield Line(np.array([1.0]), places)
    yield Line(np.array([-1.0]), -places)


Fitted = TypeVar("Fitted", bound=Reference)


class Fitter(ABC, Generic[Fitted]):
    """Fits one kind of `Reference` to subsets of a table."""

    allows_for_trimming: ClassVar[bool] = True

    model: NodeModel | None
    data: ModelData
    setup: Setup

    @abstractmethod
    def core(self) -> tuple[Bools, bool]:
        """Return rows that hold no outlier, and whether they are only those of a sample."""

    @abstractmethod
    def fit(self, kept: Bools, trimmed: float) -> Fitted:
        """Fit some rows, allowing for a share of good ones that was trimmed from the tails."""

    def adapt(self, reference: Fitted, kept: Bools, tested: Bools, level: float) -> bool:
        """Adopt any spread or powers that the `tested` rows call for, and say if it did."""
        return False

    def sizes_inside(self, reference: Fitted, measured: Measured) -> Floats:
        """Return what ranks the rows of a fit as they would rank if each were left out."""
        return np.abs(measured.residuals)

    @abstractmethod
    def lines(self, reference: Fitted, residuals: Floats, kept: Bools) -> Iterator[Line]:
        """Yield the lines through the latest fit along which to look for a gap."""
