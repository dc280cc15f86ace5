"""Average effects from doubly robust scores (Robins, Rotnitzky and Zhao, 1994), and their uses.

An arm's score is its predicted outcome plus, in the rows that got it, the residual over the
propensity. Its mean is right if either the outcome's model or the propensity is.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fissure import models
from fissure.errors import FitError, OptionError
from fissure.forest.cases import linear_problem
from fissure.forest.centring import regress
from fissure.forest.effects import Scale, outcomes, treatment_of
from fissure.forest.estimates import estimate_table, with_model_ratios
from fissure.forest.records import ForestRecord, ForestTraining, Rows, link_effects, predict
from fissure.forest.surface import fit_nuisance
from fissure.forest.trees import Setting
from fissure.inference.dependence import Dependence
from fissure.inference.sandwich import fit_influences, mean_influences, variance_of
from fissure.models.base import ResponseColumns
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.blas import one_blas_thread

_LEAST_CHANCE = 0.02  # of an arm's share, or of being followed up; it bounds the inverse weights
_N_INTERVALS, _BLOCK = 50, 10_000  # of time, by events and again by length; rows at once
_N_SHARES = 100  # on the uplift curve


class Scores(NamedTuple):
    """Each case's doubly robust outcome in each arm, and its weight, which is 0 without overlap."""

    by_arm: Floats
    predicted: Floats  # the forest's own outcomes, out of bag
    weights: Floats


@one_blas_thread()
def doubly_robust(record: ForestRecord, training: ForestTraining, scale: Scale) -> Scores:
    """Return the scores of a mean, or of survival. A dose has 0 and its slope as two arms."""
    assert record.centring is not None
    treatment, rows = treatment_of(record), training.of_cases
    data, setting = rows.data, _setting(record, training)
    predicted = outcomes(record, rows, link_effects(record, rows), scale)
    weights = data.weights * record.centring.overlaps(rows.propensities)
    if scale.at is not None:
        residuals = _survival_residuals(record, training, scale, setting)
    else:
        residuals = data.y[:, 0] - predict(record, rows, "mean")
        if record.specification.response.form == "cbind":
            weights = weights * data.y[:, 1]  # trials
    if not treatment.arms:
        centred, ones = training.Z[:, 1], np.ones((len(data), 1))
        variance = np.exp(regress(models.GLM("quasipoisson"), centred**2, ones, data, setting)[2])
        slope = predicted[:, 1] - predicted[:, 0] + centred * residuals / variance
        return Scores(np.column_stack([0 * slope, slope]), predicted, weights)
    given = np.eye(len(treatment.arms))[treatment.arm_of(data.X)]
    inverse = given / np.maximum(rows.propensities, _LEAST_CHANCE * given.mean(axis=0))
    inverse /= weights @ inverse / weights.sum()
    return Scores(predicted + inverse * residuals[:, np.newaxis], predicted, weights)


def has_mean_scores(record: ForestRecord) -> bool:
    """Whether an average on the link scale is a contrast of the arms' mean outcomes."""
    model = record.model
    if "survival" in model.prediction_kinds or "mean" not in model.prediction_kinds:
        return False
    return model.is_least_squares or bool(model.ratio_name and treatment_of(record).arms)


