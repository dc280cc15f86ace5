"""The options of a FIRM tree, and the rule sets that preset them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, get_args, get_origin

from fissure.errors import OptionError
from fissure.runtime.options import check_choices, check_number, plain_options
from fissure.tree.records import whole_if_possible

_LARGEST = 1e15


@dataclass(frozen=True, kw_only=True)
class FirmOptions:
    """The options of `firm_tree`. The defaults are those of `rules="calibrated"`.

    Attributes:
        alpha_merge: Merge two groups of categories if their p-value is above this. 1 merges none.
        alpha_split: Split a node if its adjusted p-value is below this.
        resplit: After merging, try to divide each group of three or more categories again.
        alpha_resplit: Divide a group if the p-value is at most this. By default, `alpha_merge`.
        multiple_comparison: Test the "original" categories, or the "grouped" ones with the
            degrees of freedom of the original.
        adjust: How a predictor's p-value allows for the search among groupings: by "bonferroni",
            by "multiple_comparison", by the smaller of those two ("min"), or "none".
        adjust_for_predictors: Multiply p-values by the number of predictors active in the node.
        calibrate: Also require a split to be significant without normal theory.
        n_bins: The number of bins of a numeric predictor that has no cutpoints of its own.
        min_node_size: Analyse no node with fewer cases.
        min_node_share: The same as a share of all cases. Given both, the larger applies.
        min_child_size: Merge any group with fewer cases into its most similar partner.
        min_child_share: The same as a share of all cases. Given both, the larger applies.
        min_node_ss: Analyse no node whose numeric response has a smaller sum of squares.
        max_depth: Split no node at this depth. The root has depth 0.
        max_nodes_analyzed: Analyse only this many nodes, in the order of their ids.
        max_children: Go on merging the most similar groups until only this many remain.
        unseen: What becomes of a value that a node never met: the row can "stop" there, follow
            the "largest" child, or raise an "error".
        pair_variance: Compare two means with the variance pooled over the whole "node", or over
            that "pair" of groups alone.
        statistic: Test classes with "pearson" chi-squared, or with the "likelihood_ratio".
        search: Merge while pairs are alike ("stepwise"), or merge down to two groups and keep the
            best grouping met ("exhaustive").
        ordinal_test: Test an ordinal response along its order. Otherwise it is tested as classes
            or, if `scores` are given, by their mean.
        scores: A number for each class of an ordinal response, in order. By default 1, 2, ...
        costs: The cost of each wrong prediction, as {true class: {predicted class: cost}}. Any
            that is left out is 1. Costs change the predicted class, and not the splits.
        force: Splits to make whatever their p-values, by node id: {1: "age"} names a predictor,
            and {1: ("region", [["N", "S"], ["E", "W"]])} its groups as well.
    """

    alpha_merge: float = 0.05
    alpha_split: float = 0.05
    resplit: bool = True
    alpha_resplit: float | None = None
    multiple_comparison: Literal["original", "grouped"] = "grouped"
    adjust: Literal["min", "bonferroni", "multiple_comparison", "none"] = "min"
    adjust_for_predictors: bool = True
    calibrate: bool = True
    n_bins: int = 10
    min_node_size: float = 20
    min_node_share: float | None = None
    min_child_size: float = 0
    min_child_share: float | None = None
    min_node_ss: float = 0
    max_depth: int | None = None
    max_nodes_analyzed: int | None = None
    max_children: int | None = None
    unseen: Literal["stop", "largest", "error"] = "stop"
    pair_variance: Literal["node", "pair"] = "node"
    statistic: Literal["pearson", "likelihood_ratio"] = "pearson"
    search: Literal["stepwise", "exhaustive"] = "stepwise"
    ordinal_test: bool = True
    scores: Sequence[float] | None = None
    costs: Mapping[Any, Mapping[Any, float]] | None = None
    force: Mapping[int, Any] | None = None

    def __post_init__(self) -> None:
        check_choices(self, _CHOICES)
        check_number("n_bins", self.n_bins, 2, 10_000, whole=True)
        check_number("min_node_ss", self.min_node_ss)
        for name in ("alpha_merge", "alpha_split", "alpha_resplit"):
            self._check_if_given(name, 0, 1)
        for name, low in (("max_depth", 0), ("max_nodes_analyzed", 0), ("max_children", 2)):
            self._check_if_given(name, low, _LARGEST, whole=True)
        for part in ("node", "child"):
            self._check_if_given(f"min_{part}_share", 0, 1)
            self._check_if_given(f"min_{part}_size", 0, _LARGEST)
            if 0 < (size := getattr(self, f"min_{part}_size")) < 1:
                raise OptionError(
                    f"min_{part}_size is {size!r}, but it counts cases. For a share of them, use "
                    f"min_{part}_share."
                )
            object.__setattr__(self, f"min_{part}_size", whole_if_possible(size))
        if self.scores is not None:
            object.__setattr__(self, "scores", _checked_scores(self.scores))
        if self.costs is not None:
            _check_costs(self.costs)
        if self.force is not None:
            object.__setattr__(self, "force", _checked_force(self.force))

    def _check_if_given(self, name: str, low: float, high: float, *, whole: bool = False) -> None:
        if (value := getattr(self, name)) is not None:
            check_number(name, value, low, high, whole=whole)

    def in_cases(self, n_cases: float) -> "FirmOptions":
        """Return the options with the least sizes raised to what the shares ask."""
        sizes: dict[str, Any] = {}
        for part in ("node", "child"):
            least = math.ceil(round((getattr(self, f"min_{part}_share") or 0) * n_cases, 9))
            if least > getattr(self, f"min_{part}_size"):
                sizes[f"min_{part}_size"] = least
        return replace(self, **sizes) if sizes else self

    @cached_property
    def plain(self) -> dict[str, Any]:
        """The options as JSON values."""
        return plain_options(self)


_CHOICES = {f.name: get_args(f.type) for f in fields(FirmOptions) if get_origin(f.type) is Literal}
_CHAID = {
    "calibrate": False,
    "multiple_comparison": "original",
    "adjust": "bonferroni",
    "adjust_for_predictors": False,
    "resplit": False,
    "pair_variance": "pair",
    "min_child_size": 50,
}
RULE_SETS: Mapping[str, Mapping[str, Any]] = {
    "calibrated": {},
    "firm": {"calibrate": False, "multiple_comparison": "original", "ordinal_test": False},
    "chaid": _CHAID,
    "exhaustive_chaid": _CHAID | {"search": "exhaustive"},
}


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


def _checked_scores(given: Any) -> tuple[float, ...]:
    scores = tuple(given) if _is_list(given) else ()
    for score in scores:
        check_number("A score", score, -_LARGEST, _LARGEST)
    if len(set(scores)) < 2:
        raise OptionError(f"scores is {given!r}. List a number for each class, not all alike.")
    return tuple(map(float, scores))


def _check_costs(costs: Any) -> None:
    if not isinstance(costs, Mapping) or not all(isinstance(r, Mapping) for r in costs.values()):
        raise OptionError(f"costs is {costs!r}. Give {{true class: {{predicted class: cost}}}}.")
    for row in costs.values():
        for cost in row.values():
            check_number("A cost", cost, 0, _LARGEST)


def _checked_force(force: Any) -> dict[int, tuple[str, Any]]:
    """Return each forced split as its predictor and its groups, or None for those."""
    error = OptionError(
        f"force is {force!r}. Give {{node id: predictor}}, or {{node id: (predictor, groups)}} "
        "with two or more lists of categories."
    )
    if not isinstance(force, Mapping):
        raise error
    checked = {}
    for node, split in force.items():
        match (split, None) if isinstance(split, str) else split:
            case (str(name), None):
                groups = None
            case (str(name), [*lists]) if len(lists) > 1 and all(map(_is_list, lists)):
                groups = tuple(map(tuple, lists))
            case _:
                raise error
        if not str(node).isdecimal():
            raise error
        checked[int(node)] = (name, groups)
    return checked
