"""The covariance V = W⁻¹ + ZΛΛ′Z′ of rows with nested random effects, which is never formed.

With A = I + Λ′Z′WZΛ = LL′, Woodbury's identity gives V⁻¹ = W − WZΛA⁻¹Λ′Z′W (Bates, Mächler, Bolker
and Walker, 2015). Eliminating inner clusters first leaves L with one small block for each cluster
and each cluster around it, so time and memory are linear in the clusters.

A list by grouping holds arrays of shape (n_clusters, n_effects, n_columns).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fissure.mixed.terms import Grouping
from fissure.models.numerics.least_squares import column_space
from fissure.runtime.arrays import Floats, Ints, kernel_floats
from fissure.runtime.kernel import kernel

RUNAWAY_INFORMATION = 1e-7  # of a case, along a direction in which the optimum is at infinity
_MOST_TERMS = 200  # of a power series in a cluster's leverage


def cross_sums(codes: Ints, n_codes: int, left: Floats, right: Floats) -> Floats:
    """Return left′right for the rows of each code. A flat array is one column."""
    left, right = (kernel_floats(a if a.ndim > 1 else a[:, np.newaxis]) for a in (left, right))
    return _cross_sums(np.require(codes, np.intp, ["C", "W"]), n_codes, left, right)


@kernel
def _cross_sums(codes: Ints, n_codes: int, left: Floats, right: Floats) -> Floats:
    sums = np.zeros((n_codes, left.shape[1], right.shape[1]))
    for row in range(codes.size):
        code = codes[row]
        for i in range(left.shape[1]):
            value = left[row, i]
            for j in range(right.shape[1]):
                sums[code, i, j] += value * right[row, j]
    return sums


class Products:
    """What V takes from the rows: the blocks of Z′WZ. Each grouping is nested in the next."""

    def __init__(self, groupings: Sequence[Grouping], weights: Floats) -> None:
        self.groupings, self.weights = groupings, weights
        self.blocks, self.around = {}, {}
        self._weighted = [grouping.Z * weights[:, np.newaxis] for grouping in groupings]
        for outer, (grouping, weighted) in enumerate(zip(groupings, self._weighted, strict=True)):
            for inner, own in enumerate(groupings[: outer + 1]):
                self.blocks[inner, outer] = cross_sums(own.codes, own.n_clusters, own.Z, weighted)
                if inner < outer:
                    self.around[inner, outer] = grouping.codes[own.members]

    def sums(self, values: Floats) -> list[Floats]:
        """Return Z′W·values, by grouping."""
        pairs = zip(self.groupings, self._weighted, strict=True)
        return [cross_sums(g.codes, g.n_clusters, weighted, values) for g, weighted in pairs]


class Covariance:
    """V for some `factors` Λ, one for each grouping. With no groupings it is diagonal."""

    def __init__(self, products: Products, factors: Sequence[Floats]) -> None:
        self.products, self.factors = products, factors
        self.groupings, self.weights = products.groupings, products.weights
        self.log_determinant = 0.0  # of A
        self._inverses: list[Floats] = []  # of L's diagonal blocks
        self._links: dict[tuple[int, int], Floats] = {}  # the other blocks of L′
        for level, factor in enumerate(factors):
            for outer in range(level, len(factors)):
                block = factor.T @ products.blocks[level, outer] @ factors[outer]
                block -= self._eliminated(level, [self._links[i, outer] for i in range(level)])
                if outer > level:
                    self._links[level, outer] = self._inverses[level] @ block
                    continue
                root = np.linalg.cholesky(block + np.eye(len(factor)))
                self._inverses.append(1 / root if len(factor) == 1 else np.linalg.inv(root))
                self.log_determinant += 2 * float(np.log(root.diagonal(0, 1, 2)).sum())

    def take(self, rows: Ints) -> "Covariance":
        """Return the covariance of some rows."""
        groupings = [grouping.take(rows) for grouping in self.groupings]
        return Covariance(Products(groupings, self.weights[rows]), self.factors)

    def _eliminated(self, level: int, inner_parts: Sequence[Floats]) -> Floats | float:
        """Return what the clusters within each cluster of a grouping have accounted for."""
        total: Floats | float = 0.0
        for inner, part in enumerate(inner_parts):
            links, n_clusters = self._links[inner, level], self.groupings[level].n_clusters
            codes = self.products.around[inner, level].repeat(links.shape[1])
            flat = links.reshape(len(codes), -1), part.reshape(len(codes), -1)
            total = total + cross_sums(codes, n_clusters, *flat)
        return total

    def _forward(self, sums: Sequence[Floats]) -> list[Floats]:
        """Return L⁻¹Λ′sums."""
        solved: list[Floats] = []
        for level, (factor, own) in enumerate(zip(self.factors, sums, strict=True)):
            left = factor.T @ own - self._eliminated(level, solved)
            solved.append(self._inverses[level] @ left)
        return solved

    def explained(self, sums: Sequence[Floats]) -> Floats | float:
        """Return M′WM − M′V⁻¹M, given Z′WM."""
        flat = (part.reshape(-1, part.shape[2]) for part in self._forward(sums))
        return sum((part.T @ part for part in flat), 0.0)

    def modes(self, values: Floats) -> list[Floats]:
        """Return A⁻¹Λ′Z′W·values, which are the random effects of some columns, standardised."""
        solved = self._forward(self.products.sums(values))
        for level in reversed(range(len(solved))):
            for outer in range(level + 1, len(solved)):
                around = solved[outer][self.products.around[level, outer]]
                solved[level] -= self._links[level, outer] @ around
            solved[level] = self._inverses[level].swapaxes(1, 2) @ solved[level]
        return solved

    def residuals(self, values: Floats) -> Floats:
        """Return W⁻¹V⁻¹values, which is what is left of some columns after their random effects."""
        if not self.groupings:
            return values
        return values - random_part(self.groupings, self.factors, self.modes(values))

    def solve(self, values: Floats) -> Floats:
        """Return V⁻¹ times some columns."""
        return self.residuals(values) * self.weights[:, np.newaxis]

    def loadings(
        self, rows: Ints | slice = slice(None), designs: Sequence[Floats] = ()
    ) -> list[Floats]:
        """Return L⁻¹Λ′z at each row's own clusters, by grouping. By default z is the row's Z."""
        solved: list[Floats] = []
        for level, grouping in enumerate(self.groupings):
            left = (designs[level] if designs else grouping.Z) @ self.factors[level]
            for inner, part in enumerate(solved):
                links = self._links[inner, level][self.groupings[inner].codes[rows]]
                left -= np.einsum("rij,ri->rj", links, part)
            inverses = self._inverses[level][grouping.codes[rows]]
            solved.append(np.einsum("rij,rj->ri", inverses, left))
        return solved


def conditional_variances(loadings: Sequence[Floats]) -> Floats:
    """Return the variance of each row's Σ z′b given the data."""
    return np.square(np.hstack(loadings)).sum(axis=1)


