"""Code each variable in one byte, and describe its simple effects as functions of that code."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fissure.data.encoding import Column
from fissure.data.types import Variable
from fissure.runtime.arrays import Array, Floats

MISSING = 255  # the code of a missing value, and of a level that training did not meet
_FENCE = 3  # interquartile ranges beyond a quartile, where a term stops growing
_FEWEST_IN_TERM = 10  # rows


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Bins:
    """One variable's codes, and the terms that the additive model has for it."""

    variable: Variable
    edges: Floats  # the upper ends of the bins; for a nominal variable, each level's code instead
    terms: Floats  # (256, n_terms), by code; each has mean 0 and variance 1 in training

    @property
    def prior_odds(self) -> Floats:
        """Each term's relative odds of mattering. A number's line is first, and the likeliest."""
        is_first = np.arange(self.terms.shape[1]) == 0
        return np.where(is_first | (self.variable.kind == "nominal"), 1.0, 0.2)

    def codes(self, values: Array) -> Array:
        """Return the codes of a column that `variable` has encoded."""
        if self.variable.kind == "nominal":
            return np.append(self.edges, [MISSING, MISSING]).astype(np.uint8)[values]
        absent = np.isnan(values) if self.variable.kind == "numeric" else values < 0
        return np.where(absent, MISSING, self.edges.searchsorted(values)).astype(np.uint8)


def learn_bins(column: Column, steps: Sequence[float] = ()) -> Bins:
    """Return quantile bins. Levels are coded by frequency, and the rarest share the last code.

    Each of an ordered variable's `steps` takes the place of the nearest edge, and gets a term.
    """
    variable, values = column.variable, column.values
    if variable.kind == "nominal":
        sizes = np.bincount(values[values >= 0], minlength=len(variable.levels))
        edges = np.argsort(np.argsort(-sizes, kind="stable")).clip(max=MISSING - 1)
    else:
        known = np.sort(values[~np.isnan(values) if variable.kind == "numeric" else values >= 0])
        distinct = np.unique(known).astype(np.float64)
        places = np.arange(1, len(distinct))
        if len(distinct) > MISSING:
            quantiles = known[np.arange(1, MISSING) * len(known) // MISSING]
            places = np.unique(distinct.searchsorted(quantiles).clip(min=1))
        edges = distinct[places - 1] / 2 + distinct[places] / 2
    edges = edges.astype(np.float64)
    moved = {int(np.abs(edges - step).argmin()): step for step in reversed(steps)}
    edges[list(moved)] = list(moved.values())
    bins = Bins(variable=variable, edges=edges, terms=np.empty((256, 0)))
    return replace(bins, terms=_terms(column, bins.codes(values), moved))


def code_table(bins: Sequence[Bins], columns: Iterable[Array]) -> Array:
    """Return the codes of some encoded columns, as (n_variables, n_rows)."""
    return np.array([each.codes(values) for each, values in zip(bins, columns, strict=True)])


def term_matrix(bins: Sequence[Bins], codes: Array) -> Floats:
    """Return the additive model's terms, as (n_rows, n_terms)."""
    return np.hstack([each.terms[own] for each, own in zip(bins, codes, strict=True)])


def _terms(column: Column, codes: Array, steps: Iterable[int]) -> Floats:
    """Return a line, a parabola and steps, or indicators of the levels, and one of missing."""
    sizes = np.bincount(codes, minlength=256)
    shares, indicators = sizes / len(codes), np.eye(256)
    if column.variable.kind == "nominal":
        common = np.flatnonzero(sizes[:MISSING] >= _FEWEST_IN_TERM)
        return _standardised(indicators[[*common[len(common) == 2 :], MISSING]], shares)
    values, terms = column.values[codes != MISSING], [indicators[MISSING]]
    if len(values):
        low, high = np.quantile(values, [0.25, 0.75])
        if high > low:
            values = values.clip(low - _FENCE * (high - low), high + _FENCE * (high - low))
        values = (values - values.mean()) / (np.ptp(values) or 1.0)
        line = np.bincount(codes[codes != MISSING], values, 256) / sizes.clip(min=1)
        square = line**2 - line * (shares @ line**3) / (shares @ line**2 or 1.0)
        square[:MISSING] -= shares @ square / shares[:MISSING].sum()
        terms[:0] = [line, square][: np.count_nonzero(sizes[:MISSING]) - 1]
    terms += [indicators[last + 1 : MISSING].sum(axis=0) for last in steps]
    return _standardised(np.array(terms), shares)


def _standardised(terms: Floats, shares: Floats) -> Floats:
    terms = terms.T - terms @ shares
    spreads = np.sqrt(shares @ terms**2)
    return np.ascontiguousarray(terms[:, spreads > 1e-12] / spreads[spreads > 1e-12])
