"""Decide one node: test every variable, confirm the best, and search it for a split."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fissure.data.encoding import Column
from fissure.errors import FitError
from fissure.mob.calibration import Calibration, PValue
from fissure.mob.contrast import log_p_of_difference
from fissure.mob.instability import Cells, Tester, VariableTests, adjusted, log_sidak
from fissure.mob.options import ModelTreeOptions
from fissure.mob.rows import NodeRows, NodeVariable
from fissure.mob.scores import Scores, information_proportions, standardized_scores
from fissure.mob.splitting import Partition, SplitSearch
from fissure.models.base import Fit, NodeModel
from fissure.runtime.arrays import Floats, Ints
from fissure.runtime.threads import thread_map
from fissure.tree.records import Split, StopReason, VariableTest

_TIE = 1e-9  # log p-values this close, relatively, differ only by rounding


@dataclass(frozen=True, slots=True, kw_only=True)
class TreeSetup:
    """The model, variables and options, which are the same in every node."""

    model: NodeModel
    columns: Sequence[Column]  # the partitioning variables, in all the table's rows
    options: ModelTreeOptions  # with `min_child_size` resolved
    seed: int


@dataclass(frozen=True, slots=True, kw_only=True)
class PendingNode:
    """A node that has been fitted, and awaits its analysis."""

    path: tuple[int, ...]  # which child it is at each step from the root
    rows: NodeRows
    fit: Fit
    variables: list[NodeVariable]
    scores: list[Scores | None] = field(default_factory=list)  # held only while they are needed


@dataclass(kw_only=True)
class Decision:
    """What becomes of a node. It has a `stop_reason` or a `split`."""

    stop_reason: StopReason | None = None
    tests: dict[str, VariableTest] = field(default_factory=dict)
    split: Split | None = None
    child_rows: Sequence[Ints] = ()
    children: Sequence[tuple[NodeRows, Fit]] = ()
    n_failed: int = 0  # candidate splits that could not be fitted
    approximated: Sequence[str] = ()  # variables whose groupings were not all tried


def untested_reason(
    options: ModelTreeOptions, fit: Fit, size: float, depth: int
) -> StopReason | None:
    """Return why a node is a leaf whatever its tests would say."""
    if fit.separated and options.separation == "stop":
        return "separation"
    if options.max_depth is not None and depth >= options.max_depth:
        return "max_depth"
    return "min_child_size" if size < 2 * (options.min_child_size or 1) * (1 - 1e-12) else None


def decide(setup: TreeSetup, node: PendingNode, n_threads: int) -> Decision:
    """Analyse a node."""
    if reason := untested_reason(setup.options, node.fit, node.rows.size, len(node.path)):
        return Decision(stop_reason=reason)
    if _scores(setup, node) is None:
        return Decision(stop_reason="tests_failed")
    return _Analysis(setup, node, n_threads).decision()


def _scores(setup: TreeSetup, node: PendingNode) -> Scores | None:
    if not node.scores:
        try:
            node.scores.append(standardized_scores(setup.model, node.rows, node.fit, setup.options))
        except FitError:
            return None
    return node.scores[0]


class _Analysis:
    def __init__(self, setup: TreeSetup, node: PendingNode, n_threads: int) -> None:
        self.setup, self.node, self.n_threads = setup, node, n_threads
        self.options = setup.options
        self.seed = (setup.seed, len(node.path), *node.path)
        self.results = self._test_variables()
        n_tested = sum(bool(result.parts) for result in self.results.values())
        self.n_variables = max(n_tested, 1) if self.options.adjust_for_predictors else 1
        self.log_alpha = math.log(self.options.alpha) if self.options.alpha else -math.inf
        self.search = SplitSearch(
            model=setup.model, rows=node.rows, fit=node.fit, options=self.options
        )
        self.tests = {
            self._name(index): VariableTest(
                statistic=result.statistic,
                log_p=result.log_p,
                log_p_adjusted=adjusted(result.log_p, self.n_variables),
            )
            for index, result in self.results.items()
        }

    @property
    def scores(self) -> Scores:
        scores = _scores(self.setup, self.node)
        assert scores is not None
        return scores

    def decision(self) -> Decision:
        """Split on the most significant variable that is confirmed and can be split."""
        testable = any(result.parts for result in self.results.values())
        decision = Decision(stop_reason="not_significant" if testable else "no_active_predictor")
        for index, p_value in self._significant():
            attempt = self._attempt(index, p_value)
            if attempt.stop_reason != "not_significant":
                decision = attempt
                if attempt.split or not self.options.runner_up:
                    break
        decision.tests, decision.n_failed = self.tests, self.search.n_failed
        decision.approximated = tuple(self.search.approximated)
        return decision

    def _name(self, index: int) -> str:
        return self.setup.columns[index].variable.name

    def _test_variables(self) -> Mapping[int, VariableTests]:
        columns, most = self.setup.columns, self.options.max_features
        indices = list(range(len(columns)))
        if most is not None and most < len(columns):
            drawn = np.random.default_rng(self.seed).choice(len(columns), most, replace=False)
            indices = sorted(drawn.tolist())
        tester = Tester(self.node.rows, self.scores.values, self.options)

        def test(index: int) -> VariableTests:
            return tester.test(self.node.variables[index], columns[index].variable.kind)

        return dict(zip(indices, thread_map(test, indices, self.n_threads), strict=True))

    def _significant(self) -> Iterator[tuple[int, PValue]]:
        """Yield the confirmed variables, strongest first. The first listed wins a tie.

        The order is that of the large-sample p-values, which no seed can change.
        """
        waiting = {
            index: test.log_p
            for index, test in zip(self.results, self.tests.values(), strict=True)
            if test.log_p_adjusted <= self.log_alpha
        }
        while waiting:
            bar = min(waiting.values()) * (1 - _TIE)
            index = next(index for index, log_p in waiting.items() if log_p <= bar)
            del waiting[index]
            if self._is_significant(index, p_value := self._calibrated(index)):
                yield index, p_value

    def _attempt(self, index: int, p_value: PValue) -> Decision:
        column, tested = self.setup.columns[index], self.scores.names
        self.node.scores.clear()  # to make room; only many levels or a runner-up need them again
        partition = self.search.best(column, self.node.variables[index], lambda: self.scores.values)
        self.node.scores.clear()
        children = self._fit_children(partition) if partition else None
        if partition is None or children is None:
            return Decision(stop_reason="no_admissible_split")
        if self._tests_some_coefficients() and self.options.calibrate and self.options.alpha < 1:
            log_p = log_p_of_difference(self.setup.model, children, tested)
            p_value = max(p_value, PValue(log_p))
            if not self._is_significant(index, p_value):
                return Decision(stop_reason="not_significant")
        split = Split(
            variable=self._name(index),
            log_p=p_value.log_p,
            log_p_adjusted=adjusted(p_value.log_p, self.n_variables),
            threshold=partition.threshold,
            missing_child=partition.missing_child,
            groups=partition.groups,
            permuted=p_value.resampled,
        )
        return Decision(split=split, child_rows=partition.children, children=children)

    def _is_significant(self, index: int, p_value: PValue) -> bool:
        """Record the p-value that decides a variable, and return whether it is significant."""
        name, log_p_adjusted = self._name(index), adjusted(p_value.log_p, self.n_variables)
        self.tests[name] = replace(self.tests[name], log_p_adjusted=log_p_adjusted)
        return log_p_adjusted <= self.log_alpha

    def _tests_some_coefficients(self) -> bool:
        tested = self.options.test_coefficients
        return tested is not None and not set(tested) >= set(self.node.fit.names)

    def _calibrated(self, index: int) -> PValue:
        result = self.results[index]
        if not self.options.calibrate or self.options.alpha == 1:
            return PValue(result.log_p)
        n_parts = len(result.parts)
        log_level = log_sidak(self.log_alpha, 1 / (self.n_variables * n_parts))
        spread_is_fixed = self.setup.model.coefficients_fix_spread
        p_values = [
            Calibration(
                test=part,
                rows=self.node.rows,
                scores=self.scores.values,
                log_level=log_level,
                min_child_size=1 if self.options.multiway else self.options.min_child_size or 1,
                spread_may_vary=not spread_is_fixed or self._tests_some_coefficients(),
                proportions=self._proportions,
                seed=(*self.seed, index, number),
                n_threads=self.n_threads,
            ).p_value()
            if part.log_p <= log_level
            else PValue(part.log_p)
            for number, part in enumerate(result.parts)
        ]
        best = min(p_values)
        return PValue(log_sidak(best.log_p, n_parts), best.resampled)

    def _proportions(self, cells: Cells) -> Floats | None:
        model, node = self.setup.model, self.node
        return information_proportions(model, node.rows, node.fit, self.scores, cells.sums)

    def _fit_children(self, partition: Partition) -> list[tuple[NodeRows, Fit]] | None:
        def fitted(chosen: Ints) -> tuple[NodeRows, Fit]:
            rows = self.node.rows.take(chosen)
            return rows, self.setup.model.fit(rows.data, self.node.fit)

        try:
            return thread_map(fitted, partition.children, self.n_threads)
        except FitError:
            self.search.n_failed += 1
            return None
