"""Bound the least loss of a set of rows from its gradient g and Hessian H at another set's optimum.

With the step s = H⁻¹g and the decrement λ² = g′s, Newton's method expects to gain λ²/2.

Proved. For the logistic and multinomial losses, and those of Poisson form, tilting each fitted mean
by the factor 1 − cᵢzᵢ′s gives a point of the dual problem, where H = Σ cᵢhᵢzᵢzᵢ′ for any
0 ≤ cᵢ ≤ 1. If no tilt exceeds ν < 1, weak duality limits the gain to
λ²((1 − ν)·log(1 − ν) + ν)/ν². Here cᵢ shrinks the rows that lie far out, and is 0 for those added
since H was last factorised.

Tested. Any other loss is allowed the gain λ²/(1 − ρ), at least twice what Newton's method expects:
an exponential loss can gain twice, and the logarithm of a scale without limit as ρ nears 1. Here ρ
measures the step against a trust region, and a long step gives no bound. Rows with few cases for
each parameter may be fitted almost perfectly somewhere far away, so they are allowed more.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fissure.models.numerics.terms import Terms
from fissure.runtime.arrays import Floats, Ints, kernel_floats
from fissure.runtime.kernel import inner_kernel, kernel

_FAR_OUT = 1.5  # times the root mean square length of a whitened row
_STALE = 1.03  # a factor serves until the rows have grown by this much
_NULL = 1e-9  # a pivot or gradient this small, relative to the rest, is zero
_MOST_RHO = 0.8
_FEW_CASES = 3.0  # for each parameter
_LOSS, _TRUST, _CASES, _GRADIENT = range(4)  # places in a row of sums; the Hessian comes last


class Guarantee(NamedTuple):
    """What is known about a model's loss."""

    nonnegative: bool = False  # so a set's least loss is no less than that of a subset
    tilt: float = -1.0  # a tilt is at most this times |z|·|s|; negative if the bound is not proved
    n_nuisances: int = 0  # coordinates that `Local` has beyond those of the parameters

    @property
    def needs_nearest(self) -> bool:
        """Whether a set's bound is believed only from the optimum that fits it best so far."""
        return self.tilt < 0 and not self.n_nuisances


class Local(NamedTuple):
    """Some rows at one optimum."""

    designs: Sequence[Floats]  # whitened, one for each predictor
    terms: Terms
    trust: Floats  # what a row adds to the trust region's squared radius, as a Newton decrement
    cases: Floats  # 1 for a row that holds a fit in place, and down to 0 for one that does not
    gradients: Floats | None = None  # (n_coordinates, n_rows), if they are not slope times design


class RowTerms(NamedTuple):
    """A `Local` as the kernels take it."""

    predictor_of: Ints  # for each coordinate
    Z: Floats  # (n_coordinates, n_rows)
    losses: Floats
    gradients: Floats
    curvatures: Floats
    trust: Floats
    cases: Floats


class Screen:
    """Turns rows into sums, and sums into a lower bound and an estimate of their least loss."""

    def __init__(self, guarantee: Guarantee, ranks: Sequence[int]) -> None:
        ranks = [*ranks[:-1], ranks[-1] + guarantee.n_nuisances]
        self._size = sum(ranks)
        self._predictor_of = np.repeat(np.arange(len(ranks)), ranks)
        self._radius = _FAR_OUT * math.sqrt(ranks[0])
        self._rule = _Rule(guarantee.tilt * self._radius, ranks[0])

    def empty(self, n_sets: int) -> Floats:
        """Return the sums of sets with no rows: loss, trust, cases, gradient and Hessian."""
        return np.zeros((n_sets, _GRADIENT + self._size * (self._size + 1)))

    def sums(self, rows: RowTerms, starts: Ints) -> Floats:
        """Return the sums of the run of rows that begins at each start."""
        sums, size = self.empty(len(starts)), self._size
        firsts = np.vstack([rows.losses, rows.trust, rows.cases, rows.gradients])
        sums[:, : len(firsts)] = np.add.reduceat(firsts, starts, axis=1).T
        for j, predictor in enumerate(self._predictor_of):  # the Hessian's lower triangle
            weighted = (rows.curvatures[predictor] * rows.Z[j])[self._predictor_of[: j + 1]]
            weighted *= rows.Z[: j + 1]
            first = _GRADIENT + size * (j + 1)
            sums[:, first : first + j + 1] = np.add.reduceat(weighted, starts, axis=1).T
        return sums

    def running(self, sums: Floats, n_before: int, rows: RowTerms, ends: Ints) -> Floats:
        """Add rows to one set's sums. Return (3, n_ends): its bound, estimate and loss at each."""
        return _running(sums, n_before, rows, ends, self._rule)

    def each(self, sums: Floats) -> Floats:
        """Return (3, n_sets): the bound, estimate and loss for each row of `sums`."""
        return _each(sums, self._size, self._rule)

    def row_terms(self, local: Local) -> RowTerms:
        """Return some rows in the form that `sums` and `running` take."""
        losses, slopes, curvatures = local.terms
        if self._rule.reach > 0:
            lengths = np.sqrt(np.einsum("ji,ji->i", local.designs[0], local.designs[0]))
            curvatures = curvatures * (self._radius / np.maximum(lengths, self._radius))
        Z = np.concatenate(local.designs)
        gradients = Z * slopes[self._predictor_of] if local.gradients is None else local.gradients
        arrays = (Z, losses, gradients, curvatures, local.trust, local.cases)
        return RowTerms(self._predictor_of, *map(kernel_floats, arrays))


