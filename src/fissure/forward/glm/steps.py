"""The steps of a large GLM's search, in the compiled loop, refitting from `TaylorSums`."""

import math
from typing import NamedTuple

import numpy as np

from fissure.forward.core.bands import MAX_DEPTH, plain_extremes
from fissure.forward.core.loop import SearchState, advance, run_search
from fissure.forward.glm.fit import CONVERGED, ON_THE_PLANE, SEPARATED, NewtonWork, assign, margin
from fissure.forward.glm.rows import (
    PEARSON,
    GlmRows,
    derivatives,
    dot_row,
    eta_scale,
    members_of,
    terms_of,
)
from fissure.forward.glm.subset_fits import EXPANDED, RENEWED, STALLED, UNFITTED, SubsetFits
from fissure.forward.glm.taylor import (
    TaylorSums,
    apply_moves,
    expand,
    maximise_expanded,
    new_expansion,
)
from fissure.models.regression.families import unit_deviance
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel

_SMALLEST_EXPANDED = 100
_FEWEST_USEFUL_STEPS = 4  # an expansion that lasts no longer costs more than it saves
_PAUSE = 24  # the steps without one that follow
_MOST_WORK = 2**22  # between returns, as the loop does not count that of the expansion
_LONGEST_MOVE = 0.25  # of a row's `eta_scale`, for the bound on its residual's slope to hold


class GlmStepper(NamedTuple):
    """A `Stepper` that shares the arrays of a `SubsetFits`, and leaves direct fits to that."""

    rows: GlmRows
    lengths: Floats  # of the rows of Z
    expansion: TaylorSums
    work: NewtonWork
    beta: Floats
    betas: Floats  # by step
    outcomes: Ints
    dispersions: Floats
    first_df: int  # the residual degrees of freedom of the start
    due: Ints  # (1,): the step at which a separated subset is refitted
    anchors: Floats  # by depth: the coefficients
    limits: Floats  # by depth: how far they may go
    units: Floats  # by depth: the drift for each unit of that

    def refit(self, step: int, moves: Ints, inside: Bools) -> bool:
        if self.outcomes[step] != UNFITTED:
            return True
        self.outcomes[step] = STALLED
        outcome, dispersion = self.outcomes[step - 1], math.nan
        if outcome in (RENEWED, EXPANDED):
            outcome = EXPANDED
            apply_moves(self.expansion, self.rows, moves)
            df = self.first_df + step
            dispersion = maximise_expanded(self.expansion, self.beta, self.work, df)
        elif outcome == SEPARATED and step < self.due[0]:
            dispersion = self.dispersions[step - 1]
            for move in moves:
                if move < 0 or margin(self.rows, move, self.work.separator) < -ON_THE_PLANE:
                    return False
        if math.isnan(dispersion):
            return False
        self.outcomes[step], self.dispersions[step] = outcome, dispersion
        assign(self.betas[step], self.beta)
        return True

    def measure(self, rows: Ints, values: Floats) -> None:
        data = self.rows
        for at in range(rows.size):
            row = rows[at]
            eta = dot_row(data.Z, row, self.beta) + data.offset[row]
            unit = unit_deviance(data.family, data.link, data.y[row], eta)
            values[at] = math.sqrt(data.weights[row] * unit)

    def extremes(self, rows: Ints, values: Floats, inside: Bools) -> tuple[float, float]:
        return plain_extremes(rows, values, inside)

    def anchor(
        self, depth: int, rows: Ints, inside: Bools, values: Floats, sensitivities: Floats
    ) -> None:
        """Bound each residual's slope in η over the moves that the anchor's limit allows."""
        data, lengths = self.rows, self.lengths
        assign(self.anchors[depth], self.beta)
        self.measure(rows, values)
        limit = _limit(data, self.beta, lengths, rows)
        total, n_bounded = 0.0, 0
        for at in range(rows.size):
            row = rows[at]
            eta, y = dot_row(data.Z, row, self.beta) + data.offset[row], data.y[row]
            moved = limit * lengths[row] / eta_scale(data.family, data.link, y, eta)
            score, weight, _ = derivatives(data.family, data.link, y, eta)
            slope = math.sqrt(data.weights[row] * weight)
            if values[at] > 0:
                slope = max(slope, data.weights[row] * abs(score) / values[at])
            is_bounded = 0 <= moved <= _LONGEST_MOVE and values[at] < math.inf
            sensitivities[at] = slope * (1 + 2 * moved) * lengths[row] if is_bounded else math.nan
            if sensitivities[at] < math.inf:
                total += sensitivities[at]
                n_bounded += 1
        unit = total / n_bounded if total > 0 else 1.0
        for at in range(rows.size):
            sensitivities[at] /= unit
        self.limits[depth], self.units[depth] = limit, unit

    def drift(self, depth: int) -> float:
        squares = 0.0
        for j in range(self.beta.size):
            squares += (self.beta[j] - self.anchors[depth, j]) ** 2
        distance = math.sqrt(squares)
        return distance * self.units[depth] if distance <= self.limits[depth] else math.inf


