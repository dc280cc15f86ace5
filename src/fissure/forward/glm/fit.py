"""Fit a GLM to a subset in the search loop: by maximum likelihood, or else by Firth's penalty.

This Newton iteration is apart from the models' own because it tests each step for separation, and
because the calls from Python would take longer than the many small fits of a search.
"""

import math
from typing import NamedTuple

import numpy as np

from fissure.forward.glm.rows import NEGLIGIBLE, GlmRows, derivatives, dot_row, eta_scale
from fissure.models.numerics.cholesky import forward_substitute, log_determinant, solve
from fissure.models.regression.families import unit_deviance
from fissure.models.regression.links import CAUCHIT, LOG, LOGIT
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel

CONVERGED, SINGULAR, SEPARATED = range(3)
ON_THE_PLANE = 1e-7  # of a separating direction's largest margin

_OBSERVED, _EXPECTED, _UNWEIGHTED = range(3)
_MOST_ITERATIONS = 100
_MOST_HALVINGS = 30
_TOLERANCE = 1e-5  # a Newton step that moves no η by more than this leaves an error of its square
_FIRTH_TOLERANCE = 1e-6  # in the penalised deviance. That fit only orders the rows
_MANY_ROWS, _FIRTH_STEPS_OF_MANY = 500, 8  # each such fit goes on from the last
_HOPELESS = 1e12  # a deviance from which Newton's method would not come back
_SAFE_STEP = 0.2  # of a row's `eta_scale`: such a step needs no line search
_FAR, _FAR_WEIGHT = 8.0, 0.1  # beyond this margin a weight is below exp(−8)


class NewtonWork(NamedTuple):
    """Room for a fit."""

    gradient: Floats
    information: Floats  # lower triangle
    factor: Floats  # its Cholesky factor
    step: Floats
    trial: Floats
    separator: Floats  # the last separating direction found, scaled to a largest margin of 1


def new_work(p: int) -> NewtonWork:
    return NewtonWork(np.zeros(p), np.zeros((p, p)), np.zeros((p, p)), *np.zeros((3, p)))


@kernel
def fit_subset(
    rows: GlmRows,
    members: Ints,
    moves: Ints,
    is_separated: bool,
    last: Floats,
    safe: Floats,
    beta: Floats,
    work: NewtonWork,
) -> int:
    """Put in `beta` the fit to the subset that `moves` have made, and say how that ended.

    It begins from the `last` fit, or from `safe` if that is not valid or too far for the rows that
    enter. This reorders `members`.
    """
    if not is_separated:
        origin = last
        for at in range(moves.size):
            if moves[at] >= 0 and not _deviance(rows, moves[at : at + 1], last) < _HOPELESS:
                origin = safe
        outcome = _maximise(rows, members, origin, beta, work)
        if outcome != SEPARATED:
            return outcome
    for origin in (last, safe):
        assign(beta, origin)
        if _penalise(rows, members, beta, work):
            separates(rows, members, beta, work.separator)  # the better proof, where it is one
            return SEPARATED
    return SINGULAR


@inner_kernel
def _maximise(rows: GlmRows, members: Ints, origin: Floats, beta: Floats, work: NewtonWork) -> int:
    """Go from a valid `origin` to the maximum of the likelihood, and say how that ended.

    In a nearly separated subset all but a few rows are negligible. So the few are fitted first, and
    that stands if the rest are still negligible.
    """
    assign(beta, origin)
    n_near = _bring_forward(rows, members, beta, 1.5 * NEGLIGIBLE)
    while True:
        outcome = _newton(rows, members[:n_near], beta, work)
        if n_near == members.size:
            return outcome
        if outcome != CONVERGED:
            assign(beta, origin)
        elif _bring_forward(rows, members[n_near:], beta, NEGLIGIBLE) == 0:
            return outcome
        n_near = members.size


