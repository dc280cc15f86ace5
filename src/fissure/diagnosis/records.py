"""What a diagnosis found, with the evidence for each finding."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import pandas as pd

from fissure.data.formula import Term
from fissure.data.powers import Family
from fissure.data.sample import Sample
from fissure.models.base import NodeModel
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.tree.records import ModelTreeRecord

Kind: TypeAlias = Literal[
    "transformation", "nonlinearity", "interaction", "subgroups", "outliers",
    "influence", "spread", "zeros", "dependence", "hazards",
]  # fmt: skip
Slot: TypeAlias = tuple[str, ...]  # one of `MEAN_SHARES`, and the variables that it concerns


class Axis(NamedTuple):
    """A quantity's value in each row. With `levels`, the values are their codes."""

    name: str
    values: Floats
    levels: tuple[str, ...] = ()
    is_date: bool = False  # then the values are seconds since 1970


class Panel(NamedTuple):
    """What a picture shows: points, perhaps in groups or with some marked, or else `curves`."""

    x: Axis
    y: Axis  # NaN in the rows that are not drawn
    groups: Axis | None = None
    marked: Ints | None = None  # the most important first
    curves: tuple[Axis, ...] = ()
    reference: float = 0.0  # where the points centre if the model is right


class Test(NamedTuple):
    """The evidence for a change to a model."""

    log_p: float = 0.0
    fall: float = 0.0  # in the scaled deviance
    n_added: int = 0  # parameters

    def adjusted(self, n_tests: float) -> "Test":
        """Return the test with Bonferroni's p-value."""
        return self._replace(log_p=min(self.log_p + math.log(n_tests), 0.0))

    def rejects(self, level: float) -> bool:
        """Whether the model as it stands is rejected."""
        return self.log_p <= math.log(level)


@dataclass(frozen=True, eq=False)
class Remedy:
    """A fault that a check found, and the change to the model that mends it, if one does."""

    kind: Kind
    topic: str  # which of a kind's checks, such as "power" or "link"
    test: Test  # adjusted for everything that this check tried
    evidence: Mapping[str, Any]
    panels: Sequence[Panel]
    is_tiny: bool = False
    slot: Slot = ()  # a model has one remedy at most in each
    power: tuple[Family, float] | None = None  # of the response
    logged: tuple[str, ...] = ()  # regressors whose logarithms take their place everywhere
    curve: tuple[str, str] | None = None  # a regressor, and a term with {} in its place
    terms: tuple[Term, ...] = ()
    tree: ModelTreeRecord | None = None  # whose leaves are the column SUBGROUP
    model: NodeModel | None = None


class FindingRecord(NamedTuple):
    """The remedies of one kind, judged with all the others allowed for."""

    kind: Kind
    remedies: Sequence[Remedy]  # the one that gains most first
    gain: float  # what the criterion loses without them
    share: float  # of the misfit, which they remove
    is_tiny: bool
    moves: Mapping[str, tuple[float, float]]  # the user's coefficients, without and with them


@dataclass(frozen=True, kw_only=True, eq=False)
class DiagnosisRecord:
    """A whole diagnosis. Arrays have one entry for each row that was used."""

    formula: str
    given_model: NodeModel
    model: NodeModel  # after any change of link or family
    corrected: str  # the formula with any transformation, curves and interactions
    shifts: tuple[str, ...]  # the terms that the corrected model adds for listed variables
    variables: tuple[str, ...]
    findings: Sequence[FindingRecord]  # the most important first
    estimates: pd.DataFrame  # of the model with every remedy
    sample: Sample
    options: Mapping[str, Any]
    types: Mapping[str, Any]  # as the caller gave them
    rows: pd.DataFrame  # the rows used, under their own labels
    outliers: Bools
    off_scale: Bools  # outliers whose response has no value on the new scale
    influential: list[int]
    tail_rows: Ints
    lone_zeros: Mapping[str, Ints]  # by column, the rows whose 0 is far from its other values
    untransformed: str | None  # why no transformation was tried
    before: Panel  # the residuals of the model as given
    after: Panel
