"""Clip a long-tailed response, so that a few values cannot hide a change in all the others."""

from dataclasses import replace

import numpy as np

from fissure.errors import FitError
from fissure.inference.clipping import LONG_TAILS, WORTH_CLIPPING, is_skewed, light_limits
from fissure.mob.evidence.resampling import kurtosis
from fissure.mob.rows import NodeRows
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.models.numerics.least_squares import least_squares, linear_predictor
from fissure.runtime.arrays import Floats

_LIMIT = 2.0  # times the upper quartile of the absolute residuals: 2.3 σ for normal errors
_MOST_STEPS = 50


def clipped(model: NodeModel, rows: NodeRows, fit: Fit) -> tuple[NodeRows, Fit] | None:
    """Return the rows with a clipped response, and their fit, if its tails are long."""
    is_amount = model.glm is not None and not model.class_labels and rows.data.y.shape[1] == 1
    if model.is_least_squares and fit.objective > 0:
        response = _about_hubers_fit(rows, fit)
    else:
        response = _capped(rows) if is_amount else None
    if response is None:
        return None
    data = replace(rows.data, y=response[:, np.newaxis])
    try:
        own = model.fit(data)
    except FitError:
        return None
    if not 0 < WORTH_CLIPPING * _pearson(model, data, own) < _pearson(model, rows.data, fit):
        return None
    return NodeRows(data=data, positions=rows.positions, clusters=rows.clusters), own


def light_scores(model: NodeModel, raw: NodeRows, rows: NodeRows, fit: Fit) -> Floats | None:
    """Return the scores of a response that is clipped much further out than in `rows`.

    None if that is needless: the clipped residuals are not skewed, or the response was only capped.
    """
    if not model.is_least_squares:
        return None
    centre = linear_predictor(rows.data.X, fit.coefficients) + rows.data.offset
    clipped_residuals = rows.data.y[:, 0] - centre
    if not is_skewed(clipped_residuals, rows.data.weights):
        return None
    residuals = raw.data.y[:, 0] - centre
    limit = max(light_limits(residuals, raw.data.cases), np.abs(clipped_residuals).max())
    data = replace(raw.data, y=(centre + residuals.clip(-limit, limit))[:, np.newaxis])
    own = model.fit(data)
    return model.scores(data, own) * own.objective / fit.objective  # on the clipped scale


def _pearson(model: NodeModel, data: ModelData, fit: Fit) -> float:
    slopes, curvatures = model.offset_derivatives(data, fit) or (np.zeros(1), np.ones(1))
    return float(slopes**2 @ (1 / curvatures.clip(1e-100)))


def _quantile(values: Floats, share: float, frequencies: Floats | None) -> float:
    return float(np.quantile(values, share, weights=frequencies, method="inverted_cdf"))


def _capped(rows: NodeRows) -> Floats | None:
    """Cap a count or an amount at twice its 99th percentile. Being skewed, it loses no more."""
    y = rows.data.y[:, 0]
    if y.max() <= 0 or kurtosis(np.square(y / y.max()), rows.frequencies) < LONG_TAILS:
        return None
    cap = _LIMIT * max(
        _quantile(y, min(0.99, 1 - 1.5 / rows.size), rows.frequencies), y[y > 0].min()
    )
    return y.clip(max=cap) if 0 < cap < y.max() else None


def _about_hubers_fit(rows: NodeRows, fit: Fit) -> Floats | None:
    """Clip the residuals about Huber's (1964) fit.

    The centre is robust, so with symmetric errors the clipped ones have mean 0 at any spread.
    """
    data = rows.data
    y = data.y[:, 0] - data.offset
    is_precision = not (data.weights_are_counts or data.weights_are_sampling)
    roots = np.sqrt(data.weights) if is_precision else 1.0
    residuals = (y - linear_predictor(data.X, fit.coefficients)) * roots
    if kurtosis(np.square(residuals) / fit.objective, rows.frequencies) < LONG_TAILS:
        return None
    # A point mass, such as the zeros of an amount, says nothing about the scale.
    median = _quantile(data.y[:, 0], 0.5, rows.frequencies)
    others = np.flatnonzero(data.y[:, 0] != median)
    if not len(others):
        return None
    counts, limit = None if rows.frequencies is None else rows.frequencies[others], np.inf
    for _ in range(_MOST_STEPS):
        before, sizes = limit, np.abs(residuals)
        limit = _LIMIT * _quantile(sizes[others], 0.75, counts)
        if not limit > 0 or limit >= sizes.max():
            return None
        weights = data.weights * limit / np.maximum(sizes, limit)
        centre = linear_predictor(data.X, least_squares(data.X, y, weights).coefficients)
        moved, residuals = residuals, (y - centre) * roots
        if max(abs(limit - before), np.abs(residuals - moved).max()) < 1e-3 * limit:
            break
    return centre + data.offset + residuals.clip(-limit, limit) / roots
