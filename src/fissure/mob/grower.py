"""Grow one model tree from a table, or many from its arrays."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from fissure.data.encoding import Column
from fissure.inference.dependence import Dependence, first_times
from fissure.mob.criteria import limited, pruned
from fissure.mob.evidence.node import PendingNode, TreeSetup
from fissure.mob.growth import fit_root, grow
from fissure.mob.refit import refit_nodes
from fissure.mob.request import EncodedCall, Request, encode_call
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
        self._record = _empty_record(self.call)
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

        setup, root = _start(self.call, rows, variable_of, seed)
        del rows
        return _finish(self._record, setup, root, self.call.request.n_threads)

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
    call, options, dependence = encode_call(request, frame), request.options, None
    record, training = _empty_record(call), Training(frame, call.table.used)
    is_kept_whole = options.prune is None and options.max_leaves is None
    if (
        variances
        and is_kept_whole
        and options.std_errors == "sandwich"
        and not record.model.scaling
    ):
        times = first_times(call.table.columns) if request.cluster is None else None
        dependence = Dependence(clusters=call.table.clusters, times=times)
    rows, stable = root_rows(call.data, call.table.clusters), options.ties == "rows"
    setup, root = _start(call, rows, partial(node_variable, root=rows, stable=stable), None)
    del call, rows
    record = _finish(record, setup, root, request.n_threads, dependence)
    if variances and dependence is None:
        record = with_variances(record, training.rows)
    return record, training


def _empty_record(call: EncodedCall) -> ModelTreeRecord:
    request = call.request
    return ModelTreeRecord(
        formula=request.formula,
        nodes=(),
        variables=tuple(column.variable for column in call.table.columns),
        sample=call.sample,
        options={"rules": request.rules, "cluster": request.cluster, "seed": request.seed}
        | request.options.as_plain(),
        specification=call.specification,
    )


def _start(
    call: EncodedCall,
    rows: NodeRows,
    variable_of: Callable[[Column], NodeVariable],
    seed: int | None,
) -> tuple[TreeSetup, list[PendingNode]]:
    request, specification = call.request, call.specification
    setup = TreeSetup(
        model=specification.model,
        columns=call.table.columns,
        options=request.options,
        seed=request.seed if seed is None else seed,
    )
    n_responses = len(specification.response.expressions)
    return fit_root(setup, rows, variable_of, n_responses, request.n_threads)


def _finish(
    empty: ModelTreeRecord,
    setup: TreeSetup,
    root: list[PendingNode],
    n_threads: int,
    dependence: Dependence | None = None,
) -> ModelTreeRecord:
    n_used, weighted = len(root[0].rows), {}
    if root[0].rows.data.weights_are_sampling:
        weights = root[0].rows.data.weights
        weighted["design_effect"] = float(weights @ weights / weights.sum())  # Kish's, at mean 1
    nodes, notes = grow(setup, root, n_threads, dependence)
    record = replace(
        empty,
        nodes=nodes,
        sample=replace(empty.sample, n_used=n_used, notes=(*empty.sample.notes, *notes)),
        options={
            **empty.options,
            **weighted,
            "seed": setup.seed,
            "min_child_size": setup.options.min_child_size,
        },
    )
    record = record if setup.options.prune is None else pruned(record, setup.options)
    return limited(record, setup.options.max_leaves)
