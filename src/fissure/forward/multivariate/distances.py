"""The multivariate search's steps: a subset's mean and covariance, and Mahalanobis distances."""

import math
from typing import NamedTuple

import numpy as np

from fissure.forward.core.bands import MAX_DEPTH, plain_extremes
from fissure.forward.core.loop import SearchState, advance, run_search
from fissure.forward.core.records import Path
from fissure.forward.core.whitening import new_block, squared_lengths
from fissure.models.numerics.cholesky import invert_factor, log_determinant
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel

_TIE = 1e-9
_MOST_CANCELLATION = 1e3  # of a column's scatter by rows that leave, before it is summed afresh


class DistanceStepper(NamedTuple):
    """A `Stepper` whose fit is a centre μ and a lower triangle W, with distances ‖W(y − μ)‖.

    If the fit was μ₀, W₀ at an anchor and z = W₀(y − μ₀), a distance is now ‖Az + b‖ with
    A = W·W₀⁻¹ and b = W(μ₀ − μ). So it has changed by at most ‖A − I‖·‖z‖ + ‖b‖.
    """

    Y: Floats
    first: int  # the size of the start
    mean: Floats
    scatter: Floats  # lower triangle
    largest: Floats  # each column's greatest scatter since it was last summed afresh
    factor: Floats  # scratch
    centres: Floats  # by anchor, and last that of the latest subset of full rank
    roots: Floats  # likewise: W⁻¹
    whitener: Floats
    block: Floats  # scratch
    means: Floats  # by step
    variances: Floats  # by step
    log_determinants: Floats  # by step; NaN where the covariance is singular

    def refit(self, step: int, moves: Ints, inside: Bools) -> bool:
        _refit(self, step, moves, inside)
        return True

    def measure(self, rows: Ints, values: Floats) -> None:
        squared_lengths(self.Y, rows, self.centres[MAX_DEPTH], self.whitener, self.block, values)
        for at in range(rows.size):
            values[at] = math.sqrt(values[at])

    def extremes(self, rows: Ints, values: Floats, inside: Bools) -> tuple[float, float]:
        return plain_extremes(rows, values, inside)

    def anchor(
        self, depth: int, rows: Ints, inside: Bools, values: Floats, sensitivities: Floats
    ) -> None:
        v = self.mean.size
        for i in range(v):
            self.centres[depth, i] = self.centres[MAX_DEPTH, i]
            for j in range(i + 1):
                self.roots[depth, i, j] = self.roots[MAX_DEPTH, i, j]
        self.measure(rows, values)
        typical = _typical_cut_off(v)
        for at in range(rows.size):
            sensitivities[at] = max(values[at] / typical, 1.0)

    def drift(self, depth: int) -> float:
        return _drift(self.whitener, self.roots, self.centres, depth)


def run_multivariate(
    Y: Floats, start: Ints, until: int | None = None
) -> tuple[Path, Floats, Floats, DistanceStepper]:
    """Return the path, the least distances outside, the greatest inside, and the fits.

    The columns must be roughly centred and scaled, and the start of full rank.
    """
    v, n_steps = Y.shape[1], (until or len(Y)) - len(start) + 1
    stepper = DistanceStepper(
        Y=Y,
        first=len(start),
        mean=np.zeros(v),
        scatter=np.zeros((v, v)),
        largest=np.zeros(v),
        factor=np.zeros((v, v)),
        centres=np.zeros((MAX_DEPTH + 1, v)),
        roots=np.tile(np.eye(v), (MAX_DEPTH + 1, 1, 1)),
        whitener=np.eye(v),
        block=new_block(v),
        means=np.empty((n_steps, v)),
        variances=np.empty((n_steps, v)),
        log_determinants=np.empty(n_steps),
    )
    state = run_search(_advance, stepper, [Y], start, _TIE, until)
    singular = np.isnan(stepper.log_determinants)
    state.nearest[singular | np.isinf(state.nearest)] = state.farthest[singular] = np.nan
    return state.path(), state.nearest, state.farthest, stepper


