"""The bounds and refits that `branch_and_bound` takes, for models that are fitted from counts.

A child's objective at another child's parameters is an upper bound on its own minimum. Newton's
method expects to gain g′H⁻¹g / 2 from there, for gradient g and Hessian H. The lower bound of a cut
allows twice that: the most that a count can gain, which it does by being zero. That of a grouping
allows more the longer the step is.

The bounds are not proved, so the tests compare the search with refitting every candidate.
"""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fissure.models.base import TIE_TOLERANCE, Choice
from fissure.models.numerics.branch_and_bound import branch_and_bound
from fissure.models.psychometric.likelihood import (
    Likelihood,
    Objective,
    Optimum,
    Tally,
    regulariser,
)
from fissure.models.psychometric.rows import running_terms
from fissure.runtime.arrays import Bools, Floats, Ints

_REACH = 8  # a fit bounds the children that have up to this many times its rows
_FEW_CANDIDATES = 3  # refitting so few costs less than bounding them
_LEVELS_IN_A_REFIT = 12  # expanding so many costs about as much as one
_SLACK = 1e-6  # relative to `Objective.scale`; covers what the ridge hides of a gain
_CHEAP_HESSIAN_ALLOWANCE = 1.2
_MOST_HESSIAN_ENTRIES = 2**25  # over all levels
_BATCH_ENTRIES = 2**21


def best_cut(likelihood: Likelihood, cuts: Ints, start: Floats, node_objective: float) -> Choice:
    """Choose among the splits of the rows, in their order, at the increasing positions `cuts`."""
    if node_objective == 0:  # so is every child's, and the first of the ties wins
        return Choice(0, 0.0)
    n_rows, last = len(likelihood.rows.weights), len(cuts) - 1
    left = _GrowingChild(likelihood, np.arange(n_rows), cuts.astype(np.int64), start)
    right = _GrowingChild(likelihood, left.rows[::-1].copy(), n_rows - left.sizes[::-1], start)

    def bounds(alive: Ints) -> tuple[Floats, Floats]:
        lower = left.lower[alive] + right.lower[last - alive]
        return lower, left.upper[alive] + right.upper[last - alive]

    def refine(alive: Ints, place: int, *_: object) -> None:
        cut = int(alive[place])
        if left.doubt(cut) >= right.doubt(last - cut):
            left.refine(cut, alive)
        else:
            right.refine(last - cut, last - alive[::-1])

    margin = TIE_TOLERANCE * node_objective
    return branch_and_bound(len(cuts), bounds, refine, node_objective, margin, margin / 100)


class _GrowingChild:
    """Bounds on the least objective of `rows[:size]`, for each of the increasing `sizes`.

    Each is bounded from the nearest smaller child that was fitted. Its rows are a subset, so its
    Hessian is too small, which errs on the safe side.
    """

    def __init__(self, likelihood: Likelihood, rows: Ints, sizes: Ints, start: Floats) -> None:
        self.rows, self.sizes = rows, sizes
        self.lower, self.upper = np.zeros(len(sizes)), np.full(len(sizes), np.inf)
        self._likelihood = likelihood
        # By the position of each fitted child, between none of the rows and all of them.
        self._fitted = [-1, len(sizes)]
        self._tallies = {-1: likelihood.tally(rows[:0])}
        self._parameters = {len(sizes): start}

    def doubt(self, position: int) -> float:
        """Return the distance between a child's bounds."""
        return float(self.upper[position] - self.lower[position])

    def refine(self, position: int, alive: Ints) -> None:
        """Fit a child halfway to `position` among those `alive`, and bound the ones after it."""
        place = bisect.bisect(self._fitted, position)
        smaller, larger = self._fitted[place - 1 : place + 1]
        first, target, stop = np.searchsorted(alive, (smaller + 1, position, larger))
        middle = (first + target) // 2
        chosen = int(alive[middle])
        added = self.rows[self.sizes[smaller] if smaller >= 0 else 0 : self.sizes[chosen]]
        tally = self._tallies[smaller].plus(self._likelihood.tally(added))
        # Whatever is infinite for the larger child is so for this one, but not the other way.
        optimum = Objective(self._likelihood, tally).minimise(self._parameters[larger])
        self._fitted.insert(place, chosen)
        self._tallies[chosen], self._parameters[chosen] = tally, optimum.parameters
        self.lower[chosen] = self.upper[chosen] = optimum.objective
        self._bound(alive[middle + 1 : stop], int(self.sizes[chosen]), optimum)

    def _bound(self, positions: Ints, size: int, optimum: Optimum) -> None:
        self.lower[positions] = optimum.objective  # no row's part is negative
        ends = self.sizes[positions] - size
        ends = ends[: np.searchsorted(ends, (_REACH - 1) * size, side="right")]
        if not len(ends):
            return
        likelihood, near = self._likelihood, positions[: len(ends)]
        added = self.rows[size : size + ends[-1]]
        point = likelihood.point(optimum.parameters, likelihood.tally(added))
        whitening = lapack.dtrtri(optimum.factor, lower=True)[0] @ likelihood.design.T
        losses, gains = running_terms(likelihood.rows, added, ends, point, whitening)
        self.upper[near] = upper = np.fmin(self.upper[near], optimum.objective + losses)
        self.lower[near] = np.minimum(optimum.objective + np.fmax(losses - gains, 0.0), upper)


