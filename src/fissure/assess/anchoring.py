"""Compare items or objects between two nodes, once an anchor has given them a common origin.

Each node has an arbitrary origin. Aligning two on the first item, or on the mean of all, makes one
item's change look like a change in the others. So they are aligned on items that did not change.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import special

from fissure.errors import OptionError, listing, suggestion
from fissure.inference.selective import critical_value, holm
from fissure.runtime.arrays import Bools, Floats
from fissure.tree.moments import reported_fit
from fissure.tree.records import ModelNode, ModelTreeRecord

_LEAVES_THE_ANCHOR = 1.96  # standard errors from it
_ROUNDING = 1e-12  # of a variance, relative to the largest


def sibling_pairs(tree: ModelTreeRecord) -> Iterator[tuple[ModelNode, ModelNode]]:
    """Yield each split's first child with each of its other children."""
    for node in tree.nodes:
        for child in node.children[1:]:
            yield tree.node(node.children[0]), tree.node(child)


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
    all. `p_adjusted` is Holm's, over the rows returned.
    """
    model, fits = tree.model.scaling, (reported_fit(baseline), reported_fit(other))
    assert model is not None
    values, covariance = model.shifts(*fits, by_threshold=by_threshold)
    known = values.notna().to_numpy()
    differences, errors = np.full((2, len(values)), np.nan)
    in_anchor = known.copy() if anchor is None else _named(values, anchor, baseline, other)
    if known.any():
        shift, covariance = values.to_numpy()[known], covariance[np.ix_(known, known)]
        weights = in_anchor[known] / in_anchor.sum()
        if anchor is None and model.has_items:
            weights = _purified(shift, covariance)
            in_anchor[known] = weights > 0
        differences[known] = shift - weights @ shift
        errors[known] = _std_errors(covariance, weights)
    df = min(fit.residual_df for fit in fits)
    errors = errors if df > 0 else errors * math.nan
    p = 2 * special.stdtr(df, -np.abs(differences / errors))
    half_widths, p_adjusted = critical_value(level, df) * errors, holm(p)
    columns = {
        "difference": differences,
        "std_error": errors,
        "lower": differences - half_widths,
        "upper": differences + half_widths,
        "p": p,
        "p_adjusted": p_adjusted,
        "differs": p_adjusted < 1 - level,
        "anchor": in_anchor,
    }
    return pd.DataFrame(columns, values.index)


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
