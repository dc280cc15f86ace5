"""Model-based forests: each row's own coefficients, or its own treatment effect."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fissure.api.forest_effects import ForestEffects, ScaleName
from fissure.data.table import as_frame, declared_types
from fissure.data.types import Label, Types, Variable
from fissure.errors import OptionError
from fissure.forest import records
from fissure.forest.estimates import Heterogeneity
from fissure.forest.fitting import grow_forest, permutation_importance
from fissure.forest.options import ForestOptions
from fissure.forest.tree import centred_call
from fissure.inference.weights import WeightType
from fissure.mob.grower import grow_tree
from fissure.mob.options import ModelTreeOptions
from fissure.mob.request import Request
from fissure.models.catalog import resolve_model
from fissure.runtime.arrays import Array, Floats
from fissure.runtime.files import FilePath
from fissure.runtime.options import (
    as_list,
    check_choice,
    check_column_names,
    check_number,
    listed_options,
)
from fissure.runtime.threads import thread_budget, thread_count
from fissure.tree.privacy import pickled_training
from fissure.views.formats import plain
from fissure.views.text import effects as text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.views.report.page import Page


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
    check_column_names(weights=weights, cluster=cluster, strata=strata)
    frame = as_frame(data)
    request = Request(
        formula=formula,
        model=resolve_model(model).stratified(strata),
        rules="calibrated",
        options=ModelTreeOptions(max_depth=1, min_effect=1),  # for the root's tests alone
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


class ModelForest(ForestEffects):
    """A forest. `model_forest` and `load` return one.

    Wherever `data` may be left out, the result is for the training rows, each from the trees that
    it was not in. An effect's `scale` is one of:

    - "link": the coefficient, with the odds, rate, time or hazard ratio beside it;
    - "difference": of the means or probabilities;
    - "survival", "restricted_mean": the difference in survival at the time `at`, or up to it.
    """

    @property
    def classes(self) -> tuple[Label, ...] | None:
        """The classes of a categorical response, in the order of `predict_proba`'s columns."""
        return self.record.model.class_labels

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

    def _scorer(self, kind: str | None, at: Any) -> tuple[list[str], list[Variable], Any]:
        """Return what `score_batches` reads, and the function that gives a batch's columns.

        By default they are the effects, or else the prediction, or else the coefficients.
        """
        offered = (*["effect"] * bool(self.record.centring), *self.prediction_kinds, "coefficients")
        check_choice("kind", kind := kind or offered[0], offered)
        predicted = kind if kind in self.prediction_kinds else ""

        def score(batch: pd.DataFrame) -> dict[str, Array]:
            if predicted:
                values = self.predict(batch, kind=kind, at=at)
                if values.ndim == 1:
                    return {"prediction": values}
                labels = self.classes if kind == "proba" else as_list(at) or None
                table = pd.DataFrame(values, columns=labels)
                table = table.add_prefix("probability_" if kind == "proba" else "prediction_")
            elif kind == "coefficients":
                table = self.coefficients(batch)
            elif "arm" in (table := self.effects(batch)):
                arms = table.set_index("arm").groupby(level=0, sort=False)
                return {f"{c}_{arm}": own[c].to_numpy() for arm, own in arms for c in own}
            return {name: table[name].to_numpy() for name in table.columns}

        return *self._inputs(predicted, needs_propensity=kind != "effect"), score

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

    def _leading_variables(self) -> list[str]:
        """Return the most important variables that have few enough levels to draw."""
        few = {each.variable.name for each in self.record.bins if len(each.variable.levels) <= 12}
        return [name for name in self._importance["variable"] if name in few][:4]
