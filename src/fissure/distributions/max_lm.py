"""The distribution of the largest LM statistic over fixed points, exactly and in log space.

The radii R_j = ‖B(t_j)‖ / √(t_j(1 − t_j)) of a Brownian bridge form a reversible Markov chain with
χ margins. The barrier is the root of the statistic. Let u_j(r) be the probability that no earlier
radius exceeded it, given R_j = r. Then

    p = P(R > barrier) · Σ_j E[u_j(R) | R > barrier],

and the sum lies between 1 and the number of points, so no tail underflows. Each u_j is smooth
except near the barrier, so it is held as polynomials on panels that double in width away from
there. A step then costs the same however close two points are.
"""

import math
from typing import NamedTuple

import numpy as np

from fissure.distributions.tails import log_chi2_tail
from fissure.runtime.arrays import Floats
from fissure.runtime.kernel import kernel

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_OUTER_NODES, _OUTER_WEIGHTS = np.polynomial.legendre.leggauss(20)
_TO_COEFFICIENTS = np.ascontiguousarray(np.linalg.inv(np.vander(_NODES)))  # values to coefficients
_DEPTH = 7.0  # further than this below the barrier, u is taken to be 1
_N_SDS = 5.5  # the transition density is truncated this many standard deviations out
_BONFERRONI_FROM = 1e9  # beyond it, the density of the radius loses its digits
_MAX_WIDTH = 3.7  # of an interval, in those units, for eight-point Gauss-Legendre quadrature


class _Transition(NamedTuple):
    """Given one radius r, the next is the length of a k-variate normal with mean `decay` · r."""

    k: float
    decay: float
    sd: float


def log_max_lm_tail(statistic: float, k: int, points: Floats) -> float:
    """Return log P(max ‖B(t)‖² / (t(1 − t)) > statistic) over increasing `points` in (0, 1)."""
    log_chi2 = log_chi2_tail(float(statistic), float(k))
    if len(points) < 2 or not 0 < statistic < math.inf:
        return log_chi2
    if statistic > _BONFERRONI_FROM:
        return log_chi2 + math.log(len(points))
    gaps = np.diff(np.log(points) - np.log1p(-points))
    expected = _first_crossings(math.sqrt(statistic), float(k), np.maximum(gaps, 1e-14), log_chi2)
    return min(log_chi2 + math.log(expected), 0.0)


@kernel
def _first_crossings(barrier: float, k: float, gaps: Floats, log_chi2: float) -> float:
    """Return Σ_j E[u_j(R) | R > barrier]. `gaps` separate the points' logits."""
    edges, polynomials = np.zeros(2), np.zeros((1, _NODES.size))
    edges[0], polynomials[0, -1] = barrier, 1.0
    log_constant = (1 - k / 2) * math.log(2.0) - math.lgamma(k / 2) - log_chi2
    mode = math.sqrt(k - 1)
    slope = max(barrier - mode, 0.0)
    negligible = max(barrier, mode) + math.sqrt(slope**2 + 40) - slope  # the density is down e^20
    total = 1.0
    for j in range(gaps.size):
        step = _Transition(k, math.exp(-gaps[j] / 2), math.sqrt(-math.expm1(-gaps[j])))
        half = (min(negligible, (barrier + _N_SDS * step.sd) / step.decay) - barrier) / 2
        for i in range(_OUTER_NODES.size):
            radius = barrier + half * (1 + _OUTER_NODES[i])
            density = math.exp(log_constant + (k - 1) * math.log(radius) - radius**2 / 2)
            total += (
                half * _OUTER_WEIGHTS[i] * density * _no_crossing(radius, step, edges, polynomials)
            )
        if j + 1 < gaps.size:
            edges, polynomials = _next_panels(step, edges, polynomials)
    return total


@kernel
def _next_panels(step: _Transition, edges: Floats, polynomials: Floats) -> tuple[Floats, Floats]:
    """Return the next u: its panels' edges, down from the barrier to 0, and their polynomials."""
    barrier, width = edges[0], 2 * step.sd
    n_panels = math.ceil(math.log2(1 + min(barrier, _DEPTH) / width))
    new_edges, new_polynomials = np.zeros(n_panels + 2), np.zeros((n_panels + 1, _NODES.size))
    new_edges[0] = barrier
    for panel in range(n_panels):
        upper = new_edges[panel]
        lower = new_edges[panel + 1] = max(upper - width * 2.0**panel, barrier - _DEPTH, 0.0)
        for i in range(_NODES.size):
            value = _no_crossing(
                lower + (upper - lower) * (1 + _NODES[i]) / 2, step, edges, polynomials
            )
            for power in range(_NODES.size):
                new_polynomials[panel, power] += _TO_COEFFICIENTS[power, i] * value
    new_polynomials[n_panels, -1] = 1.0
    return new_edges, new_polynomials


@kernel
def _no_crossing(radius: float, step: _Transition, edges: Floats, polynomials: Floats) -> float:
    """Integrate u against the density of the previous radius, given this one."""
    mean = step.decay * radius
    centre = math.sqrt(mean**2 + (step.k - 1) * step.sd**2)
    total = 0.0
    for panel in range(polynomials.shape[0]):
        upper, lower = edges[panel], edges[panel + 1]
        start, stop = max(lower, centre - _N_SDS * step.sd), min(upper, centre + _N_SDS * step.sd)
        if stop <= start:
            continue
        n_pieces = math.ceil((stop - start) / (_MAX_WIDTH * step.sd))
        half = (stop - start) / (2 * n_pieces)
        for piece in range(n_pieces):
            for i in range(_NODES.size):
                previous = start + half * (2 * piece + 1 + _NODES[i])
                place, value = (2 * previous - lower - upper) / (upper - lower), 0.0
                for power in range(_NODES.size):
                    value = value * place + polynomials[panel, power]
                density = _noncentral_chi(previous / step.sd, mean / step.sd, step.k)
                total += half * _WEIGHTS[i] * value * density
    return total / step.sd


@kernel
def _noncentral_chi(radius: float, mean: float, k: float) -> float:
    """Return the density r (r/m)^ν exp(−(r² + m²)/2) I_ν(rm), with ν = k/2 − 1."""
    order, x = k / 2 - 1, radius * mean
    w = math.sqrt(order**2 + x**2)
    exponent = (k - 1) * math.log(radius) - (radius - mean) ** 2 / 2
    if w < 12:
        term = series = 1.0
        for m in range(1, 60):
            term *= x * x / (4 * m * (m + order))
            series += term
            if term < 1e-9 * series:
                break
        return series * math.exp(exponent - x - order * math.log(2.0) - math.lgamma(order + 1))
    t = (order / w) ** 2  # Debye's expansion: Abramowitz and Stegun 9.7.7
    third = (30375 + t * (-369603 + t * (765765 - t * 425425))) / 414720
    series = 1 + ((3 - 5 * t) / 24 + ((81 + t * (385 * t - 462)) / 1152 + third / w) / w) / w
    exponent += order**2 / (w + x) - order * math.log(order + w)
    return series * math.exp(exponent) / math.sqrt(2 * math.pi * w)
