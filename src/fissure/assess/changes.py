"""What differs between the children of each split."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from fissure.assess.anchoring import anchored_differences
from fissure.data.design import INTERCEPT
from fissure.inference.intervals import Estimate, wald_estimate
from fissure.inference.selective import adjusted_within_split
from fissure.models.base import Fit
from fissure.models.numerics.matrices import symmetric_inverse
from fissure.runtime.arrays import Floats
from fissure.tree.moments import children_moments, derivatives
from fissure.tree.records import ModelTreeRecord, Node, TreeRecord
from fissure.tree.selection import split_selections


class Change(NamedTuple):
    """One estimate in a child, less that in the split's first child."""

    node: int
    variable: str
    child: int
    baseline: int
    term: str
    difference: float
    std_error: float
    lower: float
    upper: float
    p: float
    p_adjusted: float  # by Holm's method, within the split
    differs: bool


def changes_table(tree: TreeRecord, level: float) -> pd.DataFrame:
    """Compare each child with its first sibling, term by term, by Welch's interval."""
    rows = [
        change for node in tree.nodes if node.split for change in split_changes(tree, node, level)
    ]
    return pd.DataFrame(rows, columns=list(Change._fields)).astype({"differs": bool})


def split_changes(tree: TreeRecord, node: Node, level: float) -> Iterator[Change]:
    """Yield the changes at one split."""
    assert node.split is not None
    first, variable = node.children[0], node.split.variable
    if isinstance(tree, ModelTreeRecord) and tree.model.scaling is not None:
        # Its coefficients are relative to one item, which may itself have changed.
        for child in node.children[1:]:
            table = anchored_differences(tree, tree.node(first), tree.node(child), level=level)
            for item in table.loc[:, "difference":"differs"].itertuples():
                yield Change(node.id, variable, child, first, *item)
    found = list(_differences(tree, node, level))
    # Two shares that add to 1 make one comparison.
    step = 2 if not isinstance(tree, ModelTreeRecord) and len(tree.classes or ()) == 2 else 1
    numbers = [(row.p, row.estimate, row.std_error, df) for _, row, df in found[::step]]
    p, values, errors, df = np.reshape(numbers, (-1, 4)).T
    with np.errstate(divide="ignore", invalid="ignore"):
        t = np.where(values == 0, 0.0, values / errors)
    adjustments = adjusted_within_split(p, t, df).repeat(step).tolist()
    for (child, row, _), adjusted in zip(found, adjustments, strict=True):
        yield Change(node.id, variable, child, first, *row, adjusted, adjusted < 1 - level)


def _differences(
    tree: TreeRecord, node: Node, level: float
) -> Iterator[tuple[int, Estimate, float]]:
    """Yield each child with a difference, and its degrees of freedom."""
    moments = children_moments(tree, node)
    size, known = len(moments.names), np.nan_to_num(moments.covariance)
    model = tree.model.scaling if isinstance(tree, ModelTreeRecord) else None
    for at, child in enumerate(node.children[1:], 1):
        names, values, maps = _comparable(tree, node, at, moments.names, moments.values)
        sides = np.zeros((2, len(names), len(moments.values)))
        sides[0, :, :size], sides[1, :, at * size : (at + 1) * size] = maps
        contrasts = sides[1] - sides[0]
        variances = np.einsum("ij,ij->i", contrasts @ known, contrasts).clip(0)
        variances[(contrasts != 0) @ np.isnan(moments.covariance.diagonal())] = np.nan
        errors = np.sqrt(np.where(np.isnan(values), np.nan, variances))
        # Welch's degrees of freedom; children that share clusters have no more than either.
        parts = np.einsum("sij,sij->si", sides @ known, sides)
        df = np.where(sides != 0, moments.df, np.inf).min(axis=2)
        with np.errstate(divide="ignore", invalid="ignore"):
            welch = np.fmin(parts.sum(axis=0) ** 2 / (parts**2 / df).sum(axis=0), df.sum(axis=0))
        if known[:size, at * size : (at + 1) * size].any():
            welch = np.fmin(welch, df.max(axis=0))
        scaled = contrasts / np.where(errors > 0, errors, math.inf)[:, np.newaxis]
        numbers = np.column_stack([values, errors, welch]).tolist()
        selections = split_selections(tree, node, scaled)
        for name, (value, error, own), selection in zip(names, numbers, selections, strict=True):
            if model is None or name in model.origin_free_terms:
                yield child, wald_estimate(name, value, error, own, level, selection), own


def _comparable(
    tree: TreeRecord, node: Node, at: int, names: tuple[str, ...], stacked: Floats
) -> tuple[tuple[str, ...], Floats, list[Floats]]:
    """Return the terms to compare, child `at` less the first, and the terms' Jacobian in each."""
    values, same = stacked.reshape(-1, len(names)), np.eye(len(names))
    if not isinstance(tree, ModelTreeRecord):
        return names, values[at] - values[0], [same, same]
    first, other = (tree.node(node.children[place]).fit for place in (0, at))
    before, after = tree.model.comparable(first, other)
    maps = [same, same]
    if before is not first or after is not other:
        maps = [
            derivatives(lambda fit: tree.model.comparable(fit, other)[0].coefficients, first),
            derivatives(lambda fit: tree.model.comparable(first, fit)[1].coefficients, other),
        ]
    centring = _centring(tree, tree.node(node.id).fit)
    difference = after.coefficients - before.coefficients
    moved = centring @ np.nan_to_num(difference)
    centring *= ~np.isnan(difference)
    return after.names, np.where(np.isnan(difference), np.nan, moved), [centring @ m for m in maps]


def _centring(tree: ModelTreeRecord, parent: Fit) -> Floats:
    """Return the matrix that moves each intercept to the parent's mean regressors.

    That mean, weighted as in the fit, is where the intercept is uncorrelated with the slopes.
    """
    matrix, places = np.eye(len(parent.names)), {name: at for at, name in enumerate(parent.names)}
    if (to_user := tree.specification.coefficient_map()) is not None:
        matrix = to_user  # for the slopes; the intercepts' rows are replaced
    if parent.covariance is None:
        return matrix
    designs = filter(None, [tree.specification.design, tree.specification.precision_design])
    columns = {name for design in designs for name in design.names} - {INTERCEPT}
    known = np.isfinite(parent.covariance.diagonal())
    for name, at in places.items():
        is_threshold = "|" in name and name not in columns  # between two ordered classes
        if (name.endswith(INTERCEPT) or is_threshold) and known[at]:
            equation = "" if is_threshold else name.removesuffix(INTERCEPT)
            block = (places.get(equation + column) for column in columns)
            slopes = sorted(place for place in block if place is not None and known[place])
            precision = symmetric_inverse(parent.covariance[np.ix_(slopes, slopes)])
            matrix[at, slopes] = -precision @ parent.covariance[slopes, at]
    return matrix
