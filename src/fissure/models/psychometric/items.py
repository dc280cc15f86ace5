"""What the Rasch, rating scale and partial credit models share: persons who answer items."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from fissure.data.types import Label, Variable
from fissure.errors import DataError, FormulaError, listing
from fissure.limits import Limit
from fissure.models.base import Fit, ModelData, Names, ResponseColumns
from fissure.models.descriptions import ProfilePanel
from fissure.models.psychometric.ability import weighted_abilities
from fissure.models.psychometric.coding import read_item, score_item
from fissure.models.psychometric.conditional import ConditionalModel, Description, Parameters
from fissure.models.psychometric.estimable import Estimates, require_linked
from fissure.models.psychometric.likelihood import Likelihood, cell_positions
from fissure.models.psychometric.profiled import Profile, Shifts
from fissure.models.psychometric.rows import NO_STRATUM, Rows, read_items
from fissure.models.psychometric.symmetric import Strata
from fissure.runtime.arrays import Array, Bools, Floats, Ints

THRESHOLDS = Limit(1_000, "thresholds", "Use fewer items, or pool categories.")


@dataclass(frozen=True, kw_only=True, eq=False)
class ItemParameters(Parameters):
    """The parameters, and what they mean for each item."""

    deltas: Floats  # by item and category; their differences are the thresholds


@dataclass(frozen=True, kw_only=True)
class ItemResponseModel(ConditionalModel):
    """A model of the Rasch family. Its attributes are learnt from the table.

    Attributes:
        items: The names of the items.
        levels: The categories of each item, from low to high.
        unscored: For each item, any answer that was declared to count as missing.
    """

    items: tuple[str, ...] = ()
    levels: tuple[tuple[Label, ...], ...] = ()
    unscored: tuple[Label | None, ...] = ()

    state_type = ItemParameters
    has_items = True

    @abstractmethod
    def _choose_levels(self, items: Sequence[Variable]) -> list[tuple[Label, ...]]:
        """Return each item's categories, or raise a `DataError` if they do not suit the model."""

    def _design(self, items: Ints, categories: Ints) -> tuple[Floats, Floats]:
        """Return `Likelihood.design` and `Likelihood.origin`, given each cell's position."""
        return np.eye(len(items)), categories.astype(np.float64)

    @property
    def _references(self) -> Ints:
        return np.arange(len(self.items))

    def _possible(self, varies: Bools) -> Bools:
        """Return which categories of each item have a chance above zero."""
        return varies

    @property
    def prediction_kinds(self) -> tuple[str, ...]:
        return (*self.profiles, "ability", "ability_std_error")

    @property
    def profiles(self) -> Mapping[str, Profile]:
        return {
            "difficulty": self.difficulties,
            "thresholds": self._threshold_list,
            "difficulty_std_error": self._difficulty_errors,
            "thresholds_std_error": self._threshold_errors,
        }

    def needs_response(self, kind: str) -> bool:
        return kind.startswith("ability")

    def bind(
        self, response: ResponseColumns, regressors: Names, precision_regressors: Names = ()
    ) -> Self:
        names = [str(column.name) for column in response.columns]
        if response.form != "cbind" or len(names) < 2 or len(set(names)) < len(names):
            raise FormulaError(
                f"The {self.title} model needs two or more different items on the left, as in "
                "'cbind(item1, item2, item3) ~ age + sex' or 'cbind(first:last) ~ age + sex'."
            )
        THRESHOLDS.check(len(names), "The model")
        items = [read_item(c, response.types.get(str(c.name))) for c in response.columns]
        for item in items:
            if not item.levels:
                raise DataError(
                    f"Item {item.name!r} cannot be estimated: nobody answered it. Leave it out."
                )
        if all(len(item.levels) == 1 for item in items):
            raise DataError(f"Each of {listing(names)} has only one answer. Check those columns.")
        bound = replace(
            self,
            items=tuple(names),
            levels=tuple(self._choose_levels(items)),
            unscored=tuple(item.floating for item in items),
        )
        THRESHOLDS.check(bound._first_cell[-1], "The model")
        answered = _patterns(bound.encode_response(response))[1].astype(np.float32)
        require_linked(names, answered.T @ answered > 0, "person's answer")
        return bound

    def encode_response(self, response: ResponseColumns) -> Floats:
        parts = zip(response.columns, self.levels, self.unscored, strict=True)
        scored = [
            score_item(column, levels, unscored, response.types.get(str(column.name)))
            for column, levels, unscored in parts
        ]
        return np.array(scored).T

    def difficulties(self, fit: Fit) -> pd.Series:
        """Return the mean threshold of each item, centred on zero. NaN if it is not estimable."""
        items = pd.Index(self.items, name="item")
        return pd.Series(_difficulties(ItemParameters.of(fit).deltas), items, name="difficulty")

    def profile_panel(self, root: Fit) -> ProfilePanel:
        if self.thresholds(root).shape[1] > 1:
            return ProfilePanel(self.thresholds, "threshold", "item")
        return ProfilePanel(self.difficulties, "difficulty", "item")

    def thresholds(self, fit: Fit) -> pd.DataFrame:
        """Return the ability at which each category is as likely as the one below it.

        The rows are the items, and the scale is that of `difficulties`. A threshold is NaN if the
        item lacks either category, or if nobody used it.
        """
        values = np.diff(ItemParameters.of(fit).deltas, axis=1)
        return pd.DataFrame(values, self.items, [f"C{c + 1}" for c in range(values.shape[1])])

    def shifts(self, before: Fit, after: Fit, *, by_threshold: bool = False) -> Shifts:
        # Difficulties are compared over the categories that both fits have.
        changes = ItemParameters.of(after).deltas - ItemParameters.of(before).deltas
        changes[np.count_nonzero(~np.isnan(changes), axis=1) < 2] = np.nan
        covariance = np.zeros(())
        for fit in (before, after):
            slopes = self._delta_slopes(fit)
            slopes = self._steps(slopes) if by_threshold else _mean_steps(slopes, changes)
            covariance = covariance + slopes @ self._covariance(fit) @ slopes.T
        profile = self._threshold_list if by_threshold else self.difficulties
        changed = replace(after, state=replace(ItemParameters.of(after), deltas=changes))
        return Shifts(profile(changed), covariance)

    def predict(self, fit: Fit, data: ModelData, kind: str, at: Floats | None = None) -> Array:
        if not self.needs_response(kind):
            return super().predict(fit, data, kind, at)
        abilities, errors = _abilities(ItemParameters.of(fit).deltas, data.y)
        return abilities if kind == "ability" else errors

    def _threshold_list(self, fit: Fit) -> pd.Series:
        items, categories = cell_positions(self._first_cell)
        labels = [[self.items[item] for item in items], [f"C{c}" for c in categories]]
        index = pd.MultiIndex.from_arrays(labels, names=["item", "threshold"])
        return pd.Series(self._steps(ItemParameters.of(fit).deltas), index, name="threshold")

    def _difficulty_errors(self, fit: Fit) -> pd.Series:
        slopes = _mean_steps(self._delta_slopes(fit), ItemParameters.of(fit).deltas)
        return self._std_errors(fit, self.difficulties(fit), slopes)

    def _threshold_errors(self, fit: Fit) -> pd.Series:
        slopes = self._steps(self._delta_slopes(fit))
        return self._std_errors(fit, self._threshold_list(fit), slopes)

    def _steps(self, by_category: Floats) -> Floats:
        """Return each cell's value less that of the category below it."""
        items, categories = cell_positions(self._first_cell)
        return by_category[items, categories] - by_category[items, categories - 1]

    def _delta_slopes(self, fit: Fit) -> Floats:
        """Return the derivatives of the centred δ, as (n_items, n_categories, n_parameters)."""
        deltas, cells = ItemParameters.of(fit).deltas, cell_positions(self._first_cell)
        slopes = np.zeros((*deltas.shape, len(self._parameter_names)))
        slopes[cells] = self._design(*cells)[0]
        estimable = ~np.isnan(deltas).all(axis=1)
        centre = estimable @ _mean_steps(slopes, deltas) / max(estimable.sum(), 1)
        return slopes - np.outer(np.arange(deltas.shape[1]), centre)

    @property
    def _first_cell(self) -> Ints:
        return np.cumsum([0, *(len(levels) - 1 for levels in self.levels)], dtype=np.int64)

    def _likelihood(self, data: ModelData) -> Likelihood:
        first_cell = self._first_cell
        cells, totals, informative = read_items(data.y, first_cell)
        patterns, answered = _patterns(data.y)
        n_totals = first_cell[-1] + 1
        positions, keys = pd.factorize((patterns * n_totals + totals)[informative], sort=True)
        strata = np.full((len(data), 1), NO_STRATUM, dtype=np.int32)
        strata[informative, 0] = positions
        design, origin = self._design(*cell_positions(first_cell))
        return Likelihood(
            design=design,
            origin=origin,
            strata=Strata(first_cell, answered, *np.divmod(keys, n_totals)),
            rows=Rows(cells, strata, data.weights),
            pattern_length=np.count_nonzero(answered) / max(len(answered), 1),
        )

    def _describe(self, data: ModelData, estimates: Estimates, varies: Bools) -> Description:
        items, categories = cell_positions(self._first_cell)
        design = self._design(items, categories)[0]
        deltas = np.zeros(varies.shape)
        undetermined = design[:, ~estimates.determined].any(axis=1)
        deltas[items, categories] = np.where(undetermined, np.nan, design @ estimates.values)
        deltas[~self._possible(varies)] = np.nan
        estimable = np.count_nonzero(~np.isnan(deltas), axis=1) > 1
        deltas[~estimable] = np.nan
        if estimable.any():
            deltas -= _difficulties(deltas)[estimable].mean() * np.arange(varies.shape[1])
        return self._notes(data.y, deltas, estimable), {"deltas": deltas}

    def _notes(self, y: Floats, deltas: Floats, estimable: Bools) -> list[str]:
        if not estimable.any():
            return ["No item can be estimated here: the totals all but determine the answers."]
        lost_items: dict[str, list[str]] = {}
        for item in np.flatnonzero(~estimable).tolist():
            lost_items.setdefault(self._why_lost(item, y[:, item]), []).append(self.items[item])
        lost_categories = [
            f"{self.items[item]} = {self.levels[item][category]}"
            for item, category in np.argwhere(np.isnan(deltas) & estimable[:, np.newaxis])
            if category < len(self.levels[item])
        ]
        notes = [
            f"{listing(names)} cannot be estimated here: {reason}."
            for reason, names in lost_items.items()
        ]
        if lost_categories:
            notes.append(
                f"No threshold next to {listing(lost_categories)} can be estimated here: that "
                "answer is never given, or only where the total fixes it."
            )
        return notes

    def _why_lost(self, item: int, answers: Floats) -> str:
        given = np.unique(answers[~np.isnan(answers)])
        if len(given) == 1:
            return f"every answer is {self.levels[item][int(given[0])]!r}"
        return "the totals all but fix the answers" if len(given) else "nobody answered"