def run_expanded(
    fits: SubsetFits, start: Ints, tolerance: float, *, has_dispersion: bool
) -> SearchState:
    """Search from `start`, fitting directly only where no expansion can be trusted."""
    rows, p = fits.rows, len(fits.beta)
    stepper = GlmStepper(
        rows=rows,
        lengths=np.sqrt(np.einsum("ij,ij->i", rows.Z, rows.Z)),
        expansion=new_expansion(p, n_terms=1 + has_dispersion),
        work=fits.work,
        beta=fits.beta,
        betas=fits.betas,
        outcomes=fits.outcomes,
        dispersions=fits.dispersions,
        first_df=len(start) - p,
        due=np.zeros(1, dtype=np.intp),
        anchors=np.zeros((MAX_DEPTH, p)),
        limits=np.zeros(MAX_DEPTH),
        units=np.zeros(MAX_DEPTH),
    )
    expand_from = _SMALLEST_EXPANDED - len(start)

    def enter(stepper: GlmStepper, state: SearchState, budget: int) -> None:
        nonlocal expand_from
        step, ends = int(state.n_steps[0]), state.ends
        if step == 0 or fits.outcomes[step] == STALLED:
            if RENEWED in fits.outcomes[max(step - _FEWEST_USEFUL_STEPS, 0) : step]:
                expand_from = max(expand_from, step + _PAUSE)
            members = members_of(state.inside)
            fits.refit(step, members, state.moves[ends[step - 1] if step else 0 : ends[step]])
            stepper.due[0] = fits.due
            if has_dispersion:
                pearson = terms_of(rows, members, fits.beta)[PEARSON].sum()
                fits.dispersions[step] = pearson / df if (df := len(members) - p) else np.nan
            if fits.outcomes[step] == CONVERGED and step >= expand_from:
                expand(stepper.expansion, rows, members, fits.beta)
                fits.outcomes[step] = RENEWED
        _advance(stepper, state, min(budget, _MOST_WORK))

    return run_search(enter, stepper, [rows.Z, rows.y, rows.weights, rows.offset], start, tolerance)


@kernel
def _advance(stepper: GlmStepper, state: SearchState, budget: int) -> None:
    advance(stepper, state, budget)


@inner_kernel
def _limit(rows: GlmRows, beta: Floats, lengths: Floats, chosen: Ints) -> float:
    """Return a distance that keeps most rows within their `eta_scale`. Inner bands need less."""
    total, count = 0.0, 0
    for at in range(0, chosen.size, 1 + chosen.size // 16):
        row = chosen[at]
        eta = dot_row(rows.Z, row, beta) + rows.offset[row]
        distance = eta_scale(rows.family, rows.link, rows.y[row], eta) / lengths[row]
        if 0 < distance < math.inf:
            total += math.log(distance)
            count += 1
    share = math.sqrt(chosen.size / rows.y.size)
    return 0.4 * _LONGEST_MOVE * share * math.exp(total / count) if count else 0.0
