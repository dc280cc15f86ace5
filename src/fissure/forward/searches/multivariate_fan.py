"""Transform multivariate data along the search (Riani and Atkinson, 2001)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fissure.data.powers import Family, log_jacobians
from fissure.distributions.envelopes import consistency_factor
from fissure.errors import DataError
from fissure.forward.core.records import SearchSource, Setup
from fissure.forward.core.trace import Trace
from fissure.forward.multivariate.search import require_variables, search_multivariate
from fissure.forward.record import SearchRecord
from fissure.forward.searches.powers_fit import PowersFit, fit_powers, log_likelihood, transformed
from fissure.models.base import ModelData
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.progress import progress

CRITICAL = 2.576

_MOST_ROUNDS = 8
_EVEN_STEPS, _LATE_STEPS = 20, 25


@dataclass(frozen=True, kw_only=True, eq=False)
class TransformationRecord:
    """The powers chosen, and the search under them. Curves are worked out when first read."""

    source: SearchSource
    expressions: tuple[str, ...]  # the variables, as a formula writes them
    family: Family
    lambdas: tuple[float, ...]
    Y: Floats  # untransformed; under Box-Cox, over the columns' geometric means
    best: Floats
    search: SearchRecord
    clean_fit: PowersFit
    full_fit: PowersFit

    @property
    def outliers(self) -> Ints:
        return np.flatnonzero(~self.search.clean)

    @property
    def trace(self) -> Trace:
        return self.search.trace

    def tests(self, powers: Floats) -> dict[str, float]:
        """Return the likelihood ratio against some powers, in "all" rows and the "clean" ones."""
        fits = {
            "all": (self.full_fit, self.Y),
            "clean": (self.clean_fit, self.Y[self.search.clean]),
        }
        return {
            name: max(2 * (fit.log_likelihood - log_likelihood(Y, powers, self.family)), 0.0)
            for name, (fit, Y) in fits.items()
        }

    @cached_property
    def steps(self) -> Ints:
        """Some steps of the second half of the search, closer together near its end."""
        n_rows, v = self.Y.shape
        first = min(max(n_rows // 2, 2 * v + 2, self.trace.path.first), n_rows)
        late = n_rows + 1 - np.geomspace(1, n_rows + 1 - first, _LATE_STEPS)
        some = [*np.linspace(first, n_rows, _EVEN_STEPS), *late, self.trace.verdict.clean_size]
        return np.unique(np.rint(some).astype(np.intp))

    @cached_property
    def _along(self) -> tuple[Floats, Floats]:
        estimates, ratios = np.empty((len(self.steps), len(self.best))), np.empty(len(self.steps))
        for at, m in enumerate(self.steps):
            Y = self.Y[self.trace.path.inside(m)]
            fit = fit_powers(Y, self.best, self.family)
            estimates[at] = fit.powers if fit.log_likelihood > -np.inf else np.nan
            ratios[at] = 2 * (fit.log_likelihood - log_likelihood(Y, self.best, self.family))
        return estimates, ratios

    @property
    def estimates(self) -> Floats:
        """The maximum-likelihood powers, as (n_steps, n_variables)."""
        return self._along[0]

    @property
    def likelihood_ratio(self) -> Floats:
        """The test of `best` at each step: chi-squared, with a degree of freedom a variable."""
        return self._along[1]

    @cached_property
    def fans(self) -> Floats:
        """Signed roots of likelihood ratios, as (n_variables, n_lambdas, n_steps).

        Each tests one power of one variable, along its own search, with the others at `best`.
        """
        v = len(self.best)
        fans = np.full((v, len(self.lambdas), len(self.steps)), np.nan)
        with progress("Testing each power", v * len(self.lambdas)) as count:
            for j, k in np.ndindex(fans.shape[:2]):
                free = np.arange(v) == j
                powers = np.where(free, self.lambdas[k], self.best)
                Y = transformed(self.Y, powers, self.family)
                path = search_multivariate(Y, self.source.names, self.search.setup).path
                for at in np.flatnonzero(self.steps >= path.first):
                    Y = self.Y[path.inside(self.steps[at])]
                    fit = fit_powers(Y, powers, self.family, free)
                    gain = fit.log_likelihood - log_likelihood(Y, powers, self.family)
                    fans[j, k, at] = math.copysign(math.sqrt(2 * gain), fit.powers[j] - powers[j])
                count(1)
        return fans


def search_powers(
    Y: Floats,
    expressions: Sequence[str],
    source: SearchSource,
    setup: Setup,
    family: Family,
    lambdas: Sequence[float],
) -> TransformationRecord:
    """Alternate between finding outliers and estimating powers without them, until they agree.

    Outliers can pass for skewness and skewness for outliers. So this begins both from no
    transformation and from the one that suits all the rows, and compares the outcomes by BIC.
    """
    if family == "box-cox":
        _require_positive(Y, source)
        Y = Y / np.exp(np.log(Y).mean(axis=0))  # which changes no test, and spares overflow
    ladder, ones = np.array(lambdas), np.ones(Y.shape[1])
    tried = {tuple(ones): _search(Y, ones, family, source, setup)}
    fits: dict[tuple[float, ...], PowersFit] = {}
    full_fit, finalists = fit_powers(Y, ones, family), []
    for powers in (ones, _rounded(full_fit, ladder)):
        for _ in range(_MOST_ROUNDS):
            key = tuple(powers)
            if key not in tried:
                tried[key] = _search(Y, powers, family, source, setup)
            if key not in fits:
                fits[key] = fit_powers(Y[tried[key].clean], powers, family)
            if tuple(powers := _rounded(fits[key], ladder)) == key:
                break
        finalists.append(key)
    best = max(finalists, key=lambda key: _bic(Y, np.array(key), family, tried[key]))
    return TransformationRecord(
        source=source,
        expressions=tuple(expressions),
        family=family,
        lambdas=tuple(lambdas),
        Y=Y,
        best=np.array(best),
        search=tried[best],
        clean_fit=fits[best],
        full_fit=full_fit,
    )


def standard_errors(fit: PowersFit) -> Floats:
    """Return those of the powers, or NaN where the likelihood is not at a peak."""
    if not np.isfinite(fit.information).all() or np.linalg.eigvalsh(fit.information)[0] <= 0:
        return np.full(len(fit.powers), np.nan)
    return np.sqrt(np.linalg.inv(fit.information).diagonal())


def _search(
    Y: Floats, powers: Floats, family: Family, source: SearchSource, setup: Setup
) -> SearchRecord:
    Y, ones = transformed(Y, powers, family), np.ones(len(Y))
    require_variables(Y, source.names)
    data = ModelData(y=Y[:, :1], X=Y, weights=ones, offset=0 * ones)
    return SearchRecord(source=source, model=None, data=data, setup=setup, transform=False)


def _rounded(fit: PowersFit, ladder: Floats) -> Floats:
    """Return the nearest powers on the ladder, but 1 wherever that is on it and not rejected."""
    nearest = ladder[np.abs(fit.powers[:, np.newaxis] - ladder).argmin(axis=1)]
    is_needed = np.abs(fit.powers - 1) > CRITICAL * standard_errors(fit)
    return np.where(is_needed | (1 not in ladder), nearest, 1.0)


def _bic(Y: Floats, powers: Floats, family: Family, search: SearchRecord) -> float:
    """Extend the BIC of a regression's fan: each outlier costs a parameter for each variable."""
    (n_rows, v), clean = Y.shape, search.data.X[search.clean]
    scatter = np.atleast_2d(np.cov(clean.T, bias=True)) / consistency_factor(len(clean), n_rows, v)
    log_jacobian = (powers - 1) @ log_jacobians(Y, family).sum(axis=0)
    penalty = v * (n_rows - len(clean)) * math.log(n_rows)
    return float(2 * log_jacobian - n_rows * np.linalg.slogdet(scatter)[1] - penalty)


def _require_positive(Y: Floats, source: SearchSource) -> None:
    if (Y <= 0).any():
        row, column = np.argwhere(Y <= 0)[0]
        raise DataError(
            f"The variable {source.names[column]!r} is {Y[row, column]:g} in row "
            f"{source.labels[row]}, and Box-Cox powers need positive values. Use the family "
            "'yeo-johnson'."
        )
