"""What differs between the children of each split."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import pandas as pd
from scipy import special

from fissure.assess.anchoring import anchored_differences
from fissure.tree.estimates import critical_value, node_estimates
from fissure.tree.records import FirmNode, ModelTreeRecord, Node, TreeRecord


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
    differs: bool  # whether the interval excludes zero


def changes_table(tree: TreeRecord, level: float) -> pd.DataFrame:
    """Compare each child with its first sibling, term by term, by Welch's interval."""
    rows = [
        change for node in tree.nodes if node.split for change in split_changes(tree, node, level)
    ]
    return pd.DataFrame(rows, columns=list(Change._fields)).astype({"differs": bool})


def split_changes(tree: TreeRecord, node: Node, level: float) -> Iterator[Change]:
    """Yield the changes at one split."""
    assert node.split is not None
    baseline, *others = (tree.node(child) for child in node.children)
    model = tree.model.scaling if isinstance(tree, ModelTreeRecord) else None
    for child in others:
        if model is not None:
            # Its coefficients are relative to one item, which may itself have changed.
            assert isinstance(tree, ModelTreeRecord)
            pair = tree.node(baseline.id), tree.node(child.id)
            table = anchored_differences(model, *pair, level=level)
            for term, *values in table.loc[:, "difference":"p"].itertuples():
                place = (node.id, node.split.variable, child.id, baseline.id)
                yield Change._make([*place, term, *values, values[-1] < 1 - level])
        for before, after in zip(*_comparable_terms(tree, baseline, child), strict=True):
            if model is not None and after.name not in model.origin_free_terms:
                continue
            difference, variance = after.value - before.value, before.variance + after.variance
            spread = before.variance**2 / before.df + after.variance**2 / after.df
            df = variance**2 / spread if spread > 0 else math.inf
            error = math.sqrt(variance)
            half_width = critical_value(level, df) * error
            t = abs(difference) / error if error != 0 else math.inf if difference else 0.0
            yield Change(
                node=node.id,
                variable=node.split.variable,
                child=child.id,
                baseline=baseline.id,
                term=after.name,
                difference=difference,
                std_error=error,
                lower=difference - half_width,
                upper=difference + half_width,
                p=float(2 * special.stdtr(df, -t)),
                differs=abs(difference) > half_width,
            )


class _Term(NamedTuple):
    name: str
    value: float
    variance: float
    df: float


def _comparable_terms(tree: TreeRecord, before: Node, after: Node) -> list[list[_Term]]:
    if not isinstance(tree, ModelTreeRecord):
        return [_terms(tree, before), _terms(tree, after)]
    nodes = tree.node(before.id), tree.node(after.id)
    fits = tree.model.comparable(nodes[0].fit, nodes[1].fit)
    return [_terms(tree, replace(node, fit=fit)) for node, fit in zip(nodes, fits, strict=True)]


def _terms(tree: TreeRecord, node: Node) -> list[_Term]:
    estimates = node_estimates(tree, node)
    if isinstance(node, FirmNode) and node.outcome.counts is not None:
        # Agresti and Caffo's (2000) variance, which stays positive at shares of 0 and 1.
        shares = [(count + 1) / (node.n + 2) for count in node.outcome.counts]
        variances, df = [share * (1 - share) / (node.n + 2) for share in shares], math.inf
    else:
        variances = [row.std_error**2 for row in estimates]
        df = node.n - 1 if isinstance(node, FirmNode) else node.fit.residual_df
    return [
        _Term(row.term, row.estimate, variance, df if df > 0 else math.nan)
        for row, variance in zip(estimates, variances, strict=True)
    ]
