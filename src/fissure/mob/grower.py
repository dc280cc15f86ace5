"""Grow a model tree (Zeileis, Hothorn and Hornik, 2008)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from fissure import limits
from fissure.errors import FitError, OptionError, listing, suggestion
from fissure.mob.analysis import Bud, Decision, Problem, decide, untested_reason
from fissure.mob.covariance import reported_fit
from fissure.mob.options import ModelTreeOptions
from fissure.mob.rows import Arranged, NodeRows, arrange, divide, places_of
from fissure.mob.scores import standardized_scores
from fissure.models.base import Fit
from fissure.runtime.progress import progress
from fissure.runtime.threads import run_task_queue, thread_budget, thread_map
from fissure.tree.records import ModelNode, whole_if_possible

_CASES_PER_COEFFICIENT = 10
_WORK_WORTH_THREADS = 100_000  # rows times coefficients; below it, threads only queue for Python


class Growth(NamedTuple):
    """A grown tree."""

    nodes: list[ModelNode]  # level by level, and numbered in that order
    options: ModelTreeOptions  # with `min_child_size` resolved
    notes: list[str]


@dataclass(frozen=True, slots=True)
class _Outcome:
    node: ModelNode  # with no ids yet
    n_children: int
    n_failed: int
    approximated: Sequence[str]


def plant(
    problem: Problem, rows: NodeRows, n_responses: int, n_threads: int
) -> tuple[Problem, list[Bud]]:
    """Fit the root and sort its variables. Return the problem with its sizes settled, and the root.

    `n_responses` counts the columns on the formula's left side.
    """
    stable = problem.options.ties == "rows"
    jobs: list[Callable[[], Any]] = [partial(_fit_root, problem, rows, n_responses)]
    jobs += [partial(arrange, column, rows, stable=stable) for column in problem.columns]
    if not problem.model.runs_in_threads or len(rows) * len(jobs) < _WORK_WORTH_THREADS:
        n_threads = 1
    (problem, root), *variables = thread_map(lambda job: job(), jobs, n_threads)
    return problem, [replace(root, variables=variables)]


def _fit_root(problem: Problem, rows: NodeRows, n_responses: int) -> tuple[Problem, Bud]:
    """Unlike another node's, a failure of the root's fit or scores is an error."""
    model, options = problem.model, problem.options
    fit = model.fit(rows.data)
    _check_root(fit, options)
    least = options.min_child_size or 0
    if options.min_child_share is not None:
        least = max(least, math.ceil(round(options.min_child_share * rows.size, 6)), 1)
    least = least or math.ceil(_CASES_PER_COEFFICIENT * max(model.n_charged(fit), 1) / n_responses)
    options = replace(options, min_child_size=least)
    is_tested = not untested_reason(options, fit, rows.size, 0)
    scores = [standardized_scores(model, rows, fit, options)] if is_tested else []
    root = Bud(path=(), rows=rows, fit=fit, variables=[], scores=scores)
    return replace(problem, options=options), root


def grow(problem: Problem, root: list[Bud], n_threads: int) -> Growth:
    """Grow from the root. Each bud is alone in a list, which is emptied to free its rows."""
    outcomes: dict[tuple[int, ...], _Outcome] = {}

    def develop(held: list[Bud], n_threads: int) -> list[list[Bud]]:
        path, n_rows = held[0].path, len(held[0].rows)
        limits.TREE_DEPTH.check(len(path), "The tree")
        outcomes[path], buds = _develop(problem, held.pop(), n_threads)
        advance(0 if buds else n_rows)
        return [[bud] for bud in buds]

    def work(held: list[Bud]) -> int:
        return len(held[0].rows) * len(held[0].fit.names)

    with progress("Growing the tree", len(root[0].rows)) as advance:
        n_threads = n_threads if problem.model.runs_in_threads else 1
        run_task_queue(develop, root, work, n_threads, _WORK_WORTH_THREADS)
    paths = sorted(outcomes, key=lambda path: (len(path), path))
    ids, nodes = {path: number for number, path in enumerate(paths, 1)}, []
    for path in paths:
        children = tuple(ids[*path, i] for i in range(outcomes[path].n_children))
        parent = ids[path[:-1]] if path else None
        nodes.append(replace(outcomes[path].node, id=ids[path], parent=parent, children=children))
    n_failed = sum(outcome.n_failed for outcome in outcomes.values())
    approximated = dict.fromkeys(name for path in paths for name in outcomes[path].approximated)
    return Growth(nodes, problem.options, _notes(problem.options, n_failed, list(approximated)))


def _develop(problem: Problem, bud: Bud, n_threads: int) -> tuple[_Outcome, list[Bud]]:
    with thread_budget(n_threads):
        decision = decide(problem, bud, n_threads)
    node = ModelNode(
        id=0,
        parent=None,
        depth=len(bud.path),
        n=whole_if_possible(bud.rows.size),
        stop_reason=decision.stop_reason,
        split=decision.split,
        tests=decision.tests,
        fit=reported_fit(problem.model, bud.rows, bud.fit),
    )
    path, variables = bud.path, bud.variables
    del bud  # the children hold copies of its rows
    buds = _children(problem, path, variables, decision, n_threads) if decision.split else []
    return _Outcome(node, len(buds), decision.n_failed, decision.approximated), buds


def _children(
    problem: Problem,
    path: tuple[int, ...],
    variables: list[Arranged],
    decision: Decision,
    n_threads: int,
) -> list[Bud]:
    """Deal the variables to the children. The list is emptied, so that each is freed once dealt."""
    options, children, divided = problem.options, decision.children, []
    if not all(untested_reason(options, fit, rows.size, len(path) + 1) for rows, fit in children):
        waiting, places = dict(enumerate(variables)), places_of(decision.child_rows)
        variables.clear()
        divided = thread_map(
            lambda index: divide(waiting.pop(index), decision.child_rows, places),
            list(waiting),
            n_threads,
        )
    return [
        Bud(path=(*path, i), rows=rows, fit=fit, variables=[parts[i] for parts in divided])
        for i, (rows, fit) in enumerate(children)
    ]


def _check_root(fit: Fit, options: ModelTreeOptions) -> None:
    estimated = [n for n, b in zip(fit.names, fit.coefficients, strict=True) if not math.isnan(b)]
    if not estimated:
        raise FitError(
            "The model has no coefficient that these rows can estimate, so there is nothing to "
            f"test. {' '.join(fit.notes) or 'Add an intercept or a regressor that varies.'}"
        )
    for name in options.test_coefficients or ():
        if name not in estimated:
            raise OptionError(
                f"test_coefficients names {name!r}, which the model does not estimate."
                f"{suggestion(name, estimated)} Its coefficients are {listing(estimated)}."
            )
    if options.covariance == "info" and fit.covariance is None:
        raise OptionError(
            "covariance='info' needs a model that gives the covariance of its coefficients. "
            "Return one from the fit, or use 'opg'."
        )


def _notes(options: ModelTreeOptions, n_failed: int, approximated: Sequence[str]) -> list[str]:
    notes = []
    if n_failed:
        notes.append(f"Candidate splits skipped because a child could not be fitted: {n_failed:,}.")
    if approximated:
        notes.append(
            f"Not every grouping of {listing(approximated)} was tried, because a node held more "
            f"than max_enumerated_levels = {options.max_enumerated_levels} levels."
        )
    return notes
