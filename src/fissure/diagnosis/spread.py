"""Decide whether the response's variance changes along some variable.

That is no fault in the model's mean, and no finding. Left alone, it would pass for a wrong scale,
and the widest rows would pass for outliers.
"""

import math
from dataclasses import replace

from scipy import optimize, special

from fissure.diagnosis.account import Account, Problem, Spread
from fissure.diagnosis.fitting import fit_account
from fissure.distributions.tails import log_chi2_tail

_LEVEL = 0.05  # a false alarm costs only a little power
_STEEPEST = 2.0  # the change in log variance over one standard deviation of the variable


def decide_spread(problem: Problem, account: Account) -> Account:
    """Return the account on the scale as given, with a variance function if Koenker's test asks."""
    plain = replace(account, scale=None)
    fitted = fit_account(problem, plain)
    squares, kept = fitted.residuals.pearson[fitted.kept] ** 2, fitted.kept
    if fitted.residuals.binary or fitted.dispersion <= fitted.residuals.least_dispersion:
        return plain
    centred, statistics = (squares - squares.mean()) / (squares.std() or 1.0), {}
    for name, values in problem.covariates.items():
        statistics[name] = float(centred @ values[kept]) ** 2 / (
            len(squares) * (values[kept].var() or 1.0)
        )
    name = max(statistics, key=statistics.__getitem__, default="")
    if not name or log_chi2_tail(statistics[name], 1.0) > math.log(_LEVEL / len(statistics)):
        return plain
    values = problem.covariates[name][kept]

    def deviance(slope: float) -> float:
        return special.logsumexp(-slope * values, b=squares) + slope * values.mean()

    slope = optimize.minimize_scalar(deviance, bounds=(-_STEEPEST, _STEEPEST)).x
    return replace(account, scale=Spread(name, round(float(slope), 1)))
