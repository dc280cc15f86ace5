"""Model-based forests: each row's own coefficients, or its own treatment effect."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import pandas as pd

import fissure
from fissure.api.result import Result
from fissure.data.expression import quote
from fissure.data.table import as_frame, declared_types, require_columns
from fissure.data.types import Label, Types
from fissure.errors import OptionError
from fissure.forest import averages, records
from fissure.forest.effects import Scale, row_effects, treatment_of
from fissure.forest.estimates import Heterogeneity, arm_counts
from fissure.forest.fitting import grow_forest, permutation_importance
from fissure.forest.groups import subgroups
from fissure.forest.options import ForestOptions
from fissure.forest.records import ForestRecord, ForestTraining, Rows
from fissure.forest.tree import centred_call
from fissure.inference.weights import WeightType
from fissure.mob.grower import grow_tree
from fissure.mob.options import ModelTreeOptions
from fissure.mob.request import Request
from fissure.models.catalog import resolve_model
from fissure.runtime.arrays import Array, Floats
from fissure.runtime.files import FilePath
from fissure.runtime.options import as_list, check_choice, check_number, listed_options
from fissure.runtime.threads import thread_budget, thread_count
from fissure.tree.privacy import pickled_training
from fissure.views.formats import plain
from fissure.views.text import effects as text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.api.trees.firm_tree import FirmTree
    from fissure.views.report.page import Page

ScaleName: TypeAlias = Literal["link", "difference", "survival", "restricted_mean"]


@listed_options()
def model_forest(
    formula: str,
    data: Any,
    *,
    model: Any = "linear",
    treatment: str | None = None,
    propensity: float | str | None = None,
    types: Types | None = None,
    weights: str | None = None,
    weight_type: WeightType | None = None,
    offset: str | None = None,
    cluster: str | None = None,
    strata: str | None = None,
    seed: int = 0,
    n_threads: int | None = None,
    n_trees: int = 2000,
    min_child_size: int = 5,
    max_features: int | None = None,
) -> ModelForest:
    """Estimate how a model's coefficients, or one treatment's effect, vary from row to row.

    `ForestOptions` describes the last three options. The trees grow through joblib, and so on any
    backend that `joblib.parallel_config` names, with the same result.

    Args:
        formula: "response ~ regressors | variables that the coefficients may vary with".
        data: A table, or a file's path.
        model: As in `model_tree`.
        treatment: A regressor whose effect is wanted: two or more arms, of which the first level
            is the control, or a dose. The variables after the `|` are adjusted for, and any other
            regressor keeps one coefficient.
        propensity: The probability of treatment, or the mean dose, if it is known: a number or a
            column. Otherwise it is estimated.
        types: The type of any column that should not be inferred, by name.
        weights: A column of frequencies or of sampling weights.
        weight_type: Which of those it is. By default, a fraction means sampling weights.
        offset: A column or expression, such as "log(exposure)", added to the linear predictor.
        cluster: A column that labels groups of dependent rows, which are sampled whole.
        strata: For Cox regression, a column whose levels each have their own baseline hazard.
        seed: Decides the subsamples.
        n_threads: By default, every core. The forest does not depend on it.
    """
    options = ForestOptions(
        n_trees=n_trees, min_child_size=min_child_size, max_features=max_features
    )
    check_number("seed", seed, whole=True)
    for name, column in {"weights": weights, "cluster": cluster, "strata": strata}.items():
        if not isinstance(column, str | None):
            raise OptionError(f"{name} must name a column. Add the values to the table first.")
    frame = as_frame(data)
    request = Request(
        formula=formula,
        model=resolve_model(model).stratified(strata),
        rules="calibrated",
        options=ModelTreeOptions(max_depth=1),
        types=declared_types(frame, types),
        weights=weights,
        weights_are_counts=True,
        weight_type=weight_type,
        offset=offset,
        cluster=cluster,
        seed=int(seed),
        n_threads=thread_count(n_threads),
    )
    return ModelForest(*grow_forest(request, frame, options, treatment, propensity), n_threads)


def loaded_forest(record: ForestRecord, model: Any) -> ModelForest:
    """Return the forest of a model file, with the user's own model if it was grown with one."""
    from fissure.storage.forests import with_state_read
    from fissure.storage.node_models import AbsentModel

    if model is None:
        return ModelForest(record)
    if not isinstance(record.model, AbsentModel):
        raise OptionError("This file holds all that its forest needs. Leave model out.")
    filled = replace(record.specification, model=record.model.filled_by(resolve_model(model)))
    return ModelForest(with_state_read(replace(record, specification=filled)))


