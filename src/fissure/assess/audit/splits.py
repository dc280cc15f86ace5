"""Judge the splits of a tree of residuals, given that the predictions were recalibrated first."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fissure.assess.audit import calibration
from fissure.assess.audit.variables import Variables
from fissure.assess.performance import Scored
from fissure.assess.segments import root_groupings
from fissure.runtime.arrays import Floats
from fissure.tree.pruning import prune_nodes
from fissure.tree.records import FirmNode, FirmRecord, GroupingTest
from fissure.tree.routing import rows_by_node

# The share of a segment that the predictions explain. With less, the tree's own test loses little.
# With more, the segment is nearly a range of the predictions, and so a matter of calibration.
_ABSORBED = (0.1, 0.8)


def with_absorbed_split(
    tree: FirmRecord,
    variables: Variables,
    scored: Scored,
    means: Floats,
    least: float,
    grow_on: Callable[[str], FirmRecord],
) -> FirmRecord:
    """Give a root that did not split the efficient score test of each grouping that came close.

    Recalibration absorbs part of a segment that goes with the predictions, and as much of its
    noise. The tree's test allows only for the first. This one takes the segment's indicator less
    its fit on the same spline, and pays the same for the search.
    """
    if len(tree.nodes) > 1 or tree.options["max_depth"] == 0:
        return tree
    root, variances = tree.nodes[0], scored.variances(means).clip(1e-12)
    for one in root_groupings(tree):
        split = one.nodes[0].split
        assert split is not None
        test = root.tests[split.variable]
        if not (isinstance(test, GroupingTest) and test.log_p_adjusted < 0):
            continue
        stops = variables.stops(one)
        sums = np.bincount(stops, scored.weights * (scored.actual - means))
        sizes = np.bincount(stops, scored.weights * variances).clip(1e-300)
        inside = stops == np.argmax(sums**2 / sizes)
        indicator = replace(
            scored,
            family="linear",
            actual=inside * 1.0,
            predicted=scored.link,
            case_weights=scored.case_weights * variances,
        )
        term = inside - calibration.recalibrated(indicator, scored.n_knots)
        share = indicator.mean(indicator.actual)
        absorbed = 1 - indicator.mean(term**2) / max(share * (1 - share), 1e-300)
        if not _ABSORBED[0] < absorbed < _ABSORBED[1]:
            continue
        log_p = math.log(max(calibration.score_p(scored, term, means, least), 1e-300))
        adjusted = log_p + test.log_p_adjusted - test.log_p_raw
        if adjusted < math.log(tree.options["alpha_split"]):
            tree = grow_on(split.variable)
            root, *rest = tree.nodes
            tests = {**root.tests, split.variable: replace(test, log_p_raw=log_p)}
            found = root.split and replace(root.split, log_p_adjusted=adjusted, forced=False)
            return replace(tree, nodes=(replace(root, split=found, tests=tests), *rest))
    return tree


def confirmed(tree: FirmRecord, variables: Variables, scored: Scored, means: Floats) -> FirmRecord:
    """Prune the splits that show no difference in how wrong the model itself is.

    The children must still differ when their node is recalibrated by itself, as the root was, or
    the model is equally wrong throughout it. They must also differ without any recalibration, which
    shrinks a noisy model's signal with its noise. A test's statistic, and so about the log of its
    p-value, falls with the sum of squares between the children.
    """
    if len(tree.nodes) == 1:
        return tree
    reaching = rows_by_node(tree, variables.stops(tree))
    children = np.zeros(len(means), np.uint16)
    scales = calibration.pearson_scales(scored, means)

    def is_weak(node: FirmNode) -> bool:
        assert node.split is not None
        inside = reaching[node.id]
        for place, child in enumerate(node.children):
            children[reaching[child]] = place
        own, groups = scored.take(inside), children[inside]
        sizes = np.bincount(groups, own.case_weights)

        def between(expected: Floats) -> float:
            sums = np.bincount(groups, own.case_weights * (own.actual - expected) * scales[inside])
            return np.sum((sums - sizes * sums.sum() / sizes.sum()) ** 2 / sizes)

        others = [own.predicted, *([calibration.recalibrated(own)] if node.parent else [])]
        lost = 1 - min(map(between, others)) / max(between(means[inside]), 1e-300)
        log_p_raw = max(getattr(node.tests[node.split.variable], "log_p_raw", 0.0), -1e9)
        log_p = node.split.log_p_adjusted - lost * log_p_raw
        return log_p > math.log(tree.options["alpha_split"])

    return replace(tree, nodes=prune_nodes(tree.nodes, is_weak))
