"""The checks of the errors' spread: uneven variance, overdispersion and too many zeros."""

import math
from dataclasses import replace

import numpy as np

from fissure import models
from fissure.diagnosis import constants
from fissure.diagnosis.added import AddedVariables, log_p_positive
from fissure.diagnosis.candidate import Candidate
from fissure.diagnosis.problem import covariates
from fissure.diagnosis.records import Axis, Panel, Remedy, Test
from fissure.distributions.tails import log_chi2_tail
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.runtime.arrays import Floats

_SHOWN_COUNTS = 12


def _sizes(candidate: Candidate) -> Floats:
    """Return the kept rows' absolute residuals, corrected for leverage."""
    free = (1 - candidate.added.leverages).clip(1e-8)
    return np.abs(candidate.residuals.values[candidate.kept]) / np.sqrt(free)


def size_panel(candidate: Candidate, axis: Axis) -> Panel:
    """Return the absolute residuals against some quantity."""
    sizes = np.abs(candidate.residuals.values)
    return Panel(axis, Axis("size of the residual", sizes), reference=float(np.nanmean(sizes)))


def spread_test(candidate: Candidate, Z: Floats) -> Test:
    """Regress the residuals' sizes on some columns, as in Levene's and Glejser's tests."""
    sizes, dependence = _sizes(candidate).clip(0, constants.CLIP), candidate.dependence
    cases = candidate.added.cases * (candidate.added.leverages < 1 - 1e-8)
    added = AddedVariables(np.ones((len(Z), 1)), sizes * cases, cases, dependence)
    return added.test(Z, level=0.0 if dependence.units is None else 1.0)


def check_spread(candidate: Candidate) -> list[Remedy]:
    """Test for a spread that changes along the fitted value, a regressor or a listed variable."""
    problem, tests = candidate.problem, list[tuple[Test, Axis, Floats]]()
    axes = [candidate.fitted, *problem.regressors.values(), *map(problem.axis, problem.variables)]
    for axis in axes:
        Z = covariates(axis)[candidate.kept]
        for columns in [Z] * bool(Z.size) + [np.hstack([Z, Z**2])] * (not axis.levels):
            # A trend along the fitted value is the usual fault, and has half of the level.
            n_tests = 2 * (2 * len(axes) - 1) if tests else 2
            tests.append((spread_test(candidate, columns).adjusted(n_tests), axis, columns))
    test, axis, Z = min(tests, key=lambda each: each[0].log_p)
    X, sizes = np.column_stack([np.ones(len(Z)), Z]), _sizes(candidate)
    expected = X @ np.linalg.lstsq(X, sizes)[0]
    low, high = np.quantile(expected, [0.25, 0.75])
    ratio = float(sizes[expected >= high].mean() / max(sizes[expected <= low].mean(), 1e-300))
    variances = expected.clip(sizes.mean() / constants.CLIP**2) ** 2
    fall = candidate.data.size * float(np.log(variances.mean()) - np.log(variances).mean())
    evidence, panels = {"along": axis.name, "ratio": ratio}, [size_panel(candidate, axis)]
    return [Remedy("spread", "uneven", test._replace(fall=fall), evidence, panels)]


def _overdispersion(candidate: Candidate, test: Test, model: NodeModel) -> list[Remedy]:
    squares = Axis("squared Pearson residual", candidate.residuals.values**2)
    pearson = candidate.data.multiplicities @ squares.values[candidate.kept]
    evidence = {"dispersion": pearson / (candidate.data.size - candidate.added.basis.shape[1])}
    panels = [Panel(candidate.fitted, squares, reference=1.0)]
    return [Remedy("spread", "overdispersion", test, evidence, panels, model=model)]


