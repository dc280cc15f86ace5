"""The frozen records of FIRM trees and model trees, which every view reads."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Literal, TypeAlias, TypeVar

import pandas as pd

from fissure.data.formula import Response
from fissure.data.sample import Sample
from fissure.data.types import Label, Variable
from fissure.errors import OptionError
from fissure.inference.sandwich import Variance
from fissure.models.base import Fit, NodeModel
from fissure.models.inputs import Specification
from fissure.models.numerics.matrices import mapped_values
from fissure.models.psychometric.mantel_haenszel import ItemTests
from fissure.runtime.arrays import Bools, Floats, Ints

Group: TypeAlias = tuple[Label | None, ...]  # levels, or FIRM's bins from 1; None is missing
Path: TypeAlias = tuple[int, ...]  # which child a node is at each step from the root
Unseen: TypeAlias = Literal["stop", "largest", "error"]
StopReason: TypeAlias = Literal[
    "pure",
    "min_node_size",
    "min_node_ss",
    "min_child_size",
    "max_depth",
    "no_active_predictor",
    "max_nodes_analyzed",
    "not_significant",
    "no_admissible_split",
    "tests_failed",
    "separation",
    "separation_in_search",
    "min_effect",
    "negligible_bias",
    "pruned",
    "edited",
]


@dataclass(frozen=True, slots=True, kw_only=True)
class VariableTest:
    """The evidence in a node for splitting on one variable."""

    statistic: float
    log_p: float  # natural log, not adjusted for the number of variables; NaN if untestable
    log_p_adjusted: float
    untested: str | None = None  # why not, as a clause such as "it has one value here"


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupingTest(VariableTest):
    """FIRM's test of a predictor, whose `log_p` is the conservative p-value of its grouping."""

    groups: tuple[Group, ...]
    n_categories: int  # present in the node
    df: tuple[float, ...]
    log_p_raw: float
    log_p_bonferroni: float
    log_p_multiple_comparison: float
    missingness: Literal["no_effect", "alone", "low", "middle", "high"] | None = None
    response_form: Literal["plain", "clipped", "classes"] = "plain"  # as it was tested
    predictor_form: Literal["plain", "tails", "pooled"] = "plain"
    design_effect: float = 1.0  # for weights, clusters or time; it divides the statistic


@dataclass(frozen=True, slots=True, kw_only=True)
class Split:
    """How a node's rows divide. It has either a `threshold` or `groups`."""

    variable: str
    log_p: float  # before the adjustment for the number of variables
    log_p_adjusted: float  # the p-value that decided the split
    # Values up to it go left. For an ordinal variable it is a level. Missing against observed has
    # the threshold infinity (or the last level) and missing_child 1.
    threshold: Label | None = None
    later_thresholds: tuple[float, ...] = ()  # increasing, where a number has over two children
    missing_child: int | None = None  # with a threshold: its position, or None if the node had none
    groups: tuple[Group, ...] | None = None  # for each child, the values that the node saw
    permuted: bool = False  # whether the p-value comes from permutations
    forced: bool = False
    edited: bool = False  # made or changed by the user after the tree was grown

    @property
    def thresholds(self) -> tuple[Label, ...]:
        """The upper end of each child but the last. Infinity leaves that child the missing."""
        return () if self.threshold is None else (self.threshold, *self.later_thresholds)


@dataclass(frozen=True, slots=True, kw_only=True)
class Marginal:
    """The distribution of one variable in the training rows."""

    variable: str
    cuts: tuple[float, ...]  # of a number; a categorical variable's bins are its levels
    sizes: tuple[float, ...]  # of the unseen labels, the missing values, and then each bin


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """The response in a node of a FIRM tree: class counts, or a mean and standard deviation."""

    counts: tuple[float, ...] | None = None
    mean: float | None = None
    sd: float | None = None  # None also when the node holds one case


@dataclass(frozen=True, slots=True, kw_only=True)
class BaseNode:
    """One node of a tree. The root is node 1, at depth 0."""

    id: int
    parent: int | None
    children: tuple[int, ...] = ()
    depth: int
    n: float  # cases, which is the sum of the frequency weights; an int when it is whole
    stop_reason: StopReason | None = None  # set in every leaf
    split: Split | None = None
    tests: Mapping[str, VariableTest] = field(default_factory=dict, repr=False)
    # Of the coefficients, the mean or the class shares. None leaves it to the model's own formula.
    variance: Variance | None = field(default=None, repr=False, compare=False)
    # Of the children's estimates, one child after another, if they share clusters or times.
    children_variance: Variance | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class FirmNode(BaseNode):
    """A node of a FIRM tree."""

    outcome: Outcome
    # With sampling weights or priors: its part of the population, scaled so that the root's is n.
    weight: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelNode(BaseNode):
    """A node of a model tree."""

    fit: Fit = field(repr=False)  # of the centred design, as are the variances
    coefficient_map: Floats | None = field(default=None, repr=False, compare=False)  # the tree's
    events: float | None = None  # for a survival or yes/no response, counted as `n` is
    item_tests: ItemTests | None = field(default=None, repr=False)  # against the first sibling

    @property
    def coefficients(self) -> dict[str, float]:
        """The coefficients by name, with NaN for any that cannot be estimated here."""
        values = mapped_values(self.coefficient_map, self.fit.coefficients)
        return dict(zip(self.fit.names, values.tolist(), strict=True))

    @property
    def objective(self) -> float:
        """What the fit minimised in this node."""
        return self.fit.objective


