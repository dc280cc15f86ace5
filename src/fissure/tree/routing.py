"""Where each value goes at a split. Prediction, rules, SQL and PMML all start from `route`."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fissure.data.encoding import MISSING, UNSEEN, encode
from fissure.data.table import require_columns
from fissure.data.types import Variable
from fissure.errors import DataError
from fissure.runtime.arrays import Array, Bools, Floats, Ints
from fissure.runtime.kernel import kernel
from fissure.runtime.options import check_choice
from fissure.tree.records import Node, Split, TreeRecord, Unseen

_BLOCK_ROWS = 2**14  # routed at a time, so that their values stay in the cache


@dataclass(frozen=True, slots=True, kw_only=True)
class Route:
    """The next node for every possible value. The node's own id means that a row stops there."""

    variable: Variable
    cuts: tuple[float, ...]  # if numeric: interval i is (cuts[i-1], cuts[i]], open at both ends
    targets: tuple[int, ...]  # for each interval, or each of the variable's levels
    missing: int
    unseen: int  # for a label that is not among the variable's levels


def route(tree: TreeRecord, node: Node, unseen: Unseen | None = None) -> Route:
    """Spell out an inner node's split, with the values that it never met."""
    known = tree.known_routes if tree.node(node.id) is node else {}
    if (key := (node.id, unseen or tree.unseen)) not in known:
        known[key] = _route(tree, node, key[1])
    return known[key]


def _route(tree: TreeRecord, node: Node, unseen: Unseen) -> Route:
    split, children = node.split, node.children
    assert split is not None
    variable = tree.variable(split.variable)
    fallback = node.id
    if unseen == "largest":
        fallback = max(children, key=lambda child: tree.node(child).n)
    if split.groups is None:
        cuts, targets = _threshold_targets(variable, split, children)
        missing = fallback if split.missing_child is None else children[split.missing_child]
    else:
        child_of = {v: c for group, c in zip(split.groups, children, strict=True) for v in group}
        missing = child_of.get(None, fallback)
        cuts, targets = _group_targets(variable, child_of, fallback)
    return Route(variable=variable, cuts=cuts, targets=targets, missing=missing, unseen=fallback)


