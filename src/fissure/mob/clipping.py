"""Clip a long-tailed response, so that a few values cannot hide a change in all the others."""

from dataclasses import replace

import numpy as np

from fissure.mob.resampling import kurtosis
from fissure.mob.rows import NodeRows
from fissure.models.base import Fit, NodeModel
from fissure.models.numerics.least_squares import least_squares, linear_predictor

# Tails are long if clipping divides the variance by this much. With skewed errors a clipped mean is
# not the mean, so it is tested only where the plain test has lost nearly all its efficiency.
_LONG = 10.0
_LIMIT = 2.0  # times the upper quartile of the absolute residuals: 2.3 σ for normal errors
_MOST_STEPS = 50


def clipped(model: NodeModel, rows: NodeRows, fit: Fit) -> tuple[NodeRows, Fit] | None:
    """Return the rows with residuals clipped about Huber's (1964) fit, if their tails are long.

    The centre is robust, so with symmetric errors the clipped ones have mean 0 at any spread.
    """
    if not model.is_least_squares or not fit.objective > 0:
        return None
    data = rows.data
    y = data.y[:, 0] - data.offset
    is_precision = not (data.weights_are_counts or data.weights_are_sampling)
    roots = np.sqrt(data.weights) if is_precision else 1.0
    residuals = (y - linear_predictor(data.X, fit.coefficients)) * roots
    if kurtosis(np.square(residuals) / fit.objective, rows.frequencies) < _LONG:
        return None
    # A point mass, such as the zeros of an amount, says nothing about the scale.
    median = np.quantile(data.y[:, 0], 0.5, weights=rows.frequencies, method="inverted_cdf")
    others = np.flatnonzero(data.y[:, 0] != median)
    if not len(others):
        return None
    counts, limit = None if rows.frequencies is None else rows.frequencies[others], np.inf
    for _ in range(_MOST_STEPS):
        before, sizes = limit, np.abs(residuals)
        limit = _LIMIT * np.quantile(sizes[others], 0.75, weights=counts, method="inverted_cdf")
        if not limit > 0 or limit >= sizes.max():
            return None
        weights = data.weights * limit / np.maximum(sizes, limit)
        centre = linear_predictor(data.X, least_squares(data.X, y, weights).coefficients)
        moved, residuals = residuals, (y - centre) * roots
        if max(abs(limit - before), np.abs(residuals - moved).max()) < 1e-3 * limit:
            break
    response = centre + data.offset + residuals.clip(-limit, limit) / roots
    data = replace(data, y=response[:, np.newaxis])
    if not 0 < _LONG * (own := model.fit(data)).objective < fit.objective:
        return None
    return NodeRows(data=data, positions=rows.positions, clusters=rows.clusters), own
