"""A node's estimates with their intervals: coefficients, a mean, or class shares."""

import math
from dataclasses import replace

import numpy as np

from fissure.inference.intervals import Estimate, score_bounds, wald_estimate
from fissure.inference.selective import Selection
from fissure.models.base import Fit
from fissure.models.numerics.matrices import mapped_covariance, mapped_values
from fissure.runtime.arrays import Floats
from fissure.tree.moments import Moments, derivatives, effective_size, node_moments
from fissure.tree.records import FirmNode, ModelNode, ModelTreeRecord, Node, TreeRecord
from fissure.tree.selection import node_selections


def node_estimates(tree: TreeRecord, node: Node, level: float = 0.95) -> list[Estimate]:
    """Return t intervals for coefficients or a mean, and Wilson's for shares.

    Under the default rules they allow for the search, as `interval_kind` says.
    """
    known = tree.known_estimates if tree.node(node.id) is node else {}
    if (node.id, level) not in known:
        known[node.id, level] = tuple(_node_estimates(tree, node, level))
    return list(known[node.id, level])


def _node_estimates(tree: TreeRecord, node: Node, level: float) -> list[Estimate]:
    moments = node_moments(tree, node)
    if not isinstance(node, FirmNode):
        matrix = node.coefficient_map
        moments = moments._replace(
            values=mapped_values(matrix, moments.values),
            covariance=mapped_covariance(matrix, moments.covariance),
        )
        jacobian = np.eye(len(moments.names)) if matrix is None else matrix
        return _estimates(tree, node, moments, jacobian, level)
    null = node_moments(tree, tree.nodes[0]).values
    if node.outcome.counts is None:
        return _estimates(tree, node, moments, np.eye(1), level, null)
    errors, size = np.sqrt(moments.covariance.diagonal()), effective_size(node)
    selections = node_selections(tree, node, np.diag(1 / errors.clip(1e-150)))
    rows = zip(moments.names, moments.values, null, moments.df, selections, strict=True)
    return [_share(*row, size, level) for row in rows]


def hazard_estimates(tree: ModelTreeRecord, node: ModelNode, level: float = 0.95) -> list[Estimate]:
    """Return the log hazard ratios, if the model has them besides its coefficients."""

    def ratios(fit: Fit) -> Fit | None:
        values = mapped_values(node.coefficient_map, fit.coefficients)
        return tree.model.hazard_ratios(replace(fit, coefficients=values))

    if (logs := ratios(node.fit)) is None:
        return []
    own = node_moments(tree, node)
    jacobian = derivatives(lambda fit: (ratios(fit) or fit).coefficients, node.fit)
    covariance = jacobian @ np.nan_to_num(own.covariance) @ jacobian.T
    places = [own.names.index(name) for name in logs.names]
    covariance[np.isnan(own.covariance.diagonal()[places])] = np.nan
    moments = Moments(logs.names, logs.coefficients, covariance, own.df[places])
    return _estimates(tree, node, moments, jacobian, level)


def _estimates(
    tree: TreeRecord,
    node: Node,
    moments: Moments,
    jacobian: Floats,
    level: float,
    null: Floats | None = None,
) -> list[Estimate]:
    errors = np.sqrt(np.maximum(moments.covariance.diagonal(), 0.0))
    contrasts = jacobian / np.where(errors > 0, errors, np.inf)[:, np.newaxis]
    selections = node_selections(tree, node, contrasts)
    rest = [np.zeros(len(errors)) if given is None else given for given in (null, moments.skewness)]
    rows = np.column_stack([moments.values, errors, moments.df, *rest]).tolist()
    return [
        wald_estimate(name, value, error, df, level, selection, *more)
        for name, (value, error, df, *more), selection in zip(
            moments.names, rows, selections, strict=True
        )
    ]


def _share(
    term: str, share: float, null: float, df: float, selection: Selection, size: float, level: float
) -> Estimate:
    error = math.sqrt(max(share * (1 - share), 0.0) / size)
    t = (share - null) / math.sqrt(null * (1 - null) / size) if 0 < null < 1 else 0.0
    lower, upper = score_bounds(share, size, *selection.half_widths(level, df))
    return Estimate(term, float(share), error, lower, upper, selection.p(t, df))