def average_effects(
    record: ForestRecord,
    training: ForestTraining,
    scores: Scores | None,
    groups: Ints,
    scale: Scale,
    level: float,
) -> pd.DataFrame:
    """Return a line for each group of cases and each arm, and the p-value of their difference.

    Without `scores`, the centred model is fitted in each group, which gives an adjusted ratio.
    """
    assert record.centring is not None
    treatment, cases, k = treatment_of(record), training.cases, len(record.treatment_names)
    overlaps = record.centring.overlaps(training.of_cases.propensities)
    units = np.arange(len(groups)) if (c := cases.dependence.clusters) is None else c
    n_groups = int(groups.max()) + 1
    values, errors, df = np.full((3, n_groups, k), np.nan)
    covariance = np.zeros((n_groups * k, n_groups * k))
    shared = np.zeros((0 if c is None else units.max() + 1, n_groups, k))
    for group in range(n_groups):
        rows = np.flatnonzero((groups == group) & overlaps)
        arms = treatment.arm_of(cases.data.X[rows])
        if np.bincount(arms, minlength=len(treatment.arms) or 1).min() < 2:
            continue
        dependence = cases.dependence.take(rows)
        if scores is None:
            values[group], influences = _fitted_effect(record, training, rows, dependence)
        else:
            values[group], influences = _contrast(record, scores, rows, dependence, scale)
        variance, own = variance_of(influences, dependence), slice(group * k, (group + 1) * k)
        errors[group], df[group] = np.sqrt(variance.covariance.diagonal()), variance.df
        covariance[own, own] = variance.covariance
        if c is not None:
            shared[np.unique(units[rows]), group] = influences
    if c is not None:  # a cluster may lie in several groups
        covariance = (flat := shared.reshape(len(shared), -1)).T @ flat
    table = estimate_table(values.ravel(), errors.ravel(), df.ravel(), level)
    if scale.name == "link":
        table = with_model_ratios(table, record.model, record.fit)
    sizes = cases.data.weights if cases.data.weights_are_counts else 1.0
    table.insert(0, "n", np.bincount(groups, overlaps * sizes).repeat(k))
    if k > 1:
        table.insert(0, "arm", treatment.arms[1:] * n_groups)
    if n_groups > 1:
        table["p_interaction"] = _p_of_differences(values + 0 * errors, covariance, df)
    return table


def uplift_curve(scores: Scores, dependence: Dependence, arm: int, level: float) -> pd.DataFrame:
    """Return the mean gain over all cases from treating the share that is predicted to gain most.

    `attrs["area"]` is the area between it and random targeting (Qini's coefficient), which is the
    mean of (½ − a case's share from the top) times its score (Yadlowsky and others, 2025). Each
    case also helps to rank the others. Where the effect is flat that makes the area a degenerate
    U-statistic, with twice the variance of a plain mean, so the variance is doubled.
    """
    weights = scores.weights / scores.weights.sum()
    gains = scores.by_arm[:, arm] - scores.by_arm[:, 0]
    order = np.argsort(scores.predicted[:, 0] - scores.predicted[:, arm], kind="stable")
    reached, above = weights[order].cumsum(), np.empty(len(order))
    above[order] = reached - weights[order] / 2
    shares = np.linspace(0, 1, _N_SHARES + 1)
    curve = np.interp(
        shares, np.append(0, reached), np.append(0, (weights * gains)[order].cumsum())
    )
    table = pd.DataFrame({"share": shares, "gain": curve, "at_random": shares * curve[-1]})
    terms = ((0.5 - above) * (gains - curve[-1]))[:, np.newaxis]
    variance = variance_of(mean_influences(terms, scores.weights, dependence), dependence)
    area = estimate_table(weights @ terms, np.sqrt(2 * variance.covariance[0]), variance.df, level)
    table.attrs["area"] = area.iloc[0].to_dict()
    return table


def _setting(record: ForestRecord, training: ForestTraining) -> Setting:
    """Return the training's setting with random numbers that no earlier call has moved."""
    return training.cases.setting._replace(random=np.random.default_rng(record.options["seed"]))


def _contrast(
    record: ForestRecord, scores: Scores, rows: Ints, dependence: Dependence, scale: Scale
) -> tuple[Floats, Floats]:
    """Return each arm's mean less the control's, on the scale's link, and the influences."""
    means = np.average(scores.by_arm[rows], axis=0, weights=scores.weights[rows])
    influences = mean_influences(scores.by_arm[rows], scores.weights[rows], dependence)
    ratio = record.model.ratio_name if scale.name == "link" else None
    with np.errstate(all="ignore"):
        if ratio == "odds_ratio":
            means, influences = special.logit(means), influences / (means * (1 - means))
        elif ratio is not None:
            means, influences = np.log(means), influences / means
    coding = treatment_of(record).coding
    step = np.ptp(coding) if coding.size and scale.name == "link" else 1.0  # a coefficient's unit
    found = np.where(np.isfinite(means[1:] - means[0]), means[1:] - means[0], np.nan) / step
    return found, (influences[:, 1:] - influences[:, :1]) / step + 0 * found


