"""The tables of an analyst who targets or scores: segments, and weights of evidence."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fissure.assess.drift import population_of, psi_terms, shares_of
from fissure.assess.outcomes import Outcomes, gains_of, target_values, weight_columns
from fissure.assess.performance import Scored, observed_mean
from fissure.data.types import Label
from fissure.errors import DataError, OptionError
from fissure.inference.intervals import UNSELECTED
from fissure.inference.selective import Selection
from fissure.models.base import Fit
from fissure.models.inputs import new_data
from fissure.runtime.arrays import Floats, Ints
from fissure.tree.estimates import node_estimates
from fissure.tree.moments import derivatives, node_moments
from fissure.tree.prediction import predicted_shares
from fissure.tree.records import (
    FirmRecord,
    GroupingTest,
    ModelNode,
    ModelTreeRecord,
    Split,
    TreeRecord,
    whole_if_possible,
)
from fissure.tree.routing import apply_tree, rows_by_stop
from fissure.tree.selection import node_selections
from fissure.tree.target import target_position
from fissure.tree.variances import dependence_of

_COLUMNS = ["node", "n", "share", "estimate", "lower", "upper"]


def own_segments(tree: FirmRecord, target: Label | None, level: float) -> pd.DataFrame:
    """Return each leaf's own mean, or share of the target class, highest first."""
    place, root, rows = target_position(tree, target), tree.nodes[0], []
    for leaf in tree.leaves:
        found = node_estimates(tree, leaf, level)[place]
        share = population_of(leaf) / population_of(root)
        rows.append((leaf.id, leaf.n, share, found.estimate, found.lower, found.upper))
    return _ranked(rows, node_moments(tree, root).values[place])


def own_gains(tree: TreeRecord, target: Label | None) -> pd.DataFrame:
    """Return the gains on the training rows from the leaves alone, for a tree without its rows."""
    place, sums = target_position(tree, target), {}
    for leaf in tree.leaves:
        if not isinstance(leaf, ModelNode):
            mean = predicted = node_moments(tree, leaf).values[place]
            if isinstance(tree, FirmRecord) and tree.classes:
                predicted = predicted_shares(tree, leaf)[place]
        elif _counts_events(tree) and leaf.events is not None:
            mean = predicted = leaf.events / leaf.n if place else 1 - leaf.events / leaf.n
        else:
            raise OptionError("This tree has no training rows to find its gains in. Pass data.")
        size = population_of(leaf)
        sums[leaf.id] = (size, leaf.n, size * mean, size * predicted)
    return gains_of(pd.DataFrame(sums.values(), sums, ["n", "cases", "total", "predicted"]))


def _counts_events(tree: TreeRecord) -> bool:
    """Whether a model tree's events over its cases is the rate of its second class."""
    is_yes_no = tree.response.form == "single" and len(tree.classes or ()) == 2
    return is_yes_no and weight_columns(tree)[1] is None


def observed_segments(
    tree: TreeRecord, seen: Outcomes, target: Label | None, level: float, *, is_training: bool
) -> pd.DataFrame:
    """Do as `own_segments` with what happened in some rows, which may be a model tree's own."""
    stops, actual, predicted = target_values(tree, seen, target)
    dependence = dependence_of(tree, seen.rows, seen.counts)
    scored = Scored.of(tree, actual, predicted, seen.weights, dependence)
    rows = []
    for leaf, own in rows_by_stop(stops).items():
        selection = UNSELECTED
        if is_training and isinstance(tree, ModelTreeRecord):
            selection = _selection(tree, leaf, seen.rows.iloc[own], target_position(tree, target))
        found = observed_mean(scored.take(own), level, selection)
        share = seen.weights[own].sum() / seen.weights.sum()
        rows.append((leaf, found["n"], share, found["observed"], found["lower"], found["upper"]))
    return _ranked(rows, float(np.average(actual, weights=seen.weights)))


def _selection(tree: ModelTreeRecord, leaf: int, rows: pd.DataFrame, place: int) -> Selection:
    """Return what the search asked of a leaf's mean prediction, which follows its mean response."""
    node, data = tree.node(leaf), new_data(tree.specification, rows, with_response=True)

    def mean_prediction(fit: Fit) -> Floats:
        values = tree.model.predict(fit, data, "proba" if tree.classes else "mean")
        return np.atleast_1d(np.average(values, axis=0, weights=data.weights))[[place]]

    slope = derivatives(mean_prediction, node.fit)
    variance = (slope @ np.nan_to_num(node_moments(tree, node).covariance) @ slope.T).item()
    return node_selections(tree, node, slope / variance**0.5)[0] if variance > 0 else UNSELECTED


def _ranked(rows: Sequence[tuple[float, ...]], overall: float) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=_COLUMNS)
    table["lift"] = table["estimate"] / overall
    return table.sort_values("estimate", ascending=False, kind="stable", ignore_index=True)


def root_groupings(tree: FirmRecord) -> list[FirmRecord]:
    """Return, for each predictor, the tree that splits once into the groups that the root found."""
    root, trees = tree.nodes[0], []
    for name, test in root.tests.items():
        if isinstance(test, GroupingTest) and test.groups:
            ids = tuple(range(2, len(test.groups) + 2))
            split = Split(
                variable=name,
                log_p=test.log_p,
                log_p_adjusted=test.log_p_adjusted,
                groups=test.groups,
            )
            children = (replace(root, id=id, parent=1, children=(), split=None) for id in ids)
            nodes = (replace(root, split=split, children=ids), *children)
            trees.append(replace(tree, nodes=nodes, unseen="stop"))
    return trees


def evidence_table(tree: TreeRecord, seen: Outcomes, target: Label | None) -> pd.DataFrame:
    """Return each leaf's weight of evidence, log(share of the target / share of the rest).

    The information value sums that times the difference of the two shares. Where a leaf has none
    of one kind, it counts half a case.
    """
    if not tree.classes or seen.values is None:
        raise OptionError("Weights of evidence need a response with one class a row.")
    is_target = seen.values == target_position(tree, target)
    if is_target.all() or not is_target.any():
        raise DataError("Weights of evidence need rows with the target class and rows without it.")
    stops: Ints = apply_tree(tree, seen.rows, "largest" if tree.unseen == "largest" else "stop")
    nodes, places = np.unique(stops, return_inverse=True)
    yes, no = (np.bincount(places, seen.weights * side) for side in (is_target, ~is_target))
    table = pd.DataFrame(
        {"node": nodes, "n": map(whole_if_possible, np.bincount(places, seen.counts))}
    )
    table["rate"], table["woe"] = yes / (yes + no), np.log(shares_of(yes) / shares_of(no))
    table["iv_part"] = psi_terms(no, yes)
    return table.assign(iv=table["iv_part"].sum())
