"""The checks of the scale: a power of the response, with logarithms of regressors, or a link."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from fissure.data import powers
from fissure.data.expression import display_name
from fissure.diagnosis import constants
from fissure.diagnosis.added import AddedVariables, adjusted
from fissure.diagnosis.candidate import Candidate, covariates
from fissure.diagnosis.errors import spread_test
from fissure.diagnosis.problem import Problem
from fissure.diagnosis.records import Axis, Panel, Remedy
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
    values, counts = np.unique(problem.data.y, return_counts=True)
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
        problem, data, kept = candidate.problem, candidate.data, candidate.kept
        y, self.n = data.y[:, 0], data.size
        self.family: powers.Family = "box-cox" if y.min() > 0 else "yeo-johnson"
        if self.family == "box-cox":  # so that large values keep their digits in a negative power
            y = y / np.median(y)
        mean_log = np.average(powers.log_jacobians(y, self.family), weights=data.multiplicities)
        Z = [powers.transform(y, p, self.family) * math.exp((1 - p) * mean_log) for p in _KNOTS]
        design = candidate.prepared.specification.design
        self.own = {}  # by regressor, the columns that its logarithm would replace
        for x in filter(problem.may_log, problem.regressors):
            if candidate.form(x) == x:
                shapes = [r.curve[1] for r in candidate.remedies if r.curve and r.curve[0] == x]
                terms = [(shape.format(x),) for shape in ("{}", *shapes)]
                self.own[x] = [design.terms[term] in terms for term in design.term_of_column]
        logs = [np.log(problem.regressors[x].values[kept]) for x in self.own]
        matrix = np.column_stack([data.X, *logs, *Z[:-1]])
        self.factor = triangular_factor(matrix, Z[-1], data.weights)
        self.width = data.X.shape[1]

    def deviances(self, logged: Sequence[str], at: Floats | float) -> Floats:
        """Return n log(RSS) at some powers, with BIC's penalty for the columns."""
        replaced = np.zeros(self.width, bool)
        for name in logged:
            replaced |= self.own[name]
        used = np.flatnonzero([*~replaced, *(x in logged for x in self.own)])
        X, Z = np.ascontiguousarray(self.factor[:, used]), self.factor[:, -len(_KNOTS) :]
        basis = X @ least_squares(X, np.zeros(len(X))).whitener
        residuals = CubicSpline(_KNOTS, Z - basis @ (basis.T @ Z), axis=1)(at)
        squares = np.square(residuals).sum(axis=0).clip(1e-300)
        return self.n * np.log(squares) + len(used) * math.log(self.n)

    def best_logs(self, power: float) -> tuple[str, ...]:
        """Choose the regressors to log. Each must lower the deviance by AIC's 2, or all at once."""

        def cost(logged: tuple[str, ...]) -> float:
            n_choices = 1 if len(logged) == len(self.own) else len(logged)
            return float(self.deviances(logged, power)) + 2 * n_choices * bool(logged)

        best = min((), tuple(self.own), key=cost)
        for x in self.own:
            best = min(best, tuple(v for v in self.own if (v in best) != (v == x)), key=cost)
        return best


def check_power(candidate: Candidate) -> Remedy | None:
    """Find the plainest power that fits, and test the model as it stands against it.

    Box and Cox's test also rejects for errors that are only skewed, or uneven in spread. So the
    finding is a transformation only if the new scale's fitted values improve the old scale's mean:
    the PE test of MacKinnon, White and Davidson (1983). If they do not, the power may still be the
    remedy for a spread that grows with the mean.
    """
    problem, profile = candidate.problem, _Profile(candidate)
    level, n = problem.level("scale"), candidate.data.size
    # Only the response's logarithm brings others with it: that is the model that people know.
    logs = {p: profile.best_logs(p) if p == 0 else () for p in constants.PLAIN_POWERS}
    costs = {p: float(profile.deviances(logs[p], p)) for p in logs}
    slack = max(_CHI_SQUARED_95, constants.TINY * n)
    power = next(p for p in costs if costs[p] <= min(costs.values()) + slack)
    logged, curve = logs[power], profile.deviances(logs[power], _GRID)
    estimate, excess = float(_GRID[curve.argmin()]), curve - curve.min()
    if costs[power] - curve.min() > max(4 * _CHI_SQUARED_95, constants.MODEST * n):
        power = round(4 * estimate) / 4
    fall = float(profile.deviances((), 1.0) - profile.deviances(logged, power))
    if power == 1 or fall <= 0 or log_chi2_tail(fall, 1) > math.log(level):
        return None
    inside = _GRID[excess <= _CHI_SQUARED_95]
    evidence = {
        "family": profile.family,
        "lambda": power,
        "estimate": estimate,
        "interval": (float(inside[0]), float(inside[-1])),
        "response": display_name(problem.response_with(profile.family, power)),
        "logged": [display_name(f"log({x})") for x in logged],
        "kept_share": fall / float(profile.deviances((), 1.0) - curve.min()),
    }
    shown = (min(estimate, power, 1) - 0.5 < _GRID) & (max(estimate, power, 1) + 0.5 > _GRID)
    deviance = Axis("deviance above the best", excess[shown])
    remedy = Remedy(
        kind="transformation",
        topic="power",
        slot="scale",
        fall=fall,
        gain=fall,
        evidence=evidence,
        panels=(
            Panel(
                Axis(f"{profile.family.title()} power", _GRID[shown]), deviance, curves=(deviance,)
            ),
        ),
        power=(profile.family, power),
        logged=logged,
    )
    return _tested(candidate.without(*(("curve", x) for x in logged)), remedy)


