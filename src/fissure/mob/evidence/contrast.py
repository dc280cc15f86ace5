"""Check that the tested coefficients themselves differ between the children of a split.

A large change in an untested coefficient spoils the node's pooled fit, and so leaks into the tested
scores of a nonlinear model, or of a regressor that goes with the variable. The children's own fits
are free of that.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from fissure.distributions.tails import log_chi2_tail
from fissure.mob.covariance import sandwich
from fissure.mob.rows import NodeRows
from fissure.models.base import Fit, NodeModel
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.runtime.arrays import Floats


def log_p_of_difference(
    model: NodeModel, children: Sequence[tuple[NodeRows, Fit]], names: Sequence[str]
) -> float:
    """Return Wald's test that the named coefficients are the same in all children.

    It is the less significant of the tests with the model's and with sandwich covariances. A child
    counts if it estimates some of them finitely, and a coefficient if all such children do.
    """
    if any(fit.covariance is None for _, fit in children):
        return -np.inf  # nothing can be said against the score test
    finite = [_finite_names(fit) & set(names) for _, fit in children]
    if not (common := list(set(names).intersection(*filter(None, finite)))):
        return 0.0
    estimates, by_model, robust = [], [], []
    for rows, fit in itertools.compress(children, finite):
        assert fit.covariance is not None
        known, tested = ~np.isnan(fit.coefficients), np.isin(fit.names, common)
        covariance = sandwich(model, rows, fit)[np.ix_(tested[known], tested[known])]
        if np.isfinite(covariance).all():
            estimates.append(fit.coefficients[tested])
            by_model.append(fit.covariance[np.ix_(tested, tested)])
            robust.append(covariance)
    if len(estimates) < 2:
        return 0.0
    statistic = min(_heterogeneity(estimates, covariances) for covariances in (by_model, robust))
    return log_chi2_tail(statistic, float(len(common) * (len(estimates) - 1)))


def _finite_names(fit: Fit) -> set[str]:
    estimated = itertools.compress(fit.names, ~np.isnan(fit.coefficients))
    return set() if fit.separated else set(estimated) - set(fit.unbounded)


def _heterogeneity(estimates: Sequence[Floats], covariances: Sequence[Floats]) -> float:
    """Return Wald's statistic for the differences of independent estimates from the first."""
    differences = (np.array(estimates[1:]) - estimates[0]).ravel()
    k, n_others = len(estimates[0]), len(estimates) - 1
    covariance = np.tile(covariances[0], (n_others, n_others))
    for at, own in zip(range(0, len(differences), k), covariances[1:], strict=True):
        covariance[at : at + k, at : at + k] += own
    if not covariance.any():  # every child is fitted exactly
        return 0.0 if np.allclose(estimates[1:], estimates[0], rtol=1e-9, atol=0) else np.inf
    return float(differences @ symmetric_inverse(covariance) @ differences)
