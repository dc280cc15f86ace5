"""Model trees: find the subgroups in which a model's coefficients differ."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import pandas as pd

from fissure.api.inputs import Input
from fissure.api.trees.model_result import ModelTree
from fissure.assess.growers import (
    TreeCall,
)
from fissure.data.table import declared_types
from fissure.data.types import Label, Types
from fissure.errors import OptionError
from fissure.inference.weights import WeightType
from fissure.mob.options import RULE_SETS, ModelTreeOptions, PruningRule
from fissure.mob.request import Request
from fissure.models.catalog import resolve_model
from fissure.runtime.options import (
    check_column_names,
    check_number,
    fields_among,
    listed_options,
    resolve_options,
)
from fissure.runtime.threads import thread_count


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
    call = TreeCall(
        request,
        treatment=treatment,
        propensity=propensity,
        honest=honest,
        robust=robust,
        binned=binned,
    )
    rows = Input(data, stream, read_options, n_threads)
    if binned or not isinstance(data, pd.DataFrame):
        from fissure.api.trees.large_data import grown_on_bins

        if found := grown_on_bins(call, types, rows):
            return ModelTree(*found, replace(call, binned=True)).with_target(target)
    frame = rows.frame()
    call = replace(call, request=replace(request, types=declared_types(frame, types)))
    return ModelTree(*call.grow(frame), call).with_target(target)
