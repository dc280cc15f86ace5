"""Compare items or objects between two nodes, once an anchor has given them a common origin.

Each node has an arbitrary origin. Aligning two on the first item, or on the mean of all, makes one
item's change look like a change in the others. So they are aligned on items that did not change.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fissure.errors import OptionError, listing, suggestion
from fissure.inference.intervals import wald_estimate
from fissure.inference.selective import Selection, adjusted_within_split
from fissure.runtime.arrays import Bools, Floats
from fissure.tree.moments import Moments, reported_fit
from fissure.tree.records import ModelNode, ModelTreeRecord
from fissure.tree.selection import split_selections

_LEAVES_THE_ANCHOR = 1.96  # standard errors from it
_ROUNDING = 1e-12  # of a variance, relative to the largest


def sibling_pairs(tree: ModelTreeRecord) -> Iterator[tuple[ModelNode, ModelNode]]:
    """Yield each split's first child with each of its other children."""
    for node in tree.nodes:
        for child in node.children[1:]:
            yield tree.node(node.children[0]), tree.node(child)


def bias_table(
    tree: ModelTreeRecord, pair: Sequence[ModelNode] | None, **options: Any
) -> pd.DataFrame:
    """Return `anchored_differences` of the items at every split, or between two nodes."""
    if tree.model.scaling is None or not tree.model.scaling.has_items:
        raise OptionError(f"The {tree.model.title} model has no items. Use changes().")
    pairs = list(sibling_pairs(tree)) if pair is None else [_apart(tree, pair)]
    tables = {
        (baseline.id, other.id): anchored_differences(tree, baseline, other, **options)
        for baseline, other in pairs or [(tree.nodes[0], tree.nodes[0])]
    }
    table = pd.concat(tables, names=["baseline", "node"]).reset_index()
    return table if pairs else table.iloc[:0]


def _apart(tree: ModelTreeRecord, nodes: Sequence[ModelNode]) -> tuple[ModelNode, ModelNode]:
    """Return two nodes that share no rows, so that their estimates are independent."""
    if len(nodes) != 2:
        ids = [node.id for node in nodes]
        raise OptionError(f"nodes is {ids}. Give the ids of two nodes, the baseline first.")
    for outer, inner in (nodes, nodes[::-1]):
        if inner.id in [below.id for below in tree.descend(outer.id)]:
            raise OptionError(
                f"Node {outer.id} holds the rows of node {inner.id}. Compare two nodes that share "
                "no rows."
            )
    return nodes[0], nodes[1]


def anchored_differences(
    tree: ModelTreeRecord,
    baseline: ModelNode,
    other: ModelNode,
    *,
    level: float = 0.95,
    anchor: Sequence[str] | None = None,
    by_threshold: bool = False,
) -> pd.DataFrame:
    """Return `other` less `baseline` for each item or object, with Wald tests.

    Without an `anchor`, items get one by purification, and objects are measured from the mean of
    all. `p_adjusted` is Holm's, over the rows returned. An item differs only if it is outside the
    anchor and, where the tree holds a Mantel-Haenszel comparison of the pair, above class A.
    """
    model, fits = tree.model.scaling, (reported_fit(baseline), reported_fit(other))
    assert model is not None
    values, covariance = model.shifts(*fits, by_threshold=by_threshold)
    known, df = values.notna().to_numpy(), min(fit.residual_df for fit in fits)
    in_anchor = known.copy() if anchor is None else _named(values, anchor, baseline, other)
    parent = tree.node(other.parent or 1)
    is_split = parent.children[:1] == (baseline.id,) and baseline is not other
    found = np.full((len(values), 5), np.nan)
    if known.any():
        shift, covariance = values.to_numpy()[known], covariance[np.ix_(known, known)]
        weights = in_anchor[known] / in_anchor.sum()
        if anchor is None and model.has_items:
            weights = _purified(shift, covariance)
            in_anchor[known] = weights > 0
        errors = _std_errors(covariance, weights) * (1 if df > 0 else math.nan)
        selections = [Selection()] * len(shift)
        if is_split and len(parent.children) == 2 and len(shift) > 1:
            selections = _selections(tree, parent, shift, covariance, weights, errors)
        found[known] = [
            wald_estimate("", value, error, df, level, each)[1:]
            for value, error, each in zip(shift - weights @ shift, errors, selections, strict=True)
        ]
    table = pd.DataFrame(found, values.index, ["difference", "std_error", "lower", "upper", "p"])
    table["p_adjusted"] = adjusted_within_split(found[:, -1], found[:, 0] / found[:, 1], df)
    table["differs"] = (table["p_adjusted"] < 1 - level) & ~(in_anchor & model.has_items)
    table["anchor"] = in_anchor
    if model.has_items:
        table["delta"], table["ets_class"] = math.nan, None
        if is_split and (tests := other.item_tests) is not None:
            items = pd.factorize(values.index.get_level_values(0))[0]
            table["delta"], table["ets_class"] = tests.delta[items, 0], tests.classes()[items, 0]
            table["differs"] &= tests.matters[items]
    return table


def _selections(
    tree: ModelTreeRecord,
    parent: ModelNode,
    shifts: Floats,
    covariance: Floats,
    weights: Floats,
    errors: Floats,
) -> list[Selection]:
    """Return what the split asked of each difference. The shifts are taken from the first one."""
    size = len(shifts) - 1
    from_first = np.pad(np.c_[-np.ones(size), np.eye(size)], ((size, 0), (0, 0)))
    contrasts = np.pad((np.eye(size + 1) - weights)[:, 1:], ((0, 0), (size, 0)))
    joint = from_first @ covariance @ from_first.T
    moments = Moments(("",) * size, from_first @ shifts, joint, np.full(2 * size, np.inf))
    return split_selections(tree, parent, contrasts / errors[:, np.newaxis], moments)


def _named(values: pd.Series, anchor: Sequence[str], *nodes: ModelNode) -> Bools:
    owners = values.index.get_level_values(0)
    for name in anchor:
        if name not in owners:
            raise OptionError(
                f"anchor names {name!r}, which is not an item.{suggestion(name, owners)} The items "
                f"are {listing(owners.unique())}."
            )
    chosen = owners.isin(anchor) & values.notna().to_numpy()
    if not chosen.any():
        raise OptionError(
            f"None of the anchor {listing(anchor)} has an estimate in both node {nodes[0].id} and "
            f"node {nodes[1].id}. Add items to it, or leave the option out."
        )
    return chosen


def _purified(shifts: Floats, covariance: Floats) -> Floats:
    """Drop the item furthest from the anchor while it differs, and a majority would remain.

    Return each item's weight in the anchor's mean, which is in proportion to its precision.
    """
    weights = np.nan_to_num(_std_errors(covariance, np.full(len(shifts), 1 / len(shifts))) ** -2)
    weights = weights if weights.all() else np.ones(len(shifts))
    while True:
        weights /= weights.sum()
        distances = np.abs(shifts - weights @ shifts) / _std_errors(covariance, weights)
        distances = np.where(weights > 0, np.nan_to_num(distances), 0.0)
        if distances.max() < _LEAVES_THE_ANCHOR or np.count_nonzero(weights) - 1 <= len(shifts) / 2:
            return weights
        weights[distances.argmax()] = 0.0


def _std_errors(covariance: Floats, weights: Floats) -> Floats:
    """Return that of each value less a weighted mean of all. NaN if it is its own anchor."""
    with_mean = covariance @ weights
    variances = covariance.diagonal() - 2 * with_mean + weights @ with_mean
    return np.sqrt(np.where(variances > _ROUNDING * covariance.max(), variances, np.nan))
