"""The null distributions of the forward search's monitored statistic r(m) in clean normal data.

Riani, Atkinson and Cerioli (2009) treat r(m) as the (m + 1)-th smallest of n independent values,
inflated because the subset's scatter is that of a truncated sample. If one value exceeds r with
probability u, then r(m) is below r with the probability that Beta(n - m, m + 1) exceeds u.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
from scipy import special

from fissure.runtime.arrays import Floats, Ints

Sizes: TypeAlias = Ints | int

_LARGE_SHAPE = 1000  # from here the beta distribution is slow to evaluate, and nearly normal
_LEAST_TAIL = 1e-280
_BLOCK = 2**14  # steps scored at once, which bounds the memory of the intermediate arrays


def consistency_factor(m: Sizes, n: Sizes, n_variables: int = 1) -> Floats:
    """Return the variance of the central m of n normal rows, as a share of that of them all.

    This is the factor of Tallis (1963).
    """
    share = np.asarray(m / n)
    if n_variables == 1:
        half_square = special.erfinv(share) ** 2
    else:
        half_square = special.gammaincinv(n_variables / 2, share)
    return special.gammainc(n_variables / 2 + 1, half_square) / share


class NullDistribution(ABC):
    """The distribution of r(m) among n rows. Arguments broadcast; a step with no r(m) gives NaN."""

    is_multivariate: ClassVar[bool] = False  # the published rule differs a little for such data

    @abstractmethod
    def quantiles(self, level: float, m: Sizes, n: Sizes) -> Floats:
        """Return the envelope that r(m) stays below with probability `level`."""

    @abstractmethod
    def scores(self, r: Floats | float, m: Sizes, n: Sizes) -> Floats:
        """Return the standard normal quantile of the level whose envelope passes through `r`."""

    @abstractmethod
    def bonferroni_bounds(self, level: float, m: Ints, n: int) -> Floats:
        """Return what the largest of m + 1 values exceeds with probability 1 - `level` at most."""


class _OrderStatisticNull(NullDistribution):
    @abstractmethod
    def _tail(self, r: Floats, m: Ints, n: Ints) -> Floats:
        """Return the probability that one row's value exceeds `r`."""

    @abstractmethod
    def _point(self, tail: Floats, m: Ints, n: Ints) -> Floats:
        """Invert `_tail`."""

    def quantiles(self, level: float, m: Sizes, n: Sizes) -> Floats:
        m, n = np.broadcast_arrays(m, n)
        with np.errstate(all="ignore"):
            return self._point(_beta_point(level, n - m, m + 1), m, n)

    def scores(self, r: Floats | float, m: Sizes, n: Sizes) -> Floats:
        r, m, n = np.broadcast_arrays(r, m, n)
        if r.ndim == 1 and len(r) > _BLOCK:
            blocks = (slice(first, first + _BLOCK) for first in range(0, len(r), _BLOCK))
            return np.concatenate([self.scores(r[at], m[at], n[at]) for at in blocks])
        with np.errstate(all="ignore"):
            return _beta_score(self._tail(r, m, n), n - m, m + 1)


@dataclass(frozen=True, slots=True)
class RegressionNull(_OrderStatisticNull):
    """The minimum deletion residual, in a regression with `n_coefficients`."""

    n_coefficients: int

    def _tail(self, r: Floats, m: Ints, n: Ints) -> Floats:
        return 2 * special.stdtr(m - self.n_coefficients, -r * np.sqrt(consistency_factor(m, n)))

    def _point(self, tail: Floats, m: Ints, n: Ints) -> Floats:
        point = -special.stdtrit(m - self.n_coefficients, tail / 2)
        return point / np.sqrt(consistency_factor(m, n))

    def bonferroni_bounds(self, level: float, m: Ints, n: int) -> Floats:
        return -special.stdtrit(m - self.n_coefficients, (1 - level) / (m + 1))


