"""Take a linear regression from its start to the end of the search."""

from typing import NamedTuple

import numpy as np

from fissure.forward.core.factor import QRFactor
from fissure.forward.core.loop import run_search
from fissure.forward.core.records import Path
from fissure.forward.core.subsets import first_full_rank
from fissure.forward.linear.steps import advance_linear, new_stepper
from fissure.runtime.arrays import Floats, Ints

_TIE = 1e-9  # of the response's spread
_TIE_IN_NOISE = 1e-6  # of the residuals' spread
_ROUNDING = 64 * np.finfo(float).eps
_PROBED_ROWS = 2_000
_LARGE_PLANE = 200  # rows; the loop would look at them all at each step, since they are tied


class LinearRun(NamedTuple):
    """A path, with what was monitored at each step. A step that lacks rank has NaN."""

    path: Path
    roots: Floats  # of the residual sum of squares
    nearest: Floats  # the least |e| / √(1 + h) outside the subset
    farthest: Floats  # the greatest |e| / √(1 − h) inside it
    tolerance: float


def run_linear(factor: QRFactor, start: Ints, until: int | None) -> LinearRun:
    """Search from `start`, given a factor of no rows, to the subset of `until` rows or of all."""
    last = until or len(factor.y)
    design = factor.X[start] - factor.centres[:-1]
    scales = np.abs(design).max(axis=0, initial=0.0)
    b = np.linalg.lstsq(design / scales, factor.y[start] - factor.centres[-1])[0] / scales
    tolerance = _tolerance(factor, b)
    plane = _rows_on_plane(factor, b, tolerance)[:last]
    skips = len(plane) > len(start) + _LARGE_PLANE and np.isin(start, plane).all()
    first = plane if skips else start
    stepper = new_stepper(factor, len(first), last - len(first) + 1)
    state = run_search(advance_linear, stepper, [factor.X, factor.y], first, tolerance, until)
    rest = LinearRun(state.path(), stepper.scales, state.nearest, state.farthest, tolerance)
    return _across_plane(factor.X, start, rest) if skips else rest


def _rows_on_plane(factor: QRFactor, b: Floats, tolerance: float) -> Ints:
    """Return the rows that a fit passes through, or none if any row is too near to tell."""
    sizes = factor.X @ b
    sizes -= factor.y
    sizes += factor.centres[-1] - factor.centres[:-1] @ b
    near = np.flatnonzero(np.abs(sizes, out=sizes) < 4 * tolerance)
    return near if (sizes[near] <= tolerance / 2).all() else near[:0]


def _across_plane(X: Floats, start: Ints, rest: LinearRun) -> LinearRun:
    """Put the steps from `start` before a search that begins with all the rows on its plane.

    Those rows are tied, so each subset after the start holds the lowest of them.
    """
    path, size = rest.path, len(start)
    plane = path.start
    second = plane[: size + 1]
    entering, leaving = np.setdiff1d(second, start), np.setdiff1d(start, second)
    head = np.concatenate([np.sort(start), entering, ~leaving, plane[size + 1 :]], dtype=np.int32)
    extra = 2 * len(leaving)
    ends = np.concatenate([[size], np.arange(size + 1, len(plane)) + extra, path.ends + extra])
    zeros = np.zeros(len(plane) - size)
    n_for_rank = np.searchsorted(plane, first_full_rank(X, plane).max(initial=0)) + 1
    zeros[1 : max(n_for_rank - size, 0)] = np.nan
    return LinearRun(
        Path(n_rows=path.n_rows, moves=np.append(head, path.moves[len(plane) :]), ends=ends),
        np.append(zeros, rest.roots),
        np.append(zeros, rest.nearest),
        np.append(zeros, rest.farthest),
        rest.tolerance,
    )


def _tolerance(factor: QRFactor, b: Floats) -> float:
    """Return the distance within which residuals are tied, and below which they are zero.

    It is a billionth of the response's spread, unless the model explains so much that this would
    be felt among the residuals.
    """
    centres, stride = factor.centres, 1 + len(factor.y) // _PROBED_ROWS
    X, y = factor.X[::stride], factor.y[::stride]
    centred = y - centres[-1]
    sizes = np.abs([centred, centred - (X - centres[:-1]) @ b, np.abs(y) + np.abs(X) @ np.abs(b)])
    spread, noise, magnitude = np.partition(sizes, 3 * len(y) // 4)[:, 3 * len(y) // 4]
    spread = spread or np.abs(centred).mean()
    rounding = _ROUNDING * magnitude
    if noise > _TIE * spread / 1000 + rounding:
        return min(max(_TIE * spread, rounding), max(_TIE_IN_NOISE * noise, rounding / 16))
    return max(_TIE * spread, rounding, np.finfo(float).tiny)
