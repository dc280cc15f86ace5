"""Model trees: find the subgroups in which a model's coefficients differ."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from fissure.api.trees.effects import EffectMethods
from fissure.api.trees.fitted_model import FittedModel
from fissure.api.trees.profiles import ProfileMethods
from fissure.api.trees.shared import SharedMethods
from fissure.api.trees.thresholds import ThresholdMethods
from fissure.assess.growers import GrowerFactory, honest_growers, honest_tree, pruned_growers
from fissure.data.table import as_frame, declared_types
from fissure.data.types import Label, Types
from fissure.errors import DataError, OptionError
from fissure.inference.weights import WeightType
from fissure.mob import criteria
from fissure.mob.grower import ModelTreeGrower, grow_tree
from fissure.mob.options import RULE_SETS, ModelTreeOptions, PruningRule
from fissure.mob.refit import rows_of
from fissure.mob.request import Request
from fissure.models.catalog import resolve_model
from fissure.runtime.arrays import Array, Ints
from fissure.runtime.options import (
    check_choice,
    check_column_names,
    check_number,
    fields_among,
    listed_options,
    resolve_options,
)
from fissure.runtime.threads import thread_count
from fissure.tree import prediction
from fissure.tree.records import Training, Unseen
from fissure.tree.variances import with_variances
from fissure.views.formats import DIGITS, in_order, paragraph
from fissure.views.text.tree import outlier_sentence


@listed_options()
def model_tree(
    formula: str,
    data: Any,
    *,
    model: Any = "linear",
    rules: str = "calibrated",
    types: Types | None = None,
    weights: str | None = None,
    weight_type: WeightType | None = None,
    precision_weights: str | None = None,
    offset: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    treatment: str | None = None,
    propensity: float | str | None = None,
    global_terms: str | None = None,
    random_effects: str | None = None,
    target: Label | None = None,
    honest: bool = False,
    robust: bool = False,
    binned: bool = False,
    stream: bool | None = None,
    read_options: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_threads: int | None = None,
    alpha: float | None = None,
    alpha_by_share: bool | None = None,
    adjust_for_predictors: bool | None = None,
    min_child_size: int | None = None,
    min_child_share: float | None = None,
    min_child_floor: int | None = None,
    max_depth: int | None = None,
    max_leaves: int | None = None,
    min_effect: float | None = None,
    max_features: int | None = None,
    trim: float | None = None,
    test_coefficients: Sequence[str] | None = None,
    prune: Literal["aic", "bic"] | PruningRule | None = None,
    split_df: int | None = None,
    multiway: bool | None = None,
    threshold: Literal["round", "left", "center"] | None = None,
    max_children: int | None = None,
    numeric_test: Literal["sup_lm", "cramer_von_mises", "mosum", "all"] | None = None,
    ordinal_test: Literal["chisq", "max", "l2"] | None = None,
    covariance: Literal["opg", "info"] | None = None,
    max_enumerated_levels: int | None = None,
    ties: Literal["boundaries", "rows"] | None = None,
    calibrate: bool | None = None,
    runner_up: bool | None = None,
    separation: Literal["stop", "ignore"] | None = None,
    missing: Literal["keep", "drop"] | None = None,
    efficient_scores: bool | None = None,
    expand_weights: bool | None = None,
    std_errors: Literal["sandwich", "model"] | None = None,
) -> ModelTree:
    """Fit a model, split the rows where its coefficients change, and repeat in each part.

    `ModelTreeOptions` describes the options from `alpha` on. Each overrides the rule set, unless it
    is None.

    Args:
        formula: "response ~ regressors | variables to split on". With no `|`, the model has only
            an intercept. A middle part models a beta regression's precision, or the zeros of a
            zero-inflated or hurdle model.
        data: A table, a Dask DataFrame, or the path of a file or folder.
        model: A model's name, such as "logistic" or "weibull", an object from `fissure.models`,
            or a function that fits one (see `fissure.models.Custom`).
        rules: "calibrated", or "partykit" for the defaults of that R package.
        types: The type of any column that should not be inferred, by name.
        weights: A column of frequencies or of sampling weights.
        weight_type: "frequency" if a row counts as that many cases, or "sampling" for survey,
            inverse-probability and boosting weights. By default, a fraction means the latter.
        precision_weights: A column of inverse variances: a row counts as one case.
        offset: A column or expression, such as "log(exposure)", added to the linear predictor.
        strata: For Cox regression, a column whose levels each have their own baseline hazard.
        cluster: A column that labels groups of dependent rows. Tests and standard errors allow
            for them.
        treatment: A regressor whose effect alone decides the splits: two or more arms, of which
            the first level is the control, or a dose. The variables after the `|` are adjusted for.
        propensity: The probability of treatment, or the mean dose, if it is known: a number or a
            column. Otherwise it is estimated.
        target: The class that text, plots, gains and exports count. By default it is the one that
            plainly means yes, and otherwise the rarest.
        global_terms: Regressors with one coefficient for the whole tree, as "age + C(centre)".
        random_effects: Coefficients that vary by cluster, in lme4's notation: "1 | centre",
            "1 + time | subject" or "1 | school/class". For linear, logistic and Poisson models.
        honest: Choose the splits on a random half of the cases and estimate on the other half, so
            that the leaves' intervals hold after the search. Clusters stay whole.
        robust: For a linear model or GLM, set aside the outliers within each leaf, so that they
            neither hide a subgroup nor make one. `outliers` lists them.
        binned: For a linear model or GLM, cut numbers only between about 200 bins, and grow from
            sums over them. A stream and a Dask DataFrame always do, and give the same tree.
        stream: Whether to read a path in batches, with memory that does not depend on its rows.
            By default, files above 1 GB are, unless the model or an option needs the rows.
        read_options: For a path, the options of `fissure.read`, such as {"delimiter": ";"}.
        seed: Decides the resampling, the honest halves, and what `max_features` draws.
        n_threads: By default, every core. The tree does not depend on it.
    """
    options = fields_among(ModelTreeOptions, locals())
    resolved = resolve_options(ModelTreeOptions, RULE_SETS, rules, options)
    check_number("seed", seed, whole=True)
    if weights is not None and precision_weights is not None:
        raise OptionError("Both weights and precision_weights are given. Use one kind.")
    check_column_names(weights=weights, precision_weights=precision_weights, cluster=cluster)
    request = Request(
        formula=formula,
        model=resolve_model(model, rules).stratified(strata),
        rules=rules,
        options=resolved,
        types={},
        weights=weights if precision_weights is None else precision_weights,
        weights_are_counts=precision_weights is None,
        weight_type=weight_type or ("frequency" if rules == "partykit" else None),
        offset=offset,
        cluster=cluster,
        global_terms=global_terms,
        random_effects=random_effects,
        seed=int(seed),
        n_threads=thread_count(n_threads),
    )
    check_choice("honest", honest, (True, False))
    check_choice("robust", robust, (True, False))
    if honest and robust:
        raise OptionError(
            "honest and robust are both set, but intervals do not hold once rows are set aside for "
            "their residuals. Use robust=True to find the outliers, correct or remove them, and "
            "then use honest=True."
        )
    if (binned, stream, read_options) != (False, None, None) or not isinstance(data, pd.DataFrame):
        from fissure.api.trees.large_data import binned_tree_or_table, no_grower

        others: dict[str, Any] = {"honest": honest, "robust": robust, "treatment": treatment}
        others["propensity"] = propensity
        data = binned_tree_or_table(
            request, data, types, others, binned=binned, stream=stream, read_options=read_options
        )
        if isinstance(data, tuple):
            return ModelTree(data[0], data[1], no_grower).with_target(target)
    frame = as_frame(data)
    request = replace(request, types=declared_types(frame, types))
    factory = growers(request, robust=robust)
    if has_treatment := treatment is not None or propensity is not None:
        if robust:
            raise OptionError("robust=True takes no treatment. Leave one out.")
        from fissure.forest.tree import TreatmentGrower

        inner = partial(growers, robust=False)
        factory = partial(TreatmentGrower, request, treatment, propensity, inner)
    if honest:
        record, training = honest_tree(factory(frame), frame, request.weights, request.seed)
        factory = honest_growers(factory, request.seed)
    elif has_treatment or global_terms is not None or random_effects is not None:
        grower = factory(frame)
        record, training = grower.grow(), Training(frame, grower.table.used)
    elif robust:
        from fissure.diagnosis.robust import robust_tree

        record, training = robust_tree(request, frame)
    else:
        return ModelTree(*grow_tree(request, frame, variances=True), factory).with_target(target)
    return ModelTree(with_variances(record, training.rows), training, factory).with_target(target)


class ModelTree(EffectMethods, SharedMethods, ProfileMethods, ThresholdMethods):
    """A tree with a fitted model in every node. `model_tree` returns one."""

    @property
    def outliers(self) -> Ints:
        """The rows that `robust=True` set aside, as increasing 0-based positions in the table."""
        if self._training is None and "outlier" in self.record.sample.dropped:
            raise OptionError("A saved tree holds no rows, so it cannot list its outliers.")
        found = None if self._training is None else self._training.outliers
        return np.arange(0) if found is None else found.copy()

    def to_dict(self) -> dict[str, Any]:
        """Return the tree as strict JSON values. A robust one's `outliers` are sorted labels."""
        labels = self._outlier_labels()
        return super().to_dict() | ({} if labels is None else {"outliers": in_order(labels)})

    def to_text(self, *, digits: int = DIGITS) -> str:
        """Return the printed form, with numbers to `digits` significant digits."""
        labels, text = self._outlier_labels(), super().to_text(digits=digits)
        return text if labels is None else f"{text}\n{paragraph(outlier_sentence(labels))}"

    def _outlier_labels(self) -> pd.Index | None:
        return self._training and self._training.outlier_labels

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
        prune = partial(criteria.pruned, options=replace(options, prune=rule, split_df=split_df))
        regrow = self._regrow and pruned_growers(self._regrow, prune)
        return ModelTree(prune(self.record), self._training, regrow)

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


def growers(request: Request, *, robust: bool) -> GrowerFactory:
    """Return what makes a call's grower for any table."""
    if request.global_terms is not None or request.random_effects is not None:
        if robust:
            raise OptionError("robust=True takes no global_terms or random_effects. Leave one out.")
        if request.options.max_children > 2 or request.options.numeric_test != "sup_lm":
            raise OptionError(
                "max_children and numeric_test take no global_terms or random_effects. Leave "
                "one kind out."
            )
        from fissure.mixed.grower import MixedGrower

        return partial(MixedGrower, request)
    if not robust:
        return partial(ModelTreeGrower, request)
    from fissure.diagnosis.robust import RobustGrower

    return partial(RobustGrower, request)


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