def _patterns(y: Floats) -> tuple[Ints, Bools]:
    """Number the different sets of items answered. Return each row's number, and the sets."""
    answered = ~np.isnan(y)
    numbers = np.zeros(len(y), dtype=np.int64)
    if answered.all():
        return numbers, np.ones((1, y.shape[1]), dtype=bool)
    packed = np.packbits(answered, axis=1)
    for start in range(0, packed.shape[1], 4):
        for byte in packed.T[start : start + 4]:
            numbers = numbers << 8 | byte
        numbers, distinct = pd.factorize(numbers)
    examples = np.empty(len(distinct), dtype=np.int64)
    examples[numbers] = np.arange(len(y))
    return numbers, answered[examples]


def _score_range(deltas: Floats) -> tuple[Ints, Ints]:
    """Return each item's lowest and highest category that has a chance."""
    possible = ~np.isnan(deltas)
    return possible.argmax(axis=1), deltas.shape[1] - 1 - possible[:, ::-1].argmax(axis=1)


def _difficulties(deltas: Floats) -> Floats:
    return _mean_steps(deltas[..., np.newaxis], deltas)[:, 0]


def _mean_steps(values: Floats, deltas: Floats) -> Floats:
    """Return the mean rise of `values`, as (n_items, n_categories, k), over each item's range."""
    (lowest, highest), items = _score_range(deltas), np.arange(len(deltas))
    return (values[items, highest] - values[items, lowest]) / (highest - lowest)[:, np.newaxis]


def _abilities(deltas: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Use the items that can be estimated. An answer past an item's range counts as its end."""
    estimable = ~np.isnan(deltas).all(axis=1)
    deltas = deltas[estimable]
    y = np.clip(y[:, estimable], *_score_range(deltas))
    rated = ~np.isnan(y).all(axis=1)
    abilities, errors = np.full((2, len(y)), np.nan)
    if rated.any():
        patterns, answered = _patterns(y[rated])
        totals = np.nansum(y[rated], axis=1).astype(np.int64)
        positions, keys = pd.factorize(patterns * deltas.size + totals)
        patterns, totals = np.divmod(keys, deltas.size)
        values, value_errors = weighted_abilities(deltas, answered[patterns], totals.astype(float))
        abilities[rated], errors[rated] = values[positions], value_errors[positions]
    return abilities, errors
