"""Test for a change between cells of rows, when the rows come in clusters.

Each cut, or level, has its own contrast: a cluster's sum of scores on the left, less the part of
its whole sum that estimating the coefficients puts there. The contrasts' own cross-product is their
variance, so a cluster's level cancels where the cluster lies on both sides. Random signs by cluster
leave that variance as it is, and give the null distribution (Hemerik, Goeman and Finos, 2020).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from fissure.distributions.max_lm import log_max_lm_tail
from fissure.distributions.tails import log_chi2_tail
from fissure.runtime.arrays import Floats

MOST_CLUSTERS = 1000  # more are merged, since unions of independent clusters are independent
_NEGLIGIBLE = 1e-12  # a contrast's variance, over that of the clusters' whole sums
_LOG_SIGNS_OVER_NORMAL = math.log(2 * math.e**3 / 9)  # Pinelis's (1994) bound on the tails' ratio


@dataclass(frozen=True, eq=False)
class SignTest:
    """The largest squared length of the cuts' summed contrasts, or their sum over levels."""

    terms: Floats  # (n_clusters, n_contrasts, k), standardised within each contrast
    ordered: bool

    @classmethod
    def of(cls, sums: Floats, proportions: Floats, transform: Floats, ordered: bool) -> "SignTest":
        """Build the test from the sums of scores, (n_clusters, n_cells, n_coefficients).

        `proportions[c]` is H⁻¹H_c, with H_c cell c's information and H the total. `transform` takes
        the scores to those that are tested, on a scale where their sum has a variance near 1.
        """
        contrasts = (sums.transpose(1, 0, 2) - sums.sum(axis=1) @ proportions) @ transform
        if ordered := ordered or len(contrasts) == 2:
            contrasts = contrasts[:-1].cumsum(axis=0)
        values, vectors = np.linalg.eigh(contrasts.swapaxes(1, 2) @ contrasts)
        scales = np.where(values > _NEGLIGIBLE, values, np.inf)[:, np.newaxis] ** -0.5
        terms = contrasts @ ((vectors * scales) @ vectors.swapaxes(1, 2))
        return cls(np.ascontiguousarray(terms.transpose(1, 0, 2)), ordered)

    @cached_property
    def statistic(self) -> float:
        """The statistic of the data."""
        return float(self._statistics(np.ones((1, len(self.terms))))[0])

    def draw(self, generator: np.random.Generator, size: int) -> Floats:
        """Return the statistic under some random signs."""
        signs = generator.integers(2, size=(size, len(self.terms)), dtype=np.int8)
        return self._statistics(2.0 * signs - 1.0)

    def log_tail(self, statistic: float, k: int) -> float:
        """Return an approximate log p-value, which the signs should confirm.

        Along an order, each cut has Hotelling's distribution, here by Bartlett's approximation, and
        the cuts form a Markov chain. Over levels, a scaled χ² has the signs' mean and variance.
        """
        n = len(self.terms)
        if self.ordered:
            share = min(statistic / n, 1 - 1e-12)
            return log_max_lm_tail(-max(n - k / 2 - 1, 0) * math.log1p(-share), k, self._points)
        mean, squares, own = self._moments
        if (scale := (squares - own) / max(mean, 1.0)) < 1e-9:
            return 0.0
        return log_chi2_tail(statistic / scale, mean / scale)

    def log_bound(self) -> float:
        """Return an upper bound on the log p-value that all possible signs would give."""
        _, n_contrasts, k = self.terms.shape
        if self.ordered:
            one = log_chi2_tail(self.statistic, float(k)) + _LOG_SIGNS_OVER_NORMAL
            return one + math.log(n_contrasts)
        # Laurent and Massart (2000): the excess passes 2‖K‖(√x + x) with a chance below exp(−x).
        mean, squares, _ = self._moments
        excess = max(self.statistic - mean, 0.0) / max(2 * math.sqrt(squares), 1e-300)
        return -((math.sqrt(0.25 + excess) - 0.5) ** 2)

    def _statistics(self, signs: Floats) -> Floats:
        sums = signs @ self.terms.reshape(len(self.terms), -1)
        squares = np.square(sums).reshape(len(signs), -1, self.terms.shape[2]).sum(axis=2)
        return squares.max(axis=1) if self.ordered else squares.sum(axis=1)

    @cached_property
    def _points(self) -> Floats:
        """The points of a Brownian bridge at which neighbours are as correlated as the cuts are."""
        by_cut = self.terms.transpose(1, 0, 2)
        squares = np.square(by_cut[1:].swapaxes(1, 2) @ by_cut[:-1]).sum(axis=(1, 2))
        logits = np.append(0.0, -np.log((squares / by_cut.shape[2]).clip(0.3, 1)).cumsum())
        return special.expit(logits - logits[-1] / 2)

    @cached_property
    def _moments(self) -> tuple[float, float, float]:
        """The trace of the quadratic form K in the signs, ‖K‖², and ‖diag K‖²."""
        flat = self.terms.reshape(len(self.terms), -1)
        products = flat.T @ flat if len(flat) > flat.shape[1] else flat @ flat.T
        diagonal = np.square(flat).sum(axis=1)
        return float(diagonal.sum()), float(np.square(products).sum()), float(diagonal @ diagonal)
