"""What every forward search leaves behind. Rows count from 0 among those that were searched."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from fissure.data.sample import Sample
from fissure.forward.options import SearchOptions
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.options import check_number

_BLOCK = 2**16  # moves read at once, so that a long path needs little more memory than its own


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Setup:
    """What a caller chooses about a search, other than its data and model."""

    options: SearchOptions = field(default_factory=SearchOptions)
    start: Ints | None = None  # distinct rows; None asks for a robust start
    seed: int = 0
    n_threads: int = 1


@dataclass(frozen=True, kw_only=True, eq=False)
class Path:
    """Who entered and who left at each step, from which any subset S(m) follows.

    Every curve of a search is aligned with `steps`.
    """

    n_rows: int
    moves: Ints  # the start, then each step's changes: `row` enters and `~row` leaves
    ends: Ints  # by step: S(m) is the outcome of `moves[:ends[m - first]]`

    @property
    def first(self) -> int:
        """The size of the start."""
        return int(self.ends[0])

    @property
    def start(self) -> Ints:
        """The rows of the first subset."""
        return self.moves[: self.first]

    @property
    def steps(self) -> Ints:
        """The sizes m of the subsets."""
        return np.arange(self.first, self.first + len(self.ends))

    def index(self, m: int) -> int:
        """Return the place of step `m` in a curve."""
        check_number("m", m, self.first, self.first + len(self.ends) - 1, whole=True)
        return int(m) - self.first

    def inside(self, m: int) -> Bools:
        """Return whether each row is in S(m)."""
        moves = self.moves[: self.ends[self.index(m)]]
        inside = np.zeros(self.n_rows, dtype=bool)
        for first in range(0, len(moves), _BLOCK):
            some = moves[first : first + _BLOCK]
            inside[np.maximum(some, ~some)] = some >= 0  # a row's last move is the one that stays
        return inside

    def changes(self, m: int) -> tuple[Ints, Ints]:
        """Return the rows that entered, and those that left, to make S(m)."""
        at = self.index(m)
        moves = self.moves[self.ends[at - 1] if at else 0 : self.ends[at]]
        return moves[moves >= 0], ~moves[moves < 0]

    def entries(self) -> tuple[Ints, Ints]:
        """Return the step and the row of every entry, in order. A row may enter many times."""
        entering = np.flatnonzero(self.moves >= 0)
        return self.first + np.searchsorted(self.ends, entering, side="right"), self.moves[entering]

    def sums(self, values: Floats) -> Floats:
        """Return the sum of a value for each row over each subset."""
        changes = values[np.maximum(self.moves, ~self.moves)]
        changes[self.moves < 0] *= -1
        return np.append(0.0, np.cumsum(changes))[self.ends]

    @cached_property
    def entry_steps(self) -> Ints:
        """The step at which each row entered for the last time."""
        last = np.zeros(self.n_rows, dtype=np.intp)
        for first in range(0, len(self.moves), _BLOCK):
            at = first + np.flatnonzero(self.moves[first : first + _BLOCK] >= 0)
            last[self.moves[at]] = self.first + np.searchsorted(self.ends, at, side="right")
        return last

    @property
    def entry_order(self) -> Ints:
        """The rows in the order of their last entry."""
        return np.argsort(self.entry_steps, kind="stable")


class Flag(enum.IntEnum):
    """What is special about the fit at a step."""

    NONE = 0
    RANK_DEFICIENT = 1  # or the fit failed; the last good fit orders the rows
    EXACT_FIT = 2
    SEPARATED = 3


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Verdict:
    """The outliers, and how the rule of Riani, Atkinson and Cerioli (2009) came to them.

    Attributes:
        outcome: "clean" if there was no signal, "outliers" if one was borne out, "withdrawn" or
            "unsupported" if it was not (the latter still declares a row), and "untested" if there
            are too few steps to apply the rule.
        outliers: The rows declared, in increasing order.
        clean_size: The step h whose subset holds the clean rows.
        monitor_from: The first step that the rule looked at.
        first_signal: The step at which the monitored statistic first gave a signal.
        condition: What that signal was, in words.
        confirmed_signal: The step at which a signal was confirmed.
        stopping_size: The least sample size whose envelopes show an outlier.
        early_signal: A step before `monitor_from` that would have been a signal. The rows may
            then come from two populations of similar size.
        threshold: The penalised score that makes a signal, where simulation set it.
    """

    outcome: Literal["clean", "outliers", "withdrawn", "unsupported", "untested"] = "clean"
    outliers: Ints = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    clean_size: int
    monitor_from: int
    first_signal: int | None = None
    condition: str | None = None
    confirmed_signal: int | None = None
    stopping_size: int | None = None
    early_signal: int | None = None
    threshold: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    """A test of the model's form, with and without the outliers. It is normal if the form fits."""

    name: str  # such as "goodness-of-link test"
    rejection: str  # what a large value means, such as "the logit link is rejected"
    with_outliers: float
    without_outliers: float
    critical: float  # for the absolute value


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SearchSource:
    """Where the searched rows came from, and what they and the design's columns are called."""

    formula: str
    title: str  # the model in a sentence, such as "linear regression"
    response: str  # empty for multivariate data
    names: tuple[str, ...]  # of the design's columns, or of the variables
    columns: Mapping[str, Floats]  # those but for an intercept, and then any response, for pictures
    table: pd.DataFrame  # the rows searched, in the columns that the formula reads, as passed
    labels: pd.Index  # of the rows searched
    positions: Ints  # of those rows in the table passed
    sample: Sample
    rules: str
    seed: int


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class MonitoredCurve:
    """One of several searches of the same rows, with the test statistic monitored along it."""

    label: str | float  # a term, a power or a model
    path: Path
    values: Floats  # by step; NaN where undefined

    def at(self, m: int) -> float:
        """Return the statistic at a step."""
        return float(self.values[self.path.index(m)])


@dataclass(frozen=True, kw_only=True, eq=False)
class Panel(ABC):
    """Several searches whose statistics are read side by side."""

    kind: ClassVar[Literal["fan", "added_variable", "cp"]]
    statistic_name: ClassVar[str]

    source: SearchSource
    curves: tuple[MonitoredCurve, ...]
    best: str | float | None = None  # the label of the curve chosen, if the method chooses

    @abstractmethod
    def band(self, steps: Ints) -> tuple[Floats, Floats]:
        """Return the limits that hold 99% of the statistic at each step, if its null is true."""
