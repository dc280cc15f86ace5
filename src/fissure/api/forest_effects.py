"""A forest's treatment effects: by row, on average, and in summary."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import pandas as pd

import fissure
from fissure.api.result import Result
from fissure.data.expression import quote
from fissure.data.table import as_frame, require_columns
from fissure.data.types import Label, Variable
from fissure.errors import OptionError
from fissure.forest import averages, records
from fissure.forest.effects import Scale, row_effects, treatment_of
from fissure.forest.estimates import arm_counts
from fissure.forest.groups import subgroups
from fissure.forest.records import ForestRecord, ForestTraining, Rows
from fissure.models.inputs import input_variables
from fissure.runtime.arrays import Array
from fissure.runtime.options import check_choice, check_number
from fissure.runtime.threads import thread_budget, thread_count
from fissure.views.text import effects as text

if TYPE_CHECKING:
    from fissure.api.trees.firm_tree import FirmTree

ScaleName: TypeAlias = Literal["link", "difference", "survival", "restricted_mean"]


class ForestEffects(Result):
    """The methods of `ModelForest` that concern a treatment."""

    def __init__(
        self,
        record: ForestRecord,
        training: ForestTraining | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.record, self._training, self._n_threads = record, training, n_threads
        self._scores: dict[Scale, averages.Scores] = {}

    @property
    def prediction_kinds(self) -> tuple[str, ...]:
        """What `predict` offers, the default first."""
        return self.record.model.prediction_kinds

    def effects(
        self, data: Any = None, *, scale: ScaleName = "link", at: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Return each row's treatment effect with its interval, or NaN where there is no overlap.

        With several arms, the rows come once for each `arm` but the control.
        """
        treatment_of(self.record)
        check_number("level", level, 0, 1)
        chosen = Scale.of(self.record.model, scale, at)
        rows, index = self._rows(
            data, needs_propensity=scale != "link", needs_treatment=False, errors=True
        )
        return row_effects(self.record, rows, index, chosen, level)

    def average_effect(
        self,
        by: str | None = None,
        *,
        scale: ScaleName = "link",
        at: Any = None,
        level: float = 0.95,
        n_ranges: int = 4,
    ) -> pd.DataFrame:
        """Return the doubly robust average effect in the training rows that have overlap.

        An odds or rate ratio compares the arms' mean outcomes. A hazard or time ratio, and a dose's
        ratio, is the coefficient of one adjusted fit.

        Args:
            by: Any column of the training table. Each level gets a line, and `p_interaction` tests
                whether they differ. A number with over ten values is cut into `n_ranges` ranges.
            scale: As for `effects`.
            at: The time, for the scales that need one.
            level: Of the intervals.
            n_ranges: See `by`.
        """
        treatment_of(self.record)
        check_number("level", level, 0, 1)
        chosen = Scale.of(self.record.model, scale, at)
        if self.record.findings and (by, scale, level) == (None, "link", 0.95):
            return text.table_of(self.record.findings["average_effect"])
        training, scores = self._trained("An average effect"), None
        if scale != "link" or averages.has_mean_scores(self.record):
            scores = self._doubly_robust(Scale("difference") if scale == "link" else chosen)
        groups, labels = self._groups(by, n_ranges)
        table = averages.average_effects(self.record, training, scores, groups, chosen, level)
        if by is not None:
            column = pd.Series(labels, dtype=object).repeat(len(table) // len(labels))
            name = by if by not in table.columns else f"{by}_group"
            table.insert(0, name, column.infer_objects().to_numpy())
        return table

    def effect_along(
        self, variable: str, *, scale: ScaleName = "link", at: Any = None, n_ranges: int = 8
    ) -> pd.DataFrame:
        """Return `average_effect` along a variable, beside the mean of the `forest`'s estimates."""
        table = self.average_effect(variable, scale=scale, at=at, n_ranges=n_ranges)
        training, effects = self._trained("This"), self.effects(scale=scale, at=at)["estimate"]
        weights, source = training.cases.data.weights, training.cases.source
        groups, means = self._groups(variable, n_ranges)[0], []
        for values in effects.to_numpy().reshape(-1, len(training.call.data))[:, source]:
            totals = np.bincount(groups, weights * np.isfinite(values))
            means.append(np.bincount(groups, weights * np.nan_to_num(values)) / totals.clip(1e-300))
        return table.assign(forest=np.where(table["n"] > 0, np.ravel(means, "F"), np.nan))

    def uplift(
        self,
        *,
        scale: ScaleName | None = None,
        at: Any = None,
        arm: Label | None = None,
        larger_is_better: bool = True,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Return the mean `gain` from treating each `share` of the rows, the most promising first.

        `attrs["area"]` has the area between that curve and `at_random`, with its interval. The
        scale is a difference: by default of the means, or of restricted mean survival.
        """
        check_number("level", level, 0, 1)
        chosen, place = self._difference(scale, at), self._place(arm)
        scores, sign = self._doubly_robust(chosen), 1 if larger_is_better else -1
        scores = scores._replace(by_arm=sign * scores.by_arm, predicted=sign * scores.predicted)
        table = averages.uplift_curve(scores, self._trained("This").cases.dependence, place, level)
        table.attrs["scale"] = text.scale_title(self.record.model, *chosen)
        return table

    def summary_tree(
        self,
        *,
        scale: ScaleName | None = None,
        at: Any = None,
        arm: Label | None = None,
        **options: Any,
    ) -> FirmTree:
        """Return a small FIRM tree of the doubly robust scores, whose leaves' means are effects.

        The scale is as for `uplift`, and `options` go to `firm_tree`.
        """
        scores = self._doubly_robust(self._difference(scale, at))
        training, names = self._trained("This"), [each.variable.name for each in self.record.bins]
        request, effect, weight = training.call.request, "effect", "weight"
        frame = training.frame.loc[training.call.table.used].iloc[training.cases.source]
        while {effect, weight} & set(frame.columns):
            effect, weight = f"{effect}_", f"{weight}_"
        gains = scores.by_arm[:, self._place(arm)] - scores.by_arm[:, 0]
        frame = frame.assign(**{effect: gains, weight: scores.weights})[scores.weights > 0]
        given: dict[str, Any] = {"max_depth": 2, "types": request.types, "seed": request.seed}
        if (frame[weight] != 1).any():
            is_counted = training.cases.data.weights_are_counts
            given |= {"weights": weight, "weight_type": "frequency" if is_counted else "sampling"}
        if request.cluster is not None:
            given["cluster"] = request.cluster
        formula = f"{effect} ~ {' + '.join(map(quote, names))}"
        return fissure.firm_tree(formula, frame, n_threads=self._n_threads, **given | options)

    def _trained(self, subject: str) -> ForestTraining:
        if self._training is None:
            raise OptionError(
                f"{subject} needs the training rows, which a saved forest does not hold. Grow the "
                "forest again."
            )
        return self._training

    def _rows(
        self,
        data: Any,
        *,
        needs_propensity: bool,
        needs_treatment: bool = True,
        errors: bool = False,
        kind: str = "",
    ) -> tuple[Rows, pd.Index]:
        if data is None:
            training = self._trained("A result without data")
            return training.of_rows, training.frame.index[training.call.table.used]
        if isinstance(data, str | os.PathLike):
            from fissure.data.reading import read

            columns, variables = self._inputs(kind, needs_propensity=needs_propensity)
            data = read(data, columns=columns, variables=variables)
        frame, centring = as_frame(data), self.record.centring
        if centring and needs_propensity and isinstance(centring.treatment.propensity, str):
            require_columns(frame.columns, [centring.treatment.propensity])
        response = bool(kind) and self.record.model.needs_response(kind)
        with thread_budget(thread_count(self._n_threads)):
            if centring is None and not needs_treatment:
                theta = self.record.surface.at(self.record.bins, self.record.codes(frame))
                return Rows(None, theta), frame.index  # type: ignore[arg-type]
            if centring is not None and not needs_treatment:
                treatment = centring.treatment
                frame = frame.assign(**{treatment.name: (treatment.arms or [1.0])[0]})
            rows = records.new_rows(
                self.record, frame, errors=errors, response=response, baseline=needs_propensity
            )
        return rows, frame.index

    def _inputs(self, kind: str, *, needs_propensity: bool) -> tuple[list[str], list[Variable]]:
        """Return the columns that a kind of prediction reads, or else effects, and how."""
        spec, centring = self.record.specification, self.record.centring
        variables = [each.variable for each in self.record.bins]
        if kind or centring:
            unread = None if kind or not centring else centring.treatment.name
            variables += [each for each in input_variables(spec) if each.name != unread]
        columns = [variable.name for variable in variables]
        if centring and needs_propensity and isinstance(centring.treatment.propensity, str):
            columns.append(centring.treatment.propensity)
        if kind and spec.model.needs_response(kind):
            columns += spec.response.columns
        return columns, variables

    def _doubly_robust(self, scale: Scale) -> averages.Scores:
        if scale not in self._scores:
            with thread_budget(thread_count(self._n_threads)):
                training = self._trained("An average effect")
                self._scores[scale] = averages.doubly_robust(self.record, training, scale)
        return self._scores[scale]

    def _difference(self, scale: str | None, at: Any) -> Scale:
        """Return a scale of differences. Survival is by default up to 3/4 of the times."""
        treatment_of(self.record)
        if scale in (None, "link") and "survival" in self.prediction_kinds:
            times = self._trained("This").call.data.y[:, 0]
            scale = "restricted_mean"
            at = at or min(float(f"{np.quantile(times, 0.75):.2g}"), times.max())
        elif scale is None or scale == "link":
            scale = "difference"
        return Scale.of(self.record.model, scale, at)

    @property
    def _arms(self) -> Sequence[Label]:
        return treatment_of(self.record).arms

    def _place(self, arm: Label | None) -> int:
        if arm is None and len(self._arms) <= 2:
            return 1
        check_choice("arm", arm, self._arms[1:])
        return self._arms.index(arm)

    def _groups(self, by: str | None, n_ranges: int = 4) -> tuple[Array, list[Any]]:
        training = self._trained("An average effect")
        if by is None:
            return np.zeros(len(training.cases.source), np.intp), [None]
        if not isinstance(by, str):
            raise OptionError("by must name one column of the training table.")
        check_number("n_ranges", n_ranges, 2, 100, whole=True)
        require_columns(training.frame.columns, [by])
        series = training.frame.loc[training.call.table.used, by].iloc[training.cases.source]
        return subgroups(series, training.call.request.types.get(by), n_ranges)

    def _subject(self, scale: str, at: Any) -> text.Subject:
        record = self.record
        return text.Subject.of(record.formula, record.model, treatment_of(record).name, scale, at)

    def _lines(self, by: str | None, scale: ScaleName, at: Any) -> list[text.Line]:
        table, (groups, labels) = self.average_effect(by, scale=scale, at=at), self._groups(by)
        treatment, data = treatment_of(self.record), self._trained("This").cases.data
        parts = (data.take(groups == group) for group in range(len(labels)))
        counts = [
            arm_counts(self.record.model, part, treatment.arm_of(part.X), len(self._arms) or 1)
            for part in parts
        ]
        names = ["All rows"] if by is None else list(map(text.group_label, labels))
        return text.lines_of(table, by, names, counts)
