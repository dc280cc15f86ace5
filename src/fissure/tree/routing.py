"""Where each value goes at a split. Prediction, rules, SQL and PMML all start from `route`."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from fissure.data.encoding import encode
from fissure.data.table import require_columns
from fissure.data.types import Variable
from fissure.errors import DataError
from fissure.runtime.arrays import Array, Ints
from fissure.runtime.options import check_choice
from fissure.tree.records import Node, Split, TreeRecord, Unseen

Stops: TypeAlias = list[tuple[Node, Ints]]  # nodes, with the rows that stop in each


@dataclass(frozen=True, slots=True, kw_only=True)
class Route:
    """The next node for every possible value. The node's own id means that a row stops there."""

    variable: Variable
    cuts: tuple[float, ...]  # if numeric: interval i is (cuts[i-1], cuts[i]], open at both ends
    targets: tuple[int, ...]  # for each interval, or each of the variable's levels
    missing: int
    unseen: int  # for a label that is not among the variable's levels

    def follow(self, values: Array) -> Ints:
        """Return the next node of each encoded value."""
        table = np.array([*self.targets, self.unseen, self.missing], dtype=np.int32)
        if self.variable.kind != "numeric":
            return table.take(values)  # the codes UNSEEN and MISSING count from the end
        if len(self.cuts) == 1:
            intervals: Array = (values > self.cuts[0]).view(np.int8)
        else:
            intervals = np.searchsorted(self.cuts, values)
        intervals[np.isnan(values)] = -1
        return table.take(intervals)


def route(tree: TreeRecord, node: Node, unseen: Unseen | None = None) -> Route:
    """Spell out an inner node's split, with the values that it never met."""
    split, children = node.split, node.children
    assert split is not None
    variable = tree.variable(split.variable)
    fallback = node.id
    if (unseen or tree.unseen) == "largest":
        fallback = max(children, key=lambda child: tree.node(child).n)
    if split.groups is None:
        cuts, targets = _threshold_targets(variable, split, children)
        missing = fallback if split.missing_child is None else children[split.missing_child]
    else:
        child_of = {v: c for group, c in zip(split.groups, children, strict=True) for v in group}
        missing = child_of.get(None, fallback)
        cuts = variable.cutpoints or ()
        values = range(1, len(cuts) + 2) if variable.kind == "numeric" else variable.levels
        targets = tuple(child_of.get(value, fallback) for value in values)
        seen = np.flatnonzero([value in child_of for value in values])
        if variable.kind != "nominal" and seen.size:
            # An ordered value follows the nearest one that the node saw, the lower on a tie.
            nearest = seen[np.searchsorted((seen[:-1] + seen[1:]) / 2, np.arange(len(values)))]
            targets = tuple(targets[index] for index in nearest)
        if variable.kind == "numeric":
            changes = [i for i in range(len(cuts)) if targets[i] != targets[i + 1]]
            cuts = tuple(cuts[i] for i in changes)
            targets = (*(targets[i] for i in changes), targets[-1])
    return Route(variable=variable, cuts=cuts, targets=targets, missing=missing, unseen=fallback)


def _threshold_targets(
    variable: Variable, split: Split, children: tuple[int, ...]
) -> tuple[tuple[float, ...], tuple[int, ...]]:
    assert split.threshold is not None
    if variable.kind != "numeric":
        last_left = variable.levels.index(split.threshold)
        return (), tuple(children[code > last_left] for code in range(len(variable.levels)))
    if split.threshold == math.inf:
        return (), children[:1]
    return (float(split.threshold),), children


def split_variables(tree: TreeRecord) -> list[Variable]:
    """Return the variables that some node splits on."""
    used = {node.split.variable for node in tree.nodes if node.split}
    return [variable for variable in tree.variables if variable.name in used]


def apply_tree(tree: TreeRecord, frame: pd.DataFrame, unseen: Unseen | None = None) -> Ints:
    """Return the id of the node where each row stops."""
    return node_ids(stopping_rows(tree, frame, unseen), len(frame))


def node_ids(stops: Iterable[tuple[Node, Ints]], n_rows: int) -> Ints:
    """Return each row's node, from what `stopping_rows` yields."""
    ids = np.empty(n_rows, dtype=np.int64)
    for node, rows in stops:
        ids[rows] = node.id
    return ids


def stopping_rows(
    tree: TreeRecord, frame: pd.DataFrame, unseen: Unseen | None = None
) -> Iterator[tuple[Node, Ints]]:
    """Yield each node where some rows stop, with their positions in increasing order."""
    check_choice("unseen", unseen, (None, "stop", "largest", "error"))
    variables = split_variables(tree)
    require_columns(frame.columns, (variable.name for variable in variables))
    columns = {variable.name: encode(variable, frame[variable.name]) for variable in variables}
    waiting = [(tree.nodes[0], np.arange(len(frame)))] if len(frame) else []
    while waiting:
        node, rows = waiting.pop()
        if node.split is None:
            yield node, rows
            continue
        name = node.split.variable
        values = columns[name] if node.parent is None else columns[name].take(rows)
        targets = route(tree, node, unseen).follow(values)
        for target in (*node.children, node.id):
            chosen = rows.take(np.flatnonzero(targets == target))
            if chosen.size == 0:
                continue
            if target != node.id:
                waiting.append((tree.node(target), chosen))
            elif (unseen or tree.unseen) == "error":
                raise DataError(
                    f"Row {frame.index[chosen[0]]} has {frame[name].tolist()[chosen[0]]!r} in "
                    f"column {name!r}, which node {node.id} never met in training. Recode it, or "
                    "set unseen to 'stop' or 'largest'."
                )
            else:
                yield node, chosen
