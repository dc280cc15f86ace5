"""Test a variable and find its best split, from a node's sums by bin.

Each test is a score test with two variances, and takes the smaller statistic. The sandwich of the
two sides holds under uneven spread (Wooldridge, 1990). The node's pooled variance holds where a
side happens to lack the rare large residuals, as with rare events, and its sandwich is too small.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fissure.data.types import Variable
from fissure.distributions.max_lm import log_max_lm_tail
from fissure.distributions.tails import log_chi2_tail
from fissure.mob import groupings
from fissure.mob.evidence.instability import log_sidak
from fissure.mob.options import ModelTreeOptions
from fissure.mob.rows import with_slack
from fissure.models.base import first_best
from fissure.runtime.arrays import Bools, Floats, Ints

_EMPTY = 1e-9  # of the node's information in some direction: a side with less has none


class Bins(NamedTuple):
    """Sums by bin, in coordinates where the node's information is the identity."""

    sizes: Floats
    scores: Floats  # (n_bins, k), which add up to zero
    information: Floats  # (n_bins, k, k)
    squares: Floats  # of the scores, which are scaled so that the node's has trace k

    @classmethod
    def of(cls, table: Floats, tested: Bools) -> "Bins":
        """Read the columns that `tabulate` writes."""
        p, (i, j) = len(tested), np.tril_indices(len(tested))
        place = np.empty((p, p), np.intp)
        place[i, j] = place[j, i] = 1 + p + np.arange(len(i))
        place = place[np.ix_(tested, tested)]
        information, squares = table[:, place], table[:, place + len(i)]
        total = information.sum(axis=0)
        scales = np.sqrt(total.diagonal()).clip(1e-150)
        values, vectors = np.linalg.eigh(total / np.outer(scales, scales))
        kept = values > 1e-13
        W = vectors[:, kept] / np.sqrt(values[kept]) / scales[:, np.newaxis]
        scores, information = table[:, 1 : 1 + p][:, tested] @ W, W.T @ information @ W
        squares = W.T @ squares @ W
        scale = max(np.trace(squares.sum(axis=0)) / kept.sum(), 1e-300)
        scores = (scores - information @ scores.sum(axis=0)) / math.sqrt(scale)
        return cls(table[:, 0], scores, information, squares / scale)

    def joined(self, members: Bools) -> "Bins":
        """Return the sums of some sets of bins, given as (n_sets, n_bins)."""
        return Bins(*(np.tensordot(members.astype(np.float64), sums, 1) for sums in self))

    def admit(self, left: Bools, least: float) -> Bools:
        """Return which sets of bins leave `least` cases on both sides."""
        sizes, total = left @ self.sizes, self.sizes.sum()
        return np.minimum(sizes, total - sizes) >= with_slack(least, total)

    def gains(self, left: Bools) -> Floats:
        """Return the fall in the deviance after one scoring step on each side, up to a factor."""
        _, scores, information, _ = self.joined(left)
        return _form(scores, _inverse(information - information @ information)[0])


def variable_test(
    variable: Variable, bins: Bins, options: ModelTreeOptions
) -> tuple[float, float] | None:
    """Return a variable's statistic and log p-value, unless it cannot divide the node."""
    least, size = options.min_child_size or 1, bins.sizes.sum()
    if variable.kind == "nominal" or (variable.kind == "ordinal" and options.ordinal_test != "max"):
        return _test_levels(bins, least)
    trimmed = max(least, options.trim if options.trim > 1 else options.trim * size)
    found = []
    for cuts in _nested_cuts(bins.sizes):
        for fewest in (trimmed, least):
            if (is_far := bins.admit(cuts, fewest)).any():
                found.append(_test_cuts(bins, cuts[is_far]))
                break
    if not found:
        return None
    statistic, log_p = min(found, key=lambda test: test[1])
    return statistic, log_sidak(log_p, len(found))


def best_split(
    variable: Variable, bins: Bins, options: ModelTreeOptions
) -> tuple[Bools, dict[str, Any]] | None:
    """Return the bins that go left, and the fields of the `Split` that say so."""
    least, present = options.min_child_size or 1, bins.sizes > 0
    if variable.kind == "nominal":
        codes = np.roll(np.arange(len(present)), -1)  # missing comes last
        codes = codes[present[codes]]
        sides = _best_grouping(Bins(*(sums[codes] for sums in bins)), options)
        if sides is None:
            return None
        labels = (None, *variable.levels)
        groups = tuple(tuple(labels[code] for code in codes[side]) for side in (sides, ~sides))
        return np.isin(np.arange(len(present)), codes[sides]), {"groups": groups}
    cuts = np.vstack(_nested_cuts(bins.sizes))
    cuts = cuts[bins.admit(cuts, least)]
    if not len(cuts):
        return None
    gains = bins.gains(cuts)
    left = cuts[first_best(-gains, gains.max()).index]
    ends = variable.levels or (*(variable.cutpoints or ()), math.inf)
    return left, {
        "threshold": ends[np.flatnonzero(left)[-1] - 1],
        "missing_child": int(not left[0]) if present[0] else None,
    }


