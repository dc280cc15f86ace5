"""Linear regression as the search loop sees it.

The bands need two bounds. With R₀ the triangle at an anchor and h₀ a row's leverage there, the
residual has since moved by at most √h₀ · |R₀(b − b₀)|. And the leverage is at most h₀ times the
leverage inflation since then, the product of 1 / (1 − h) over the rows that have left.
The first is Cauchy–Schwarz. The second holds because deleting a row of leverage h leaves X'X at
least 1 − h times what it was, and adding a row raises no leverage.
"""

from typing import NamedTuple

import numpy as np

from fissure.forward.core.bands import MAX_DEPTH, plain_extremes
from fissure.forward.core.factor import QRFactor, leading_rank, solve, update
from fissure.forward.core.loop import SearchState, advance
from fissure.forward.core.whitening import BLOCK_ROWS, new_block, squared_length, squared_lengths
from fissure.models.numerics.cholesky import invert_factor
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel

_GROWTH = 3.0  # an anchor holds until some leverage may have grown by this factor
_LOOSENESS = 1.3
_MOST_INFLATION = 1e100
_UNIT_LEVERAGE = 1e-9  # a row whose leverage is this near 1 has no studentised residual


class LinearStepper(NamedTuple):
    """The fit to the present subset, or the last one that had full rank. See `Stepper`."""

    factor: QRFactor
    coefficients: Floats  # of the centred columns
    root: Floats  # R, the regressors' part of the triangle
    whitener: Floats  # (R')⁻¹
    scales: Floats  # by step: the root of the residual sum of squares; NaN if rank is lacking
    step: Ints  # (1,)
    inflation: Floats  # (1,): since the bounds were last reset
    leverage_bounds: Floats  # by row: times the inflation, at least its leverage
    anchor_coefficients: Floats
    anchor_roots: Floats
    anchor_inflation: Floats  # the inflation at which no leverage was above its value at the anchor
    anchor_units: Floats  # the leverage of a typical row
    anchor_ages: Floats  # inflation / unit when the leverages of the band were last worked out
    block: Floats  # scratch
    n_start: int

    def refit(self, step: int, moves: Ints, inside: Bools) -> bool:
        triangle, p = self.factor.triangle, self.coefficients.size
        self.inflation[0] /= update(self.factor, moves, inside)
        self.step[0] = step
        if leading_rank(triangle) < p:
            self.inflation[0] = np.inf
            return True
        self.scales[step] = triangle[p, p]
        solve(triangle, self.coefficients)
        invert_factor(triangle.T, self.whitener)
        for j in range(p):
            for k in range(j, p):
                self.root[j, k] = triangle[j, k]
        if self.inflation[0] > _MOST_INFLATION:
            self.inflation[0] = 1.0
            for row in range(inside.size):
                self.leverage_bounds[row] = np.inf
            for depth in range(MAX_DEPTH):
                self.anchor_inflation[depth] = self.anchor_ages[depth] = 0.0
        return True

    def measure(self, rows: Ints, values: Floats) -> None:
        X, y, centres, b = self.factor.X, self.factor.y, self.factor.centres, self.coefficients
        for first in range(0, rows.size, BLOCK_ROWS):
            some, residuals = rows[first : first + BLOCK_ROWS], values[first:]
            for at in range(some.size):
                residuals[at] = y[np.uint32(some[at])] - centres[b.size]
            for j in range(b.size):
                centre, slope = centres[j], b[j]
                for at in range(some.size):
                    residuals[at] -= (X[np.uint32(some[at]), j] - centre) * slope
        for at in range(rows.size):
            values[at] = abs(values[at])

    def extremes(self, rows: Ints, values: Floats, inside: Bools) -> tuple[float, float]:
        """Return the least |e| / √(1 + h) outside, and the greatest |e| / √(1 − h) inside."""
        if np.isnan(self.scales[self.step[0]]):
            return np.nan, np.nan
        inflation, bounds = self.inflation[0], self.leverage_bounds
        nearest, farthest = plain_extremes(rows, values, inside)
        nearest, farthest = nearest**2, max(farthest, 0.0) ** 2
        for at in range(rows.size):
            row, square = np.uint32(rows[at]), values[at] ** 2
            most = inflation * bounds[row]
            matters = (
                square > farthest * (1 - most) if inside[row] else square < nearest * (1 + most)
            )
            if not (matters or most == np.inf):
                continue
            leverage = squared_length(self.factor.X, row, self.factor.centres, self.whitener)
            bounds[row] = leverage / inflation
            if not inside[row]:
                nearest = min(nearest, square / (1 + leverage))
            elif leverage < 1 - _UNIT_LEVERAGE:
                farthest = max(farthest, square / (1 - leverage))
        return np.sqrt(nearest), np.sqrt(farthest)

    def anchor(
        self, depth: int, rows: Ints, inside: Bools, values: Floats, sensitivities: Floats
    ) -> None:
        p, inflation = self.coefficients.size, self.inflation[0]
        unit = max(p, 1) / max(self.n_start + self.step[0], 1)
        self.anchor_units[depth], self.anchor_inflation[depth] = unit, inflation
        # A bound on a leverage does as well as the leverage, while the two are still close.
        stale = not inflation / unit < _LOOSENESS * self.anchor_ages[depth - 1]
        if stale:
            self.anchor_ages[depth - 1] = inflation / unit
        self.anchor_ages[depth] = self.anchor_ages[depth - 1]
        for j in range(p):
            self.anchor_coefficients[depth, j] = self.coefficients[j]
            for k in range(j, p):
                self.anchor_roots[depth, j, k] = self.root[j, k]
        self.measure(rows, values)
        bounds, leverages = self.leverage_bounds, sensitivities
        if stale:
            X, centres = self.factor.X, self.factor.centres
            squared_lengths(X, rows, centres, self.whitener, self.block, leverages)
            for at in range(rows.size):
                bounds[np.uint32(rows[at])] = leverages[at] / inflation
        for at in range(rows.size):
            row = np.uint32(rows[at])
            leverages[at] = (1 - 2 * inside[row]) * inflation * bounds[row]  # negative inside
        for at in range(rows.size):  # apart, so that the roots vectorise
            spread = 1 + _GROWTH * leverages[at]
            values[at] /= np.sqrt(spread)  # NaN, which is no bound, if the leverage may reach 1
            sensitivities[at] = np.sqrt(abs(leverages[at]) / (unit * spread))

    def drift(self, depth: int) -> float:
        p, inflation = self.coefficients.size, self.inflation[0]
        if inflation > _GROWTH * self.anchor_inflation[depth] and inflation < np.inf:
            # The inflation overstates the growth, since it forgets the rows that entered.
            growth = _growth(self.anchor_roots[depth], self.whitener)
            if not 0 < growth < 0.8 * _GROWTH:
                return np.inf
            self.anchor_inflation[depth] = inflation / growth
        total = 0.0
        for j in range(p):
            shift = 0.0
            for k in range(j, p):
                change = self.coefficients[k] - self.anchor_coefficients[depth, k]
                shift += self.anchor_roots[depth, j, k] * change
            total += shift**2
        return np.sqrt(total * self.anchor_units[depth])


