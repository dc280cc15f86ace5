"""A node's estimates with their covariance, for either kind of tree."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fissure.models.base import Fit
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.runtime.arrays import Bools, Floats
from fissure.tree.records import ModelNode, Node, TreeRecord


class Moments(NamedTuple):
    """Coefficients, a mean, or class shares. What is not known is NaN."""

    names: tuple[str, ...]
    values: Floats
    covariance: Floats
    df: Floats
    skewness: Floats | None = None

    def wald(self, between: Floats, tested: Bools) -> tuple[Floats, Floats, Floats]:
        """Compare the `tested` estimates of some stacked children, by contrasts `between` them.

        Returns the matrix that picks the differences, those, and their inverse covariance.
        """
        pick = np.kron(between, np.eye(len(tested))[tested]).astype(np.float64)
        precision = symmetric_inverse(pick @ np.nan_to_num(self.covariance) @ pick.T)
        return pick, pick @ np.nan_to_num(self.values), precision


def reported_fit(node: ModelNode) -> Fit:
    """Return a node's fit with the covariance that the tree reports, in place of the model's."""
    fit = node.fit
    if node.variance is not None:
        known = node.variance.df[~np.isnan(node.variance.df)]
        df = float(np.median(known)) if len(known) else fit.residual_df
        fit = replace(fit, covariance=node.variance.covariance, residual_df=df)
    if fit.unbounded and fit.covariance is not None:
        bounded = ~np.isin(fit.names, fit.unbounded)
        fit = replace(fit, covariance=np.where(np.outer(bounded, bounded), fit.covariance, np.nan))
    return fit


def node_moments(tree: TreeRecord, node: Node) -> Moments:
    """Return a node's estimates.

    Shares get Agresti and Caffo's (2000) covariance, which stays positive at 0 and 1.
    """
    covariance, df = None, math.inf
    if isinstance(node, ModelNode):
        names, values, df = node.fit.names, node.fit.coefficients, node.fit.residual_df
        covariance = None if node.fit.separated else reported_fit(node).covariance
    elif node.outcome.counts is not None:
        names, values = tuple(map(str, tree.classes or ())), np.array(node.outcome.counts, float)
        values, size = values / values.sum(), effective_size(node)
        shares = (values * size + 2 / len(values)) / (size + 2)
        covariance = (np.diag(shares) - np.outer(shares, shares)) / (size + 2)
        if node.variance is not None:
            return Moments(names, values, covariance, np.fmin(node.variance.df, df))
    else:
        names, values, df = ("mean",), np.array([node.outcome.mean], float), node.n - 1
        covariance = np.array([[node.outcome.sd]], float) ** 2 / node.n
    if node.variance is not None:
        own = node.variance
        if not isinstance(node, ModelNode) or covariance is None:
            covariance = own.covariance
        return Moments(names, values, covariance, own.df, own.skewness)
    if covariance is None:
        covariance = np.full((len(names), len(names)), np.nan)
    return Moments(names, values, covariance, np.full(len(names), df if df > 0 else np.nan))


def children_moments(tree: TreeRecord, node: Node) -> Moments:
    """Return the estimates of a node's children, one child after another."""
    parts = [node_moments(tree, tree.node(child)) for child in node.children]
    size, values = len(parts[0].names), np.concatenate([part.values for part in parts])
    if (joint := node.children_variance) is not None and len(joint.df) == len(values):
        return Moments(parts[0].names, values, joint.covariance, joint.df)
    covariance = np.zeros((len(values), len(values)))
    for at, part in zip(range(0, len(values), size), parts, strict=True):
        covariance[at : at + size, at : at + size] = part.covariance
    return Moments(parts[0].names, values, covariance, np.concatenate([part.df for part in parts]))


def effective_size(node: Node) -> float:
    """Return the number of independent cases whose class shares would vary as the node's do."""
    if node.variance is None or isinstance(node, ModelNode):
        return node.n
    shares = np.array(node.outcome.counts, float)
    spread, found = 1 - np.square(shares / shares.sum()).sum(), np.trace(node.variance.covariance)
    return float(spread / found) if spread > 0 and found > 0 else node.n


def derivatives(function: Callable[[Fit], Floats], fit: Fit) -> Floats:
    """Return the Jacobian of a smooth function of a fit's coefficients, by central differences."""
    steps = np.diag(1e-6 * (1 + np.abs(np.nan_to_num(fit.coefficients))))

    def at(step: Floats) -> Floats:
        return function(replace(fit, coefficients=fit.coefficients + step))

    return np.nan_to_num(np.column_stack([(at(s) - at(-s)) / (2 * s.max()) for s in steps]))
