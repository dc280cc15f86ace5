"""The objective of a set of rows, with its derivatives, from their counts alone.

Item j has the categories 0, 1, ..., and each category c above 0 is a *cell* with a parameter δ_jc.
Given their total r, the answers y to some items have probability exp(−Σ δ_jy) / γ_r, where γ_r is
the coefficient of x^r in Π_j Σ_c exp(−δ_jc) x^c. A model is a linear map from its parameters to δ.
A paired comparison fits the same form: two objects share a fixed number of points.

The items answered and their total make a *stratum*. The likelihood of any set of rows needs only
its count in each cell and in each stratum, and those counts add.
"""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from fissure.models.numerics.newton import Expansion, StepRule, minimise
from fissure.models.psychometric.rows import Point, Rows, count_rows
from fissure.models.psychometric.symmetric import Strata, condition
from fissure.runtime.arrays import Floats, Ints

_WORK_OF_A_CALL = 2**27  # multiplications, roughly, between two chances for Ctrl-C to be noticed
_MANY_PATTERNS = 16
_MANY_ITEMS = 6
_NO_PRODUCTS = np.empty((0, 0))

# Both are relative to `Objective.scale`.
_RIDGE = 1e-12  # added to the Hessian; also the decrement at which the iteration stops
_ROUNDING = 1e-9  # an objective below this is zero

_MOST_CHEAP_STEPS = 20
_FIRST_RADIUS = 4.0  # logits
_STRETCH = 12.0


class Tally(NamedTuple):
    """The sufficient statistics of some rows."""

    cells: Floats
    strata: Floats

    def plus(self, other: "Tally") -> "Tally":
        """Return the tally of both sets of rows."""
        return Tally(self.cells + other.cells, self.strata + other.strata)


@dataclass(frozen=True, slots=True, kw_only=True)
class Likelihood:
    """A model's map to δ, and the rows of a node."""

    design: Floats  # (n_cells, n_parameters): δ = design @ parameters
    origin: Floats  # (n_parameters,), the shift of the scale's origin, which changes no chance
    strata: Strata
    rows: Rows
    pattern_length: float  # the mean number of items in a pattern

    def in_order(self, order: Ints) -> Self:
        """Return the same likelihood with its rows rearranged."""
        cells, strata, weights = self.rows
        rows = Rows(cells.take(order, axis=0), strata.take(order, axis=0), weights.take(order))
        return replace(self, rows=rows)

    def tally(self, chosen: Ints | None = None) -> Tally:
        """Count the `chosen` rows, or all of them."""
        if chosen is None:
            chosen = np.arange(len(self.rows.weights))
        return Tally(*count_rows(self.rows, chosen, len(self.strata.totals)))

    def point(self, parameters: Floats, tally: Tally | None = None) -> Point:
        """Evaluate the strata that `tally` has, or all of them."""
        n_strata, deltas = len(self.strata.totals), self.design @ parameters
        point = Point(deltas, np.zeros(n_strata), np.zeros((n_strata, len(deltas))))
        for chosen, strata, counts in self.batches(tally.strata if tally else np.ones(n_strata)):
            values = condition(strata, deltas, counts, _NO_PRODUCTS)
            point.log_sums[chosen], point.chances[chosen] = values
        return point

    def batches(self, counts: Floats) -> list[tuple[Ints, Strata, Floats]]:
        """Divide the strata with a count into batches of whole patterns, one for each call."""
        first_cell, answered, patterns, totals = self.strata
        present = counts.nonzero()[0]
        work = len(self.design) ** 2 * (1 + self.pattern_length**3 / answered.shape[1] ** 2)
        step = max(1, int(_WORK_OF_A_CALL / work))
        parts = [present]
        if len(answered) > step:
            edges = np.searchsorted(patterns[present], range(0, len(answered) + step, step))
            parts = [present[start:stop] for start, stop in itertools.pairwise(edges)]
        return [
            (part, Strata(first_cell, answered, patterns[part], totals[part]), counts[part])
            for part in parts
            if len(part)
        ]


class Optimum(NamedTuple):
    """Where an objective is least."""

    parameters: Floats
    objective: float
    factor: Floats  # lower Cholesky factor of the Hessian there, with the ridge
    converged: bool


