"""The rows that decide the fit to a binary subset which is separated, or nearly so.

Its coefficients are huge, so all but the rows near the decision boundary are negligible.
Scale (β, 1) to length 1, and a row's margin moves by at most its length times the distance that
this direction moves. So a list of the rows within some width of one boundary serves for many steps.
"""

import math
from typing import NamedTuple

import numpy as np

from fissure.forward.glm.rows import NEGLIGIBLE, GlmRows, dot_row
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel

SMALLEST_SUBSET = 2_000  # a smaller one is as quickly fitted whole

_ROOM = 3.0  # the width, in margins at which a row is negligible,
_LEAST_WIDTH = 300.0  # and at least this over the size of the subset
_LARGEST_SHARE = 0.4


class Boundary(NamedTuple):
    """A list of the subset's rows that lacks only those far on their own side."""

    rows: Ints
    is_listed: Bools
    sizes: Ints  # the rows listed, which is 0 if there is no list; the most that it may grow to
    direction: Floats  # (n_coefficients + 1,)
    width: Floats  # (1,)
    separator: Floats  # scratch
    smallest_subset: int


def new_boundary(n_rows: int, p: int, *, is_used: bool) -> Boundary:
    """Return a boundary with no list."""
    room = n_rows * is_used
    return Boundary(
        rows=np.empty(room, dtype=np.int32),
        is_listed=np.zeros(room, dtype=bool),
        sizes=np.zeros(2, dtype=np.intp),
        direction=np.zeros(p + 1),
        width=np.zeros(1),
        separator=np.zeros(p),
        smallest_subset=SMALLEST_SUBSET if is_used else n_rows + 1,
    )


@inner_kernel
def draw_boundary(
    boundary: Boundary, rows: GlmRows, lengths: Floats, members: Ints, beta: Floats
) -> None:
    """List those of all the `members` that are near the boundary of `beta`, unless most are."""
    for row in boundary.rows[: boundary.sizes[0]]:
        boundary.is_listed[row] = False
    boundary.sizes[0] = 0
    if members.size < boundary.smallest_subset:
        return
    length, size = length_of(beta, 1.0), 0
    boundary.width[0] = max(_ROOM * NEGLIGIBLE / length, _LEAST_WIDTH / members.size)
    for j in range(beta.size):
        boundary.direction[j] = beta[j] / length
    boundary.direction[beta.size] = 1 / length
    for row in members:
        margin = rows.sides[row] * (dot_row(rows.Z, row, beta) + rows.offset[row])
        boundary.rows[size] = row
        size += not margin > length * boundary.width[0] * max(lengths[row], 1.0)
    if size < _LARGEST_SHARE * members.size:
        boundary.sizes[0], boundary.sizes[1] = size, 2 * size
        for row in boundary.rows[:size]:
            boundary.is_listed[row] = True


@inner_kernel
def admit(boundary: Boundary, moves: Ints) -> None:
    """Add to the list, if there is one, the rows that enter."""
    for row in moves:
        if boundary.sizes[0] and row >= 0 and not boundary.is_listed[row]:
            boundary.rows[boundary.sizes[0]], boundary.is_listed[row] = row, True
            boundary.sizes[0] += 1


@inner_kernel
def list_boundary(boundary: Boundary, inside: Bools, members: Ints) -> int:
    """Put the listed rows that are inside in `members` and count them, or 0 if the list doubled."""
    size = 0
    for row in boundary.rows[: boundary.sizes[0] * (boundary.sizes[0] <= boundary.sizes[1])]:
        if inside[row]:
            members[size] = row
            size += 1
    return size


@inner_kernel
def least_margin(boundary: Boundary, vector: Floats, offsets: float) -> float:
    """Bound the margins of the rows not listed, under `vector` and so many times their offsets.

    The bound holds if it is positive.
    """
    length = length_of(vector, offsets)
    squares = (offsets / length - boundary.direction[vector.size]) ** 2
    for j in range(vector.size):
        squares += (vector[j] / length - boundary.direction[j]) ** 2
    return length * (boundary.width[0] - math.sqrt(squares))


@inner_kernel
def length_of(vector: Floats, last: float) -> float:
    """Return the length of `vector` with one more entry."""
    squares = last * last
    for value in vector:
        squares += value * value
    return math.sqrt(squares)
