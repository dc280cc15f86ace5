"""The Rasch model, and Andrich's and Masters' extensions of it to ordered categories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fissure.data.types import Label, Variable
from fissure.errors import DataError, listing
from fissure.models.base import Fit
from fissure.models.psychometric.coding import codes_in_use, require_no_stray_codes
from fissure.models.psychometric.items import ItemResponseModel
from fissure.models.psychometric.profiled import Profile
from fissure.runtime.arrays import Bools, Floats, Ints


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


@dataclass(frozen=True)
class RatingScale(ItemResponseModel):
    """The rating scale model, fitted by conditional maximum likelihood.

    Category c of item j has the parameter c·β_j + τ_c, so all items space their thresholds alike.
    The coefficients are β relative to the first item, named by item, and then τ from the third
    category on, named `C2`, `C3` and so on. The first two τ are zero.
    """

    title = "rating scale"

    @property
    def profiles(self) -> Mapping[str, Profile]:
        return {**super().profiles, "steps": self.steps}

    def steps(self, fit: Fit) -> pd.Series:
        """Return how far each threshold lies above its item's difficulty, alike for all items."""
        steps = self.thresholds(fit).sub(self.difficulties(fit), axis=0).mean()
        return steps.rename("step").rename_axis("threshold")

    @property
    def origin_free_terms(self) -> tuple[str, ...]:
        return self._parameter_names[len(self.items) :]

    @property
    def _parameter_names(self) -> tuple[str, ...]:
        steps = [f"C{category}" for category in range(2, len(self.levels[0]))]
        while not set(steps).isdisjoint(self.items):
            steps = [f"({step})" for step in steps]
        return (*self.items, *steps)

    def _choose_levels(self, items: Sequence[Variable]) -> list[tuple[Label, ...]]:
        require_no_stray_codes(items)
        codes = codes_in_use(items)
        levels = [
            tuple(range(codes[0], codes[-1] + 1)) if item.kind == "numeric" else item.levels
            for item in items
        ]
        for item, own in zip(items, levels, strict=True):
            if len(own) != len(levels[0]):
                raise DataError(
                    f"The rating scale model needs one scale for all items, but {items[0].name!r} "
                    f"has {listing(levels[0])} and {item.name!r} has {listing(own)}. Declare the "
                    "same levels for both, or use model='partial_credit'."
                )
        return levels

    def _design(self, items: Ints, categories: Ints) -> tuple[Floats, Floats]:
        locations = np.eye(len(self.items))[items] * categories[:, np.newaxis]
        steps = np.eye(len(self.levels[0]))[categories, 2:]
        origin = np.repeat([1.0, 0.0], [locations.shape[1], steps.shape[1]])
        return np.hstack([locations, steps]), origin

    def _baselines(self, varies: Bools) -> list[int]:
        # The two lowest categories in use take the place of those whose τ are zero.
        lowest = np.flatnonzero(varies.any(axis=0))[:2]
        return [len(self.items) + int(category) - 2 for category in lowest if category >= 2]

    def _possible(self, varies: Bools) -> Bools:
        return np.outer(varies.any(axis=1), varies.any(axis=0))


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

    def _baselines(self, varies: Bools) -> list[int]:
        # An item whose category 0 is not in use starts from its lowest one that is.
        lowest = varies.argmax(axis=1)
        return (self._first_cell[:-1] + lowest - 1)[lowest > 0].tolist()
