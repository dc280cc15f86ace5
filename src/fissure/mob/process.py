"""The fluctuation process behind a node's test of a variable, for drawing."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fissure.data.encoding import Column, encode
from fissure.data.types import Variable
from fissure.errors import OptionError, listing
from fissure.mob.evidence.instability import log_sidak
from fissure.mob.evidence.node import Evidence, PendingNode, TreeSetup, forms_of
from fissure.mob.evidence.statistics import BETWEEN_LEVELS, LARGEST_ENTRY
from fissure.mob.options import ModelTreeOptions
from fissure.mob.refit import positions_by_node, rows_of
from fissure.mob.rows import node_variable
from fissure.mob.scores import standardized_scores
from fissure.runtime.arrays import Floats
from fissure.tree.records import Group, ModelNode, ModelTreeRecord, Training


@dataclass(frozen=True, slots=True, kw_only=True)
class Process:
    """A test, laid out along its variable.

    If `cumulative`, there is a point for each candidate cut and the statistic is the largest of
    `values`. Otherwise there is a point for each level, and the statistic is their sum.
    """

    variable: Variable
    cumulative: bool
    points: Floats | Group  # a numeric variable's last value left of each cut, or else levels
    values: Floats  # on the scale of χ²
    components: Floats  # (n_points, k): each coefficient's sum of scores, with variance 1
    names: tuple[str, ...]  # of the k coefficients
    statistic: float
    boundary: float  # the statistic at which the adjusted large-sample p-value is alpha


def fluctuation_process(
    tree: ModelTreeRecord, training: Training, node_id: int = 1, variable: str | None = None
) -> Process:
    """Repeat a node's test of a variable: by default the one it split on, or else the strongest.

    With missing values, this is the test along the order if there is one, and otherwise that of
    the rows with a value (True) against the others (None).
    """
    node, options = tree.node(node_id), ModelTreeOptions.from_plain(tree.options)
    tested = [name for name, test in node.tests.items() if not math.isnan(test.log_p)]
    described = tree.variable(_chosen(node, tested, variable))
    frame = training.rows.iloc[positions_by_node(tree, training.rows)[node.id]]
    model, rows = tree.model, rows_of(tree, frame)
    column = Column(described, encode(described, frame[described.name]))
    setup = TreeSetup(model=model, columns=[column], options=options, seed=0)
    fit, in_node = model.fit(rows.data, node.fit), node_variable(column, rows, stable=True)
    forms, found = (
        forms_of(setup, PendingNode(path=(), rows=rows, fit=fit, variables=[in_node])),
        [],
    )
    for form in forms:
        form.scores.append(standardized_scores(model, form.rows, form.fit, options, by_name=True))
        if (
            form.scores[0] is not None
            and (evidence := Evidence(setup, form, [0], 1)).results[0].parts
        ):
            found.append((evidence.results[0], evidence.scores))
            if evidence.refine(0, by_name=True):
                found.append((evidence.results[0], evidence.scores_for(0)))
    if not found:
        raise OptionError(f"The rows of node {node.id} are too few to test. Choose another node.")
    recorded = node.tests[described.name].statistic  # which tells the form that the tree took
    result, scores = min(found, key=lambda pair: abs(pair[0].statistic - recorded))
    test, cells = result.parts[0], result.parts[0].cells()
    cumulative = test.form != BETWEEN_LEVELS
    components = _components(cells.sums(scores.values), cells.sizes / rows.size, cumulative)
    if test.signs is not None:
        components = test.signs.terms.sum(axis=0)
        if test.signs.ordered and not cumulative:  # two levels share one contrast
            components = np.vstack([components, -components]) / math.sqrt(2)
    squares = np.square(components)
    values = squares.max(axis=1) if test.form == LARGEST_ENTRY else squares.sum(axis=1)
    largest = np.full(len(cells.sizes) + 1, -np.inf)
    np.fmax.at(largest, cells.of_row, column.values)
    n_tests = len(result.parts) * len(forms) * (len(tested) if options.adjust_for_predictors else 1)
    share = node.n / tree.nodes[0].n if options.alpha_by_share else 1.0
    log_level = log_sidak(math.log(max(options.alpha * share, 1e-300)), 1 / n_tests)
    return Process(
        variable=described,
        cumulative=cumulative,
        points=_points(described, largest[: len(values)], cumulative),
        values=values,
        components=components,
        names=scores.names,
        statistic=test.statistic,
        boundary=_critical_value(lambda value: test.log_tail(value, len(scores.names)), log_level),
    )


def _chosen(node: ModelNode, tested: list[str], variable: str | None) -> str:
    if not tested:
        raise OptionError(f"No variable was tested in node {node.id}. Choose another node.")
    if variable is None:
        strongest = min(tested, key=lambda name: node.tests[name].log_p)
        return node.split.variable if node.split else strongest
    if variable not in tested:
        raise OptionError(
            f"Node {node.id} has no test of {variable!r}. It tested {listing(tested)}."
        )
    return variable


def _components(sums: Floats, shares: Floats, cumulative: bool) -> Floats:
    whole = shares.sum()
    sums = sums - np.outer(shares / whole, sums.sum(axis=0))
    if not cumulative:
        return sums / np.sqrt(shares)[:, np.newaxis]
    before = shares.cumsum()[:-1, np.newaxis]
    return sums.cumsum(axis=0)[:-1] / np.sqrt(before * (whole - before) / whole)


def _points(variable: Variable, largest: Floats, cumulative: bool) -> Floats | Group:
    if variable.kind == "numeric":
        return largest if cumulative else (True, None)
    return tuple(None if code < 0 else variable.levels[int(code)] for code in largest)


def _critical_value(log_tail: Callable[[float], float], log_level: float) -> float:
    """Invert a null distribution by bisection."""
    low, high = 0.0, 16.0
    while log_tail(high) > log_level and high < 1e6:  # a few clusters may never reach it
        low, high = high, 2 * high
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if log_tail(middle) > log_level else (low, middle)
    return high
