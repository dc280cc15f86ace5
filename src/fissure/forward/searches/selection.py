"""Choose a regression's terms by Mallows' Cp along the search (Riani and Atkinson 2010).

With R the residual sum of squares of a model with p coefficients, and R⁺ that of the full model
with p⁺, Cp = (m − p⁺) R / R⁺ − m + 2p over the m rows of a subset.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, TypeAlias

import numpy as np
from scipy import special

from fissure import limits
from fissure.data.design import Design
from fissure.errors import DataError, FormulaError
from fissure.forward.core.factor import new_factor
from fissure.forward.core.records import MonitoredCurve, Panel, SearchSource, Setup
from fissure.forward.linear.replay import added_column_along
from fissure.forward.linear.search import LinearTrace, search_linear
from fissure.forward.record import SearchRecord
from fissure.forward.searches.panels import search_each
from fissure.models.base import ModelData
from fissure.models.numerics.least_squares import triangular_factor
from fissure.models.regression.linear import Linear
from fissure.runtime.arrays import Bools, Floats, Ints

TermSet: TypeAlias = frozenset[int]  # positions in the design's terms

_EXHAUSTIVE_TERMS = 10
_FITS_OF_A_SCREENING = 10_000


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ModelCurve(MonitoredCurve):
    """The search under one choice of terms."""

    terms: tuple[str, ...]  # without the intercept
    n_coefficients: int
    clean_cp: float  # without the full model's outliers


@dataclass(frozen=True, kw_only=True, eq=False)
class SelectionPanel(Panel):
    """A search for each leading model, in order of Cp without the outliers."""

    kind: ClassVar[Literal["cp"]] = "cp"
    statistic_name: ClassVar[str] = "Cp"

    curves: tuple[ModelCurve, ...]
    best: str
    best_with_outliers: str
    outliers: Ints  # of the full model, the last to enter first
    n_screened: int
    is_exhaustive: bool

    def band(self, steps: Ints) -> tuple[Floats, Floats]:
        """Return the band of the best model. Each size of model has its own."""
        p, full = self.curves[0].n_coefficients, len(self.source.names)
        lower, upper = (
            special.fdtri(max(full - p, 1), steps - full, level) for level in (0.005, 0.995)
        )
        return (full - p) * lower + 2 * p - full, (full - p) * upper + 2 * p - full


def term_names(design: Design) -> list[str]:
    """Return the design's terms as a formula writes them. The intercept is "1"."""
    return [":".join(term) or "1" for term in design.terms]


def search_models(
    X: Floats,
    y: Floats,
    design: Design,
    source: SearchSource,
    setup: Setup,
    keep: Collection[str],
    n_models: int,
) -> SelectionPanel:
    """Screen the models with and without the full model's outliers, and search under the best."""
    names = term_names(design)
    free = [at for at, name in enumerate(names) if name not in ("1", *keep)]
    limits.SELECTION_TERMS.check(len(free), "The formula")
    if not free:
        raise FormulaError("There is no term to choose. Add terms, or name fewer in keep.")
    full = search_linear(X, y, source.names, setup)
    if setup.options.calibrate:  # the outliers are those that `forward_search` names
        data = ModelData(y=y[:, np.newaxis], X=X, weights=np.ones(len(y)), offset=np.zeros(len(y)))
        judged = SearchRecord(source=source, model=Linear(source.names), data=data, setup=setup)
        full = replace(full, declared=judged.judgement.outliers)
    clean = _screen(full, full.clean, design, free)
    everything = clean if full.clean.all() else _screen(full, np.ones(len(y), bool), design, free)
    naive = min(everything, key=everything.__getitem__)
    leading = dict.fromkeys([*sorted(clean, key=clean.__getitem__)[:n_models], naive])
    triangle = _triangle(full, full.clean)

    def terms_of(model: TermSet) -> tuple[str, ...]:
        return tuple(names[at] for at in sorted(model) if design.terms[at])

    def label(model: TermSet) -> str:
        return " + ".join(["0"] * (not design.has_intercept) + [*terms_of(model)]) or "1"

    def search(model: TermSet) -> ModelCurve:
        columns = _columns(design, model)
        own = [source.names[j] for j in columns]
        trace = search_linear(X.take(columns, axis=1), y, own, setup, checked=True)
        return ModelCurve(
            label=label(model),
            path=trace.path,
            values=_cp_along(trace, full),
            terms=terms_of(model),
            n_coefficients=len(columns),
            clean_cp=_cp(triangle, columns, int(full.clean.sum())),
        )

    curves = tuple(search_each(search, list(leading), len(y), setup.n_threads))
    return SelectionPanel(
        source=source,
        curves=curves,
        best=str(curves[0].label),
        best_with_outliers=label(naive),
        outliers=full.outliers_in_order,
        n_screened=len(clean),
        is_exhaustive=len(free) <= _EXHAUSTIVE_TERMS,
    )


def _screen(
    full: LinearTrace, rows: Bools, design: Design, free: Sequence[int]
) -> dict[TermSet, float]:
    """Return the Cp of the models reached by dropping one term at a time from the best so far.

    A term stays as long as an interaction holds it. With few terms every model is reached.
    """
    triangle, n_rows, k = _triangle(full, rows), int(rows.sum()), len(free)
    if not triangle[-1, -1] > full.tolerance * np.sqrt(n_rows):
        raise DataError(
            f"The full model fits {n_rows:,} rows exactly, so Cp has no variance to compare with. "
            "Take out any term that the response is computed from."
        )
    width = None if k <= _EXHAUSTIVE_TERMS else max(5, 2 * _FITS_OF_A_SCREENING // k**2)
    factors = [set(term) for term in design.terms]
    level = [frozenset(range(len(factors)))]
    found: dict[TermSet, float] = {}
    while level:
        found |= {model: _cp(triangle, _columns(design, model), n_rows) for model in level}
        smaller = (
            model - {at}
            for model in sorted(level, key=found.__getitem__)[:width]
            for at in free
            if at in model and not any(factors[at] < factors[other] for other in model)
        )
        level = list(dict.fromkeys(smaller))
    return found


def _columns(design: Design, model: TermSet) -> list[int]:
    return [j for j, term in enumerate(design.term_of_column) if term in model]


def _triangle(full: LinearTrace, rows: Bools) -> Floats:
    return triangular_factor(full.X, full.y, rows.astype(float))


def _cp(triangle: Floats, columns: Sequence[int], n_rows: int) -> float:
    n_full = len(triangle) - 1
    root = np.asarray(np.linalg.qr(triangle[:, [*columns, n_full]], mode="r"))[-1, -1]
    return float((n_rows - n_full) * (root / triangle[-1, -1]) ** 2 - n_rows + 2 * len(columns))


def _cp_along(trace: LinearTrace, full: LinearTrace) -> Floats:
    m, p, n_full = trace.path.steps, len(trace.names), len(full.names)
    length, _, root = added_column_along(trace.path, new_factor(full.X, full.y))
    with np.errstate(all="ignore"):
        cp = (m - n_full) * (m - p) * (trace.s / root) ** 2 - m + 2 * p
    return np.where((m > n_full) & (length > 0) & (root > full.tolerance * np.sqrt(m)), cp, np.nan)