def _nested_cuts(sizes: Floats) -> list[Bools]:
    """Return the left sides with any missing rows (bin 0) on the right, on the left, and alone."""
    codes = np.arange(len(sizes))
    below = codes <= np.flatnonzero((sizes > 0) & (codes > 0))[:-1, np.newaxis]
    return [below & (codes > 0), below, codes[np.newaxis] > 0] if sizes[0] else [below]


def _test_cuts(bins: Bins, cuts: Bools) -> tuple[float, float]:
    """Test the largest statistic over nested cuts."""
    _, scores, left, squares = bins.joined(cuts)
    right = np.eye(left.shape[1]) - left
    robust, _ = _inverse(right @ squares @ right + left @ (bins.squares.sum(0) - squares) @ left)
    pooled, ranks = _inverse(left @ right)
    statistic = float(np.minimum(_form(scores, robust), _form(scores, pooled)).max())
    # Neighbouring cuts are as far apart as the variance of the scores between them says. Where it
    # is in proportion to the rows, these gaps are exactly those of the shares' logits.
    k, between = max(int(ranks.max()), 1), np.diff(squares, axis=0)
    before, after = (np.einsum("cij,cij->c", V, between) for V in (robust[:-1], robust[1:]))
    gaps = 2 * np.arcsinh(np.sqrt(np.abs(before * after)) / (2 * k))
    logits = np.append(0.0, gaps.cumsum())
    return statistic, log_max_lm_tail(statistic, k, special.expit((logits - logits[-1]).clip(-700)))


def _test_levels(bins: Bins, least: float) -> tuple[float, float] | None:
    """Test that the levels share their coefficients. Those too small for a child count as one."""
    is_rare = bins.sizes < least
    pairs = zip(bins, bins.joined(is_rare[np.newaxis]), strict=True)
    _, scores, information, squares = (np.concatenate([a[~is_rare], b]) for a, b in pairs)
    pooled, ranks = _inverse(information)
    if (df := int(ranks.sum()) - scores.shape[1]) <= 0:
        return None
    robust = _inverse(squares)[0]
    shared = np.einsum("lij,lj->i", information @ robust, scores)[np.newaxis]
    precision = (information @ robust @ information).sum(axis=0, keepdims=True)
    sandwich = _form(scores, robust).sum() - _form(shared, _inverse(precision)[0])[0]
    statistic = max(float(min(sandwich, _form(scores, pooled).sum())), 0.0)
    return statistic, log_chi2_tail(statistic, float(df))


def _best_grouping(bins: Bins, options: ModelTreeOptions) -> Bools | None:
    levels = groupings.Levels(
        sizes=bins.sizes,
        least=options.min_child_size or 1,
        choose=lambda left: first_best(-(gains := bins.gains(left)), gains.max()),
    )
    if len(bins.sizes) <= options.max_enumerated_levels:
        return groupings.best_of_all(levels)
    starts = []
    for ranks in groupings.promising_orders(bins.sizes, bins.scores):
        cuts = ranks <= np.unique(np.linspace(0, len(ranks) - 2, 256).round())[:, np.newaxis]
        if len(cuts := cuts[levels.admit(cuts @ bins.sizes)]):
            starts.append(cuts[levels.choose(cuts).index])
    return groupings.best_from(levels, bins.scores, np.array(starts)) if starts else None


def _inverse(matrices: Floats) -> tuple[Floats, Ints]:
    """Return the pseudo-inverses and ranks of some symmetric matrices."""
    values, vectors = np.linalg.eigh(matrices)
    values = np.where(values > _EMPTY, values, np.inf)
    return (vectors / values[:, np.newaxis]) @ vectors.swapaxes(1, 2), (values < np.inf).sum(axis=1)


def _form(vectors: Floats, matrices: Floats) -> Floats:
    return np.einsum("ci,cij,cj->c", vectors, matrices, vectors)
