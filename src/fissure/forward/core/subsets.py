"""Subsets of as many rows as a design has columns, and of full rank."""

import itertools
import math
from typing import Literal

import numpy as np

from fissure import limits
from fissure.forward.core.factor import RANK_TOLERANCE, centres_of
from fissure.models.numerics.least_squares import ALIASING_TOLERANCE
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.kernel import kernel

_COMPLETIONS = 5  # the rows that a pool gets of a level that its sample lacks
_SCALE_ROWS = 2_000


def first_full_rank(X: Floats, order: Ints, tolerance: float = ALIASING_TOLERANCE) -> Ints:
    """Go through the rows `order` and return those that raise the rank, up to full rank."""
    chosen = np.empty((1, X.shape[1]), dtype=np.intp)
    rank = _pick(*_standardised(X), order.astype(np.intp), np.empty(0), tolerance, chosen)
    return chosen[0, :rank]


def random_subsets(X: Floats, n_subsets: int, rng: np.random.Generator) -> Ints:
    """Return subsets that each keep the rows that raise the rank in a random permutation."""
    chosen = np.empty((n_subsets, X.shape[1]), dtype=np.intp)
    rank = _pick(
        *_standardised(X), np.arange(len(X)), rng.random(n_subsets), ALIASING_TOLERANCE, chosen
    )
    return chosen if rank == X.shape[1] else chosen[:0]


def candidate_subsets(X: Floats, n_subsets: int | Literal["all"], rng: np.random.Generator) -> Ints:
    """Return every subset of full rank in lexicographic order, or `n_subsets` random ones."""
    n_rows, p = X.shape
    total = math.comb(n_rows, p)
    if n_subsets != "all" and total > n_subsets:
        limits.START_SUBSETS.check(n_subsets, "The start")
        return random_subsets(X, n_subsets, rng)
    limits.START_SUBSETS.check(min(total, 10**18), "A start from every subset")
    subsets = np.array(list(itertools.combinations(range(n_rows), p)), dtype=np.intp)
    X, centres, scales = _standardised(X)
    Z = (X - centres) / scales
    Z /= np.maximum(np.abs(Z).max(axis=1, keepdims=True), np.finfo(float).tiny)
    return subsets[np.linalg.matrix_rank(Z[subsets], rtol=RANK_TOLERANCE) == p]


def row_pool(X: Floats, rng: np.random.Generator, size: int) -> Ints:
    """Return `size` random rows, or 20 a column, and more where they lack full rank."""
    n_rows, p = X.shape
    size = max(size, 20 * p)
    if n_rows <= size:
        return np.arange(n_rows)
    sample = np.sort(rng.choice(n_rows, size, replace=False))
    basis = first_full_rank(X, sample)
    for _ in range(_COMPLETIONS if len(basis) < p else 0):
        others = rng.permutation(np.setdiff1d(np.arange(n_rows), sample, assume_unique=True))
        sample = np.union1d(sample, first_full_rank(X, np.concatenate([basis, others])))
    return sample


def _standardised(X: Floats) -> tuple[Floats, Floats, Floats]:
    """Return X, with a centre and a scale for each column that a few wild values cannot distort."""
    X = np.require(X, np.float64, ["C", "W"])
    centres = centres_of(X)
    deviations = np.sort(np.abs(X[:: 1 + len(X) // _SCALE_ROWS] - centres).T)
    n_positive = np.count_nonzero(deviations, axis=1)
    scales = deviations[np.arange(len(centres)), -np.maximum((n_positive + 1) // 2, 1)]
    for j in np.flatnonzero(scales == 0):
        scales[j] = np.abs(X[:, j] - centres[j]).max() or 1.0
    return X, centres, scales


@kernel
def _pick(
    X: Floats,
    centres: Floats,
    scales: Floats,
    order: Ints,
    seeds: Floats,
    tolerance: float,
    chosen: Ints,
) -> int:
    """Fill each row of `chosen` by elimination, and return the rank of the last one filled.

    With `seeds`, one in [0, 1) for each subset, `order` is shuffled as far as it is read.
    """
    p, rank = X.shape[1], 0
    basis, pivots = np.empty((p, p)), np.empty(p, dtype=np.intp)
    for subset in range(len(chosen)):
        rank, state = 0, np.uint64(seeds[subset] * 2.0**53 if seeds.size else 0)
        for at in range(order.size):
            if rank == p:
                break
            if seeds.size:  # Knuth's linear congruential generator, read from its top bits
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                other = at + int((state >> np.uint64(11)) / 2.0**53 * (order.size - at))
                order[at], order[other] = order[other], order[at]
            size = 0.0
            for j in range(p):
                basis[rank, j] = (X[order[at], j] - centres[j]) / scales[j]
                size = max(size, abs(basis[rank, j]))
            for i in range(rank):
                multiple = basis[rank, pivots[i]] / basis[i, pivots[i]]
                for j in range(p):
                    basis[rank, j] -= multiple * basis[i, j]
            pivots[rank] = 0
            for j in range(p):
                if abs(basis[rank, j]) > abs(basis[rank, pivots[rank]]):
                    pivots[rank] = j
            if abs(basis[rank, pivots[rank]]) > tolerance * size:
                chosen[subset, rank] = order[at]
                rank += 1
        if rank < p:
            break
    return rank
