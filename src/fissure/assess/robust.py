"""Grow a model tree with the outliers of its leaves set aside."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from fissure.data.encoding import Column
from fissure.data.sample import Sample
from fissure.errors import FitError, OptionError
from fissure.forward.core.records import Setup
from fissure.forward.kinds import searched_model
from fissure.forward.options import SearchOptions
from fissure.forward.rule.outliers import LEVEL, find_outliers
from fissure.forward.rule.records import Reference
from fissure.mob.grower import ModelTreeGrower
from fissure.mob.request import Request
from fissure.models.base import ModelData, NodeModel
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.blas import one_blas_thread
from fissure.runtime.threads import thread_map
from fissure.tree.records import ModelTreeRecord, Training, TreeRecord
from fissure.tree.routing import apply_encoded, rows_by_stop

_MOST_TREES = 4  # in each of the two stages
_SEARCH = SearchOptions(n_subsets=300)
_MOST_LEVELS = 12  # of a variable whose levels may each have their own spread
_FEWEST_IN_A_SUBGROUP = 20
_ROWS_WORTH_THREADS = 50_000


class RobustGrower:
    """A `Grower` that alternates between growing a tree and searching its leaves for outliers."""

    def __init__(self, request: Request, frame: pd.DataFrame) -> None:
        if not request.model.is_least_squares and searched_model(request.model).glm is None:
            raise OptionError(
                f"robust=True is for linear models and GLMs, and this model is "
                f"{request.model.title}. Choose 'linear', 'logistic', 'poisson', "
                "'negative_binomial', 'gamma', 'inverse_gaussian' or a GLM object."
            )
        if request.weights is not None:
            raise OptionError(
                "robust=True sets single rows aside, so it takes no weights. Repeat the rows "
                "instead."
            )
        self.inner = ModelTreeGrower(request, frame)
        self.table, self.runs_in_threads = self.inner.table, self.inner.runs_in_threads

    def grow(
        self, weights: Floats | None = None, offset: Floats | None = None, seed: int | None = None
    ) -> ModelTreeRecord:
        """Grow a tree on the rows of weight 1, less their outliers."""
        if offset is not None:
            raise OptionError("A robust tree takes no offset but that of its call.")
        return self.tree_and_outliers(weights, seed)[0]

    def refit(self, tree: TreeRecord, weights: Floats) -> ModelTreeRecord:
        """Return the tree with the sizes and estimates of all these rows."""
        return self.inner.refit(tree, weights)

    @one_blas_thread()
    def tree_and_outliers(
        self, weights: Floats | None = None, seed: int | None = None
    ) -> tuple[ModelTreeRecord, Bools]:
        """Return the tree, and which of the rows that it was given are outliers.

        A subgroup that the tree has missed, or cut in the wrong place, looks like outliers. So at
        first the trees are grown with those outliers that some other model fits.
        """
        call = self.inner.call
        rows = np.arange(len(self.table)) if weights is None else weights.nonzero()[0]
        model, data = call.specification.model, call.data.take(rows)
        values = self.table.values(rows)
        if model.is_least_squares:
            columns = [each for column in self.table.columns for each in _as_numbers(column, rows)]
            data = replace(data, X_precision=np.column_stack([np.empty((len(rows), 0)), *columns]))
        setup = Setup(options=_SEARCH, seed=call.request.seed if seed is None else seed)
        n_threads = call.request.n_threads if len(rows) >= _ROWS_WORTH_THREADS else 1

        # Most leaves, and some whole trees, come back in a later round.
        @cache
        def grown(left_out: bytes) -> ModelTreeRecord:
            chosen = np.zeros(len(self.table))
            chosen[rows[~np.frombuffer(left_out, bool)]] = 1.0
            return self.inner.grow(chosen, seed=seed)

        left_out, searched = np.zeros(len(rows), dtype=bool), dict[bytes, _Verdict | None]()
        tree, search = grown(left_out.tobytes()), partial(_search_leaf, model, data, setup)
        for is_final in (False, True):
            for _ in range(_MOST_TREES):
                leaves = rows_by_stop(apply_encoded(tree, values, len(rows), "largest")).values()
                new = {own.tobytes(): own for own in leaves if own.tobytes() not in searched}
                searched |= zip(new, thread_map(search, new.values(), n_threads), strict=True)
                verdicts = [found for own in leaves if (found := searched[own.tobytes()])]
                if ((wanted := _left_out(model, data, verdicts, is_final)) == left_out).all():
                    break
                left_out = wanted
                tree = grown(left_out.tobytes())
        return replace(tree, options={**tree.options, "robust": True}), left_out


def _as_numbers(column: Column, rows: Ints) -> list[Floats]:
    """Return a variable to split on as columns that the errors' spread may change along."""
    values, variable = column.values[rows], column.variable
    if variable.kind == "numeric":
        known = values[~np.isnan(values)]
        return [np.nan_to_num(values, nan=np.median(known))] if len(known) else []
    n_levels = len(variable.levels)
    return [1.0 * (values == code) for code in range(n_levels * (n_levels <= _MOST_LEVELS))]


class _Verdict(NamedTuple):
    """What the search of one leaf found."""

    reference: Reference
    outliers: Ints
    alike: Ints  # those of them that one model of their own fits


def _search_leaf(model: NodeModel, data: ModelData, setup: Setup, rows: Ints) -> _Verdict | None:
    try:
        judgement = find_outliers(model, data.take(rows), setup, n_tests=len(data))
    except FitError:
        return None
    outliers, alike = rows[judgement.outliers], rows[:0]
    if len(outliers) >= _FEWEST_IN_A_SUBGROUP:
        with suppress(FitError):
            among = find_outliers(model, data.take(outliers), setup, spread="constant")
            alike = outliers[~among.is_outlier]
    return _Verdict(judgement.boundary.reference, outliers, alike)


def _left_out(model: NodeModel, data: ModelData, verdicts: list[_Verdict], is_final: bool) -> Bools:
    """Mark the leaves' outliers. Until `is_final`, spare those that another subgroup may hold."""
    marked = np.zeros(len(data), dtype=bool)
    for verdict in verdicts:
        marked[verdict.outliers] = True
        marked[verdict.alike] = is_final
    for verdict in verdicts:
        if not is_final and len(rows := np.flatnonzero(marked)):
            measured = verdict.reference.measure(model, data.take(rows))
            marked[rows[measured.log_p > math.log(LEVEL)]] = False
    return marked


def robust_tree(request: Request, frame: pd.DataFrame) -> tuple[ModelTreeRecord, Training]:
    """Grow a robust tree on a whole table."""
    grower = RobustGrower(request, frame)
    tree, is_outlier = grower.tree_and_outliers()
    return set_aside(tree, is_outlier, frame, grower.table.used, grower.inner.call.sample)


def set_aside(
    tree: ModelTreeRecord, is_outlier: Bools, frame: pd.DataFrame, used: Bools, sample: Sample
) -> tuple[ModelTreeRecord, Training]:
    """Return a tree as one grown on `frame`, with the outliers among its `used` rows left out."""
    outliers = np.flatnonzero(used)[is_outlier]
    kept = used.copy()
    kept[outliers] = False
    sample = replace(
        sample,
        n_used=sample.n_used - len(outliers),
        dropped={**sample.dropped, **({"outlier": len(outliers)} if len(outliers) else {})},
        notes=tuple(dict.fromkeys([*sample.notes, *tree.sample.notes])),
    )
    return replace(tree, sample=sample), Training(frame, kept, outliers)
