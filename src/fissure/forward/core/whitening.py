"""The squared length of whitened rows, which is a leverage or a squared Mahalanobis distance."""

import numpy as np

from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.kernel import inner_kernel

BLOCK_ROWS = 128  # taken a column at a time, so that loops vectorise and reads from memory overlap


def new_block(n_columns: int) -> Floats:
    """Return the scratch that `squared_lengths` needs."""
    return np.empty((n_columns + 1, BLOCK_ROWS))


@inner_kernel
def squared_length(X: Floats, row: np.uint32, centres: Floats, whitener: Floats) -> float:
    """Return ‖W(x − centres)‖² for one row and a lower triangular W."""
    total = 0.0
    for j in range(len(whitener)):
        whitened = 0.0
        for k in range(j + 1):
            whitened += whitener[j, k] * (X[row, k] - centres[k])
        total += whitened**2
    return total


@inner_kernel
def squared_lengths(
    X: Floats, rows: Ints, centres: Floats, whitener: Floats, block: Floats, lengths: Floats
) -> None:
    """Fill in the `squared_length` of some rows."""
    p = len(whitener)
    for first in range(0, rows.size, BLOCK_ROWS):
        some, totals = rows[first : first + BLOCK_ROWS], lengths[first:]
        for at in range(some.size):
            totals[at] = 0.0
        for j in range(p):
            centre = centres[j]
            for at in range(some.size):
                block[j, at] = X[np.uint32(some[at]), j] - centre
                block[p, at] = 0.0
            for k in range(j + 1):
                weight = whitener[j, k]
                for at in range(some.size):
                    block[p, at] += weight * block[k, at]
            for at in range(some.size):
                totals[at] += block[p, at] ** 2