class Groupings:
    """Chooses among groupings of a variable's levels, from the counts of each level."""

    def __init__(
        self, likelihood: Likelihood, levels: Sequence[Ints], start: Floats, node_objective: float
    ) -> None:
        self._likelihood, self._start, self._node_objective = likelihood, start, node_objective
        tallies = [likelihood.tally(rows) for rows in levels]
        self._cells = np.array([tally.cells for tally in tallies])
        self._levels = [Objective(likelihood, tally) for tally in tallies]
        # Kept sparse, because with unanswered items there may be as many strata as rows.
        self._strata = [tally.strata.nonzero()[0] for tally in tallies]
        self._counts = [t.strata[s] for t, s in zip(tallies, self._strata, strict=True)]
        self._at_node: _LevelExpansions | None = None
        self._incumbent: _Incumbent | None = None  # the next call's candidates may be near it

    def __call__(self, candidates: Bools) -> Choice:
        if self._node_objective == 0:
            return Choice(0, 0.0)
        upper, lower = np.full(len(candidates), np.inf), np.zeros(len(candidates))
        node_objective, margin = self._node_objective, TIE_TOLERANCE * self._node_objective
        can_bound = len(self._levels) * len(self._start) ** 2 <= _MOST_HESSIAN_ENTRIES
        if can_bound and len(candidates) > _FEW_CANDIDATES:
            self._at_node = self._at_node or _LevelExpansions(self._levels, self._start)
            lower = self._at_node.lower(candidates) + self._at_node.lower(~candidates)
            if self._incumbent:
                lower = np.maximum(lower, self._incumbent.lower(candidates))
        worth_bounding = _FEW_CANDIDATES + len(self._levels) / _LEVELS_IN_A_REFIT

        def refine(alive: Ints, place: int, _: Bools, best: float) -> None:
            chosen = alive[place]
            left, right = self._fit(candidates[chosen]), self._fit(~candidates[chosen])
            lower[chosen] = upper[chosen] = found = left.objective + right.objective
            waiting = alive[(upper[alive] == np.inf) & (lower[alive] <= found + margin)]
            if can_bound and found < best and len(waiting) > worth_bounding:
                sides = (_LevelExpansions(self._levels, fit.parameters) for fit in (left, right))
                self._incumbent = _Incumbent(candidates[chosen], *sides)
                bound = self._incumbent.lower(candidates[waiting])
                lower[waiting] = np.maximum(lower[waiting], bound)

        return branch_and_bound(
            len(lower), lambda i: (lower[i], upper[i]), refine, node_objective, margin
        )

    def _fit(self, group: Bools) -> Optimum:
        strata = np.zeros(len(self._likelihood.strata.totals))
        for level in group.nonzero()[0]:
            strata[self._strata[level]] += self._counts[level]
        tally = Tally(group @ self._cells, strata)
        return Objective(self._likelihood, tally).minimise(self._start)


class _LevelExpansions:
    """Each level's objective to second order at one point. Those of a group are their sums."""

    def __init__(self, levels: list[Objective], parameters: Floats) -> None:
        exact = [not level.has_costly_hessian for level in levels]
        pairs = zip(levels, exact, strict=True)
        expansions = [level.expand(parameters, exact=is_exact) for level, is_exact in pairs]
        self._least_allowance = 1.0 if all(exact) else _CHEAP_HESSIAN_ALLOWANCE
        likelihood = levels[0].likelihood
        self._design = likelihood.design
        self._objectives = np.array([expansion.loss for expansion in expansions])
        self._gradients = np.array([expansion.gradient for expansion in expansions])
        self._hessians = np.array([expansion.hessian.ravel() for expansion in expansions])
        self._scales = np.array([level.scale for level in levels])
        scale = self._scales.sum()
        self._penalty, self._slack = regulariser(likelihood.origin, scale), _SLACK * scale

    def lower(self, groups: Bools) -> Floats:
        """Return a lower bound on the least objective of each group of levels."""
        if not np.isfinite(self._objectives).all():
            return np.zeros(len(groups))
        size = max(1, _BATCH_ENTRIES // self._penalty.size)
        batches = (groups[start : start + size] for start in range(0, len(groups), size))
        return np.concatenate([self._lower(batch.astype(np.float64)) for batch in batches])

    def _lower(self, groups: Floats) -> Floats:
        gradients = groups @ self._gradients
        hessians = (groups @ self._hessians).reshape(-1, *self._penalty.shape) + self._penalty
        steps = np.linalg.solve(hessians, gradients[..., np.newaxis])[..., 0]
        expected_gains = np.abs(np.einsum("gp,gp->g", gradients, steps)) / 2
        # The Hessian changes along a step, and so the gain is wrong, in proportion to its length:
        # the most that it moves one cell, and how far it moves a typical row's log-likelihood.
        allowance = self._least_allowance + np.ptp(steps @ self._design.T, axis=1)
        allowance += np.sqrt(2 * expected_gains / (groups @ self._scales))
        return np.maximum(groups @ self._objectives - allowance * expected_gains - self._slack, 0.0)


class _Incumbent(NamedTuple):
    """The best grouping so far, with every level expanded at the fit of each of its children."""

    group: Bools
    left: _LevelExpansions
    right: _LevelExpansions

    def lower(self, candidates: Bools) -> Floats:
        """Bound each candidate from these children, whichever way round is closer."""
        mirrored = (candidates != self.group).mean(axis=1) > 0.5
        like_left = candidates ^ mirrored[:, np.newaxis]
        return self.left.lower(like_left) + self.right.lower(~like_left)
