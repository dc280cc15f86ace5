"""The checks of the errors' spread: uneven variance, overdispersion and too many zeros."""

import math
from dataclasses import replace

import numpy as np

from fissure import models
from fissure.diagnosis import constants
from fissure.diagnosis.added import AddedVariables, Test, adjusted, log_p_positive
from fissure.diagnosis.candidate import Candidate, covariates
from fissure.diagnosis.records import Axis, Panel, Remedy
from fissure.distributions.tails import log_chi2_tail
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.runtime.arrays import Floats

_SHOWN_COUNTS = 12


def _sizes(candidate: Candidate) -> Floats:
    """Return the kept rows' absolute residuals, corrected for leverage."""
    free = (1 - candidate.added.leverages).clip(1e-8)
    return np.abs(candidate.residuals.values[candidate.kept]) / np.sqrt(free)


def spread_test(candidate: Candidate, Z: Floats) -> Test:
    """Regress the residuals' sizes on some columns, as in Levene's and Glejser's tests."""
    sizes, dependence = _sizes(candidate).clip(0, constants.CLIP), candidate.dependence
    cases = candidate.added.cases * (candidate.added.leverages < 1 - 1e-8)
    added = AddedVariables(np.ones((len(Z), 1)), sizes * cases, cases, dependence)
    return added.test(Z, sandwich=dependence.units is not None)


def check_spread(candidate: Candidate) -> list[Remedy]:
    """Test for a spread that changes along the fitted value, a regressor or a listed variable."""
    problem, kept = candidate.problem, candidate.kept
    tests: list[tuple[float, Axis, Floats]] = []
    axes = [*problem.regressors.values(), *map(problem.axis, problem.variables)]
    for axis in (candidate.fitted, *axes):
        Z = covariates(axis)[kept]
        # A trend along the fitted value is the usual fault, and has half of the level.
        n_tests = 2 if not tests else 2 * (2 * len(axes) + 1)
        for columns in [Z] * bool(Z.size) + [np.hstack([Z, Z**2])] * (not axis.levels):
            test = spread_test(candidate, columns)
            tests.append((adjusted(test.log_p, n_tests), axis, columns))
            n_tests = 2 * (2 * len(axes) + 1)
    log_p, axis, Z = min(tests, key=lambda test: test[0])
    if log_p > math.log(problem.level("spread")):
        return []
    X, sizes = np.column_stack([np.ones(len(Z)), Z]), _sizes(candidate)
    expected = X @ np.linalg.lstsq(X, sizes)[0]
    low, high = np.quantile(expected, [0.25, 0.75])
    ratio = float(sizes[expected >= high].mean() / max(sizes[expected <= low].mean(), 1e-300))
    expected = expected.clip(sizes.mean() / constants.CLIP**2)
    fall = candidate.data.size * float(np.log(np.mean(expected**2)) - np.log(expected**2).mean())
    shown = Axis("size of the residual", np.abs(candidate.residuals.values))
    remedy = Remedy(
        kind="spread",
        topic="uneven",
        log_p=log_p,
        fall=fall,
        gain=fall - Z.shape[1] * math.log(candidate.data.size),
        evidence={"along": axis.name, "ratio": ratio},
        panels=(Panel(axis, shown, reference=float(np.nanmean(shown.values))),),
    )
    return [remedy]


def _overdispersion(candidate: Candidate, log_p: float, fall: float, model: NodeModel) -> Remedy:
    sizes = Axis("squared Pearson residual", candidate.residuals.values**2)
    squares = candidate.data.multiplicities @ sizes.values[candidate.kept]
    return Remedy(
        kind="spread",
        topic="overdispersion",
        slot="family",
        log_p=log_p,
        fall=fall,
        gain=fall - math.log(candidate.data.size),
        evidence={"dispersion": squares / (candidate.data.size - candidate.added.basis.shape[1])},
        panels=(Panel(candidate.fitted, sizes, reference=1.0),),
        model=model,
    )


