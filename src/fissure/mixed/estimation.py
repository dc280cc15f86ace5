"""Give a tree's nodes and shared terms their estimates and variances, from the joint fit."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from fissure.inference.dependence import Dependence
from fissure.inference.sandwich import Variance, variance_of
from fissure.mixed.covariance import conditional_variances
from fissure.mixed.joint import JointFit, SharedRows, joint_fit, n_unfitted
from fissure.mixed.likelihood import MixedFit
from fissure.models.numerics.least_squares import linear_predictor
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.models.shared_terms import GlobalTerms, RandomTerm, SharedTerms
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.tree.records import ModelNode, ModelTreeRecord

_NEGLIGIBLE = 1e-4  # an entry of Λ this small, relative to the errors, is on the boundary at zero


def estimated_tree(
    tree: ModelTreeRecord,
    shared: SharedRows,
    reaching: Mapping[int, Ints],
    start: Floats | None = None,
) -> ModelTreeRecord:
    """Fit the leaves, which `reaching` gives the rows of, together with the shared terms.

    A node above them holds the model for its rows with the shared part as an offset, so that it can
    predict too. That is a weighted mean of its leaves, whose variance follows from theirs.
    """
    model, data = tree.model, shared.rows.data
    by_model, n_leaves = tree.options["std_errors"] == "model", len(tree.leaves)
    places = np.empty(len(data), np.intp)
    for place, leaf in enumerate(tree.leaves):
        places[reaching[leaf.id]] = place
    joint = joint_fit(model, shared, places, start, by_model=by_model)
    skipped, identity = n_unfitted(model, data), np.eye(len(joint.coefficients))
    k = data.X.shape[1] - skipped
    of_global = identity[n_leaves * k :][: shared.X_global.shape[1]]
    others = identity[n_leaves * k + len(of_global) :]
    variance = partial(_variance, joint, shared.dependence)

    coefficients = joint.coefficients[of_global.any(axis=0)]
    offset = data.offset + linear_predictor(shared.X_global, coefficients)
    terms = _random_terms(joint.mixed)
    for grouping, term in zip(shared.groupings, terms, strict=True):
        effects = np.linalg.solve(grouping.whitener, term.effects.T).T
        offset = offset + np.einsum("ij,ij->i", grouping.Z, effects[grouping.codes])
    data = replace(data, offset=offset)

    blocks = {leaf.id: identity[at * k :][:k] for at, leaf in enumerate(tree.leaves)}
    weights = joint.mixed.covariance.weights
    information = {
        leaf: _information(data.X[reaching[leaf]], weights[reaching[leaf]], skipped)
        for leaf in blocks
    }

    def matrix_of(node: ModelNode) -> Floats:
        if not node.children:
            return np.vstack([blocks[node.id], others])
        below = [n.id for n in tree.descend(node.id) if not n.children]
        pooled = symmetric_inverse(np.sum([information[leaf] for leaf in below], axis=0))
        mean = pooled @ np.sum([information[leaf] @ blocks[leaf] for leaf in below], axis=0)
        return np.vstack([mean, others])

    def estimated(node: ModelNode) -> ModelNode:
        rows, matrix = reaching[node.id], matrix_of(node)
        fit = model.fit(data.take(rows))
        if not node.children:
            fit = replace(fit, coefficients=joint.coefficients[matrix.argmax(axis=1)])
        own, clusters = variance(matrix), shared.dependence.clusters
        if not by_model and clusters is not None and not np.ptp(clusters[rows]):
            own = Variance(covariance=own.covariance * np.nan, df=own.df * np.nan)
        children = [matrix_of(tree.node(child)) for child in node.children]
        return replace(
            node,
            fit=replace(fit, covariance=_variance(joint, None, matrix).covariance),
            variance=own,
            children_variance=variance(np.vstack(children)) if children else None,
        )

    global_terms = None
    if shared.global_design is not None:
        found = variance(of_global)
        global_terms = GlobalTerms(
            design=shared.global_design,
            coefficients=coefficients,
            std_errors=np.sqrt(found.covariance.diagonal().clip(0)),
            df=found.df,
            single_row=_set_by_one_row(joint, data.X.shape[1] * n_leaves),
        )
    record = SharedTerms(
        global_terms=global_terms,
        random_terms=terms[::-1],
        residual_variance=joint.mixed.residual_variance,
        log_likelihood=joint.log_likelihood,
        n_parameters=joint.n_parameters,
    )
    return replace(
        tree,
        nodes=tuple(map(estimated, tree.nodes)),
        specification=replace(tree.specification, shared=record),
    )


def _variance(joint: JointFit, dependence: Dependence | None, matrix: Floats) -> Variance:
    """Return that of `matrix` times the coefficients. Without a `dependence` it is the model's."""
    used = np.abs(matrix) > 1e-8
    is_known = (used @ ~np.isnan(joint.coefficients)) & ~(used @ joint.unbounded)
    if dependence is None or joint.influences is None:
        df = np.where(used, joint.df, np.inf).min(axis=1)
        found = Variance(covariance=matrix @ joint.covariance @ matrix.T, df=df)
    else:
        columns = matrix.any(axis=0)
        influences = joint.influences[:, columns]
        is_decided = np.isnan(influences.sum(axis=0))  # by one cluster
        influences[:, is_decided] = 0
        found = variance_of(influences @ matrix[:, columns].T, dependence)
        is_known &= ~(used[:, columns] @ is_decided)
    return Variance(
        covariance=np.where(np.outer(is_known, is_known), found.covariance, np.nan),
        df=np.where(is_known, found.df, np.nan),
    )


def _set_by_one_row(joint: JointFit, first: int) -> Bools:
    """Mark the coefficients, from the `first` on, that move with a row of leverage 1."""
    Q, VQ, whitener = joint.basis
    alone, loadings = np.einsum("ij,ij->i", Q, VQ) > 1 - 1e-8, whitener[first:]
    moves = np.square(Q[alone] @ loadings.T) * joint.mixed.covariance.weights[alone, np.newaxis]
    return np.asarray((moves > 1e-8 * np.square(loadings).sum(axis=1)).any(axis=0))


def _information(X: Floats, weights: Floats, skipped: int) -> Floats:
    if skipped:
        X = X[:, skipped:] - weights @ X[:, skipped:] / (weights.sum() or 1.0)
    return (X.T * weights) @ X


def _random_terms(fit: MixedFit) -> tuple[RandomTerm, ...]:
    covariance, terms = fit.covariance, []
    least = _NEGLIGIBLE * (fit.residual_variance or 1.0) ** 0.5
    for grouping, factor, modes in zip(
        covariance.groupings, covariance.factors, fit.modes, strict=True
    ):
        factor = grouping.whitener @ np.where(np.abs(factor) < least, 0.0, factor)
        members, errors = grouping.members, []
        for row in grouping.whitener:
            designs = [
                np.tile(row if other is grouping else 0 * other.Z[0], (len(members), 1))
                for other in covariance.groupings
            ]
            errors.append(np.sqrt(conditional_variances(covariance.loadings(members, designs))))
        term = RandomTerm(
            columns=grouping.columns,
            design=grouping.design,
            covariance=factor @ factor.T,
            n_clusters=grouping.n_clusters,
            clusters=tuple(grouping.labels),
            effects=modes[:, :, 0] @ factor.T,
            std_errors=np.column_stack(errors),
            sizes=np.bincount(grouping.codes).astype(np.float64),
        )
        terms.append(term)
    return tuple(terms)
