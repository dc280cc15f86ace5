"""Grow one tree of a forest, with one fit in each node and no test.

A row has regressors z, a curvature h and slopes g, one for each response. A node's coefficients
solve Aθ = b with A = Σ h zz′ and b = Σ z g′. For least squares, h is the weight and g is h·y. For
any other model it is a Newton step from the linear predictor at which g and h were taken.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from fissure.forest.bins import MISSING
from fissure.runtime.arrays import Array, Bools, Floats, Ints
from fissure.runtime.kernel import INNER_OPTIONS, inner_kernel, kernel

_LEAST_SHARE = 0.05  # of its parent's rows that a child needs
_FEWEST_FILLING = 3  # a leaf with fewer rows takes its parent's, so that it gives no row away
_COLLINEAR = 1e-8
_MOST_DEPTH = 500
# What is known of a node that waits: its ranges in the choosing rows, in the filling rows and in
# those that would fill it as a leaf, and the place in the splits that will point to it.
_START, _STOP, _FIRST, _LAST, _FILL_FIRST, _FILL_LAST, _POINTER, _CODES = range(8)


class Rules(NamedTuple):
    """What limits a tree."""

    n_regressors: int
    min_child_size: int
    n_tried: int  # variables in a node
    is_balanced: bool  # a child needs that many rows on each side of the last regressor's mean


class Table(NamedTuple):
    """What trees are grown on. Its arrays have the rows last."""

    codes: Array  # (n_variables, n_rows)
    values: Floats  # z, h and g
    nominal: Bools  # by variable
    highest: Ints  # each variable's highest code, but for that of missing


class _Scratch(NamedTuple):
    """A tree's working arrays. They are made in Python, as allocations are slow to compile."""

    pending: Ints  # a stack of nodes, each ending with every variable's lowest and highest code
    variables: Ints  # those to try come first
    work: Floats  # a node's values
    scores: Floats  # as `_score` writes them, with a last row of 0 if their number is odd
    sums: Floats  # by code
    order: Ints  # of the codes
    goes_right: Array  # by code
    spare: Ints  # for rows


