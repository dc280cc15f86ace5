"""What a diagnosis found, with the evidence for each finding."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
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


@dataclass(frozen=True, kw_only=True, eq=False)
class Remedy:
    """A fault that a check found, and the change to the model that mends it, if one does."""

    kind: Kind
    topic: str  # which of a kind's checks, such as "power" or "link"
    log_p: float = math.nan  # adjusted for everything that this check tried
    fall: float = 0.0  # in the scaled deviance
    gain: float = 0.0  # in the criterion
    evidence: Mapping[str, Any]
    panels: tuple[Panel, ...]
    slot: Hashable = None  # a model has one remedy at most in each
    power: tuple[Family, float] | None = None  # of the response
    logged: tuple[str, ...] = ()  # regressors whose logarithms take their place everywhere
    curve: tuple[str, str] | None = None  # a regressor, and a term with {} in its place
    terms: tuple[Term, ...] = ()
    tree: ModelTreeRecord | None = None  # whose leaves are the column SUBGROUP
    model: NodeModel | None = None

    @property
    def change(self) -> Hashable:
        """What is equal for remedies that give the same model."""
        splits = self.tree and tuple((node.id, node.n) for node in self.tree.nodes)
        return self.power, self.logged, self.curve, self.terms, splits, self.model


class Move(NamedTuple):
    """A coefficient of the user's that a remedy changes."""

    term: str
    before: float
    after: float


@dataclass(frozen=True, kw_only=True, eq=False)
class FindingRecord:
    """The remedies of one kind, judged with all the others allowed for."""

    remedies: tuple[Remedy, ...]  # the one that gains most first
    share: float  # of the misfit, which they remove
    is_tiny: bool
    moves: tuple[Move, ...] = ()

    @property
    def kind(self) -> Kind:
        """What is wrong."""
        return self.remedies[0].kind

    @property
    def gain(self) -> float:
        """What the criterion loses without the remedies."""
        return sum(remedy.gain for remedy in self.remedies)


@dataclass(frozen=True, kw_only=True, eq=False)
class DiagnosisRecord:
    """A whole diagnosis. Arrays have one entry for each row that was used."""

    formula: str
    given_model: NodeModel
    model: NodeModel  # after any change of link or family
    corrected: str  # the formula with any transformation, curves and interactions
    shifts: tuple[str, ...]  # the terms that the corrected model adds for listed variables
    variables: tuple[str, ...]
    findings: tuple[FindingRecord, ...]  # the most important first
    estimates: pd.DataFrame  # of the model with every remedy
    sample: Sample
    options: Mapping[str, Any]
    types: Mapping[str, Any] = field(default_factory=dict)  # as the caller gave them
    rows: pd.DataFrame  # the rows used, under their own labels
    used: Bools  # which rows of the table those are
    outliers: Bools
    off_scale: Bools  # outliers whose response has no value on the new scale
    influential: Ints
    tail_rows: Ints
    lone_zeros: Mapping[str, Ints]  # by column, the rows whose 0 is far from its other values
    untransformed: str | None  # why no transformation was tried
    before: Panel  # the residuals of the model as given
    after: Panel