def _fitted_effect(
    record: ForestRecord, training: ForestTraining, rows: Ints, dependence: Dependence
) -> tuple[Floats, Floats]:
    found, names = training.of_cases, record.treatment_names
    data = treatment_of(record).centred(found.data.take(rows), found.propensities[rows])
    data = replace(data, offset=data.offset + found.baseline[rows])
    try:
        fit = record.model.fit(data)
    except FitError:
        fit = replace(record.fit, separated=True)
    estimated = [name for name, b in zip(fit.names, fit.coefficients, strict=True) if b == b]
    if fit.separated or not set(names) <= set(estimated) - set(fit.unbounded):
        return np.full(len(names), np.nan), np.full((1, len(names)), np.nan)
    influences = fit_influences(record.model, data, fit, dependence)
    values = fit.coefficients[[fit.names.index(name) for name in names]]
    return values, influences[:, [estimated.index(name) for name in names]]


def _survival_residuals(
    record: ForestRecord, training: ForestTraining, scale: Scale, setting: Setting
) -> Floats:
    """Return −Σ (event − hazard)·S(at)/(S(t)·G(t)) over the intervals of time t at risk.

    S is the case's predicted survival, and G its chance of being followed, from a proportional
    hazards model of its own. The mean is right if S or G is (Cui and others, 2023). For the
    restricted mean, the area under S from t on takes the place of S(at).
    """
    rows, at = training.of_cases, scale.at
    data = rows.data
    assert at is not None
    if data.y.shape[1] > 2:
        raise OptionError("An average of survival needs follow-up from time 0. Use scale='link'.")
    times, events = data.y.T
    if at > times.max():
        raise OptionError(f"at is {at:g}, but follow-up ends at {times.max():g}. Give less.")
    shares = np.linspace(0, 1, _N_INTERVALS)
    ends = np.quantile(np.append(times[(times < at) & (events > 0)], at), shares, method="lower")
    ends = np.unique(np.append(ends, at * shares[1:]))
    widths, censoring = np.diff(ends, prepend=0), None
    if (lost := (times < at) & (events == 0)).any():
        y = np.column_stack([np.minimum(times, at), lost])
        response = ResponseColumns("surv", (pd.Series(y[:, 0]), pd.Series(y[:, 1])))
        model = models.Cox().bind(response, record.specification.design.names)
        censoring = replace(data, y=y, offset=np.zeros(len(y)), strata=None)
        fitted = fit_nuisance(linear_problem(model, censoring), setting)
        censoring = replace(censoring, offset=fitted.theta[:, 0, 0])
    residuals = np.empty(len(data))
    for block in (slice(start, start + _BLOCK) for start in range(0, len(data), _BLOCK)):
        own = Rows(data.take(block), *(each[block] for each in rows[1:]))
        S = predict(record, own, "survival", ends).clip(min=1e-12)
        before, G = np.hstack([np.ones((len(S), 1)), S[:, :-1]]), np.ones(1)
        if censoring is not None:
            G = model.predict(
                fitted.local.fit, censoring.take(block), "survival", ends - widths / 2
            )
        ending = (ends.searchsorted(times[block]) == np.arange(len(ends))[:, None]) * events[block]
        exposure = ((times[block, None] - ends + widths) / widths.clip(min=1e-300)).clip(0, 1)
        martingale = ending.T - np.maximum(exposure, ending.T) * (1 - S / before)
        later = S[:, -1:]
        if scale.name == "restricted_mean":
            later = (S * (widths + np.append(widths[1:], 0)) / 2)[:, ::-1].cumsum(axis=1)[:, ::-1]
        residuals[block] = -(martingale * later / S / G.clip(min=_LEAST_CHANCE)).sum(axis=1)
    return residuals


def _p_of_differences(values: Floats, covariance: Floats, df: Floats) -> float:
    """Return the p-value of Welch's (1951) test that all groups have the same effects."""
    known = np.isfinite(values).all(axis=1)
    if known.sum() < 2:
        return np.nan
    pick = np.eye(len(values))[known]
    contrasts = np.kron(pick[1:] - pick[0], np.eye(values.shape[1]))
    covariance, r = np.nan_to_num(covariance), len(contrasts)
    differences = contrasts @ np.nan_to_num(values).ravel()
    statistic = differences @ symmetric_inverse(contrasts @ covariance @ contrasts.T) @ differences
    precisions = 1 / covariance.diagonal().reshape(values.shape)[known].clip(min=1e-300)
    A = np.sum((1 - precisions / precisions.sum(axis=0)) ** 2 / df[known]) + 1e-12
    F = statistic / (r + 2 * A * (r - 1) / (r + 2))
    return float(special.fdtrc(r, r * (r + 2) / (3 * A), F))
