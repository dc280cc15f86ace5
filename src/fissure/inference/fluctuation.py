"""Test for a change along an order by the supLM, Cramér-von Mises and MOSUM statistics together.

Each statistic is made of the LM statistics of windows of rows against the rest (Zeileis, 2005).
Their joint null distribution is simulated with the rows' own information, so it holds where the
regressors trend. With clusters, it comes from random signs.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fissure.distributions.sup_lm import log_sup_lm_tail
from fissure.distributions.tails import log_chi2_tail
from fissure.inference.blocks import Blocks, cumulated, matrix_power, outer_sums, spaced
from fissure.inference.segmentation import Partitions, residual_sums, shifts_of
from fissure.inference.serial import Inflation, serial_inflation, whittle
from fissure.runtime.arrays import Floats, Ints

SHARES = {"sup_lm": 0.4, "cramer_von_mises": 0.25, "mosum": 0.35}  # of the level
_TRIM = 0.1  # of supLM
_WIDTHS = (0.05, 0.1, 0.2)  # of MOSUM's windows, which move by a fifth of that
_MOST_CELLS, _MOST_CLUSTERS, _MOST_SHIFTS = 100, 200, 8
_BATCH, _MOST_BATCHES = 250, 16
_ENOUGH, _TOO_FEW = 100, 10  # draws beyond the statistic


class Fluctuation(NamedTuple):
    """The tests of some rows."""

    names: tuple[str, ...]
    statistics: Floats
    log_p_values: Floats  # of each test alone
    log_p: float  # of them all together
    scale: float  # the scores' long-run variance over their information, on average
    inflation: float  # the largest long-run variance over that of independent times


class _Windows(NamedTuple):
    """Ranges of cells. The first `n_cuts` start at the first cell, and end at each cut."""

    starts: Ints
    stops: Ints
    shares: Floats
    n_cuts: int
    is_central: Floats  # by cut, 1 if supLM takes it

    def sums(self, cells: Floats) -> Floats:
        running = cumulated(cells)
        return running[self.stops] - running[self.starts]

    def statistics(self, lm: Floats) -> Floats:
        """Turn each column of the windows' LM statistics into the three tests'."""
        t, cuts = self.shares[: self.n_cuts], lm[: self.n_cuts]
        steps = np.diff(t, prepend=0.0) + np.diff(t, append=1.0)
        largest = (cuts * self.is_central[:, np.newaxis]).max(axis=0)
        moving = lm[self.n_cuts :].max(axis=0, initial=0.0)
        return np.array([largest, (t * (1 - t) * steps / 2) @ cuts, moving])

    def log_bounds(self, statistics: Floats, k: int) -> Floats:
        """Return p-values for the far tail: Andrews's, Zolotarev's (1961) and Bonferroni's."""
        largest, mean, moving = statistics.tolist()
        bounds = [
            log_sup_lm_tail(largest, k, _TRIM),
            log_chi2_tail(math.pi**2 * mean, float(k)) + k / 2 * math.log(2),
            log_chi2_tail(moving, float(k)) + math.log(max(len(self.stops) - self.n_cuts, 1)),
        ]
        return np.minimum(bounds, 0.0)


def fluctuation_test(
    blocks: Blocks,
    names: Sequence[str],
    least: float,
    seed: Sequence[int],
    *,
    is_serial: bool,
    clusters: Ints | None = None,
) -> Fluctuation | None:
    """Return the tests, or None if no cut leaves `least` cases on each side.

    If `is_serial`, each block is one observation of a time series. With `clusters` as well, a
    change must pass both ways.
    """
    cells = spaced(blocks.sizes, _MOST_CELLS)
    windows = _windows(np.add.reduceat(blocks.sizes, cells[:-1]), least)
    if windows is None:
        return None
    chosen = np.array([name in names for name in SHARES])
    found = []
    if is_serial or clusters is None:
        found.append(_by_variance(blocks, cells, windows, least, is_serial))
    if clusters is not None:
        found.append(_by_clusters(blocks, cells, windows, clusters))
    k, generator = blocks.scores.shape[1], np.random.default_rng(list(seed))
    tests = []
    for statistics, draw, scale, inflation in found:
        bounds = windows.log_bounds(statistics, k)
        log_p_values, log_p = _p_values(statistics, bounds, chosen, draw, generator)
        own = tuple(name for name in SHARES if name in names)
        tests.append(Fluctuation(own, statistics[chosen], log_p_values, log_p, scale, inflation))
    return max(tests, key=lambda test: test.log_p)._replace(inflation=tests[0].inflation)


