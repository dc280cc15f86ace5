"""Masters' partial credit model for items that each have their own ordered categories."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fissure.data.types import Label, Variable
from fissure.models.psychometric.coding import require_no_stray_codes
from fissure.models.psychometric.items import ItemResponseModel
from fissure.runtime.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class PartialCredit(ItemResponseModel):
    """The partial credit model, fitted by conditional maximum likelihood.

    The coefficient `item-C2` is the sum of the item's first two thresholds, and so on. The first
    threshold of the first item is zero. An item coded in numbers runs from its lowest code in the
    table to its highest.
    """

    title = "partial credit"

    @property
    def _parameter_names(self) -> tuple[str, ...]:
        by_item = zip(self.items, self.levels, strict=True)
        return tuple(f"{item}-C{c}" for item, levels in by_item for c in range(1, len(levels)))

    @property
    def _references(self) -> Ints:
        return np.arange(self._first_cell[-1])

    def _choose_levels(self, items: Sequence[Variable]) -> list[tuple[Label, ...]]:
        require_no_stray_codes(items)
        return [
            tuple(range(int(item.levels[0]), int(item.levels[-1]) + 1))
            if item.kind == "numeric"
            else item.levels
            for item in items
        ]

    def _design(self, items: Ints, categories: Ints) -> tuple[Floats, Floats]:
        return np.eye(len(items)), categories.astype(np.float64)

    def _baselines(self, varies: Bools) -> list[int]:
        # An item whose category 0 is not in use starts from its lowest one that is.
        lowest = varies.argmax(axis=1)
        return (self._first_cell[:-1] + lowest - 1)[lowest > 0].tolist()