@kernel
def _advance(stepper: DistanceStepper, state: SearchState, budget: int) -> None:
    advance(stepper, state, budget)


@inner_kernel
def _refit(stepper: DistanceStepper, step: int, moves: Ints, inside: Bools) -> None:
    mean, scatter, largest = stepper.mean, stepper.scatter, stepper.largest
    v, size = mean.size, stepper.first + step - 1 if step else 0
    for sign in (1, -1):  # entries first, so that the subset is never empty
        for move in moves:
            if (move >= 0) == (sign > 0):
                size += sign
                _update(mean, scatter, stepper.Y, max(move, ~move), size, sign)
        for i in range(v):
            largest[i] = max(largest[i], scatter[i, i])
    if _has_cancelled(scatter, largest):
        _sum_afresh(stepper, inside)
    log_volume = log_determinant(scatter, stepper.factor) - v * math.log(size - 1)
    stepper.log_determinants[step] = log_volume
    for i in range(v):
        stepper.means[step, i], stepper.variances[step, i] = mean[i], scatter[i, i] / (size - 1)
    if math.isnan(log_volume):
        return
    roots, whitener, scale = stepper.roots, stepper.whitener, 1 / math.sqrt(size - 1)
    for i in range(v):
        stepper.centres[MAX_DEPTH, i] = mean[i]
        for j in range(i + 1):
            roots[MAX_DEPTH, i, j] = scale * stepper.factor[i, j]
    invert_factor(roots[MAX_DEPTH], whitener)


@inner_kernel
def _update(mean: Floats, scatter: Floats, Y: Floats, row: int, size: int, sign: int) -> None:
    """Add or remove a row by Welford's rule, which leaves `size` rows."""
    weight = sign * (size - sign) / size
    for i in range(mean.size):
        scaled = weight * (Y[row, i] - mean[i])
        for j in range(i + 1):
            scatter[i, j] += scaled * (Y[row, j] - mean[j])
    for i in range(mean.size):
        mean[i] += sign * (Y[row, i] - mean[i]) / size


@inner_kernel
def _has_cancelled(scatter: Floats, largest: Floats) -> bool:
    for i in range(largest.size):
        if largest[i] > _MOST_CANCELLATION * scatter[i, i]:
            return True
    return False


@inner_kernel
def _sum_afresh(stepper: DistanceStepper, inside: Bools) -> None:
    mean, scatter, size = stepper.mean, stepper.scatter, 0
    for i in range(mean.size):
        mean[i] = stepper.largest[i] = 0.0
        for j in range(i + 1):
            scatter[i, j] = 0.0
    for row in range(inside.size):
        if inside[row]:
            size += 1
            _update(mean, scatter, stepper.Y, row, size, 1)


@inner_kernel
def _typical_cut_off(n_variables: int) -> float:
    """Return the distance of the edge of a ball that rows fill evenly."""
    return math.sqrt(n_variables + 2.0)


@inner_kernel
def _drift(whitener: Floats, roots: Floats, centres: Floats, depth: int) -> float:
    """Bound ‖A − I‖ by the mean of its diagonal and the Frobenius norm of the rest."""
    v, trace, squares, shift = len(whitener), 0.0, 0.0, 0.0
    for i in range(v):
        b = 0.0
        for j in range(i + 1):
            b += whitener[i, j] * (centres[depth, j] - centres[MAX_DEPTH, j])
            entry = -1.0 if i == j else 0.0
            for k in range(j, i + 1):
                entry += whitener[i, k] * roots[depth, k, j]
            squares += entry * entry
            trace += entry if i == j else 0.0
        shift += b * b
    norm = abs(trace) / v + math.sqrt(max(squares - trace * trace / v, 0.0))
    return min(norm, math.sqrt(squares)) * _typical_cut_off(v) + math.sqrt(shift)