def grow_tree(
    table: Table, choosing: Ints, filling: Ints, rules: Rules, seed: int
) -> tuple[Ints, Array, Array]:
    """Return the splits, level sets and leaves that `Trees` describes. Node 0 is the root.

    The uint32 rows `choosing` choose the splits, and `filling` give the leaves' means. Both get
    reordered.
    """
    q, n = rules.n_regressors, len(choosing)
    n_scores, most = q * (len(table.values) - q - 1), n // rules.min_child_size + 1
    scratch = _Scratch(
        pending=np.empty((_MOST_DEPTH + 1, _CODES + 2 * len(table.codes)), np.int64),
        variables=np.arange(len(table.codes)),
        work=np.empty((len(table.values), n)),
        scores=np.zeros((1 + n_scores + n_scores % 2, n)),
        sums=np.empty((257, n_scores + 3)),
        order=np.empty(256, np.int64),
        goes_right=np.empty(256, np.uint8),
        spare=np.empty(max(n, len(filling)), np.uint32),
    )
    scratch.pending[0] = 0
    scratch.pending[0, :_CODES] = 0, n, 0, len(filling), 0, len(filling), -1
    scratch.pending[0, _CODES + 1 :: 2] = table.highest
    splits, sets = np.empty((most, 4), np.int32), np.zeros((most, 32), np.uint8)
    leaves = np.empty((most + 1, q * (q + 1) // 2 + n_scores), np.float32)
    n_splits, n_sets = _grow(table, choosing, filling, rules, seed, scratch, (splits, sets, leaves))
    return splits[:n_splits], sets[:n_sets], leaves[: n_splits + 1]


@kernel
def _grow(
    table: Table,
    choosing: Ints,
    filling: Ints,
    rules: Rules,
    seed: int,
    scratch: _Scratch,
    tree: tuple[Ints, Array, Array],
) -> tuple[int, int]:
    """Fill the `tree` depth first, and return its numbers of splits and of sets."""
    codes, values, nominal, _ = table
    pending, variables, work, scores, sums, order, goes_right, spare = scratch
    splits, sets, leaves = tree
    top = n_splits = n_sets = n_leaves = 0
    least = rules.min_child_size * (2 + 2 * rules.is_balanced)
    while top >= 0:
        node, best, rule = pending[top], -1, -1
        here, first, last = choosing[node[_START] : node[_STOP]], node[_FIRST], node[_LAST]
        if last - first >= _FEWEST_FILLING:
            node[_FILL_FIRST], node[_FILL_LAST] = first, last
        if here.size >= least and last - first > _FEWEST_FILLING and top < _MOST_DEPTH:
            _score(values, here, rules.n_regressors, work, scores)
            strongest = -math.inf
            for k in range(rules.n_tried):
                seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
                other = k + (seed * (variables.size - k) >> 31)
                v = variables[other]
                variables[other], variables[k] = variables[k], v
                low, high = node[_CODES + 2 * v], node[_CODES + 2 * v + 1]
                found = _instability(codes[v], here, scores, low, high, nominal[v], sums)
                if found > strongest:
                    strongest, best = found, v
            if best >= 0:
                _sum_by_code(codes[best], here, scores, sums)
                rule = _best_cut(sums, nominal[best], rules, order, goes_right)
        pointer = node[_POINTER]
        if pointer >= 0:
            splits[pointer >> 1, 2 + (pointer & 1)] = n_splits if rule >= 0 else ~n_leaves
        if rule < 0:
            rows = filling[node[_FILL_FIRST] : node[_FILL_LAST]]
            _fill(values, rows, rules.n_regressors, leaves[n_leaves])
            n_leaves, top = n_leaves + 1, top - 1
            continue
        left = pending[top + 1]  # and the node becomes its own right child
        for j in range(node.size):
            left[j] = node[j]
        if nominal[best]:
            for code in range(256):
                sets[n_sets, code >> 3] |= goes_right[code] << (code & 7)
            rule, n_sets = ~n_sets, n_sets + 1
        else:
            cut, at = (rule & 255) - (rule >> 8), _CODES + 2 * best
            if cut < node[at + 1]:  # or else only missing values go right
                left[at + 1], node[at] = cut, cut + 1
        splits[n_splits, 0], splits[n_splits, 1] = best, rule
        node[_START] = left[_STOP] = node[_START] + _divide(here, codes[best], goes_right, spare)
        middle = first + _divide(filling[first:last], codes[best], goes_right, spare)
        node[_FIRST] = left[_LAST] = middle
        left[_POINTER], node[_POINTER] = 2 * n_splits, 2 * n_splits + 1
        n_splits, top = n_splits + 1, top + 1
    return n_splits, n_sets


@numba.njit(_nrt=False, fastmath={"reassoc", "contract"}, **INNER_OPTIONS)
def _score(values: Floats, rows: Ints, q: int, work: Floats, scores: Floats) -> None:
    """Fit a node. Write in `scores` its rows' sides of the mean, and their scores with variance 1.

    Gram-Schmidt makes the regressors orthogonal under h, which whitens the scores. A regressor
    that is aliased in the node has scores of 0.
    """
    n, h, mean = rows.size, work[q], 0.0
    for j in range(values.shape[0]):
        for i in range(n):
            work[j, i] = values[j, rows[i]]
    for i in range(n):
        mean += work[q - 1, i]
    for i in range(n):
        scores[0, i] = work[q - 1, i] * n > mean
    for a in range(q):
        length = total = 0.0
        for i in range(n):
            total += h[i]
            length += h[i] * work[a, i] ** 2
        is_aliased = length <= _COLLINEAR * total * values[a, rows[0]] ** 2
        inverse = 0.0 if is_aliased else 1.0 / length
        for i in range(n * is_aliased):
            work[a, i] = 0.0
        for b in range(a + 1, values.shape[0]):
            # The later regressors have yet to be weighted by h, and the slopes are so already.
            product = 0.0
            for i in range(n * (b != q)):
                product += work[a, i] * work[b, i] * (h[i] if b < q else 1.0)
            for i in range(n * (b != q)):
                work[b, i] -= product * inverse * work[a, i] * (1.0 if b < q else h[i])
    for j in range(q * (values.shape[0] - q - 1)):
        a, b, squares = j % q, q + 1 + j // q, 0.0
        for i in range(n):
            scores[1 + j, i] = work[a, i] * work[b, i]
            squares += scores[1 + j, i] ** 2
        scale = math.sqrt(n / squares) if squares > 0.0 else 0.0
        for i in range(n):
            scores[1 + j, i] *= scale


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
    for j in range(1, scores.shape[0], 2):  # two scores at a time keep the hot loop short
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
    n_scores = scores.shape[0] - 1 - (scores[-1, 0] == 0.0)
    return (total / n - n_scores * mean) / math.sqrt(variance)


@inner_kernel
def _sum_by_code(codes: Array, rows: Ints, scores: Floats, sums: Floats) -> None:
    """Write each code's rows, rows above the mean, and sums of scores."""
    for code in range(256):
        sums[code, 0] = 0.0
    for i in range(rows.size):
        code = codes[rows[i]]
        if sums[code, 0] == 0.0:
            for j in range(1, sums.shape[1]):
                sums[code, j] = 0.0
        sums[code, 0] += 1.0
        for j in range(sums.shape[1] - 2):
            sums[code, 1 + j] += scores[j, i]


@inner_kernel
def _best_cut(sums: Floats, nominal: bool, rules: Rules, order: Ints, goes_right: Array) -> int:
    """Mark the codes right of the cut with the largest |S|²/(n_left·n_right), and return its rule.

    That is -1 if no cut is admissible. Missing is tried on both sides. Levels are put in the order
    of the score that differs most between them. Codes that the node lacks join the larger child.
    """
    n_codes, n, n_above = 0, 0.0, 0.0
    left, n_scores = sums[256], sums.shape[1] - 3  # the last row and column are spare
    for code in range(256):
        if sums[code, 0] > 0.0:
            order[n_codes], n_codes = code, n_codes + 1
            n, n_above = n + sums[code, 0], n_above + sums[code, 1]
    if nominal:
        _sort_levels(sums, order, n_codes)
    has_missing = not nominal and sums[MISSING, 0] > 0.0
    least = rules.min_child_size if rules.min_child_size > _LEAST_SHARE * n else _LEAST_SHARE * n
    fewest = rules.min_child_size * rules.is_balanced  # on each side of the mean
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
            if not (
                least <= size <= n - least
                and fewest <= above <= n_above - fewest
                and fewest <= size - above <= n - n_above - fewest
            ):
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
def _sort_levels(sums: Floats, levels: Ints, n_levels: int) -> None:
    chosen, largest = 2, -1.0
    for j in range(2, sums.shape[1] - 1):
        between = 0.0
        for k in range(n_levels):
            between += sums[levels[k], j] ** 2 / sums[levels[k], 0]
        if between > largest:
            chosen, largest = j, between
    for k in range(n_levels):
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
