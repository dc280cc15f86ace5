"""Find where the baseline jumps along a variable, so that the centring does not blur the jump.

Bins and subsamples place a jump only roughly. If the treatment jumps there too, the rows near it
have errors in both e(x) and m(x), whose product biases the effect. A clear jump's place is known to
a few rows however large the table, so it can be made a term and the edge of a bin.
"""

import numpy as np
from numpy.polynomial.legendre import legvander

from fissure.data.encoding import Column
from fissure.models.numerics.least_squares import least_squares
from fissure.runtime.arrays import Floats

_MOST_DEGREE = 4  # of the polynomial in the ranks, which keeps a curve from counting as a jump
_CUTS_PER_DEGREE = 3  # with fewer, that polynomial would take up a jump too
_CLEAR = 20  # in χ²; the largest over all cuts seldom passes it by chance
_MOST_STEPS = 3
_TRIM = 0.02  # of the rows, at each end


def find_steps(column: Column, slopes: Floats, curvatures: Floats) -> list[float]:
    """Return the cuts at which a fit's working residuals clearly jump, the clearest first."""
    kind, values = column.variable.kind, column.values
    if kind == "nominal":
        return []
    known = np.flatnonzero(~np.isnan(values) if kind == "numeric" else values >= 0)
    order = known[np.argsort(values[known])]
    values, g, h = values[order], slopes[order], curvatures[order].clip(0)
    ends = np.flatnonzero(np.diff(values))  # the last row left of each cut
    ends = ends[np.minimum(ends + 1, len(values) - ends - 1) >= _TRIM * len(values)]
    degree = min(len(ends) // _CUTS_PER_DEGREE, _MOST_DEGREE)
    if not degree or not h.any():
        return []
    X = legvander(2 * values.searchsorted(values) / len(values) - 1, degree).astype(np.float64)
    rounding, before = 1e-12 * (g @ g) / h.mean(), h.cumsum()[ends]
    steps: list[float] = []
    for _ in range(_MOST_STEPS):
        # The score test of each cut's indicator, given X.
        Q = X @ least_squares(X, g, h).whitener
        rest = g - h * (Q @ (g @ Q))
        variances = before - np.square((Q.T * h).cumsum(axis=1)[:, ends]).sum(axis=0)
        gains = rest.cumsum()[ends] ** 2 / np.where(variances > 1e-8 * before, variances, np.inf)
        if gains.max() <= _CLEAR * (rest @ rest) / h.sum() + rounding:
            break
        end = ends[gains.argmax()]
        steps.append(values[end] / 2 + values[end + 1] / 2)
        X = np.column_stack([X, values > steps[-1]])
    return steps