Node: TypeAlias = FirmNode | ModelNode
AnyNode = TypeVar("AnyNode", bound=Node, covariant=True)


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """The response of a FIRM tree."""

    response: Response
    variable: Variable  # its levels are the classes, unless it is numeric
    costs: tuple[tuple[float, ...], ...] | None = None  # by true class, then predicted class


@dataclass(frozen=True, kw_only=True)
class BaseRecord(Generic[AnyNode]):
    """A whole tree of either kind, without its training rows."""

    formula: str
    nodes: tuple[AnyNode, ...]  # in id order, parents first; FIRM's pruning leaves gaps in the ids
    variables: tuple[Variable, ...]  # those that could be split on
    sample: Sample
    options: Mapping[str, Any]  # every resolved option, as plain JSON values
    unseen: Unseen = "largest"  # what becomes of a value that a node has no branch for
    honest: bool = False  # whether the estimates come from rows that had no say in the splits
    # Saving fills these two in from the training rows, for `validate` and `drift`.
    fingerprint: str | None = field(default=None, compare=False)
    marginals: tuple[Marginal, ...] = field(default=(), compare=False, repr=False)

    @cached_property
    def _nodes_by_id(self) -> dict[int, AnyNode]:
        return {node.id: node for node in self.nodes}

    @cached_property
    def known_estimates(self) -> dict[tuple[int, float], tuple[Any, ...]]:
        """What `node_estimates` has found, by node id and level, since many views ask for it."""
        return {}

    @cached_property
    def known_routes(self) -> dict[tuple[int, Unseen], Any]:
        """The same for `route`."""
        return {}

    @cached_property
    def _variables_by_name(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.variables}

    @property
    def leaves(self) -> tuple[AnyNode, ...]:
        """The nodes that are not split, in id order."""
        return tuple(node for node in self.nodes if not node.children)

    def node(self, node_id: int) -> AnyNode:
        """Return the node with an id."""
        if not isinstance(node_id, Hashable) or node_id not in self._nodes_by_id:
            raise OptionError(f"The tree has no node {node_id!r}. Its `nodes` lists the ids.")
        return self._nodes_by_id[node_id]

    def variable(self, name: str) -> Variable:
        """Return a variable that could be split on."""
        return self._variables_by_name[name]

    def descend(self, node_id: int = 1) -> list[AnyNode]:
        """Return a node and all below it, each before its children, from left to right."""
        found, waiting = [], [node_id]
        while waiting:
            found.append(self.node(waiting.pop()))
            waiting += reversed(found[-1].children)
        return found


@dataclass(frozen=True, kw_only=True)
class FirmRecord(BaseRecord[FirmNode]):
    """A FIRM tree."""

    target: Target

    @property
    def response(self) -> Response:
        """The formula's left side."""
        return self.target.response

    @property
    def classes(self) -> tuple[Label, ...] | None:
        """The classes of a categorical response."""
        return self.target.variable.levels or None


@dataclass(frozen=True, kw_only=True)
class ModelTreeRecord(BaseRecord[ModelNode]):
    """A model tree."""

    specification: Specification

    def __post_init__(self) -> None:
        if (matrix := self.specification.coefficient_map()) is not None:
            nodes = tuple(replace(node, coefficient_map=matrix) for node in self.nodes)
            object.__setattr__(self, "nodes", nodes)

    @property
    def model(self) -> NodeModel:
        """The model that every node fits."""
        return self.specification.model

    @property
    def response(self) -> Response:
        """The formula's left side."""
        return self.specification.response

    @property
    def classes(self) -> tuple[Label, ...] | None:
        """The classes of a categorical response."""
        return self.model.class_labels


TreeRecord: TypeAlias = FirmRecord | ModelTreeRecord
Record = TypeVar("Record", bound=BaseRecord[Any])


@dataclass(frozen=True, slots=True, eq=False)
class Training:
    """The table that a tree was grown on. A loaded tree, or one grown from a stream, has none."""

    frame: pd.DataFrame  # as passed
    used: Bools  # the rows that the nodes' sizes and estimates come from
    outliers: Ints | None = None  # the positions of the rows that a robust tree set aside

    @property
    def outlier_labels(self) -> pd.Index | None:
        """The labels of the `outliers`."""
        return None if self.outliers is None else self.frame.index[self.outliers]

    @property
    def rows(self) -> pd.DataFrame:
        """The rows used."""
        return self.frame if self.used.all() else self.frame[self.used]


def whole_if_possible(size: float) -> float:
    """Return a size as an int if it is whole, so that it prints as a count."""
    return int(size) if float(size).is_integer() else float(size)
