"""An interval for each numeric threshold of a tree (Hansen, 2000)."""

import numpy as np
import pandas as pd

from fissure.data.encoding import Column, encode
from fissure.errors import OptionError
from fissure.inference.blocks import edges_of
from fissure.inference.dependence import times_of
from fissure.inference.segmentation import cut_interval
from fissure.mob.refit import positions_by_node, rows_of
from fissure.runtime.blas import one_blas_thread
from fissure.tree.records import ModelTreeRecord


@one_blas_thread()
def threshold_table(tree: ModelTreeRecord, frame: pd.DataFrame, level: float) -> pd.DataFrame:
    """Return each threshold, with the least and the greatest value at which the change may lie.

    The thresholds beside it and the splits above it are taken as given.
    """
    if tree.options.get("test_coefficients") or "treatment" in tree.options:
        raise OptionError(
            "These intervals are for a change in the whole model, and this tree tests only some "
            "coefficients. Use stability() to see how its thresholds vary."
        )
    found = []
    rows, reaching = rows_of(tree, frame), positions_by_node(tree, frame)
    for node in tree.nodes:
        if node.split is None or (variable := tree.variable(node.split.variable)).kind != "numeric":
            continue
        values = encode(variable, frame[variable.name])
        is_serial = times_of(Column(variable, values)) is not None
        order = reaching[node.id][values[reaching[node.id]].argsort()]
        ends = [-np.inf, *map(float, node.split.thresholds), np.inf]
        for low, threshold, high in zip(ends, ends[1:], ends[2:], strict=False):
            own = order[(values[order] > low) & (values[order] <= high)]
            x, cases = values[own], rows.take(own) if len(own) else rows
            if 0 < (cut := int(x.searchsorted(threshold, "right"))) < len(x):
                first, last = cut_interval(
                    tree.model,
                    cases.data,
                    edges_of(x),
                    cut,
                    level,
                    is_serial=is_serial,
                    clusters=cases.clusters,
                )
                cuts = [threshold, x[first - 1], x[last]]
                cuts = list(pd.to_datetime(cuts, unit="s")) if variable.is_date else cuts
                found.append((node.id, variable.name, *cuts))
    return pd.DataFrame(found, columns=["node", "variable", "threshold", "lower", "upper"])
