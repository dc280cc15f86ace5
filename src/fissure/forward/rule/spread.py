"""A variance that changes along some variables: the test for one, and its fit.

The model is Harvey's (1976), in which the log of the variance is linear, as in the heteroskedastic
search of Atkinson, Riani and Torti (2016). Here its terms are splines in each variable's normal
scores, so that neither a skewed variable nor a wild value can rule the fit.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from fissure.runtime.arrays import Floats

_MOST_VARIABLES = 8
_ROWS_A_TERM = 12
_ROWS_FOR_A_CURVE = 4 * _ROWS_A_TERM
_N_KNOTS = 25
_END = 1.645  # the normal score of the 95% point
_LEAST_DF = 6.0  # with fewer, even a gross error at the end of a variable would pass
_MOST_STEPS = 50


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SpreadVariable:
    """A combination of columns, and the broken line that turns it into normal scores."""

    name: str
    direction: Floats
    degree: int
    knots: Floats
    scores: Floats

    def learnt(self, Z: Floats) -> "SpreadVariable":
        """Return the variable with the knots of these rows."""
        values, counts = np.unique(Z @ self.direction, return_counts=True)
        scores = special.ndtri((counts.cumsum() - counts / 2) / len(Z))
        if len(values) > _N_KNOTS:
            even = np.linspace(scores[0], scores[-1], _N_KNOTS)
            values, scores = np.interp(even, scores, values), even
        return replace(self, knots=values, scores=scores)

    @property
    def n_terms(self) -> int:
        return min(self.degree, len(self.knots) - 1)

    def scores_of(self, Z: Floats) -> Floats:
        """Return the rows' normal scores, which are flat beyond the knots."""
        return np.interp(Z @ self.direction, self.knots, self.scores)

    def terms(self, scores: Floats) -> Floats:
        """Return a natural cubic spline's, a line each. Its ends are straight, so cannot bend."""
        if self.n_terms < 2:
            return scores[np.newaxis][: self.n_terms]
        reach = max(self.scores[-1] - self.scores[0] - 2.5, 3.0) / 2  # leaves tens of rows outside
        low, high = max(self.scores[0], -reach), min(self.scores[-1], reach)
        joints = np.linspace(low, high, self.n_terms + 1)[:, np.newaxis]
        cubes = np.maximum(scores - joints, 0)
        cubes *= cubes * cubes
        slopes = (cubes[:-1] - cubes[-1]) / (joints[-1] - joints[:-1])
        return np.vstack([scores, slopes[:-1] - slopes[-1]])


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Spread:
    """A fitted variance function. With no variables it is a constant."""

    variables: tuple[SpreadVariable, ...] = ()
    coefficients: Floats  # of the log variance
    whitener: Floats  # makes the terms orthonormal over the degrees of freedom of the fit

    def _parts(self) -> Iterator[tuple[SpreadVariable, Floats]]:
        """Yield each variable with its own coefficients."""
        ends = np.cumsum([each.n_terms for each in self.variables], dtype=np.intp)
        return zip(self.variables, np.split(self.coefficients[1:], ends), strict=False)

    def variances(self, Z: Floats) -> Floats:
        """Return each row's variance.

        Few rows lie beyond a variable's 5% and 95% points, and hardly any beyond those of several.
        So there the variance may rise but not fall, and by no more than one variable raises it.
        """
        logs = np.full(len(Z), self.coefficients[0])
        total_rise, largest_rise = np.zeros((2, len(Z)))
        for each, own in self._parts():
            scores = each.scores_of(Z)
            part = own @ each.terms(scores)
            if len(each.knots) == _N_KNOTS:
                ends = np.flatnonzero(np.abs(scores) > _END)
                rise = part[ends] - own @ each.terms(_END * np.sign(scores[ends]))
                part[ends] -= rise
                total_rise[ends] += rise
                largest_rise[ends] = np.maximum(largest_rise[ends], rise)
            logs += part
        logs += np.clip(total_rise, 0, largest_rise)
        return np.exp(logs)

    def degrees_of_freedom(self, Z: Floats) -> Floats:
        """Return those of a χ² whose log varies as much as each row's estimated log variance."""
        df = 1 / np.square(self.whitener.T @ _terms(self.variables, Z)).sum(axis=0)
        return np.maximum(df, _LEAST_DF) if self.variables else df

    def ratios(self) -> dict[str, float]:
        """Return the standard deviation at each variable's 95% point over that at its 5% point."""
        ratios = {}
        for each, own in self._parts():
            ends = np.clip([-_END, _END], each.scores[0], each.scores[-1])
            low, high = own @ each.terms(each.scores if len(each.scores) == 2 else ends)
            ratios[each.name] = math.exp((high - low) / 2)
        return ratios


