"""Warm's (1989) weighted likelihood estimate of ability, which is finite for every total."""

from typing import NamedTuple

import numpy as np

from fissure.runtime.arrays import Bools, Floats

_GRID_POINTS = 401
_NEWTON_STEPS = 6
_BATCH_ENTRIES = 2**21


class _Cumulants(NamedTuple):
    """Of each item's score, as (n_abilities, n_items)."""

    log_norm: Floats
    mean: Floats
    variance: Floats
    third: Floats
    fourth: Floats


def weighted_abilities(deltas: Floats, answered: Bools, totals: Floats) -> tuple[Floats, Floats]:
    """Maximise likelihood × √information for each total. Return that and its standard error.

    `deltas` is (n_items, n_categories), NaN for a category that cannot occur. Every item has two
    that can, and every row of `answered` has an item.
    """
    deltas = deltas - np.nanmin(deltas, axis=1, keepdims=True)
    span = np.nanmax(deltas) + np.log(len(deltas)) + 3
    grid = np.linspace(-span, span, _GRID_POINTS)
    on_grid = _cumulants(deltas, grid)
    abilities, errors = np.empty(len(totals)), np.empty(len(totals))
    size = max(1, _BATCH_ENTRIES // max(deltas.size, _GRID_POINTS))
    for start in range(0, len(totals), size):
        batch = slice(start, start + size)
        items = answered[batch].astype(np.float64)
        # The grid finds the highest peak, for widely spaced items can make several.
        heights = np.outer(totals[batch], grid) - items @ on_grid.log_norm.T
        heights += np.log(items @ on_grid.variance.T + np.finfo(float).tiny) / 2
        peaks = grid[heights.argmax(axis=1)]
        abilities[batch], errors[batch] = _climb(
            deltas, items, totals[batch], peaks, grid[1] - grid[0]
        )
    return abilities, errors


def _climb(
    deltas: Floats, items: Floats, totals: Floats, peaks: Floats, spacing: float
) -> tuple[Floats, Floats]:
    abilities = peaks
    for _ in range(_NEWTON_STEPS):
        sums = ((items * cumulant).sum(axis=1) for cumulant in _cumulants(deltas, abilities))
        _, mean, information, third, fourth = sums
        slope = totals - mean + third / information / 2
        curvature = information - (fourth / information - (third / information) ** 2) / 2
        step = slope / np.maximum(curvature, information / 100)
        abilities = np.clip(abilities + step, peaks - spacing, peaks + spacing)
    return abilities, information**-0.5


def _cumulants(deltas: Floats, abilities: Floats) -> _Cumulants:
    # Categories come first, so that sums over them add whole planes.
    scores = np.arange(deltas.shape[1], dtype=np.float64)[:, np.newaxis, np.newaxis]
    costs = np.where(np.isnan(deltas), np.inf, deltas).T[:, np.newaxis]
    logits = scores * abilities[:, np.newaxis] - costs
    largest = logits.max(axis=0)
    chances = np.exp(logits - largest)
    norm = chances.sum(axis=0)
    chances /= norm
    mean = (chances * scores).sum(axis=0)
    deviations = scores - mean
    squares = chances * deviations**2
    variance = squares.sum(axis=0)
    third = (squares * deviations).sum(axis=0)
    fourth = (squares * deviations**2).sum(axis=0) - 3 * variance**2
    return _Cumulants(largest + np.log(norm), mean, variance, third, fourth)
