"""The steps of a GLM's search: refit the subset, and order the rows by their deviance residuals."""

import math
from typing import NamedTuple

import numpy as np

from fissure.forward.core.bands import plain_extremes
from fissure.forward.core.loop import N_ANCHORS, SearchState, advance
from fissure.forward.glm.boundary import (
    Boundary,
    admit,
    draw_boundary,
    least_margin,
    length_of,
    list_boundary,
    new_boundary,
)
from fissure.forward.glm.fit import (
    CONVERGED,
    ON_THE_PLANE,
    SEPARATED,
    SINGULAR,
    NewtonWork,
    assign,
    deviance,
    margin,
    maximise,
    new_work,
    order_separated,
    separates,
)
from fissure.forward.glm.rows import NEGLIGIBLE, RANKS, GlmRows, derivatives, dot_row, eta_scale
from fissure.forward.glm.taylor import TaylorSums, degree_for, new_expansion
from fissure.forward.glm.taylor_fit import apply_moves, expand, maximise_expanded
from fissure.models.regression.families import unit_deviance
from fissure.models.regression.links import CAUCHIT
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel

# How a step was fitted, beyond the outcomes of `maximise`.
RENEWED, EXPANDED = 3, 4  # directly, and then expanded there; from that expansion
_HELD = 5  # still separated, and ordered by an earlier step's fit
_UNFITTED = 6

_FEWEST_ROWS_TO_EXPAND = 600  # smaller tables do not repay compiling that code
_SMALLEST_EXPANDED = 100
_FEWEST_USEFUL_STEPS = 4  # steps. An expansion that lasts no longer costs more than it saves
_PAUSE = 24  # the steps without one that follow
_ALWAYS_REFITTED = 64  # a separated subset of up to so many rows gets Firth's fit at every step,
_GROWTH_BETWEEN_REFITS = 1 / 16  # and a larger one whenever it has grown by this share
_WORK_BETWEEN_RETURNS = 2**36
_LONGEST_MOVE = 0.25  # of a row's `eta_scale`, for the bound on its residual's slope to hold


class GlmStepper(NamedTuple):
    """A `Stepper` for a GLM.

    A balanced search compares ones only with ones and zeros with zeros. It orders them by η, in
    the direction in which they fit worse and over √(1 + ‖β‖²), which neither underflows nor drifts
    much while the coefficients of a nearly separated subset run away.
    """

    rows: GlmRows
    is_balanced: bool
    has_dispersion: bool
    first: int  # the size of the start
    lengths: Floats  # of the rows of Z
    safe: Floats  # coefficients that are valid for every row
    betas: Floats  # by anchor, and last those of the present fit
    limits: Floats  # by anchor: how far the coefficients may go
    units: Floats  # by anchor: the drift for each unit of that
    members: Ints  # scratch
    work: NewtonWork
    boundary: Boundary
    is_certified: Bools  # (1,): whether `work.separator` is known to separate the subset
    expansion: TaylorSums | None
    clock: Ints  # the present step; the last direct fit; the step from which to expand again
    coefficients: Floats  # by step, like all that follow
    outcomes: Ints
    dispersions: Floats  # 1, or Pearson's estimate
    edges: Floats  # (n_steps, 2, 2): the `extremes` of a balanced search's zeros and ones

    def refit(self, step: int, moves: Ints, inside: Bools) -> None:
        rows, work, size = self.rows, self.work, self.first + step
        beta, fitted, members = self.betas[N_ANCHORS], self.coefficients[step], self.members[:size]
        self.clock[0] = step
        was_separated = step > 0 and self.outcomes[step - 1] == SEPARATED
        admit(self.boundary, moves)
        if was_separated and _stays_separated(
            rows, moves, inside, members, work, self.is_certified[0]
        ):
            has_grown = step - self.clock[1] >= _GROWTH_BETWEEN_REFITS * size
            is_due = has_grown or size <= _ALWAYS_REFITTED or size == inside.size
            outcome = SEPARATED if is_due else _HELD
        else:
            outcome = EXPANDED if _refit_expanded(self, self.expansion, step, moves) else _UNFITTED
        if outcome in (SEPARATED, _UNFITTED):
            outcome, n_members = _fit_directly(self, step, moves, inside, outcome == SEPARATED)
            members = members[:n_members]
        if outcome in (CONVERGED, SEPARATED):
            self.clock[1] = step
            assign(beta, fitted)
            if self.has_dispersion:
                self.dispersions[step] = _pearson(rows, members, beta) / (size - beta.size)
        elif outcome == _HELD:
            outcome, self.dispersions[step] = SEPARATED, self.dispersions[step - 1]
        if outcome == CONVERGED and size >= _SMALLEST_EXPANDED and step >= self.clock[2]:
            outcome = _renew(self.expansion, rows, members, beta)
        self.outcomes[step] = outcome
        assign(fitted, beta)

    def measure(self, rows: Ints, values: Floats) -> None:
        _measure(self.rows, self.betas[N_ANCHORS], self.is_balanced, rows, values)

    def extremes(self, rows: Ints, values: Floats, inside: Bools) -> tuple[float, float]:
        nearest, farthest = plain_extremes(rows, values, inside)
        if self.is_balanced and rows.size:
            step, stratum = self.clock[0], int(self.rows.y[rows[0]])
            self.edges[step, stratum, 0], self.edges[step, stratum, 1] = nearest, farthest
        return nearest, farthest

    def anchor(
        self, anchor: int, rows: Ints, inside: Bools, values: Floats, sensitivities: Floats
    ) -> None:
        """Bound each residual's slope in η over the moves that the anchor's limit allows."""
        data, beta, lengths = self.rows, self.betas[N_ANCHORS], self.lengths
        assign(self.betas[anchor], beta)
        _measure(data, beta, self.is_balanced, rows, values)
        limit = math.inf if self.is_balanced else _limit(data, beta, lengths, rows)
        total, n_bounded = 0.0, 0
        for at, row in enumerate(rows):
            slope = 1.0
            if not self.is_balanced:
                eta, y = dot_row(data.Z, row, beta) + data.offset[row], data.y[row]
                moved = limit * lengths[row] / eta_scale(data.family, data.link, y, eta)
                score, weight, _ = derivatives(data.family, data.link, y, eta)
                slope = math.sqrt(data.weights[row] * weight)
                if values[at] > 0:
                    slope = max(slope, data.weights[row] * abs(score) / values[at])
                is_bounded = 0 <= moved <= _LONGEST_MOVE and values[at] < math.inf
                slope *= 1 + 2 * moved if is_bounded else math.nan
            sensitivities[at] = slope * lengths[row]
            if sensitivities[at] < math.inf:
                total, n_bounded = total + sensitivities[at], n_bounded + 1
        unit = total / n_bounded if total > 0 else 1.0
        for at in range(rows.size):
            sensitivities[at] /= unit
        self.limits[anchor], self.units[anchor] = limit, unit

    def drift(self, anchor: int) -> float:
        now, then = self.betas[N_ANCHORS], self.betas[anchor]
        a, b = (
            (1 / length_of(now, 1.0), 1 / length_of(then, 1.0)) if self.is_balanced else (1.0, 1.0)
        )
        squares = (a - b) ** 2
        for j in range(now.size):
            squares += (a * now[j] - b * then[j]) ** 2
        distance = math.sqrt(squares)
        return distance * self.units[anchor] if distance <= self.limits[anchor] else math.inf


