"""Grow one tree of a forest, with one fit in each node and no test.

A row has regressors z, a curvature h and slopes g, one for each response. A node's coefficients
solve Aθ = b with A = Σ h zz′ and b = Σ z g′. For least squares, h is the weight and g is h·y. For
any other model it is a Newton step from the linear predictor at which g and h were taken.
"""

import math
from typing import NamedTuple

import numpy as np

from fissure.forest.bins import MISSING
from fissure.runtime.arrays import Array, Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel, reduction_kernel

_LEAST_SHARE = 0.05  # of its parent's rows that a child needs
_FEWEST_FILLING = 3  # a leaf with fewer rows takes its parent's, so that it gives no row away
_COLLINEAR = 1e-8


class Rules(NamedTuple):
    """What limits a tree."""

    n_regressors: int
    min_child_size: int
    n_tried: int  # variables in a node
    is_balanced: bool  # a child needs that many rows on each side of the last regressor's mean


@kernel
def grow_tree(
    codes: Array,
    values: Floats,
    nominal: Bools,
    choosing: Ints,
    filling: Ints,
    rules: Rules,
    seed: int,
) -> tuple[Ints, Array, Array]:
    """Return the splits, level sets and leaves that `Trees` describes. Node 0 is the root.

    `codes` is (n_variables, n_rows), and `values` is z, h and g, also with rows last. The rows
    `choosing` choose the splits, and `filling` give the leaves' means. Both get reordered.
    """
    n_variables, q, n = codes.shape[0], rules.n_regressors, choosing.size
    n_scores, most = q * (values.shape[0] - q - 1), n // rules.min_child_size + 1
    splits, sets = np.empty((most, 4), np.int32), np.zeros((most, 32), np.uint8)
    leaves = np.zeros((most + 1, q * (q + 1) // 2 + n_scores), np.float32)
    own, work = np.empty((n_variables, n), np.uint8), np.empty((values.shape[0], n))
    # A pending node has its range of each kind of row, its parent's filling rows, the place in
    # `splits` that points to it, and the range of codes that each variable can still have.
    pending, ranges = np.zeros((512, 7), np.int64), np.zeros((512, n_variables, 2), np.uint8)
    for variable in range(n_variables):
        for i in range(n):
            code = own[variable, i] = codes[variable, choosing[i]]
            ranges[0, variable, 1] = max(ranges[0, variable, 1], code * (code != MISSING))
    own_values = np.empty_like(work)
    for j in range(values.shape[0]):
        for i in range(n):
            own_values[j, i] = values[j, choosing[i]]
    rows, spare = np.arange(n).astype(np.uint32), np.empty(max(n, filling.size), np.uint32)
    scores, sides = np.zeros((n_scores + n_scores % 2, n)), np.zeros(n)
    sums, order = np.empty((256, n_scores + 3)), np.empty(256, np.int64)
    goes_right, variables = np.zeros(256, np.uint8), np.arange(n_variables)
    coarse, left = np.empty((256, 4)), np.empty(n_scores + 3)
    pending[0, 1], pending[0, 3], pending[0, 5], pending[0, 6] = n, filling.size, filling.size, -1
    top = n_splits = n_sets = n_leaves = 0
    least = rules.min_child_size * (2 + 2 * rules.is_balanced)
    while top >= 0:
        node = pending[top]
        start, stop, first, last, pointer = node[0], node[1], node[2], node[3], node[6]
        if last - first >= _FEWEST_FILLING:
            node[4], node[5] = first, last
        here, best, rule = rows[start:stop], -1, -1
        if stop - start >= least and last - first > _FEWEST_FILLING and top < 500:
            _score(own_values, here, q, work, scores, sides)
            strongest = -math.inf
            for k in range(rules.n_tried):
                seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
                other = k + (seed * (n_variables - k) >> 31)
                variables[k], variables[other] = variables[other], variables[k]
                v = variables[k]
                low, high = int(ranges[top, v, 0]), int(ranges[top, v, 1])
                found = _instability(own[v], here, scores, low, high, nominal[v], coarse)
                if found > strongest:
                    strongest, best = found, v
            if best >= 0:
                _sum_by_code(own[best], here, scores[:n_scores], sides, sums)
                rule = _best_cut(sums, nominal[best], rules, order, left, goes_right)
        index = n_splits if rule >= 0 else ~n_leaves
        if pointer >= 0:
            splits[pointer >> 1, 2 + (pointer & 1)] = index
        if rule < 0:
            _fill(values, filling[node[4] : node[5]], q, leaves[n_leaves])
            n_leaves, top = n_leaves + 1, top - 1
            continue
        for j in range(7):
            pending[top + 1, j] = node[j]
        for v in range(n_variables):
            ranges[top + 1, v, 0], ranges[top + 1, v, 1] = ranges[top, v, 0], ranges[top, v, 1]
        if nominal[best]:
            for code in range(256):
                sets[n_sets, code >> 3] |= goes_right[code] << (code & 7)
            rule, n_sets = ~n_sets, n_sets + 1
        else:
            cut = (rule & 255) - (rule >> 8)
            ranges[top + 1, best, 1] = min(cut, ranges[top, best, 1])
            ranges[top, best, 0] = min(cut + 1, ranges[top, best, 1])
        splits[n_splits, 0], splits[n_splits, 1] = best, rule
        node[0] = pending[top + 1, 1] = start + _divide(here, own[best], goes_right, spare)
        middle = first + _divide(filling[first:last], codes[best], goes_right, spare)
        node[2] = pending[top + 1, 3] = middle
        node[6], pending[top + 1, 6] = 2 * n_splits + 1, 2 * n_splits
        n_splits, top = n_splits + 1, top + 1
    return splits[:n_splits].copy(), sets[:n_sets].copy(), leaves[:n_leaves].copy()


@reduction_kernel
def _score(values: Floats, rows: Ints, q: int, work: Floats, scores: Floats, sides: Floats) -> None:
    """Fit a node, and write its rows' scores with variance 1, and their sides of the mean.

    Gram-Schmidt makes the regressors orthogonal under h, which whitens the scores. A regressor
    that is aliased in the node has scores of 0.
    """
    n = rows.size
    for j in range(values.shape[0]):
        for i in range(n):
            work[j, i] = values[j, rows[i]]
    mean = 0.0
    for i in range(n):
        mean += work[q - 1, i]
    for i in range(n):
        sides[i] = work[q - 1, i] * n > mean
    for a in range(q):
        length = before = 0.0
        for i in range(n):
            before += work[q, i] * values[a, rows[0]] ** 2
            length += work[q, i] * work[a, i] ** 2
        scale = 1.0 / math.sqrt(length) if length > _COLLINEAR * before else 0.0
        for i in range(n):
            work[a, i] *= scale
        for b in range(a + 1, values.shape[0]):
            product = 0.0
            if b < q:
                for i in range(n):
                    product += work[q, i] * work[a, i] * work[b, i]
                for i in range(n):
                    work[b, i] -= product * work[a, i]
            elif b > q:
                for i in range(n):
                    product += work[a, i] * work[b, i]
                for i in range(n):
                    work[b, i] -= product * work[a, i] * work[q, i]
    for j in range(q * (values.shape[0] - q - 1)):
        a, b, squares = j % q, q + 1 + j // q, 0.0
        for i in range(n):
            scores[j, i] = work[a, i] * work[b, i]
            squares += scores[j, i] ** 2
        scale = math.sqrt(n / squares) if squares > 0.0 else 0.0
        for i in range(n):
            scores[j, i] *= scale


@inner_kernel
def _instability(
    codes: Array, rows: Ints, scores: Floats, low: int, high: int, nominal: bool, sums: Floats
) -> float:
    """Return a variable's statistic, less its mean and over its standard deviation if none matters.

    With S the sum of the scores up to a share t of the rows, it is Cramér and von Mises's
    Σ w |S|²/n over at most 32 bins, where w is the share in the two bins beside a cut and missing
    comes last. S is a Brownian bridge, which gives the moments. Levels have Pearson's statistic.
    """
    n, shift = rows.size, 0
    while not nominal and (high - low) >> shift >= (32 if n > 256 else 16):
        shift += 1
    n_bins = ((high - low) >> shift) + 2
    total = mean = variance = 0.0
    for j in range(0, scores.shape[0], 2):  # two scores at a time keep the hot loop short
        for b in range(n_bins):
            sums[b, 0] = sums[b, 1] = sums[b, 2] = 0.0
        for i in range(n):
            code = codes[rows[i]]
            at = np.uint64(n_bins - 1 if code == MISSING else (code - low) >> shift)
            sums[at, 0] += 1.0
            sums[at, 1] += scores[j, i]
            sums[at, 2] += scores[j + 1, i]
        share = previous = first = second = earlier = mean = variance = 0.0
        for b in range(n_bins):
            size = sums[b, 0] * (1.0 / n)
            if nominal and size > 0.0:
                total += (sums[b, 1] ** 2 + sums[b, 2] ** 2) / size
                mean = variance = mean + (share > 0.0)
            elif size > 0.0:
                weight = previous + size
                total += weight * (first**2 + second**2)
                mean += weight * share * (1.0 - share)
                variance += weight * (1.0 - share) ** 2 * (weight * share**2 + 2.0 * earlier)
                earlier += weight * share**2
                first, second, previous = first + sums[b, 1], second + sums[b, 2], size
            share += size
    if variance <= 0.0 or total <= 0.0:
        return -math.inf
    n_scores = scores.shape[0] - (scores[-1, 0] == 0.0)
    return (total / n - n_scores * mean) / math.sqrt(variance)


@inner_kernel
def _sum_by_code(codes: Array, rows: Ints, scores: Floats, sides: Floats, sums: Floats) -> None:
    """Write each code's rows, rows above the mean, and sums of scores."""
    for code in range(256):
        sums[code, 0] = 0.0
    for i in range(rows.size):
        code = codes[rows[i]]
        if sums[code, 0] == 0.0:
            for j in range(1, sums.shape[1]):
                sums[code, j] = 0.0
        sums[code, 0] += 1.0
        sums[code, 1] += sides[i]
        for j in range(scores.shape[0]):
            sums[code, 2 + j] += scores[j, i]


@inner_kernel
def _best_cut(
    sums: Floats, nominal: bool, rules: Rules, order: Ints, left: Floats, goes_right: Array
) -> int:
    """Mark the codes right of the cut with the largest |S|²/(n_left·n_right), and return its rule.

    That is -1 if no cut is admissible. Missing is tried on both sides. Levels are put in the order
    of the score that differs most between them. Codes that the node lacks join the larger child.
    """
    n_codes, n, n_above, n_scores = 0, 0.0, 0.0, sums.shape[1] - 3
    for code in range(256):
        if sums[code, 0] > 0.0:
            order[n_codes], n_codes = code, n_codes + 1
            n, n_above = n + sums[code, 0], n_above + sums[code, 1]
    if nominal:
        _sort_levels(sums, order[:n_codes])
    has_missing = not nominal and sums[MISSING, 0] > 0.0
    least = max(rules.min_child_size, _LEAST_SHARE * n)
    best, best_gain, best_size, missing_left = -1, 0.0, 0.0, 0
    for side in range(1 + has_missing):
        for j in range(2 + n_scores):
            left[j] = sums[MISSING, j] if side else 0.0
        for k in range(n_codes - 1 - side):
            gain = 0.0
            for j in range(2 + n_scores):
                left[j] += sums[order[k], j]
                gain += left[j] ** 2 * (j >= 2)
            size, above = left[0], left[1]
            fewest = min(above, size - above, n_above - above, n - size - n_above + above)
            if min(size, n - size) < least or (rules.is_balanced and fewest < rules.min_child_size):
                continue
            if gain > best_gain * size * (n - size):
                best, best_gain, best_size, missing_left = k, gain / (size * (n - size)), size, side
    if best < 0:
        return -1
    left_is_larger = 2 * best_size >= n
    if nominal:
        for code in range(256):
            goes_right[code] = not left_is_larger
        for k in range(n_codes):
            goes_right[order[k]] = k > best
        return 0
    cut = MISSING - 1 if order[best + 1] == MISSING else (order[best] + order[best + 1] - 1) // 2
    missing_left = missing_left if has_missing else int(left_is_larger)
    for code in range(256):
        goes_right[code] = code > cut
    goes_right[MISSING] = 1 - missing_left
    return (missing_left << 8) + cut + missing_left


@inner_kernel
def _sort_levels(sums: Floats, levels: Ints) -> None:
    chosen, largest = 2, -1.0
    for j in range(2, sums.shape[1] - 1):
        between = 0.0
        for level in levels:
            between += sums[level, j] ** 2 / sums[level, 0]
        if between > largest:
            chosen, largest = j, between
    for k in range(levels.size):
        level, at = levels[k], k
        sums[level, -1] = sums[level, chosen] / sums[level, 0]
        while at > 0 and sums[levels[at - 1], -1] > sums[level, -1]:
            levels[at], at = levels[at - 1], at - 1
        levels[at] = level


@inner_kernel
def _divide(rows: Ints, codes: Array, goes_right: Array, spare: Ints) -> int:
    """Put the left child's rows first, keeping their order, and count them."""
    n_left = n_right = 0
    for i in range(rows.size):
        row = rows[i]
        rows[n_left] = spare[n_right] = row
        right = int(goes_right[codes[row]])
        n_left, n_right = n_left + 1 - right, n_right + right
    for i in range(n_right):
        rows[n_left + i] = spare[i]
    return n_left


@inner_kernel
def _fill(values: Floats, rows: Ints, q: int, leaf: Array) -> None:
    """Write the means of h zz′, as a lower triangle by rows, and of z g′, by rows."""
    at, m = 0, values.shape[0] - q - 1
    for a in range(q):
        for b in range(a + 1):
            total = 0.0
            for row in rows:
                total += values[q, row] * values[a, row] * values[b, row]
            leaf[at], at = total / rows.size, at + 1
    for j in range(q * m):
        total = 0.0
        for row in rows:
            total += values[j // m, row] * values[q + 1 + j % m, row]
        leaf[at + j] = total / rows.size