def _group_targets(
    variable: Variable, child_of: Mapping[Any, int], fallback: int
) -> tuple[tuple[float, ...], tuple[int, ...]]:
    """An ordered value follows the nearest one that the node saw, the lower on a tie."""
    if variable.kind == "numeric":
        bins, cutpoints = sorted(child_of.keys() - {None}), variable.cutpoints or ()
        steps = [(a, b) for a, b in itertools.pairwise(bins) if child_of[a] != child_of[b]]
        cuts = tuple(cutpoints[(a + b) // 2 - 1] for a, b in steps)
        return cuts, (*(child_of[a] for a, _ in steps), child_of[bins[-1]] if bins else fallback)
    targets = [child_of.get(level, fallback) for level in variable.levels]
    seen = np.flatnonzero([level in child_of for level in variable.levels])
    if variable.kind == "ordinal" and seen.size:
        nearest = seen[np.searchsorted((seen[:-1] + seen[1:]) / 2, np.arange(len(targets)))]
        targets = [targets[index] for index in nearest]
    return (), tuple(targets)


def _threshold_targets(
    variable: Variable, split: Split, children: tuple[int, ...]
) -> tuple[tuple[float, ...], tuple[int, ...]]:
    assert split.threshold is not None
    if variable.kind != "numeric":
        last_left = variable.levels.index(split.threshold)
        return (), tuple(children[code > last_left] for code in range(len(variable.levels)))
    cuts = tuple(float(cut) for cut in split.thresholds if cut != math.inf)
    return cuts, children[: len(cuts) + 1]


def split_variables(tree: TreeRecord) -> list[Variable]:
    """Return the variables that some node splits on."""
    used = {node.split.variable for node in tree.nodes if node.split}
    return [variable for variable in tree.variables if variable.name in used]


class FlatTree(NamedTuple):
    """A tree's routes as arrays, in which a node is its position among the tree's nodes.

    Node i tests the column `columns[i]`, or is a leaf if that is -1. Its cuts are those from
    `cut_starts[i]` up to `cut_starts[i + 1]`. Its targets begin at `target_starts[i]`: first for
    an unseen label, then for a missing value, then for each interval or level.
    """

    columns: Ints
    is_numeric: Bools
    cuts: Floats
    cut_starts: Ints
    targets: Ints
    target_starts: Ints


def flatten(tree: TreeRecord, unseen: Unseen | None = None) -> FlatTree:
    """Return the routes of a tree, with columns in the order of `split_variables`."""
    column_of = {variable.name: at for at, variable in enumerate(split_variables(tree))}
    position = {node.id: at for at, node in enumerate(tree.nodes)}
    columns, is_numeric, cuts, targets = [], [], list[float](), list[int]()
    cut_starts, target_starts = [0], []
    for node in tree.nodes:
        way = route(tree, node, unseen) if node.split else None
        columns.append(column_of[way.variable.name] if way else -1)
        is_numeric.append(bool(way and way.variable.kind == "numeric"))
        target_starts.append(len(targets))
        if way:
            cuts += way.cuts
            targets += map(position.__getitem__, (way.unseen, way.missing, *way.targets))
        cut_starts.append(len(cuts))
    return FlatTree(
        np.array(columns, np.int32),
        np.array(is_numeric),
        np.array(cuts, np.float64),
        *(np.array(values, np.int32) for values in (cut_starts, targets, target_starts)),
    )


def apply_encoded(
    tree: TreeRecord, values: Mapping[str, Array], n_rows: int, unseen: Unseen | None = None
) -> Ints:
    """Return the id of the node where each row stops, given its variables' encoded values."""
    if len(tree.nodes) == 1:
        return np.ones(n_rows, dtype=np.int64)
    flat, ids = flatten(tree, unseen), np.array([node.id for node in tree.nodes])
    columns = [values[variable.name] for variable in split_variables(tree)]
    stops = np.empty(n_rows, dtype=np.int64)
    for start in range(0, n_rows, _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        block = np.stack([column[rows] for column in columns], dtype=np.float64)
        _descend(flat, ids, block, stops[rows])
    return stops


def apply_tree(tree: TreeRecord, frame: pd.DataFrame, unseen: Unseen | None = None) -> Ints:
    """Return the id of the node where each row of a table stops."""
    check_choice("unseen", unseen, (None, "stop", "largest", "error"))
    variables = split_variables(tree)
    require_columns(frame.columns, (variable.name for variable in variables))
    values = {variable.name: encode(variable, frame[variable.name]) for variable in variables}
    stops = apply_encoded(tree, values, len(frame), unseen)
    if (unseen or tree.unseen) == "error":
        for row in np.flatnonzero(~np.isin(stops, [leaf.id for leaf in tree.leaves]))[:1]:
            split = tree.node(int(stops[row])).split
            assert split is not None
            raise DataError(
                f"Row {frame.index[row]} has {frame[split.variable].tolist()[row]!r} in column "
                f"{split.variable!r}, which node {stops[row]} never met in training. Recode it, or "
                "set unseen to 'stop' or 'largest'."
            )
    return stops


def rows_by_stop(stops: Ints) -> dict[int, Ints]:
    """Return, for each node where some rows stop, their positions in increasing order."""
    counts = np.bincount(stops)
    # NumPy sorts two-byte integers by radix, in one pass.
    order = np.argsort(stops.astype(np.min_scalar_type(len(counts))), kind="stable")
    ends = counts.cumsum()
    return {at: order[ends[at] - counts[at] : ends[at]] for at in np.flatnonzero(counts).tolist()}


def rows_by_node(tree: TreeRecord, stops: Ints) -> dict[int, Ints]:
    """Return the positions of the rows that pass through every node, in increasing order."""
    reaching = {node.id: np.arange(0) for node in tree.nodes} | rows_by_stop(stops)
    for node in reversed(tree.nodes):
        if node.children:
            below = np.concatenate([reaching[at] for at in (node.id, *node.children)])
            reaching[node.id] = np.sort(below, kind="stable")
    return reaching


@kernel
def _descend(tree: FlatTree, ids: Ints, values: Floats, stops: Ints) -> None:
    """Fill `stops` from `values`, which has a row for each of the tree's columns."""
    columns, is_numeric, cuts, cut_starts, targets, target_starts = tree
    nodes, active = np.zeros(stops.size, np.uint32), np.empty(stops.size, np.uint32)
    n_active = stops.size
    for row in range(n_active):
        active[row] = row
    # All rows take one step at a time, with few branches, so that no row waits for the last.
    while n_active:
        n_before, n_active = n_active, 0
        for row in active[:n_before]:
            node = nodes[row]
            value, passed = values[np.uint32(columns[node]), row], 0
            for cut in range(cut_starts[node], cut_starts[node + 1]):
                passed += value > cuts[np.uint32(cut)]
            code = (passed if is_numeric[node] else int(value)) if value == value else MISSING
            target = np.uint32(targets[np.uint32(target_starts[node] + code - UNSEEN)])
            nodes[row], active[n_active] = target, row
            n_active += (target != node) & (columns[target] >= 0)
    for row in range(stops.size):
        stops[row] = ids[nodes[row]]
