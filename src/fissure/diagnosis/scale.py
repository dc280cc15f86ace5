"""The checks of the scale: a power of the response, with logarithms of regressors, or a link."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from fissure.data import powers
from fissure.data.expression import columns_in, display_name
from fissure.data.formula import columns_of
from fissure.diagnosis import constants
from fissure.diagnosis.added import AddedVariables
from fissure.diagnosis.candidate import Candidate
from fissure.diagnosis.errors import size_panel, spread_test
from fissure.diagnosis.problem import Problem, covariates
from fissure.diagnosis.records import Axis, Panel, Remedy, Test
from fissure.distributions.tails import log_chi2_tail
from fissure.errors import FitError
from fissure.models.numerics.least_squares import least_squares, triangular_factor
from fissure.models.regression.families import BINOMIAL, POISSON
from fissure.runtime.arrays import Floats

_KNOTS, _GRID = np.linspace(-2, 3, 21), np.linspace(-2, 3, 1001).round(3)
_CHI_SQUARED_95 = 3.841
_LINKS = {BINOMIAL: ("logit", "cloglog", "loglog", "probit"), POISSON: ("log", "identity", "sqrt")}


def untransformed(problem: Problem) -> str | None:
    """Say why a linear model's response is not tried on other scales."""
    if () not in problem.terms or problem.request.offset is not None:
        return "the model has an offset" if () in problem.terms else "the model has no intercept"
    values, counts = np.unique(problem.given.data.y, return_counts=True)
    if len(values) < constants.FEWEST_VALUES:
        return f"the response has only {len(values)} values"
    if (share := counts.max() / counts.sum()) >= constants.HEAP:
        return f"the response is {values[counts.argmax()]:g} in {share:.0%} of the rows"
    return None


class _Profile:
    """Box and Cox's (1964) profile deviance, with any of some regressors as logarithms.

    One QR factor holds every regression that is needed. The scaled response is smooth in the power,
    so its residuals are interpolated between knots.
    """

    def __init__(self, candidate: Candidate) -> None:
        problem, data = candidate.problem, candidate.data
        y, self.n = data.y[:, 0], data.size
        self.family: powers.Family = "box-cox" if y.min() > 0 else "yeo-johnson"
        if self.family == "box-cox":  # so that large values keep their digits in a negative power
            y = y / np.median(y)
        mean_log = np.average(powers.log_jacobians(y, self.family), weights=data.multiplicities)
        Z = [powers.transform(y, p, self.family) * math.exp((1 - p) * mean_log) for p in _KNOTS]
        self.plain = [x for x in problem.regressors if candidate.may_log(x)]
        self.reads = [columns_of([term]) for term in candidate.column_terms.values()]
        logs = [candidate.columns(x, "log({})") for x in self.plain]
        matrix = np.column_stack([data.X, *logs, *Z[:-1]])
        self.factor = triangular_factor(matrix, Z[-1], data.weights)

    def deviances(self, logged: Sequence[str], at: Floats | float) -> Floats:
        """Return n log(RSS) at some powers, with BIC's penalty for the columns."""
        replaced = [columns_in(x) for x in logged]  # a logarithm replaces the line and any curve
        used = [read not in replaced for read in self.reads] + [x in logged for x in self.plain]
        X, Z = self.factor.take(np.flatnonzero(used), axis=1), self.factor[:, -len(_KNOTS) :]
        basis = X @ least_squares(X, np.zeros(len(X))).whitener
        residuals = CubicSpline(_KNOTS, Z - basis @ (basis.T @ Z), axis=1)(at)
        squares = np.square(residuals).sum(axis=0).clip(1e-300)
        return self.n * np.log(squares) + sum(used) * math.log(self.n)

    def best_logs(self) -> tuple[str, ...]:
        """Choose the regressors to log with the response. Each costs AIC's 2, and so do all."""

        def cost(logged: tuple[str, ...]) -> float:
            n_choices = 1 if 0 < len(logged) == len(self.plain) else len(logged)
            return float(self.deviances(logged, 0.0)) + 2 * n_choices

        best = min((), tuple(self.plain), key=cost)
        for x in self.plain:
            best = min(best, tuple(v for v in self.plain if (v in best) != (v == x)), key=cost)
        return best


