"""The Cholesky factorisation A = LL′ of a small matrix, and what its factor solves.

Nothing here allocates, so kernels may call it in their inner loops. Only lower triangles are read.
A singular matrix gives NaN instead of an exception.
"""

import math

from fissure.runtime.arrays import Floats
from fissure.runtime.kernel import inner_kernel, reduction_kernel

COLLINEAR = 1e-10  # a column with no more than this share of its diagonal to itself is singular


@reduction_kernel
def log_determinant(matrix: Floats, factor: Floats) -> float:
    """Like `factorise`, where a nearly collinear column makes the matrix singular."""
    return factorise(matrix, factor, COLLINEAR)


@reduction_kernel
def factorise(matrix: Floats, factor: Floats, tolerance: float) -> float:
    """Write L to the lower triangle of `factor`, which may be `matrix`, and return log det A.

    At the first pivot that is at most `tolerance` times its diagonal entry, return NaN instead.
    The factor's diagonal is written only for the columns before it.
    """
    total = 0.0
    for i in range(matrix.shape[0]):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            if j < i:
                factor[i, j] = rest / factor[j, j]
            elif rest > tolerance * matrix[i, i]:
                factor[i, i] = math.sqrt(rest)
                total += math.log(rest)
            else:
                return math.nan
    return total


@inner_kernel
def forward_substitute(factor: Floats, b: Floats, z: Floats) -> float:
    """Solve Lz = b into `z`, which may be `b`. Return z′z, which is b′A⁻¹b."""
    squared_length = 0.0
    for i in range(z.size):
        rest = b[i]
        for j in range(i):
            rest -= factor[i, j] * z[j]
        z[i] = rest / factor[i, i]
        squared_length += z[i] ** 2
    return squared_length


@inner_kernel
def solve(factor: Floats, b: Floats, x: Floats) -> float:
    """Solve LL′x = b into `x`, which may be `b`. Return b′A⁻¹b."""
    squared_length = forward_substitute(factor, b, x)
    for i in range(x.size - 1, -1, -1):
        for j in range(i + 1, x.size):
            x[i] -= factor[j, i] * x[j]
        x[i] /= factor[i, i]
    return squared_length


@inner_kernel
def invert_factor(factor: Floats, inverse: Floats) -> None:
    """Write L⁻¹ to the lower triangle of `inverse`. Pass an upper triangle R as `R.T`."""
    for j in range(len(inverse)):
        inverse[j, j] = 1 / factor[j, j]
        for i in range(j):
            inverse[j, i] = 0.0
        for k in range(j):
            multiple = factor[j, k] * inverse[j, j]
            for i in range(k + 1):
                inverse[j, i] -= multiple * inverse[k, i]