def check_trials(candidate: Candidate) -> list[Remedy]:
    """Test binomial counts by Pearson's statistic, with its exact variance (McCullagh, 1985)."""
    data, glm = candidate.data, candidate.model.glm
    assert glm is not None
    means, trials = glm.predict(candidate.fit, data, "mean"), data.y[:, 1].clip(1)
    squares, cases = _sizes(candidate) ** 2, data.multiplicities
    variances = 2 + (1 / (means * (1 - means)).clip(1e-12) - 6) / trials
    informative = cases * (trials > 1) / np.maximum(variances, 2.0)
    if not informative.any():
        return []
    total = float(informative.sum())
    df = 2 * total**2 / float(informative**2 / cases @ np.maximum(variances, 1.0))
    df, ratio = max(df - candidate.added.basis.shape[1], 1.0), float(informative @ squares) / total
    if (log_p := log_chi2_tail(df * ratio, df)) > math.log(candidate.problem.level("spread")):
        return []
    model = models.GLM("quasibinomial", glm.link)
    return [_overdispersion(candidate, log_p, data.size * (ratio - 1 - math.log(ratio)), model)]


def check_counts(candidate: Candidate, *, is_poisson: bool) -> list[Remedy]:
    """Choose among the Poisson and negative binomial models, with and without extra zeros.

    Each fault can pass for the other, so each is tested with the other allowed for.
    """
    problem, data, names = candidate.problem, candidate.data, candidate.fit.names
    link, y, dependence = (
        str(getattr(candidate.model, "link", "log")),
        data.y[:, 0],
        candidate.dependence,
    )
    names = names[: data.X.shape[1]]
    wider, inflated = (
        models.NegativeBinomial(link, names),
        replace(data, X_precision=data.X[:, :1] * 0 + 1),
    )

    def ratio_test(narrow: Fit, wide: Fit) -> tuple[float, float]:
        """Test a parameter that is on its boundary, where half of the statistics are zero."""
        fall = max(2 * (narrow.objective - wide.objective), 0.0)
        return log_chi2_tail(fall, 1) - math.log(2), fall

    def with_zeros(family: str) -> Fit:
        model = models.ZeroInflated(family)
        return replace(model, regressors=names, zero_regressors=("(Intercept)",)).fit(inflated)

    model, fit, found = candidate.model, candidate.fit, []
    if is_poisson:
        log_p, fall = ratio_test(fit, wide := wider.fit(data))
        if data.weights_are_sampling or dependence.units is not None:
            means = model.predict(fit, data, "mean")
            log_p = max(
                log_p, log_p_positive(((y - means) ** 2 - y) / means, data.weights, dependence)
            )
        if log_p <= math.log(problem.level("spread")):
            found = [_overdispersion(candidate, log_p, fall, models.NegativeBinomial(link))]
            model, fit = wider, wide
    family = "poisson" if is_poisson and not found else "negative_binomial"
    chances = _chances(model, fit, data, 0)
    scores = model.scores(data, fit) / data.weights[:, np.newaxis]
    log_p = log_p_positive((y == 0) - chances, data.weights, dependence, scores)
    if link != "log" or not (y == 0).any():
        return found
    log_p_ratio, fall = ratio_test(fit, mixed := with_zeros(family))
    if not data.weights_are_sampling and dependence.units is None:
        log_p = adjusted(min(log_p, log_p_ratio), 2)
    if log_p > math.log(problem.level("zeros")):
        return found
    if found and ratio_test(with_zeros("poisson"), mixed)[0] > math.log(problem.level("spread")):
        found, family, fall = [], "poisson", ratio_test(candidate.fit, mixed)[1]
    counts = np.arange(min(y.max() + 1, _SHOWN_COUNTS))
    observed = Axis("observed", np.array([data.weights @ (y == k) for k in counts]))
    given = (candidate.model, candidate.fit, data)
    expected = Axis("expected", np.array([data.weights @ _chances(*given, k) for k in counts]))
    evidence = {"observed": observed.values[0], "expected": expected.values[0]}
    remedy = Remedy(
        kind="zeros",
        topic="zeros",
        slot="zeros",
        log_p=log_p,
        fall=fall,
        gain=fall - math.log(data.size),
        evidence=evidence
        | {"expected_if_overdispersed": data.weights @ chances if found else None},
        panels=(
            Panel(
                Axis("count", counts), observed._replace(name="rows"), curves=(observed, expected)
            ),
        ),
        model=models.ZeroInflated(family),
    )
    return [*found, remedy]


def _chances(model: NodeModel, fit: Fit, data: ModelData, count: float) -> Floats:
    """Return each row's probability of a count."""
    return np.exp(model.log_likelihoods(fit, replace(data, y=data.y * 0 + count)) / data.weights)
