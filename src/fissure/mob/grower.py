"""Grow one model tree from a table, or many from its arrays."""

from functools import partial

import numpy as np
import pandas as pd

from fissure.data.encoding import Column
from fissure.inference.dependence import Dependence, first_times
from fissure.mob.growth import Growth
from fissure.mob.refit import refit_nodes
from fissure.mob.request import Request, encode_call
from fissure.mob.rows import NodeRows, NodeVariable, node_variable, restrict, root_rows
from fissure.runtime.arrays import Floats
from fissure.runtime.blas import one_blas_thread
from fissure.tree.records import ModelTreeRecord, Training, TreeRecord
from fissure.tree.routing import apply_encoded
from fissure.tree.variances import with_variances


class ModelTreeGrower:
    """The `Grower` of model trees. A subsample filters the orders of one sort."""

    def __init__(self, request: Request, frame: pd.DataFrame) -> None:
        self.call = encode_call(request, frame)
        self.table = self.call.table
        self.runs_in_threads = self.call.specification.model.runs_in_threads
        self._rows = root_rows(self.call.data, self.table.clusters)
        stable = request.options.ties == "rows"
        self._variables = {
            column.variable.name: node_variable(column, self._rows, stable=stable)
            for column in self.table.columns
        }

    @one_blas_thread()
    def grow(
        self, weights: Floats | None = None, offset: Floats | None = None, seed: int | None = None
    ) -> ModelTreeRecord:
        """Grow and prune a tree. `offset` is added to the call's own, and `seed` replaces it."""
        rows = self._subsample(weights, offset)
        places = np.full(len(self.table), -1, dtype=np.int32)
        places[rows.positions] = self._rows.positions[: len(rows)]
        kept = rows.positions

        def variable_of(column: Column) -> NodeVariable:
            whole = self._variables[column.variable.name]
            return whole if len(kept) == len(places) else restrict(whole, kept, places)

        growth = Growth.of(self.call, rows, variable_of, seed)
        del rows
        return growth.tree()

    @one_blas_thread()
    def refit(self, tree: TreeRecord, weights: Floats) -> ModelTreeRecord:
        """Return the tree with its splits and tests, but the sizes and estimates of these rows."""
        assert isinstance(tree, ModelTreeRecord)
        rows = self._subsample(weights, None)
        leaves = apply_encoded(tree, self.table.values(rows.positions), len(rows), "largest")
        return refit_nodes(tree, rows, leaves)

    def _subsample(self, weights: Floats | None, offset: Floats | None) -> NodeRows:
        data, kept = self.call.drawn(weights, offset)
        rows = NodeRows(data=data, positions=self._rows.positions, clusters=self.table.clusters)
        return rows if len(kept) == len(rows) else rows.take(kept)


@one_blas_thread()
def grow_tree(
    request: Request, frame: pd.DataFrame, *, variances: bool = False
) -> tuple[ModelTreeRecord, Training]:
    """Grow and prune one tree. Unlike a grower, this frees the root's arrays once it is split.

    With `variances` it is as `with_variances` returns it. Where no node will be pruned, that work
    is done as it grows, while each node's rows are at hand.
    """
    call, options = encode_call(request, frame), request.options
    training, rows = Training(frame, call.table.used), root_rows(call.data, call.table.clusters)
    growth = Growth.of(call, rows, partial(node_variable, root=rows, stable=options.ties == "rows"))
    is_kept_whole = options.prune is None and options.max_leaves is None
    if variances and is_kept_whole and options.std_errors == "sandwich":
        times = first_times(call.table.columns) if request.cluster is None else None
        if not call.specification.model.scaling:
            growth.dependence = Dependence(clusters=call.table.clusters, times=times)
    del call, rows
    record = growth.tree()
    if variances and growth.dependence is None:
        record = with_variances(record, training.rows)
    return record, training