class _Rule(NamedTuple):
    reach: float  # the largest tilt for a step of length one; negative for the tested bound
    n_first: int  # coordinates of the first predictor


@kernel
def _running(sums: Floats, n_before: int, rows: RowTerms, ends: Ints, rule: _Rule) -> Floats:
    predictor_of, Z, losses, gradients, curvatures, trust, cases = rows
    size = Z.shape[0]
    found, factor, step = np.empty((3, ends.size)), np.empty((size, size)), np.empty(size)
    at, refresh_at, largest = 0, 0.0, 0.0
    for i in range(Z.shape[1]):
        sums[_LOSS] += losses[i]
        sums[_TRUST] += trust[i]
        sums[_CASES] += cases[i]
        for j in range(size):
            z, a, first = Z[j, i], predictor_of[j], _GRADIENT + size * (j + 1)
            sums[_GRADIENT + j] += gradients[j, i]
            for k in range(j + 1):
                sums[first + k] += z * Z[k, i] * curvatures[a, predictor_of[k], i]
        if at < ends.size and ends[at] == i + 1:
            if n_before + i >= refresh_at:
                largest, refresh_at = _factorise(sums, factor), _STALE * (n_before + i)
            found[0, at], found[1, at] = _bound(sums, factor, largest, rule, step)
            found[2, at] = sums[_LOSS]
            at += 1
    return found


@kernel
def _each(sums: Floats, size: int, rule: _Rule) -> Floats:
    found, factor, step = np.empty((3, len(sums))), np.empty((size, size)), np.empty(size)
    for i in range(len(sums)):
        largest = _factorise(sums[i], factor)
        found[0, i], found[1, i] = _bound(sums[i], factor, largest, rule, step)
        found[2, i] = sums[i, _LOSS]
    return found


@inner_kernel
def _factorise(sums: Floats, factor: Floats) -> float:
    """Fill in the Hessian's lower Cholesky factor, with reciprocals on the diagonal.

    A null direction gets a column of zeros. Returns the Hessian's largest diagonal entry, or NaN
    if it has a negative direction.
    """
    size, largest = len(factor), 0.0
    for j in range(size):
        largest = max(largest, sums[_GRADIENT + size * (j + 1) + j])
    for j in range(size):
        for k in range(j + 1):
            rest = sums[_GRADIENT + size * (j + 1) + k]
            for m in range(k):
                rest -= factor[j, m] * factor[k, m]
            if k < j:
                factor[j, k] = rest * factor[k, k]
            elif rest > _NULL * largest:
                factor[j, j] = 1.0 / math.sqrt(rest)
            elif rest >= -_NULL * largest:
                factor[j, j] = 0.0
            else:
                return math.nan
    return largest


@inner_kernel
def _bound(
    sums: Floats, factor: Floats, largest: float, rule: _Rule, step: Floats
) -> tuple[float, float]:
    """Return a lower bound on the least loss and an estimate, or −∞ and ∞ if there are none."""
    size, loss, trust = len(factor), sums[_LOSS], sums[_TRUST]
    decrement, unexplained = 0.0, 0.0
    for j in range(size):
        rest = sums[_GRADIENT + j]
        for k in range(j):
            rest -= factor[j, k] * step[k]
        step[j] = rest * factor[j, j]
        decrement += step[j] ** 2
        if factor[j, j] == 0.0:
            unexplained += rest**2
    is_finite = abs(loss) + decrement < math.inf
    if not (is_finite and unexplained <= _NULL**2 * largest * (abs(loss) + trust)):
        return -math.inf, math.inf
    estimate, squared_length, squared_slopes = loss - decrement / 2, 0.0, 0.0
    for j in range(size - 1, -1, -1):
        rest = step[j]
        for k in range(j + 1, size):
            rest -= factor[k, j] * step[k]
        step[j] = rest * factor[j, j]
        squared_length += step[j] ** 2
        squared_slopes += step[j] ** 2 * (0 < j < rule.n_first)
    if rule.reach >= 0.0:
        nu = rule.reach * math.sqrt(squared_length)
        # ((1 − ν)·log(1 − ν) + ν)/ν² is 1/2 + ν/6 + ν²/12 + ..., whose coefficients sum to 1.
        return (loss - decrement * (0.5 + nu / 6 + nu * nu / 3) if nu < 1 else -math.inf), estimate
    # A slope that few rows determine can move far on a small decrement.
    movement = max(decrement, squared_slopes * sums[_GRADIENT + size])
    rho = math.sqrt(movement / trust) if movement > 0.0 else 0.0
    overfitting = 3.0 * trust * min(1.0, _FEW_CASES * size / sums[_CASES]) ** 4
    if not rho < _MOST_RHO:
        return -math.inf, estimate
    return loss - decrement / (1.0 - rho) - overfitting, estimate
