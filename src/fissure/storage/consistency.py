"""Check that the parts of a loaded tree agree with each other, which a schema cannot say."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from fissure import limits
from fissure.data.design import Design
from fissure.data.types import Variable
from fissure.models.inputs import Specification, input_variables, new_data
from fissure.tree.records import (
    FirmNode,
    FirmRecord,
    GroupingTest,
    ModelNode,
    Node,
    Split,
    Target,
    TreeRecord,
)

_DATE_RANGE = (-62_135_596_800, 253_402_300_799)  # the years 1 to 9999, in seconds since 1970


def check_tree(tree: TreeRecord) -> None:
    """Raise a `ValueError` that says what is wrong with a tree, if anything is."""
    _require(_distinct(v.name for v in tree.variables), "two variables have one name")
    variables = {variable.name: variable for variable in tree.variables}
    for variable in variables.values():
        _check_variable(variable)
    for name in {"alpha", "alpha_split", "alpha_merge"} & tree.options.keys():
        level = tree.options[name]
        _require(isinstance(level, int | float) and 0 <= level <= 1, f"{name} is not a level")
    _check_shape(tree.nodes)
    for node in tree.nodes:
        _require(set(node.tests) <= set(variables), f"node {node.id} tests an unknown variable")
        for name, test in node.tests.items():
            if isinstance(test, GroupingTest):
                _check_groups(node, test.groups, variables[name])
        if node.split is not None:
            _require(node.split.variable in variables, f"node {node.id} has an unknown variable")
            _check_split(node, node.split, variables[node.split.variable])
    if isinstance(tree, FirmRecord):
        _check_outcomes(tree.target, tree.nodes)
    else:
        _check_fits(tree.specification, tree.nodes)
    for marginal in tree.marginals:
        n_bins = len(variables[marginal.variable].levels) or len(marginal.cuts) + 1
        _require(len(marginal.sizes) == n_bins + 2, f"{marginal.variable!r} has the wrong bins")
    size = len((tree.classes or [0]) if isinstance(tree, FirmRecord) else tree.nodes[0].fit.names)
    for node in tree.nodes:
        for own in filter(None, [node.variance, node.children_variance]):
            length = size if own is node.variance else len(own.df)
            third = own.df if own.skewness is None else own.skewness
            shapes = own.covariance.shape, own.df.shape, third.shape
            fault = f"the variance of node {node.id} has the wrong shape"
            _require(shapes == ((length, length), (length,), (length,)), fault)


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _distinct(values: Iterable[object]) -> bool:
    values = list(values)
    return len(set(values)) == len(values)


def _check_variable(variable: Variable) -> None:
    name, cuts = f"the variable {variable.name!r}", variable.cutpoints or ()
    limits.LEVELS.check(len(variable.levels), f"Column {variable.name!r}")
    _require(_distinct(variable.levels), f"{name} repeats a level")
    _require(variable.floating not in variable.levels, f"{name} lists its floating value")
    _require(all(a < b for a, b in itertools.pairwise(cuts)), f"{name} has unordered cutpoints")
    if variable.kind == "numeric":
        _require(not variable.levels and variable.floating is None, f"{name} cannot have levels")
    else:
        _require(
            not cuts and not (variable.is_date or variable.is_duration), f"{name} is not numeric"
        )
    _require(all(_is_cut(cut, variable) for cut in cuts), f"{name} has an impossible date")


def _is_cut(value: object, variable: Variable) -> bool:
    low, high = _DATE_RANGE if variable.is_date else (-math.inf, math.inf)
    return isinstance(value, int | float) and (low < value < high or value == math.inf)


def _check_shape(nodes: Sequence[Node]) -> None:
    root = nodes[0]
    _require((root.id, root.parent, root.depth) == (1, None, 0), "the first node is not the root")
    _require(all(a.id < b.id for a, b in itertools.pairwise(nodes)), "the ids do not increase")
    expected: dict[int, tuple[int | None, int]] = {1: (None, 0)}
    for node in nodes:
        limits.TREE_DEPTH.check(node.depth, "The tree")
        place = expected.pop(node.id, None)
        _require(place == (node.parent, node.depth), f"node {node.id} and its parent disagree")
        _require(node.n > 0, f"node {node.id} is empty")
        is_leaf = node.split is None
        _require(is_leaf == (not node.children), f"node {node.id} lacks a split or children")
        _require(node.stop_reason or not is_leaf, f"node {node.id} has no reason to stop")
        for child in node.children:
            _require(child not in expected, f"node {child} is listed as a child twice")
            expected[child] = (node.id, node.depth + 1)
    _require(not expected, f"node {next(iter(expected), None)} is absent or out of order")


def _check_split(node: Node, split: Split, variable: Variable) -> None:
    fault = f"the split of node {node.id} does not suit its variable or its children"
    _require((split.missing_child or 0) < len(node.children), fault)
    if split.groups is not None:
        _require(split.threshold is None and len(split.groups) == len(node.children) > 1, fault)
        _check_groups(node, split.groups, variable)
        if variable.kind == "numeric":  # each child's bins form one interval
            owners = {v: at for at, group in enumerate(split.groups) for v in group if v}
            runs = itertools.groupby(owners[value] for value in sorted(owners))
            _require(_distinct(owner for owner, _ in runs), fault)
    elif variable.kind == "numeric":
        cuts = split.thresholds
        _require(len(node.children) == len(cuts) + 1, fault)
        _require(all(_is_cut(cut, variable) for cut in cuts), fault)
        _require(list(cuts) == sorted(set(cuts)), fault)
    else:
        _require(len(node.children) == 2 and split.threshold in variable.levels, fault)


def _check_groups(node: Node, groups: Sequence[Sequence[object]], variable: Variable) -> None:
    bins = range(1, len(variable.cutpoints or ()) + 2)
    known = {None, *(bins if variable.kind == "numeric" else variable.levels)}
    values = list(itertools.chain.from_iterable(groups))
    _require(
        all(groups) and _distinct(values) and known.issuperset(values),
        f"node {node.id} groups values that {variable.name!r} does not have, or has one twice",
    )


def _check_outcomes(target: Target, nodes: Sequence[FirmNode]) -> None:
    _check_variable(target.variable)
    n_classes = len(target.variable.levels)
    shape = [n_classes] * n_classes
    _require(target.costs is None or list(map(len, target.costs)) == shape, "costs are not square")
    for node in nodes:
        fault = f"the outcome of node {node.id} does not suit the response"
        counts, mean = node.outcome.counts, node.outcome.mean
        if n_classes:
            _require(counts and len(counts) == n_classes, fault)
            _require(math.isclose(sum(counts or ()), node.n, rel_tol=1e-6), fault)
        else:
            _require(counts is None and mean is not None, fault)


def _check_fits(specification: Specification, nodes: Sequence[ModelNode]) -> None:
    designs = [d for d in (specification.design, specification.precision_design) if d is not None]
    for design in designs:
        _check_design(design)
    model = specification.model
    names = [*(v.name for v in input_variables(specification)), *specification.response.columns]
    no_rows = pd.DataFrame(dict.fromkeys(names, np.empty(0)))
    data = new_data(specification, no_rows, with_response=bool(model.prediction_kinds))
    _require(data.y.shape[1] == specification.n_responses, "the response does not suit the model")
    for design, X in zip(designs, (data.X, data.X_precision), strict=False):
        _require(
            X is not None and X.shape[1] == len(design.names),
            "a design's names do not suit its terms",
        )
    for node in nodes:
        fault = f"the fit of node {node.id} does not suit the model"
        size = len(node.fit.names)
        _require(len(node.fit.coefficients) == size, fault)
        _require(node.fit.covariance is None or node.fit.covariance.shape == (size, size), fault)
        if node.item_tests is not None:
            delta, z = node.item_tests.delta, node.item_tests.z
            _require(delta.ndim == 2 and delta.size > 0 and z.shape == delta.shape, fault)
            _require(len(delta) == specification.n_responses, fault)
        root = nodes[0].fit
        _require(root.names == node.fit.names, fault)
        try:
            model.check_loaded(root, node.fit)
        except ValueError as error:
            raise ValueError(f"{fault}: {error}") from error
        if model.prediction_kinds:
            model.predict(node.fit, data, model.prediction_kinds[0])


def _check_design(design: Design) -> None:
    limits.DESIGN_COLUMNS.check(len(design.names), "The model")
    expressions = sorted(factor.expression for factor in design.factors)
    used = sorted(set(itertools.chain.from_iterable(design.terms)))
    _require(expressions == used, "a design's factors do not suit its terms")
    _require(len(design.term_of_column) == len(design.names), "a design lacks a column's term")
    for factor in design.factors:
        if factor.variable is not None:
            _check_variable(factor.variable)
            lengths = set(map(len, (factor.contrasts or {}).values()))
            _require(lengths <= {len(factor.variable.levels)}, "contrasts do not suit the levels")
