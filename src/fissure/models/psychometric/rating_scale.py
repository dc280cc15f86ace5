"""Andrich's rating scale model for items that share one set of ordered categories."""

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

    @property
    def _references(self) -> Ints:
        return np.arange(len(self.items))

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
