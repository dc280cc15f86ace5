"""The tests and cuts of `find_breaks`, along a numeric variable of one node."""

import itertools
import math
from dataclasses import replace

import numpy as np

from fissure.errors import FitError
from fissure.inference.blocks import edges_of
from fissure.inference.dating import Series
from fissure.inference.fluctuation import SHARES
from fissure.mob.evidence.node import PendingNode, TreeSetup
from fissure.mob.rows import Sorted
from fissure.mob.splitting import Partition, threshold_between


def series_along(setup: TreeSetup, node: PendingNode, index: int) -> Series | None:
    """Return the node's rows in a variable's order, if it is a number that none of them lacks."""
    variable, rows, test = node.variables[index], node.rows, str(setup.options.numeric_test)
    if not isinstance(variable, Sorted) or variable.n_observed < len(rows):
        return None
    times, is_own = setup.times(index, rows)
    return Series(
        model=setup.model,
        data=rows.data.take(variable.order),
        fit=node.fit,
        edges=edges_of(variable.ranks[: len(rows)]),
        clusters=None if rows.clusters is None else rows.clusters[variable.order],
        is_serial=is_own and times is not None,
        least=setup.options.min_child_size or 1,
        tests=tuple(SHARES) if test == "all" else (test,),
        seed=(setup.seed, len(node.path), *node.path, index),
    )


def with_more_cuts(
    setup: TreeSetup, node: PendingNode, index: int, partition: Partition, log_level: float
) -> Partition | None:
    """Return a split of more than two children, if a child of `partition` fails its own tests."""
    if (series := series_along(setup, node, index)) is None:
        return None
    first, most = {len(partition.children[0]): -math.inf}, setup.options.max_children - 1
    try:
        cuts = list(series.cuts(log_level, most, first))
    except FitError:
        return None
    if len(cuts) < 2:
        return None
    variable, column = node.variables[index], setup.columns[index]
    assert isinstance(variable, Sorted)
    values = column.values[node.rows.positions[variable.order]]
    arounds = [values[cut - 1 : cut + 1].tolist() for cut in cuts]
    ends = [threshold_between(column.variable, pair, setup.options.threshold) for pair in arounds]
    spans = itertools.pairwise([0, *cuts, len(values)])
    return replace(
        partition,
        children=tuple(np.sort(variable.order[a:b]).astype(np.intp) for a, b in spans),
        threshold=ends[0],
        later_thresholds=tuple(map(float, ends[1:])),
    )
