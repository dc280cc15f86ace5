"""Give the nodes of a model tree their events and sandwich variances, from its own rows."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fissure.data.encoding import Column, encode
from fissure.inference.dependence import Dependence, cluster_codes, first_times
from fissure.inference.sandwich import fit_variance, joint_variance
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.models.inputs import new_data
from fissure.models.psychometric.mantel_haenszel import item_tests
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.blas import one_blas_thread
from fissure.tree.records import ModelNode, ModelTreeRecord, TreeRecord, whole_if_possible
from fissure.tree.routing import apply_tree, rows_by_node


def dependence_of(tree: TreeRecord, rows: pd.DataFrame, counts: Floats | None = None) -> Dependence:
    """Return which of some rows, of these frequencies, are independent in the tree's call."""
    clusters, times = cluster_codes(rows, tree.options.get("cluster")), None
    is_robust = tree.options.get("std_errors") == "sandwich"
    if clusters is None and (is_robust or tree.options.get("rules") == "calibrated"):
        numeric = (v for v in tree.variables if v.kind == "numeric" and v.name in rows.columns)
        times = first_times(Column(v, encode(v, rows[v.name])) for v in numeric)
    frequencies = None if counts is None or (counts == 1).all() else counts
    return Dependence(frequencies=frequencies, clusters=clusters, times=times)


def events_and_variances(
    model: NodeModel,
    data: ModelData,
    fit: Fit,
    children: Iterable[tuple[Ints, Fit]],
    dependence: Dependence | None,
) -> dict[str, Any]:
    """Return a node's field `events` and, given the `dependence` of its rows, its variances.

    The `children`, each some of its rows with their fit, are read if they share clusters or times.
    """
    found: dict[str, Any] = {}
    if (events := model.events(data)) is not None:
        counted = events * data.weights if data.weights_are_counts else events
        found["events"] = whole_if_possible(counted.sum())
    if dependence is None or fit.covariance is None or fit.separated:
        return found
    has_frequencies = data.weights_are_counts and (data.weights != 1).any()
    own = replace(dependence, frequencies=data.weights) if has_frequencies else dependence
    found["variance"] = fit_variance(model, data, fit, own)
    if (units := dependence.units) is None or not (parts := list(children)):
        return found
    if all(f.covariance is not None and f.is_finite and np.ptp(units[rows]) for rows, f in parts):
        found["children_variance"] = joint_variance(model, data, parts, dependence)
    return found


@one_blas_thread()
def with_variances(tree: ModelTreeRecord, rows: pd.DataFrame) -> ModelTreeRecord:
    """Return the tree with its events, its items' bias, and the variances of `std_errors`."""
    if "treatment" in tree.options:  # its grower did this with the centred rows
        return tree
    model, wants_sandwich = tree.model, tree.options.get("std_errors") == "sandwich"
    wants_sandwich &= tree.specification.shared is None  # or its grower has set the variances
    has_items = bool(model.scaling and model.scaling.has_items and tree.options.get("calibrate"))
    data = new_data(tree.specification, rows, with_response=True)
    if not (wants_sandwich or has_items or model.events(data) is not None):
        return tree
    dependence = dependence_of(tree, rows) if wants_sandwich else None
    reaching = rows_by_node(tree, apply_tree(tree, rows, "largest"))

    def estimated(node: ModelNode) -> ModelNode:
        own = reaching[node.id]
        cases = data if len(own) == len(data) else data.take(own)
        if has_items and node.parent and (first := tree.node(node.parent).children[0]) != node.id:
            node = replace(node, item_tests=item_tests(data.take(reaching[first]), cases))
        units = dependence and dependence.take(own)
        children = ((own.searchsorted(reaching[at]), tree.node(at).fit) for at in node.children)
        return replace(node, **events_and_variances(model, cases, node.fit, children, units))

    return replace(tree, nodes=tuple(map(estimated, tree.nodes)))
