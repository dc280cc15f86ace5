"""The options of a FIRM tree, and the rule sets that preset them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from fissure.errors import OptionError
from fissure.runtime.options import (
    check_choice,
    check_fields,
    check_number,
    check_size,
    number,
    plain_options,
)

_LARGEST = 1e15
_SMALLEST_LEAF, _SMALLEST_LEAF_SHARE = 20, 0.02
_SMALLEST_EFFECT = 0.0001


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
        alpha_by_share: Divide p-values by the node's share of the cases, so that `alpha_split`
            bounds the chance of a false split anywhere in the tree.
        calibrate: Require a split to be significant without normal theory, equal spreads or
            independence in time. Also test with long tails clipped, and with rare levels pooled.
        std_errors: "sandwich" lets intervals allow for sampling weights, clusters and time.
            "model" takes the cases to be alike and independent.
        n_bins: The number of bins of a numeric predictor that has no cutpoints of its own.
        refine: Make those bins afresh in each node, search the tails too, and move each cut to
            the best round number. Otherwise a predictor is cut once, at values that it takes.
        min_node_size: Analyse no node with fewer cases.
        min_node_share: The same as a share of all cases. Given both, the larger applies.
        min_child_size: Merge any group with fewer cases into its most similar partner. By default
            20, or 2% of all cases if that is less.
        min_child_share: The same as a share of all cases. Given both, the larger applies.
        min_node_ss: Analyse no node whose numeric response has a smaller sum of squares.
        min_effect: Make no split that explains less than this share of the root's deviance. By
            default 0.0001, or 0 if `alpha_split` is above 0.5, as for a tree to be pruned.
        max_leaves: Keep the splits that explain most with at most this many leaves.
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
        priors: The share of each class in the population, as {class: share}, if the rows
            oversample some. Priors change the estimates and predictions, and not the splits.
        smoothing: Add this many cases, shared as in the root, to a leaf's predicted probabilities.
        monotone: Ordered predictors along which a split's means or rates may only rise or only
            fall, as {predictor: "increasing" or "decreasing"}.
        all_missing: Whether to "keep" or "drop" a row in which every predictor is missing.
        force: Splits to make whatever their p-values, by node id: {1: "age"} names a predictor,
            and {1: ("region", [["N", "S"], ["E", "W"]])} its groups as well.
    """

    alpha_merge: float = number(0.05, 0, 1)
    alpha_split: float = number(0.05, 0, 1)
    resplit: bool = True
    alpha_resplit: float | None = number(None, 0, 1)
    multiple_comparison: Literal["original", "grouped"] = "grouped"
    adjust: Literal["min", "bonferroni", "multiple_comparison", "none"] = "min"
    adjust_for_predictors: bool = True
    alpha_by_share: bool = True
    calibrate: bool = True
    std_errors: Literal["sandwich", "model"] = "sandwich"
    n_bins: int = number(10, 2, 10_000)
    refine: bool = True
    min_node_size: float = number(20, 0, _LARGEST)
    min_node_share: float | None = number(None, 0, 1)
    min_child_size: float | None = number(None, 0, _LARGEST)
    min_child_share: float | None = number(None, 0, 1)
    min_node_ss: float = number(0)
    min_effect: float | None = number(None, 0, 1)
    max_leaves: int | None = number(None, 1, _LARGEST)
    max_depth: int | None = number(None, 0, _LARGEST)
    max_nodes_analyzed: int | None = number(None, 0, _LARGEST)
    max_children: int | None = number(None, 2, _LARGEST)
    unseen: Literal["stop", "largest", "error"] = "stop"
    pair_variance: Literal["node", "pair"] = "node"
    statistic: Literal["pearson", "likelihood_ratio"] = "pearson"
    search: Literal["stepwise", "exhaustive"] = "stepwise"
    ordinal_test: bool = True
    scores: Sequence[float] | None = None
    costs: Mapping[Any, Mapping[Any, float]] | None = None
    priors: Mapping[Any, float] | None = None
    smoothing: float = number(1, 0, _LARGEST)
    monotone: Mapping[str, str] | None = None
    all_missing: Literal["keep", "drop"] = "keep"
    force: Mapping[int, Any] | None = None

    def __post_init__(self) -> None:
        check_fields(self)
        check_size(self, "min_node_size")
        check_size(self, "min_child_size")
        if self.scores is not None:
            object.__setattr__(self, "scores", _checked_scores(self.scores))
        if self.costs is not None:
            _check_costs(self.costs)
        for label, share in _items("priors", self.priors, "{class: share}"):
            check_number(f"The prior of {label!r}", share, 1e-300, _LARGEST)
        for name, way in _items("monotone", self.monotone, "{predictor: direction}"):
            check_choice(f"monotone for {name!r}", way, ("increasing", "decreasing"))
        if self.force is not None:
            object.__setattr__(self, "force", _checked_force(self.force))

    def in_cases(self, n_cases: float) -> "FirmOptions":
        """Return the options with the least sizes and effect that the defaults and shares ask."""
        sizes: dict[str, Any] = {}
        if self.min_effect is None:
            sizes["min_effect"] = _SMALLEST_EFFECT if self.alpha_split <= 0.5 else 0
        if self.min_child_size is None:
            least = math.ceil(round(_SMALLEST_LEAF_SHARE * n_cases, 9))
            sizes["min_child_size"] = min(least, _SMALLEST_LEAF) * (self.min_child_share is None)
        for part in ("node", "child"):
            least = math.ceil(round((getattr(self, f"min_{part}_share") or 0) * n_cases, 9))
            if least > (getattr(self, f"min_{part}_size") or 0):
                sizes[f"min_{part}_size"] = least
        if (key := tuple(sizes.items())) not in self._in_cases:  # resamples ask for the same
            self._in_cases[key] = replace(self, **sizes)
        return self._in_cases[key]

    @cached_property
    def _in_cases(self) -> dict[tuple[Any, ...], "FirmOptions"]:
        return {}

    @cached_property
    def plain(self) -> dict[str, Any]:
        """The options as JSON values."""
        return plain_options(self)


_PUBLISHED = {
    "alpha_by_share": False,
    "calibrate": False,
    "std_errors": "model",
    "refine": False,
    "multiple_comparison": "original",
    "min_child_size": 0,
    "min_effect": 0,
    "smoothing": 0,
}
_CHAID = _PUBLISHED | {
    "all_missing": "drop",
    "adjust": "bonferroni",
    "adjust_for_predictors": False,
    "resplit": False,
    "pair_variance": "pair",
    "min_child_size": 50,
}
RULE_SETS: Mapping[str, Mapping[str, Any]] = {
    "calibrated": {},
    "firm": _PUBLISHED | {"ordinal_test": False},
    "chaid": _CHAID,
    "exhaustive_chaid": _CHAID | {"search": "exhaustive"},
}


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


def _items(name: str, given: Any, form: str) -> Iterable[tuple[Any, Any]]:
    if not isinstance(given, Mapping | None):
        raise OptionError(f"{name} is {given!r}. Give {form}.")
    return (given or {}).items()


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
