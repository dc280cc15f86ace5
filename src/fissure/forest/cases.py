"""A call's rows as a forest samples them, and the linearisation of its model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fissure.data.encoding import EncodedTable
from fissure.errors import DataError
from fissure.forest.bins import code_table, learn_bins
from fissure.forest.steps import find_steps
from fissure.forest.surface import Local, Problem, fit_trend
from fissure.forest.trees import Groups, Setting
from fissure.inference.dependence import Dependence
from fissure.mob.request import EncodedCall
from fissure.models.base import ModelData, NodeModel
from fissure.runtime.arrays import Floats, Ints

_MOST_COPIES = 200_000  # that frequencies add to the rows; beyond it, a copy is several cases
_FEWEST_UNITS = 8  # a half sample is halved again


class Cases(NamedTuple):
    """The rows used, with frequencies spelt out, so that a sample can divide them."""

    source: Ints  # each case's row in the encoded table, in increasing order
    data: ModelData
    dependence: Dependence
    setting: Setting

    def by_row(self, values: Floats) -> Floats:
        """Return the mean over each row's cases, of an array that has the cases first."""
        starts = np.flatnonzero(np.diff(self.source, prepend=-1))
        if len(starts) == len(values):
            return values
        return (np.add.reduceat(values, starts).T / np.bincount(self.source)).T


def cases_of(call: EncodedCall, *, with_steps: bool) -> Cases:
    """Bin the variables, around any steps in the baseline, and deal the units into groups."""
    table, data, source = call.table, call.data, np.arange(len(call.data))
    is_counted = table.weights is not None and data.weights_are_counts and table.clusters is None
    if is_counted and _is_cross_table(table):
        share = min(1.0, (len(data) + _MOST_COPIES) / data.weights.sum())
        copies = np.ceil(data.weights * share).astype(np.intp)
        source = source.repeat(copies)
        data = replace(data, weights=data.weights / copies).take(source)
    units = np.arange(len(source)) if table.clusters is None else table.clusters
    if units.max() + 1 < _FEWEST_UNITS:
        raise DataError(
            f"There are only {units.max() + 1} independent rows or clusters, and a forest needs "
            f"{_FEWEST_UNITS}. List a column with so few levels after the | instead."
        )
    columns = [replace(column, values=column.values[source]) for column in table.columns]
    bins, random = list(map(learn_bins, columns)), np.random.default_rng(call.request.seed)
    setting = Setting(
        bins=bins,
        codes=code_table(bins, (column.values for column in columns)),
        groups=Groups.of(units, random),
        random=random,
        n_threads=call.request.n_threads,
    )
    if with_steps:
        local = fit_trend(linear_problem(call.specification.model, data), setting)
        for at, column in enumerate(columns):
            if steps := find_steps(column, local.slopes[:, 0], local.curvatures):
                bins[at] = learn_bins(column, steps)
                setting.codes[at] = bins[at].codes(column.values)
    dependence = Dependence(
        frequencies=data.weights if is_counted else None, clusters=table.clusters
    )
    return Cases(source, data, dependence, setting)


def _is_cross_table(table: EncodedTable) -> bool:
    """Whether most rows share their variables with another, so that a cell can be divided.

    Otherwise a row's copies stay together, or the trees would learn each one from the others.
    """
    return pd.DataFrame(table.values()).duplicated(keep=False).mean() > 0.5


def linear_problem(model: NodeModel, data: ModelData, Z: Floats | None = None) -> Problem:
    """Return the problem of a model with one linear predictor. By default its level varies."""

    def local(shift: Floats) -> Local:
        shifted = replace(data, offset=data.offset + shift[:, 0])
        fit = model.fit(shifted)
        derivatives = model.offset_derivatives(shifted, fit)
        assert derivatives is not None
        return Local(fit.objective, derivatives[0][:, np.newaxis], derivatives[1], fit)

    return Problem(np.ones((len(data), 1)) if Z is None else Z, data.X, data.weights, local)