@inner_kernel
def _bring_forward(rows: GlmRows, members: Ints, beta: Floats, limit: float) -> int:
    """Put first the rows that are no further than `limit` on their own side, and count them."""
    n_near = 0
    for at in range(members.size):
        row = members[at]
        side = rows.sides[row] * (rows.link.code != CAUCHIT)
        if side == 0 or side * (dot_row(rows.Z, row, beta) + rows.offset[row]) <= limit:
            members[at], members[n_near] = members[n_near], row
            n_near += 1
    return n_near


@inner_kernel
def _newton(rows: GlmRows, members: Ints, beta: Floats, work: NewtonWork) -> int:
    """Improve a valid `beta` by Newton's method with step halving, and say how that ended.

    A step that harms no row and helps some proves separation. An optimum on the edge of the valid
    means counts as converged.
    """
    objective, proof = np.nan, work.separator
    for _ in range(_MOST_ITERATIONS):
        kind = _OBSERVED
        while kind <= _UNWEIGHTED and math.isnan(_linearise(rows, members, beta, work, kind)):
            kind += 1
        if kind > _UNWEIGHTED:
            return SINGULAR
        if kind == _UNWEIGHTED:  # the rows have full rank, but their weights have run off
            for row in members:
                if rows.sides[row] != 0:
                    return SEPARATED
            return SINGULAR
        solve(work.factor, work.gradient, work.step)
        largest_move, relative_change = 0.0, 0.0
        for row in members:
            eta = dot_row(rows.Z, row, beta) + rows.offset[row]
            change = abs(dot_row(rows.Z, row, work.step))
            room = eta_scale(rows.family, rows.link, rows.y[row], eta)
            relative_change = max(relative_change, change / (room + abs(eta)))
            # A row that stays far on its own side has too little weight to spoil a step.
            is_far = rows.sides[row] * eta - change > _FAR and rows.link.code != CAUCHIT
            largest_move = max(largest_move, change / room * (_FAR_WEIGHT if is_far else 1.0))
        share = 1.0
        if largest_move < _SAFE_STEP and kind == _OBSERVED:
            objective = np.nan
        elif separates(rows, members, work.step, proof) or separates(rows, members, beta, proof):
            return SEPARATED
        else:
            before = _deviance(rows, members, beta) if math.isnan(objective) else objective
            for halvings in range(_MOST_HALVINGS + 1):
                if halvings == _MOST_HALVINGS:
                    return CONVERGED
                move(beta, work.step, share, work.trial)
                objective = _deviance(rows, members, work.trial)
                if objective <= before * (1 + 1e-12):
                    break
                share /= 2
        move(beta, work.step, share, beta)
        if relative_change * share < _TOLERANCE:
            break
    return CONVERGED


@inner_kernel
def _penalise(rows: GlmRows, members: Ints, beta: Floats, work: NewtonWork) -> bool:
    """Move `beta` to Firth's fit, which minimises the deviance less log det of the information.

    Returns False if the information is singular at `beta`.
    """
    objective = _deviance(rows, members, beta) - _linearise(rows, members, beta, work, _EXPECTED)
    if not math.isfinite(objective):
        return False
    for _ in range(_MOST_ITERATIONS if members.size <= _MANY_ROWS else _FIRTH_STEPS_OF_MANY):
        _add_penalty(rows, members, beta, work)
        log_determinant(work.information, work.factor)
        if not solve(work.factor, work.gradient, work.step) > _FIRTH_TOLERANCE:
            break
        share, before = 1.0, objective
        for halvings in range(_MOST_HALVINGS + 1):
            if halvings == _MOST_HALVINGS:
                return True
            move(beta, work.step, share, work.trial)
            objective = _deviance(rows, members, work.trial)
            objective -= _linearise(rows, members, work.trial, work, _EXPECTED)
            if objective <= before:
                break
            share /= 2
        move(beta, work.step, share, beta)
    return True


