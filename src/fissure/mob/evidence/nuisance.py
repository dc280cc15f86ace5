"""Test and cut for some coefficients, while the others are free to change along the variable.

A change in an untested coefficient, or in a baseline hazard, spoils the node's pooled fit, and so
leaks into the tested scores. Here each of a few bins of the variable has a fit of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fissure.errors import FitError
from fissure.mob.covariance import independent_terms, model_scores
from fissure.mob.evidence.statistics import cell_sums
from fissure.mob.rows import Coded, NodeRows, NodeVariable
from fissure.mob.scores import Scores, efficient_projection, symmetric_whitener, whitener_of
from fissure.models.base import Choice, Fit, GroupingSearch, ModelData, NodeModel, first_best
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.runtime.arrays import Floats, Ints

_MOST_QUANTILES = 12
_MOST_VALUES = 50  # that each get a bin of their own, if they are large enough
_CASES_PER_COEFFICIENT = 10


class _Bin(NamedTuple):
    chosen: Ints
    rows: NodeRows
    fit: Fit
    estimates: Floats  # of the tested coefficients
    projection: Floats  # from all its scores to the efficient ones
    information: Floats  # of those


def binned_scores(
    model: NodeModel,
    rows: NodeRows,
    fit: Fit,
    names: Sequence[str],
    variable: NodeVariable,
    by_name: bool,
) -> Scores | None:
    """Return the efficient scores of the named coefficients, with the others fitted bin by bin.

    They are taken at the bins' precision-weighted mean. None means that there are no two bins.
    """
    bins = _fitted_bins(model, rows, fit, names, variable)
    if len(bins) < 2:
        return None
    inverse = symmetric_inverse(np.sum([each.information for each in bins], axis=0))
    common = inverse @ sum(each.information @ each.estimates for each in bins)
    values, masses = np.empty((len(rows), len(names))), np.empty(len(rows))
    expected = found = 0.0
    for each in bins:
        step, moved = common - each.estimates, each.fit.coefficients.copy()
        moved[~np.isnan(moved)] += each.projection @ step
        try:
            scores = model_scores(model, each.rows, replace(each.fit, coefficients=moved))
        except (FitError, ValueError):  # a coefficient, such as a dispersion, left its range
            return None
        values[each.chosen] = scores = scores @ each.projection
        weights = model.working_weights(each.rows.data, each.fit)
        masses[each.chosen] = weights / weights.sum() * np.trace(inverse @ each.information)
        expected += float(step @ each.information @ step)
        found -= float(step @ scores.sum(axis=0))
    if found < expected / 100:  # the scores do not follow the coefficients: the model refits
        return None
    masses /= masses.sum()
    values -= np.outer(masses, values.sum(axis=0))
    whitener = whitener_of(independent_terms(values, rows))
    if by_name and whitener.shape[1] == len(names):
        whitener = symmetric_whitener(whitener)
    return Scores(values @ whitener, tuple(names), None, masses) if whitener.size else None


def _fitted_bins(
    model: NodeModel, rows: NodeRows, fit: Fit, names: Sequence[str], variable: NodeVariable
) -> list[_Bin]:
    """Fit the bins in order. One that is small, or has no finite estimates, joins the next."""
    least = _CASES_PER_COEFFICIENT * max(len(fit.names), 2)
    ordered = variable.sorted() if isinstance(variable, Coded) else variable
    order, ends = ordered.order, ordered.boundaries()
    if len(ends) >= _MOST_VALUES:
        n_bins = int(np.clip(rows.size / (3 * least), 2, _MOST_QUANTILES))
        sizes = rows.sizes_before(order, ends)
        above = sizes.searchsorted(np.arange(1, n_bins) * rows.size / n_bins)
        # A value that spans a quantile, such as a point mass, is set apart on both sides.
        jumps = np.flatnonzero(np.diff(sizes, prepend=0, append=rows.size) * n_bins > rows.size / 2)
        ends = ends.take(np.concatenate([above, jumps - 1, jumps]), mode="clip")

    def fitted(start: int, stop: int) -> _Bin | None:
        chosen = order[start:stop]
        return _fit_bin(model, rows, fit, names, chosen) if rows.size_of(chosen) >= least else None

    bins, starts = [], [0]
    for end in sorted({*ends.tolist(), ordered.n_observed, len(order)}):
        if (found := fitted(starts[-1], end)) is not None:
            bins.append(found)
            starts.append(end)
    while bins and starts[-1] < len(order):  # what is left joins the bin before it
        del bins[-1], starts[-1]
        if (found := fitted(starts[-1], len(order))) is not None:
            return [*bins, found]
    return bins


def _fit_bin(
    model: NodeModel, rows: NodeRows, start: Fit, names: Sequence[str], chosen: Ints
) -> _Bin | None:
    own = rows.take(chosen)
    try:
        fit = model.fit(own.data, start)
        information = model.information(own.data, fit)
    except FitError:
        return None
    known = ~np.isnan(fit.coefficients)
    tested = np.isin(fit.names, names)[known]
    is_finite = not fit.separated and np.isfinite(information).all()
    if not is_finite or tested.sum() < len(names) or set(names) & set(fit.unbounded):
        return None
    projection = efficient_projection(information, tested)
    information = projection.T @ information @ projection
    if not (information.diagonal() > 0).all():
        return None
    return _Bin(chosen, own, fit, fit.coefficients[known][tested], projection, information)


@dataclass(frozen=True, slots=True)
class ScoreSearch:
    """Chooses splits as a model does, but for the largest score statistic between the sides."""

    scores: Scores

    def best_cut(self, data: ModelData, fit: Fit, order: Ints, cuts: Ints) -> Choice:
        """Choose among the splits that send the rows `order[:cut]` left."""
        return _largest(self._columns().take(order, axis=0).cumsum(axis=0)[cuts - 1])

    def grouping_search(
        self, data: ModelData, fit: Fit, codes: Ints, n_levels: int
    ) -> GroupingSearch:
        """Return a function that chooses among groupings of the levels."""
        sums = cell_sums(self._columns(), codes, n_levels)
        return lambda candidates: _largest(candidates @ sums)

    def _columns(self) -> Floats:
        assert self.scores.masses is not None
        return np.column_stack([self.scores.masses, self.scores.values])


def _largest(sums: Floats) -> Choice:
    """Take each left side's share of the information, and then its sums of scores."""
    variances = np.maximum(sums[:, 0] * (1 - sums[:, 0]), 1e-12)
    return first_best(-np.square(sums[:, 1:]).sum(axis=1) / variances, 1.0)
