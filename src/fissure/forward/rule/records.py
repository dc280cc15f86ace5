"""What the outlier rule asks of each kind of data, and what it returns."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from fissure.forward.core.records import Setup
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.runtime.arrays import Bools, Floats, Ints

BAND = 0.01  # the share of good rows that the reweighting trims
SCREEN = 0.1  # a p-value that is surely above this is given as 1, and not worked out
TINY = 1e-300


class Measured(NamedTuple):
    """How far some rows are from a fit that they took no part in."""

    residuals: Floats  # or distances
    log_p: Floats  # two-sided, and not adjusted


class Reference(ABC):
    """A fit to the clean rows, with the distribution of a new row about it. It holds no rows."""

    residual_name: ClassVar[str] = "residual"

    @abstractmethod
    def measure(self, model: NodeModel | None, data: ModelData) -> Measured:
        """Compare complete rows with the fit."""

    def along(self, data: ModelData, residuals: Floats, direction: Floats) -> Floats:
        """Return each row's place on a line through the fit, standard normal for clean rows."""
        return residuals * direction[0]

    def adapted(self, data: ModelData) -> ModelData:
        """Return rows with the weights of any variance function, or under any powers."""
        return data

    def start(self) -> Fit | None:
        """Return a fit from which a nonlinear model can begin another."""
        return None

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
            members = self.reference.along(data, residuals, group.direction) > group.cut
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


class Fitter(ABC):
    """Fits one kind of `Reference` to subsets of a table."""

    allows_for_trimming: ClassVar[bool] = True

    model: NodeModel | None
    data: ModelData
    setup: Setup

    @abstractmethod
    def core(self) -> tuple[Bools, bool]:
        """Return rows that hold no outlier, and whether they are only those of a sample."""

    @abstractmethod
    def fit(self, kept: Bools, trimmed: float) -> Reference:
        """Fit some rows, allowing for a share of good ones that was trimmed from the tails."""

    def adapt(self, reference: Reference, kept: Bools, tested: Bools, level: float) -> bool:
        """Adopt any spread or powers that the `tested` rows call for, and say if it did."""
        return False

    def sizes_inside(self, reference: Reference, measured: Measured) -> Floats:
        """Return what ranks the rows of a fit as they would rank if each were left out."""
        return np.abs(measured.residuals)

    @abstractmethod
    def lines(
        self, reference: Reference, residuals: Floats, kept: Bools
    ) -> list[tuple[Floats, Floats]]:
        """Return directions in which to look for a gap, each with the rows' untied places."""
