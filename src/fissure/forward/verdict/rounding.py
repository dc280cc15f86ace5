"""Tell the steps that a rounded response makes in r(m) from those that outliers make.

Where the response takes few values and the regressors do not blur them, residuals are nearly tied,
and r(m) jumps out of its envelopes from one tied set to the next. Drawing each response from
within its rounding interval breaks the ties and leaves the outliers where they were.
"""

from typing import NamedTuple

import numpy as np

from fissure.runtime.arrays import Bools, Floats, Ints

_ROWS_A_VALUE = 3
_UNEVEN = 1.5  # the ratio of neighbouring gaps is 1 on a grid, and typically 3 off one
_COARSE = 0.15  # the share of rows at one value, which a step of 0.4 standard deviations gives
_PROBED_ROWS, _FEW_ROWS = 5_000, 5


class Grid(NamedTuple):
    """The values that a response was rounded to. They may since have been transformed."""

    cells: Ints  # by row: the place of its value among the distinct ones
    lower: Floats  # by cell: the interval that rounds to it
    upper: Floats
    step: float  # the width of a typical row's interval

    def drawn(self, rng: np.random.Generator) -> Floats:
        """Return a value for each row from within its interval."""
        return rng.uniform(self.lower[self.cells], self.upper[self.cells])


def find_grid(y: Floats) -> Grid | None:
    """Return the grid that the response lies on, if its values repeat and are evenly spread."""
    values = np.unique(y)
    if not 2 <= len(values) <= len(y) / _ROWS_A_VALUE:
        return None
    cells = np.searchsorted(values, y)
    gaps = np.pad(np.diff(values), 1, mode="edge")
    if np.median(np.abs(np.diff(np.log(gaps)))[cells]) > np.log(_UNEVEN):
        return None
    # The gap to an outlier is no step of the grid.
    beside = np.pad(gaps, 1, mode="edge")
    gaps = np.minimum(gaps, 2 * np.minimum(beside[:-2], beside[2:]))
    gaps[[0, -1]] = gaps[[1, -2]]
    lower, upper = values - gaps[:-1] / 2, values + gaps[1:] / 2
    return Grid(cells, lower, upper, float(np.median((upper - lower)[cells])))


def point_mass(y: Floats) -> Bools:
    """Return the rows at a value, such as 0, that a quarter of them hold and no grid explains.

    With only a few other rows the value is an exact fit, and they are its outliers.
    """
    values, counts = np.unique(y[:: 1 + len(y) // _PROBED_ROWS], return_counts=True)
    *_, second, first = 0, *np.sort(counts)
    is_mass = 0.25 <= first / counts.sum() <= 0.97 and first > 5 * second
    return (y == values[counts.argmax()]) & is_mass & (counts.sum() - first > _FEW_ROWS)


def jitter_rounded(Y: Floats, seed: int) -> tuple[Floats, dict[int, float]]:
    """Draw coarsely rounded values within their intervals. Also return those columns' steps."""
    rng, spread, steps = np.random.default_rng([seed, 2]), Y.copy(), {}
    for j, grid in enumerate(map(find_grid, Y.T)):
        if grid is not None and np.bincount(grid.cells).max() > _COARSE * len(Y):
            spread[:, j] = grid.drawn(rng)
            steps[j] = grid.step
    return spread, steps
