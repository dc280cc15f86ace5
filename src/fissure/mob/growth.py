"""Grow a model tree (Zeileis, Hothorn and Hornik, 2008)."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from fissure import limits
from fissure.data.encoding import Column
from fissure.errors import FitError, OptionError, listing, suggestion
from fissure.inference.dependence import Dependence
from fissure.mob.analysis import Decision, decide, untested_reason
from fissure.mob.covariance import reported_fit
from fissure.mob.criteria import finished, root_deviance
from fissure.mob.evidence.clipping import clipped
from fissure.mob.evidence.node import PendingNode, TreeSetup
from fissure.mob.options import ModelTreeOptions
from fissure.mob.request import EncodedCall
from fissure.mob.rows import NodeRows, NodeVariable, divide, places_of
from fissure.mob.scores import standardized_scores
from fissure.models.base import Fit
from fissure.runtime.progress import progress
from fissure.runtime.threads import run_task_queue, thread_budget, thread_map
from fissure.tree.pruning import numbered
from fissure.tree.records import ModelTreeRecord, Path, whole_if_possible
from fissure.tree.variances import events_and_variances

_CASES_PER_COEFFICIENT = 10
_FLOOR_SHARE = 0.02
_WORK_WORTH_THREADS = 100_000  # rows times coefficients; below it, threads only queue for Python


@dataclass(kw_only=True)
class Growth:
    """One tree of a call, on some of its rows. Its nodes' rows are freed as soon as they can be."""

    empty: ModelTreeRecord  # all but the nodes
    setup: TreeSetup
    root: list[PendingNode]  # each pending node is alone in a list, emptied to free its rows
    n_threads: int
    dependence: Dependence | None = None  # given, each node gets its variance on the way
    _fields: dict[Path, dict[str, Any]] = field(default_factory=dict)
    _decisions: dict[Path, Decision] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        call: EncodedCall,
        rows: NodeRows,
        variable_of: Callable[[Column], NodeVariable],
        seed: int | None = None,
    ) -> Self:
        """Fit the root, while `variable_of` gives each variable in these rows."""
        request, model, columns = call.request, call.specification.model, call.table.columns
        seed = request.seed if seed is None else seed
        setup = TreeSetup(model=model, columns=columns, options=request.options, seed=seed)
        n_responses = len(call.specification.response.expressions)
        jobs: list[Callable[[], Any]] = [partial(_fit_root, setup, rows, n_responses)]
        jobs += [partial(variable_of, column) for column in columns]
        n_threads = request.n_threads if model.runs_in_threads else 1
        is_small = len(rows) * len(jobs) < _WORK_WORTH_THREADS
        (setup, root), *variables = thread_map(operator.call, jobs, 1 if is_small else n_threads)
        root.variables.extend(variables)
        resolved: dict[str, Any] = {"seed": seed, "min_child_size": setup.options.min_child_size}
        if rows.data.weights_are_sampling:  # Kish's, at mean 1
            weights = rows.data.weights
            resolved["design_effect"] = float(weights @ weights / weights.sum())
        empty = replace(call.record(**resolved), sample=replace(call.sample, n_used=len(rows)))
        return cls(empty=empty, setup=setup, root=[root], n_threads=n_threads)

    def tree(self) -> ModelTreeRecord:
        """Grow and prune the tree."""
        sample, options = self.empty.sample, self.setup.options
        with progress("Growing the tree", sample.n_used) as advance:
            expand = partial(self._expand, advance)
            run_task_queue(expand, self.root, _work, self.n_threads, _WORK_WORTH_THREADS)
        notes = _notes(options, [self._decisions[path] for path in sorted(self._decisions)])
        sample = replace(sample, notes=(*sample.notes, *notes))
        return finished(replace(self.empty, nodes=numbered(self._fields), sample=sample), options)

    def _expand(
        self, advance: Callable[[float], None], held: list[PendingNode], n_threads: int
    ) -> list[list[PendingNode]]:
        setup, node = self.setup, held.pop()
        path, variables, n_rows = node.path, node.variables, len(node.rows)
        limits.TREE_DEPTH.check(len(path), "The tree")
        with thread_budget(n_threads):
            decision = self._decisions[path] = decide(setup, node, n_threads)
            self._fields[path] = self._described(node, decision)
        del node  # the children hold copies of its rows
        children = _children(setup, path, variables, decision, n_threads) if decision.split else []
        decision.children = decision.child_rows = ()
        advance(0 if children else n_rows)
        return [[child] for child in children]

    def _described(self, node: PendingNode, decision: Decision) -> dict[str, Any]:
        model, options, rows, fit = self.setup.model, self.setup.options, node.rows, node.fit
        node.scores.clear()
        fields = {
            "n": whole_if_possible(rows.size),
            "stop_reason": decision.stop_reason,
            "split": decision.split,
            "tests": decision.tests,
            "fit": reported_fit(model, rows, fit) if options.std_errors == "model" else fit,
        }
        if self.dependence is None:
            return fields
        children = zip(decision.child_rows, (own for _, own in decision.children), strict=True)
        units = self.dependence.take(rows.positions)
        return fields | events_and_variances(model, rows.data, fit, children, units)


def _work(held: list[PendingNode]) -> int:
    return len(held[0].rows) * len(held[0].fit.names)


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


def _children(
    setup: TreeSetup,
    path: Path,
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
