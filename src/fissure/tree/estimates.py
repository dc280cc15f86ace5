"""A node's estimates with their intervals: coefficients, a mean, or class shares."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from fissure.tree.records import ModelNode, Node, TreeRecord


class Estimate(NamedTuple):
    """One estimate. The last three numbers are NaN where there is no Wald statistic."""

    term: str
    estimate: float
    std_error: float
    lower: float
    upper: float


def node_estimates(tree: TreeRecord, node: Node, level: float = 0.95) -> list[Estimate]:
    """Return Wald intervals for coefficients, a t interval for a mean, and Wilson's for shares."""
    if isinstance(node, ModelNode):
        fit = node.fit
        errors = np.full(len(fit.names), np.nan)
        covariance, df = fit.covariance, [fit.residual_df] * len(errors)
        if node.variance is not None:
            covariance, df = node.variance.covariance, node.variance.df.tolist()
        if covariance is not None and not fit.separated:
            errors = np.sqrt(np.maximum(np.diag(covariance), 0.0))
        quantiles = [critical_value(level, each) for each in df]
        return list(
            map(_symmetric, fit.names, fit.coefficients.tolist(), errors.tolist(), quantiles)
        )
    if node.outcome.counts is not None:
        classes = zip(tree.classes or (), node.outcome.counts, strict=True)
        return [_share(str(label), count, node.n, level) for label, count in classes]
    mean, sd = node.outcome.mean, node.outcome.sd
    assert mean is not None
    error = math.nan if sd is None else sd / math.sqrt(node.n)
    return [_symmetric("mean", mean, error, critical_value(level, node.n - 1))]


def critical_value(level: float, df: float = math.inf) -> float:
    """Return the half-width, in standard errors, of a two-sided t interval."""
    return float(special.stdtrit(df, (1 + level) / 2)) if df > 0 else math.nan


def _symmetric(term: str, value: float, error: float, quantile: float) -> Estimate:
    return Estimate(term, value, error, value - quantile * error, value + quantile * error)


def _share(term: str, count: float, n: float, level: float) -> Estimate:
    share, z = count / n, critical_value(level)
    error = math.sqrt(max(share * (1 - share), 0.0) / n)
    centre = (count + z * z / 2) / (n + z * z)
    half = z * math.hypot(n * error, z / 2) / (n + z * z)
    return Estimate(term, share, error, max(centre - half, 0.0), min(centre + half, 1.0))