class Objective:
    """Minus the conditional log-likelihood of the rows in a tally."""

    def __init__(self, likelihood: Likelihood, tally: Tally) -> None:
        self.likelihood = likelihood
        # Tolerances are relative to this, so that the unit of the weights does not matter.
        self.scale = float(tally.strata.sum() or likelihood.rows.weights[0])
        self._cells = tally.cells
        self._batches = likelihood.batches(tally.strata)

    @property
    def has_costly_hessian(self) -> bool:
        """Whether the rows answer many different sets of items, and long ones."""
        n_patterns = len(self.likelihood.strata.answered)
        if n_patterns <= _MANY_PATTERNS or self.likelihood.pattern_length < _MANY_ITEMS:
            return False
        changes = (np.count_nonzero(np.diff(strata.patterns)) for _, strata, _ in self._batches)
        return len(self._batches) + int(sum(changes)) > _MANY_PATTERNS

    def minimise(self, start: Floats) -> Optimum:
        """Follow the objective to its infimum, which is all that a split search needs.

        A constant item or an unbeaten object sends parameters to infinity, and unlinked items leave
        them free. `estimable.py` says what they mean. The first steps may take a cheap Hessian.
        """
        rule, n_calls = _RidgeSteps(self), itertools.count()
        n_cheap = _MOST_CHEAP_STEPS * self.has_costly_hessian
        parameters, least, converged = minimise(
            lambda point: self.expand(point, exact=next(n_calls) >= n_cheap), [start], rule
        )
        # Ties are judged relative to an objective, so a perfect fit must be exactly zero.
        least = least if least > _ROUNDING * self.scale else 0.0
        return Optimum(parameters, least, rule.factor, converged)

    def expand(self, parameters: Floats, *, exact: bool) -> Expansion:
        """Return the objective and gradient, with a Hessian that is `exact` or cheap."""
        design = self.likelihood.design
        objective, expected, covariance = self.moments(parameters, exact=exact)
        return Expansion(
            objective, (self._cells - expected) @ design, design.T @ covariance @ design
        )

    def moments(self, parameters: Floats, *, exact: bool) -> tuple[float, Floats, Floats]:
        """Return the objective, and the mean and covariance of the cells' counts."""
        deltas = self.likelihood.design @ parameters
        n_cells = len(deltas)
        objective = self._cells @ deltas
        expected, covariance = np.zeros(n_cells), np.zeros((n_cells, n_cells))
        for _, strata, counts in self._batches:
            products = covariance if exact else _NO_PRODUCTS
            log_sums, chances = condition(strata, deltas, counts, products)
            part = counts @ log_sums
            if not np.isfinite(part):  # a trial step so wild that even a likely total underflows
                return np.inf, expected, covariance
            objective += part
            expected += counts @ chances
            if exact:
                covariance -= (chances.T * counts) @ chances
            else:
                covariance += _approximate_covariance(strata.first_cell, chances, counts)
        if exact:
            covariance.flat[:: n_cells + 1] += expected
        return float(objective), expected, covariance


class _RidgeSteps(StepRule):
    """Cholesky steps within a trust radius, which doubles each time that it binds.

    Unlike a regression's loss, this one is convex and in logits, so a fixed ridge is safe.
    """

    most_iterations = 500

    def __init__(self, objective: Objective) -> None:
        self._ridge, self._radius, self._decrement = _RIDGE * objective.scale, _FIRST_RADIUS, np.inf
        self._penalty = regulariser(objective.likelihood.origin, objective.scale)

    def step(self, point: Floats, here: Expansion) -> tuple[Floats, None]:
        matrix, ridge = here.hessian + self._penalty, self._ridge
        self.factor, failed = lapack.dpotrf(matrix, lower=True)
        while failed:  # rounding has outweighed the ridge
            ridge *= 10
            self.factor, failed = lapack.dpotrf(matrix + ridge * np.eye(len(matrix)), lower=True)
        step = lapack.dpotrs(self.factor, -here.gradient, lower=True)[0]
        previous, self._decrement = self._decrement, -float(here.gradient @ step)
        if self._decrement <= self._ridge:
            return step, None
        if (longest := np.abs(step).max()) > self._radius:
            step *= self._radius / longest
            self._radius *= 2
        elif longest > 0.1 and 0.33 < self._decrement / previous < 0.42:
            step *= _STRETCH  # on the way to infinity, each step only divides what is left by e
        return step, None

    def negligible(self, loss: float) -> float:
        return self._ridge


def regulariser(origin: Floats, scale: float) -> Floats:
    """Return what to add to a Hessian so that steps keep the origin and stay finite."""
    penalty = origin[:, np.newaxis] * (origin * (scale / (origin @ origin)))
    penalty.flat[:: len(origin) + 1] += _RIDGE * scale
    return penalty


def cell_positions(first_cell: Ints) -> tuple[Ints, Ints]:
    """Return the item and the category of each cell."""
    items = np.repeat(np.arange(len(first_cell) - 1), np.diff(first_cell))
    return items, np.arange(len(items)) - first_cell[items] + 1


def _approximate_covariance(first_cell: Ints, chances: Floats, counts: Floats) -> Floats:
    """Treat the items as independent, then regress out their total, as Hájek (1964) does.

    This needs only the cells' own chances. The regression takes away one item's worth of variance
    too much. Inflating the part of each item that is linear in its score restores it, exactly so
    for two binary items.
    """
    items, categories = cell_positions(first_cell)
    tops = np.diff(first_cell)
    has_cells = tops > 0

    def by_item(values: Floats) -> Floats:
        if tops.max() == 1:
            return values
        return np.add.reduceat(values, first_cell[:-1][has_cells], axis=1)

    with_total = chances * (categories - by_item(chances * categories).repeat(tops[has_cells], 1))
    variances = np.maximum(by_item(with_total * categories), 0.0)
    total_variance = variances.sum(axis=1) + 1e-100
    concentration = np.einsum("sj,sj->s", variances, variances) / total_variance**2
    inflated = counts / (1.0 - np.minimum(concentration, 0.5))
    explained = with_total * np.sqrt(inflated / total_variance)[:, np.newaxis]
    linear = with_total / np.sqrt(variances + 1e-12).repeat(tops[has_cells], 1)
    covariance = np.diag(counts @ chances) - explained.T @ explained
    for gap in range(tops.max()):  # between the cells of one item
        cells = np.flatnonzero(items[gap:] == items[: len(items) - gap])
        products = (inflated - counts) @ (linear[:, gap:] * linear[:, : len(items) - gap])
        products -= counts @ (chances[:, gap:] * chances[:, : len(items) - gap])
        covariance[cells, cells + gap] += products[cells]
        if gap:
            covariance[cells + gap, cells] += products[cells]
    return covariance