@dataclass(frozen=True, slots=True)
class MultivariateNull(_OrderStatisticNull):
    """The minimum Mahalanobis distance, in `n_variables` dimensions."""

    is_multivariate: ClassVar[bool] = True

    n_variables: int

    def _tail(self, r: Floats, m: Ints, n: Ints) -> Floats:
        return special.fdtrc(self.n_variables, m - self.n_variables, r**2 / self._scale(m, n))

    def _point(self, tail: Floats, m: Ints, n: Ints) -> Floats:
        return np.sqrt(self._scale(m, n) * self._f_point(tail, m))

    def bonferroni_bounds(self, level: float, m: Ints, n: int) -> Floats:
        v, point = self.n_variables, self._f_point((1 - level) / (m + 1), m)
        return np.sqrt(n / (n - 1) * v * (m - 1) / (m - v) * point)

    def _scale(self, m: Ints, n: Ints) -> Floats:
        v = self.n_variables
        return v * (m + 1) / m * (m - 1) / (m - v) / consistency_factor(m, n, v)

    def _f_point(self, tail: Floats, m: Ints) -> Floats:
        # The reciprocal of an F variate is one too, and its lower tail keeps every digit.
        return 1 / special.fdtri(m - self.n_variables, self.n_variables, tail)


def _beta_score(u: Floats, a: Ints, b: Ints) -> Floats:
    """Return the normal quantile of the probability that Beta(a, b) exceeds `u`."""
    scores = np.where(a > 0, _nearly_normal_score(u, a, b), np.nan)
    exact = (np.minimum(a, b) < _LARGE_SHAPE) & (a > 0)
    u, a, b, rough = u[exact], a[exact], b[exact], scores[exact]
    # Take whichever tail is the smaller. Where even that underflows, the approximation stands.
    high = rough > 0
    tail = special.betainc(np.where(high, a, b), np.where(high, b, a), np.where(high, u, 1 - u))
    size = -special.ndtri(np.maximum(tail, _LEAST_TAIL))
    size = np.where(tail > _LEAST_TAIL, size, np.maximum(size, np.abs(rough)))
    scores[exact] = np.where(high, size, -size)
    return scores


def _beta_point(level: float, a: Ints, b: Ints) -> Floats:
    """Return the value that Beta(a, b) exceeds with probability `level`."""
    points = np.full(a.shape, np.nan)
    large = np.minimum(a, b) >= _LARGE_SHAPE
    exact = ~large & (a > 0)
    points[exact] = special.betainccinv(a[exact], b[exact], level)
    a, b, score = a[large], b[large], special.ndtri(level)
    u, missed = a / (a + b), score
    for _ in range(5):  # Newton's method, with the slope of a normal distribution
        u = u - missed * np.sqrt(u * (1 - u) / (a + b))
        missed = score - _nearly_normal_score(u, a, b)
    points[large] = u - missed * np.sqrt(u * (1 - u) / (a + b))
    return points


def _nearly_normal_score(u: Floats, a: Ints, b: Ints) -> Floats:
    """Approximate `_beta_score` as Peizer and Pratt (1968) do."""
    n, v = a + b - 1.0, 1 - u
    gap = a - 1 / 3 - (n + 1 / 3) * u + 0.02 * (v / a - u / b + (v - 0.5) / (a + b))
    spread = v * _skew_term((a - 0.5) / (n * u)) + u * _skew_term((b - 0.5) / (n * v))
    score = gap * np.sqrt(spread / ((n + 1 / 6) * u * v))
    return np.where(u < 1e-150, np.inf, np.where(v <= 0, -np.inf, score))


def _skew_term(x: Floats) -> Floats:
    """Return 1 + g(x), for Peizer and Pratt's g, in a form that keeps its digits for large x."""
    d = x - 1
    series = 1 + d * (-1 / 3 + d * (1 / 6 + d * (-1 / 10 + d / 15)))
    return np.where(np.abs(d) < 3e-3, series, 2 * (x * np.log(x) - d) / d**2)
