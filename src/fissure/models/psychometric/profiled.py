"""Models without regressors, whose fit is best read as a value for each object, item or column."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from fissure.models.base import Fit, ModelData, NodeModel
from fissure.models.psychometric.mantel_haenszel import item_tests
from fissure.runtime.arrays import Array, Floats

Profile: TypeAlias = Callable[[Fit], pd.Series]


class ProfiledModel(NodeModel):
    """A model that predicts the same labelled values, its profile, for every row of a node."""

    takes_regressors = False
    takes_offset = False

    @property
    @abstractmethod
    def profiles(self) -> Mapping[str, Profile]:
        """The function that gives each kind of profile, the default first."""

    @property
    def prediction_kinds(self) -> tuple[str, ...]:
        return tuple(self.profiles)

    def check_loaded(self, root: Fit, fit: Fit) -> None:
        """Work out what printing and predicting will, so that a wrong shape shows while loading."""
        own, first = fit.state.arrays(), root.state.arrays()
        if any(own[name].shape != first[name].shape for name in own.keys() - {"untouched"}):
            raise ValueError("its arrays differ in shape from the root's")
        for profile in self.profiles.values():
            profile(fit)

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        return np.tile(self.profiles[kind](fit).to_numpy(), (len(data), 1))


class Shifts(NamedTuple):
    """Differences between two independent fits, up to one constant that the origins decide."""

    values: pd.Series  # NaN where either fit has no estimate
    covariance: Floats  # finite, and meaningless where a value is NaN


class ScalingModel(ProfiledModel):
    """A model that places objects or items on a scale with no natural origin."""

    has_items: ClassVar[bool]  # if so, most of them are taken to be the same in every node

    @property
    def scaling(self) -> Self:
        return self

    def check_loaded(self, root: Fit, fit: Fit) -> None:
        if fit.covariance is None:
            raise ValueError("it has no covariance")
        super().check_loaded(root, fit)
        self.shifts(root, fit, by_threshold=True)

    def is_negligible(self, children: Sequence[ModelData]) -> bool:
        """Whether every item is in ETS class A (Henninger, Debelak and Strobl, 2023)."""
        tests = (item_tests(children[0], other) for other in children[1:])
        return self.has_items and not any(each.matters.any() for each in tests)

    @abstractmethod
    def shifts(self, before: Fit, after: Fit, *, by_threshold: bool = False) -> Shifts:
        """Return the change in each log-worth or difficulty, or in each threshold of each item."""

    @property
    def origin_free_terms(self) -> tuple[str, ...]:
        """The coefficients that stay the same when the origin moves."""
        return ()