def new_stepper(
    rows: GlmRows, first: int, beta: Floats, safe: Floats, *, balanced: bool, has_dispersion: bool
) -> GlmStepper:
    """Return a stepper that starts from `first` rows, with `beta` as its first guess."""
    (n_rows, p), n_steps = rows.Z.shape, len(rows.y) - first + 1
    degree = degree_for(p) if n_rows >= _FEWEST_ROWS_TO_EXPAND else 0
    squares = np.einsum("ij,ij->i", rows.Z, rows.Z) + balanced * rows.offset**2
    return GlmStepper(
        rows=rows,
        is_balanced=balanced,
        has_dispersion=has_dispersion,
        first=first,
        lengths=np.sqrt(squares),
        safe=safe,
        betas=np.tile(beta, (N_ANCHORS + 1, 1)),
        limits=np.zeros(N_ANCHORS),
        units=np.zeros(N_ANCHORS),
        members=np.empty(n_rows, dtype=np.int32),
        work=new_work(p),
        boundary=new_boundary(
            n_rows, p, is_used=balanced and not has_dispersion and rows.link.code != CAUCHIT
        ),
        is_certified=np.zeros(1, dtype=bool),
        expansion=new_expansion(p, degree, RANKS[: 1 + has_dispersion]) if degree else None,
        clock=np.zeros(3, dtype=np.intp),
        coefficients=np.empty((n_steps, p)),
        outcomes=np.full(n_steps, SINGULAR, dtype=np.int8),
        dispersions=np.ones(n_steps),
        edges=np.empty((n_steps * balanced, 2, 2)),
    )


