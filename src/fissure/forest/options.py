"""The options of a forest."""

from dataclasses import dataclass

from fissure import limits
from fissure.runtime.options import check_number


@dataclass(frozen=True, kw_only=True)
class ForestOptions:
    """The options of `model_forest`.

    Attributes:
        n_trees: The number of trees, rounded up to an even one. Intervals need about 1,000.
        min_child_size: The fewest rows in a child, on each side of the mean treatment if there is
            one. It rises with the number of coefficients, and in a large table.
        max_features: The variables tried in a node. By default, 20 more than the root of their
            number.
    """

    n_trees: int = 2000
    min_child_size: int = 5
    max_features: int | None = None

    def __post_init__(self) -> None:
        check_number("n_trees", self.n_trees, 1, whole=True)
        limits.FOREST_TREES.check(self.n_trees, "The forest")
        check_number("min_child_size", self.min_child_size, 1, 1e9, whole=True)
        if self.max_features is not None:
            check_number("max_features", self.max_features, 1, whole=True)
