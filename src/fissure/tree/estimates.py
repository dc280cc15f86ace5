"""A node's estimates with their intervals: coefficients, a mean, or class shares."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fissure.inference.selective import Selection, critical_value
from fissure.models.base import Fit, mapped_covariance, mapped_values
from fissure.runtime.arrays import Floats
from fissure.tree.moments import Moments, derivatives, effective_size, node_moments
from fissure.tree.records import FirmNode, ModelNode, ModelTreeRecord, Node, TreeRecord
from fissure.tree.selection import node_selections


class Estimate(NamedTuple):
    """One estimate. The last four numbers are NaN where there is no Wald statistic."""

    term: str
    estimate: float
    std_error: float
    lower: float
    upper: float
    p: float = math.nan  # against zero or, in a FIRM tree, against the root's value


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


def wald_estimate(
    term: str,
    value: float,
    error: float,
    df: float,
    level: float,
    selection: Selection = Selection(),  # noqa: B008
    null: float = 0.0,
    skewness: float = 0.0,
) -> Estimate:
    """Return an estimate with its t interval and its p-value.

    On the side of a long tail, q standard errors become q + |skewness|(2q² + 1)/6 (Hall, 1992).
    """
    below, above = selection.half_widths(level, df)
    t = (value - null) / error if error != 0 else math.inf if value != null else 0.0
    bend, q = abs(skewness) / 3, critical_value(level, df)
    longer = bend * (q * q + 0.5)
    below, above = (below + longer, above) if skewness < 0 else (below, above + longer)
    if t * skewness < 0 and math.isfinite(t):
        rest = max(abs(t) - bend / 2, 0.0)
        t = math.copysign(2 * rest / (1 + math.sqrt(1 + 4 * bend * rest)), t)
    lower, upper = float(value - below * error), float(value + above * error)
    return Estimate(term, float(value), float(error), lower, upper, selection.p(t, df))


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
    below, above = selection.half_widths(level, df)

    def bound(z: float) -> float:
        return (share * size + z * z / 2 + z * math.hypot(size * error, z / 2)) / (size + z * z)

    t = (share - null) / math.sqrt(null * (1 - null) / size) if 0 < null < 1 else 0.0
    lower, upper = max(float(bound(-below)), 0.0), min(float(bound(above)), 1.0)
    return Estimate(term, float(share), error, lower, upper, selection.p(t, df))