def _windows(sizes: Floats, least: float) -> _Windows | None:
    before, n = cumulated(sizes) / sizes.sum(), len(sizes)
    floor = least / sizes.sum() - 1e-12
    sides = np.minimum(before, 1 - before)[1:-1]
    if not (sides >= floor).any():
        return None
    ranges = set()
    for width in np.maximum(_WIDTHS, floor):
        lows = np.append(np.arange(0, 1 - width, width / 5), 1 - width)
        starts = before.searchsorted(lows + 1e-9) - 1
        stops = before.searchsorted(before[starts] + width - 1e-9).clip(max=n)
        is_short = before[stops] - before[starts] <= 0.5
        ranges |= set(zip(starts[is_short].tolist(), stops[is_short].tolist(), strict=True))
    starts, stops = np.array([*((0, cut) for cut in range(1, n)), *sorted(ranges)]).T
    is_central = sides >= max(floor, min(_TRIM - 1e-12, sides.max()))
    return _Windows(starts, stops, before[stops] - before[starts], n - 1, 1.0 * is_central)


Draw = Callable[[np.random.Generator], Floats]


def _by_variance(
    blocks: Blocks, cells: Ints, windows: _Windows, least: float, is_serial: bool
) -> tuple[Floats, Draw, float, float]:
    """Scale each window by the scores' pooled covariance, or by its own spread if that is larger.

    The first keeps a quiet stretch of skewed scores from counting as a change. The second does
    that for an outlier, and for a change in variance.
    """
    k, sums = blocks.scores.shape[1], blocks.sums
    if is_serial:
        residuals, products, inflations = serial_residuals(blocks, least)
        products = np.add.reduceat(products, cells[:-1])
        counts, residuals = (
            np.diff(cells).astype(np.float64),
            np.add.reduceat(residuals, cells[:-1]),
        )
    else:
        products, inflations = outer_sums(blocks.scores, 1 / blocks.cases, blocks.edges[cells]), []
        counts, residuals = (np.add.reduceat(a, cells[:-1]) for a in (blocks.sizes, sums))
    roots = np.sqrt([each.factor for each in inflations] or np.ones(k))
    pooled = products.sum(axis=0)
    long_run = pooled * np.outer(roots, roots)
    information = np.add.reduceat(blocks.information, cells[:-1])
    inside = windows.sums(information)
    outside = np.eye(k) - inside
    # Rows of information P have the covariance P^½ Ω P^½, which keeps to the span of their
    # regressors. A contrast is (I − P) times their sum, less P times that of the others.
    mixtures = [a @ matrix_power(b, 0.5) for a, b in ((outside, inside), (inside, outside))]

    def variances(covariance: Floats) -> Floats:
        return np.add(*(each @ covariance @ each for each in mixtures))

    whiteners = matrix_power(variances(long_run), -0.5)
    contrasts = windows.sums(np.add.reduceat(sums, cells[:-1])) - inside @ sums.sum(axis=0)
    standard = np.einsum("wij,wj->wi", whiteners, contrasts)
    directions = np.einsum("wij,wj->wi", whiteners, standard)
    local, parts = 0.0, (products, residuals, counts)
    within = [windows.sums(part) for part in parts]
    rest = [part.sum(axis=0) - own for part, own in zip(parts, within, strict=True)]
    for (squares, total, count), other in ((within, outside), (rest, inside)):
        a = np.einsum("wij,wj->wi", other, directions)
        centred = _quadratic(squares, a) - np.square((total * a).sum(axis=1)) / count
        local += centred * count / np.maximum(count - 1, 1)
    ratios = local / _quadratic(variances(pooled), directions).clip(1e-300)
    lm = np.square(standard).sum(axis=1) / np.maximum(ratios, 1.0)
    if math.isfinite(df := min((each.df for each in inflations), default=math.inf)):
        lm = (df + k / 2 - 1) * np.log1p(lm / df)  # Hotelling's T² as χ², by Bartlett's rule
    factors, null_whiteners = matrix_power(information, 0.5), matrix_power(inside @ outside, -0.5)

    def draw(generator: np.random.Generator) -> Floats:
        drawn = factors @ generator.standard_normal((len(factors), k, _BATCH))
        drawn -= information @ drawn.sum(axis=0)
        values = null_whiteners @ windows.sums(drawn)
        return windows.statistics(np.einsum("wib,wib->wb", values, values))

    statistics = windows.statistics(lm[:, np.newaxis])[:, 0]
    return statistics, draw, float(long_run.trace()) / k, float(roots.max()) ** 2