class ModelForest(Result):
    """A forest. `model_forest` and `load` return one.

    Wherever `data` may be left out, the result is for the training rows, each from the trees that
    it was not in. An effect's `scale` is one of:

    - "link": the coefficient, with the odds, rate, time or hazard ratio beside it;
    - "difference": of the means or probabilities;
    - "survival", "restricted_mean": the difference in survival at the time `at`, or up to it.
    """

    def __init__(
        self,
        record: ForestRecord,
        training: ForestTraining | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.record, self._training, self._n_threads = record, training, n_threads
        self._scores: dict[Scale, averages.Scores] = {}

    @property
    def classes(self) -> tuple[Label, ...] | None:
        """The classes of a categorical response, in the order of `predict_proba`'s columns."""
        return self.record.model.class_labels

    @property
    def prediction_kinds(self) -> tuple[str, ...]:
        """What `predict` offers, the default first."""
        return self.record.model.prediction_kinds

    def predict(self, data: Any = None, *, kind: str | None = None, at: Any = None) -> Array:
        """Return one of `prediction_kinds` for each row. `at` holds times or probabilities."""
        if not (kinds := self.prediction_kinds):
            raise OptionError("This forest's model cannot predict by itself. Use coefficients.")
        check_choice("kind", kind := kind or kinds[0], kinds)
        for point in as_list(at):
            check_number("at", point)
        rows, _ = self._rows(data, needs_propensity=True, kind=kind)
        points = None if at is None else np.array(as_list(at), np.float64)
        return records.predict(self.record, rows, kind, points)

    def predict_proba(self, data: Any = None) -> Floats:
        """Return each row's class probabilities, with columns as in `classes`."""
        return self.predict(data, kind="proba")

    def coefficients(self, data: Any = None) -> pd.DataFrame:
        """Return each row's coefficients, with a column for each."""
        rows, index = self._rows(data, needs_propensity=True, needs_treatment=False)
        values = records.coefficients(self.record, rows)
        return pd.DataFrame(values, index, list(self.record.fit.names))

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

    @cached_property
    def heterogeneity(self) -> Heterogeneity:
        """The test of whether the effect, or with no treatment any coefficient, varies at all."""
        if self.record.findings:
            found = self.record.findings["heterogeneity"]
            return Heterogeneity(np.nan if found["p"] is None else found["p"], found["variable"])
        training = self._trained("The test")
        request, frame = training.call.request, training.frame
        if self.record.centring is not None:
            treatment, rows = self.record.centring.treatment, training.of_rows
            means = treatment.means(rows.propensities)
            request, frame = centred_call(training.call, frame, treatment, means, rows.baseline)
        return Heterogeneity.of(grow_tree(request, frame)[0])

    def importance(self) -> pd.DataFrame:
        """Return the rise in out-of-bag loss when each variable is permuted, and its share of all.

        With a treatment it is the variable's importance for the effect, not for the baseline.
        """
        return self._importance.copy()

    def save(self, path: FilePath, *, baseline: bool = False) -> None:
        """Write the forest, without any training row. `baseline` is as in `Tree.save`."""
        from fissure.storage.forests import save_forest

        save_forest(replace(self.record, findings=self._findings()), path, baseline=baseline)

    def to_dict(self) -> dict[str, Any]:
        """Return what the forest found, without its trees, as strict JSON values."""
        record = self.record
        about = {"formula": record.formula, "model": record.model.title, "sample": record.sample}
        return plain(about | {"options": record.options} | self._findings())

    def plot(self, kind: str | None = None, **options: Any) -> Figure:
        """Return a picture: "rows" (the default), "groups", "along", "uplift" or "importance"."""
        from fissure.views.plots import effects as plots
        from fissure.views.plots.kinds import draw_kind

        record = self.record

        def rows(*, scale: ScaleName = "link", at: Any = None) -> Figure:
            if record.centring is None:
                return plots.plot_coefficients(record.formula, self.coefficients())
            return plots.plot_rows(self._subject(scale, at), self.effects(scale=scale, at=at))

        def groups(*, by: Any = None, scale: ScaleName = "link", at: Any = None) -> Figure:
            names = as_list(by) or self._leading_variables()
            lines = [line for name in [*names, None] for line in self._lines(name, scale, at)]
            return plots.journal_plot(self._subject(scale, at), lines, self._arms)

        def along(*, variable: Any = None, scale: ScaleName = "link", at: Any = None) -> Figure:
            name = variable or self._leading_variables()[0]
            table = self.effect_along(name, scale=scale, at=at)
            return plots.plot_along(self._subject(scale, at), table)

        def uplift(
            *, scale: Any = None, at: Any = None, arm: Any = None, larger_is_better: bool = True
        ) -> Figure:
            table = self.uplift(scale=scale, at=at, arm=arm, larger_is_better=larger_is_better)
            return plots.plot_uplift(record.formula, table)

        def importance() -> Figure:
            return plots.plot_importance(record.formula, self._importance)

        kinds: Any = {each.__name__: each for each in (rows, groups, along, uplift, importance)}
        return draw_kind(kinds, kind or ("rows" if self._training else "importance"), (), options)

    def __getstate__(self) -> dict[str, Any]:
        centring = self.record.centring
        propensity = centring and centring.treatment.propensity
        training = self._training and pickled_training(self._training, propensity)
        return vars(self) | {"_training": training}

    def __str__(self) -> str:
        return text.forest_text(self.record, self._findings())

    def _page(self, **options: Any) -> Page:
        from fissure.views.report.forest import forest_page

        kinds = ["importance", *["rows"] * bool(self._training)]
        if self._training and self.record.centring:
            kinds = ["groups", "rows", "along", "importance"]
        figures = {kind: self.plot(kind) for kind in kinds}
        return forest_page(self.record, self._findings(), figures)

    @cached_property
    def _importance(self) -> pd.DataFrame:
        if self.record.findings:
            return text.table_of(self.record.findings["importance"])
        with thread_budget(thread_count(self._n_threads)):
            rises = permutation_importance(self.record, self._trained("Importance"))
        shares = rises.clip(min=0) / (rises.clip(min=0).sum() or 1.0)
        names = [each.variable.name for each in self.record.bins]
        table = pd.DataFrame({"variable": names, "importance": shares, "rise_in_loss": rises})
        return table.sort_values("rise_in_loss", ascending=False, kind="stable", ignore_index=True)

    def _findings(self) -> dict[str, Any]:
        if self.record.findings:
            return dict(self.record.findings)
        by_row = self.coefficients()
        found: dict[str, Any] = {"heterogeneity": self.heterogeneity._asdict()}
        if self.record.centring is not None:
            found["average_effect"] = self.average_effect().to_dict("records")
            by_row = by_row[self.record.treatment_names]
        spread = by_row.quantile([0.1, 0.5, 0.9]).set_axis(["10%", "median", "90%"]).T
        found["coefficients"] = spread.rename_axis("term").reset_index().to_dict("records")
        return plain(found | {"importance": self._importance.to_dict("records")})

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
        frame, centring = as_frame(data), self.record.centring
        if centring is not None and needs_propensity:
            require_columns(
                frame.columns, [p for p in [centring.treatment.propensity] if p == str(p)]
            )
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
            scale, at = (
                "restricted_mean",
                at or min(float(f"{np.quantile(times, 0.75):.2g}"), times.max()),
            )
        return Scale.of(
            self.record.model, "difference" if scale in (None, "link") else str(scale), at
        )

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

    def _leading_variables(self) -> list[str]:
        """Return the most important variables that have few enough levels to draw."""
        few = {each.variable.name for each in self.record.bins if len(each.variable.levels) <= 12}
        return [name for name in self._importance["variable"] if name in few][:4]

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
