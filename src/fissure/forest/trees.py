"""Grow a forest in little bags, and solve its local equations (Athey, Tibshirani and Wager, 2019).

Trees come in bags of two, which share one half of the sample. That gives the variance.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from fissure.forest.bins import MISSING, Bins
from fissure.forest.growing import Rules, Table, grow_tree
from fissure.runtime.arrays import Array, Bools, Floats, Ints
from fissure.runtime.kernel import kernel
from fissure.runtime.threads import thread_map

_MOST_GROUPS = 1024
_MOST_ROWS = 100_000  # in one tree
_MOST_LEAVES = 500  # in one tree, roughly; beyond that a larger table gets larger leaves
_BAGS_IN_JOB = 25
_BLOCK = 2048  # rows that go down the trees together


class Groups(NamedTuple):
    """The rows in random groups, which are what is sampled. A cluster lies within one group."""

    of_row: Ints
    order: Ints  # the rows, by group
    starts: Ints  # each group's place in that order, and then the number of rows

    @classmethod
    def of(cls, units: Ints, random: np.random.Generator) -> "Groups":
        """Deal out independent units, which are numbered from 0 without gaps."""
        of_row = (random.permutation(int(units.max()) + 1) % _MOST_GROUPS)[units]
        starts = np.append(0, np.bincount(of_row).cumsum())
        return cls(of_row, np.argsort(of_row.astype(np.uint16), kind="stable"), starts)

    @property
    def size(self) -> int:
        """The number of groups."""
        return len(self.starts) - 1


class Setting(NamedTuple):
    """The variables and the sampling, which a call's surfaces share."""

    bins: Sequence[Bins]
    codes: Array
    groups: Groups
    random: np.random.Generator
    n_threads: int
    advance: Callable[[float], None] | None = None  # counts the trees grown
    min_child_size: int = 5
    max_features: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Trees:
    """Many trees in flat arrays. A reference to a node is a split's index, or ~index of a leaf.

    A split is its variable, rule, left child and right child. A rule of at least 0 is 256·s + c,
    and a code goes right if (code + s) mod 256 > c. Any other is ~index of a set of codes.
    """

    roots: Ints
    splits: Ints  # (n_splits, 4)
    sets: Array  # (n_sets, 32), a bit for each code that goes right
    leaves: Array  # (n_leaves, n_means): A's lower triangle and then b, as `growing` defines them
    n_regressors: int
    in_bag: Bools | None = None  # (n_bags, n_groups); a model file has none

    def solve(
        self, codes: Array, groups: Ints | None = None, *, variances: bool = False
    ) -> tuple[Floats, Floats]:
        """Return each row's coefficients as (n_rows, n_regressors, n_responses), and variances.

        Given the rows' `groups`, they are out of bag. The variances are 0 unless asked for.
        """

        def block(start: int) -> tuple[Floats, Floats]:
            rows = slice(start, start + _BLOCK)
            own = np.ascontiguousarray(codes[:, rows])
            is_used = np.ones((len(self.roots), own.shape[1]), bool)
            if groups is not None and self.in_bag is not None:
                is_used = ~self.in_bag.take(groups[rows], axis=1).repeat(2, axis=0)
            reached = np.zeros(is_used.shape, np.int32)
            moving = np.empty(own.shape[1] + 1, np.uint32)
            _route(own, self.roots, self.splits, self.sets, is_used, moving, reached)
            return self._solve(reached, variances)

        parts = thread_map(block, range(0, max(codes.shape[1], 1), _BLOCK))
        return np.concatenate([a for a, _ in parts]), np.concatenate([b for _, b in parts])

    def _solve(self, reached: Ints, variances: bool) -> tuple[Floats, Floats]:
        q, sums = self.n_regressors, np.zeros((reached.shape[1], 1 + self.leaves.shape[1]))
        _sum_leaves(reached, self.leaves, sums)
        n_bags, means = sums[:, 0] / 2, sums[:, 1:] / sums[:, :1]
        i, j = np.tril_indices(q)
        A = np.empty((len(means), q, q))
        A[:, i, j] = A[:, j, i] = means[:, : len(i)]
        ridge = 1e-6 * np.einsum("nii->ni", A) + 1e-100  # above the leaves' single precision
        inverse = np.linalg.inv(A + ridge[:, np.newaxis] * np.eye(q))
        theta = inverse @ means[:, len(i) :].reshape(len(means), q, (means.shape[1] - len(i)) // q)
        found = np.zeros_like(theta)
        for a in range(1, q) if variances else ():
            # A tree's ψ = A⁻¹(b_leaf − A_leaf·θ) is linear in its leaf's means.
            c, t = inverse[:, a], theta[:, :, 0]
            contrasts = np.hstack([-c[:, i] * t[:, j] - c[:, j] * t[:, i] * (i != j), c])
            squares = np.zeros((len(means), 2))
            _sum_bags(reached, self.leaves, np.ascontiguousarray(contrasts), squares)
            between, within = squares.T / n_bags
            found[:, a, 0] = _debiased(between, within, n_bags)
        return theta, found


def grow_trees(
    values: Floats,
    n_regressors: int,
    setting: Setting,
    n_trees: int,
    *,
    scale: int = 1,
    honest: bool = False,
    is_balanced: bool = False,
) -> Trees:
    """Grow trees on the rows of z, h and g. `scale` multiplies the size of their leaves.

    They grow through joblib: in threads, unless `joblib.parallel_config` names a backend.
    """
    from joblib import Parallel, delayed

    codes, groups, random = setting.codes, setting.groups, setting.random
    (n_variables, n_rows), n_bags = codes.shape, max((n_trees + 1) // 2, 2)
    ranks = random.permuted(np.tile(np.arange(groups.size, dtype=np.int16), (n_bags, 1)), axis=1)
    in_bag = ranks < groups.size // 2
    in_bag[1] = ~in_bag[0]  # so that every row is out of some bag
    share = min(1.0, 2 * _MOST_ROWS / n_rows)
    least = n_rows * share / (4 if honest else 2) / _MOST_LEAVES / (1 + is_balanced)
    n_coefficients = n_regressors * (len(values) - n_regressors - 1)
    rules = Rules(
        n_regressors=n_regressors,
        min_child_size=scale * max(setting.min_child_size, 2 * n_coefficients, round(least)),
        n_tried=min(n_variables, setting.max_features or math.isqrt(n_variables) + 20),
        is_balanced=is_balanced,
    )
    table = Table(
        codes=codes.take(groups.order, axis=1),
        values=values.take(groups.order, axis=1),
        nominal=np.array([each.variable.kind == "nominal" for each in setting.bins]),
        highest=(codes * (codes != MISSING)).max(axis=1),
    )
    jobs = [
        delayed(_grow_bags)(table, groups.starts, bags, rules, share, honest, seed)
        for bags in np.split(in_bag, range(_BAGS_IN_JOB, n_bags, _BAGS_IN_JOB))
        for seed in random.integers(2**63, size=1)
    ]
    parts = []
    for part in Parallel(n_jobs=setting.n_threads, prefer="threads", return_as="generator")(jobs):
        parts.append(part)
        if setting.advance is not None:
            setting.advance(len(part[0]))
    roots, splits, sets, leaves = _joined(parts)
    return Trees(
        roots=roots,
        splits=splits,
        sets=sets,
        leaves=leaves,
        n_regressors=n_regressors,
        in_bag=in_bag,
    )


def _grow_bags(
    table: Table, starts: Ints, bags: Bools, rules: Rules, share: float, honest: bool, seed: int
) -> tuple[Array, ...]:
    random, trees = np.random.default_rng(seed), []
    for bag in bags.repeat(2, axis=0):
        drawn = random.permutation(np.flatnonzero(bag))
        drawn = drawn[: max(round(share * len(drawn)), 2)]
        halves = (drawn[::2], drawn[1::2]) if honest else (drawn, drawn)
        choosing, filling = (_rows_of(np.sort(half), starts) for half in halves)
        tree = grow_tree(table, choosing, filling, rules, int(random.integers(2**31)))
        trees.append((np.array([0 if len(tree[0]) else -1], np.int32), *tree))
    return _joined(trees)


def _joined(parts: Sequence[tuple[Array, ...]]) -> tuple[Array, ...]:
    """Join roots, splits, sets and leaves, and renumber the references among them."""
    roots, splits, sets, leaves = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    before = np.zeros(4, np.int32)
    for part in parts:
        after = before + np.array([len(array) for array in part], np.int32)
        own = splits[before[1] : after[1]]
        for nodes in (roots[before[0] : after[0]], own[:, 2:]):
            nodes += np.where(nodes >= 0, before[1], -before[3])
        own[:, 1] -= (own[:, 1] < 0) * before[2]
        before = after
    return roots, splits, sets, leaves


def _debiased(between: Floats, within: Floats, n_bags: Floats) -> Floats:
    """Return the mean of H = between − within under a flat prior on H > 0, so it is positive."""
    H, error = between - within, np.maximum(between, within) * np.sqrt(2 / n_bags) + 1e-300
    ratio = np.sqrt(2 / np.pi) / special.erfcx(-H / error / np.sqrt(2))  # φ/Φ
    return H + error * ratio + within / n_bags


def _rows_of(groups: Ints, starts: Ints) -> Ints:
    sizes = starts[groups + 1] - starts[groups]
    ends = sizes.cumsum()
    return (np.arange(ends[-1]) + (starts[groups + 1] - ends).repeat(sizes)).astype(np.uint32)


@kernel
def _route(
    codes: Array,
    roots: Ints,
    splits: Ints,
    sets: Array,
    is_used: Bools,
    moving: Ints,
    reached: Ints,
) -> None:
    """Write ~index of each row's leaf in `reached`, (n_trees, n_rows), and 0 if it is not used.

    All rows go down one level at a time, so that no step waits for the one before it.
    """
    for tree in range(roots.size):
        nodes, n_moving = reached[tree], 0
        for row in range(nodes.size):
            nodes[row], moving[n_moving] = roots[tree] * is_used[tree, row], row
            n_moving += is_used[tree, row] & (roots[tree] >= 0)
        while n_moving:
            n_before, n_moving = n_moving, 0
            for i in range(n_before):
                row = moving[i]
                node = np.uint64(nodes[row])
                code, rule = codes[np.uint64(splits[node, 0]), row], splits[node, 1]
                if rule >= 0:
                    right = int((code + (rule >> 8)) & 255 > rule & 255)
                else:
                    right = sets[~rule, code >> 3] >> (code & 7) & 1
                child = splits[node, np.uint64(2 + right)]
                nodes[row], moving[n_moving] = child, row
                n_moving += child >= 0


@kernel
def _sum_leaves(reached: Ints, leaves: Array, sums: Floats) -> None:
    """Add to each row's `sums` its number of trees, and then its leaves' means."""
    for tree in range(reached.shape[0]):
        for row in range(reached.shape[1]):
            if reached[tree, row]:
                leaf = np.uint64(~reached[tree, row])
                sums[row, 0] += 1.0
                for j in range(leaves.shape[1]):
                    sums[row, 1 + j] += leaves[leaf, j]


@kernel
def _sum_bags(reached: Ints, leaves: Array, contrasts: Floats, squares: Floats) -> None:
    """Add to `squares` those of the bags' means of ψ, and their part from within the bags."""
    for tree in range(0, reached.shape[0], 2):
        for row in range(reached.shape[1]):
            if reached[tree, row]:
                one, other = np.uint64(~reached[tree, row]), np.uint64(~reached[tree + 1, row])
                first = second = 0.0
                for j in range(leaves.shape[1]):
                    first += contrasts[row, j] * leaves[one, j]
                    second += contrasts[row, j] * leaves[other, j]
                squares[row, 0] += (first + second) ** 2 / 4
                squares[row, 1] += (first - second) ** 2 / 4
