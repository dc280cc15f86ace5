"""Give a grown tree's nodes the variances that the rows' design calls for, and apply priors."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fissure.data.sources import Source
from fissure.errors import OptionError, listing
from fissure.firm.evidence.design_effects import grouped
from fissure.firm.grouping.calibration import two_point_shapes
from fissure.inference.dependence import FEWEST_TIMES, Dependence
from fissure.inference.sandwich import (
    Variance,
    influence_moments,
    variance_from_moments,
    variance_of,
)
from fissure.runtime.arrays import Array, Floats, Ints
from fissure.tree.records import FirmNode, FirmRecord, Outcome
from fissure.tree.routing import rows_by_node


class Rows(NamedTuple):
    """Some rows and where they stop. Sampling weights add up to the number of rows in the root."""

    stops: Ints
    y: Array  # numbers, or the codes of classes
    weights: Floats | None
    units: Ints | None  # clusters, or bins in time


class _Influences(NamedTuple):
    """A node's sums: by unit, its weight and residuals; or its rows' `influence_moments`."""

    units: Ints | None
    sums: Floats


def central_moments(bins: Floats) -> Floats:
    """Return the second and third in each node, from the bins of a numeric response."""
    values, shares = two_point_shapes(bins).swapaxes(0, 1)
    terms = shares * values**2
    return np.array([terms.sum(axis=1), np.vecdot(terms, values)]).T


def mean_variance(n: float, scale: float, second: float, third: float) -> Variance | None:
    """Return the variance of the mean of n independent cases, from the moments of y / scale."""
    if n <= 1 or not second > 1e-100:
        return None
    return Variance(
        covariance=np.array([[second * scale**2 / (n - 1)]]),
        df=np.array([n - 1.0]),
        skewness=np.array([third / second / (second * n) ** 0.5]),
    )


def with_design_variances(
    tree: FirmRecord, parts: Source, read: Callable[[Any], Rows], serial: Collection[int]
) -> FirmRecord:
    """Return the tree with sandwiches, from one pass. `serial` has the nodes that time affects.

    They are those of `inference.sandwich.mean_influences`, from sums that add over the parts.
    """
    is_clustered = tree.options.get("cluster") is not None
    by_unit = {node.id for node in tree.nodes} if is_clustered else set(serial)
    wanted = by_unit if tree.nodes[0].weight is None else {node.id for node in tree.nodes}
    if not wanted or tree.options.get("std_errors") != "sandwich":
        return tree
    outline = replace(tree, nodes=tuple(replace(node, tests={}) for node in tree.nodes))
    found = parts.reduce(partial(_influences, outline, read, wanted, by_unit), _add_influences)

    def by_units(nodes: list[FirmNode], units: Ints) -> Variance:
        columns = []
        for node in nodes:
            own, sums = found[node.id]
            others = sums[:, :1].sum() - sums[:, :1]
            columns.append(np.zeros((len(units), sums.shape[1] - 1)))
            steps = sums[:, 1:] / np.where(others > 0, others, np.nan)
            columns[-1][units.searchsorted(own)] = steps  # type: ignore[arg-type]
        is_serial = not is_clustered and len(units) >= FEWEST_TIMES
        design = Dependence(times=units) if is_serial else Dependence(clusters=units)
        return variance_of(np.hstack(columns), design)

    def estimated(node: FirmNode) -> FirmNode:
        if node.id not in wanted:
            return node
        units, sums = found[node.id]
        if units is None:
            scales = np.ones(sums.shape[1])
            variance = variance_from_moments(sums, scales, node.n, has_leverages=False)
            return replace(node, variance=variance)
        children, joint = list(map(tree.node, node.children)), None
        if children and by_unit.issuperset(node.children):
            joint = by_units(children, units)
        if len(units) == 1 and not is_clustered:
            return node
        return replace(node, variance=by_units([node], units), children_variance=joint)

    return replace(tree, nodes=tuple(map(estimated, tree.nodes)))


def _influences(
    tree: FirmRecord, read: Callable[[Any], Rows], wanted: set[int], by_unit: set[int], part: Any
) -> dict[int, _Influences]:
    stops, y, weights, units = read(part)
    reaching, found = rows_by_node(tree, stops), {}
    for node in map(tree.node, wanted):
        rows = reaching[node.id]
        own = np.ones((rows.size, 1)) if weights is None else weights[rows, None]
        if node.outcome.counts is None:
            steps = own * (y[rows, None] - node.outcome.mean)
        else:
            shares = np.array(node.outcome.counts) / node.n
            steps = own * ((y[rows, None] == np.arange(shares.size)) - shares)
        if node.id in by_unit and units is not None:
            sums = grouped(np.hstack([own, steps]), units[rows])
            found[node.id] = _Influences(np.unique(units[rows]), sums)
        else:
            steps /= np.maximum((node.weight or node.n) - own, 1e-9 * own)
            moments = influence_moments(steps.T, None, np.zeros(rows.size))
            found[node.id] = _Influences(None, moments)
    return found


def _add_influences(a: dict[int, _Influences], b: dict[int, _Influences]) -> dict[int, _Influences]:
    def add(first: _Influences, second: _Influences) -> _Influences:
        if first.units is None or second.units is None:
            return _Influences(None, first.sums + second.sums)
        units = np.concatenate([first.units, second.units])
        return _Influences(np.unique(units), grouped(np.vstack([first.sums, second.sums]), units))

    return {node: add(a[node], b[node]) for node in a}


def with_priors(tree: FirmRecord) -> FirmRecord:
    """Weight each class so that the root has its prior share. Variances are by the delta method."""
    priors: Mapping[str, float] | None = tree.options.get("priors")
    if priors is None:
        return tree
    names, root = list(map(str, tree.classes or ())), tree.nodes[0]
    if not names:
        raise OptionError(
            f"The response {tree.target.variable.name!r} is numeric. Leave priors out."
        )
    priors = {name if name in names else name.removesuffix(".0"): p for name, p in priors.items()}
    if missing := [name for name in names if name not in priors]:
        raise OptionError(f"priors has no share for {listing(missing)}. Give one for every class.")
    counts, wanted = np.array(root.outcome.counts), np.array([priors[name] for name in names])
    factors = root.n * wanted / wanted[counts > 0].sum() / np.where(counts > 0, counts, np.inf)

    def adjusted(node: FirmNode) -> FirmNode:
        before = np.array(node.outcome.counts) / node.n
        covariance, df = (np.diag(before) - np.outer(before, before)) / node.n, before * 0 + np.inf
        if node.variance is not None:
            covariance, df = node.variance.covariance, node.variance.df
        shares = before * factors / (total := before @ factors)
        slopes = (np.diag(factors) - np.outer(shares, factors)) / total
        return replace(
            node,
            outcome=Outcome(counts=tuple((shares * node.n).tolist())),
            weight=float((node.weight or node.n) * total),
            variance=Variance(covariance=slopes @ covariance @ slopes.T, df=df),
            children_variance=None,
        )

    return replace(tree, nodes=tuple(map(adjusted, tree.nodes)))
