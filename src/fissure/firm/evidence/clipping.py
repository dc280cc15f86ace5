"""Clip a long-tailed response, for a second test in which large values cannot hide a shift."""

from typing import NamedTuple

import numpy as np

from fissure.firm.evidence.design_effects import grouped
from fissure.firm.evidence.node_tests import NodeTable
from fissure.firm.grouping.analysis import LOG_P_SAFE
from fissure.firm.grouping.calibration import two_point_shapes
from fissure.firm.tables import Query
from fissure.inference.clipping import LONG_TAILS, WORTH_CLIPPING
from fissure.runtime.arrays import Bools, Floats

LIMIT = 2.0  # robust standard deviations
_CLIPPED_VARIANCE = 0.9205  # of a normal variable, clipped there
_FAR = 10.0  # robust standard deviations, beyond which a value counts no further for skewness
_CLEAR = 2.33  # standard errors, for a one-sided test at 1%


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


class Tails(NamedTuple):
    """What clipping does to the response in one node."""

    side: float  # the sign of what it takes from the mean, or 0 if chance explains that
    slope: float  # the change in the clipped variance for one in the clipped mean, under a shift

    @classmethod
    def of(cls, bins: Floats) -> "Tails":
        """Read bins in robust units. What is taken is bounded too, so that no outlier decides."""
        (values,), (shares,) = _two_points(bins[None])
        clipped = values.clip(-LIMIT, LIMIT)
        taken, inside = values.clip(-_FAR, _FAR) - clipped, shares * (values == clipped)
        is_clear = bins[:, 0].sum() * (shares @ taken) ** 2 > _CLEAR**2 * (shares @ taken**2)
        slope = 2 * inside @ (clipped - shares @ clipped) / max(inside.sum(), 1e-300)
        return cls(np.sign(shares @ taken) * is_clear, slope)


def drop_bias(table: NodeTable, tails: Tails) -> None:
    """Discount the differences that clipping alone can make. The plain test still counts.

    Clipping takes more off the long tail of a wider group, whose mean so moves away from that tail.
    So a difference counts only if the groups that lie towards the tail are clearly the wider ones.
    Spreads are squared deviations (Levene, 1960), less what a shift of the groups would do to them.
    """
    if not tails.side:
        return
    values, shares = table.shape
    noise = shares @ (values**2 - shares @ values**2 - tails.slope * values) ** 2
    for predictor in np.flatnonzero(table.results[:, LOG_P_SAFE] < 0).tolist():
        span = table.analyser.span(predictor)
        ids = table.groups[span]
        sizes, totals, squares = grouped(table.cells[span][ids >= 0], ids[ids >= 0]).T
        means = totals / sizes
        spreads = squares / sizes - means**2 - tails.slope * means
        departures = means - np.average(means, weights=sizes)
        trend = tails.side * (sizes * departures) @ spreads
        if trend <= _CLEAR * np.sqrt(noise * (sizes @ departures**2)):
            table.results[predictor, LOG_P_SAFE] = 0.0
