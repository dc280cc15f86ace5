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
    priors = np.array([(share / (1 - share), slab**2) for share in _SHARES for slab in slabs])
    means, variances, rests = np.zeros((3, len(priors), z.size))
    bounds, rests[:] = np.zeros(len(priors)), z
    _fit_posteriors(correlations, odds, priors, means, variances, rests, bounds)
    weights = special.softmax(bounds + (means * (z + rests)).sum(axis=1) / 2)
    mean = weights @ means
    return mean / scales, weights @ (variances + (means - mean) ** 2) / scales**2


@reduction_kernel
def _fit_posteriors(
    correlations: Floats,
    odds: Floats,
    priors: Floats,
    means: Floats,
    variances: Floats,
    rests: Floats,
    bounds: Floats,
) -> None:
    """Fit each prior by coordinate ascent, where `rests` is z less what the means explain.

    `bounds` gets the lower bound on the log evidence, but for the likelihood's part.
    """
    for k in range(len(priors)):
        slab = priors[k, 1]
        shrink = slab / (1.0 + slab)
        for _ in range(_MOST_SWEEPS):
            bounds[k], is_settled = 0.0, True
            for j in range(odds.size):
                own, prior = rests[k, j] + means[k, j], odds[j] * priors[k, 0]
                log_odds = math.log(prior) + (shrink * own**2 - math.log1p(slab)) / 2
                chance = 1.0 / (1.0 + math.exp(-log_odds))
                step = chance * shrink * own - means[k, j]
                means[k, j] += step
                variances[k, j] = chance * shrink * (1.0 + (1.0 - chance) * shrink * own**2)
                # At its optimum, a term's own part of the bound is the log of its evidence.
                evidence = log_odds * (log_odds > 0.0) + math.log1p(math.exp(-abs(log_odds)))
                bounds[k] += evidence - math.log1p(prior) - means[k, j] * (own - means[k, j] / 2)
                is_settled &= abs(step) < 1e-3
                for i in range(odds.size):
                    rests[k, i] -= correlations[j, i] * step
            if is_settled:
                break
