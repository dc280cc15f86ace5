"""The options of a model tree, and the rule sets that preset them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal, TypeAlias

from fissure.errors import OptionError
from fissure.runtime.options import (
    check_choice,
    check_fields,
    check_number,
    check_size,
    number,
    plain_options,
)

# Takes (objective, df, n), each a pair, and returns True to undo a split. See `ModelTree.prune`.
PruningRule: TypeAlias = Callable[[tuple[float, float], tuple[int, int], tuple[float, int]], bool]


@dataclass(frozen=True, kw_only=True)
class ModelTreeOptions:
    """The options of `model_tree`. The defaults are those of `rules="calibrated"`.

    Attributes:
        alpha: Split a node if a variable's adjusted p-value is at most this.
        alpha_by_share: Divide a node's p-values by its share of the cases, so that alpha bounds
            the chance of any false split in the whole tree.
        adjust_for_predictors: Adjust p-values for the number of variables tested in the node.
        min_child_size: The fewest cases in a child. By default, ten for each coefficient, divided
            by the number of response columns, and at least `min_child_floor`.
        min_child_floor: The default `min_child_size` is at least this, or 2% of all cases if that
            is less.
        min_child_share: The same as a share of all cases. Given both, the larger applies.
        max_depth: Split no node at this depth. The root has depth 0.
        max_leaves: Keep the part of the tree that gains most with at most this many leaves.
        min_effect: Make no split that gains less than this share of the root's deviance.
        max_features: Test only this many variables in a node, drawn at random.
        trim: How much of each end of a numeric variable its test leaves out: a share up to 0.5,
            or a count above 1. It does not limit the search for the split.
        test_coefficients: Test only these coefficients, by their own names or by their terms.
        prune: After growing, undo the splits that "aic" or "bic" does not support. In Python it
            may also be a function, as in `ModelTree.prune`.
        split_df: The degrees of freedom that information criteria charge for a split.
        multiway: Give each level of a nominal variable a child of its own, however small.
        threshold: Put a numeric threshold at a "round" number in the gap between two values, at
            the value on its "left", or at its "center".
        max_children: Cut a numeric variable into up to this many ranges at once.
        numeric_test: Test a numeric variable for a step ("sup_lm"), a drift ("cramer_von_mises"),
            a short range that differs ("mosum"), or "all" three, which share the level.
        ordinal_test: Test an ordinal variable as if it were nominal ("chisq"), or along its order
            by the largest single score ("max") or the largest squared length ("l2").
        covariance: Standardise the scores by their outer product ("opg") or by the model's
            information matrix ("info").
        max_enumerated_levels: Try every grouping of up to this many levels. With more, order the
            levels by their scores, cut that order, and improve the result by single moves.
        ties: Test a numeric variable only at "boundaries" between its values, or between all
            "rows", which makes the tree depend on their order.
        calibrate: Where large-sample theory is unsafe, confirm a test by resampling the scores,
            and allow for time, rare levels, long tails and changes in untested coefficients.
        runner_up: If the best variable has no admissible split, try the next significant one.
        separation: Make a leaf of a node whose estimates are infinite ("stop"), or "ignore" that.
        missing: "keep" or "drop" the rows that lack a partitioning value or some item answers.
        efficient_scores: With `test_coefficients`, project the other scores out of the tested
            ones, so that the test does not depend on how the regressors are coded.
        expand_weights: Treat frequency weights as repeated rows also in BIC pruning and in the
            tests' sums over clusters.
        std_errors: Take standard errors from a "sandwich", which holds whatever the errors'
            spread, or from the "model" itself.
    """

    alpha: float = number(0.05, 0, 1)
    alpha_by_share: bool = True
    adjust_for_predictors: bool = True
    min_child_size: int | None = None
    min_child_floor: int = number(20)
    min_child_share: float | None = number(None, 0, 0.5)
    max_depth: int | None = number(None)
    max_leaves: int | None = number(None, 1)
    min_effect: float = number(0.0001, 0, 1)
    max_features: int | None = number(None, 1)
    trim: float = number(0.1, 0, 1e15)
    test_coefficients: Sequence[str] | None = None
    prune: Literal["aic", "bic"] | PruningRule | None = None
    split_df: int = number(1)
    multiway: bool = False
    threshold: Literal["round", "left", "center"] = "round"
    max_children: int = number(2, 2)
    numeric_test: Literal["sup_lm", "cramer_von_mises", "mosum", "all"] = "sup_lm"
    ordinal_test: Literal["chisq", "max", "l2"] = "chisq"
    covariance: Literal["opg", "info"] = "opg"
    max_enumerated_levels: int = number(12, 2, 20)
    ties: Literal["boundaries", "rows"] = "boundaries"
    calibrate: bool = True
    runner_up: bool = True
    separation: Literal["stop", "ignore"] = "stop"
    missing: Literal["keep", "drop"] = "keep"
    efficient_scores: bool = True
    expand_weights: bool = True
    std_errors: Literal["sandwich", "model"] = "sandwich"

    def __post_init__(self) -> None:
        check_fields(self)
        if self.prune is not None and not callable(self.prune):
            check_choice("prune", self.prune, ("aic", "bic"))
        if 0.5 < self.trim <= 1:
            raise OptionError(f"trim is {self.trim!r}. Give a share up to 0.5, or a count above 1.")
        check_size(self, "min_child_size")
        if self.min_child_size is not None:
            check_number("min_child_size", self.min_child_size, 1, 1e15)
            object.__setattr__(self, "min_child_size", int(self.min_child_size))
        if self.test_coefficients is not None:
            object.__setattr__(self, "test_coefficients", _names(self.test_coefficients))
            if self.max_children > 2 or self.numeric_test != "sup_lm":
                raise OptionError(
                    "max_children and numeric_test look for a change in the whole model. Leave "
                    "them out, or leave out test_coefficients and treatment."
                )

    @cached_property
    def plain(self) -> dict[str, Any]:
        """The options as JSON values. A pruning function becomes "custom"."""
        return plain_options(self)

    @classmethod
    def from_plain(cls, values: Mapping[str, Any]) -> "ModelTreeOptions":
        """Return the options that a tree's record holds, except for how it was pruned."""
        names = {field.name for field in fields(cls)} - {"prune"}
        return cls(**{name: value for name, value in values.items() if name in names})


RULE_SETS: Mapping[str, Mapping[str, Any]] = {
    "calibrated": {},
    "partykit": {
        "alpha_by_share": False,
        "min_child_floor": 0,
        "min_effect": 0.0,
        "threshold": "left",
        "ties": "rows",
        "calibrate": False,
        "runner_up": False,
        "separation": "ignore",
        "missing": "drop",
        "efficient_scores": False,
        "expand_weights": False,
        "std_errors": "model",
        "max_enumerated_levels": 16,
    },
}


def _names(given: Any) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not names or not all(isinstance(name, str) for name in names):
        raise OptionError(f"test_coefficients is {given!r}. List coefficients by name.")
    return names