def new_variable(name: str, direction: Floats, Z: Floats, least_degree: int = 1) -> SpreadVariable:
    """Return a variable with a term for each power of ten in the rows, and two if they allow."""
    degree = max(int(math.log10(len(Z))), 2 if len(Z) >= _ROWS_FOR_A_CURVE else least_degree)
    empty = np.empty(0)
    return SpreadVariable(
        name=name, direction=direction, degree=degree, knots=empty, scores=empty
    ).learnt(Z)


def fit_spread(
    variables: Sequence[SpreadVariable], Z: Floats, squares: Floats, df: float
) -> Spread:
    """Fit the mean of positive squared residuals, with `df` degrees of freedom, by scoring."""
    variables = tuple(variable.learnt(Z) for variable in variables)
    terms = _terms(variables, Z)
    roots, axes = np.linalg.eigh(terms @ terms.T)
    known = roots > 1e-10 * roots[-1]
    whitener = axes[:, known] / np.sqrt(roots[known])
    coefficients = np.append(np.log(squares.mean()), np.zeros(len(roots) - 1))

    def loss(logs: Floats) -> float:
        with np.errstate(over="ignore"):
            return float(logs.sum() + squares @ np.exp(-logs))

    for _ in range(_MOST_STEPS * bool(variables)):
        logs = coefficients @ terms
        step = whitener @ (whitener.T @ (terms @ (squares * np.exp(-logs) - 1)))
        change, before = step @ terms, loss(logs)
        while np.abs(change).max() > 1e-3 and not loss(logs + change) < before:
            step, change = step / 2, change / 2
        coefficients = coefficients + step
        if np.abs(change).max() < 1e-2:
            break
    whitener *= math.sqrt(len(squares) / df)
    return Spread(variables=variables, coefficients=coefficients, whitener=whitener)


def choose_variables(
    candidates: dict[str, Floats], Z: Floats, squares: Floats, level: float
) -> tuple[SpreadVariable, ...]:
    """Add the directions along which the squares change, the clearest first, while any does.

    Each test is of the correlation between Klotz's (1962) scores of the residuals and a variable's
    normal scores or their squares, so it holds its level whatever the errors' distribution. The
    row that adds most counts by half, because the products are skewed and one can decide the test.
    """
    n_rows, chosen = len(squares), list[SpreadVariable]()
    tests = [
        (variable, degree)
        for variable in (new_variable(name, line, Z, 2) for name, line in candidates.items())
        for degree in range(1, min(variable.n_terms, 2) + 1)
    ]
    if not tests:
        return ()
    tested = np.array([variable.scores_of(Z) ** degree for variable, degree in tests])
    lengths = np.linalg.norm(tested, axis=1)
    critical = special.chdtri(1, level / len(tests))
    while len(chosen) < _MOST_VARIABLES:
        terms = _terms(chosen, Z)
        if (len(terms) + 1) * _ROWS_A_TERM > n_rows + _ROWS_A_TERM * (not chosen):
            break
        spread = fit_spread(chosen, Z, squares, n_rows)
        left = squares / np.exp(spread.coefficients @ terms)
        _, places, counts = np.unique(left, return_inverse=True, return_counts=True)
        scores = special.ndtri((1 + (counts.cumsum() - counts / 2) / n_rows) / 2)[places] ** 2
        basis, both = spread.whitener.T @ terms, np.vstack([tested, scores])
        both -= (both @ basis.T) @ basis
        norms = np.sqrt(np.einsum("ij,ij->i", both, both))
        is_new = (norms[:-1] > 1e-6 * lengths) & (norms[-1] > 1e-6)
        is_new &= [all(variable.name != each.name for each in chosen) for variable, _ in tests]
        products = both[:-1][is_new] * both[-1]
        totals = products.sum(axis=1)
        largest = np.where(totals > 0, products.max(axis=1), -products.min(axis=1))
        totals = np.maximum(np.abs(totals) - largest / 2, 0)
        statistics = np.zeros(len(tests))
        statistics[is_new] = n_rows * (totals / (norms[:-1][is_new] * norms[-1])) ** 2
        if statistics.max() <= critical:
            break
        # Of variables that are as good as tied, the first is the simplest.
        variable, degree = tests[np.argmax(statistics >= 0.9 * statistics.max())]
        chosen.append(new_variable(variable.name, variable.direction, Z, degree))
    return tuple(chosen)


def _terms(variables: Sequence[SpreadVariable], Z: Floats) -> Floats:
    return np.vstack([np.ones(len(Z)), *(each.terms(each.scores_of(Z)) for each in variables)])
