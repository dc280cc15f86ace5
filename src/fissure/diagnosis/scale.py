"""Decide the scale: a power of a linear model's response, or a GLM's link."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from fissure.data.powers import Family
from fissure.diagnosis.account import Account, Power, Problem, transformed
from fissure.diagnosis.fitting import cost, fit_account
from fissure.diagnosis.residuals import heap_in, other_links
from fissure.diagnosis.spread import decide_spread
from fissure.distributions.tails import log_chi2_tail
from fissure.errors import FitError
from fissure.models.numerics.least_squares import least_squares

_GRID = np.arange(-2.0, 3.01, 0.5)
_USUAL_POWERS = (0.0, 0.5, -1.0, -0.5, 2.0, 0.25)  # the plainest first
_INTERVAL = float(special.chdtri(1, 0.05))
_MANY_OUTLIERS = 5
_FEWEST_VALUES = 8  # with fewer, the likelihood rewards a power for squeezing tied values together


@dataclass(frozen=True, slots=True, kw_only=True)
class PowerTest:
    """The likelihood-ratio test that the response needs no transformation."""

    family: Family
    estimate: float
    log_p: float
    excess: Callable[[float], float]  # the deviance of a power, less that of the estimate

    def rounded(self) -> Power:
        """Return the plainest power in the 95% interval."""
        usual = (power for power in _USUAL_POWERS if self.excess(power) <= _INTERVAL)
        return Power(self.family, next(usual, round(self.estimate, 2)))

    def interval(self) -> tuple[float, float]:
        """Return the 95% interval, cut off at the ends of the powers that are tried."""

        def end(edge: float) -> float:
            if self.excess(edge) <= _INTERVAL:
                return edge
            return optimize.brentq(lambda at: self.excess(at) - _INTERVAL, self.estimate, edge)

        return end(float(_GRID[0])), end(float(_GRID[-1]))


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkTest:
    """How far another link lowers the scaled deviance."""

    link: str
    falls: dict[str, float]  # for each link that could be fitted
    log_p: float  # an upper bound


def decide_scale(problem: Problem, account: Account) -> Account:
    """Return the account with the scale that its other parts call for."""
    test, given = scale_test(problem, account), decide_spread(problem, account)
    # The cut between many outliers and the rest skews what is left, so the level is then stricter.
    power = 2 if np.count_nonzero(account.outliers) >= _MANY_OUTLIERS else 1
    if test is None or not test.log_p <= power * math.log(problem.levels.scale):
        return given
    other = replace(account, scale=test.rounded() if isinstance(test, PowerTest) else test.link)
    explained = given.scale is not None and cost(problem, given) < cost(problem, other)
    return given if explained else other


def untested_reason(problem: Problem) -> str | None:
    """Say why a linear model's response cannot be tested for a transformation, if it cannot."""
    if not problem.specification.model.is_least_squares:
        return None
    if problem.specification.offset is not None:
        return "the model has an offset"
    if not problem.specification.design.has_intercept:
        return "the model has no intercept"
    if heap := heap_in(problem.data.y[:, 0]):
        return (
            f"the response is {heap[0]:g} in {heap[1]:.0%} of the rows, which no power can spread "
            "out. A logistic model of having that value may say more"
        )
    if len(np.unique(problem.data.y)) < _FEWEST_VALUES:
        return f"the response has fewer than {_FEWEST_VALUES} values"
    return None


def scale_test(problem: Problem, account: Account) -> PowerTest | LinkTest | None:
    """Test the scale as given, with an account's curves and subgroups and without its outliers."""
    if not problem.specification.model.is_least_squares:
        return _link_test(problem, account)
    return None if untested_reason(problem) else _power_test(problem, account)


def _power_test(problem: Problem, account: Account) -> PowerTest | None:
    X = problem.matrix(problem.terms(account))
    groups = [rows[~account.outliers[rows]] for rows in account.groups()]
    y = problem.data.y[np.concatenate(groups), 0]
    fits = [least_squares(X[rows], problem.data.y[rows, 0]) for rows in groups]
    bases = [X[rows] @ fit.whitener for rows, fit in zip(groups, fits, strict=True)]
    ends = np.cumsum([len(rows) for rows in groups])[:-1]
    residual_df = len(y) - sum(fit.rank for fit in fits) - 1
    if residual_df < 1 or all(fit.exact for fit in fits):
        return None
    family: Family = "box-cox" if (y > 0).all() else "yeo-johnson"

    def deviance(value: float) -> float:
        # Counting degrees of freedom, not rows, keeps the level in small samples.
        z, log_slopes = transformed(y, Power(family, value))
        parts = zip(np.split(z, ends), bases, strict=True)
        squares = sum(float(np.sum((part - basis @ (part @ basis)) ** 2)) for part, basis in parts)
        return residual_df * (math.log(max(squares, 1e-300)) - 2 * float(log_slopes.mean()))

    nearest = min(_GRID, key=deviance)
    bounds = (max(nearest - 0.5, _GRID[0]), min(nearest + 0.5, _GRID[-1]))
    best = optimize.minimize_scalar(deviance, bounds=bounds, options={"xatol": 1e-4})
    least, estimate = min((best.fun, best.x), (deviance(nearest), nearest))
    return PowerTest(
        family=family,
        estimate=float(estimate),
        log_p=log_chi2_tail(max(deviance(1.0) - least, 0.0), 1.0),
        excess=lambda value: deviance(value) - least,
    )


def _link_test(problem: Problem, account: Account) -> LinkTest | None:
    """If the link is right, another lowers the deviance by c with a chance of at most Φ(−√c).

    The links lie on two sides of the one given, which makes that the χ² tail of c.
    """
    fitted = {}
    for link in (None, *other_links(problem.specification.model)):
        try:
            fitted[link] = fit_account(problem, replace(account, scale=link))
        except FitError:
            continue  # a link can give means that the family does not allow
    given = fitted.pop(None, None)
    if given is None or not fitted:
        return None
    dispersion = min(fitted.values(), key=lambda fit: fit.deviance).dispersion
    falls = {
        str(name): (given.deviance - fit.deviance) / dispersion for name, fit in fitted.items()
    }
    best = max(falls, key=falls.__getitem__)
    return LinkTest(link=best, falls=falls, log_p=log_chi2_tail(max(falls[best], 0.0), 1.0))
