"""The parts of a tree's model file, from which its published schema is generated.

Each lists only what its record does not already say: see `holding`.
"""

import dataclasses
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from fissure.data import design, formula, sample, types
from fissure.inference import sandwich
from fissure.models import base, inputs, shared_terms
from fissure.models.psychometric import mantel_haenszel
from fissure.storage.node_models import StoredModel, UnreadState
from fissure.storage.values import Array, Count, Finite, Label, LogP, Number, Size, Stored, holding
from fissure.tree import records

Groups = list[list[Label | None]]


@holding(types.Variable)
class Variable(Stored):
    """How a column is encoded."""

    levels: list[Label]
    """In order. Missing is not among them."""
    floating: Label | None
    """The ordinal value that is treated as missing."""
    cutpoints: list[Finite] | None
    """The upper ends of FIRM's bins, but for the last bin."""
    is_date: bool
    """Whether the numbers are seconds since 1970, in UTC."""
    is_duration: bool = False
    """Whether the numbers are days."""
    codes: list[Annotated[list[Label], Field(min_length=2, max_length=2)]] = Field(default=[])
    """Pairs of a level and its code in SPSS or Stata. In new rows, the code stands for it."""
    whole: Annotated[list[Number], Field(min_length=2, max_length=2)] | None = None
    """Bounds of a variable whose training values were whole numbers. They only word conditions."""


@holding(sample.Sample)
class Sample(Stored):
    """How many rows were used, and why others were not."""


@holding(formula.Response)
class Response(Stored):
    """The left side of the formula."""


@holding(records.Target)
class Target(Stored):
    """The response of a FIRM tree."""

    variable: Variable
    """Its levels are the classes, unless it is numeric."""
    costs: list[list[Finite]] | None
    """By true class, then predicted class."""


class Contrast(Stored):
    """One column of a categorical regressor."""

    suffix: str
    """Of the column's name."""
    values: list[Finite]
    """For each level."""


@holding(design.Factor)
class Factor(Stored):
    """One expression of a design, with what it learnt in training."""

    states: list[str]
    """A JSON text for each scaling, polynomial or spline in the expression."""
    contrasts: list[Contrast] | None
    """In the order of their columns. Null means indicators."""
    unit: Annotated[Finite, Field(gt=0)] = 1.0
    """What the variable is divided by. A date counts seconds, so 86400 gives days."""

    @classmethod
    def fields_of(cls, record: Any) -> dict[str, Any]:
        pairs = (record.contrasts or {}).items()
        contrasts = [{"suffix": suffix, "values": values} for suffix, values in pairs]
        return cls.with_own(record, contrasts=contrasts or None)

    def restored_fields(self) -> dict[str, Any]:
        contrasts = {each.suffix: tuple(each.values) for each in self.contrasts or ()}
        return super().restored_fields() | {"contrasts": contrasts or None}


@holding(design.Shift)
class Shift(Stored):
    """One step of centring a design: a multiple of the column `by` is subtracted from `column`."""

    multiple: Finite


@holding(design.Design)
class Design(Stored):
    """How a table becomes a design matrix."""

    terms: list[list[str]]
    """The expressions that each term multiplies. The intercept has none."""
    shifts: list[Shift] = Field(default_factory=list)
    """In order. The nodes' coefficients are those of the columns after these steps."""


@holding(shared_terms.GlobalTerms, but="single_row")
class GlobalTerms(Stored):
    """Regressors that have one coefficient for the whole tree."""

    coefficients: list[Number]
    """Of the design's last columns: its intercept has none if the leaves have theirs."""
    std_errors: list[Number]
    df: list[Number]

    def restore(self) -> Any:
        return shared_terms.GlobalTerms.checked(**self.restored_fields())


@holding(shared_terms.RandomTerm)
class RandomTerm(Stored):
    """Coefficients that vary by cluster."""

    covariance: list[list[Finite]]
    clusters: list[list[Label]]
    """Each cluster's value of every column. One that is not listed has effects of zero."""
    effects: list[list[Finite]]
    std_errors: list[list[Finite]]
    sizes: list[Finite]

    def restore(self) -> Any:
        return shared_terms.RandomTerm.checked(**self.restored_fields())


@holding(shared_terms.SharedTerms)
class SharedTerms(Stored):
    """What all leaves add to their linear predictor."""

    residual_variance: Annotated[Finite, Field(ge=0)] | None


@holding(inputs.Specification)
class Specification(Stored):
    """The model of a model tree, and its inputs."""

    model: StoredModel
    n_responses: Annotated[int, Field(ge=1, le=100_000)]
    sampling_scale: Finite | None = None
    """The mean of the weights, if they are sampling weights."""
    strata: Variable | None = None
    shared: SharedTerms | None = None

    @classmethod
    def fields_of(cls, record: Any) -> dict[str, Any]:
        return cls.with_own(record, model=StoredModel.fields_of(record.model))


@holding(base.Fit, but="state")
class Fit(Stored):
    """The model fitted in a node."""

    coefficients: list[Number]
    """NaN where the node cannot estimate one."""
    unbounded: list[str] = Field(default_factory=list)
    """Coefficients whose estimates are infinite, and which hold a large value."""
    extras: dict[str, Array]
    """What else the model needs to predict."""

    @classmethod
    def fields_of(cls, record: Any) -> dict[str, Any]:
        extras = {name: Array.fields_of(array) for name, array in record.state.arrays().items()}
        return cls.with_own(record, extras=extras)

    def restored_fields(self) -> dict[str, Any]:
        fields = super().restored_fields()
        state = UnreadState(stored=fields.pop("extras"))
        return fields | {"coefficients": np.array(self.coefficients, float), "state": state}


