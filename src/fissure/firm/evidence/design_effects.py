"""Rao and Scott's (1984) correction of a grouping's test, for sampling weights, clusters and time.

A design effect is the expected sum of squares between the groups under the rows' design, over that
for independent cases that are alike. The statistic is divided by it. Classes count as indicators,
scaled so that their sum of squares between groups is Pearson's statistic.
"""

import math
from typing import NamedTuple

import numpy as np

from fissure.firm.analyser import Analyser
from fissure.inference.serial import long_run_covariance
from fissure.runtime.arrays import Floats, Ints

_OWN_EFFECT_ROWS = 30  # a category with fewer takes the node's effective size per weight
_LEAST_RATIO = 1e-3  # of the variance by cluster to that by row, which exact pairing makes 0
_FEWEST_LAGGED = 8  # bins, to estimate a serial correlation
_TREND = 0.5  # the share of the residuals that lines must explain, to count as a trend
_CHANCE = 1.28  # standard errors, within which a long-run variance counts as the plain one


class Effect(NamedTuple):
    """A design effect, and the degrees of freedom of its estimate."""

    factor: float = 1.0
    df: float = math.inf
    is_serial: bool = False  # whether the response is clearly correlated in time


def grouped(cells: Floats, ids: Ints) -> Floats:
    """Add up the cells of each group, in the order of their ids."""
    order = ids.argsort(kind="stable")
    return np.add.reduceat(cells[order], np.unique(ids[order], return_index=True)[1])


class Sums(NamedTuple):
    """Cells as sizes, sums of a vector response, and sums of its squared length."""

    sizes: Floats
    totals: Floats
    squares: Floats

    @classmethod
    def of(cls, analyser: Analyser, cells: Floats, whole: Floats) -> "Sums":
        """Read cells of a node whose own cell is `whole`."""
        if analyser.is_numeric:
            return cls(cells[..., 0], cells[..., 1:2], cells[..., 2])
        counts, scores = cells[..., 1:], analyser.class_scores
        if scores is not None:
            return cls(cells[..., 0], counts @ scores[:, None], counts @ scores**2)
        scales = np.sqrt(whole[0] / np.where(whole[1:] > 0, whole[1:], np.inf))
        return cls(cells[..., 0], counts * scales, counts @ scales**2)

    def about(self, means: Floats) -> Floats:
        """Return each cell's sum of squares about some means."""
        shifts = (self.sizes[..., None] * means - 2 * self.totals) * means
        return np.maximum(self.squares + shifts.sum(axis=-1), 0.0)


def effective_scales(analyser: Analyser, table: Floats, squared: Floats, rows: Floats) -> Floats:
    """Return what turns each category's weight into its effective number of cases.

    That is its rows over Kish's (1965) design effect, and over the node's allowance for weights
    that go with the response. A predictor's categories pool their effects, since one that happens
    to lack the large weights would otherwise look both different and precise.
    `squared` is the table with the weights squared, and `rows` counts each category's rows.
    """
    end = analyser.starts[-1]
    whole, whole_squared = table[end:].sum(axis=0), squared[end:].sum(axis=0)
    plain, heavy = (Sums.of(analyser, cell, whole) for cell in (whole, whole_squared))
    mean = plain.totals / plain.sizes
    variances = plain.about(mean) / plain.sizes, heavy.about(mean) / heavy.sizes
    scales = np.full(len(table), whole[0] / whole_squared[0])
    large = np.flatnonzero((rows >= _OWN_EFFECT_ROWS) & (squared[:end, 0] > 0))
    owners = analyser.starts.searchsorted(large, "right")
    sizes, weights = rows[large], table[large, 0]
    inflated = np.bincount(owners, sizes**2 * squared[large, 0] / weights**2)[owners]
    scales[large] = sizes / weights * np.bincount(owners, sizes)[owners] / inflated
    return scales * (variances[0] / variances[1] if min(variances) > 0 else 1.0)


def design_effect(
    analyser: Analyser, cells: Floats, squared: Floats, ids: Ints, units: Floats | None = None
) -> Effect:
    """Return the effect for a grouping of some cells. `units` has them by cluster or time.

    Each group has its own sandwich variance, unless the node's variance gives more, as it does for
    a group in which a rare class happens to be absent.
    """
    whole = cells.sum(axis=0)
    plain, heavy = (Sums.of(analyser, grouped(each, ids), whole) for each in (cells, squared))
    sizes, means, mean = plain.sizes, plain.totals / plain.sizes[:, None], plain.totals.sum(axis=0)
    centres = means if analyser.settings.means else mean / whole[0]
    variance, contrasts = plain.about(centres).sum() / whole[0], 1 / sizes - 1 / whole[0]
    own = heavy.about(means)
    if not variance > 1e-12 * plain.squares.sum() / whole[0] or len(sizes) < 2:
        return Effect()
    expected = contrasts @ heavy.sizes * heavy.about(centres).sum() / heavy.sizes.sum()
    if analyser.settings.means or analyser.design.is_sampling:
        expected = max(expected, contrasts @ own)
    factor = max(expected / ((len(sizes) - 1) * variance), 1.0)
    if units is None:
        return Effect(factor)
    by_unit = Sums.of(analyser, grouped(units, ids), whole)
    ratio, df, _ = _unit_effect(by_unit, contrasts @ own, is_serial=not analyser.design.n_clusters)
    return Effect(factor * ratio, df)


