"""What a tree engine offers to the methods that grow many trees from one table."""

from typing import Protocol

from fissure.data.encoding import EncodedTable
from fissure.runtime.arrays import Floats
from fissure.tree.records import TreeRecord


class Grower(Protocol):
    """One call's options and its table, parsed, encoded and sorted once. It can be pickled.

    `weights` has a number for each row of the table, and takes the place of the table's own. A row
    of weight 0 is left out. For an unweighted table, 0 and 1 choose a subsample.
    """

    @property
    def table(self) -> EncodedTable:
        """The rows that can be used. Every tree grown here has the codes of its columns."""

    @property
    def runs_in_threads(self) -> bool:
        """Whether several trees may be grown at once."""

    def grow(
        self, weights: Floats | None = None, offset: Floats | None = None, seed: int | None = None
    ) -> TreeRecord:
        """Grow and prune a tree. `offset` is added to the call's own, and `seed` replaces it."""

    def refit(self, tree: TreeRecord, weights: Floats) -> TreeRecord:
        """Return the tree with its splits and tests, but the sizes and estimates of these rows."""