class Basis(NamedTuple):
    """Columns Q = X·whitener that are orthonormal under V⁻¹."""

    Q: Floats
    VQ: Floats  # V⁻¹Q
    whitener: Floats

    @classmethod
    def of(cls, X: Floats, covariance: Covariance) -> "Basis":
        """Span a design, but for the directions on which it has no information."""
        whitener = column_space(X).whitener
        Q = X @ whitener
        return cls(Q, covariance.solve(Q), whitener).rotated(covariance)

    def rotated(self, covariance: Covariance) -> "Basis":
        """Make columns of about unit length orthonormal."""
        values, vectors = np.linalg.eigh(self.Q.T @ self.VQ)
        kept = values > RUNAWAY_INFORMATION * 1e-3 * covariance.weights.mean()
        rotation = vectors[:, kept] / np.sqrt(values[kept])
        return Basis(*(matrix @ rotation for matrix in self))

    def remainder(self, slopes: Floats) -> Floats:
        """Turn V⁻¹y into V⁻¹(y − Qβ) at the best β."""
        return slopes - self.VQ @ (slopes @ self.Q)

    def scores(self, units: Ints, slopes: Floats) -> Floats:
        """Return each unit's Q′slopes."""
        return cross_sums(units, int(units.max()) + 1, slopes, self.Q)[:, 0]


def held_out(slopes: Floats, parts: Sequence[tuple[Basis, Ints]], tolerance: float) -> Floats:
    """Return each unit's slopes at the coefficients of a fit without it.

    Its residuals are then (I − H)⁻¹r, with H its leverage. The series r + Hr + … never forms H.
    The design comes in orthogonal parts, each with the rows' units.
    """
    total, term = slopes.copy(), slopes
    least = tolerance * np.linalg.norm(total)
    for _ in range(_MOST_TERMS):
        previous, term = term, np.zeros_like(term)
        for basis, units in parts:
            scores = basis.scores(units, previous).take(units, axis=0)
            term += np.einsum("ij,ij->i", basis.VQ, scores)
        total += term
        if np.linalg.norm(term) <= least:
            break
    return total


def random_part(
    groupings: Sequence[Grouping], factors: Sequence[Floats], modes: Sequence[Floats]
) -> Floats:
    """Return ZΛ times standardised effects, as (n_rows, n_columns)."""
    total = np.zeros((len(groupings[0].codes), modes[0].shape[2]))
    for grouping, factor, own in zip(groupings, factors, modes, strict=True):
        for column, effects in zip(grouping.Z.T, (factor @ own).swapaxes(0, 1), strict=True):
            total += column[:, np.newaxis] * effects.take(grouping.codes, axis=0)
    return total


def factors_of(parameters: Floats, groupings: Sequence[Grouping]) -> list[Floats]:
    """Fill each lower triangle Λ with sinh(parameters): logarithmic when large, but maybe 0."""
    values, factors = iter(np.sinh(parameters.clip(-15, 15)).tolist()), []
    for grouping in groupings:
        size = range(grouping.Z.shape[1])
        factors.append(np.array([[next(values) if j <= i else 0.0 for j in size] for i in size]))
    return factors


def starting_parameters(groupings: Sequence[Grouping], previous: Floats | None) -> Floats:
    """Return a start. Zero on Λ's diagonal is stationary for every likelihood, so keep off it."""
    sizes = (grouping.Z.shape[1] for grouping in groupings)
    diagonal = np.array([i == j for size in sizes for i in range(size) for j in range(i + 1)])
    if previous is None:
        return 0.6 * diagonal
    return np.where(diagonal & (np.abs(previous) < 0.05), 0.05, previous)
