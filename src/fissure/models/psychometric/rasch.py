"""The Rasch model for items that are answered rightly or wrongly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fissure.data.types import Label, Variable
from fissure.errors import DataError, listing
from fissure.models.psychometric.coding import codes_in_use
from fissure.models.psychometric.items import ItemResponseModel
from fissure.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class Rasch(ItemResponseModel):
    """The Rasch model, fitted by conditional maximum likelihood.

    The log-odds of the higher answer are a person's ability minus the item's difficulty. The
    coefficients, named by item, are difficulties relative to the first item.
    """

    title = "Rasch"

    @property
    def _parameter_names(self) -> tuple[str, ...]:
        return self.items

    @property
    def _references(self) -> Ints:
        return np.arange(len(self.items))

    def _choose_levels(self, items: Sequence[Variable]) -> list[tuple[Label, ...]]:
        codes = tuple(codes_in_use(items))
        if len(codes) == 1 and codes[0] in (0, 1):  # beside labelled items that vary
            codes = (0, 1)
        levels = [codes if item.kind == "numeric" else item.levels for item in items]
        unfit = [item for item, own in zip(items, levels, strict=True) if len(own) != 2]
        if unfit:
            worst = max(unfit, key=lambda item: len(item.levels))
            others = f" (all the items: {listing(codes)})" if worst.kind == "numeric" else ""
            raise DataError(
                f"The Rasch model needs the same two codes in every item, such as 0 and 1, but "
                f"{worst.name!r} has {listing(worst.levels)}{others}. Recode it, or use "
                "model='partial_credit' or 'rating_scale'."
            )
        return levels

    def _design(self, items: Ints, categories: Ints) -> tuple[Floats, Floats]:
        return np.eye(len(items)), np.ones(len(items))