def _unit_effect(units: Sums, by_row: float, *, is_serial: bool) -> Effect:
    """Compare the sandwich by unit with that by row, with Bell and McCaffrey's (2002) corrections.

    A group that lies within one unit has no residual, so its whole deviation counts as noise.
    """
    present = units.sizes.any(axis=0)
    sizes, totals = units.sizes[:, present], units.totals[:, present]
    size = sizes.sum(axis=1, keepdims=True)
    leverages, shares = sizes / size, size[:, 0] / size.sum()
    is_alone = leverages > 1 - 1e-9
    means = np.where(
        is_alone.any(axis=1, keepdims=True),
        totals.sum(axis=(0, 1)) / size.sum(),
        totals.sum(axis=1) / size,
    )
    steps = totals - sizes[..., None] * means[:, None]
    steps /= (size * np.sqrt(np.where(is_alone, 1.0, 1 - leverages)))[..., None]
    steps = (steps - np.tensordot(shares, steps, 1)) * np.sqrt(size)[..., None]
    spare = np.maximum(1 / np.square(leverages).sum(axis=1) - 1, 1.0)
    df = min((len(shares) - 1) ** 2 / np.sum((1 - shares) ** 2 / spare), max(present.sum() - 1, 1))
    by_unit = np.square(steps).sum()
    if is_serial:
        by_unit, serial_df = _long_run(steps.swapaxes(0, 1).reshape(present.sum(), -1))
        df = min(df, serial_df)
    ratio = by_unit / by_row if by_row > 0 else 1.0
    return Effect(max(ratio, 1.0 if is_serial else _LEAST_RATIO), df)


def serial_effect(analyser: Analyser, cells: Floats, squared: Floats, ids: Ints) -> Effect:
    """Return the long-run variance of bins in time about their groups' means, over the plain one.

    A true break leaves no trace in those residuals. A steep trend leaves a sawtooth, which is taken
    out too. A ratio that chance explains is at least 1, and is not marked as serial.
    """
    whole, places = cells.sum(axis=0), np.unique(ids, return_inverse=True)[1]
    bins, heavy = Sums.of(analyser, cells, whole), Sums.of(analyser, squared, whole)
    groups = Sums.of(analyser, grouped(cells, ids), whole)
    means, n_spare = (groups.totals / groups.sizes[:, None])[places], len(ids) - len(groups.sizes)
    by_row = heavy.about(means).sum()
    if n_spare < 1 or not by_row > 1e-12 * heavy.squares.sum():
        return Effect()
    residuals = bins.totals - bins.sizes[:, None] * means
    times = bins.sizes.cumsum() - bins.sizes / 2
    times -= (np.bincount(places, bins.sizes * times) / groups.sizes)[places]
    spreads = np.bincount(places, bins.sizes * times**2).clip(1e-9)[:, None]
    slopes = grouped(residuals * times[:, None], ids) / spreads
    if np.sum(slopes**2 * spreads) > _TREND * bins.about(means).sum():
        residuals -= slopes[places] * (bins.sizes * times)[:, None]
    long_run, df = _long_run(residuals)
    # Unequal bins carry less than their number suggests, and each mean takes up one of them.
    share = max(whole[0] ** 2 / np.square(bins.sizes).sum() - len(groups.sizes), 1.0) / len(ids)
    ratio, df = long_run / by_row * len(ids) / n_spare, max(df * share, 1.0)
    # Shocks that the rows of one time share show in successive differences (von Neumann, 1941),
    # which have more degrees of freedom, and which a search for groups hardly shrinks.
    steps = np.square(np.diff(bins.totals / bins.sizes[:, None], axis=0)).sum(axis=1)
    variances = heavy.sizes / bins.sizes**2 * by_row / heavy.sizes.sum()
    shocks = np.mean((steps / (variances[1:] + variances[:-1]))[places[1:] == places[:-1]])
    estimates = (ratio, df), (shocks, 2 * n_spare / 3)
    clear = [Effect(r, own, True) for r, own in estimates if r > 1 + _CHANCE * math.sqrt(2 / own)]
    return max(clear, default=Effect(max(ratio, 1.0), df))


def _long_run(series: Floats) -> tuple[float, float]:
    if len(series) < _FEWEST_LAGGED:
        return np.square(series).sum(), max(len(series) - 1, 1)
    covariance, df = long_run_covariance(series)
    return covariance.trace(), max(df.mean(), 1.0)