@holding(sandwich.Variance)
class Variance(Stored):
    """The sandwich covariance of a node's estimates, and each one's degrees of freedom."""

    skewness: Array | None = None


@holding(mantel_haenszel.ItemTests)
class ItemTests(Stored):
    """Mantel-Haenszel comparisons with the first sibling: by item, and then by its thresholds."""


@holding(records.VariableTest)
class VariableTest(Stored):
    """The evidence in a node for splitting on one variable. Logarithms are natural."""

    log_p: LogP
    log_p_adjusted: LogP
    untested: str | None = None
    """Why the variable could not be tested."""


@holding(records.GroupingTest)
class GroupingTest(VariableTest):
    """FIRM's test of a predictor."""

    df: list[Size | Number]
    response_form: Literal["plain", "clipped", "classes"] = "plain"
    predictor_form: Literal["plain", "tails", "pooled"] = "plain"
    design_effect: Number = 1.0
    """The allowance for weights, clusters or time, which divides the statistic."""


@holding(records.Split)
class Split(Stored):
    """How a node's rows divide. It has either a threshold or groups."""

    log_p: LogP
    log_p_adjusted: LogP
    threshold: Label | None
    """Values up to it go to the first child. For an ordinal variable it is a level."""
    later_thresholds: list[Number] = Field(default_factory=list)
    """The further thresholds of a number that has more than two children."""
    missing_child: Count | None
    """With a threshold, the child that takes missing values, if the node met any."""
    groups: Groups | None
    """Each child's levels, or bins counted from 1. Null is missing."""
    edited: bool = False


@holding(records.Marginal)
class Marginal(Stored):
    """The distribution of one variable in the training rows."""

    cuts: list[Finite]
    sizes: list[Size]
    """Of the unseen labels, the missing values, and then each interval or level."""


@holding(records.Outcome)
class Outcome(Stored):
    """The response in a node of a FIRM tree: class counts, or a mean and standard deviation."""

    counts: list[Size] | None
    mean: Finite | None


class _OfEitherKind(Stored):
    """A tree or a node, which has the fields of both FIRM and model trees. The others are null."""

    @classmethod
    def fields_of(cls, record: Any) -> dict[str, Any]:
        own = {field.name for field in dataclasses.fields(record)}
        return {name: getattr(record, name) if name in own else None for name in cls.model_fields}

    def restored_as(self, kind: type, needed: str, **given: Any) -> Any:
        """Return the record of one kind."""
        fields, own = self.restored_fields() | given, {f.name for f in dataclasses.fields(kind)}
        if fields[needed] is None or any(fields[name] is not None for name in fields.keys() - own):
            raise ValueError("it must have the fields of a FIRM tree or a model tree, and not both")
        return kind(**{name: value for name, value in fields.items() if name in own})


class Node(_OfEitherKind):
    """One node. The root has id 1 and depth 0."""

    id: Annotated[int, Field(ge=1, le=2**24)]
    parent: Count | None
    children: list[Count]
    depth: Count
    n: Size
    stop_reason: records.StopReason | None
    split: Split | None
    tests: dict[str, GroupingTest] | dict[str, VariableTest]
    variance: Variance | None = None
    children_variance: Variance | None = None
    """Of the children's estimates, one child after another, if they share clusters or times."""
    weight: Size | None = None
    """In a FIRM tree with sampling weights or priors, its part of the population."""
    outcome: Outcome | None
    fit: Fit | None
    events: Size | None = None
    item_tests: ItemTests | None = None

    def restore(self) -> Any:
        if self.fit is None:
            return self.restored_as(records.FirmNode, "outcome")
        return self.restored_as(records.ModelNode, "fit")


class Tree(_OfEitherKind):
    """A tree. It has a target if it is a FIRM tree, and otherwise a specification."""

    formula: str
    variables: list[Variable]
    """Those that could be split on."""
    sample: Sample
    options: dict[str, Any]
    unseen: records.Unseen
    """What becomes of a value that a node has no branch for."""
    honest: bool
    fingerprint: str | None = None
    """A hash of the training rows that ignores their order."""
    marginals: list[Marginal] = Field(default_factory=list)
    target: Target | None
    specification: Specification | None
    nodes: Annotated[list[Node], Field(min_length=1)]
    """In id order, each after its parent."""

    def restore(self) -> Any:
        if any((node.fit is None) != (self.specification is None) for node in self.nodes):
            raise ValueError("its nodes are not of its own kind")
        if self.specification is None:
            return self.restored_as(records.FirmRecord, "target", options=self.options)
        return self.restored_as(records.ModelTreeRecord, "specification", options=self.options)


Stored.parts |= dict.fromkeys([records.FirmNode, records.ModelNode], Node)
Stored.parts |= dict.fromkeys([records.FirmRecord, records.ModelTreeRecord], Tree)


class Envelope(Stored):
    """What every model file starts with. Its content is the member that its format names."""

    format: str
    format_version: Literal[1, 2]
    written_by: str
    """The release of fissure."""
    checksum: str | None
    """SHA-256 of the content as ASCII JSON with sorted keys and no spaces. Null skips the check."""


class ModelFile(Envelope):
    """A tree saved by fissure."""

    format: Literal["fissure-tree"]
    tree: Tree
