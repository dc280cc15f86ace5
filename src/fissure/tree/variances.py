"""Give the nodes of a finished model tree their sandwich variances, from its own rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fissure.data.encoding import Column, encode
from fissure.inference.dependence import Dependence, first_times
from fissure.inference.sandwich import fit_variance, joint_variance
from fissure.models.inputs import new_data
from fissure.models.psychometric.mantel_haenszel import item_tests
from fissure.runtime.blas import one_blas_thread
from fissure.tree.records import ModelNode, ModelTreeRecord, TreeRecord, whole_if_possible
from fissure.tree.routing import apply_tree, rows_by_node


def dependence_of(tree: TreeRecord, rows: pd.DataFrame) -> Dependence:
    """Return the clusters and times of some complete rows, as the tree's call describes them."""
    if (cluster := tree.options.get("cluster")) is not None:
        return Dependence(clusters=pd.factorize(rows[cluster], sort=True)[0])
    numeric = (variable for variable in tree.variables if variable.kind == "numeric")
    return Dependence(times=first_times(Column(v, encode(v, rows[v.name])) for v in numeric))


@one_blas_thread()
def with_variances(tree: ModelTreeRecord, rows: pd.DataFrame) -> ModelTreeRecord:
    """Return the tree with its events, its items' bias, and the variances of `std_errors`."""
    if "treatment" in tree.options:  # its grower did this with the centred rows
        return tree
    model, wants_sandwich = tree.model, tree.options.get("std_errors") == "sandwich"
    wants_sandwich &= tree.specification.shared is None  # or its grower has set the variances
    has_items = bool(model.scaling and model.scaling.has_items and tree.options.get("calibrate"))
    data = new_data(tree.specification, rows, with_response=True)
    events = model.events(data)
    if not (wants_sandwich or has_items or events is not None):
        return tree
    dependence = dependence_of(tree, rows)
    if data.weights_are_counts and (data.weights != 1).any():
        dependence = replace(dependence, frequencies=data.weights)
    reaching = rows_by_node(tree, apply_tree(tree, rows, "largest"))

    def has_sandwich(node: ModelNode) -> bool:
        return wants_sandwich and node.fit.covariance is not None and not node.fit.separated

    def estimated(node: ModelNode) -> ModelNode:
        own, children, joint = reaching[node.id], [tree.node(c) for c in node.children], None
        if events is not None:
            counted = events[own] * data.weights[own] if data.weights_are_counts else events[own]
            node = replace(node, events=whole_if_possible(counted.sum()))
        if has_items and node.parent and (first := tree.node(node.parent).children[0]) != node.id:
            node = replace(node, item_tests=item_tests(data.take(reaching[first]), data.take(own)))
        if not has_sandwich(node):
            return node
        cases, units = data.take(own), dependence.take(own)
        is_finite = all(has_sandwich(c) and not c.fit.unbounded for c in children)
        if children and units.units is not None and is_finite:
            parts = [(np.isin(own, reaching[c.id]).nonzero()[0], c.fit) for c in children]
            if all(np.ptp(units.units[rows]) for rows, _ in parts):
                joint = joint_variance(tree.model, cases, parts, units)
        variance = fit_variance(tree.model, cases, node.fit, units)
        return replace(node, variance=variance, children_variance=joint)

    return replace(tree, nodes=tuple(map(estimated, tree.nodes)))
