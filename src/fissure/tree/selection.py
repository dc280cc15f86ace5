"""What a tree's search for splits asked of its estimates.

A split is taken to pass while the Wald statistic between its children stays above a threshold. That
is the statistic as found, less the margin by which the split's own test passed its level.
"""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from scipy import special

from fissure.inference.selective import REACH, Selection, failing_ranges
from fissure.runtime.arrays import Bools, Floats
from fissure.tree.moments import Moments, children_moments
from fissure.tree.records import FirmRecord, Node, TreeRecord

_LAX = 0.2  # above this level, which split wins matters more than whether any passes


def interval_kind(tree: TreeRecord) -> Literal["honest", "selective", "ignore the search"]:
    """Say how a tree's intervals allow for the search. A lone root has none to allow for.

    Whoever edits an honest tree has seen its estimates, so a split by hand counts as searched for.
    """
    is_honest = tree.honest and not any(_is_by_hand(tree, node) for node in tree.nodes)
    if is_honest or len(tree.nodes) == 1:
        return "honest"
    is_default = tree.options.get("rules") == "calibrated"
    return "selective" if is_default and split_level(tree) <= _LAX else "ignore the search"


def _is_by_hand(tree: TreeRecord, node: Node) -> bool:
    return bool(node.split and node.split.edited) and node.id in tree.options.get("by_hand", ())


def level_option(tree: TreeRecord) -> str:
    """Name the option that a split's adjusted p-value must pass."""
    return "alpha_split" if isinstance(tree, FirmRecord) else "alpha"


def split_level(tree: TreeRecord) -> float:
    """Return the level that a split's adjusted p-value had to pass."""
    return tree.options.get(level_option(tree), 1.0)


def node_selections(tree: TreeRecord, node: Node, contrasts: Floats) -> list[Selection]:
    """Return the selection of some contrasts of a node's estimates, by the splits above it.

    A contrast is a row of weights, divided by its standard error. It has the same covariance with
    an ancestor's estimates as that ancestor's own contrast has.
    """
    ranges, log_candidates = [], 0.0
    while node.parent is not None:
        parent = tree.node(node.parent)
        places = np.array(parent.children) == node.id
        found = list(_failing(tree, parent, np.kron(places, contrasts), None))
        ranges += found
        log_candidates += _log_candidates(tree, parent) + math.log(len(places)) if found else 0.0
        node = parent
    return _selections(ranges, len(contrasts), log_candidates)


def split_selections(
    tree: TreeRecord, node: Node, contrasts: Floats, moments: Moments | None = None
) -> list[Selection]:
    """Do as `node_selections` for contrasts of `moments`, by default a node's children's."""
    ranges = list(_failing(tree, node, contrasts, moments))
    return _selections(ranges, len(contrasts), _log_candidates(tree, node))


def _selections(ranges: list[Floats], n_contrasts: int, log_candidates: float) -> list[Selection]:
    by_contrast = np.reshape(ranges, (len(ranges), n_contrasts, 2)).swapaxes(0, 1).tolist()
    return [Selection.of(((a, b) for a, b in own if a < b), log_candidates) for own in by_contrast]


def _log_candidates(tree: TreeRecord, node: Node) -> float:
    """Return the logarithm of a rough bound on the number of splits that a node chose among."""
    assert node.split is not None
    n_children, groups = len(node.children), node.split.groups
    own = (n_children - 1) * math.log(max(node.n, 2))
    if groups is not None:
        own = sum(map(len, groups)) * math.log(n_children)
    return own + math.log(len(tree.variables))


def _failing(
    tree: TreeRecord, node: Node, contrasts: Floats, moments: Moments | None
) -> Iterator[Floats]:
    """Yield each contrast's failing range, for each test that a split passed."""
    split, level, n_children = node.split, split_level(tree), len(node.children)
    assert split is not None
    is_given = split.forced or (tree.honest and not _is_by_hand(tree, node))
    if is_given or interval_kind(tree) != "selective" or not level > 0:
        return
    margin = 2 * (math.log(level) - split.log_p_adjusted) + 1e-9  # a tie passes
    moments = moments or children_moments(tree, node)
    tested = tested_estimates(tree, moments)
    errors = np.sqrt(np.abs(moments.covariance.diagonal()))
    is_covariance = not (np.abs(moments.covariance) > 2 * np.outer(errors, errors) + 1e-300).any()
    if not (margin > 0 and is_covariance and tested.any()):
        return
    moves = np.nan_to_num(moments.covariance) @ np.nan_to_num(contrasts).T
    children, n_terms = np.eye(n_children), np.count_nonzero(tested)

    def below(between: Floats, margin: float, least: float, most: float) -> Floats:
        pick, difference, precision = moments.wald(between, tested)
        steps = pick @ moves
        statistic = float(difference @ precision @ difference)
        threshold = np.clip(statistic - margin, min(least, statistic * 0.999), most)
        curvatures = np.einsum("ij,ij->j", steps, precision @ steps)
        return failing_ranges(statistic - threshold, difference @ precision @ steps, curvatures)

    # No split passes below the level of a single test, and any passes Bonferroni's bound.
    df = (n_children - 1) * n_terms
    tail = _log_candidates(tree, node) + math.log(tree.nodes[0].n / node.n / level)
    most = special.chdtri(df, math.exp(-min(tail, 700)))
    if math.sqrt(margin) < math.sqrt(most) + REACH:
        yield below(children[1:] - children[0], margin, special.chdtri(df, level), most)
    if n_children > 2 and 0 < (merging := tree.options.get("alpha_merge", 1)) < 1:
        least = special.chdtri(n_terms, merging)
        for first, second in zip(*np.triu_indices(n_children, 1), strict=True):
            is_nominal = tree.variable(split.variable).kind == "nominal"
            if second == first + 1 or is_nominal:
                yield below(children[[first]] - children[second], math.inf, least, math.inf)


def tested_estimates(tree: TreeRecord, moments: Moments) -> Bools:
    """Mark the estimates that the split's test compared, and that every child has."""
    known = np.isfinite(moments.values + moments.covariance.diagonal())
    tested = np.logical_and.reduce(known.reshape(-1, len(moments.names)))
    if isinstance(tree, FirmRecord) and tree.classes:
        tested[-1] = False  # the shares add to 1
    return tested & np.isin(moments.names, tree.options.get("test_coefficients") or moments.names)
