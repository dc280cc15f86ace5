"""A grown model tree. Each method delegates to a lower layer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from fissure.api.trees.effects import effects_plot, effects_table, effects_verdict
from fissure.api.trees.fitted_model import FittedModel
from fissure.api.trees.tree import Tree
from fissure.assess.anchoring import bias_table
from fissure.assess.thresholds import threshold_table
from fissure.data.table import as_frame
from fissure.errors import DataError, OptionError
from fissure.forest.estimates import Heterogeneity
from fissure.mob import criteria
from fissure.mob.options import ModelTreeOptions, PruningRule
from fissure.mob.refit import rows_of
from fissure.runtime.arrays import Array, Ints
from fissure.runtime.options import (
    as_list,
    check_choice,
    check_number,
)
from fissure.tree import prediction
from fissure.tree.records import ModelTreeRecord, Unseen
from fissure.views.formats import DIGITS, in_order, paragraph, plain
from fissure.views.tables.shared import component_table, effect_table, global_table
from fissure.views.text.profiles import profile_table
from fissure.views.text.tree import interval_caveat, outlier_sentence

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fissure.views.report.page import Page

_NO_RANDOM_EFFECTS = (
    "This tree has no random effects. Grow it with random_effects, such as '1 | centre'."
)


class ModelTree(Tree):
    """A tree with a fitted model in every node. `model_tree` returns one."""

    record: ModelTreeRecord

    @property
    def outliers(self) -> Ints:
        """The rows that `robust=True` set aside, as increasing 0-based positions in the table."""
        if self._training is None and "outlier" in self.record.sample.dropped:
            raise OptionError("A saved tree holds no rows, so it cannot list its outliers.")
        found = None if self._training is None else self._training.outliers
        return np.arange(0) if found is None else found.copy()

    def log_likelihood(self, data: Any = None) -> float:
        """Return the log-likelihood of the training rows or, with no refitting, of other rows."""
        if data is None:
            shared = self.record.specification.shared
            return (shared and shared.log_likelihood) or criteria.log_likelihood(self.record)
        frame = as_frame(data)
        values = prediction.log_likelihoods(self.record, frame)
        if (incomplete := np.isnan(values)).any():
            raise DataError(
                f"Row {frame.index[incomplete.argmax()]} has no log-likelihood, and "
                f"{np.count_nonzero(incomplete):,} in all have none: each lacks a response, "
                "regressor or weight, or needs a coefficient that its leaf lacks. Leave them out."
            )
        return float(values.sum())

    @property
    def df(self) -> int:
        """The parameters estimated in the leaves, variances included, plus `split_df` a split."""
        if shared := self.record.specification.shared:
            n_splits = len(self.nodes) - len(self.leaves)
            return int(shared.n_parameters + self.record.options["split_df"] * n_splits)
        return criteria.degrees_of_freedom(self.record)

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return -2 * self.log_likelihood() + 2 * self._charged_df

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with the number of cases as the sample size."""
        return -2 * self.log_likelihood() + math.log(self.nodes[0].n) * self._charged_df

    @property
    def _charged_df(self) -> float:
        """With sampling weights, each parameter costs their design effect, as in pruning."""
        return self.df * self.record.options.get("design_effect", 1.0)

    @property
    def objective(self) -> float:
        """The sum of the leaves' objectives."""
        return sum(leaf.fit.objective for leaf in self.record.leaves)

    def prune(
        self, rule: Literal["aic", "bic"] | PruningRule = "bic", *, split_df: int | None = None
    ) -> ModelTree:
        """Return the tree without the splits that a rule rejects, from the leaves up.

        Args:
            rule: "aic", "bic", or a function `rule(objective, df, n)` that returns True to undo a
                split. `objective` and `df` are pairs: for the node, and for its children together.
                `n` holds the node's size and the number of rows in the tree.
            split_df: The degrees of freedom charged for a split. By default, the tree's own.
        """
        if self.record.specification.shared:
            raise OptionError(
                "The shared terms were fitted with these leaves. Pass prune= to model_tree instead."
            )
        if self.record.honest:
            raise OptionError(
                "Pruning would choose splits by the rows that gave this tree its honest estimates. "
                "Pass prune= to model_tree instead."
            )
        options = ModelTreeOptions.from_plain(self.record.options)
        split_df = options.split_df if split_df is None else split_df
        options = replace(options, prune=rule, split_df=split_df)
        return self._pruned(partial(criteria.pruned, options=options))

    def fitted_model(self, node_id: int) -> Any:
        """Return a node's model as a `FittedModel`.

        For a `Custom` model it is what the user's function returns for the node's rows, unless the
        tree was loaded and so has no rows.
        """
        fitter = self.record.model.foreign_fitter
        if fitter is not None and self._training is not None:
            data = rows_of(self.record, self.rows(node_id)).data
            return fitter(data, self.record.node(node_id).fit)
        return FittedModel.of(self.record, node_id)

    def predict(
        self,
        data: Any,
        *,
        kind: str | None = None,
        at: Any = None,
        unseen: Unseen | None = None,
        function: Callable[[Any, pd.DataFrame], Any] | None = None,
    ) -> Array:
        """Return a prediction for each row.

        Args:
            data: The rows. They need no response.
            kind: One of `prediction_kinds`; by default the first.
            at: The times of a survival curve, or the probabilities of quantiles.
            unseen: As in `apply`.
            function: Predict with `function(model, rows)` instead. It gets each leaf's
                `fitted_model` and its rows of `data`, and returns one value, or one for each row.
        """
        if function is None:
            return super().predict(data, kind=kind, at=at, unseen=unseen)
        if not callable(function) or kind is not None or at is not None:
            raise OptionError("Give function as function(model, rows), and without kind or at.")
        frame = as_frame(data)
        stops = self.apply(frame, unseen=unseen)
        order = np.argsort(stops, kind="stable")
        leaves, starts = np.unique(stops[order], return_index=True)
        parts = [
            _one_per_row(function(self.fitted_model(leaf), frame.iloc[rows]), len(rows))
            for leaf, rows in zip(leaves.tolist(), np.split(order, starts[1:]), strict=False)
        ]
        if len({part.shape[1:] for part in parts}) > 1:
            raise OptionError("function must return the same number of columns in every leaf.")
        return np.concatenate(parts)[np.argsort(order)] if parts else np.empty(0)

    def thresholds(self, *, level: float = 0.95) -> pd.DataFrame:
        """Return each numeric threshold with an interval, from the likelihood ratio of other cuts.

        The interval takes the variable, and the splits above it, as known.
        """
        check_number("level", level, 0, 1 - 1e-12)
        if self._training is None:
            raise OptionError("A saved tree holds no rows, so ask for thresholds() before saving.")
        return threshold_table(self.record, self._training.rows, level)

    @property
    def heterogeneity(self) -> Heterogeneity:
        """The test at the root, of whether the effect or the tested coefficients differ at all."""
        return Heterogeneity.of(self.record)

    def effects(self, *, level: float = 0.95) -> pd.DataFrame:
        """Return each leaf's adjusted effect on the link scale, with the model's ratio beside it.

        With several arms, a leaf has a line for each `arm` but the control. The intervals allow for
        the search, as those of `coefficients` do.
        """
        check_number("level", level, 0, 1)
        return effects_table(self.record, self.record.leaves, level)

    def global_coefficients(self, *, level: float = 0.95) -> pd.DataFrame:
        """Return a row for each coefficient of `global_terms`, with its interval given the leaves.

        A term that the leaves make redundant, as a split on that same column can, has NaN.
        """
        check_number("level", level, 0, 1)
        return global_table(self.record, level)

    def variance_components(self) -> pd.DataFrame:
        """Return the variance of each random coefficient and, for a linear model, of the errors.

        A column `correlation_TERM` holds a coefficient's correlation with that earlier term.
        """
        if (shared := self.record.specification.shared) is None:
            raise OptionError(_NO_RANDOM_EFFECTS)
        return component_table(shared)

    def random_effects(self, *, level: float = 0.95) -> pd.DataFrame:
        """Return how far each cluster is from its leaf, for each random coefficient.

        The estimates are conditional modes, and `std_error` their standard deviations given the
        data, with all other parameters taken as known.
        """
        check_number("level", level, 0, 1)
        if (shared := self.record.specification.shared) is None or not shared.random_terms:
            raise OptionError(_NO_RANDOM_EFFECTS)
        return effect_table(shared, level)

    def profiles(self, kind: str | None = None, nodes: Iterable[int] | None = None) -> pd.DataFrame:
        """Return a row for each object, item or response, and a column for each leaf.

        The rows are in the order of the columns of `predict` with the same `kind`.

        Args:
            kind: For paired comparisons "worth", "ranking", "preference", "tie" or
                "worth_std_error". For items "difficulty", "thresholds", "difficulty_std_error",
                "thresholds_std_error" or, on a rating scale, "steps". For the multivariate normal
                "mean", "sd" or "correlation". By default the first.
            nodes: The ids of the nodes to show in place of the leaves.
        """
        model = self.record.model
        if not model.profiles:
            raise OptionError(f"The {model.title} model has no profiles. Use coefficients().")
        kind = next(iter(model.profiles)) if kind is None else kind
        check_choice("kind", kind, model.profiles)
        return profile_table(model.profiles[kind], self._select(nodes, self.record.leaves))

    def item_bias(
        self,
        nodes: Sequence[int] | None = None,
        *,
        anchor: Sequence[str] | None = None,
        by_threshold: bool = False,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Return which items are harder on one side of each split, for people of equal ability.

        `difference` is the item's difficulty in `node` less that in `baseline`, in logits.
        `p_adjusted` allows for the search and, by Holm's method, for the number of items. `delta`
        is the Mantel-Haenszel difference on the ETS scale, and `ets_class` its class. An item
        `differs` if it is significant, outside the anchor, and it or a threshold is above class A.

        Args:
            nodes: Two ids, the baseline first, to compare in place of each split's children.
            anchor: Items known to be unbiased, which give both nodes one origin. By default they
                are the majority that is left once those that differ are dropped one by one.
            by_threshold: Give a row for each threshold of each item.
            level: Of the intervals. `differs` is a test at one minus this.
        """
        check_number("level", level, 0, 1)
        pair = None if nodes is None else self._select(nodes, ())
        anchor = None if anchor is None else list(map(str, as_list(anchor)))
        table = bias_table(self.record, pair, level=level, anchor=anchor, by_threshold=by_threshold)
        table.attrs["note"] = interval_caveat(self.record)
        return table

    def plot(self, kind: str = "tree", **options: Any) -> Figure:
        """Return a picture of the tree. The manual's gallery lists the kinds and their options."""
        if kind != "effects":
            return super().plot(kind, **options)
        from fissure.views.plots.kinds import draw_kind

        return draw_kind({kind: effects_plot}, kind, (self.record, self._training), options)

    def to_dict(self) -> dict[str, Any]:
        """Return the tree as strict JSON values, with a treatment's effects or sorted outliers."""
        values = super().to_dict()
        if "treatment" in self.record.options:
            values["effects"] = plain(self.effects())
            values["heterogeneity"] = plain(self.heterogeneity._asdict())
        if self._training and (labels := self._training.outlier_labels) is not None:
            values["outliers"] = in_order(labels)
        return values

    def to_text(self, *, digits: int = DIGITS) -> str:
        """Return the printed form, with numbers to `digits` significant digits."""
        sentences = effects_verdict(self.record)
        if self._training and (labels := self._training.outlier_labels) is not None:
            sentences.append(outlier_sentence(labels))
        return "\n".join([super().to_text(digits=digits), *map(paragraph, sentences)])

    def _page(self, **options: Any) -> Page:
        from fissure.views.report.page import Picture, Section

        page = super()._page(**options)
        if "treatment" not in self.record.options:
            return page
        section = Section("Effects", [Picture(self.plot("effects"))])
        finding = [*effects_verdict(self.record), *page.finding]
        return replace(page, finding=finding, sections=[section, *page.sections])


def _one_per_row(returned: Any, n_rows: int) -> Array:
    values = np.asarray(returned)
    if values.ndim == 0:
        return np.full(n_rows, values)
    if len(values) != n_rows:
        raise OptionError(
            f"function returned {len(values):,} values for {n_rows:,} rows. Return one value, or "
            "one for each row."
        )
    return values
