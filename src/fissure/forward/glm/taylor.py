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

from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.kernel import inner_kernel, reduction_kernel

# G's derivatives come from its values at Chebyshev nodes times a small step, so any link will do.
NODES = np.cos(np.pi * (np.arange(7) + 0.5) / 7)
_DERIVATIVES = np.linalg.inv(np.vander(NODES, increasing=True))
_DERIVATIVES *= np.array([[math.factorial(order)] for order in range(len(NODES))])

_MOST_MONOMIALS = 5_000
_FEW_MONOMIALS = 800
_DEGREES = range(4, len(NODES))


class Monomials(NamedTuple):
    """The products of some variables up to a degree, listed by degree."""

    starts: Ints  # (degree + 2,): where each degree begins
    runs: Ints  # (n_runs, 4): first product, first factor, length, and the variable it is times
    times: Ints  # (n_variables, n_monomials below the top degree): the product with a variable
    inverse_factorials: Floats  # 1 / α!


class TaylorSums(NamedTuple):
    """The moments T of several functions G, with room to work."""

    monomials: Monomials
    ranks: Ints  # (n_functions,): how many regressors multiply each function
    origin: Floats  # (n_variables,)
    steepest: Floats  # (1,): the most that a unit shift moves a row along its functions' own scale
    moments: Floats  # (n_functions, n_monomials)
    values: Floats  # (n_functions, n_nodes): the functions of one row at the `NODES`
    products: Floats  # (n_monomials,): scratch for a row
    powers: Floats  # (n_monomials,): (b − b₀)^α / α! at the point last visited


def degree_for(n_variables: int) -> int:
    """Return the degree that is worth its size, or 0 if there are too many variables for any."""
    sizes = {degree: math.comb(n_variables + degree, degree) for degree in _DEGREES}
    cheap = [degree for degree, size in sizes.items() if size <= _FEW_MONOMIALS]
    affordable = [degree for degree, size in sizes.items() if size <= _MOST_MONOMIALS]
    return max([*cheap, *affordable[:2]], default=0)


def new_expansion(n_variables: int, degree: int, ranks: Ints) -> TaylorSums:
    """Return an expansion of no rows."""
    monomials = _monomials(n_variables, degree)
    size = monomials.starts[-1]
    return TaylorSums(
        monomials=monomials,
        ranks=ranks,
        origin=np.zeros(n_variables),
        steepest=np.zeros(1),
        moments=np.zeros((len(ranks), size)),
        values=np.zeros((len(ranks), len(NODES))),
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


@reduction_kernel
def add_row(expansion: TaylorSums, x: Floats, step: float, sign: float) -> None:
    """Add (`sign` 1) or remove (−1) a row whose `values` were taken at η + `step` × `NODES`."""
    starts, products = expansion.monomials.starts, expansion.products
    moments, values = expansion.moments, expansion.values
    _multiply_out(expansion.monomials.runs, x, products)
    for function in range(len(moments)):
        rank, scale = expansion.ranks[function], sign
        for degree in range(rank, len(starts) - 1):
            derivative = 0.0
            for node in range(len(NODES)):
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
    for at in range(starts[len(starts) - 3]):
        result += expansion.moments[function, times[j, times[k, at]]] * expansion.powers[at]
    return result


@inner_kernel
def _multiply_out(runs: Ints, x: Floats, products: Floats) -> None:
    for run in range(len(runs)):
        first, factor, value = runs[run, 0], runs[run, 1], x[runs[run, 3]]
        for at in range(runs[run, 2]):
            products[first + at] = products[factor + at] * value
