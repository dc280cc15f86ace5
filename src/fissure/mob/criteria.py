"""A model tree's log-likelihood and degrees of freedom, its splits' gains, and pruning."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fissure.errors import OptionError
from fissure.mob.options import ModelTreeOptions
from fissure.models.base import Fit, NodeModel
from fissure.tree.pruning import limit_leaves, number_depth_first, prune_nodes
from fissure.tree.records import ModelNode, ModelTreeRecord


def log_likelihood(tree: ModelTreeRecord) -> float:
    """Return the sum of the leaves' log-likelihoods."""
    values = [leaf.fit.log_likelihood for leaf in tree.leaves]
    if None in values:
        raise OptionError(
            f"The {tree.model.title} model has no likelihood, so the tree has no "
            "log-likelihood, AIC or BIC. Compare objectives instead."
        )
    return sum(value for value in values if value is not None)


def degrees_of_freedom(tree: ModelTreeRecord) -> int:
    """Count the leaves' estimated parameters, and `split_df` for each split."""
    n_splits = len(tree.nodes) - len(tree.leaves)
    n_parameters = sum(_n_parameters(leaf.fit) for leaf in tree.leaves)
    return n_parameters + tree.options["split_df"] * n_splits


def root_deviance(model: NodeModel, fit: Fit, size: float) -> float:
    """Return the residual sum of squares or the deviance, of which `min_effect` is a share.

    Other models have no saturated fit to measure from. A deviance is about 1 for each case, unless
    the whole likelihood is smaller, as with rare events.
    """
    if model.is_least_squares or model.glm is not None:
        return _deviance(model, fit)
    return min(size, abs(model.deviance(fit.objective, size)))


def gain(model: NodeModel, parent: Fit, children: Sequence[Fit], size: float) -> float:
    """Return what a split takes off `root_deviance`."""
    if model.is_least_squares or model.glm is not None:
        return _deviance(model, parent) - sum(_deviance(model, child) for child in children)
    below = model.split_objective(parent, children)
    return model.deviance(parent.objective, size) - model.deviance(below, size)


def _deviance(model: NodeModel, fit: Fit) -> float:
    return fit.objective if model.is_least_squares else float(fit.state.arrays()["deviance"][0])


def finished(tree: ModelTreeRecord, options: ModelTreeOptions) -> ModelTreeRecord:
    """Apply `prune` and `max_leaves` to a grown tree, and number what is left."""
    tree = tree if options.prune is None else pruned(tree, options)
    kept = limit_leaves(tree, options.max_leaves)
    return tree if kept is tree else replace(kept, nodes=number_depth_first(kept.nodes))


def pruned(tree: ModelTreeRecord, options: ModelTreeOptions) -> ModelTreeRecord:
    """Undo, from the leaves up, the splits that `options.prune` rejects, and number the rest."""
    model, rule = tree.model, options.prune
    n_penalised, n_rows = model.n_penalised(tree.nodes[0].fit), tree.sample.n_used
    penalty = 2.0
    if rule == "bic":
        penalty = math.log(tree.nodes[0].n if options.expand_weights else n_rows)
    # Sampling weights inflate a likelihood ratio by their design effect (Lumley and Scott, 2015).
    penalty *= tree.options.get("design_effect", 1.0)

    def is_weak(node: ModelNode) -> bool:
        below = model.split_objective(node.fit, [tree.node(c).fit for c in node.children])
        objectives = (node.fit.objective, below)
        df = (n_penalised, len(node.children) * n_penalised + options.split_df)
        if callable(rule):
            return bool(rule(objectives, df, (node.n, n_rows)))
        whole, split = (model.deviance(objective, node.n) for objective in objectives)
        return whole + penalty * df[0] < split + penalty * df[1]

    nodes = tree.nodes if rule is None else number_depth_first(prune_nodes(tree.nodes, is_weak))
    recorded = {"prune": "custom" if callable(rule) else rule, "split_df": int(options.split_df)}
    return replace(tree, nodes=nodes, options={**tree.options, **recorded})


def _n_parameters(fit: Fit) -> int:
    if fit.n_parameters is None:
        return int(np.count_nonzero(~np.isnan(fit.coefficients)))
    return fit.n_parameters
