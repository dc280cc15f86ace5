"""Clip a long-tailed response, for a second test in which large values cannot hide a shift."""

import numpy as np

from fissure.firm.evidence.design_effects import grouped
from fissure.firm.evidence.node_tests import NodeTable
from fissure.firm.grouping.analysis import LOG_P_SAFE, N_GROUPS
from fissure.firm.grouping.calibration import two_point_shapes
from fissure.firm.tables import Query
from fissure.inference.clipping import (
    LONG_TAILS,
    WORTH_CLIPPING,
    is_borne_out,
    is_skewed,
    light_limits,
)
from fissure.runtime.arrays import Bools, Floats

LIMIT = 2.0  # robust standard deviations
_CLIPPED_VARIANCE = 0.9205  # of a normal variable, clipped there


def have_long_tails(shapes: Floats) -> Bools:
    """Return the nodes in which the response may be worth clipping."""
    squares, shares = shapes[:, 0] ** 2, shapes[:, 1]
    return np.vecdot(shares, squares**2) > LONG_TAILS * np.vecdot(shares, squares) ** 2


def is_worth_clipping(shapes: Floats, robust_scales: Floats) -> Bools:
    """Return the nodes in which clipping takes away nearly all of the variance."""
    variances = np.vecdot(shapes[:, 1], shapes[:, 0] ** 2)
    return variances > WORTH_CLIPPING * _CLIPPED_VARIANCE * robust_scales**2


def _two_points(bins: Floats) -> tuple[Floats, Floats]:
    """Return the values and shares of `two_point_shapes`, with the values not centred."""
    values, shares = two_point_shapes(bins).swapaxes(0, 1)
    sizes, totals, _ = bins.sum(axis=1).T
    return values + (totals / sizes)[:, None], shares


def in_robust_units(query: Query, bins: Floats) -> Query:
    """Move each node's centre and scale towards Huber's (1964) Proposal 2, from its bins.

    Clipping is then symmetric about a symmetric response, whose spread alone cannot shift its mean.
    """
    values, shares = _two_points(bins)
    centre, scale = np.zeros((len(bins), 1)), np.ones((len(bins), 1))
    for _ in range(20):
        clipped = np.clip(values, centre - LIMIT * scale, centre + LIMIT * scale)
        centre = (shares * clipped).sum(axis=1, keepdims=True)
        variance = (shares * (clipped - centre) ** 2).sum(axis=1, keepdims=True)
        scale = np.maximum(np.sqrt(variance / _CLIPPED_VARIANCE), 1e-5)
    centres = query.centres + query.scales * centre[:, 0]
    return query._replace(centres=centres, scales=query.scales * scale[:, 0])


def lightly(query: Query, bins: Floats) -> Query:
    """Return the query that clips at the `light_limits` of its bins."""
    values, shares = _two_points(bins)
    limits = light_limits(values, shares * bins[..., 0].sum(axis=1, keepdims=True))
    return query._replace(scales=query.scales * limits.clip(LIMIT), limit=1.0)


def confirm(table: NodeTable, light: Floats, scale: float) -> None:
    """Discount the differences that the `light` cells do not bear out.

    Those are in units of `scale`. The plain test still counts.
    """
    skewed = is_skewed(*table.shape)
    n_tested = int(np.count_nonzero(table.results[:, N_GROUPS]))
    for predictor in np.flatnonzero(table.results[:, LOG_P_SAFE] < 0).tolist():
        span = table.analyser.span(predictor)
        ids = table.groups[span]
        sizes, totals, _ = grouped(table.cells[span][ids >= 0], ids[ids >= 0]).T
        departures = totals / sizes - totals.sum() / sizes.sum()
        _, sums, squares = grouped(light[span][ids >= 0], ids[ids >= 0]).T
        variance = (squares - sums**2 / sizes).sum() / sizes.sum() * table.effect(predictor).factor
        between = sizes @ departures**2
        error, clipped = np.sqrt(max(variance, 0.0) * between), between * table.scale / scale
        if not is_borne_out(clipped, departures @ sums, error, n_tested, skewed=skewed):
            table.results[predictor, LOG_P_SAFE] = 0.0
