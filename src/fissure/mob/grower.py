"""Grow a model tree level by level (Zeileis, Hothorn and Hornik, 2008)."""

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
from fissure.runtime.allowance import lending
from fissure.runtime.progress import progress
from fissure.runtime.threads import thread_map
from fissure.tree.records import Node, whole_if_possible

_CASES_PER_COEFFICIENT = 10
_WORK_WORTH_THREADS = 100_000  # rows times coefficients; below it, threads only queue for Python


class Growth(NamedTuple):
    """A grown tree."""

    nodes: list[Node]  # level by level, and numbered in that order
    options: ModelTreeOptions  # with `min_child_size` resolved
    notes: list[str]


@dataclass(frozen=True, slots=True)
class _Outcome:
    node: Node  # with no ids yet
    buds: list[Bud]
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
    jobs += [partial(arrange, column, stable=stable) for column in problem.columns]
    n_threads = _threads(problem, len(rows) * len(problem.columns), n_threads)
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


def grow(problem: Problem, level: list[Bud], n_threads: int) -> Growth:
    """Grow from the root in `level`. The list is emptied, so that rows are freed once split."""
    nodes: list[Node] = []
    parents: list[int | None] = [None]  # of every node so far, waiting ones included
    n_failed, approximated = 0, dict[str, None]()
    with progress("Growing the tree", len(level[0].rows)) as advance:
        while level:
            limits.TREE_DEPTH.check(len(level[0].path), "The tree")
            for outcome in _develop_level(problem, level, n_threads, advance):
                node_id, first_child = len(nodes) + 1, len(parents) + 1
                children = tuple(range(first_child, first_child + len(outcome.buds)))
                parent = parents[node_id - 1]
                nodes.append(replace(outcome.node, id=node_id, parent=parent, children=children))
                parents += [node_id] * len(children)
                level += outcome.buds
                outcome.buds.clear()
                n_failed += outcome.n_failed
                approximated |= dict.fromkeys(outcome.approximated)
    return Growth(nodes, problem.options, _notes(problem.options, n_failed, list(approximated)))


def _develop_level(
    problem: Problem, level: list[Bud], n_threads: int, advance: Callable[[float], None]
) -> list[_Outcome]:
    """Take every node out of `level`. A large node gets all threads; small ones get one each."""
    waiting, sizes = dict(enumerate(level)), [len(bud.rows) for bud in level]
    n_threads = _threads(problem, sum(sizes) * len(level[0].fit.names), n_threads)
    level.clear()

    def develop(index: int, n_threads: int = 1) -> _Outcome:
        outcome = _develop(problem, waiting.pop(index), n_threads)
        advance(0 if outcome.buds else sizes[index])
        return outcome

    queue = sorted(waiting, key=lambda index: -sizes[index])
    outcomes, remaining = {}, sum(sizes)
    while queue and (len(queue) == 1 or sizes[queue[0]] * n_threads > 1.2 * remaining):
        index = queue.pop(0)
        outcomes[index] = develop(index, n_threads)
        remaining -= sizes[index]
    outcomes |= zip(queue, thread_map(develop, queue, n_threads), strict=True)
    return [outcomes[index] for index in range(len(sizes))]


def _develop(problem: Problem, bud: Bud, n_threads: int) -> _Outcome:
    with lending(n_threads):
        decision = decide(problem, bud, n_threads)
    node = Node(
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
    return _Outcome(node, buds, decision.n_failed, decision.approximated)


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


def _threads(problem: Problem, work: int, n_threads: int) -> int:
    return n_threads if problem.model.runs_in_threads and work >= _WORK_WORTH_THREADS else 1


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