def advance_glm(stepper: GlmStepper, state: SearchState, budget: int) -> None:
    """Enter the loop. Its count of work leaves out direct fits, which visit the whole subset."""
    n_rows, p = stepper.rows.Z.shape
    is_direct = stepper.outcomes[max(state.n_steps[0] - 1, 0)] < RENEWED
    affordable = max(_WORK_BETWEEN_RETURNS // (n_rows * (p * p + 100)), 1)
    _advance(stepper, state, min(budget, affordable if is_direct else max(affordable, 2**16)))


@kernel
def _advance(stepper: GlmStepper, state: SearchState, budget: int) -> None:
    advance(stepper, state, budget)


@inner_kernel
def _fit_directly(
    stepper: GlmStepper, step: int, moves: Ints, inside: Bools, is_separated: bool
) -> tuple[int, int]:
    """Fit the rows along the boundary or, if others turn out to matter, the whole subset.

    Returns the outcome, and the number of rows fitted, which come first in `stepper.members`.
    """
    rows, work, boundary, size = stepper.rows, stepper.work, stepper.boundary, stepper.first + step
    beta, fitted = stepper.betas[N_ANCHORS], stepper.coefficients[step]
    assign(boundary.separator, work.separator)
    n_members = list_boundary(boundary, inside, stepper.members) or size
    while True:
        members, outcome = stepper.members[:n_members], SEPARATED
        if n_members == size:
            _list(inside, members)
        if not is_separated:
            assign(fitted, beta if _is_usable(rows, moves, beta) else stepper.safe)
            outcome = maximise(rows, members, fitted, work)
        if outcome == SEPARATED:
            if n_members == size:
                _list(inside, members)
            outcome = order_separated(rows, members, beta, stepper.safe, fitted, work)
        is_certified = outcome == SEPARATED and separates(rows, members, work.separator, work)
        stepper.is_certified[0] = is_certified
        if n_members == size:
            draw_boundary(boundary, rows, stepper.lengths, members, fitted)
            return outcome, size
        holds = outcome == CONVERGED or (
            is_certified and least_margin(boundary, work.separator, 0.0) > 0
        )
        if holds and least_margin(boundary, fitted, 1.0) > NEGLIGIBLE:
            return outcome, n_members
        assign(work.separator, boundary.separator)
        n_members = size


@inner_kernel
def _refit_expanded(
    stepper: GlmStepper, expansion: TaylorSums | None, step: int, moves: Ints
) -> bool:
    if expansion is None:
        return False
    if step == 0 or stepper.outcomes[step - 1] < RENEWED:
        return False
    apply_moves(expansion, stepper.rows, moves)
    beta = stepper.betas[N_ANCHORS]
    dispersion = maximise_expanded(expansion, beta, stepper.work, stepper.first + step - beta.size)
    if math.isnan(dispersion):
        if step - stepper.clock[1] <= _FEWEST_USEFUL_STEPS:
            stepper.clock[2] = step + _PAUSE
        return False
    stepper.dispersions[step] = dispersion
    return True


@inner_kernel
def _renew(expansion: TaylorSums | None, rows: GlmRows, members: Ints, beta: Floats) -> int:
    if expansion is None:
        return CONVERGED
    expand(expansion, rows, members, beta)
    return RENEWED


@inner_kernel
def _list(inside: Bools, members: Ints) -> None:
    """Fill `members`, which has just the room, with the rows inside."""
    row = size = 0
    while size < members.size:
        members[size] = row
        row, size = row + 1, size + inside[row]


@inner_kernel
def _stays_separated(
    rows: GlmRows, moves: Ints, inside: Bools, members: Ints, work: NewtonWork, is_certified: bool
) -> bool:
    """Whether the last separating direction is still one."""
    is_in_doubt = False
    for move in moves:
        gain = margin(rows, max(move, ~move), work.separator)
        if move >= 0 and gain < -ON_THE_PLANE:
            return False
        # A proof stands while the row that it helps most, by 1, is inside.
        is_in_doubt |= move < 0 and (gain > 0.999 or not is_certified)
    if not is_in_doubt:
        return True
    _list(inside, members)
    return separates(rows, members, work.separator, work)


@inner_kernel
def _is_usable(rows: GlmRows, moves: Ints, beta: Floats) -> bool:
    """Whether the rows that enter have valid means, and near enough for Newton's method."""
    for at in range(moves.size):
        if moves[at] >= 0 and not deviance(rows, moves[at : at + 1], beta) < 1e12:
            return False
    return True


@inner_kernel
def _pearson(rows: GlmRows, members: Ints, beta: Floats) -> float:
    total = 0.0
    for row in members:
        eta = dot_row(rows.Z, row, beta) + rows.offset[row]
        score, weight, _ = derivatives(rows.family, rows.link, rows.y[row], eta)
        total += rows.weights[row] * score * score / weight if weight > 0 else 0.0
    return total


@inner_kernel
def _measure(rows: GlmRows, beta: Floats, is_balanced: bool, chosen: Ints, values: Floats) -> None:
    shrinkage = 1 / length_of(beta, 1.0)
    for at, row in enumerate(chosen):
        eta = dot_row(rows.Z, row, beta) + rows.offset[row]
        if is_balanced:
            values[at] = -rows.sides[row] * shrinkage * eta
        else:
            unit = unit_deviance(rows.family, rows.link, rows.y[row], eta)
            values[at] = math.sqrt(rows.weights[row] * unit)


@inner_kernel
def _limit(rows: GlmRows, beta: Floats, lengths: Floats, chosen: Ints) -> float:
    """Return a distance that keeps most rows within their `eta_scale`. Inner bands need less."""
    total, count = 0.0, 0
    for at in range(0, chosen.size, 1 + chosen.size // 16):
        row = chosen[at]
        eta = dot_row(rows.Z, row, beta) + rows.offset[row]
        distance = eta_scale(rows.family, rows.link, rows.y[row], eta) / lengths[row]
        if 0 < distance < math.inf:
            total, count = total + math.log(distance), count + 1
    share = math.sqrt(chosen.size / rows.y.size)
    return 0.4 * _LONGEST_MOVE * share * math.exp(total / count) if count else 0.0