@kernel
def separates(rows: GlmRows, members: Ints, direction: Floats, proof: Floats) -> bool:
    """Whether a direction helps some rows without limit and harms none. If so, it is the proof."""
    best, worst, length = 0.0, 0.0, 0.0
    for value in direction:
        length += abs(value)
    for row in members:
        gain = margin(rows, row, direction)
        best, worst = max(best, gain), max(worst, -gain)
        if worst > 1e-3 * length:  # the rows have lengths of about 1
            return False
    if not (best > 0 and worst <= ON_THE_PLANE * best):
        return False
    for j in range(direction.size):
        proof[j] = direction[j] / best
    return True


@inner_kernel
def margin(rows: GlmRows, row: int, direction: Floats) -> float:
    """Return how much a direction helps a row, which is negative if in the end it harms it."""
    change = dot_row(rows.Z, row, direction)
    return rows.sides[row] * change if rows.sides[row] != 0 else -abs(change)


@inner_kernel
def _deviance(rows: GlmRows, members: Ints, beta: Floats) -> float:
    """Return the deviance of some rows, which is infinite if any mean is not valid."""
    total = 0.0
    for row in members:
        eta = dot_row(rows.Z, row, beta) + rows.offset[row]
        if not is_negligible(rows, row, eta):
            total += rows.weights[row] * unit_deviance(rows.family, rows.link, rows.y[row], eta)
    return total


@inner_kernel
def is_negligible(rows: GlmRows, row: int, eta: float) -> bool:
    return rows.sides[row] * eta > NEGLIGIBLE and rows.link.code != CAUCHIT


@inner_kernel
def assign(target: Floats, source: Floats) -> None:
    for j in range(source.size):
        target[j] = source[j]


@inner_kernel
def move(origin: Floats, step: Floats, share: float, target: Floats) -> None:
    """Set `target` to `origin` plus a share of `step`."""
    for j in range(origin.size):
        target[j] = origin[j] + share * step[j]


@inner_kernel
def _linearise(rows: GlmRows, members: Ints, beta: Floats, work: NewtonWork, kind: int) -> float:
    """Fill in the score and an information, factor that, and return its log det or NaN."""
    for j in range(beta.size):
        work.gradient[j] = 0.0
        for k in range(j + 1):
            work.information[j, k] = 0.0
    for row in members:
        eta = dot_row(rows.Z, row, beta) + rows.offset[row]
        if kind == _UNWEIGHTED:
            _add(work, rows.Z, row, 0.0, 1.0)
        elif not is_negligible(rows, row, eta):
            score, expected, observed = derivatives(rows.family, rows.link, rows.y[row], eta)
            prior, weight = rows.weights[row], observed if kind == _OBSERVED else expected
            _add(work, rows.Z, row, prior * score, prior * weight)
    return log_determinant(work.information, work.factor)


@inner_kernel
def _add_penalty(rows: GlmRows, members: Ints, beta: Floats, work: NewtonWork) -> None:
    """Add the penalty's gradient, Σ h·x·(log W)′/2, and Σ h·W·x·xᵀ in place of its curvature."""
    family, link, whitened = rows.family, rows.link, work.trial
    for row in members:
        eta, y = dot_row(rows.Z, row, beta) + rows.offset[row], rows.y[row]
        if is_negligible(rows, row, eta):
            continue
        score, weight, _ = derivatives(family, link, y, eta)
        leverage = (
            rows.weights[row] * weight * forward_substitute(work.factor, rows.Z[row], whitened)
        )
        if leverage < 1e-14:
            continue
        if link.code == LOGIT:
            slope = 1 - 2 * (y - score)
        else:
            nudge = 1e-6 if link.code != LOG else -1e-6  # away from a mean of 1
            slope = (derivatives(family, link, y, eta + nudge)[1] / weight - 1) / nudge
        _add(work, rows.Z, row, leverage * slope / 2, leverage * rows.weights[row] * weight)


@inner_kernel
def _add(work: NewtonWork, Z: Floats, row: int, score: float, weight: float) -> None:
    for j in range(Z.shape[1]):
        work.gradient[j] += score * Z[row, j]
        scaled = weight * Z[row, j]
        for k in range(j + 1):
            work.information[j, k] += scaled * Z[row, k]
