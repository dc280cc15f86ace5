"""The robust bivariate boxplot of Zani, Riani and Corbellini (1998)."""

import math
from dataclasses import dataclass

import numpy as np

from fissure.runtime.arrays import Floats, Ints

# How much the inner contour is magnified to hold each share of a normal sample.
MAGNIFICATION = {0.75: 1.43, 0.90: 1.83, 0.95: 2.13, 0.99: 2.68}

_POINTS_PER_ARC = 64
_MOST_PEELED_ROWS = 10_000  # peeling grows faster than the rows, and has settled by here


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class BivariateBoxplot:
    """A robust centre for two columns, and a smooth convex contour around their inner half."""

    centre: Floats  # (2,)
    inner: Floats  # (n_points, 2), anticlockwise, with the first point not repeated

    def outer(self, content: float = 0.99) -> Floats:
        """Return the contour that holds a share of a normal sample: a key of `MAGNIFICATION`."""
        return self.centre + MAGNIFICATION[content] * (self.inner - self.centre)

    def magnifications(self, points: Floats) -> Floats:
        """Return, for each point, the least magnification of the inner contour that holds it."""
        spread = np.ptp(self.inner, axis=0)
        corners, rays = (self.inner - self.centre) / spread, (points - self.centre) / spread
        corners = corners[np.argsort(_angles(corners))]
        after = np.searchsorted(_angles(corners), _angles(rays)) % len(corners)
        edges = corners[after] - corners[after - 1]
        return _cross(rays, edges) / _cross(corners[after], edges)


def bivariate_boxplot(points: Floats) -> BivariateBoxplot | None:
    """Return the boxplot of (n_rows, 2) points, or None if their inner half has no area."""
    points = points[:: math.ceil(len(points) / _MOST_PEELED_ROWS)]
    remaining = points
    while 2 * len(remaining) > len(points):
        vertices = _hull(remaining)
        if vertices is None or len(vertices) == len(remaining):
            return None
        hull, remaining = remaining[vertices], np.delete(remaining, vertices, axis=0)
    centre, inner = remaining.mean(axis=0), _closed_spline(hull)
    if (_cross(inner - centre, np.roll(inner, -1, axis=0) - centre) <= 0).any():
        return None  # the smoothing cut off the corner that holds the centre
    return BivariateBoxplot(centre=centre, inner=inner)


def _hull(points: Floats) -> Ints | None:
    from scipy.spatial import ConvexHull, QhullError

    spread = np.ptp(points, axis=0)
    if not spread.all():
        return None
    try:
        return ConvexHull((points - points[0]) / spread).vertices
    except QhullError:  # the points lie on a line
        return None


def _closed_spline(controls: Floats) -> Floats:
    """Trace the closed uniform cubic B-spline of some control points."""
    t = np.linspace(0, 1, _POINTS_PER_ARC, endpoint=False)
    basis = [(1 - t) ** 3, 3 * t**3 - 6 * t**2 + 4, 3 * (t + t**2 - t**3) + 1, t**3]
    windows = np.stack([np.roll(controls, -shift, axis=0) for shift in range(4)], axis=1)
    return (np.transpose(basis) / 6 @ windows).reshape(-1, 2)


def _angles(vectors: Floats) -> Floats:
    return np.arctan2(vectors[:, 1], vectors[:, 0])


def _cross(first: Floats, second: Floats) -> Floats:
    return first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]
