"""A model tree's log-likelihood and degrees of freedom, and pruning by information criteria."""

import math
from dataclasses import replace

import numpy as np

from fissure.errors import OptionError
from fissure.mob.options import ModelTreeOptions
from fissure.models.base import Fit
from fissure.tree.pruning import number_depth_first, prune_nodes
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


def pruned(tree: ModelTreeRecord, options: ModelTreeOptions) -> ModelTreeRecord:
    """Undo, from the leaves up, the splits that `options.prune` rejects, and number the rest."""
    model, rule = tree.model, options.prune
    n_penalised, n_rows = model.n_penalised(tree.nodes[0].fit), tree.sample.n_used
    penalty = 2.0
    if rule == "bic":
        penalty = math.log(tree.nodes[0].n if options.expand_weights else n_rows)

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
