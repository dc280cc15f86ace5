"""Average over the sparse regressions that the data support.

Each coefficient is 0 or normal. The posterior is the variational one of Carbonetto and Stephens
(2012), averaged over a grid of priors. It keeps clear terms whole, and all but drops the others.
"""

import math

import numpy as np
from scipy import special

from fissure.runtime.arrays import Floats
from fissure.runtime.kernel import reduction_kernel

_SHARES = (0.03, 0.1, 0.3, 0.7)  # of the terms that matter
_MOST_SWEEPS = 60


def sparse_regression(information: Floats, score: Floats, odds: Floats) -> tuple[Floats, Floats]:
    """Return the posterior means and variances, for the log-likelihood score′β − β′Iβ/2.

    `odds` multiplies each term's prior odds of mattering.
    """
    scales = np.sqrt(information.diagonal().clip(min=0))
    scales = np.where(scales > 1e-6 * scales.max(initial=0), scales, np.inf)
    correlations, z = information / np.outer(scales, scales), score / scales
    np.fill_diagonal(correlations, 1.0)
    slabs = np.geomspace(2, max(np.abs(z).max(initial=0), 8), 4)  # in standard errors
    priors = np.array([(share, slab**2) for share in _SHARES for slab in slabs])
    means, variances, bounds = _posteriors(correlations, z, odds, priors)
    weights = special.softmax(bounds)
    mean = weights @ means
    return mean / scales, weights @ (variances + (means - mean) ** 2) / scales**2


@reduction_kernel
def _posteriors(
    correlations: Floats, z: Floats, odds: Floats, priors: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return each prior's means, variances and lower bound on the log evidence."""
    means, variances = np.zeros((len(priors), z.size)), np.zeros((len(priors), z.size))
    bounds = np.zeros(len(priors))
    for k in range(len(priors)):
        share, slab, rest = priors[k, 0], priors[k, 1], z.copy()
        shrink = slab / (1.0 + slab)
        penalty = 0.0
        for _ in range(_MOST_SWEEPS):
            change = penalty = 0.0
            for j in range(z.size):
                own, prior = rest[j] + means[k, j], odds[j] * share / (1.0 - share)
                log_odds = math.log(prior) + (shrink * own**2 - math.log1p(slab)) / 2
                chance = 1.0 / (1.0 + math.exp(-log_odds))
                step = chance * shrink * own - means[k, j]
                means[k, j] += step
                variances[k, j] = chance * shrink * (1.0 + (1.0 - chance) * shrink * own**2)
                # At its optimum, a term's own part of the bound is the log of its evidence.
                evidence = max(log_odds, 0.0) + math.log1p(math.exp(-abs(log_odds)))
                penalty += evidence - math.log1p(prior) - means[k, j] * (own - means[k, j] / 2)
                change = max(change, abs(step))
                for i in range(z.size):
                    rest[i] -= correlations[j, i] * step
            if change < 1e-3:
                break
        bounds[k] = penalty
        for j in range(z.size):
            bounds[k] += means[k, j] * (z[j] + rest[j]) / 2
    return means, variances, bounds