def serial_residuals(blocks: Blocks, least: float) -> tuple[Floats, Floats, list[Inflation]]:
    """Return the blocks' scores without any clear breaks, their products, and their inflation.

    A break looks like dependence, and dependence like breaks. So breaks are taken out only if, for
    every score, they beat an ARMA(1, 1) model by Zhang and Siegmund's (2007) criterion.
    """
    (n, k), partitions = blocks.sums.shape, Partitions(blocks, least, _MOST_CELLS)
    cost, total = (k + 2) * math.log(n), np.square(blocks.sums).sum(axis=0).clip(1e-300)
    series = {0: blocks.sums}
    for m in range(1, min(_MOST_SHIFTS, n // (3 * k) - 1) + 1):
        if partitions.gain(m) > m * cost * total.mean() / n / 4:  # far less cannot pay that cost
            own = residual_sums(blocks, edges := partitions.edges(m))
            # Each block's part of the gain. A few heavy rows must not account for it.
            parts = (np.repeat(shifts_of(blocks, edges), np.diff(edges), 0) * blocks.sums).sum(1)
            is_broad = parts.sum() ** 2 > m * k * math.log(n) * (parts @ parts)
            if is_broad and (np.square(own).sum(axis=0) < total * math.exp(-m * cost / n)).all():
                series[m] = own
    m = 0
    if len(series) > 1:
        fit = whittle(n)
        noisy = [fit(column, True).has_noise for column in series[max(series)].T]
        deviances = {
            m: np.array([fit(*pair).deviance for pair in zip(own.T, noisy, strict=True)])
            for m, own in series.items()
        }
        m = min(series, key=lambda m: (deviances[m] - deviances[0]).max() + m * cost)
    residuals, df = series[m], n - (m + 1) * k if m else math.inf
    products = np.einsum("bi,bj->bij", residuals, residuals) * (n / df if m else 1.0)
    products += np.multiply.outer(np.ones(n), np.diag(1e-9 * total / n))  # for an exact fit
    inflations = [serial_inflation(column, np.arange(n), shifts=True) for column in residuals.T]
    return residuals, products, [each._replace(df=min(each.df, df)) for each in inflations]


def _by_clusters(
    blocks: Blocks, cells: Ints, windows: _Windows, clusters: Ints
) -> tuple[Floats, Draw, float, float]:
    """Give each window the variance of the clusters' own contrasts, as `SignTest` does a cut."""
    n, k = min(int(clusters.max()) + 1, _MOST_CLUSTERS), blocks.scores.shape[1]
    n_cells = len(cells) - 1
    both = np.repeat(np.arange(n_cells) * n, np.diff(blocks.edges[cells])) + clusters % n
    sums = np.stack([np.bincount(both, s, n_cells * n).reshape(-1, n) for s in blocks.scores.T], 1)
    terms = windows.sums(sums - np.add.reduceat(blocks.information, cells[:-1]) @ sums.sum(axis=0))
    variances = terms @ terms.swapaxes(1, 2)
    terms = matrix_power(variances, -0.5) @ terms

    def statistics(signs: Floats) -> Floats:
        values = (terms.reshape(-1, n) @ signs).reshape(len(terms), k, -1)
        return windows.statistics(np.einsum("wib,wib->wb", values, values))

    def draw(generator: np.random.Generator) -> Floats:
        return statistics(2.0 * generator.integers(2, size=(n, _BATCH)) - 1)

    scales = variances.trace(axis1=1, axis2=2) / (k * windows.shares * (1 - windows.shares))
    return statistics(np.ones((n, 1)))[:, 0], draw, float(np.median(scales)), 1.0


def _p_values(
    statistics: Floats, bounds: Floats, chosen: Ints, draw: Draw, generator: np.random.Generator
) -> tuple[Floats, float]:
    """Return each chosen test's log p-value, and that of the least p over its share of the level.

    Draws stop once enough are as extreme (Besag and Clifford, 1991). Where too few are, or none
    would be, the p-values come from the `bounds`.
    """
    shares, bounds = np.array(list(SHARES.values()))[chosen], bounds[chosen]
    shares /= shares.sum()
    table = statistics[chosen, np.newaxis] * (1 - 1e-9)
    if (bounds - np.log(shares)).min() < -math.log(10 * _BATCH * _MOST_BATCHES):
        return bounds, float((bounds - np.log(shares)).min())
    for _ in range(_MOST_BATCHES):
        table = np.hstack([table, draw(generator)[chosen]])
        if (table >= table[:, :1]).sum(axis=1).min() > _ENOUGH:
            break
    n = table.shape[1]
    counts = np.array([n - np.sort(row).searchsorted(row) for row in table])
    least = (counts / shares[:, np.newaxis]).min(axis=0)
    own, joint = np.log(counts[:, 0] / n), math.log(np.mean(least <= least[0]))
    own = np.where(counts[:, 0] < _TOO_FEW, np.minimum(own, bounds), own)
    return own, min(joint, float((own - np.log(shares)).min()))


def _quadratic(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("wi,wij,wj->w", vectors, matrices, vectors)