def _tested(candidate: Candidate, remedy: Remedy) -> Remedy | None:
    assert remedy.power is not None
    rival, data, kept = candidate.plus(remedy), candidate.data, candidate.kept
    if len(rival.kept) < len(kept):
        return None
    (family, power), y, order = remedy.power, data.y[:, 0], np.argsort(rival.data.y[:, 0])
    z, linear = rival.data.y[order, 0], rival.linear[kept]
    if family == "box-cox":
        linear = linear.clip(z[0], z[-1])
        means = linear ** (1 / power) if power else np.exp(linear)
    else:
        means = np.interp(linear, z, y[order])
    # The new scale implies a variance on the old. With it, the old scale is a fair rival.
    log_precisions = 2 * (power - 1) * powers.log_jacobians(means, family)
    log_precisions -= np.average(log_precisions, weights=data.multiplicities)
    weights = data.weights * np.exp(log_precisions)
    added = AddedVariables(data.X, weights * y, weights, candidate.dependence)
    squares = max(float(added.residuals @ added.residuals), 1e-300)
    uneven = max(candidate.deviance - data.size * math.log(squares / data.size), 0.0)
    if (fall := remedy.fall - uneven) <= 0:
        return None
    level, ranks = candidate.problem.level("scale"), covariates(Axis("", means))
    test = added.test(means[:, np.newaxis] - means.mean())
    # One side is enough, unless the rival chose its own regressors.
    log_p = adjusted(test.log_p, 1 if remedy.logged else 0.5) if test.sign > 0 else 0.0
    if log_p <= math.log(level):
        return replace(remedy, log_p=log_p, fall=fall)
    # Box and Cox's test has already held the level, so this one only names the cause.
    log_p = spread_test(candidate, ranks).log_p
    if (
        log_p > math.log(candidate.problem.request.options.alpha)
        or candidate.share(fall) < constants.SMALL
    ):
        return None
    sizes = Axis("size of the residual", np.abs(candidate.residuals.values))
    panel = Panel(candidate.fitted, sizes, reference=float(np.nanmean(sizes.values)))
    return replace(remedy, kind="spread", log_p=log_p, panels=(panel, *remedy.panels))


def check_link(candidate: Candidate) -> Remedy | None:
    """Test the square of the linear predictor (Pregibon, 1980), and find the best link."""
    glm, linear = candidate.unbound.glm, candidate.linear[candidate.kept, np.newaxis]
    assert glm is not None
    level = candidate.problem.level("scale")
    test = candidate.added.test((linear - linear.mean()) ** 2, level)
    if test.log_p > math.log(level):
        return None
    remedy = Remedy(
        kind="transformation",
        topic="link",
        slot="scale",
        log_p=test.log_p,
        evidence={},
        panels=(candidate.panel(),),
    )
    falls = {}
    for link in _LINKS.get(glm.family_code, ("log", "identity", "inverse")):
        with suppress(FitError):
            other = candidate.plus(replace(remedy, model=replace(glm, link=link)))
            falls[link] = candidate.deviance - other.deviance
    if not falls or falls[link := max(falls, key=falls.__getitem__)] <= _CHI_SQUARED_95:
        return None
    evidence = {"given_link": glm.link, "link": link, "falls": falls}
    model = replace(glm, link=link)
    return replace(remedy, fall=falls[link], gain=falls[link], evidence=evidence, model=model)
