"""One pass over the parts: send the rows down the tree, and add up something in each open node."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fissure.data.sources import Source
from fissure.inference.sandwich import part_moments
from fissure.models.base import Fit, ModelData, NodeModel
from fissure.models.regression.summed import derivatives, log_likelihood_of, sums_at
from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import kernel
from fissure.tree.records import Path

Routes: TypeAlias = Mapping[Path, tuple[int, Bools]]  # a split's variable, and its bins on the left
Summing: TypeAlias = Callable[[ModelData, Ints, Ints], Any]  # of a node's data, codes and rows

_CHUNK_FLOATS = 2**20  # of the design, at a time


class Block(NamedTuple):
    """The usable rows of one part."""

    codes: Ints  # (n_variables, n_rows): bins or levels from 1, and 0 for missing
    data: ModelData


class Totals(NamedTuple):
    """A node's rows at its fit."""

    size: float
    events: float | None
    log_likelihood: float
    moments: Floats  # see `part_moments`
    table: Floats  # see `tabulate`


def add_up(blocks: Source, routes: Routes, jobs: Mapping[Path, Summing]) -> dict[Path, Any]:
    """Return the sum of each node's job over its rows."""
    return blocks.reduce(partial(_of_block, dict(routes), jobs), _added) if jobs else {}


def scoring_job(model: NodeModel, point: Floats, data: ModelData, codes: Ints, rows: Ints) -> Any:
    """Return the sums for a step of Fisher scoring."""
    return sums_at(model, data, point)


def totals_job(
    model: NodeModel,
    fit: Fit,
    bread: Floats,
    starts: Ints,
    data: ModelData,
    codes: Ints,
    rows: Ints,
) -> Totals:
    """`starts` has each variable's first row in the table, and its length. [0] asks for none."""
    _, slopes, curvatures = derivatives(model, data, np.nan_to_num(fit.coefficients))
    cases = data.cases
    table = np.zeros((starts[-1], (len(bread) + 1) ** 2))
    if len(table):
        tabulate(codes.take(rows, axis=1), starts, data.X, cases, slopes, curvatures, table)
    events = model.events(data)
    return Totals(
        size=data.size,
        events=None if events is None else float(events @ cases),
        log_likelihood=log_likelihood_of(model, fit, data),
        moments=part_moments(fit, bread, data.X, slopes, curvatures, cases),
        table=table,
    )


@kernel
def tabulate(
    codes: Ints,
    starts: Ints,
    X: Floats,
    cases: Floats,
    slopes: Floats,
    curvatures: Floats,
    table: Floats,
) -> None:
    """Add to each row's bins its cases, score, and triangles of information and squared score."""
    p, terms = X.shape[1], np.empty(table.shape[1])
    n_pairs = p * (p + 1) // 2
    for row in range(X.shape[0]):
        terms[0], square, at = cases[row], slopes[row] ** 2 / cases[row], 1 + p
        for i in range(p):
            terms[1 + i] = slopes[row] * X[row, i]
            for j in range(i + 1):
                product = X[row, i] * X[row, j]
                terms[at], terms[at + n_pairs] = curvatures[row] * product, square * product
                at += 1
        for variable in range(codes.shape[0]):
            sums = table[starts[variable] + codes[variable, row]]
            for at in range(terms.size):
                sums[at] += terms[at]


def _of_block(routes: Routes, jobs: Mapping[Path, Summing], block: Block) -> dict[Path, Any]:
    on_the_way = {path[:depth] for path in jobs for depth in range(len(path))}
    step = _CHUNK_FLOATS // max(block.data.X.shape[1], 16)
    found: dict[Path, Any] = {}
    waiting: list[tuple[Path, Ints]] = [((), np.arange(len(block.data)))]
    while waiting:
        path, rows = waiting.pop()
        if path in jobs:
            for own in (rows[start : start + step] for start in range(0, len(rows), step)):
                _added(found, {path: jobs[path](block.data.take(own), block.codes, own)})
        elif path in on_the_way and len(rows):
            variable, left = routes[path]
            goes_left = left.take(block.codes[variable].take(rows))
            waiting.append(((*path, 0), rows.compress(goes_left)))
            waiting.append(((*path, 1), rows.compress(~goes_left)))
    return found


def _added(a: dict[Path, Any], b: dict[Path, Any]) -> dict[Path, Any]:
    for path, sums in b.items():
        pairs = zip(a.get(path, ()), sums, strict=False)
        with np.errstate(all="ignore"):  # a step may overshoot
            a[path] = sums._make(x if x is None else x + y for x, y in pairs) if path in a else sums
    return a
