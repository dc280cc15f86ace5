"""What a search for breaks found. Times are encoded: a date is in seconds since 1970."""

from dataclasses import dataclass

from fissure.runtime.arrays import Floats
from fissure.tree.records import ModelTreeRecord


@dataclass(frozen=True, slots=True, kw_only=True)
class Break:
    """The last time before a break, and the first and last that it may be."""

    after: float
    lower: float
    upper: float
    log_p_adjusted: float


@dataclass(frozen=True, slots=True, kw_only=True)
class BreakTest:
    """One test of the whole series."""

    name: str
    statistic: float
    log_p: float


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Baseline:
    """The last segment's scores, which new rows' are compared with."""

    transform: Floats  # to coordinates in which the segment's information is the identity
    covariance: Floats  # of its sum of scores there
    df: float  # of that estimate
    design_whitener: Floats  # makes its regressors orthonormal, under their working weights
    longest: float  # of its scores, each over the root of its leverage
    by_time: bool  # whether the rows of one time count as one observation


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class BreaksRecord:
    """The breaks, and the segments as the leaves of a tree with at most one split."""

    formula: str
    tree: ModelTreeRecord
    breaks: tuple[Break, ...]
    spans: tuple[tuple[float, ...], ...]  # each segment's first and last time
    tests: tuple[BreakTest, ...]
    log_p: float  # of the tests together
    inflation: float  # of the variance, for serial dependence
    is_drift: bool
    baseline: Baseline | None
