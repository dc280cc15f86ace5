"""Refit a GLM from an `TaylorSums` of its score, at a cost that does not depend on the rows."""

import math

from fissure.forward.glm.fit import NewtonWork, is_negligible, move, solve
from fissure.forward.glm.rows import PEARSON, SCORE, GlmRows, dot_row, eta_scale, fill_terms
from fissure.forward.glm.taylor import (
    NODES,
    TaylorSums,
    add_row,
    first_moment,
    second_moment,
    total,
    visit,
)
from fissure.models.numerics.scatter import log_determinant
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.kernel import inner_kernel

_SPAN = 0.08  # of a row's `eta_scale`, over which its terms are sampled
_MOST_ITERATIONS = 8
_TOLERANCE = 1e-5  # standard errors: a step this short leaves a thousandth of itself
_MOST_ERROR = 3e-7  # standard errors


@inner_kernel
def expand(expansion: TaylorSums, rows: GlmRows, members: Ints, beta: Floats) -> None:
    """Expand the sums over some rows about `beta`."""
    for j in range(beta.size):
        expansion.origin[j] = beta[j]
    for function in range(len(expansion.moments)):
        for at in range(expansion.moments.shape[1]):
            expansion.moments[function, at] = 0.0
    expansion.steepest[0] = 0.0
    apply_moves(expansion, rows, members)


@inner_kernel
def apply_moves(expansion: TaylorSums, rows: GlmRows, moves: Ints) -> None:
    """Add each `row` and take away each `~row`."""
    for moved in moves:
        row = max(moved, ~moved)
        eta = dot_row(rows.Z, row, expansion.origin) + rows.offset[row]
        x, room = rows.Z[row], eta_scale(rows.family, rows.link, rows.y[row], eta)
        steepness = math.sqrt(dot_row(rows.Z, row, x)) / room
        expansion.steepest[0] = max(expansion.steepest[0], steepness)
        if not is_negligible(rows, row, eta):
            for node in range(len(NODES)):
                fill_terms(rows, row, eta + _SPAN * room * NODES[node], expansion.values, node)
            add_row(expansion, x, _SPAN * room, 1.0 if moved >= 0 else -1.0)


@inner_kernel
def maximise_expanded(
    expansion: TaylorSums, beta: Floats, work: NewtonWork, residual_df: int
) -> float:
    """Move `beta` to the root of the expanded score, and return the dispersion there.

    NaN means that the expansion cannot be trusted there. Its error is judged by its last terms.
    """
    p, degree, shift = beta.size, len(expansion.monomials.starts) - 2, work.trial
    move(beta, expansion.origin, -1.0, shift)
    visit(expansion, shift)
    for j in range(p):
        for k in range(j + 1):
            work.information[j, k] = -second_moment(expansion, SCORE, j, k)
    if math.isnan(log_determinant(work.information, work.factor)):
        return math.nan
    dispersion = 1.0
    for _ in range(_MOST_ITERATIONS):
        for j in range(p):
            work.gradient[j] = first_moment(expansion, SCORE, j, 0, degree)
        decrement = solve(work.factor, work.gradient, work.step)
        move(shift, work.step, 1.0, shift)
        visit(expansion, shift)
        if len(expansion.moments) > PEARSON:
            dispersion = total(expansion, PEARSON) / residual_df
        if decrement < _TOLERANCE**2 * dispersion:
            length = 0.0
            for j in range(p):
                work.gradient[j] = first_moment(expansion, SCORE, j, degree - 1, degree)
                length += shift[j] ** 2
            ratio = min(expansion.steepest[0] * math.sqrt(length) / degree, 1.0)
            error = ratio * math.sqrt(solve(work.factor, work.gradient, work.step) / dispersion)
            if not error < _MOST_ERROR:
                break
            move(expansion.origin, shift, 1.0, beta)
            return dispersion
    return math.nan
