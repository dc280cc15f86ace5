"""Grow a model tree (Zeileis, Hothorn and Hornik, 2008)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from fissure import limits
from fissure.data.encoding import Column
from fissure.errors import FitError, OptionError, listing, suggestion
from fissure.inference.dependence import Dependence
from fissure.mob.analysis import Decision, decide, untested_reason
from fissure.mob.covariance import reported_fit
from fissure.mob.criteria import root_deviance
from fissure.mob.evidence.clipping import clipped
from fissure.mob.evidence.node import PendingNode, TreeSetup
from fissure.mob.options import ModelTreeOptions
from fissure.mob.rows import NodeRows, NodeVariable, divide, places_of
from fissure.mob.scores import standardized_scores
from fissure.models.base import Fit
from fissure.runtime.progress import progress
from fissure.runtime.threads import run_task_queue, thread_budget, thread_map
from fissure.tree.records import ModelNode, whole_if_possible
from fissure.tree.variances import children_variance, events_and_variance

_CASES_PER_COEFFICIENT = 10
_FLOOR_SHARE = 0.02
_WORK_WORTH_THREADS = 100_000  # rows times coefficients; below it, threads only queue for Python


class Growth(NamedTuple):
    """A grown tree."""

    nodes: tuple[ModelNode, ...]  # numbered depth first
    notes: list[str]


class _Analysed(NamedTuple):
    """What is kept of a node once its rows are freed."""

    size: float
    fit: Fit
    decision: Decision
    estimates: dict[str, Any]


def fit_root(
    setup: TreeSetup,
    rows: NodeRows,
    variable_of: Callable[[Column], NodeVariable],
    n_responses: int,
    n_threads: int,
) -> tuple[TreeSetup, list[PendingNode]]:
    """Return the setup with `min_child_size` resolved, and the root alone in a list.

    `variable_of` gives each variable in these rows, and runs beside the fit. `n_responses` counts
    the columns on the formula's left side.
    """
    jobs: list[Callable[[], Any]] = [partial(_fit_root, setup, rows, n_responses)]
    jobs += [partial(variable_of, column) for column in setup.columns]
    if not setup.model.runs_in_threads or len(rows) * len(jobs) < _WORK_WORTH_THREADS:
        n_threads = 1
    (setup, root), *variables = thread_map(lambda job: job(), jobs, n_threads)
    root.variables.extend(variables)
    return setup, [root]


def smallest_child(
    options: ModelTreeOptions, n_coefficients: int, size: float, n_responses: int
) -> int:
    """Return the fewest cases in a child, for a root of `size` cases."""
    least = options.min_child_size or 0
    if options.min_child_share is not None:
        least = max(least, math.ceil(round(options.min_child_share * size, 6)), 1)
    return least or max(
        math.ceil(_CASES_PER_COEFFICIENT * max(n_coefficients, 1) / n_responses),
        min(options.min_child_floor, math.ceil(round(_FLOOR_SHARE * size, 6))),
    )


def _fit_root(setup: TreeSetup, rows: NodeRows, n_responses: int) -> tuple[TreeSetup, PendingNode]:
    """Unlike another node's, a failure of the root's fit or scores is an error."""
    model, options = setup.model, setup.options
    fit = model.fit(rows.data)
    _check_root(fit, options, is_subsample=len(rows) < len(setup.columns[0].values))
    least = smallest_child(options, model.n_penalised(fit), rows.size, n_responses)
    options = replace(options, min_child_size=least)
    is_tested = not untested_reason(options, fit, rows.size, 0)
    scores = [standardized_scores(model, rows, fit, options)] if is_tested else []
    root = PendingNode(path=(), rows=rows, fit=fit, variables=[], scores=scores)
    least_gain = 0.0
    if options.min_effect and is_tested:
        _, tamed = clipped(model, rows, fit) or (rows, fit)
        least_gain = options.min_effect * root_deviance(model, tamed, rows.size)
    return replace(setup, options=options, root_size=rows.size, least_gain=least_gain), root


def grow(
    setup: TreeSetup, root: list[PendingNode], n_threads: int, dependence: Dependence | None = None
) -> Growth:
    """Grow from the root. Each pending node is alone in a list, emptied to free its rows.

    Given the `dependence` of the table's rows, each node gets its `events_and_variance` on the way.
    """
    done: dict[tuple[int, ...], _Analysed] = {}

    def expand(held: list[PendingNode], n_threads: int) -> list[list[PendingNode]]:
        node = held.pop()
        path, variables, n_rows = node.path, node.variables, len(node.rows)
        limits.TREE_DEPTH.check(len(path), "The tree")
        fit, units = node.fit, dependence and dependence.take(node.rows.positions)
        with thread_budget(n_threads):
            estimates = (
                events_and_variance(setup.model, node.rows.data, fit, units) if units else {}
            )
            decision = decide(setup, node, n_threads)
        if units and "variance" in estimates:
            parts = list(
                zip(decision.child_rows, (own for _, own in decision.children), strict=True)
            )
            estimates["children_variance"] = children_variance(
                setup.model, node.rows.data, parts, units
            )
        if setup.options.std_errors == "model":
            fit = reported_fit(setup.model, node.rows, fit)
        done[path] = _Analysed(node.rows.size, fit, decision, estimates)
        del node  # the children hold copies of its rows
        children = _children(setup, path, variables, decision, n_threads) if decision.split else []
        decision.children = decision.child_rows = ()
        advance(0 if children else n_rows)
        return [[child] for child in children]

    def work(held: list[PendingNode]) -> int:
        return len(held[0].rows) * len(held[0].fit.names)

    with progress("Growing the tree", len(root[0].rows)) as advance:
        n_threads = n_threads if setup.model.runs_in_threads else 1
        run_task_queue(expand, root, work, n_threads, _WORK_WORTH_THREADS)
    ids = {path: number for number, path in enumerate(sorted(done), 1)}
    children: dict[tuple[int, ...], list[int]] = {path: [] for path in ids}
    for path in list(ids)[1:]:
        children[path[:-1]].append(ids[path])
    nodes = tuple(
        ModelNode(
            id=ids[path],
            parent=ids[path[:-1]] if path else None,
            children=tuple(children[path]),
            depth=len(path),
            n=whole_if_possible(done[path].size),
            stop_reason=done[path].decision.stop_reason,
            split=done[path].decision.split,
            tests=done[path].decision.tests,
            fit=done[path].fit,
            **done[path].estimates,
        )
        for path in ids
    )
    return Growth(nodes, _notes(setup.options, [done[path].decision for path in ids]))


def _children(
    setup: TreeSetup,
    path: tuple[int, ...],
    variables: list[NodeVariable],
    decision: Decision,
    n_threads: int,
) -> list[PendingNode]:
    """Divide the variables among the children. The list is emptied, to free each in turn."""
    options, children, divided = setup.options, decision.children, []
    if not all(untested_reason(options, fit, rows.size, len(path) + 1) for rows, fit in children):
        waiting, places = dict(enumerate(variables)), places_of(decision.child_rows)
        variables.clear()
        divided = thread_map(
            lambda index: divide(waiting.pop(index), decision.child_rows, places),
            list(waiting),
            n_threads,
        )
    return [
        PendingNode(path=(*path, i), rows=rows, fit=fit, variables=[parts[i] for parts in divided])
        for i, (rows, fit) in enumerate(children)
    ]


def _check_root(fit: Fit, options: ModelTreeOptions, *, is_subsample: bool) -> None:
    estimated = [n for n, b in zip(fit.names, fit.coefficients, strict=True) if not math.isnan(b)]
    if not estimated:
        raise FitError(
            "The model has no coefficient that these rows can estimate, so there is nothing to "
            f"test. {' '.join(fit.notes) or 'Add an intercept or a regressor that varies.'}"
        )
    for name in options.test_coefficients or ():
        if name not in (fit.names if is_subsample else estimated):  # it may lack a rare level
            raise OptionError(
                f"test_coefficients names {name!r}, which the model does not estimate."
                f"{suggestion(name, estimated)} Its coefficients are {listing(estimated)}."
            )
    if options.covariance == "info" and fit.covariance is None:
        raise OptionError(
            "covariance='info' needs a model that gives the covariance of its coefficients. "
            "Return one from the fit, or use 'opg'."
        )


def _notes(options: ModelTreeOptions, decisions: Sequence[Decision]) -> list[str]:
    notes, n_failed = [], sum(decision.n_failed for decision in decisions)
    approximated = list(dict.fromkeys(name for one in decisions for name in one.approximated))
    if n_failed:
        notes.append(f"Candidate splits skipped because a child could not be fitted: {n_failed:,}.")
    if approximated:
        notes.append(
            f"Not every grouping of {listing(approximated)} was tried, because a node held more "
            f"than max_enumerated_levels = {options.max_enumerated_levels} levels."
        )
    return notes
