"""Score statistics for dividing a node, given the shared terms and every current leaf.

For one division, D is the node's design on the left rows and zero elsewhere, less its generalised
least-squares projection on the whole tree's design. With u = V⁻¹(y − Xβ), the statistic is
(D′u)′(D′V⁻¹D)⁻¹(D′u). Random effects are never subtracted as if they were known, so variables of
rows and of clusters compete fairly. The rows come in cells, and a division is a set of cells.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from fissure.distributions.tails import log_chi2_tail
from fissure.mixed.covariance import Basis, cross_sums, held_out, random_part
from fissure.mixed.joint import SharedRows
from fissure.mixed.likelihood import MixedFit
from fissure.models.numerics.least_squares import column_space
from fissure.runtime.arrays import Array, Bools, Floats, Ints

_MOST_UNITS = 512  # more are pooled, since sums of independent units are independent too
_REDUNDANT = 1e-8  # of a column's information, if no more is left once the others are taken out
_ENOUGH_EXCEEDANCES = 40
_SETTLED = 0.02  # the level of the binomial tests that end the draws (Davidson and MacKinnon, 2000)
_FEWEST_DRAWS, _MOST_DRAWS = 8_192, 131_072
# The alternatives that power is averaged over: each coefficient changes with these odds, by a
# normal amount of this variance in standard errors. They have no bearing on the level.
_PRIOR_ODDS, _PRIOR_VARIANCE = 0.1, 9.0
_CHANCE_EXCESS = 1.4  # of a sandwich variance over the model's: two standard errors with 50 units
_PINELIS = math.log(2 * math.e**3 / 9)


class WorkingModel:
    """The linear model that approximates a fit, with random effects that each leaf has to itself.

    Otherwise a leaf would be compared with the rest of its clusters. It would miss a change that
    the other leaves share, and be blamed for one that only they have. V is then block diagonal, so
    a row needs only its own leaf's columns, and the global ones less their projection on those.
    """

    def __init__(self, shared: SharedRows, leaves: Ints, fit: MixedFit) -> None:
        X, covariance = shared.rows.data.X, fit.covariance
        self.leaves, self.covariance, slopes = leaves, covariance, fit.slopes.copy()
        if shared.groupings:
            random = random_part(shared.groupings, covariance.factors, fit.modes)
            residuals = (slopes / covariance.weights)[:, np.newaxis] + random
        G = shared.X_global - shared.centres()
        whitener = column_space(G).whitener
        G = G @ whitener
        VG = np.empty_like(G)
        self.by_leaf = Basis(np.zeros(X.shape), np.zeros(X.shape), np.empty(0))
        for leaf in range(leaves.max() + 1):
            rows = np.flatnonzero(leaves == leaf)
            V = covariance.take(rows)
            own = Basis.of(X[rows], V)
            rank = own.Q.shape[1]
            self.by_leaf.Q[rows, :rank], self.by_leaf.VQ[rows, :rank] = own.Q, own.VQ
            G[rows] -= own.Q @ (own.VQ.T @ G[rows])
            VG[rows] = V.solve(G[rows])
            slopes[rows] = own.remainder(
                V.solve(residuals[rows])[:, 0] if V.groupings else slopes[rows]
            )
        self.shared = Basis(G, VG, whitener).rotated(covariance)
        self.slopes = self.shared.remainder(slopes)  # V⁻¹(y − Xβ) at the best β


class Units:
    """The independent parts of the data, which get random signs.

    Their residuals are those of a fit without them (MacKinnon, Nielsen and Webb, 2023).
    """

    def __init__(self, working: WorkingModel, codes: Ints, frequencies: Floats | None) -> None:
        self.codes = codes % _MOST_UNITS
        self.size = int(self.codes.max()) + 1
        in_leaves = working.leaves * self.size + self.codes
        parts = [(working.by_leaf, in_leaves), (working.shared, self.codes)]
        self.slopes = held_out(working.slopes, parts, 3e-3)
        # A row that stands for many independent cases varies as a sum of them, which is normal.
        self.are_sums = frequencies is not None
        if frequencies is not None:
            self.slopes /= np.sqrt(frequencies)
        self.shared_scores = working.shared.scores(self.codes, self.slopes)

    def multipliers(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Return (n_draws, n_units) random numbers of mean 0 and variance 1."""
        if self.are_sums:
            return rng.standard_normal((n_draws, self.size), np.float32)
        bits = np.unpackbits(np.frombuffer(rng.bytes(n_draws * self.size // 8), np.uint8))
        return (bits.view(np.int8) * 2 - 1).astype(np.float32).reshape(n_draws, self.size)


class NodeDesign:
    """A node's rows, with orthonormal columns of which the last are tested."""

    def __init__(self, working: WorkingModel, rows: Ints, X: Floats, tested: Bools) -> None:
        covariance = working.covariance.take(rows)
        self.rows, self.weights, self.slopes = rows, covariance.weights, working.slopes[rows]
        order = np.argsort(tested, kind="stable")
        X = X[:, order]
        plain = column_space(X, self.weights)
        self.X, self.n_tested = X @ plain.whitener, int(tested[order][plain.estimated].sum())
        self.weighted = self.X * self.weights[:, np.newaxis]
        self.Q = working.by_leaf.Q[rows]
        self.VQ = np.hstack([working.by_leaf.VQ[rows], working.shared.VQ[rows]])
        self.random_terms = list(zip(covariance.groupings, covariance.loadings(), strict=True))


class Evidence(NamedTuple):
    """The test of one variable."""

    statistic: float  # of its best division
    log_p: float
    log_p_by_model: float  # rough, but it tells apart variables that no random signs can match
    resampled: bool


class Divisions:
    """The statistics of some divisions, which are (n_divisions, n_cells), True for the left."""

    def __init__(self, node: NodeDesign, cells: Ints, divisions: Bools) -> None:
        self._node, self._cells = node, cells
        (n_divisions, n_cells), k = divisions.shape, node.X.shape[1]
        sides, at = divisions.astype(np.float64), np.arange(n_cells)
        self._projections = cross_sums(cells, n_cells, node.X, node.VQ).reshape(n_cells * k, -1)
        lost = self._projections @ self._projections.T  # to the fitted columns and random effects
        for grouping, loadings in node.random_terms:
            codes, size = grouping.codes * n_cells + cells, grouping.n_clusters * n_cells
            sums = cross_sums(codes, size, node.weighted, loadings).reshape(
                -1, n_cells * k, loadings.shape[1]
            )
            lost += sum(part.T @ part for part in np.ascontiguousarray(sums.transpose(2, 0, 1)))
        information = -lost.reshape(n_cells, k, n_cells, k)
        information[at, :, at] += cross_sums(cells, n_cells, node.X, node.weighted)
        halves = (sides @ information.reshape(n_cells, -1)).reshape(n_divisions, k, n_cells, k)
        whiteners = _whiteners(np.einsum("dicj,dc->dij", halves, sides))[:, :, k - node.n_tested :]
        # A change of any one size is detected more often where the sides are even.
        shares = sides @ np.bincount(cells, node.weights, n_cells) / node.weights.sum()
        self._log_priors = np.log((shares * (1 - shares)).clip(1e-12)).astype(np.float32)
        self.df = whiteners.any(axis=1).sum(axis=1)
        # Turns the cells' sums of scores into each division's standardised scores.
        self._map = np.einsum("dc,dij->cijd", sides, whiteners).reshape(n_cells * k, -1)
        sums_of_scores = cross_sums(cells, n_cells, node.X, node.slopes).ravel()
        self._scores = (sums_of_scores @ self._map).reshape(node.n_tested, n_divisions)
        self.statistics = np.square(self._scores).sum(axis=0)

    def overlap(self) -> tuple[Floats, Floats]:
        """Return how the first division's scores follow the global coefficients, and move them.

        Both are in standard errors. The first is (n_global, n_tested), and the second (n_global,).
        """
        shared = self._projections[:, self._node.Q.shape[1] :]
        loadings = shared.T @ self._map[:, :: len(self.statistics)]
        return loadings, loadings @ self._scores[:, 0]

    def test(
        self, units: Units, log_level: float, rng: np.random.Generator, *, summed: bool
    ) -> Evidence:
        """Test all the divisions at once, by random signs on each unit's part of the scores.

        Their statistics are `summed`, which suits each level against the rest, or else averaged as
        likelihood ratios, which has the best average power (Andrews and Ploberger, 1994).
        """
        statistics, n_divisions = self.statistics, len(self.statistics)
        best, df = float(statistics.max()), max(int(self.df[statistics.argmax()]), 1)
        # Signs cannot see a spread that a few rows lack, as when a small cell has no events. So no
        # p-value is taken to be below the model's own for a division that was not searched for.
        log_floor = log_chi2_tail(best, float(df))
        by_model = log_floor + math.log(n_divisions)
        if summed:
            shrink = 1 - 1 / n_divisions
            total = log_chi2_tail(
                float(statistics.sum()) * shrink, max(self.df.sum() * shrink, 1.0)
            )
            log_floor = by_model = min(total, by_model)
        parts = self._parts(units)
        sandwiches = np.einsum("uid,ujd->dij", parts, parts)
        # The draws are needless if a bound is significant, and below any p-value that they give.
        bound = self._log_bound(sandwiches, units.size)
        if bound < min(log_level, -math.log(_FEWEST_DRAWS)):
            return Evidence(best, max(bound, log_floor), by_model, False)
        # A score that varies far more than the model says, as when a random slope is left out,
        # would drown the others, so it is scaled down. Signs leave the sandwiches alone.
        values, vectors = np.linalg.eigh(sandwiches)
        excess = np.maximum(values / _CHANCE_EXCESS, 1.0)[:, np.newaxis]
        whiteners = _whiteners((vectors * excess) @ vectors.swapaxes(1, 2))
        parts = (parts.transpose(2, 0, 1) @ whiteners).transpose(1, 2, 0)
        combined = partial(_combined, log_priors=None if summed else self._log_priors)
        observed = combined(np.einsum("id,dij->jd", self._scores, whiteners)[np.newaxis])[0] - 1e-4
        flat = parts.reshape(units.size, -1).astype(np.float32)

        def n_exceeding(size: int) -> int:
            scores = (units.multipliers(size, rng) @ flat).reshape(size, -1, n_divisions)
            return int((combined(scores) >= observed).sum())

        log_p = _log_share(n_exceeding, math.exp(max(log_level, -20)))
        return Evidence(best, max(log_p, log_floor), by_model, True)

    def _parts(self, units: Units) -> Floats:
        """Return each unit's part of the standardised scores: (n_units, n_tested, n_divisions)."""
        node, n_cells = self._node, len(self._map) // self._node.X.shape[1]
        codes, slopes = units.codes[node.rows], units.slopes[node.rows]
        sums = cross_sums(codes * n_cells + self._cells, units.size * n_cells, node.X, slopes)
        own = cross_sums(codes, units.size, slopes, node.Q)[:, 0]
        scores = np.hstack([own, units.shared_scores])
        sums = sums.reshape(units.size, -1) - scores @ self._projections.T
        return (sums @ self._map).reshape(units.size, *self._scores.shape)

    def _log_bound(self, sandwiches: Floats, n_units: int) -> float:
        """Bound the chance of the largest statistic with a sandwich variance (Pinelis, 1994)."""
        whiteners = _whiteners(sandwiches)
        largest = np.square(np.einsum("id,dij->dj", self._scores, whiteners)).sum(axis=1).max()
        # The parts are inflated for leverage, so they need not sum to the scores. Had they done so,
        # no statistic could exceed the number of units.
        tail = log_chi2_tail(min(float(largest), n_units), float(self._node.n_tested))
        return tail + _PINELIS + math.log(len(whiteners))


def _log_share(n_exceeding: Callable[[int], int], level: float) -> float:
    """Draw until enough exceed the data (Besag and Clifford, 1991), or it is clear that few do."""
    n_draws = count = 0
    while count < _ENOUGH_EXCEEDANCES and n_draws < min(
        max(_FEWEST_DRAWS, 20 / level), _MOST_DRAWS
    ):
        size = min(max(n_draws, 256), 2_048)
        n_draws, count = n_draws + size, count + n_exceeding(size)
        chance = special.bdtr(count, n_draws, level)  # of so few, were the p-value at the level
        if n_draws >= _FEWEST_DRAWS and not _SETTLED < chance < 1 - _SETTLED:
            break
    return math.log((count + 1) / (n_draws + 1))


def _combined(scores: Array, log_priors: Array | None) -> Floats:
    """Return the log of one statistic for each draw of (n_tested, n_divisions) scores."""
    squares = np.square(scores)
    if log_priors is None:
        return np.log(squares.sum(axis=(1, 2)) + 1e-30)
    exponents = squares * (_PRIOR_VARIANCE / (1 + _PRIOR_VARIANCE) / 2)
    # This is log(1 + odds × the Bayes factor of one score), in a form that cannot overflow.
    odds = _PRIOR_ODDS / math.sqrt(1 + _PRIOR_VARIANCE)
    logs = (exponents + np.log(odds + np.exp(-exponents.clip(max=50)))).sum(axis=1)
    logs += log_priors
    largest = logs.max(axis=1, keepdims=True)
    return largest[:, 0] + np.log(np.exp((logs - largest).clip(-50)).sum(axis=1))


def _whiteners(matrices: Floats) -> Floats:
    """Return upper triangular T with T′MT = I, but for a zero column where M's is redundant."""
    matrices, size = matrices.copy(), matrices.shape[1]
    whiteners = np.tile(np.eye(size), (len(matrices), 1, 1))
    least = _REDUNDANT * matrices.diagonal(0, 1, 2) + 1e-12
    for at in range(size):
        pivots = matrices[:, at, at]
        scales = (np.where(pivots > least[:, at], pivots, np.inf) ** -0.5)[:, np.newaxis]
        row = (matrices[:, at, at + 1 :] * scales)[:, np.newaxis]
        whiteners[:, :, at] *= scales
        whiteners[:, :, at + 1 :] -= whiteners[:, :, at, np.newaxis] * row
        matrices[:, at + 1 :, at + 1 :] -= row.swapaxes(1, 2) * row
    return whiteners