def check_trials(candidate: Candidate) -> list[Remedy]:
    """Test binomial counts by Pearson's statistic, with its exact variance (McCullagh, 1985)."""
    data, glm = candidate.data, candidate.model.glm
    assert glm is not None
    means, trials = glm.predict(candidate.fit, data, "mean"), data.y[:, 1].clip(1)
    variances = 2 + (1 / (means * (1 - means)).clip(1e-12) - 6) / trials
    weights = data.multiplicities * (trials > 1) / np.maximum(variances, 2.0)
    if not weights.any():
        return []
    df = 2 * weights.sum() ** 2 / (weights**2 / data.multiplicities @ np.maximum(variances, 1.0))
    df = max(float(df) - candidate.added.basis.shape[1], 1.0)
    ratio = float(np.average(_sizes(candidate) ** 2, weights=weights))
    test = Test(log_chi2_tail(df * ratio, df), data.size * (ratio - 1 - np.log(ratio)), 1)
    return _overdispersion(candidate, test, models.GLM("quasibinomial", glm.link))


def check_counts(candidate: Candidate) -> list[Remedy]:
    """Choose among the Poisson and negative binomial models, with and without extra zeros.

    Each fault can pass for the other, so each is tested with the other allowed for.
    """
    model, fit, data = candidate.model, candidate.fit, candidate.data
    level, dependence = candidate.problem.level, candidate.dependence
    link, y, names = getattr(model, "link", "log"), data.y[:, 0], fit.names[: data.X.shape[1]]
    has_likelihood = not data.weights_are_sampling and dependence.units is None
    found: list[Remedy] = []
    if model.glm is not None:
        wider = models.NegativeBinomial(link, names)
        test = _ratio_test(fit, wide := wider.fit(data))
        if not has_likelihood:
            means = model.predict(fit, data, "mean")
            excess = np.minimum(((y - means) ** 2 - y) / means, constants.CLIP**2)
            log_p = log_p_positive(excess, data.weights, dependence)
            test = test._replace(log_p=max(test.log_p, log_p))
        if test.rejects(level("spread")):
            found = _overdispersion(candidate, test, models.NegativeBinomial(link))
            model, fit = wider, wide
    if link != "log" or y.all():
        return found

    def with_zeros(family: str) -> Fit:
        mixture = models.ZeroInflated(family, regressors=names, zero_regressors=("(Intercept)",))
        return mixture.fit(replace(data, X_precision=np.ones((len(y), 1))))

    family = "poisson" if model.glm else "negative_binomial"
    chances, scores = _chances(model, fit, data, 0), model.scores(data, fit) / data.weights[:, None]
    log_p = log_p_positive((y == 0) - chances, data.weights, dependence, scores)
    ratio = _ratio_test(fit, mixed := with_zeros(family))
    test = ratio._replace(log_p=log_p)
    if has_likelihood:
        test = min(test, ratio).adjusted(2)
    if not test.rejects(level("zeros")):
        return found
    if found and not _ratio_test(with_zeros("poisson"), mixed).rejects(level("spread")):
        found, family = [], "poisson"  # the zeros explain the overdispersion
        test = test._replace(fall=_ratio_test(candidate.fit, mixed).fall)
    counts = np.arange(min(y.max() + 1, _SHOWN_COUNTS))
    observed = np.array([data.weights @ (y == k) for k in counts])
    expected = [data.weights @ _chances(candidate.model, candidate.fit, data, k) for k in counts]
    evidence = {"observed": observed[0], "expected": expected[0]}
    evidence["expected_if_overdispersed"] = data.weights @ chances if found else None
    curves = (Axis("observed", observed), Axis("expected", np.array(expected)))
    panels = [Panel(Axis("count", counts), Axis("rows", observed), curves=curves)]
    mixture = models.ZeroInflated(family)
    return [*found, Remedy("zeros", "zeros", test, evidence, panels, model=mixture)]


def _ratio_test(narrow: Fit, wide: Fit) -> Test:
    """Test a parameter that is on its boundary, where half of the statistics are zero."""
    fall = max(2 * (narrow.objective - wide.objective), 0.0)
    return Test(log_chi2_tail(fall, 1) - math.log(2), fall, 1)


def _chances(model: NodeModel, fit: Fit, data: ModelData, count: float) -> Floats:
    """Return each row's probability of a count."""
    return np.exp(model.log_likelihoods(fit, replace(data, y=data.y * 0 + count)) / data.weights)
