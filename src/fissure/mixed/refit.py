"""Fit a tree's leaves and shared terms afresh, to other rows or after an edit."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fissure.data.design import design_matrix
from fissure.mixed.estimation import estimated_tree
from fissure.mixed.joint import SharedRows
from fissure.mixed.terms import groupings_of
from fissure.mob.refit import refit_nodes
from fissure.mob.rows import root_rows
from fissure.models.inputs import new_data
from fissure.runtime.arrays import Ints
from fissure.runtime.blas import one_blas_thread
from fissure.tree.records import ModelTreeRecord
from fissure.tree.routing import apply_tree, rows_by_node
from fissure.tree.variances import dependence_of, with_variances


def refit_jointly(tree: ModelTreeRecord, shared: SharedRows, leaves: Ints) -> ModelTreeRecord:
    """Refit to rows that lie in these `leaves`. A split is undone as in `refit_nodes`."""
    refitted = refit_nodes(tree, shared.rows, leaves)
    return estimated_tree(refitted, shared, rows_by_node(tree, leaves))


@one_blas_thread()
def refit_shared(tree: ModelTreeRecord, rows: pd.DataFrame) -> ModelTreeRecord:
    """Do as `refit_jointly` with the complete rows of a table, such as `Training.rows`."""
    assert tree.specification.shared is not None
    terms = tree.specification.shared.global_terms
    data = new_data(replace(tree.specification, shared=None), rows, with_response=True)
    groupings = groupings_of(tree.options["random_effects"], rows, {}, data.weights)
    dependence = dependence_of(tree, rows)
    clusters = dependence.clusters
    if groupings and (clusters is None or not groupings[-1].lies_within(clusters)):
        clusters = groupings[-1].codes
    design, X_global = None, np.empty((len(rows), 0))
    if terms is not None:
        design = terms.design
        X_global = design_matrix(design, rows)[:, -len(terms.coefficients) :]
    own = root_rows(data, clusters)
    shared = SharedRows(
        rows=own,
        global_design=design,
        X_global=X_global,
        groupings=groupings,
        dependence=replace(dependence, clusters=clusters, frequencies=own.frequencies),
    )
    return with_variances(refit_jointly(tree, shared, apply_tree(tree, rows, "largest")), rows)
