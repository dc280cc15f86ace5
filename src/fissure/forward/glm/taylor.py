"""Sums over a subset's rows, as polynomials in the change of the coefficients.

A GLM's score, information and deviance are sums of G(xᵀb)·x^γ, with x^γ a product of at most two
regressors. About an origin b₀, Taylor's theorem makes such a sum Σ_α T[α + γ]·(b − b₀)^α / α!,
where T[α] adds up a derivative of G times x^α. A row that enters or leaves changes T in constant
time, so a refit never has to visit the rows.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from fissure.forward.glm.fit import NewtonWork, assign, is_negligible, move
from fissure.forward.glm.rows import PEARSON, RANKS, SCORE, GlmRows, dot_row, eta_scale, fill_terms
from fissure.models.numerics.cholesky import log_determinant, solve
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel, reduction_kernel

# G's derivatives come from its values at Chebyshev nodes times a small step, so any link will do.
_NODES = np.cos(np.pi * (np.arange(7) + 0.5) / 7)
_DERIVATIVES = np.linalg.inv(np.vander(_NODES, increasing=True))
_DERIVATIVES *= np.array([[math.factorial(order)] for order in range(len(_NODES))])

_MOST_MONOMIALS = 5_000
_FEW_MONOMIALS = 800
_DEGREES = range(4, len(_NODES))
_SPAN = 0.08  # of a row's `eta_scale`, over which its terms are sampled
_MOST_ITERATIONS = 8
_TOLERANCE = 1e-5  # standard errors: a step this short leaves a thousandth of itself
_MOST_ERROR = 3e-7  # standard errors


class Monomials(NamedTuple):
    """The products of some variables up to a degree, listed by degree."""

    starts: Ints  # (degree + 2,): where each degree begins
    runs: Ints  # (n_runs, 4): first product, first factor, length, and the variable it is times
    times: Ints  # (n_variables, n_monomials below the top degree): the product with a variable
    inverse_factorials: Floats  # 1 / α!


class TaylorSums(NamedTuple):
    """The moments T of several functions G, with room to work."""

    monomials: Monomials
    degree: int
    origin: Floats  # (n_variables,)
    steepest: Floats  # (1,): the most that a unit shift moves a row along its functions' own scale
    moments: Floats  # (n_functions, n_monomials)
    values: Floats  # (n_functions, n_nodes): the functions of one row at the `_NODES`
    products: Floats  # (n_monomials,): scratch for a row
    powers: Floats  # (n_monomials,): (b − b₀)^α / α! at the point last visited


def degree_for(n_variables: int) -> int:
    """Return the degree that is worth its size, or 0 if there are too many variables for any."""
    sizes = {degree: math.comb(n_variables + degree, degree) for degree in _DEGREES}
    cheap = [degree for degree, size in sizes.items() if size <= _FEW_MONOMIALS]
    affordable = [degree for degree, size in sizes.items() if size <= _MOST_MONOMIALS]
    return max([*cheap, *affordable[:2]], default=0)


def new_expansion(n_variables: int, n_terms: int) -> TaylorSums:
    """Return an expansion of no rows, for the first `n_terms` of the monitored sums."""
    degree = degree_for(n_variables)
    monomials = _monomials(n_variables, degree)
    size = monomials.starts[-1]
    return TaylorSums(
        monomials=monomials,
        degree=degree,
        origin=np.zeros(n_variables),
        steepest=np.zeros(1),
        moments=np.zeros((n_terms, size)),
        values=np.zeros((n_terms, len(_NODES))),
        products=np.ones(size),
        powers=np.ones(size),
    )


@functools.lru_cache(maxsize=16)
def _monomials(n_variables: int, degree: int) -> Monomials:
    # Within a degree they go by their highest variable, so each run is a product of two slices.
    terms: list[tuple[int, ...]] = [()]
    starts, runs = [0, 1], []
    for _, variable in itertools.product(range(degree), range(n_variables)):
        factors = [t for t in terms[starts[-2] : starts[-1]] if max(t, default=0) <= variable]
        runs.append((len(terms), starts[-2], len(factors), variable))
        terms += [(*factor, variable) for factor in factors]
        if variable == n_variables - 1:
            starts.append(len(terms))
    index = {term: at for at, term in enumerate(terms)}
    times = [
        [index[tuple(sorted((*term, variable)))] for term in terms[: starts[-2]]]
        for variable in range(n_variables)
    ]
    factorials = [math.prod(math.factorial(term.count(j)) for j in set(term)) for term in terms]
    return Monomials(
        np.array(starts, dtype=np.uint32),
        np.array(runs, dtype=np.uint32).reshape(-1, 4),
        np.array(times, dtype=np.uint32),
        1 / np.array(factorials),
    )


@kernel
def expand(expansion: TaylorSums, rows: GlmRows, members: Ints, beta: Floats) -> None:
    """Expand the sums over some rows about `beta`."""
    assign(expansion.origin, beta)
    for function in range(len(expansion.moments)):
        for at in range(expansion.moments.shape[1]):
            expansion.moments[function, at] = 0.0
    expansion.steepest[0] = 0.0
    apply_moves(expansion, rows, members)


@inner_kernel
def apply_moves(expansion: TaylorSums, rows: GlmRows, moves: Ints) -> None:
    """Add each `row` and take away each `~row`."""
    for moved in moves:
        row = max(moved, ~moved)
        eta = dot_row(rows.Z, row, expansion.origin) + rows.offset[row]
        x, room = rows.Z[row], eta_scale(rows.family, rows.link, rows.y[row], eta)
        steepness = math.sqrt(dot_row(rows.Z, row, x)) / room
        expansion.steepest[0] = max(expansion.steepest[0], steepness)
        if not is_negligible(rows, row, eta):
            for node in range(len(_NODES)):
                fill_terms(rows, row, eta + _SPAN * room * _NODES[node], expansion.values, node)
            _add_row(expansion, x, _SPAN * room, 1.0 if moved >= 0 else -1.0)


@inner_kernel
def maximise_expanded(
    expansion: TaylorSums, beta: Floats, work: NewtonWork, residual_df: int
) -> float:
    """Move `beta` to the root of the expanded score, and return the dispersion there.

    NaN means that the expansion cannot be trusted there. Its error is judged by its last terms.
    """
    p, degree, shift = beta.size, expansion.degree, work.trial
    move(beta, expansion.origin, -1.0, shift)
    visit(expansion, shift)
    for j in range(p):
        for k in range(j + 1):
            work.information[j, k] = -second_moment(expansion, SCORE, j, k)
    if math.isnan(log_determinant(work.information, work.factor)):
        return math.nan
    dispersion = 1.0
    for _ in range(_MOST_ITERATIONS):
        for j in range(p):
            work.gradient[j] = first_moment(expansion, SCORE, j, 0, degree)
        decrement = solve(work.factor, work.gradient, work.step)
        move(shift, work.step, 1.0, shift)
        visit(expansion, shift)
        if len(expansion.moments) > PEARSON:
            dispersion = total(expansion, PEARSON) / residual_df
        if decrement < _TOLERANCE**2 * dispersion:
            length = 0.0
            for j in range(p):
                work.gradient[j] = first_moment(expansion, SCORE, j, degree - 1, degree)
                length += shift[j] ** 2
            ratio = min(expansion.steepest[0] * math.sqrt(length) / degree, 1.0)
            error = ratio * math.sqrt(solve(work.factor, work.gradient, work.step) / dispersion)
            if not error < _MOST_ERROR:
                break
            move(expansion.origin, shift, 1.0, beta)
            return dispersion
    return math.nan


@reduction_kernel
def _add_row(expansion: TaylorSums, x: Floats, step: float, sign: float) -> None:
    """Add (`sign` 1) or remove (−1) a row whose `values` were taken at η + `step` × the nodes."""
    starts, products = expansion.monomials.starts, expansion.products
    moments, values = expansion.moments, expansion.values
    _multiply_out(expansion.monomials.runs, x, products)
    for function in range(len(moments)):
        rank, scale = RANKS[function], sign
        for degree in range(rank, expansion.degree + 1):
            derivative = 0.0
            for node in range(len(_NODES)):
                derivative += _DERIVATIVES[degree - rank, node] * values[function, node]
            derivative *= scale
            scale /= step
            for at in range(starts[degree], starts[degree + 1]):
                moments[function, at] += derivative * products[at]


@inner_kernel
def visit(expansion: TaylorSums, shift: Floats) -> None:
    """Make the origin plus `shift` the point at which sums are read."""
    _multiply_out(expansion.monomials.runs, shift, expansion.powers)
    for at in range(len(expansion.powers)):
        expansion.powers[at] *= expansion.monomials.inverse_factorials[at]


@reduction_kernel
def total(expansion: TaylorSums, function: int) -> float:
    """Return Σ G."""
    result = 0.0
    for at in range(len(expansion.powers)):
        result += expansion.moments[function, at] * expansion.powers[at]
    return result


@reduction_kernel
def first_moment(expansion: TaylorSums, function: int, j: int, low: int, high: int) -> float:
    """Return the part of Σ G·x_j whose degree in the shift is from `low` up to, but not, `high`."""
    starts, times, result = expansion.monomials.starts, expansion.monomials.times, 0.0
    for at in range(starts[low], starts[high]):
        result += expansion.moments[function, times[j, at]] * expansion.powers[at]
    return result


@reduction_kernel
def second_moment(expansion: TaylorSums, function: int, j: int, k: int) -> float:
    """Return Σ G·x_j·x_k for a function of rank 2, or Σ G′·x_j·x_k for one of rank 1."""
    starts, times, result = expansion.monomials.starts, expansion.monomials.times, 0.0
    for at in range(starts[expansion.degree - 1]):
        result += expansion.moments[function, times[j, times[k, at]]] * expansion.powers[at]
    return result


@inner_kernel
def _multiply_out(runs: Ints, x: Floats, products: Floats) -> None:
    for run in range(len(runs)):
        first, factor, value = runs[run, 0], runs[run, 1], x[runs[run, 3]]
        for at in range(runs[run, 2]):
            products[first + at] = products[factor + at] * value