def new_stepper(factor: QRFactor, n_start: int, n_steps: int) -> LinearStepper:
    """Return the stepper of a search that has not begun."""
    n_rows, p = factor.X.shape
    return LinearStepper(
        factor=factor,
        coefficients=np.zeros(p),
        root=np.zeros((p, p)),
        whitener=np.zeros((p, p)),
        scales=np.full(n_steps, np.nan),
        step=np.zeros(1, dtype=np.intp),
        inflation=np.full(1, np.inf),
        leverage_bounds=np.empty(n_rows),
        anchor_coefficients=np.zeros((MAX_DEPTH, p)),
        anchor_roots=np.zeros((MAX_DEPTH, p, p)),
        anchor_inflation=np.zeros(MAX_DEPTH),
        anchor_units=np.zeros(MAX_DEPTH),
        anchor_ages=np.zeros(MAX_DEPTH),
        block=new_block(p),
        n_start=n_start,
    )


@kernel
def advance_linear(stepper: LinearStepper, state: SearchState, budget: int) -> None:
    """The compiled entry to the loop."""
    advance(stepper, state, budget)


@inner_kernel
def _growth(anchor_root: Floats, whitener: Floats) -> float:
    """Bound the factor by which any leverage has grown, the squared norm of M = R₀R⁻¹.

    That is at most the square of M's largest diagonal entry plus the length of all the rest.
    """
    diagonal, rest = 0.0, 0.0
    for j in range(len(whitener)):
        diagonal = max(diagonal, anchor_root[j, j] * whitener[j, j])
        for i in range(j):
            entry = 0.0
            for k in range(i, j + 1):
                entry += anchor_root[i, k] * whitener[j, k]
            rest += entry**2
    return (diagonal + np.sqrt(rest)) ** 2