def check_scale(candidate: Candidate, level: float) -> Remedy | None:
    """Find the plainest power that fits, or a GLM's best link."""
    if not candidate.model.is_least_squares:
        return _check_link(candidate, level)
    profile = _Profile(candidate)
    # Only the response's logarithm brings others with it: that is the model that people know.
    logs = {p: profile.best_logs() if p == 0 else () for p in constants.PLAIN_POWERS}
    costs = {p: float(profile.deviances(logs[p], p)) for p in logs}
    slack = max(_CHI_SQUARED_95, constants.TINY * profile.n)
    power = next(p for p in costs if costs[p] <= min(costs.values()) + slack)
    as_given, logged = float(profile.deviances((), 1.0)), logs[power]
    if (fall := as_given - costs[power]) <= 0 or log_chi2_tail(fall, 1) > math.log(level):
        return None
    curve = profile.deviances(logged, _GRID)
    estimate, excess = float(_GRID[curve.argmin()]), curve - curve.min()
    inside = _GRID[excess <= _CHI_SQUARED_95]
    evidence = {
        "family": profile.family,
        "lambda": power,
        "estimate": estimate,
        "interval": (float(inside[0]), float(inside[-1])),
        "response": display_name(candidate.problem.response_with(profile.family, power)),
        "logged": [display_name(f"log({x})") for x in logged],
        "kept_share": fall / (as_given - curve.min()),
    }
    shown = (min(estimate, power, 1) - 0.5 < _GRID) & (max(estimate, power, 1) + 0.5 > _GRID)
    deviance = Axis("deviance above the best", excess[shown])
    along = Axis(f"{profile.family.title()} power", _GRID[shown])
    panels = [Panel(along, deviance, curves=(deviance,))]
    remedy = Remedy("transformation", "power", Test(fall=fall), evidence, panels)
    remedy = replace(remedy, power=(profile.family, power), logged=logged)
    return _tested(candidate.without(*(("curve", x) for x in logged)), level, remedy)


def _tested(candidate: Candidate, level: float, remedy: Remedy) -> Remedy | None:
    """Test a power as the remedy for the mean or, failing that, for a spread that grows with it.

    Box and Cox's test also rejects for errors that are only skewed, or uneven in spread. So the
    finding is a transformation only if the new scale's fitted values improve the old scale's mean:
    the PE test of MacKinnon, White and Davidson (1983).
    """
    assert remedy.power is not None
    rival, data, (family, power) = candidate.plus(remedy), candidate.data, remedy.power
    if len(rival.data) < len(data):
        return None
    y, z = data.y[:, 0], rival.data.y[:, 0]
    linear = rival.fitted.values[rival.kept].clip(z.min(), z.max())
    if family == "box-cox":
        means = linear ** (1 / power) if power else np.exp(linear)
    else:
        means = np.interp(linear, np.sort(z), np.sort(y))
    # The new scale implies a variance on the old. With it, the old scale is a fair rival.
    log_precisions = 2 * (power - 1) * powers.log_jacobians(means, family)
    log_precisions -= np.average(log_precisions, weights=data.multiplicities)
    weights = data.weights * np.exp(log_precisions)
    added = AddedVariables(data.X, weights * y, weights, candidate.dependence)
    squares = max(float(added.residuals @ added.residuals), 1e-300)
    uneven = max(candidate.deviance - data.size * math.log(squares / data.size), 0.0)
    if (fall := remedy.test.fall - uneven) <= 0:
        return None
    # One side is enough, unless the rival chose its own regressors.
    n_tests = 1 if remedy.logged else 0.5
    test = added.test(means[:, np.newaxis] - means.mean(), 1.0).adjusted(n_tests)
    if test.rejects(level) and added.residuals @ (added.roots * means) > 0:
        return replace(remedy, test=Test(test.log_p, fall))
    if candidate.share(fall) < constants.SMALL:
        return None
    test = Test(spread_test(candidate, covariates(Axis("", means))).log_p, remedy.test.fall)
    panels = [size_panel(candidate, candidate.fitted), *remedy.panels]
    return replace(remedy, kind="spread", test=test, panels=panels)


def _check_link(candidate: Candidate, level: float) -> Remedy | None:
    """Test the square of the linear predictor (Pregibon, 1980), and find the best link."""
    glm, linear = candidate.unbound.glm, candidate.fitted.values[candidate.kept, np.newaxis]
    assert glm is not None
    if not (test := candidate.added.test((linear - linear.mean()) ** 2, level)).rejects(level):
        return None
    remedy, falls = Remedy("transformation", "link", test, {}, [candidate.panel()]), {}
    for link in _LINKS.get(glm.family_code, ("log", "identity", "inverse")):
        with suppress(FitError):
            other = candidate.plus(replace(remedy, model=replace(glm, link=link)))
            falls[link] = candidate.deviance - other.deviance
    if not falls or falls[link := max(falls, key=falls.__getitem__)] <= _CHI_SQUARED_95:
        return None
    evidence = {"given_link": glm.link, "link": link, "falls": falls}
    test = Test(test.log_p, falls[link])
    return replace(remedy, test=test, evidence=evidence, model=replace(glm, link=link))
