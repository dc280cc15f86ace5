"""The size of each item's bias between two groups, among people of equal total score.

It is Mantel and Haenszel's common odds ratio, on the ETS scale (Holland and Thayer, 1988). A rating
gets Liu and Agresti's (1996) cumulative odds ratio with Mantel's (1963) test, and each of its
thresholds is compared too (Penfield, 2007).
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from fissure.models.base import ModelData
from fissure.runtime.arrays import Array, Bools, Floats, dense_ranks

_DELTA_SCALE, _MODERATE, _LARGE, _LEVEL = -2.35, 1.0, 1.5, 0.05
_MOST_ROUNDS = 5  # of purification


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ItemTests:
    """A row for each item. The first column is the whole item's; a rating's thresholds follow."""

    delta: Floats  # negative where the second group finds it harder
    z: Floats

    def classes(self) -> Array:
        """Return the ETS classes: A is negligible or not significant, B moderate and C large."""
        size, z = np.abs(self.delta), np.abs(self.z)
        levels = np.full(size.shape[1], _LEVEL / max(size.shape[1] - 1, 1))
        levels[0] = _LEVEL
        counts = (size >= _MODERATE) & (z > -special.ndtri(levels / 2))
        is_large = (size >= _LARGE) & (z * (1 - _MODERATE / size.clip(1)) > -special.ndtri(levels))
        return np.where(counts, np.where(is_large, "C", "B"), "A")

    @property
    def matters(self) -> Bools:
        """Whether each item, or any of its thresholds, is above class A."""
        return (self.classes() != "A").any(axis=1)


def item_tests(first: ModelData, second: ModelData) -> ItemTests:
    """Compare two groups, matched on the studied item and the majority that are in class A."""
    answers, weights = np.vstack([first.y, second.y]), np.r_[first.weights, second.weights]
    if first.weights_are_sampling:
        weights = weights * weights.sum() / (weights @ weights)
    group, n_items = np.arange(len(answers)) >= len(first), answers.shape[1]
    answered, scores = ~np.isnan(answers.T), np.nan_to_num(answers.T).astype(np.int64, order="C")
    n_categories, anchor = max(scores.max(), 1) + 1, np.ones(n_items, bool)
    # People are matched on the number of items that they answered too.
    points = scores + ~answered * (n_items * n_categories)
    for _ in range(_MOST_ROUNDS):
        total, rows = points[anchor].sum(axis=0), []
        for item, is_in in enumerate(anchor):
            strata = total if is_in else total + points[item]
            cells = (2 * dense_ranks(strata) + group) * n_categories + scores[item]
            size = (cells.max() // (2 * n_categories) + 1) * 2 * n_categories
            counts = np.bincount(cells, weights * answered[item], size).astype(float)
            rows.append(_compare(counts.reshape(-1, 2, n_categories)))
        delta, z = np.stack(rows, axis=1)
        tests = ItemTests(delta=delta, z=z)
        worst = np.argsort(-np.abs(delta[:, 0]), kind="stable")[: (n_items - 1) // 2]
        purified = ~np.isin(np.arange(n_items), worst[tests.classes()[worst, 0] != "A"])
        if np.array_equal(purified, anchor):
            break
        anchor = purified
    return tests


def _compare(counts: Floats) -> Floats:
    """Return delta and z, from the counts by stratum, group and category."""
    counts = counts[counts.sum(axis=(1, 2)) > 1]
    sizes, both = counts.sum(axis=2), counts.sum(axis=1)
    n, categories = sizes.sum(axis=1, keepdims=True), np.arange(counts.shape[2])
    reaches = 1.0 * (categories[:, np.newaxis] >= categories[1:])
    above = counts @ reaches
    below = sizes[..., np.newaxis] - above
    odds = np.array([above[:, 0] * below[:, 1] / n, below[:, 0] * above[:, 1] / n]).sum(axis=1)
    values = reaches
    if len(categories) > 2:
        odds, values = np.c_[odds.sum(axis=1), odds], np.c_[categories, reaches]
    means = both @ values / n
    spreads = (both @ values**2 / n - means**2) * sizes.prod(axis=1, keepdims=True) / (n - 1)
    excess = (counts[:, 1] @ values - sizes[:, 1:] * means).sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.array([_DELTA_SCALE * np.log(odds[0] / odds[1]), excess / spreads.sum(0) ** 0.5])
